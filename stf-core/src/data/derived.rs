//! What derived code works out at compile time.

#![allow(missing_docs, reason = "only generated code names these")]

use std::alloc::Layout;

/// The requirement that a struct or an enum in kernel code is `Copy`.
#[diagnostic::on_unimplemented(
    message = "kernel code can hold `{Self}` only if it is `Copy`",
    label = "add `#[derive(Clone, Copy)]`"
)]
pub trait CopyValue {
    #[doc(hidden)]
    const IS_COPY: () = ();
}

#[diagnostic::do_not_recommend]
impl<T: Copy> CopyValue for T {}

/// With `Holds`, it makes a constant a bound.
pub enum Condition<const HOLDS: bool> {}

pub trait Holds {}

impl Holds for Condition<true> {}

/// Where these fields of a variant lie, as in a `repr(C)` struct that has them from `start` on. They start at a
/// multiple of the alignment of each of the `union`'s members.
pub const fn field_offsets<const N: usize>(
    mut start: usize,
    union: &[Layout],
    fields: [Layout; N],
) -> [usize; N] {
    let (mut offsets, mut at) = ([0; N], 0);
    while at < union.len() {
        start = start.next_multiple_of(union[at].align());
        at += 1;
    }
    at = 0;
    while at < N {
        offsets[at] = start.next_multiple_of(fields[at].align());
        start = offsets[at] + fields[at].size();
        at += 1;
    }
    offsets
}
