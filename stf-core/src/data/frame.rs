//! The index spaces from which regions are cut: an array's own, or one that `reshape` lays over a
//! stretch of its memory.

use std::fmt;
use std::ops::Range;

use super::cut::Span;
use super::{Datum, Layout};
use crate::hierarchy::MAX_RANK;

/// A rank and its extents, which are padded with 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Form {
    pub rank: usize,
    pub extents: [usize; MAX_RANK],
}

impl Form {
    pub fn new(axes: &[usize]) -> Self {
        let extents = std::array::from_fn(|axis| axes.get(axis).copied().unwrap_or(1));
        Self { rank: axes.len(), extents }
    }

    pub fn len(self) -> usize {
        self.extents.into_iter().fold(1, usize::saturating_mul)
    }
}

/// As in `4x6`, with nothing that a snapshot would have to quote.
impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes = Vec::from_iter(self.extents[..self.rank].iter().map(usize::to_string));
        f.write_str(&if axes.is_empty() { "scalar".to_owned() } else { axes.join("x") })
    }
}

/// A dense array inside the memory of a whole. A *position* counts elements from the start of that memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Frame {
    /// The position of its first element.
    pub start: usize,
    pub form: Form,
    pub layout: Layout,
}

impl Frame {
    pub fn of(whole: &Datum) -> Self {
        let form = Form { rank: whole.axes().len(), extents: whole.extents() };
        Self { start: 0, form, layout: whole.layout() }
    }

    pub fn row_major(start: usize, form: Form) -> Self {
        Self { start, form, layout: Layout::RowMajor }
    }

    pub fn positions(&self) -> Range<usize> {
        self.start..self.start + self.form.len()
    }

    pub fn strides(&self) -> [usize; MAX_RANK] {
        self.layout.strides(self.form.extents)
    }

    /// Each axis with its stride, from the slowest to the fastest.
    fn slowest_first(&self) -> [(usize, usize); MAX_RANK] {
        let strides = self.strides();
        std::array::from_fn(|at| {
            let axis = if self.layout == Layout::RowMajor { at } else { MAX_RANK - 1 - at };
            (axis, strides[axis])
        })
    }

    /// The smallest box that has all `positions`, of which there is at least one.
    pub fn hull(&self, positions: Range<usize>) -> [Span; MAX_RANK] {
        let mut spans = self.form.extents.map(Span::all);
        let (mut first, mut last) = (positions.start - self.start, positions.end - 1 - self.start);
        for (axis, stride) in self.slowest_first() {
            let (start, count) = (first / stride, last / stride - first / stride + 1);
            spans[axis] = Span { start, count, step: 1 };
            if count > 1 {
                break;
            }
            (first, last) = (first % stride, last % stride);
        }
        spans
    }

    /// The box that has those `positions` and no others, if there is one.
    pub fn exact_box(&self, positions: Range<usize>) -> Option<[Span; MAX_RANK]> {
        let len = positions.len();
        let spans = (len > 0).then(|| self.hull(positions))?;
        (spans.iter().map(|span| span.count).product::<usize>() == len).then_some(spans)
    }

    /// How many elements of `spans`, which are not empty, come before `position`.
    pub fn count_before(&self, spans: &[Span; MAX_RANK], position: usize) -> usize {
        let (mut rest, mut before) = (position.saturating_sub(self.start), 0);
        let mut for_each_index: usize = spans.iter().map(|span| span.count).product();
        for (axis, stride) in self.slowest_first() {
            let (Span { start, count, step }, index) = (spans[axis], rest / stride);
            let passed = index.saturating_sub(start).div_ceil(step).min(count);
            for_each_index /= count;
            before += passed * for_each_index;
            if passed == count || start + passed * step != index {
                break;
            }
            rest %= stride;
        }
        before
    }
}
