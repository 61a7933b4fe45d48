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

#[derive(Clone, Copy, Element)]
#[repr(C)]
struct Mass(f32);

#[device]
impl std::ops::AddAssign for Mass {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

#[kernel]
fn sum_of_structs(i: Point, x: View<Mass>, y: ViewMut<Mass>) {
    y[i] = x.iter().sum();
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
