//! Finding a plan's temporaries: arrays that only the plan names, and whose contents no run leaves for
//! the next. Such an array needs memory only during its lifetimes.

use std::array;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::recycling::{Lease, Recycler};
use super::{CapturedGraph, Task, resolve};
use crate::data::{Datum, Mode};
use crate::graph::{Item, Kind, Turns};
use crate::hierarchy::{MAX_RANK, Shape};
use crate::kernel::Indexing;
use crate::task::Op;

/// A box of points or elements. Axes past the last start at 0, and have an extent of 1.
pub(super) type Block = Shape<MAX_RANK>;

/// The tasks from one that sets a temporary to the last that uses those contents. The innermost loop
/// around them all carries nothing in it from one turn to the next.
#[derive(Clone)]
pub(crate) struct Lifetime {
    pub slot: u32,
    pub tasks: Range<usize>,
    /// How many of the tasks use it.
    pub users: usize,
    /// Set if a task may read an element that none writes, which has to be zero.
    pub zeros_outside: Option<Block>,
    pub(super) lease: Arc<Lease>,
}

/// Those of one slot, in order.
type Lifetimes = SmallVec<[Lifetime; 1]>;

/// A lifetime's slot and its first task.
pub(super) type LifetimeId = (u32, usize);

impl Lifetime {
    pub(super) fn id(&self) -> LifetimeId {
        (self.slot, self.tasks.start)
    }
}

/// The arrays that a plan writes, and that have no handle.
#[derive(Default)]
pub(crate) struct Temporaries {
    /// By slot, up to the last that holds a temporary.
    lifetimes: Vec<Lifetimes>,
    /// Those that are no temporaries after all, each with the cause.
    pub kept: BTreeMap<u32, &'static str>,
}

impl Temporaries {
    pub fn is_empty(&self) -> bool {
        self.lifetimes.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = &Lifetime> {
        self.lifetimes.iter().flatten()
    }

    /// The lifetime in which that task uses the slot, if it holds a temporary.
    pub fn lifetime(&self, slot: u32, task: usize) -> Option<&Lifetime> {
        let all = self.lifetimes.get(slot as usize)?;
        all.get(all.partition_point(|it| it.tasks.end <= task))
    }

    fn of_slot(&mut self, slot: u32) -> &mut Lifetimes {
        self.lifetimes.resize_with(self.lifetimes.len().max(slot as usize + 1), Lifetimes::new);
        &mut self.lifetimes[slot as usize]
    }

    /// Adds those of a plan that is nested from the task `first` on, with these `slots`.
    pub fn append(&mut self, nested: &Self, slots: &[u32], first: usize) {
        for lifetime in nested.all() {
            let slot = slots[lifetime.slot as usize];
            let tasks = first + lifetime.tasks.start..first + lifetime.tasks.end;
            self.of_slot(slot).push(Lifetime { slot, tasks, ..lifetime.clone() });
        }
        self.kept.extend(nested.kept.iter().map(|(&slot, &cause)| (slots[slot as usize], cause)));
    }
}

/// One access to an array that has no handle.
struct Usage<'a> {
    item: &'a Item<&'a Task>,
    task: &'a Task,
    access: usize,
    /// The tasks of the innermost loop around it, and of the innermost `while`.
    in_loop: Range<usize>,
    in_while: Range<usize>,
}

impl CapturedGraph {
    /// For a graph whose recording has just ended. `is_unwritten` tells whether no task has ever had a
    /// datum to write, so that it starts as zeros.
    pub fn find_temporaries(
        &mut self,
        recycler: &Arc<Recycler>,
        is_unwritten: impl Fn(&Datum) -> bool,
    ) {
        let is_unnamed = |&slot: &u32| {
            let (owner, datum) = (&self.data[slot as usize], self.data[slot as usize].datum());
            Arc::strong_count(owner) == 1
                && !(datum.is_token() || datum.is_borrowed || datum.is_symmetric)
                && !datum.axes().is_empty()
                && datum.member().is_none()
                && self.temporaries.lifetimes.get(slot as usize).is_none_or(|it| it.is_empty())
        };
        let written = self.uses().filter(|it| it.mode.writes()).map(|it| it.slot);
        let unnamed = Vec::from_iter(written.filter(is_unnamed));
        if unnamed.is_empty() {
            return;
        }
        let mut usages = Vec::from_iter(self.data.iter().map(|_| None));
        unnamed.iter().for_each(|&slot| usages[slot as usize] = Some(Vec::new()));
        let (items, lease) = (self.items(), Lease::new(recycler));
        list_usages(&items, (0..usize::MAX, 0..usize::MAX), &mut usages);
        let data = self.recorded_data();
        let found = Vec::from_iter((0..).zip(usages).filter_map(|(slot, usages)| {
            let usages = usages?;
            let array = Array { slot, data: &data, usages: &usages };
            Some((slot, array.lifetimes(&lease, is_unwritten(array.datum()))))
        }));
        for (slot, found) in found {
            match found {
                Ok(lifetimes) => {
                    self.temporaries.kept.remove(&slot);
                    *self.temporaries.of_slot(slot) = lifetimes;
                }
                Err(cause) => _ = self.temporaries.kept.insert(slot, cause),
            }
        }
    }
}

