//! What submitting returns.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use super::deferral::{Ticket, ValueSlot};
use super::distributed::Joint;
use super::returned::is_result;
use crate::backend::cuda::Verdict;
use crate::error::{Error, Result, bail};
use crate::executor::{Awaited, Node, Pool, SharedNode, Waiting};
use crate::replay::Log;
use crate::unwind;

/// A submitted task. Wait for it, `.await` it, or drop it: the task runs all the same.
pub struct Handle<R = ()> {
    /// `None` once the result has been taken, and if the task has no record of its own.
    node: Option<SharedNode>,
    sequel: Option<Sequel>,
    result: PhantomData<R>,
}

/// What else decides how a task has turned out.
enum Sequel {
    /// For a task on GPUs, whose node has finished once it is issued.
    Verdict(Arc<Verdict>),
    Plan(Arc<Log>),
    Recorded,
    Rehearsed,
    Deferred(Box<Ticket>),
    Joint(Box<Joint>),
    /// Wraps any other after a poll. A field of its own would slow down every submission.
    Pending(Box<Pending>),
}

/// Lists a pending future among the pool's waits.
struct Pending {
    sequel: Option<Sequel>,
    is_for_gpu: bool,
    _waiting: Waiting<Arc<Pool>>,
}

impl<R> Handle<R> {
    /// # Safety
    ///
    /// The node's task returns `R`, and has no other handle.
    #[inline]
    pub(super) unsafe fn new(node: SharedNode) -> Self {
        Self { node: Some(node), sequel: None, result: PhantomData }
    }

    pub(super) fn with_verdict(mut self, verdict: Arc<Verdict>) -> Self {
        self.sequel = Some(Sequel::Verdict(verdict));
        self
    }

    fn without_node(sequel: Sequel) -> Self {
        Self { node: None, sequel: Some(sequel), result: PhantomData }
    }

    pub(super) fn recorded() -> Self {
        Self::without_node(Sequel::Recorded)
    }

    pub(super) fn rehearsed() -> Self {
        Self::without_node(Sequel::Rehearsed)
    }

    pub(super) fn deferred(ticket: Ticket) -> Self {
        Self::without_node(Sequel::Deferred(Box::new(ticket)))
    }

    pub(super) fn joint(joint: Joint) -> Self {
        Self::without_node(Sequel::Joint(Box::new(joint)))
    }

    pub(super) fn node(&self) -> Option<&SharedNode> {
        self.node.as_ref()
    }

    fn sequel(&self) -> Option<&Sequel> {
        match &self.sequel {
            Some(Sequel::Pending(pending)) => pending.sequel.as_ref(),
            other => other.as_ref(),
        }
    }

    /// Unwraps the sequel, and returns the rest of any `Pending`.
    fn take_pending(&mut self) -> Option<Box<Pending>> {
        let is_pending = |sequel: &mut Sequel| matches!(sequel, Sequel::Pending(_));
        let Sequel::Pending(mut pending) = self.sequel.take_if(is_pending)? else { return None };
        self.sequel = pending.sequel.take();
        Some(pending)
    }

    /// Whether the task has finished, well or not, so that a wait would return at once. In a
    /// cluster, this tells only of what the rank itself runs.
    pub fn is_finished(&self) -> bool {
        self.node.as_ref().is_none_or(|node| node.is_finished())
            && match self.sequel() {
                Some(Sequel::Verdict(verdict)) => verdict.is_in(),
                Some(Sequel::Plan(log)) => log.is_in(),
                Some(Sequel::Deferred(ticket)) => {
                    ticket.redeem().map_or(true, |(end, log)| end.is_finished() && log.is_in())
                }
                Some(Sequel::Joint(joint)) => joint.is_finished(),
                _ => true,
            }
    }
}

impl Handle {
    /// # Safety
    ///
    /// `R` is `()`.
    pub(super) unsafe fn cast<R>(mut self) -> Handle<R> {
        Handle { node: self.node.take(), sequel: self.sequel.take(), result: PhantomData }
    }

    /// Like `wait`, and it can be asked again. For a task that is neither a plan nor in one.
    pub(super) fn settle(&self) -> Result<()> {
        self.outcome().map_err(Error::seen)
    }

