//! What submitting returns.

use std::any::{Any, TypeId};
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use super::returned::is_result;
use crate::error::{Error, Result, bail};
use crate::executor::{Awaited, Node, Pool, SharedNode, Waiting};
use crate::plan::RunLog;
use crate::task::{Completion, ValueSlot};
use crate::unwind;

/// A handle to a submitted task, which gives the task's result `R` or its failure.
///
/// [Wait](Self::wait) for the handle, `.await` it, or drop it: the task runs in each case.
///
/// ```
/// use stf_core::prelude::*;
///
/// let flow = Flow::new()?;
/// let x = flow.data(vec![1, 2, 3]);
/// let handle = flow.task(&x, |x| x.iter().sum::<i32>())?;
/// assert_eq!(handle.wait()?, 6);
/// # Ok::<(), stf_core::Error>(())
/// ```
pub struct Handle<R = ()> {
    /// `None` once the result has been taken, and if the task has no record of its own.
    node: Option<SharedNode>,
    rest: Option<Rest>,
    result: PhantomData<R>,
}

/// A handle before it has its type. Merely dropping it leaks the task's result.
#[must_use]
pub(super) struct Submitted {
    node: Option<SharedNode>,
    rest: Option<Rest>,
    /// The type that the body in the record returns.
    output: TypeId,
}

/// What decides how a task has turned out, besides its record.
pub(super) enum Rest {
    /// For a task on GPUs, whose node has finished once it is issued.
    Device(Arc<dyn Completion>),
    Plan(Arc<RunLog>),
    Captured,
    Estimated,
    Indirect(Box<dyn Indirect>),
    /// Wraps any other after a poll. A field of its own would slow down every submission.
    Pending(Box<Pending>),
}

/// A submission that other tasks carry out, as in a cluster.
pub(super) trait Indirect: Send + Sync {
    fn is_finished(&self) -> bool;

    /// Once this is ready, `wait` returns at once.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()>;

    /// Gives the slot that holds the task's value, if it has one.
    fn wait(self: Box<Self>) -> Result<Option<ValueSlot>>;
}

/// Lists a pending future among the pool's waits.
pub(super) struct Pending {
    rest: Option<Rest>,
    is_for_gpu: bool,
    _waiting: Waiting<Arc<Pool>>,
}

impl Submitted {
    /// # Safety
    ///
    /// The body in the node's record returns that `output`, and the node has no other handle.
    #[inline]
    pub unsafe fn new(node: SharedNode, output: TypeId, rest: Option<Rest>) -> Self {
        Self { node: Some(node), rest, output }
    }

    pub fn without_record(rest: Rest) -> Self {
        Self { node: None, rest: Some(rest), output: TypeId::of::<()>() }
    }

    #[inline]
    pub fn into_handle<R: 'static>(self) -> Handle<R> {
        assert!(
            self.node.is_none() || self.output == TypeId::of::<R>(),
            "the task returns another type"
        );
        Handle { node: self.node, rest: self.rest, result: PhantomData }
    }

    pub fn indirect(rest: impl Indirect + 'static) -> Self {
        Self::without_record(Rest::Indirect(Box::new(rest)))
    }

    /// Drops the handle of a task that returns `()`.
    pub fn detach(self) {
        drop(self.into_handle::<()>());
    }

    /// The node that ends a plan's run, and the run's log.
    #[cfg(feature = "replay-everything")]
    pub fn into_run(self) -> (SharedNode, Arc<RunLog>) {
        let (Some(end), Some(Rest::Plan(log))) = (&self.node, &self.rest) else {
            unreachable!("it is the run of a plan")
        };
        let run = (end.clone(), Arc::clone(log));
        self.detach();
        run
    }

    pub fn has_record(&self) -> bool {
        self.node.is_some()
    }
}

impl<R> Handle<R> {
    pub(crate) fn node(&self) -> Option<&SharedNode> {
        self.node.as_ref()
    }

    fn rest(&self) -> Option<&Rest> {
        match &self.rest {
            Some(Rest::Pending(pending)) => pending.rest.as_ref(),
            other => other.as_ref(),
        }
    }

    /// Unwraps `rest`, and returns what is left of any `Pending`.
    fn take_pending(&mut self) -> Option<Box<Pending>> {
        let is_pending = |rest: &mut Rest| matches!(rest, Rest::Pending(_));
        let Rest::Pending(mut pending) = self.rest.take_if(is_pending)? else { return None };
        self.rest = pending.rest.take();
        Some(pending)
    }

    /// Returns whether the task has finished, with or without a failure, so that a wait would
    /// return at once.
    ///
    /// In a cluster, the answer covers only what this rank runs.
    pub fn is_finished(&self) -> bool {
        self.node.as_ref().is_none_or(|node| node.is_finished())
            && match self.rest() {
                Some(Rest::Device(completion)) => completion.is_done(),
                Some(Rest::Plan(log)) => log.is_done(),
                Some(Rest::Indirect(rest)) => rest.is_finished(),
                _ => true,
            }
    }
}

impl Handle {
    /// Like `wait`, and it can be asked again. For a task that has a record.
    pub(crate) fn settle(&self) -> Result<()> {
        self.outcome().map_err(Error::seen)
    }

