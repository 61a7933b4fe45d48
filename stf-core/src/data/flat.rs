//! Accesses that give a host task an array of any rank as a slice.

use std::marker::PhantomData;

use super::{
    AccessList, Accesses, Data, DataOf, DatumPtr, Element, GpuView, GpuViewMut, Loan, Mode,
    Overwrite, ReadWrite, WriteOnly,
};
use crate::sealed::Sealed;
use crate::unwind;

/// An access that gives a host task an array's elements as one slice, whatever its number of axes.
///
/// It wraps `&data`, `data.rw()`, `data.write()` or `data.overwrite()`. The elements are in the
/// order of the array's layout.
///
/// ```
/// use stf_core::{Flat, prelude::*};
///
/// let flow = Flow::new()?;
/// let a = flow.array([2, 2], vec![1, 2, 3, 4])?;
/// assert_eq!(flow.task(Flat(&a), |a| a.iter().sum::<i32>())?.wait()?, 10);
/// # Ok::<(), stf_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Flat<A>(pub A);

impl<A> Sealed for Flat<A> {}

macro_rules! loans {
    ($($loan:ident: $slice:ty, |$datum:ident| $elements:expr, $on_gpu:ident;)*) => {$(
        pub struct $loan<T, const N: usize>(DatumPtr, PhantomData<T>);

        impl<T: Element, const N: usize> Loan for $loan<T, N> {
            type View<'a> = $slice;
            type OnGpu<'a> = $on_gpu<'a, T, N>;

            #[inline]
            fn bind(&mut self, data: &mut DataOf<'_>) {
                self.0 = DatumPtr::new(data.take());
            }

            #[inline]
            unsafe fn lend<'a>(&self) -> Self::View<'a> {
                // SAFETY: the datum is initialised while its task runs. No task writes it beside a
                // reader, and a writer runs alone and names it only once.
                unsafe {
                    let $datum = self.0.get();
                    $elements
                }
            }

            unsafe fn lend_on_gpu<'a>(&self, addresses: &mut impl Iterator<Item = u64>) -> Self::OnGpu<'a> {
                // SAFETY: the caller's contract.
                $on_gpu::new(unsafe { self.0.get() }, addresses.next().expect("there is one for each"))
            }
        }
    )*};
}
loans! {
    SharedSliceLoan: &'a [T], |datum| datum.elements().unwrap_or_else(|error| unwind::raise(error)), GpuView;
    ExclusiveSliceLoan: &'a mut [T], |datum| datum.elements_mut(), GpuViewMut;
}

macro_rules! accesses {
    ($($access:ty: $mode:ident, $loan:ident, |$inner:ident| $handle:expr;)*) => {$(
        impl<T: Element, const N: usize> Accesses for Flat<$access> {
            type Loan = $loan<T, N>;

            #[inline]
            fn declare<'a>(&'a self, list: &mut AccessList<'a>) -> Self::Loan {
                let Self($inner) = self;
                $loan(list.add($handle, Mode::$mode), PhantomData)
            }
        }
    )*};
}
accesses! {
    &Data<T, N>: Read, SharedSliceLoan, |data| *data;
    ReadWrite<'_, Data<T, N>>: ReadWrite, ExclusiveSliceLoan, |access| access.0;
    WriteOnly<'_, Data<T, N>>: Write, ExclusiveSliceLoan, |access| access.0;
    Overwrite<'_, Data<T, N>>: Overwrite, ExclusiveSliceLoan, |access| access.0;
}
