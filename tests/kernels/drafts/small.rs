//! Kernels of one line.

#![allow(unused, reason = "the draft is kept as it was written")]

use stf_core::prelude::*;

use crate::common::{everywhere, output};

#[kernel]
fn array_of_views(i: Point, a: [View<f32>; 2], b: ViewMut<f32>) {
    b[i] = a[0][i] + a[1][i];
}
#[kernel]
fn for_view(i: Point, a: View<f32>, b: ViewMut<f32>) {
    for x in a {
        b[i] += x;
    }
}
#[kernel]
fn print(i: Point, a: View<f32>) {
    println!("{}", a[i]);
}
#[kernel]
fn swap(i: Point, a: ViewMut<f32>) {
    let (mut x, mut y) = (a[i], 1.0);
    std::mem::swap(&mut x, &mut y);
    a[i] = x;
}
#[kernel]
fn ufcs(i: Point, a: ViewMut<f32>) {
    a[i] = f32::max(a[i], 0.0) + f32::from(3u8);
}
#[kernel]
fn cmp(i: Point, a: ViewMut<u32>) {
    a[i] = std::cmp::min(a[i], 3) + a[i].abs_diff(4);
}
#[device]
fn square(x: f32) -> f32 {
    x * x
}
#[kernel]
fn forgot(i: Point, a: ViewMut<f32>) {
    a[i] = square(a[i]);
}
#[kernel]
fn wide(i: Point, a: ViewMut<u64>) {
    a[i] = ((a[i] as u128 * 3) >> 64) as u64;
}
#[kernel]
fn row(i: Point, a: View<f32, 2>, b: ViewMut<f32>) {
    let r = a.row(i.index());
    b[i] = r[0];
}
#[kernel]
fn gather(i: Point, k: View<u32>, a: View<f32>, b: ViewMut<f32>) {
    b[i] = a[k[i]];
}
#[derive(Clone, Copy, Element)]
#[repr(C)]
struct P {
    x: f64,
    id: u32,
}
#[derive(Clone, Copy, Element)]
#[repr(C)]
struct Tuple(f32, f32);
#[kernel]
fn ten(i: Point, a: ViewMut<f32>) {
    a[i] = 1.0;
}

#[test]
fn each_gives_what_it_says() {
    everywhere(|flow| {
        let (a, b) = (flow.data(vec![1f32, -2.0, 3.0]), flow.data(vec![10f32, 20.0, 30.0]));
        let (grid, picks) = (
            flow.array([3, 2], vec![1f32, 2.0, 3.0, 4.0, 5.0, 6.0])?,
            flow.data(vec![2_u32, 0, 0]),
        );
        assert_eq!(
            output(flow, 3, |y| flow.parallel_for(3, array_of_views([&a, &b], y.write())))?,
            [11.0, 18.0, 33.0]
        );
        assert_eq!(output(flow, 3, |y| flow.parallel_for(3, for_view(&b, y.rw())))?, [60.0; 3]);
        assert_eq!(
            output(flow, 3, |y| flow.parallel_for(3, row(&grid, y.write())))?,
            [1.0, 3.0, 5.0]
        );
        assert_eq!(
            output(flow, 3, |y| flow.parallel_for(3, gather(&picks, &b, y.write())))?,
            [30.0, 10.0, 10.0]
        );
        assert_eq!(output(flow, 3, |y| flow.parallel_for(3, swap(y.rw())))?, [1.0; 3]);
        assert_eq!(output(flow, 3, |y| flow.parallel_for(3, ten(y.write())))?, [1.0; 3]);
        flow.parallel_for(1, print(&a))?.wait()?;

        let (small, large) = (flow.data(vec![1_u32, 9]), flow.data(vec![u64::MAX, 1 << 63]));
        flow.parallel_for(3, ufcs(a.rw()))?;
        flow.parallel_for(3, forgot(a.rw()))?;
        flow.parallel_for(2, cmp(small.rw()))?;
        flow.parallel_for(2, wide(large.rw()))?;
        assert_eq!(flow.take(a)?, [16.0, 9.0, 36.0]);
        assert_eq!((flow.take(small)?, flow.take(large)?), (vec![4, 8], vec![2, 1]));
        Ok(())
    });
}
