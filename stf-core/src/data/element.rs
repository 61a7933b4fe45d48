//! The types that kernels compute with, and those that data can hold.

use std::array;

use bytemuck::Zeroable;

use crate::ir::{Class, NumberType, Type};

/// A type that kernel code can hold in a variable.
///
/// Values are numbers, `bool`, views, tuples, arrays and options of values, and structs and enums
/// with `#[derive(Element)]`, `#[derive(Bundle)]` or `#[device]`.
///
/// # Safety
///
/// Only stf's macros implement this. They make sure that the type runs no host code behind a
/// kernel's back, through `Drop`, `Deref` or `.await`, by which a view could outlive its task.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a value that kernel code can hold",
    note = "a struct or an enum needs `#[derive(Element)]`, `#[derive(Bundle)]` or `#[device]`"
)]
pub unsafe trait Value: Copy + 'static {
    #[doc(hidden)]
    fn __type() -> Type;

    /// Adds the bits of each number in the value. Those of an enum are its tag and the fields of that
    /// variant. Views and the like are never constants.
    #[doc(hidden)]
    fn __numbers(self, _numbers: &mut Vec<u64>) {}

    /// For an integer, its least and its greatest value.
    #[doc(hidden)]
    const __INTEGERS: Option<(i128, i128)> = None;

    /// The value of an integer, if that fits.
    #[doc(hidden)]
    #[inline(always)]
    fn __to_i64(self) -> Option<i64> {
        None
    }
}

/// A [`Value`] that holds only numbers, with no view or other handle in it.
///
/// Kernel code can compare and print such values.
///
/// # Safety
///
/// Only stf's macros implement this. Host code may be given such a value.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is more than plain data, so kernel code cannot compare or print it",
    note = "for a point, use `.index()` or `.coords()`"
)]
pub unsafe trait Plain: Value {
    /// The inverse of `Value::__numbers`.
    #[doc(hidden)]
    fn __from_numbers(numbers: &mut dyn Iterator<Item = u64>) -> Self;
}

/// A type that can be an element of a [`Data`](crate::Data) array.
///
/// Elements are numbers, `bool`, arrays of elements, and structs and enums with
/// [`#[derive(Element)]`](macro@crate::Element).
///
/// # Safety
///
/// Implement this trait only by deriving it. Its hidden methods must keep to the type's own bytes,
/// and cover all of them except padding.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an element of logical data",
    note = "elements are numbers, `bool`, arrays of elements, and structs and enums with `#[derive(Element)]`",
    note = "a tuple or an `Option` has no fixed layout: declare a struct or an enum in its place"
)]
pub unsafe trait Element: Plain + Zeroable + Send + Sync {
    /// Whether it has no padding, and any bits are a value.
    #[doc(hidden)]
    const __IS_POD: bool;

    /// Whether any of its numbers is an `f32`.
    #[doc(hidden)]
    const __HAS_F32: bool;

    /// Whether any is an `f32` or an `f64`.
    #[doc(hidden)]
    const __HAS_FLOATS: bool;

    /// Visits the offset and size of each number in an element that starts at `offset`.
    #[doc(hidden)]
    fn for_each_number(offset: usize, visit: &mut impl FnMut(usize, usize));

    /// Whether each `bool` and each tag at `place` is one. This and the next two methods take an aligned
    /// place, whose fields are initialised.
    #[doc(hidden)]
    #[inline(always)]
    unsafe fn __is_valid(_place: *const u8) -> bool {
        true
    }

    /// Takes any byte but 0 as `true`, and a tag that is none as that of the last variant.
    #[doc(hidden)]
    #[inline(always)]
    unsafe fn __read(place: *const u8) -> Self {
        // SAFETY: the caller's contract, and only types for which any bits are a value keep this body.
        unsafe { place.cast::<Self>().read() }
    }

    /// Leaves the padding as it is.
    #[doc(hidden)]
    #[inline(always)]
    unsafe fn __write(self, place: *mut u8) {
        // SAFETY: the caller's contract.
        unsafe { place.cast::<Self>().write(self) }
    }
}

macro_rules! numbers {
    ($($class:ident, |$value:ident| $bits:expr, $from_bits:expr, $($number:ident)*;)*) => {$($(
        // SAFETY: a primitive has neither `Drop` nor `Deref`.
        unsafe impl Value for $number {
            fn __type() -> Type {
                let (name, bytes) = (stringify!($number), size_of::<Self>());
                Type::Number(NumberType { name, bytes, class: Class::$class })
            }

            fn __numbers(self, numbers: &mut Vec<u64>) {
                let $value = self;
                numbers.push($bits as u64);
            }

            const __INTEGERS: Option<(i128, i128)> = match Class::$class {
                Class::Real => None,
                _ => Some((Self::MIN as i128, Self::MAX as i128)),
            };

            #[inline(always)]
            fn __to_i64(self) -> Option<i64> {
                Self::__INTEGERS.and(num_traits::ToPrimitive::to_i64(&self))
            }
        }

        // SAFETY: it is a number.
        unsafe impl Plain for $number {
            fn __from_numbers(numbers: &mut dyn Iterator<Item = u64>) -> Self {
                $from_bits(numbers.next().unwrap_or(0) as _)
            }
        }

        // SAFETY: it is its own only field.
        unsafe impl Element for $number {
            const __IS_POD: bool = true;
            const __HAS_F32: bool = Self::__HAS_FLOATS && size_of::<Self>() == 4;
            const __HAS_FLOATS: bool = matches!(Class::$class, Class::Real);

            #[inline(always)]
            fn for_each_number(offset: usize, visit: &mut impl FnMut(usize, usize)) {
                visit(offset, size_of::<Self>());
            }
        }
    )*)*};
}
numbers! {
    Unsigned, |value| value, std::convert::identity, u8 u16 u32 u64 usize;
    Signed, |value| value, std::convert::identity, i8 i16 i32 i64 isize;
    Real, |value| value.to_bits(), Self::from_bits, f32 f64;
}

