//! What the optimiser does with a plan, in words.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::fmt::{self, Write};
use std::sync::Arc;

use super::fusion::FusedKernel;
use super::optimiser::{Cause, Passes, Remark};
use super::overlay::LEAST_GPU_BYTES;
use super::strips::{Group, Sweep, Traffic};
use super::temporaries::{Lifetime, Temporaries};
use super::unit::{AnyGroup, GpuGraph, Unit, groups};
use super::{BoundGraph, Target, Task};
use crate::data::Datum;
use crate::graph::{Bytes, Item, Kind, Quoted, Recorder, Use};
use crate::task::Op;
use crate::timeline::Memory;

/// A report on what the optimiser does with a plan, and why it leaves tasks apart; see
/// [`Plan::explain`](crate::Plan::explain).
///
/// Print the report, or query it in a test.
///
/// The text names tasks and data as [`Plan::graph`](crate::Plan::graph) does. It depends only on the plan,
/// the workers and the caches, so in a [dry run](crate::Machine::dry_run) it is the same everywhere.
#[derive(Clone, Debug)]
pub struct PlanExplanation {
    text: String,
    groups: Vec<Vec<usize>>,
    bytes_saved: u64,
}

impl PlanExplanation {
    /// The tasks of each group, numbered from 0 as in [`Graph::task_names`](crate::Graph::task_names).
    pub fn groups(&self) -> &[Vec<usize>] {
        &self.groups
    }

    /// About how many bytes fewer the groups move to and from memory than their tasks would alone.
    /// Each group counts once, for as many iterations of a loop as it joins.
    pub fn bytes_saved(&self) -> u64 {
        self.bytes_saved
    }
}

impl fmt::Display for PlanExplanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

struct Writer<'a> {
    explanation: PlanExplanation,
    /// It has the names.
    recorder: Recorder,
    /// By slot.
    data: &'a [Arc<Datum>],
    temporaries: &'a Temporaries,
}

impl BoundGraph {
    pub fn explain(&self, target: &Target) -> PlanExplanation {
        let (graph, mut recorder) = (self.graph(), Recorder::default());
        graph.describe(&mut recorder, None, self.data());
        let explanation =
            PlanExplanation { text: String::new(), groups: Vec::new(), bytes_saved: 0 };
        let mut writer =
            Writer { explanation, recorder, data: self.data(), temporaries: &graph.temporaries };
        writer.line(format_args!("{}: {}", Quoted(&self.name), Count(graph.tasks as u64, "task")));

        let recorded = graph.recorded_data();
        let mut passes = Passes::new(graph, &recorded, target);
        let Some(optimiser) = &mut passes.optimiser else {
            writer.line("the optimiser is off");
            return writer.explanation;
        };
        let workers = optimiser.tuning.workers;
        optimiser.remarks = Some(RefCell::default());
        let units = passes.apply(graph.items());
        let mut in_buffers = BTreeSet::new();
        for group in groups(&units) {
            writer.explanation.groups.push(group.tasks());
            match group {
                AnyGroup::Strips(group) => {
                    writer.strips(group, Sweep::new(group, &recorded, workers).buffer_bytes());
                    in_buffers.extend(group.schedule.temporaries.iter().copied());
                }
                AnyGroup::Kernel(graph, kernel) => {
                    writer.kernel(graph, kernel);
                    let uses = kernel.tasks.iter().flat_map(|&task| {
                        kernel.in_registers.iter().map(move |&slot| (slot, task))
                    });
                    let lifetimes = uses
                        .filter_map(|(slot, task)| self.graph().temporaries.lifetime(slot, task));
                    in_buffers.extend(
                        lifetimes
                            .filter(|it| kernel.tasks.contains(&it.tasks.start))
                            .map(Lifetime::id),
                    );
                }
            }
        }
        let least = passes.optimiser.as_ref().map_or(0, |it| it.tuning.least_array());
        let least = if target.gpus.is_some() { least.max(LEAST_GPU_BYTES) } else { least };
        let lifetimes = graph.temporaries.all().filter(|it| !in_buffers.contains(&it.id()));
        let recycled =
            lifetimes.map(|it| it.slot).filter(|&it| recorded[it as usize].bytes() >= least);
        writer.list("in memory only while in use", recycled.collect());
        for (&slot, cause) in &graph.temporaries.kept {
            let name = writer.name(slot);
            writer.line(format_args!("{name} keeps its memory: {cause}"));
        }
        let remarks = passes.optimiser.and_then(|it| it.remarks).unwrap_or_default();
        writer.remarks(remarks.into_inner());
        writer.explanation
    }

