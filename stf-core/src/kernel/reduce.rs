//! The parameter that a kernel can only combine into.
//!
//! The compiler may not reorder the additions of floats, so one running sum would keep a loop out of
//! vectors. In a `parallel_for` such a reduction has *lanes* instead: each point combines into the lane
//! of its column, modulo their number. That is a plain loop over an array at any vector width, with the same
//! bits. The lanes are folded pairwise.

use std::mem::MaybeUninit;
use std::slice;

use stf_macros::{device, intrinsics, kernel};

use super::split::any;
use super::turns::Uninterrupted;
use super::witness::trace_of;
use super::{Accumulator, Binding, Checker, Fold, KernelDef, Leaf, OpenedLeaves, Param, Point};
use crate::data::bytes::{decode, encode};
use crate::data::{DataOf, Element, Value};
use crate::ir::{ReductionCode, Type};
use crate::unwind;

/// Enough for the loop over them to cost little beside its work.
const MAX_LANES: usize = 256;

/// Few enough to stay in registers, if each is one number.
pub(crate) const LANES_IN_REGISTERS: usize = 64;

/// How many lanes the reductions of a kernel with these parameters have. It is a power of two, and a
/// multiple of a gang's size, so that no two members share a lane.
pub(crate) const fn lane_count<P: Binding>() -> usize {
    let is_one_number =
        size_of::<P::Total>() == align_of::<P::Total>() && size_of::<P::Total>() <= 8;
    if is_one_number { LANES_IN_REGISTERS } else { MAX_LANES }
}

/// Larger elements have one running result. Most are arrays, which make vectors by themselves.
pub(super) const MAX_LANE_BYTES: usize = 32;

/// Room for `MAX_LANES` elements.
#[repr(align(64))]
pub struct LaneRoom(
    #[expect(dead_code, reason = "it is used through pointers")]
    MaybeUninit<[u8; MAX_LANES * MAX_LANE_BYTES]>,
);

/// An associative operation on `T`, for reductions and scans. The module [`op`](crate::op) has the
/// usual ones.
///
/// Scans and collectives keep the order of their operands. A [`Reduce`] and
/// [`accumulate`](crate::Data::accumulate) take values in any order, so for those the operation must
/// also be commutative.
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
    /// Whether `combine(a, b)` always equals `combine(b, a)`. If so, collectives can pair their
    /// operands in a faster way.
    const COMMUTES: bool = false;

    /// Whether it may round its results to `f32`, so that an [`Accumulator`] has to limit the error.
    /// Exact operations are spared that, and so is `f64`: 2^27 of those in order are within 2e-8.
    #[doc(hidden)]
    const __ROUNDS: bool = T::__HAS_F32;

    /// For an array that is combined item by item, the type of a `Reduce` of one item.
    #[doc(hidden)]
    const __ITEM_REDUCE: Option<fn() -> Type> = None;

    /// The value that changes nothing when combined, and the result over no values.
    fn identity() -> T;

    /// Combines two values.
    fn combine(a: T, b: T) -> T;
}

/// A GPU combines a larger array one item at a time, in memory. Its compiler would take minutes over
/// the copies of a whole one.
pub(super) const MOST_BYTES_WHOLE: usize = 256;

/// A kernel parameter for a reduction: a scalar into which all threads combine values with `Op`.
///
/// The caller passes `scalar.write()` to start from the identity of `Op`, or `scalar.rw()` to start
/// from the old value. The module [`op`](crate::op) has the usual operations. Long sums of floats
/// stay accurate, as in an [`Accumulator`].
///
/// ```
/// use stf_core::prelude::*;
///
/// #[kernel]
/// fn peak(i: Point, x: View<i32>, greatest: Reduce<op::Max, i32>) {
///     greatest.combine(x[i]);
/// }
///
/// let flow = Flow::new()?;
/// let (x, greatest) = (flow.data(vec![3, 9, 4]), flow.scalar());
/// flow.parallel_for(x.shape(), peak(&x, greatest.write()))?;
/// assert_eq!(flow.wait(&greatest)?, 9);
/// # Ok::<(), stf_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Reduce<Op, T> {
    partial: *mut Accumulator<Op, T>,
    /// Whether the thread may be a coroutine. It is a constant `false` in the vectorised loops.
    may_give_way: bool,
}

impl<Op, T> Clone for Reduce<Op, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Op, T> Copy for Reduce<Op, T> {}

#[intrinsics]
impl<Op: Reduction<T>, T: Element> Reduce<Op, T> {
    /// Combines `value` into the result, with `Op`.
    #[inline(always)]
    pub fn combine(self, value: T) {
        // The threads of a block share the partial result, so a loop in `Op` must not give way.
        let _alone = self.may_give_way.then(Uninterrupted::begin);
        // SAFETY: the partial result outlives the thread and belongs to this OS thread.
        unsafe { (*self.partial).combine(value) }
    }
}

impl<Op: Reduction<T>, T: Element> Reduce<Op, T> {
    /// Runs `work`, which calls `Op` in a task that is no kernel, on a stack that has room for that.
    pub(crate) fn with_room(work: impl FnOnce()) {
        let stack_size = KernelDef::of::<__kernel_combine_one<Op, T>>().stack_size;
        let work = || {
            work();
            Ok(())
        };
        stack_size.run(work).unwrap_or_else(|error| unwind::raise(error));
    }
}

