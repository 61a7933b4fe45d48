//! Arrays of views, as parameters.

use std::array;

use super::opened::{Assumptions, OpenedLeaves, Relocation};
use super::window::Confiner;
use super::{Atomic, Binding, Checker, Leaf, Param, Shared, View, ViewMut};
use crate::data::{DataOf, Element};

#[derive(Clone, Copy)]
pub struct ViewArray<V, const LEN: usize>([V; LEN]);

impl<V: Binding<Opened = V, Partial = ()>, const LEN: usize> Binding for ViewArray<V, LEN> {
    type Bound = [V::Bound; LEN];
    type Opened = [V; LEN];
    type Partial = ();

    #[inline]
    unsafe fn open(
        bound: &Self::Bound,
        data: &mut DataOf<'_>,
        checker: Option<&Checker>,
    ) -> [V; LEN] {
        // SAFETY: the caller's contract.
        array::from_fn(|at| unsafe { V::open(&bound[at], data, checker) })
    }

    #[inline]
    fn relocate(views: &mut [V; LEN], relocation: &mut Relocation<'_>) {
        views.iter_mut().for_each(|view| V::relocate(view, relocation));
    }

    #[inline]
    fn confine(views: [V; LEN], confiner: &mut Confiner<'_>) -> [V; LEN] {
        views.map(|view| V::confine(view, confiner))
    }

    #[inline]
    fn describe<'a>(views: &'a [V; LEN], leaves: &mut OpenedLeaves<'a>) {
        views.iter().for_each(|view| V::describe(view, leaves));
    }

    // These are plain loops, since the compiler has to inline and unroll them.
    #[inline(always)]
    fn assume(mut views: [V; LEN], assumptions: &mut Assumptions) -> [V; LEN] {
        for view in &mut views {
            *view = V::assume(*view, assumptions);
        }
        views
    }

    #[inline(always)]
    fn attach(mut views: [V; LEN], partial: *mut (), may_watch: bool) -> Self {
        for view in &mut views {
            *view = V::attach(*view, partial, may_watch);
        }
        Self(views)
    }

    fn list_leaves(bound: &Self::Bound, visit: &mut impl FnMut(Leaf<'_>)) {
        bound.iter().for_each(|bound| V::list_leaves(bound, visit));
    }

    super::param::no_reductions!();
}

macro_rules! arrays {
    ($($view:ident)*) => {$(
        #[diagnostic::do_not_recommend]
        // SAFETY: `assemble` keeps nothing.
        unsafe impl<T: Element, const N: usize, const LEN: usize> Param for [$view<T, N>; LEN] {
            type Parts = ViewArray<$view<T, N>, LEN>;

            #[inline(always)]
            fn assemble(parts: Self::Parts) -> Self {
                parts.0
            }
        }
    )*};
}
arrays!(View ViewMut Shared Atomic);
