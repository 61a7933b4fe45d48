//! A thread's view of the hierarchy that it runs in.

use std::marker::PhantomData;
use std::ops::Range;
use std::panic::Location;

use stf_macros::intrinsics;

use super::block::{BarrierFuture, Block, Meeting};
use super::fault::{self, Fault};
use super::levels::{AnyLevel, Concurrent, Inner, Levels, Nested, Role, Widths, specs};
use super::scratch_request::{Dynamic, Len, PerMember, ScratchRequest, Tile};
use super::{Scratch, Warp};
use crate::data::{Element, Value};
use crate::hierarchy::{BlockPosition, Dealt, IntoShape, MAX_LEVELS, Part, Shape, Width};
use crate::ir::Type;

type Kind<L> = <L as AnyLevel>::Kind;
type LevelWidths<L> = <<L as Levels>::Outermost as AnyLevel>::Widths;

/// The calling thread of a [`launch`](crate::Flow::launch), with its place in the thread hierarchy.
///
/// Write this type as [`thread_hierarchy!`](crate::thread_hierarchy), which has an example. The
/// macro fills in `L`, the levels, and `R`, which tells a whole hierarchy from an inner part.
/// Programs never name those types or their bounds.
///
/// The thread's *group* is every thread under the outermost of these levels: all threads for a
/// kernel's first parameter, and fewer after each [`inner`](Self::inner). Levels are numbered from
/// 0, outermost first.
pub struct Threads<L, R> {
    block: *const Block,
    /// Its number within the block.
    thread: usize,
    /// Its place in each level, with the innermost level last.
    members: [usize; MAX_LEVELS],
    /// A copy, which a loop keeps in registers.
    widths: [usize; MAX_LEVELS],
    /// Its place in the innermost level's last dimension and in the others, if a loop has that.
    row_and_column: Option<(usize, usize)>,
    /// Whether scratch memory may span blocks.
    pub(super) may_cooperate: bool,
    pub(super) may_watch: bool,
    marker: PhantomData<fn() -> (L, R)>,
}

impl<L, R> Clone for Threads<L, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<L, R> Copy for Threads<L, R> {}

// SAFETY: it has neither `Drop` nor `Deref`.
unsafe impl<L: Levels, R: Role> Value for Threads<L, R> {
    fn __type() -> Type {
        Type::Threads(specs::<L, R>()[..].into())
    }
}

#[intrinsics]
impl<L: Levels, R: Role> Threads<L, R> {
    /// Returns the thread's number in the group, from 0.
    #[inline(always)]
    pub fn rank(self) -> usize {
        self.rank_over(0..L::DEPTH)
    }

    /// Returns the number of threads in the group.
    #[inline(always)]
    pub fn size(self) -> usize {
        self.size_over(0..L::DEPTH)
    }

    /// Returns which of the [`size_at(level)`](Self::size_at) members of `level` holds the thread.
    #[inline(always)]
    #[track_caller]
    pub fn rank_at(self, level: usize) -> usize {
        self.rank_over(Self::checked_levels(0, level))
    }

    /// Returns the number of members of `level`: the product of the widths of the levels up to and
    /// including it.
    #[inline(always)]
    #[track_caller]
    pub fn size_at(self, level: usize) -> usize {
        self.size_over(Self::checked_levels(0, level))
    }

    /// Returns which member of `level` holds the thread, counted within the enclosing member of
    /// level `outer`.
    #[inline(always)]
    #[track_caller]
    pub fn rank_within(self, level: usize, outer: usize) -> usize {
        self.rank_over(Self::checked_levels(outer.saturating_add(1), level))
    }

    /// Returns the number of members of `level` within one member of level `outer`.
    #[inline(always)]
    #[track_caller]
    pub fn size_within(self, level: usize, outer: usize) -> usize {
        self.size_over(Self::checked_levels(outer.saturating_add(1), level))
    }

    /// Returns the width of each dimension of level 0, slowest first.
    ///
    /// The result is an array with a `usize` for each dimension: `[usize; 2]` for `con(16, 16)`.
    #[inline(always)]
    pub fn widths(self) -> <LevelWidths<L> as Widths>::Array {
        let mut widths = <LevelWidths<L> as Widths>::Array::default();
        for (dim, width) in widths.as_mut().iter_mut().enumerate() {
            *width = match LevelWidths::<L>::WIDTHS.get(dim) {
                Some(&Width::Fixed(width)) => width,
                _ => self.block().grid().geometry.level(Self::SLOT).dims[dim],
            };
        }
        widths
    }

