//! A flow's GPUs: their streams and memory, and waiting for them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::budget::Budget;
use super::staging::{Staging, Transfer};
use super::table::Evictables;
use crate::backend::cuda::driver::{
    Decision, Event, Gpu, GpuModel, GraphLoops, Link, Pinned, Stream, VendorHandles, link,
};
use crate::backend::cuda::launch::{LaunchPlan, SYSTEM_BARRIER_BYTES};
use crate::backend::cuda::streams::{InFlight, Lanes, REPORTS_BYTES, Stopwatch, SyncPoint};
use crate::error::{Error, Result, TaskLabel};
use crate::executor::Failures;
use crate::sync::{Mutex, MutexGuard};
use crate::timeline::{Activity, Gauge, Journal, Memory, Meter, Role, Track};

/// With the four below, as many as a GPU has hardware queues by default.
const COMPUTE_LANES: usize = 4;
const LANES: usize = COMPUTE_LANES + 4;

/// The time of a smaller copy is mostly latency.
const LEAST_MEASURED_BYTES: usize = 256 << 10;

/// The lanes of a device that run none of the user's kernels.
#[derive(Clone, Copy)]
pub(crate) enum Service {
    Upload,
    Download,
    Copy,
    Release,
}

pub(crate) fn compute_lanes(device: usize) -> Range<usize> {
    device * LANES..device * LANES + COMPUTE_LANES
}

pub(crate) fn device_of(lane: usize) -> usize {
    lane / LANES
}

pub(crate) fn service_lane(device: usize, service: Service) -> usize {
    compute_lanes(device).end + service as usize
}

const LANE_NAMES: [&str; LANES] =
    ["stream 0", "stream 1", "stream 2", "stream 3", "uploads", "downloads", "copies", "frees"];

pub(crate) fn lane_name(lane: usize) -> String {
    format!("cuda{} {}", lane / LANES, LANE_NAMES[lane % LANES])
}

pub(crate) fn track(lane: usize) -> (usize, Track) {
    (lane / LANES, Track::Stream(lane / LANES, lane % LANES, LANE_NAMES[lane % LANES]))
}

pub(crate) struct Device {
    pub gpu: &'static Gpu,
    /// One for each thread that can share in a copy.
    pub uploads: Box<[Mutex<Staging>]>,
    pub downloads: Box<[Mutex<Staging>]>,
    /// Of a byte that is uploaded, downloaded, or copied here from another device.
    links: [Arc<Gauge>; 3],
}

/// The GPUs of a new engine. One that is named twice counts as two devices, each with its own
/// streams and copies.
#[derive(Default)]
pub(crate) struct Gpus<'a> {
    pub ordinals: &'a [usize],
    /// For a dry run, that of each.
    pub models: &'a [GpuModel],
    /// That of each, or none.
    pub caps: &'a [usize],
    pub journal: Option<&'a Arc<Journal>>,
    /// Whether tasks and copies are timed for placement.
    pub measures: bool,
    pub patience: Duration,
    /// The flow's number of workers, which limits the threads of a large copy to or from the host.
    pub workers: usize,
}

/// Locks are taken in this order: a `EvictionGuard`; a graph's memory; a datum's; a staging buffer's, or that of
/// the links; a kernel's while it loads; `state`; `launch_lock`; the last group's.
/// Nothing waits for a GPU while it holds `state`.
pub(crate) struct Engine {
    pub(crate) devices: Vec<Device>,
    pub(crate) evictables: Evictables,
    pub(crate) handles: VendorHandles,
    pub failures: Failures,
    pub(crate) patience: Duration,
    journal: Option<Arc<Journal>>,
    /// The reports, and then a `SystemBarrier` for each lane.
    reports: Pinned,
    state: Mutex<State>,
}

pub(crate) struct State {
    pub lanes: Lanes,
    pub in_flight: InFlight,
    /// One for each lane, of which those for kernels are used.
    pub benches: Vec<Bench>,
    pub stopwatch: Stopwatch,
    pub budgets: Vec<Budget>,
    /// The device on which an allocation has just failed, and the bytes that it lacks.
    pub shortage: Option<(usize, usize)>,
    /// Set once it cannot be known what the GPUs are doing. Their memory is then left alone.
    lost: Option<Error>,
}

/// What the tasks of one lane use in turn.
#[derive(Default)]
pub(crate) struct Bench {
    /// The address of a `Control`, which the workspace follows in one allocation; or 0.
    pub control: u64,
    /// For partial results and scratch memory: an address, and the bytes there.
    pub workspace: (u64, usize),
    pub last_task: SyncPoint,
    /// The data of that task, and whether it wrote each.
    pub last_accesses: SmallVec<[(u64, bool); 6]>,
    pub tasks: u64,
}

