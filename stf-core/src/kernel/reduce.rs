//! The parameter that a kernel can only combine into.

use std::marker::PhantomData;

use stf_macros::{device, intrinsics};

use super::witness::trace_of;
use super::{Binding, Checker, Fold, Leaf, Param};
use crate::data::{DatumRef, Element, Value};
use crate::ir::Type;

/// An associative and commutative operation on `T`. See [`op`](crate::op) for the usual ones.
///
/// ```
/// use stf_core::prelude::*;
///
/// struct LargestMagnitude;
///
/// #[device]
/// impl Reduction<f64> for LargestMagnitude {
///     fn identity() -> f64 {
///         0.0
///     }
///
///     fn combine(a: f64, b: f64) -> f64 {
///         a.abs().max(b.abs())
///     }
/// }
/// ```
#[device]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a reduction over `{T}`",
    note = "use one from `op`, or write `#[device] impl Reduction<{T}> for {Self}`"
)]
pub trait Reduction<T: Element>: 'static {
    /// The value that changes nothing when combined, and the result over no values.
    fn identity() -> T;

    /// The operation.
    fn combine(a: T, b: T) -> T;
}

/// A scalar that all threads of a kernel combine values into with `Op`.
///
/// The caller passes `scalar.write()` to start from the identity, or `scalar.rw()` to start from
/// the old value.
#[derive(Debug)]
pub struct Reduce<Op, T> {
    partial: *mut T,
    operation: PhantomData<fn() -> Op>,
}

impl<Op, T> Clone for Reduce<Op, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Op, T> Copy for Reduce<Op, T> {}

#[intrinsics]
impl<Op: Reduction<T>, T: Element> Reduce<Op, T> {
    /// Adds `value` to the reduction.
    #[inline(always)]
    pub fn combine(self, value: T) {
        // SAFETY: the partial result outlives the thread and belongs to this OS thread.
        unsafe { self.partial.write(Op::combine(self.partial.read(), value)) }
    }
}

// SAFETY: it has neither `Drop` nor `Deref`.
unsafe impl<Op: Reduction<T>, T: Element> Value for Reduce<Op, T> {
    fn __type() -> Type {
        Type::Reduce {
            element: T::__type().into(),
            identity: trace_of(Op::__device_identity),
            combine: trace_of(|| Op::__device_combine(T::zeroed(), T::zeroed())),
        }
    }
}

// SAFETY: `assemble` keeps nothing.
unsafe impl<Op: Reduction<T>, T: Element> Param for Reduce<Op, T> {
    type Parts = Self;

    #[inline(always)]
    fn assemble(parts: Self) -> Self {
        parts
    }
}

impl<Op: Reduction<T>, T: Element> Binding for Reduce<Op, T> {
    /// The scalar, and whether its old value counts.
    type Bound = (DatumRef, bool);
    type Opened = ();
    type Partial = T;

    #[inline(always)]
    unsafe fn open(_: Self::Bound, _: Option<&Checker>) {}

    #[inline(always)]
    fn attach((): (), partial: *mut T, _: bool) -> Self {
        Self { partial, operation: PhantomData }
    }

    fn like(
        &(_, keeps_old): &Self::Bound,
        data: &mut impl Iterator<Item = DatumRef>,
    ) -> Self::Bound {
        (data.next().expect("there is one for each"), keeps_old)
    }

    fn list_leaves(&(scalar, keeps_old): &Self::Bound, visit: &mut impl FnMut(Leaf<'_>)) {
        let fold = Fold {
            clear: |total| *bytemuck::from_bytes_mut(total) = Op::identity(),
            combine: |total, later| {
                let total = bytemuck::from_bytes_mut(total);
                *total = Op::combine(*total, *bytemuck::from_bytes(later));
            },
        };
        visit(Leaf::Reduction { scalar, keeps_old, fold });
    }

    #[inline(always)]
    fn identity() -> T {
        Op::identity()
    }

    #[inline(always)]
    fn merge(earlier: T, later: T) -> T {
        Op::combine(earlier, later)
    }

    #[inline]
    unsafe fn commit((scalar, keeps_old): Self::Bound, total: T) {
        // SAFETY: the task is running and is the only user of this one `T`.
        let result = unsafe { &mut *scalar.start::<T>() };
        *result = if keeps_old { Op::combine(*result, total) } else { total };
    }
}
