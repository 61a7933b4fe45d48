//! Waits that all ranks make together. They end alike on all, so the ranks go on in step.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use crate::comm::{Endpoint, Entry};
use crate::error::{Error, ErrorKind, Result, TaskLabel};
use crate::executor::Awaited;
use crate::submit::handle::{Indirect, Submitted};
use crate::submit::{Handle, Runtime};
use crate::sync::Mutex;
use crate::task::ValueSlot;
use crate::unwind;

/// What a handle holds for a task, or a plan, of which this rank may run all, some or nothing.
pub(super) struct Joint {
    runtime: Arc<Runtime>,
    label: TaskLabel,
    /// This rank's tasks, less those that were found finished.
    parts: VecDeque<Handle>,
    outcome: Result<()>,
    value: Option<ValueSlot>,
    stage: Stage,
}

/// How far polling has got.
enum Stage {
    Unpolled,
    /// With the key of the agreement.
    Running(u64),
    Agreeing(Arc<Mutex<(Option<Result<()>>, Waker)>>),
    Over,
}

impl Runtime {
    pub(crate) fn endpoint(&self) -> Option<&Endpoint> {
        self.ranks.as_ref()?.endpoint.as_deref()
    }

    /// A handle whose wait ends alike on all ranks, for a task that each of them runs.
    pub fn joint(self: &Arc<Self>, own: Handle, label: &TaskLabel) -> Handle {
        Submitted::indirect(Joint::new(self, label, None).with(Some(own))).into_handle()
    }

    /// For a task with a shared body, which leaves what it returns in `value`.
    pub(in crate::submit) fn joint_with_value(
        self: &Arc<Self>,
        own: Submitted,
        label: &TaskLabel,
        value: ValueSlot,
    ) -> Submitted {
        let own = own.into_handle();
        Submitted::indirect(Joint::new(self, label, Some(value)).with(Some(own)))
    }

    /// Comes before the wait, so that the audit sees a rank that does something else.
    fn announce_wait(&self, endpoint: &Endpoint, label: &TaskLabel) -> Result<u64> {
        self.pool.holds.release_own();
        let remark = label.serial.map(|serial| format!("of submission {serial}"));
        let entry = Entry { remark, ..Entry::new("waits for", Some(label)) };
        let details = label.serial.map_or(0, |it| it.get().into());
        endpoint.note(details, entry, || self.pool.begin_wait_for_ranks())
    }

    /// Returns what `wait` does, if that succeeds on all ranks. Otherwise they all fail alike.
    pub(crate) fn together<R>(
        &self,
        label: &TaskLabel,
        wait: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let Some(endpoint) = self.endpoint() else { return wait() };
        let key = self.announce_wait(endpoint, label);
        let own = wait();
        let agreed = self.agree(endpoint, key?, own.as_ref().map(drop).map_err(Error::clone));
        common_outcome(own, agreed, true).map_err(Error::seen)
    }

    fn agree(&self, endpoint: &Endpoint, key: u64, own: Result<()>) -> Result<()> {
        let _waiting = self.pool.begin_wait_for_ranks();
        endpoint.agree(key, own)
    }
}

/// What a wait returns. Programs branch on an error's kind and task, so those are the `agreed` ones. This
/// rank's `own` failure stands if it has the same, since only that can be downcast. Otherwise it is
/// added to the others if it `is_taken`, and is left for a later wait if not.
fn common_outcome<R>(own: Result<R>, agreed: Result<()>, is_taken: bool) -> Result<R> {
    let Err(agreed) = agreed else { return own };
    let Err(own) = own else { return Err(agreed) };
    if own.kind() == agreed.kind() && own.is_of_same_task(&agreed) {
        return Err(own);
    }
    let first = (is_taken || own.was_seen()) && own.kind() != ErrorKind::Poisoned;
    let first = first.then(|| own.clone().with_others(Vec::new()));
    Err(agreed.with_others(first.into_iter().chain(own.others().iter().cloned()).collect()))
}

impl Joint {
    pub fn new(runtime: &Arc<Runtime>, label: &TaskLabel, value: Option<ValueSlot>) -> Self {
        let (runtime, label, parts) = (Arc::clone(runtime), label.clone(), VecDeque::new());
        Self { runtime, label, parts, outcome: Ok(()), value, stage: Stage::Unpolled }
    }

