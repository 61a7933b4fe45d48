//! A device's memory: allocating and freeing it within its cap.

use std::collections::{HashMap, VecDeque};
use std::fmt::Display;

use super::engine::{Bench, Engine, Service, State, device_of, service_lane};
use crate::backend::cuda::driver::{Gpu, ServiceKernels};
use crate::backend::cuda::streams::SyncPoint;
use crate::error::{Error, ErrorKind, Result};

pub(crate) struct Budget {
    pub cap: usize,
    /// The default cap grows when others have given memory back.
    is_default: bool,
    used: usize,
    pub peak: usize,
    /// By address.
    sizes: HashMap<u64, usize>,
    /// Frees that may not have happened yet, oldest first, and their sum. A dry run has none.
    freeing: Option<(VecDeque<(SyncPoint, usize)>, usize)>,
}

impl Budget {
    pub fn new(gpu: &Gpu, cap: Option<usize>) -> Result<Self> {
        Ok(Self {
            cap: cap.map_or_else(|| gpu.default_cap(0), |cap| Ok(cap.min(gpu.total_bytes)))?,
            is_default: cap.is_none(),
            used: 0,
            peak: 0,
            sizes: HashMap::new(),
            freeing: gpu.executes().then(Default::default),
        })
    }

    fn note_free(&mut self, address: u64, mark: SyncPoint) {
        let bytes = self.sizes.remove(&address).unwrap_or(0);
        self.used -= bytes;
        if let Some((frees, sum)) = &mut self.freeing {
            frees.push_back((mark, bytes));
            *sum += bytes;
        }
    }

    /// A free that has to happen before that many more bytes fit.
    fn awaited(
        &mut self,
        bytes: usize,
        is_complete: impl Fn(SyncPoint) -> bool,
    ) -> Option<SyncPoint> {
        let (frees, sum) = self.freeing.as_mut()?;
        while let Some((_, freed)) = frees.pop_front_if(|(mark, _)| is_complete(*mark)) {
            *sum -= freed;
        }
        Some(frees.front()?.0).filter(|_| *sum > self.cap - self.used - bytes)
    }
}

impl Engine {
    /// The most that the flow could have on a device now: its cap, unless others have left it less.
    pub fn room_on(&self, device: usize) -> usize {
        let Ok(state) = self.lock() else { return 0 };
        let (Budget { cap, used, .. }, gpu) = (&state.budgets[device], self.devices[device].gpu);
        (gpu.total_bytes - gpu.held_by_others(*used)).min(*cap)
    }

    /// If evicting could help, a failure leaves the `shortage` in the state.
    pub(crate) fn allocate(
        &self,
        lane: usize,
        bytes: usize,
        what: &dyn Display,
    ) -> Result<(u64, SyncPoint)> {
        let device = device_of(lane);
        self.reserve(device, bytes, what)?;
        let allocated = self.allocate_reserved(lane, bytes, what);
        let budget = &mut self.lock()?.budgets[device];
        match allocated {
            Ok((address, _)) => _ = budget.sizes.insert(address, bytes),
            Err(_) => budget.used -= bytes,
        }
        allocated
    }

    fn reserve(&self, device: usize, bytes: usize, what: &dyn Display) -> Result<()> {
        loop {
            let mut state = self.lock()?;
            let State { budgets, lanes, shortage, .. } = &mut *state;
            let budget = &mut budgets[device];
            if bytes > budget.cap - budget.used && budget.is_default {
                budget.cap = budget.cap.max(self.devices[device].gpu.default_cap(budget.used)?);
            }
            let free = budget.cap - budget.used;
            if bytes > free {
                *shortage = (bytes <= budget.cap).then_some((device, bytes - free));
                let (cap, is_default, own) = (budget.cap, budget.is_default, budget.used);
                let others =
                    if is_default { self.devices[device].gpu.held_by_others(own) } else { 0 };
                return Err(out_of_memory(bytes, what, device, (free, cap), others));
            }
            let Some(mark) = budget.awaited(bytes, |mark| lanes.is_complete(mark)) else {
                budget.used += bytes;
                budget.peak = budget.peak.max(budget.used);
                return Ok(());
            };
            drop(state);
            self.wait(mark)?;
        }
    }

