//! Tasks that run any Rust on the host.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Arc;

use super::deferral::ValueSlot;
use super::forecast::Demand;
use super::runtime::{Purpose, Submission};
use super::{Flow, Handle, Place};
use crate::backend::cpu::{Options, Team};
use crate::backend::cuda::{Cuda, Library, LibraryBody};
use crate::data::{Access, AccessList, Accesses, Loan, Owner};
use crate::error::{Error, ErrorKind, Result, TaskLabel, UserError, bail};
use crate::graph::Action;
use crate::replay::{Body, Step};
use crate::sealed::Sealed;
use crate::sync::{BriefMutex, Mutex};
use crate::timeline::Meter;
use crate::unwind;

type Views<'a, A> = <<A as Accesses>::Loan as Loan>::View<'a>;
type GpuViews<'a, A> = <<A as Accesses>::Loan as Loan>::OnGpu<'a>;

/// A host task as a value, for when [`Flow::task`] is not enough.
///
/// ```
/// use stf_core::prelude::*;
///
/// let flow = Flow::new()?;
/// let total = flow.value(41_u64);
/// let parse = Task::new(total.rw(), |total| "1".parse::<u64>().map(|n| *total += n));
/// flow.submit(parse.named("parse").fallible())?;
/// assert_eq!(flow.wait(&total)?, 42);
/// # Ok::<(), stf_core::Error>(())
/// ```
#[must_use = "a task does nothing until it is given to `Flow::submit`"]
pub struct Task<A, F, O = Infallible> {
    accesses: A,
    body: F,
    name: Cow<'static, str>,
    options: Options,
    details: Option<Box<Details>>,
    outcome: PhantomData<O>,
}

/// What few tasks have.
#[derive(Default)]
struct Details {
    place: Option<Place>,
    flops: u64,
    cuda: Option<LibraryBody>,
    needs_gpu: bool,
}

/// Where a task with details, a policy or private copies goes.
#[derive(Default)]
struct Arrangement {
    /// If it has been submitted to a GPU.
    handle: Option<Handle>,
    flops: u64,
    meter: Option<Meter>,
    /// Alive until the task is submitted.
    private_copies: Vec<Arc<Owner>>,
}

impl<A: Accesses, F> Task<A, F> {
    /// A task that calls `body` with what [`accesses`](Accesses) give.
    #[inline]
    pub fn new<R>(accesses: A, body: F) -> Self
    where
        F: for<'a> FnMut(Views<'a, A>) -> R + Send + 'static,
    {
        let options = Options::default();
        Self { accesses, body, name: "task".into(), options, details: None, outcome: PhantomData }
    }

    /// Makes an `Err` from the closure fail the task. The handle then gives the `Ok` value.
    pub fn fallible(self) -> Task<A, F, Fallible> {
        let Self { accesses, body, name, options, details, .. } = self;
        Task { accesses, body, name, options, details, outcome: PhantomData }
    }
}

impl<A: Accesses> Task<A, ()> {
    /// A task that has only a [`cuda`](Task::cuda) body. It runs on the first GPU, unless it names
    /// another or the flow has a policy.
    pub fn cuda_only(
        accesses: A,
        body: impl for<'a> FnMut(&Cuda<'a>, GpuViews<'a, A>) -> Result<(), UserError> + Send + 'static,
    ) -> Task<A, impl for<'a> FnMut(Views<'a, A>) + Send + 'static> {
        let mut task = Task::new(accesses, |_| unreachable!("it is refused on the CPU")).cuda(body);
        task.details.get_or_insert_default().needs_gpu = true;
        task
    }

    /// Like [`new`](Task::new), for a `body` that uses up what it has captured. In a plan it fails
    /// from the second run on.
    pub fn once<R>(
        accesses: A,
        body: impl for<'a> FnOnce(Views<'a, A>) -> R + Send + 'static,
    ) -> Task<A, impl for<'a> FnMut(Views<'a, A>) -> R + Send + 'static> {
        let mut body = Some(body);
        Task::new(accesses, move |views| match body.take() {
            Some(body) => body(views),
            None => unwind::raise(Error::new(ErrorKind::Usage, "a `Task::once` cannot run again")),
        })
    }
}

