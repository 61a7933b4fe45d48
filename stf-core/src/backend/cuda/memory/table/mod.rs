//! Where a datum's valid copies are, and moving it to where a task needs it.
//!
//! The task graph orders the calls for one datum: readers may come together, and a writer is alone.
//! Only eviction comes unbidden, and then no task is being issued.

mod eviction;
mod instance;
mod lending;
mod transfer;

use std::any::Any;
use std::sync::Arc;

use smallvec::SmallVec;

pub(crate) use self::eviction::{Cache, Evictables, EvictionGuard};
use self::instance::{Instance, State};
use super::engine::{Engine, Service, service_lane};
use crate::backend::cuda::streams::{SyncPoint, Verdict};
use crate::data::{Datum, DatumRef, Holding, Mode, Replicas};
use crate::error::{Error, Result};
use crate::sync::Mutex;

pub(crate) type SyncPoints = SmallVec<[SyncPoint; 8]>;

/// What a task needs of a datum, and where.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub device: usize,
    pub holding: Holding,
    pub storage: Storage,
}

/// Which memory of a device will do, if the program has lent the flow some for the datum.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Storage {
    Any,
    /// The flow's own, which is the only memory that kernels on other GPUs can reach.
    Pool,
    Lent,
}

impl Request {
    pub fn whole(device: usize) -> Self {
        Self { device, holding: Holding::WHOLE, storage: Storage::Any }
    }
}

/// The replica that a task has been given.
#[derive(Clone, Copy)]
pub(crate) struct InstanceRef {
    replica: u64,
    pub address: u64,
    pub stamp: u64,
    pub held: Holding,
    pub wanted: Holding,
}

pub(crate) struct InstanceTable {
    engine: Arc<Engine>,
    /// It is alive until this is retired.
    datum: DatumRef,
    state: Mutex<State>,
    /// Held while the host's copy changes, which must not keep GPU readers from being issued.
    fetching: Mutex<()>,
}

impl Instance {
    fn give(&mut self, wanted: Holding, ticket: u64) -> InstanceRef {
        self.ticket = ticket;
        InstanceRef {
            replica: self.id,
            address: self.address,
            stamp: self.stamp,
            held: self.held,
            wanted,
        }
    }
}

