//! The copies that bring a datum's contents to a replica, or to the host.

use smallvec::SmallVec;

use super::instance::{Instance, State};
use super::{InstanceTable, Request, SyncPoints};
use crate::backend::cuda::driver::{Relay, ServiceKernels, Stream, link};
use crate::backend::cuda::memory::engine::{Service, service_lane};
use crate::backend::cuda::memory::staging::Transfer;
use crate::backend::cuda::streams::SyncPoint;
use crate::data::{Datum, Holding, Route};
use crate::error::Result;
use crate::sync::MutexGuard;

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
    /// Brings what is wanted to the replica `at` that position, or to a new one.
    pub(super) fn fill(
        &self,
        state: &mut State,
        want: Request,
        at: Option<usize>,
    ) -> Result<usize> {
        let sources = state.sources(want.holding, Some(want.device));
        let service = if sources.is_empty() { Service::Upload } else { Service::Copy };
        let lane = service_lane(want.device, service);
        let at = at.map_or_else(|| self.add_replica(state, want, lane, None), Ok)?;
        if sources.is_empty() {
            self.upload(state, at, want.holding)?;
        } else {
            self.gather(state, (at, lane), want.holding, &sources)?;
        }
        state.replicas[at].fresh = Some(want.holding);
        Ok(at)
    }

    fn upload(&self, state: &mut State, at: usize, wanted: Holding) -> Result<()> {
        let (datum, replica) = (&*self.datum, &mut state.replicas[at]);
        if datum.bytes() == 0 {
            return Ok(());
        }
        let (device, address, held, mut uses) =
            (replica.device, replica.address, replica.held, replica.uses());
        // SAFETY: it is the turn of the caller's task.
        if !unsafe { datum.is_allocated() } || datum.is_wholly_poisoned() {
            // A `write()` of unwritten or poisoned data starts from zeros.
            // SAFETY: the replica has that many bytes, and this follows all their uses.
            let zero = |stream: &Stream| unsafe { stream.zero(address, held.bytes(datum)) };
            let lane = service_lane(device, Service::Upload);
            replica.written = self.engine.enqueue(lane, &mut uses, zero)?.1;
            return Ok(());
        }
        let routes = |part| Holding::routes(datum, [Holding::WHOLE, held], [Holding::WHOLE, part]);
        let mut send = |from: *const u8, offset: usize, bytes| {
            let transfer = Transfer { datum, device, address: address + offset as u64, bytes };
            // SAFETY: the host has the bytes, and the replica has room for them.
            unsafe { self.engine.upload(transfer, from, &mut uses, &mut replica.written) }
        };
        let needed = routes(wanted);
        // SAFETY: the host's copy is valid, and the buffer is this function's alone.
        unsafe {
            match contiguous(&needed) {
                _ if needed.is_empty() => Ok(()),
                Some(it) => {
                    send(datum.start::<u8>().wrapping_add(it.starts[0]), it.starts[1], it.width)
                }
                None if self.engine.is_described() => send(datum.start(), 0, held.bytes(datum)),
                None => {
                    let packed = buffer(held.bytes(datum))?;
                    routes(held)
                        .iter()
                        .for_each(|it| it.copy(datum.as_bytes(), packed.as_bytes_mut()));
                    send(packed.start(), 0, packed.bytes())
                }
            }
        }
    }

    /// Copies from other replicas. A failure's stamp comes along with the elements.
    fn gather(
        &self,
        state: &mut State,
        (at, lane): (usize, usize),
        wanted: Holding,
        sources: &[(usize, Holding)],
    ) -> Result<()> {
        let (datum, target) = (&*self.datum, &state.replicas[at]);
        let &Instance { device, address, held, stamp, .. } = target;
        // The writer of a core followed all earlier uses, and later ones see no element change.
        let earlier = target
            .core
            .map_or_else(|| target.uses(), |_| SyncPoints::from_slice(&[target.written]));
        let is_overwritten = sources.len() == 1 && target.is_stale() && !target.is_lent;
        let producer = state.producer.as_ref().filter(|it| it.outcome().is_none_or(Result::is_err));
        let producer = producer.and_then(|it| it.failure_stamp());
        let mut relays = SmallVec::<[_; 2]>::new();
        for &(from, share) in sources.iter().filter(|(from, _)| *from != at) {
            let source = &mut state.replicas[from];
            let mut routes = Holding::routes(datum, [source.held, held], [share, wanted]);
            let bytes = routes.iter().map(Route::bytes).sum();
            let mut stamps = None;
            if is_overwritten && (source.held, wanted) == (held, held) && !source.is_lent {
                routes =
                    [Route::new([0; 2], (stamp + 8 - address) as usize, [])].into_iter().collect();
            } else if bytes == 0 && datum.bytes() > 0 {
                continue;
            } else if let Some(failed) = producer {
                let room = stamp + 8 * (1 + source.device as u64);
                stamps = Some((source.stamp, room));
                relays.push(Relay { from: room, failed, to: stamp, stamp: failed });
            }
            // This opens the link, without which the copy would go through the host.
            let [here, there] = [device, source.device].map(|it| self.engine.devices[it].gpu);
            self.engine.allocate_in_driver(device, || link(here, there))?;
            let ready =
                source.core.filter(|core| core.0.covers(share)).map_or(source.written, |it| it.1);
            let mut marks = earlier.clone();
            marks.push(ready);
            let transfer = Transfer { datum, device, address, bytes };
            // SAFETY: the routes lie inside both, and the copies follow all that they conflict with.
            let copied = self.engine.enqueue_copy(lane, &mut marks, transfer, |stream| unsafe {
                routes
                    .iter()
                    .try_for_each(|it| stream.copy_route(it, address, there, source.address))?;
                stamps.map_or(Ok(()), |(from, to)| stream.copy(to, there, from, 8))
            });
            // After a failure, some of the copies may be on the lane.
            let mark =
                copied.clone().or_else(|_| Result::Ok(self.engine.lock()?.lanes.mark(lane)))?;
            source.add_read(mark);
            let source = source.device;
            state.replicas[at].written = mark;
            copied?;
            if !datum.is_token() {
                self.engine.note_copy(transfer, Some(source), Some(device));
            }
        }
        if !relays.is_empty() {
            let load = || ServiceKernels::of(self.engine.devices[device].gpu);
            let kernels = self.engine.allocate_in_driver(device, load)?;
            // SAFETY: the words are of this replica, and the lane has filled them.
            let relayed = self
                .engine
                .enqueue(lane, &mut [], |it| Ok(unsafe { kernels.relay(it, &relays) }))?;
            state.replicas[at].written = relayed.1;
            relayed.0?;
        }
        Ok(())
    }

    /// Waits for the last writer's verdict, and turns a failure into poison.
    pub(super) fn settle(&self, _fetching: &MutexGuard<'_, ()>) {
        let producer = self.state.lock().producer.clone();
        let failure = producer.as_ref().and_then(|producer| producer.wait().err());
        let mut state = self.state.lock();
        state.producer = None;
        if let Some(failure) = failure.filter(|_| self.datum.poison().is_none()) {
            let root = failure.root_cause().clone();
            if producer.is_some_and(|producer| producer.leaves_contents()) {
                self.datum.set_partial_poison(root);
            } else {
                self.datum.set_poison(Some(root));
            }
        }
    }

    /// Downloads the contents, unless they are on the host or wholly poisoned.
    ///
    /// # Safety
    ///
    /// No task that writes the datum is being issued.
    pub(super) unsafe fn fetch(&self, fetching: &MutexGuard<'_, ()>) -> Result<()> {
        self.settle(fetching);
        let (datum, state) = (&*self.datum, self.state.lock());
        if state.is_on_host || datum.is_token() || datum.is_wholly_poisoned() {
            return Ok(());
        }
        let describe = |(at, share): (usize, Holding)| {
            let replica = &state.replicas[at];
            (replica.device, replica.address, replica.held, share, replica.written)
        };
        let sources: Vec<_> =
            state.sources(Holding::WHOLE, None).into_iter().map(describe).collect();
        drop(state);
        // SAFETY: the host's copy is stale, so nothing uses it until this has finished.
        unsafe {
            if self.engine.is_described() {
                datum.pretend_to_allocate();
            } else {
                datum.allocate()?;
            }
            for (device, address, held, share, written) in sources {
                self.download(
                    Transfer { datum, device, address, bytes: 0 },
                    [held, share],
                    written,
                )?;
            }
        }
        self.state.lock().is_on_host = true;
        Ok(())
    }

    /// `replica` is where one starts.
    unsafe fn download(
        &self,
        replica: Transfer<'_>,
        [held, share]: [Holding; 2],
        written: SyncPoint,
    ) -> Result<()> {
        let datum = replica.datum;
        let routes = Holding::routes(datum, [held, Holding::WHOLE], [share, Holding::WHOLE]);
        let receive = |to: *mut u8, offset: usize, bytes| {
            let transfer = Transfer { address: replica.address + offset as u64, bytes, ..replica };
            // SAFETY: the replica has the bytes, and the host has room for them.
            unsafe { self.engine.download(transfer, to, written) }
        };
        // SAFETY: as in `fetch`, and the buffer is this function's alone.
        unsafe {
            match contiguous(&routes) {
                _ if routes.is_empty() => Ok(()),
                Some(it) => {
                    receive(datum.start::<u8>().wrapping_add(it.starts[1]), it.starts[0], it.width)
                }
                None if self.engine.is_described() => receive(datum.start(), 0, held.bytes(datum)),
                None => {
                    let packed = buffer(held.bytes(datum))?;
                    receive(packed.start(), 0, packed.bytes())?;
                    routes.iter().for_each(|it| it.copy(packed.as_bytes(), datum.as_bytes_mut()));
                    Ok(())
                }
            }
        }
    }
}