    /// Returns the thread's position in each dimension of level 0, slowest first.
    ///
    /// The result is an array with a `usize` for each dimension.
    #[inline(always)]
    pub fn coords(self) -> <LevelWidths<L> as Widths>::Array {
        let (mut coords, mut rest) = (self.widths(), self.members[Self::SLOT]);
        let mut divided = &mut coords.as_mut()[1..];
        if let (1, Some((row, column)), [others @ .., last]) =
            (L::DEPTH, self.row_and_column, &mut *divided)
        {
            (rest, *last) = (row, column);
            let count = others.len();
            divided = &mut divided[..count];
        }
        for coord in divided.iter_mut().rev() {
            (*coord, rest) = (rest % *coord, rest / *coord);
        }
        coords.as_mut()[0] = rest;
        coords
    }

    /// Returns the same thread without the outermost level, so that its group is one member of that
    /// level, such as a block.
    ///
    /// The hierarchy must have at least two levels.
    #[inline(always)]
    pub fn inner(self) -> Threads<L::Rest, Inner>
    where
        L: Nested,
    {
        self.retyped()
    }

    /// Returns the same thread and levels, in the form that a device function's parameter
    /// `thread_hierarchy![.., levels]` takes.
    #[inline(always)]
    pub fn group(self) -> Threads<L, Inner> {
        self.retyped()
    }

    /// Splits `shape` among the group, each level by its partitioner, and returns this thread's
    /// share for a `for` loop.
    ///
    /// A kernel's first parameter yields [`Point`](crate::Point)s, which index a
    /// [`ViewMut`](crate::ViewMut) of that shape. The result of [`inner`](Self::inner) yields
    /// [`Coord`](crate::Coord)s.
    #[inline(always)]
    #[track_caller]
    pub fn partition<const N: usize>(self, shape: impl IntoShape<N>) -> Points<R::Item<N>, N> {
        let shape = shape.into_shape();
        match self.block().grid().geometry.part(shape, self.members, L::DEPTH) {
            Ok(part) => Points { shape, part, item: PhantomData },
            Err(error) => fault::raise(error),
        }
    }

    /// Waits at a barrier for the whole group: `th.sync().await`.
    ///
    /// What any thread of the group wrote before the barrier, all see after it. The outermost level
    /// must be `con`. Every thread of the group must reach the same call, or the task fails.
    #[inline(always)]
    #[track_caller]
    pub fn sync(self) -> BarrierFuture
    where
        Kind<L::Outermost>: Concurrent,
    {
        let meeting = Meeting { level: Self::SLOT, site: Location::caller() };
        BarrierFuture::new(&self.block().threads[self.thread], (self.size() > 1).then_some(meeting))
    }

    /// Returns the thread's warp: 32 consecutive threads of the innermost level, which must be
    /// `con`.
    #[inline(always)]
    pub fn warp(self) -> Warp
    where
        Kind<L::Innermost>: Concurrent,
    {
        // SAFETY: the block outlives the thread, and so the warp.
        unsafe { Warp::new(self.block, self.thread) }
    }
}

impl<L: Levels, R: Role> Threads<L, R> {
    /// Returns scratch memory: an array of `LEN` elements that the group shares.
    ///
    /// The outermost level must be `con`. Until the group writes an element, it holds zeros or what
    /// an earlier group of the same launch left there, and never anything of another task.
    ///
    /// Each `scratch` call in the source stands for one buffer for each group, however often it
    /// runs.
    pub fn scratch<T: Element, const LEN: usize>(self) -> Scratch<T>
    where
        Kind<L::Outermost>: Concurrent,
    {
        self.__device_scratch::<T, LEN>().at(|| ()).value
    }

    /// Returns [scratch memory](Self::scratch) with two axes.
    ///
    /// It is indexed with `[row, column]`, and the elements of a row lie side by side.
    pub fn scratch_2d<T: Element, const ROWS: usize, const COLUMNS: usize>(self) -> Scratch<T, 2>
    where
        Kind<L::Outermost>: Concurrent,
    {
        self.__device_scratch_2d::<T, ROWS, COLUMNS>().at(|| ()).value
    }

    /// Returns [scratch memory](Self::scratch) whose `N` extents the launch gives with
    /// [`Work::dynamic_scratch`](crate::Work::dynamic_scratch). `N` is 1 to 4.
    ///
    /// All such buffers of a kernel have those extents, but each has memory of its own.
    pub fn dynamic_scratch<T: Element, const N: usize>(self) -> Scratch<T, N>
    where
        Kind<L::Outermost>: Concurrent,
    {
        self.__device_dynamic_scratch().at(|| ()).value
    }

