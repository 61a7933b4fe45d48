//! From a plan's items to stages and the edges among them.

use std::ops::Range;
use std::sync::Arc;

use super::fusion::{Items, Unit, fuse, has_room};
use super::stages::{Joined, LoopEnd, Source, Stage, StageTable, Work};
use super::{CapturedGraph, Instance, Task};
use crate::backend::Backend;
use crate::error::TaskLabel;
use crate::executor::{ExecutableGraph, Options, Signal};
use crate::graph::{Item, Kind, Name, Uses, predecessors, summarise};
use crate::task::{Body, DeviceTask, Op, Origin};

/// The stages are in an order in which they can run.
struct Instantiation<'a> {
    stages: Vec<Stage>,
    sources: Vec<Source>,
    options: Vec<Options>,
    edges: Vec<(u32, u32)>,
    signals: Vec<(u32, Arc<Signal>)>,
    name: &'a Name,
    gpus: Option<&'a dyn Backend>,
    /// For each GPU, whether its kernels are joined.
    has_room: Vec<bool>,
}

pub(crate) fn instantiate(
    graph: &CapturedGraph,
    name: &Name,
    gpus: Option<&Arc<dyn Backend>>,
) -> Instance {
    let mut instantiation = Instantiation {
        stages: Vec::with_capacity(graph.tasks + 2),
        sources: Vec::with_capacity(graph.tasks + 2),
        options: Vec::new(),
        edges: Vec::new(),
        signals: Vec::new(),
        name,
        gpus: gpus.map(Arc::as_ref),
        has_room: gpus.map(|gpus| has_room(graph, &**gpus)).unwrap_or_default(),
    };
    let bare = |work| staged(work, TaskLabel::here(""), Uses::new(), 0..0);
    let first = instantiation.add(bare(Work::Start), Options::default());
    let ends = instantiation.sequence(graph.items(), first);
    instantiation.join(&ends, bare(Work::End));
    let Instantiation { stages, sources, options, edges, signals, .. } = instantiation;
    let stages = Arc::new(StageTable::new(stages, sources, gpus.cloned()));
    Instance {
        graph: ExecutableGraph::new(Arc::clone(&stages) as _, &options, &edges, &signals),
        stages,
    }
}

fn staged(work: Work, label: TaskLabel, uses: Uses, tasks: Range<usize>) -> (Stage, Source) {
    (
        Stage { work, uses },
        Source { label, origin: Origin::User, is_swap: false, tasks, joined: None },
    )
}

impl Instantiation<'_> {
    fn add(&mut self, (stage, source): (Stage, Source), options: Options) -> u32 {
        self.sources.push(source);
        self.stages.push(stage);
        self.options.push(options);
        self.stages.len() as u32 - 1
    }

    fn join(&mut self, ends: &[u32], stage: (Stage, Source)) -> u32 {
        let joint = self.add(stage, Options::default());
        self.edges.extend(ends.iter().map(|&end| (end, joint)));
        joint
    }

    /// Lays out `items` after `start`, and returns the stages that nothing follows.
    fn sequence(&mut self, items: Items<'_>, start: u32) -> Vec<u32> {
        let units = match self.gpus {
            Some(gpus) => fuse(items, gpus, &self.has_room),
            None => items.into_iter().map(Unit::Alone).collect(),
        };
        let uses = |unit: &Unit<'_>| match unit {
            Unit::Alone(item) => item.uses.clone(),
            Unit::Graph(_, items) => summarise(items.iter().map(|item| &item.uses[..])),
        };
        let uses: Vec<_> = units.iter().map(uses).collect();
        let earlier = predecessors(uses.iter().map(|uses| &uses[..]));
        let (mut exits, mut is_followed) = (Vec::new(), vec![false; units.len()]);
        for ((unit, uses), earlier) in units.into_iter().zip(uses).zip(earlier) {
            let entry = self.stages.len() as u32;
            self.edges.extend(earlier.is_empty().then_some((start, entry)));
            for earlier in earlier {
                self.edges.push((exits[earlier as usize], entry));
                is_followed[earlier as usize] = true;
            }
            exits.push(self.unit(unit, uses));
        }
        if exits.is_empty() {
            return vec![start];
        }
        exits.into_iter().zip(is_followed).filter(|it| !it.1).map(|it| it.0).collect()
    }

    /// Returns its last stage.
    fn unit(&mut self, unit: Unit<'_>, uses: Uses) -> u32 {
        let Item { label, tasks, kind, .. } = match unit {
            Unit::Alone(item) => item,
            Unit::Graph(device, items) => {
                let (label, tasks) = (items[0].label.clone(), items[0].tasks.clone());
                let mut joined = Joined { name: self.name.clone(), tasks: Vec::new() };
                list_tasks(&items, &mut joined.tasks);
                let gpus = self.gpus.expect("only their tasks are fused");
                let items = items.into_iter().map(|item| item.map(device_body)).collect();
                let body = gpus.join(self.name.clone(), device, items, &uses);
                let mut stage = staged(Work::Device(body), label, uses, tasks);
                stage.1.joined = Some(Box::new(joined));
                return self.add(stage, Options::default().for_issuing());
            }
        };
        match kind {
            Kind::Task(task) => {
                let work = match &task.body {
                    Body::Device(body) => Work::Device(Arc::clone(body)),
                    Body::Shared(body) => Work::Host(body.clone(), task.options.preparation),
                    _ => unreachable!("a captured task has been lowered and shared"),
                };
                if let Op::MessageEnd(signal) = &task.op {
                    self.signals.push((self.stages.len() as u32, Arc::clone(signal)));
                }
                let (stage, source) = staged(work, label, uses, tasks);
                self.add(
                    (
                        stage,
                        Source {
                            origin: task.origin,
                            is_swap: matches!(task.op, Op::Swap),
                            ..source
                        },
                    ),
                    task.run_options(self.gpus.is_some()),
                )
            }
            Kind::Loop(turns, body) => {
                let stage = |work| staged(work, label.clone(), uses.clone(), tasks.clone());
                let head = self.add(stage(Work::Start), Options::default());
                let ends = self.sequence(body, head);
                let tail = self.join(&ends, stage(Work::Tail(LoopEnd::new(turns, head))));
                self.stages[head as usize].work = Work::Head(LoopEnd::new(turns, tail));
                tail
            }
        }
    }
}

fn device_body(task: &Task) -> Arc<dyn DeviceTask> {
    let Body::Device(body) = &task.body else { unreachable!("only tasks for a GPU are fused") };
    Arc::clone(body)
}

fn list_tasks(items: &[Item<&Task>], tasks: &mut Vec<usize>) {
    for item in items {
        match &item.kind {
            Kind::Task(_) => tasks.push(item.tasks.start),
            Kind::Loop(_, body) => list_tasks(body, tasks),
        }
    }
}
