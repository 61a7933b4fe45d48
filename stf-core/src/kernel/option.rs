//! `Option` and `Ordering` in kernel code. Their methods mean what those of `core` do.

#![allow(missing_docs, reason = "only generated code names these")]
#![allow(
    clippy::wrong_self_convention,
    clippy::manual_map,
    clippy::manual_filter,
    clippy::manual_unwrap_or,
    clippy::redundant_pattern_matching,
    reason = "these are the methods that the lints ask for"
)]

use std::cmp::Ordering;

use stf_macros::device;

use crate::data::{Plain, Value};
use crate::ir::Type;

// SAFETY: it adds no behaviour to what it holds.
unsafe impl<T: Value> Value for Option<T> {
    fn __type() -> Type {
        let variants = [("None", 0, &[][..]), ("Some", 1, &[("0", T::__type())])];
        Type::enumeration("Option", u32::__type(), &variants, None)
    }

    fn __numbers(self, numbers: &mut Vec<u64>) {
        numbers.push(self.is_some().into());
        self.into_iter().for_each(|value| value.__numbers(numbers));
    }
}

// SAFETY: it holds only its value.
unsafe impl<T: Plain> Plain for Option<T> {
    fn __from_numbers(numbers: &mut dyn Iterator<Item = u64>) -> Self {
        bool::__from_numbers(numbers).then(|| T::__from_numbers(numbers))
    }
}

// SAFETY: it has neither `Drop` nor `Deref`.
unsafe impl Value for Ordering {
    fn __type() -> Type {
        let variants = [("Less", u64::MAX, &[][..]), ("Equal", 0, &[]), ("Greater", 1, &[])];
        Type::enumeration("Ordering", i32::__type(), &variants, None)
    }

    fn __numbers(self, numbers: &mut Vec<u64>) {
        (self as i32).__numbers(numbers);
    }
}

// SAFETY: it is a number.
unsafe impl Plain for Ordering {
    fn __from_numbers(numbers: &mut dyn Iterator<Item = u64>) -> Self {
        i32::__from_numbers(numbers).cmp(&0)
    }
}

impl super::Castable for Ordering {
    #[inline(always)]
    fn __cast<U: super::NumberMath>(self) -> U {
        (self as i32).__cast()
    }
}

extension! {
    OptionMethods<T: Value> for Option<T> {
        fn is_some(self) -> bool {
            matches!(self, Some(_))
        }

        fn is_none(self) -> bool {
            matches!(self, None)
        }

        fn is_some_and(self, test: impl FnOnce(T) -> bool) -> bool {
            if let Some(value) = self { test(value) } else { false }
        }

        fn is_none_or(self, test: impl FnOnce(T) -> bool) -> bool {
            if let Some(value) = self { test(value) } else { true }
        }

        #[track_caller]
        fn unwrap(self) -> T {
            if let Some(value) = self { value } else { panic!("`unwrap` of `None`") }
        }

        fn unwrap_or(self, default: T) -> T {
            if let Some(value) = self { value } else { default }
        }

        fn unwrap_or_else(self, default: impl FnOnce() -> T) -> T {
            if let Some(value) = self { value } else { default() }
        }

        fn unwrap_or_default(self) -> T where {T: Plain + Default} {
            if let Some(value) = self { value } else { T::default() }
        }

        fn map[U: Value](self, change: impl FnOnce(T) -> U) -> Option<U> {
            if let Some(value) = self { Some(change(value)) } else { None }
        }

        fn map_or[U: Value](self, default: U, change: impl FnOnce(T) -> U) -> U {
            if let Some(value) = self { change(value) } else { default }
        }

        fn map_or_else[U: Value](self, default: impl FnOnce() -> U, change: impl FnOnce(T) -> U) -> U {
            if let Some(value) = self { change(value) } else { default() }
        }

        fn and[U: Value](self, other: Option<U>) -> Option<U> {
            if let Some(_) = self { other } else { None }
        }

        fn and_then[U: Value](self, next: impl FnOnce(T) -> Option<U>) -> Option<U> {
            if let Some(value) = self { next(value) } else { None }
        }

        fn filter(self, test: impl FnOnce(&T) -> bool) -> Option<T> {
            if let Some(value) = self && test(&value) { self } else { None }
        }

        fn or(self, other: Option<T>) -> Option<T> {
            if let Some(_) = self { self } else { other }
        }

        fn or_else(self, other: impl FnOnce() -> Option<T>) -> Option<T> {
            if let Some(_) = self { self } else { other() }
        }

        fn xor(self, other: Option<T>) -> Option<T> {
            match (self, other) {
                (_, None) => self,
                (None, _) => other,
                _ => None,
            }
        }

        fn zip[U: Value](self, other: Option<U>) -> Option<(T, U)> {
            Some((self?, other?))
        }

        // The items of iterators are values already.
        fn copied(self) -> Option<T> {
            self
        }

        fn cloned(self) -> Option<T> {
            self
        }
    }
}

#[device]
pub trait OptionChanges<T: Value>: Value {
    fn take(&mut self) -> Option<T>;
    fn replace(&mut self, value: T) -> Option<T>;
}

#[device]
impl<T: Value> OptionChanges<T> for Option<T> {
    fn take(&mut self) -> Option<T> {
        let old = *self;
        *self = None;
        old
    }

    fn replace(&mut self, value: T) -> Option<T> {
        let old = *self;
        *self = Some(value);
        old
    }
}

extension! {
    NestedOptionMethods<T: Value> for Option<Option<T>> {
        fn flatten(self) -> Option<T> {
            self?
        }
    }
}

extension! {
    BoolMethods<> for bool {
        fn then[T: Value](self, value: impl FnOnce() -> T) -> Option<T> {
            if self { Some(value()) } else { None }
        }

        fn then_some[T: Value](self, value: T) -> Option<T> {
            if self { Some(value) } else { None }
        }
    }
}

extension! {
    OrderingMethods<> for Ordering {
        fn is_eq(self) -> bool {
            self as i32 == 0
        }

        fn is_ne(self) -> bool {
            self as i32 != 0
        }

        fn is_lt(self) -> bool {
            (self as i32) < 0
        }

        fn is_le(self) -> bool {
            self as i32 <= 0
        }

        fn is_gt(self) -> bool {
            self as i32 > 0
        }

        fn is_ge(self) -> bool {
            self as i32 >= 0
        }

        fn reverse(self) -> Ordering {
            match self {
                Ordering::Less => Ordering::Greater,
                Ordering::Equal => Ordering::Equal,
                Ordering::Greater => Ordering::Less,
            }
        }

        fn then(self, next: Ordering) -> Ordering {
            if let Ordering::Equal = self { next } else { self }
        }

        fn then_with(self, next: impl FnOnce() -> Ordering) -> Ordering {
            if let Ordering::Equal = self { next() } else { self }
        }
    }
}