impl Engine {
    pub fn new(
        Gpus { ordinals, models, caps, journal, measures, patience, workers }: Gpus<'_>,
    ) -> Result<Arc<Self>> {
        let open = |&at: &usize| {
            models.get(at).map_or_else(|| Gpu::get(at), |&it| Ok(Gpu::described(at, it)))
        };
        let budget = |(at, gpu): (usize, &&Gpu)| Budget::new(gpu, caps.get(at).copied());
        let gpus = ordinals.iter().map(open).collect::<Result<Vec<_>>>()?;
        let budgets = gpus.iter().enumerate().map(budget).collect::<Result<_>>()?;
        let streams = gpus.iter().flat_map(|gpu| (0..LANES).map(|_| Stream::new(gpu)));
        let streams = streams.collect::<Result<Vec<_>>>()?;
        let reports =
            Pinned::zeroed(gpus[0], REPORTS_BYTES + streams.len() * SYSTEM_BARRIER_BYTES)?;
        let state = State {
            in_flight: InFlight::new(&reports, streams.len()),
            benches: streams.iter().map(|_| Bench::default()).collect(),
            stopwatch: Stopwatch::new(journal, measures, &streams, LANES)?,
            budgets,
            shortage: None,
            lanes: Lanes::new(streams),
            lost: None,
        };
        let device = |gpu| Device {
            gpu,
            uploads: Staging::for_workers(workers),
            downloads: Staging::for_workers(workers),
            links: Default::default(),
        };
        let devices = gpus.into_iter().map(device).collect();
        Ok(Arc::new(Self {
            devices,
            evictables: Evictables::default(),
            handles: VendorHandles::default(),
            failures: Failures::default(),
            patience,
            journal: journal.cloned(),
            reports,
            state: Mutex::new(state),
        }))
    }

    pub fn gpus(&self) -> usize {
        self.devices.len()
    }

    /// Whether that kernel can be in the body of a loop in a CUDA graph.
    pub fn can_loop_over(&self, kernel: &LaunchPlan) -> bool {
        match self.devices[kernel.devices().start].gpu.graph_loops {
            GraphLoops::None => false,
            GraphLoops::ExceptCooperative => !kernel.is_cooperative(),
            GraphLoops::All => true,
        }
    }

    /// The first call for two GPUs tests their link, and may evict for that. The caller has no `EvictionGuard`.
    pub(crate) fn link(&self, one: usize, other: usize) -> Result<Link> {
        self.retry_evicting(other, || link(self.devices[one].gpu, self.devices[other].gpu))
    }

    /// The address of the one for launches whose first part is on `lane`.
    pub(crate) fn system_barrier_on_host(&self, lane: usize) -> u64 {
        (self.reports.start().expose_provenance() + REPORTS_BYTES + lane * SYSTEM_BARRIER_BYTES)
            as u64
    }

    pub(crate) fn is_described(&self) -> bool {
        !self.devices[0].gpu.executes()
    }

    /// What a dry run has decided since the last call.
    pub fn take_decisions(&self) -> Vec<Decision> {
        self.state.lock().lanes.decisions.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// For each device of a dry run.
    pub fn peak_bytes(&self) -> Vec<usize> {
        self.state.lock().budgets.iter().map(|budget| budget.peak).collect()
    }

    /// The most bytes that the flow may have on a device.
    pub fn capacity(&self, device: usize) -> usize {
        self.state.lock().budgets[device].cap
    }

    /// That of each device. A real one passes for an H100 with its number of multiprocessors.
    pub fn models(&self) -> Vec<GpuModel> {
        let model = |(at, Device { gpu, .. }): (usize, &Device)| GpuModel {
            bytes: self.capacity(at),
            ..gpu.model()
        };
        self.devices.iter().enumerate().map(model).collect()
    }

    /// What copies to or from a device have taken, if any large one has been timed.
    pub fn seconds_per_byte(&self, Memory(from): Memory, Memory(to): Memory) -> Option<f64> {
        let (device, service) = match (from, to) {
            (None, to) => (to?, Service::Upload),
            (Some(from), None) => (from, Service::Download),
            (Some(_), Some(to)) => (to, Service::Copy),
        };
        self.devices[device].links[service as usize].seconds_per_unit()
    }

    /// Takes in how the oldest task in flight has turned out, if it has ended.
    pub fn look(&self) {
        let oldest = self.state.lock().in_flight.oldest();
        oldest.into_iter().for_each(|mark| _ = self.is_complete(mark));
    }

    pub(super) fn note_copy(
        &self,
        Transfer { datum, bytes, .. }: Transfer<'_>,
        from: Option<usize>,
        to: Option<usize>,
    ) {
        let (from, to) = (Memory(from), Memory(to));
        self.journal.iter().for_each(|journal| journal.count_copy(from, to, bytes));
        self.state.lock().lanes.note(|| Decision::Copy {
            datum: datum.origin.serial,
            from,
            to,
            bytes,
            size: datum.bytes(),
        });
    }

    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.state.lock();
        state.lost.clone().map_or(Ok(state), Err)
    }

