//! From a plan's units to stages and the edges among them.

mod gpu_graph;
mod memory;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use self::memory::is_within;
use super::group_stage::GroupStage;
use super::optimiser::{Optimiser, Passes};
use super::recycling::Temporary;
use super::stages::{LoopEnd, Source, Stage, StageTable, Work};
use super::strips::{Group, Sweep};
use super::temporaries::Lifetime;
use super::unit::{AnyGroup, Loop, Unit, groups};
use super::{CapturedGraph, Instance, Target};
use crate::backend::Backend;
use crate::error::TaskLabel;
use crate::executor::{ExecutableGraph, Options, Preparation, Signal};
use crate::graph::{Item, Kind, Name, Uses, predecessors};
use crate::task::{Body, Op, Origin};

/// The stages are in an order in which they can run.
struct Instantiation<'a> {
    stages: Vec<Stage>,
    sources: Vec<Source>,
    options: Vec<Options>,
    edges: Vec<(u32, u32)>,
    signals: Vec<(u32, Arc<Signal>)>,
    name: &'a Name,
    gpus: Option<&'a dyn Backend>,
    optimiser: Option<&'a Optimiser<'a>>,
    /// By slot.
    temporaries: HashMap<u32, Arc<Temporary>>,
    /// The tasks of each group.
    groups: Vec<Vec<usize>>,
}

pub(crate) fn instantiate(graph: &CapturedGraph, name: &Name, target: &Target) -> Instance {
    let data = graph.recorded_data();
    let passes = Passes::new(graph, &data, target);
    let units = passes.apply(graph.items());
    let mut instantiation = Instantiation {
        stages: Vec::with_capacity(graph.tasks + 2),
        sources: Vec::with_capacity(graph.tasks + 2),
        options: Vec::new(),
        edges: Vec::new(),
        signals: Vec::new(),
        name,
        gpus: target.gpus.as_deref(),
        optimiser: passes.optimiser.as_ref(),
        temporaries: HashMap::new(),
        groups: groups(&units).into_iter().map(AnyGroup::tasks).collect(),
    };
    let first = instantiation.add(bare(Work::Start), Options::default());
    let ends = instantiation.sequence(units, 0..graph.tasks, first);
    instantiation.join(&ends, bare(Work::End));
    let Instantiation { stages, sources, options, edges, signals, groups, .. } = instantiation;
    let stages = Arc::new(StageTable::new(stages, sources, target.gpus.clone()));
    Instance {
        graph: ExecutableGraph::new(Arc::clone(&stages) as _, &options, &edges, &signals),
        stages,
        groups,
    }
}

fn staged(work: Work, label: TaskLabel, uses: Uses, tasks: Range<usize>) -> (Stage, Source) {
    (
        Stage { work, uses },
        Source { label, origin: Origin::User, moves_memory: false, tasks, joined: None },
    )
}

