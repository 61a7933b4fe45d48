//! Vectors of two, three and four numbers.
//!
//! Each operation is written out for each field. With no loop and no index, a kernel that uses them
//! on floats has nothing that can fail, and so still runs in the CPU's vectors.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use stf_core::prelude::*;

use crate::Uniform;

/// `a op= b` as `a = a op b`.
macro_rules! assigning_form {
    ($left:ident, $right:ty, $trait:ident, $method:ident, $sign:tt) => {
        #[device]
        impl<T: Number> $trait<$right> for $left<T> {
            fn $method(&mut self, right: $right) {
                *self = *self $sign right;
            }
        }
    };
}
pub(crate) use assigning_form;

/// An operator that applies to each field, of a vector or of a matrix.
macro_rules! by_fields {
    ($name:ident { $($field:ident)+ } $trait:ident, $method:ident, $sign:tt, Self) => {
        #[device]
        impl<T: Number> $trait for $name<T> {
            type Output = Self;

            fn $method(self, right: Self) -> Self {
                Self { $($field: self.$field $sign right.$field),+ }
            }
        }
    };
    ($name:ident { $($field:ident)+ } $trait:ident, $method:ident, $sign:tt, T) => {
        #[device]
        impl<T: Number> $trait<T> for $name<T> {
            type Output = Self;

            fn $method(self, right: T) -> Self {
                Self { $($field: self.$field $sign right),+ }
            }
        }
    };
    // Rust allows a number on the left only for one type at a time.
    ($name:ident { $($field:ident)+ } $trait:ident, $method:ident, $sign:tt, left $real:ident) => {
        #[device]
        impl $trait<$name<$real>> for $real {
            type Output = $name<$real>;

            #[inline]
            fn $method(self, right: $name<$real>) -> $name<$real> {
                $name { $($field: self $sign right.$field),+ }
            }
        }
    };
    ($name:ident { $($field:ident)+ } Neg) => {
        #[device]
        impl<T: Number + Neg<Output = T>> Neg for $name<T> {
            type Output = Self;

            fn neg(self) -> Self {
                Self { $($field: -self.$field),+ }
            }
        }
    };
}
pub(crate) use by_fields;

macro_rules! arithmetic {
    ($name:ident $fields:tt $($trait:ident $method:ident $assign:ident $assign_method:ident $sign:tt;)+) => {$(
        by_fields!($name $fields $trait, $method, $sign, Self);
        by_fields!($name $fields $trait, $method, $sign, T);
        by_fields!($name $fields $trait, $method, $sign, left f32);
        by_fields!($name $fields $trait, $method, $sign, left f64);
        assigning_form!($name, $name<T>, $assign, $assign_method, $sign);
        assigning_form!($name, T, $assign, $assign_method, $sign);
    )+};
}

macro_rules! reduction {
    ($name:ident { $($field:ident)+ } $op:ident) => {
        #[device]
        impl<T: Number> Reduction<$name<T>> for op::$op {
            const COMMUTES: bool = true;

            fn identity() -> $name<T> {
                $name::splat(<Self as Reduction<T>>::identity())
            }

            fn combine(a: $name<T>, b: $name<T>) -> $name<T> {
                $name { $($field: <Self as Reduction<T>>::combine(a.$field, b.$field)),+ }
            }
        }
    };
}

