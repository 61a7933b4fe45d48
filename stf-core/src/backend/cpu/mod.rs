//! Kernels on CPU cores. All CPU devices share the executor's workers and host memory.

mod fibers;
mod halos;
mod launch;
mod parallel_for;
mod pieces;
mod simd;
mod spinners;
mod strategy;

pub(crate) use halos::Halos;
pub(crate) use launch::{launch, machine};
pub(crate) use parallel_for::parallel_for;
pub(crate) use simd::{HAS_CHECK_MODE, vector_bits};
pub(crate) use strategy::BlockStrategy;
