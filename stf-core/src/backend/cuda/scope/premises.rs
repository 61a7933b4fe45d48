//! What a scope holds on its GPU: a stream, memory, and its data, which waiting lanes point to.

use std::sync::{Arc, OnceLock};

use super::ThreadsJob;
use crate::backend::cuda::driver::{Event, Stream};
use crate::backend::cuda::engine::{Service, service_lane};
use crate::backend::cuda::{Cuda, Job, Library, Verdict};
use crate::data::Access;
use crate::error::Result;
use crate::timeline::Role;

pub(super) struct Premises<'a> {
    job: &'a ThreadsJob<'a>,
    pub stream: Stream,
    event: Event,
    /// For each access, once it is pinned there.
    pub addresses: Vec<u64>,
    allocations: Vec<u64>,
}

impl<'a> Premises<'a> {
    /// Waits until the data is there, and fails if it is poisoned.
    ///
    /// # Safety
    ///
    /// It is the turn of a task with the job's accesses.
    pub unsafe fn enter(job: &'a ThreadsJob<'a>) -> Result<Self> {
        let ThreadsJob { engine, device, label, accesses, .. } = *job;
        let gpu = engine.devices[device].gpu;
        let (stream, event) = (Stream::new(gpu)?, Event::new(gpu)?);
        let (pinned, verdict) = (Arc::new(OnceLock::new()), Verdict::new(engine));
        let found = Arc::clone(&pinned);
        let body = Arc::new(move |cuda: &Cuda<'_>, accesses: &[Access], at: &[u64]| {
            let all = accesses.iter().zip(found.get_or_init(|| at.to_vec()));
            all.for_each(|(access, &address)| cuda.engine().pin(access.datum, device, address));
            Ok(())
        });
        let issue = Job { label, role: Role::Runtime, accesses, verdict: &verdict };
        // SAFETY: the caller's contract.
        let issued = unsafe { issue.call(&Library { device, body, meter: None }) };
        let addresses = pinned.get().cloned().unwrap_or_default();
        let premises = Self { job, stream, event, addresses, allocations: Vec::new() };
        issued.and_then(|()| verdict.wait()).map(|()| premises)
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<u64> {
        let ThreadsJob { engine, device, accesses, .. } = *self.job;
        let lane = service_lane(device, Service::Copy);
        let allocate = |_| engine.allocate(lane, bytes, &"the lanes of a scope of threads");
        let (address, allocated) = engine.with_room(accesses, allocate)?.1;
        self.allocations.push(address);
        engine.wait(allocated).map(|()| address)
    }

    /// Waits until the stream is idle.
    pub fn settle(&self) -> Result<()> {
        let idle = self.stream.record(&self.event).and_then(|()| self.event.synchronize());
        idle.map_err(|error| self.job.engine.lose(error))
    }
}

impl Drop for Premises<'_> {
    fn drop(&mut self) {
        let ThreadsJob { engine, device, accesses, .. } = *self.job;
        if self.settle().is_err() {
            return;
        }
        // SAFETY: the stream, which is of that GPU and idle, is the only one that has used them.
        unsafe {
            self.allocations.iter().for_each(|&address| engine.release(device, address, &mut []));
            for (&access, &address) in accesses.iter().zip(&self.addresses) {
                let unpinned = engine.unpin(access, (device, address), self.stream.raw.0.cast());
                unpinned.err().into_iter().for_each(|error| _ = engine.lose(error));
            }
        }
    }
}
