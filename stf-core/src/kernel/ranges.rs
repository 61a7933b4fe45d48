//! What `for` loops in kernel code run over. Unlike `std`'s ranges, these are `Copy` and work for
//! any `T: Integer`.

#![allow(missing_docs, reason = "only generated code names these")]

use std::ops::Range;

use super::{Coord, Integer, Points, Scratch, Shared, SubView, SubViewMut, View, fault};
use crate::data::{Element, Value};
use crate::hierarchy::{Axis, Part, Shape};
use crate::ir::{SHORT_LOOP_TURNS, Type};
use crate::sealed::Sealed;

/// A range or another sequence that a `for` loop in kernel code can run over.
#[diagnostic::on_unimplemented(
    message = "a `for` loop in kernel code cannot run over `{Self}`",
    note = "it runs over a range, a local array, a view with one axis, a shape, a partition, or an iterator that is written in the loop's head"
)]
pub trait Iterable: Copy {
    type Item: Copy;

    fn iterate(self) -> impl Iterator<Item = Self::Item>;

    /// Whether two points can go through `self` and `other` in lockstep. The two sequences then
    /// have equally many items.
    #[inline(always)]
    fn is_parallel_to(self, _other: Self) -> bool {
        false
    }

    /// Returns this sequence's item for the iteration in which `other` has `item`. `other` is this
    /// sequence, or one that is parallel to it.
    #[inline(always)]
    fn item_beside(self, _other: Self, item: Self::Item) -> Self::Item {
        item
    }
}

/// `start..end`.
#[derive(Clone, Copy)]
pub struct Span<T> {
    start: T,
    end: T,
}

/// An inclusive, stepped or reversed range.
#[derive(Clone, Copy)]
pub struct Steps<T> {
    first: T,
    /// Wrapped around if it is negative.
    step: T,
    /// The number of steps to take, which is one less than the number of items, if there are any.
    steps: u64,
    is_empty: bool,
}

// SAFETY: neither has `Drop` or `Deref`.
unsafe impl<T: Integer> Value for Span<T> {
    fn __type() -> Type {
        Type::Span(T::__type().into())
    }
}

// SAFETY: as above.
unsafe impl<T: Integer> Value for Steps<T> {
    fn __type() -> Type {
        Type::Steps(T::__type().into())
    }
}

#[inline(always)]
pub fn span<T: Integer>(start: T, end: T) -> Span<T> {
    Span { start, end }
}

#[inline(always)]
pub fn inclusive<T: Integer>(first: T, last: T) -> Steps<T> {
    let distance = last.__cast::<u64>().wrapping_sub(first.__cast());
    Steps { first, step: T::ONE, steps: distance, is_empty: first > last }
}

impl<T: Integer> Span<T> {
    #[inline(always)]
    fn steps(self) -> Steps<T> {
        let closed = inclusive(self.start, self.end);
        Steps { steps: closed.steps.wrapping_sub(1), is_empty: self.start >= self.end, ..closed }
    }

    #[inline(always)]
    pub fn __device_rev(self) -> Steps<T> {
        self.steps().__device_rev()
    }

    #[inline(always)]
    #[track_caller]
    pub fn __device_step_by(self, step: usize) -> Steps<T> {
        self.steps().__device_step_by(step)
    }

    #[inline(always)]
    pub fn __device_contains(self, item: &T) -> bool {
        (self.start..self.end).contains(item)
    }
}

/// What the iterators over a range are made of. `at` is below its length.
#[allow(non_snake_case, reason = "the methods' own names start with underscores")]
impl<T: Integer> Span<T> {
    #[inline(always)]
    pub fn __device___range_len(self) -> usize {
        let distance = self.end.__cast::<usize>().wrapping_sub(self.start.__cast());
        if self.start < self.end { distance } else { 0 }
    }

    #[inline(always)]
    pub fn __device___range_item(self, at: usize) -> T {
        self.start.__device_wrapping_add(T::__convert(at))
    }
}

#[allow(non_snake_case, reason = "as above")]
impl<T: Integer> Steps<T> {
    #[inline(always)]
    pub fn __device___range_len(self) -> usize {
        if self.is_empty { 0 } else { self.steps.saturating_add(1) as usize }
    }

    #[inline(always)]
    pub fn __device___range_item(self, at: usize) -> T {
        self.first.__device_wrapping_add(self.step.__device_wrapping_mul(T::__convert(at)))
    }

    #[inline(always)]
    pub fn __device_rev(self) -> Self {
        let length = self.step.__device_wrapping_mul(T::__convert(self.steps));
        let first = self.first.__device_wrapping_add(length);
        Self { first, step: self.step.__device_wrapping_neg(), ..self }
    }

    #[inline(always)]
    #[track_caller]
    pub fn __device_step_by(self, step: usize) -> Self {
        if step == 0 {
            fault::arithmetic(fault::Arithmetic::Step);
        }
        let steps = self.steps / step as u64;
        Self { step: self.step.__device_wrapping_mul(T::__convert(step)), steps, ..self }
    }
}

/// A range, of which a gang can take the items one by one.
pub trait Counted: Copy {
    type Item;

    /// Takes the first item.
    fn __next(&mut self) -> Option<Self::Item>;

