//! A lane's record, and the protocol of spawn, join and detach.
//!
//! A `Child` can be neither an argument, a result nor an element, so it never leaves the lane that
//! spawned it. Only two parties ever race, then: the child that ends, and the parent that joins or
//! detaches it. Each swaps the child's `state`, and the second goes on for both: it resumes the
//! parent, or frees the record. A parent announces itself only once its future has returned, or to
//! a child that no other worker can have, so nobody resumes a lane that still runs.
//!
//! Records are reused, and never freed before the scope ends. So a stale copy of a `Child` can be
//! told by its ticket.

use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::pin::Pin;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::task::{Context, Poll, Waker};

use super::worker::Worker;
use super::{Portable, Words};
use crate::sync::AtomicU8;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed};

const LIVE: u8 = 0;
const DONE: u8 = 1;
const AWAITED: u8 = 2;
const DETACHED: u8 = 3;
const FED: u8 = 4;

const NO_TICKET: u64 = u64::MAX;

/// Records of a class have `1 << class` bytes, and are aligned to as many, up to this.
pub(super) const MAX_ALIGNMENT: usize = 4096;

type Link = Cell<Option<LaneRef>>;

/// What the lanes of one function share.
pub(super) struct Code {
    pub name: &'static str,
    pub class: usize,
    poll: unsafe fn(LaneRef) -> bool,
    result: unsafe fn(LaneRef) -> Words,
}

impl Code {
    pub const fn of<R: Portable, Body: Future<Output = R>>(name: &'static str) -> Self {
        assert!(align_of::<Record<R, Body>>() <= MAX_ALIGNMENT, "a local is aligned too far");
        Self {
            name,
            class: size_of::<Record<R, Body>>().next_power_of_two().ilog2() as usize,
            poll: poll::<R, Body>,
            result: |lane| {
                let mut words = Words::new();
                // SAFETY: the contract of `LaneRef::result_words`.
                unsafe { lane.result::<R>() }.pack(&mut words);
                words
            },
        }
    }
}

/// What the lanes of one thread are told.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub id: u64,
    pub depth: u32,
    pub width: u8,
    pub lane: u8,
}

/// The cells belong to whoever runs the lane, unless they say otherwise.
pub struct Lane {
    state: AtomicU8,
    /// The id, while the parent may join or detach it.
    ticket: AtomicU64,
    pub(super) code: Cell<&'static Code>,
    pub(super) identity: Cell<Identity>,
    pub(super) worker: Cell<*const Worker<'static>>,
    pub(super) held_mutexes: Cell<u16>,
    pub(super) has_returned: Cell<bool>,
    /// The youngest that is neither joined nor detached. In a spare record, the next of those.
    pub(super) children: Link,
    /// The rest belong to the parent. This is the worker in whose backlog it was put.
    pub(super) home: Cell<u16>,
    parent: Link,
    older: Link,
    younger: Link,
}

#[repr(C)]
struct Head<R> {
    lane: Lane,
    result: UnsafeCell<MaybeUninit<R>>,
}

/// The future is never dropped. Kernel code holds only `Copy` values, so nothing is lost.
#[repr(C)]
struct Record<R, Body> {
    head: Head<R>,
    body: Body,
}

unsafe fn poll<R, Body: Future<Output = R>>(lane: LaneRef) -> bool {
    let record = lane.0.cast::<Record<R, Body>>().as_ptr();
    // SAFETY: `start` has put such a future there, which never moves, and one worker runs it.
    unsafe {
        let body = Pin::new_unchecked(&mut (*record).body);
        let Poll::Ready(result) = body.poll(&mut Context::from_waker(Waker::noop())) else {
            return false;
        };
        (*record).head.result.get().write(MaybeUninit::new(result));
    }
    true
}

/// Who is left to act on a lane that has ended.
pub(super) enum Heir {
    /// The parent will find it done.
    Later,
    /// It waits for this.
    Parent(LaneRef),
    Host,
    Nobody,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LaneRef(pub NonNull<Lane>);

// SAFETY: a lane passes between workers through locks or its `state`, and the lane's future holds
// only kernel values.
unsafe impl Send for LaneRef {}

impl Deref for LaneRef {
    type Target = Lane;

    #[inline(always)]
    fn deref(&self) -> &Lane {
        // SAFETY: records last as long as their scope, and nothing of a scope outlives it.
        unsafe { self.0.as_ref() }
    }
}

impl LaneRef {
    /// # Safety
    ///
    /// `memory` is of the class of `code`, and lasts as long as the scope.
    pub unsafe fn spare(memory: NonNull<u8>, code: &'static Code) -> Self {
        let lane = Lane {
            state: AtomicU8::new(LIVE),
            ticket: AtomicU64::new(NO_TICKET),
            code: Cell::new(code),
            identity: Cell::new(Identity { id: 0, depth: 0, width: 0, lane: 0 }),
            worker: Cell::new(ptr::null()),
            held_mutexes: Cell::new(0),
            has_returned: Cell::new(false),
            children: Cell::new(None),
            home: Cell::new(0),
            parent: Cell::new(None),
            older: Cell::new(None),
            younger: Cell::new(None),
        };
        // SAFETY: every record starts with a `Lane`.
        unsafe { memory.cast().write(lane) };
        Self(memory.cast())
    }

