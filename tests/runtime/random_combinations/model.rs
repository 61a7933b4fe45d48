//! The sequential model: what each element holds once the operations so far have run in order.

use std::collections::{HashMap, HashSet};

use super::operation::{Access, Blend, Operation};
use crate::modelled_region::{Region, points, position};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    /// After any failure the flow may also have poisoned it, along with the rest of its array.
    Known(u64),
    Poisoned,
    /// It comes from a `write()` that has kept what a task left which the flow may not have run.
    Unknown,
}

pub struct Model {
    /// The elements of all arrays, and then the scalar that takes sums.
    pub cells: Vec<Cell>,
    /// What the program has added to the counts that it shares with others.
    pub counted: u64,
    pub has_failed: bool,
    /// The cells that have been written since the first failure. The flow may have skipped those tasks,
    /// for poison elsewhere in an array that they read, and then the cells are poisoned.
    pub doubtful: HashSet<usize>,
}

impl Cell {
    pub fn map(self, change: impl FnOnce(u64) -> u64) -> Self {
        self.with(Self::Known(0), |own, _| change(own))
    }

    fn with(self, other: Self, combine: impl FnOnce(u64, u64) -> u64) -> Self {
        match (self, other) {
            (Self::Known(own), Self::Known(other)) => Self::Known(combine(own, other)),
            (Self::Poisoned, _) | (_, Self::Poisoned) => Self::Poisoned,
            _ => Self::Unknown,
        }
    }
}

impl Model {
    pub fn of(&self, region: &Region) -> Vec<Cell> {
        region.cells.iter().map(|&at| self.cells[at]).collect()
    }

    pub fn set(&mut self, region: &Region, cells: impl IntoIterator<Item = Cell>) {
        region.cells.iter().zip(cells).for_each(|(&at, cell)| self.cells[at] = cell);
    }

    /// Its elements, unless a task that reads them would not run.
    fn read(&self, region: &Region) -> Option<Vec<Cell>> {
        Some(self.of(region)).filter(|cells| !cells.contains(&Cell::Poisoned))
    }

    /// What a task with that access finds, unless it would not run.
    fn before(&self, region: &Region, access: Access) -> Option<Vec<Cell>> {
        let kept = |at: &usize| match self.cells[*at] {
            _ if self.doubtful.contains(at) => Cell::Unknown,
            Cell::Poisoned => Cell::Known(0),
            cell => cell,
        };
        match (access, self.read(region)) {
            (Access::Overwrite, _) => Some(vec![Cell::Known(0); region.cells.len()]),
            (Access::Write, _) => Some(region.cells.iter().map(kept).collect()),
            // It works on a private copy, so it runs whatever the data holds.
            (Access::Accumulate, _) => Some(self.of(region)),
            (_, cells) => cells,
        }
    }

    fn finish(&mut self, region: &Region, cells: Option<Vec<Cell>>) {
        self.doubtful.extend(region.cells.iter().filter(|_| self.has_failed));
        self.set(region, cells.unwrap_or_else(|| vec![Cell::Poisoned; region.cells.len()]));
    }

    fn blend(&self, Blend { from, to, recipe, margin, access, .. }: &Blend) -> Option<Vec<Cell>> {
        let (sources, old) = (self.read(from)?, self.before(to, *access)?);
        let new = |(at, old): ([usize; 2], Cell)| {
            if !recipe.sets(at, to.extents(), *margin) {
                return old;
            }
            let source =
                recipe.source(at, from.extents()).and_then(|near| position(near, from.extents()));
            let old = if recipe.kept == 0 { Cell::Known(0) } else { old };
            old.with(source.map_or(Cell::Known(0), |near| sources[near]), |old, source| {
                recipe.value(old, source)
            })
        };
        (recipe.fails_at < 0).then(|| points(to.extents()).zip(old).map(new).collect())
    }

    pub fn apply(&mut self, operation: &Operation) {
        match operation {
            Operation::Blend(blend) => {
                self.finish(&blend.to, self.blend(blend));
                self.has_failed |= blend.recipe.fails_at >= 0;
            }
            Operation::Copy { from, to, .. } => self.finish(to, self.read(from)),
            Operation::Swap { from, to } => {
                let [first, second] = [from, to].map(|region| self.of(region));
                self.finish(from, Some(second));
                self.finish(to, Some(first));
            }
            Operation::Fill { to, value, .. } => {
                self.finish(to, Some(vec![Cell::Known(*value); to.cells.len()]))
            }
            Operation::Sum { from, access } => {
                let terms = self.of(from);
                let sum = self.cells.last_mut().unwrap();
                let first = if matches!(access, Access::Write | Access::Overwrite) {
                    Cell::Known(0)
                } else {
                    *sum
                };
                *sum = terms.into_iter().fold(first, |sum, term| sum.with(term, u64::wrapping_add));
            }
            Operation::Threads { to, salt, access } => {
                let change = |([row, _], old): ([usize; 2], Cell)| match row % 2 {
                    0 => old.map(|old| old.wrapping_mul(5).wrapping_add(*salt)),
                    _ => old,
                };
                let old = self.before(to, *access);
                self.finish(to, old.map(|old| points(to.extents()).zip(old).map(change).collect()));
            }
            Operation::Count { amount, .. } => self.counted += amount,
            Operation::Repeat(turns, body) => self.repeat(*turns, body),
            Operation::While(turns, body) => self.repeat(u64::from(*turns), body),
        }
    }

    /// A failure in a loop poisons all that it writes, with the arrays that it merges into.
    fn repeat(&mut self, turns: u64, body: &[Operation]) {
        (0..turns).flat_map(|_| body).for_each(|operation| self.apply(operation));
        self.doubtful.extend((0..self.cells.len()).filter(|_| self.has_failed));
    }
}

/// Does to the model's view of `operations` what `Plan::with` does: regions inside `old` move to `new`.
pub fn rebind(operations: &mut [Operation], old: &Region, new: &Region) {
    let moved: HashMap<_, _> = old.cells.iter().copied().zip(new.cells.iter().copied()).collect();
    let follow = |region: &mut Region| {
        if let Some(cells) = region.cells.iter().map(|at| moved.get(at).copied()).collect() {
            region.cells = cells;
        }
    };
    for operation in operations {
        match operation {
            Operation::Blend(Blend { from, to, .. })
            | Operation::Copy { from, to, .. }
            | Operation::Swap { from, to } => {
                follow(from);
                follow(to);
            }
            Operation::Fill { to, .. } | Operation::Threads { to, .. } => follow(to),
            Operation::Sum { from, .. } => follow(from),
            Operation::Repeat(_, body) | Operation::While(_, body) => rebind(body, old, new),
            Operation::Count { .. } => {}
        }
    }
}