    /// Enqueues one operation on `lane`, after `marks`.
    pub(crate) fn enqueue<R>(
        &self,
        lane: usize,
        marks: &mut [SyncPoint],
        operation: impl FnOnce(&Stream) -> Result<R>,
    ) -> Result<(R, SyncPoint)> {
        let lanes = &mut self.lock()?.lanes;
        lanes.follow(lane, marks)?;
        let result = operation(lanes.stream(lane))?;
        Ok((result, lanes.mark(lane)))
    }

    /// Like `enqueue`, for a copy on a service lane, which is timed.
    pub(super) fn enqueue_copy(
        &self,
        lane: usize,
        marks: &mut [SyncPoint],
        Transfer { datum, device, bytes, .. }: Transfer<'_>,
        operation: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<SyncPoint> {
        let State { lanes, stopwatch, .. } = &mut *self.lock()?;
        lanes.follow(lane, marks)?;
        let started = stopwatch.start(lanes.stream(lane));
        operation(lanes.stream(lane))?;
        stopwatch.stop(started, lanes, lane, &|| {
            let gauge = Arc::clone(&self.devices[device].links[lane - compute_lanes(device).end]);
            let meter =
                (bytes >= LEAST_MEASURED_BYTES).then_some(Meter { gauge, units: bytes as f64 });
            (Activity { name: datum.name(), role: Role::Copy }, meter)
        });
        Ok(lanes.mark(lane))
    }

    /// Blocks until `mark` is complete.
    pub(crate) fn wait(&self, mark: SyncPoint) -> Result<()> {
        self.observe(mark, |event| event.synchronize().map(|()| true)).map(drop)
    }

    /// Like `wait`, for a thread that must leave its core to others.
    pub(crate) fn sleep_until(&self, mark: SyncPoint) -> Result<()> {
        self.observe(mark, |event| event.sleep().map(|()| true)).map(drop)
    }

    pub(crate) fn is_complete(&self, mark: SyncPoint) -> Result<bool> {
        self.observe(mark, Event::is_complete)
    }

    fn observe(&self, mark: SyncPoint, ask: impl FnOnce(&Event) -> Result<bool>) -> Result<bool> {
        let mut state = self.lock()?;
        if state.lanes.is_complete(mark) {
            return Ok(true);
        }
        let recorded = state.lanes.event_after(mark);
        drop(state);
        let answer = recorded.and_then(|recorded| Ok(ask(&recorded.event)?.then_some(recorded)));
        let Some(recorded) = answer.map_err(|error| self.lose(error))? else { return Ok(false) };
        let mut state = self.lock()?;
        let State { lanes, in_flight, stopwatch, .. } = &mut *state;
        lanes.complete(recorded);
        stopwatch.read(lanes);
        let _dropped_unlocked = in_flight.retire(lanes, &self.failures);
        drop(state);
        Ok(true)
    }

    /// Blocks until all that has been issued is complete.
    pub fn wait_all(&self) -> Result<()> {
        let mut ends: Vec<_> = self.lock()?.lanes.ends().collect();
        ends.sort_unstable();
        ends.into_iter().rev().try_for_each(|end| self.wait(end))
    }

    /// The tasks that have been issued, and are not known to be complete. This asks no GPU.
    pub fn tasks_in_flight(&self) -> Vec<TaskLabel> {
        self.state.lock().in_flight.labels()
    }

    /// Fails every task in flight, and all later use of the GPUs.
    pub fn lose(&self, cause: Error) -> Error {
        let mut state = self.state.lock();
        let error = state
            .lost
            .get_or_insert(cause.with_note("so this flow can no longer use its GPUs"))
            .clone();
        let _dropped_unlocked = state.in_flight.abandon(&error, &self.failures);
        drop(state);
        error
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let benches = std::mem::take(&mut self.state.lock().benches);
        // A lane joins all others that use its bench.
        for (lane, bench) in benches.iter().enumerate().filter(|(_, bench)| bench.control != 0) {
            // SAFETY: no more tasks come, and the lane follows the earlier ones.
            _ = self.enqueue(lane, &mut [], |stream| unsafe { stream.free(bench.control) });
        }
        if self.wait_all().is_err() {
            return;
        }
        // SAFETY: all streams are idle.
        unsafe {
            self.handles.destroy();
            self.reports.free();
        }
        for device in &self.devices {
            // SAFETY: as above.
            device
                .uploads
                .iter()
                .chain(&device.downloads)
                .for_each(|it| unsafe { it.lock().free() });
            _ = device.gpu.trim();
        }
    }
}
