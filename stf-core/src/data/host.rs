//! What a host task declares, and what its closure is handed in return.

use std::marker::PhantomData;

use super::{
    AccessList, Accumulate, Commute, Data, DataOf, DatumPtr, Element, GpuView, GpuViewMut,
    HostView, HostViewMut, Layout, Mode, Overwrite, ReadWrite, Token, WriteOnly,
};
use crate::sealed::Sealed;
use crate::unwind;

/// The data that a host task declares: one access, or a tuple, an array or a `Vec` of accesses.
///
/// | Declared | The closure gets |
/// |---|---|
/// | `&data` | `&T` for a scalar, `&[T]` for one axis, a [`HostView`] for more |
/// | `data.rw()`, `.write()`, `.overwrite()`, `.commute()`, `.accumulate()` | `&mut T`, `&mut [T]` or a [`HostViewMut`] |
/// | [`Flat`](crate::Flat) around one of the first four | `&[T]` or `&mut [T]`, for any number of axes |
/// | `data.remote()` | a [`HostRemote`](crate::HostRemote) |
/// | `&object`; `object.rw()`, `.commute()` | `&T`; `&mut T` |
/// | `&token`, `token.rw()`, `.write()`, `.commute()` | `()` |
/// | a tuple (up to 8), an array or a `Vec` of accesses | the same of what each gives |
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an access to logical data",
    note = "pass `&data`, `data.rw()` or `data.write()`, or a tuple, an array or a `Vec` of those"
)]
pub trait Accesses: Sealed {
    #[doc(hidden)]
    type Loan: Loan;

    #[doc(hidden)]
    fn declare<'a>(&'a self, list: &mut AccessList<'a>) -> Self::Loan;
}

/// What a task keeps of its accesses until it runs.
pub trait Loan: Send + 'static {
    type View<'a>;
    type OnGpu<'a>;

    /// Points it at other data of the same types, in the order of declaring.
    fn bind(&mut self, data: &mut DataOf<'_>);

    /// # Safety
    ///
    /// The task that declared the accesses is running, and does so for all of `'a`.
    unsafe fn lend<'a>(&self) -> Self::View<'a>;

    /// # Safety
    ///
    /// As for `lend`. There is an address for each access.
    unsafe fn lend_on_gpu<'a>(&self, addresses: &mut impl Iterator<Item = u64>) -> Self::OnGpu<'a>;
}

/// A number of axes as a type, for the bound [`HostDims`].
///
/// Code that is generic over the number of axes of a host task's data needs the bound
/// `Dims<N>: HostDims<N>`.
#[derive(Debug)]
pub struct Dims<const N: usize>;

/// The types in which the host sees data with `N` axes, from 0 to 4.
#[diagnostic::on_unimplemented(
    message = "the host cannot see data with {N} axes",
    note = "there are at most 4; generic code needs `where stf_core::Dims<N>: stf_core::HostDims<N>`"
)]
pub trait HostDims<const N: usize>: Sealed {
    /// The type that a task gets for data that it reads.
    type Ref<'a, T: Element>;
    /// The type that a task gets for data that it writes.
    type Mut<'a, T: Element>;
    /// The type that [`Flow::wait`](crate::Flow::wait) returns: `T` for a scalar, and otherwise a
    /// `Vec<T>`.
    type Owned<T: Element>;

    #[doc(hidden)]
    fn shared<T: Element>(values: &[T], extents: [usize; N], layout: Layout) -> Self::Ref<'_, T>;
    #[doc(hidden)]
    fn exclusive<T: Element>(
        values: &mut [T],
        extents: [usize; N],
        layout: Layout,
    ) -> Self::Mut<'_, T>;
    #[doc(hidden)]
    fn owned<T: Element>(values: Vec<T>) -> Self::Owned<T>;
}

impl<const N: usize> Sealed for Dims<N> {}

macro_rules! host_dims {
    ($($rank:literal: $shared:ty, $exclusive:ty, $owned:ty = $to_ref:expr, $to_mut:expr, $to_owned:expr;)*) => {$(
        impl HostDims<$rank> for Dims<$rank> {
            type Ref<'a, T: Element> = $shared;
            type Mut<'a, T: Element> = $exclusive;
            type Owned<T: Element> = $owned;

            #[inline]
            fn shared<T: Element>(values: &[T], extents: [usize; $rank], layout: Layout) -> Self::Ref<'_, T> {
                let convert: for<'a> fn(&'a [T], _, _) -> $shared = $to_ref;
                convert(values, extents, layout)
            }

            #[inline]
            fn exclusive<T: Element>(values: &mut [T], extents: [usize; $rank], layout: Layout) -> Self::Mut<'_, T> {
                let convert: for<'a> fn(&'a mut [T], _, _) -> $exclusive = $to_mut;
                convert(values, extents, layout)
            }

            fn owned<T: Element>(values: Vec<T>) -> $owned {
                let convert: fn(Vec<T>) -> $owned = $to_owned;
                convert(values)
            }
        }
    )*};
    ($($rank:literal)*) => {
        host_dims! {$(
            $rank: HostView<'a, T, $rank>, HostViewMut<'a, T, $rank>, Vec<T> =
                |all, extents, layout| HostView::new(all, extents, layout),
                |all, extents, layout| HostViewMut::new(all, extents, layout),
                |all| all;
        )*}
    };
}
host_dims! {
    0: &'a T, &'a mut T, T = |all, _, _| &all[0], |all, _, _| &mut all[0], |all| all[0];
    1: &'a [T], &'a mut [T], Vec<T> = |all, _, _| all, |all, _, _| all, |all| all;
}
host_dims!(2 3 4);

