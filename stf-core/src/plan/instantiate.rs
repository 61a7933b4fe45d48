//! From a plan's units to stages and the edges among them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::group_stage::GroupStage;
use super::optimiser::{Optimiser, Passes};
use super::overlay::{LEAST_GPU_BYTES, overlay};
use super::recycling::{Birth, Temporary};
use super::stages::{Joined, LoopEnd, Source, Stage, StageTable, Work};
use super::strips::{Group, Sweep};
use super::temporaries::Lifetime;
use super::unit::{AnyGroup, GpuGraph, Loop, Unit, for_each_task, groups};
use super::{CapturedGraph, Instance, Target, Task, resolve};
use crate::backend::{Backend, Fused, Fusion, Guest, Joining};
use crate::data::Mode;
use crate::error::TaskLabel;
use crate::executor::{ExecutableGraph, Options, Preparation, Signal};
use crate::graph::{Item, Kind, Name, Uses, predecessors};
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
    optimiser: Option<&'a Optimiser<'a>>,
    /// By slot.
    temporaries: BTreeMap<u32, Arc<Temporary>>,
    /// The tasks of each group.
    groups: Vec<Vec<usize>>,
}

/// What has to be done for temporaries before a unit, and after it.
#[derive(Default)]
struct Turnover {
    births: Vec<Birth>,
    uses: Vec<Arc<Temporary>>,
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
        temporaries: BTreeMap::new(),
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
        Source { label, origin: Origin::User, runs_dry: false, tasks, joined: None },
    )
}

fn bare(work: Work) -> (Stage, Source) {
    staged(work, TaskLabel::here(""), Uses::new(), 0..0)
}

fn is_within(lifetime: &Lifetime, tasks: &Range<usize>) -> bool {
    tasks.start <= lifetime.tasks.start && lifetime.tasks.end <= tasks.end
}