    /// Like `settle`, but a failure does not count as seen.
    pub(super) fn outcome(&self) -> Result<()> {
        let Some(node) = &self.node else { return Ok(()) };
        unwind::refuse_in_task("wait")?;
        node.pool.wait(node);
        // SAFETY: the task has finished, and its only handle is this.
        let own = unsafe { node.task().outcome() };
        let Some(Sequel::Verdict(verdict)) = self.sequel() else { return own };
        let _waiting = node.pool.begin_wait(Awaited::Gpu);
        verdict.wait().and(own)
    }

    /// From what `Runtime::submit_plan` has returned.
    pub(super) fn of_plan((end, log): (SharedNode, Arc<Log>)) -> Self {
        Self { node: Some(end), sequel: Some(Sequel::Plan(log)), result: PhantomData }
    }
}

impl<R: 'static> Handle<R> {
    /// Blocks until the task has finished, and returns its value or its failure. An `Err` that the task
    /// has returned is its value, and counts as seen. In a cluster, all ranks make this call or none
    /// does.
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
        let waits_for_gpu = matches!(self.sequel, Some(Sequel::Verdict(_) | Sequel::Plan(_)));
        let _waiting =
            node.as_ref().filter(|_| waits_for_gpu).map(|it| it.pool.begin_wait(Awaited::Gpu));
        let unbox = |value: Box<dyn Any + Send>| match value.downcast() {
            Ok(value) => Ok(*value),
            Err(_) => bail!(Usage, "cannot wait for a value in a dry run: nothing runs"),
        };
        let left_in = |slot: Option<ValueSlot>| {
            unbox(slot.and_then(|slot| slot.lock().take()).unwrap_or_else(|| Box::new(())))
        };
        let result = match (own, self.sequel.take()) {
            (Some(own), Some(Sequel::Verdict(verdict))) => verdict.wait().and(own),
            (Some(own), Some(Sequel::Plan(log))) => log.outcome(&(0..usize::MAX)).and(own),
            (Some(Err(error)), _) if is_result::<R>() => match error.take_returned() {
                Some(err) => error.unless_returned().and_then(|()| unbox(err)),
                None => Err(error),
            },
            (Some(own), _) => own,
            (_, Some(Sequel::Recorded)) => bail!(
                Usage,
                "cannot wait for a task that was submitted while recording a plan: wait for what \
                 `Flow::run` returns"
            ),
            (_, Some(Sequel::Rehearsed)) => left_in(None),
            (_, Some(Sequel::Joint(joint))) => joint.wait().and_then(left_in),
            (_, Some(Sequel::Deferred(ticket))) => ticket.redeem().and_then(|(end, log)| {
                end.pool.wait(&end);
                match log.outcome(&ticket.tasks) {
                    Err(error) if ticket.value.is_some() => error.unless_returned(),
                    outcome => outcome,
                }
                .and_then(|()| left_in(ticket.value))
            }),
            _ => bail!(Usage, "the task's result has already been awaited"),
        };
        result.map_err(Error::seen)
    }
}

fn poll_node(node: &Node, waker: &Waker) -> Poll<()> {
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
        let Self { node, sequel, .. } = &mut *self;
        let waker = context.waker();
        let (node, log) = match sequel {
            Some(Sequel::Joint(joint)) => {
                ready!(joint.poll(context));
                (None, None)
            }
            Some(Sequel::Deferred(ticket)) => {
                ticket.redeem().map(|(end, log)| (Some(end), Some(log)))?
            }
            Some(Sequel::Plan(log)) => (node.clone(), Some(Arc::clone(log))),
            _ => (node.clone(), None),
        };
        let Some(node) = node else { return Poll::Ready(self.take_result()) };
        let is_for_gpu = poll_node(&node, waker).is_ready();
        let poll_gpus = || match &*sequel {
            Some(Sequel::Verdict(verdict)) => verdict.poll(waker),
            _ => log.map_or(Poll::Ready(()), |log| log.poll(waker)),
        };
        if is_for_gpu && poll_gpus().is_ready() {
            return Poll::Ready(self.take_result());
        }
        // A poll that changes nothing leaves the wait as old as it is.
        let mut pending = earlier.filter(|it| it.is_for_gpu == is_for_gpu).unwrap_or_else(|| {
            let awaited = if is_for_gpu { Awaited::Gpu } else { Awaited::Task(node.clone()) };
            Box::new(Pending { sequel: None, is_for_gpu, _waiting: node.pool.begin_await(awaited) })
        });
        pending.sequel = sequel.take();
        *sequel = Some(Sequel::Pending(pending));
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
