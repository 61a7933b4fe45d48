//! Footprints: how far from itself each point of one task indexes each view.
//!
//! Plans and halos give a task only that much of an array, so this is part of memory safety.

use std::array;

use smallvec::{SmallVec, smallvec};

use super::interval::{IntegerType, Interval, Operator};
use super::solver::{Solver, coordinates};
use super::term::{Formula, Term, Terms};
use super::{Analysis, Argument, Condition};
use crate::hierarchy::MAX_RANK;

/// What a view makes of an index outside one of its axes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Beyond {
    Fails,
    Constant,
    Clamped,
    Mirrored,
    Periodic,
}

/// The least and the greatest of an element's index less the point's coordinate, along one axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Offsets {
    pub low: i64,
    pub high: i64,
    /// Whether they lead past an end of the axis, and then on from its other end.
    pub wraps: bool,
}

/// The elements of one array that a point may use. Axes that the point or the array lacks count as
/// having the coordinate 0.
pub(crate) type Footprint = [Offsets; MAX_RANK];

pub(crate) struct Footprints {
    pub each: SmallVec<[Footprint; 8]>,
    /// Whether some point may fail, as by an assertion or an index out of bounds.
    pub may_fail: bool,
}

impl Offsets {
    /// From points with `count` coordinates from `start` on, to anywhere on an axis of that `extent`.
    pub fn anywhere(start: i64, count: usize, extent: usize) -> Self {
        let along = Interval::new(start.into(), i128::from(start) + count as i128 - 1);
        Self::of(Interval::new(0, extent as i128 - 1).minus(along))
    }

    /// The farthest that they lead, in either direction.
    pub fn reach(self) -> u64 {
        self.low.unsigned_abs().max(self.high.unsigned_abs())
    }

    /// An end that saturates is farther than any array is long.
    fn of(Interval { low, high }: Interval) -> Self {
        let [low, high] =
            [low, high].map(|it| it.clamp((-i64::MAX).into(), i64::MAX.into()) as i64);
        Self { low, high, wraps: false }
    }
}

/// The indices into one axis of a view, before its boundary has changed any.
#[derive(Clone, Copy)]
struct Indices {
    values: Interval,
    offsets: Interval,
}

impl Indices {
    fn hull(self, other: Self) -> Self {
        Self { values: self.values.hull(other.values), offsets: self.offsets.hull(other.offsets) }
    }

    /// Where they lead, from points with the coordinates `along`.
    fn resolved(self, along: Interval, extent: usize, beyond: Beyond) -> Offsets {
        let (Self { values, offsets }, axis) = (self, Interval::new(0, extent as i128 - 1));
        let (anywhere, reach) = (axis.minus(along), offsets.high.max(-offsets.low));
        let offsets = match beyond {
            _ if axis.contains(values) => offsets,
            Beyond::Fails | Beyond::Constant => offsets,
            _ if !axis.contains(along) || reach >= extent as i128 => anywhere,
            Beyond::Clamped => offsets.hull(Interval::only(0)),
            Beyond::Mirrored => Interval::new(-reach, reach),
            Beyond::Periodic => return Offsets { wraps: true, ..Offsets::of(offsets) },
        };
        let [low, high] =
            [offsets.low, offsets.high].map(|it| it.clamp(anywhere.low, anywhere.high));
        Offsets::of(Interval { low, high })
    }
}

