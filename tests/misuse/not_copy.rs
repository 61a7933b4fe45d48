use stf_core::prelude::*;

#[derive(Bundle)]
struct Arrays {
    x: View<f32>,
    y: ViewMut<f32>,
}

#[kernel]
fn copy(i: Point, arrays: Arrays) {
    arrays.y[i] = arrays.x[i];
}

fn main() {}
