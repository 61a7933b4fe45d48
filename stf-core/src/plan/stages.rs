//! What each stage of a plan does.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::RunLog;
use super::captured::resolve;
use crate::backend::Backend;
use crate::data::{Access, Datum, Mode};
use crate::error::{Error, Result, TaskLabel};
use crate::executor::{LOOKAHEAD, Preparation, Stages, Workers, fail, prepare};
use crate::graph::{Name, Turns, Uses};
use crate::sync::{prefetch_to_read, prefetch_to_write};
use crate::task::{DeviceTask, HostFn, Issue, Origin};
use crate::timeline::{Activity, Position, Role};
use crate::unwind;

/// How far the host issues a counted loop ahead of the GPUs before it looks for a failure.
const TURNS_BETWEEN_LOOKS: u64 = 64;

pub(super) enum Work {
    Host(HostFn, Preparation),
    Device(Arc<dyn DeviceTask>),
    Head(Box<LoopEnd>),
    Tail(Box<LoopEnd>),
    Start,
    End,
}

pub(super) struct LoopEnd {
    turns: Turns,
    other_end: usize,
    /// The tail counts the turns.
    done: AtomicU64,
}

impl LoopEnd {
    pub fn new(turns: Turns, other_end: u32) -> Box<Self> {
        Box::new(Self { turns, other_end: other_end as usize, done: AtomicU64::new(0) })
    }
}

/// One cache line, since a large plan runs as fast as it can be read.
#[repr(align(64))]
pub(super) struct Stage {
    pub work: Work,
    pub uses: Uses,
}

const _: () = assert!(size_of::<Stage>() == 64);

/// What only failures and timelines need of a stage.
pub(super) struct Source {
    pub label: TaskLabel,
    pub origin: Origin,
    /// A dry run makes swaps, since they decide where the data is.
    pub is_swap: bool,
    /// For joined tasks, only those of the first item.
    pub tasks: Range<usize>,
    pub joined: Option<Box<Joined>>,
}

impl Source {
    /// Whether the run's handle reports the stage's failure.
    fn is_logged(&self) -> bool {
        matches!(self.origin, Origin::User | Origin::Coherence)
    }
}

/// The tasks that a back end has joined into one stage.
pub(super) struct Joined {
    /// That of their plan.
    pub name: Name,
    pub tasks: Vec<usize>,
}

pub(crate) struct Run {
    /// By slot.
    pub data: Arc<[Arc<Datum>]>,
    pub log: Arc<RunLog>,
    /// Whether it is the first to write some datum.
    pub allocates: bool,
    /// The position of its first task in the flow's graph.
    pub position: Option<u32>,
    /// For `TaskLabel::shifted`.
    pub serial_shift: u32,
}

impl Run {
    pub fn new(data: Arc<[Arc<Datum>]>, allocates: bool) -> Self {
        Self { data, log: Arc::default(), allocates, position: None, serial_shift: 0 }
    }
}

/// A stage that a dry run has been through.
pub(crate) struct Estimated<'a> {
    /// More than one if they have been joined.
    pub tasks: Vec<usize>,
    pub accesses: &'a [Access<'a>],
}

pub(super) struct StageTable {
    stages: Box<[Stage]>,
    sources: Box<[Source]>,
    gpus: Option<Arc<dyn Backend>>,
    /// Set before the first stage, and cleared by the last.
    run: UnsafeCell<Option<Run>>,
}

// SAFETY: the executable graph orders the two writes of `run` before and after all its reads.
unsafe impl Sync for StageTable {}

impl StageTable {
    pub fn new(stages: Vec<Stage>, sources: Vec<Source>, gpus: Option<Arc<dyn Backend>>) -> Self {
        Self { stages: stages.into(), sources: sources.into(), gpus, run: UnsafeCell::new(None) }
    }

    fn source(&self, stage: &Stage) -> &Source {
        &self.sources[self.stages.element_offset(stage).expect("it is one of these")]
    }

    /// # Safety
    ///
    /// No other run is under way.
    pub unsafe fn begin(&self, run: Run) {
        // SAFETY: the caller's contract.
        unsafe { *self.run.get() = Some(run) };
    }

    #[inline]
    fn current(&self) -> &Run {
        // SAFETY: stages are looked at only during a run.
        unsafe { &*self.run.get() }.as_ref().expect("a run has begun")
    }

    fn role(&self, stage: &Stage) -> Role {
        let Source { tasks, origin, .. } = self.source(stage);
        let position = self.current().position.map(|first| Position(first + tasks.start as u32));
        if *origin == Origin::Runtime { Role::Runtime } else { Role::Task(position) }
    }

