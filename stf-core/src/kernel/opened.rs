//! The arguments of a running task, as the CPU's loops are told of them.

use std::{ptr, slice};

use smallvec::SmallVec;

use super::simd::{Sources, Starts};
use crate::data::Element;
use crate::hierarchy::MAX_RANK;
use crate::ir::Argument;

/// The leaves of a kernel's parameters, in order.
#[derive(Default)]
pub struct OpenedLeaves<'a> {
    pub(crate) arguments: SmallVec<[Argument<'a>; 32]>,
    pub(crate) sources: Sources<'a>,
    source_count: usize,
    pub(crate) has_boundaries: bool,
    /// Whether this rank holds only a band of some array.
    pub(crate) has_bands: bool,
}

impl<'a> OpenedLeaves<'a> {
    pub(super) fn add_value<T: Element>(&mut self, value: &'a T) {
        // SAFETY: these are its own bytes, and may be uninitialised.
        let bytes =
            unsafe { std::slice::from_raw_parts(std::ptr::from_ref(value).cast(), size_of::<T>()) };
        self.arguments.push(Argument::Value(bytes));
    }

    /// A view whose window is `low..low + len`. Axes that `low` leaves out start at 0.
    pub(super) fn add_view(&mut self, extents: &'a [usize], low: &[usize], len: &[usize]) {
        let [low, len] = [low, len].map(|axes| -> [usize; MAX_RANK] {
            std::array::from_fn(|axis| axes.get(axis).copied().unwrap_or(0))
        });
        self.arguments.push(Argument::View { extents, low, len });
    }

    pub(super) fn add_other(&mut self) {
        self.arguments.push(Argument::Other);
    }

    /// # Safety
    ///
    /// `start` is not null, and has that many `bytes`, which nothing writes during `'a`.
    pub(super) unsafe fn add_source(&mut self, start: *const u8, bytes: usize) {
        if let Some(source) = self.sources.get_mut(self.source_count) {
            // SAFETY: the caller's contract.
            *source = unsafe { slice::from_raw_parts(start.cast(), bytes) };
            self.source_count += 1;
        }
    }
}

/// Consecutive elements of an array, and where in memory they are.
#[derive(Clone, Copy)]
pub(crate) struct ElementRange {
    /// It is not null.
    pub start: *mut u8,
    /// How many elements of the array come before them.
    pub skipped: usize,
    pub len: usize,
}

/// Where the views of a kernel find their elements during one strip.
pub struct Relocation<'a> {
    /// For each view of any kind. Those that it lacks have no element in memory.
    ranges: slice::Iter<'a, ElementRange>,
    pub(crate) sources: Sources<'a>,
    source_count: usize,
}

impl<'a> Relocation<'a> {
    /// # Safety
    ///
    /// Each range is in memory, and nothing writes that of a `View` during `'a`.
    #[inline(always)]
    pub(crate) unsafe fn new(ranges: &'a [ElementRange]) -> Self {
        Self { ranges: ranges.iter(), sources: Sources::default(), source_count: 0 }
    }

    #[inline(always)]
    pub(super) fn take(&mut self) -> ElementRange {
        self.ranges.next().copied().unwrap_or(ElementRange {
            start: ptr::dangling_mut(),
            skipped: 0,
            len: 0,
        })
    }

    /// For a `View` whose elements have that many `bytes`.
    #[inline(always)]
    pub(super) fn take_source(&mut self, bytes: usize) -> ElementRange {
        let range = self.take();
        if let Some(source) = self.sources.get_mut(self.source_count) {
            // SAFETY: the contract of `new`.
            *source = unsafe { slice::from_raw_parts(range.start.cast(), range.len * bytes) };
            self.source_count += 1;
        }
        range
    }
}

/// What one copy of a kernel's loop may take for granted.
pub struct Assumptions {
    starts: Starts,
    taken: usize,
    pub(super) indices: Indices,
}

/// What is known of the indices into views.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Indices {
    /// All are inside their windows.
    Proven,
    /// No view has a boundary, so one outside is an error.
    WithoutBoundaries,
    /// Nor has any a halo or a band, so each window is the whole array.
    OfWholeArrays,
    Any,
}

impl Assumptions {
    /// `starts` are those of the sources that `Binding::describe` has given.
    #[inline(always)]
    pub(crate) fn new(starts: Starts, indices: Indices) -> Self {
        Self { starts, taken: 0, indices }
    }

    /// That of the next `View`, if it is among the sources.
    #[inline(always)]
    pub(super) fn take_start(&mut self) -> Option<*const u8> {
        self.taken += 1;
        self.starts.get(self.taken - 1).copied()
    }
}