pub struct SharedLoan<T, const N: usize>(DatumPtr, PhantomData<T>);

impl<T: Element, const N: usize> Loan for SharedLoan<T, N>
where
    Dims<N>: HostDims<N>,
{
    type View<'a> = <Dims<N> as HostDims<N>>::Ref<'a, T>;
    type OnGpu<'a> = GpuView<'a, T, N>;

    #[inline]
    fn bind(&mut self, data: &mut DataOf<'_>) {
        self.0 = DatumPtr::new(data.take());
    }

    #[inline]
    unsafe fn lend<'a>(&self) -> Self::View<'a> {
        // SAFETY: while a reader runs, the datum is initialised and no task writes it.
        unsafe {
            let datum = self.0.get();
            let values = datum.elements().unwrap_or_else(|error| unwind::raise(error));
            Dims::shared(values, datum.extents(), datum.layout())
        }
    }

    unsafe fn lend_on_gpu<'a>(&self, addresses: &mut impl Iterator<Item = u64>) -> Self::OnGpu<'a> {
        // SAFETY: the caller's contract.
        GpuView::new(unsafe { self.0.get() }, addresses.next().expect("there is one for each"))
    }
}

pub struct ExclusiveLoan<T, const N: usize>(DatumPtr, PhantomData<T>);

impl<T: Element, const N: usize> Loan for ExclusiveLoan<T, N>
where
    Dims<N>: HostDims<N>,
{
    type View<'a> = <Dims<N> as HostDims<N>>::Mut<'a, T>;
    type OnGpu<'a> = GpuViewMut<'a, T, N>;

    #[inline]
    fn bind(&mut self, data: &mut DataOf<'_>) {
        self.0 = DatumPtr::new(data.take());
    }

    #[inline]
    unsafe fn lend<'a>(&self) -> Self::View<'a> {
        // SAFETY: a writer runs alone, on initialised memory, and names the datum only once.
        unsafe {
            let datum = self.0.get();
            let values = datum.elements_mut();
            Dims::exclusive(values, datum.extents(), datum.layout())
        }
    }

    unsafe fn lend_on_gpu<'a>(&self, addresses: &mut impl Iterator<Item = u64>) -> Self::OnGpu<'a> {
        // SAFETY: the caller's contract.
        GpuViewMut::new(unsafe { self.0.get() }, addresses.next().expect("there is one for each"))
    }
}

pub struct TokenLoan;

impl Loan for TokenLoan {
    type OnGpu<'a> = ();
    type View<'a> = ();

    #[inline]
    fn bind(&mut self, data: &mut DataOf<'_>) {
        data.take();
    }

    #[inline]
    unsafe fn lend<'a>(&self) -> Self::View<'a> {}

    unsafe fn lend_on_gpu<'a>(&self, addresses: &mut impl Iterator<Item = u64>) -> Self::OnGpu<'a> {
        addresses.next();
    }
}

macro_rules! array_accesses {
    ($($data:ty: $mode:ident, $loan:ident, |$access:ident| $handle:expr;)*) => {$(
        impl<T: Element, const N: usize> Accesses for $data
        where
            Dims<N>: HostDims<N>,
        {
            type Loan = $loan<T, N>;

            #[inline]
            fn declare<'a>(&'a self, list: &mut AccessList<'a>) -> Self::Loan {
                let $access = self;
                $loan(list.add($handle, Mode::$mode), PhantomData)
            }
        }
    )*};
}
array_accesses! {
    &Data<T, N>: Read, SharedLoan, |access| *access;
    ReadWrite<'_, Data<T, N>>: ReadWrite, ExclusiveLoan, |access| access.0;
    WriteOnly<'_, Data<T, N>>: Write, ExclusiveLoan, |access| access.0;
    Overwrite<'_, Data<T, N>>: Overwrite, ExclusiveLoan, |access| access.0;
    Commute<Data<T, N>>: Commute, ExclusiveLoan, |access| &access.0;
}

macro_rules! token_accesses {
    ($($token:ty: $mode:ident, |$access:ident| $handle:expr;)*) => {$(
        impl Accesses for $token {
            type Loan = TokenLoan;

            #[inline]
            fn declare<'a>(&'a self, list: &mut AccessList<'a>) -> TokenLoan {
                let $access = self;
                list.add($handle, Mode::$mode);
                TokenLoan
            }
        }
    )*};
}
token_accesses! {
    &Token: Read, |access| *access;
    ReadWrite<'_, Token>: ReadWrite, |access| access.0;
    WriteOnly<'_, Token>: Overwrite, |access| access.0;
    Commute<Token>: Commute, |access| &access.0;
}

