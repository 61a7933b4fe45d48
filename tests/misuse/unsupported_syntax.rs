use stf_core::prelude::*;

#[kernel]
fn closure(i: Point, y: ViewMut<f32>) {
    let twice = |x: f32| x * 2.0;
    y[i] = twice(y[i]);
}

#[kernel]
fn reference(i: Point, y: ViewMut<f32>) {
    let element = &mut y[i];
    *element = 0.0;
}

#[kernel]
fn raw(_: Point) {
    unsafe {}
}

#[kernel]
fn heap(_: Point) {
    let _values: Vec<f32> = Vec::new();
}

#[device]
fn factorial(n: u32) -> u32 {
    if n == 0 { 1 } else { n * factorial(n - 1) }
}

fn main() {}
