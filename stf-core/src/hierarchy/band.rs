//! What one of several devices gets of an axis.

use std::ops::Range;

use super::{Geometry, Partitioner, Rule, Shape};
use crate::error::Result;

/// The coordinates along `axis` in runs of `len`: one that begins at `start`, and unless `period` is
/// 0 another after each period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Band {
    pub axis: usize,
    pub start: i64,
    pub len: usize,
    pub period: usize,
}

impl Band {
    pub fn single(axis: usize, run: Range<usize>) -> Self {
        Self { axis, start: run.start as i64, len: run.len(), period: 0 }
    }

    /// How many of its coordinates are below `end`.
    pub fn below(self, end: i64) -> usize {
        let distance = if end > self.start { end.abs_diff(self.start) as usize } else { 0 };
        match self.period {
            0 => distance.min(self.len),
            period => distance / period * self.len + (distance % period).min(self.len),
        }
    }

    /// Its coordinates and those within `halo` of them, as far as they are in `0..extent`. If that
    /// leaves several runs, the first is the first to reach 0, and it and the last may jut out.
    pub fn within(self, extent: usize, halo: usize) -> Self {
        let (period, end, halo) = (self.period as i128, extent as i128, halo as i128);
        let (mut start, len) = (i128::from(self.start) - halo, self.len as i128 + 2 * halo);
        if period > 0 {
            if len >= period {
                return Self::single(self.axis, 0..extent);
            }
            start = (start + len - 1).rem_euclid(period) + 1 - len;
            if start + period < end {
                return Self { start: start as i64, len: len as usize, ..self };
            }
        }
        Self::single(self.axis, start.clamp(0, end) as usize..(start + len).clamp(0, end) as usize)
    }

    /// As `within`, for an axis that goes on from each end at the other.
    pub fn within_ring(self, extent: usize, halo: usize) -> Self {
        let own = self.within(extent, 0);
        match self.period {
            0 if own.len == 0 => own,
            0 => Self { period: extent, ..own }.within(extent, halo),
            period if extent.is_multiple_of(period) => self.within(extent, halo),
            _ => Self::single(self.axis, 0..extent),
        }
    }

    /// For what `within` has returned: the number of runs.
    pub fn count(self, extent: usize) -> usize {
        match self.period {
            0 => 1,
            period => extent.saturating_add_signed(-self.start as isize).div_ceil(period),
        }
    }

    /// For what `within` has returned: the runs, cut to `0..extent`.
    pub fn runs(self, extent: usize) -> impl Iterator<Item = Range<usize>> {
        (0..self.count(extent)).map(move |run| {
            let start = self.start + (run * self.period) as i64;
            start.max(0) as usize..extent.min(self.len.saturating_add_signed(start as isize))
        })
    }
}

/// An axis, dealt out among devices.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    /// Each further part is one run further on.
    first: Band,
    pub parts: usize,
}

impl Split {
    /// `shape` is representable. Devices that would get nothing are left out.
    pub fn new<const N: usize>(rule: Partitioner, shape: Shape<N>, devices: usize) -> Result<Self> {
        rule.check_tile()?;
        rule.check_axis(N)?;
        if N == 0 || shape.is_empty() {
            return Ok(Self { first: Band::single(0, 0..1), parts: 1 });
        }
        let axis = rule.axis_for(N);
        Ok(Self::among(rule.rule, (axis, shape.start()[axis], shape.extents()[axis]), devices, 1))
    }

    /// How `partition` deals out an array with those extents, if each device's part is a band.
    pub fn of_launch(geometry: &Geometry, extents: &[usize]) -> Option<Self> {
        let (outermost, rank) = (&geometry.levels[0], extents.len());
        let rule = outermost.spec.partitioner.unwrap_or(Partitioner::blocked());
        if geometry.devices < 2 || rank == 0 || extents.contains(&0) {
            return None;
        }
        rule.check_axis(rank).ok()?;
        let exactly = |a: usize, b: usize| (b > 0 && a.is_multiple_of(b)).then(|| a / b);
        let (mut width, share) = (outermost.width, geometry.blocks_per_device());
        let mut members = match geometry.levels.len() {
            1 => share * geometry.block_threads,
            _ => exactly(share, exactly(geometry.blocks, width)?)?,
        };
        let mut axis = rule.axis_for(rank);
        if rank > 1 && outermost.dims.len() == rank && rule.axis.is_none() {
            members = exactly(members, width / outermost.dims[0])?;
            (axis, width) = (0, (geometry.levels.len() > 1).then_some(outermost.dims[0])?);
        }
        if rule.rule != Rule::Blocked {
            exactly(width, members)?;
        }
        let split = Self::among(rule.rule, (axis, 0, extents[axis]), width, members);
        Some(Self { parts: geometry.devices, ..split })
    }

    /// The rule deals among `width` members, and each device has that many `members` in a row.
    fn among(rule: Rule, span: (usize, i64, usize), width: usize, members: usize) -> Self {
        let (axis, start, extent) = span;
        let each = match rule {
            Rule::Blocked => extent.div_ceil(width),
            Rule::Cyclic => 1,
            Rule::Tiled(tile) => tile,
        };
        let (len, period) = (each.saturating_mul(members).min(extent), each.saturating_mul(width));
        let parts = extent.div_ceil(len).min(width.div_ceil(members));
        let period = if period < extent { period } else { 0 };
        Self { first: Band { axis, start, len, period }, parts }
    }

    pub fn axis(self) -> usize {
        self.first.axis
    }

    pub fn part(self, device: usize) -> Band {
        let distance = device.saturating_mul(self.first.len) as u64;
        Band { start: self.first.start.saturating_add_unsigned(distance), ..self.first }
    }

    /// The elements that `device` holds of an array that the task writes. Together they are all.
    pub fn owned(self, device: usize, extent: usize) -> Band {
        let band = self.part(device).within(extent, 0);
        if self.first.period == 0 && device + 1 == self.parts {
            return Band::single(band.axis, band.start as usize..extent);
        }
        band
    }

    /// The run of some part that holds `coordinate`, which is not before the first.
    pub fn run_at(self, coordinate: i64) -> Band {
        let runs = coordinate.abs_diff(self.first.start) as usize / self.first.len;
        Band { period: 0, ..self.part(runs) }
    }
}
