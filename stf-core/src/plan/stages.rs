//! What each stage of a plan does.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::RunLog;
use super::captured::resolve;
use super::group_stage::GroupStage;
use super::recycling::{LifetimeStart, Recycler, Temporary};
use crate::backend::{Backend, Fused};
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
    Group(Box<GroupStage>),
    /// Gives memory to the temporaries that the next stage is the first to write.
    LifetimeStarts(Box<[LifetimeStart]>),
    /// Notes that the stage before has used these, and frees those that no other will.
    EndOfUse(Box<[Arc<Temporary>]>),
    Head(Box<LoopEnd>),
    Tail(Box<LoopEnd>),
    Start,
    End,
}

pub(super) struct LoopEnd {
    pub turns: Turns,
    /// How many turns one pass through the body makes.
    stride: u64,
    other_end: usize,
    /// The tail counts the turns.
    done: AtomicU64,
}

impl LoopEnd {
    /// For a tail, how many turns the pass that is under way makes.
    pub fn turns_of_pass(&self) -> u64 {
        match self.turns {
            Turns::Count(count) => self.stride.min(count - self.done.load(Relaxed)),
            Turns::While { .. } => 1,
        }
    }

    pub fn new(turns: Turns, stride: u64, other_end: u32) -> Box<Self> {
        Box::new(Self { turns, stride, other_end: other_end as usize, done: AtomicU64::new(0) })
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
    /// Whether it is a swap or the task of an alias. Those decide where the data is, so a dry run makes them too.
    pub moves_memory: bool,
    /// For joined tasks, only those of the first item.
    pub tasks: Range<usize>,
    pub joined: Option<Box<Joined>>,
}

impl Source {
    /// Whether the run's handle reports the stage's failure.
    fn is_logged(&self) -> bool {
        matches!(self.origin, Origin::User | Origin::Coherence | Origin::Slab(_))
    }
}

/// The tasks that a back end has joined into one stage.
pub(super) struct Joined {
    /// That of their plan.
    pub name: Name,
    pub tasks: Vec<usize>,
    pub fused: Vec<Fused>,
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

pub(super) struct StageTable {
    pub stages: Box<[Stage]>,
    pub sources: Box<[Source]>,
    /// What the groups have used for their strip buffers.
    pub sweep_memory: Recycler,
    gpus: Option<Arc<dyn Backend>>,
    /// Set before the first stage, and cleared by the last.
    run: UnsafeCell<Option<Run>>,
}

// SAFETY: the executable graph orders the two writes of `run` before and after all its reads.
unsafe impl Sync for StageTable {}

impl StageTable {
    pub fn new(stages: Vec<Stage>, sources: Vec<Source>, gpus: Option<Arc<dyn Backend>>) -> Self {
        let (sweep_memory, run) = Default::default();
        Self { stages: stages.into(), sources: sources.into(), sweep_memory, gpus, run }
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
    pub fn current(&self) -> &Run {
        // SAFETY: stages are looked at only during a run.
        unsafe { &*self.run.get() }.as_ref().expect("a run has begun")
    }

    pub fn role(&self, stage: &Stage) -> Role {
        let Source { tasks, origin, .. } = self.source(stage);
        let position = self.current().position.map(|first| Position(first + tasks.start as u32));
        origin.role(position)
    }

    /// Runs `work` as a task: it cannot unwind, and its failure poisons what the stage writes.
    #[inline]
    pub fn attempt<R>(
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
    pub unsafe fn issue(&self, stage: &Stage, body: &dyn DeviceTask, workers: &Workers<'_>) {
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

    /// The first failure that is known among the tasks of a loop, given its head or its tail.
    pub fn failure_in(&self, end: &Stage, workers: &Workers<'_>) -> Option<Error> {
        let may_have_failed = self.gpus.is_some() || workers.failures().any();
        may_have_failed
            .then(|| self.current().log.errors(&self.source(end).tasks))?
            .into_iter()
            .next()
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
        if done > 0
            && let Some(error) = self.failure_in(stage, workers)
        {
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
                Work::Group(group) => self.run_group(stage, group, workers),
                Work::LifetimeStarts(starts) => {
                    let data = &self.current().data;
                    starts
                        .iter()
                        .for_each(|it| it.begin(&data[it.temporary.slot as usize], workers));
                }
                Work::EndOfUse(temporaries) => {
                    let data = &self.current().data;
                    temporaries.iter().for_each(|it| _ = it.end_use(&data[it.slot as usize]));
                }
                Work::Head(head) if !self.goes_on(stage, workers, head.turns, 0) => {
                    return head.other_end;
                }
                Work::Tail(tail) => {
                    let &LoopEnd { turns, other_end: head, ref done, .. } = &**tail;
                    let count = done.load(Relaxed) + tail.turns_of_pass();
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
            Work::Group(_) => Role::Group,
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
