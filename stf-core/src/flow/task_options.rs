//! The settings of a host task that few have: a place, a rank, a cost, or a body for GPUs.

use super::host_task::Views;
use super::{Flow, Outcome, Place, Task};
use crate::Cuda;
use crate::data::{Access, AccessList, Accesses, Data, DataOf, Element, Loan, Logical, Mode};
use crate::error::{Error, Result, TaskLabel, UserError};
use crate::sync::Mutex;
use crate::task::{NativeBody, Op, Origin, RankConstraint, TaskDesc};
use crate::unwind::Guarded;

/// The argument that a task's [`cuda`](Task::cuda) body gets for the accesses `A`.
///
/// The body gets a [`GpuView`](crate::GpuView) for each array that it reads, and a
/// [`GpuViewMut`](crate::GpuViewMut) for each that it writes.
pub type GpuViews<'a, A> = <<A as Accesses>::Loan as Loan>::OnGpu<'a>;

/// Boxed, to keep `Task` small.
#[derive(Default)]
pub(super) struct Settings {
    pub place: Option<Place>,
    flops: u64,
    pub native: Option<NativeBody>,
    rank: Option<usize>,
}

impl Settings {
    pub fn apply_to(self, task: &mut TaskDesc<'_>) {
        task.place = self.place;
        task.ranks = self.rank.map_or(RankConstraint::Any, RankConstraint::One);
        task.details_mut().flops = self.flops;
        task.op = self.native.map_or(Op::Host, Op::Native);
    }
}

impl<A, F, O> Task<A, F, O> {
    /// Runs the task on `place`, which is one device. For a GPU, the task needs a
    /// [`cuda`](Self::cuda) body.
    pub fn on(mut self, place: Place) -> Self {
        self.settings.get_or_insert_default().place = Some(place);
        self
    }

    /// Runs the task on that `rank` of a [`Cluster`](crate::Cluster), whichever rank owns its
    /// output.
    pub fn on_rank(mut self, rank: usize) -> Self {
        self.settings.get_or_insert_default().rank = Some(rank);
        self
    }

    /// Declares how many floating-point operations the task takes.
    ///
    /// Dry runs estimate the task's time from this number, and so does automatic placement until
    /// the task has been timed.
    pub fn flops(mut self, flops: u64) -> Self {
        self.settings.get_or_insert_default().flops = flops;
        self
    }
}

impl<A: Accesses> Task<A, ()> {
    /// Creates a task that has only a [`cuda`](Task::cuda) body.
    ///
    /// The task runs on the first GPU, unless it names another or the flow has a policy.
    pub fn cuda_only(
        accesses: A,
        body: impl for<'a> FnMut(&Cuda<'a>, GpuViews<'a, A>) -> Result<(), UserError> + Send + 'static,
    ) -> Task<A, impl for<'a> FnMut(Views<'a, A>) + Send + 'static> {
        let mut task = Task::new(accesses, |_| unreachable!("it is refused on the CPU")).cuda(body);
        task.settings
            .iter_mut()
            .flat_map(|it| &mut it.native)
            .for_each(|it| it.is_only_body = true);
        task
    }
}

impl<A: Accesses, F, O> Task<A, F, O> {
    /// Gives the task a second `body`, which runs instead of its closure if the task is placed on a
    /// GPU.
    ///
    /// The task is then placed as a kernel is. Its closure must return `()`, or else the task must
    /// already be [`fallible`](Task::fallible) and the closure return `Result<(), _>`.
    ///
    /// `body` runs on the host, and puts work on a stream. It gets a [`GpuView`](crate::GpuView) or
    /// a [`GpuViewMut`](crate::GpuViewMut) for each array, and an error from it fails the task. If
    /// an earlier GPU task fails after `body` has run, the work still runs, on what the failed task
    /// has left, and its results are poisoned.
    pub fn cuda<R>(
        mut self,
        body: impl for<'a> FnMut(&Cuda<'a>, GpuViews<'a, A>) -> Result<(), UserError> + Send + 'static,
    ) -> Self
    where
        F: for<'a> FnMut(Views<'a, A>) -> R,
        O: Outcome<R, Value = ()>,
    {
        let has_state = size_of_val(&body) > 0;
        let body = Guarded::new(body);
        let task = Mutex::new((self.accesses.declare(&mut AccessList::default()), body));
        let body = move |cuda: &Cuda<'_>, accesses: &[Access], addresses: &[u64]| {
            let (loan, body) = &mut *task.lock();
            loan.bind(&mut DataOf::new(accesses));
            // SAFETY: it is the task's turn, with data like that which was declared.
            let views = unsafe { loan.lend_on_gpu(&mut addresses.iter().copied()) };
            body(cuda, views)
                .map_err(|error| error.downcast().map_or_else(Error::returned_by_task, |own| *own))
        };
        let native = NativeBody { code: Cuda::native_code(body), is_only_body: false, has_state };
        self.settings.get_or_insert_default().native = Some(native);
        self
    }
}

impl Flow {
    /// Starts to copy `data` to each device of `place`, once the tasks that write it allow.
    ///
    /// A task's data is on its way as soon as the task is issued, which is ahead of the GPU. So
    /// prefetching helps only if the data's task is held back by something else, or is not
    /// submitted yet.
    #[track_caller]
    pub fn prefetch<T: Element, const N: usize>(
        &self,
        data: &Data<T, N>,
        place: Place,
    ) -> Result<()> {
        let label = TaskLabel::here("prefetch");
        let accesses = [Access { datum: data.owner().datum(), mode: Mode::Read }];
        let place = self.runtime.resolve(Some(place)).map_err(|error| error.in_task(&label))?;
        let prefetch = |gpu| {
            let task = TaskDesc::new(label.clone(), Origin::User, Op::Prefetch).on(gpu);
            self.runtime.submit(task, &accesses).map(drop)
        };
        if place.is_gpu() {
            place.each_device().map(Some).try_for_each(prefetch)
        } else {
            prefetch(None)
        }
    }
}
