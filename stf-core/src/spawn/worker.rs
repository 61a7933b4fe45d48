//! The loop of a thread that runs lanes.

use std::cell::Cell;
use std::ptr;
use std::time::Duration;

use super::backlog::OwnBacklog;
use super::lane::{Code, Heir, Identity, LaneRef};
use super::scheduler::Scheduler;
use super::stock::Shelf;
use super::waits::{Wait, Waits};
use super::{DeviceThread, Spawnable, ThreadFault, in_function};
use crate::error::Result;
use crate::kernel::output::Printing;
use crate::kernel::turns::with_patience;
use crate::stack::StackSize;
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::Spin;
use crate::unwind;

/// How long a worker looks for a lane before it rests.
const SPIN: Duration = Duration::from_micros(60);

/// The ids that a worker gives out start with its number, and the host's with 0.
const ID_BITS: u32 = 48;

/// How much of its stack a worker uses for children that run inside their parent's poll.
const NESTING_BYTES: usize = 64 << 10;

/// An address in the caller's frame.
#[inline(always)]
fn stack_address() -> usize {
    let here = 0_u8;
    (&raw const here).addr()
}

/// Why a lane has stopped.
#[derive(Clone, Copy)]
pub(super) enum Request {
    Join(LaneRef),
    /// Like `Join`, for a child that is in no backlog.
    Call(LaneRef),
    Wait(Wait),
}

pub(super) struct Worker<'a> {
    pub scheduler: &'a Scheduler<'a>,
    index: usize,
    backlog: OwnBacklog<'a>,
    pub shelf: Shelf<'a>,
    pub request: Cell<Request>,
    last_id: Cell<u64>,
    /// The innermost lane, whose `request` it is.
    running: Cell<Option<LaneRef>>,
    /// New threads and woken lanes take turns, for either may be what the other spins for.
    favours_host: Cell<bool>,
    /// An address near the base of the stack that lanes run on.
    stack_base: Cell<usize>,
}

impl<'a> Worker<'a> {
    pub fn new(scheduler: &'a Scheduler<'a>, index: usize) -> Self {
        Self {
            scheduler,
            index,
            // SAFETY: each worker has its own index.
            backlog: unsafe { OwnBacklog::new(&scheduler.backlogs[index]) },
            shelf: Shelf::new(&scheduler.stock),
            request: Cell::new(Request::Wait(Wait::Yield)),
            last_id: Cell::new((index as u64 + 1) << ID_BITS),
            running: Cell::new(None),
            favours_host: Cell::new(false),
            stack_base: Cell::new(0),
        }
    }

    /// Returns when the scope has ended, or should.
    pub fn work(&self) -> Result<()> {
        let _printing = Printing::begin(self.scheduler.allowance.clone());
        while let Some(first) = self.search()? {
            let drive =
                || with_patience(self.scheduler.patience, || unwind::catch(|| self.drive(first)));
            self.stack_size().run(drive).map_err(|error| {
                in_function(error, self.running.get().unwrap_or(first).code.get().name)
            })?;
        }
        self.shelf.clear();
        Ok(())
    }

    #[inline(always)]
    pub fn new_id(&self) -> u64 {
        self.last_id.update(|id| id + 1);
        self.last_id.get()
    }

    /// Returns lane 0 of a new thread. Any others are its children, and are queued.
    #[inline(always)]
    pub fn create<F: Spawnable>(&self, first: Identity, given: F::Arguments) -> Result<LaneRef> {
        let leader = self.create_lane::<F, _>(first, |thread| F::run(thread, given))?;
        if first.width > 1 {
            self.create_others::<F>(leader, given)?;
        }
        Ok(leader)
    }

    #[inline(never)]
    fn create_others<F: Spawnable>(&self, leader: LaneRef, given: F::Arguments) -> Result<()> {
        let first = leader.identity.get();
        for lane in (1..first.width).rev() {
            let identity = Identity { lane, ..first };
            let other = self.create_lane::<F, _>(identity, |thread| F::run(thread, given))?;
            other.belong_to(leader);
            self.offer(other);
        }
        Ok(())
    }

    #[inline(always)]
    fn create_lane<F: Spawnable, Body: Future<Output = F::Output>>(
        &self,
        identity: Identity,
        body: impl FnOnce(DeviceThread<F::Data>) -> Body,
    ) -> Result<LaneRef> {
        let code = const { &Code::of::<F::Output, Body>(F::NAME) };
        let lane = self.shelf.take(code)?;
        // SAFETY: the shelf gives spare records of that class, and the scope's data is `F`'s.
        unsafe { lane.start(code, identity, body(DeviceThread::new(lane))) };
        Ok(lane)
    }

    #[inline(always)]
    pub fn offer(&self, child: LaneRef) {
        child.home.set(self.index as u16);
        self.backlog.push(child);
        if self.scheduler.sleepers.load(Relaxed) > 0 {
            self.scheduler.feed.rouse();
        }
    }

    /// Runs a child that is in no backlog from inside its parent, and tells whether it has ended. If
    /// not, the parent returns at once, as do those around it, and only then is the request met.
    #[inline(always)]
    pub fn call_from(&self, parent: LaneRef, child: LaneRef) -> bool {
        if self.may_nest() {
            self.running.set(Some(child));
            child.worker.set(ptr::from_ref(self).cast());
            // SAFETY: only its parent knows of it.
            if !unsafe { child.poll() } {
                return false;
            }
            if child.children.get().is_none() && child.held_mutexes.get() == 0 {
                self.running.set(Some(parent));
                return true;
            }
            child.has_returned.set(true);
        }
        self.request.set(Request::Call(child));
        false
    }

