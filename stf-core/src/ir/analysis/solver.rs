//! Evaluating a kernel's terms and conditions over a box of points, with one task's arguments.
//!
//! The box can only shrink, so what has been found for it stays true.

use std::array;

use smallvec::SmallVec;

use super::interval::{IntegerType, Interval, Operator};
use super::term::{Definition, Formula, Term, Terms};
use super::{Argument, Condition};
use crate::hierarchy::MAX_RANK;

/// Coefficients below this, times coordinates, add up without overflowing an `i128`.
const MAX_COEFFICIENT: i128 = 1 << 40;

/// What is known of a term's value at each point of the box.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub ty: IntegerType,
    pub range: Interval,
    /// The value is this, wrapped around to its type.
    linear: Option<Linear>,
    /// Whether no point computes it, as with the item of a loop that has no turns in this task.
    pub is_unreached: bool,
}

/// The sum of each coordinate times its coefficient, and of some offset in an interval.
#[derive(Clone, Copy)]
struct Linear {
    coefficients: [i64; MAX_RANK],
    offset: Interval,
}

impl Linear {
    fn constant(offset: Interval) -> Self {
        Self { coefficients: [0; MAX_RANK], offset }
    }

    /// `None` if a number is so large that more arithmetic could overflow.
    fn new(coefficient: impl Fn(usize) -> i128, offset: Interval) -> Option<Self> {
        let coefficients: [i128; MAX_RANK] = array::from_fn(coefficient);
        let is_small = coefficients.iter().all(|it| it.abs() < MAX_COEFFICIENT)
            && Interval::new(-1 << 80, 1 << 80).contains(offset);
        is_small.then(|| Self { coefficients: coefficients.map(|it| it as i64), offset })
    }

    fn coefficient(self, axis: usize) -> i128 {
        self.coefficients[axis].into()
    }
}

pub(super) struct Solver<'a> {
    /// The coordinates of the box along each axis.
    pub points: [Interval; MAX_RANK],
    /// Those that a launch was given.
    pub widths: &'a [usize],
    /// Whether points may be given up to meet a condition.
    pub may_shrink: bool,
    pub arguments: &'a [Argument<'a>],
    /// By term.
    pub estimates: &'a mut SmallVec<[Estimate; 64]>,
}

/// The coordinates along each axis of a shape that is not empty.
pub(super) fn coordinates(
    start: [i64; MAX_RANK],
    extents: [usize; MAX_RANK],
) -> [Interval; MAX_RANK] {
    array::from_fn(|axis| {
        let low = i128::from(start[axis]);
        Interval::new(low, low + extents[axis] as i128 - 1)
    })
}