impl Analysis {
    /// The footprint of each leaf, from the indices that are checked; a point's own element is not
    /// among those. The shape is as for `interior`. `beyond` gives the boundary of a leaf's axis.
    pub fn footprints(
        &self,
        (start, extents): ([i64; MAX_RANK], [usize; MAX_RANK]),
        arguments: &[Argument<'_>],
        beyond: impl Fn(usize, usize) -> Beyond,
    ) -> Footprints {
        let (points, estimates) = (coordinates(start, extents), &mut SmallVec::new());
        let mut solver = Solver { points, widths: &[], may_shrink: false, arguments, estimates };
        solver.estimate_all(&self.terms);
        let distances: [_; MAX_RANK] = array::from_fn(|axis| distances(&solver, &self.terms, axis));
        let extent = |leaf: usize, axis: usize| match arguments[leaf] {
            Argument::View { extents, .. } => extents.get(axis).copied(),
            _ => None,
        };
        let of_values =
            |values: Interval, axis| Indices { values, offsets: values.minus(points[axis]) };
        let any = IntegerType::I64.values();

        let mut found: SmallVec<[[Option<Indices>; MAX_RANK]; 8]> =
            smallvec![[None; _]; arguments.len()];
        let mut may_fail = false;
        for &condition in &self.conditions {
            let (leaf, axis, indices) = match condition {
                Condition::InView { index, .. } if solver.estimates[index.0].is_unreached => {
                    continue;
                }
                Condition::InView { leaf, axis, index } => {
                    let values = solver.estimates[index.0].range;
                    (leaf, axis, Indices { values, offsets: distances[axis][index.0] })
                }
                Condition::OffsetInView { leaf, axis, along, offsets } => {
                    let values = points[along].apply(Operator::Add, offsets, IntegerType::I64);
                    match values.filter(|&it| any.contains(it)) {
                        Some(values) if along == axis => (leaf, axis, Indices { values, offsets }),
                        values => (leaf, axis, of_values(values.unwrap_or(any), axis)),
                    }
                }
                Condition::UnknownIndex { leaf_axis: Some((leaf, axis)) } => {
                    (leaf, axis, of_values(any, axis))
                }
                Condition::UnknownIndex { leaf_axis: None } => {
                    found.fill(array::from_fn(|axis| Some(of_values(any, axis))));
                    may_fail = true;
                    continue;
                }
                Condition::InSlice { .. } | Condition::Ordered(..) | Condition::Unknown => {
                    may_fail |= !solver.meet(condition);
                    continue;
                }
            };
            let earlier = &mut found[leaf][axis];
            *earlier = Some(earlier.map_or(indices, |it| it.hull(indices)));
            may_fail |= match (extent(leaf, axis), beyond(leaf, axis)) {
                (Some(_), Beyond::Constant) => false,
                (None | Some(0), _) => true,
                (Some(extent), Beyond::Fails) => {
                    !Interval::new(0, extent as i128 - 1).contains(indices.values)
                }
                _ => false,
            };
        }

        let footprint = |(leaf, axes): (usize, [Option<Indices>; MAX_RANK])| {
            array::from_fn(|axis| match (axes[axis], extent(leaf, axis)) {
                (Some(indices), Some(extent)) => {
                    indices.resolved(points[axis], extent, beyond(leaf, axis))
                }
                (None, Some(_)) => Offsets::default(),
                (_, None) => Offsets::anywhere(start[axis], extents[axis], 1),
            })
        };
        Footprints { each: found.into_iter().enumerate().map(footprint).collect(), may_fail }
    }
}

/// For each term, its value less the point's coordinate along `axis`. This sees through `min`, `max`
/// and the like, which have no linear form, so an index that is clamped by hand stays near its point.
fn distances(solver: &Solver<'_>, terms: &Terms, axis: usize) -> SmallVec<[Interval; 16]> {
    let mut all = SmallVec::<[Interval; 16]>::new();
    for (at, definition) in terms.definitions.iter().enumerate() {
        let (ty, range) = (definition.ty, |term: Term| solver.estimates[term.0].range);
        let by_operands = || match definition.formula {
            Formula::Cast(operand) => ty.values().contains(range(operand)).then(|| all[operand.0]),
            Formula::Binary(operator, a, b) => {
                // A result that has wrapped around is no longer near its operands.
                range(a).apply(operator, range(b), ty).filter(|&it| ty.values().contains(it))?;
                match operator {
                    Operator::Add => {
                        let moved = |near: Term, by| all[near.0].apply(operator, range(by), ty);
                        Some(moved(a, b)?.intersection(moved(b, a)?))
                    }
                    Operator::Sub => Some(all[a.0].minus(range(b))),
                    Operator::Excess => {
                        let zero = Interval::only(0).minus(solver.points[axis]);
                        all[a.0].minus(range(b)).apply(Operator::Max, zero, ty)
                    }
                    // Each of these commutes with moving both operands alike.
                    Operator::Min
                    | Operator::Max
                    | Operator::Either
                    | Operator::Until
                    | Operator::Through
                    | Operator::AtLeast(_)
                    | Operator::AtMost(_) => all[a.0].apply(operator, all[b.0], ty),
                    _ => None,
                }
            }
            _ => None,
        };
        let own = solver.distance(Term(at), axis);
        all.push(by_operands().map_or(own, |it| it.intersection(own)));
    }
    all
}