    /// # Safety
    ///
    /// The record is spare and of the class of `code`, which is for such a `body`.
    #[inline(always)]
    pub unsafe fn start<Body: Future>(self, code: &'static Code, identity: Identity, body: Body) {
        self.state.store(LIVE, Relaxed);
        self.code.set(code);
        self.identity.set(identity);
        self.has_returned.set(false);
        self.children.set(None);
        let record = self.0.cast::<Record<Body::Output, Body>>().as_ptr();
        // SAFETY: the caller's contract.
        unsafe { (&raw mut (*record).body).write(body) };
    }

    /// Runs it until it waits or returns, and tells whether it has returned.
    ///
    /// # Safety
    ///
    /// It is the caller's to run, and has not returned.
    #[inline(always)]
    pub unsafe fn poll(self) -> bool {
        // SAFETY: the caller's contract.
        unsafe { (self.code.get().poll)(self) }
    }

    /// # Safety
    ///
    /// It has returned an `R`, and has not been freed.
    #[inline(always)]
    pub unsafe fn result<R: Copy>(self) -> R {
        // SAFETY: the caller's contract.
        unsafe { (*self.0.cast::<Head<R>>().as_ref().result.get()).assume_init() }
    }

    /// # Safety
    ///
    /// It has returned, and has not been freed.
    pub unsafe fn result_words(self) -> Words {
        // SAFETY: the caller's contract.
        unsafe { (self.code.get().result)(self) }
    }

    /// For a lane that has yet to run.
    pub fn belong_to_host(self) {
        self.state.store(FED, Relaxed);
    }

    /// For a lane that has yet to run.
    #[inline(always)]
    pub fn belong_to(self, parent: Self) {
        self.parent.set(Some(parent));
        self.younger.set(None);
        self.older.set(parent.children.replace(Some(self)));
        self.older.get().inspect(|older| older.younger.set(Some(self)));
    }

    /// For a lane that has yet to run, and that the parent waits for from the start.
    #[inline(always)]
    pub fn be_called_by(self, parent: Self) {
        self.parent.set(Some(parent));
        self.await_unclaimed();
    }

    #[inline(always)]
    pub fn issue_ticket(self, id: u64) {
        self.ticket.store(id, Relaxed);
    }

    /// Uses up the ticket, and returns the parent. With a stale one, this may be anybody's record.
    #[inline(always)]
    pub fn redeem(self, id: u64) -> Option<Self> {
        (self.ticket.load(Relaxed) == id).then(|| self.disown())
    }

    /// For the parent, which it returns.
    #[inline(always)]
    pub fn disown(self) -> Self {
        let parent = self.parent.get().expect("only a child is disowned");
        self.ticket.store(NO_TICKET, Relaxed);
        let (older, younger) = (self.older.get(), self.younger.get());
        older.inspect(|older| older.younger.set(younger));
        match younger {
            Some(younger) => younger.older.set(older),
            None => parent.children.set(older),
        }
        parent
    }

    #[inline(always)]
    pub fn is_done(self) -> bool {
        self.state.load(Acquire) == DONE
    }

    /// For a parent that has this to itself, and is about to run it.
    #[inline(always)]
    pub fn await_unclaimed(self) {
        self.state.store(AWAITED, Relaxed);
    }

    /// Returns whether it is done. If not, whoever ends it resumes the parent.
    pub fn await_claimed(self) -> bool {
        let is_done = self.state.swap(AWAITED, AcqRel) == DONE;
        if is_done {
            self.state.store(DONE, Relaxed);
        }
        is_done
    }

    /// Returns whether it is done. If not, whoever ends it frees it.
    pub fn detach(self) -> bool {
        self.state.swap(DETACHED, AcqRel) == DONE
    }

    /// With `Heir::Later` the record may be reused before this returns.
    #[inline(always)]
    pub fn end(self) -> Heir {
        let before = match self.state.load(Acquire) {
            LIVE => self.state.swap(DONE, AcqRel),
            settled => settled,
        };
        match before {
            AWAITED => {
                self.state.store(DONE, Relaxed);
                Heir::Parent(self.parent.get().expect("only a child is awaited"))
            }
            DETACHED => Heir::Nobody,
            FED => Heir::Host,
            _ => Heir::Later,
        }
    }
}
