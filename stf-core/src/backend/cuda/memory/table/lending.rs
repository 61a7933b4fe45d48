//! Device memory that the program lends to a flow, and instances that a flow lends to the program.

use std::ffi::c_void;
use std::sync::Arc;

use super::{Instance, InstanceTable, Request, Storage};
use crate::backend::cuda::driver::Stream;
use crate::backend::cuda::memory::Engine;
use crate::backend::cuda::streams::{ServiceStream, SyncPoint, SyncPoints};
use crate::data::{Access, Datum, Holding, Mode};
use crate::error::Result;

impl Engine {
    /// A point on `device` that follows the `earlier` ones, and what the program's stream holds now.
    fn after(
        &self,
        device: usize,
        foreign: &Stream,
        earlier: &mut [SyncPoint],
    ) -> Result<SyncPoint> {
        let event = foreign.end()?;
        Ok(self.enqueue(ServiceStream::Copy.of(device), earlier, |own| own.wait(&event))?.1)
    }

    /// Makes `address` the only place where a new datum's contents are, once `foreign` has got to
    /// where it is now.
    ///
    /// # Safety
    ///
    /// `address` is memory of `device` that holds the elements, and is the flow's until the loan ends.
    /// `foreign` is of that GPU's primary context.
    pub unsafe fn borrow(
        self: &Arc<Self>,
        datum: &Datum,
        (device, address): (usize, u64),
        foreign: *mut c_void,
    ) -> Result<()> {
        let table = InstanceTable::of(datum, self);
        let request = Request::whole(device);
        let stream = ServiceStream::Copy.of(device);
        let add = |_| table.add_instance(&mut table.state.lock(), request, stream, Some(address));
        let (_guard, at) = self.with_memory(&[], add)?;
        // SAFETY: the caller's contract.
        let foreign = unsafe { Stream::foreign(self.devices[device].gpu, foreign) };
        let written = self.after(device, &foreign, &mut [])?;
        let state = &mut *table.state.lock();
        state.is_on_host = false;
        state.has_all_owned = true;
        state.instances[at].is_foreign = true;
        state.instances[at].set_owned(Holding::WHOLE, written);
        Ok(())
    }

    /// Keeps the instance at `address` from being evicted. It is the turn of a task that has it.
    pub fn pin(self: &Arc<Self>, datum: &Datum, device: usize, address: u64) {
        let mut state = InstanceTable::of(datum, self).state.lock();
        state.at_address(device, address).for_each(|instance| instance.pins += 1);
    }

    /// Undoes `pin`. What comes later follows the `access` that `foreign` makes there.
    ///
    /// # Safety
    ///
    /// `foreign` is of that GPU's primary context.
    pub unsafe fn unpin(
        self: &Arc<Self>,
        Access { datum, mode }: Access,
        (device, address): (usize, u64),
        foreign: *mut c_void,
    ) -> Result<()> {
        let mut state = InstanceTable::of(datum, self).state.lock();
        let Some(instance) = state.at_address(device, address).next() else { return Ok(()) };
        // SAFETY: the caller's contract.
        let foreign = unsafe { Stream::foreign(self.devices[device].gpu, foreign) };
        // If this fails, the memory stays where it is.
        let point = self.after(device, &foreign, &mut [instance.written])?;
        instance.pins = instance.pins.saturating_sub(1);
        if mode.writes() {
            instance.set_owned(Holding::WHOLE, point);
        } else {
            instance.add_read(point);
        }
        Ok(())
    }
}

impl InstanceTable {
    /// Leaves the contents in the memory that the program has lent, on the host or on a device.
    ///
    /// # Safety
    ///
    /// As for `Replicas::end_loan`.
    pub(super) unsafe fn give_back(&self) -> Result<()> {
        let lent = || self.state.lock().instances.iter().find(|it| it.is_foreign).cloned();
        let Some(Instance { device, .. }) = lent() else {
            // SAFETY: the caller's contract.
            return unsafe { self.fetch(&self.fetching.lock()) };
        };
        self.settle_writer(&self.fetching.lock());
        let request = Request { storage: Storage::Lent, ..Request::whole(device) };
        let fill = |ticket| self.acquire(request, Mode::Read, ticket, &mut SyncPoints::new());
        let filled = self.engine.with_memory(&[], fill).map(drop);
        let mut uses = lent().into_iter().flat_map(|it| SyncPoints::from_iter(it.uses()));
        uses.try_for_each(|point| self.engine.wait(point)).and(filled)
    }
}
