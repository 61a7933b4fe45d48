//! The public API: where a program makes data, submits tasks and waits.

mod builder;
mod cluster;
mod creation;
mod explanation;
mod freezing;
mod host_task;
mod kernels;
mod machine;
#[cfg(test)]
mod model_tests;
#[cfg(feature = "ndarray")]
mod ndarray;
mod owners;
mod parallel_task;
mod pictures;
mod plan;
mod private;
mod queue;
mod scope;
mod self_check;
mod setting;
mod spawner;
mod supply;
mod swap;
mod system_report;
mod task_options;
mod thread_scope;
mod waiting;
mod work;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use builder::Builder;
pub use cluster::Cluster;
pub use explanation::Explanation;
pub use freezing::{Frozen, FrozenMut, FrozenMutOnGpu, FrozenOnGpu};
pub use host_task::{Fallible, Infallible, Outcome, Task, Views};
pub use machine::Machine;
pub use owners::Owners;
pub use parallel_task::{Parallel, Workers};
use pictures::Pictures;
pub use plan::Plan;
use queue::RecordedDefers;
pub use queue::{Event, Gate, Queue, SharedGate};
pub use scope::Scope;
pub use spawner::{Spawner, ThreadHandle};
pub use system_report::SystemReport;
pub use task_options::GpuViews;
pub use thread_scope::ThreadScope;
pub use work::Work;

use crate::error::{Result, bail};
use crate::submit::{Handle, Parts, Runtime};
use crate::sync::thread;
use crate::task::Place;
use crate::unwind;

/// Owns data, and runs the tasks that a program submits on that data.
///
/// Tasks run in parallel, with the result of running them one after another in the order submitted.
/// Each task declares which data it reads and writes, and the flow infers the dependencies from
/// that.
///
/// ```
/// use stf_core::prelude::*;
///
/// #[kernel]
/// fn square(i: Point, x: ViewMut<u64>) {
///     x[i] *= x[i];
/// }
///
/// let flow = Flow::new()?;
/// let x = flow.data(vec![1, 2, 3]);
/// flow.parallel_for(x.shape(), square(x.rw()))?;
/// let sum = flow.task(&x, |x| x.iter().sum::<u64>())?; // reads x, and so follows `square`
/// assert_eq!(sum.wait()?, 14);
/// flow.wait_all()?;
/// # Ok::<(), stf_core::Error>(())
/// ```
///
/// | To | Call |
/// |---|---|
/// | create data | [`data`](Self::data), [`array`](Self::array), [`value`](Self::value), [`unwritten`](Self::unwritten), [`scalar`](Self::scalar), [`scope`](Self::scope) |
/// | submit a task | [`parallel_for`](Self::parallel_for), [`launch`](Self::launch), [`task`](Self::task), [`submit`](Self::submit) |
/// | get results | [`wait`](Self::wait), [`take`](Self::take), [`freeze`](Self::freeze), [`wait_all`](Self::wait_all) |
/// | record and replay tasks | [`record`](Self::record), [`run`](Self::run) |
/// | name devices | [`device`](Self::device), [`grid`](Self::grid), [`all_devices`](Self::all_devices) |
/// | see what has happened | [`graph`](Self::graph), [`timeline`](Self::timeline) |
///
/// Any number of threads may submit to one flow. Dropping a flow waits for its tasks, and prints
/// the failures that no wait has returned; [`wait_all`](Self::wait_all) returns them instead.
pub struct Flow {
    runtime: Arc<Runtime>,
    pictures: Pictures,
    recorded_defers: RecordedDefers,
}

impl Flow {
    /// Creates a flow with the default settings, or those of the `STF_*` environment variables.
    ///
    /// Without `STF_DEVICES`, the flow uses the GPUs if there are any, and otherwise one CPU
    /// device. Without `STF_WORKERS`, it has a worker for each core.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Returns a [`Builder`], to create a flow with settings of your choice.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Returns the number of workers, which are the CPU threads that run tasks.
    pub fn workers(&self) -> usize {
        self.runtime.pool.workers
    }

    /// Returns the number of the flow's devices.
    pub fn devices(&self) -> usize {
        self.runtime.places.iter().map(Place::devices).sum()
    }

    /// Returns the place of one device, counted from 0 in the order of `STF_DEVICES`.
    ///
    /// Work runs on device 0 unless it names a place, or the flow has a
    /// [policy](Builder::placement).
    pub fn device(&self, index: usize) -> Result<Place> {
        match self.runtime.each_device().nth(index) {
            Some(device) => Ok(device),
            None => bail!(
                Mapping,
                "there is no device {index} in a flow that has {}",
                self.runtime.describe_devices()
            ),
        }
    }

    /// Returns the place of all the flow's GPUs or, if it has none, of all its CPU devices.
    ///
    /// A place never mixes the two, since a kernel runs on one kind of device.
    pub fn all_devices(&self) -> Place {
        *self.runtime.places.iter().find(|place| place.is_gpu()).unwrap_or(&self.runtime.places[0])
    }

    /// Returns the place of a range of devices, counted as in [`device`](Self::device). They must
    /// be of one kind.
    pub fn grid(&self, devices: Range<usize>) -> Result<Place> {
        let (first, last) =
            (self.device(devices.start)?, self.device(devices.end.saturating_sub(1))?);
        if devices.is_empty() || first.kind != last.kind {
            bail!(
                Mapping,
                "a grid is one or more devices of one kind, but {devices:?} of {} is not",
                self.runtime.describe_devices()
            );
        }
        Ok(Place::new(first.kind, first.first..last.range().end))
    }

    fn from_parts(parts: Parts, pictures: Pictures) -> Self {
        Self { runtime: Runtime::new(parts), pictures, recorded_defers: RecordedDefers::default() }
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        let (runtime, pictures) = (Arc::clone(&self.runtime), std::mem::take(&mut self.pictures));
        let shut_down = move || {
            runtime.flush();
            if let Some(error) = runtime.shut_down() {
                eprintln!("stf: a flow was dropped with an error that nobody saw: {error}");
            }
            pictures.write(&runtime);
        };
        if !unwind::in_task() {
            shut_down();
        } else if thread::Builder::new().spawn(shut_down).is_err() {
            // A task cannot wait for itself. With no thread to do it, the flow has to stay alive.
            std::mem::forget(Arc::clone(&self.runtime));
        }
    }
}

impl fmt::Debug for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (devices, workers) = (self.runtime.describe_devices(), self.workers());
        f.debug_struct("Flow").field("devices", &devices).field("workers", &workers).finish()
    }
}
