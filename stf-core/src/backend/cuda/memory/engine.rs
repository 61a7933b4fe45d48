//! A flow's GPUs: their streams, and the state of their memory.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::budget::{Budget, Shortage};
use super::staging::Staging;
use super::table::Evictables;
use crate::backend::Settings;
use crate::backend::cuda::driver::{Gpu, GpuModel, Link, Stream, VendorHandles, link};
use crate::backend::cuda::streams::{
    Completion, Decision, HasStreams, ServiceStream, State, StreamPool, SyncPoint, compute_streams,
};
use crate::data::Datum;
use crate::error::Result;
use crate::sync::{BriefMutex, Mutex};
use crate::timeline::{Activity, Gauge, Journal, Memory, Meter, Role};

/// The time of a smaller copy is mostly latency, and says little about the link.
const LEAST_MEASURED_BYTES: usize = 256 << 10;

/// A task's completion, which also leads to the engine that is to issue the task.
pub(crate) type TaskCompletion = Completion<Arc<Engine>>;

pub(crate) struct Device {
    pub gpu: &'static Gpu,
    pub(super) budget: Mutex<Budget>,
    /// `None` in a dry run, whose data has no host memory to copy to or from.
    pub(super) staging: Option<Staging>,
    /// The time of a byte that is uploaded, downloaded, or copied here from another device.
    links: [Arc<Gauge>; 3],
}

/// The flow's streams, to which this dereferences, and its device memory.
///
/// Locks are taken in this order: an `EvictionGuard`; a graph's resources; a datum's; a staging ring's,
/// or that of the links; a kernel's while it loads; the streams'; a budget's; `launch_lock`; the last group's.
pub(crate) struct Engine {
    streams: StreamPool,
    pub devices: Vec<Device>,
    pub evictables: Evictables,
    /// Left by an allocation that has failed, if evicting could help it.
    pub(super) shortage: BriefMutex<Option<Shortage>>,
    pub handles: VendorHandles,
    pub patience: Duration,
    /// False in a dry run, which therefore shows none of the waits that guard against a fault.
    pub tasks_can_fault: bool,
    journal: Option<Arc<Journal>>,
}

impl Deref for Engine {
    type Target = StreamPool;

    fn deref(&self) -> &StreamPool {
        &self.streams
    }
}

impl HasStreams for Arc<Engine> {
    fn streams(&self) -> &StreamPool {
        self
    }
}

/// Bytes of a datum in a device's memory, which are being copied.
#[derive(Clone, Copy)]
pub(super) struct Transfer<'a> {
    pub datum: &'a Datum,
    pub device: usize,
    pub address: u64,
    pub bytes: usize,
}

impl Engine {
    pub fn new(
        Settings { ordinals, models, caps, journal, measures, patience, workers, .. }: Settings<'_>,
    ) -> Result<Arc<Self>> {
        let open = |&at: &usize| {
            models.get(at).map_or_else(|| Gpu::get(at), |&it| Ok(Gpu::described(at, it)))
        };
        let gpus = ordinals.iter().map(open).collect::<Result<Vec<_>>>()?;
        let executes = gpus[0].executes();
        let device = |(at, &gpu)| {
            let budget = Mutex::new(Budget::new(gpu, caps.get(at).copied(), executes)?);
            let staging = executes.then(|| Staging::new(workers));
            Ok(Device { gpu, budget, staging, links: Default::default() })
        };
        Ok(Arc::new(Self {
            devices: gpus.iter().enumerate().map(device).collect::<Result<_>>()?,
            streams: StreamPool::new(&gpus, journal, measures)?,
            evictables: Evictables::default(),
            shortage: BriefMutex::default(),
            handles: VendorHandles::default(),
            patience,
            tasks_can_fault: executes,
            journal: journal.cloned(),
        }))
    }

    pub fn gpus(&self) -> usize {
        self.devices.len()
    }

    /// The first call for two GPUs tests their link, and may evict for that. The caller holds no
    /// `EvictionGuard`.
    pub fn link(&self, one: usize, other: usize) -> Result<Link> {
        self.retry_evicting(other, || link(self.devices[one].gpu, self.devices[other].gpu))
    }

    /// The model of each device, with the flow's cap for its memory.
    pub fn models(&self) -> Vec<GpuModel> {
        let model = |at| GpuModel { bytes: self.capacity(at), ..self.devices[at].gpu.model() };
        (0..self.gpus()).map(model).collect()
    }

    /// What copies to or from a device have taken, if any large one has been timed.
    pub fn seconds_per_byte(&self, Memory(from): Memory, Memory(to): Memory) -> Option<f64> {
        let (device, service) = match (from, to) {
            (None, to) => (to?, ServiceStream::Upload),
            (Some(from), None) => (from, ServiceStream::Download),
            (Some(_), Some(to)) => (to, ServiceStream::Copy),
        };
        self.devices[device].links[service as usize].seconds_per_unit()
    }

    /// Counts a copy in the journal, or in a dry run's log. `None` stands for the host.
    pub(super) fn note_copy(&self, transfer: Transfer<'_>, from: Option<usize>, to: Option<usize>) {
        let Transfer { datum, bytes, .. } = transfer;
        let (from, to) = (Memory(from), Memory(to));
        self.journal.iter().for_each(|journal| journal.count_copy(from, to, bytes));
        // SAFETY: a download has the host's copy to itself.
        let size =
            if to.0.is_none() && unsafe { datum.is_host_alias() } { 0 } else { datum.bytes() };
        let copy = || Decision::Copy { datum: datum.id.serial, from, to, bytes, size };
        _ = self.lock().map(|mut state| state.streams.note(copy));
    }

    /// Like `enqueue`, for a copy on one of the device's service streams, which is timed.
    pub(super) fn enqueue_copy(
        &self,
        service: ServiceStream,
        after: &mut [SyncPoint],
        Transfer { datum, device, bytes, .. }: Transfer<'_>,
        operation: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<SyncPoint> {
        let stream = service.of(device);
        let State { streams, stopwatch, .. } = &mut *self.lock()?;
        streams.follow(stream, after)?;
        let started = stopwatch.start(&streams[stream]);
        operation(&streams[stream])?;
        stopwatch.stop(started, streams, stream, &|| {
            let gauge = Arc::clone(&self.devices[device].links[service as usize]);
            let meter =
                (bytes >= LEAST_MEASURED_BYTES).then_some(Meter { gauge, units: bytes as f64 });
            (Activity { name: datum.name(), role: Role::Copy }, meter)
        });
        Ok(streams.sync_point(stream))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        for stream in (0..self.gpus()).flat_map(compute_streams) {
            let control = self.lock().map_or(0, |state| state.compute[stream].workspace.control);
            if control != 0 {
                // SAFETY: no more tasks come, and a stream joins all others that use its workspace.
                _ = self.enqueue(stream, &mut [], |it| unsafe { it.free(control) });
            }
        }
        let Ok(state) = self.wait_all().and_then(|()| self.lock()) else { return };
        // SAFETY: all streams are idle, and no more tasks come.
        unsafe {
            self.handles.destroy();
            state.reports.memory.free();
            state.reports.logs.free();
            for device in &self.devices {
                device.staging.iter().for_each(|staging| staging.free());
                _ = device.gpu.trim();
            }
        }
    }
}
