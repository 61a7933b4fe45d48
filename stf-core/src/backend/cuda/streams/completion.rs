//! The tasks that have been issued, and how they turn out.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::task::{Poll, Waker};
use std::thread;

use smallvec::SmallVec;

use super::clocks::{Lanes, SyncPoint};
use crate::backend::cuda::codegen::{Report, Reporter};
use crate::backend::cuda::driver::{Pinned, Raw};
use crate::backend::cuda::graphs::IssuedGraph;
use crate::backend::cuda::memory::Engine;
use crate::data::Naming;
use crate::error::{Error, ErrorKind, Result, TaskLabel};
use crate::executor::Failures;
use crate::sync::Mutex;

/// Each device's part of a task has one. Issuing waits when all are taken.
const REPORTS: usize = 4096;
pub(crate) const REPORTS_BYTES: usize = REPORTS * size_of::<Report>();

pub(crate) type Reports = SmallVec<[Raw<*mut Report>; 1]>;

pub(crate) struct Verdict {
    engine: Arc<Engine>,
    pub(crate) serial: u64,
    /// Whether the task is one of the flow's own copies, which leave partial poison.
    is_copy: AtomicBool,
    /// Whether the task has turned out, when it was issued, to have no way of failing on the GPU.
    cannot_fail: AtomicBool,
    /// Set when the task is issued.
    end: OnceLock<SyncPoint>,
    outcome: OnceLock<Result<()>>,
    /// For a graph that has failed: each task that did, with its error.
    details: OnceLock<Vec<(usize, Error)>>,
    waker: Mutex<Option<Waker>>,
}

impl Verdict {
    pub fn new(engine: &Arc<Engine>) -> Arc<Self> {
        // It starts at random, so that no stale word of memory passes for a task's stamp.
        static SERIAL: LazyLock<AtomicU64> =
            LazyLock::new(|| (RandomState::new().hash_one(()) >> 3 | 1 << 61).into());
        let (serial, engine) = (SERIAL.fetch_add(1, Ordering::Relaxed), Arc::clone(engine));
        Arc::new(Self {
            engine,
            serial,
            is_copy: AtomicBool::new(false),
            cannot_fail: AtomicBool::new(false),
            end: OnceLock::new(),
            outcome: OnceLock::new(),
            details: OnceLock::new(),
            waker: Mutex::default(),
        })
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub(crate) fn outcome(&self) -> Option<&Result<()>> {
        self.outcome.get()
    }

    /// Whether its output has contents even if an input has failed.
    pub(crate) fn leaves_contents(&self) -> bool {
        let is_own_failure =
            |it: &Result<()>| it.as_ref().is_err_and(|it| it.kind() != ErrorKind::Poisoned);
        self.is_copy.load(Ordering::Relaxed) && !self.outcome().is_some_and(is_own_failure)
    }

    /// The stamp that the task leaves if it fails. If there is none, later kernels need not look.
    pub(crate) fn failure_stamp(&self) -> Option<u64> {
        (!self.cannot_fail.load(Ordering::Relaxed)).then_some(self.serial)
    }

    pub(crate) fn rule_out_failure(&self) {
        self.cannot_fail.store(true, Ordering::Relaxed);
    }

    pub(crate) fn mark_as_copy(&self) {
        self.is_copy.store(true, Ordering::Relaxed);
    }

    pub(crate) fn issue(&self, end: SyncPoint) {
        self.end.get_or_init(|| end);
    }

    pub(crate) fn conclude(&self, failure: Option<Error>, details: Option<Vec<(usize, Error)>>) {
        details.map(|details| self.details.set(details));
        self.outcome.get_or_init(|| failure.map_or(Ok(()), Err));
    }

    /// Once it is in: what has failed, which is `task` unless this is for a graph.
    pub fn failures(&self, task: usize) -> Vec<(usize, Error)> {
        let own = self.outcome().and_then(|outcome| Some((task, outcome.clone().err()?)));
        self.details.get().cloned().unwrap_or_else(|| Vec::from_iter(own))
    }

    /// Whether nothing of the task is on a GPU.
    pub fn is_in(&self) -> bool {
        let is_over =
            |&end| self.outcome().is_some() || self.engine.is_complete(end).unwrap_or(true);
        self.end.get().is_none_or(is_over)
    }

    /// Blocks until the task has run, if it has been issued.
    pub fn wait(&self) -> Result<()> {
        if let (Some(&end), None) = (self.end.get(), self.outcome()) {
            // If this fails, so has the task.
            _ = self.engine.wait(end);
        }
        self.outcome().cloned().unwrap_or(Ok(()))
    }

    /// The driver can only be waited for by blocking, so a thread does that.
    pub fn poll(self: &Arc<Self>, waker: &Waker) -> Poll<()> {
        let is_watched = self.waker.lock().replace(waker.clone()).is_some();
        if self.is_in() {
            // The verdict may be dropped under a lock, where the waker's own code must not run.
            let _waker = self.waker.lock().take();
            return Poll::Ready(());
        }
        let verdict = Arc::clone(self);
        let watch = move || {
            // If this fails, so has the task.
            _ = verdict.end.get().map(|&end| verdict.engine.sleep_until(end));
            let waker = verdict.waker.lock().take();
            // Otherwise this thread could keep the GPUs' memory after the woken one has dropped its flow.
            drop(verdict);
            waker.into_iter().for_each(Waker::wake);
        };
        if !is_watched && thread::Builder::new().name("stf-await".to_owned()).spawn(watch).is_err()
        {
            *self.waker.lock() = None;
            waker.wake_by_ref();
        }
        Poll::Pending
    }
}

pub(crate) struct Issued {
    pub verdict: Arc<Verdict>,
    pub reports: Reports,
    pub subject: Subject,
}

pub(crate) enum Subject {
    Task(IssuedTask),
    Graph(Box<IssuedGraph>),
}

pub(crate) struct IssuedTask {
    pub label: TaskLabel,
    /// For a kernel.
    pub reporter: Option<Reporter>,
    /// The producers whose verdicts were still out, each with what it wrote.
    pub inputs: SmallVec<[(Arc<Verdict>, Naming); 2]>,
}

pub(crate) struct InFlight {
    /// For each lane, oldest first.
    tasks: Vec<VecDeque<(SyncPoint, Issued)>>,
    blank_reports: Vec<Raw<*mut Report>>,
}

impl InFlight {
    pub fn new(reports: &Pinned, lanes: usize) -> Self {
        let blank_reports =
            (0..REPORTS).map(|at| Raw(reports.start().cast::<Report>().wrapping_add(at))).collect();
        Self { tasks: (0..lanes).map(|_| VecDeque::new()).collect(), blank_reports }
    }

