//! What is left of a shape after partitioning, and the walk over its points.

use std::array;

use super::partitioner::Rule;
use super::{MAX_LEVELS, Partitioner, Shape};

/// One of the parts into which a [`Partitioner`](crate::Partitioner) splits a shape.
///
/// Iterating over a part gives the coordinates of its points, in row-major order.
#[derive(Clone, Copy, Debug)]
pub struct Part<const N: usize> {
    axes: [AxisPart; N],
    /// A rank-0 shape has one point and no axis to empty.
    vacant: bool,
}

/// Maps `0..count` to coordinates: `offset + j * step`, then each tiling, then `+ origin`.
///
/// The arithmetic wraps. A product overflows only where it is multiplied by zero or the part is
/// empty, because every true position is below the shape's extent.
#[derive(Clone, Copy, Debug)]
struct AxisPart {
    origin: i64,
    count: usize,
    offset: usize,
    step: usize,
    /// The latest split first.
    tilings: [Option<Tiling>; MAX_LEVELS],
}

/// A tiled split, with the linear map that was in force before it.
#[derive(Clone, Copy, Debug)]
struct Tiling {
    tile: std::num::NonZeroUsize,
    period: usize,
    offset: usize,
    step: usize,
}

/// How many of `0..count` are `index` modulo `parts`.
#[inline]
fn dealt(count: usize, index: usize, parts: usize) -> usize {
    count.saturating_sub(index).div_ceil(parts)
}

impl AxisPart {
    #[inline]
    fn skip(&mut self, points: usize) {
        self.offset = self.offset.wrapping_add(points.wrapping_mul(self.step));
    }

    #[inline]
    fn keep_blocked(&mut self, first: usize, kept: usize, parts: usize) {
        let chunk = self.count.div_ceil(parts);
        let before = chunk.saturating_mul(first).min(self.count);
        self.skip(before);
        self.count = chunk.saturating_mul(kept).min(self.count - before);
    }

    #[inline]
    fn split(&mut self, rule: Rule, index: usize, parts: usize) {
        match rule {
            Rule::Blocked => self.keep_blocked(index, 1, parts),
            Rule::Cyclic => {
                self.skip(index);
                self.step = self.step.wrapping_mul(parts);
                self.count = dealt(self.count, index, parts);
            }
            Rule::Tiled(tile) => {
                let (whole, rest) = (self.count / tile, self.count % tile);
                let ragged = if whole % parts == index { rest } else { 0 };
                self.count = dealt(whole, index, parts) * tile + ragged;
                self.skip(index.wrapping_mul(tile));
                self.tilings.rotate_right(1);
                self.tilings[0] = tile.try_into().ok().map(|nonzero| Tiling {
                    tile: nonzero,
                    period: tile.wrapping_mul(parts),
                    offset: self.offset,
                    step: self.step,
                });
                (self.offset, self.step) = (0, 1);
            }
        }
    }

    #[inline(always)]
    fn coordinate(&self, local: usize) -> i64 {
        let mut at = self.offset.wrapping_add(local.wrapping_mul(self.step));
        if self.tilings[0].is_some() {
            at = untile(at, self.tilings);
        }
        self.origin.wrapping_add(at as i64)
    }
}

#[inline]
fn untile(position: usize, tilings: [Option<Tiling>; MAX_LEVELS]) -> usize {
    tilings.into_iter().flatten().fold(position, |at, tiling| {
        let spread = (at / tiling.tile).wrapping_mul(tiling.period).wrapping_add(at % tiling.tile);
        tiling.offset.wrapping_add(spread.wrapping_mul(tiling.step))
    })
}

impl<const N: usize> Part<N> {
    /// The number of points, or `usize::MAX` if there are more.
    pub fn len(&self) -> usize {
        self.axes.iter().fold(usize::from(!self.vacant), |len, axis| len.saturating_mul(axis.count))
    }

    /// Whether the part has no points.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.vacant || self.axes.iter().any(|axis| axis.count == 0)
    }

    #[inline]
    pub(crate) fn whole(shape: Shape<N>) -> Self {
        let axes = array::from_fn(|axis| AxisPart {
            origin: shape.start()[axis],
            count: shape.extents()[axis],
            offset: 0,
            step: 1,
            tilings: [None; MAX_LEVELS],
        });
        Self { axes, vacant: false }
    }

    /// The first point of each row and their length, if rows are contiguous.
    pub(super) fn rows(mut self) -> Option<(Self, usize)> {
        let last = self.axes.last_mut().filter(|it| it.step == 1 && it.tilings[0].is_none())?;
        let length = last.count;
        last.count = length.min(1);
        Some((self, length))
    }

    /// Keeps `kept` blocked parts in a row, from `first` of `parts`.
    #[inline]
    pub(super) fn keep_blocked(&mut self, first: usize, kept: usize, parts: usize) {
        match self.axes.first_mut() {
            Some(slowest) => slowest.keep_blocked(first, kept, parts),
            None => self.vacant |= first != 0,
        }
    }

    /// Keeps part `index` of `parts`. The partitioner has been checked against the rank, and no
    /// axis is tiled more than `MAX_LEVELS` times.
    #[inline]
    pub(super) fn split(&mut self, partitioner: Partitioner, index: usize, parts: usize) {
        if N == 0 {
            self.vacant |= index != 0;
        } else if parts > 1 {
            self.axes[partitioner.axis_for(N)].split(partitioner.rule, index, parts);
        }
    }
}

impl<const N: usize> IntoIterator for Part<N> {
    type Item = [i64; N];
    type IntoIter = PartIter<N>;

    #[inline(always)]
    fn into_iter(self) -> PartIter<N> {
        let slowest = self.axes.first().map_or(1, |axis| axis.count);
        let end = if self.is_empty() { 0 } else { slowest };
        PartIter { axes: self.axes, next: [0; N], end }
    }
}

/// An iterator over the coordinates of the points of a [`Part`] or a [`Shape`].
#[derive(Clone, Debug)]
pub struct PartIter<const N: usize> {
    axes: [AxisPart; N],
    next: [usize; N],
    /// Where the slowest axis stops; at rank 0, the points left.
    end: usize,
}

impl<const N: usize> Iterator for PartIter<N> {
    type Item = [i64; N];

    #[inline(always)]
    fn next(&mut self) -> Option<[i64; N]> {
        if self.next.first().unwrap_or(&0) >= &self.end {
            return None;
        }
        let point = array::from_fn(|axis| self.axes[axis].coordinate(self.next[axis]));
        if N == 0 {
            self.end = 0;
        }
        for axis in (0..N).rev() {
            self.next[axis] += 1;
            if axis == 0 || self.next[axis] < self.axes[axis].count {
                break;
            }
            self.next[axis] = 0;
        }
        Some(point)
    }
}
