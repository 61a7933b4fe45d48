//! Kernels in everyday Rust, each beside the same arithmetic written out in numbers, `if` and `for`.

use stf_core::prelude::*;
use stf_kernels::Vec3;

#[kernel]
pub fn by_operators(i: Point, x: View<f32>, y: View<f32>, out: ViewMut<f32>) {
    let mut position = Vec3::new(x[i], y[i], 1.0);
    let mut velocity = Vec3 { z: 0.5, ..-position };
    for _ in 0..8 {
        velocity -= position * (0.01 / position.dot(position));
        position += velocity * 0.125;
    }
    out[i] = position.dot(velocity);
}

#[kernel]
pub fn without_operators(i: Point, x: View<f32>, y: View<f32>, out: ViewMut<f32>) {
    let (mut px, mut py, mut pz) = (x[i], y[i], 1.0);
    let (mut vx, mut vy, mut vz) = (-px, -py, 0.5);
    for _ in 0..8 {
        let pull = 0.01 / (px * px + py * py + pz * pz);
        vx -= px * pull;
        vy -= py * pull;
        vz -= pz * pull;
        px += vx * 0.125;
        py += vy * 0.125;
        pz += vz * 0.125;
    }
    out[i] = px * vx + py * vy + pz * vz;
}

#[device]
#[derive(Clone, Copy)]
enum Roots {
    One(f32),
    Two { low: f32, high: f32 },
}

#[device]
fn root(square: f32) -> Option<f32> {
    (square >= 0.0).then(|| square.sqrt())
}

/// Those of `t * t - 2 * b * t + c`.
#[device]
fn roots(b: f32, c: f32) -> Option<Roots> {
    let half = root(b * b - c)?;
    Some(if half < 0.25 { Roots::One(b) } else { Roots::Two { low: b - half, high: b + half } })
}

#[kernel]
pub fn by_enums(i: Point, x: View<f32>, y: View<f32>, out: ViewMut<f32>) {
    out[i] = match roots(x[i], y[i]) {
        Some(Roots::One(t)) => t,
        Some(Roots::Two { low, .. }) if low > 0.5 => low,
        Some(Roots::Two { low, high }) => root(high - 4.0 * low).unwrap_or(high),
        None => -1.0,
    };
}

#[kernel]
pub fn without_enums(i: Point, x: View<f32>, y: View<f32>, out: ViewMut<f32>) {
    let (b, mut result) = (x[i], -1.0);
    let square = b * b - y[i];
    if square >= 0.0 {
        let half = square.sqrt();
        let (low, high) = (b - half, b + half);
        result = if half < 0.25 {
            b
        } else if low > 0.5 {
            low
        } else if high - 4.0 * low >= 0.0 {
            (high - 4.0 * low).sqrt()
        } else {
            high
        };
    }
    out[i] = result;
}

const WEIGHTS: [f32; 8] = [0.5, -0.25, 2.0, 1.5, -1.0, 0.75, 0.125, 3.0];

#[kernel]
pub fn by_iterators(i: Point, x: View<f32>, y: View<f32>, out: ViewMut<f32>) {
    let inputs: [f32; 8] = std::array::from_fn(|k| x[i] * k as f32 - y[i]);
    let squares = inputs.map(|it| it * it);
    let sum: f32 = squares.iter().zip(WEIGHTS).map(|(square, weight)| square * weight).sum();
    let positive = inputs.iter().filter(|it| **it > 0.0).fold(1.0, |total, it| total + it);
    out[i] = if inputs.iter().any(|it| *it > 20.0) { sum } else { sum * positive };
}

#[kernel]
#[allow(clippy::needless_range_loop, reason = "it is the spelling without iterators")]
pub fn without_iterators(i: Point, x: View<f32>, y: View<f32>, out: ViewMut<f32>) {
    let (mut sum, mut positive, mut is_large) = (-0.0, 1.0, false);
    for k in 0..8 {
        let input = x[i] * k as f32 - y[i];
        sum += input * input * WEIGHTS[k];
        if input > 0.0 {
            positive += input;
        }
        is_large |= input > 20.0;
    }
    out[i] = if is_large { sum } else { sum * positive };
}

/// A step of the midpoint method.
#[device]
fn midpoint(slope: impl Fn(f32) -> f32, value: f32, step: f32) -> f32 {
    value + step * slope(value + 0.5 * step * slope(value))
}

#[kernel]
pub fn by_closures(i: Point, x: View<f32>, y: View<f32>, out: ViewMut<f32>) {
    let rate = y[i];
    let growth = |value: f32| rate * value * (4.0 - value);
    out[i] = (0..8).fold(x[i], |value, _| midpoint(growth, value, 0.01));
}

#[kernel]
pub fn without_closures(i: Point, x: View<f32>, y: View<f32>, out: ViewMut<f32>) {
    let (rate, mut value) = (y[i], x[i]);
    for _ in 0..8 {
        let middle = value + 0.5 * 0.01 * (rate * value * (4.0 - value));
        value += 0.01 * (rate * middle * (4.0 - middle));
    }
    out[i] = value;
}

#[kernel]
pub fn by_zipping(i: Point, x: View<f32, 2>, weights: View<f32>, out: RowsMut<f32, 2>) {
    let out = out.row(i);
    for (result, (value, weight)) in out.iter_mut().zip(x.row(i).iter().zip(weights)) {
        *result = (value * weight).max(0.5);
    }
}

#[kernel]
pub fn without_zipping(i: Point, x: View<f32, 2>, weights: View<f32>, out: RowsMut<f32, 2>) {
    let (x, out) = (x.row(i), out.row(i));
    for column in 0..out.len() {
        out[column] = (x[column] * weights[column]).max(0.5);
    }
}
