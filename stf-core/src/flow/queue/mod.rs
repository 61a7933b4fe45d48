//! Order set by hand. A queue is a chain of tasks that all read and write one token, so a failure
//! poisons that token, and reaches whatever comes later in the queue.

mod deferred;
mod event;
mod gate;
mod memory;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub(super) use self::deferred::RecordedDefers;
use self::deferred::{Deferred, Starts};
pub use self::event::Event;
pub use self::gate::{Gate, SharedGate};
use super::host_task::Views;
use super::{Flow, Handle, Outcome, Place, Plan, Spawner, Task, ThreadScope, Work};
use crate::data::{Access, AccessList, Accesses, Logical, Mode, Token};
use crate::error::{Error, ErrorKind, Result, TaskLabel, bail};
use crate::executor::{Preparation, Workers};
use crate::hierarchy::IntoShape;
use crate::kernel::{Hierarchy, Kernel, Param, Point};
use crate::submit::is_result;
use crate::sync::nap;
use crate::task::{Op, Origin, TaskDesc};
use crate::unwind;

/// How long dropping a queue waits for a shared gate to be opened. Which thread has the gate cannot
/// be known, and after an early return it is often the one that drops the queue.
const GATE_GRACE: Duration = Duration::from_secs(1);

const GATE_POLL: Duration = Duration::from_micros(250);

/// Runs tasks on one [`Place`] in the order submitted, as a CUDA stream does.
///
/// [`Flow::queue`] creates a queue, and an [`Event`] orders one queue after another. A queue's
/// tasks are ordinary tasks, so they also follow the tasks that their data depends on.
///
/// ```
/// use stf_core::prelude::*;
///
/// let flow = Flow::new()?;
/// let (first, second) = (flow.queue(flow.device(0)?)?, flow.queue(flow.device(0)?)?);
/// let (sender, receiver) = std::sync::mpsc::channel();
/// let (other_sender, sent) = (sender.clone(), Event::new());
///
/// // These tasks share no data of the flow, so only the event orders them.
/// first.task((), move |()| sender.send(1))?;
/// first.record(&sent)?;
/// second.wait_for(&sent)?;
/// second.task((), move |()| other_sender.send(2))?;
/// second.wait()?;
/// assert_eq!(Vec::from_iter(receiver.try_iter()), [1, 2]);
/// # Ok::<(), stf_core::Error>(())
/// ```
///
/// After a failure, the queue's later work is not run until [`wait`](Self::wait) has returned that
/// failure. Any number of threads may share a queue. Dropping a queue waits for its work, unless a
/// [`SharedGate`] in front of that work stays closed for a second.
pub struct Queue<'f> {
    flow: &'f Flow,
    place: Place,
    token: Token,
    is_blocking: bool,
    deferred: Arc<Deferred>,
}

/// A task that follows all the work of a queue, and takes its first failure out of it.
struct Fence {
    task: Handle<Option<Error>>,
    label: TaskLabel,
    /// The deferred tasks that it follows.
    covers: Starts,
}

