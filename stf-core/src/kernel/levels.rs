//! Hierarchies as types: what `thread_hierarchy!` expands to.

#![allow(missing_docs, reason = "only generated code names these")]

use std::marker::PhantomData;

use smallvec::SmallVec;

use super::block::Block;
use super::point::Visited;
use super::{Coord, Point, Threads};
use crate::hierarchy::{LevelSpec, MAX_LEVELS, Partitioner, Scope, Width};
use crate::sealed::Sealed;

/// A whole thread hierarchy: the first parameter of a kernel for
/// [`Flow::launch`](crate::Flow::launch).
///
/// Every [`thread_hierarchy!`](crate::thread_hierarchy) that does not start with `..` implements
/// this trait.
#[diagnostic::on_unimplemented(
    message = "`launch` needs a kernel whose first parameter is a whole `thread_hierarchy![..]`",
    note = "a kernel that takes a `Point` is run by `parallel_for`"
)]
pub trait Hierarchy: Sealed + Sized {
    #[doc(hidden)]
    type Innermost: AnyLevel;

    #[doc(hidden)]
    const HAS_CON_LEVEL: bool;

    #[doc(hidden)]
    fn specs() -> SmallVec<[LevelSpec; MAX_LEVELS]>;

    /// # Safety
    ///
    /// `block` is of a launch of this hierarchy, and outlives the kernel thread. Each `thread`
    /// of each block is made once.
    #[doc(hidden)]
    unsafe fn thread(block: *const Block, thread: usize, may_watch: bool) -> Self;
}

/// The kind of a `par` level of a [`thread_hierarchy!`](crate::thread_hierarchy), whose members are
/// independent.
pub enum Par {}
pub enum Con {}

pub trait Kind: 'static {
    const CONCURRENT: bool;
}

impl Kind for Par {
    const CONCURRENT: bool = false;
}

impl Kind for Con {
    const CONCURRENT: bool = true;
}

/// The kind of a `con` level of a [`thread_hierarchy!`](crate::thread_hierarchy), whose threads can
/// meet at barriers and share scratch memory.
#[diagnostic::on_unimplemented(
    message = "the threads of a `par` level cannot meet or share scratch memory",
    label = "this level is `par`",
    note = "make the level `con`, or use a `con` level further in through `.inner()`"
)]
pub trait Concurrent {}

impl Concurrent for Con {}

pub enum Auto {}
pub enum Fixed<const WIDTH: usize> {}
pub enum AtLaunch {}

pub trait Dim: 'static {
    const WIDTH: Width;
}

impl<const WIDTH: usize> Dim for Fixed<WIDTH> {
    const WIDTH: Width = Width::Fixed(WIDTH);
}

impl Dim for AtLaunch {
    const WIDTH: Width = Width::AtLaunch;
}

/// `Auto`, or a tuple of `Dim`s.
pub trait Widths: 'static {
    const WIDTHS: &'static [Width];
    type Array: crate::Value + Default + AsMut<[usize]>;
}

impl Widths for Auto {
    const WIDTHS: &'static [Width] = &[];
    type Array = [usize; 1];
}

pub struct Level<K, W>(PhantomData<(K, W)>);

pub trait AnyLevel: 'static {
    type Kind: Kind;
    type Widths: Widths;

    const RANK: usize =
        if Self::Widths::WIDTHS.is_empty() { 1 } else { Self::Widths::WIDTHS.len() };

    const LAST_WIDTH: Option<usize> = match Self::Widths::WIDTHS.last() {
        Some(&Width::Fixed(width)) => Some(width),
        _ => None,
    };

    /// The width, if the type tells.
    const FIXED: Option<usize> = {
        let (widths, mut dim) = (Self::Widths::WIDTHS, 0);
        let mut product = if widths.is_empty() { None } else { Some(1_usize) };
        while dim < widths.len() {
            product = match (product, widths[dim]) {
                (Some(product), Width::Fixed(width)) => product.checked_mul(width),
                _ => None,
            };
            dim += 1;
        }
        product
    };
}

impl<K: Kind, W: Widths> AnyLevel for Level<K, W> {
    type Kind = K;
    type Widths = W;
}

/// A tuple of `Level`s, outermost first.
pub trait Levels: 'static {
    type Outermost: AnyLevel;
    type Innermost: AnyLevel;
    const KINDS_AND_WIDTHS: &'static [(bool, &'static [Width])];
    const HAS_CON_LEVEL: bool;
    const FIXED: &'static [Option<usize>];
    const DEPTH: usize = Self::FIXED.len();
}

