//! Getting results out of a flow.

use super::Flow;
use crate::data::{Access, Data, Datum, Dims, Element, HostDims, Logical, Mode, Object};
use crate::error::{Result, TaskLabel, bail};
use crate::executor::Workers;
use crate::task::{Op, TaskDesc};
use crate::unwind;

impl Flow {
    /// Waits for the tasks that write `data`, and returns a copy of its contents.
    ///
    /// The copy of a scalar is its value. The copy of an array is a `Vec` of its elements, in the
    /// order of its layout. If the data is [poisoned](crate::Error), the error is that of the first
    /// task to fail.
    #[track_caller]
    pub fn wait<T: Element, const N: usize>(
        &self,
        data: &Data<T, N>,
    ) -> Result<<Dims<N> as HostDims<N>>::Owned<T>>
    where
        Dims<N>: HostDims<N>,
    {
        self.copy_out("wait", data).map(Dims::owned)
    }

    /// Waits for the tasks that use `data`, and moves its elements out without a copy.
    ///
    /// Clones of the handle cannot be used afterwards. Borrowed data and regions are copied.
    #[track_caller]
    pub fn take<T: Element, const N: usize>(&self, data: Data<T, N>) -> Result<Vec<T>> {
        let datum = data.owner().datum();
        if datum.member().is_some() || data.is_alias {
            return self.copy_out("take", &data);
        }
        // SAFETY: the closure runs as a task that writes this datum of `T`s, and is its last.
        self.fetch("take", datum, Op::Take, |datum| unsafe { datum.take::<T>() })
    }

    /// Waits for the tasks that use `object`, and moves its value out, as [`take`](Self::take) does
    /// for an array.
    #[track_caller]
    pub fn take_object<T: Send + Sync + 'static>(&self, object: Object<T>) -> Result<T> {
        let take = |datum: &Datum| {
            // SAFETY: the closure runs as a task that writes this object, and is its last.
            Ok(unsafe { &mut *datum.object::<T>() }.take().expect("it is taken once"))
        };
        self.fetch("take", object.owner().datum(), Op::Take, take)
    }

    /// Waits for every task submitted so far, and reports the failures that no wait has returned
    /// yet. The flow can be used afterwards.
    #[track_caller]
    pub fn wait_all(&self) -> Result<()> {
        unwind::refuse_in_task("wait")?;
        self.runtime.begin_waiting("wait")?;
        self.runtime.together(&TaskLabel::here("wait_all"), || {
            self.runtime.drain();
            let failure = self.runtime.unseen_failure();
            self.runtime.placer.iter().for_each(|placer| placer.catch_up());
            failure.map_or(Ok(()), Err)
        })
    }

    #[track_caller]
    fn copy_out<T: Element, const N: usize>(
        &self,
        name: &'static str,
        data: &Data<T, N>,
    ) -> Result<Vec<T>> {
        // SAFETY: the closure runs as a task that reads this datum of `T`s.
        self.fetch(name, data.owner().datum(), Op::Host, |datum| unsafe { datum.copy_out() })
    }

    /// Calls `body` in a task that reads `datum`, and also writes it if the `op` takes it.
    #[track_caller]
    fn fetch<R: Send + 'static>(
        &self,
        name: &'static str,
        datum: &Datum,
        op: Op<'static>,
        body: fn(&Datum) -> Result<R>,
    ) -> Result<R> {
        let label = TaskLabel::here(name);
        unwind::refuse_in_task("submit or wait").map_err(|error| error.in_task(&label))?;
        self.runtime.begin_waiting("wait for a value")?;
        if self.runtime.dry_run().is_some() {
            bail!(Usage, "cannot wait for a value in a dry run: nothing runs");
        }
        let mode = if matches!(op, Op::Take) { Mode::ReadWrite } else { Mode::Read };
        let body = move |_: &Workers<'_>, accesses: &[Access]| body(accesses[0].datum);
        let task = TaskDesc::awaited(label.clone(), op);
        let handle = self.runtime.submit_closure(task, &[Access { datum, mode }], body)?;
        self.runtime.together(&label, || handle.wait()).map_err(|error| error.root_cause().clone())
    }
}
