//! The sink of a dry run. Each submission goes through the back end's own code, on a null driver.

mod schedule;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

pub use self::schedule::{Schedule, Transfer};
use super::{Runtime, Speeds, Submission};
use crate::backend::{Decision, Fused, MemoryUse};
use crate::data::{Access, Datum, Owner};
use crate::error::{Error, Result};
use crate::graph::{Bytes, Graph, Item, Kind, Resource};
use crate::plan::{CapturedGraph, Estimated, Run, resolve};
use crate::sync::Mutex;
use crate::task::{Body, Op};
use crate::timeline::Memory;

pub(crate) struct DryRun {
    speeds: Speeds,
    /// Held for a whole submission.
    notes: Mutex<Notes>,
    host: Mutex<MemoryUse>,
}

#[derive(Default)]
struct Notes {
    /// Each with its task.
    lines: Vec<(usize, String)>,
    transfers: Vec<Transfer>,
    /// For each task its resource, and the seconds of its copies and of its body.
    costs: Vec<(Resource, f64, f64)>,
    /// The tasks of each submission and each loop.
    units: Vec<Range<usize>>,
}

fn list_loops<B>(items: &[Item<B>], first: usize, units: &mut Vec<Range<usize>>) {
    for item in items {
        if let Kind::Loop(_, body) = &item.kind {
            units.push(first + item.tasks.start..first + item.tasks.end);
            list_loops(body, first, units);
        }
    }
}

fn name(runtime: &Runtime, datum: u64) -> String {
    let name = runtime.with_recorder(|recorder| recorder.name_by_serial(datum)).flatten();
    name.map_or_else(|| format!("data{datum}"), |name| name.to_string())
}

fn task_id(runtime: &Runtime, task: usize) -> String {
    runtime.with_recorder(|it| it.graph.id(task).to_owned()).unwrap_or_default()
}

impl DryRun {
    pub fn new(speeds: Speeds) -> Self {
        Self { speeds, notes: Mutex::default(), host: Mutex::default() }
    }

    pub fn note_on_host(&self, datum: &Datum) {
        self.host.lock().add(datum.id.serial, datum.bytes());
    }

    pub fn note_freed(&self, datum: &Datum) {
        self.host.lock().remove(datum.id.serial);
    }

    pub fn host_peak(&self) -> usize {
        self.host.lock().peak()
    }

