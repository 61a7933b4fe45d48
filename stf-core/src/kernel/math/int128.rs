//! 128-bit integers as values. They are no elements, so no view or warp ever holds one.

use crate::data::{Plain, Value};
use crate::ir::{Class, NumberType, Type};

macro_rules! values {
    ($($integer:ident $class:ident)*) => {$(
        // SAFETY: a primitive has neither `Drop` nor `Deref`.
        unsafe impl Value for $integer {
            fn __type() -> Type {
                Type::Number(NumberType { name: stringify!($integer), bytes: 16, class: Class::$class })
            }

            fn __numbers(self, numbers: &mut Vec<u64>) {
                numbers.extend([self as u64, (self >> 64) as u64]);
            }
        }

        // SAFETY: it is a number.
        unsafe impl Plain for $integer {
            fn __from_numbers(numbers: &mut dyn Iterator<Item = u64>) -> Self {
                let [low, high] = <[u64; 2]>::__from_numbers(numbers);
                Self::from(low) | Self::from(high) << 64
            }
        }
    )*};
}
values!(u128 Unsigned i128 Signed);
