//! How a kernel's parameters come to be, from submission to the call of each thread.

use std::mem::offset_of;

use super::window::Confiner;
use super::{Assumptions, Boundaries, Checker, OpenedLeaves, Relocation};
use crate::data::bytes::with_bytes;
use crate::data::{DataOf, Element, Value};
use crate::error::{Error, ErrorKind};
use crate::ir::Type;
use crate::unwind;

/// A type that a kernel can take as a parameter.
///
/// These are an [`Element`], a view, a [`Reduce`](crate::Reduce), an array of views, and a struct
/// of those with `#[derive(Bundle)]`. [`Arg`](crate::Arg) lists the argument for each.
///
/// # Safety
///
/// Implement this trait only by deriving it. Its hidden methods must not keep what they are given.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a kernel parameter",
    note = "a parameter is a number, a `bool`, a `View`, `ViewMut`, `Shared`, `Atomic` or \
            `Reduce`, or a type with `#[derive(Element)]` or `#[derive(Bundle)]`",
    note = "a view needs a type of elements, and `Reduce<Op, T>` needs `Op: Reduction<T>`"
)]
pub unsafe trait Param: Value {
    #[doc(hidden)]
    type Parts: Binding;

    #[doc(hidden)]
    fn assemble(parts: Self::Parts) -> Self;
}

/// The argument of a parameter that is no bundle. All but `Given` take the next of the task's accesses.
#[derive(Clone, Copy)]
pub enum Leaf<'a> {
    Given(&'a [u8]),
    Stored,
    Array(&'a Boundaries),
    Symmetric,
    Reduction { keeps_old: bool, fold: Fold },
}

/// The arguments of the kernel `K` that go by value.
pub(crate) type Bound<K> = <<K as super::Kernel>::Params as Binding>::Bound;

/// Visits the leaves of a kernel's arguments.
pub(crate) type Leaves<'a> = dyn Fn(&mut dyn FnMut(Leaf<'_>)) + 'a;

/// Whether any `View` among the leaves has a boundary.
pub(crate) fn has_boundaries(leaves: &Leaves<'_>) -> bool {
    let mut is_found = false;
    leaves(&mut |leaf| is_found |= matches!(leaf, Leaf::Array(it) if !it.are_none()));
    is_found
}

/// A reduction's operation, on the bytes of one aligned element.
#[derive(Clone, Copy)]
pub struct Fold {
    pub(crate) clear: fn(&mut [u8]),
    /// Combines the second into the first.
    pub(crate) combine: fn(&mut [u8], &[u8]),
}

impl Leaf<'_> {
    pub(crate) fn is_data(self) -> bool {
        !matches!(self, Self::Given(_))
    }
}