impl Solver<'_> {
    pub fn estimate_all(&mut self, terms: &Terms) {
        for &definition in &terms.definitions {
            let estimate = self.unreached(definition).unwrap_or_else(|| self.evaluate(definition));
            self.estimates.push(estimate);
        }
    }

    /// The term less the point's coordinate along `axis`, going by the term's linear form and range.
    pub fn distance(&self, term: Term, axis: usize) -> Interval {
        let Estimate { ty, range, linear, .. } = self.estimates[term.0];
        let by_range = range.minus(self.points[axis]);
        match linear.filter(|&it| ty.values().contains(self.range_of(it))) {
            Some(mut linear) => {
                linear.coefficients[axis] -= 1;
                self.range_of(linear).intersection(by_range)
            }
            None => by_range,
        }
    }

    /// The estimate of a term that has an operand which no point computes, or that has no value itself.
    fn unreached(&self, Definition { formula, ty, .. }: Definition) -> Option<Estimate> {
        let is_unreached = match formula {
            Formula::Cast(operand) => self.estimates[operand.0].is_unreached,
            Formula::Binary(operator, first, second) => {
                let (a, b) = (&self.estimates[first.0], &self.estimates[second.0]);
                match operator {
                    Operator::Either if a.is_unreached => return Some(*b),
                    Operator::Either if b.is_unreached => return Some(*a),
                    _ if a.is_unreached || b.is_unreached => true,
                    Operator::Until => a.range.low >= b.range.high,
                    Operator::Through => a.range.low > b.range.high,
                    Operator::AtMost(gap) => a.range.low + i128::from(gap) > b.range.high,
                    Operator::AtLeast(gap) => a.range.high < b.range.low + i128::from(gap),
                    _ => false,
                }
            }
            _ => false,
        };
        is_unreached.then(|| Estimate { ty, range: ty.values(), linear: None, is_unreached })
    }

    fn evaluate(&mut self, Definition { formula, ty, .. }: Definition) -> Estimate {
        let range = match formula {
            Formula::Within(range) => Some(range),
            Formula::Coordinate { axis } => {
                let linear = Linear::new(|it| (it == axis).into(), Interval::only(0));
                return Estimate { ty, range: self.points[axis], linear, is_unreached: false };
            }
            Formula::Argument { leaf, offset } => match self.arguments[leaf] {
                Argument::Value(bytes) => Some(Interval::only(read_integer(&bytes[offset..], ty))),
                _ => None,
            },
            Formula::Extent { leaf, axis } => match self.arguments[leaf] {
                Argument::View { extents, .. } => Some(Interval::only(extents[axis] as i128)),
                _ => None,
            },
            Formula::Width(at) => self.widths.get(at).map(|&it| Interval::only(it as i128)),
            Formula::Cast(operand) => {
                let narrow = self.estimates[operand.0];
                let operand =
                    if ty.bits > narrow.ty.bits { self.unwrapped(operand) } else { narrow };
                return self.wrapped(ty, Some(operand.range), operand.linear);
            }
            Formula::Binary(operator, first, second) => {
                return self.binary(operator, first, second, ty);
            }
        };
        self.wrapped(ty, range, None)
    }

    fn binary(
        &mut self,
        operator: Operator,
        first: Term,
        second: Term,
        ty: IntegerType,
    ) -> Estimate {
        // These give the same bits whether or not their operands have wrapped.
        let is_modular =
            matches!(operator, Operator::Add | Operator::Sub | Operator::Mul | Operator::Either);
        let [a, b] = [first, second]
            .map(|term| if is_modular { self.estimates[term.0] } else { self.unwrapped(term) });
        let linear = || {
            let (x, y) = (a.linear?, b.linear?);
            let offset = || x.offset.apply(operator, y.offset, ty);
            let scaled = |by: Linear, other: Linear| {
                let factor = by.offset.single().filter(|it| it.abs() < MAX_COEFFICIENT)?;
                (by.coefficients == [0; MAX_RANK]).then_some(())?;
                Linear::new(|axis| other.coefficient(axis) * factor, offset()?)
            };
            let are_parallel = x.coefficients == y.coefficients;
            match operator {
                Operator::Add => Linear::new(|it| x.coefficient(it) + y.coefficient(it), offset()?),
                Operator::Sub => Linear::new(|it| x.coefficient(it) - y.coefficient(it), offset()?),
                Operator::Mul => scaled(x, y).or_else(|| scaled(y, x)),
                Operator::Excess if are_parallel => Some(Linear::constant(offset()?)),
                Operator::Either | Operator::Until | Operator::Through if are_parallel => {
                    Some(Linear { offset: offset()?, ..x })
                }
                Operator::Min if a.range.high <= b.range.low => Some(x),
                Operator::AtLeast(_) | Operator::AtMost(_) => Some(x),
                _ => None,
            }
        };
        self.wrapped(ty, a.range.apply(operator, b.range, ty), linear())
    }

    /// The estimate for a result, given its range and its form before it wraps to `ty`.
    fn wrapped(
        &self,
        ty: IntegerType,
        range: Option<Interval>,
        linear: Option<Linear>,
    ) -> Estimate {
        let candidates = range.into_iter().chain(linear.map(|it| self.range_of(it)));
        let fitting = candidates.filter(|&it| ty.values().contains(it));
        let range = fitting.fold(ty.values(), Interval::intersection);
        Estimate {
            ty,
            range,
            linear: linear.or(Some(Linear::constant(range))),
            is_unreached: false,
        }
    }

    /// The term's estimate, with a linear form that does not wrap. Giving up a border often ensures
    /// that, as for `i.index() - 1`. A hash of the point would lose most of the box, and so loses
    /// its form instead.
    fn unwrapped(&mut self, term: Term) -> Estimate {
        let (Estimate { ty, range, linear, .. }, before) = (self.estimates[term.0], self.points);
        let is_exact = linear.is_some_and(|it| self.confine(it, ty.values()));
        let keeps_half = (before.iter().zip(&self.points))
            .all(|(old, new)| 2 * (new.high - new.low + 1) > old.high - old.low);
        if is_exact && keeps_half {
            return self.wrapped(ty, Some(range), linear);
        }
        self.points = before;
        self.wrapped(ty, Some(range), None)
    }

    fn range_of(&self, linear: Linear) -> Interval {
        let Interval { mut low, mut high } = linear.offset;
        for axis in (0..MAX_RANK).filter(|&axis| linear.coefficients[axis] != 0) {
            let (coefficient, along) = (linear.coefficient(axis), self.points[axis]);
            let (first, last) = (coefficient * along.low, coefficient * along.high);
            (low, high) = (low + first.min(last), high + first.max(last));
        }
        Interval { low, high }
    }

    /// Shrinks the box until `linear` stays within `limits`, and tells whether that was possible.
    fn confine(&mut self, linear: Linear, limits: Interval) -> bool {
        if limits.contains(self.range_of(linear)) {
            return true;
        }
        let mut axes = (0..MAX_RANK).filter(|&axis| linear.coefficients[axis] != 0);
        let (Some(axis), None) = (axes.next(), axes.next()) else { return false };
        // The coordinate times its coefficient has to lie between these two.
        let (least, most) = (limits.low - linear.offset.low, limits.high - linear.offset.high);
        let (low, high) = match linear.coefficient(axis) {
            1 => (least, most),
            step @ 0.. => (-(-least).div_euclid(step), most.div_euclid(step)),
            step => (-most.div_euclid(-step), (-least).div_euclid(-step)),
        };
        self.shrink(axis, low, high)
    }

    /// Keeps only the coordinates `low..=high` of that axis, unless that would leave none.
    fn shrink(&mut self, axis: usize, low: i128, high: i128) -> bool {
        if !self.may_shrink {
            return low <= self.points[axis].low && self.points[axis].high <= high;
        }
        let (low, high) = (low.max(self.points[axis].low), high.min(self.points[axis].high));
        if low <= high {
            self.points[axis] = Interval { low, high };
        }
        low <= high
    }

    /// Makes the condition hold, if shrinking the box can do that.
    pub fn meet(&mut self, condition: Condition) -> bool {
        let (index, low, len) = match condition {
            Condition::InView { index, .. }
            | Condition::InSlice { index, .. }
            | Condition::Ordered(index, _)
                if self.estimates[index.0].is_unreached =>
            {
                return true;
            }
            Condition::InView { leaf, axis, index } => match self.arguments[leaf] {
                Argument::View { low, len, .. } => (index, low[axis] as i128, len[axis] as i128),
                _ => return false,
            },
            Condition::OffsetInView { leaf, axis, along, offsets } => {
                let Argument::View { low, len, .. } = &self.arguments[leaf] else { return false };
                let (first, end) = (low[axis] as i128, low[axis] as i128 + len[axis] as i128);
                return self.shrink(
                    along,
                    first - offsets.low,
                    end.min(1 << 63) - 1 - offsets.high,
                );
            }
            Condition::InSlice { index, len } => (index, 0, self.estimates[len.0].range.low),
            Condition::Ordered(first, second) => {
                return self.estimates[first.0].range.high <= self.estimates[second.0].range.low;
            }
            Condition::UnknownIndex { .. } | Condition::Unknown => return false,
        };
        let Estimate { ty, range, linear, .. } = self.estimates[index.0];
        let limits = Interval::new(low, (low + len - 1).min(ty.values().high));
        len > 0 && (limits.contains(range) || linear.is_some_and(|it| self.confine(it, limits)))
    }
}

fn read_integer(bytes: &[u8], ty: IntegerType) -> i128 {
    let bytes = &bytes[..ty.bits as usize / 8];
    ty.wrap(match ty.bits {
        8 => bytes[0].into(),
        16 => bytemuck::pod_read_unaligned::<u16>(bytes).into(),
        32 => bytemuck::pod_read_unaligned::<u32>(bytes).into(),
        _ => bytemuck::pod_read_unaligned(bytes),
    })
}
