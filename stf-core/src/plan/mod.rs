//! Plans: tasks that are captured once, and run again and again with their edges worked out.
//!
//! A `CapturedGraph` is the record, whose tasks name their data by slot, and `rebinding` says which
//! datum is in each slot. `temporaries` finds the arrays that need no memory between runs. On the first run,
//! the `optimiser` joins tasks into units: for the CPU in `strips`, and for a GPU in `graphs` and `fusion`.
//! `instantiate` lays those out as stages and edges, and `stages` runs each when the executor comes to it.

mod captured;
mod entries;
mod estimate;
mod explanation;
mod fusion;
mod graphs;
mod group_stage;
mod instantiate;
mod log;
mod member;
mod optimiser;
mod overlay;
mod rebinding;
mod recycling;
mod stages;
mod strips;
mod temporaries;
mod tuning;
mod unit;

use std::any::Any;
use std::sync::{Arc, OnceLock};

pub(crate) use self::captured::{CapturedGraph, resolve};
pub(crate) use self::estimate::Estimated;
pub use self::explanation::PlanExplanation;
pub(crate) use self::instantiate::instantiate;
pub(crate) use self::log::RunLog;
use self::rebinding::{BoundData, Relatives, Table};
pub(crate) use self::recycling::Recycler;
pub(crate) use self::stages::Run;
use self::stages::StageTable;
pub(crate) use self::tuning::Tuning;
use crate::backend::Backend;
use crate::data::{Access, AccessList, Datum, Mode, Owner};
use crate::error::{Result, TaskLabel};
use crate::executor::{ExecutableGraph, Node, Workers};
use crate::graph::{Name, Turns};
use crate::task::TaskDesc;

/// A task that a plan has captured. It has been lowered, and its body is shared.
pub(crate) type Task = TaskDesc<'static>;

/// What a flow's plans are instantiated for.
pub(crate) struct Target {
    pub gpus: Option<Arc<dyn Backend>>,
    /// `None` if the optimiser is off.
    pub tuning: Option<Tuning>,
}

/// A captured graph with data in its slots. Clones are cheap.
#[derive(Clone)]
pub(crate) struct BoundGraph {
    pub name: Name,
    shared: Arc<Shared>,
    bound: Arc<BoundData>,
}

/// What the rebound copies of a plan have in common.
struct Shared {
    graph: CapturedGraph,
    /// Each run writes this token, so runs take turns.
    token: Arc<Owner>,
    /// Made when data that has regions is first rebound.
    relatives: OnceLock<Relatives>,
    instance: OnceLock<Arc<Instance>>,
    cached: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl BoundGraph {
    pub fn new(graph: CapturedGraph, token: Arc<Owner>) -> Self {
        let bound = Arc::new(BoundData::new(&graph));
        let (relatives, instance, cached) = Default::default();
        let shared = Shared { graph, token, relatives, instance, cached };
        Self { name: "plan".into(), shared: Arc::new(shared), bound }
    }

    /// The same with `new` in place of `old`, which has its shape and layout.
    pub fn with(&self, old: &Datum, new: &Datum) -> Result<Self> {
        let Shared { graph, relatives, .. } = &*self.shared;
        let near = match old.is_in_tree() {
            true => relatives.get_or_init(|| Relatives::new(graph)).near(old),
            false => vec![old.share()],
        };
        Ok(Self { bound: Arc::new(self.bound.with(graph, &near, old, new)?), ..self.clone() })
    }

    pub fn graph(&self) -> &CapturedGraph {
        &self.shared.graph
    }

    fn table(&self) -> &Table {
        self.bound.table(self.graph())
    }

    /// Fails if rebinding has made data overlap that the plan writes.
    pub fn check_overlaps(&self) -> Result<()> {
        self.table().overlap.clone()
    }

    /// What a later stage keeps for the plan and its rebound copies.
    pub fn cached<T: Any + Default + Send + Sync>(&self) -> &T {
        let cached = self.shared.cached.get_or_init(|| Box::<T>::default());
        cached.downcast_ref().expect("it has one type")
    }

    /// By slot.
    pub fn data(&self) -> &Arc<[Arc<Datum>]> {
        &self.table().data
    }

    /// Those of the plan as one task. Its token comes last.
    pub fn accesses(&self) -> AccessList<'_> {
        let data = self.data();
        let uses =
            self.graph().uses().map(|it| Access { datum: &data[it.slot as usize], mode: it.mode });
        let token = Access { datum: self.shared.token.datum(), mode: Mode::Overwrite };
        AccessList(uses.chain([token]).collect())
    }

    /// Each of its data, and where the last task on that runs, if that is one GPU.
    pub fn last_gpus(&self) -> impl Iterator<Item = (&Datum, Option<usize>)> {
        let slots = self.graph().uses().map(|it| it.slot as usize);
        slots.map(|slot| (&*self.data()[slot], self.graph().last_gpu(slot)))
    }

    /// Nests the plan in `outer`, as a section or as a loop.
    pub fn append_to(
        &self,
        outer: &mut CapturedGraph,
        label: TaskLabel,
        turns: Option<Turns>,
    ) -> Result<()> {
        outer.append(self.graph(), self.data(), label, turns)
    }

    /// `target` is always the same.
    pub fn instance(&self, target: &Target) -> &Arc<Instance> {
        self.shared.instance.get_or_init(|| Arc::new(instantiate(self.graph(), &self.name, target)))
    }
}

/// A captured graph in the form in which the executor runs it.
pub(crate) struct Instance {
    stages: Arc<StageTable>,
    graph: Arc<ExecutableGraph>,
    /// The tasks of each group.
    pub groups: Vec<Vec<usize>>,
}

impl Instance {
    /// # Safety
    ///
    /// As for `ExecutableGraph::start`. The run's data fits the graph, and is the run's until `end`.
    pub unsafe fn start(&self, run: Run, workers: &Workers<'_>, end: &Node) {
        // SAFETY: the caller's contract.
        unsafe {
            self.stages.begin(run);
            self.graph.start(workers, end);
        }
    }

    /// Goes through the stages in order, and through each loop once, without running any closure.
    ///
    /// # Safety
    ///
    /// No other run is under way, and the flow is a dry run.
    pub unsafe fn estimate(
        &self,
        run: Run,
        workers: &Workers<'_>,
        note: impl FnMut(Estimated<'_>),
    ) {
        // SAFETY: the caller's contract.
        unsafe {
            self.stages.begin(run);
            self.stages.estimate(workers, note);
        }
    }
}