// SAFETY: a primitive has neither `Drop` nor `Deref`.
unsafe impl Value for bool {
    fn __type() -> Type {
        Type::Bool
    }

    fn __numbers(self, numbers: &mut Vec<u64>) {
        numbers.push(self.into());
    }
}

// SAFETY: it is a number.
unsafe impl Plain for bool {
    fn __from_numbers(numbers: &mut dyn Iterator<Item = u64>) -> Self {
        u8::__from_numbers(numbers) != 0
    }
}

// SAFETY: it is its own only field.
unsafe impl Element for bool {
    const __IS_POD: bool = false;
    const __HAS_F32: bool = false;
    const __HAS_FLOATS: bool = false;

    #[inline(always)]
    fn for_each_number(offset: usize, visit: &mut impl FnMut(usize, usize)) {
        visit(offset, 1);
    }

    #[inline(always)]
    unsafe fn __is_valid(place: *const u8) -> bool {
        // SAFETY: the caller's contract.
        unsafe { place.read() <= 1 }
    }

    #[inline(always)]
    unsafe fn __read(place: *const u8) -> Self {
        // SAFETY: the caller's contract.
        unsafe { place.read() != 0 }
    }
}

// SAFETY: an array adds no behaviour to its items.
unsafe impl<T: Value, const N: usize> Value for [T; N] {
    fn __type() -> Type {
        Type::Array(T::__type().into(), N)
    }

    fn __numbers(self, numbers: &mut Vec<u64>) {
        self.into_iter().for_each(|item| item.__numbers(numbers));
    }
}

// SAFETY: an array holds only its items.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {
    fn __from_numbers(numbers: &mut dyn Iterator<Item = u64>) -> Self {
        array::from_fn(|_| T::__from_numbers(numbers))
    }
}

// SAFETY: the items lie side by side and fill the array.
unsafe impl<T: Element, const N: usize> Element for [T; N] {
    const __IS_POD: bool = T::__IS_POD;
    const __HAS_F32: bool = T::__HAS_F32;
    const __HAS_FLOATS: bool = T::__HAS_FLOATS;

    #[inline(always)]
    fn for_each_number(offset: usize, visit: &mut impl FnMut(usize, usize)) {
        for item in 0..N {
            T::for_each_number(offset + item * size_of::<T>(), visit);
        }
    }

    #[inline(always)]
    unsafe fn __is_valid(place: *const u8) -> bool {
        // SAFETY: the caller's contract.
        (0..N).all(|item| unsafe { T::__is_valid(place.add(item * size_of::<T>())) })
    }

    #[inline(always)]
    unsafe fn __read(place: *const u8) -> Self {
        // SAFETY: the caller's contract.
        unsafe {
            if T::__IS_POD {
                return place.cast::<Self>().read();
            }
            array::from_fn(|item| T::__read(place.add(item * size_of::<T>())))
        }
    }

    #[inline(always)]
    unsafe fn __write(self, place: *mut u8) {
        // SAFETY: the caller's contract.
        unsafe {
            if T::__IS_POD {
                return place.cast::<Self>().write(self);
            }
            (0..N).for_each(|item| self[item].__write(place.add(item * size_of::<T>())));
        }
    }
}

macro_rules! tuples {
    ($(($($item:ident)*))*) => {$(
        #[diagnostic::do_not_recommend]
        // SAFETY: a tuple adds no behaviour to its items.
        unsafe impl<$($item: Value),*> Value for ($($item,)*) {
            fn __type() -> Type {
                Type::tuple([$($item::__type()),*])
            }

            #[allow(non_snake_case, reason = "the items are named after their types")]
            fn __numbers(self, _numbers: &mut Vec<u64>) {
                let ($($item,)*) = self;
                $($item.__numbers(_numbers);)*
            }
        }

        #[diagnostic::do_not_recommend]
        // SAFETY: a tuple holds only its items.
        unsafe impl<$($item: Plain),*> Plain for ($($item,)*) {
            #[allow(clippy::unused_unit, reason = "the first tuple is empty")]
            fn __from_numbers(_numbers: &mut dyn Iterator<Item = u64>) -> Self {
                ($($item::__from_numbers(_numbers),)*)
            }
        }
    )*};
}
tuples! {
    () (A) (A B) (A B C) (A B C D) (A B C D E) (A B C D E F) (A B C D E F G) (A B C D E F G H)
}
