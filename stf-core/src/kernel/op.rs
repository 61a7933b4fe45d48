//! The usual [`Reduction`]s, as in `Reduce<op::Add, f64>`. Arrays of numbers, and arrays of those, are
//! combined element by element.

use stf_macros::device;

use super::reduce::MOST_BYTES_WHOLE;
use super::{Integer, Number, Reduce, Reduction};
use crate::data::Value;
use crate::ir::Type;

macro_rules! reductions {
    ($($(#[$doc:meta])* $op:ident: $bound:ident, rounds: $rounds:literal, $identity:expr, |$a:ident, $b:ident| $combine:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub enum $op {}

        #[device]
        impl<T: $bound> Reduction<T> for $op {
            const COMMUTES: bool = true;
            const __ROUNDS: bool = $rounds && T::__HAS_F32;

            fn identity() -> T {
                $identity
            }

            fn combine($a: T, $b: T) -> T {
                $combine
            }
        }

        #[device]
        impl<T: $bound, const N: usize> Reduction<[T; N]> for $op {
            const COMMUTES: bool = true;
            const __ROUNDS: bool = <Self as Reduction<T>>::__ROUNDS;
            const __ITEM_REDUCE: Option<fn() -> Type> = Some(Reduce::<Self, T>::__type);

            fn identity() -> [T; N] {
                [<Self as Reduction<T>>::identity(); N]
            }

            fn combine(mut a: [T; N], b: [T; N]) -> [T; N] {
                for at in 0..N {
                    a[at] = <Self as Reduction<T>>::combine(a[at], b[at]);
                }
                a
            }
        }

        #[device]
        impl<T: $bound, const N: usize, const M: usize> Reduction<[[T; N]; M]> for $op {
            const COMMUTES: bool = true;
            const __ROUNDS: bool = <Self as Reduction<T>>::__ROUNDS;
            const __ITEM_REDUCE: Option<fn() -> Type> =
                if size_of::<[T; N]>() <= MOST_BYTES_WHOLE { Some(Reduce::<Self, [T; N]>::__type) } else { None };

            fn identity() -> [[T; N]; M] {
                [<Self as Reduction<[T; N]>>::identity(); M]
            }

            fn combine(mut a: [[T; N]; M], b: [[T; N]; M]) -> [[T; N]; M] {
                for at in 0..M {
                    a[at] = <Self as Reduction<[T; N]>>::combine(a[at], b[at]);
                }
                a
            }
        }
    )*};
}

reductions! {
    /// The reduction that adds its values. Integers wrap around.
    Add: Number, rounds: true, T::ZERO, |a, b| a + b;
    /// The reduction that multiplies its values. Integers wrap around.
    Mul: Number, rounds: true, T::ONE, |a, b| a * b;
    /// The reduction that finds the least value.
    ///
    /// It ignores NaN. Over no floats, the result is infinity.
    Min: Number, rounds: false, T::__LIMITS.1, |a, b| a.min(b);
    /// The reduction that finds the greatest value.
    ///
    /// It ignores NaN. Over no floats, the result is negative infinity.
    Max: Number, rounds: false, T::__LIMITS.0, |a, b| a.max(b);
    /// The reduction that tells whether every `bool` is true.
    ///
    /// For integers, the result is 1 if every value is nonzero, and otherwise 0.
    All: Integer, rounds: false, T::ONE, |a, b| ((a != 0) & (b != 0)) as T;
    /// The reduction that tells whether some `bool` is true.
    ///
    /// For integers, the result is 1 if some value is nonzero, and otherwise 0.
    Any: Integer, rounds: false, T::ZERO, |a, b| (a | b != 0) as T;
    /// The reduction by `&`, which keeps the bits that every value has.
    BitAnd: Integer, rounds: false, !T::ZERO, |a, b| a & b;
    /// The reduction by `|`, which keeps the bits that some value has.
    BitOr: Integer, rounds: false, T::ZERO, |a, b| a | b;
    /// The reduction by `^`, which keeps the bits that an odd number of values have.
    BitXor: Integer, rounds: false, T::ZERO, |a, b| a ^ b;
}

macro_rules! of_conditions {
    ($($op:ident: $identity:literal, $sign:tt;)*) => {$(
        #[device]
        impl Reduction<bool> for $op {
            const COMMUTES: bool = true;

            fn identity() -> bool {
                $identity
            }

            fn combine(a: bool, b: bool) -> bool {
                a $sign b
            }
        }
    )*};
}
of_conditions! {
    All: true, &;
    Any: false, |;
}
