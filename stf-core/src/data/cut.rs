//! Which elements of a whole array a region holds, and in what order.

use std::array;

use super::{Datum, Layout, Route, Stride};
use crate::hierarchy::MAX_RANK;

/// Evenly spaced indices along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Span {
    pub start: usize,
    pub count: usize,
    pub step: usize,
}

impl Span {
    /// One past its last index.
    pub fn end(self) -> usize {
        self.start + self.count.checked_sub(1).map_or(0, |steps| steps * self.step + 1)
    }

    /// Its indices, counted along `outer`, if that has them all.
    fn within(self, outer: Self) -> Option<Self> {
        if self.count == 0 {
            return Some(self);
        }
        let offset = self.start.checked_sub(outer.start)?;
        let is_inside = offset.is_multiple_of(outer.step)
            && (self.count == 1 || self.step.is_multiple_of(outer.step))
            && self.end() <= outer.end();
        is_inside.then_some(Self {
            start: offset / outer.step,
            step: self.step / outer.step,
            ..self
        })
    }

    fn meets(self, other: Self) -> bool {
        let (short, long) = if self.count < other.count { (self, other) } else { (other, self) };
        let first = long.start.saturating_sub(short.start).div_ceil(short.step);
        // Remainders repeat after `long.step` turns.
        let indices = (first..short.count).take(long.step).map(|at| short.start + at * short.step);
        indices.take_while(|&at| at < long.end()).any(|at| (at - long.start) % long.step == 0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cut {
    /// For each axis of the whole.
    pub spans: [Span; MAX_RANK],
    /// For each axis of the region, that of the whole.
    pub axes: [u8; MAX_RANK],
    pub layout: Layout,
}

impl Cut {
    pub fn whole(datum: &Datum) -> Self {
        let spans = datum.extents().map(|count| Span { start: 0, count, step: 1 });
        Self { spans, axes: [0, 1, 2, 3], layout: datum.layout() }
    }

    pub fn extents(&self) -> [usize; MAX_RANK] {
        self.axes.map(|axis| self.spans[usize::from(axis)].count)
    }

    /// Keeps `kept` of the region's own indices along `axis`.
    pub fn narrow(&mut self, axis: usize, kept: Span) {
        let span = &mut self.spans[usize::from(self.axes[axis])];
        *span = Span {
            start: if kept.count > 0 { span.start + kept.start * span.step } else { 0 },
            count: kept.count,
            step: if kept.count > 1 { span.step * kept.step } else { 1 },
        };
    }

    pub fn transpose(&mut self, rank: usize) {
        self.axes[..rank].reverse();
    }

    /// What is to `new` as this is to `old`, if it lies inside `old`. Those two have the same extents.
    pub fn moved(&self, old: &Self, new: &Self) -> Option<Self> {
        let mut moved = *new;
        for (axis, &theirs) in old.axes.iter().enumerate() {
            let theirs = usize::from(theirs);
            moved.narrow(axis, self.spans[theirs].within(old.spans[theirs])?);
        }
        let moved_axis =
            |own| old.axes.iter().position(|&it| it == own).map_or(own, |at| new.axes[at]);
        Some(Self { axes: self.axes.map(moved_axis), layout: self.layout, ..moved })
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.spans.iter().zip(other.spans).all(|(own, other)| own.meets(other))
    }

    /// From the memory of `whole` to that of the region.
    pub fn route(&self, whole: &Datum) -> Route {
        let bytes = whole.element_bytes();
        if self.extents().contains(&0) {
            return Route::new([0; 2], 0, []);
        }
        let from: [_; MAX_RANK] = whole.layout().strides(whole.extents());
        let to = self.layout.strides(self.extents());
        let start: usize = self.spans.iter().zip(from).map(|(span, from)| span.start * from).sum();
        let loops: [_; MAX_RANK] = array::from_fn(|axis| {
            let theirs = usize::from(self.axes[axis]);
            let Span { count, step, .. } = self.spans[theirs];
            Stride { count, steps: [step * from[theirs] * bytes, to[axis] * bytes] }
        });
        Route::new([start * bytes, 0], bytes, loops)
    }

    /// As in `[0..4][1..8-by-2].transposed`, with nothing that a snapshot would have to quote.
    pub fn suffix(&self, whole: &Datum) -> String {
        let (all, mut name) = (Self::whole(whole), String::new());
        for span in self.spans[..whole.axes().len()].iter().filter(|_| self.spans != all.spans) {
            let step = if span.step > 1 { format!("-by-{}", span.step) } else { String::new() };
            name += &format!("[{}..{}{step}]", span.start, span.end());
        }
        if self.axes != all.axes {
            name += ".transposed";
        }
        if self.layout != all.layout {
            name += &format!(".{}", self.layout);
        }
        name
    }
}
