//! The flow: where a program makes data, submits tasks and waits.

mod builder;
mod chore;
mod cluster;
mod creation;
mod deferral;
mod distributed;
mod forecast;
mod freezing;
mod handle;
mod host_task;
mod machine;
#[cfg(test)]
mod model_tests;
#[cfg(feature = "ndarray")]
mod ndarray;
mod one_sided;
mod pictures;
mod place;
mod placement;
mod plan;
mod policy;
mod private;
mod queue;
mod rebinding;
mod recording;
mod rehearsal;
mod returned;
mod runtime;
mod schedule;
mod scope;
mod self_check;
mod setting;
mod spawner;
mod speeds;
mod system_report;
mod task_placement;
mod thread_scope;
mod upkeep;
mod waiting;
mod window;
mod work;
mod work_submission;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub use builder::Builder;
pub use cluster::Cluster;
pub use distributed::{Owners, RankShare, Traffic};
pub use freezing::{Frozen, FrozenMut, FrozenMutOnGpu, FrozenOnGpu};
pub use handle::Handle;
pub use host_task::{Fallible, Infallible, Outcome, Task, Views};
pub use machine::Machine;
use pictures::Pictures;
pub use place::Place;
pub use plan::Plan;
pub use policy::{Candidate, Choice, EarliestFinish, Policy, RoundRobin};
pub use queue::{Event, Gate, Queue, SharedGate};
use runtime::Runtime;
pub use schedule::{Schedule, Transfer};
pub use scope::Scope;
pub use spawner::{Spawner, ThreadHandle};
pub use system_report::SystemReport;
pub use task_placement::GpuViews;
pub use thread_scope::ThreadScope;
pub use work::Work;

use crate::error::{Result, bail};
use crate::executor::Affinity;
use crate::sync::thread;
use crate::unwind;

/// Runs tasks in parallel, with the result of running them one after another in the order
/// submitted.
///
/// Any number of threads may submit to one flow. Dropping it waits for its tasks, and prints the
/// failures that nobody saw; [`wait_all`](Self::wait_all) returns them instead.
pub struct Flow {
    runtime: Arc<Runtime>,
    /// All devices of each kind.
    places: Vec<Place>,
    splitting: bool,
    pictures: Pictures,
    placer: Option<placement::Placer>,
    /// Host tasks take the private copies in turn.
    private_turn: AtomicUsize,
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
        self.places.iter().map(Place::devices).sum()
    }

    /// One device, counted from 0 in the order of `STF_DEVICES`. Work runs on device 0 unless it
    /// names a place, or the flow has a [policy](Builder::placement).
    pub fn device(&self, index: usize) -> Result<Place> {
        match self.each_device().nth(index) {
            Some(device) => Ok(device),
            None => bail!(
                Mapping,
                "there is no device {index} in a flow that has {}",
                self.describe_devices()
            ),
        }
    }

    /// All GPUs together, or if there are none all CPU devices. A kernel runs on one kind.
    pub fn all_devices(&self) -> Place {
        *self.places.iter().find(|place| place.is_gpu()).unwrap_or(&self.places[0])
    }

    /// Devices of one kind together, counted as in [`device`](Self::device).
    pub fn grid(&self, devices: Range<usize>) -> Result<Place> {
        let (first, last) =
            (self.device(devices.start)?, self.device(devices.end.saturating_sub(1))?);
        if devices.is_empty() || first.kind != last.kind {
            bail!(
                Mapping,
                "a grid is one or more devices of one kind, but {devices:?} of {} is not",
                self.describe_devices()
            );
        }
        Ok(Place::new(first.kind, first.first..last.range().end))
    }

    fn each_device(&self) -> impl Iterator<Item = Place> {
        let of_place =
            |&place: &Place| place.range().map(move |at| Place::new(place.kind, at..at + 1));
        self.places.iter().flat_map(of_place)
    }

    fn one_gpu(&self, place: &Place) -> Result<usize> {
        match self.resolve(Some(place))?.gpu() {
            Some(gpu) => Ok(gpu),
            None => bail!(Mapping, "{place} is not one GPU"),
        }
    }

    /// The place that work names, or the default.
    fn resolve(&self, place: Option<&Place>) -> Result<Place> {
        let Some(place) = place else {
            return Ok(Place::new(self.places[0].kind, 0..1));
        };
        if !self.places.iter().any(|own| own.contains(place)) {
            bail!(Mapping, "there is no {place} in a flow that has {}", self.describe_devices());
        }
        Ok(*place)
    }

    /// What keeps a task on `place`, if that is NUMA domains.
    #[inline]
    fn affinity(&self, place: &Place) -> Affinity {
        let is_bound = self.runtime.pool.domains.is_some() && !place.is_gpu();
        if is_bound { Affinity::to(&place.range()) } else { Affinity::default() }
    }

    fn describe_devices(&self) -> String {
        Vec::from_iter(self.places.iter().map(Place::to_string)).join(" and ")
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
        let (devices, workers) = (self.describe_devices(), self.workers());
        f.debug_struct("Flow").field("devices", &devices).field("workers", &workers).finish()
    }
}
