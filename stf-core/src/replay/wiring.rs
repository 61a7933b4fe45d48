//! From a plan's items to stages and the edges among them.

use std::ops::Range;
use std::sync::Arc;

use super::fusion::{Items, Unit, fuse, has_room};
use super::program::{LoopEnd, Source, Stage, Work};
use super::{Body, Script, Step};
use crate::backend::cuda::{self, Engine, LaunchPlan};
use crate::error::TaskLabel;
use crate::executor::Options;
use crate::graph::{Item, Kind, Name, Uses, predecessors, summarise};

/// The stages are in an order in which they can run.
pub(super) struct Wiring<'a> {
    pub stages: Vec<Stage>,
    pub sources: Vec<Source>,
    pub options: Vec<Options>,
    pub edges: Vec<(u32, u32)>,
    name: &'a Name,
    engine: Option<&'a Arc<Engine>>,
    /// For each GPU, whether its kernels become graphs.
    has_room: Vec<bool>,
}

pub(super) fn wire<'a>(
    script: &Script,
    name: &'a Name,
    engine: Option<&'a Arc<Engine>>,
) -> Wiring<'a> {
    let mut wiring = Wiring {
        stages: Vec::with_capacity(script.tasks + 2),
        sources: Vec::with_capacity(script.tasks + 2),
        options: Vec::new(),
        edges: Vec::new(),
        name,
        engine,
        has_room: engine.map(|engine| has_room(script, engine)).unwrap_or_default(),
    };
    let bare = |work| staged(work, TaskLabel::here(""), Uses::new(), 0..0);
    let first = wiring.add(bare(Work::Start), Options::default());
    let ends = wiring.sequence(script.items(), first);
    wiring.join(&ends, bare(Work::End));
    wiring
}

fn staged(work: Work, label: TaskLabel, uses: Uses, tasks: Range<usize>) -> (Stage, Source) {
    (Stage { work, uses }, Source { label, tasks })
}

impl Wiring<'_> {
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
        let units = match self.engine {
            Some(engine) => fuse(items, engine, &self.has_room),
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
                let graph = cuda::Graph::new(self.name.clone(), device, kernels(items), &uses);
                let stage = staged(Work::Graph(Box::new(graph)), label, uses, tasks);
                return self.add(stage, Options::default().for_issuing());
            }
        };
        match kind {
            Kind::Task(Step { body: Body::Gpu(plan), options, .. }) => self.add(
                staged(Work::Gpu(Arc::clone(plan)), label, uses, tasks),
                options.for_issuing(),
            ),
            Kind::Task(Step { body: Body::Library(library), options, .. }) => self.add(
                staged(Work::Library(Arc::clone(library)), label, uses, tasks),
                options.for_issuing(),
            ),
            Kind::Task(Step { body: Body::Cpu(body), options, .. }) => {
                let prefetches = self.engine.is_some() && !options.blocking;
                let stage = staged(Work::Cpu(Arc::clone(body)), label, uses, tasks);
                self.add(stage, Options { prefetches, ..*options })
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

fn kernels(items: Items<'_>) -> Vec<Item<Arc<LaunchPlan>>> {
    let convert = |Item { label, uses, tasks, kind }: Item<&Step>| {
        let kind = match kind {
            Kind::Task(Step { body: Body::Gpu(plan), .. }) => Kind::Task(Arc::clone(plan)),
            Kind::Task(_) => unreachable!("only kernels for a GPU are fused"),
            Kind::Loop(turns, body) => Kind::Loop(turns, kernels(body)),
        };
        Item { label, uses, tasks, kind }
    };
    items.into_iter().map(convert).collect()
}
