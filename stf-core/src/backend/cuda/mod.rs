//! Kernels on NVIDIA GPUs, through the driver and NVRTC, which are loaded at run time.
//!
//! A GPU task has two stages. It is *issued*, put on a stream, once the host tasks before it have
//! run and the GPU tasks before it have been issued; to the pool it has finished then. It is
//! *complete* when the host next learns that its stream has passed it.
//!
//! Each folder names only those before it: `driver`, `codegen`, `streams`, `memory`, `launch`, `graphs`.

mod codegen;
mod driver;
mod graphs;
mod launch;
mod memory;
mod streams;
pub(crate) mod survey;

pub use driver::GpuModel;
pub(crate) use driver::{Unavailable, copies_needed, count_gpus, gpu_uuids};
pub(crate) use graphs::Graph;
pub use launch::{Cuda, CudaArg, CudaKernel, CudaLaunch};
pub(crate) use launch::{
    EpochJob, Job, LaunchPlan, Library, LibraryBody, Target, ThreadsJob, source,
};
pub(crate) use memory::{Engine, Gpus, Verdict};
pub(crate) use streams::{Decision, Footprint, Timestamp};
