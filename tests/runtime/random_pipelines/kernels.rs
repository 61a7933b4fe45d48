//! The kernels of the random pipelines. Each result depends on every element that the kernel reads.

use stf_core::prelude::*;

#[device]
fn mixed(a: u32, b: u32) -> u32 {
    let product = (a ^ b.rotate_left(7)).wrapping_mul(0x9e37_79b1);
    product ^ (product >> 15)
}

#[kernel]
pub fn combine_two<const N: usize>(
    i: Point<N>,
    salt: u32,
    x: View<u32, N>,
    y: View<u32, N>,
    out: ViewMut<u32, N>,
) {
    out[i] = mixed(x[i] + salt, y[i]);
}

#[kernel]
pub fn shift_two<const N: usize>(
    i: Point<N>,
    by: [[i64; N]; 2],
    x: View<u32, N>,
    y: View<u32, N>,
    out: ViewMut<u32, N>,
) {
    out[i] = mixed(x[i.offset(by[0])], y[i.offset(by[1])]) + 1;
}

/// An update in place, of the elements whose source has one of the bits of `mask`.
#[kernel]
pub fn update_some<const N: usize>(
    i: Point<N>,
    by: [i64; N],
    mask: u32,
    x: View<u32, N>,
    out: ViewMut<u32, N>,
) {
    let value = x[i.offset(by)];
    if (value + 1) & mask != 0 {
        out[i] = mixed(out[i], value);
    }
}

/// Reads the rows within `radius`, and clamps their indices by hand.
#[kernel]
pub fn blur_rows<const N: usize>(i: Point<N>, radius: i64, x: View<u32, N>, out: ViewMut<u32, N>) {
    let (mut at, mut all) = (i.coords(), 1);
    let (row, last) = (at[0], x.extents()[0] as i64 - 1);
    for distance in -radius..=radius {
        at[0] = (row + distance).clamp(0, last);
        all = mixed(all, x[at]);
    }
    out[i] = all;
}

/// It fails if an index is past the `table`, and the error tells at which point.
#[kernel]
pub fn look_up<const N: usize>(
    i: Point<N>,
    modulus: u32,
    table: View<u32>,
    x: View<u32, N>,
    out: ViewMut<u32, N>,
) {
    let index = if x[i] % modulus == 1 { x[i] } else { x[i] % 4 };
    out[i] = mixed(table[index as usize], x[i]);
}

/// With a loop of unknown length its pieces are short, so that even a small array has many.
#[kernel]
pub fn copy_and_total<const N: usize>(
    i: Point<N>,
    terms: u32,
    x: View<u32, N>,
    out: ViewMut<u32, N>,
    total: Reduce<op::Add, f32>,
) {
    out[i] = x[i] + 1;
    for term in 0..terms {
        total.combine(1.0 / (1 + (x[i] >> term) % 1000) as f32);
    }
}

#[kernel]
pub fn total_of<const N: usize>(i: Point<N>, x: View<u32, N>, total: Reduce<op::Add, f32>) {
    total.combine(1.0 / (1 + x[i] % 1000) as f32);
}

#[kernel]
pub fn add_total<const N: usize>(i: Point<N>, total: f32, out: ViewMut<u32, N>) {
    out[i] = mixed(out[i], total.to_bits());
}

#[kernel]
pub fn count_down(only: Point<0>, left: ViewMut<u32, 0>) {
    left[only] -= 1;
}
