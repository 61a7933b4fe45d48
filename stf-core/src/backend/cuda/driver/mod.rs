//! The driver and NVRTC behind checked calls, and a null driver for dry runs.

pub(super) mod cache;
mod compiler;
mod cooperation;
mod copies;
mod gpu;
mod graph;
mod installation;
mod module;
mod null;
mod peers;
mod service;
mod stream;
mod sys;
mod vendor;

pub(crate) use self::cache::Entry;
pub(crate) use self::compiler::Compiler;
pub(crate) use self::cooperation::{end_group_on, extend_group_to, follow_last_group, launch_lock};
pub(crate) use self::copies::copies_needed;
pub(crate) use self::gpu::{Gpu, GraphLoops, gpu_uuids};
pub(crate) use self::graph::{Body, ExecutableGraph, Launch, Node};
pub(crate) use self::installation::{
    Unavailable, count_gpus, driver, driver_release, driver_version,
};
pub(crate) use self::module::{Function, Module};
pub use self::null::GpuModel;
pub(crate) use self::null::{Decision, Footprint};
pub(crate) use self::peers::{Link, link};
pub(crate) use self::service::{
    MOST_FAULTS, RECORD_BYTES, Relay, ServiceKernels, Wipe, collecting, one_warp, relaying,
};
pub(crate) use self::stream::{Dimensions, Event, Pinned, Raw, Stream, call, check};
pub(crate) use self::vendor::{Vendor, VendorHandles};