    /// Whether it has enough items for a gang.
    fn __is_long(self) -> bool;
}

impl<T: Integer> Counted for Span<T> {
    type Item = T;

    #[inline(always)]
    fn __next(&mut self) -> Option<T> {
        let item = self.start;
        if item >= self.end {
            return None;
        }
        self.start = item.__device_wrapping_add(T::ONE);
        Some(item)
    }

    #[inline(always)]
    fn __is_long(self) -> bool {
        self.steps().__is_long()
    }
}

impl<T: Integer> Counted for Steps<T> {
    type Item = T;

    #[inline(always)]
    fn __next(&mut self) -> Option<T> {
        if self.is_empty {
            return None;
        }
        let item = self.first;
        (self.is_empty, self.steps) = (self.steps == 0, self.steps.wrapping_sub(1));
        self.first = item.__device_wrapping_add(self.step);
        Some(item)
    }

    #[inline(always)]
    fn __is_long(self) -> bool {
        !self.is_empty && self.steps >= SHORT_LOOP_TURNS as u64
    }
}

impl<T: Integer> Iterable for Span<T> {
    type Item = T;

    #[inline(always)]
    fn iterate(mut self) -> impl Iterator<Item = T> {
        std::iter::from_fn(move || self.__next())
    }

    #[inline(always)]
    fn is_parallel_to(self, other: Self) -> bool {
        self.steps().is_parallel_to(other.steps())
    }

    #[inline(always)]
    fn item_beside(self, other: Self, item: T) -> T {
        self.steps().item_beside(other.steps(), item)
    }
}

impl<T: Integer> Iterable for Steps<T> {
    type Item = T;

    /// The compiler unrolls and vectorises only loops with a plain count. A range of all 2^64 integers
    /// loses its last, which no program lives to see.
    #[inline(always)]
    fn iterate(self) -> impl Iterator<Item = T> {
        let count = if self.is_empty { 0 } else { self.steps.saturating_add(1) };
        let distance = move |steps| self.step.__device_wrapping_mul(T::__convert(steps));
        (0..count).map(move |steps| self.first.__device_wrapping_add(distance(steps)))
    }

    #[inline(always)]
    fn is_parallel_to(self, other: Self) -> bool {
        (self.step == other.step) & (self.steps == other.steps) & (self.is_empty == other.is_empty)
    }

    #[inline(always)]
    fn item_beside(self, other: Self, item: T) -> T {
        self.first.__device_wrapping_add(item.__device_wrapping_sub(other.first))
    }
}

impl<T: Value, const N: usize> Iterable for [T; N] {
    type Item = T;

    #[inline(always)]
    fn iterate(self) -> impl Iterator<Item = T> {
        self.into_iter()
    }
}

macro_rules! views {
    ($([$($generics:tt)*] $view:ty;)*) => {$(
        impl<T: Element, $($generics)*> Iterable for $view {
            type Item = T;

            #[inline(always)]
            fn iterate(self) -> impl Iterator<Item = T> {
                (0..self.len()).map(#[inline(always)] move |at| self.__at(at).get())
            }
        }
    )*};
}
views! {
    [] View<T>;
    [] Shared<T>;
    [] Scratch<T>;
    [const N: usize] SubView<T, N, 1>;
    [const N: usize] SubViewMut<T, N, 1>;
}

impl<const N: usize> Iterable for Shape<N> {
    type Item = Coord<N>;

    #[inline(always)]
    fn iterate(self) -> impl Iterator<Item = Coord<N>> {
        Part::whole(self).into_iter().map(Coord::new)
    }

    #[inline(always)]
    fn is_parallel_to(self, other: Self) -> bool {
        (0..N).all(|axis| {
            (self.start()[axis] == other.start()[axis])
                & (self.extents()[axis] == other.extents()[axis])
        })
    }
}

impl<P: super::point::Visited<N>, const N: usize> Iterable for Points<P, N> {
    type Item = P;

    #[inline(always)]
    fn iterate(self) -> impl Iterator<Item = P> {
        let shape = self.shape;
        self.part.into_iter().map(move |coords| P::in_partition(coords, shape))
    }
}

#[inline(always)]
pub fn iterate<I: Iterable>(iterable: I) -> impl Iterator<Item = I::Item> {
    iterable.iterate()
}

/// Gives with each index whether `reaches` has accepted the end of them all.
#[inline(always)]
pub fn iterate_covered<T: Integer>(
    span: Span<T>,
    reaches: impl FnOnce(usize) -> bool,
) -> impl Iterator<Item = (T, bool)> {
    let is_covered = (span.start >= T::ZERO) & reaches(span.end.__cast());
    span.iterate().map(move |index| (index, is_covered))
}

impl<T> Sealed for Span<T> {}

impl<T> Axis for Span<T>
where
    Range<T>: Axis,
{
    #[inline(always)]
    fn start_and_extent(self) -> (i64, usize) {
        (self.start..self.end).start_and_extent()
    }
}

// SAFETY: it has neither `Drop` nor `Deref`.
unsafe impl<const N: usize> Value for Shape<N> {
    fn __type() -> Type {
        Type::Shape(N)
    }
}