/// Fills in the `usages` of each slot that has a list.
fn list_usages<'a>(
    items: &'a [Item<&'a Task>],
    (in_loop, in_while): (Range<usize>, Range<usize>),
    usages: &mut [Option<Vec<Usage<'a>>>],
) {
    for item in items {
        match &item.kind {
            Kind::Task(task) => {
                for (access, it) in item.uses.iter().enumerate() {
                    let (in_loop, in_while) = (in_loop.clone(), in_while.clone());
                    if let Some(usages) = &mut usages[it.slot as usize] {
                        usages.push(Usage { item, task, access, in_loop, in_while });
                    }
                }
            }
            Kind::Loop(turns, body) => {
                let in_while =
                    if let Turns::While { .. } = turns { &item.tasks } else { &in_while };
                list_usages(body, (item.tasks.clone(), in_while.clone()), usages);
            }
        }
    }
}

/// An array that has no handle, with all its usages in order.
struct Array<'a> {
    slot: u32,
    /// By slot.
    data: &'a [Arc<Datum>],
    usages: &'a [Usage<'a>],
}

impl Array<'_> {
    fn datum(&self) -> &Datum {
        &self.data[self.slot as usize]
    }

    fn whole(&self) -> Block {
        Block::from_parts([0; _], self.datum().extents())
    }

    /// Whether those tasks include all its usages.
    fn is_within(&self, tasks: &Range<usize>) -> bool {
        let ends = [self.usages.first(), self.usages.last()];
        ends.into_iter().flatten().all(|it| tasks.contains(&it.item.tasks.start))
    }

    fn lifetimes(&self, lease: &Arc<Lease>, is_unwritten: bool) -> Result<Lifetimes, &'static str> {
        if self.datum().is_in_tree() {
            return Err("it has regions");
        }
        if self.usages.iter().any(|it| matches!(it.task.op, Op::Swap)) {
            return Err("it is swapped");
        }
        let set = SmallVec::<[_; 2]>::from_iter(
            self.usages.iter().map_while(|it| self.surely_set(it)).take(MOST_BLOCKS),
        );
        let Some(&first) = set.first() else {
            return Err(
                "its first task may not set every element, so the last run's values can show",
            );
        };
        let is_set = |block: Block| set.iter().any(|it| contains(it, &block));
        let mut zeros_outside = None;
        if !is_set(self.whole()) {
            if !is_unwritten {
                return Err("it was made with contents, and its first task sets only some");
            }
            if self.usages.iter().any(|it| it.mode().writes() && !is_set(self.used(it))) {
                return Err("a later task writes elements that its first does not set");
            }
            zeros_outside = self.usages.iter().any(|it| !is_set(self.used(it))).then_some(first);
        }
        let starts_anew =
            |it: &Usage<'_>| it.mode() == Mode::Overwrite && self.is_within(&it.in_loop);
        let lifetime = |usages: &[Usage<'_>]| Lifetime {
            slot: self.slot,
            tasks: usages[0].item.tasks.start..usages[usages.len() - 1].item.tasks.end,
            users: usages.chunk_by(|one, next| one.item.tasks == next.item.tasks).count(),
            zeros_outside,
            lease: Arc::clone(lease),
        };
        Ok(self.usages.chunk_by(|_, next| !starts_anew(next)).map(lifetime).collect())
    }

    /// The elements that a usage sets whenever any other is reached, if it reads none first.
    fn surely_set(&self, usage: &Usage<'_>) -> Option<Block> {
        match (usage.mode(), &usage.task.op) {
            _ if !self.is_within(&usage.in_while) => None,
            (Mode::Overwrite, _) => Some(self.whole()),
            (Mode::Write, Op::ParallelFor(call, points)) => {
                let mut is_set = false;
                call.for_each_data_leaf(|_, leaf, access| {
                    is_set |= access == usage.access && call.def.overwritten_leaves.contains(&leaf);
                });
                (is_set && call.indexing[usage.access] == Indexing::OwnPoints)
                    .then(|| Block::from_parts(points.start, points.extents))
            }
            _ => None,
        }
    }

    /// A box around the elements that a usage may read or write.
    fn used(&self, usage: &Usage<'_>) -> Block {
        let Op::ParallelFor(call, points) = &usage.task.op else { return self.whole() };
        if points.len() == 0 {
            return Block::from_parts([0; _], [0; _]);
        }
        let footprint =
            call.footprints(points, &resolve(&usage.item.uses, self.data)).each[usage.access];
        let along: [_; MAX_RANK] = array::from_fn(|axis| {
            let (offsets, extent) = (footprint[axis], self.whole().extents()[axis] as i64);
            let end = points.start[axis] + points.extents[axis] as i64;
            let ends =
                [points.start[axis].saturating_add(offsets.low), end.saturating_add(offsets.high)];
            if offsets.wraps { [0, extent] } else { ends.map(|it| it.clamp(0, extent.max(0))) }
        });
        Block::from_parts(
            along.map(|[start, _]| start),
            along.map(|[start, end]| (end - start) as usize),
        )
    }
}

/// How many tasks in a row can together set an array.
const MOST_BLOCKS: usize = 32;

impl Usage<'_> {
    fn mode(&self) -> Mode {
        self.item.uses[self.access].mode
    }
}

fn contains(outer: &Block, inner: &Block) -> bool {
    let end = |block: &Block, axis: usize| {
        i128::from(block.start()[axis]) + block.extents()[axis] as i128
    };
    let is_inside =
        |axis| outer.start()[axis] <= inner.start()[axis] && end(inner, axis) <= end(outer, axis);
    inner.is_empty() || (0..MAX_RANK).all(is_inside)
}
