//! `num_complex::Complex` as an element.

use num_complex::Complex;
use stf_macros::device;

use super::operators::{WithNumber, names};
use super::overload::*;
use super::prelude::{Factor, Summand};
use super::witness::{Called, Traced};
use super::{Real, Reduction, op};
use crate::data::{Element, Plain, Value};
use crate::ir::{RecordLayout, Type};
use crate::sealed::Sealed;

impl<T> Sealed for Complex<T> {}

// SAFETY: it has neither `Drop` nor `Deref`.
unsafe impl<T: Real> Value for Complex<T> {
    fn __type() -> Type {
        let fields = [("re", T::__type()), ("im", T::__type())];
        Type::record("Complex", &fields, RecordLayout::of::<Self>(&[0, size_of::<T>()]))
    }

    fn __numbers(self, numbers: &mut Vec<u64>) {
        [self.re, self.im].__numbers(numbers);
    }
}

// SAFETY: it is two numbers.
unsafe impl<T: Real> Plain for Complex<T> {
    fn __from_numbers(numbers: &mut dyn Iterator<Item = u64>) -> Self {
        Self { re: T::__from_numbers(numbers), im: T::__from_numbers(numbers) }
    }
}

// SAFETY: it is `repr(C)`, with two fields of one type.
unsafe impl<T: Real> Element for Complex<T> {
    const __IS_POD: bool = true;
    const __HAS_F32: bool = T::__HAS_F32;
    const __HAS_FLOATS: bool = T::__HAS_FLOATS;

    #[inline(always)]
    fn for_each_number(offset: usize, visit: &mut impl FnMut(usize, usize)) {
        <[T; 2]>::for_each_number(offset, visit);
    }
}

/// The methods that kernel code can call on complex numbers, beside their operators.
///
/// The arithmetic gives the results of `num_complex`. This needs the feature `num-complex`.
#[device]
pub trait ComplexMath<T: Real>: Value + Sealed {
    /// `self + other`.
    fn add(self, other: Self) -> Self;
    /// `self - other`.
    fn sub(self, other: Self) -> Self;
    /// `self * other`.
    fn mul(self, other: Self) -> Self;
    /// `self / other`.
    fn div(self, other: Self) -> Self;
    /// `self * factor`.
    fn scale(self, factor: T) -> Self;
    /// The conjugate.
    fn conj(self) -> Self;
    /// The square of the magnitude.
    fn norm_sqr(self) -> T;
    /// The magnitude.
    fn norm(self) -> T;
    /// The angle.
    fn arg(self) -> T;
    /// `1 / self`.
    fn inv(self) -> Self;
    /// `e` to the power of `self`, for finite numbers.
    fn exp(self) -> Self;
    /// `re + im * i`.
    fn new(re: T, im: T) -> Self;
    /// The number with that magnitude and angle.
    fn from_polar(norm: T, arg: T) -> Self;
}

#[device]
impl<T: Real> ComplexMath<T> for Complex<T> {
    fn add(self, other: Self) -> Self {
        Complex { re: self.re + other.re, im: self.im + other.im }
    }

    fn sub(self, other: Self) -> Self {
        Complex { re: self.re - other.re, im: self.im - other.im }
    }

    fn mul(self, other: Self) -> Self {
        let re = self.re * other.re - self.im * other.im;
        Complex { re, im: self.re * other.im + self.im * other.re }
    }

    fn div(self, other: Self) -> Self {
        let (product, norm) = (self * other.conj(), other.norm_sqr());
        Complex { re: product.re / norm, im: product.im / norm }
    }

    fn scale(self, factor: T) -> Self {
        Complex { re: self.re * factor, im: self.im * factor }
    }

    fn conj(self) -> Self {
        Complex { re: self.re, im: -self.im }
    }

    fn norm_sqr(self) -> T {
        self.re * self.re + self.im * self.im
    }

    fn norm(self) -> T {
        self.re.hypot(self.im)
    }

    fn arg(self) -> T {
        self.im.atan2(self.re)
    }

    fn inv(self) -> Self {
        self.conj() / self.norm_sqr()
    }

    fn exp(self) -> Self {
        Self::from_polar(self.re.exp(), self.im)
    }

    fn new(re: T, im: T) -> Self {
        Complex { re, im }
    }

    fn from_polar(norm: T, arg: T) -> Self {
        let (sine, cosine) = arg.sin_cos();
        Complex { re: norm * cosine, im: norm * sine }
    }
}

