use stf_core::prelude::*;

#[derive(Clone, Copy, Element)]
struct Unordered {
    value: f64,
}

#[derive(Clone, Copy, Element)]
enum Untagged {
    Solid,
    Fluid(f32),
}

#[derive(Clone, Copy, Element)]
#[repr(u8)]
enum NoZero {
    Wall = 1,
}

#[derive(Clone, Copy, Element)]
#[repr(C)]
struct Optional {
    value: Option<f32>,
}

#[kernel]
fn used(i: Point, a: View<Unordered>, b: View<Untagged>, out: ViewMut<f64>) {
    if let Untagged::Fluid(_) = b[i] {
        out[i] = a[i].value;
    }
}

#[derive(Clone, Copy, Element)]
#[repr(u8)]
enum GenericWithoutZero<T> {
    Some(T) = 1,
    None = 2,
}

fn main() {}