/// Their number is a power of two.
#[inline(always)]
fn fold_pairwise<Op: Reduction<T>, T: Element>(lanes: &mut [T]) -> T {
    for step in (0..lanes.len().ilog2()).rev() {
        let (low, high) = lanes.split_at_mut(1 << step);
        low.iter_mut().zip(high).for_each(|(low, high)| *low = Op::combine(*low, *high));
    }
    lanes[0]
}

/// It never runs, and stands for the code of `Op` when a stack is sized.
#[kernel]
#[allow(dead_code, reason = "only its type is used")]
fn combine_one<Op: Reduction<T>, T: Element>(_: Point<0>, total: Reduce<Op, T>) {
    total.combine(Op::identity());
}

// SAFETY: it has neither `Drop` nor `Deref`.
unsafe impl<Op: Reduction<T>, T: Element> Value for Reduce<Op, T> {
    fn __type() -> Type {
        let code = ReductionCode {
            combine: trace_of(|| Op::__device_combine(any(), any())),
            start: trace_of(Accumulator::<Op, T>::__device_new),
            add: trace_of(|| Accumulator::<Op, T>::__device_combine(any(), any())),
            total: trace_of(|| Accumulator::<Op, T>::__device_total(any())),
        };
        let accumulator = Accumulator::<Op, T>::__type().into();
        let items =
            Op::__ITEM_REDUCE.filter(|_| size_of::<T>() > MOST_BYTES_WHOLE).map(|it| it().into());
        Type::Reduce { element: T::__type().into(), accumulator, code, items }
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
    /// Whether the scalar's old value counts.
    type Bound = bool;
    /// The scalar, and the same.
    type Opened = (*mut T, bool);
    type Partial = Accumulator<Op, T>;
    type Total = T;
    type Lanes = LaneRoom;

    #[inline(always)]
    unsafe fn open(&keeps_old: &bool, data: &mut DataOf<'_>, _: Option<&Checker>) -> Self::Opened {
        // SAFETY: the task is running, and its argument had this type.
        (unsafe { data.take().start() }, keeps_old)
    }

    #[inline]
    fn describe(_: &Self::Opened, leaves: &mut OpenedLeaves<'_>) {
        leaves.add_other();
    }

    #[inline(always)]
    fn attach(_: Self::Opened, partial: *mut Self::Partial, may_watch: bool) -> Self {
        // Coroutines are always attached with `may_watch`.
        Self { partial, may_give_way: may_watch }
    }

    fn list_leaves(&keeps_old: &bool, visit: &mut impl FnMut(Leaf<'_>)) {
        let fold = Fold {
            clear: |total| {
                Self::with_room(|| encode::<T>(&Op::identity(), total));
            },
            combine: |total, later| {
                Self::with_room(|| encode(&Op::combine(decode::<T>(total), decode(later)), total));
            },
        };
        visit(Leaf::Reduction { keeps_old, fold });
    }

    #[inline(always)]
    fn identity() -> Self::Partial {
        Accumulator::new()
    }

    const HAS_LANES: bool = T::__HAS_FLOATS && size_of::<T>() <= MAX_LANE_BYTES;

    #[inline]
    unsafe fn clear_lanes(lanes: *mut LaneRoom, count: usize) {
        if Self::HAS_LANES {
            // SAFETY: the caller's contract, and there is room.
            let lanes = unsafe { slice::from_raw_parts_mut(lanes.cast(), count) };
            lanes.fill(MaybeUninit::new(Op::identity()));
        }
    }

    #[inline(always)]
    unsafe fn start_point(partial: *mut Self::Partial) {
        if Self::HAS_LANES {
            // SAFETY: the caller's contract.
            unsafe { partial.write(Accumulator::new()) };
        }
    }

    #[inline(always)]
    unsafe fn end_point(partial: *mut Self::Partial, lanes: *mut LaneRoom, lane: usize) {
        if Self::HAS_LANES {
            // SAFETY: the caller's contract.
            unsafe {
                let lane = lanes.cast::<T>().add(lane);
                lane.write(Op::combine(lane.read(), (*partial).total()));
            }
        }
    }

    #[inline]
    unsafe fn fold_lanes(lanes: *mut LaneRoom, count: usize, folded: &mut Self::Partial) {
        if Self::HAS_LANES {
            // SAFETY: the caller's contract.
            let lanes = unsafe { slice::from_raw_parts_mut(lanes.cast::<T>(), count) };
            // With a constant length, the compiler unrolls the steps and keeps them in registers.
            folded.combine(match lanes.as_array::<LANES_IN_REGISTERS>() {
                Some(&(mut all)) => fold_pairwise::<Op, T>(&mut all),
                None => fold_pairwise::<Op, T>(lanes),
            });
        }
    }

    #[inline(always)]
    fn merge(partial: &mut Self::Partial, later: &T) {
        partial.combine(*later);
    }

    #[inline(always)]
    fn total(partial: &Self::Partial) -> T {
        partial.total()
    }

    #[inline]
    unsafe fn commit((scalar, keeps_old): Self::Opened, total: T) {
        // SAFETY: the task is running and is the only user of this one `T`.
        unsafe {
            scalar.write(if keeps_old {
                Op::combine(T::__read(scalar.cast()), total)
            } else {
                total
            })
        };
    }
}
