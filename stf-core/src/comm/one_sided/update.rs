//! Atomic operations, as numbers that can go in a message.

use crate::comm::Span;
use crate::ir::Class;

/// As in `prelude/remote.cuh`.
#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Swap = 1,
    CompareAndSwap,
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Update {
    /// The operation, and above its 4 bits the class of the number.
    pub(super) code: u64,
    pub(super) operand: u64,
    pub(super) expected: u64,
}

impl Update {
    /// Numbers of 4 bytes are in the low half of their words.
    #[inline]
    pub fn new(operation: Operation, class: Class, operand: u64, expected: u64) -> Self {
        Self { code: (class as u64) << 4 | operation as u64, operand, expected }
    }

    /// Returns the old value, or `None` if the span is no such number or the code means nothing.
    #[inline]
    pub(super) fn apply(self, span: Span) -> Option<u64> {
        macro_rules! on {
            ($number:ty, $bits:ty, $add:expr) => {{
                let number = |word: u64| bytemuck::cast::<$bits, $number>(word as $bits);
                let word = |number: $number| u64::from(bytemuck::cast::<$number, $bits>(number));
                let (bits, operand) = (word(number(self.operand)), number(self.operand));
                match (self.code & 15) as isize {
                    code if code == Operation::Swap as isize => span.update(|_| bits),
                    code if code == Operation::CompareAndSwap as isize => span
                        .update(|old| if old == word(number(self.expected)) { bits } else { old }),
                    code if code == Operation::Add as isize => {
                        span.update(|old| word($add(number(old), operand)))
                    }
                    code if code == Operation::Min as isize => {
                        span.update(|old| word(number(old).min(operand)))
                    }
                    code if code == Operation::Max as isize => {
                        span.update(|old| word(number(old).max(operand)))
                    }
                    code if code == Operation::And as isize => span.update(|old| old & bits),
                    code if code == Operation::Or as isize => span.update(|old| old | bits),
                    code if code == Operation::Xor as isize => span.update(|old| old ^ bits),
                    _ => None,
                }
            }};
        }
        match (
            [Class::Unsigned, Class::Signed, Class::Real].get(self.code as usize >> 4)?,
            span.len(),
        ) {
            (Class::Unsigned, 4) => on!(u32, u32, u32::wrapping_add),
            (Class::Unsigned, _) => on!(u64, u64, u64::wrapping_add),
            (Class::Signed, 4) => on!(i32, u32, i32::wrapping_add),
            (Class::Signed, _) => on!(i64, u64, i64::wrapping_add),
            (Class::Real, 4) => on!(f32, u32, std::ops::Add::add),
            (Class::Real, _) => on!(f64, u64, std::ops::Add::add),
        }
    }
}
