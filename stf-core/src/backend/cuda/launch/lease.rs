//! What a task that waits for its own kernels holds on its GPU: a stream, memory, and its data.

use std::sync::{Arc, OnceLock};

use super::{Cuda, Job, Library};
use crate::backend::cuda::codegen::{LOG_COUNT_BYTES, Log};
use crate::backend::cuda::driver::{Event, Pinned, Stream};
use crate::backend::cuda::memory::{Engine, TaskCompletion};
use crate::backend::cuda::streams::{LaunchLog, ServiceStream};
use crate::data::Access;
use crate::error::{Result, TaskLabel};
use crate::task::Completion as _;
use crate::timeline::Role;

/// A stream of the task's own, outside the flow's pool. All is given back when this is dropped.
pub(super) struct StreamLease<'a> {
    engine: &'a Arc<Engine>,
    device: usize,
    accesses: &'a [Access<'a>],
    pub stream: Stream,
    event: Event,
    /// The address of each access's datum, which is pinned there.
    pub addresses: Vec<u64>,
    allocations: Vec<u64>,
    /// Each with the address of its counts. The last is the largest, and is the one in use.
    logs: Vec<(Pinned, u64)>,
}

impl<'a> StreamLease<'a> {
    /// Waits until the data is on the device, and fails if it is poisoned.
    ///
    /// # Safety
    ///
    /// It is the turn of a task with the accesses.
    pub unsafe fn new(
        engine: &'a Arc<Engine>,
        device: usize,
        label: &TaskLabel,
        accesses: &'a [Access<'a>],
    ) -> Result<Self> {
        let gpu = engine.devices[device].gpu;
        let stream = Stream::new(gpu)?;
        let event = Event::new(gpu)?;
        let pinned = Arc::new(OnceLock::new());
        let found = Arc::clone(&pinned);
        let body = Arc::new(move |cuda: &Cuda<'_>, accesses: &[Access], at: &[u64]| {
            let all = accesses.iter().zip(found.get_or_init(|| at.to_vec()));
            all.for_each(|(access, &address)| cuda.engine().pin(access.datum, device, address));
            Ok(())
        });
        let job =
            Job { label, role: Role::Runtime, accesses, completion: TaskCompletion::new(engine) };
        // SAFETY: the caller's contract.
        let issued = unsafe { job.call(&Library { device, body, meter: None }) };
        let addresses = pinned.get().cloned().unwrap_or_default();
        let lease = Self {
            engine,
            device,
            accesses,
            stream,
            event,
            addresses,
            allocations: vec![],
            logs: vec![],
        };
        issued.and_then(|()| job.completion.wait()).map(|()| lease)
    }

    pub fn allocate(&mut self, bytes: usize, what: &str) -> Result<u64> {
        let allocate = |_| self.engine.allocate(ServiceStream::Copy.of(self.device), bytes, &what);
        let (address, allocated) = self.engine.with_memory(self.accesses, allocate)?.1;
        self.allocations.push(address);
        self.engine.wait(allocated).map(|()| address)
    }

    /// Makes sure that `log` gives one of that many `words`.
    pub fn reserve_log(&mut self, words: usize) -> Result<()> {
        if self.log_words().len() < words {
            let counts = self.allocate(LOG_COUNT_BYTES, "the counts of a kernel's prints")?;
            self.logs.push((Pinned::zeroed(self.stream.gpu, 8 * words)?, counts));
        }
        Ok(())
    }

    pub fn log(&self) -> Option<LaunchLog<'_>> {
        self.logs.last().map(|(memory, counts)| LaunchLog { memory, counts: *counts })
    }

    pub fn log_words(&self) -> Log<'_> {
        self.log().map_or(&[], |log| log.memory.words())
    }

    /// Waits until the stream is idle.
    pub fn synchronize(&self) -> Result<()> {
        self.stream.synchronize(&self.event).map_err(|error| self.engine.lose(error))
    }
}

impl Drop for StreamLease<'_> {
    fn drop(&mut self) {
        let Self { engine, device, accesses, .. } = *self;
        if self.synchronize().is_err() {
            return;
        }
        // SAFETY: the stream, which is of that GPU and idle, is the only one that has used them.
        unsafe {
            self.logs.iter().for_each(|(memory, _)| memory.free());
            self.allocations.iter().for_each(|&address| engine.free(device, address, &mut []));
            for (&access, &address) in accesses.iter().zip(&self.addresses) {
                let unpinned = engine.unpin(access, (device, address), self.stream.raw.0);
                unpinned.err().into_iter().for_each(|error| _ = engine.lose(error));
            }
        }
    }
}