macro_rules! vector {
    ($(#[$doc:meta])* $name:ident, $len:literal, $first:ident $($other:ident)+; $($field:ident $unit:ident)+) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Element)]
        #[repr(C)]
        pub struct $name<T> {
            $(
                #[doc = concat!("The component along ", stringify!($field), ".")]
                pub $field: T,
            )+
        }

        impl<T: Number> $name<T> {
            /// All components are 0.
            pub const ZERO: Self = Self { $($field: T::ZERO),+ };
            /// All components are 1.
            pub const ONE: Self = Self { $($field: T::ONE),+ };
            $(
                #[doc = concat!("The unit vector along ", stringify!($field), ".")]
                pub const $unit: Self = Self { $field: T::ONE, ..Self::ZERO };
            )+
        }

        #[device]
        impl<T: Element> $name<T> {
            /// The vector with these components.
            pub fn new($($field: T),+) -> Self {
                Self { $($field),+ }
            }

            /// The vector whose components are all `value`.
            pub fn splat(value: T) -> Self {
                Self { $($field: value),+ }
            }

            /// The vector with these components.
            pub fn from_array([$($field),+]: [T; $len]) -> Self {
                Self { $($field),+ }
            }

            /// The components.
            pub fn to_array(self) -> [T; $len] {
                [$(self.$field),+]
            }

            /// Applies `f` to each component. `v.map(|it| it as f64)` changes the type.
            pub fn map<U: Element>(self, mut f: impl FnMut(T) -> U) -> $name<U> {
                $name { $($field: f(self.$field)),+ }
            }
        }

        #[device]
        impl<T: Number> $name<T> {
            /// The scalar product.
            pub fn dot(self, other: Self) -> T {
                (self * other).element_sum()
            }

            /// The scalar product with itself.
            pub fn length_squared(self) -> T {
                self.dot(self)
            }

            /// The square of the distance between two points.
            pub fn distance_squared(self, other: Self) -> T {
                (self - other).length_squared()
            }

            /// The lesser of each pair of components. NaN loses to a number.
            pub fn min(self, other: Self) -> Self {
                Self { $($field: self.$field.min(other.$field)),+ }
            }

            /// The greater of each pair of components. NaN loses to a number.
            pub fn max(self, other: Self) -> Self {
                Self { $($field: self.$field.max(other.$field)),+ }
            }

            /// `self.max(low).min(high)`. Unlike a number's `clamp`, it cannot fail.
            pub fn clamp(self, low: Self, high: Self) -> Self {
                self.max(low).min(high)
            }

            /// The magnitude of each component.
            pub fn abs(self) -> Self {
                Self { $($field: self.$field.abs()),+ }
            }

            /// The sum of the components, from x on.
            pub fn element_sum(self) -> T {
                self.$first $(+ self.$other)+
            }

            /// The least component.
            pub fn min_element(self) -> T {
                self.$first $(.min(self.$other))+
            }

            /// The greatest component.
            pub fn max_element(self) -> T {
                self.$first $(.max(self.$other))+
            }
        }

        #[device]
        impl<T: Real> $name<T> {
            /// The Euclidean length, which is infinite if the squares overflow.
            pub fn length(self) -> T {
                self.length_squared().sqrt()
            }

            /// The distance between two points.
            pub fn distance(self, other: Self) -> T {
                (self - other).length()
            }

            /// The vector of length 1 in the same direction. A length of 0 gives NaN.
            pub fn normalize(self) -> Self {
                self * self.length().recip()
            }

            /// Like [`normalize`](Self::normalize), but gives `ZERO` if the length is 0 or is not
            /// finite.
            pub fn normalize_or_zero(self) -> Self {
                let length = self.length();
                if length > T::ZERO && length < T::INFINITY { self * length.recip() } else { Self::ZERO }
            }

            /// Goes from `self` at a `share` of 0 to `other` at 1.
            pub fn lerp(self, other: Self, share: T) -> Self {
                self * (T::ONE - share) + other * share
            }

            /// The direction after a bounce off a surface, whose `normal` has length 1.
            pub fn reflect(self, normal: Self) -> Self {
                let along = self.dot(normal);
                self - normal * (along + along)
            }
        }

        #[device]
        impl<T: Element> From<[T; $len]> for $name<T> {
            fn from(components: [T; $len]) -> Self {
                Self::from_array(components)
            }
        }

        #[device]
        impl<T: Element> From<$name<T>> for [T; $len] {
            fn from(vector: $name<T>) -> Self {
                vector.to_array()
            }
        }

        #[device]
        impl<T: Uniform + Number> Uniform for $name<T> {
            fn from_random_bits(bits: [u32; 4]) -> Self {
                Self::from_array(<[T; $len]>::from_random_bits(bits))
            }
        }

        /// Lets kernel code `sum` vectors.
        #[diagnostic::do_not_recommend]
        impl<T: Number> stf_core::requirements::Summand for $name<T> {
            #[inline(always)]
            fn of_none() -> Self {
                Self::ZERO
            }
        }

        /// Lets host code `sum` vectors.
        impl<T: Number> Sum for $name<T> {
            fn sum<I: Iterator<Item = Self>>(vectors: I) -> Self {
                vectors.fold(Self::ZERO, Add::add)
            }
        }

        arithmetic! {
            $name { $($field)+ }
            Add add AddAssign add_assign +;
            Sub sub SubAssign sub_assign -;
            Mul mul MulAssign mul_assign *;
            Div div DivAssign div_assign /;
        }
        by_fields!($name { $($field)+ } Neg);
        reduction!($name { $($field)+ } Add);
        reduction!($name { $($field)+ } Min);
        reduction!($name { $($field)+ } Max);
    };
}

vector! {
    /// A vector of two numbers, for kernels and the host.
    ///
    /// It is laid out as `[T; 2]`. Operators apply to each component.
    Vec2, 2, x y; x X y Y
}
vector! {
    /// A vector of three numbers, for kernels and the host.
    ///
    /// It is laid out as `[T; 3]`. Operators apply to each component.
    ///
    /// ```
    /// use stf_kernels::Vec3;
    ///
    /// let v = Vec3::new(1.0_f32, 2.0, 2.0);
    /// assert_eq!((v * 2.0).length(), 6.0);
    /// assert_eq!(Vec3::<f32>::X.cross(Vec3::Y), Vec3::Z);
    /// ```
    Vec3, 3, x y z; x X y Y z Z
}
vector! {
    /// A vector of four numbers, for kernels and the host.
    ///
    /// It is laid out as `[T; 4]`. Operators apply to each component.
    Vec4, 4, x y z w; x X y Y z Z w W
}

#[device]
impl<T: Number> Vec2<T> {
    /// The z of the cross product: the signed area that the two vectors span.
    pub fn perp_dot(self, other: Self) -> T {
        self.x * other.y - self.y * other.x
    }

    /// Adds a third component.
    pub fn extend(self, z: T) -> Vec3<T> {
        Vec3 { x: self.x, y: self.y, z }
    }
}

#[device]
impl<T: Number> Vec3<T> {
    /// The right-handed cross product.
    pub fn cross(self, other: Self) -> Self {
        Self {
            x: self.y * other.z - self.z * other.y,
            y: self.z * other.x - self.x * other.z,
            z: self.x * other.y - self.y * other.x,
        }
    }

    /// Adds a fourth component.
    pub fn extend(self, w: T) -> Vec4<T> {
        Vec4 { x: self.x, y: self.y, z: self.z, w }
    }

    /// Drops z.
    pub fn truncate(self) -> Vec2<T> {
        Vec2 { x: self.x, y: self.y }
    }
}

#[device]
impl<T: Number> Vec4<T> {
    /// Drops w.
    pub fn truncate(self) -> Vec3<T> {
        Vec3 { x: self.x, y: self.y, z: self.z }
    }
}
