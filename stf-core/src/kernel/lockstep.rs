//! Taking the points of a row through a counted loop together.
//!
//! The compiler vectorises only innermost loops. So a function with such a loop has a second form, in
//! which the loop over a *batch* of points is inside it; see `stf-macros`'s `lockstep`. That form makes
//! each point's operations in the same order as the first, but mixes those of different points. It runs
//! only where no point can fail.

#![allow(missing_docs, reason = "only generated code names these")]

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::panic::Location;

use super::ranges::Iterable;
use super::transposed::Transposed;

/// The most points of a batch: many beside the cost of starting a loop over them, and few enough for
/// their variables to stay in the first cache.
pub(crate) const MAX_BATCH: usize = 256;

/// The loops that a function's lockstep form takes its points through together.
pub struct LockstepLoops {
    pub own: &'static [&'static Location<'static>],
    /// Those of the functions to which it passes whole batches.
    pub callees: &'static [&'static Self],
}

impl LockstepLoops {
    pub const NONE: Self = Self { own: &[], callees: &[] };

    pub(crate) const fn is_empty(&self) -> bool {
        let mut at = 0;
        while at < self.callees.len() && self.callees[at].is_empty() {
            at += 1;
        }
        self.own.is_empty() && at == self.callees.len()
    }

    pub(crate) fn contains(&self, location: &Location<'_>) -> bool {
        self.own.contains(&location) || self.callees.iter().any(|it| it.contains(location))
    }
}

/// What a device function has if it has no lockstep form of its own.
pub trait WithoutLockstep {
    const __LOCKSTEP: LockstepLoops = LockstepLoops::NONE;

    #[inline(always)]
    fn __lockstep<A, R>(
        batch: Batch,
        arguments: impl Fn(Lane) -> A,
        call: impl Fn(A) -> R,
        result: &PerLane<R>,
    ) {
        batch.finish(
            result,
            #[inline(always)]
            |lane| call(arguments(lane)),
        );
    }
}

impl<T> WithoutLockstep for T {}

/// The position of a point in its batch, which is below `MAX_BATCH`.
#[derive(Clone, Copy)]
pub struct Lane(usize);

impl Lane {
    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.0
    }
}

/// Consecutive points of a row, which are at the same place in the code. There is at least one.
#[derive(Clone, Copy)]
pub struct Batch {
    start: usize,
    end: usize,
}

impl Batch {
    #[inline(always)]
    pub(crate) fn new(points: usize) -> Self {
        assert!((1..=MAX_BATCH).contains(&points));
        Self { start: 0, end: points }
    }

    #[inline(always)]
    pub fn each(self, code: impl Fn(Lane)) {
        for lane in self.start..self.end {
            code(Lane(lane));
        }
    }

    /// Runs the end of a function for each point.
    #[inline(always)]
    pub fn finish<R>(self, result: &PerLane<R>, code: impl Fn(Lane) -> R) {
        for lane in self.start..self.end {
            result.set(Lane(lane), &code(Lane(lane)));
        }
    }

    /// Calls `branch` for each run of points that agree on the `condition`.
    #[inline(always)]
    pub fn branch(self, condition: impl Fn(Lane) -> bool, branch: impl Fn(Self, bool)) {
        self.for_each_run(condition, |first, other| first == other, branch);
    }

    /// Calls `turn` for each turn of a `for` loop, and for each run of points that take equally many.
    #[inline(always)]
    pub fn repeat<I: Iterable, F>(self, over: F, turn: impl Fn(Self, &Turn<I, F>))
    where
        F: Fn(Lane) -> I + Copy,
    {
        self.for_each_run(
            over,
            I::is_parallel_to,
            #[inline(always)]
            |run, first| {
                for item in first.iterate() {
                    turn(run, &Turn { over, first, item });
                }
            },
        );
    }

    /// Cuts it into runs of points whose keys are like the first one's.
    #[inline(always)]
    fn for_each_run<K: Copy>(
        self,
        key: impl Fn(Lane) -> K,
        are_alike: impl Fn(K, K) -> bool,
        visit: impl Fn(Self, K),
    ) {
        // Most batches are one run. A loop without an early exit finds that in vectors, or is folded away.
        let (first, mut is_one_run) = (key(Lane(self.start)), true);
        for lane in self.start..self.end {
            is_one_run &= are_alike(first, key(Lane(lane)));
        }
        let mut start = self.start;
        while start < self.end {
            let (first, mut end) =
                (key(Lane(start)), if is_one_run { self.end } else { start + 1 });
            while end < self.end && are_alike(first, key(Lane(end))) {
                end += 1;
            }
            visit(Self { start, end }, first);
            start = end;
        }
    }
}

/// One turn of a loop, for a run of points.
pub struct Turn<I: Iterable, F> {
    over: F,
    /// What the first point runs over, and its item in this turn.
    first: I,
    item: I::Item,
}

impl<I: Iterable, F: Fn(Lane) -> I> Turn<I, F> {
    #[inline(always)]
    pub fn item(&self, lane: Lane) -> I::Item {
        (self.over)(lane).item_beside(self.first, self.item)
    }
}

/// A variable that lives from one loop over the points to a later one. The lockstep form keeps the order
/// of the original, in which the compiler has checked that a variable is set before it is used.
pub struct PerLane<T>(UnsafeCell<MaybeUninit<Transposed<T, MAX_BATCH>>>);

impl<T> PerLane<T> {
    #[expect(clippy::new_without_default, reason = "only generated code makes one")]
    #[inline(always)]
    pub fn new() -> Self {
        Self(UnsafeCell::new(MaybeUninit::uninit()))
    }

    #[inline(always)]
    pub fn get(&self, lane: Lane) -> T {
        // SAFETY: the lane has been set, and kernel code has only values that can be copied.
        unsafe { Transposed::<T, MAX_BATCH>::get(self.0.get().cast(), lane.0) }
    }

    #[inline(always)]
    pub fn set(&self, lane: Lane, value: &T) {
        // SAFETY: there is room for each lane, and nothing refers to it.
        unsafe { Transposed::<T, MAX_BATCH>::set(self.0.get().cast(), lane.0, value) }
    }
}
