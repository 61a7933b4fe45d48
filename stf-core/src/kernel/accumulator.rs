//! Combining many values in one thread without losing accuracy.
//!
//! The error of a float sum that is taken in order grows with the number of terms, since each is
//! rounded against the whole total. In a cascade no total takes more than `RUN` terms before it
//! becomes one term of the next level, so the error grows only with the number of levels.

use std::fmt;
use std::marker::PhantomData;

use stf_macros::device;

use super::Reduction;
use crate::data::{Element, Value};
use crate::ir::Type;

/// A level of this many `f32` terms of one sign is off by at most 2e-6.
const RUN: u64 = 64;

/// A local variable for a long sum, or another reduction, that stays accurate over any number of
/// floats.
///
/// It combines values with `Op`, in order. The sum of 2^27 `f32` terms of one sign is within 1e-5.
/// A [`Reduce`](crate::Reduce) uses accumulators itself.
///
/// ```
/// use stf_core::{Accumulator, op};
///
/// let mut sum = Accumulator::<op::Add, f32>::new();
/// for _ in 0..1_000_000 {
///     sum.combine(0.1);
/// }
/// assert!((sum.total() - 100_000.0).abs() < 1.0);
/// ```
pub struct Accumulator<Op, T> {
    /// The level of the latest terms comes first. As fields rather than an array, the levels stay
    /// in registers.
    levels: (T, T, T, T, T),
    /// How many values have come so far. It stays 0 if `Op` is exact or has
    /// `f64`s, which need only the first level.
    terms: u64,
    /// How often the first level has been emptied.
    runs: u64,
    _operation: Operation<Op>,
}

#[device]
impl<Op: Reduction<T>, T: Element> Accumulator<Op, T> {
    /// Creates an accumulator that holds the identity of `Op`.
    pub fn new() -> Self {
        let empty = Op::identity();
        let levels = (empty, empty, empty, empty, empty);
        Self { levels, terms: 0, runs: 0, _operation: Operation::<Op>::MARKER }
    }

    /// Combines `value` after all earlier ones.
    pub fn combine(&mut self, value: T) {
        if Op::__ROUNDS {
            if self.terms >= RUN && self.terms & (RUN - 1) == 0 {
                self.carry();
            }
            self.terms += 1;
        }
        self.levels.0 = Op::combine(self.levels.0, value);
    }

    /// Returns the combination of all the values so far.
    pub fn total(&self) -> T {
        if self.runs == 0 {
            return self.levels.0;
        }
        let earlier = Op::combine(Op::combine(self.levels.4, self.levels.3), self.levels.2);
        Op::combine(earlier, Op::combine(self.levels.1, self.levels.0))
    }

    /// Empties the first level into the next, and likewise each other that is then full.
    fn carry(&mut self) {
        self.runs += 1;
        Self::empty_into(&mut self.levels.0, &mut self.levels.1);
        if self.runs & (RUN - 1) == 0 {
            Self::empty_into(&mut self.levels.1, &mut self.levels.2);
            if self.runs & (RUN * RUN - 1) == 0 {
                Self::empty_into(&mut self.levels.2, &mut self.levels.3);
                if self.runs & (RUN * RUN * RUN - 1) == 0 {
                    Self::empty_into(&mut self.levels.3, &mut self.levels.4);
                }
            }
        }
    }

    fn empty_into(full: &mut T, next: &mut T) {
        *next = Op::combine(*next, *full);
        *full = Op::identity();
    }
}

impl<Op: Reduction<T>, T: Element> Default for Accumulator<Op, T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<Op, T: Copy> Clone for Accumulator<Op, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Op, T: Copy> Copy for Accumulator<Op, T> {}

impl<Op: Reduction<T>, T: Element + fmt::Debug> fmt::Debug for Accumulator<Op, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Accumulator").field("total", &self.total()).finish()
    }
}

// SAFETY: it has neither `Drop` nor `Deref`.
unsafe impl<Op: Reduction<T>, T: Element> Value for Accumulator<Op, T> {
    fn __type() -> Type {
        let fields = [
            ("levels", <(T, T, T, T, T)>::__type()),
            ("terms", u64::__type()),
            ("runs", u64::__type()),
        ];
        Type::record("Accumulator", &fields, None)
    }
}

/// A `PhantomData` that kernel code can hold. Other back ends leave the field out.
struct Operation<Op>(PhantomData<fn() -> Op>);

impl<Op> Operation<Op> {
    const MARKER: Self = Self(PhantomData);
}

impl<Op> Clone for Operation<Op> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Op> Copy for Operation<Op> {}

// SAFETY: it has neither `Drop` nor `Deref`.
unsafe impl<Op: 'static> Value for Operation<Op> {
    fn __type() -> Type {
        <()>::__type()
    }
}
