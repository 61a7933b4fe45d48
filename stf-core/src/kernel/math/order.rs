//! The methods that compare numbers and give an `Ordering`.

use std::cmp::Ordering;

use stf_macros::device;

use super::IntegerMath;
use crate::data::Value;
use crate::kernel::Real;
use crate::kernel::number::Builtin;
use crate::kernel::overload::{DeviceOrd, DevicePartialEq, DevicePartialOrd};
use crate::kernel::witness::{Called, Traced};

#[device]
trait Comparisons: Builtin {
    fn equals(&self, other: &Self) -> bool {
        *self == *other
    }

    fn order(&self, other: &Self) -> Ordering {
        let unless_less = if *self > *other { Ordering::Greater } else { Ordering::Equal };
        if *self < *other { Ordering::Less } else { unless_less }
    }

    fn partial_order(&self, other: &Self) -> Option<Ordering> {
        if (*self <= *other) | (*self > *other) { Some(self.order(other)) } else { None }
    }
}

#[device]
impl<T: Builtin> Comparisons for T {}

#[diagnostic::do_not_recommend]
impl<T: Builtin> DevicePartialEq for T {
    #[inline(always)]
    fn __device_eq(&self, other: &T) -> Called<bool, impl Traced> {
        self.__device_equals(other)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Builtin> DevicePartialOrd for T {
    #[inline(always)]
    fn __device_partial_cmp(&self, other: &T) -> Called<Option<Ordering>, impl Traced> {
        self.__device_partial_order(other)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Builtin + Ord> DeviceOrd for T {
    #[inline(always)]
    fn __device_cmp(&self, other: &T) -> Called<Ordering, impl Traced> {
        self.__device_order(other)
    }
}

#[device]
pub trait TotalOrder: Value {
    fn total_cmp(&self, other: &Self) -> Ordering;
}

#[device]
impl<T: Real> TotalOrder for T {
    fn total_cmp(&self, other: &T) -> Ordering {
        total_rank(self.to_bits()).cmp(&total_rank(other.to_bits()))
    }
}

/// The place in the total order of the float that has these bits.
#[device]
pub(super) fn total_rank<B: IntegerMath>(bits: B) -> B::__Signed {
    let signed = bits as B::__Signed;
    if signed < 0 { signed ^ <B::__Signed>::__RANGE.1 } else { signed }
}
