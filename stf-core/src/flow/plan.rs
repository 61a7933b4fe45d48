//! Plans: stretches of a flow that are recorded once and run many times.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::{Flow, Handle, Runtime};
use crate::data::{Data, Datum, Element, Logical};
use crate::error::{Error, ErrorKind, Result, TaskLabel, bail};
use crate::graph::{Contents, Graph, Recorder, Turns};
use crate::kernel::Integer;
use crate::plan::{BoundGraph, CapturedGraph, PlanExplanation};

/// A recorded sequence of tasks, which a flow can optimise and run many times.
///
/// [`Flow::record`] creates a plan, and [`Flow::run`] runs it.
///
/// ```
/// use stf_core::prelude::*;
///
/// #[kernel]
/// fn double(i: Point, x: ViewMut<u32>) {
///     x[i] *= 2;
/// }
///
/// let flow = Flow::new()?;
/// let (x, y) = (flow.data(vec![1, 2]), flow.data(vec![10, 20]));
/// let plan = flow.record(|| flow.parallel_for(x.shape(), double(x.rw())))?;
/// flow.run(&plan.repeat(3)?)?;
/// flow.run(&plan.with(&x, &y)?)?; // the same task on other data
/// assert_eq!(flow.wait(&x)?, [8, 16]);
/// assert_eq!(flow.wait(&y)?, [20, 40]);
/// # Ok::<(), stf_core::Error>(())
/// ```
///
/// A plan keeps its data alive, and clones are cheap. Runs of one plan, and of the plans that
/// [`with`](Self::with) makes from it, go one after another. In a cluster, such runs are ordered
/// only by their data. The same holds for the copies of a plan inside other plans and loops.
#[derive(Clone)]
#[must_use = "a plan does nothing until it is given to `Flow::run`"]
pub struct Plan {
    pub(super) bound: BoundGraph,
    runtime: Arc<Runtime>,
}

impl Plan {
    /// Names the plan in errors, graphs and timelines.
    pub fn named(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.bound.name = name.into();
        self
    }

    /// Returns a plan that uses `other` wherever this plan uses `recorded`.
    ///
    /// The two arrays must have the same shape and layout. Regions that lie inside `recorded`
    /// become the same regions of `other`, unless they have been rebound themselves.
    ///
    /// A region cannot be rebound away from data that it overlaps, if the plan writes either. Two of
    /// the plan's data can become one, or come to overlap, only if it just reads them; that is checked
    /// when the plan is run or repeated.
    ///
    /// Nothing is worked out again, and a CUDA graph is updated in place.
    pub fn with<T: Element, const N: usize>(
        &self,
        recorded: &Data<T, N>,
        other: &Data<T, N>,
    ) -> Result<Self> {
        let (old, new) = (recorded.owner().datum(), other.owner().datum());
        if old.layout() != new.layout() {
            bail!(Shape, "{new} is {}, but {old} was {}", new.layout(), old.layout());
        }
        if old.id.flow != new.id.flow {
            bail!(Unavailable, "{new} belongs to another flow than the plan");
        }
        if old.axes() != new.axes() {
            let (ours, theirs) = (old.axes(), new.axes());
            bail!(Shape, "{new} has extents {theirs:?}, but {old} had {ours:?}");
        }
        Ok(Self { bound: self.bound.with(old, new)?, runtime: Arc::clone(&self.runtime) })
    }

    /// Returns a plan that uses `value` wherever this plan uses the scalar `recorded`, which it
    /// must only read.
    pub fn with_value<T: Element>(&self, recorded: &Data<T, 0>, value: T) -> Result<Self> {
        let old = recorded.owner().datum();
        if self.bound.graph().writes(old) {
            bail!(Usage, "the plan writes {old}, so it takes data in its place, not a value");
        }
        let new = Datum::owning([], vec![value]);
        new.name_after(old, "");
        self.with(recorded, &Data::new(self.runtime.adopt(new, Contents::Written)))
    }

    /// Returns a plan that runs this plan `count` times.
    ///
    /// A failure ends the loop, and poisons all the data that the loop writes.
    #[track_caller]
    pub fn repeat(&self, count: u64) -> Result<Self> {
        let mut graph = CapturedGraph::default();
        // They can be rebound even if no task is left.
        self.bound.data().iter().for_each(|datum| _ = graph.slot(datum));
        let has_tasks = count > 0 && self.bound.graph().tasks > 0;
        self.looped(graph, has_tasks.then_some(Turns::Count(count)))
    }