impl InstanceTable {
    pub fn of<'a>(datum: &'a DatumRef, engine: &Arc<Engine>) -> &'a Self {
        let replicas: &dyn Any = datum.replicas_or_insert(|| {
            let (state, fetching) = (Mutex::new(State::on_host()), Mutex::default());
            let residence =
                Arc::new(Self { engine: Arc::clone(engine), datum: *datum, state, fetching });
            engine.evictables.add(&residence);
            residence
        });
        replicas.downcast_ref().expect("no other back end keeps data")
    }

    /// For a reader: fails if the datum is known to be poisoned, and else gives its producer if
    /// that one's verdict is still out.
    pub fn check_input(&self) -> Result<Option<Arc<Verdict>>> {
        let (state, datum) = (self.state.lock(), &*self.datum);
        let producer = state.producer.as_ref().map(|producer| (producer, producer.outcome()));
        match (datum.poison(), producer) {
            (Some(root), _) => Err(Error::poisoned(datum, root)),
            (_, Some((_, Some(Err(error))))) => {
                Err(Error::poisoned(datum, error.root_cause().clone()))
            }
            (_, Some((producer, None))) => Ok(Some(Arc::clone(producer))),
            _ => Ok(None),
        }
    }

    /// Whether the datum has contents even if it is, or turns out to be, poisoned.
    pub fn keeps_contents(&self) -> bool {
        match self.datum.poison() {
            Some(_) => self.datum.is_partly_poisoned(),
            None => self.state.lock().producer.as_ref().is_some_and(|it| it.leaves_contents()),
        }
    }

    /// For a `write()`: drops contents that a failure is known to have left, so that the task starts
    /// from zeros. If the producer's verdict is still out, this gives the stamp that its failure leaves.
    pub fn check_kept(&self) -> Option<u64> {
        match self.check_input() {
            _ if self.keeps_contents() => None,
            Ok(producer) => producer?.failure_stamp(),
            Err(poisoned) => {
                self.datum.set_poison(Some(poisoned.root_cause().clone()));
                self.state.lock().outdate_replicas();
                None
            }
        }
    }

    /// Like `check_input`, for a copy into a part of the datum. What a loop has left unwritten starts
    /// as zeros. A stamp cannot tell that from a failure, so this waits for such a loop.
    pub fn check_patched(&self) -> Result<Option<Arc<Verdict>>> {
        let may_be_unwritten = self.state.lock().may_be_unwritten;
        if may_be_unwritten && !self.engine.is_described() {
            self.await_writer();
        }
        match self.check_input() {
            Err(poisoned) if !Mode::Patch.fails_for(poisoned.root_cause()) => {
                self.check_kept();
                Ok(None)
            }
            checked => checked,
        }
    }

    /// Notes that the task which has just been issued is a loop that may leave the datum unwritten.
    pub fn note_may_be_unwritten(&self) {
        self.state.lock().may_be_unwritten = true;
    }

    /// The datum may be of any flow.
    pub fn is_on_a_device(datum: &Datum) -> bool {
        let residence =
            datum.replicas().and_then(|replicas| (replicas as &dyn Any).downcast_ref::<Self>());
        residence.is_some_and(|it| !it.state.lock().replicas.iter().all(Instance::is_stale))
    }

    /// Starts the copies that a task needs, and adds what that task must follow. Memory that is only
    /// to be written is left to `allocate` if there is none yet.
    pub fn prepare(
        &self,
        (want, mode): (Request, Mode),
        ticket: u64,
        marks: &mut SyncPoints,
    ) -> Result<Option<InstanceRef>> {
        let state = &mut *self.state.lock();
        marks.extend(state.earlier_users(&self.datum, mode));
        let mut at = state.choose(want, mode);
        if mode.fetches() && !at.is_some_and(|at| state.replicas[at].has(want.holding)) {
            at = Some(self.fill(state, want, at)?);
        }
        let Some(replica) = at.map(|at| &mut state.replicas[at]) else { return Ok(None) };
        if mode.writes() {
            marks.extend(replica.uses());
        } else {
            marks.push(replica.written);
        }
        Ok(Some(replica.give(want.holding, ticket)))
    }

    /// For a task on `lane`, if that is of the device that is wanted.
    pub fn allocate(
        &self,
        (want, lane): (Request, Option<usize>),
        ticket: u64,
        marks: &mut SyncPoints,
    ) -> Result<InstanceRef> {
        let state = &mut *self.state.lock();
        let lane = lane.unwrap_or(service_lane(want.device, Service::Copy));
        let at = self.add_replica(state, want, lane, None)?;
        marks.push(state.replicas[at].written);
        Ok(state.replicas[at].give(want.holding, ticket))
    }

    /// Notes that a task, which ends at `mark`, reads there.
    pub fn note_reads(&self, instances: impl Iterator<Item = InstanceRef>, mark: SyncPoint) {
        let state = &mut *self.state.lock();
        instances.for_each(|instance| state.find(instance.replica).add_read(mark));
    }

    /// Notes that a task, which ends at `mark`, writes all of the datum in those instances.
    pub fn note_writes(
        &self,
        instances: impl Iterator<Item = InstanceRef>,
        writer: &Arc<Verdict>,
        mark: SyncPoint,
    ) {
        let state = &mut *self.state.lock();
        state.outdate_replicas();
        (state.is_on_host, state.has_all_cores) = (false, true);
        (state.producer, state.may_be_unwritten) = (Some(Arc::clone(writer)), false);
        for instance in instances {
            let replica = state.find(instance.replica);
            (replica.core, replica.written) = (Some((instance.wanted, mark)), mark);
            replica.reads.clear();
            let device = replica.device;
            let is_superseded =
                |it: &Instance| it.device == device && instance.held.covers(it.held);
            self.release(state, |it| it.id != instance.replica && !it.is_lent && is_superseded(it));
        }
        self.datum.set_poison(None);
    }

    /// `lent` is where the elements are, unless they are to be allocated too.
    fn add_replica(
        &self,
        state: &mut State,
        Request { device, holding, .. }: Request,
        lane: usize,
        lent: Option<u64>,
    ) -> Result<usize> {
        let (datum, devices) = (&*self.datum, self.engine.devices.len());
        let neighbours = state.replicas.iter().filter(|replica| replica.device == device);
        let held =
            neighbours.fold(holding.padded(datum), |held, other| held.joined(other.held, datum));
        let elements = if lent.is_some() { 0 } else { held.bytes(datum).next_multiple_of(8) };
        let (start, written) = self.engine.allocate(lane, elements + 8 * (1 + devices), datum)?;
        state.replicas_made += 1;
        state.replicas.push(Instance {
            id: state.replicas_made,
            device,
            held,
            address: lent.unwrap_or(start),
            stamp: start + elements as u64,
            is_lent: lent.is_some(),
            core: None,
            fresh: None,
            written,
            reads: SmallVec::new(),
            ticket: 0,
            pins: 0,
        });
        Ok(state.replicas.len() - 1)
    }

    /// No task is being issued with the replicas that are `unwanted`.
    fn release(&self, state: &mut State, unwanted: impl Fn(&Instance) -> bool) {
        while let Some(at) = state.replicas.iter().position(&unwanted) {
            let replica = state.replicas.remove(at);
            state.has_all_cores &= replica.core.is_none();
            // SAFETY: each task that was given it has noted its use.
            unsafe {
                self.engine.release(replica.device, replica.allocation(), &mut replica.uses())
            };
        }
    }

    fn earlier_users(&self, mode: Mode) -> SyncPoints {
        self.state.lock().earlier_users(&self.datum, mode)
    }
}

impl Replicas for InstanceTable {
    fn is_home(&self, mode: Mode) -> bool {
        let is_complete =
            |mark| self.engine.lock().is_ok_and(|state| state.lanes.is_complete(mark));
        let has_no_users = self.earlier_users(mode).into_iter().all(is_complete);
        let state = self.state.lock();
        has_no_users
            && (!mode.fetches()
                || (state.producer.is_none() && (state.is_on_host || self.datum.is_token())))
    }

    fn is_idle(&self) -> bool {
        let is_complete = |mark| self.engine.is_complete(mark).unwrap_or(true);
        self.earlier_users(Mode::Overwrite).into_iter().all(is_complete)
    }

    fn await_writer(&self) {
        self.settle(&self.fetching.lock());
    }

    unsafe fn bring_home(&self, mode: Mode) -> Result<()> {
        self.earlier_users(mode).into_iter().try_for_each(|mark| self.engine.wait(mark))?;
        let alone = self.fetching.lock();
        if mode.fetches() {
            // SAFETY: the caller's contract.
            unsafe { self.fetch(&alone) }?;
        }
        if mode.writes() {
            let mut state = self.state.lock();
            (state.is_on_host, state.producer) = (true, None);
            state.outdate_replicas();
        }
        Ok(())
    }

    unsafe fn end_loan(&self) -> Result<()> {
        // SAFETY: the caller's contract.
        let returned = unsafe { self.give_back() };
        self.retire();
        returned
    }

    fn retire(&self) {
        let _alone = self.fetching.lock();
        self.engine.evictables.remove(self);
        self.release(&mut self.state.lock(), |_| true);
    }
}