impl<A, F, O> Task<A, F, O> {
    /// Names the task in errors and graphs.
    pub fn named(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Among tasks that are ready, higher priorities start first. The default is 0.
    pub fn priority(mut self, priority: i32) -> Self {
        self.options.priority = priority;
        self
    }

    /// Gives the task a thread of its own. Use it for a task that waits for I/O, a lock or a
    /// channel: any other may run on a thread that waits for the flow.
    pub fn blocking(mut self) -> Self {
        self.options.blocking = true;
        self
    }

    /// Runs on that one device. For a GPU, the task needs a [`cuda`](Self::cuda) body.
    pub fn on(mut self, place: Place) -> Self {
        self.details.get_or_insert_default().place = Some(place);
        self
    }

    /// How many floating-point operations it takes, for placement until it has been timed, and for
    /// dry runs.
    pub fn flops(mut self, flops: u64) -> Self {
        self.details.get_or_insert_default().flops = flops;
        self
    }
}

impl<A: Accesses, F, O> Task<A, F, O> {
    /// Gives the task a `body` for GPUs, which runs in place of the other if the task is placed on
    /// one. The task is then placed as a kernel is. The other returns `()`, or is already
    /// [`fallible`](Task::fallible) and returns `Result<(), _>`.
    ///
    /// The body runs on the host, and puts work on a stream. It gets a [`GpuView`](crate::GpuView)
    /// or a [`GpuViewMut`](crate::GpuViewMut) for each array, and an error from it fails the task.
    /// If an earlier GPU task is yet to fail, the work still runs, on what that one has left, and
    /// its results are poisoned.
    pub fn cuda<R>(
        mut self,
        body: impl for<'a> FnMut(&Cuda<'a>, GpuViews<'a, A>) -> Result<(), UserError> + Send + 'static,
    ) -> Self
    where
        F: for<'a> FnMut(Views<'a, A>) -> R,
        O: Outcome<R, Value = ()>,
    {
        let task = Mutex::new((self.accesses.declare(&mut AccessList::default()), body));
        let body = move |cuda: &Cuda<'_>, accesses: &[Access], addresses: &[u64]| {
            let (loan, body) = &mut *task.lock();
            let loan = loan.like(&mut accesses.iter().map(|access| access.datum));
            // SAFETY: it is the task's turn, with data like that which was declared.
            let views = unsafe { loan.lend_on_gpu(&mut addresses.iter().copied()) };
            body(cuda, views)
                .map_err(|error| error.downcast().map_or_else(Error::returned_by_task, |own| *own))
        };
        self.details.get_or_insert_default().cuda = Some(Arc::new(body));
        self
    }
}

/// How a closure's return value `R` becomes its task's result.
#[diagnostic::on_unimplemented(
    message = "a fallible task must return a `Result` whose error can be boxed, not `{R}`"
)]
pub trait Outcome<R>: Sealed {
    /// What the task's handle gives.
    type Value: Send + 'static;

    #[doc(hidden)]
    fn interpret(returned: R) -> Result<Self::Value>;
}

/// The [`Outcome`] of a [`Task`] whose return value is its result.
#[derive(Debug)]
pub enum Infallible {}

/// The [`Outcome`] of a [`Task`] that fails by returning `Err`.
#[derive(Debug)]
pub enum Fallible {}

impl Sealed for Infallible {}
impl Sealed for Fallible {}

impl<R: Send + 'static> Outcome<R> for Infallible {
    type Value = R;

    #[inline]
    fn interpret(returned: R) -> Result<R> {
        Ok(returned)
    }
}

impl<R: Send + 'static, E: Into<UserError>> Outcome<Result<R, E>> for Fallible {
    type Value = R;

    fn interpret(returned: Result<R, E>) -> Result<R> {
        returned.map_err(|error| Error::returned_by_task(error.into()))
    }
}

