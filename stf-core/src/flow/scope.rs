//! Lending the program's own memory to a flow.

use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::creation::check_extents;
use super::{Flow, Place, Runtime};
use crate::backend::ForeignUse;
use crate::data::{Data, Datum, Element, Extents, Owner};
use crate::error::{Error, Result, TaskLabel, bail};
use crate::graph::Contents;
use crate::sync::Mutex;
use crate::unwind;

/// Lends the program's own slices to a flow as [`Data`], without a copy; see [`Flow::scope`].
///
/// The memory must outlive `'env`.
pub struct Scope<'env> {
    runtime: Arc<Runtime>,
    borrowed: Mutex<Vec<Arc<Owner>>>,
    /// Invariant, so that the lifetime cannot shrink to something inside the closure.
    env: PhantomData<&'env mut &'env ()>,
}

impl Flow {
    /// Runs `body`, which can lend slices to the flow, and then waits for the tasks that use them.
    ///
    /// When it returns `Ok`, each slice holds what the tasks wrote. If a task that writes one
    /// fails, its error is returned and that slice does not hold a result. Handles that outlive
    /// the scope are refused.
    ///
    /// ```
    /// # use stf_core::prelude::*;
    /// # let flow = Flow::new()?;
    /// let mut values = [3, 1, 2];
    /// flow.scope(|scope| {
    ///     let values = scope.borrow_mut(&mut values);
    ///     flow.task(values.rw(), |values| values.sort())?;
    ///     Ok(())
    /// })?;
    /// assert_eq!(values, [1, 2, 3]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    #[track_caller]
    pub fn scope<'env, R>(&self, body: impl FnOnce(&Scope<'env>) -> Result<R>) -> Result<R> {
        unwind::refuse_in_task("open a scope")?;
        self.runtime.begin_waiting("open a scope")?;
        let runtime = Arc::clone(&self.runtime);
        let scope = Scope { runtime, borrowed: Mutex::default(), env: PhantomData };
        let value = body(&scope)?;
        let poison = scope.end().iter().find_map(|owner| owner.datum().poison());
        self.runtime
            .together(&TaskLabel::here("scope"), || poison.map(Error::seen).map_or(Ok(value), Err))
    }
}

impl<'env> Scope<'env> {
    /// Lends `values` as an array with one axis, which tasks can only read.
    pub fn borrow<T: Element>(&self, values: &'env [T]) -> Data<T> {
        self.lend([values.len()], values.as_ptr().cast_mut(), Contents::ReadOnly)
    }

    /// Lends `values` as an array with one axis, which tasks can read and write.
    pub fn borrow_mut<T: Element>(&self, values: &'env mut [T]) -> Data<T> {
        self.lend([values.len()], values.as_mut_ptr(), Contents::Written)
    }

    /// Lends `values` as an array with `N` axes, which tasks can only read.
    pub fn borrow_array<T: Element, const N: usize>(
        &self,
        extents: impl Extents<N>,
        values: &'env [T],
    ) -> Result<Data<T, N>> {
        check_extents(extents, values.len())?;
        Ok(self.lend(extents, values.as_ptr().cast_mut(), Contents::ReadOnly))
    }

    /// Lends `values` as an array with `N` axes, which tasks can read and write.
    pub fn borrow_array_mut<T: Element, const N: usize>(
        &self,
        extents: impl Extents<N>,
        values: &'env mut [T],
    ) -> Result<Data<T, N>> {
        check_extents(extents, values.len())?;
        Ok(self.lend(extents, values.as_mut_ptr(), Contents::Written))
    }

    /// Lends an array in a GPU's memory, which tasks can read and write once the work now on
    /// `stream` has finished.
    ///
    /// The array is never evicted, and holds the results when the scope has ended.
    ///
    /// # Safety
    ///
    /// `start` must be aligned memory of that GPU, which holds the elements. Until the scope has
    /// ended, the memory must stay allocated, and nothing may use it except the flow and the work
    /// that `stream` holds now. `stream` must be a `CUstream` of the GPU's primary context, or null
    /// for the default stream.
    pub unsafe fn borrow_from_gpu<T: Element, const N: usize>(
        &self,
        gpu: Place,
        extents: impl Extents<N>,
        start: *mut T,
        stream: *mut c_void,
    ) -> Result<Data<T, N>> {
        let device = self.runtime.one_gpu(gpu).ok();
        let Some((gpus, device)) = self.runtime.gpus.as_ref().zip(device) else {
            bail!(Mapping, "{gpu} is not one GPU of this flow");
        };
        let mut datum = Datum::unallocated::<T, N>(extents);
        datum.is_borrowed = true;
        datum.allocation()?;
        let owner = self.runtime.adopt(datum, Contents::Written);
        let memory = ForeignUse { device, address: start.expose_provenance() as u64, stream };
        // SAFETY: the caller's contract, and the scope ends the loan.
        unsafe { gpus.borrow(owner.datum(), memory) }?;
        self.borrowed.lock().push(Arc::clone(&owner));
        Ok(Data::new(owner))
    }

    fn lend<T: Element, const N: usize>(
        &self,
        extents: impl Extents<N>,
        start: *mut T,
        contents: Contents,
    ) -> Data<T, N> {
        // SAFETY: the memory outlives `'env`, and users never own the scope, so it is dropped in
        // time. That waits for the datum's tasks and refuses further ones.
        let owner = self.runtime.adopt(unsafe { Datum::borrowing(extents, start) }, contents);
        self.borrowed.lock().push(Arc::clone(&owner));
        Data::new(owner)
    }

    fn end(&self) -> Vec<Arc<Owner>> {
        let borrowed = std::mem::take(&mut *self.borrowed.lock());
        self.runtime.return_borrowed(&borrowed);
        match self.runtime.dry_run() {
            Some(dry_run) => dry_run.end_loan(&self.runtime, &borrowed),
            None => self.runtime.end_loan(&borrowed),
        }
        borrowed
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        self.end();
    }
}
