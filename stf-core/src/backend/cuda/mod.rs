//! Kernels on NVIDIA GPUs, through the driver and NVRTC, which are loaded at run time.
//!
//! A GPU task has two stages. It is *issued*, put on a stream, once the host tasks before it have
//! run and the GPU tasks before it have been issued; to the pool it has finished then. Its
//! *verdict* comes when the host next learns that its stream has passed it.

mod arguments;
mod budget;
mod cache;
mod compiler;
mod cooperation;
mod copies;
mod described;
mod driver;
mod engine;
mod epoch;
mod gpu;
mod graph;
mod installation;
mod issue;
mod kept;
mod kernels;
mod lanes;
mod library;
mod module;
mod needs;
mod peers;
mod plan;
mod planner;
mod premises;
mod report;
mod residence;
mod scope;
mod service;
mod source;
mod spread;
mod staging;
mod stopwatch;
pub(crate) mod survey;
mod sys;
mod tiling;
mod verdict;

pub(crate) use copies::copies_needed;
pub use described::GpuModel;
pub(crate) use described::{Decision, Footprint};
pub(crate) use engine::{Engine, Gpus};
pub(crate) use epoch::EpochJob;
pub(crate) use gpu::gpu_uuids;
pub(crate) use graph::Graph;
pub(crate) use installation::{Unavailable, count_gpus};
pub(crate) use issue::Job;
pub(crate) use kernels::source;
pub use library::{Cuda, CudaArg, CudaKernel, CudaLaunch};
pub(crate) use library::{Library, LibraryBody};
pub(crate) use plan::{LaunchPlan, Target};
pub(crate) use scope::ThreadsJob;
pub(crate) use stopwatch::Timestamp;
pub(crate) use verdict::Verdict;