    /// The tasks of each group.
    pub fn groups(&self, target: &Target) -> Vec<Vec<usize>> {
        let data = self.graph().recorded_data();
        let units: Vec<Unit<'_>> =
            Passes::new(self.graph(), &data, target).apply(self.graph().items());
        groups(&units).into_iter().map(AnyGroup::tasks).collect()
    }
}

/// A number of things, with their noun.
struct Count(u64, &'static str);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}

fn bytes(count: u128) -> Bytes {
    Bytes(count.try_into().unwrap_or(u64::MAX))
}

impl Writer<'_> {
    fn line(&mut self, line: impl fmt::Display) {
        _ = writeln!(self.explanation.text, "{line}");
    }

    fn task(&self, task: usize) -> String {
        self.recorder.graph.id(task).to_owned()
    }

    fn name(&mut self, slot: u32) -> String {
        self.recorder.name_of(&self.data[slot as usize]).to_string()
    }

    fn list(&mut self, heading: impl fmt::Display, slots: BTreeSet<u32>) {
        if !slots.is_empty() {
            let names = Vec::from_iter(slots.into_iter().map(|slot| self.name(slot)));
            self.line(format_args!("{heading}: {}", names.join(", ")));
        }
    }

    fn strips(&mut self, Group { items, schedule }: &Group<'_>, buffer_bytes: usize) {
        let keys = |count: i64| {
            Count(count as u64, ["point", "row", "plane", "volume"][schedule.key_axes()])
        };
        let turns = if schedule.turns > 1 {
            format!(", {} iterations at a time", schedule.turns)
        } else {
            String::new()
        };
        let (number, strip, bands) = (
            self.explanation.groups.len(),
            keys(schedule.strip),
            Count(schedule.bands as u64, "band"),
        );
        let place = items
            .iter()
            .find_map(|it| if let Kind::Task(task) = it.kind { task.place } else { None });
        let place = place.expect("a group has a kernel");
        self.line(format_args!("group {number} on {place}: strips of {strip} in {bands}{turns}"));
        let mut lags = schedule.lags().peekable();
        for (at, item) in items.iter().enumerate() {
            let task = self.task(item.tasks.start);
            match lags.next_if(|it| it.0 == at) {
                Some((_, lag @ 1..)) => self.line(format_args!("    {task}, {} behind", keys(lag))),
                _ => self.line(format_args!("    {task}")),
            }
        }
        let heading = format!(
            "    in strip buffers, {} for each worker",
            Bytes(buffer_bytes.next_multiple_of(1024) as u64)
        );
        self.list(heading, schedule.temporaries.iter().map(|it| it.0).collect());
        self.list(
            "    passed on through memory, since they have handles",
            self.passed_by_handle(items),
        );
        let Traffic { together, alone, far, .. } = schedule.traffic();
        self.traffic([together + far, alone + far]);
    }

    /// The arrays that one kernel sets and a later one reads, and that would be temporaries but for a handle.
    fn passed_by_handle(&self, items: &[Item<&Task>]) -> BTreeSet<u32> {
        let (mut is_set_first, mut passed) = (HashMap::new(), BTreeSet::new());
        let kernels =
            items.iter().filter(|it| !matches!(it.kind, Kind::Task(Task { op: Op::Swap, .. })));
        for (item, &Use { slot, mode }) in
            kernels.flat_map(|item| item.uses.iter().map(move |it| (item, it)))
        {
            let has_handle = self.temporaries.lifetime(slot, item.tasks.start).is_none()
                && !self.temporaries.kept.contains_key(&slot)
                && !self.data[slot as usize].axes().is_empty();
            if *is_set_first.entry(slot).or_insert(!mode.reads()) && mode.reads() && has_handle {
                passed.insert(slot);
            }
        }
        passed
    }

    fn kernel(
        &mut self,
        graph: &GpuGraph<'_>,
        FusedKernel { tasks, in_registers, traffic }: &FusedKernel,
    ) {
        let (number, place) = (self.explanation.groups.len(), Memory(Some(graph.device)));
        self.line(format_args!("group {number} on {place}: one kernel"));
        for &task in tasks {
            self.line(format_args!("    {}", self.task(task)));
        }
        self.list("    in registers", in_registers.clone());
        self.traffic(*traffic);
    }

    fn traffic(&mut self, [together, alone]: [u128; 2]) {
        self.line(format_args!("    moves {} in place of {}", bytes(together), bytes(alone)));
        let saved = bytes(alone.saturating_sub(together)).0;
        self.explanation.bytes_saved = self.explanation.bytes_saved.saturating_add(saved);
    }

    /// One for each loop, and for each task its first with a neighbour, or else its first.
    fn remarks(&mut self, mut remarks: Vec<Remark>) {
        remarks.sort_by_key(|it| (it.task, !it.is_of_loop, it.neighbour.is_none()));
        remarks.dedup_by_key(|it| (it.task, it.is_of_loop));
        for Remark { task, is_of_loop, neighbour, cause } in remarks {
            let (task, cause) = (self.task(task), self.cause(cause));
            match neighbour.map(|it| self.task(it)) {
                _ if is_of_loop => self.line(format_args!(
                    "the iterations of the loop with {task} are not joined: {cause}"
                )),
                Some(other) => {
                    self.line(format_args!("{task} is not joined with {other}: {cause}"))
                }
                None => self.line(format_args!("{task} runs alone: {cause}")),
            }
        }
    }

    fn cause(&mut self, cause: Cause) -> String {
        match cause {
            Cause::IsNoParallelFor => "only a `parallel_for` can be joined".into(),
            Cause::IsLoop => "it is a loop".into(),
            Cause::IsAloneOnGpu => {
                "it is in no graph: no kernel is next to it on its GPU, or the plan takes too much memory there".into()
            }
            Cause::IsOnGpus => "several GPUs share it".into(),
            Cause::MayFail => "it is on a GPU, and can fail".into(),
            Cause::HasLoopOfUnknownLength => {
                "it is on a GPU, and has a loop of unknown length".into()
            }
            Cause::OwnsMore => {
                "it is on a GPU, and has a token or a `RowsMut` or `ColumnsMut`".into()
            }
            Cause::HasOtherShape => "their shapes differ".into(),
            Cause::IsNotPointWise(slot) => {
                format!("{} is written, and used at other points too", self.name(slot))
            }
            Cause::ReducesToo => "a kernel has the reductions of only one task".into(),
            Cause::IsOnRanks => "the ranks of a cluster share it".into(),
            Cause::IsElsewhere => "they are on different NUMA domains".into(),
            Cause::HasNoRows => "its shape is empty, or has no axes".into(),
            Cause::WritesAnywhere => "it has a `Shared` or an `Atomic`".into(),
            Cause::HasOpenLoop => "it has a loop that ends on a condition".into(),
            Cause::Prints => "it prints".into(),
            Cause::IsArithmetic => "it is bound by arithmetic".into(),
            Cause::FitsCache => "the data fits the cache".into(),
            Cause::SavesLittle => "a group would move almost as many bytes".into(),
            Cause::HasNoNeighbour => "no task with the same arrays, before or after it, can be joined".into(),
            Cause::IsFar(slot) => {
                format!("{} is written, and used far from the points' own rows, or in rows that stf cannot tell", self.name(slot))
            }
            Cause::Reduces(slot) => {
                format!("{} is reduced, and used otherwise too", self.name(slot))
            }
            Cause::WritesAfterFailure(slot) => {
                format!(
                    "a task that can fail writes {}, and a later one writes only some of it",
                    self.name(slot)
                )
            }
            Cause::IsAwaited(Some(task)) => format!("{} has to come between", self.task(task)),
            Cause::IsAwaited(None) => "one has to wait for the users of a region's memory".into(),
            Cause::FillsCache => "the rows in use would not fit the cache".into(),
            Cause::HasFewRows => "there are too few rows for how far the kernels reach".into(),
            Cause::IsTooLarge => "the shapes lie too far apart".into(),
            Cause::IsFull(most) => format!("a group has at most {most} tasks"),
            Cause::HasOutsider(Some(task)) => format!("{} cannot be in a group", self.task(task)),
            Cause::HasOutsider(None) => {
                "an iteration has to wait for the users of a region's memory".into()
            }
            Cause::HoldsLoop => "it holds another loop".into(),
            Cause::TestsEachTurn => "it tests a condition before each".into(),
        }
    }
}
