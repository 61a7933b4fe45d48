//! Lanes that exchange values without scratch memory.

use std::panic::Location;

use stf_macros::intrinsics;

use super::Scalar;
use super::block::{BarrierFuture, Block, Meeting, ThreadState};
use crate::data::Value;
use crate::hierarchy::WARP_LANES;
use crate::ir::Type;

/// A group of 32 consecutive threads, its *lanes*, that can exchange values; see
/// [`Threads::warp`](crate::Threads::warp).
///
/// The threads are those of the innermost level. The last warp has fewer lanes if the level's width
/// is no multiple of 32.
///
/// Every lane must reach the same operation, or the task fails. A shuffle from a lane that does not
/// exist gives the caller's own value.
#[derive(Clone, Copy, Debug)]
pub struct Warp {
    block: *const Block,
    thread: usize,
}

// SAFETY: it has neither `Drop` nor `Deref`.
unsafe impl Value for Warp {
    fn __type() -> Type {
        Type::Warp
    }
}

#[intrinsics]
impl Warp {
    /// The thread's lane, below 32.
    #[inline(always)]
    pub fn rank(self) -> usize {
        self.thread % WARP_LANES
    }

    /// The number of lanes.
    #[inline(always)]
    pub fn size(self) -> usize {
        WARP_LANES.min(self.block().position.get().threads - self.first())
    }

    /// Waits for all lanes. What a lane wrote before, all see after.
    #[track_caller]
    #[inline]
    pub fn sync(self) -> impl Future<Output = ()> {
        self.meet(0, move |_| {
            // The first lane goes on first.
            if let Some(checker) = self.block().checker().filter(|_| self.rank() == 0) {
                checker.meet_warp(self.thread);
            }
        })
    }

    /// The `value` of lane `source`.
    #[track_caller]
    #[inline]
    pub fn shuffle<T: Scalar>(self, value: T, source: usize) -> impl Future<Output = T> {
        self.meet(value.__to_word(), move |lanes| {
            lanes.get(source).map_or(value, |lane| T::__from_word(lane.exchanged.get()))
        })
    }

    /// The `value` of the lane `distance` below this one.
    #[track_caller]
    #[inline]
    pub fn shuffle_up<T: Scalar>(self, value: T, distance: usize) -> impl Future<Output = T> {
        self.shuffle(value, self.rank().checked_sub(distance).unwrap_or(WARP_LANES))
    }

    /// The `value` of the lane `distance` above this one.
    #[track_caller]
    #[inline]
    pub fn shuffle_down<T: Scalar>(self, value: T, distance: usize) -> impl Future<Output = T> {
        self.shuffle(value, self.rank().saturating_add(distance))
    }

    /// The `value` of lane `rank ^ mask`.
    #[track_caller]
    #[inline]
    pub fn shuffle_xor<T: Scalar>(self, value: T, mask: usize) -> impl Future<Output = T> {
        self.shuffle(value, self.rank() ^ mask)
    }

    /// A word whose bit `k` is the `vote` of lane `k`.
    #[track_caller]
    #[inline]
    pub fn ballot(self, vote: bool) -> impl Future<Output = u32> {
        self.meet(vote.into(), votes)
    }

    /// Whether some lane votes `true`.
    #[track_caller]
    #[inline]
    pub fn any(self, vote: bool) -> impl Future<Output = bool> {
        self.meet(vote.into(), |lanes| votes(lanes) != 0)
    }

    /// Whether every lane votes `true`.
    #[track_caller]
    #[inline]
    pub fn all(self, vote: bool) -> impl Future<Output = bool> {
        self.meet((!vote).into(), |lanes| votes(lanes) == 0)
    }
}

fn votes(lanes: &[ThreadState]) -> u32 {
    lanes.iter().rev().fold(0, |votes, lane| votes << 1 | lane.exchanged.get() as u32)
}

impl Warp {
    /// # Safety
    ///
    /// `block` outlives the value.
    #[inline(always)]
    pub(super) unsafe fn new(block: *const Block, thread: usize) -> Self {
        Self { block, thread }
    }

    #[inline(always)]
    fn block(&self) -> &Block {
        // SAFETY: the contract of `new`.
        unsafe { &*self.block }
    }

    #[inline(always)]
    fn first(self) -> usize {
        self.thread - self.rank()
    }

    #[track_caller]
    #[inline]
    fn meet<T>(
        self,
        offer: u64,
        read: impl FnOnce(&[ThreadState]) -> T,
    ) -> impl Future<Output = T> {
        let meeting = Meeting { level: Meeting::WARP, site: Location::caller() };
        async move {
            let state = &self.block().threads[self.thread];
            state.offered.set(offer);
            BarrierFuture::new(state, Some(meeting)).await;
            read(&self.block().threads[self.first()..][..self.size()])
        }
    }
}
