//! The tasks that have been issued, and how they turn out.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::task::{Poll, Waker};
use std::thread;

use smallvec::SmallVec;

use super::{ReportSlots, Reports, StreamPool, Streams, SyncPoint};
use crate::backend::cuda::codegen::{Report, Reporter};
use crate::data::Naming;
use crate::error::{Error, ErrorKind, Result, TaskLabel};
use crate::executor::Failures;
use crate::sync::Mutex;
use crate::task;

/// The next task's serial number. It starts at random, so that no old word of memory passes for a stamp.
static SERIAL: LazyLock<AtomicU64> =
    LazyLock::new(|| (RandomState::new().hash_one(()) >> 3 | 1 << 61).into());

/// The engine, as far as this layer knows it.
pub(crate) trait HasStreams: Send + Sync + 'static {
    fn streams(&self) -> &StreamPool;
}

/// The outcome of a task, which is in once the host has seen its stream pass it. The layer that
/// issues the task names the engine's type, and all others erase it.
pub(crate) struct Completion<E: ?Sized = dyn HasStreams> {
    /// The stamp that the task leaves beside its outputs if it fails; see `prelude/task.cuh`.
    pub serial: u64,
    /// Whether the task is one of the flow's own copies, which leave partial poison.
    is_copy: AtomicBool,
    /// Whether the task has turned out, when it was issued, to have no way of failing on the GPU.
    cannot_fail: AtomicBool,
    /// Set when the task is issued.
    end: OnceLock<SyncPoint>,
    outcome: OnceLock<Result<()>>,
    /// For a graph: each task that has failed, with its error.
    details: OnceLock<Vec<(usize, Error)>>,
    waker: Mutex<Option<Waker>>,
    pub engine: E,
}

impl<E: Clone> Completion<E> {
    pub fn new(engine: &E) -> Arc<Self> {
        Arc::new(Self {
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            is_copy: AtomicBool::new(false),
            cannot_fail: AtomicBool::new(false),
            end: OnceLock::new(),
            outcome: OnceLock::new(),
            details: OnceLock::new(),
            waker: Mutex::default(),
            engine: engine.clone(),
        })
    }
}

impl<E: HasStreams + ?Sized> Completion<E> {
    pub fn outcome(&self) -> Option<&Result<()>> {
        self.outcome.get()
    }

    /// The first cause of the task's failure, if it is known to have failed.
    pub fn root_cause(&self) -> Option<Error> {
        Some(self.outcome()?.as_ref().err()?.root_cause().clone())
    }

    /// Whether the task's output has contents even if an input has failed.
    pub fn leaves_contents(&self) -> bool {
        let is_own_failure =
            |it: &Result<()>| it.as_ref().is_err_and(|it| it.kind() != ErrorKind::Poisoned);
        self.is_copy.load(Ordering::Relaxed) && !self.outcome().is_some_and(is_own_failure)
    }

    /// The stamp that the task leaves if it fails. If there is none, later kernels need not look.
    pub fn failure_stamp(&self) -> Option<u64> {
        (!self.cannot_fail.load(Ordering::Relaxed)).then_some(self.serial)
    }

    pub fn rule_out_failure(&self) {
        self.cannot_fail.store(true, Ordering::Relaxed);
    }

    pub fn mark_as_copy(&self) {
        self.is_copy.store(true, Ordering::Relaxed);
    }

    pub fn set_end(&self, end: SyncPoint) {
        self.end.get_or_init(|| end);
    }

    pub fn conclude(&self, failure: Option<Error>, details: Option<Vec<(usize, Error)>>) {
        details.map(|details| self.details.set(details));
        self.outcome.get_or_init(|| failure.map_or(Ok(()), Err));
    }
}

impl<E: HasStreams + ?Sized> task::Completion for Completion<E> {
    fn failures(&self, task: usize) -> Vec<(usize, Error)> {
        let own = self.outcome().and_then(|outcome| Some((task, outcome.clone().err()?)));
        self.details.get().cloned().unwrap_or_else(|| Vec::from_iter(own))
    }

    fn is_done(&self) -> bool {
        let pending = self.end.get().filter(|_| self.outcome().is_none());
        pending.is_none_or(|&end| self.engine.streams().is_complete(end).unwrap_or(true))
    }

    fn wait(&self) -> Result<()> {
        if let (Some(&end), None) = (self.end.get(), self.outcome()) {
            // If this fails, so has the task.
            _ = self.engine.streams().wait(end);
        }
        self.outcome().cloned().unwrap_or(Ok(()))
    }

