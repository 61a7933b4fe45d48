//! Arithmetic on ranges of integers. It is that of mathematics: the caller sees to wrapping.

use crate::ir::{Class, NumberType};

/// Both ends are included, and `low <= high`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Interval {
    pub low: i128,
    pub high: i128,
}

/// The values that an integer type has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct IntegerType {
    pub bits: u32,
    pub is_signed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    DivEuclid,
    DivCeil,
    Rem,
    RemEuclid,
    Min,
    Max,
    ShiftLeft,
    ShiftRight,
    BitAnd,
    BitOr,
    BitXor,
    /// The first less the second, or 0 if that is negative.
    Excess,
    /// One or the other.
    Either,
    /// Some item of `first..second`.
    Until,
    /// Some item of `first..=second`.
    Through,
    /// The first, where it is known to be at least the second plus this.
    AtLeast(u8),
    /// The first, where it is known to be at most the second less this.
    AtMost(u8),
}

impl IntegerType {
    pub const I64: Self = Self { bits: 64, is_signed: true };
    pub const USIZE: Self = Self { bits: 64, is_signed: false };

    pub fn of(number: NumberType) -> Option<Self> {
        let (bits, is_signed) = (8 * number.bytes as u32, number.class == Class::Signed);
        (number.class != Class::Real && bits <= 64).then_some(Self { bits, is_signed })
    }

    pub fn values(self) -> Interval {
        let low = if self.is_signed { -1 << (self.bits - 1) } else { 0 };
        Interval { low, high: low + (1 << self.bits) - 1 }
    }

    /// The value of this type that has the lowest of these bits.
    pub fn wrap(self, bits: u64) -> i128 {
        let low = self.values().low;
        ((i128::from(bits) - low) & ((1 << self.bits) - 1)) + low
    }
}

impl Interval {
    pub const fn only(value: i128) -> Self {
        Self { low: value, high: value }
    }

    /// Ends that are out of order come from code that is never reached, where any answer is right.
    pub fn new(low: i128, high: i128) -> Self {
        Self { low, high: high.max(low) }
    }

    pub fn single(self) -> Option<i128> {
        (self.low == self.high).then_some(self.low)
    }

    pub fn contains(self, other: Self) -> bool {
        self.low <= other.low && other.high <= self.high
    }

    pub fn intersection(self, other: Self) -> Self {
        Self::new(self.low.max(other.low), self.high.min(other.high))
    }

    pub fn minus(self, other: Self) -> Self {
        Self { low: self.low - other.high, high: self.high - other.low }
    }

