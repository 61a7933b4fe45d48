//! Which data is in each slot of a plan.
//!
//! `Plan::with` only notes its change, and the table is made when it is next needed. So rebinding all
//! the data of a large plan, one by one, takes time in proportion to their number.

use std::collections::{BTreeMap, HashMap};
use std::iter::successors;
use std::sync::{Arc, OnceLock};

use super::CapturedGraph;
use crate::data::{Access, Datum, Owner, RegionIndex, refuse_overlaps};
use crate::error::{Result, bail};

/// A table is made at the latest when there is a change for each this many slots.
const SLOTS_PER_CHANGE: usize = 16;

/// The data in each slot.
pub(super) struct Table {
    slots: Vec<Slot>,
    pub data: Arc<[Arc<Datum>]>,
    /// Why the plan cannot run on this data, if so.
    pub overlap: Result<()>,
}

#[derive(Clone)]
struct Slot {
    owner: Arc<Owner>,
    /// The elements of the datum whose rebinding has put it there. A region follows the smallest
    /// rebound datum that contains it.
    source_len: usize,
}

/// One call of `Plan::with`, after the `earlier` ones.
struct Change {
    slots: Vec<(usize, Slot)>,
    earlier: Option<Arc<Change>>,
    /// With the earlier ones.
    count: usize,
}

/// A long chain would overflow the stack if each link dropped the next.
impl Drop for Change {
    fn drop(&mut self) {
        while let Some(mut earlier) = self.earlier.take().and_then(Arc::into_inner) {
            self.earlier = earlier.earlier.take();
        }
    }
}

/// A table, and the changes since it was made.
pub(super) struct BoundData {
    base: Arc<Table>,
    changes: Option<Arc<Change>>,
    changed: OnceLock<Arc<Table>>,
}

/// The data that a graph was recorded with, by the serial number of their whole.
pub(super) struct Relatives(HashMap<u64, Tree>);

#[derive(Default)]
struct Tree {
    all: Vec<Arc<Datum>>,
    index: RegionIndex<Arc<Datum>>,
}

impl Relatives {
    pub fn new(graph: &CapturedGraph) -> Self {
        let mut trees = HashMap::<_, Tree>::new();
        for datum in graph.data.iter().map(|owner| owner.datum()) {
            let Tree { all, index } = trees.entry(datum.whole().id.serial).or_default();
            all.push(datum.share());
            index.insert(datum.share());
        }
        Self(trees)
    }

    /// Those that may lie inside `datum`, or overlap it.
    pub fn near(&self, datum: &Datum) -> Vec<Arc<Datum>> {
        match self.0.get(&datum.whole().id.serial) {
            Some(Tree { index, .. }) if datum.member().is_some() && datum.len() > 0 => {
                index.meeting(datum)
            }
            Some(Tree { all, .. }) => all.clone(),
            None => Vec::new(),
        }
    }
}

impl Table {
    fn new(slots: Vec<Slot>) -> Self {
        let data = slots.iter().map(|slot| slot.owner.datum().share()).collect();
        Self { slots, data, overlap: Ok(()) }
    }

    /// The plan keeps overlapping data in step only where they are related as they were recorded.
    fn check_overlaps(&self, graph: &CapturedGraph) -> Result<()> {
        let mut trees = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for it in graph.uses() {
            let access = Access { datum: &self.data[it.slot as usize], mode: it.mode };
            let (recorded, bound) = trees.entry(access.datum.whole().id.serial).or_default();
            recorded.push(graph.data[it.slot as usize].datum());
            bound.push(access);
        }
        trees.values().try_for_each(|(recorded, bound)| {
            let is_as_recorded = |(old, new): (&&Datum, &Access)| {
                old.whole() == recorded[0].whole() && old.is_cut_like(new.datum)
            };
            if recorded.iter().zip(bound).all(is_as_recorded) {
                Ok(())
            } else {
                refuse_overlaps(bound)
            }
        })
    }
}

impl BoundData {
    /// The data that the graph was recorded with.
    pub fn new(graph: &CapturedGraph) -> Self {
        let slot = |owner| Slot { owner: Arc::clone(owner), source_len: usize::MAX };
        Self::of(Arc::new(Table::new(graph.data.iter().map(slot).collect())))
    }

    fn of(base: Arc<Table>) -> Self {
        Self { base, changes: None, changed: OnceLock::new() }
    }

    /// The same with `new` in place of `old`, and its regions in place of those of `old`. `near` has
    /// all the graph's data that share elements with `old`.
    pub fn with(
        &self,
        graph: &CapturedGraph,
        near: &[Arc<Datum>],
        old: &Datum,
        new: &Datum,
    ) -> Result<Self> {
        let (mut slots, mut moved, mut left) = (Vec::new(), Vec::new(), Vec::new());
        for (slot, datum) in near.iter().filter_map(|it| Some((graph.find(it)?, &**it))) {
            match datum.moved(old, new)? {
                Some(owner) => {
                    slots.push((slot, Slot { owner, source_len: old.len() }));
                    moved.push(datum);
                }
                None => left.push(datum),
            }
        }
        if slots.is_empty() {
            bail!(
                Usage,
                "the plan was not recorded with {old}; a loop or an outer plan is recorded with the data \
                 that its parts are bound to"
            );
        }
        for &other in &left {
            let is_tied =
                |&&own: &&&Datum| own.overlaps(other) && (graph.writes(own) || graph.writes(other));
            if let Some(own) = moved.iter().find(is_tied) {
                bail!(
                    Overlap,
                    "cannot rebind {old}: {own} overlaps {other}, and the plan writes one"
                );
            }
        }
        let (base, earlier) = match self.changed.get() {
            Some(table) => (Arc::clone(table), None),
            None => (Arc::clone(&self.base), self.changes.clone()),
        };
        let count = 1 + earlier.as_ref().map_or(0, |it| it.count);
        let changes = Some(Arc::new(Change { slots, earlier, count }));
        let bound = Self { changes, ..Self::of(base) };
        let is_due = count * SLOTS_PER_CHANGE >= graph.data.len();
        Ok(if is_due { Self::of(Arc::clone(bound.table(graph))) } else { bound })
    }

    pub fn table(&self, graph: &CapturedGraph) -> &Arc<Table> {
        let Some(last) = &self.changes else { return &self.base };
        self.changed.get_or_init(|| {
            let changes = Vec::from_iter(successors(Some(last), |change| change.earlier.as_ref()));
            let (mut slots, mut may_overlap) =
                (self.base.slots.clone(), self.base.overlap.is_err());
            for (at, new) in changes.into_iter().rev().flat_map(|change| &change.slots) {
                if new.source_len <= slots[*at].source_len {
                    may_overlap |= new.owner.datum().is_in_tree();
                    slots[*at] = new.clone();
                }
            }
            let table = Table::new(slots);
            let overlap = if may_overlap { table.check_overlaps(graph) } else { Ok(()) };
            Arc::new(Table { overlap, ..table })
        })
    }
}
