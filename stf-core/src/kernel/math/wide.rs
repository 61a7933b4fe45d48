//! Double-word arithmetic, for the steps at which one rounding would cost too much.

use stf_macros::device;

use crate::kernel::Real;

/// The number `high + low`. It is *normalised* if `low` is within a few last places of `high`.
#[device]
#[derive(Clone, Copy)]
pub struct Wide<T: Real> {
    pub high: T,
    pub low: T,
}

#[device]
impl<T: Real> Wide<T> {
    /// Exactly `a + b` (Knuth's 2Sum).
    pub fn sum(a: T, b: T) -> Self {
        let high = a + b;
        let from_b = high - a;
        Self { high, low: (a - (high - from_b)) + (b - from_b) }
    }

    /// Exactly `a + b`, if `a` is a multiple of the last place of `b`, as it is when it is the
    /// larger (Dekker's Fast2Sum).
    pub fn ordered_sum(a: T, b: T) -> Self {
        let high = a + b;
        Self { high, low: (a - high) + b }
    }

    /// Exactly `a * b`.
    pub fn product(a: T, b: T) -> Self {
        let high = a * b;
        Self { high, low: a.mul_add(b, -high) }
    }

    /// `a * b + larger`, where the product is at most half of `larger`.
    pub fn product_plus(a: T, b: T, larger: T) -> Self {
        let high = a.mul_add(b, larger);
        Self { high, low: a.mul_add(b, larger - high) }
    }

    /// `count * self + smaller`, for a whole `count`. The sum must not cancel to much less than
    /// `smaller`.
    pub fn multiple_plus(self, count: T, smaller: T) -> Self {
        let high = count.mul_add(self.high, smaller);
        Self { high, low: count.mul_add(self.low, count.mul_add(self.high, -high) + smaller) }
    }

    /// Adds to the low word alone.
    pub fn plus(self, small: T) -> Self {
        Self { high: self.high, low: self.low + small }
    }

    pub fn rounded(self) -> T {
        self.high + self.low
    }

    pub fn normalised(self) -> Self {
        Self::ordered_sum(self.high, self.low)
    }

    /// At least one of the two must be normalised.
    pub fn times(self, other: Self) -> Self {
        let Wide { high, low } = Self::product(self.high, other.high);
        Self { high, low: self.low.mul_add(other.high, self.high.mul_add(other.low, low)) }
    }

    /// The divisor must be normalised.
    pub fn over(self, divisor: Self) -> Self {
        let reciprocal = divisor.high.recip();
        let high = self.high * reciprocal;
        let rest = (-high).mul_add(divisor.high, self.high) + self.low;
        Self { high, low: (-high).mul_add(divisor.low, rest) * reciprocal }
    }

    /// It must be normalised and positive.
    pub fn root(self) -> Self {
        let high = self.high.sqrt();
        Self { high, low: ((-high).mul_add(high, self.high) + self.low) / (high + high) }
    }
}
