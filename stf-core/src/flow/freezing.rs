//! Lending a flow's data to code outside it.

use std::ffi::c_void;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};
use std::{fmt, ptr, slice};

use super::{Flow, Place, Runtime};
use crate::backend::ForeignUse;
use crate::data::{Access, Data, Element, GpuView, GpuViewMut, Logical, Mode};
use crate::error::{Result, TaskLabel, bail};
use crate::task::{Op, TaskDesc};
use crate::unwind;

/// Dropping it gives the data back.
struct Loan<T, const N: usize> {
    runtime: Arc<Runtime>,
    data: Data<T, N>,
    mode: Mode,
    /// The device and the address, once it is pinned there.
    on_gpu: Option<(usize, u64)>,
    stream: usize,
}

impl<T, const N: usize> Drop for Loan<T, N> {
    fn drop(&mut self) {
        let access = Access { datum: self.data.owner().datum(), mode: self.mode };
        if let Some((gpus, (device, address))) = self.runtime.gpus.as_ref().zip(self.on_gpu) {
            let stream = ptr::with_exposed_provenance_mut(self.stream);
            // SAFETY: it is the default stream, or the contract of `thaw_after`.
            unsafe { gpus.thaw(access, ForeignUse { device, address, stream }) };
        }
        self.runtime.with_tracker(|tracker| tracker.thaw(access.datum.id));
    }
}

/// An array's elements, lent to the host for reading; see [`Flow::freeze`].
///
/// The elements are in the order of the array's layout.
#[must_use = "the data thaws when this is dropped"]
pub struct Frozen<T, const N: usize = 1>(Loan<T, N>);

/// An array's elements, lent to the host for reading and writing; see [`Flow::freeze_mut`].
#[must_use = "the data thaws when this is dropped"]
pub struct FrozenMut<T, const N: usize = 1>(Loan<T, N>);

/// An array in a GPU's memory, lent to the program for reading; see [`Flow::freeze_on`].
#[must_use = "the data thaws when this is dropped"]
pub struct FrozenOnGpu<T, const N: usize = 1>(Loan<T, N>);

/// An array in a GPU's memory, lent to the program for reading and writing; see
/// [`Flow::freeze_mut_on`].
#[must_use = "the data thaws when this is dropped"]
pub struct FrozenMutOnGpu<T, const N: usize = 1>(Loan<T, N>);

macro_rules! frozen {
    ($($all:ident)*; on host: $($host:ident)*; on a GPU: $($gpu:ident gives $view:ident)*) => {
        $(impl<T: Element, const N: usize> fmt::Debug for $all<T, N> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($all)).field(&self.0.data).finish()
            }
        })*

        $(impl<T: Element, const N: usize> Deref for $host<T, N> {
            type Target = [T];

            fn deref(&self) -> &[T] {
                let datum = self.0.data.owner().datum();
                // SAFETY: it has been brought to the host, and tasks that would write it are refused.
                unsafe { slice::from_raw_parts(datum.start(), datum.len()) }
            }
        })*

        $(impl<T: Element, const N: usize> $gpu<T, N> {
            /// Returns a view of the array, whose contents are complete on every stream.
            pub fn view(&self) -> $view<'_, T, N> {
                $view::new(&self.0.data.owner().datum(), self.0.on_gpu.map_or(0, |spot| spot.1))
            }

            /// Gives the data back to the flow without waiting: later tasks follow the work that
            /// `stream` holds now. Dropping this value does the same for the default stream.
            ///
            /// # Safety
            ///
            /// `stream` must be a `CUstream` of that GPU's primary context.
            pub unsafe fn thaw_after(mut self, stream: *mut c_void) {
                self.0.stream = stream.expose_provenance();
            }
        })*
    };
}
frozen! {
    Frozen FrozenMut FrozenOnGpu FrozenMutOnGpu;
    on host: Frozen FrozenMut;
    on a GPU: FrozenOnGpu gives GpuView FrozenMutOnGpu gives GpuViewMut
}

impl<T: Element, const N: usize> DerefMut for FrozenMut<T, N> {
    fn deref_mut(&mut self) -> &mut [T] {
        let datum = self.0.data.owner().datum();
        // SAFETY: its only copy is on the host, and all other use is refused.
        unsafe { slice::from_raw_parts_mut(datum.start(), datum.len()) }
    }
}

