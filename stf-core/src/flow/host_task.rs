//! Tasks that run any Rust on the host.

use std::any::TypeId;
use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::deferral::ValueSlot;
use super::returned::fail_if_err;
use super::runtime::{Purpose, Submission};
use super::task_placement::{Arrangement, Details};
use super::{Flow, Handle};
use crate::data::{Access, AccessList, Accesses, Loan, Mode, Token};
use crate::error::{Error, ErrorKind, Result, TaskLabel, UserError};
use crate::executor::{Options, Team};
use crate::graph::Action;
use crate::replay::{Body, Step};
use crate::sync::BriefMutex;
use crate::unwind::{self, Guarded};

/// What the closure of a host task gets for the accesses `A`.
pub type Views<'a, A> = <<A as Accesses>::Loan as Loan>::View<'a>;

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
    pub(super) accesses: A,
    body: F,
    name: Cow<'static, str>,
    pub(super) options: Options,
    pub(super) details: Option<Box<Details>>,
    outcome: PhantomData<O>,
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

    /// For a closure that returns a `Result`: the handle gives the `Ok` value, and an `Err` as the task's
    /// failure, with its text and for [`Error::downcast_ref`]. An `Err` fails the task without this too.
    pub fn fallible(self) -> Task<A, F, Fallible> {
        let Self { accesses, body, name, options, details, .. } = self;
        Task { accesses, body, name, options, details, outcome: PhantomData }
    }
}

impl<A: Accesses> Task<A, ()> {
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
}

impl<A, F, O> fmt::Debug for Task<A, F, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("name", &self.name).finish_non_exhaustive()
    }
}

/// How a closure's return value `R` becomes its task's result.
#[diagnostic::on_unimplemented(
    message = "a fallible task must return a `Result` whose error can be boxed, not `{R}`"
)]
pub trait Outcome<R>: sealed::Outcome<R> {
    /// What the task's handle gives.
    type Value: Send + 'static;

    #[doc(hidden)]
    fn interpret(returned: R) -> Result<Self::Value>;
}

/// The [`Outcome`] of a [`Task`] whose handle gives what it returns, even an `Err` that has failed it.
#[derive(Debug)]
pub enum Infallible {}

/// The [`Outcome`] of a [`Task`] whose handle gives the `Ok` value of what it returns.
#[derive(Debug)]
pub enum Fallible {}

mod sealed {
    pub trait Outcome<R> {}

    impl<R> Outcome<R> for super::Infallible {}
    impl<R, E> Outcome<Result<R, E>> for super::Fallible {}
}

impl<R: Send + 'static> Outcome<R> for Infallible {
    type Value = R;

    #[inline]
    fn interpret(returned: R) -> Result<R> {
        fail_if_err(returned)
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
    body: impl for<'a> FnMut(L::View<'a>) -> R + Send + 'static,
) -> impl FnOnce(&Team<'_>) -> Result<O::Value> + Send + 'static {
    let mut body = Guarded::new(body);
    // SAFETY: the caller's contract, and the body cannot keep the views.
    move |_| O::interpret(body(unsafe { loan.lend() }))
}

impl Flow {
    /// Submits `body` to run on the host once its [`accesses`](Accesses) allow. The handle gives
    /// what it returns, and if that is an `Err`, the task has failed. It runs once, unless it is in a
    /// plan; see also [`Task::once`].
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
        self.submit_with(task, None)
    }

    /// The task reads and writes any `token` too.
    #[track_caller]
    #[inline]
    pub(super) fn submit_with<A: Accesses, F, R, O: Outcome<R>>(
        &self,
        task: Task<A, F, O>,
        token: Option<&Token>,
    ) -> Result<Handle<O::Value>>
    where
        F: for<'a> FnMut(Views<'a, A>) -> R + Send + 'static,
    {
        if A::NEEDS_ARRANGING
            || task.details.is_some()
            || self.placer.is_some()
            || self.runtime.diverts()
        {
            return self.submit_arranged(task, token);
        }
        let Task { accesses: declared, body, name, options, .. } = task;
        let mut accesses = AccessList::default();
        let loan = declared.declare(&mut accesses);
        token.inspect(|&token| _ = accesses.add(token, Mode::ReadWrite));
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
        token: Option<&Token>,
    ) -> Result<Handle<O::Value>>
    where
        F: for<'a> FnMut(Views<'a, A>) -> R + Send + 'static,
    {
        let Task { accesses: declared, body, name, mut options, details, .. } = task;
        let (label, mut accesses) = (TaskLabel::here(name), AccessList::default());
        let loan = declared.declare(&mut accesses);
        token.inspect(|&token| _ = accesses.add(token, Mode::ReadWrite));
        let arranged = self.arrange(&label, &mut accesses, &mut options, details);
        let Arrangement { handle, flops, mut venue, meter, private_copies: _alive } =
            arranged.map_err(|it| it.in_task(&label))?;
        if let Some(handle) = handle {
            // SAFETY: a task has a body for GPUs only if its value is `()`.
            return Ok(unsafe { handle.cast() });
        }
        let loan = loan.like(&mut accesses.data());
        let is_remote = accesses.0.iter().any(|it| it.mode == Mode::Remote);
        if self.runtime.diverts() || is_remote {
            let has_value = TypeId::of::<O::Value>() != TypeId::of::<()>();
            let value = (has_value && self.runtime.keeps_values()).then(ValueSlot::default);
            venue.anchor = self.anchor(size_of::<F>() > 0);
            // It is contended only if a plan is nested twice, and that holds up a worker anyway.
            let (slot, task) = (value.clone(), BriefMutex::new((loan, Guarded::new(body))));
            let body = Body::Cpu(Arc::new(move |_: &Team<'_>, accesses: &[Access]| {
                let (loan, body) = &mut *task.lock();
                let loan = loan.like(&mut accesses.iter().map(|access| access.datum));
                // SAFETY: as below, with data like that which was declared.
                let outcome = O::interpret(body(unsafe { loan.lend() }));
                // An `Err` that fails the task is still its value.
                let err = outcome.as_ref().err().and_then(Error::take_returned);
                let Some(slot) = &slot else { return outcome.map(drop) };
                *slot.lock() = err;
                outcome.map(|value| *slot.lock() = Some(Box::new(value)))
            }));
            let step = Step { label, action: Arc::new(Action::Host), options, flops, body, venue };
            let step = if is_remote { self.runtime.in_epoch(step) } else { step };
            return self.runtime.divert(&step, &accesses.0, value);
        }
        let (purpose, meter) = (Purpose::Work(&|| Action::Host), meter.as_ref());
        let submission = Submission { label, accesses: &accesses.0, options, purpose, meter };
        // SAFETY: the closure runs as the task that declared the loan.
        self.runtime.submit(submission, unsafe { with_views::<_, _, O>(loan, body) })
    }
}
