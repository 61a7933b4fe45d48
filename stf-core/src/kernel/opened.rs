//! The arguments of a running task, as the CPU's loops are told of them.

use std::slice;

use smallvec::SmallVec;

use super::simd::{Sources, Starts};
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
    pub(super) fn add_value(&mut self, bytes: &'a [u8]) {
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