impl Flow {
    /// Waits for the tasks that write `data`, and lends its elements to the caller without a copy.
    ///
    /// Until the [`Frozen`] is dropped, tasks may read the data, and a task that would write it is
    /// refused.
    ///
    /// ```
    /// # use stf_core::prelude::*;
    /// # let flow = Flow::new()?;
    /// let x = flow.data(vec![1, 2, 3]);
    /// let frozen = flow.freeze(&x)?;
    /// assert_eq!(frozen.iter().sum::<i32>(), 6);
    /// assert!(flow.task(x.rw(), |x| x[0] = 0).is_err());
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    #[track_caller]
    pub fn freeze<T: Element, const N: usize>(&self, data: &Data<T, N>) -> Result<Frozen<T, N>> {
        self.lend(data, Mode::Read, None).map(Frozen)
    }

    /// Waits for all tasks that use `data`, and lends its elements to the caller for writing.
    ///
    /// Until the [`FrozenMut`] is dropped, any task that would use the data is refused. In a
    /// [`Cluster`](crate::Cluster), all ranks must write the same values.
    #[track_caller]
    pub fn freeze_mut<T: Element, const N: usize>(
        &self,
        data: &Data<T, N>,
    ) -> Result<FrozenMut<T, N>> {
        self.lend(data, Mode::ReadWrite, None).map(FrozenMut)
    }

    /// Lends `data` for reading, as [`freeze`](Self::freeze) does, in the memory of one GPU. The
    /// data is not evicted while it is lent.
    #[track_caller]
    pub fn freeze_on<T: Element, const N: usize>(
        &self,
        data: &Data<T, N>,
        gpu: Place,
    ) -> Result<FrozenOnGpu<T, N>> {
        self.lend(data, Mode::Read, Some(self.runtime.one_gpu(gpu)?)).map(FrozenOnGpu)
    }

    /// Lends `data` for writing, as [`freeze_mut`](Self::freeze_mut) does, in the memory of one
    /// GPU.
    #[track_caller]
    pub fn freeze_mut_on<T: Element, const N: usize>(
        &self,
        data: &Data<T, N>,
        gpu: Place,
    ) -> Result<FrozenMutOnGpu<T, N>> {
        self.lend(data, Mode::ReadWrite, Some(self.runtime.one_gpu(gpu)?)).map(FrozenMutOnGpu)
    }

    #[track_caller]
    fn lend<T: Element, const N: usize>(
        &self,
        data: &Data<T, N>,
        mode: Mode,
        gpu: Option<usize>,
    ) -> Result<Loan<T, N>> {
        let (label, access) = (
            TaskLabel { is_copy: true, ..TaskLabel::here("freeze") },
            Access { datum: data.owner().datum(), mode },
        );
        unwind::refuse_in_task("submit or wait")?;
        self.runtime.begin_waiting("freeze data")?;
        if self.runtime.dry_run().is_some() {
            bail!(Usage, "cannot freeze data in a dry run: nothing runs");
        }
        if access.datum.whole().is_borrowed {
            bail!(
                Usage,
                "cannot freeze {}: it is borrowed, and the result could outlive its scope",
                access.datum
            );
        }
        let address = Arc::new(OnceLock::new());
        let task = TaskDesc::awaited(label.clone(), Op::Freeze(Arc::clone(&address)));
        let handle = self.runtime.submit(task.on(self.runtime.gpu_place(gpu)), &[access])?;
        let outcome = self
            .runtime
            .together(&label, || handle.wait())
            .map_err(|error| error.root_cause().clone());
        if self.runtime.ranks.is_some() {
            access.datum.directory().may_be_frozen = true;
        }
        if mode.writes() && outcome.is_ok() {
            self.runtime.note_filled_by_each_rank(access.datum);
        }
        let (runtime, on_gpu) = (Arc::clone(&self.runtime), gpu.zip(address.get().copied()));
        let loan = Loan { runtime, data: data.clone(), mode, on_gpu, stream: 0 };
        outcome?;
        if gpu.is_none() {
            // SAFETY: it is on the host, and other uses that conflict with the mode are refused.
            unsafe {
                if mode.writes() {
                    access.datum.repair()
                } else {
                    _ = access.datum.elements::<T>()?
                }
            }
        }
        Ok(loan)
    }
}
