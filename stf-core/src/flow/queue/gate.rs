//! Gates. Each is a task with one more edge than it has predecessors, so no worker sees it until the
//! program takes that edge away.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::Event;
use super::event::Record;
use crate::data::{Access, Logical, Mode};
use crate::error::{Error, ErrorKind, Result, TaskLabel};
use crate::executor::{SharedNode, Workers};
use crate::flow::Flow;
use crate::task::{Moment, Op, Origin, RankConstraint, TaskDesc};

/// An event that the program completes by hand, to hold back a queue's work; see [`Flow::gate`].
///
/// Work that waits for a gate holds no worker. That work fails if the gate is dropped unopened, or
/// if the gate's thread waits for the work before it opens the gate, which would be a deadlock. To
/// open the gate from another thread, use [`into_shared`](Self::into_shared).
#[must_use = "dropping a gate fails the work that waits for it"]
pub struct Gate(SharedGate, PhantomData<*mut ()>);

/// A [`Gate`] that any thread can open.
///
/// A wait for the work behind a shared gate lasts until some thread opens or drops the gate. Only
/// the wait in the drop of a [`Queue`](crate::Queue) gives up, after a second.
#[must_use = "dropping a gate fails the work that waits for it"]
pub struct SharedGate {
    event: Event,
    /// A dry run has none.
    latch: Option<Latch>,
}

#[derive(Clone)]
struct Latch {
    node: SharedNode,
    outcome: Arc<OnceLock<Result<()>>>,
}

impl Latch {
    /// For whoever has removed the hold.
    fn lift(&self, outcome: Result<()>) {
        self.outcome.get_or_init(|| outcome);
        // SAFETY: it was submitted as held, and only one caller removes its hold.
        unsafe { self.node.pool.let_go(&self.node) };
    }
}

impl Flow {
    /// Creates a closed [`Gate`], which queues can [wait for](crate::Queue::wait_for).
    ///
    /// ```
    /// # use stf_core::prelude::*;
    /// # let flow = Flow::new()?;
    /// let (queue, gate) = (flow.queue(flow.device(0)?)?, flow.gate()?);
    /// queue.wait_for(&gate)?;
    /// let held = queue.task((), |()| 1)?;
    /// assert!(!held.is_finished());
    /// gate.open();
    /// assert_eq!(held.wait()?, 1);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    #[track_caller]
    pub fn gate(&self) -> Result<Gate> {
        self.runtime.begin_waiting("make a gate")?;
        let label = self.runtime.numbered(&TaskLabel::here("gate"));
        let task =
            TaskDesc { ranks: RankConstraint::All, ..TaskDesc::new(label, Origin::User, Op::Gate) };
        let (token, event) = (self.token().named("gate"), Event::new());
        let (outcome, moment) =
            (Arc::new(OnceLock::<Result<()>>::new()), Arc::new(OnceLock::new()));
        let (lifted, time) = (Arc::clone(&outcome), Arc::clone(&moment));
        let body = move |_: &Workers<'_>, _: &[Access]| {
            time.get_or_init(|| Moment::Host(Instant::now()));
            lifted.get().cloned().unwrap_or(Ok(()))
        };
        let accesses = [Access { datum: token.owner().datum(), mode: Mode::Overwrite }];
        let task = self.runtime.submit_closure(task, &accesses, body)?;
        let latch = task.node().map(|node| Latch { node: node.clone(), outcome });
        event.set(Record { token, task, moment });
        let Some(latch) = latch else {
            return Ok(Gate(SharedGate { event, latch: None }, PhantomData));
        };
        let stuck = latch.clone();
        self.runtime.pool.holds.add(&latch.node, move || {
            let cause =
                "deadlock: the gate is closed, and nobody is left to open it; open it before \
                 waiting or dropping the flow, or give it to another thread with `into_shared` and wait \
                 for its work";
            stuck.lift(Err(Error::new(ErrorKind::Deadlock, cause)));
        });
        Ok(Gate(SharedGate { event, latch: Some(latch) }, PhantomData))
    }
}

impl Gate {
    /// Opens the gate, which lets the work behind it run.
    pub fn open(self) {
        self.0.open();
    }

    /// Turns the gate into one that other threads can open.
    pub fn into_shared(self) -> SharedGate {
        self.0.latch.iter().for_each(|latch| latch.node.pool.holds.share(&latch.node));
        self.0
    }
}

impl SharedGate {
    /// Opens the gate, which lets the work behind it run.
    pub fn open(self) {
        self.lift(|| Ok(()));
    }

    fn lift(&self, outcome: impl FnOnce() -> Result<()>) {
        if let Some(latch) = self.latch.as_ref().filter(|it| it.node.pool.holds.remove(&it.node)) {
            latch.lift(outcome());
        }
    }
}

impl Drop for SharedGate {
    fn drop(&mut self) {
        self.lift(|| {
            Err(Error::new(ErrorKind::Usage, "the gate was dropped without being opened"))
        });
    }
}

/// For querying it, or for waiting on the host.
impl AsRef<Event> for Gate {
    fn as_ref(&self) -> &Event {
        &self.0.event
    }
}

impl AsRef<Event> for SharedGate {
    fn as_ref(&self) -> &Event {
        &self.event
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").finish_non_exhaustive()
    }
}

impl fmt::Debug for SharedGate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedGate").finish_non_exhaustive()
    }
}
