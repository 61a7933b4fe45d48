//! What the macros that print or fail with a format string become.
//!
//! The closure that formats is host code, and calls the user's `Debug` and `Display`. It captures
//! nothing, and is given only copies of `Plain` values, so it never holds a view.

#![allow(missing_docs, reason = "only generated code names these")]

use std::fmt::{self, Debug, Display};
use std::ops::Deref;

use super::fault::Fault;
use super::output;
use super::witness::Witness;
use super::{Coord, Point};
use crate::data::Plain;
use crate::ir::{Channel, Message, Operand, Tracer};

type Numbers<'a> = &'a mut dyn Iterator<Item = u64>;

/// A value that kernel code can print: a [`Plain`](crate::Plain) value, a parameter that refers to
/// one, or a point.
///
/// `Way` only keeps those three implementations apart.
#[diagnostic::on_unimplemented(
    message = "kernel code cannot format `{Self}`",
    label = "only plain data can be formatted, with no view or other handle in it",
    note = "format an element, as in `x[i]`, or a view's `len()` or `extents()`"
)]
pub trait Formattable<Way> {
    type Value: Plain;

    fn value(&self) -> Self::Value;
}

pub enum Directly {}

pub enum ByReference {}

pub enum AsCoord {}

#[diagnostic::do_not_recommend]
impl<T: Plain> Formattable<Directly> for T {
    type Value = T;

    #[inline(always)]
    fn value(&self) -> T {
        *self
    }
}

// Of the types that kernel code holds, only references implement `Deref`.
#[diagnostic::do_not_recommend]
impl<T: Deref<Target: Plain>> Formattable<ByReference> for T {
    type Value = T::Target;

    #[inline(always)]
    fn value(&self) -> T::Target {
        **self
    }
}

/// Host code never gets a point, since one that it kept could index another task's `ViewMut` unchecked.
#[diagnostic::do_not_recommend]
impl<const N: usize> Formattable<AsCoord> for Point<N> {
    type Value = Coord<N>;

    #[inline(always)]
    fn value(&self) -> Coord<N> {
        Coord::new(self.coords())
    }
}

/// Copies an argument of a print or a failure message in kernel code, for the host code that
/// formats it.
#[inline(always)]
pub fn plain<Way, T: Formattable<Way>>(argument: &T) -> T::Value {
    argument.value()
}

/// Tells the trace the types of a message's `values`, which are nested pairs here and below.
pub fn linked<V>(witness: Witness<V>, values: V) -> V {
    witness.link(&values);
    values
}

#[inline(never)]
pub fn print<V: Plain>(channel: Channel, values: V, format: fn(V) -> String) {
    if output::admit(|| V::__type().most_numbers()) {
        output::write(channel, &format(values));
    }
}

#[cold]
#[inline(never)]
#[track_caller]
pub fn fail_with<V: Plain>(values: V, format: fn(V) -> String) -> ! {
    Fault::Assertion(&format(values)).raise()
}

fn message<V: Plain, F: Fn(V) -> String + Copy>(_format: F) -> Message {
    let format = |numbers: Numbers<'_>| {
        const { assert!(size_of::<F>() == 0, "the code that formats captures nothing") };
        // SAFETY: the closure has no size and can be copied, and the caller has had one.
        let format: F = unsafe { std::mem::zeroed() };
        format(V::__from_numbers(numbers))
    };
    Message { format, numbers: V::__type().most_numbers() }
}

impl Tracer {
    #[track_caller]
    pub fn print<V: Plain>(
        &self,
        _: Witness<V>,
        channel: Channel,
        values: &[Operand],
        format: impl Fn(V) -> String + Copy,
    ) -> Operand {
        self.print_of(channel, message(format), values)
    }

    #[track_caller]
    pub fn fail_with<V: Plain>(
        &self,
        _: Witness<V>,
        values: &[Operand],
        format: impl Fn(V) -> String + Copy,
    ) -> Operand {
        self.failure_of(message(format), values)
    }
}

// SAFETY: it is only numbers, and every index with it is checked or proven.
unsafe impl<const N: usize> Plain for Coord<N> {
    fn __from_numbers(numbers: Numbers<'_>) -> Self {
        Self::new(Plain::__from_numbers(numbers))
    }
}

/// A position shows as its coordinates, which are all that the back ends agree on: `3` or `[1, 2]`.
macro_rules! positions {
    ($($position:ident)*) => {$(
        impl<const N: usize> Debug for $position<N> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match &self.coords()[..] {
                    [only] => Debug::fmt(only, f),
                    all => Debug::fmt(all, f),
                }
            }
        }

        impl<const N: usize> Display for $position<N> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                Debug::fmt(self, f)
            }
        }
    )*};
}
positions!(Point Coord);
