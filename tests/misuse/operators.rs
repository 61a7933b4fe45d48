use std::ops::{Add, Index, Mul};

use stf_core::prelude::*;

#[derive(Clone, Copy, Element)]
#[repr(C)]
struct Pair(f32, f32);

impl Add for Pair {
    type Output = Pair;

    fn add(self, other: Pair) -> Pair {
        Pair(self.0 + other.0, self.1 + other.1)
    }
}

#[device]
impl Mul<f32> for &Pair {
    type Output = Pair;

    fn mul(self, factor: f32) -> Pair {
        Pair(self.0 * factor, self.1 * factor)
    }
}

#[device]
impl Index<usize> for Pair {
    type Output = f32;

    fn index(&self, at: usize) -> &f32 {
        if at == 0 { &self.0 } else { &self.1 }
    }
}

#[kernel]
fn host_operator(i: Point, pairs: ViewMut<Pair>) {
    pairs[i] = pairs[i] + pairs[i];
}

#[kernel]
fn no_comparison(i: Point, pairs: View<Pair>, out: ViewMut<bool>) {
    out[i] = pairs[i] == Pair(0.0, 0.0);
}

#[kernel]
fn on_a_point(i: Point, x: View<f32>, y: ViewMut<f32>) {
    y[i] = x[i + 1];
}

#[kernel]
fn unsigned(i: Point, y: ViewMut<u32>) {
    y[i] = -y[i];
}

fn main() {}