    /// Like `call_from`, for a child that has been offered.
    #[inline(always)]
    pub fn join_from(&self, parent: LaneRef, child: LaneRef) -> bool {
        if child.is_done() {
            return true;
        }
        if self.claim(child) {
            return self.call_from(parent, child);
        }
        self.request.set(Request::Join(child));
        false
    }

    fn stack_size(&self) -> StackSize {
        StackSize::for_values(self.scheduler.value_bytes.load(Relaxed))
    }

    #[inline(always)]
    fn may_nest(&self) -> bool {
        let used = self.stack_base.get().saturating_sub(stack_address());
        used < NESTING_BYTES && !self.scheduler.has_ended.load(Relaxed)
    }

    #[inline(always)]
    fn claim(&self, child: LaneRef) -> bool {
        let is_claimed = self.backlog.take_youngest(|lane| lane == child).is_some()
            || self.scheduler.backlogs[usize::from(child.home.get())].claim(child);
        if is_claimed {
            child.await_unclaimed();
        }
        is_claimed
    }

    /// Runs a lane, and then each that the last one hands over to.
    fn drive(&self, first: LaneRef) -> Result<()> {
        self.stack_base.set(stack_address());
        let mut next = Some(first);
        while let Some(lane) = next.filter(|_| !self.scheduler.has_ended.load(Relaxed)) {
            self.running.set(next);
            lane.worker.set(ptr::from_ref(self).cast());
            // SAFETY: it came from a backlog or by the protocol of `lane.rs`, so it is this worker's.
            next = if lane.has_returned.get() || unsafe { lane.poll() } {
                self.wind_up(lane)?
            } else {
                let lane = self.running.get().unwrap_or(lane);
                match self.request.get() {
                    Request::Join(child) => self.join(lane, child),
                    Request::Call(child) => Some(child),
                    Request::Wait(wait) => self.wait(lane, wait),
                }
            };
        }
        Ok(())
    }

    #[inline(always)]
    fn join(&self, parent: LaneRef, child: LaneRef) -> Option<LaneRef> {
        if self.claim(child) { Some(child) } else { child.await_claimed().then_some(parent) }
    }

    #[inline(never)]
    fn wait(&self, lane: LaneRef, wait: Wait) -> Option<LaneRef> {
        self.scheduler.change_waits(|waits| waits.enter(lane, wait)).then_some(lane)
    }

    /// For a lane that has returned. It ends once it has joined the children that are left.
    #[inline(always)]
    fn wind_up(&self, lane: LaneRef) -> Result<Option<LaneRef>> {
        if lane.held_mutexes.get() > 0 {
            return Err(ThreadFault::EndsHolding.error());
        }
        while let Some(child) = lane.children.get() {
            if !child.is_done() {
                lane.has_returned.set(true);
                return Ok(self.join(lane, child));
            }
            child.disown();
            self.shelf.give(child);
        }
        match lane.end() {
            Heir::Parent(parent) => return Ok(Some(parent)),
            Heir::Later => {}
            Heir::Nobody => self.shelf.give(lane),
            Heir::Host => self.deliver(lane),
        }
        Ok(None)
    }

    #[inline(never)]
    fn deliver(&self, lane: LaneRef) {
        // SAFETY: it has just returned.
        let (Identity { id, width, .. }, result) =
            (lane.identity.get(), unsafe { lane.result_words() });
        self.shelf.give(lane);
        self.scheduler.feed.deliver(id, width.into(), result);
    }

    fn search(&self) -> Result<Option<LaneRef>> {
        let scheduler @ Scheduler { feed, sleepers, backlogs, .. } = self.scheduler;
        let mut spin = None;
        while !scheduler.has_ended.load(Relaxed) {
            if let Some(lane) = self.look(false)? {
                return Ok(Some(lane));
            }
            if spin.get_or_insert_with(Spin::start).within(SPIN) {
                continue;
            }
            let epoch = feed.epoch();
            sleepers.fetch_add(1, SeqCst);
            let found = self.look(true)?;
            let goes_on = found.is_none() && {
                let alarm = scheduler.read_waits(Waits::until_next_alarm);
                feed.rest((backlogs.len(), epoch), alarm, || scheduler.read_waits(Waits::deadlock))?
            };
            sleepers.fetch_sub(1, SeqCst);
            if !goes_on {
                return Ok(found);
            }
            spin = None;
        }
        Ok(None)
    }

    /// Children come first, which keeps the lanes that are alive few.
    fn look(&self, is_thorough: bool) -> Result<Option<LaneRef>> {
        let scheduler @ Scheduler { feed, backlogs, .. } = self.scheduler;
        let mut victims = backlogs[self.index + 1..].iter().chain(&backlogs[..self.index]);
        let steal = || victims.find_map(|victim| victim.take_oldest(is_thorough));
        if let Some(lane) = self.backlog.take_youngest(|_| true).or_else(steal) {
            return Ok(Some(lane));
        }
        let favours_host = self.favours_host.replace(!self.favours_host.get());
        let woken = |is_its_turn: bool| is_its_turn.then(|| scheduler.next_woken(is_thorough))?;
        if let Some(lane) = woken(!favours_host) {
            return Ok(Some(lane));
        }
        let Some(order) = feed.admit() else { return Ok(woken(favours_host)) };
        scheduler.value_bytes.fetch_max(order.value_bytes, Relaxed);
        let lane = self.stack_size().run(|| (order.start)(self, &order))?;
        lane.belong_to_host();
        Ok(Some(lane))
    }
}
