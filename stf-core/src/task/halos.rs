//! The halos that a `parallel_for` needs, going by its footprints, and which of its points need none.

use std::ops::Range;

use smallvec::SmallVec;

use super::{KernelCall, PointBox};
use crate::data::{Access, Mode};
use crate::hierarchy::Band;
use crate::ir::Offsets;
use crate::kernel::Indexing;

/// The operations of an inside that are taken to last longer on a GPU than two more launches do.
pub(crate) const GPU_INSIDE_COST: usize = 1 << 22;

/// The analysis gives no cost for a loop of unknown length, so a point counts as at most this.
const MAX_POINT_COST: usize = 1 << 10;

/// How far the points of one `parallel_for` read along the axis that is dealt out.
pub(crate) struct InferredHalos {
    axis: usize,
    /// For each access. Only a `View` has one, and only if it reads much less than all of the axis.
    each: SmallVec<[Option<InferredHalo>; 8]>,
    /// Whether some point may fail, also by reading past a declared halo.
    pub may_fail: bool,
    /// The operations of one point, if the points can run in slabs and write the same bits.
    point_cost: Option<usize>,
}

#[derive(Clone, Copy)]
pub(crate) struct InferredHalo {
    offsets: Offsets,
    /// That of the array, along the axis that is dealt out.
    pub extent: usize,
}

/// The points of one device or rank, cut across the axis that is dealt out.
pub(crate) struct Slabs {
    /// The points that read no halo.
    pub inside: PointBox,
    /// The points before and after those, if there are any.
    pub edges: SmallVec<[PointBox; 2]>,
}

impl InferredHalo {
    pub fn width(self) -> usize {
        self.offsets.reach() as usize
    }

    /// Whether the halo at one end of the axis lies at the other.
    pub fn wraps(self) -> bool {
        self.offsets.wraps
    }

    /// The elements that the points of `part` read.
    pub fn around(self, part: Band) -> Band {
        match self.wraps() {
            true => part.within_ring(self.extent, self.width()),
            false => part.within(self.extent, self.width()),
        }
    }

    /// The coordinates of the points that read no elements outside `part`, which is one run.
    fn inside(self, part: Band) -> Range<i64> {
        let Band { start, len, .. } = part.within(self.extent, 0);
        let (end, Offsets { low, high, wraps }) = (start + len as i64, self.offsets);
        let first = if start > 0 || wraps { start.saturating_sub(low) } else { i64::MIN };
        let is_last = end == self.extent as i64 && !wraps;
        first..if is_last { i64::MAX } else { end.saturating_sub(high) }
    }
}

impl InferredHalos {
    /// For all `points` of the task, so that every rank finds the same. It is `None` if no argument is
    /// a `View`.
    pub fn new(
        call: &KernelCall<'_>,
        points: &PointBox,
        accesses: &[Access],
        axis: usize,
    ) -> Option<Self> {
        call.indexing.iter().any(|it| it.is_view()).then_some(())?;
        let footprints = (points.len() > 0).then(|| call.footprints(points, accesses));
        let mut may_fail = footprints.as_ref().is_some_and(|it| it.may_fail);
        let infer = |(at, (access, indexing)): (usize, (Access, Indexing))| {
            let extent = *access.datum.axes().get(axis).filter(|_| indexing.is_view())?;
            let offsets = footprints.as_ref().map_or(Offsets::default(), |it| it.each[at][axis]);
            may_fail |= indexing.halo().is_some_and(|width| offsets.reach() > width as u64);
            // A wider halo is all of the axis for a point in the middle, as an unbounded footprint is.
            (offsets.reach() < extent as u64 / 2).then_some(InferredHalo { offsets, extent })
        };
        let each = call.indexed(accesses).enumerate().map(infer).collect();
        // A reduction or a `Shared` would see the points in another order.
        let is_per_point = |(Access { datum, mode }, indexing): (Access, Indexing)| {
            let is_own = matches!(indexing, Indexing::OwnPoints | Indexing::OwnRows);
            !mode.writes() || datum.is_token() || (is_own && mode != Mode::Commute)
        };
        let cost = call.def.analysis.cost.clamp(1, MAX_POINT_COST);
        let point_cost = call.indexed(accesses).all(is_per_point).then_some(cost);
        Some(Self { axis, each, may_fail, point_cost })
    }

    pub fn of(&self, access: usize) -> Option<InferredHalo> {
        self.each[access]
    }

    /// Cuts the `own` points of the device or rank that has `part` of the axis, and halos of the accesses
    /// `with_halos`. It is `None` unless the inside is most of the points, and has at least `least_cost`
    /// operations.
    pub fn slabs(
        &self,
        own: &PointBox,
        part: Band,
        with_halos: impl IntoIterator<Item = usize>,
        least_cost: usize,
    ) -> Option<Slabs> {
        let (axis, cost) = (self.axis, self.point_cost.filter(|_| part.period == 0)?);
        let all = own.start[axis]..own.start[axis] + own.extents[axis] as i64;
        let inside = with_halos.into_iter().try_fold(all.clone(), |so_far, access| {
            let inside = self.of(access)?.inside(part);
            Some(so_far.start.max(inside.start)..so_far.end.min(inside.end))
        });
        let inside = inside.filter(|it| !it.is_empty() && *it != all)?;
        let slab = |along: Range<i64>| {
            let mut slab = *own;
            (slab.start[axis], slab.extents[axis]) =
                (along.start, (along.end - along.start) as usize);
            slab
        };
        let edges = [all.start..inside.start, inside.end..all.end];
        let edges = edges.into_iter().filter(|it| !it.is_empty()).map(slab).collect();
        let inside = slab(inside);
        (inside.len() > own.len() / 2 && inside.len().saturating_mul(cost) >= least_cost)
            .then_some(Slabs { inside, edges })
    }
}
