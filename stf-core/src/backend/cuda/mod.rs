//! Kernels on NVIDIA GPUs, through the driver and NVRTC, which are loaded at run time.
//!
//! A GPU task has two stages. It is *issued*, put on a stream, once the host tasks before it have
//! run and the GPU tasks before it have been issued; to the pool it has finished then. It is
//! *complete* when the host next learns that its stream has passed it.
//!
//! Each folder names only those before it: `driver`, `codegen`, `streams`, `memory`, `launch`, `graphs`.
//! `backend` puts them behind the interface that the rest of stf uses.

mod backend;
mod codegen;
mod driver;
mod graphs;
mod launch;
mod memory;
mod streams;
mod survey;

pub(super) use backend::REGISTRATION;
pub use launch::{Cuda, CudaArg, CudaKernel, CudaLaunch};
