//! Plans: stretches of a flow that are recorded once and run many times.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use super::rebinding::{BoundData, Relatives, Table};
use super::{Flow, Handle, Runtime};
use crate::data::{Access, Data, Datum, DatumRef, Element, Logical, Owner};
use crate::error::{Result, TaskLabel, bail};
use crate::graph::{Contents, Graph, Name, Recorder, Series, Turns};
use crate::kernel::Integer;
use crate::replay::{Replay, Script};

/// Tasks that [`Flow::record`] has recorded, for [`Flow::run`]. Clones are cheap.
///
/// It keeps its data alive. Runs of one plan, and of those that [`with`](Self::with) makes from
/// it, go one after another. In a cluster they are ordered by their data alone, as its copies inside
/// other plans and loops are.
#[derive(Clone)]
#[must_use = "a plan does nothing until it is given to `Flow::run`"]
pub struct Plan {
    pub(super) name: Name,
    recorded: Arc<Recorded>,
    bound: Arc<BoundData>,
}

struct Recorded {
    runtime: Arc<Runtime>,
    script: Script,
    /// A token that each run writes.
    _turn: Arc<Owner>,
    /// Made when data that has regions is first rebound.
    relatives: OnceLock<Relatives>,
    replay: OnceLock<Arc<Replay>>,
}

impl Plan {
    pub(super) fn new(runtime: &Arc<Runtime>, script: Script) -> Self {
        let turn = runtime.adopt_as(Series::Derived, Datum::token(), Contents::Written);
        let bound = Arc::new(BoundData::new(&script, turn.datum()));
        let (runtime, (relatives, replay)) = (Arc::clone(runtime), Default::default());
        let recorded = Arc::new(Recorded { runtime, script, _turn: turn, relatives, replay });
        Self { name: "plan".into(), recorded, bound }
    }