    fn allocate_reserved(
        &self,
        lane: usize,
        bytes: usize,
        what: &dyn Display,
    ) -> Result<(u64, SyncPoint)> {
        let (device, gpu) = (device_of(lane), self.devices[device_of(lane)].gpu);

        let attempt = || self.enqueue(lane, &mut [], |stream| stream.allocate(bytes));
        match self.retry_after_trim(device, bytes, attempt) {
            Err(error) if error.kind() == ErrorKind::Resources => {
                let own = self.lock()?.budgets[device].used - bytes;
                Err(out_of_memory(bytes, what, device, gpu.memory()?, gpu.held_by_others(own)))
            }
            outcome => outcome,
        }
    }

    /// Makes an `attempt` that takes about that many `bytes` of a device. If evicting could help, a
    /// failure leaves the `shortage` in the state.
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
            self.lock()?.shortage = Some((device, bytes));
        }
        outcome
    }

    /// Like `allocate`, for an `attempt` in which the driver or a library takes memory for itself.
    pub(crate) fn allocate_in_driver<R>(
        &self,
        device: usize,
        attempt: impl Fn() -> Result<R>,
    ) -> Result<R> {
        self.retry_after_trim(device, self.devices[device].gpu.headroom(), attempt)
    }

    /// Like `allocate_in_driver`, and it evicts what it has to. The caller has no `EvictionGuard`.
    pub(crate) fn retry_evicting<R>(
        &self,
        device: usize,
        attempt: impl Fn() -> Result<R>,
    ) -> Result<R> {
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

    /// Gives a lane's bench a zeroed control block, and a workspace of at least that size.
    pub(crate) fn grow_workspace(
        &self,
        lane: usize,
        control_bytes: usize,
        workspace_bytes: usize,
    ) -> Result<()> {
        let is_short = |bench: &Bench| bench.control == 0 || bench.workspace.1 < workspace_bytes;
        if !is_short(&self.lock()?.benches[lane]) {
            return Ok(());
        }
        let control_bytes = control_bytes.next_multiple_of(256);
        let bytes = workspace_bytes.saturating_add(control_bytes);
        let (mut unused, _) = self.allocate(lane, bytes, &"scratch memory and partial results")?;
        let State { lanes, benches, budgets, .. } = &mut *self.lock()?;
        let (bench, stream) = (&mut benches[lane], lanes.stream(lane));
        // SAFETY: the lane has allocated it, and nothing uses it yet.
        let zeroed = unsafe { stream.zero(unused, control_bytes) };
        if zeroed.is_ok() && is_short(bench) {
            bench.workspace = (unused + control_bytes as u64, workspace_bytes);
            unused = std::mem::replace(&mut bench.control, unused);
        }
        // SAFETY: tasks take a bench's addresses only while they are being put on its lane.
        let freed = if unused == 0 { Ok(()) } else { unsafe { stream.free(unused) } };
        budgets[device_of(lane)].note_free(unused, lanes.mark(lane));
        zeroed.and(freed)
    }

    /// Frees memory of `device` after its last `uses`. If that fails, it stays allocated.
    ///
    /// # Safety
    ///
    /// `address` came from `allocate`, and has no other uses.
    pub(crate) unsafe fn release(&self, device: usize, address: u64, uses: &mut [SyncPoint]) {
        // On the lane of its only user, the memory serves that lane's next task at once.
        let own = uses.first().map(|first| first.lane).filter(|&lane| device_of(lane) == device);
        let own = own.filter(|&lane| uses.iter().all(|mark| mark.lane == lane));
        let lane = own.unwrap_or(service_lane(device, Service::Release));
        let Ok(mut state) = self.lock() else { return };
        let State { lanes, budgets, .. } = &mut *state;
        // SAFETY: the caller's contract.
        _ = lanes.follow(lane, uses).and_then(|()| unsafe { lanes.stream(lane).free(address) });
        budgets[device].note_free(address, lanes.mark(lane));
    }
}

fn is_out_of_memory<R>(outcome: &Result<R>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Resources)
}

fn out_of_memory(
    bytes: usize,
    what: &dyn Display,
    device: usize,
    (free, all): (usize, usize),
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
