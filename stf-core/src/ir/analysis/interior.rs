//! The points of one task that need no bounds checks.

use smallvec::SmallVec;

use super::solver::{Solver, coordinates};
use super::{Analysis, Check};
use crate::hierarchy::MAX_RANK;

/// What a task has passed for one leaf of the kernel's parameters.
#[derive(Clone, Copy)]
pub(crate) enum Argument<'a> {
    Value(&'a [u8]),
    /// The task may use the indices `low..low + len` of each axis.
    View {
        extents: &'a [usize],
        low: [usize; MAX_RANK],
        len: [usize; MAX_RANK],
    },
    /// A value that has yet to be computed, or a leaf of another kind.
    Other,
}

/// The points of a task at which every index into a view is in bounds.
pub(crate) struct Interior {
    pub start: [i64; MAX_RANK],
    /// They are all 0 if there are no such points.
    pub extents: [usize; MAX_RANK],
    /// Whether each of the analysis's conditions holds, in the interior if there is one.
    holds: SmallVec<[bool; 64]>,
    /// Whether a check other than one of bounds may fail.
    pub may_fail: bool,
}

impl Interior {
    pub fn exists(&self) -> bool {
        !self.extents.contains(&0)
    }

    /// Whether the check is sure to pass.
    pub fn proves(&self, check: &Check) -> bool {
        check.conditions.iter().all(|&condition| self.holds[condition])
    }
}

impl Analysis {
    /// For a shape that is not empty. Axes past its last start at 0, and have an extent of 1.
    pub fn interior(
        &self,
        (start, extents): ([i64; MAX_RANK], [usize; MAX_RANK]),
        arguments: &[Argument<'_>],
    ) -> Interior {
        let (points, estimates) = (coordinates(start, extents), &mut SmallVec::new());
        let mut solver = Solver { points, widths: &[], may_shrink: true, arguments, estimates };
        solver.estimate_all(&self.terms);
        let holds: SmallVec<[bool; 64]> =
            self.conditions.iter().map(|&it| solver.meet(it)).collect();
        let has_failed = |is_dropped: bool| {
            let mut outcomes = self.conditions.iter().zip(&holds);
            outcomes.any(|(condition, &holds)| !holds && condition.is_dropped() == is_dropped)
        };
        let (exists, may_fail) = (!has_failed(true), has_failed(false));
        Interior {
            start: solver.points.map(|it| it.low as i64),
            extents: solver
                .points
                .map(|it| if exists { (it.high - it.low + 1) as usize } else { 0 }),
            holds,
            may_fail,
        }
    }
}
