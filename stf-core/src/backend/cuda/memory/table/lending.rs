//! Device memory that the program lends to a flow, and replicas that a flow lends to the program.

use std::ffi::c_void;
use std::sync::Arc;

use super::{InstanceTable, Request, Storage, SyncPoints};
use crate::backend::cuda::driver::{Event, Stream};
use crate::backend::cuda::memory::engine::{Engine, Service, service_lane};
use crate::backend::cuda::streams::SyncPoint;
use crate::data::{Access, DatumRef, Holding, Mode};
use crate::error::Result;

impl Engine {
    /// A moment on `device` that follows what `stream` holds now.
    ///
    /// # Safety
    ///
    /// It is a stream of that GPU's primary context.
    unsafe fn after(
        &self,
        device: usize,
        stream: *mut c_void,
        earlier: &mut [SyncPoint],
    ) -> Result<SyncPoint> {
        let (gpu, lane) = (self.devices[device].gpu, service_lane(device, Service::Copy));
        let event = Event::new(gpu)?;
        // SAFETY: the caller's contract.
        unsafe { Stream::foreign(gpu, stream) }.record(&event)?;
        Ok(self.enqueue(lane, earlier, |own| own.wait(&event))?.1)
    }

    /// Makes `address` the only place where a new datum's contents are, once `stream` has got to
    /// where it is now.
    ///
    /// # Safety
    ///
    /// It is memory of `device` that holds the elements, and is the flow's until the loan ends.
    /// `stream` is of that GPU's primary context.
    pub unsafe fn borrow(
        self: &Arc<Self>,
        datum: DatumRef,
        (device, address): (usize, u64),
        stream: *mut c_void,
    ) -> Result<()> {
        let (residence, want) = (InstanceTable::of(&datum, self), Request::whole(device));
        let lane = service_lane(device, Service::Copy);
        let add = |_| residence.add_replica(&mut residence.state.lock(), want, lane, Some(address));
        let (_guard, at) = self.with_memory(&[], add)?;
        // SAFETY: the caller's contract.
        let written = unsafe { self.after(device, stream, &mut []) }?;
        let state = &mut *residence.state.lock();
        (state.is_on_host, state.has_all_cores) = (false, true);
        let replica = &mut state.replicas[at];
        (replica.core, replica.written) = (Some((Holding::WHOLE, written)), written);
        Ok(())
    }

    /// Keeps the replica at `address` from being evicted. It is the turn of a task that has it.
    pub fn pin(self: &Arc<Self>, datum: DatumRef, device: usize, address: u64) {
        let mut state = InstanceTable::of(&datum, self).state.lock();
        let own =
            state.replicas.iter_mut().filter(|it| (it.device, it.address) == (device, address));
        own.for_each(|replica| replica.pins += 1);
    }

    /// Undoes `pin`. What comes later follows the `access` that `stream` makes there.
    ///
    /// # Safety
    ///
    /// `stream` is of that GPU's primary context.
    pub unsafe fn unpin(
        self: &Arc<Self>,
        Access { datum, mode }: Access,
        (device, address): (usize, u64),
        stream: *mut c_void,
    ) -> Result<()> {
        let mut state = InstanceTable::of(&datum, self).state.lock();
        let own = state.replicas.iter_mut().find(|it| (it.device, it.address) == (device, address));
        let Some(replica) = own else { return Ok(()) };
        // SAFETY: the caller's contract. If it fails, the memory stays where it is.
        let mark = unsafe { self.after(device, stream, &mut [replica.written]) }?;
        replica.pins = replica.pins.saturating_sub(1);
        if mode.writes() {
            (replica.core, replica.written) = (Some((Holding::WHOLE, mark)), mark);
        } else {
            replica.add_read(mark);
        }
        Ok(())
    }
}

impl InstanceTable {
    /// # Safety
    ///
    /// As for `Replicas::end_loan`.
    pub(super) unsafe fn give_back(&self) -> Result<()> {
        let lender = self.state.lock().replicas.iter().find(|it| it.is_lent).map(|it| it.device);
        let Some(device) = lender else {
            // SAFETY: the caller's contract.
            return unsafe { self.fetch(&self.fetching.lock()) };
        };
        self.settle(&self.fetching.lock());
        let want = Request { storage: Storage::Lent, ..Request::whole(device) };
        let mut marks = SyncPoints::new();
        let fill = |ticket| self.prepare((want, Mode::Read), ticket, &mut SyncPoints::new());
        let filled = self.engine.with_memory(&[], fill).map(drop);
        marks.extend(
            self.state.lock().replicas.iter().filter(|it| it.is_lent).flat_map(|it| it.uses()),
        );
        marks.into_iter().try_for_each(|mark| self.engine.wait(mark)).and(filled)
    }
}