pub trait Binding: Copy + 'static {
    /// The arguments that go by value. The data is in the task's accesses, in the order of the leaves.
    type Bound: Copy + Send + Sync;
    /// What all threads of the running task start from.
    type Opened: Copy;
    /// The accumulators that the reductions combine into.
    type Partial: Copy + Send + Sync;
    /// The reductions' results, over one piece of the task or over all.
    type Total: Copy + Send + Sync;
    /// Room for the lanes of the reductions that have some; see `reduce.rs`.
    type Lanes;

    /// # Safety
    ///
    /// The task is running, and `data` has the types that its arguments had. The result is not used
    /// after the task has finished, nor after `bound` has moved.
    unsafe fn open(
        bound: &Self::Bound,
        data: &mut DataOf<'_>,
        checker: Option<&Checker>,
    ) -> Self::Opened;

    /// Points each view at the part of its array that one strip uses.
    #[inline(always)]
    fn relocate(_opened: &mut Self::Opened, _relocation: &mut Relocation<'_>) {}

    /// Narrows what each `View` may read.
    #[inline(always)]
    fn confine(opened: Self::Opened, _confiner: &mut Confiner<'_>) -> Self::Opened {
        opened
    }

    /// Adds each leaf, as the analysis and the entry points need it.
    fn describe<'a>(opened: &'a Self::Opened, leaves: &mut OpenedLeaves<'a>);

    /// Tells the compiler what holds in one copy of a kernel's loop.
    #[inline(always)]
    fn assume(opened: Self::Opened, _assumptions: &mut Assumptions) -> Self::Opened {
        opened
    }

    /// The threads that get the result combine into `partial`, which must outlive them and
    /// belong to their OS thread. They check nothing unless they `may_watch`.
    fn attach(opened: Self::Opened, partial: *mut Self::Partial, may_watch: bool) -> Self;

    fn list_leaves(bound: &Self::Bound, visit: &mut impl FnMut(Leaf<'_>));

    /// For a list of parameters, adds the type of each.
    fn list_types(_types: &mut Vec<Type>) {}

    fn identity() -> Self::Partial;

    const HAS_LANES: bool = false;

    /// Sets the first `count` lanes to the identity. That is a power of two, up to `lane_count`.
    ///
    /// # Safety
    ///
    /// `lanes` is valid, and nothing else uses it meanwhile.
    #[inline(always)]
    unsafe fn clear_lanes(_lanes: *mut Self::Lanes, _count: usize) {}

    /// Moves what a point has combined into `partial` to its `lane`, for each reduction that has lanes.
    ///
    /// # Safety
    ///
    /// Nothing else uses `partial` or that lane meanwhile. That lane has been cleared.
    #[inline(always)]
    unsafe fn end_point(_partial: *mut Self::Partial, _lanes: *mut Self::Lanes, _lane: usize) {}

    /// Sets the part of `partial` that `end_point` moves to the identity.
    ///
    /// # Safety
    ///
    /// Nothing else uses `partial` meanwhile.
    #[inline(always)]
    unsafe fn start_point(_partial: *mut Self::Partial) {}

    /// Combines the lanes into `folded`, of which `end_point` has used no part.
    ///
    /// # Safety
    ///
    /// That many lanes have been cleared, and nothing else uses them meanwhile.
    #[inline(always)]
    unsafe fn fold_lanes(_lanes: *mut Self::Lanes, _count: usize, _folded: &mut Self::Partial) {}

    fn merge(partial: &mut Self::Partial, later: &Self::Total);

    fn total(partial: &Self::Partial) -> Self::Total;

    /// # Safety
    ///
    /// The task is running, and none of its threads are.
    unsafe fn commit(opened: Self::Opened, total: Self::Total);
}

macro_rules! no_reductions {
    () => {
        type Total = ();
        type Lanes = ();

        #[inline(always)]
        fn identity() {}

        #[inline(always)]
        fn merge((): &mut (), (): &()) {}

        #[inline(always)]
        fn total((): &()) {}

        #[inline(always)]
        unsafe fn commit(_: Self::Opened, (): ()) {}
    };
}
pub(super) use no_reductions;

#[derive(Clone, Copy)]
pub struct ByValue<T>(T);

#[derive(Clone, Copy)]
pub enum Source<T> {
    Given(T),
    /// A scalar that earlier tasks compute.
    Stored,
}

impl<T: Element> Binding for ByValue<T> {
    type Bound = Source<T>;
    type Opened = T;
    type Partial = ();

    #[inline]
    unsafe fn open(source: &Source<T>, data: &mut DataOf<'_>, checker: Option<&Checker>) -> T {
        let datum = match *source {
            Source::Given(value) => return value,
            Source::Stored => data.take(),
        };
        if checker.is_some() && !datum.coverage.is_whole() {
            unwind::raise(Error::new(ErrorKind::Unwritten, format!("nothing has written {datum}")));
        }
        // SAFETY: the task is running and has declared a read of this one `T`.
        unsafe { T::__read(datum.start()) }
    }

    #[inline]
    fn describe<'a>(value: &'a T, leaves: &mut OpenedLeaves<'a>) {
        leaves.add_value(value);
    }

    #[inline(always)]
    fn attach(value: T, _: *mut (), _: bool) -> Self {
        Self(value)
    }

    fn list_leaves(source: &Source<T>, visit: &mut impl FnMut(Leaf<'_>)) {
        match source {
            Source::Given(value) => with_bytes(value, |bytes| visit(Leaf::Given(bytes))),
            Source::Stored => visit(Leaf::Stored),
        }
    }

    no_reductions!();
}

// SAFETY: `assemble` keeps nothing.
unsafe impl<T: Element> Param for T {
    type Parts = ByValue<T>;

    #[inline(always)]
    fn assemble(parts: ByValue<T>) -> T {
        parts.0
    }
}

// SAFETY: `assemble` keeps nothing.
unsafe impl Param for () {
    type Parts = ();

    #[inline(always)]
    fn assemble((): ()) {}
}

impl Binding for () {
    type Bound = ();
    type Opened = ();
    type Partial = ();

    #[inline(always)]
    unsafe fn open((): &(), _: &mut DataOf<'_>, _: Option<&Checker>) {}

    #[inline]
    fn describe((): &(), _: &mut OpenedLeaves<'_>) {}

    #[inline(always)]
    fn attach((): (), _: *mut (), _: bool) {}

    fn list_leaves((): &(), _: &mut impl FnMut(Leaf<'_>)) {}

    no_reductions!();
}

/// A list of parameters, as nested pairs, so that it can have any length.
impl<First: Param, Rest: Binding> Binding for (First, Rest) {
    type Bound = (<First::Parts as Binding>::Bound, Rest::Bound);
    type Opened = (<First::Parts as Binding>::Opened, Rest::Opened);
    type Partial = (<First::Parts as Binding>::Partial, Rest::Partial);
    type Total = (<First::Parts as Binding>::Total, Rest::Total);
    type Lanes = (<First::Parts as Binding>::Lanes, Rest::Lanes);

    #[inline]
    unsafe fn open(
        (first, rest): &Self::Bound,
        data: &mut DataOf<'_>,
        checker: Option<&Checker>,
    ) -> Self::Opened {
        // SAFETY: the caller's contract.
        unsafe { (First::Parts::open(first, data, checker), Rest::open(rest, data, checker)) }
    }

    #[inline(always)]
    fn relocate((first, rest): &mut Self::Opened, relocation: &mut Relocation<'_>) {
        First::Parts::relocate(first, relocation);
        Rest::relocate(rest, relocation);
    }

    #[inline]
    fn confine((first, rest): Self::Opened, confiner: &mut Confiner<'_>) -> Self::Opened {
        (First::Parts::confine(first, confiner), Rest::confine(rest, confiner))
    }

    #[inline]
    fn describe<'a>((first, rest): &'a Self::Opened, leaves: &mut OpenedLeaves<'a>) {
        First::Parts::describe(first, leaves);
        Rest::describe(rest, leaves);
    }

    #[inline(always)]
    fn assume((first, rest): Self::Opened, assumptions: &mut Assumptions) -> Self::Opened {
        (First::Parts::assume(first, assumptions), Rest::assume(rest, assumptions))
    }

    #[inline(always)]
    fn attach((first, rest): Self::Opened, partial: *mut Self::Partial, may_watch: bool) -> Self {
        let first_partial = partial.wrapping_byte_add(offset_of!(Self::Partial, 0));
        let rest_partial = partial.wrapping_byte_add(offset_of!(Self::Partial, 1));
        let first = First::assemble(First::Parts::attach(first, first_partial.cast(), may_watch));
        (first, Rest::attach(rest, rest_partial.cast(), may_watch))
    }

    fn list_leaves((first, rest): &Self::Bound, visit: &mut impl FnMut(Leaf<'_>)) {
        First::Parts::list_leaves(first, visit);
        Rest::list_leaves(rest, visit);
    }

    fn list_types(types: &mut Vec<Type>) {
        types.push(First::__type());
        Rest::list_types(types);
    }

    #[inline(always)]
    fn identity() -> Self::Partial {
        (First::Parts::identity(), Rest::identity())
    }

    const HAS_LANES: bool = First::Parts::HAS_LANES || Rest::HAS_LANES;

    #[inline(always)]
    unsafe fn clear_lanes(lanes: *mut Self::Lanes, count: usize) {
        if Self::HAS_LANES {
            // SAFETY: the caller's contract.
            unsafe {
                First::Parts::clear_lanes(&raw mut (*lanes).0, count);
                Rest::clear_lanes(&raw mut (*lanes).1, count);
            }
        }
    }

    #[inline(always)]
    unsafe fn start_point(partial: *mut Self::Partial) {
        if Self::HAS_LANES {
            // SAFETY: the caller's contract.
            unsafe {
                First::Parts::start_point(&raw mut (*partial).0);
                Rest::start_point(&raw mut (*partial).1);
            }
        }
    }

    #[inline(always)]
    unsafe fn end_point(partial: *mut Self::Partial, lanes: *mut Self::Lanes, lane: usize) {
        if Self::HAS_LANES {
            // SAFETY: the caller's contract.
            unsafe {
                First::Parts::end_point(&raw mut (*partial).0, &raw mut (*lanes).0, lane);
                Rest::end_point(&raw mut (*partial).1, &raw mut (*lanes).1, lane);
            }
        }
    }

    #[inline(always)]
    unsafe fn fold_lanes(lanes: *mut Self::Lanes, count: usize, folded: &mut Self::Partial) {
        if Self::HAS_LANES {
            // SAFETY: the caller's contract.
            unsafe {
                First::Parts::fold_lanes(&raw mut (*lanes).0, count, &mut folded.0);
                Rest::fold_lanes(&raw mut (*lanes).1, count, &mut folded.1);
            }
        }
    }

    #[inline(always)]
    fn merge(partial: &mut Self::Partial, later: &Self::Total) {
        First::Parts::merge(&mut partial.0, &later.0);
        Rest::merge(&mut partial.1, &later.1);
    }

    #[inline(always)]
    fn total(partial: &Self::Partial) -> Self::Total {
        (First::Parts::total(&partial.0), Rest::total(&partial.1))
    }

    #[inline]
    unsafe fn commit((first, rest): Self::Opened, total: Self::Total) {
        // SAFETY: the caller's contract.
        unsafe {
            First::Parts::commit(first, total.0);
            Rest::commit(rest, total.1);
        }
    }
}
