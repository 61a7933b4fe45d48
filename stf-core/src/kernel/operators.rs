//! What operators in kernel code are rewritten to: `a + b` is `Operands(a, b).add()`.
//!
//! The macro sees no types, so the compiler's search for the method picks the meaning. It takes the first
//! that may apply, of these:
//!
//! 1. The inherent method, for two numbers of one type. So an operand whose type is still open gets that of
//!    the other, as a literal in generic code must.
//! 2. A method by value. For arithmetic, one operand is a number and the other is not; for a comparison, it is
//!    the user's device code.
//! 3. A method by reference, for all else. Its bounds give the error if there is no such operator.

#![allow(missing_docs, reason = "only generated code names these")]

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::ops;

use stf_macros::device;

use super::comparison::Derived;
use super::number::Builtin;
use super::overload::*;
use super::witness::{Called, Intrinsic, Traced, Witness};
use super::{IntegerMath, NumberMath};
use crate::data::{Plain, Value};
use crate::ir::{self, Trace, Tracer};

pub struct Operands<L, R>(pub L, pub R);

pub struct Operand<T>(pub T);

/// `Self` names an operator that device code defines for `L` and `R`, one of which is a number. Of a vector's
/// products, this picks the one that `v * 0.5` means in generic code.
pub trait WithNumber<L, R> {}

/// What an operator does, as a type.
pub trait Operation {
    /// `None` if it is built in.
    fn callee() -> Option<Trace>;
}

impl Operation for Intrinsic {
    fn callee() -> Option<Trace> {
        None
    }
}

/// The device code of an operator. An opaque type would repeat the error where there is none.
pub struct Overloaded<Name, L, R>(PhantomData<(Name, L, R)>);

/// Device code that has been found.
impl<B: Traced> Operation for PhantomData<B> {
    fn callee() -> Option<Trace> {
        B::TRACE
    }
}

fn callee_of<L, R, T, B: Traced>(_call: impl FnOnce(L, R) -> Called<T, B>) -> Option<Trace> {
    B::TRACE
}

#[inline(always)]
fn found<T, B>(call: Called<T, B>) -> Called<T, PhantomData<B>> {
    Called::new(call.value)
}

impl Tracer {
    /// The operator `name`, which for a user's type is a call.
    #[track_caller]
    pub fn operate<T, O: Operation>(
        &self,
        _: Witness<Called<T, O>>,
        name: &'static str,
        operands: &[ir::Operand],
    ) -> ir::Operand {
        match O::callee() {
            Some(callee) => self.overloaded(callee, operands),
            None => self.operator(name, operands),
        }
    }
}

#[inline(always)]
fn builtin<T>(value: T) -> Called<T, Intrinsic> {
    Called::new(value)
}

/// The second and the third choice of method.
macro_rules! overloaded {
    ($first:ident, $last:ident, $name:ident, $method:ident, $device:ident, $output:ty, |$a:ident, $b:ident| $call:expr) => {
        pub trait $first<L: Copy, R: Value> {
            fn $method(self) -> Called<$output, Overloaded<names::$name, L, R>>
            where
                L: $device<R>;
        }

        impl<L: Copy, R: Value> $first<L, R> for Operands<L, R>
        where
            names::$name: WithNumber<L, R>,
        {
            #[inline(always)]
            #[track_caller]
            fn $method(self) -> Called<$output, Overloaded<names::$name, L, R>>
            where
                L: $device<R>,
            {
                $last::$method(&self)
            }
        }

        pub trait $last<L: Copy, R: Value> {
            fn $method(&self) -> Called<$output, Overloaded<names::$name, L, R>>
            where
                L: $device<R>;
        }

        impl<L: Copy, R: Value> $last<L, R> for Operands<L, R> {
            #[inline(always)]
            #[track_caller]
            fn $method(&self) -> Called<$output, Overloaded<names::$name, L, R>>
            where
                L: $device<R>,
            {
                let Self($a, $b) = *self;
                Called::new($call.value)
            }
        }

        impl<L: $device<R>, R: Value> Operation for Overloaded<names::$name, L, R> {
            fn callee() -> Option<Trace> {
                callee_of(|$a: L, $b: R| $call)
            }
        }
    };
}

