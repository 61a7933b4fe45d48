//! The items of a graph, and where each keeps its state in the graph's own memory.

use std::collections::HashMap;
use std::sync::Arc;

use crate::backend::cuda::driver::RECORD_BYTES;
use crate::backend::cuda::launch::{CONTROL_BYTES, LaunchPlan};
use crate::graph::{Item, Kind, Turns, Use};

/// This many tasks that need a workspace can run at once.
pub(super) const WORKSPACES: u64 = 4;

pub(super) type Kernels = [Item<Arc<LaunchPlan>>];

/// A graph's own memory holds a `Control` for cooperative kernels, a word that stays 0, a stamp for each
/// datum, a record for each item, and the workspaces.
pub(super) struct Layout {
    /// Their slots are positions among the graph's accesses.
    pub items: Box<Kernels>,
    /// The numbers of data, and of items at all depths.
    pub data: usize,
    pub records: usize,
    pub is_cooperative: bool,
    pub has_loops: bool,
    /// Whether a task can fail though its inputs are good.
    pub may_fail: bool,
    workspace_bytes: u64,
}

/// Items inside loops included, each before those inside it.
pub(super) fn walk<'a>(items: &'a Kernels, visit: &mut impl FnMut(&'a Item<Arc<LaunchPlan>>)) {
    for item in items {
        visit(item);
        if let Kind::Loop(_, body) = &item.kind {
            walk(body, visit);
        }
    }
}

pub(super) fn count(items: &Kernels) -> usize {
    let mut count = 0;
    walk(items, &mut |_| count += 1);
    count
}

fn renumber(items: &mut Kernels, positions: &HashMap<u32, u32>) {
    for item in items {
        item.uses.iter_mut().for_each(|it| it.slot = positions[&it.slot]);
        if let Kind::Loop(turns, body) = &mut item.kind {
            if let Turns::While { slot, .. } = turns {
                *slot = positions[slot];
            }
            renumber(body, positions);
        }
    }
}

impl Layout {
    pub fn new(mut items: Box<Kernels>, uses: &[Use]) -> Self {
        renumber(&mut items, &uses.iter().map(|it| it.slot).zip(0..).collect());
        let (mut workspace_bytes, mut is_cooperative) = (0, false);
        let (mut has_loops, mut may_fail) = (false, false);
        walk(&items, &mut |item| match &item.kind {
            Kind::Task(plan) => {
                workspace_bytes = plan.workspace_bytes.max(workspace_bytes);
                is_cooperative |= plan.is_cooperative();
                may_fail |= plan.may_fail;
            }
            Kind::Loop(..) => has_loops = true,
        });
        // More than any GPU has, and small enough to reckon with.
        let workspace_bytes = workspace_bytes.min(1 << 56).next_multiple_of(256) as u64;
        let data = uses.len();
        let records = count(&items);
        Self { items, data, records, is_cooperative, has_loops, may_fail, workspace_bytes }
    }

    /// The offset of the word that stays 0. The methods below give offsets too.
    pub fn zero(&self) -> u64 {
        CONTROL_BYTES as u64
    }

    pub fn stamp(&self, position: usize) -> u64 {
        self.zero() + 8 * (1 + position as u64)
    }

    pub fn record(&self, record: usize) -> u64 {
        self.stamp(self.data) + RECORD_BYTES * record as u64
    }

    pub fn workspace(&self, workspace: u64) -> u64 {
        self.record(self.records).next_multiple_of(256) + workspace * self.workspace_bytes
    }
}
