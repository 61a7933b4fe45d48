//! Contiguous regions in the device memory of their whole; see `data/aliasing.rs`.
//!
//! An alias is an instance whose elements are in the whole's block. Its stamp is its own, since regions
//! fail apart. It is released when it becomes invalid, so it is never filled beside the whole's readers.

use std::sync::Arc;

use super::block::BlockPart;
use super::{Instance, InstanceTable, Request, State};
use crate::backend::AliasRequest;
use crate::backend::cuda::driver::{ServiceKernels, Stream};
use crate::backend::cuda::memory::Engine;
use crate::backend::cuda::streams::{ServiceStream, SyncPoints};
use crate::data::{Access, Aliasing, Datum, Holding, Mode, Replicas};
use crate::error::Result;

/// A failure that the whole's last writer may yet turn out to have, and what clears up after it.
#[derive(Clone, Copy)]
struct Wipe {
    failed: u64,
    kernels: ServiceKernels,
}

impl State {
    fn complete_on(&self, device: usize) -> Option<usize> {
        let at = self.choose(Request::whole(device), Mode::Read)?;
        self.instances[at].has(Holding::WHOLE).then_some(at)
    }
}

impl Engine {
    /// See `Backend::alias`.
    ///
    /// # Safety
    ///
    /// As for that.
    pub unsafe fn alias(self: &Arc<Self>, region: &Datum, request: AliasRequest) -> Result<bool> {
        let AliasRequest { aliasing, device, whole: mut mode } = request;
        if region.whole().replicas().is_none() && mode.is_none() {
            return Ok(false);
        }
        let [whole, own] = [region.whole(), region].map(|datum| InstanceTable::of(datum, self));
        let devices = device.map_or(0..self.gpus(), |device| device..device + 1);
        let Some(device) =
            devices.into_iter().find(|&it| mode.is_some() || whole.is_complete_on(it))
        else {
            return Ok(false);
        };
        if aliasing == Aliasing::Keep {
            if own.is_in_place(whole, device, Mode::Read) {
                return Ok(true);
            }
            // Bringing the whole is free only while the region would have to be brought.
            mode = mode.filter(|_| !own.is_complete_on(device));
        }
        let producer = whole.check_input()?;
        let failed = producer.as_ref().filter(|it| self.tasks_can_fault && !it.leaves_contents());
        let wipe = |failed| self.service_kernels(device).map(|kernels| Wipe { failed, kernels });
        let wipe = failed.and_then(|it| it.failure_stamp()).map(wipe).transpose()?;
        let producer = match aliasing {
            Aliasing::Fill => producer,
            Aliasing::Keep => own.check_input()?,
            Aliasing::Blank => None,
        };
        let has_stamp = self.tasks_can_fault
            && producer.as_ref().is_some_and(|it| it.failure_stamp().is_some());

        let attempt = |ticket| {
            let Some(source) = whole.offer(device, mode, wipe, ticket)? else { return Ok(false) };
            let state = &mut *own.state.lock();
            // The stamp is copied from an instance that the producer's outcome has reached.
            let stamped = match (has_stamp, aliasing, state.complete_on(device)) {
                (false, ..) => None,
                (true, Aliasing::Fill, _) => Some(source.clone()),
                (true, _, Some(at)) => Some(state.instances[at].clone()),
                (true, _, None) => return Ok(false),
            };
            let at = own.add_alias(state, &source, stamped.as_ref())?;
            let alias = &mut state.instances[at];
            alias.ticket = ticket;
            alias.shared = (aliasing != Aliasing::Blank).then_some(Holding::WHOLE);
            let (id, copied) = (alias.id, alias.written);
            match stamped {
                Some(Instance { block: Some(block), .. }) if aliasing == Aliasing::Fill => {
                    block.add_read(copied);
                }
                Some(stamped) => state.find(stamped.id).add_read(copied),
                None => {}
            }
            own.release(state, |it| it.device == device && it.id != id);
            if aliasing == Aliasing::Fill {
                (state.is_on_host, state.producer) = (false, producer.clone());
            }
            Ok(true)
        };
        self.with_memory(&[], attempt).map(|(_guard, is_alias)| is_alias)
    }
}

impl InstanceTable {
    pub fn is_complete_on(&self, device: usize) -> bool {
        self.state.lock().complete_on(device).is_some()
    }