    /// The driver can only be waited for by blocking, so a new thread does that, and then wakes.
    fn poll(self: Arc<Self>, waker: &Waker) -> Poll<()> {
        let is_watched = self.waker.lock().replace(waker.clone()).is_some();
        if self.is_done() {
            // The completion may be dropped under a lock, where the waker's own code must not run.
            let _waker = self.waker.lock().take();
            return Poll::Ready(());
        }
        let this = Arc::clone(&self);
        let watch = move || {
            if let Some(&end) = this.end.get() {
                // If this fails, so has the task.
                _ = this.engine.streams().observe(end, |event| event.sleep().map(|()| true));
            }
            let waker = this.waker.lock().take();
            // Otherwise this thread could keep the GPUs' memory after the woken one has dropped its flow.
            drop(this);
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
    pub completion: Arc<Completion>,
    pub reports: ReportSlots,
    pub work: Work,
}

pub(crate) enum Work {
    Task(IssuedTask),
    Group(Box<dyn TaskGroup>),
}

pub(crate) struct IssuedTask {
    pub label: TaskLabel,
    /// `None` unless the task is a kernel.
    pub reporter: Option<Reporter>,
    /// The producers whose outcomes were not yet known, each with the datum that it wrote.
    pub inputs: SmallVec<[(Arc<Completion>, Naming); 2]>,
}

/// The faults that have been reported, or else the error itself, such as why they cannot be known.
pub(crate) type Faults<'a> = Result<Vec<Report>, &'a Error>;

/// Tasks that are issued as one, as those of a CUDA graph are.
pub(crate) trait TaskGroup: Send {
    fn first_label(&self) -> Option<&TaskLabel>;

    /// Works out how each task has turned out, and concludes the group's `completion`.
    fn conclude(&self, completion: &Completion, faults: Faults<'_>, failures: &Failures);
}

pub(crate) struct InFlight {
    /// For each stream its tasks and their ends, oldest first.
    tasks: Vec<VecDeque<(SyncPoint, Issued)>>,
}

impl InFlight {
    pub(super) fn new(streams: usize) -> Self {
        Self { tasks: (0..streams).map(|_| VecDeque::new()).collect() }
    }

    pub fn add(&mut self, end: SyncPoint, task: Issued) {
        task.completion.set_end(end);
        self.tasks[end.stream].push_back((end, task));
    }

    fn fronts(&self) -> impl Iterator<Item = SyncPoint> {
        self.tasks.iter().filter_map(|tasks| Some(tasks.front()?.0))
    }

    /// Oldest first. A group goes by its first task.
    pub(super) fn labels(&self) -> Vec<TaskLabel> {
        let mut tasks = Vec::from_iter(self.tasks.iter().flatten());
        tasks.sort_by_key(|(end, _)| *end);
        let labels = tasks.iter().filter_map(|(_, task)| match &task.work {
            Work::Task(task) => Some(&task.label),
            Work::Group(group) => group.first_label(),
        });
        labels.cloned().collect()
    }

    pub(super) fn oldest(&self) -> Option<SyncPoint> {
        self.fronts().min()
    }

    /// Concludes each task that is complete, in the order of issue, so that producers come first.
    /// The groups are returned, since they may own users' errors, whose code must not run under a lock.
    pub(super) fn retire(
        &mut self,
        streams: &Streams,
        reports: &mut Reports,
        failures: &Failures,
    ) -> Vec<Issued> {
        let mut groups = Vec::new();
        while let Some(end) = self.fronts().filter(|&end| streams.is_complete(end)).min() {
            let Some((_, task)) = self.tasks[end.stream].pop_front() else { break };
            if let Some(reporter) = task.reporter().filter(|it| it.kernel.log.is_some()) {
                // The user's formatting code runs under the lock, since a task that is seen to be
                // complete must have printed. It cannot submit or wait, and is given only plain values.
                let part = |&slot: &usize| (reports.read(slot), reports.logs.words(slot));
                let parts = Vec::from_iter(task.reports.iter().map(part));
                let failure = reporter.conclude(&parts, &reporter.allowance());
                task.conclude(failure.as_ref().map_or(Ok(Vec::new()), Err), failures);
            } else {
                let faults = task.reports.iter().map(|&slot| reports.read(slot));
                task.conclude(Ok(faults.filter(Report::is_fault).collect()), failures);
            }
            reports.put_back(&task.reports);
            if let Work::Group(_) = task.work {
                groups.push(task);
            }
        }
        groups
    }

    /// Fails all tasks, and returns them to be dropped outside the lock.
    pub(super) fn abandon(&mut self, cause: &Error, failures: &Failures) -> Vec<Issued> {
        let mut all = Vec::new();
        while let Some((_, task)) = self.oldest().and_then(|it| self.tasks[it.stream].pop_front()) {
            task.conclude(Err(cause), failures);
            all.push(task);
        }
        all
    }
}

impl Issued {
    fn reporter(&self) -> Option<Reporter> {
        if let Work::Task(task) = &self.work { task.reporter } else { None }
    }

    fn conclude(&self, faults: Faults<'_>, failures: &Failures) {
        let IssuedTask { label, reporter, inputs } = match &self.work {
            Work::Task(task) => task,
            Work::Group(group) => return group.conclude(&self.completion, faults, failures),
        };
        let mut inputs = inputs.iter();
        let poisoned = inputs.find_map(|(it, name)| Some(Error::poisoned(name, it.root_cause()?)));
        let fault = || faults.map_or_else(|it| Some(it.clone()), |it| (*reporter)?.first_fault(it));
        let failure = poisoned.or_else(fault).map(|error| failures.add_of_task(error, label));
        self.completion.conclude(failure, None);
    }
}
