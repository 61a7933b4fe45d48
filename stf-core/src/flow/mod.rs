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

/// Runs tasks in parallel, with the result of running them one after another in the order
/// submitted.
///
/// Any number of threads may submit to one flow. Dropping it waits for its tasks, and prints the
/// failures that nobody saw; [`wait_all`](Self::wait_all) returns them instead.
pub struct Flow {
    runtime: Arc<Runtime>,
    pictures: Pictures,
    recorded_defers: RecordedDefers,
}

impl Flow {
    /// A flow with the devices in `STF_DEVICES` and the workers in `STF_WORKERS`; by default the
    /// GPUs if there are any and else one CPU device, and a worker for each core.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// A flow with other settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// How many CPU threads compute.
    pub fn workers(&self) -> usize {
        self.runtime.pool.workers
    }

    /// How many devices there are.
    pub fn devices(&self) -> usize {
        self.runtime.places.iter().map(Place::devices).sum()
    }

    /// One device, counted from 0 in the order of `STF_DEVICES`. Work runs on device 0 unless it
    /// names a place, or the flow has a [policy](Builder::placement).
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

    /// All GPUs together, or if there are none all CPU devices. A kernel runs on one kind.
    pub fn all_devices(&self) -> Place {
        *self.runtime.places.iter().find(|place| place.is_gpu()).unwrap_or(&self.runtime.places[0])
    }

    /// Devices of one kind together, counted as in [`device`](Self::device).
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
