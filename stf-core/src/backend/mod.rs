//! The back ends: what turns a task into code for one kind of device.
//!
//! A flow has the CPU's, and at most one for GPUs. Nothing above this module knows which that is.

pub(crate) mod cpu;
mod cuda;
mod decisions;
mod joining;
mod model;

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

pub use self::cuda::{Cuda, CudaArg, CudaKernel, CudaLaunch};
pub(crate) use self::decisions::{Decision, MemoryUse};
pub(crate) use self::joining::{Fused, Fusion, Joining, Overlaid};
pub use self::model::GpuModel;
use crate::comm::{Network, Uuid};
use crate::data::{Access, Aliasing, Datum, Mode, Route};
use crate::error::{Error, Result, TaskLabel};
use crate::executor::Failures;
use crate::ir::Type;
use crate::kernel::{KernelDef, Leaves};
use crate::spawn::{Feed, Limits};
use crate::task::{Completion, DeviceKind, DeviceTask, TaskDesc};
use crate::timeline::{Journal, Memory};

/// The back ends for GPUs. A flow that names no devices takes the first that finds any.
pub(crate) static REGISTERED: [&Registration; 1] = [&cuda::REGISTRATION];

/// One flow's devices of one kind. The methods that have a default can be left out by a back
/// end that runs on the executor's workers, in the host's memory.
pub(crate) trait Backend: Send + Sync {
    /// Gives a task that has been validated and placed on these devices its body, and compiles what
    /// that needs. An error refuses the task at submission.
    fn lower(&self, task: &mut TaskDesc<'_>, accesses: &[Access]) -> Result<()>;

    /// Compiles a kernel ahead of its first submission. The shape of a `parallel_for` means nothing.
    fn precompile(&self, task: &mut TaskDesc<'_>, accesses: &[Access]) -> Result<()>;

    /// The body of an `Op::Threads` on a device: runs all that is fed, until the feed is closed.
    ///
    /// # Safety
    ///
    /// It is the turn of a task with the call's accesses, whose first are those of its leaves. These
    /// are of the type of its data, which has no `Reduce`, and every order is for that type.
    unsafe fn run_threads(&self, _call: ThreadsCall<'_>, _feed: &Feed) -> Result<()> {
        unreachable!("`lower` has refused the task")
    }

    // Tasks that are issued.

    /// For one run of a `DeviceTask`.
    fn new_completion(&self) -> Arc<dyn Completion> {
        unreachable!("`lower` gives no `DeviceTask`")
    }

    /// Takes in the outcome of what has ended meanwhile, without waiting.
    fn poll(&self) {}

    /// Waits for all that has been issued.
    fn wait_all(&self) -> Result<()> {
        Ok(())
    }

    /// Moves the failures of issued tasks to the flow's `failures`.
    fn hand_over(&self, _failures: &Failures) {}

    /// The issued tasks that are not known to have ended.
    fn tasks_in_flight(&self) -> Vec<TaskLabel> {
        Vec::new()
    }

    // Plans.

    /// The one device on which the task can be part of a `join`, if any.
    fn can_join(&self, _task: &dyn DeviceTask, _is_in_loop: bool) -> Option<usize> {
        None
    }

    /// Makes one task of a plan's tasks and loops on one device.
    fn join(&self, _: Joining<'_>) -> Arc<dyn DeviceTask> {
        unreachable!("`can_join` has allowed none")
    }

    /// Compiles one kernel for tasks that can be joined. Returns it as in `Fused`.
    fn fuse(&self, _: &Fusion<'_>) -> Result<(Arc<dyn DeviceTask>, Vec<usize>)> {
        crate::error::bail!(Mapping, "this kind of device fuses no kernels")
    }

    // Memory.

    /// The most bytes that the flow may have on `device`.
    fn capacity(&self, _device: usize) -> usize {
        usize::MAX
    }

    /// The same, less what others have taken of the device.
    fn room_on(&self, device: usize) -> usize {
        self.capacity(device)
    }

    /// Whether an `Op::Copy` along `route` is better made on a device than on the host.
    fn can_copy(&self, _route: &Route) -> bool {
        false
    }

    /// Makes a contiguous region an alias of its whole's copy on a device; see `data/aliasing.rs`. Tells
    /// whether it could. If not, the contents of both are as they were.
    ///
    /// # Safety
    ///
    /// It is the turn of a task that has declared the whole, and has the region to itself. If the request
    /// brings the whole, no region of that is being written.
    unsafe fn alias(&self, _region: &Datum, _: AliasRequest) -> bool {
        false
    }

    /// Issues the merge of such a region on the device where its elements are in place, or else on the
    /// one where it has been `placed`. Returns `false` if the merge is for the host to make.
    ///
    /// # Safety
    ///
    /// It is the turn of a task that reads the region and writes its whole, which the route is for.
    unsafe fn merge(
        &self,
        _: &TaskLabel,
        _: &[Access],
        _: &Arc<Route>,
        _placed: Option<usize>,
    ) -> Result<bool> {
        Ok(false)
    }

    /// Makes the program's own `memory` the only copy of a new datum.
    ///
    /// # Safety
    ///
    /// The memory holds the elements once its stream has got to where it is now, and is the flow's
    /// until the loan ends.
    unsafe fn borrow(&self, datum: &Datum, _memory: ForeignUse) -> Result<()> {
        crate::error::bail!(Mapping, "{datum} cannot be borrowed from this kind of device")
    }

    /// Undoes an `Op::Freeze`. Later tasks follow what the stream of `memory` holds now.
    ///
    /// # Safety
    ///
    /// That is a stream of the device.
    unsafe fn thaw(&self, _access: Access<'_>, _memory: ForeignUse) {}

    // Estimates.

    /// The model of each device.
    fn models(&self) -> Vec<GpuModel> {
        Vec::new()
    }

    /// What copies from one memory to another have taken, if any has been timed.
    fn seconds_per_byte(&self, _from: Memory, _to: Memory) -> Option<f64> {
        None
    }

    /// For a dry run, what has been decided since the last call.
    fn take_decisions(&self) -> Vec<Decision> {
        Vec::new()
    }

    /// For a dry run, the most bytes that each device has held.
    fn peak_bytes(&self) -> Vec<usize> {
        Vec::new()
    }
}

/// Where and how a region is to become an alias.
#[derive(Clone, Copy)]
pub(crate) struct AliasRequest {
    pub aliasing: Aliasing,
    /// `None` for any that has the whole.
    pub device: Option<usize>,
    /// If the whole is not valid there, `Read` brings it, and `Overwrite` only gives it room.
    pub whole: Option<Mode>,
}

/// Device memory that code outside the flow uses, on a stream of its own.
#[derive(Clone, Copy)]
pub(crate) struct ForeignUse {
    pub device: usize,
    pub address: u64,
    pub stream: *mut c_void,
}

/// A scope of threads on one device.
#[derive(Clone, Copy)]
pub(crate) struct ThreadsCall<'a> {
    pub device: usize,
    pub label: &'a TaskLabel,
    pub accesses: &'a [Access<'a>],
    /// The type of what the threads share.
    pub data: (std::any::TypeId, fn() -> Type),
    pub leaves: &'a Leaves<'a>,
    pub limits: Limits,
}

/// How a flow finds and opens the GPUs of one back end. They are known by their *ordinals*.
pub(crate) struct Registration {
    pub kind: &'static DeviceKind,
    /// The number of GPUs, which is not 0.
    pub count: fn() -> Result<usize, Unavailable>,
    /// One for each ordinal, by which ranks share out the GPUs of a machine.
    pub uuids: fn() -> Vec<Uuid>,
    pub open: fn(Settings<'_>) -> Result<Arc<dyn Backend>>,
    /// The source code that a kernel is compiled from.
    pub source: fn(&'static KernelDef) -> String,
    /// The record that a GPU has passed the self-check, whose kernels have that source.
    pub pass_record: fn(ordinal: usize, source: &str) -> Result<Box<dyn PassRecord>>,
    /// For `SystemReport`: describes that many GPUs, and what they need.
    pub survey: fn(gpus: usize, &mut dyn Survey),
}

/// Why no GPU can be used.
#[derive(Clone)]
pub(crate) struct Unavailable {
    pub error: Error,
    /// Whether the machine has a GPU that could be used once the cause is put right.
    pub is_fixable: bool,
}

/// The GPUs of a new flow. One that is named twice counts as two devices.
#[derive(Default)]
pub(crate) struct Settings<'a> {
    pub ordinals: &'a [usize],
    /// For a dry run, the model of each.
    pub models: &'a [GpuModel],
    /// The memory cap of each, or none.
    pub caps: &'a [usize],
    pub journal: Option<&'a Arc<Journal>>,
    /// Whether tasks and copies are timed for placement.
    pub measures: bool,
    pub patience: Duration,
    /// The flow's number of workers, which limits the threads of a large copy to or from the host.
    pub workers: usize,
    /// Who takes part in tasks with remote accesses; `None` in a dry run.
    pub network: Option<&'a Network>,
}

/// The record on the disk that a GPU has passed the self-check, with this driver, compiler and stf.
pub(crate) trait PassRecord {
    /// Runs `check` unless there is a record. A failure leaves none, since its cause may pass.
    fn require(&self, check: &dyn Fn() -> Result<()>) -> Result<()>;

    fn remove(&self);
}

/// Takes the lines of a `SystemReport`.
pub(crate) trait Survey {
    /// Adds a line that is a fault if it is an error. Tells whether it is a success.
    fn add_outcome(&mut self, key: String, outcome: Result<String>) -> bool;

    /// Runs the GPU's self-check, adds its line, and tells whether it has passed.
    fn check_gpu(&mut self, ordinal: usize) -> bool;
}
