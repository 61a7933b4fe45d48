//! Tasks that run any Rust on the host.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use super::task_options::Settings;
use super::{Flow, Handle};
use crate::data::{Access, AccessList, Accesses, DataOf, Loan, Mode, Token};
use crate::error::{Error, ErrorKind, Result, TaskLabel, UserError};
use crate::executor::{Options, Workers};
use crate::submit::fail_if_err;
use crate::task::{Closure, Op, Origin, TaskDesc};
use crate::unwind::{self, Guarded};

/// The argument that the closure of a host task gets for the accesses `A`.
///
/// The table of [`Accesses`] gives the type for each access.
pub type Views<'a, A> = <<A as Accesses>::Loan as Loan>::View<'a>;

/// A host task with options, such as a name or a priority, for [`Flow::submit`].
///
/// A *host task* is a Rust closure together with the data that it accesses. [`Flow::task`] submits
/// one that needs no options.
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
    pub(super) body: F,
    pub(super) name: Cow<'static, str>,
    pub(super) options: Options,
    pub(super) settings: Option<Box<Settings>>,
    outcome: PhantomData<O>,
}

impl<A: Accesses, F> Task<A, F> {
    /// Creates a task that calls `body` with the data that [`accesses`](Accesses) name.
    #[inline]
    pub fn new<R>(accesses: A, body: F) -> Self
    where
        F: for<'a> FnMut(Views<'a, A>) -> R + Send + 'static,
    {
        Self::with_body(accesses, body)
    }

    #[inline]
    pub(super) fn with_body(accesses: A, body: F) -> Self {
        let options = Options::default();
        Self { accesses, body, name: "task".into(), options, settings: None, outcome: PhantomData }
    }

    /// Makes the handle of a task whose closure returns a `Result` give the `Ok` value, or else the
    /// `Err` as the task's failure.
    ///
    /// The failure has the error's text, and [`Error::downcast_ref`] gives the error itself. An
    /// `Err` fails the task even without this call.
    pub fn fallible(self) -> Task<A, F, Fallible> {
        let Self { accesses, body, name, options, settings, .. } = self;
        Task { accesses, body, name, options, settings, outcome: PhantomData }
    }
}

impl<A: Accesses> Task<A, ()> {
    /// Creates a task whose `body` is an `FnOnce`, and so may use up what it has captured.
    ///
    /// In a plan, such a task fails from the second run on.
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

    /// Sets the task's priority: among tasks that are ready, higher priorities start first. The
    /// default is 0.
    pub fn priority(mut self, priority: i32) -> Self {
        self.options.priority = priority;
        self
    }

    /// Gives the task a thread of its own.
    ///
    /// Use this for a task that waits for I/O, a lock or a channel. A task that is not blocking may
    /// run on a thread that is waiting for the flow.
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

/// Decides what a host task's handle gives when its closure returns an `R`; see [`Task::fallible`].
#[diagnostic::on_unimplemented(
    message = "a fallible task must return a `Result` whose error can be boxed, not `{R}`"
)]
pub trait Outcome<R>: sealed::Outcome<R> {
    /// The type that the task's handle gives.
    type Value: Send + 'static;

    #[doc(hidden)]
    fn interpret(returned: R) -> Result<Self::Value>;
}

/// The default [`Outcome`] of a [`Task`]: its handle gives what the closure returns.
///
/// If the closure returns an `Err`, the task fails, and the handle gives that `Err` as its value.
#[derive(Debug)]
pub enum Infallible {}

/// The [`Outcome`] of a [fallible](Task::fallible) task: its handle gives the `Ok` value of the
/// closure's `Result`.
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

/// A user's closure, and the data that it is lent.
struct WithViews<L, F> {
    loan: L,
    body: F,
}

impl<L: Loan, F, V: Send + 'static> Closure for WithViews<L, F>
where
    F: for<'a> FnMut(L::View<'a>) -> Result<V> + Send + 'static,
{
    type Output = V;
    const HAS_STATE: bool = size_of::<F>() > 0;

    #[inline]
    fn bind(&mut self, accesses: &[Access]) {
        self.loan.bind(&mut DataOf::new(accesses));
    }

    #[inline]
    unsafe fn call(&mut self, _: &Workers<'_>, _: &[Access]) -> Result<V> {
        // SAFETY: the caller's contract, and the body cannot keep the views.
        (self.body)(unsafe { self.loan.lend() })
    }
}

impl Flow {
    /// Submits a host task: the closure `body`, which gets the data that [`accesses`](Accesses)
    /// name.
    ///
    /// The task runs on the host, after the earlier tasks that conflict with its accesses. The
    /// handle gives what `body` returns, and if that is an `Err`, the task has failed. `body` is
    /// called once, unless the task is in a plan; see also [`Task::once`].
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

    /// Submits a host task that has options, such as a name or a priority; see [`Task`].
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
        let Task { accesses: declared, body, name, options, settings, .. } = task;
        let mut accesses = AccessList::default();
        let loan = declared.declare(&mut accesses);
        token.inspect(|&token| _ = accesses.add(token, Mode::ReadWrite));
        let mut task =
            TaskDesc { options, ..TaskDesc::new(TaskLabel::here(name), Origin::User, Op::Host) };
        settings.into_iter().for_each(|settings| settings.apply_to(&mut task));
        let mut body = Guarded::new(body);
        let body = move |views: Views<'_, A>| O::interpret(body(views));
        self.runtime.submit_closure(task, &accesses, WithViews { loan, body })
    }
}
