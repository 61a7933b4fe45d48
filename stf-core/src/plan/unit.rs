//! A plan once it is optimised: its tasks and loops, of which some have been joined.

use std::ops::Range;

use super::Task;
use super::fusion::FusedKernel;
use super::strips::Group;
use crate::error::TaskLabel;
use crate::graph::{Item, Kind, Turns, Uses, summarise};

pub(super) type Items<'a> = Vec<Item<&'a Task>>;

pub(super) enum Unit<'a> {
    Task(Item<&'a Task>),
    Loop(Box<Loop<'a>>),
    Graph(Box<GpuGraph<'a>>),
    /// Tasks that run in strips on the CPU.
    Group(Group<'a>),
}

/// Tasks and loops that are one graph on a GPU.
pub(super) struct GpuGraph<'a> {
    pub device: usize,
    pub items: Items<'a>,
    pub kernels: Vec<FusedKernel>,
}

pub(super) struct Loop<'a> {
    pub label: TaskLabel,
    pub uses: Uses,
    pub tasks: Range<usize>,
    pub turns: Turns,
    /// If it is one group, a run of that may stand for several turns.
    pub body: Vec<Unit<'a>>,
}

impl<'a> Unit<'a> {
    /// A loop has units instead.
    fn items(&self) -> &[Item<&'a Task>] {
        match self {
            Self::Task(item) => std::slice::from_ref(item),
            Self::Loop(_) => &[],
            Self::Graph(graph) => &graph.items,
            Self::Group(group) => &group.items,
        }
    }

    pub fn uses(&self) -> Uses {
        match self {
            Self::Task(item) => item.uses.clone(),
            Self::Loop(it) => it.uses.clone(),
            _ => summarise(self.items().iter().map(|item| &item.uses[..])),
        }
    }

    /// `None` for a hidden task.
    pub fn first_task(&self) -> Option<usize> {
        match self {
            Self::Loop(it) => it.tasks.clone().next(),
            _ => self.items()[0].tasks.clone().next(),
        }
    }

    pub fn into_task(self) -> Option<Item<&'a Task>> {
        if let Self::Task(item) = self { Some(item) } else { None }
    }

    /// Visits the tasks at all depths.
    pub fn for_each_task(&self, visit: &mut impl FnMut(&Item<&'a Task>, &'a Task)) {
        match self {
            Self::Loop(it) => it.body.iter().for_each(|unit| unit.for_each_task(visit)),
            _ => for_each_task(self.items(), visit),
        }
    }
}

pub(super) fn for_each_task<'a>(
    items: &[Item<&'a Task>],
    visit: &mut impl FnMut(&Item<&'a Task>, &'a Task),
) {
    for item in items {
        match &item.kind {
            Kind::Task(task) => visit(item, task),
            Kind::Loop(_, body) => for_each_task(body, visit),
        }
    }
}

/// Tasks that the optimiser has joined.
#[derive(Clone, Copy)]
pub(super) enum AnyGroup<'u, 'a> {
    Strips(&'u Group<'a>),
    Kernel(&'u GpuGraph<'a>, &'u FusedKernel),
}

impl AnyGroup<'_, '_> {
    pub fn tasks(self) -> Vec<usize> {
        match self {
            Self::Strips(group) => group.items.iter().map(|it| it.tasks.start).collect(),
            Self::Kernel(_, kernel) => kernel.tasks.clone(),
        }
    }
}

/// The groups of both kinds at all depths, in the order of their first tasks.
pub(super) fn groups<'u, 'a>(units: &'u [Unit<'a>]) -> Vec<AnyGroup<'u, 'a>> {
    let mut all = Vec::new();
    for unit in units {
        match unit {
            Unit::Task(_) => {}
            Unit::Loop(it) => all.extend(groups(&it.body)),
            Unit::Graph(graph) => {
                all.extend(graph.kernels.iter().map(|it| AnyGroup::Kernel(graph, it)))
            }
            Unit::Group(group) => all.push(AnyGroup::Strips(group)),
        }
    }
    all.sort_by_cached_key(|it| it.tasks()[0]);
    all
}