impl<T: Element, const N: usize, Op> Accesses for Accumulate<Data<T, N>, Op>
where
    Dims<N>: HostDims<N>,
{
    type Loan = ExclusiveLoan<T, N>;

    #[inline]
    fn declare<'a>(&'a self, list: &mut AccessList<'a>) -> Self::Loan {
        ExclusiveLoan(list.add(&self.0, Mode::Commute), PhantomData)
    }
}

impl<A: Accesses> Accesses for Vec<A> {
    type Loan = Vec<A::Loan>;

    fn declare<'a>(&'a self, list: &mut AccessList<'a>) -> Self::Loan {
        self.iter().map(|access| access.declare(list)).collect()
    }
}

impl<L: Loan> Loan for Vec<L> {
    type View<'a> = Vec<L::View<'a>>;
    type OnGpu<'a> = Vec<L::OnGpu<'a>>;

    #[inline]
    fn bind(&mut self, data: &mut DataOf<'_>) {
        self.iter_mut().for_each(|loan| loan.bind(data));
    }

    unsafe fn lend<'a>(&self) -> Self::View<'a> {
        // SAFETY: the caller's contract covers every item.
        self.iter().map(|loan| unsafe { loan.lend() }).collect()
    }

    unsafe fn lend_on_gpu<'a>(&self, addresses: &mut impl Iterator<Item = u64>) -> Self::OnGpu<'a> {
        // SAFETY: the caller's contract covers every item.
        self.iter().map(|loan| unsafe { loan.lend_on_gpu(addresses) }).collect()
    }
}

impl<A: Accesses, const K: usize> Accesses for [A; K] {
    type Loan = [A::Loan; K];

    #[inline]
    fn declare<'a>(&'a self, list: &mut AccessList<'a>) -> Self::Loan {
        self.each_ref().map(|access| access.declare(list))
    }
}

impl<L: Loan, const K: usize> Loan for [L; K] {
    type View<'a> = [L::View<'a>; K];
    type OnGpu<'a> = [L::OnGpu<'a>; K];

    #[inline]
    fn bind(&mut self, data: &mut DataOf<'_>) {
        self.iter_mut().for_each(|loan| loan.bind(data));
    }

    #[inline]
    unsafe fn lend<'a>(&self) -> Self::View<'a> {
        // SAFETY: the caller's contract covers every item.
        self.each_ref().map(|loan| unsafe { loan.lend() })
    }

    unsafe fn lend_on_gpu<'a>(&self, addresses: &mut impl Iterator<Item = u64>) -> Self::OnGpu<'a> {
        // SAFETY: the caller's contract covers every item.
        self.each_ref().map(|loan| unsafe { loan.lend_on_gpu(addresses) })
    }
}

impl Accesses for () {
    type Loan = ();

    #[inline]
    fn declare<'a>(&'a self, _: &mut AccessList<'a>) {}
}

impl Loan for () {
    type OnGpu<'a> = ();
    type View<'a> = ();

    #[inline]
    fn bind(&mut self, _: &mut DataOf<'_>) {}

    #[inline]
    unsafe fn lend<'a>(&self) -> Self::View<'a> {}

    unsafe fn lend_on_gpu<'a>(&self, _: &mut impl Iterator<Item = u64>) -> Self::OnGpu<'a> {}
}

macro_rules! tuples {
    ($(($($item:ident $at:tt)+))*) => {$(
        impl<$($item),+> Sealed for ($($item,)+) {}

        impl<$($item: Accesses),+> Accesses for ($($item,)+) {
            type Loan = ($($item::Loan,)+);

            #[inline]
            fn declare<'a>(&'a self, list: &mut AccessList<'a>) -> Self::Loan {
                ($(self.$at.declare(list),)+)
            }
        }

        impl<$($item: Loan),+> Loan for ($($item,)+) {
            type View<'a> = ($($item::View<'a>,)+);
            type OnGpu<'a> = ($($item::OnGpu<'a>,)+);

            #[inline]
            fn bind(&mut self, data: &mut DataOf<'_>) {
                $(self.$at.bind(data);)+
            }

            #[inline]
            unsafe fn lend<'a>(&self) -> Self::View<'a> {
                // SAFETY: the caller's contract covers every item.
                unsafe { ($(self.$at.lend(),)+) }
            }

            unsafe fn lend_on_gpu<'a>(
                &self,
                addresses: &mut impl Iterator<Item = u64>,
            ) -> Self::OnGpu<'a> {
                // SAFETY: the caller's contract covers every item.
                unsafe { ($(self.$at.lend_on_gpu(addresses),)+) }
            }
        }
    )*};
}
tuples! {
    (A 0)
    (A 0 B 1)
    (A 0 B 1 C 2)
    (A 0 B 1 C 2 D 3)
    (A 0 B 1 C 2 D 3 E 4)
    (A 0 B 1 C 2 D 3 E 4 F 5)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7)
}