    /// For a region: whether a merge on `device`, which uses the `whole` in that `mode`, would be given
    /// the same memory for both.
    pub fn is_in_place(&self, whole: &Self, device: usize, mode: Mode) -> bool {
        let chosen = |table: &Self, mode| {
            let state = table.state.lock();
            let instance = &state.instances[state.choose(Request::whole(device), mode)?];
            Some((instance.address, instance.has(Holding::WHOLE), instance.is_alias()))
        };
        let (Some((own, _, true)), Some((start, is_valid, _)), Some(offset)) =
            (chosen(self, Mode::Read), chosen(whole, mode), self.datum().alias_offset())
        else {
            return false;
        };
        own == start + offset as u64 && (is_valid || !mode.fetches())
    }

    /// Whether acquiring the datum on `device` could upload host memory in which regions are written.
    ///
    /// # Safety
    ///
    /// It is the turn of a task with that access.
    pub unsafe fn is_held_on_host(&self, Access { datum, mode }: Access, device: usize) -> bool {
        let state = self.state.lock();
        let would_upload =
            mode.fetches() && state.is_on_host && state.complete_on(device).is_none();
        // SAFETY: the caller's contract, and a valid copy is not fetched.
        would_upload && unsafe { datum.has_host_aliases() }
    }

    /// For a region that has been merged on a device: ends its alias on the host if that is invalid, so
    /// that no download writes there beside the whole's readers.
    pub fn end_invalid_host_alias(&self) {
        let (_alone, datum) = (self.fetching.lock(), self.datum());
        // SAFETY: only a fetch uses an invalid copy, under that lock, and it allocates one if it has to.
        unsafe {
            if !self.is_on_host() && datum.is_host_alias() {
                datum.deallocate();
            }
        }
    }

    /// For a whole: its instance on `device`, in a block. That is valid, unless `mode` needs no contents.
    /// Without a `mode`, nothing is allocated or copied.
    fn offer(
        &self,
        device: usize,
        mode: Option<Mode>,
        wipe: Option<Wipe>,
        ticket: u64,
    ) -> Result<Option<Instance>> {
        let (state, request) = (&mut *self.state.lock(), Request::whole(device));
        let stream = ServiceStream::Copy.of(device);
        let at = match (state.complete_on(device), mode) {
            (Some(at), _) => at,
            (None, None) => return Ok(None),
            (None, Some(mode)) => match state.choose(request, mode) {
                at if mode.fetches() => self.fill(state, request, at)?,
                Some(at) => at,
                None => self.add_instance(state, request, stream, None)?,
            },
        };
        let (instance, bytes) = (&mut state.instances[at], self.datum().bytes());
        instance.ticket = ticket;
        // A merge would clear the whole after such a failure, and with it what the aliases have written.
        if let Some(Wipe { failed, kernels }) = wipe
            && instance.cleared_for != Some(failed)
            && instance.has(Holding::WHOLE)
        {
            let launch = kernels.wipe(instance.stamp, failed, bytes, instance.address);
            // SAFETY: the instance has those bytes, and their readers do not run after that failure.
            let launch = |stream: &Stream| unsafe { launch.enqueue(stream) };
            instance.written = self.engine.enqueue(stream, &mut [instance.written], launch)?.1;
            instance.cleared_for = Some(failed);
        }
        if instance.block.is_none() {
            let block = BlockPart::new(&self.engine, device, instance.allocation(), bytes);
            instance.reads.iter().for_each(|&read| block.add_read(read));
            instance.block = Some(block);
        }
        Ok(Some(instance.clone()))
    }

    /// For a region: adds an invalid alias of the whole's instance `source`, and returns its position.
    fn add_alias(
        &self,
        state: &mut State,
        source: &Instance,
        stamped: Option<&Instance>,
    ) -> Result<usize> {
        let offset = self.datum().alias_offset().expect("the region is contiguous");
        let (device, address) = (source.device, source.address + offset as u64);
        let stream = ServiceStream::Copy.of(device);
        let at = self.add_instance(state, Request::whole(device), stream, Some(address))?;
        let alias = &mut state.instances[at];
        alias.is_foreign = source.is_foreign;
        alias.block =
            source.block.as_ref().map(|it| it.alias(offset..offset + self.datum().bytes()));
        let mut after =
            SyncPoints::from_iter(stamped.into_iter().chain([source]).map(|it| it.written));
        let gpu = self.engine.devices[device].gpu;
        // SAFETY: both words are of this device, and the copy follows the writer of the one.
        let copy_stamp = |stream: &Stream| unsafe {
            stamped.map_or(Ok(()), |it| stream.copy(alias.stamp, gpu, it.stamp, 8))
        };
        match self.engine.enqueue(stream, &mut after, copy_stamp) {
            Ok(((), written)) => alias.written = written,
            Err(error) => {
                let id = alias.id;
                self.release(state, |it| it.id == id);
                return Err(error);
            }
        }
        Ok(at)
    }
}
