//! Planning tasks, and putting them on streams.

mod acquire;
mod arguments;
mod clear;
mod epoch;
mod fused;
mod issue;
mod kernels;
mod lease;
mod library;
mod plan;
mod planner;
mod scope;
mod spread;
mod tiling;

pub(super) use self::acquire::{Acquired, TaskData};
pub(super) use self::arguments::{TaskHeader, Words};
pub(crate) use self::epoch::EpochJob;
pub(crate) use self::issue::Job;
pub(super) use self::issue::{BARRIER_BYTES, CONTROL_BYTES};
pub(crate) use self::kernels::source;
pub use self::library::{Cuda, CudaArg, CudaKernel, CudaLaunch};
pub(crate) use self::library::{Library, LibraryBody, RegionCopy};
pub(crate) use self::plan::{LaunchPlan, Target};
pub(crate) use self::scope::run_threads;