fn bare(work: Work) -> (Stage, Source) {
    staged(work, TaskLabel::here(""), Uses::new(), 0..0)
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

    /// Lays out the `units`, which have those `tasks`, after `start`. Returns the stages that nothing follows.
    fn sequence(&mut self, units: Vec<Unit<'_>>, tasks: Range<usize>, start: u32) -> Vec<u32> {
        let (data, least) =
            self.optimiser.map(|it| (it.data, it.tuning.least_array())).unwrap_or_default();
        let mut memory_steps = self.memory_steps(&units, |it| {
            is_within(it, &tasks) && data[it.slot as usize].bytes() >= least
        });
        let uses: Vec<_> = units.iter().map(Unit::uses).collect();
        let earlier = predecessors(uses.iter().map(|uses| &uses[..]));
        let (mut exits, mut is_followed) = (Vec::new(), vec![false; units.len()]);
        for ((unit, uses), earlier) in units.into_iter().zip(uses).zip(earlier) {
            let entry = self.stages.len() as u32;
            self.edges.extend(earlier.is_empty().then_some((start, entry)));
            for earlier in earlier {
                self.edges.push((exits[earlier as usize], entry));
                is_followed[earlier as usize] = true;
            }
            let own_steps = memory_steps.remove(&exits.len()).unwrap_or_default();
            exits.push(self.with_memory_steps(own_steps, unit, uses));
        }
        if exits.is_empty() {
            return vec![start];
        }
        exits.into_iter().zip(is_followed).filter(|it| !it.1).map(|it| it.0).collect()
    }

    /// Returns its last stage.
    fn unit(&mut self, unit: Unit<'_>, uses: Uses) -> u32 {
        match unit {
            Unit::Task(Item { label, tasks, kind, .. }) => {
                let Kind::Task(task) = kind else {
                    unreachable!("a loop is a unit of its own kind")
                };
                // Another stage, or another plan, may have freed a temporary since the last run.
                let writes_temporary = |Optimiser { temporaries, .. }: &Optimiser<'_>| {
                    let mut written = uses.iter().filter(|it| !it.mode.reads());
                    written.any(|it| temporaries.lifetime(it.slot, tasks.start).is_some())
                };
                let preparation = match task.options.preparation {
                    Preparation::Rarely if self.optimiser.is_some_and(writes_temporary) => {
                        Preparation::Always
                    }
                    preparation => preparation,
                };
                let work = match &task.body {
                    Body::Device(body) => Work::Device(Arc::clone(body)),
                    Body::Shared(body) => Work::Host(body.clone(), preparation),
                    _ => unreachable!("a captured task has been lowered and shared"),
                };
                if let Op::MessageEnd(signal) = &task.op {
                    self.signals.push((self.stages.len() as u32, Arc::clone(signal)));
                }
                let (stage, source) = staged(work, label, uses, tasks);
                let source = Source {
                    origin: task.origin,
                    moves_memory: matches!(task.op, Op::Swap | Op::Alias),
                    ..source
                };
                self.add((stage, source), task.run_options(self.gpus.is_some()))
            }
            Unit::Loop(it) => self.repeat(*it),
            Unit::Graph(graph) => self.graph(*graph, uses),
            Unit::Group(group) => self.group(group, uses),
        }
    }

    fn repeat(&mut self, Loop { label, uses, tasks, turns, body }: Loop<'_>) -> u32 {
        let stage = |work| staged(work, label.clone(), uses.clone(), tasks.clone());
        let stride = if let [Unit::Group(it)] = &body[..] { it.schedule.turns as u64 } else { 1 };
        let head = self.add(stage(Work::Start), Options::default());
        let ends = self.sequence(body, tasks.clone(), head);
        let tail = self.join(&ends, stage(Work::Tail(LoopEnd::new(turns, stride, head))));
        self.stages[head as usize].work = Work::Head(LoopEnd::new(turns, stride, tail));
        for stage in self.stages[head as usize..].iter_mut().filter(|_| stride > 1) {
            if let Work::Group(group) = &mut stage.work {
                group.tail = Some(tail as usize);
            }
        }
        tail
    }

    /// The members get stages too, which no edge leads to: the group's own stage runs them.
    fn group(&mut self, group: Group<'_>, mut uses: Uses) -> u32 {
        let Optimiser { data, tuning, temporaries, .. } =
            self.optimiser.expect("it has made the group");
        let sweep = Sweep::new(&group, data, tuning.workers);
        let Group { items, schedule } = group;
        let is_in_buffers = |lifetime: &Lifetime| schedule.temporaries.contains(&lifetime.id());
        // A temporary can have one lifetime in the buffers, and another that outlasts the group.
        let mut in_buffers = BTreeSet::from_iter(schedule.temporaries.iter().map(|it| it.0));
        for (item, slot) in
            items.iter().flat_map(|item| item.uses.iter().map(move |it| (item, it.slot)))
        {
            if !temporaries.lifetime(slot, item.tasks.start).is_some_and(is_in_buffers) {
                in_buffers.remove(&slot);
            }
        }
        uses.retain(|it| !in_buffers.contains(&it.slot));

        let (label, tasks) = (items[0].label.clone(), items[0].tasks.clone());
        let number = 1 + self.groups.partition_point(|it| it[0] < tasks.start);
        let name =
            format!("group {number}: {} to {}", label.name, items[items.len() - 1].label.name);
        let own = self.add(
            staged(Work::Start, TaskLabel { name: name.into(), ..label }, uses, tasks),
            Options::default(),
        );
        let members = Vec::from_iter(items.into_iter().map(Unit::Task));
        let mut memory_steps = self.memory_steps(&members, is_in_buffers);
        for (at, member) in members.into_iter().enumerate() {
            let uses = member.uses();
            self.with_memory_steps(memory_steps.remove(&at).unwrap_or_default(), member, uses);
        }
        let members = own as usize + 1..self.stages.len();
        // The group has the place of its kernels, and the highest of their priorities.
        let mut kernels = Vec::new();
        for at in members.clone().filter(|&at| !self.sources[at].moves_memory) {
            if let Work::Host(_, preparation) = &mut self.stages[at].work {
                *preparation = Preparation::Always;
                kernels.push(self.options[at]);
            }
        }
        self.options[own as usize] =
            kernels.into_iter().max_by_key(|it| it.priority).unwrap_or_default();
        let group =
            GroupStage { sweep, members, in_buffers: Vec::from_iter(in_buffers), tail: None };
        self.stages[own as usize].work = Work::Group(Box::new(group));
        own
    }
}