macro_rules! arithmetic {
    ($(
        $trait:ident, $device:ident, $method:ident, $twin:ident, $first:ident, $last:ident;
        $assign:ident, $device_assign:ident, $assign_method:ident, $assign_twin:ident, $assign_first:ident, $assign_last:ident;
        [$($generics:tt)*] $right:ty, |$a:ident, $b:ident| $result:expr, $sign:tt;
    )*) => {
        pub mod names {
            $(pub enum $trait {} pub enum $assign {})*
            pub enum Neg {}
            pub enum Not {}
        }

        pub mod methods {
            pub use super::{$($first as _, $last as _, $assign_first as _, $assign_last as _,)*};
            pub use super::{CompareByHand as _, CompareByFields as _, OrderByHand as _, OtherInversion as _, OtherNegation as _};
        }

        $(
            impl<$($generics)*> Operands<T, $right> {
                #[inline(always)]
                #[track_caller]
                pub fn $method(self) -> Called<T, Intrinsic> {
                    let Self($a, $b) = self;
                    builtin($result)
                }

                #[inline(always)]
                #[track_caller]
                pub fn $assign_method(self) -> Called<T, Intrinsic> {
                    self.$method()
                }
            }

            #[diagnostic::do_not_recommend]
            impl<$($generics)*> $device<$right> for T where T: ops::$trait<$right, Output = T> {
                #[inline(always)]
                #[track_caller]
                fn $twin(self, right: $right) -> Called<T, impl Traced> {
                    Operands(self, right).$method()
                }
            }

            #[diagnostic::do_not_recommend]
            impl<$($generics)*> $device_assign<$right> for T where T: ops::$assign<$right> {
                #[inline(always)]
                #[track_caller]
                fn $assign_twin(&mut self, right: $right) -> Called<(), impl Traced> {
                    #[device]
                    trait Assignment<R>: Value {
                        #[track_caller]
                        fn assign(&mut self, right: R);
                    }

                    #[device]
                    impl<$($generics)*> Assignment<$right> for T {
                        #[track_caller]
                        fn assign(&mut self, right: $right) {
                            *self $sign right;
                        }
                    }

                    self.__device_assign(right)
                }
            }

            overloaded!($first, $last, $trait, $method, $device, L::Output, |a, b| a.$twin(b));
            overloaded!($assign_first, $assign_last, $assign, $assign_method, $device_assign, L, |a, b| {
                #[device]
                #[track_caller]
                fn assigned<L: $device_assign<R>, R>(mut left: L, right: R) -> L {
                    left.$assign_method(right);
                    left
                }

                assigned::__device(a, b)
            });
        )*
    };
}

/// An error quotes the outermost call of a macro, so the tables stand apart.
macro_rules! binary_operators {
    () => { arithmetic! {
        Add, DeviceAdd, add, __device_add, AddWithNumber, OtherAdd;
        AddAssign, DeviceAddAssign, add_assign, __device_add_assign, AddAssignWithNumber, OtherAddAssign;
        [T: NumberMath] T, |a, b| a.__device_wrapping_add(b), +=;
        Sub, DeviceSub, sub, __device_sub, SubWithNumber, OtherSub;
        SubAssign, DeviceSubAssign, sub_assign, __device_sub_assign, SubAssignWithNumber, OtherSubAssign;
        [T: NumberMath] T, |a, b| a.__device_wrapping_sub(b), -=;
        Mul, DeviceMul, mul, __device_mul, MulWithNumber, OtherMul;
        MulAssign, DeviceMulAssign, mul_assign, __device_mul_assign, MulAssignWithNumber, OtherMulAssign;
        [T: NumberMath] T, |a, b| a.__device_wrapping_mul(b), *=;
        Div, DeviceDiv, div, __device_div, DivWithNumber, OtherDiv;
        DivAssign, DeviceDivAssign, div_assign, __device_div_assign, DivAssignWithNumber, OtherDivAssign;
        [T: NumberMath] T, |a, b| a.__quotient(b), /=;
        Rem, DeviceRem, rem, __device_rem, RemWithNumber, OtherRem;
        RemAssign, DeviceRemAssign, rem_assign, __device_rem_assign, RemAssignWithNumber, OtherRemAssign;
        [T: NumberMath] T, |a, b| a.__remainder(b), %=;
        BitAnd, DeviceBitAnd, bitand, __device_bitand, BitAndWithNumber, OtherBitAnd;
        BitAndAssign, DeviceBitAndAssign, bitand_assign, __device_bitand_assign, BitAndAssignWithNumber, OtherBitAndAssign;
        [T: Builtin + ops::BitAnd<Output = T>] T, |a, b| a & b, &=;
        BitOr, DeviceBitOr, bitor, __device_bitor, BitOrWithNumber, OtherBitOr;
        BitOrAssign, DeviceBitOrAssign, bitor_assign, __device_bitor_assign, BitOrAssignWithNumber, OtherBitOrAssign;
        [T: Builtin + ops::BitOr<Output = T>] T, |a, b| a | b, |=;
        BitXor, DeviceBitXor, bitxor, __device_bitxor, BitXorWithNumber, OtherBitXor;
        BitXorAssign, DeviceBitXorAssign, bitxor_assign, __device_bitxor_assign, BitXorAssignWithNumber, OtherBitXorAssign;
        [T: Builtin + ops::BitXor<Output = T>] T, |a, b| a ^ b, ^=;
        Shl, DeviceShl, shl, __device_shl, ShlWithNumber, OtherShl;
        ShlAssign, DeviceShlAssign, shl_assign, __device_shl_assign, ShlAssignWithNumber, OtherShlAssign;
        [T: IntegerMath, U: IntegerMath] U, |a, b| a.__shift_left(b.__cast()), <<=;
        Shr, DeviceShr, shr, __device_shr, ShrWithNumber, OtherShr;
        ShrAssign, DeviceShrAssign, shr_assign, __device_shr_assign, ShrAssignWithNumber, OtherShrAssign;
        [T: IntegerMath, U: IntegerMath] U, |a, b| a.__shift_right(b.__cast()), >>=;
    } };
}
binary_operators!();