/// # Safety
///
/// The result is called only as the task that declared the loan.
#[inline]
unsafe fn with_views<L: Loan, R, O: Outcome<R>>(
    loan: L,
    mut body: impl for<'a> FnMut(L::View<'a>) -> R + Send + 'static,
) -> impl FnOnce(&Team<'_>) -> Result<O::Value> + Send + 'static {
    // SAFETY: the caller's contract, and the body cannot keep the views.
    move |_| O::interpret(body(unsafe { loan.lend() }))
}

impl Flow {
    /// Submits `body` to run on the host once its [`accesses`](Accesses) allow. The handle gives
    /// what it returns. It runs once, unless it is in a plan; see also [`Task::once`].
    ///
    /// ```
    /// # use stf_core::prelude::*;
    /// # let flow = Flow::new()?;
    /// let (x, y) = (flow.data(vec![1, 2]), flow.data(vec![10, 20]));
    /// flow.task((&x, y.rw()), |(x, y)| y[1] += x[1])?;
    /// assert_eq!(flow.task(&y, |y| y[1])?.wait()?, 22);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    #[track_caller]
    #[inline]
    pub fn task<A: Accesses, R: Send + 'static>(
        &self,
        accesses: A,
        body: impl for<'a> FnMut(Views<'a, A>) -> R + Send + 'static,
    ) -> Result<Handle<R>> {
        self.submit(Task::new(accesses, body))
    }

    /// Submits a host task that has a name, a priority, an error to return or something to block
    /// on.
    #[track_caller]
    #[inline]
    pub fn submit<A: Accesses, F, R, O: Outcome<R>>(
        &self,
        task: Task<A, F, O>,
    ) -> Result<Handle<O::Value>>
    where
        F: for<'a> FnMut(Views<'a, A>) -> R + Send + 'static,
    {
        if A::MAY_BE_PRIVATE
            || task.details.is_some()
            || self.placer.is_some()
            || self.runtime.diverts()
        {
            return self.submit_arranged(task);
        }
        let Task { accesses: declared, body, name, options, .. } = task;
        let mut accesses = AccessList::default();
        let loan = declared.declare(&mut accesses);
        let purpose = Purpose::Work(&|| Action::Host);
        let submission = Submission::new(TaskLabel::here(name), &accesses.0, options, purpose);
        // SAFETY: the closure runs as the task that declared the loan.
        self.runtime.submit(submission, unsafe { with_views::<_, _, O>(loan, body) })
    }

    /// Apart, so that the usual task stays in registers.
    #[track_caller]
    #[inline(never)]
    fn submit_arranged<A: Accesses, F, R, O: Outcome<R>>(
        &self,
        task: Task<A, F, O>,
    ) -> Result<Handle<O::Value>>
    where
        F: for<'a> FnMut(Views<'a, A>) -> R + Send + 'static,
    {
        let Task { accesses: declared, body, name, options, details, .. } = task;
        let (label, mut accesses) = (TaskLabel::here(name), AccessList::default());
        let loan = declared.declare(&mut accesses);
        let arranged = self.arrange(&label, &mut accesses, options, details);
        let Arrangement { handle, flops, meter, private_copies: _alive } =
            arranged.map_err(|it| it.in_task(&label))?;
        if let Some(handle) = handle {
            // SAFETY: a task has a body for GPUs only if its value is `()`.
            return Ok(unsafe { handle.cast() });
        }
        let loan = loan.like(&mut accesses.data());
        if self.runtime.diverts() {
            let value = self.runtime.keeps_values().then(ValueSlot::default);
            // It is contended only if a plan is nested twice, and that holds up a worker anyway.
            let (slot, task) = (value.clone(), BriefMutex::new((loan, body)));
            let body = Body::Cpu(Arc::new(move |_: &Team<'_>, accesses: &[Access]| {
                let (loan, body) = &mut *task.lock();
                let loan = loan.like(&mut accesses.iter().map(|access| access.datum));
                // SAFETY: as below, with data like that which was declared.
                let returned = O::interpret(body(unsafe { loan.lend() }))?;
                if let Some(slot) = &slot {
                    *slot.lock() = Some(Box::new(returned));
                }
                Ok(())
            }));
            let step = Step { label, action: Arc::new(Action::Host), options, flops, body };
            return self.runtime.divert(&step, &accesses.0, value);
        }
        let (purpose, meter) = (Purpose::Work(&|| Action::Host), meter.as_ref());
        let submission = Submission { label, accesses: &accesses.0, options, purpose, meter };
        // SAFETY: the closure runs as the task that declared the loan.
        self.runtime.submit(submission, unsafe { with_views::<_, _, O>(loan, body) })
    }

    fn arrange(
        &self,
        label: &TaskLabel,
        accesses: &mut AccessList,
        options: Options,
        details: Option<Box<Details>>,
    ) -> Result<Arrangement> {
        let Details { mut place, flops, cuda, needs_gpu } = *details.unwrap_or_default();
        if needs_gpu && place.is_none() && (self.placer.is_none() || self.runtime.engine.is_none())
        {
            place = Some(self.each_device().find(Place::is_gpu).unwrap_or(self.device(0)?));
        }
        let demand = Demand { name: &label.name, accesses: &accesses.0, flops, is_kernel: false };
        let (place, meter) = match (&cuda, &place) {
            (None, None) => (None, self.expect(demand, None)?),
            (None, Some(place)) if place.is_gpu() => {
                bail!(Mapping, "it cannot run on {place} without a `cuda` body")
            }
            (_, Some(place)) if needs_gpu && !place.is_gpu() => {
                bail!(Mapping, "it has only a `cuda` body, and cannot run on {place}")
            }
            _ => self
                .place(demand, place.as_ref(), needs_gpu)
                .map(|(place, meter)| (Some(place), meter))?,
        };
        let gpu = place.filter(Place::is_gpu).map(|place| self.one_gpu(&place)).transpose()?;
        let (mut arrangement, private_copy) =
            (Arrangement { flops, meter, ..Default::default() }, self.private_copies(gpu));
        for Access { datum, .. } in &mut accesses.0 {
            if let Some(copy) = private_copy(*datum) {
                *datum = copy.datum();
                arrangement.private_copies.push(copy);
            }
        }
        if let Some((device, body)) = gpu.zip(cuda) {
            let body =
                Body::Library(Arc::new(Library { device, body, meter: arrangement.meter.take() }));
            let action = || Action::Library { place: Place::of_gpu(device).to_string() };
            let step =
                Step { label: label.clone(), action: Arc::new(action()), options, flops, body };
            arrangement.handle =
                Some(self.runtime.submit_step(&step, &accesses.0, Purpose::Work(&action))?);
        }
        Ok(arrangement)
    }
}
