//! What the threads of a block share with each other and with the loop that polls them.

use std::cell::Cell;
use std::ops::Range;
use std::panic::Location;
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll};

use super::check::Checker;
use super::fault::{Stop, divergence};
use super::scratch::{BlockScratch, GridScratch};
use super::split::{Arena, Stuck};
use crate::error::Result;
use crate::hierarchy::{BlockPosition, Geometry, MAX_RANK};

/// One running launch.
pub(crate) struct Grid {
    pub geometry: Geometry,
    pub(super) scratch: GridScratch,
    pub checker: Option<Box<Checker>>,
}

impl Grid {
    pub fn new(geometry: Geometry, scratch_extents: [usize; MAX_RANK], is_checking: bool) -> Self {
        let scratch = GridScratch::new(scratch_extents);
        Self { geometry, scratch, checker: is_checking.then(Checker::new) }
    }
}

/// A point in the source where threads wait for each other. Every thread stores one at every
/// barrier, so it is two plain words, which stay in registers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Meeting {
    /// The level that meets, as a slot of `BlockPosition::members`; or `WARP`.
    pub level: usize,
    pub site: &'static Location<'static>,
}

impl Meeting {
    pub const WARP: usize = usize::MAX;
}

impl PartialEq for Meeting {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.level == other.level
            && (std::ptr::eq(self.site, other.site) || self.site == other.site)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Wait {
    #[default]
    Runnable,
    At(Meeting),
    Finished,
}

impl Wait {
    pub fn is_at_warp(self) -> bool {
        matches!(self, Self::At(meeting) if meeting.level == Meeting::WARP)
    }

    /// For a thread that is not running.
    pub fn stop(self) -> Stop {
        match self {
            Self::At(Meeting { level: Meeting::WARP, site }) => Stop::Warp(site),
            Self::At(Meeting { site, .. }) => Stop::Barrier(site),
            Self::Finished | Self::Runnable => Stop::Returned,
        }
    }
}

/// Each of `threads` is waiting or has finished, so those that disagree now would never meet.
#[inline]
pub(crate) fn require_agreement(
    mut threads: Range<usize>,
    wait: impl Fn(usize) -> Wait,
    block: usize,
) -> Result<()> {
    let (first, expected) = (threads.start, wait(threads.start));
    match threads.find(|&thread| wait(thread) != expected) {
        Some(other) => {
            Err(divergence(Some(block), (first, expected.stop()), (other, wait(other).stop())))
        }
        None => Ok(()),
    }
}

#[derive(Default)]
pub(crate) struct ThreadState {
    pub wait: Cell<Wait>,
    /// What the thread brings to a warp operation.
    pub offered: Cell<u64>,
    /// `offered` as it was when the warp met; a fast lane may already be offering the next.
    pub exchanged: Cell<u64>,
}

/// A block runs on one OS thread at a time. The same value serves many blocks in turn.
pub struct Block {
    grid: NonNull<Grid>,
    pub(crate) position: Cell<BlockPosition>,
    /// One for each future: that is each thread, or a split block as a whole.
    pub(crate) threads: Vec<ThreadState>,
    /// After a fault, the thread that had it.
    pub(crate) running: Cell<usize>,
    pub(super) scratch: BlockScratch,
    pub(super) arena: Arena,
    pub(super) stuck: Stuck,
}

impl Block {
    /// # Safety
    ///
    /// `grid` outlives the block.
    pub(crate) unsafe fn new(grid: &Grid, futures: usize) -> Self {
        Self {
            grid: NonNull::from(grid),
            position: Cell::default(),
            threads: (0..futures).map(|_| ThreadState::default()).collect(),
            running: Cell::new(0),
            scratch: BlockScratch::default(),
            arena: Arena::default(),
            stuck: Stuck::default(),
        }
    }

    #[inline]
    pub(crate) fn grid(&self) -> &Grid {
        // SAFETY: the contract of `new`.
        unsafe { self.grid.as_ref() }
    }

    #[inline]
    pub(crate) fn checker(&self) -> Option<&Checker> {
        self.grid().checker.as_deref()
    }

    /// Makes this the block with number `index`, and returns how many threads it has.
    #[inline]
    pub(crate) fn enter(&self, index: usize) -> usize {
        let position = self.grid().geometry.block(index);
        self.position.set(position);
        self.scratch.leave_group();
        position.threads
    }

    /// For a split block that has ended: fails if some threads were left at a barrier.
    #[inline]
    pub(crate) fn require_none_stuck(&self) -> Result<()> {
        let BlockPosition { index, threads, .. } = self.position.get();
        self.stuck.error(index, threads).map_or(Ok(()), Err)
    }
}

/// Suspends a thread once. It is polled again only when everyone has come to the meeting.
#[must_use = "a barrier does nothing without `.await`"]
pub struct BarrierFuture {
    state: *const ThreadState,
    meeting: Option<Meeting>,
}

impl BarrierFuture {
    /// With no `meeting` there is nobody to wait for.
    #[inline(always)]
    pub(super) fn new(state: &ThreadState, meeting: Option<Meeting>) -> Self {
        Self { state, meeting }
    }
}

impl Future for BarrierFuture {
    type Output = ();

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        let Some(meeting) = self.meeting.take() else { return Poll::Ready(()) };
        // SAFETY: a block outlives its threads, and this future is part of one.
        unsafe { &*self.state }.wait.set(Wait::At(meeting));
        Poll::Pending
    }
}
