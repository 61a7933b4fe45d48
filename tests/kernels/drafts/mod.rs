//! Programs drafted from the manual as a new user would, against plain Rust.
//!
//! The kernels are as first written, but for attributes, derives, casts and the way that a point owns a row.

#![allow(clippy::needless_range_loop, reason = "the drafts are kept as they were written")]

mod gpt;
mod lbm;
mod small;
mod tracer;

/// Fixed numbers in `-1.0..1.0`.
fn noise(len: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| 2.0 * random.f32() - 1.0).collect()
}
