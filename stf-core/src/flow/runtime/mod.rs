//! Submission: the one place where tasks are checked, ordered and handed to the back end.

mod admission;
mod custody;
mod watchdog;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use self::watchdog::Watchdog;
use super::distributed::Ranks;
use super::queue::RecordedDefers;
use super::recording::{Diversions, Regime};
use super::upkeep::Usage;
use super::window::{TaskId, Window};
use super::{Handle, Plan};
use crate::backend::cuda::{Engine, Job, Verdict};
use crate::comm::{Endpoint, Network};
use crate::data::{Access, AccessList, DatumRef};
use crate::error::{Error, Result, TaskLabel};
use crate::executor::{Affinity, Awaited, Options, Pool, SharedNode, Team, Waiting};
use crate::graph::{Action, Graph, Recorder, Tracker};
use crate::replay::{Body, Log, Run, Step};
use crate::sync::{BriefMutex, Mutex, thread};
use crate::timeline::Meter;

pub(super) struct Runtime {
    pub pool: Arc<Pool>,
    pub engine: Option<Arc<Engine>>,
    pub diversions: Diversions,
    /// If it is one of several.
    pub ranks: Option<Ranks>,
    pub network: Network,
    /// Held from the chores of a task until it is in the tracker.
    pub upkeep: Mutex<()>,
    pub recorded_defers: RecordedDefers,
    watchdog: Mutex<Option<Watchdog>>,
    /// Never held while user code runs or a thread waits: dropping a handle takes it.
    state: CachePadded<BriefMutex<State>>,
}

struct State {
    tracker: Tracker<TaskId>,
    window: Window,
    recorder: Option<Recorder>,
    /// Whether there are other ranks, or there has ever been a region or a private copy.
    needs_upkeep: bool,
}

pub(super) struct Submission<'a> {
    pub label: TaskLabel,
    pub accesses: &'a [Access],
    pub options: Options,
    pub purpose: Purpose<'a>,
    /// For a task on the host.
    pub meter: Option<&'a Meter>,
}