    pub(super) fn add(
        &self,
        runtime: &Arc<Runtime>,
        mut submission: Submission<'_, '_>,
        accesses: &[Access],
    ) -> Result<()> {
        if runtime.ranks.is_some() {
            // A rank's dry run counts only its memory, and the cluster stage its traffic.
            accesses.iter().for_each(|access| self.note_on_host(access.datum));
            return Ok(());
        }
        let mut graph = CapturedGraph::default();
        submission.add_to(&mut graph, accesses, false)?;
        let plan = runtime.new_plan(graph);
        let mut notes = self.notes.lock();
        runtime.with_tracker(|tracker| {
            tracker.check(accesses).map(|_| {
                tracker.promise(accesses);
                tracker.note_gpus(plan.last_gpus());
            })
        })?;
        let instance = plan.instance(&runtime.target);
        runtime.with_recorder(|recorder| {
            plan.graph().describe(recorder, None, plan.data());
            recorder.graph.set_groups(notes.costs.len(), &instance.groups);
        });

        let (first, all) = (notes.costs.len(), Vec::from_iter(plan.graph().each_task()));
        notes.costs.extend(all.iter().map(|(task, uses, runs)| {
            let resource = match &task.body {
                Body::Device(body) => Resource::Gpus(body.devices()),
                _ if task.kernel().is_some() => Resource::Workers,
                _ => Resource::Worker,
            };
            let uses = if matches!(task.op, Op::Alias) { &[] } else { &uses[..] };
            let seconds =
                self.speeds.task_seconds(&resource, task.flops(), &resolve(uses, plan.data()).0);
            (resource, 0.0, runs * seconds)
        }));
        notes.units.extend((all.len() > 1).then(|| first..first + all.len()));
        list_loops(&plan.graph().items(), first, &mut notes.units);
        let run = Run::new(Arc::clone(plan.data()), true);
        let log = Arc::clone(&run.log);
        let note = |estimated: Estimated<'_>| {
            let (tasks, fused, accesses) = match estimated {
                Estimated::Stage { tasks, fused, accesses } => (tasks, fused, accesses),
                Estimated::Freed(datum) => return self.note_freed(datum),
            };
            // SAFETY: nothing runs.
            let on_host = accesses.iter().filter(|it| unsafe { it.datum.is_allocated() });
            for Access { datum, .. } in on_host {
                // SAFETY: as above.
                self.note_on_host(if unsafe { datum.is_host_alias() } {
                    datum.whole()
                } else {
                    datum
                });
            }
            let mut first_users = HashMap::new();
            for &task in &tasks {
                for datum in all[task].1.iter().map(|it| &plan.data()[it.slot as usize]) {
                    first_users.entry(datum.id.serial).or_insert(task);
                }
            }
            for decision in runtime.gpus.iter().flat_map(|gpus| gpus.take_decisions()) {
                match decision {
                    Decision::Copy { datum, from, to, bytes, size } => {
                        if to.0.is_none() {
                            self.host.lock().add(datum, size);
                        }
                        let task = first + first_users.get(&datum).unwrap_or(&tasks[0]);
                        self.note_copy(runtime, &mut notes, task, (datum, bytes), (from, to));
                    }
                    Decision::Evict { datum, device, kind } => {
                        let (data, memory) = (name(runtime, datum), Memory(Some(device)));
                        notes.lines.push((
                            first + tasks[0],
                            format!("evict {data} from {memory}, {kind}"),
                        ));
                    }
                    Decision::Wait { stream, on } => {
                        notes.lines.push((first + tasks[0], format!("{stream} waits for {on}")));
                    }
                    Decision::Launch { stream, grid } => {
                        notes.lines.push((first + tasks[0], format!("{stream} runs {grid}")));
                    }
                    Decision::Graph { stream } => {
                        let kernels = HashMap::<_, _>::from_iter(
                            fused
                                .iter()
                                .flat_map(|it| it.tasks.iter().map(move |&task| (task, it))),
                        );
                        for &task in &tasks {
                            let line = match (kernels.get(&task), &all[task].0.body) {
                                (Some(kernel), _) if kernel.tasks[0] != task => Some(format!(
                                    "runs in the kernel of {}",
                                    task_id(runtime, first + kernel.tasks[0])
                                )),
                                (Some(Fused { body, .. }), _) | (None, Body::Device(body)) => body
                                    .grid()
                                    .map(|grid| format!("{stream} runs {grid} in a graph")),
                                _ => None,
                            };
                            notes.lines.extend(line.map(|line| (first + task, line)));
                        }
                    }
                }
            }
        };
        // SAFETY: the lock keeps other submissions out, and the flow is a dry run.
        unsafe { instance.estimate(run, &runtime.pool.workers(), note) };
        log.errors(&(0..usize::MAX))
            .into_iter()
            .map(Error::seen)
            .reduce(|first, _| first)
            .map_or(Ok(()), Err)
    }

    /// What is written back is noted with its last writer.
    pub fn end_loan(&self, runtime: &Runtime, data: &[Arc<Owner>]) {
        let mut notes = self.notes.lock();
        for owner in data {
            runtime.end_loan(std::slice::from_ref(owner));
            let datum = owner.datum();
            let writer = runtime.with_recorder(|recorder| recorder.last_writer(datum)).flatten();
            for decision in runtime.gpus.iter().flat_map(|gpus| gpus.take_decisions()) {
                if let (Decision::Copy { from, to, bytes, .. }, Some(task)) = (decision, writer) {
                    self.note_copy(runtime, &mut notes, task, (datum.id.serial, bytes), (from, to));
                }
            }
        }
    }

    fn note_copy(
        &self,
        runtime: &Runtime,
        notes: &mut Notes,
        task: usize,
        (datum, bytes): (u64, usize),
        (from, to): (Memory, Memory),
    ) {
        notes.costs[task].1 += bytes as f64 * self.speeds.seconds_per_byte(from, to);
        let id = task_id(runtime, task);
        let data = name(runtime, datum);
        notes
            .lines
            .push((task, format!("copy {data} from {from} to {to}, {}", Bytes(bytes as u64))));
        let (from, to) = (from.to_string(), to.to_string());
        notes.transfers.push(Transfer { task: id, data, from, to, bytes });
    }

    pub fn schedule(&self, runtime: &Runtime, mut graph: Graph) -> Schedule {
        let Notes { lines, transfers, costs, units } = std::mem::take(&mut *self.notes.lock());
        lines.into_iter().for_each(|(task, line)| graph.add_note(task, line));
        let gpus = runtime.gpus.iter().flat_map(|gpus| gpus.peak_bytes()).enumerate();
        let peaks = [(Memory(None), self.host_peak())].into_iter();
        let peaks = peaks.chain(gpus.map(|(gpu, bytes)| (Memory(Some(gpu)), bytes)));
        let peaks = peaks.map(|(memory, bytes)| (memory.to_string(), bytes)).collect();
        let totals: Vec<_> = costs.iter().map(|(_, copies, body)| copies + body).collect();
        let (critical_path, seconds) = graph.critical_path(&totals, &units);
        let makespan = graph.makespan(&costs, self.speeds.calendar()).max(seconds);
        Schedule { graph, transfers, peaks, critical_path, seconds, makespan }
    }
}
