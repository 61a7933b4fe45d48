//! A device's memory: allocating and freeing it within its cap.

use std::collections::{HashMap, VecDeque};
use std::fmt::Display;

use super::engine::{Device, Engine};
use crate::backend::cuda::driver::{Gpu, ServiceKernels};
use crate::backend::cuda::streams::{
    ComputeStream, ServiceStream, State, StreamId, SyncPoint, Workspace, device_of,
};
use crate::error::{Error, ErrorKind, Result};

/// The bytes that an allocation lacks on a device.
#[derive(Clone, Copy)]
pub(super) struct Shortage {
    pub device: usize,
    pub bytes: usize,
}

#[derive(Default)]
pub(super) struct Budget {
    cap: usize,
    /// The default cap grows when others have given memory back.
    is_default: bool,
    used: usize,
    peak: usize,
    /// The bytes of each allocation, by address.
    sizes: HashMap<u64, usize>,
    /// Whether memory stays taken until a stream has got to its free. In a dry run it does not.
    frees_lag: bool,
    /// Frees that may not have happened yet, oldest first, each with its bytes.
    frees: VecDeque<(SyncPoint, usize)>,
    freeing_bytes: usize,
}

impl Budget {
    pub fn new(gpu: &Gpu, cap: Option<usize>, frees_lag: bool) -> Result<Self> {
        let is_default = cap.is_none();
        let cap = cap.map_or_else(|| gpu.default_cap(0), |cap| Ok(cap.min(gpu.total_bytes)))?;
        Ok(Self { cap, is_default, frees_lag, ..Self::default() })
    }

    /// The caller still holds the streams' lock, so the address has not been handed out again.
    fn note_free(&mut self, address: u64, freed: SyncPoint) {
        let bytes = self.sizes.remove(&address).unwrap_or(0);
        self.used -= bytes;
        if self.frees_lag {
            self.frees.push_back((freed, bytes));
            self.freeing_bytes += bytes;
        }
    }

    /// A free that has to happen before that many more bytes fit.
    fn awaited_free(&mut self, bytes: usize, state: &State) -> Option<SyncPoint> {
        while let Some((_, freed)) = self.frees.pop_front_if(|it| state.streams.is_complete(it.0)) {
            self.freeing_bytes -= freed;
        }
        Some(self.frees.front()?.0).filter(|_| self.freeing_bytes > self.cap - self.used - bytes)
    }
}

impl Engine {
    /// The most bytes that the flow may have on a device.
    pub fn capacity(&self, device: usize) -> usize {
        self.devices[device].budget.lock().cap
    }

    /// The most bytes that the flow has had on each device.
    pub fn peak_bytes(&self) -> Vec<usize> {
        self.devices.iter().map(|device| device.budget.lock().peak).collect()
    }

    /// The most that the flow could have on a device now: its cap, unless others have left it less.
    pub fn room_on(&self, device: usize) -> usize {
        let Ok(_state) = self.lock() else { return 0 };
        let Device { gpu, budget, .. } = &self.devices[device];
        let Budget { cap, used, .. } = *budget.lock();
        (gpu.total_bytes - gpu.held_by_others(used)).min(cap)
    }

    /// Returns the address, and the point from which on it can be used. If evicting could help, a
    /// failure leaves a `shortage`.
    pub fn allocate(
        &self,
        stream: StreamId,
        bytes: usize,
        what: &dyn Display,
    ) -> Result<(u64, SyncPoint)> {
        let device = device_of(stream);
        let Device { gpu, budget, .. } = &self.devices[device];
        self.reserve(device, bytes, what)?;
        let attempt = || self.enqueue(stream, &mut [], |it| it.allocate(bytes));
        let allocated = self.retry_after_trim(device, bytes, attempt);
        let mut budget = budget.lock();
        match allocated {
            Ok((address, _)) => _ = budget.sizes.insert(address, bytes),
            Err(_) => budget.used -= bytes,
        }
        if is_out_of_memory(&allocated) {
            let (free, all) = gpu.memory()?;
            return Err(out_of_memory(
                bytes,
                what,
                device,
                free,
                all,
                gpu.held_by_others(budget.used),
            ));
        }
        allocated
    }

    /// Counts that many bytes as used, once they fit under the cap.
    fn reserve(&self, device: usize, bytes: usize, what: &dyn Display) -> Result<()> {
        let Device { gpu, budget, .. } = &self.devices[device];
        loop {
            let state = self.lock()?;
            let mut budget = budget.lock();
            if bytes > budget.cap - budget.used && budget.is_default {
                budget.cap = budget.cap.max(gpu.default_cap(budget.used)?);
            }
            let free = budget.cap - budget.used;
            if bytes > free {
                let shortage = Shortage { device, bytes: bytes - free };
                *self.shortage.lock() = (bytes <= budget.cap).then_some(shortage);
                let others = if budget.is_default { gpu.held_by_others(budget.used) } else { 0 };
                return Err(out_of_memory(bytes, what, device, free, budget.cap, others));
            }
            let Some(freed) = budget.awaited_free(bytes, &state) else {
                budget.used += bytes;
                budget.peak = budget.peak.max(budget.used);
                return Ok(());
            };
            drop((budget, state));
            self.wait(freed)?;
        }
    }

