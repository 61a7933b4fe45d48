//! The stage of a group: a sweep, after which each member ends as a task of its own.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::captured::resolve;
use super::recycling::free;
use super::stages::{Stage, StageTable, Work};
use super::strips::{Sweep, SweepRun};
use crate::data::Access;
use crate::error::{Error, Result};
use crate::executor::{Stages, Workers, prepare};
use crate::timeline::Activity;

pub(super) struct GroupStage {
    pub sweep: Sweep,
    /// The stages by which its members run one after another, with memory for their temporaries.
    pub members: Range<usize>,
    /// The slots that a sweep needs no memory for. They are not among the stage's uses.
    pub in_buffers: Vec<u32>,
    /// If one sweep makes several turns of a loop, the stage that counts those.
    pub tail: Option<usize>,
}

impl StageTable {
    /// # Safety
    ///
    /// It is the turn of the `stage`, whose work is the `group`.
    pub(super) unsafe fn run_group(
        &self,
        stage: &Stage,
        group: &GroupStage,
        workers: &Workers<'_>,
    ) {
        let data = &self.current().data;
        let tail = group.tail.map(|at| &self.stages[at]);
        let turns = if let Some(Stage { work: Work::Tail(it), .. }) = tail {
            it.turns_of_pass() as usize
        } else {
            1
        };
        let has_failed = || tail.is_some_and(|tail| self.failure_in(tail, workers).is_some());
        // SAFETY: the caller's contract. The members end, or run, in their order and one at a time.
        unsafe {
            // One that was made with contents still has their memory.
            group.in_buffers.iter().for_each(|&slot| drop(free(&data[slot as usize])));
            let started = Instant::now();
            // With a poisoned input, or no memory, only the members alone can tell which of them fail.
            let is_ready = prepare(&resolve(&stage.uses, data), workers).is_ok();
            let swept = is_ready
                .then(|| group.sweep.run(turns, data, &self.sweep_memory, workers))
                .flatten();
            let mut steps = 0..;
            let time = started.elapsed();
            for _ in (0..turns).take_while(|_| !has_failed()) {
                for at in group.members.clone() {
                    match (&self.stages[at].work, &swept) {
                        (Work::Host(..), Some(swept)) if !self.sources[at].moves_memory => {
                            self.end_member(at, (swept, steps.next().unwrap_or(0)), time, workers);
                        }
                        (Work::Host(..), _) | (_, None) => _ = self.run(at, workers),
                        _ => {}
                    }
                }
            }
            swept.into_iter().for_each(|it| it.recycle(&self.sweep_memory));
        }
    }

    /// Gives a kernel that has run in a sweep of that `time` the outcome that it would have had alone.
    ///
    /// # Safety
    ///
    /// The earlier members have ended.
    unsafe fn end_member(
        &self,
        at: usize,
        (swept, step): (&SweepRun<'_>, usize),
        time: Duration,
        workers: &Workers<'_>,
    ) {
        let stage = &self.stages[at];
        self.attempt(stage, workers, |accesses| {
            if workers.failures().any() {
                pass_on_poison(accesses)?;
            }
            // SAFETY: the caller's contract, and no input is poisoned.
            unsafe { swept.commit(step) }
        });
        if let Some(journal) = workers.journal() {
            let activity =
                Activity { name: self.sources[at].label.name.clone(), role: self.role(stage) };
            journal.count(&activity, time.mul_f64(swept.share_of_time(step)));
        }
    }
}

/// Fails if an input is poisoned. Otherwise the outputs have been written, and are no longer so.
fn pass_on_poison(accesses: &[Access]) -> Result<()> {
    for Access { datum, .. } in accesses.iter().filter(|it| it.mode.reads()) {
        datum.poison().map_or(Ok(()), |root| Err(Error::poisoned(datum, root)))?;
    }
    accesses.iter().filter(|it| !it.mode.reads()).for_each(|it| it.datum.set_poison(None));
    Ok(())
}
