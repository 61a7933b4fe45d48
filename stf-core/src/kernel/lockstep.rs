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

use super::Kernel;
use super::gang::{SideBySide, fits_lanes, form_gangs};
use super::ranges::Iterable;
use super::transposed::Transposed;
use crate::ir::LockstepUses;

/// The most points of a batch: many beside the cost of starting a loop over them, and few enough for
/// their variables to stay in the first cache.
pub(crate) const MAX_BATCH: usize = 256;

/// How many points are compared at once in the search for the end of a run.
const SEARCH_STEP: usize = 16;

/// The loops that a function's lockstep form takes its points through together.
pub struct LockstepLoops {
    pub own: &'static [&'static Location<'static>],
    /// The loops that differ between points, before which it forms gangs.
    pub gangs: &'static [&'static Location<'static>],
    /// Those of the functions to which it passes whole batches.
    pub callees: &'static [&'static Self],
}

impl LockstepLoops {
    pub const NONE: Self = Self { own: &[], gangs: &[], callees: &[] };

    pub(crate) const fn is_empty(&self) -> bool {
        let mut at = 0;
        while at < self.callees.len() && self.callees[at].is_empty() {
            at += 1;
        }
        self.own.is_empty() && self.gangs.is_empty() && at == self.callees.len()
    }

    pub(crate) fn at(&self, location: &Location<'_>) -> LockstepUses {
        let count = |all: &[&Location<'_>]| all.iter().filter(|it| **it == location).count();
        let mut uses = LockstepUses { interchanged: count(self.own), gangs: count(self.gangs) };
        for inner in self.callees.iter().map(|callee| callee.at(location)) {
            uses.interchanged += inner.interchanged;
            uses.gangs += inner.gangs;
        }
        uses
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

#[inline(always)]
pub fn run_point<K: Kernel>((point, params): (K::Thread, K::Params)) {
    drop(K::run(point, params));
}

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

    #[inline(always)]
    pub fn copy<T>(self, from: &PerLane<T>, to: &PerLane<T>) {
        for lane in self.start..self.end {
            to.set(Lane(lane), &from.get(Lane(lane)));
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

    /// Takes most turns of the loop that follows, in gangs, unless the loop is short for all points. The
    /// other arguments give a point's `(carried, fixed)` variables, take a turn, and keep what has changed.
    #[inline(always)]
    pub fn take_turns<C: SideBySide, F: SideBySide>(
        self,
        is_long: impl Fn(Lane) -> bool,
        variables: impl Fn(Lane) -> (C, F),
        turn: impl Fn(&mut C, F) -> bool + Copy,
        keep: impl Fn(Lane, C),
    ) {
        let mut is_any_long = false;
        for lane in self.start..self.end {
            is_any_long |= is_long(Lane(lane));
        }
        if const { fits_lanes::<C, F>() } && is_any_long {
            form_gangs(
                self.start..self.end,
                #[inline(always)]
                |point| variables(Lane(point)),
                turn,
                #[inline(always)]
                |point, carried| keep(Lane(point), carried),
            );
        }
    }

    /// Cuts it into runs of points whose keys are like the first one's.
    #[inline(always)]
    fn for_each_run<K: Copy>(
        self,
        key: impl Fn(Lane) -> K,
        are_alike: impl Fn(K, K) -> bool,
        visit: impl Fn(Self, K),
    ) {
        // A loop without an early exit runs in vectors, or is folded away.
        macro_rules! are_all_like {
            ($first:expr, $lanes:expr) => {{
                let mut are_like = true;
                for lane in $lanes {
                    are_like &= are_alike($first, key(Lane(lane)));
                }
                are_like
            }};
        }
        let mut start = self.start;
        while start < self.end {
            let (first, mut end) = (key(Lane(start)), self.end);
            if start > self.start || !are_all_like!(first, start..end) {
                end = start + 1;
                while end + SEARCH_STEP < self.end && are_all_like!(first, end..end + SEARCH_STEP) {
                    end += SEARCH_STEP;
                }
                while end < self.end && are_alike(first, key(Lane(end))) {
                    end += 1;
                }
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

    /// A view or a point that is kept for each lane hides from the compiler that its indices are proven, and
    /// how they change. Those are the values of this size that have a niche.
    #[inline(always)]
    pub fn suits_lockstep(&self) -> bool {
        const { size_of::<T>() < 32 || size_of::<Option<T>>() > size_of::<T>() }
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
