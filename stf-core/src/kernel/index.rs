//! What an index in kernel code is rewritten to: `x[k]` takes `Index(k).__index()`.
//!
//! Any integer indexes a view, yet one whose type is still open must become a `usize`, as for a slice. One
//! trait for all integers would leave it to fall back to `i32`. So, as in `operators.rs`, the compiler's search
//! for the method decides. It takes the first that may apply, of these:
//!
//! 1. The inherent method, whose only integer is `usize`.
//! 2. A method by value, for the other integers.
//! 3. A method by reference, which passes anything else on to the bounds of what is indexed.

#![allow(missing_docs, reason = "only generated code names these")]

use super::{Coord, Integer, Point, ViewIndex};
use crate::sealed::Sealed;

pub struct Index<I>(pub I);

pub trait UsualIndex {}

impl UsualIndex for usize {}
impl UsualIndex for () {}
impl<I, const N: usize> UsualIndex for [I; N] {}
impl<const N: usize> UsualIndex for Point<N> {}
impl<const N: usize> UsualIndex for Coord<N> {}

impl<I: UsualIndex> Index<I> {
    #[inline(always)]
    pub fn __index(self) -> I {
        self.0
    }
}

/// An integer other than `usize`. A local array refuses it, as in Rust.
#[derive(Clone, Copy)]
pub struct IndexOnlyOfViews<I>(I);

impl<I> Sealed for IndexOnlyOfViews<I> {}

#[diagnostic::do_not_recommend]
impl<I: Integer> ViewIndex<1> for IndexOnlyOfViews<I> {
    #[inline(always)]
    fn __coords(self) -> [i64; 1] {
        [self.0.__cast()]
    }
}

pub trait IntegerIndex<I> {
    fn __index(self) -> IndexOnlyOfViews<I>;
}

impl<I: Integer> IntegerIndex<I> for Index<I> {
    #[inline(always)]
    fn __index(self) -> IndexOnlyOfViews<I> {
        IndexOnlyOfViews(self.0)
    }
}

pub trait OtherIndex<I> {
    fn __index(&self) -> I;
}

impl<I: Copy> OtherIndex<I> for Index<I> {
    #[inline(always)]
    fn __index(&self) -> I {
        self.0
    }
}