impl<'a> Submission<'a> {
    #[inline]
    pub fn new(
        label: TaskLabel,
        accesses: &'a [Access],
        options: Options,
        purpose: Purpose<'a>,
    ) -> Self {
        Self { label, accesses, options, purpose, meter: None }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    /// A task of the program's, described only if the graph is recorded.
    Work(&'a dyn Fn() -> Action),
    /// One that another task needs first, or any whose data has been prepared for it.
    Chore(&'a Action),
    /// The end of a message, or what else a rank does about its copies.
    Housekeeping,
    /// What comes before its one datum is lent outside the flow.
    Freeze,
    /// The copy behind `Flow::wait`.
    Observe,
    /// The move behind `Flow::take`.
    Take(DatumRef),
}

impl Runtime {
    pub fn new(
        pool: Arc<Pool>,
        engine: Option<Arc<Engine>>,
        record_graph: bool,
        regime: Regime,
        (ranks, network): (Option<Ranks>, Network),
    ) -> Arc<Self> {
        static FLOWS: AtomicUsize = AtomicUsize::new(1);
        let state = State {
            tracker: Tracker::new(FLOWS.fetch_add(1, Ordering::Relaxed)),
            window: Window::default(),
            recorder: record_graph.then(Recorder::default),
            needs_upkeep: ranks.is_some(),
        };
        Arc::new(Self {
            pool,
            engine,
            diversions: Diversions::new(regime, ranks.is_some()),
            ranks,
            network,
            upkeep: Mutex::default(),
            recorded_defers: RecordedDefers::default(),
            watchdog: Mutex::default(),
            state: CachePadded::new(BriefMutex::new(state)),
        })
    }

    /// From now until `shut_down`, a wait that sees no progress for `patience` is explained.
    pub fn start_watchdog(self: &Arc<Self>, patience: Duration) -> Result<()> {
        // The model tests have no clock, and shuttle knows of no thread that it has not started.
        if !cfg!(test) {
            *self.watchdog.lock() = Some(Watchdog::start(self, patience)?);
        }
        Ok(())
    }

    /// Lists this thread as waiting for a GPU, if the flow has any.
    pub fn begin_wait_for_gpus(&self) -> Option<Waiting<&Pool>> {
        self.engine.as_ref().map(|_| self.pool.begin_wait(Awaited::Gpu))
    }

    pub fn graph(&self) -> Option<Graph> {
        let mut graph = self.with_recorder(|recorder| recorder.graph.clone())?;
        self.pool.journal.iter().for_each(|journal| graph.set_times(journal.times()));
        Some(graph)
    }

    pub fn with_tracker<R>(&self, edit: impl FnOnce(&mut Tracker<TaskId>) -> R) -> R {
        edit(&mut self.state.lock().tracker)
    }

    pub fn with_recorder<R>(&self, edit: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
        self.state.lock().recorder.as_mut().map(edit)
    }

    /// The handles of the data in `submission` must live until this returns.
    #[inline]
    pub fn submit<R: Send + 'static>(
        self: &Arc<Self>,
        submission: Submission<'_>,
        body: impl FnOnce(&Team<'_>) -> Result<R> + Send + 'static,
    ) -> Result<Handle<R>> {
        self.submit_behind(0, false, submission, body)
    }

    /// Like `submit`, for a task that also waits for `Pool::let_go`.
    pub fn submit_held(
        self: &Arc<Self>,
        submission: Submission<'_>,
        body: impl FnOnce(&Team<'_>) -> Result<()> + Send + 'static,
    ) -> Result<Handle> {
        self.submit_behind(1, false, submission, body)
    }

    /// Like `submit`, for a task that is then added to the pool's holds. It also waits for
    /// `extra_edges` calls of `Pool::let_go`.
    pub fn submit_hold(
        self: &Arc<Self>,
        extra_edges: usize,
        submission: Submission<'_>,
        body: impl FnOnce(&Team<'_>) -> Result<()> + Send + 'static,
    ) -> Result<Handle> {
        self.submit_behind(extra_edges, true, submission, body)
    }

    #[inline(always)]
    fn submit_behind<R: Send + 'static>(
        self: &Arc<Self>,
        extra_edges: usize,
        is_hold: bool,
        submission: Submission<'_>,
        body: impl FnOnce(&Team<'_>) -> Result<R> + Send + 'static,
    ) -> Result<Handle<R>> {
        let Submission { label, accesses, mut options, purpose, meter } = submission;
        let admitted = self.admit(&label, accesses, None, &mut options, purpose);
        let mut state = admitted.map_err(|error| error.in_task(&label))?;
        let (task, node) = state.window.claim(&self.pool);
        let record = node.occupy();
        record.load(label, accesses, options, body);
        meter.inspect(|meter| self.pool.measure(record, meter));
        if is_hold {
            self.pool.holds.mark(node);
        }
        let node = self.start(&mut state, task, None, extra_edges);
        drop(state);
        // SAFETY: the node was just loaded with a body that returns `R`.
        Ok(unsafe { Handle::new(node) })
    }

    /// Like `submit`, for a body on GPUs that is bound to the accesses. If the task is ready, the
    /// submitter issues it itself.
    pub fn submit_to_gpus(
        self: &Arc<Self>,
        submission: Submission<'_>,
        body: Body,
    ) -> Result<Handle> {
        let Submission { label, accesses, options, purpose, .. } = submission;
        let engine = self.engine.as_ref().expect("it was planned for the flow's GPUs");
        // The user's own code runs on a submitter only where it would help with any task.
        let is_quick = matches!(&body, Body::Gpu(plan) if Job::is_quick(plan, accesses));
        let (mut options, verdict) = (options.for_issuing(), Verdict::new(engine));
        let job = Box::new((label.clone(), AccessList(accesses.into()), Arc::clone(&verdict)));
        let admitted = self.admit(&label, accesses, body.only_gpu(), &mut options, purpose);
        let mut state = admitted.map_err(|error| error.in_task(&label))?;
        let (task, node) = state.window.claim(&self.pool);
        let role = std::mem::take(&mut options.role);
        let issue = move |_: &Team<'_>| {
            let (label, AccessList(accesses), verdict) = &*job;
            let job = Job { label, role, accesses, verdict };
            // SAFETY: it is this task's turn.
            unsafe {
                match &body {
                    Body::Gpu(plan) => job.issue(plan),
                    Body::Library(library) => job.call(library),
                    Body::Cpu(_) => unreachable!("the task is not for a GPU"),
                }
            }
        };
        node.occupy().load(label, accesses, options, issue);
        let (node, edges) = state.order(task, None);
        // SAFETY: the node is loaded with a body that returns `()` and uses no team, the window
        // keeps it until it is vacant, and it is submitted under the lock.
        unsafe {
            if !is_quick {
                self.pool.submit(&node, edges);
            } else if self.pool.submit_unless_ready(&node, edges) {
                drop(state);
                // Issuing waits if the GPU has too many tasks in flight, or no memory left.
                let _waiting = self.begin_wait_for_gpus();
                self.pool.run_here(&node);
            }
            Ok(Handle::new(node).with_verdict(verdict))
        }
    }

    /// Like `submit`, wherever this thread's submissions go.
    pub fn submit_step(
        self: &Arc<Self>,
        step: &Step,
        accesses: &[Access],
        purpose: Purpose<'_>,
    ) -> Result<Handle> {
        if self.diverts() {
            return match purpose {
                Purpose::Chore(_) if self.ranks.is_some() => self.distribute_chore(step, accesses),
                Purpose::Chore(_) => {
                    self.divert_to_regime(accesses, None, &|it| it.add(step.clone(), accesses))
                }
                _ => self.divert(step, accesses, None),
            };
        }
        self.submit_eagerly(step, accesses, purpose)
    }

    /// For a step that cannot be part of a plan. It comes after `begin_waiting`.
    pub fn submit_unrecorded(self: &Arc<Self>, step: &Step, accesses: &[Access]) -> Result<Handle> {
        match self.diversions.regime {
            Regime::Dry(_) => self.divert(step, accesses, None),
            _ => {
                self.submit_eagerly(step, accesses, Purpose::Work(&|| Action::clone(&step.action)))
            }
        }
    }

    pub fn submit_eagerly(
        self: &Arc<Self>,
        step: &Step,
        accesses: &[Access],
        purpose: Purpose<'_>,
    ) -> Result<Handle> {
        let submission = Submission::new(step.label.clone(), accesses, step.options, purpose);
        let Body::Cpu(body) = step.body.clone() else {
            return self.submit_to_gpus(submission, step.body.clone());
        };
        let accesses = accesses.to_vec();
        self.submit(submission, move |team| body(team, &accesses))
    }

    /// A run of a plan is two tasks. One follows the earlier users of its data, and starts it. The
    /// other waits for its end, and stands for it in the tracker; its node is returned.
    pub fn submit_plan(
        self: &Arc<Self>,
        plan: &Plan,
        label: &TaskLabel,
        is_deferred: bool,
    ) -> Result<(SharedNode, Arc<Log>)> {
        let (replay, log) = (Arc::clone(plan.replay()), Arc::new(Log::default()));
        let usage = Usage {
            label,
            accesses: plan.accesses(),
            gpu: None,
            affinity: Affinity::default(),
            is_plan: true,
        };
        let (mut state, allocates) = self.check(usage, is_deferred)?;
        let (State { tracker, window, recorder, .. }, allocates) =
            (&mut *state, allocates || is_deferred);
        if self.engine.is_some() {
            tracker.note_gpus(plan.last_gpus());
        }
        let position = recorder.as_mut().map(|recorder| {
            let position = recorder.tasks() as u32;
            plan.script().describe(recorder, Some(&plan.name), plan.data());
            position
        });
        let run = Run { data: Arc::clone(plan.data()), log: Arc::clone(&log), allocates, position };
        let (kept, options) = (Arc::clone(&replay), Options::default());

        let (last, end) = window.claim(&self.pool);
        end.occupy().load(label.clone(), &[], options, move |_: &Team<'_>| {
            drop(kept);
            Ok(())
        });
        let (end, awaited) = (window.node(last).clone(), window.node(last).clone());
        let (first, start) = window.claim(&self.pool);
        start.occupy().load(label.clone(), &[], options, move |team: &Team<'_>| {
            // SAFETY: runs take turns by the plan's token, and `end` is submitted as that needs.
            unsafe { replay.start(run, team, &awaited) };
            Ok(())
        });
        let (start, mut edges) = (window.node(first).clone(), 0);
        let follow = |earlier| {
            edges += usize::from(window.unfinished(earlier).is_some_and(|it| start.follow(it)));
        };
        tracker.enter(last, plan.accesses(), |task| window.unfinished(task).is_none(), follow);
        // The run stands for the end's other edge. This one shows what the end is held up by.
        end.follow(&start);
        // SAFETY: both are loaded with bodies that return `()`, the window keeps them until they
        // are vacant, and the lock is held.
        unsafe {
            self.pool.submit(&end, 2);
            self.pool.submit(&start, edges);
            drop(Handle::<()>::new(start));
        }
        Ok((end, log))
    }

    /// Orders a loaded task, and lets it run once it has been let go of `extra_edges` times.
    fn start(
        &self,
        state: &mut State,
        task: TaskId,
        freed: Option<DatumRef>,
        extra_edges: usize,
    ) -> SharedNode {
        let (node, edges) = state.order(task, freed);
        // SAFETY: the node is loaded, the window keeps it until it is vacant, and the lock is held.
        unsafe { self.pool.submit(&node, edges + extra_edges) };
        node
    }

    /// Whether the tasks that use the datum have all run, or been issued to GPUs.
    pub fn has_no_users(&self, datum: DatumRef) -> bool {
        let State { tracker, window, .. } = &*self.state.lock();
        tracker.last_users(datum.origin).iter().all(|&task| window.unfinished(task).is_none())
    }

    /// Waits for every task submitted so far, and tells whether there was none.
    pub fn drain(&self) -> bool {
        let nodes = self.state.lock().window.occupied();
        self.pool.wait_all(&nodes);
        nodes.is_empty()
    }

    /// Returns the failures that nobody saw.
    pub fn shut_down(&self) -> Option<Error> {
        self.pool.holds.release_all();
        self.ranks.iter().for_each(Ranks::shut_down);
        // Finishing tasks can drop handles, which adds tasks that free the data.
        while !self.drain() {
            thread::yield_now();
        }
        self.pool.stop();
        let failure = self.unseen_failure();
        let watchdog = self.watchdog.lock().take();
        watchdog.into_iter().for_each(Watchdog::stop);
        failure
    }

    /// Waits for what has been issued to GPUs, and takes the failures that no wait has returned.
    pub fn unseen_failure(&self) -> Option<Error> {
        if let Some(engine) = &self.engine {
            let _waiting = self.begin_wait_for_gpus();
            // If this fails, so have the tasks that were in flight.
            _ = engine.wait_all();
            self.pool.failures.take_over(&engine.failures);
        }
        self.pool
            .failures
            .take_unseen(|| self.endpoint().map(Endpoint::seen_tasks).unwrap_or_default())
    }
}

impl State {
    /// Puts a loaded task after the users of its data, or of `freed`, and counts those edges.
    #[inline]
    fn order(&mut self, task: TaskId, freed: Option<DatumRef>) -> (SharedNode, usize) {
        let Self { tracker, window, .. } = self;
        let node = window.node(task).clone();
        let mut edges = 0;
        let mut follow = |earlier| {
            if let Some(earlier) = window.unfinished(earlier) {
                edges += usize::from(node.follow(earlier));
            }
        };
        if let Some(datum) = freed {
            tracker.last_users(datum.origin).iter().copied().for_each(&mut follow);
        }
        let is_finished = |task| window.unfinished(task).is_none();
        tracker.enter(task, node.task().accesses(), is_finished, follow);
        (node, edges)
    }
}