/// Whether the unit itself finds the memory for all of a lifetime.
fn holds(unit: &Unit<'_>, lifetime: &Lifetime) -> bool {
    match unit {
        Unit::Loop(it) => is_within(lifetime, &it.tasks),
        Unit::Group(it) => it.schedule.temporaries.contains(&lifetime.id()),
        Unit::Task(_) | Unit::Graph(..) => false,
    }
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
        let mut turnovers = self.turnovers(&units, |it| {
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
            let turnover = turnovers.remove(&exits.len()).unwrap_or_default();
            exits.push(self.with_turnover(turnover, unit, uses));
        }
        if exits.is_empty() {
            return vec![start];
        }
        exits.into_iter().zip(is_followed).filter(|it| !it.1).map(|it| it.0).collect()
    }

    /// By the position of the unit, for the lifetimes that are `wanted` and that no unit holds.
    fn turnovers(
        &mut self,
        units: &[Unit<'_>],
        wanted: impl Fn(&Lifetime) -> bool,
    ) -> BTreeMap<usize, Turnover> {
        let Some(temporaries) = self.optimiser.map(|it| it.temporaries).filter(|it| !it.is_empty())
        else {
            return BTreeMap::new();
        };
        // Each lifetime with the units that use it, and whether any task does so on the host.
        let mut found = BTreeMap::<_, (&Lifetime, Vec<usize>, bool)>::new();
        for (at, unit) in units.iter().enumerate() {
            unit.for_each_task(&mut |item, task| {
                let lifetimes = item
                    .uses
                    .iter()
                    .filter_map(|it| temporaries.lifetime(it.slot, item.tasks.start));
                for lifetime in lifetimes.filter(|it| wanted(it) && !holds(unit, it)) {
                    let (_, users, is_on_host) =
                        found.entry(lifetime.id()).or_insert((lifetime, Vec::new(), false));
                    users.extend((users.last() != Some(&at)).then_some(at));
                    *is_on_host |= !matches!(task.body, Body::Device(_));
                }
            });
        }
        // A graph that is given new memory has to be updated, so that is done only where another can use the old.
        let Optimiser { data, tuning, .. } = self.optimiser.expect("it has found them");
        found.retain(|id, (.., is_on_host)| {
            *is_on_host || tuning.joins_all || data[id.0 as usize].bytes() >= LEAST_GPU_BYTES
        });
        let gpu_births = BTreeSet::from_iter(found.values().filter(|it| !it.2).map(|it| it.1[0]));
        found.retain(|_, (.., is_on_host)| *is_on_host || gpu_births.len() > 1);

        let mut turnovers = BTreeMap::<usize, Turnover>::new();
        for (lifetime, users, is_on_host) in found.into_values() {
            let temporary =
                self.temporaries.entry(lifetime.slot).or_insert_with(|| Temporary::new(lifetime));
            users
                .iter()
                .for_each(|&at| turnovers.entry(at).or_default().uses.push(Arc::clone(temporary)));
            let (temporary, zeros_outside) = (Arc::clone(temporary), lifetime.zeros_outside);
            let birth = Birth { temporary, users: users.len(), is_on_host, zeros_outside };
            turnovers.entry(users[0]).or_default().births.push(birth);
        }
        turnovers
    }

    /// Returns the last stage.
    fn with_turnover(
        &mut self,
        Turnover { births, uses: used }: Turnover,
        unit: Unit<'_>,
        uses: Uses,
    ) -> u32 {
        if !births.is_empty() {
            // Memory is taken as late as can be, so that there is some to take.
            let birth = self.add(bare(Work::Births(births.into())), Options::default());
            self.edges.push((birth, birth + 1));
        }
        let exit = self.unit(unit, uses);
        if used.is_empty() {
            return exit;
        }
        let end = self.join(&[exit], bare(Work::EndOfUse(used.into())));
        self.options[end as usize].priority = i32::MAX;
        end
    }

    /// Returns its last stage.
    fn unit(&mut self, unit: Unit<'_>, uses: Uses) -> u32 {
        match unit {
            Unit::Task(Item { label, tasks, kind, .. }) => {
                let Kind::Task(task) = kind else {
                    unreachable!("a loop is a unit of its own kind")
                };
                let work = match &task.body {
                    Body::Device(body) => Work::Device(Arc::clone(body)),
                    Body::Shared(body) => Work::Host(body.clone(), task.options.preparation),
                    _ => unreachable!("a captured task has been lowered and shared"),
                };
                if let Op::MessageEnd(signal) = &task.op {
                    self.signals.push((self.stages.len() as u32, Arc::clone(signal)));
                }
                let (stage, source) = staged(work, label, uses, tasks);
                let source = Source {
                    origin: task.origin,
                    runs_dry: matches!(task.op, Op::Swap | Op::Alias),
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

    fn graph(&mut self, GpuGraph { device, items, kernels }: GpuGraph<'_>, mut uses: Uses) -> u32 {
        let (label, tasks) = (items[0].label.clone(), items[0].tasks.clone());
        let gpus = self.gpus.expect("only their tasks are joined");
        let mut members = BTreeMap::new();
        let mut joined = Joined { name: self.name.clone(), tasks: Vec::new(), fused: Vec::new() };
        for_each_task(&items, &mut |item, task| {
            joined.tasks.push(item.tasks.start);
            members.extend(
                (!kernels.is_empty()).then(|| (item.tasks.start, (task, item.uses.clone()))),
            );
        });
        let mut guests = Vec::new();
        if let Some(optimiser @ Optimiser { data, .. }) = self.optimiser {
            let mut compiled = Vec::new();
            for kernel in &kernels {
                let tasks = kernel
                    .tasks
                    .iter()
                    .map(|it| (members[it].0, resolve(&members[it].1, data)))
                    .collect();
                let temporaries =
                    kernel.in_registers.iter().map(|&slot| &*data[slot as usize]).collect();
                // Each task has been compiled by itself, so one that cannot be fused still runs.
                if let Ok((body, accesses)) = gpus.fuse(&Fusion { tasks, temporaries }) {
                    joined.fused.push(Fused { tasks: kernel.tasks.clone(), body, accesses });
                    compiled.push(kernel);
                }
            }
            let overlay = overlay(&items, &compiled, optimiser);
            uses.retain(|it| !overlay.contains_key(&it.slot));
            // No task reads what a block of memory held before.
            let hosts = BTreeSet::from_iter(overlay.values().flatten());
            uses.iter_mut()
                .filter(|it| hosts.contains(&it.slot))
                .for_each(|it| it.mode = Mode::Overwrite);
            guests.extend(overlay.iter().map(|(&slot, &host)| Guest {
                slot,
                datum: Arc::clone(&data[slot as usize]),
                host,
            }));
        }
        let items = items.into_iter().map(|item| item.map(device_body)).collect();
        let body = gpus.join(Joining {
            name: self.name.clone(),
            device,
            items,
            uses: &uses,
            fused: &joined.fused,
            guests,
        });
        let mut stage = staged(Work::Device(body), label, uses, tasks);
        stage.1.joined = Some(Box::new(joined));
        self.add(stage, Options::default().for_issuing())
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
        let mut turnovers = self.turnovers(&members, is_in_buffers);
        for (at, member) in members.into_iter().enumerate() {
            let uses = member.uses();
            self.with_turnover(turnovers.remove(&at).unwrap_or_default(), member, uses);
        }
        let members = own as usize + 1..self.stages.len();
        // The group has the place of its kernels, and the highest of their priorities.
        let mut kernels = Vec::new();
        for at in members.clone().filter(|&at| !self.sources[at].runs_dry) {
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

fn device_body(task: &Task) -> Arc<dyn DeviceTask> {
    let Body::Device(body) = &task.body else { unreachable!("only tasks for a GPU are fused") };
    Arc::clone(body)
}
