//! Square matrices of two, three and four columns, written out field by field as the vectors are.

use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use stf_core::prelude::*;

use crate::vector::{assigning_form, by_fields};
use crate::{Vec2, Vec3, Vec4};

macro_rules! matrix {
    (
        $(#[$doc:meta])* $name:ident, $vector:ident, $len:literal;
        $($column:ident $field:ident $unit:ident),+
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Element)]
        #[repr(C)]
        pub struct $name<T> {
            $(
                #[doc = concat!("The column that multiplies a vector's ", stringify!($field), ".")]
                pub $column: $vector<T>,
            )+
        }

        impl<T: Number> $name<T> {
            /// All entries are 0. This is the `Default`.
            pub const ZERO: Self = Self { $($column: $vector::ZERO),+ };
            /// Ones on the diagonal.
            pub const IDENTITY: Self = Self { $($column: $vector::$unit),+ };
        }

        #[device]
        impl<T: Number> $name<T> {
            /// The matrix with these columns.
            pub fn from_cols($($column: $vector<T>),+) -> Self {
                Self { $($column),+ }
            }

            /// The matrix with this diagonal, and zeros elsewhere.
            pub fn from_diagonal(diagonal: $vector<T>) -> Self {
                Self { $($column: $vector { $field: diagonal.$field, ..$vector::ZERO }),+ }
            }

            /// The entries on the diagonal.
            pub fn diagonal(self) -> $vector<T> {
                $vector { $($field: self.$column.$field),+ }
            }

            /// The sum of the diagonal.
            pub fn trace(self) -> T {
                self.diagonal().element_sum()
            }
        }

        #[device]
        impl<T: Number> $vector<T> {
            /// The outer product: `self` as a column, times `other` as a row.
            pub fn outer(self, other: Self) -> $name<T> {
                $name { $($column: self * other.$field),+ }
            }
        }

        #[device]
        impl<T: Number> Mul for $name<T> {
            type Output = Self;

            fn mul(self, right: Self) -> Self {
                Self { $($column: self * right.$column),+ }
            }
        }

        /// From an array of columns.
        #[device]
        impl<T: Element> From<[[T; $len]; $len]> for $name<T> {
            fn from([$($column),+]: [[T; $len]; $len]) -> Self {
                Self { $($column: $vector::from_array($column)),+ }
            }
        }

        /// To an array of columns.
        #[device]
        impl<T: Element> From<$name<T>> for [[T; $len]; $len] {
            fn from(matrix: $name<T>) -> Self {
                [$(matrix.$column.to_array()),+]
            }
        }

        #[device]
        impl<T: Number> Reduction<$name<T>> for op::Add {
            const COMMUTES: bool = true;

            fn identity() -> $name<T> {
                $name::ZERO
            }

            fn combine(a: $name<T>, b: $name<T>) -> $name<T> {
                a + b
            }
        }

        matrix!(@products $name, $vector, $($column $field),+);
        by_fields!($name { $($column)+ } Add, add, +, Self);
        by_fields!($name { $($column)+ } Sub, sub, -, Self);
        by_fields!($name { $($column)+ } Mul, mul, *, T);
        by_fields!($name { $($column)+ } Div, div, /, T);
        by_fields!($name { $($column)+ } Mul, mul, *, left f32);
        by_fields!($name { $($column)+ } Mul, mul, *, left f64);
        by_fields!($name { $($column)+ } Neg);
        assigning_form!($name, $name<T>, AddAssign, add_assign, +);
        assigning_form!($name, $name<T>, SubAssign, sub_assign, -);
        assigning_form!($name, $name<T>, MulAssign, mul_assign, *);
        assigning_form!($name, T, MulAssign, mul_assign, *);
        assigning_form!($name, T, DivAssign, div_assign, /);
    };
    (@products $name:ident, $vector:ident, $first:ident $x:ident, $($column:ident $field:ident),+) => {
        #[device]
        impl<T: Number> Mul<$vector<T>> for $name<T> {
            type Output = $vector<T>;

            fn mul(self, right: $vector<T>) -> $vector<T> {
                self.$first * right.$x $(+ self.$column * right.$field)+
            }
        }
    };
}

matrix! {
    /// A 2 x 2 matrix, stored by columns.
    Mat2, Vec2, 2; x_axis x X, y_axis y Y
}
matrix! {
    /// A 3 x 3 matrix, stored by columns.
    Mat3, Vec3, 3; x_axis x X, y_axis y Y, z_axis z Z
}
matrix! {
    /// A 4 x 4 matrix, stored by columns.
    Mat4, Vec4, 4; x_axis x X, y_axis y Y, z_axis z Z, w_axis w W
}