    /// Makes an `attempt` that takes about that many `bytes` of a device. If evicting could help, a
    /// failure leaves a `shortage`.
    fn retry_after_trim<R>(
        &self,
        device: usize,
        bytes: usize,
        attempt: impl Fn() -> Result<R>,
    ) -> Result<R> {
        let mut outcome = attempt();
        if is_out_of_memory(&outcome) {
            // Memory that earlier tasks are about to free may be enough.
            self.wait_all()?;
            self.devices[device].gpu.trim()?;
            outcome = attempt();
        }
        if is_out_of_memory(&outcome) {
            *self.shortage.lock() = Some(Shortage { device, bytes });
        }
        outcome
    }

    /// Like `allocate`, for an `attempt` in which the driver or a library takes memory for itself.
    pub fn allocate_in_driver<R>(
        &self,
        device: usize,
        attempt: impl Fn() -> Result<R>,
    ) -> Result<R> {
        self.retry_after_trim(device, self.devices[device].gpu.headroom(), attempt)
    }

    /// Like `allocate_in_driver`, and it evicts what it has to. The caller holds no `EvictionGuard`.
    pub fn retry_evicting<R>(&self, device: usize, attempt: impl Fn() -> Result<R>) -> Result<R> {
        let outcome = attempt();
        if !is_out_of_memory(&outcome) {
            return outcome;
        }
        Ok(self.with_memory_alone(&[], |_| self.allocate_in_driver(device, &attempt))?.1)
    }

    /// Loads the service kernels, and may evict for that. The caller holds no `EvictionGuard`.
    pub fn service_kernels(&self, device: usize) -> Result<ServiceKernels> {
        self.retry_evicting(device, || ServiceKernels::of(self.devices[device].gpu))
    }

    /// Gives a compute stream a new workspace, with a zeroed control block, unless another thread has
    /// given it a large enough one meanwhile.
    pub fn grow_workspace(
        &self,
        stream: StreamId,
        control_bytes: usize,
        scratch_bytes: usize,
    ) -> Result<()> {
        let control_bytes = control_bytes.next_multiple_of(256);
        let bytes = scratch_bytes.saturating_add(control_bytes);
        let (control, _) = self.allocate(stream, bytes, &"scratch memory and partial results")?;
        let State { streams, compute, .. } = &mut *self.lock()?;
        let ComputeStream { workspace, scratch_bytes: room, .. } = &mut compute[stream];
        // SAFETY: the stream has allocated it, and nothing uses it yet.
        let zeroed = unsafe { streams[stream].zero(control, control_bytes) };
        let mut unused = control;
        if zeroed.is_ok() && *room < Some(scratch_bytes) {
            unused = workspace.control;
            *workspace = Workspace { control, scratch: control + control_bytes as u64 };
            *room = Some(scratch_bytes);
        }
        // SAFETY: tasks take a workspace's addresses only while they are being put on its stream.
        let freed = if unused == 0 { Ok(()) } else { unsafe { streams[stream].free(unused) } };
        self.devices[device_of(stream)].budget.lock().note_free(unused, streams.sync_point(stream));
        zeroed.and(freed)
    }

    /// Frees memory of `device` after its last `uses`. If that fails, it stays allocated.
    ///
    /// # Safety
    ///
    /// `address` came from `allocate`, and has no other uses.
    pub unsafe fn free(&self, device: usize, address: u64, uses: &mut [SyncPoint]) {
        // On the stream of its only user, the memory serves that stream's next task at once.
        let own = uses.first().map(|first| first.stream).filter(|&it| device_of(it) == device);
        let own = own.filter(|&stream| uses.iter().all(|it| it.stream == stream));
        let stream = own.unwrap_or(ServiceStream::Free.of(device));
        let Ok(mut state) = self.lock() else { return };
        let streams = &mut state.streams;
        // SAFETY: the caller's contract.
        _ = streams.follow(stream, uses).and_then(|()| unsafe { streams[stream].free(address) });
        self.devices[device].budget.lock().note_free(address, streams.sync_point(stream));
    }
}

fn is_out_of_memory<R>(outcome: &Result<R>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Resources)
}

fn out_of_memory(
    bytes: usize,
    what: &dyn Display,
    device: usize,
    free: usize,
    all: usize,
    held_by_others: usize,
) -> Error {
    let others = match held_by_others >= bytes.saturating_sub(free).max(1) {
        true => format!(", while the driver, other flows or other programs hold {held_by_others}"),
        false => String::new(),
    };
    let message = format!(
        "cannot allocate {bytes} bytes for {what} on cuda{device}, where {free} of {all} are free{others}: \
         a task needs all its data there at once, so cut the data into tiles, or run on the CPU"
    );
    Error::new(ErrorKind::Resources, message)
}
