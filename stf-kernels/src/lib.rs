//! Ready-made kernels and algorithms for stf: reductions, scans, sorts, matrices, random numbers.
//!
//! Use this crate with [`stf_core`], whose front page introduces flows, data, tasks and kernels. It
//! is written with only the public API of that crate, so it runs on the CPU and on GPUs.
//!
//! ```
//! use stf_core::prelude::*;
//!
//! let flow = Flow::new()?;
//! let x = flow.unwritten([100]);
//! let norm_squared = flow.scalar();
//! flow.parallel_for(x.shape(), stf_kernels::fill(3.0, x.write()))?;
//! flow.parallel_for(x.shape(), stf_kernels::dot(&x, &x, norm_squared.write()))?;
//! assert_eq!(flow.wait(&norm_squared)?, 900.0);
//! # Ok::<(), stf_core::Error>(())
//! ```
//!
//! # Concepts
//!
//! - A **kernel**, such as [`fill()`], does the work for one element. Calling it only binds its
//!   arguments. Submit the result with `Flow::parallel_for`, over the shape of its arrays.
//! - An **algorithm**, such as a sort, is a method of [`Algorithms`]. It submits its own tasks.
//! - A **device function**, such as [`random()`], is for calling inside your own kernels. A
//!   *collective* is a device function that all threads of a warp, a block or a grid call together.
//!
//! A block collective's first parameter is shown as `Threads<(Level<Con, ..>,), Inner>`, the
//! expansion of `thread_hierarchy![.., con]`. Pass it `th.inner()` or `th.group()`.
//!
//! # Where to start
//!
//! | To | Start at |
//! |---|---|
//! | set every element | [`fill()`], [`fill_random()`] |
//! | add arrays, or take a dot product | [`axpy()`], [`dot()`] |
//! | reduce an array | [`reduce()`], [`Algorithms::reduce_axis`], [`Algorithms::norm`] |
//! | compute prefix sums | [`Algorithms::inclusive_scan`], [`Algorithms::exclusive_scan`] |
//! | sort | [`Algorithms::sort`], [`Algorithms::sort_pairs`] |
//! | keep the elements that have a flag | [`Algorithms::compact`] |
//! | count values in bins | [`Algorithms::histogram`], [`Algorithms::histogram_even`] |
//! | multiply dense matrices | [`Algorithms::matrix_product`], [`Algorithms::general_product`] |
//! | transpose a matrix | [`Algorithms::transpose`] |
//! | multiply a sparse matrix by a vector | [`Csr`], [`Algorithms::sparse_product`] |
//! | reduce or scan inside a kernel | [`block_reduce()`], [`block_scan()`], [`warp_reduce()`] |
//! | draw random numbers inside a kernel | [`random()`] |
//! | use small vectors and matrices | [`Vec3`], [`Mat3`] |
//!
//! # Cargo features
//!
//! The only feature, `half`, is off by default. It turns on the feature of that name in `stf-core`,
//! and makes `f16` and `bf16` sort keys and random values.
//!
//! # The manual
//!
//! The manual is in the folder `docs/` of stf's repository. Its page `library.md` describes this
//! crate, and `tutorial.md` introduces stf.

#![forbid(unsafe_code)]

mod algorithms;
mod axis;
mod bins;
mod collectives;
mod compact;
mod cpu;
mod dense;
mod histogram;
mod matrix;
mod product;
mod rng;
mod scan;
mod sort;
mod sparse;
mod tiles;
mod transpose;
mod vector;

pub use algorithms::Algorithms;
pub use bins::BinRange;
pub use collectives::{
    Prefix, block_broadcast, block_reduce, block_scan, block_shuffle, grid_reduce, warp_reduce,
    warp_scan,
};
pub use dense::{axpy, dot, fill, reduce};
pub use matrix::{Mat2, Mat3, Mat4};
pub use product::Product;
pub use rng::{Uniform, fill_random, philox, random};
pub use sort::RadixKey;
pub use sparse::{Csr, Readable, csr_product};
pub use vector::{Vec2, Vec3, Vec4};