    /// Names the plan in errors, graphs and timelines.
    pub fn named(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The same plan on `other` wherever it was `recorded` with that data. Both have one shape
    /// and layout. Regions that lie inside `recorded` become the same regions of `other`, unless
    /// they have been rebound themselves.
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
            bail!(Shape, "{} is {}, but {} was {}", *new, new.layout(), *old, old.layout());
        }
        if old.origin.flow != new.origin.flow {
            bail!(Unavailable, "{} belongs to another flow than the plan", *new);
        }
        if old.axes() != new.axes() {
            let (ours, theirs) = (old.axes(), new.axes());
            bail!(Shape, "{} has extents {theirs:?}, but {} had {ours:?}", *new, *old);
        }
        let Recorded { script, relatives, .. } = &*self.recorded;
        let near = match old.kin.get() {
            Some(_) => relatives.get_or_init(|| Relatives::new(script)).near(old),
            None => vec![old],
        };
        let bound = Arc::new(self.bound.with(script, &near, old, new)?);
        Ok(Self { bound, ..self.clone() })
    }

    /// The same plan with `value` in place of a scalar that it was `recorded` with and only reads.
    pub fn with_value<T: Element>(&self, recorded: &Data<T, 0>, value: T) -> Result<Self> {
        let old = recorded.owner().datum();
        if self.script().writes(old) {
            bail!(Usage, "the plan writes {}, so it takes data in its place, not a value", *old);
        }
        let new = Datum::owning([], vec![value]);
        new.name_after(&old, "");
        self.with(recorded, &Data::new(self.recorded.runtime.adopt(new, Contents::Written)))
    }

    /// A plan that runs this one `count` times. A failure ends the loop, and poisons all that it
    /// writes.
    #[track_caller]
    pub fn repeat(&self, count: u64) -> Result<Self> {
        let mut script = Script::default();
        // They can be rebound even if no task is left.
        self.data().iter().for_each(|&datum| _ = script.slot(datum));
        if count > 0 && self.recorded.script.tasks > 0 {
            self.append_to(&mut script, TaskLabel::here("loop"), Some(Turns::Count(count)))?;
        }
        Ok(Self::new(&self.recorded.runtime, script).named(self.name.clone()))
    }

    /// A plan that runs this one while `condition`, which this one writes, is not 0. That is
    /// tested before each turn, so it needs a value before the first, and again before another run.
    #[track_caller]
    pub fn repeat_while<T: Integer>(&self, condition: &Data<T, 0>) -> Result<Self> {
        let (condition, mut script) = (condition.owner().datum(), Script::default());
        if !self.accesses().iter().any(|it| it.datum == condition && it.mode.writes()) {
            bail!(Usage, "the plan does not write {}, so a loop on it could not end", *condition);
        }
        let turns = Turns::While { slot: script.slot(condition), bytes: size_of::<T>() as u8 };
        self.append_to(&mut script, TaskLabel::here("loop"), Some(turns))?;
        Ok(Self::new(&self.recorded.runtime, script).named(self.name.clone()))
    }

    /// Its tasks, and the edges that no others imply.
    pub fn graph(&self) -> Graph {
        let mut recorder = Recorder::default();
        self.recorded.script.describe(&mut recorder, None, self.data());
        recorder.graph.reduced()
    }

    fn table(&self) -> &Table {
        self.bound.table(self.script())
    }

    pub(super) fn append_to(
        &self,
        script: &mut Script,
        label: TaskLabel,
        turns: Option<Turns>,
    ) -> Result<()> {
        self.table().fitness.clone()?;
        self.recorded.runtime.with_tracker(|tracker| tracker.check_handles(self.accesses()))?;
        script.append((self.script(), self.data()), label, turns)
    }

    pub(super) fn script(&self) -> &Script {
        &self.recorded.script
    }

    /// By slot.
    pub(super) fn data(&self) -> &Arc<[DatumRef]> {
        &self.table().data
    }

    pub(super) fn accesses(&self) -> &[Access] {
        &self.table().accesses
    }

    /// Each of its data, and where the last task on that runs, if that is one GPU.
    pub(super) fn last_gpus(&self) -> impl Iterator<Item = (DatumRef, Option<usize>)> {
        let slots = self.script().uses().map(|it| it.slot as usize);
        slots.map(|slot| (self.data()[slot], self.script().last_gpu(slot)))
    }

    pub(super) fn replay(&self) -> &Arc<Replay> {
        let Recorded { runtime, script, replay, .. } = &*self.recorded;
        replay.get_or_init(|| Arc::new(Replay::new(script, &self.name, runtime.engine.as_ref())))
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks = self.recorded.script.tasks;
        f.debug_struct("Plan").field("name", &self.name).field("tasks", &tasks).finish()
    }
}

impl Flow {
    /// Records what this thread submits in `body`, and runs none of it.
    ///
    /// Waiting for a value meanwhile is an error. What `body` and the host tasks return is dropped,
    /// but a task that returns an `Err` fails its run.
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

    /// The same with what `body` returns, such as data that it has made for its results.
    #[track_caller]
    pub fn record_returning<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<(Plan, R)> {
        let recording = self.runtime.begin_recording()?;
        let value = body()?;
        Ok((recording.finish()?, value))
    }

    /// Submits the tasks of `plan`, which start once all earlier tasks that conflict with any of
    /// them have finished. The handle gives their first failure.
    #[track_caller]
    pub fn run(&self, plan: &Plan) -> Result<Handle> {
        let label = TaskLabel::here(plan.name.clone());
        let handle = if !Arc::ptr_eq(&self.runtime, &plan.recorded.runtime) {
            Err(crate::Error::new(crate::ErrorKind::Usage, "the plan belongs to another flow"))
        } else if let Err(error) = &plan.table().fitness {
            Err(error.clone())
        } else if let Err(error) = self.restart_dropped_queues(plan) {
            Err(error)
        } else if self.runtime.diverts() {
            self.runtime.divert_plan(plan, &label)
        } else {
            self.runtime.submit_plan(plan, &label, false).map(Handle::of_plan)
        };
        handle.inspect(|_| self.note_deferred_tasks(plan)).map_err(|error| error.in_task(&label))
    }
}
