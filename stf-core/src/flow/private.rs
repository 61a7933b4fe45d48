//! Private copies: each starts from an operation's identity, and is combined into its whole.

use std::any::TypeId;
use std::marker::PhantomData;
use std::sync::Arc;

use stf_macros::kernel;

use super::Work;
use crate::data::bytes::encode;
use crate::data::{Accumulate, Data, Datum, Element, Logical, Private, Route};
use crate::hierarchy::Shape;
use crate::kernel::{Kernel, Point, Reduce, Reduction, View, ViewMut};
use crate::submit::Combiner;
use crate::task::{self, KernelCall, Lent, PointBox, Typed};

impl<T: Element, const N: usize> Data<T, N> {
    /// Returns an access for a task that only combines values into the elements with `Op`, as
    /// `x[i] += ..` does for [`op::Add`](crate::op::Add). Such tasks run side by side.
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
                Reduce::<Op, T>::with_room(|| {
                    let identity = Op::identity();
                    bytes.chunks_exact_mut(size_of::<T>()).for_each(|it| encode(&identity, it));
                })
            },
            kernel: kernel_for::<Op, T, N>,
        };
        let combine = combine_along::<Op, T>;
        let operation = TypeId::of::<Op>();
        let private = Private { operation, combine, code: Arc::new(code), slot: 0 };
        Accumulate(Self::new(self.owner().datum().private_copy(private)), PhantomData)
    }
}

/// See `Private::combine`. Other regions of the target may be in use, so it is borrowed run by run.
unsafe fn combine_along<Op: Reduction<T>, T: Element>(
    route: &Route,
    source: &Datum,
    target: &Datum,
) {
    assert!(route.fits([source.bytes(), target.bytes()]), "a copy stays inside its data");
    let len = route.width / size_of::<T>();
    // SAFETY: the task reads the one and writes those runs of the other. Both hold `T`s.
    let combine_run = |from, to| unsafe {
        let (source, target) =
            (source.start::<T>().byte_add(from), target.start::<T>().byte_add(to));
        for at in 0..len {
            let (old, new) = (target.add(at), source.add(at));
            old.write(Op::combine(T::__read(old.cast()), T::__read(new.cast())));
        }
    };
    Reduce::<Op, T>::with_room(|| route.for_each_run(combine_run));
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

/// See `Combiner::kernel`.
fn kernel_for<Op: Reduction<T>, T: Element, const N: usize>(
    copy: &Datum,
    whole: Option<&Datum>,
) -> task::Op<'static> {
    fn for_gpu<K: Kernel, const N: usize>(shape: Shape<N>, work: Work<K>) -> task::Op<'static> {
        let values = Typed::<K> { bound: work.bound, cpu_entry: None };
        let call = KernelCall::new(&values, work.setup.arguments.indexing());
        task::Op::ParallelFor(call.to_owned(), Lent::Shared(PointBox::new(shape, None).into()))
    }
    let copy = Data::<T, N>::new(copy.owner());
    match whole.map(|whole| Data::<T, N>::new(whole.owner())) {
        Some(whole) => for_gpu(copy.shape(), combine_private::<Op, T, N>(&copy, whole.rw())),
        None => for_gpu(copy.shape(), clear_private::<Op, T, N>(copy.overwrite())),
    }
}
