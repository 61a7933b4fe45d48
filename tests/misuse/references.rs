use stf_core::prelude::*;

#[kernel]
fn found_by_reference(_: Point) {
    let mut pairs = [(1, 2); 3];
    pairs.iter_mut().last().unwrap().0 += 1;
}

#[kernel]
fn kept_in_a_tuple(_: Point) {
    let mut pairs = [(1, 2); 3];
    for mut both in pairs.iter_mut().enumerate() {
        both.1.0 += 1;
    }
}

#[kernel]
fn matched(_: Point) {
    let mut best = Some(1);
    if let Some(value) = &mut best {
        *value += 1;
    }
}

#[kernel]
fn chosen(i: Point) {
    let (mut a, mut b) = ([0], [0]);
    let (first, second) = (&mut a, &mut b);
    let either = if i.index() > 0 { first } else { second };
    either[0] = 1;
}

#[kernel]
fn reversed_with_state(i: Point, y: ViewMut<u32>) {
    let mut count = 0;
    y[i] = (0..5).map(|_| { count += 1; count }).take(3).rev().sum();
}

#[device]
fn both(step: impl FnMut() -> u32 + Copy) -> u32 {
    let (mut first, mut second) = (step, step);
    first() + second()
}

#[kernel]
fn hidden_constant(i: Point, y: ViewMut<u32>) {
    const SIZE: u32 = 1;
    let size = || SIZE;
    {
        const SIZE: u32 = 2;
        y[i] = size() + SIZE;
    }
}

#[kernel]
fn question_mark(i: Point, y: ViewMut<u32>) {
    y[i] = y[i].checked_sub(1)?;
}

#[device]
#[derive(Clone, Copy)]
struct Owner(Point);

impl std::fmt::Debug for Owner {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Ok(())
    }
}

#[kernel]
fn point_for_the_host(i: Point) {
    println!("{:?}", Owner(i));
}

fn main() {}
