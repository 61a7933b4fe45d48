//! What casts, `*` and generic literals in kernel code are rewritten to.

#![allow(missing_docs, reason = "only generated code names these")]

use super::{Castable, NumberMath, Real};
use crate::data::Value;

#[inline(always)]
pub fn cast<T: NumberMath>(value: impl Castable) -> T {
    value.__cast()
}

/// An integer literal cast to a type that the macro cannot see through.
#[inline(always)]
pub fn cast_literal<T: NumberMath>(literal: i128) -> T {
    // A debug build would call a function to make a float of 128 bits.
    if literal as i64 as i128 == literal { cast(literal as i64) } else { cast(literal) }
}

/// An integer literal in generic code.
#[inline(always)]
pub fn integer<T: NumberMath, const LITERAL: i128>() -> T {
    const {
        let (least, greatest) = T::__LITERALS;
        assert!(least <= LITERAL && LITERAL <= greatest, "literal out of range for its type");
    }
    cast_literal(LITERAL)
}

/// A float literal in generic code.
#[inline(always)]
pub fn float<T: Real>(single: u32, double: u64) -> T {
    T::__literal(single, double)
}

/// The operand of `*`. The items of iterators are values, so `*` leaves a value as it is.
pub struct Dereference<'a, T>(pub &'a T);

/// The compiler tries an inherent method first, and so takes an operand of unknown type for a value.
impl<T: Value> Dereference<'_, T> {
    #[inline(always)]
    pub fn referent(self) -> T {
        *self.0
    }
}

pub trait Reference {
    type Referent;

    fn referent(self) -> Self::Referent;
}

macro_rules! references {
    ($($reference:ty, |$this:ident| $referent:expr;)*) => {$(
        impl<T: Value> Reference for Dereference<'_, $reference> {
            type Referent = T;

            #[inline(always)]
            fn referent(self) -> T {
                let $this = self.0;
                $referent
            }
        }
    )*};
}
references! {
    &T, |it| **it;
    &mut T, |it| **it;
}
