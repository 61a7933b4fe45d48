//! Private copies: each starts from an operation's identity, and is combined into its whole.

use std::any::TypeId;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use stf_macros::kernel;

use super::Flow;
use super::work_submission::plan_alone;
use crate::backend::cuda::{Engine, LaunchPlan};
use crate::data::{Accumulate, Data, DatumRef, Element, Logical, Owner, Private, Route};
use crate::error::Result;
use crate::kernel::{Point, Reduce, Reduction, View, ViewMut};

impl<T: Element, const N: usize> Data<T, N> {
    /// An access for a task that only combines values into the elements with `Op`, as `x[i] += ..`
    /// does for [`op::Add`](crate::op::Add). Such tasks run side by side.
    ///
    /// The task gets a private copy, of which there is one for each worker and each GPU, or in a
    /// cluster for each rank. That holds `Op`'s identity and what other such tasks have combined into
    /// it. The copies are combined into the data before its next ordinary access.
    ///
    /// ```
    /// # use stf_core::prelude::*;
    /// # let flow = Flow::new()?;
    /// let counts = flow.data(vec![100_u32, 100]);
    /// for n in 0..10 {
    ///     flow.task(counts.accumulate::<op::Add>(), move |counts| counts[n % 2] += 1)?;
    /// }
    /// assert_eq!(flow.wait(&counts)?, [105, 105]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    pub fn accumulate<Op: Reduction<T>>(&self) -> Accumulate<Self, Op> {
        let code = Combiner {
            clear: |bytes| {
                Reduce::<Op, T>::with_room(|| bytemuck::cast_slice_mut(bytes).fill(Op::identity()))
            },
            plan: plan::<Op, T, N>,
        };
        let combine = |route: &Route, source: &[u8], target: &mut [u8]| {
            Reduce::<Op, T>::with_room(|| combine_along::<Op, T>(route, source, target))
        };
        let operation = TypeId::of::<Op>();
        let private = Private { operation, combine, code: Arc::new(code), slot: 0 };
        Accumulate(Self::new(self.owner().datum().private_copy(private)), PhantomData)
    }
}

/// For a GPU, the private copy, and unless that is to be cleared its whole.
type Plan = fn((&Engine, usize), DatumRef, Option<DatumRef>) -> Result<Box<LaunchPlan>>;

#[derive(Clone, Copy)]
pub(super) struct Combiner {
    pub clear: fn(&mut [u8]),
    /// For data that is row-major, and has one shape.
    pub plan: Plan,
}

impl Combiner {
    pub fn of(private: &Private) -> Self {
        *private.code.downcast_ref().expect("`accumulate` made it")
    }
}

fn combine_along<Op: Reduction<T>, T: Element>(route: &Route, source: &[u8], target: &mut [u8]) {
    route.for_each_run(|from, to| {
        let source: &[T] = bytemuck::cast_slice(&source[from..][..route.width]);
        let target: &mut [T] = bytemuck::cast_slice_mut(&mut target[to..][..route.width]);
        target.iter_mut().zip(source).for_each(|(old, new)| *old = Op::combine(*old, *new));
    });
}

#[kernel]
fn clear_private<Op: Reduction<T>, T: Element, const N: usize>(i: Point<N>, copy: ViewMut<T, N>) {
    copy[i] = Op::identity();
}

#[kernel]
fn combine_private<Op: Reduction<T>, T: Element, const N: usize>(
    i: Point<N>,
    copy: View<T, N>,
    whole: ViewMut<T, N>,
) {
    whole[i] = Op::combine(whole[i], copy[i]);
}

fn plan<Op: Reduction<T>, T: Element, const N: usize>(
    gpu: (&Engine, usize),
    copy: DatumRef,
    whole: Option<DatumRef>,
) -> Result<Box<LaunchPlan>> {
    let copy = Data::<T, N>::new(copy.owner());
    match whole.map(|whole| Data::<T, N>::new(whole.owner())) {
        Some(whole) => {
            plan_alone(gpu, copy.shape(), &combine_private::<Op, T, N>(&copy, whole.rw()))
        }
        None => plan_alone(gpu, copy.shape(), &clear_private::<Op, T, N>(copy.overwrite())),
    }
}

impl Flow {
    /// Gives a task on `gpu`, or else on the host, a private copy to use in place of each first one.
    pub(super) fn private_copies(
        &self,
        gpu: Option<usize>,
    ) -> impl Fn(DatumRef) -> Option<Arc<Owner>> {
        let workers = self.workers();
        let slot = match gpu {
            // It gets that of its rank, once that is known.
            _ if self.runtime.ranks.is_some() => 0,
            Some(gpu) => workers + gpu,
            None => self.private_turn.fetch_add(1, Relaxed) % workers,
        };
        move |datum| {
            let first = datum.member()?.private.clone()?;
            Some(datum.private_copy(Private { slot, ..first }))
        }
    }
}