    /// Like `settle`, but a failure does not count as seen.
    pub(super) fn outcome(&self) -> Result<()> {
        let Some(node) = &self.node else { return Ok(()) };
        unwind::refuse_in_task("wait")?;
        node.pool.wait(node);
        // SAFETY: the task has finished, and its only handle is this.
        let own = unsafe { node.task().outcome() };
        let _waiting = self.rest().map(|_| node.pool.begin_wait(Awaited::Gpu));
        match self.rest() {
            Some(Rest::Device(completion)) => completion.wait().and(own),
            Some(Rest::Plan(log)) => log.first_failure().and(own),
            _ => own,
        }
    }
}

impl<R: 'static> Handle<R> {
    /// Blocks until the task has finished, and returns its value or its failure.
    ///
    /// If a task that is not [fallible](crate::Task::fallible) has returned an `Err`, that is its
    /// value, and [`wait_all`](crate::Flow::wait_all) no longer reports it. In a cluster, either
    /// all ranks make this call or none does.
    pub fn wait(mut self) -> Result<R> {
        unwind::refuse_in_task("wait")?;
        self.take_pending();
        if let Some(node) = &self.node {
            node.pool.wait(node);
        }
        self.take_result()
    }

    /// The node has finished.
    fn take_result(&mut self) -> Result<R> {
        let node = self.node.take();
        // SAFETY: this is the task's only handle, and it has given up the node.
        let own = node.as_ref().map(|node| unsafe { node.task().take_result() });
        let waits_for_gpu = matches!(self.rest, Some(Rest::Device(_) | Rest::Plan(_)));
        let _waiting =
            node.as_ref().filter(|_| waits_for_gpu).map(|it| it.pool.begin_wait(Awaited::Gpu));
        let unbox = |value: Box<dyn Any + Send>| match value.downcast() {
            Ok(value) => Ok(*value),
            Err(_) => bail!(Usage, "cannot wait for a value in a dry run: nothing runs"),
        };
        let left_in = |slot: Option<ValueSlot>| {
            unbox(slot.and_then(|slot| slot.lock().take()).unwrap_or_else(|| Box::new(())))
        };
        let result = match (own, self.rest.take()) {
            (Some(own), Some(Rest::Device(completion))) => completion.wait().and(own),
            (Some(own), Some(Rest::Plan(log))) => log.outcome(&(0..usize::MAX)).and(own),
            (Some(Err(error)), _) if is_result::<R>() => match error.take_returned() {
                Some(err) => error.unless_returned().and_then(|()| unbox(err)),
                None => Err(error),
            },
            (Some(own), _) => own,
            (_, Some(Rest::Captured)) => bail!(
                Usage,
                "cannot wait for a task that was submitted while recording a plan: wait for what \
                 `Flow::run` returns"
            ),
            (_, Some(Rest::Estimated)) => left_in(None),
            (_, Some(Rest::Indirect(rest))) => rest.wait().and_then(left_in),
            _ => bail!(Usage, "the task's result has already been awaited"),
        };
        result.map_err(Error::seen)
    }
}

pub(super) fn poll_node(node: &Node, waker: &Waker) -> Poll<()> {
    if !node.is_finished() {
        node.wake_when_finished(waker);
        if !node.is_finished() {
            node.pool.expect_no_help();
            return Poll::Pending;
        }
    }
    Poll::Ready(())
}

impl<R> Unpin for Handle<R> {}

/// Awaiting never runs tasks on the executor's thread.
impl<R: 'static> Future for Handle<R> {
    type Output = Result<R>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<R>> {
        unwind::refuse_in_task("wait")?;
        let earlier = self.take_pending();
        let Self { node, rest, .. } = &mut *self;
        let waker = context.waker();
        if let Some(Rest::Indirect(rest)) = rest {
            ready!(rest.poll(context));
        }
        let Some(node) = node.clone() else { return Poll::Ready(self.take_result()) };
        let is_for_gpu = poll_node(&node, waker).is_ready();
        let poll_gpus = || match &*rest {
            Some(Rest::Device(completion)) => Arc::clone(completion).poll(waker),
            Some(Rest::Plan(log)) => log.poll(waker),
            _ => Poll::Ready(()),
        };
        if is_for_gpu && poll_gpus().is_ready() {
            return Poll::Ready(self.take_result());
        }
        // A poll that changes nothing leaves the wait as old as it is.
        let mut pending = earlier.filter(|it| it.is_for_gpu == is_for_gpu).unwrap_or_else(|| {
            let awaited = if is_for_gpu { Awaited::Gpu } else { Awaited::Task(node.clone()) };
            Box::new(Pending { rest: None, is_for_gpu, _waiting: node.pool.begin_await(awaited) })
        });
        pending.rest = rest.take();
        *rest = Some(Rest::Pending(pending));
        Poll::Pending
    }
}

impl<R> Drop for Handle<R> {
    #[inline]
    fn drop(&mut self) {
        if let Some(node) = &self.node
            // SAFETY: this is the task's only handle, and the task returns `R`.
            && let Some(unwanted) = unsafe { node.task().release_result::<R>() }
        {
            node.task().discard(unwanted, &node.pool.failures);
        }
    }
}

impl<R> fmt::Debug for Handle<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("finished", &self.is_finished()).finish()
    }
}
