//! The copies that bring a datum's contents to an instance, or to the host.

use smallvec::{SmallVec, smallvec};

use super::{Instance, InstanceRef, InstanceTable, Request, State};
use crate::backend::cuda::driver::{Relay, ServiceKernels, Stream, link};
use crate::backend::cuda::memory::engine::Transfer;
use crate::backend::cuda::streams::{ServiceStream, SyncPoint, SyncPoints};
use crate::data::{Datum, Holding, Route};
use crate::error::Result;
use crate::sync::MutexGuard;
use crate::task::Completion as _;

/// Memory for what is gathered from an array on the host, or is to be scattered there.
fn buffer(bytes: usize) -> Result<Datum> {
    let buffer = Datum::unallocated::<u8, 1>([bytes]);
    buffer.set_name("a buffer for a copy".into());
    // SAFETY: nobody else has it.
    unsafe { buffer.allocate() }.map(|()| buffer)
}

fn contiguous(routes: &[Route]) -> Option<&Route> {
    routes.first().filter(|route| routes.len() == 1 && route.is_contiguous())
}

impl InstanceTable {
    /// Brings what is wanted to the instance `at` that position, or to a new one.
    pub(super) fn fill(
        &self,
        state: &mut State,
        request: Request,
        at: Option<usize>,
    ) -> Result<usize> {
        let sources = state.sources(request.holding, Some(request.device));
        let service = if sources.is_empty() { ServiceStream::Upload } else { ServiceStream::Copy };
        let stream = service.of(request.device);
        let at = at.map_or_else(|| self.add_instance(state, request, stream, None), Ok)?;
        if sources.is_empty() {
            self.upload(&mut state.instances[at], request.holding)?;
        } else {
            self.gather(state, at, request.holding, &sources)?;
        }
        // Earlier copies stay valid, or kernels whose parts differ by a row would fetch them in turn.
        let (shared, new) = (&mut state.instances[at].shared, request.holding);
        *shared = Some(shared.map_or(new, |earlier| new.extended(earlier, self.datum())));
        Ok(at)
    }

    /// When the datum's last writer left `part` in the `given` instance, if it did. A reader of only that
    /// part need not follow the copies that have come since, as they change none of its elements.
    pub fn owned_since(&self, given: &InstanceRef, part: Holding) -> Option<SyncPoint> {
        let (owned, written) = self.state.lock().find(given.id).owned?;
        owned.covers(part).then_some(written)
    }

    fn upload(&self, instance: &mut Instance, wanted: Holding) -> Result<()> {
        let (engine, datum) = (&*self.engine, self.datum());
        if datum.bytes() == 0 {
            return Ok(());
        }
        let Instance { device, address, held, .. } = *instance;
        let stream = ServiceStream::Upload.of(device);
        let mut uses = SyncPoints::from_iter(instance.uses());
        // SAFETY: it is the turn of the caller's task.
        if !unsafe { datum.is_allocated() } || datum.is_wholly_poisoned() {
            // A `write()` of unwritten or poisoned data starts from zeros.
            // SAFETY: the instance has that many bytes, and this follows all their uses.
            let zero = |stream: &Stream| unsafe { stream.zero(address, held.bytes(datum)) };
            instance.written = engine.enqueue(stream, &mut uses, zero)?.1;
            return Ok(());
        }
        let routes = |part| Holding::routes(datum, [Holding::WHOLE, held], [Holding::WHOLE, part]);
        let needed = routes(wanted);
        if needed.is_empty() {
            return Ok(());
        }
        // Unless one run of bytes is needed, all that the instance holds is packed and sent.
        let run = contiguous(&needed);
        let (offset, bytes) = run.map_or((0, held.bytes(datum)), |it| (it.starts[1], it.width));
        let transfer = Transfer { datum, device, address: address + offset as u64, bytes };
        engine.note_copy(transfer, None, Some(device));
        let Some(staging) = &engine.devices[device].staging else {
            instance.written = engine.enqueue(stream, &mut uses, |_| Ok(()))?.1;
            return Ok(());
        };
        // SAFETY: the host's copy is valid, the buffer is this function's alone, and the instance has
        // room for the bytes.
        unsafe {
            let mut send =
                |from: &[u8]| staging.upload(engine, transfer, from, &uses, &mut instance.written);
            if let Some(run) = run {
                return send(&datum.as_bytes()[run.starts[0]..][..bytes]);
            }
            let packed = buffer(bytes)?;
            routes(held).iter().for_each(|it| it.copy(datum.as_bytes(), packed.as_bytes_mut()));
            send(packed.as_bytes())
        }
    }