    /// The smallest interval that contains both.
    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// All results of `operator` on values of the type `ty`, or `None` if they are not known.
    pub fn apply(self, operator: Operator, other: Self, ty: IntegerType) -> Option<Self> {
        let (a, b) = (self, other);
        // For an operation that is monotonic in each operand.
        let corners = |apply: fn(i128, i128) -> Option<i128>| {
            let (first, second) = (apply(a.low, b.low)?, apply(a.low, b.high)?);
            let (third, fourth) = (apply(a.high, b.low)?, apply(a.high, b.high)?);
            let low = first.min(second).min(third).min(fourth);
            Some(Self { low, high: first.max(second).max(third).max(fourth) })
        };
        let shifts = Self::new(0, i128::from(ty.bits) - 1);
        let are_single = a.low == a.high && b.low == b.high;
        let is_in_one_period =
            || a.low >= 0 && b.low > 0 && b.low == b.high && a.low / b.low == a.high / b.low;
        let (low, high) = match operator {
            Operator::Add => (a.low + b.low, a.high + b.high),
            Operator::Sub => (a.low - b.high, a.high - b.low),
            Operator::Mul => return corners(i128::checked_mul),
            Operator::Div if b.low > 0 => return corners(i128::checked_div),
            Operator::DivEuclid if b.low > 0 => return corners(i128::checked_div_euclid),
            Operator::DivCeil if b.low > 0 => return corners(|a, b| Some(-(-a).div_euclid(b))),
            Operator::Rem | Operator::RemEuclid if is_in_one_period() => {
                (a.low % b.low, a.high % b.low)
            }
            Operator::Rem if b.low > 0 => (a.low.clamp(1 - b.high, 0), a.high.clamp(0, b.high - 1)),
            Operator::RemEuclid if b.low > 0 => (0, b.high - 1),
            Operator::Div
            | Operator::DivEuclid
            | Operator::DivCeil
            | Operator::Rem
            | Operator::RemEuclid => {
                return None;
            }
            Operator::Min => (a.low.min(b.low), a.high.min(b.high)),
            Operator::Max => (a.low.max(b.low), a.high.max(b.high)),
            Operator::ShiftRight if shifts.contains(b) => return corners(|a, b| Some(a >> b)),
            Operator::ShiftRight => (a.low.min(0), a.high.max(0)),
            Operator::ShiftLeft if shifts.contains(b) => {
                return corners(|a, b| a.checked_mul(1 << b));
            }
            Operator::BitAnd if are_single => return corners(|a, b| Some(a & b)),
            Operator::BitOr if are_single => return corners(|a, b| Some(a | b)),
            Operator::BitXor if are_single => return corners(|a, b| Some(a ^ b)),
            Operator::BitOr | Operator::BitXor if a.low.min(b.low) >= 0 => {
                (0, ((a.high | b.high) as u128 + 1).next_power_of_two() as i128 - 1)
            }
            Operator::ShiftLeft | Operator::BitOr | Operator::BitXor => return None,
            Operator::BitAnd => {
                (0, [a, b].into_iter().filter(|it| it.low >= 0).map(|it| it.high).min()?)
            }
            Operator::Excess => ((a.low - b.high).max(0), (a.high - b.low).max(0)),
            Operator::Either => (a.low.min(b.low), a.high.max(b.high)),
            Operator::Until => (a.low, b.high - 1),
            Operator::Through => (a.low, b.high),
            Operator::AtLeast(gap) => (a.low.max(b.low + i128::from(gap)), a.high),
            Operator::AtMost(gap) => (a.low, a.high.min(b.high - i128::from(gap))),
        };
        Some(Self::new(low, high))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_holds_every_result() {
        type Exact = fn(i128, i128) -> Option<i128>;
        let operators: [(Operator, Exact); 19] = [
            (Operator::Add, i128::checked_add),
            (Operator::Sub, i128::checked_sub),
            (Operator::Mul, i128::checked_mul),
            (Operator::Div, i128::checked_div),
            (Operator::DivEuclid, i128::checked_div_euclid),
            (Operator::DivCeil, |a, b| (b > 0).then(|| a / b + i128::from(a % b > 0))),
            (Operator::ShiftLeft, |a, b| Some(a << (b & 7))),
            (Operator::BitOr, |a, b| Some(a | b)),
            (Operator::BitXor, |a, b| Some(a ^ b)),
            (Operator::Rem, i128::checked_rem),
            (Operator::RemEuclid, i128::checked_rem_euclid),
            (Operator::Min, |a, b| Some(a.min(b))),
            (Operator::Max, |a, b| Some(a.max(b))),
            (Operator::ShiftRight, |a, b| Some(a >> (b & 7))),
            (Operator::BitAnd, |a, b| Some(a & b)),
            (Operator::Excess, |a, b| Some((a - b).max(0))),
            (Operator::Until, |a, b| (a < b).then_some(b - 1)),
            (Operator::AtLeast(1), |a, b| (a > b).then_some(a)),
            (Operator::AtMost(0), |a, b| (a <= b).then_some(a)),
        ];
        let ty = IntegerType { bits: 8, is_signed: true };
        let all = || (-5..=5).flat_map(|low| (low..=5).map(move |high| Interval { low, high }));
        for (operator, exact) in operators {
            for (a, b) in all().flat_map(|a| all().map(move |b| (a, b))) {
                let Some(found) = a.apply(operator, b, ty) else { continue };
                let pairs = (a.low..=a.high).flat_map(|a| (b.low..=b.high).map(move |b| (a, b)));
                for result in pairs.filter_map(|(a, b)| exact(a, b)) {
                    assert!(found.contains(Interval::only(result)), "{operator:?} {a:?} {b:?}");
                }
            }
        }
    }
}
