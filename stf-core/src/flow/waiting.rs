//! Getting results out of a flow.

use super::Flow;
use super::recording::Regime;
use super::runtime::{Purpose, Submission};
use crate::data::{AccessList, Data, Dims, Element, HostDims, Logical, Mode, Object};
use crate::error::{Result, TaskLabel, bail};
use crate::executor::Options;
use crate::unwind;

impl Flow {
    /// Waits for the tasks that write `data`, and returns a copy: the value of a scalar, or the
    /// elements of an array in its layout.
    ///
    /// If the data is poisoned, the error is that of the first task to fail.
    #[track_caller]
    pub fn wait<T: Element, const N: usize>(
        &self,
        data: &Data<T, N>,
    ) -> Result<<Dims<N> as HostDims<N>>::Owned<T>>
    where
        Dims<N>: HostDims<N>,
    {
        let datum = data.owner().datum();
        // SAFETY: the closure runs as a task that reads this datum of `T`s.
        let copy = move || unsafe { datum.copy_out::<T>() };
        self.fetch("wait", data, Mode::Read, Purpose::Observe, copy).map(Dims::owned)
    }

    /// Waits for the tasks that use `data`, and moves its elements out without a copy. Clones of
    /// the handle are of no use afterwards. Borrowed data and regions are copied.
    #[track_caller]
    pub fn take<T: Element, const N: usize>(&self, data: Data<T, N>) -> Result<Vec<T>> {
        let datum = data.owner().datum();
        if datum.member().is_some() || data.is_alias {
            // SAFETY: the closure runs as a task that reads this datum of `T`s.
            return self.fetch("take", &data, Mode::Read, Purpose::Observe, move || unsafe {
                datum.copy_out()
            });
        }
        // SAFETY: the closure runs as a task that writes this datum of `T`s, and is its last.
        let take = move || unsafe { datum.take::<T>() };
        self.fetch("take", &data, Mode::ReadWrite, Purpose::Take(datum), take)
    }

    /// Like [`take`](Self::take), for an object.
    #[track_caller]
    pub fn take_object<T: Send + Sync + 'static>(&self, object: Object<T>) -> Result<T> {
        let datum = object.owner().datum();
        // SAFETY: the closure runs as a task that writes this object, and is its last.
        let take =
            move || Ok(unsafe { &mut *datum.object::<T>() }.take().expect("it is taken once"));
        self.fetch("take", &object, Mode::ReadWrite, Purpose::Take(datum), take)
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
            self.placer.iter().for_each(|placer| placer.forecast.lock().catch_up());
            failure.map_or(Ok(()), Err)
        })
    }

    #[track_caller]
    fn fetch<R: Send + 'static>(
        &self,
        name: &'static str,
        data: &impl Logical,
        mode: Mode,
        purpose: Purpose<'_>,
        body: impl FnOnce() -> Result<R> + Send + 'static,
    ) -> Result<R> {
        if self.runtime.diverts() {
            unwind::refuse_in_task("submit or wait")?;
            self.runtime.begin_waiting("wait for a value")?;
            if matches!(self.runtime.diversions.regime, Regime::Dry(_)) {
                bail!(Usage, "cannot wait for a value in a dry run: nothing runs");
            }
        }
        let mut accesses = AccessList::default();
        accesses.add(data, mode);
        // Somebody is waiting, so this goes ahead of other ready tasks.
        let options = Options { priority: i32::MAX, ..Options::default() };
        let label = TaskLabel::here(name);
        let submission = Submission::new(label.clone(), &accesses.0, options, purpose);
        let handle = self.runtime.submit(submission, |_| body())?;
        self.runtime.together(&label, || handle.wait()).map_err(|error| error.root_cause().clone())
    }
}