macro_rules! tuples {
    ($($length:literal: $($item:ident)+, innermost $innermost:ident;)*) => {$(
        impl<$($item: Dim),+> Widths for ($($item,)+) {
            const WIDTHS: &'static [Width] = &[$($item::WIDTH),+];
            type Array = [usize; $length];
        }

        impl<$($item: AnyLevel),+> Levels for ($($item,)+) {
            type Outermost = A;
            type Innermost = $innermost;
            const KINDS_AND_WIDTHS: &'static [(bool, &'static [Width])] =
                &[$(($item::Kind::CONCURRENT, $item::Widths::WIDTHS)),+];
            const HAS_CON_LEVEL: bool = $($item::Kind::CONCURRENT)||+;
            const FIXED: &'static [Option<usize>] = &[$($item::FIXED),+];
        }
    )*};
}
tuples! {
    1: A, innermost A;
    2: A B, innermost B;
    3: A B C, innermost C;
}

#[diagnostic::on_unimplemented(message = "there is no level inside the innermost one")]
pub trait Nested: Levels {
    type Rest: Levels;
}

impl<A: AnyLevel, B: AnyLevel> Nested for (A, B) {
    type Rest = (B,);
}

impl<A: AnyLevel, B: AnyLevel, C: AnyLevel> Nested for (A, B, C) {
    type Rest = (B, C);
}

/// All levels of a launch, with the scopes and partitioners that they name.
pub struct Whole<P = ()>(PhantomData<P>);

/// Some innermost levels, whatever lies outside them.
pub enum Inner {}

pub trait Role: 'static {
    /// Only a partition among all threads gives each point to just one.
    type Item<const N: usize>: Visited<N>;
    type Clauses: ApplyClauses;
}

impl<P: ApplyClauses> Role for Whole<P> {
    type Clauses = P;
    type Item<const N: usize> = Point<N>;
}

impl Role for Inner {
    type Clauses = ();
    type Item<const N: usize> = Coord<N>;
}

/// A level's `in` and `by` clauses, in front of those of the levels inside it.
pub struct Clauses<S, P, Rest>(PhantomData<(S, P, Rest)>);

pub trait ApplyClauses: 'static {
    fn apply(specs: &mut [LevelSpec]);
}

impl ApplyClauses for () {
    fn apply(_: &mut [LevelSpec]) {}
}

impl<S: InClause, P: ByClause, Rest: ApplyClauses> ApplyClauses for Clauses<S, P, Rest> {
    fn apply(specs: &mut [LevelSpec]) {
        specs[0].scopes = S::SCOPES;
        specs[0].partitioner = P::PARTITIONER;
        Rest::apply(&mut specs[1..]);
    }
}

pub trait InClause: 'static {
    const SCOPES: Option<(Scope, Scope)>;
}

impl InClause for () {
    const SCOPES: Option<(Scope, Scope)> = None;
}

pub enum In<const OUTERMOST: usize, const INNERMOST: usize> {}

impl<const OUTERMOST: usize, const INNERMOST: usize> InClause for In<OUTERMOST, INNERMOST> {
    const SCOPES: Option<(Scope, Scope)> = Some((Scope::ALL[OUTERMOST], Scope::ALL[INNERMOST]));
}

pub trait ByClause: 'static {
    const PARTITIONER: Option<Partitioner>;
}

pub enum Blocked {}
pub enum Cyclic {}
pub enum Tiled<const TILE: usize> {}
pub struct Along<P, const AXIS: usize>(PhantomData<P>);

impl ByClause for () {
    const PARTITIONER: Option<Partitioner> = None;
}

impl ByClause for Blocked {
    const PARTITIONER: Option<Partitioner> = Some(Partitioner::blocked());
}

impl ByClause for Cyclic {
    const PARTITIONER: Option<Partitioner> = Some(Partitioner::cyclic());
}

impl<const TILE: usize> ByClause for Tiled<TILE> {
    const PARTITIONER: Option<Partitioner> = Some(Partitioner::tiled(TILE));
}

impl<P: ByClause, const AXIS: usize> ByClause for Along<P, AXIS> {
    const PARTITIONER: Option<Partitioner> = Some(P::PARTITIONER.unwrap().along(AXIS));
}

pub(super) fn specs<L: Levels, R: Role>() -> SmallVec<[LevelSpec; MAX_LEVELS]> {
    let spec =
        |&(concurrent, widths)| LevelSpec { concurrent, widths, scopes: None, partitioner: None };
    let mut specs: SmallVec<_> = L::KINDS_AND_WIDTHS.iter().map(spec).collect();
    R::Clauses::apply(&mut specs);
    specs
}

impl<L, R> Sealed for Threads<L, R> {}

#[diagnostic::do_not_recommend]
impl<L: Levels, P: ApplyClauses> Hierarchy for Threads<L, Whole<P>> {
    type Innermost = L::Innermost;
    const HAS_CON_LEVEL: bool = L::HAS_CON_LEVEL;

    fn specs() -> SmallVec<[LevelSpec; MAX_LEVELS]> {
        specs::<L, Whole<P>>()
    }

    #[inline(always)]
    unsafe fn thread(block: *const Block, thread: usize, may_watch: bool) -> Self {
        // SAFETY: the caller's contract.
        unsafe { Self::new(block, thread, true, may_watch) }
    }
}
