//! What submitting returns.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use super::deferral::{Ticket, ValueSlot};
use super::distributed::Joint;
use crate::backend::cpu::{Node, SharedNode};
use crate::backend::cuda::Verdict;
use crate::error::{Error, Result, bail};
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

    /// Whether the task has finished, well or not, so that a wait would return at once. In a
    /// cluster, this tells only of what the rank itself runs.
    pub fn is_finished(&self) -> bool {
        self.node.as_ref().is_none_or(|node| node.is_finished())
            && match &self.sequel {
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
        let verdict =
            if let Some(Sequel::Verdict(verdict)) = &self.sequel { verdict.wait() } else { Ok(()) };
        verdict.and(own)
    }

    /// From what `Runtime::submit_plan` has returned.
    pub(super) fn of_plan((end, log): (SharedNode, Arc<Log>)) -> Self {
        Self { node: Some(end), sequel: Some(Sequel::Plan(log)), result: PhantomData }
    }
}

impl<R: 'static> Handle<R> {
    /// Blocks until the task has finished, and returns its value or its failure. In a cluster, all
    /// ranks make this call or none does.
    pub fn wait(mut self) -> Result<R> {
        unwind::refuse_in_task("wait")?;
        if let Some(node) = &self.node {
            node.pool.wait(node);
        }
        self.take_result()
    }

    /// The node has finished.
    fn take_result(&mut self) -> Result<R> {
        // SAFETY: this is the task's only handle, and it gives up the node.
        let own = self.node.take().map(|node| unsafe { node.task().take_result() });
        let unit = || Box::new(()) as Box<dyn Any + Send>;
        let left_in = |slot: Option<ValueSlot>| match slot
            .and_then(|slot| slot.lock().take())
            .unwrap_or_else(unit)
            .downcast()
        {
            Ok(value) => Ok(*value),
            Err(_) => bail!(Usage, "cannot wait for a value in a dry run: nothing runs"),
        };
        let result = match (own, self.sequel.take()) {
            (Some(own), Some(Sequel::Verdict(verdict))) => verdict.wait().and(own),
            (Some(own), Some(Sequel::Plan(log))) => log.outcome(&(0..usize::MAX)).and(own),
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
                log.outcome(&ticket.tasks).and_then(|()| left_in(ticket.value))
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
        let waker = context.waker();
        ready!(self.node.as_ref().map_or(Poll::Ready(()), |node| poll_node(node, waker)));
        match &mut self.sequel {
            Some(Sequel::Joint(joint)) => ready!(joint.poll(context)),
            Some(Sequel::Verdict(verdict)) => ready!(verdict.poll(waker)),
            Some(Sequel::Plan(log)) => ready!(log.poll(waker)),
            Some(Sequel::Deferred(ticket)) => {
                ready!(poll_node(&ticket.redeem()?.0, waker));
            }
            _ => {}
        }
        Poll::Ready(self.take_result())
    }
}

impl<R> Drop for Handle<R> {
    #[inline]
    fn drop(&mut self) {
        if let Some(node) = &self.node {
            // SAFETY: this is the task's only handle, and the task returns `R`.
            drop(unsafe { node.task().release_result::<R>() });
        }
    }
}

impl<R> fmt::Debug for Handle<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("finished", &self.is_finished()).finish()
    }
}
