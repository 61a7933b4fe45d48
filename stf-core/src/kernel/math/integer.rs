//! Methods of integers that are device code, other than those of `overflow.rs`.

use stf_macros::device;

use super::IntegerMath;
use super::overflow::checked;

#[device]
pub fn abs_diff<T: IntegerMath>(a: T, b: T) -> T::__Unsigned {
    (a.max(b) - a.min(b)) as T::__Unsigned
}

#[device]
pub fn unsigned_abs<T: IntegerMath>(a: T) -> T::__Unsigned {
    a.abs() as T::__Unsigned
}

#[device]
pub fn is_positive<T: IntegerMath>(a: T) -> bool {
    a > 0
}

#[device]
pub fn is_negative<T: IntegerMath>(a: T) -> bool {
    a < 0
}

#[device]
pub fn leading_ones<T: IntegerMath>(a: T) -> u32 {
    (!a).leading_zeros()
}

#[device]
pub fn trailing_ones<T: IntegerMath>(a: T) -> u32 {
    (!a).trailing_zeros()
}

#[device]
pub fn little_endian<T: IntegerMath>(a: T) -> T {
    if const { cfg!(target_endian = "little") } { a } else { a.swap_bytes() }
}

#[device]
pub fn big_endian<T: IntegerMath>(a: T) -> T {
    little_endian(a).swap_bytes()
}

/// It rounds towards zero.
#[device]
pub fn midpoint<T: IntegerMath>(a: T, b: T) -> T {
    let floor = (a & b) + ((a ^ b) >> 1_u32);
    floor + ((a ^ b) & (floor < 0) as T)
}

/// How far it is from `a` to the next multiple, in the direction of the sign of `step`.
#[device]
#[track_caller]
fn gap_to_multiple<T: IntegerMath>(a: T, step: T) -> T {
    let rest = a.wrapping_rem(step);
    if (rest != 0) & ((rest < 0) == (step < 0)) { step - rest } else { rest.wrapping_neg() }
}

#[device]
#[track_caller]
pub fn next_multiple_of<T: IntegerMath>(a: T, step: T) -> T {
    // The analysis has a term for `div_ceil`.
    if const { T::__IS_SIGNED } { a + gap_to_multiple(a, step) } else { a.div_ceil(step) * step }
}

#[device]
#[track_caller]
pub fn checked_next_multiple_of<T: IntegerMath>(a: T, step: T) -> Option<T> {
    if step == 0 { None } else { checked::add(a, gap_to_multiple(a, step)) }
}

#[device]
pub fn checked_next_power_of_two<T: IntegerMath>(a: T) -> Option<T> {
    let power = a.next_power_of_two();
    if power > 0 { Some(power) } else { None }
}

#[device]
#[track_caller]
pub fn isqrt<T: IntegerMath>(a: T) -> T {
    if const { T::__IS_SIGNED } {
        assert!(a >= 0, "the operand of `isqrt` is negative");
    }
    root(a)
}

#[device]
pub fn checked_isqrt<T: IntegerMath>(a: T) -> Option<T> {
    if a < 0 { None } else { Some(root(a)) }
}

#[device]
fn root<T: IntegerMath>(a: T) -> T {
    // This is exact for up to 32 bits, and for 64 at most 1 too large.
    let mut root = (a as f64).sqrt() as T;
    if const { T::__WIDTH > 64 } {
        // A step of Newton's method never gives too little, and doubles the 52 good bits.
        root = (root + a / root.max(1 as T)) >> 1_u32;
    }
    if const { T::__WIDTH > 32 } {
        let limited = (root as T::__Unsigned).min(!(0 as T::__Unsigned) >> (T::__WIDTH / 2));
        root = limited as T - (limited * limited > a as T::__Unsigned) as T;
    }
    root
}

#[device]
#[track_caller]
pub fn ilog10<T: IntegerMath>(a: T) -> u32 {
    assert!(a > 0, "the operand of `ilog10` is not positive");
    decimal_logarithm(a)
}

#[device]
fn decimal_logarithm<T: IntegerMath>(a: T) -> u32 {
    // The fraction is just below log10(2), so this is the logarithm of the next power of two.
    let most = ((T::__WIDTH - a.leading_zeros()) * 1233) >> 12_u32;
    most - (a < (10 as T).pow(most)) as u32
}

#[device]
#[track_caller]
pub fn ilog<T: IntegerMath>(mut a: T, base: T) -> u32 {
    assert!(a > 0, "the operand of `ilog` is not positive");
    assert!(base > 1, "the base of `ilog` is less than 2");
    let mut logarithm = 0_u32;
    while a >= base {
        a /= base;
        logarithm += 1;
    }
    logarithm
}

#[device]
pub fn checked_ilog2<T: IntegerMath>(a: T) -> Option<u32> {
    if a > 0 { Some(T::__WIDTH - 1 - a.leading_zeros()) } else { None }
}

#[device]
pub fn checked_ilog10<T: IntegerMath>(a: T) -> Option<u32> {
    if a > 0 { Some(decimal_logarithm(a)) } else { None }
}

#[device]
#[track_caller]
pub fn checked_ilog<T: IntegerMath>(a: T, base: T) -> Option<u32> {
    if a > 0 && base > 1 { Some(ilog(a, base)) } else { None }
}
