//! The types that kernels compute with, and those that data can hold.

use bytemuck::Pod;

use crate::ir::{Class, NumberType, Type};

/// A type that kernel code can hold in a variable: numbers, `bool`, tuples and arrays of values,
/// views, and structs with `#[derive(Element)]`, `#[derive(Bundle)]` or `#[device]`.
///
/// # Safety
///
/// Only stf's macros implement this. They make sure that the type runs no host code behind a
/// kernel's back, through `Drop`, `Deref` or `.await`, by which a view could outlive its task.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a value that kernel code can hold",
    note = "a struct needs `#[derive(Element)]`, `#[derive(Bundle)]` or `#[device]`"
)]
pub unsafe trait Value: Copy + 'static {
    #[doc(hidden)]
    fn __type() -> Type;

    /// Adds the bits of each number in the value. Views and the like are never constants.
    #[doc(hidden)]
    fn __numbers(self, _numbers: &mut Vec<u64>) {}
}

/// What an array of logical data can hold: numbers, arrays of elements, and structs with
/// `#[derive(Element)]`.
///
/// # Safety
///
/// Derive it. The hidden method must list fields that lie inside the type and cover it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an element of logical data",
    note = "elements are numbers, arrays of elements, and structs with `#[derive(Element)]`",
    note = "for flags, use `u8` in place of `bool`"
)]
pub unsafe trait Element: Value + Pod + Send + Sync {
    /// Whether any of its numbers is an `f32`.
    #[doc(hidden)]
    const __HAS_F32: bool;

    /// Whether any is an `f32` or an `f64`.
    #[doc(hidden)]
    const __HAS_FLOATS: bool;

    /// Visits the offset and size of each number in an element that starts at `offset`.
    #[doc(hidden)]
    fn for_each_number(offset: usize, visit: &mut impl FnMut(usize, usize));
}

macro_rules! numbers {
    ($($class:ident, |$value:ident| $bits:expr, $($number:ident)*;)*) => {$($(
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
        }

        // SAFETY: it is its own only field.
        unsafe impl Element for $number {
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
    Unsigned, |value| value, u8 u16 u32 u64 usize;
    Signed, |value| value, i8 i16 i32 i64 isize;
    Real, |value| value.to_bits(), f32 f64;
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

// SAFETY: an array adds no behaviour to its items.
unsafe impl<T: Value, const N: usize> Value for [T; N] {
    fn __type() -> Type {
        Type::Array(T::__type().into(), N)
    }

    fn __numbers(self, numbers: &mut Vec<u64>) {
        self.into_iter().for_each(|item| item.__numbers(numbers));
    }
}

// SAFETY: the items lie side by side and fill the array.
unsafe impl<T: Element, const N: usize> Element for [T; N] {
    const __HAS_F32: bool = T::__HAS_F32;
    const __HAS_FLOATS: bool = T::__HAS_FLOATS;

    #[inline(always)]
    fn for_each_number(offset: usize, visit: &mut impl FnMut(usize, usize)) {
        for item in 0..N {
            T::for_each_number(offset + item * size_of::<T>(), visit);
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
    )*};
}
tuples! {
    () (A) (A B) (A B C) (A B C D) (A B C D E) (A B C D E F) (A B C D E F G) (A B C D E F G H)
}
