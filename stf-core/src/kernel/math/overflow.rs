//! Integer arithmetic that reports an overflow, and the other ways to treat one, which follow from that.
//!
//! A module is named after the prefix that its functions have as methods.

use stf_macros::device;

use super::IntegerMath;

/// An intrinsic that programs cannot call, since they do not import this trait.
pub(super) trait HighProduct: IntegerMath {
    #[inline(always)]
    fn __device_high_product(self, other: Self) -> Self {
        self.__high_product(other)
    }
}

impl<T: IntegerMath> HighProduct for T {}

pub mod overflowing {
    use super::*;

    /// `U` is as wide as `T`, and may differ in its sign.
    #[device]
    pub fn add<T: IntegerMath, U: IntegerMath>(a: T, b: U) -> (T, bool) {
        let sum = a + b as T;
        (sum, (sum < a) != (b < 0))
    }

    #[device]
    pub fn sub<T: IntegerMath, U: IntegerMath>(a: T, b: U) -> (T, bool) {
        let difference = a - b as T;
        (difference, (difference > a) != (b < 0))
    }

    #[device]
    pub fn mul<T: IntegerMath>(a: T, b: T) -> (T, bool) {
        // A negative factor is 2^BITS less than its bits say, which takes the other from the high half.
        let high = a.high_product(b) - (signs(a) & b) - (signs(b) & a);
        (a * b, high != signs(a * b))
    }

    /// All bits set if `a` is negative, and otherwise none.
    #[device]
    fn signs<T: IntegerMath>(a: T) -> T {
        ((a < 0) as T).wrapping_neg()
    }

    #[device]
    pub fn neg<T: IntegerMath>(a: T) -> (T, bool) {
        sub(0 as T, a)
    }

    #[device]
    pub fn abs<T: IntegerMath>(a: T) -> (T, bool) {
        (a.abs(), a.abs() < 0)
    }

    #[device]
    pub fn shl<T: IntegerMath>(a: T, by: u32) -> (T, bool) {
        (a << by, by >= T::__WIDTH)
    }

    #[device]
    pub fn shr<T: IntegerMath>(a: T, by: u32) -> (T, bool) {
        (a >> by, by >= T::__WIDTH)
    }

    #[device]
    pub fn pow<T: IntegerMath>(mut base: T, mut exponent: u32) -> (T, bool) {
        let (mut power, mut overflows) = (1 as T, false);
        while exponent > 0 {
            let product = mul(power, if exponent & 1 == 1 { base } else { 1 as T });
            let square = mul(base, base);
            exponent >>= 1;
            // The last square is no factor of the result.
            overflows |= product.1 | (square.1 & (exponent > 0));
            (power, base) = (product.0, square.0);
        }
        (power, overflows)
    }

    macro_rules! divisions {
        ($($name:ident: |$a:ident, $b:ident| $result:expr;)*) => {$(
            #[device]
            #[track_caller]
            pub fn $name<T: IntegerMath>($a: T, $b: T) -> (T, bool) {
                // `MIN / -1` wraps to what `MIN / 1` gives.
                let overflows = T::__IS_SIGNED & ($a == T::__RANGE.0) & (!$b == 0);
                let $b = if overflows { 1 as T } else { $b };
                ($result, overflows)
            }
        )*};
    }
    divisions! {
        div: |a, b| a / b;
        rem: |a, b| a % b;
        div_euclid: |a, b| a.div_euclid(b);
        rem_euclid: |a, b| a.rem_euclid(b);
    }
}

