use stf_core::prelude::*;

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