    /// Returns [scratch memory](Self::scratch) with one element for each member of level 0.
    ///
    /// This serves widths that are not known until the launch.
    pub fn member_scratch<T: Element>(self) -> Scratch<T>
    where
        Kind<L::Outermost>: Concurrent,
    {
        self.__device_member_scratch().at(|| ()).value
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn __device_scratch<T: Element, const LEN: usize>(self) -> ScratchRequest<L, T, Len<LEN>>
    where
        Kind<L::Outermost>: Concurrent,
    {
        ScratchRequest::new(self.retyped())
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn __device_scratch_2d<T: Element, const ROWS: usize, const COLUMNS: usize>(
        self,
    ) -> ScratchRequest<L, T, Tile<ROWS, COLUMNS>, 2>
    where
        Kind<L::Outermost>: Concurrent,
    {
        ScratchRequest::new(self.retyped())
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn __device_dynamic_scratch<T: Element, const N: usize>(
        self,
    ) -> ScratchRequest<L, T, Dynamic, N>
    where
        Kind<L::Outermost>: Concurrent,
    {
        ScratchRequest::new(self.retyped())
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn __device_member_scratch<T: Element>(self) -> ScratchRequest<L, T, PerMember>
    where
        Kind<L::Outermost>: Concurrent,
    {
        ScratchRequest::new(self.retyped())
    }

    /// Where level 0 is in `members`.
    pub(super) const SLOT: usize = MAX_LEVELS - L::DEPTH;

    /// # Safety
    ///
    /// See `Hierarchy::thread`. Unless it `may_cooperate`, the block is a whole innermost level,
    /// and no `con` level is wider.
    #[inline(always)]
    pub(super) unsafe fn new(
        block: *const Block,
        thread: usize,
        may_cooperate: bool,
        may_watch: bool,
    ) -> Self {
        // SAFETY: the caller's contract.
        let BlockPosition { mut members, widths, .. } = unsafe { &*block }.position.get();
        if !may_cooperate {
            members[MAX_LEVELS - 1] = 0;
        }
        let (row_and_column, marker) = (None, PhantomData);
        let first = Self {
            block,
            thread: 0,
            members,
            widths,
            row_and_column,
            may_cooperate,
            may_watch,
            marker,
        };
        first.of_thread(thread, None)
    }

    /// From thread 0's view.
    #[inline(always)]
    pub(super) fn of_thread(
        mut self,
        thread: usize,
        row_and_column: Option<(usize, usize)>,
    ) -> Self {
        self.members[MAX_LEVELS - 1] += thread;
        Self { thread, row_and_column, ..self }
    }

    /// For thread 0, once `partition` has accepted the shape.
    #[inline(always)]
    pub(super) fn dealt_in_turn<const N: usize>(self, shape: Shape<N>) -> Option<Dealt<N>> {
        self.block().grid().geometry.dealt_in_turn(shape, self.members, L::DEPTH)
    }

    #[inline(always)]
    pub(super) fn block(&self) -> &Block {
        // SAFETY: the contract of `new`.
        unsafe { &*self.block }
    }

    #[inline(always)]
    fn retyped<M>(self) -> Threads<M, Inner> {
        let Self {
            block, thread, members, widths, row_and_column, may_cooperate, may_watch, ..
        } = self;
        Threads {
            block,
            thread,
            members,
            widths,
            row_and_column,
            may_cooperate,
            may_watch,
            marker: PhantomData,
        }
    }

    #[inline(always)]
    pub(super) fn width(self, level: usize) -> usize {
        L::FIXED[level].unwrap_or(self.widths[Self::SLOT + level])
    }

    #[inline(always)]
    fn rank_over(self, levels: Range<usize>) -> usize {
        levels.fold(0, |rank, level| rank * self.width(level) + self.members[Self::SLOT + level])
    }

    #[inline(always)]
    fn size_over(self, levels: Range<usize>) -> usize {
        levels.fold(1, |size, level| size * self.width(level))
    }

    #[inline(always)]
    #[track_caller]
    fn checked_levels(first: usize, last: usize) -> Range<usize> {
        if last >= L::DEPTH {
            Fault::NoLevel { level: last, depth: L::DEPTH }.raise();
        }
        if first > last + 1 {
            Fault::LevelInside { outer: first - 1, level: last }.raise();
        }
        first..last + 1
    }
}

/// One thread's share of a shape, for a `for` loop; see [`Threads::partition`].
///
/// Programs never name `P`, which is internal.
#[derive(Clone, Copy, Debug)]
pub struct Points<P, const N: usize> {
    pub(super) shape: Shape<N>,
    pub(super) part: Part<N>,
    item: PhantomData<P>,
}

// SAFETY: it has neither `Drop` nor `Deref`.
unsafe impl<P: Value, const N: usize> Value for Points<P, N> {
    fn __type() -> Type {
        Type::Points(P::__type().into())
    }
}

#[intrinsics]
impl<P, const N: usize> Points<P, N> {
    /// The number of points.
    #[inline]
    pub fn len(self) -> usize {
        self.part.len()
    }

    /// Whether the thread has no points.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.part.is_empty()
    }
}