/// `num_complex` has implemented the traits of `std::ops`, and this gives them their device code.
macro_rules! operators {
    ($(
        $trait:ident, $device:ident, $twin:ident, $assign:ident, $device_assign:ident, $assign_twin:ident, $sign:tt,
        |$z:ident, $x:ident| $by_real:expr, $of_real:expr;
    )*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Real> $device for Complex<T> {
            #[inline(always)]
            fn $twin(self, right: Self) -> Called<Self, impl Traced> {
                ComplexMath::$twin(self, right)
            }
        }

        operators!(@with [T: Real] $device<T>, $twin, Complex<T>, T, T, |$z, $x| $by_real);
        operators!(@with [] $device<Complex<f32>>, $twin, f32, Complex<f32>, f32, |$x, $z| $of_real);
        operators!(@with [] $device<Complex<f64>>, $twin, f64, Complex<f64>, f64, |$x, $z| $of_real);
        impl<T: Real> WithNumber<Complex<T>, T> for names::$trait {}
        impl<T: Real> WithNumber<T, Complex<T>> for names::$trait {}
        impl<T: Real> WithNumber<Complex<T>, T> for names::$assign {}
        operators!(@assign $device_assign, $assign_twin, $sign, Complex<T>);
        operators!(@assign $device_assign, $assign_twin, $sign, T);
    )*};
    (@with [$($generics:tt)*] $device:path, $twin:ident, $left:ty, $right:ty, $real:ty, |$a:ident, $b:ident| $result:expr) => {
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> $device for $left {
            #[inline(always)]
            fn $twin(self, right: $right) -> Called<Complex<$real>, impl Traced> {
                #[device]
                fn mixed<$($generics)*>($a: $left, $b: $right) -> Complex<$real> {
                    $result
                }

                mixed::__device(self, right)
            }
        }
    };
    (@assign $device:ident, $twin:ident, $sign:tt, $right:ty) => {
        #[diagnostic::do_not_recommend]
        impl<T: Real> $device<$right> for Complex<T> {
            #[inline(always)]
            fn $twin(&mut self, right: $right) -> Called<(), impl Traced> {
                #[device]
                trait Assignment<R>: Value {
                    fn assign(&mut self, right: R);
                }

                #[device]
                impl<T: Real> Assignment<$right> for Complex<T> {
                    fn assign(&mut self, right: $right) {
                        *self = *self $sign right;
                    }
                }

                self.__device_assign(right)
            }
        }
    };
}
operators! {
    Add, DeviceAdd, __device_add, AddAssign, DeviceAddAssign, __device_add_assign, +,
    |z, x| Complex { re: z.re + x, im: z.im }, Complex { re: x + z.re, im: z.im };
    Sub, DeviceSub, __device_sub, SubAssign, DeviceSubAssign, __device_sub_assign, -,
    |z, x| Complex { re: z.re - x, im: z.im }, Complex { re: x - z.re, im: 0.0 - z.im };
    Mul, DeviceMul, __device_mul, MulAssign, DeviceMulAssign, __device_mul_assign, *,
    |z, x| z.scale(x), z.scale(x);
    Div, DeviceDiv, __device_div, DivAssign, DeviceDivAssign, __device_div_assign, /,
    |z, x| Complex { re: z.re / x, im: z.im / x },
    Complex { re: x * z.re / z.norm_sqr(), im: 0.0 - x * z.im / z.norm_sqr() };
}

#[diagnostic::do_not_recommend]
impl<T: Real> DeviceNeg for Complex<T> {
    #[inline(always)]
    fn __device_neg(self) -> Called<Self, impl Traced> {
        #[device]
        fn neg<T: Real>(z: Complex<T>) -> Complex<T> {
            Complex { re: -z.re, im: -z.im }
        }

        neg::__device(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Real> Summand for Complex<T> {
    #[inline(always)]
    fn of_none() -> Self {
        Self { re: T::ZERO, im: T::ZERO }
    }
}

#[diagnostic::do_not_recommend]
impl<T: Real> Factor for Complex<T> {
    #[inline(always)]
    fn of_none() -> Self {
        Self { re: T::ONE, im: T::ZERO }
    }
}

#[device]
impl<T: Real> Reduction<Complex<T>> for op::Add {
    const COMMUTES: bool = true;

    fn identity() -> Complex<T> {
        Complex { re: T::ZERO, im: T::ZERO }
    }

    fn combine(a: Complex<T>, b: Complex<T>) -> Complex<T> {
        a + b
    }
}
