//! A worker's lanes that have yet to start. It takes the youngest, and thieves the oldest.
//!
//! Whoever takes a lane holds the lock. The owner adds one without it, past `end`, where nobody else
//! looks. So only the owner moves `end`, and others leave a gap where they take one from the middle.

use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;

use super::lane::LaneRef;
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicUsize, BriefMutex};

/// How far from the young end a join looks for its child.
const LOOK_BACK: usize = 64;

type Slot = Cell<Option<LaneRef>>;

#[derive(Default)]
pub(super) struct Backlog {
    start: AtomicUsize,
    end: AtomicUsize,
    lock: BriefMutex<()>,
    /// A ring whose length is a power of two.
    slots: UnsafeCell<Box<[Slot]>>,
}

// SAFETY: see the protocol above.
unsafe impl Sync for Backlog {}

impl Backlog {
    /// # Safety
    ///
    /// The caller holds the lock or is the owner, and `make_room` does not run meanwhile.
    #[inline(always)]
    unsafe fn slots(&self) -> &[Slot] {
        // SAFETY: only the owner replaces them, under the lock.
        unsafe { &*self.slots.get() }
    }

    /// Unless it `is_thorough`, it may miss a lane that has just come.
    pub fn take_oldest(&self, is_thorough: bool) -> Option<LaneRef> {
        if !is_thorough && self.seems_empty() {
            return None;
        }
        let _lock = self.lock.lock();
        // SAFETY: the lock is held.
        let slots = unsafe { self.slots() };
        (self.start.load(Relaxed)..self.end.load(Acquire)).find_map(|position| {
            let lane = at(slots, position).get();
            self.start.store(position + 1, Release);
            lane
        })
    }

    /// Takes `lane` out if it is near either end. Otherwise a worker comes to it in its turn.
    #[inline(never)]
    pub fn claim(&self, lane: LaneRef) -> bool {
        let _lock = self.lock.lock();
        // SAFETY: the lock is held.
        let slots = unsafe { self.slots() };
        let (start, end) = (self.start.load(Relaxed), self.end.load(Acquire));
        let mut near = (start..end).rev().take(LOOK_BACK).chain((start..end).take(1));
        let Some(position) = near.find(|&it| at(slots, it).get() == Some(lane)) else {
            return false;
        };
        at(slots, position).set(None);
        if position == start {
            self.start.store(start + 1, Release);
        }
        true
    }

    #[inline(always)]
    fn seems_empty(&self) -> bool {
        self.start.load(Relaxed) == self.end.load(Relaxed)
    }
}

/// A backlog as its owner sees it. It stays on one thread.
pub(super) struct OwnBacklog<'a>(&'a Backlog, PhantomData<*const ()>);

impl<'a> OwnBacklog<'a> {
    /// # Safety
    ///
    /// `backlog` has no other owner.
    pub unsafe fn new(backlog: &'a Backlog) -> Self {
        Self(backlog, PhantomData)
    }

    #[inline(always)]
    fn slots(&self) -> &[Slot] {
        // SAFETY: this is the owner, which keeps no slot across `make_room`.
        unsafe { self.0.slots() }
    }

    #[inline(always)]
    pub fn push(&self, lane: LaneRef) {
        let end = self.0.end.load(Relaxed);
        if end - self.0.start.load(Acquire) == self.slots().len() {
            self.make_room();
        }
        at(self.slots(), end).set(Some(lane));
        self.0.end.store(end + 1, Release);
    }

    /// Closes the gaps, in a ring that is at most half full.
    #[cold]
    fn make_room(&self) {
        let Backlog { start, end, lock, slots } = self.0;
        let (_lock, end) = (lock.lock(), end.load(Relaxed));
        let lanes = (start.load(Relaxed)..end).filter_map(|it| at(self.slots(), it).get());
        let lanes = Vec::from_iter(lanes);
        let ring = vec![Slot::default(); (2 * lanes.len()).max(LOOK_BACK).next_power_of_two()];
        start.store(end - lanes.len(), Relaxed);
        (end - lanes.len()..).zip(lanes).for_each(|(it, lane)| at(&ring, it).set(Some(lane)));
        // SAFETY: this is the owner, and it holds the lock.
        unsafe { *slots.get() = ring.into() };
    }

    /// Takes the youngest lane, if it `is_wanted`.
    #[inline(always)]
    pub fn take_youngest(&self, is_wanted: impl Fn(LaneRef) -> bool) -> Option<LaneRef> {
        let Backlog { start, end, lock, .. } = self.0;
        if self.0.seems_empty() {
            return None;
        }
        let _lock = lock.lock();
        for position in (start.load(Relaxed)..end.load(Relaxed)).rev() {
            let lane = at(self.slots(), position).get();
            if lane.is_some_and(|lane| !is_wanted(lane)) {
                break;
            }
            end.store(position, Release);
            if lane.is_some() {
                return lane;
            }
        }
        None
    }
}

#[inline(always)]
fn at(slots: &[Slot], position: usize) -> &Slot {
    &slots[position & (slots.len() - 1)]
}