/// Defines functions that pass what their namesakes in `overflowing` give to `$treat`.
macro_rules! treated {
    ($(#[$attribute:meta])* $treat:ident -> $output:ty:) => {};
    (
        $(#[$attribute:meta])* $treat:ident -> $output:ty:
        $name:ident $(<$other:ident>)? ($($argument:ident: $type:ty)?) $($rest:tt)*
    ) => {
        #[device]
        $(#[$attribute])*
        pub fn $name<T: IntegerMath $(, $other: IntegerMath)?>(a: T $(, $argument: $type)?) -> $output {
            $treat(overflowing::$name(a $(, $argument)?))
        }

        treated!($(#[$attribute])* $treat -> $output: $($rest)*);
    };
}

pub mod checked {
    use super::*;

    #[device]
    fn if_it_fits<T: IntegerMath>((value, overflows): (T, bool)) -> Option<T> {
        if overflows { None } else { Some(value) }
    }

    treated! { if_it_fits -> Option<T>:
        add<U>(b: U) sub<U>(b: U) mul(b: T) neg() abs() shl(by: u32) shr(by: u32) pow(exponent: u32)
    }

    macro_rules! divisions {
        ($($name:ident)*) => {$(
            #[device]
            #[track_caller]
            pub fn $name<T: IntegerMath>(a: T, b: T) -> Option<T> {
                if b == 0 { None } else { if_it_fits(overflowing::$name(a, b)) }
            }
        )*};
    }
    divisions!(div rem div_euclid rem_euclid);

    #[device]
    pub fn signed_diff<T: IntegerMath>(a: T, b: T) -> Option<T::__Signed> {
        let difference = (a - b) as T::__Signed;
        if_it_fits((difference, (difference < 0) != (a < b)))
    }
}

pub mod strict {
    use super::*;

    #[device]
    #[track_caller]
    fn must_fit<T: IntegerMath>((value, overflows): (T, bool)) -> T {
        assert!(!overflows, "strict arithmetic overflows");
        value
    }

    treated! { #[track_caller] must_fit -> T:
        add<U>(b: U) sub<U>(b: U) mul(b: T) neg() abs() shl(by: u32) shr(by: u32) pow(exponent: u32)
        div(b: T) rem(b: T) div_euclid(b: T) rem_euclid(b: T)
    }
}

pub mod wrapping {
    use super::*;

    #[device]
    fn wrapped<T: IntegerMath>((value, _): (T, bool)) -> T {
        value
    }

    treated!(wrapped -> T: add<U>(b: U) sub<U>(b: U) abs() shl(by: u32) shr(by: u32));
    treated!(#[track_caller] wrapped -> T: div(b: T) rem(b: T) div_euclid(b: T) rem_euclid(b: T));

    #[device]
    pub fn pow<T: IntegerMath>(base: T, exponent: u32) -> T {
        base.pow(exponent)
    }
}

pub mod saturating {
    use super::*;

    #[device]
    fn limited<T: IntegerMath>((value, overflows): (T, bool), downwards: bool) -> T {
        let limit = if downwards { T::__RANGE.0 } else { T::__RANGE.1 };
        if overflows { limit } else { value }
    }

    #[device]
    pub fn add<T: IntegerMath, U: IntegerMath>(a: T, b: U) -> T {
        limited(overflowing::add(a, b), b < 0)
    }

    #[device]
    pub fn sub<T: IntegerMath, U: IntegerMath>(a: T, b: U) -> T {
        limited(overflowing::sub(a, b), b > 0)
    }

    #[device]
    pub fn neg<T: IntegerMath>(a: T) -> T {
        sub(0 as T, a)
    }

    #[device]
    pub fn abs<T: IntegerMath>(a: T) -> T {
        limited(overflowing::abs(a), false)
    }

    #[device]
    #[track_caller]
    pub fn div<T: IntegerMath>(a: T, b: T) -> T {
        limited(overflowing::div(a, b), false)
    }

    #[device]
    pub fn pow<T: IntegerMath>(base: T, exponent: u32) -> T {
        limited(overflowing::pow(base, exponent), (base < 0) & (exponent & 1 == 1))
    }
}

pub mod unbounded {
    use super::*;

    #[device]
    pub fn shl<T: IntegerMath>(a: T, by: u32) -> T {
        if by < T::__WIDTH { a << by } else { 0 as T }
    }

    #[device]
    pub fn shr<T: IntegerMath>(a: T, by: u32) -> T {
        if by < T::__WIDTH { a >> by } else { a >> (T::__WIDTH - 1) >> 1_u32 }
    }
}

/// Steps of arithmetic on numbers of many words.
pub mod carrying {
    use super::*;

    #[device]
    pub fn add<T: IntegerMath>(a: T, b: T, carry: bool) -> (T, bool) {
        let first = overflowing::add(a, b);
        let second = overflowing::add(first.0, carry as T);
        (second.0, first.1 != second.1)
    }

    #[device]
    pub fn sub<T: IntegerMath>(a: T, b: T, borrow: bool) -> (T, bool) {
        let first = overflowing::sub(a, b);
        let second = overflowing::sub(first.0, borrow as T);
        (second.0, first.1 != second.1)
    }

    #[device]
    pub fn mul<T: IntegerMath>(a: T, b: T, carry: T) -> (T, T) {
        let (low, overflows) = overflowing::add(a * b, carry);
        (low, a.high_product(b) + overflows as T)
    }

    #[device]
    pub fn mul_add<T: IntegerMath>(a: T, b: T, carry: T, addend: T) -> (T, T) {
        let (low, high) = mul(a, b, carry);
        let (low, overflows) = overflowing::add(low, addend);
        (low, high + overflows as T)
    }
}