    pub fn take_reports(&mut self, count: usize) -> Option<Reports> {
        let kept = self.blank_reports.len().checked_sub(count)?;
        Some(self.blank_reports.drain(kept..).collect())
    }

    /// # Safety
    ///
    /// No GPU uses them any more.
    pub unsafe fn return_reports(&mut self, reports: &[Raw<*mut Report>]) {
        // SAFETY: the caller's contract.
        reports.iter().for_each(|report| unsafe { report.0.write(Report::default()) });
        self.blank_reports.extend_from_slice(reports);
    }

    pub fn add(&mut self, end: SyncPoint, task: Issued) {
        task.verdict.issue(end);
        self.tasks[end.lane].push_back((end, task));
    }

    fn fronts(&self) -> impl Iterator<Item = SyncPoint> {
        self.tasks.iter().filter_map(|tasks| Some(tasks.front()?.0))
    }

    /// Oldest first. A graph goes by its first task.
    pub fn labels(&self) -> Vec<TaskLabel> {
        let mut tasks = Vec::from_iter(self.tasks.iter().flatten());
        tasks.sort_by_key(|(end, _)| *end);
        let labels = tasks.iter().filter_map(|(_, task)| match &task.subject {
            Subject::Task(task) => Some(&task.label),
            Subject::Graph(graph) => graph.first_label(),
        });
        labels.cloned().collect()
    }

    pub fn oldest(&self) -> Option<SyncPoint> {
        self.fronts().min()
    }

    /// Gives each task that is complete its verdict, in the order of issue: producers come first.
    /// What it returns may own users' errors, whose code must not run under a lock.
    pub fn retire(&mut self, lanes: &Lanes, failures: &Failures) -> Vec<Issued> {
        let mut graphs = Vec::new();
        while let Some(end) = self.fronts().filter(|&end| lanes.is_complete(end)).min() {
            let Some((_, task)) = self.tasks[end.lane].pop_front() else { break };
            // SAFETY: the task is complete.
            let reports = task.reports.iter().map(|report| unsafe { report.0.read_volatile() });
            task.conclude(Ok(reports), failures);
            // SAFETY: as above.
            unsafe { self.return_reports(&task.reports) };
            graphs.extend(matches!(task.subject, Subject::Graph(_)).then_some(task));
        }
        graphs
    }

    pub fn abandon(&mut self, cause: &Error, failures: &Failures) -> Vec<Issued> {
        let mut all = Vec::new();
        while let Some((_, task)) = self.oldest().and_then(|end| self.tasks[end.lane].pop_front()) {
            task.conclude(Err::<std::iter::Empty<_>, _>(cause), failures);
            all.push(task);
        }
        all
    }
}

impl Issued {
    /// An error in place of the reports is why it cannot be known how it went.
    fn conclude(&self, reports: Result<impl Iterator<Item = Report>, &Error>, failures: &Failures) {
        let IssuedTask { label, reporter, inputs } = match &self.subject {
            Subject::Task(task) => task,
            Subject::Graph(graph) => return graph.conclude(&self.verdict, reports, failures),
        };
        let poisoned = inputs.iter().find_map(|(producer, datum)| {
            let failure = producer.outcome()?.as_ref().err()?;
            Some(Error::poisoned(datum, failure.root_cause().clone()))
        });
        let fault =
            || reports.map_or_else(|it| Some(it.clone()), |it| (*reporter)?.first_fault(it));
        let failure = poisoned.or_else(fault).map(|error| failures.add_of_task(error, label));
        self.verdict.conclude(failure, None);
    }
}