impl Flow {
    /// Creates a [`Queue`], which runs its tasks on `place` in the order submitted.
    ///
    /// ```
    /// # use stf_core::prelude::*;
    /// # let flow = Flow::new()?;
    /// let queue = flow.queue(flow.device(0)?)?;
    /// let x = flow.data(vec![1, 2, 3, 4]);
    /// queue.fill(&x.slice(0..2)?, 7)?;
    /// queue.copy(&x.slice(1..2)?, &x.slice(3..4)?)?;
    /// queue.task(&x, |x| assert_eq!(x, [7, 7, 3, 7]))?;
    /// queue.wait()?;
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    pub fn queue(&self, place: Place) -> Result<Queue<'_>> {
        let (place, token) = (self.runtime.resolve(Some(place))?, self.token().named("queue"));
        Ok(Queue { flow: self, place, token, is_blocking: false, deferred: Arc::default() })
    }

    /// For a plan that `run` has just taken: the next wait of each queue covers its deferred tasks.
    pub(super) fn note_deferred_tasks(&self, plan: &Plan) {
        if !self.runtime.captures.is_recording() {
            self.recorded_defers.start(plan.bound.data());
        }
    }

    /// Nobody can wait for those any more, so a failure in one run would stop all later runs.
    #[track_caller]
    pub(super) fn restart_dropped_queues(&self, plan: &Plan) -> Result<()> {
        for (datum, gpu) in
            plan.bound.last_gpus().filter(|(datum, _)| datum.is_orphan.load(Relaxed))
        {
            let task = TaskDesc::new(TaskLabel::here("restart"), Origin::User, Op::Marker);
            let accesses = [Access { datum, mode: Mode::Overwrite }];
            self.runtime.submit(task.on(self.runtime.gpu_place(gpu)), &accesses)?;
        }
        Ok(())
    }
}

impl<'f> Queue<'f> {
    /// Makes each call that adds work to the queue [`wait`](Self::wait) before it returns.
    ///
    /// [`record`](Self::record), [`wait_for`](Self::wait_for), [`defer`](Self::defer) and
    /// [`open`](Self::open) still return at once. A task that returns a `Result` and is not
    /// [`fallible`](Task::fallible) gives an `Err` through its handle, as in any queue.
    pub fn blocking(mut self) -> Self {
        self.is_blocking = true;
        self
    }

    /// Names the queue in errors and graphs.
    pub fn named(self, name: impl Into<Cow<'static, str>>) -> Self {
        self.token.owner().datum().set_name(name.into());
        self
    }

    /// Returns the place where the queue's work runs.
    pub fn place(&self) -> Place {
        self.place
    }

    /// Submits a kernel over `shape`, as [`Flow::parallel_for`] does, after the queue's earlier
    /// work.
    #[track_caller]
    pub fn parallel_for<K: Kernel<Thread = Point<N>>, const N: usize>(
        &self,
        shape: impl IntoShape<N>,
        mut work: Work<K>,
    ) -> Result<Handle> {
        self.adopt(&mut work.setup.place)?;
        self.added(self.flow.parallel_for(shape, work.writing(&self.token)))
    }

    /// Submits a kernel over its threads, as [`Flow::launch`] does, after the queue's earlier work.
    #[track_caller]
    pub fn launch<K: Kernel<Thread: Hierarchy>>(&self, mut work: Work<K>) -> Result<Handle> {
        self.adopt(&mut work.setup.place)?;
        self.added(self.flow.launch(work.writing(&self.token)))
    }

