//! The passes over a plan's items, and why they leave tasks apart.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashSet;

use super::fusion::fuse;
use super::graphs::{Part, find_graphs, has_room};
use super::strips::{Group, find_groups, join_turns};
use super::temporaries::Temporaries;
pub(super) use super::tuning::Tuning;
use super::unit::{GpuGraph, Items, Loop, Unit};
use super::{CapturedGraph, Target, Task};
use crate::backend::Backend;
use crate::data::Datum;
use crate::graph::{Item, Kind, Turns};
use crate::ir::Footprint;

/// Why a task is not in a group, or not in that of its neighbour. Data is known by its slot, and a task by its
/// number, which a hidden task lacks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    IsNoParallelFor,
    IsLoop,
    IsAloneOnGpu,
    IsOnGpus,
    IsOnRanks,
    IsElsewhere,
    HasNoRows,
    WritesAnywhere,
    HasOpenLoop,
    Prints,
    IsArithmetic,
    FitsCache,
    SavesLittle,
    HasNoNeighbour,
    IsFar(u32),
    Reduces(u32),
    WritesAfterFailure(u32),
    IsAwaited(Option<usize>),
    FillsCache,
    HasFewRows,
    IsTooLarge,
    /// The group has reached this number of tasks.
    IsFull(usize),
    MayFail,
    HasLoopOfUnknownLength,
    OwnsMore,
    HasOtherShape,
    IsNotPointWise(u32),
    ReducesToo,
    /// For a loop: that task cannot be in a group.
    HasOutsider(Option<usize>),
    HoldsLoop,
    TestsEachTurn,
}

pub(super) struct Remark {
    /// For a loop, its first task.
    pub task: usize,
    pub is_of_loop: bool,
    /// The earlier task that it is not joined with.
    pub neighbour: Option<usize>,
    pub cause: Cause,
}

pub(super) struct Optimiser<'a> {
    /// By slot.
    pub data: &'a [Arc<Datum>],
    pub temporaries: &'a Temporaries,
    pub tuning: &'a Tuning,
    /// A large plan has few different ones.
    footprints: RefCell<HashSet<Rc<Footprint>>>,
    /// Only an explanation has them.
    pub remarks: Option<RefCell<Vec<Remark>>>,
}

/// All that turns a graph's items into units.
pub(super) struct Passes<'a> {
    gpus: Option<&'a dyn Backend>,
    /// For each GPU, whether its kernels are joined.
    has_room: Vec<bool>,
    pub optimiser: Option<Optimiser<'a>>,
}

impl Optimiser<'_> {
    pub fn shared(&self, footprint: Footprint) -> Rc<Footprint> {
        let mut known = self.footprints.borrow_mut();
        known.get(&footprint).cloned().unwrap_or_else(|| {
            let new = Rc::new(footprint);
            known.insert(Rc::clone(&new));
            new
        })
    }

    pub fn remark(&self, item: &Item<&Task>, neighbour: Option<&Item<&Task>>, cause: Cause) {
        if let Some(remarks) = self.remarks.as_ref().filter(|_| !item.tasks.is_empty()) {
            let (task, neighbour) = (item.tasks.start, neighbour.map(|it| it.tasks.start));
            let is_of_loop = matches!(item.kind, Kind::Loop(..));
            remarks.borrow_mut().push(Remark { task, is_of_loop, neighbour, cause });
        }
    }
}

impl<'a> Passes<'a> {
    /// `data` is by slot.
    pub fn new(graph: &'a CapturedGraph, data: &'a [Arc<Datum>], target: &'a Target) -> Self {
        let (gpus, temporaries) = (target.gpus.as_deref(), &graph.temporaries);
        Self {
            gpus,
            has_room: gpus
                .map(|gpus| has_room(graph, gpus, target.tuning.is_some()))
                .unwrap_or_default(),
            optimiser: target.tuning.as_ref().map(|tuning| Optimiser {
                data,
                temporaries,
                tuning,
                footprints: RefCell::default(),
                remarks: None,
            }),
        }
    }

    /// The units are in an order in which they can run.
    pub fn apply(&self, items: Items<'a>) -> Vec<Unit<'a>> {
        let unit = |part| match part {
            Part::Alone(item) => self.unit(item),
            Part::Graph(device, items) => {
                let optimiser = self.optimiser.as_ref().filter(|it| it.tuning.fuses_kernels);
                let kernels = optimiser.map(|it| fuse(&items, it)).unwrap_or_default();
                Unit::Graph(Box::new(GpuGraph { device, items, kernels }))
            }
        };
        let units = match self.gpus {
            Some(gpus) => find_graphs(items, gpus, &self.has_room).into_iter().map(unit).collect(),
            None => items.into_iter().map(|item| self.unit(item)).collect(),
        };
        match &self.optimiser {
            Some(optimiser) => find_groups(units, optimiser),
            None => units,
        }
    }

    fn unit(&self, item: Item<&'a Task>) -> Unit<'a> {
        let Kind::Loop(turns, body) = &item.kind else { return Unit::Task(item) };
        let schedule = self.optimiser.as_ref().and_then(|optimiser| {
            let joined = match *turns {
                Turns::Count(1) => return None,
                Turns::Count(count) => join_turns(body, count, optimiser),
                Turns::While { .. } => Err(Cause::TestsEachTurn),
            };
            joined.inspect_err(|&cause| optimiser.remark(&item, None, cause)).ok()
        });
        let Item { label, uses, tasks, kind: Kind::Loop(turns, items) } = item else {
            unreachable!("it is a loop")
        };
        let body = match schedule {
            Some(schedule) => vec![Unit::Group(Group { items, schedule: Arc::new(schedule) })],
            None => self.apply(items),
        };
        Unit::Loop(Box::new(Loop { label, uses, tasks, turns, body }))
    }
}
