//! `num_complex::Complex` as an element.

use num_complex::Complex;
use stf_macros::device;

use super::{Real, Reduction, op};
use crate::data::{Element, Value};
use crate::ir::Type;
use crate::sealed::Sealed;

impl<T> Sealed for Complex<T> {}

// SAFETY: it has neither `Drop` nor `Deref`.
unsafe impl<T: Real> Value for Complex<T> {
    fn __type() -> Type {
        let fields = [("re", T::__type()), ("im", T::__type())];
        Type::record("Complex", &fields, Some(align_of::<Self>()))
    }

    fn __numbers(self, numbers: &mut Vec<u64>) {
        [self.re, self.im].__numbers(numbers);
    }
}

// SAFETY: it is `repr(C)`, with two fields of one type.
unsafe impl<T: Real> Element for Complex<T> {
    const __HAS_F32: bool = T::__HAS_F32;
    const __HAS_FLOATS: bool = T::__HAS_FLOATS;

    #[inline(always)]
    fn for_each_number(offset: usize, visit: &mut impl FnMut(usize, usize)) {
        <[T; 2]>::for_each_number(offset, visit);
    }
}

/// Complex arithmetic for kernel code, whose operators work only on real numbers and integers.
/// The results are those of `num_complex`.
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
        let (product, norm) = (self.mul(other.conj()), other.norm_sqr());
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
}

#[device]
impl<T: Real> Reduction<Complex<T>> for op::Add {
    const COMMUTES: bool = true;

    fn identity() -> Complex<T> {
        Complex { re: T::ZERO, im: T::ZERO }
    }

    fn combine(a: Complex<T>, b: Complex<T>) -> Complex<T> {
        a.add(b)
    }
}
