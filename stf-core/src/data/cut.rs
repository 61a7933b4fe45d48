//! Which elements of a whole array a region holds, and in what order.

use std::array;
use std::ops::Range;

use super::frame::{Form, Frame};
use super::{Layout, Route, Stride};
use crate::hierarchy::MAX_RANK;

/// Evenly spaced indices along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Span {
    pub start: usize,
    pub count: usize,
    pub step: usize,
}

impl Span {
    pub fn all(count: usize) -> Self {
        Self { start: 0, count, step: 1 }
    }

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

/// A box of a frame. Methods that make a cut take the `whole`'s own frame, and use that if they can,
/// so that an ordinary slice has one cut however it is arrived at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cut {
    frame: Frame,
    /// For each axis of the frame.
    spans: [Span; MAX_RANK],
    /// For each axis of the box, that of the frame.
    axes: [u8; MAX_RANK],
    pub layout: Layout,
    /// The region's form, if it is a reshape of a box that is not contiguous. It is then row-major.
    reshaped: Option<Form>,
}

impl Cut {
    pub fn all(frame: Frame) -> Self {
        let spans = frame.form.extents.map(Span::all);
        Self { frame, spans, axes: [0, 1, 2, 3], layout: frame.layout, reshaped: None }
    }

    pub fn form(&self) -> Form {
        self.reshaped.unwrap_or_else(|| self.box_form())
    }

    fn box_form(&self) -> Form {
        let extents = self.axes.map(|axis| self.spans[usize::from(axis)].count);
        Form { extents, ..self.frame.form }
    }

    fn is_empty(&self) -> bool {
        self.spans.iter().any(|span| span.count == 0)
    }

    /// The box, in row-major order.
    fn row_major_box(&self) -> Self {
        Self { layout: Layout::RowMajor, reshaped: None, ..*self }
    }

    /// Keeps `kept` of the box's own indices along `axis`.
    pub fn narrow(&mut self, axis: usize, kept: Span) {
        let span = &mut self.spans[usize::from(self.axes[axis])];
        *span = Span {
            start: if kept.count > 0 { span.start + kept.start * span.step } else { 0 },
            count: kept.count,
            step: if kept.count > 1 { span.step * kept.step } else { 1 },
        };
    }

    pub fn transpose(&mut self) {
        self.axes[..self.frame.form.rank].reverse();
    }

    /// What `change` makes of the region. A reshape of a box that is not contiguous has only the
    /// regions that are boxes of that one.
    pub fn changed(&self, whole: &Frame, change: impl FnOnce(&mut Self)) -> Option<Self> {
        let Some(form) = self.reshaped else {
            let mut cut = *self;
            change(&mut cut);
            return Some(cut.simplified(whole));
        };
        let mut inner = Self::all(Frame::row_major(0, form));
        change(&mut inner);
        self.part(whole, inner.row_major_run()?, inner.form())
    }

    /// The same elements in row-major order, in a `form` that has as many.
    pub fn reshape(&self, whole: &Frame, form: Form) -> Self {
        self.part(whole, 0..form.len(), form).expect("all of a box is a box")
    }

    /// Those `elements` of the region, counted in row-major order, as a row-major array of that `form`.
    fn part(&self, whole: &Frame, elements: Range<usize>, form: Form) -> Option<Self> {
        if form == self.form() {
            return Some(Self { layout: Layout::RowMajor, ..*self });
        }
        let framed = |start| Self::all(Frame::row_major(start, form)).simplified(whole);
        if elements.is_empty() {
            return Some(framed(0));
        }
        let mut cut = self.row_major_box();
        if let Some(run) = cut.run() {
            return Some(framed(run.start + elements.start));
        }
        let kept = Frame::row_major(0, cut.form()).exact_box(elements)?;
        kept.into_iter().enumerate().for_each(|(axis, kept)| cut.narrow(axis, kept));
        let reshaped = (form != cut.form()).then_some(form);
        Some(cut.run().map_or(Self { reshaped, ..cut }, |run| framed(run.start)))
    }

    /// The same region as a box of the `whole`'s own frame, if it is a contiguous one.
    fn simplified(self, whole: &Frame) -> Self {
        let plain = || Some(Self { spans: whole.exact_box(self.run()?)?, ..Self::all(*whole) });
        let is_alike = |plain: &Self| (plain.form(), plain.layout) == (self.form(), self.layout);
        (self.frame != *whole).then(plain).flatten().filter(is_alike).unwrap_or(self)
    }

    /// What is to `new` as this is to `old`, if it lies inside `old` and `new` has such a region.
    /// Those two have the same extents and layout, and `new` is cut from `whole`.
    pub fn moved(&self, old: &Self, new: &Self, whole: &Frame) -> Option<Self> {
        if self == old {
            return Some(*new);
        }
        if self.frame != old.frame {
            return old.contains(self).then(|| self.moved_across_frames(old, new, whole))?;
        }
        let inner = self.within(old)?;
        if old.reshaped.is_some() {
            return new.part(whole, inner.row_major_run()?, self.form());
        }
        let moved = new.changed(whole, |cut| {
            inner.spans.into_iter().enumerate().for_each(|(axis, kept)| cut.narrow(axis, kept));
            cut.axes = inner.axes.map(|axis| cut.axes[usize::from(axis)]);
            cut.layout = inner.layout;
        })?;
        Some(self.reshaped.map_or(moved, |form| moved.reshape(whole, form)))
    }

