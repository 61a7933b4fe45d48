//! A datum's instance table: which copies of it are valid, and moving it to where a task needs it.
//!
//! The task graph orders the calls for one datum: readers may come together, and a writer is alone.
//! Only eviction is outside that order, and it runs while no task is being issued.

mod aliasing;
mod block;
mod eviction;
mod instance;
mod lending;
mod transfer;

use std::any::Any;
use std::mem;
use std::sync::Arc;

use smallvec::SmallVec;

pub(crate) use self::eviction::{Cache, Evictables, EvictionGuard};
use self::instance::{Instance, State};
use super::Engine;
use crate::backend::cuda::streams::{Completion, StreamId, SyncPoint, SyncPoints};
use crate::data::{Datum, DatumPtr, Holding, Mode, Replicas};
use crate::error::{Error, Result};
use crate::sync::Mutex;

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

/// The instance that a task has been given.
#[derive(Clone, Copy)]
pub(crate) struct InstanceRef {
    id: u64,
    pub address: u64,
    /// The address of the word in which a failed writer leaves its serial number.
    pub stamp: u64,
    pub held: Holding,
    pub wanted: Holding,
    /// The stamp of a writer after whose failure the elements have been cleared already.
    pub cleared_for: Option<u64>,
}

impl InstanceRef {
    /// Stands for an instance that has yet to be allocated.
    const MISSING: Self = Self {
        id: 0,
        address: 0,
        stamp: 0,
        held: Holding::WHOLE,
        wanted: Holding::WHOLE,
        cleared_for: None,
    };

    pub fn is_missing(&self) -> bool {
        self.id == 0
    }
}

pub(crate) struct InstanceTable {
    engine: Arc<Engine>,
    /// The datum is alive until its table is retired.
    datum: DatumPtr,
    state: Mutex<State>,
    /// Held while the host's copy changes, which must not keep GPU readers from being issued.
    fetching: Mutex<()>,
}

impl Instance {
    fn give(&mut self, wanted: Holding, ticket: u64) -> InstanceRef {
        self.ticket = ticket;
        let Self { id, address, stamp, held, cleared_for, .. } = *self;
        InstanceRef { id, address, stamp, held, wanted, cleared_for }
    }
}

impl InstanceTable {
    fn datum(&self) -> &Datum {
        // SAFETY: the datum owns the table. Only eviction reaches that otherwise, and `retire` ends
        // that before the datum is freed.
        unsafe { self.datum.get() }
    }