#[device]
impl<T: Number> Mat2<T> {
    /// Swaps rows and columns.
    pub fn transpose(self) -> Self {
        let Self { x_axis: a, y_axis: b } = self;
        Self::from_cols(Vec2::new(a.x, b.x), Vec2::new(a.y, b.y))
    }

    /// The signed area that the columns span.
    pub fn determinant(self) -> T {
        self.x_axis.perp_dot(self.y_axis)
    }
}

#[device]
impl<T: Real> Mat2<T> {
    /// The inverse. If the determinant is 0, its entries are not finite.
    pub fn inverse(self) -> Self {
        let Self { x_axis: a, y_axis: b } = self;
        Self::from_cols(Vec2::new(b.y, -a.y), Vec2::new(-b.x, a.x)) * self.determinant().recip()
    }
}

#[device]
impl<T: Number> Mat3<T> {
    /// Swaps rows and columns.
    pub fn transpose(self) -> Self {
        let Self { x_axis: a, y_axis: b, z_axis: c } = self;
        Self {
            x_axis: Vec3::new(a.x, b.x, c.x),
            y_axis: Vec3::new(a.y, b.y, c.y),
            z_axis: Vec3::new(a.z, b.z, c.z),
        }
    }

    /// The signed volume that the columns span.
    pub fn determinant(self) -> T {
        self.x_axis.cross(self.y_axis).dot(self.z_axis)
    }
}

#[device]
impl<T: Real> Mat3<T> {
    /// The inverse, by cofactors. If the determinant is 0, its entries are not finite.
    pub fn inverse(self) -> Self {
        // Each row of the inverse is perpendicular to the two other columns.
        let Self { x_axis: a, y_axis: b, z_axis: c } = self;
        Self::from_cols(b.cross(c), c.cross(a), a.cross(b)).transpose() * self.determinant().recip()
    }
}

#[device]
impl<T: Number> Mat4<T> {
    /// Swaps rows and columns.
    pub fn transpose(self) -> Self {
        let Self { x_axis: a, y_axis: b, z_axis: c, w_axis: d } = self;
        Self {
            x_axis: Vec4::new(a.x, b.x, c.x, d.x),
            y_axis: Vec4::new(a.y, b.y, c.y, d.y),
            z_axis: Vec4::new(a.z, b.z, c.z, d.z),
            w_axis: Vec4::new(a.w, b.w, c.w, d.w),
        }
    }

    /// The signed volume that the columns span.
    pub fn determinant(self) -> T {
        Minors::of(self.z_axis, self.w_axis).cross(self.y_axis).dot(self.x_axis)
    }

    /// The first three components of the product with `point.extend(1)`, with no division by w.
    pub fn transform_point3(self, point: Vec3<T>) -> Vec3<T> {
        self.transform_vector3(point) + self.w_axis.truncate()
    }

    /// The product with the upper left 3 x 3 entries, which leaves out the translation.
    pub fn transform_vector3(self, vector: Vec3<T>) -> Vec3<T> {
        (self.x_axis * vector.x + self.y_axis * vector.y + self.z_axis * vector.z).truncate()
    }
}

#[device]
impl<T: Real> Mat4<T> {
    /// The inverse, by cofactors. If the determinant is 0, its entries are not finite.
    pub fn inverse(self) -> Self {
        // Each row of the inverse is perpendicular to the three other columns.
        let Self { x_axis: a, y_axis: b, z_axis: c, w_axis: d } = self;
        let (ab, cd) = (Minors::of(a, b), Minors::of(c, d));
        let cofactors = Self::from_cols(cd.cross(b), -cd.cross(a), ab.cross(d), -ab.cross(c));
        cofactors.transpose() * cofactors.x_axis.dot(a).recip()
    }
}

/// The six 2 x 2 determinants of two columns.
#[device]
#[derive(Clone, Copy)]
struct Minors<T> {
    /// Those of the rows y and z, z and x, and x and y.
    without_w: Vec3<T>,
    /// Those of each other row and w.
    with_w: Vec3<T>,
}

#[device]
impl<T: Number> Minors<T> {
    fn of(a: Vec4<T>, b: Vec4<T>) -> Self {
        let (upper_a, upper_b) = (a.truncate(), b.truncate());
        Self { without_w: upper_a.cross(upper_b), with_w: upper_a * b.w - upper_b * a.w }
    }

    /// The cofactors of the first column, in a matrix whose others are `second` and these two.
    fn cross(self, second: Vec4<T>) -> Vec4<T> {
        let upper = second.truncate();
        (upper.cross(self.with_w) + self.without_w * second.w)
            .extend(T::ZERO - upper.dot(self.without_w))
    }
}