    /// Copies from other instances. A failure's stamp comes along with the elements.
    fn gather(
        &self,
        state: &mut State,
        at: usize,
        wanted: Holding,
        sources: &[(usize, Holding)],
    ) -> Result<()> {
        let (engine, datum) = (&*self.engine, self.datum());
        let target = &state.instances[at];
        let &Instance { device, address, held, stamp, .. } = target;
        let stream = ServiceStream::Copy.of(device);
        // The writer of an owned part followed all earlier uses, and later ones see no element change.
        let reads = target.reads.iter().copied().filter(|_| target.owned.is_none());
        let earlier = SyncPoints::from_iter(reads.chain([target.written]));
        let is_overwritten = sources.len() == 1 && target.is_invalid() && !target.is_lent;
        let producer = state.producer.as_ref().filter(|it| it.outcome().is_none_or(Result::is_err));
        let producer = producer.and_then(|it| it.failure_stamp());
        let mut relays = SmallVec::<[_; 2]>::new();
        for &(from, share) in sources.iter().filter(|(from, _)| *from != at) {
            let source = &mut state.instances[from];
            let mut routes = Holding::routes(datum, [source.held, held], [share, wanted]);
            let bytes = routes.iter().map(Route::bytes).sum();
            let mut stamps = None;
            if is_overwritten && (source.held, wanted) == (held, held) && !source.is_lent {
                routes = smallvec![Route::new([0; 2], (stamp + 8 - address) as usize, [])];
            } else if bytes == 0 && datum.bytes() > 0 {
                continue;
            } else if let Some(failed) = producer {
                let slot = stamp + 8 * (1 + source.device as u64);
                stamps = Some((source.stamp, slot));
                relays.push(Relay { from: slot, failed, to: stamp, stamp: failed });
            }
            // This opens the link, without which the copy would go through the host.
            let [here, there] = [device, source.device].map(|it| engine.devices[it].gpu);
            engine.allocate_in_driver(device, || link(here, there))?;
            let owned = source.owned.filter(|(part, _)| part.covers(share));
            let mut after = earlier.clone();
            after.push(owned.map_or(source.written, |(_, written)| written));
            let transfer = Transfer { datum, device, address, bytes };
            // SAFETY: the routes lie inside both, and the copies follow all that they conflict with.
            let copy = |stream: &Stream| unsafe {
                let copy = |route| stream.copy_route(route, address, there, source.address);
                routes.iter().try_for_each(copy)?;
                stamps.map_or(Ok(()), |(from, to)| stream.copy(to, there, from, 8))
            };
            let copied = engine.enqueue_copy(ServiceStream::Copy, &mut after, transfer, copy);
            // After a failure, some of the copies may be on the stream.
            let end = |_| engine.lock().map(|mut state| state.streams.sync_point(stream));
            let point = copied.clone().or_else(end)?;
            source.add_read(point);
            let source = source.device;
            state.instances[at].written = point;
            copied?;
            if !datum.is_token() {
                engine.note_copy(transfer, Some(source), Some(device));
            }
        }
        if !relays.is_empty() {
            let load = || ServiceKernels::of(engine.devices[device].gpu);
            let kernels = engine.allocate_in_driver(device, load)?;
            // SAFETY: the words are of this instance, and the stream has filled them.
            let relay = |stream: &Stream| Ok(unsafe { kernels.relay(stream, &relays) });
            let (relayed, end) = engine.enqueue(stream, &mut [], relay)?;
            state.instances[at].written = end;
            relayed?;
        }
        Ok(())
    }

    /// Waits for the last writer's outcome, and turns a failure into poison.
    pub(super) fn settle_writer(&self, _fetching: &MutexGuard<'_, ()>) {
        let producer = self.state.lock().producer.clone();
        let failure = producer.as_ref().and_then(|producer| producer.wait().err());
        let mut state = self.state.lock();
        state.producer = None;
        let Some(failure) = failure.filter(|_| self.datum().poison().is_none()) else { return };
        match producer.is_some_and(|producer| producer.leaves_contents()) {
            true => self.datum().set_partial_poison(failure.root_cause().clone()),
            false => self.datum().set_poison(Some(failure.root_cause().clone())),
        }
    }

    /// Downloads the contents, unless they are on the host or wholly poisoned.
    ///
    /// # Safety
    ///
    /// No task that writes the datum is being issued.
    pub(super) unsafe fn fetch(&self, fetching: &MutexGuard<'_, ()>) -> Result<()> {
        self.settle_writer(fetching);
        let datum = self.datum();
        let state = self.state.lock();
        if state.is_on_host || datum.is_token() || datum.is_wholly_poisoned() {
            return Ok(());
        }
        let copy = |(at, share): (usize, _)| (state.instances[at].clone(), share);
        let sources = Vec::from_iter(state.sources(Holding::WHOLE, None).into_iter().map(copy));
        drop(state);
        // SAFETY: the host's copy is invalid, so nothing uses it until this has finished.
        unsafe {
            datum.leave_memory_to_aliases();
            match self.engine.devices[0].staging {
                Some(_) => datum.allocate()?,
                None => datum.pretend_to_allocate(),
            }
            sources.iter().try_for_each(|(source, share)| self.download(source, *share))?;
        }
        self.state.lock().is_on_host = true;
        Ok(())
    }

    /// # Safety
    ///
    /// `share` is valid in `source`, and the datum has host memory, which nothing else uses.
    unsafe fn download(&self, source: &Instance, share: Holding) -> Result<()> {
        let (engine, datum) = (&*self.engine, self.datum());
        let Instance { device, address, held, written, .. } = *source;
        let routes = Holding::routes(datum, [held, Holding::WHOLE], [share, Holding::WHOLE]);
        if routes.is_empty() {
            return Ok(());
        }
        // Unless the share is one run of bytes, all that the instance holds is fetched and scattered.
        let run = contiguous(&routes);
        let (offset, bytes) = run.map_or((0, held.bytes(datum)), |it| (it.starts[0], it.width));
        let transfer = Transfer { datum, device, address: address + offset as u64, bytes };
        // Waiting here rather than on the stream keeps that free for data that is ready sooner.
        engine.wait(written)?;
        engine.note_copy(transfer, Some(device), None);
        let Some(staging) = &engine.devices[device].staging else { return Ok(()) };
        // SAFETY: the caller's contract, and the buffer is this function's alone.
        unsafe {
            if let Some(run) = run {
                let to = &mut datum.as_bytes_mut()[run.starts[1]..][..bytes];
                return staging.download(engine, transfer, to);
            }
            let packed = buffer(bytes)?;
            staging.download(engine, transfer, packed.as_bytes_mut())?;
            routes.iter().for_each(|it| it.copy(packed.as_bytes(), datum.as_bytes_mut()));
        }
        Ok(())
    }
}