    /// Submits a scope of threads, as [`Flow::open`] does, after the queue's earlier work. This
    /// call never blocks.
    #[track_caller]
    pub fn open<D: Param>(&self, mut scope: ThreadScope<D>) -> Result<Spawner<'f, D>> {
        self.adopt(&mut scope.place)?;
        self.flow.open(scope.writing(&self.token))
    }

    /// Submits a host task, as [`Flow::task`] does, after the queue's earlier work.
    #[track_caller]
    #[inline]
    pub fn task<A: Accesses, R: Send + 'static>(
        &self,
        accesses: A,
        body: impl for<'a> FnMut(Views<'a, A>) -> R + Send + 'static,
    ) -> Result<Handle<R>> {
        self.submit(Task::new(accesses, body))
    }

    /// Submits a [`Task`], as [`Flow::submit`] does, after the queue's earlier work.
    ///
    /// A [`cuda`](Task::cuda) body gets a stream of the queue's GPU that follows the queue's
    /// earlier work.
    #[track_caller]
    #[inline]
    pub fn submit<A: Accesses, F, R, O: Outcome<R>>(
        &self,
        mut task: Task<A, F, O>,
    ) -> Result<Handle<O::Value>>
    where
        F: for<'a> FnMut(Views<'a, A>) -> R + Send + 'static,
    {
        self.adopt_task(&mut task)?;
        self.added(self.flow.submit_with(task, Some(&self.token)))
    }

    /// Submits a [`Task`] that follows the queue's earlier work, but does not hold back its later
    /// work.
    ///
    /// Later work waits for the task only if their data conflicts. [`wait`](Self::wait) does wait
    /// for the task.
    #[track_caller]
    pub fn defer<A: Accesses, F, R, O: Outcome<R>>(
        &self,
        mut task: Task<A, F, O>,
    ) -> Result<Handle<O::Value>>
    where
        F: for<'a> FnMut(Views<'a, A>) -> R + Send + 'static,
    {
        self.adopt_task(&mut task)?;
        let turn = self.flow.token().named("deferred");
        self.flow.runtime.submit(
            self.task_for("defer", Op::Marker),
            &self.accesses([(&turn, Mode::Overwrite)]),
        )?;
        let handle = self.flow.submit_with(task, Some(&turn))?;
        if self.flow.runtime.captures.is_recording() {
            self.flow.recorded_defers.add(&turn, &self.deferred);
            return Ok(handle);
        }
        if self.flow.runtime.is_direct() {
            self.deferred.prune(|it| self.is_idle(it) && it.owner().datum().poison().is_none());
        }
        self.deferred.add(turn);
        Ok(handle)
    }

    /// Returns whether all the queue's work has finished, with or without a failure.
    pub fn is_empty(&self) -> bool {
        self.flow.runtime.flush();
        self.is_idle(&self.token) && self.deferred.all(|it| self.is_idle(it))
    }

    /// Waits for the work submitted to the queue so far, and returns the first failure in that
    /// work.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        self.wait_leaving(|_| false)
    }

    /// Like `wait`, but a failure of the work in order that `is_left` stays in the queue.
    #[track_caller]
    fn wait_leaving(&self, is_left: fn(&Error) -> bool) -> Result<()> {
        let Some(Fence { task, label, covers }) = self.fence(is_left)? else { return Ok(()) };
        let outcome = self.flow.runtime.together(&label, || {
            let failure = task.wait()?;
            self.deferred.forget(covers);
            failure.map_or(Ok(()), Err)
        });
        outcome.map_err(Error::seen)
    }

    /// `None` in a dry run.
    #[track_caller]
    fn fence(&self, is_left: fn(&Error) -> bool) -> Result<Option<Fence>> {
        unwind::refuse_in_task("wait")?;
        self.flow.runtime.begin_waiting("wait")?;
        if self.flow.runtime.dry_run().is_some() {
            return Ok(None);
        }
        // They stay in the list meanwhile, for other threads that look or wait.
        let (deferred, covers) = self.deferred.list();
        let mut accesses = self.accesses([]);
        deferred.iter().for_each(|turn| _ = accesses.add(turn, Mode::ReadWrite));
        let label = TaskLabel::here("wait");
        let mut task = TaskDesc::awaited(label.clone(), Op::Host);
        task.options.preparation = Preparation::Never;
        let take_poison = move |_: &Workers<'_>, tokens: &[Access]| {
            let (own, mut first) = (tokens[0].datum, None);
            for &Access { datum, mode } in tokens {
                // SAFETY: it is the task's turn.
                unsafe { datum.bring_home(mode) }?;
                if let Some(failure) = datum.poison().filter(|it| datum != own || !is_left(it)) {
                    first.get_or_insert(failure);
                    datum.set_poison(None);
                }
            }
            Ok(first)
        };
        let task = self.flow.runtime.submit_closure(task, &accesses, take_poison)?;
        Ok(Some(Fence { task, label, covers }))
    }

    /// The wait of a queue that is dropped. A failure does not count as seen.
    fn wait_unless_gated(&self) -> Result<()> {
        let Some(Fence { task, label, .. }) = self.fence(|_| false)? else { return Ok(()) };
        let runtime = &self.flow.runtime;
        // The ranks agree on this first, since one rank's gate can hold up the others.
        runtime.together(&label, || self.wait_for_shared_gates(&task))?;
        runtime.together(&label, || task.wait()).map(drop)
    }

    fn wait_for_shared_gates(&self, fence: &Handle<Option<Error>>) -> Result<()> {
        let pool = &self.flow.runtime.pool;
        let start = Instant::now();
        while let Some(gate) = fence.node().and_then(|fence| pool.holds.shared_before(fence)) {
            pool.expect_no_help();
            while pool.holds.contains(&gate) {
                if start.elapsed() >= GATE_GRACE {
                    let (queue, gate) = (self.token.owner().datum(), gate.task().label());
                    eprintln!(
                        "stf: dropping {queue} does not wait for its work, since {gate} stays closed"
                    );
                    bail!(Deadlock, "the shared gate stays closed");
                }
                nap(GATE_POLL);
            }
        }
        Ok(())
    }

    fn is_idle(&self, token: &Token) -> bool {
        let datum = token.owner().datum();
        self.flow.runtime.has_no_users(datum) && datum.replicas().is_none_or(|it| it.is_idle())
    }

    #[inline]
    #[track_caller]
    fn added<R>(&self, handle: Result<Handle<R>>) -> Result<Handle<R>> {
        if self.is_blocking && handle.is_ok() && !self.flow.runtime.captures.is_recording() {
            // The program may mean to take an `Err` from the handle, so this call does not return it.
            self.wait_leaving(|failure| is_result::<R>() && failure.kind() == ErrorKind::Task)?;
        }
        handle
    }

    fn adopt(&self, place: &mut Option<Place>) -> Result<()> {
        match place.get_or_insert_with(|| self.place) {
            own if self.place.contains(own) => Ok(()),
            other => bail!(Mapping, "work for {other} cannot go in a queue on {}", self.place),
        }
    }

    /// One that has only a body for the host needs no place.
    #[inline]
    fn adopt_task<A, F, O>(&self, task: &mut Task<A, F, O>) -> Result<()> {
        task.options.affinity = self.flow.runtime.affinity(self.place);
        match task.settings.as_deref_mut() {
            Some(settings) if settings.native.is_some() || settings.place.is_some() => {
                self.adopt(&mut settings.place)
            }
            _ => Ok(()),
        }
    }

    /// The first GPU of its place, if that has any.
    fn gpu(&self) -> Option<usize> {
        self.place.is_gpu().then_some(self.place.first)
    }

    /// Those of `data`, and then of its own token.
    fn accesses<'a, const N: usize>(
        &'a self,
        data: [(&'a dyn Logical, Mode); N],
    ) -> AccessList<'a> {
        let all = data.into_iter().chain([(&self.token as &dyn Logical, Mode::ReadWrite)]);
        AccessList(all.map(|(data, mode)| Access { datum: data.owner().datum(), mode }).collect())
    }

    /// A task on the queue's place. On a GPU it takes its turn on a stream, and the host does not wait.
    #[track_caller]
    fn task_for(&self, name: &'static str, op: Op<'static>) -> TaskDesc<'static> {
        let mut task = TaskDesc::new(TaskLabel::here(name), Origin::User, op).on(Some(self.place));
        task.options.affinity = self.flow.runtime.affinity(self.place);
        task
    }
}

impl Drop for Queue<'_> {
    /// A failure is left for the flow to report. In a panic, the flow also does the waiting.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            _ = self.wait_unless_gated();
        }
        self.token.owner().datum().is_orphan.store(true, Relaxed);
    }
}

impl fmt::Debug for Queue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.token.owner().datum().name();
        f.debug_struct("Queue")
            .field("name", &name)
            .field("place", &self.place)
            .finish_non_exhaustive()
    }
}
