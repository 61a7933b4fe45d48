//! Atomic operations on any rank.

use stf_macros::intrinsics;

use super::{Remote, go_on};
use crate::comm::{Operation, Update};
use crate::kernel::{AtomicNumber, Integer};

macro_rules! atomics {
    ($($fetching:ident, $silent:ident $(: $bound:ident)?, $operation:ident, $what:literal;)*) => {
        #[intrinsics]
        impl<T: AtomicNumber> Remote<T> {
            /// Atomically replaces the element with `new` if its bits are those of `current`, and
            /// returns the old value.
            #[inline]
            #[track_caller]
            pub fn compare_and_swap(self, index: usize, current: T, new: T) -> T {
                self.update(index, Operation::CompareAndSwap, [new, current], true)
            }

            $(
                #[doc = concat!("Atomically ", $what, ", and returns the old value.")]
                #[inline]
                #[track_caller]
                pub fn $fetching(self, index: usize, value: T) -> T where $(T: $bound)? {
                    self.update(index, Operation::$operation, [value; 2], true)
                }

                #[doc = concat!("Atomically ", $what, ". Like a put, it may not have arrived yet.")]
                #[inline]
                #[track_caller]
                pub fn $silent(self, index: usize, value: T) where $(T: $bound)? {
                    self.update(index, Operation::$operation, [value; 2], false);
                }
            )*
        }
    };
}

atomics! {
    swap, atomic_set, Swap, "replaces the element with `value`";
    fetch_add, atomic_add, Add, "adds `value` to the element";
    fetch_min, atomic_min, Min, "lowers the element to `value` if that is less";
    fetch_max, atomic_max, Max, "raises the element to `value` if that is greater";
    fetch_and, atomic_and: Integer, And, "clears the bits that `value` lacks";
    fetch_or, atomic_or: Integer, Or, "sets the bits of `value`";
    fetch_xor, atomic_xor: Integer, Xor, "flips the bits of `value`";
}

impl<T: AtomicNumber> Remote<T> {
    #[inline]
    #[track_caller]
    fn update(self, index: usize, operation: Operation, values: [T; 2], fetches: bool) -> T {
        let class = T::__type().number().expect("it is a number").class;
        let [operand, expected] = values.map(T::__to_word);
        let update = Update::new(operation, class, operand, expected);
        T::__from_word(go_on(self.epoch().update(self.element(index), update, fetches)))
    }
}