    pub fn with(mut self, parts: impl IntoIterator<Item = Handle>) -> Self {
        self.add(parts);
        self
    }

    pub(super) fn add(&mut self, parts: impl IntoIterator<Item = Handle>) {
        while let Some(finished) = self.parts.pop_front_if(|it| it.is_finished()) {
            self.note(finished.outcome());
        }
        self.parts.extend(parts);
    }

    pub(super) fn note(&mut self, mut outcome: Result<()>) {
        // Each rank gets its own value, so an `Err` that is one does not fail the wait on the others.
        if self.value.is_some() {
            outcome = outcome.or_else(Error::unless_returned);
        }
        // As in a plan's log, a cause goes before the tasks that were skipped for poison.
        let weight = |it: &Result<()>| it.as_ref().err().map(|it| it.kind() != ErrorKind::Poisoned);
        if weight(&outcome) > weight(&self.outcome) {
            self.outcome = outcome;
        }
    }

    /// A failure does not count as seen.
    pub(super) fn agree(mut self) -> Result<()> {
        let runtime = Arc::clone(&self.runtime);
        let stage = std::mem::replace(&mut self.stage, Stage::Over);
        let key = match (&stage, runtime.endpoint()) {
            (Stage::Unpolled, Some(endpoint)) => Some(runtime.announce_wait(endpoint, &self.label)),
            (&Stage::Running(key), _) => Some(Ok(key)),
            _ => None,
        };
        while let Some(part) = self.parts.pop_front() {
            self.note(part.outcome());
        }
        let outcome = self.outcome.clone();
        let agreed = match (runtime.endpoint(), key, stage) {
            (Some(endpoint), Some(key), _) => runtime.agree(endpoint, key?, outcome.clone()),
            (Some(endpoint), _, Stage::Agreeing(agreed)) => {
                endpoint.serve_until(|| agreed.lock().0.is_some());
                agreed.lock().0.take().unwrap_or(Ok(()))
            }
            _ => Ok(()),
        };
        common_outcome(outcome, agreed, false)
    }
}

impl Indirect for Joint {
    fn is_finished(&self) -> bool {
        self.parts.iter().all(Handle::is_finished)
    }

    fn wait(self: Box<Self>) -> Result<Option<ValueSlot>> {
        let value = self.value.clone();
        self.agree().map(|()| value)
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let runtime = Arc::clone(&self.runtime);
        if let (Stage::Unpolled, Some(endpoint)) = (&self.stage, runtime.endpoint()) {
            let key = runtime.announce_wait(endpoint, &self.label);
            self.stage = key.clone().map_or(Stage::Over, Stage::Running);
            self.note(key.map(drop));
        }
        while let Some(part) = self.parts.front_mut() {
            let outcome = ready!(Pin::new(part).poll(context));
            self.parts.pop_front();
            self.note(outcome);
        }
        if let (&Stage::Running(key), Some(endpoint)) = (&self.stage, runtime.endpoint()) {
            let agreed = Arc::new(Mutex::new((None, context.waker().clone())));
            self.stage = Stage::Agreeing(Arc::clone(&agreed));
            let waiting = runtime.pool.begin_await(Awaited::Ranks);
            let done = move |outcome| {
                drop(waiting);
                let mut agreed = agreed.lock();
                agreed.0 = Some(outcome);
                let waker = agreed.1.clone();
                drop(agreed);
                _ = unwind::contain(|| waker.wake());
            };
            runtime.pool.expect_no_help();
            endpoint.agree_then(key, self.outcome.clone(), Box::new(done));
        }
        let Stage::Agreeing(agreed) = &self.stage else { return Poll::Ready(()) };
        let (outcome, waker) = &mut *agreed.lock();
        waker.clone_from(context.waker());
        if outcome.is_some() { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Joint {
    /// An `.await` that is cancelled has been announced, so other ranks may be waiting for its outcome.
    fn drop(&mut self) {
        if let (&Stage::Running(key), Some(endpoint)) = (&self.stage, self.runtime.endpoint()) {
            let cause = format!("rank {} has stopped awaiting it", endpoint.rank);
            let error = Error::new(ErrorKind::Cluster, cause).in_task(&self.label);
            endpoint.agree_then(key, Err(error), Box::new(drop));
        }
    }
}