    pub fn of<'a>(datum: &'a Datum, engine: &Arc<Engine>) -> &'a Self {
        let table: &dyn Any = datum.replicas_or_insert(|| {
            let table = Arc::new(Self {
                engine: Arc::clone(engine),
                datum: DatumPtr::new(datum),
                state: Mutex::new(State { is_on_host: true, ..State::default() }),
                fetching: Mutex::default(),
            });
            let key = Arc::as_ptr(&table).addr();
            engine.evictables.tables.lock().insert(key, Arc::downgrade(&table));
            table
        });
        table.downcast_ref().expect("no other back end keeps data")
    }

    fn existing(datum: &Datum) -> Option<&Self> {
        (datum.replicas()? as &dyn Any).downcast_ref()
    }

    /// For a reader: fails if the datum is known to be poisoned, and else gives its producer if
    /// that one's outcome is not yet known.
    pub fn check_input(&self) -> Result<Option<Arc<Completion>>> {
        let state = self.state.lock();
        // The outcome can come in at any time, so this looks for it before looking for a failure.
        let pending = state.producer.as_ref().filter(|it| it.outcome().is_none());
        let failed = || state.producer.as_ref().filter(|_| pending.is_none())?.root_cause();
        match self.datum().poison().or_else(failed) {
            Some(root) => Err(Error::poisoned(self.datum(), root)),
            None => Ok(pending.cloned()),
        }
    }

    /// Whether the datum has contents even if it is, or turns out to be, poisoned.
    pub fn keeps_contents(&self) -> bool {
        match self.datum().poison() {
            Some(_) => self.datum().is_partly_poisoned(),
            None => self.state.lock().producer.as_ref().is_some_and(|it| it.leaves_contents()),
        }
    }

    /// For a `write()`: drops contents that a failure is known to have left, so that the task starts
    /// from zeros. If the producer has yet to end, this gives the stamp that its failure would leave.
    pub fn check_written(&self) -> Option<u64> {
        match self.check_input() {
            Ok(producer) => producer?.failure_stamp().filter(|_| !self.keeps_contents()),
            Err(_) if self.keeps_contents() => None,
            Err(poisoned) => {
                self.datum().set_poison(Some(poisoned.root_cause().clone()));
                self.state.lock().invalidate_instances();
                None
            }
        }
    }

    /// Like `check_input`, for a copy into a part of the datum. What a loop has left unwritten starts
    /// as zeros. A stamp cannot tell that from a failure, so this waits for such a loop.
    pub fn check_patched(&self) -> Result<Option<Arc<Completion>>> {
        let may_be_unwritten = self.state.lock().may_be_unwritten;
        if may_be_unwritten && self.engine.tasks_can_fault {
            self.await_writer();
        }
        match self.check_input() {
            Err(poisoned) if !Mode::Patch.fails_for(poisoned.root_cause()) => {
                self.check_written();
                Ok(None)
            }
            checked => checked,
        }
    }

    /// Notes that the task which has just been issued is a loop that may leave the datum unwritten.
    pub fn note_may_be_unwritten(&self) {
        self.state.lock().may_be_unwritten = true;
    }

    /// Whether any device has a valid instance of a datum, which may be of any flow.
    pub fn is_on_a_device(datum: &Datum) -> bool {
        Self::existing(datum)
            .is_some_and(|it| !it.state.lock().instances.iter().all(Instance::is_invalid))
    }

    /// Starts the copies that a task needs, and adds the points that it must come `after`. If the task
    /// only writes and no instance has room, the result `is_missing`, and is left to `allocate`.
    pub fn acquire(
        &self,
        request: Request,
        mode: Mode,
        ticket: u64,
        after: &mut SyncPoints,
    ) -> Result<InstanceRef> {
        let state = &mut *self.state.lock();
        after.extend(state.earlier_users(self.datum(), mode));
        let mut at = state.choose(request, mode);
        if mode.fetches() && !at.is_some_and(|at| state.instances[at].has(request.holding)) {
            at = Some(self.fill(state, request, at)?);
        }
        let Some(at) = at else { return Ok(InstanceRef::MISSING) };
        let instance = &mut state.instances[at];
        if mode.writes() {
            after.extend(instance.uses());
        } else {
            after.push(instance.written);
        }
        Ok(instance.give(request.holding, ticket))
    }

    /// Allocates an instance on `stream`, which is of the device that is requested.
    pub fn allocate(
        &self,
        request: Request,
        stream: StreamId,
        ticket: u64,
        after: &mut SyncPoints,
    ) -> Result<InstanceRef> {
        let state = &mut *self.state.lock();

        let at = self.add_instance(state, request, stream, None)?;
        after.push(state.instances[at].written);
        Ok(state.instances[at].give(request.holding, ticket))
    }

    /// Notes that a task, which finishes at `end`, reads those instances.
    pub fn note_reads<'a>(&self, given: impl Iterator<Item = &'a InstanceRef>, end: SyncPoint) {
        let state = &mut *self.state.lock();
        given.for_each(|it| state.find(it.id).add_read(end));
    }

    /// Notes that a task, which finishes at `end`, writes all of the datum in those instances. They
    /// become the only valid ones.
    pub fn note_writes<'a>(
        &self,
        given: impl Iterator<Item = &'a InstanceRef>,
        writer: Arc<Completion>,
        end: SyncPoint,
    ) {
        let state = &mut *self.state.lock();
        state.invalidate_instances();
        state.is_on_host = false;
        state.has_all_owned = true;
        state.producer = Some(writer);
        state.may_be_unwritten = false;
        for &InstanceRef { id, held, wanted, .. } in given {
            let instance = state.find(id);
            instance.set_owned(wanted, end);
            instance.reads.clear();
            let device = instance.device;
            let is_superseded = |it: &Instance| it.device == device && held.covers(it.held);
            self.release(state, |it| it.id != id && !it.is_lent && is_superseded(it));
        }
        self.release_invalid_aliases(state);
        self.datum().set_poison(None);
    }

    /// For a whole whose merge has just been issued, and has changed nothing that the host's copy lacks.
    pub fn keep_on_host(&self) {
        let _alone = self.fetching.lock();
        // SAFETY: only a fetch changes the memory, under that lock. One that has failed leaves none.
        self.state.lock().is_on_host = unsafe { self.datum().is_allocated() };
    }

    /// Allocates an instance and returns its position. If the elements are in memory that the program
    /// or a whole has `lent`, only the stamps are allocated.
    fn add_instance(
        &self,
        state: &mut State,
        Request { device, holding, .. }: Request,
        stream: StreamId,
        lent: Option<u64>,
    ) -> Result<usize> {
        let datum = self.datum();
        let neighbours = state.instances.iter().filter(|it| it.device == device);
        let held = neighbours.fold(holding.padded(datum), |held, it| held.joined(it.held, datum));
        let elements = if lent.is_some() { 0 } else { held.bytes(datum).next_multiple_of(8) };
        let stamps = 8 * (1 + self.engine.gpus());
        let (start, written) = self.engine.allocate(stream, elements + stamps, datum)?;
        state.last_id += 1;
        state.instances.push(Instance {
            id: state.last_id,
            device,
            held,
            address: lent.unwrap_or(start),
            stamp: start + elements as u64,
            is_lent: lent.is_some(),
            is_foreign: false,
            block: None,
            cleared_for: None,
            owned: None,
            shared: None,
            written,
            reads: SmallVec::new(),
            ticket: 0,
            pins: 0,
        });
        Ok(state.instances.len() - 1)
    }

    /// Frees the instances that are `unwanted`, with which no task is being issued.
    fn release(&self, state: &mut State, unwanted: impl Fn(&Instance) -> bool) {
        while let Some(at) = state.instances.iter().position(&unwanted) {
            let instance = state.instances.remove(at);
            state.has_all_owned &= instance.owned.is_none();
            let mut uses = SyncPoints::from_iter(instance.uses());
            let (device, allocation) = (instance.device, instance.allocation());
            // The block of a whole's instance has taken over its allocation.
            if instance.block.is_none() || instance.is_alias() {
                // SAFETY: each task that was given it has noted its use.
                unsafe { self.engine.free(device, allocation, &mut uses) };
            }
            instance.block.into_iter().for_each(|part| part.leave(&uses));
        }
    }

    fn release_invalid_aliases(&self, state: &mut State) {
        self.release(state, |it| it.is_alias() && it.is_invalid());
    }

    fn earlier_users(&self, mode: Mode) -> SyncPoints {
        self.state.lock().earlier_users(self.datum(), mode).collect()
    }
}