    /// The box, in the indices of the box of `outer`, if that has them all. Both have one frame.
    fn within(&self, outer: &Self) -> Option<Self> {
        let mut inner = Self::all(Frame::row_major(0, outer.box_form()));
        for (axis, theirs) in outer.axes.map(usize::from).into_iter().enumerate() {
            inner.narrow(axis, self.spans[theirs].within(outer.spans[theirs])?);
        }
        let own_axis = |axis| outer.axes.iter().position(|&it| it == axis).unwrap_or(0) as u8;
        Some(Self { axes: self.axes.map(own_axis), layout: self.layout, ..inner })
    }

    /// Like `moved`, for a region that lies inside `old`, and has another frame.
    fn moved_across_frames(&self, old: &Self, new: &Self, whole: &Frame) -> Option<Self> {
        let own = self.frame.positions();
        if let (Some(from), Some(to)) = (old.run(), new.run())
            && (self.is_empty() || (from.start <= own.start && own.end <= from.end))
        {
            let start = own.start.saturating_sub(from.start) + to.start;
            return Some(Self { frame: Frame { start, ..self.frame }, ..*self }.simplified(whole));
        }
        let own = self.row_major_run()?;
        let first = if own.is_empty() { 0 } else { own.start - old.row_major_box().run()?.start };
        new.part(whole, first..first + own.len(), self.form())
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        if self.frame == other.frame {
            return self.spans.iter().zip(other.spans).all(|(own, other)| own.meets(other));
        }
        self.common_elements(other).any(|count| count > 0)
    }

    /// Whether it has every element of `other`.
    pub fn contains(&self, other: &Self) -> bool {
        self.common_elements(other).sum::<usize>() == other.form().len()
    }

    /// How many elements both have, for each run of the one that has fewer runs.
    fn common_elements(&self, other: &Self) -> impl Iterator<Item = usize> {
        let in_memory_order = |cut: &Self| Self { spans: cut.spans, ..Self::all(cut.frame) };
        let [own, others] = [self, other].map(|cut| in_memory_order(cut).route(1));
        let (route, &Self { frame, spans, .. }) =
            if own.runs().len() <= others.runs().len() { (own, other) } else { (others, self) };
        let width = route.width;
        route.runs().map(move |[start, _]| {
            frame.count_before(&spans, start + width) - frame.count_before(&spans, start)
        })
    }

    /// A box of the `whole`'s own frame that has all its elements.
    pub fn bounds(&self, whole: &Frame) -> [Span; MAX_RANK] {
        if self.frame == *whole {
            return self.spans;
        }
        if self.is_empty() {
            return [Span::all(0); MAX_RANK];
        }
        whole.hull(self.position(|span| span.start)..self.position(|span| span.end() - 1) + 1)
    }

    /// The position of the element that has that `index` along each axis of the frame.
    fn position(&self, index: impl Fn(Span) -> usize) -> usize {
        let offsets = self.spans.iter().zip(self.frame.strides());
        self.frame.start + offsets.map(|(&span, stride)| index(span) * stride).sum::<usize>()
    }

    /// Its positions in the whole, if its elements follow one another there as they do in its layout.
    pub fn run(&self) -> Option<Range<usize>> {
        let route = self.route(1);
        route.is_contiguous().then(|| route.starts[0]..route.starts[0] + route.width)
    }

    fn row_major_run(&self) -> Option<Range<usize>> {
        self.run().filter(|_| self.layout == Layout::RowMajor)
    }

    /// From the memory of the whole to that of the region, for elements of that many `bytes`.
    pub fn route(&self, bytes: usize) -> Route {
        if self.is_empty() {
            return Route::new([0; 2], 0, []);
        }
        let (from, to) = (self.frame.strides(), self.layout.strides(self.box_form().extents));
        let loops: [_; MAX_RANK] = array::from_fn(|axis| {
            let theirs = usize::from(self.axes[axis]);
            let Span { count, step, .. } = self.spans[theirs];
            Stride { count, steps: [step * from[theirs] * bytes, to[axis] * bytes] }
        });
        Route::new([self.position(|span| span.start) * bytes, 0], bytes, loops)
    }

    /// As in `[0..4][1..8-by-2].transposed` or `[8..20].as-3x4`, with nothing that a snapshot would
    /// have to quote.
    pub fn suffix(&self, whole: &Frame) -> String {
        let (all, mut name) = (Self::all(self.frame), String::new());
        if self.frame != *whole {
            let Range { start, end } = self.frame.positions();
            if (start..end) != whole.positions() {
                name += if whole.form.rank == 1 { "" } else { ".flat" };
                name += &format!("[{start}..{end}]");
            }
            name += &format!(".as-{}", self.frame.form);
        }
        for span in self.spans[..self.frame.form.rank].iter().filter(|_| self.spans != all.spans) {
            let step = if span.step > 1 { format!("-by-{}", span.step) } else { String::new() };
            name += &format!("[{}..{}{step}]", span.start, span.end());
        }
        if self.axes != all.axes {
            name += ".transposed";
        }
        match self.reshaped {
            Some(form) => name += &format!(".as-{form}"),
            None if self.layout != all.layout => name += &format!(".{}", self.layout),
            None => {}
        }
        name
    }
}