macro_rules! unary {
    ($($name:ident, $device:ident, $method:ident, $twin:ident, $last:ident, [$($bounds:tt)*], |$a:ident| $result:expr;)*) => {$(
        impl<T: $($bounds)*> Operand<T> {
            #[inline(always)]
            #[expect(clippy::should_implement_trait, reason = "an inherent method is found first")]
            pub fn $method(self) -> Called<T, Intrinsic> {
                let $a = self.0;
                builtin($result)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<T: $($bounds)*> $device for T {
            #[inline(always)]
            fn $twin(self) -> Called<T, impl Traced> {
                Operand(self).$method()
            }
        }

        pub trait $last<T> {
            fn $method(self) -> Called<T::Output, Overloaded<names::$name, T, ()>> where T: $device;
        }

        impl<T> $last<T> for Operand<T> {
            #[inline(always)]
            #[track_caller]
            fn $method(self) -> Called<T::Output, Overloaded<names::$name, T, ()>> where T: $device {
                Called::new(self.0.$twin().value)
            }
        }

        impl<T: $device> Operation for Overloaded<names::$name, T, ()> {
            fn callee() -> Option<Trace> {
                callee_of(|operand: T, (): ()| operand.$twin())
            }
        }
    )*};
}
macro_rules! unary_operators {
    () => { unary! {
        Neg, DeviceNeg, neg, __device_neg, OtherNegation, [NumberMath + ops::Neg<Output = T>], |a| a.__device_wrapping_neg();
        Not, DeviceNot, not, __device_not, OtherInversion, [Builtin + ops::Not<Output = T>], |a| !a;
    } };
}
unary_operators!();

macro_rules! comparisons {
    ($($by_hand:ident, $device:ident, $trait:ident: $($method:ident $sign:tt $number:literal |$a:ident, $b:ident| $result:expr;)*)|*) => {
        $(
            impl<T: Builtin> Operands<T, T> {$(
                #[inline(always)]
                pub fn $method(self) -> Called<bool, Intrinsic> {
                    builtin(self.0.__comparable() $sign self.1.__comparable())
                }
            )*}

            pub trait $by_hand {
                $(fn $method(self) -> Called<bool, impl Operation>;)*
            }

            impl<L: $device<R>, R: Value> $by_hand for Operands<L, R> {$(
                #[inline(always)]
                fn $method(self) -> Called<bool, impl Operation> {
                    #[device]
                    fn $method<L: $device<R>, R: Value>($a: L, $b: R) -> bool {
                        $result
                    }

                    found($method::__device(self.0, self.1))
                }
            )*}
        )*

        pub trait CompareByFields<L, R> {
            $($(fn $method(&self) -> Called<bool, Derived<L, $number>> where L: Plain + $trait, R: SameAs<L>;)*)*
        }

        impl<L: Copy, R: Copy> CompareByFields<L, R> for Operands<L, R> {$($(
            #[inline(always)]
            fn $method(&self) -> Called<bool, Derived<L, $number>> where L: Plain + $trait, R: SameAs<L> {
                Called::new(self.0 $sign self.1.same())
            }
        )*)*}
    };
}
comparisons! {
    CompareByHand, DevicePartialEq, PartialEq:
        eq == 0 |a, b| a.eq(&b);
        ne != 1 |a, b| !a.eq(&b);
    |
    OrderByHand, DevicePartialOrd, PartialOrd:
        lt < 2 |a, b| matches!(a.partial_cmp(&b), Some(Ordering::Less));
        le <= 3 |a, b| matches!(a.partial_cmp(&b), Some(Ordering::Less | Ordering::Equal));
        gt > 4 |a, b| matches!(a.partial_cmp(&b), Some(Ordering::Greater));
        ge >= 5 |a, b| matches!(a.partial_cmp(&b), Some(Ordering::Greater | Ordering::Equal));
}

#[diagnostic::on_unimplemented(
    message = "cannot compare `{T}` with `{Self}` in kernel code",
    note = "both sides have one type, unless a `#[device] impl` compares the two"
)]
pub trait SameAs<T> {
    fn same(self) -> T;
}

#[diagnostic::do_not_recommend]
impl<T> SameAs<T> for T {
    #[inline(always)]
    fn same(self) -> T {
        self
    }
}
