//! Kernels and device functions for stf, written with nothing but its public interface.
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
