//! The traits that generic kernels are written against.

use std::fmt::{Debug, Display};

use bytemuck::Pod;
use num_traits::{Float, NumAssign, NumCast, PrimInt};

use super::math::Cast;
use super::{IntegerMath, NumberMath, RealMath};
use crate::data::{Element, Plain, Value};
use crate::sealed::Sealed;

/// A type that kernel code can convert with `as`: a number, a `bool`, or an enum without fields.
#[diagnostic::on_unimplemented(
    message = "`as` cannot convert `{Self}`, which is not a number, a `bool` or an enum without fields",
    note = "for a point, use `.index()` or `.coords()`"
)]
pub trait Castable: Value {
    #[doc(hidden)]
    fn __cast<U: NumberMath>(self) -> U;
}

/// A type whose operators every back end provides.
pub trait Builtin: Plain + Castable + PartialOrd + Sealed {
    /// What compares as `self` does, and does so without a call.
    #[doc(hidden)]
    #[inline(always)]
    fn __comparable(self) -> impl PartialOrd {
        self
    }
}

/// A number or a `bool`: a value that the lanes of a [`Warp`](crate::Warp) can shuffle.
///
/// Only stf implements this trait: its supertrait `Builtin` is internal.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a number or a `bool`",
    note = "a warp shuffles only those; treat a struct field by field"
)]
pub trait Scalar: Builtin + Debug + Display + Send + Sync {
    #[doc(hidden)]
    fn __to_word(self) -> u64;
    #[doc(hidden)]
    fn __from_word(word: u64) -> Self;
}

/// A number type for generic kernels: an integer of up to 64 bits, `f32` or `f64`.
///
/// With the feature `half`, `f16` and `bf16` are also numbers.
///
/// The internal supertrait `NumberMath`, like the `IntegerMath` of [`Integer`] and the `RealMath`
/// of [`Real`], holds methods that kernel code can call. The manual's `numbers.md` lists them all.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a number",
    note = "for a point, use `.offset(..)`, `.index()` or `.coords()`; for a `Reduce`, `.combine(..)`"
)]
pub trait Number: Scalar + Element + Pod + NumAssign + NumCast + Default + NumberMath {
    /// Zero.
    const ZERO: Self;
    /// One.
    const ONE: Self;
    /// The least finite value.
    const MIN: Self;
    /// The greatest finite value.
    const MAX: Self;

    /// The least and the greatest value, infinities included.
    #[doc(hidden)]
    const __LIMITS: (Self, Self);
}

/// An integer type for generic kernels, of up to 64 bits.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an integer")]
pub trait Integer: Number + PrimInt + IntegerMath {
    /// The number of bits.
    const BITS: u32;
}

/// A floating-point type for generic kernels: `f32` or `f64`.
#[diagnostic::on_unimplemented(message = "`{Self}` is not `f32` or `f64`")]
pub trait Real: Number + Float + RealMath {
    /// The gap between 1 and the next value.
    const EPSILON: Self;
    /// Positive infinity.
    const INFINITY: Self;
    /// Negative infinity.
    const NEG_INFINITY: Self;
    /// Not a number.
    const NAN: Self;

    /// A literal, given in both precisions so that it is rounded only once.
    #[doc(hidden)]
    fn __literal(single: u32, double: u64) -> Self;
}

impl Sealed for bool {}

impl Builtin for bool {}

impl Castable for bool {
    #[inline(always)]
    fn __cast<U: NumberMath>(self) -> U {
        U::__convert(self as u8)
    }
}

impl Scalar for bool {
    #[inline(always)]
    fn __to_word(self) -> u64 {
        self.into()
    }

    #[inline(always)]
    fn __from_word(word: u64) -> Self {
        word != 0
    }
}

macro_rules! numbers {
    ($($number:ident)*) => {
        /// A type that `as` converts to every number.
        pub trait Primitive: $(Cast<$number> +)* Sealed {}

        $(
            impl Sealed for $number {}
            impl Primitive for $number {}
            impl Builtin for $number {}

            impl Castable for $number {
                #[inline(always)]
                fn __cast<U: NumberMath>(self) -> U {
                    U::__convert(self)
                }
            }
        )*
    };
}
numbers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64);

macro_rules! number {
    ($number:ident, $limits:expr, $to_word:expr, $from_word:expr) => {
        impl Scalar for $number {
            #[inline(always)]
            fn __to_word(self) -> u64 {
                $to_word(self) as u64
            }

            #[inline(always)]
            fn __from_word(word: u64) -> Self {
                $from_word(word as _)
            }
        }

        impl Number for $number {
            const ZERO: Self = 0 as $number;
            const ONE: Self = 1 as $number;
            const MIN: Self = $number::MIN;
            const MAX: Self = $number::MAX;
            const __LIMITS: (Self, Self) = $limits;
        }
    };
}

macro_rules! integers {
    ($($integer:ident)*) => {$(
        number!(
            $integer,
            ($integer::MIN, $integer::MAX),
            std::convert::identity,
            std::convert::identity
        );

        impl Integer for $integer {
            const BITS: u32 = $integer::BITS;
        }
    )*};
}
integers!(u8 u16 u32 u64 usize i8 i16 i32 i64 isize);

macro_rules! reals {
    ($($real:ident $which:tt)*) => {$(
        number!(
            $real,
            ($real::NEG_INFINITY, $real::INFINITY),
            $real::to_bits,
            $real::from_bits
        );

        impl Real for $real {
            const EPSILON: Self = $real::EPSILON;
            const INFINITY: Self = $real::INFINITY;
            const NEG_INFINITY: Self = $real::NEG_INFINITY;
            const NAN: Self = $real::NAN;

            #[inline(always)]
            fn __literal(single: u32, double: u64) -> Self {
                $real::from_bits((single, double).$which)
            }
        }
    )*};
}
reals!(f32 0 f64 1);
