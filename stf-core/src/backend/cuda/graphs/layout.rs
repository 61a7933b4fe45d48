//! The items of a graph, and where each keeps its state in the graph's own memory.

use std::collections::HashMap;
use std::sync::Arc;

use crate::backend::Overlaid;
use crate::backend::cuda::driver::RECORD_BYTES;
use crate::backend::cuda::launch::{CONTROL_BYTES, LaunchPlan};
use crate::graph::{Item, Kind, Turns, Use};

/// This many tasks that need a workspace can run at once.
pub(super) const WORKSPACES: u64 = 4;

pub(super) type Kernels = [Item<Arc<LaunchPlan>>];

/// A graph's own memory holds a `Control` for cooperative kernels, a word that stays 0, a stamp for each
/// datum, a record for each item, and the workspaces.
pub(crate) struct Layout {
    /// Their slots are positions among the graph's accesses, and past those among its overlaid temporaries.
    pub items: Box<Kernels>,
    /// By their first tasks.
    pub fused: HashMap<usize, FusedLaunch>,
    /// Their hosts are positions too.
    pub overlaid: Vec<Overlaid>,
    /// The numbers of data, and of items at all depths.
    pub data: usize,
    pub records: usize,
    pub is_cooperative: bool,
    pub has_loops: bool,
    /// Whether a task can fail though its inputs are good.
    pub may_fail: bool,
    workspace_bytes: u64,
}

/// One launch for that many `tasks`; see `Fused`.
pub(crate) struct FusedLaunch {
    pub tasks: usize,
    pub plan: Arc<LaunchPlan>,
    pub accesses: Vec<usize>,
}

/// The items at all depths, each before those inside it.
pub(super) fn flatten(items: &Kernels) -> Vec<&Item<Arc<LaunchPlan>>> {
    let mut all = Vec::new();
    for item in items {
        all.push(item);
        if let Kind::Loop(_, body) = &item.kind {
            all.extend(flatten(body));
        }
    }
    all
}

/// The kernels at all depths.
pub(super) fn plans(items: &Kernels) -> impl Iterator<Item = &LaunchPlan> {
    flatten(items).into_iter().filter_map(|item| match &item.kind {
        Kind::Task(plan) => Some(&**plan),
        Kind::Loop(..) => None,
    })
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
    /// As in `Joining`.
    pub fn new(
        mut items: Box<Kernels>,
        uses: &[Use],
        fused: HashMap<usize, FusedLaunch>,
        mut overlaid: Vec<Overlaid>,
    ) -> Self {
        let slots = uses.iter().map(|it| it.slot).chain(overlaid.iter().map(|it| it.slot));
        let positions = HashMap::from_iter(slots.zip(0..));
        renumber(&mut items, &positions);
        overlaid.iter_mut().for_each(|it| it.owner = it.owner.map(|slot| positions[&slot]));
        let workspace_bytes = plans(&items).map(|it| it.workspace_bytes).max().unwrap_or(0);
        let is_cooperative = plans(&items).any(LaunchPlan::is_cooperative);
        let may_fail = plans(&items).any(|it| it.may_fail);
        let has_loops = items.iter().any(|it| matches!(it.kind, Kind::Loop(..)));
        // More than any GPU has, and small enough to reckon with.
        let workspace_bytes = workspace_bytes.min(1 << 56).next_multiple_of(256) as u64;
        let data = positions.len();
        let records = flatten(&items).len();
        Self {
            items,
            fused,
            overlaid,
            data,
            records,
            is_cooperative,
            has_loops,
            may_fail,
            workspace_bytes,
        }
    }

    /// The overlaid temporary at that position among the data, if it is one.
    pub fn overlaid_at(&self, position: usize) -> Option<&Overlaid> {
        self.overlaid.get((position + self.overlaid.len()).checked_sub(self.data)?)
    }

    /// The position of the access whose memory holds that datum, unless it is only in registers.
    pub fn memory_of(&self, position: usize) -> Option<usize> {
        self.overlaid_at(position).map_or(Some(position), |it| it.owner.map(|owner| owner as usize))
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
