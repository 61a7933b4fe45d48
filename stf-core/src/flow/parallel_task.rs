//! Host tasks that share their loops among the flow's workers.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use super::{Flow, Handle, Place, Task, Views};
use crate::data::{Access, AccessList, Accesses, DataOf, Loan};
use crate::error::{Error, ErrorKind, Result, TaskLabel};
use crate::executor;
use crate::stack::StackSize;
use crate::sync::Mutex;
use crate::task::{Closure, Op, Origin, TaskDesc};
use crate::unwind::{self, Guarded};

/// A body can call device functions, and is given room for two of their largest local arrays.
const STACK_SIZE: StackSize = StackSize::for_values(256 << 10);

/// The closure of a host task that can use several workers; see [`Task::parallel`].
#[derive(Debug)]
pub struct Parallel<F>(F);

/// The workers among which a [parallel task](Task::parallel) shares its work: those of the place
/// where it runs.
pub struct Workers<'a> {
    inner: executor::Workers<'a>,
    /// A worker shares one loop at a time. So this is not `Sync`, and no loop's body can capture it.
    _one_thread: PhantomData<*const ()>,
}

impl Workers<'_> {
    /// Returns the number of workers. Those that are busy with other tasks do not help.
    pub fn count(&self) -> usize {
        self.inner.count()
    }

    /// Calls `body` with each of `items`, on this worker and on those that are idle, and returns
    /// when all the calls have returned.
    ///
    /// An item should take at least some microseconds, as a chunk of a slice does. If calls panic,
    /// the task fails with the panic of the earliest item, and later items may be skipped.
    pub fn for_each<I: Send, F: Fn(I) + Sync>(&self, items: impl IntoIterator<Item = I>, body: F) {
        let items = Vec::from_iter(items.into_iter().map(|item| Mutex::new(Some(item))));
        self.for_each_index(items.len(), type_name::<F>(), &|index| {
            let item = items[index].lock().take();
            body(item.expect("each index comes once"));
        });
    }

    /// It is not generic, which keeps users' builds short.
    fn for_each_index(&self, count: usize, name: &'static str, body: &(dyn Fn(usize) + Sync)) {
        let failure = Mutex::new(None::<(usize, Error)>);
        let has_failed_before = |index| failure.lock().as_ref().is_some_and(|it| it.0 < index);
        let run = |indices: Range<usize>| {
            let first = indices.start;
            if has_failed_before(first) {
                return;
            }
            let all = || {
                indices.for_each(body);
                Ok(())
            };
            if let Err(error) = STACK_SIZE.run(|| unwind::catch(all)) {
                let mut failure = failure.lock();
                if failure.as_ref().is_none_or(|it| first < it.0) {
                    *failure = Some((first, error));
                }
            }
        };
        self.inner.for_each(count, (name.as_ptr().addr(), count.leading_zeros()), &run);
        if let Some((_, error)) = failure.into_inner() {
            unwind::raise(error);
        }
    }
}

impl fmt::Debug for Workers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workers").field("count", &self.count()).finish()
    }
}

impl<A: Accesses> Task<A, ()> {
    /// Creates a *parallel task*: a host task whose `body` can share its work among the flow's
    /// [`Workers`].
    ///
    /// Submit it with [`Flow::submit_parallel`]. The task is placed as a kernel is, but only ever
    /// on the CPU.
    ///
    /// ```
    /// use stf_core::prelude::*;
    ///
    /// let flow = Flow::new()?;
    /// let x = flow.data(vec![3, 1, 2, 6, 5, 4]);
    /// flow.submit_parallel(Task::parallel(x.rw(), |workers, x| {
    ///     workers.for_each(x.chunks_mut(3), |row| row.sort());
    /// }))?;
    /// assert_eq!(flow.take(x)?, [1, 2, 3, 4, 5, 6]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    pub fn parallel<F>(accesses: A, body: F) -> Task<A, Parallel<F>>
    where
        F: for<'a> Fn(&Workers<'_>, Views<'a, A>) + Send + 'static,
    {
        Task::with_body(accesses, Parallel(body))
    }
}

/// A user's closure, and the data that it is lent.
struct WithWorkers<L, F> {
    loan: L,
    body: Guarded<F>,
}

impl<L: Loan, F> Closure for WithWorkers<L, F>
where
    F: for<'a> Fn(&Workers<'_>, L::View<'a>) + Send + 'static,
{
    type Output = ();
    const HAS_STATE: bool = size_of::<F>() > 0;

    fn bind(&mut self, accesses: &[Access]) {
        self.loan.bind(&mut DataOf::new(accesses));
    }

    unsafe fn call(&mut self, workers: &executor::Workers<'_>, _: &[Access]) -> Result<()> {
        let workers = Workers { inner: *workers, _one_thread: PhantomData };
        STACK_SIZE.run(|| {
            // SAFETY: the caller's contract, and the body cannot keep the views.
            (self.body)(&workers, unsafe { self.loan.lend() });
            Ok(())
        })
    }
}

impl Flow {
    /// Submits a host task that can use several workers; see [`Task::parallel`].
    #[track_caller]
    pub fn submit_parallel<A: Accesses, F>(&self, task: Task<A, Parallel<F>>) -> Result<Handle>
    where
        F: for<'a> Fn(&Workers<'_>, Views<'a, A>) + Send + 'static,
    {
        let Task { accesses: declared, body: Parallel(body), name, options, settings, .. } = task;
        let mut accesses = AccessList::default();
        let closure =
            WithWorkers { loan: declared.declare(&mut accesses), body: Guarded::new(body) };
        let mut task =
            TaskDesc { options, ..TaskDesc::new(TaskLabel::here(name), Origin::User, Op::Host) };
        if options.blocking {
            let message = "a parallel task runs on the workers, so it cannot be `blocking`";
            return Err(Error::new(ErrorKind::Usage, message).in_task(&task.label));
        }
        settings.into_iter().for_each(|settings| settings.apply_to(&mut task));
        task.details_mut().is_parallel = true;
        self.runtime.submit_closure(task, &accesses, closure)
    }

    /// Returns whether a library may submit a [`Task::parallel`] instead of its kernels, for work
    /// on `place`.
    ///
    /// `None` stands for work that names no place. The answer is `false` if the work could go to a
    /// GPU, and in check mode, which watches only kernels. All ranks of a cluster have to submit
    /// the same tasks, so in a cluster the answer is `true` only if no rank has a GPU or is in
    /// check mode.
    pub fn prefers_cpu_body(&self, place: Option<Place>) -> bool {
        let runtime = &self.runtime;
        let may_use_gpu = match place {
            Some(place) if runtime.ranks.is_none() => place.is_gpu(),
            None if runtime.ranks.is_none() && runtime.placer.is_none() => {
                runtime.places[0].is_gpu()
            }
            _ => runtime.places.iter().any(Place::is_gpu),
        };
        let some_rank_needs_kernels = runtime.ranks.as_ref().is_some_and(|it| it.need_kernels);
        !(may_use_gpu || runtime.pool.is_checking || some_rank_needs_kernels)
    }
}
