use stf_core::prelude::*;

#[kernel]
fn collected(i: Point, y: ViewMut<u32>) {
    let squares = (0..4).map(|k| k * k).collect();
    y[i] = squares[3];
}

#[kernel]
fn unknown_method(i: Point, x: View<u32>, y: ViewMut<u32>) {
    y[i] = x.iter().chain(x.iter()).sum();
}

#[kernel]
fn stepped_by_hand(i: Point, x: View<u32>, y: ViewMut<u32>) {
    let mut items = x.iter();
    y[i] = *items.next().unwrap();
}

#[kernel]
fn least_float(i: Point, x: View<f32>, y: ViewMut<f32>) {
    y[i] = x.iter().min().unwrap();
}

#[kernel]
fn sum_of_tuples(i: Point, x: View<f32>, y: ViewMut<f32>) {
    let (sum, _) = x.iter().map(|it| (*it, 1)).sum();
    y[i] = sum;
}

#[kernel]
fn kept_closure(i: Point, y: ViewMut<u32>) {
    let pair = (|k: u32| k + 1, 2);
    y[i] = pair.1;
}

#[kernel]
async fn waiting_closure(th: thread_hierarchy![con(32)]) {
    (0..2).for_each(|_| th.sync().await);
}

#[kernel]
fn changed_copy(_: Point) {
    let values = [1, 2];
    for value in values.iter() {
        *value += 1;
    }
}

fn main() {}