    /// Returns a plan that runs this plan while the scalar `condition` is not 0.
    ///
    /// This plan must write `condition`. The loop tests it before each iteration, so it needs a
    /// value before the first iteration, and must be set again before the loop is run again.
    #[track_caller]
    pub fn repeat_while<T: Integer>(&self, condition: &Data<T, 0>) -> Result<Self> {
        let (condition, mut graph) = (condition.owner().datum(), CapturedGraph::default());
        if !self.bound.accesses().iter().any(|it| it.datum == condition && it.mode.writes()) {
            bail!(
                Usage,
                "the plan does not write {condition} with `write()` or `rw()`, so a loop on it could not end"
            );
        }
        let turns = Turns::While { slot: graph.slot(condition), bytes: size_of::<T>() as u8 };
        self.looped(graph, Some(turns))
    }

    /// Returns the graph of the plan's tasks, without the edges that other edges imply.
    pub fn graph(&self) -> Graph {
        let mut recorder = Recorder::default();
        self.bound.graph().describe(&mut recorder, None, self.bound.data());
        recorder.graph.set_groups(0, &self.bound.groups(&self.runtime.target));
        recorder.graph.reduced()
    }

    /// Reports what the optimiser does with the plan.
    ///
    /// The report says which tasks run together, what becomes of temporary arrays, and why other
    /// tasks stay apart. Nothing runs.
    pub fn explain(&self) -> PlanExplanation {
        self.bound.explain(&self.runtime.target)
    }

    /// A plan of `graph`, to which this one is added as a loop if that has any `turns`.
    #[track_caller]
    fn looped(&self, mut graph: CapturedGraph, turns: Option<Turns>) -> Result<Self> {
        if turns.is_some() {
            self.bound.check_overlaps()?;
            self.runtime.with_tracker(|tracker| tracker.check_handles(&self.bound.accesses()))?;
            self.bound.append_to(&mut graph, TaskLabel::here("loop"), turns)?;
        }
        let plan = Self { bound: self.runtime.new_plan(graph), runtime: Arc::clone(&self.runtime) };
        Ok(plan.named(self.bound.name.clone()))
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks = self.bound.graph().tasks;
        f.debug_struct("Plan").field("name", &self.bound.name).field("tasks", &tasks).finish()
    }
}

impl Flow {
    /// Records the tasks that this thread submits in `body` as a [`Plan`], and runs none of them.
    ///
    /// Waiting for a value in `body` is an error. The values that `body` and its host tasks return
    /// are dropped, but a task that returns an `Err` fails that run of the plan.
    ///
    /// ```
    /// # use stf_core::prelude::*;
    /// # let flow = Flow::new()?;
    /// let (total, step) = (flow.value(0), flow.value(1));
    /// let add = flow.record(|| flow.task((total.rw(), &step), |(total, step)| *total += step))?;
    /// flow.run(&add.repeat(3)?)?;
    /// flow.run(&add.with_value(&step, 10)?)?;
    /// assert_eq!(flow.wait(&total)?, 13);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    #[track_caller]
    pub fn record<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<Plan> {
        self.record_returning(body).map(|(plan, _)| plan)
    }

    /// Records a plan as [`record`](Self::record) does, and also returns the value of `body`, such
    /// as data that it has created for its results.
    #[track_caller]
    pub fn record_returning<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<(Plan, R)> {
        let recording = self.runtime.begin_recording()?;
        let value = body()?;
        Ok((Plan { bound: recording.finish()?, runtime: Arc::clone(&self.runtime) }, value))
    }

    /// Submits the tasks of `plan`.
    ///
    /// They start once all earlier tasks that conflict with any of them have finished. The handle
    /// gives their first failure.
    #[track_caller]
    pub fn run(&self, plan: &Plan) -> Result<Handle> {
        let label = TaskLabel::here(plan.bound.name.clone());
        let named = |error: Error| error.in_task(&label);
        if !Arc::ptr_eq(&self.runtime, &plan.runtime) {
            return Err(named(Error::new(ErrorKind::Usage, "the plan belongs to another flow")));
        }
        self.restart_dropped_queues(plan).map_err(named)?;
        let handle = self.runtime.submit_plan(&plan.bound, &label).map_err(named)?;
        self.note_deferred_tasks(plan);
        Ok(handle)
    }

    /// Groups the tasks that this thread submits in `body` under one `name` in graphs. Sections can
    /// nest.
    #[track_caller]
    pub fn section<R>(&self, name: impl Into<Cow<'static, str>>, body: impl FnOnce() -> R) -> R {
        struct Closing<'a>(&'a Runtime);

        impl Drop for Closing<'_> {
            fn drop(&mut self) {
                self.0.close_section();
            }
        }

        self.runtime.open_section(TaskLabel::here(name));
        let _closing = Closing(&self.runtime);
        body()
    }
}
