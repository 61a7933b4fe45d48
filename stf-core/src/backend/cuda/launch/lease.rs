//! What a task that waits for its own kernels holds on its GPU: a stream, memory, and its data.

use std::sync::{Arc, OnceLock};

use super::issue::Job;
use super::library::{Cuda, Library};
use crate::backend::cuda::driver::{Event, Stream};
use crate::backend::cuda::memory::{Engine, Service, service_lane};
use crate::backend::cuda::streams::Verdict;
use crate::data::Access;
use crate::error::{Result, TaskLabel};
use crate::timeline::Role;

#[derive(Clone, Copy)]
pub(super) struct Tenant<'a> {
    pub engine: &'a Arc<Engine>,
    pub device: usize,
    pub label: &'a TaskLabel,
    pub accesses: &'a [Access],
}

pub(super) struct StreamLease<'a> {
    tenant: Tenant<'a>,
    pub stream: Stream,
    event: Event,
    /// For each access, once it is pinned there.
    pub addresses: Vec<u64>,
    allocations: Vec<u64>,
}

impl<'a> StreamLease<'a> {
    /// Waits until the data is there, and fails if it is poisoned.
    ///
    /// # Safety
    ///
    /// It is the turn of a task with the tenant's accesses.
    pub unsafe fn enter(tenant: Tenant<'a>) -> Result<Self> {
        let Tenant { engine, device, label, accesses } = tenant;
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
        let lease = Self { tenant, stream, event, addresses, allocations: Vec::new() };
        issued.and_then(|()| verdict.wait()).map(|()| lease)
    }

    pub fn allocate(&mut self, bytes: usize, what: &str) -> Result<u64> {
        let Tenant { engine, device, accesses, .. } = self.tenant;
        let lane = service_lane(device, Service::Copy);
        let allocate = |_| engine.allocate(lane, bytes, &what);
        let (address, allocated) = engine.with_memory(accesses, allocate)?.1;
        self.allocations.push(address);
        engine.wait(allocated).map(|()| address)
    }

    /// Waits until the stream is idle.
    pub fn settle(&self) -> Result<()> {
        let idle = self.stream.synchronize(&self.event);
        idle.map_err(|error| self.tenant.engine.lose(error))
    }
}

impl Drop for StreamLease<'_> {
    fn drop(&mut self) {
        let Tenant { engine, device, accesses, .. } = self.tenant;
        if self.settle().is_err() {
            return;
        }
        // SAFETY: the stream, which is of that GPU and idle, is the only one that has used them.
        unsafe {
            self.allocations.iter().for_each(|&address| engine.release(device, address, &mut []));
            for (&access, &address) in accesses.iter().zip(&self.addresses) {
                let unpinned = engine.unpin(access, (device, address), self.stream.raw.0);
                unpinned.err().into_iter().for_each(|error| _ = engine.lose(error));
            }
        }
    }
}