    /// Runs `work` as a task: it cannot unwind, and its failure poisons what the stage writes.
    #[inline]
    fn attempt<R>(
        &self,
        stage: &Stage,
        workers: &Workers<'_>,
        work: impl FnOnce(&[Access]) -> Result<R>,
    ) -> Option<R> {
        let run = self.current();
        let accesses = resolve(&stage.uses, &run.data);
        unwind::catch(|| work(&accesses.0))
            .map_err(|error| self.fail(stage, &accesses.0, workers, error))
            .ok()
    }

    #[cold]
    fn fail(&self, stage: &Stage, accesses: &[Access], workers: &Workers<'_>, error: Error) {
        let (source, Run { log, serial_shift, .. }) = (self.source(stage), self.current());
        // SAFETY: only a stage whose turn it is makes an attempt.
        let error = unsafe { fail(accesses, &source.label.shifted(*serial_shift), error, workers) };
        if let Some(joined) = &source.joined {
            let skipped = Error::poisoned("its GPU graph", error.root_cause().clone());
            joined.tasks[1..].iter().for_each(|&task| log.add(task, skipped.clone()));
        }
        if source.is_logged() {
            log.add(source.tasks.start, error);
        }
    }

    /// # Safety
    ///
    /// It is the stage's turn.
    unsafe fn issue(&self, stage: &Stage, body: &dyn DeviceTask, workers: &Workers<'_>) {
        let gpus = self.gpus.as_ref().expect("only a flow with GPUs captures tasks for them");
        let (source, &Run { ref log, serial_shift, .. }) = (self.source(stage), self.current());
        let (label, role) = (&*source.label.shifted(serial_shift), self.role(stage));
        let completion = gpus.new_completion();
        // SAFETY: the caller's contract, and the data is like that which was captured.
        let issued = self.attempt(stage, workers, |accesses| unsafe {
            body.issue(Issue { label, role, accesses, completion: &completion, serial_shift })
        });
        if issued.is_some() && source.is_logged() {
            log.expect(source.tasks.start, completion);
        }
    }

    /// Whether a loop that has `done` that many turns makes another.
    ///
    /// # Safety
    ///
    /// It is the turn of the loop's head or tail.
    unsafe fn goes_on(
        &self,
        stage: &Stage,
        workers: &Workers<'_>,
        turns: Turns,
        done: u64,
    ) -> bool {
        let Run { data, log, .. } = self.current();
        let is_due = |count| done == count || done.is_multiple_of(TURNS_BETWEEN_LOOKS);
        if self.gpus.is_some() && !matches!(turns, Turns::Count(count) if !is_due(count)) {
            log.settle(&self.source(stage).tasks);
        }
        let may_have_failed = done > 0 && (self.gpus.is_some() || workers.failures().any());
        if may_have_failed && let Some(error) = log.errors(&self.source(stage).tasks).first() {
            // The turns that are left out would have written all this.
            for written in stage.uses.iter().filter(|it| it.mode.writes()) {
                data[written.slot as usize].set_poison(Some(error.root_cause().clone()));
            }
            log.settle(&self.source(stage).tasks);
            return false;
        }
        let condition = match turns {
            Turns::Count(count) => return done < count,
            Turns::While { slot, .. } => &*data[slot as usize],
        };
        // SAFETY: it is the loop's turn, and no task inside it is running.
        let test = |accesses: &[Access]| unsafe {
            prepare(&[Access { datum: condition, mode: Mode::Read }], workers)?;
            let holds = condition.as_bytes().iter().any(|&byte| byte != 0);
            if !holds && done == 0 {
                pass_over(accesses, workers)?;
            }
            Ok(holds)
        };
        self.attempt(stage, workers, test).unwrap_or(false)
    }

