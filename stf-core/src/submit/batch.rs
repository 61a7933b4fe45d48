//! A sink for stf's own tests: it captures all that a program submits, and runs that as a plan when
//! the program next waits. So every test of tasks also tests plans.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use super::handle::{Indirect, Submitted, poll_node};
use super::{Runtime, Sink, Submission};
use crate::data::Access;
use crate::error::{Result, TaskLabel};
use crate::executor::SharedNode;
use crate::plan::{CapturedGraph, RunLog};
use crate::sync::Mutex;
use crate::task::{RankConstraint, ValueSlot};
use crate::unwind;

const MOST_TASKS: usize = 1000;

/// The end of a batch's run, and its log; set when the batch is flushed.
type Started = Arc<OnceLock<(SharedNode, Arc<RunLog>)>>;

#[derive(Default)]
pub(crate) struct Batch(Mutex<(CapturedGraph, Started)>);

impl Sink {
    pub fn batch() -> Self {
        Self::Batch(Box::default())
    }
}

impl Batch {
    pub(super) fn add(
        &self,
        runtime: &Arc<Runtime>,
        mut submission: Submission<'_, '_>,
        accesses: &[Access],
    ) -> Result<Submitted> {
        if matches!(&submission, Submission::Task(task) if task.ranks == RankConstraint::All) {
            self.flush(runtime);
            return runtime.execute(runtime.lock_with_room(), submission, accesses);
        }
        let mut pending = self.0.lock();
        let (graph, started) = &mut *pending;
        let first = graph.tasks;
        runtime.with_tracker(|tracker| tracker.check(accesses))?;
        submission.add_to(graph, accesses, true)?;
        let last_gpu = |datum| Some((datum, graph.last_gpu(graph.find(datum)?)));
        runtime.with_tracker(|tracker| {
            tracker.promise(accesses);
            tracker.note_gpus(accesses.iter().filter_map(|it| last_gpu(it.datum)));
        });
        let (tasks, started) = (first..graph.tasks, Arc::clone(started));
        drop(pending);
        if tasks.end >= MOST_TASKS {
            self.flush(runtime);
        }
        let value = if let Submission::Task(task) = submission { task.value() } else { None };
        Ok(Submitted::indirect(Ticket { runtime: Arc::clone(runtime), started, tasks, value }))
    }

    pub(super) fn flush(&self, runtime: &Arc<Runtime>) {
        let mut pending = self.0.lock();
        let (graph, started) = std::mem::take(&mut *pending);
        if !graph.is_empty() || Arc::strong_count(&started) > 1 {
            let (plan, label) = (runtime.new_plan(graph), TaskLabel::here("plan"));
            plan.instance(&runtime.target);
            let state = runtime.lock_with_room();
            let run = runtime.execute_plan(state, &plan, &label, &plan.accesses(), true);
            _ = started.set(run.into_run());
            // If the run has ended already, this drops the tasks' values, as its end would have.
            if let Err(error) = unwind::try_drop(plan) {
                runtime.pool.failures.add(error.in_task(&label));
            }
        }
    }
}

/// What the handle of a batched submission holds.
struct Ticket {
    runtime: Arc<Runtime>,
    started: Started,
    tasks: Range<usize>,
    value: Option<ValueSlot>,
}

impl Ticket {
    fn start(&self) -> &(SharedNode, Arc<RunLog>) {
        self.runtime.flush();
        self.started.get().expect("the batch has been flushed")
    }
}

impl Indirect for Ticket {
    fn is_finished(&self) -> bool {
        let (end, log) = self.start();
        end.is_finished() && log.is_done()
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let (end, log) = self.start();
        ready!(poll_node(end, context.waker()));
        log.poll(context.waker())
    }

    fn wait(self: Box<Self>) -> Result<Option<ValueSlot>> {
        let (end, log) = self.start();
        end.pool.wait(end);
        match log.outcome(&self.tasks) {
            Err(error) if self.value.is_some() => error.unless_returned(),
            outcome => outcome,
        }
        .map(|()| self.value)
    }
}