impl Replicas for InstanceTable {
    fn is_home(&self, mode: Mode) -> bool {
        let is_complete = |point| self.engine.lock().is_ok_and(|it| it.streams.is_complete(point));
        let has_no_users = self.earlier_users(mode).into_iter().all(is_complete);
        let state = self.state.lock();
        let is_valid = state.producer.is_none() && (state.is_on_host || self.datum().is_token());
        has_no_users && (is_valid || !mode.fetches())
    }

    fn is_on_host(&self) -> bool {
        self.state.lock().is_on_host
    }

    unsafe fn validate_host(&self) {
        let alone = self.fetching.lock();
        self.settle_writer(&alone);
        self.state.lock().is_on_host = true;
    }

    fn is_idle(&self) -> bool {
        let is_complete = |point| self.engine.is_complete(point).unwrap_or(true);
        self.earlier_users(Mode::Overwrite).into_iter().all(is_complete)
    }

    fn await_writer(&self) {
        self.settle_writer(&self.fetching.lock());
    }

    unsafe fn bring_home(&self, mode: Mode) -> Result<()> {
        self.earlier_users(mode).into_iter().try_for_each(|point| self.engine.wait(point))?;
        let alone = self.fetching.lock();
        if mode.fetches() {
            // SAFETY: the caller's contract.
            unsafe { self.fetch(&alone) }?;
        }
        if mode.writes() {
            let mut state = self.state.lock();
            state.is_on_host = true;
            state.producer = None;
            state.invalidate_instances();
            self.release_invalid_aliases(&mut state);
        }
        Ok(())
    }

    unsafe fn swap(&self, other: &Datum, on_host: &dyn Fn()) -> bool {
        let tables = [self, Self::of(other, &self.engine)];
        let _not_evicted = self.engine.evictables.hold_off();
        if tables.iter().any(|it| it.state.lock().instances.iter().any(|it| it.is_lent)) {
            return false;
        }
        let own = mem::take(&mut *self.state.lock());
        let theirs = mem::replace(&mut *tables[1].state.lock(), own);
        *self.state.lock() = theirs;
        on_host();
        true
    }

    unsafe fn discard(&self) {
        let _not_evicted = self.engine.evictables.hold_off();
        let state = &mut *self.state.lock();
        self.release(state, |_| true);
        *state = State { is_on_host: true, last_id: state.last_id, ..State::default() };
    }

    unsafe fn end_loan(&self) -> Result<()> {
        // SAFETY: the caller's contract.
        let returned = unsafe { self.give_back() };
        self.retire();
        returned
    }

    fn retire(&self) {
        let _alone = self.fetching.lock();
        self.engine.evictables.tables.lock().remove(&std::ptr::from_ref(self).addr());
        self.release(&mut self.state.lock(), |_| true);
    }
}