    /// # Safety
    ///
    /// A run has begun, and the flow is a dry run.
    pub unsafe fn estimate(&self, workers: &Workers<'_>, mut note: impl FnMut(Estimated<'_>)) {
        let data = &self.current().data;
        for stage in &self.stages {
            let bring = |Access { datum, mode }: &Access| {
                // SAFETY: stages go one at a time, and nothing touches the memory.
                unsafe { datum.bring_home(*mode).map(|()| datum.pretend_to_allocate()) }
            };
            match stage.work {
                Work::Host(ref body, _) if self.source(stage).is_swap => {
                    // SAFETY: as above.
                    _ = self.attempt(stage, workers, |all| unsafe { body.call(workers, all) })
                }
                Work::Host(..) => {
                    _ = self.attempt(stage, workers, |all| all.iter().try_for_each(bring))
                }
                // SAFETY: as above.
                Work::Device(ref body) => unsafe { self.issue(stage, &**body, workers) },
                Work::Head(ref end) | Work::Tail(ref end) => {
                    let Turns::While { slot, .. } = end.turns else { continue };
                    let access = Access { datum: &data[slot as usize], mode: Mode::Read };
                    self.attempt(stage, workers, |_| bring(&access));
                }
                _ => continue,
            }
            let Source { tasks, joined, .. } = self.source(stage);
            let tasks = match (joined, &stage.work) {
                (Some(joined), _) => joined.tasks.clone(),
                (_, Work::Tail(_)) => Vec::from_iter(tasks.clone().last()),
                _ => Vec::from_iter(tasks.clone().next()),
            };
            note(Estimated { tasks, accesses: &resolve(&stage.uses, data).0 });
        }
    }
}

/// For a loop that makes no turn. Later tasks were accepted on the grounds that it writes its data,
/// so an array that is still unwritten is marked, and they fail when they read it. A part of an array
/// becomes zeros instead, since its mark would spread to the other parts.
///
/// # Safety
///
/// It is the loop's turn.
unsafe fn pass_over(accesses: &[Access], workers: &Workers<'_>) -> Result<()> {
    // SAFETY: the caller's contract.
    let is_left = |it: &&Access| it.mode == Mode::MayWrite && unsafe { it.datum.is_unwritten() };
    for Access { datum, .. } in accesses.iter().filter(is_left) {
        if datum.is_part() {
            // SAFETY: the caller's contract.
            unsafe { datum.allocate() }?;
        } else {
            workers.failures().expect_poison();
            datum.set_poison(Some(Error::left_unwritten(datum)));
        }
    }
    Ok(())
}

impl Stages for StageTable {
    unsafe fn run(&self, at: usize, workers: &Workers<'_>) -> usize {
        prefetch_to_read(self.stages.as_ptr().wrapping_add(at + LOOKAHEAD).cast());
        if let Some(Stage { work: Work::Host(body, _), .. }) = self.stages.get(at + LOOKAHEAD / 2) {
            prefetch_to_write(body.address());
            prefetch_to_read(body.address().wrapping_add(64));
        }
        let stage = &self.stages[at];
        // SAFETY: it is the stage's turn, and the last stage is alone.
        unsafe {
            match &stage.work {
                Work::Host(body, preparation) => {
                    let prepares = match preparation {
                        Preparation::Rarely => {
                            (self.current().allocates
                                && stage.uses.iter().any(|it| !it.mode.reads()))
                                || self.gpus.is_some()
                                || workers.is_checking()
                                || workers.failures().any()
                        }
                        preparation => *preparation == Preparation::Always,
                    };
                    self.attempt(stage, workers, |accesses| {
                        if prepares {
                            prepare(accesses, workers)?;
                        }
                        body.call(workers, accesses)
                    });
                }
                Work::Device(body) => self.issue(stage, &**body, workers),
                Work::Head(head) if !self.goes_on(stage, workers, head.turns, 0) => {
                    return head.other_end;
                }
                Work::Tail(tail) => {
                    let &LoopEnd { turns, other_end: head, ref done } = &**tail;
                    let count = done.load(Relaxed) + 1;
                    let goes_on = self.goes_on(stage, workers, turns, count);
                    done.store(if goes_on { count } else { 0 }, Relaxed);
                    return if goes_on { head } else { at };
                }
                Work::Head(_) | Work::Start => {}
                Work::End => *self.run.get() = None,
            }
        }
        at
    }

    fn is_home(&self, at: usize) -> bool {
        let accesses = resolve(&self.stages[at].uses, &self.current().data);
        accesses.0.iter().all(|access| access.datum.is_home(access.mode))
    }

    unsafe fn prefetch(&self, at: usize) {
        let accesses = resolve(&self.stages[at].uses, &self.current().data);
        // SAFETY: the caller's contract.
        _ = accesses.0.iter().try_for_each(|it| unsafe { it.datum.bring_home(it.mode) });
    }

    fn activity(&self, at: usize) -> Option<Activity> {
        let stage = &self.stages[at];
        let role = match &stage.work {
            Work::Host(..) => self.role(stage),
            Work::Device(_) => Role::Runtime,
            _ => return None,
        };
        let Source { label, joined, .. } = &self.sources[at];
        let name = joined.as_ref().map_or(&label.name, |joined| &joined.name);
        Some(Activity { name: name.clone(), role })
    }

    fn label(&self, at: usize) -> &TaskLabel {
        &self.sources[at].label
    }
}
