//! A plan once it is optimised: its tasks and loops, of which some have been joined.

use std::ops::Range;

use super::Task;
use super::strips::Group;
use crate::error::TaskLabel;
use crate::graph::{Item, Kind, Turns, Uses, summarise};

pub(super) type Items<'a> = Vec<Item<&'a Task>>;

pub(super) enum Unit<'a> {
    Task(Item<&'a Task>),
    Loop(Box<Loop<'a>>),
    /// Tasks and loops that are one graph on that GPU.
    Graph(usize, Items<'a>),
    /// Tasks that run in strips on the CPU.
    Group(Group<'a>),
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
    pub fn uses(&self) -> Uses {
        match self {
            Self::Task(item) => item.uses.clone(),
            Self::Loop(it) => it.uses.clone(),
            Self::Graph(_, items) | Self::Group(Group { items, .. }) => {
                summarise(items.iter().map(|item| &item.uses[..]))
            }
        }
    }

    pub fn first_task(&self) -> usize {
        match self {
            Self::Task(item) => item.tasks.start,
            Self::Loop(it) => it.tasks.start,
            Self::Graph(_, items) | Self::Group(Group { items, .. }) => items[0].tasks.start,
        }
    }

    pub fn into_task(self) -> Option<Item<&'a Task>> {
        if let Self::Task(item) = self { Some(item) } else { None }
    }

    /// Visits the tasks at all depths.
    pub fn for_each_task(&self, visit: &mut impl FnMut(&Item<&'a Task>, &'a Task)) {
        match self {
            Self::Task(item) => for_each_task(std::slice::from_ref(item), visit),
            Self::Loop(it) => it.body.iter().for_each(|unit| unit.for_each_task(visit)),
            Self::Graph(_, items) | Self::Group(Group { items, .. }) => for_each_task(items, visit),
        }
    }
}

fn for_each_task<'a>(items: &[Item<&'a Task>], visit: &mut impl FnMut(&Item<&'a Task>, &'a Task)) {
    for item in items {
        match &item.kind {
            Kind::Task(task) => visit(item, task),
            Kind::Loop(_, body) => for_each_task(body, visit),
        }
    }
}

/// The groups at all depths, in the order of their first tasks.
pub(super) fn groups<'u, 'a>(units: &'u [Unit<'a>]) -> Vec<&'u Group<'a>> {
    let mut all = Vec::new();
    for unit in units {
        match unit {
            Unit::Group(group) => all.push(group),
            Unit::Loop(it) => all.extend(groups(&it.body)),
            _ => {}
        }
    }
    all.sort_by_key(|it| it.items[0].tasks.start);
    all
}
