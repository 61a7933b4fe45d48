//! Which members of a whole hold its elements at the point of submission, and the copies that an
//! access needs first.
//!
//! A member is *stale*, *current*, or *changed*: ahead of the whole. For a private copy, current
//! means that it holds the identity. Nothing that conflicts with a changed member is current.

use std::collections::BTreeMap;
use std::iter::successors;
use std::sync::Arc;

use super::cut::Shelf;
use super::kin::Member;
use super::{Access, DatumRef, Owner};
use crate::error::Result;

/// A task that the flow adds.
#[derive(Clone, Copy)]
pub(crate) enum Chore {
    /// Makes a member current.
    Fill(DatumRef),
    /// Takes a member's changes into the whole. With `replaces`, the old whole is not needed.
    Merge { member: DatumRef, replaces: bool },
}

impl Chore {
    pub fn member(self) -> DatumRef {
        let (Self::Fill(member) | Self::Merge { member, .. }) = self;
        member
    }
}

/// Where chores go.
pub(crate) trait Keeper {
    fn submit(&mut self, chore: Chore) -> Result<()>;

    /// Fails if the whole does not allow this access to a member.
    fn check_whole(&mut self, access: Access) -> Result<()>;

    /// Fails if a member has to stay current.
    fn check_outdating(&mut self, member: DatumRef) -> Result<()>;

    /// Whether `whole` may still be unwritten when this runs, so that a merge should not read it.
    fn may_be_unwritten(&self, whole: DatumRef) -> bool;

    /// Whether a stale member has to be filled for this access.
    fn must_fill(&mut self, access: Access) -> Result<bool>;
}

/// With the first index on the shelf's axis, and the serial number.
type Key = (Shelf, usize, u64);

struct Entry {
    /// It has no hold on the whole, which owns the family.
    storage: Arc<Owner>,
    is_changed: bool,
}

#[derive(Default)]
pub(crate) struct Family {
    /// Those that are not stale.
    members: BTreeMap<Key, Entry>,
    /// How many members were left by the last `forget_unused`.
    kept: usize,
    has_changes: bool,
}

fn member(datum: &DatumRef) -> &Member {
    datum.member().expect("it is a member")
}

fn key(datum: DatumRef) -> Key {
    let Member { shelf, cut, .. } = member(&datum);
    (*shelf, cut.spans[usize::from(shelf.0)].start, datum.origin.serial)
}

/// Regions from the top, and then private copies.
fn merging_order(datum: &DatumRef) -> impl Ord + use<> {
    (member(datum).private.is_some(), member(datum).cut.spans[0].start, datum.origin.serial)
}

/// For changed members, of which no two regions overlap.
fn cover_whole(changed: impl Iterator<Item = DatumRef>) -> bool {
    let mut regions = changed.filter(|datum| member(datum).private.is_none()).peekable();
    let whole = regions.peek().map(|datum| datum.whole().len());
    whole == Some(regions.map(|datum| datum.len()).sum())
}

impl Family {
    /// Whether the access changes nothing here.
    pub fn is_ready_for(&self, Access { datum, mode }: Access) -> bool {
        let entry = datum.member().and_then(|_| self.members.get(&key(datum)));
        entry.is_some_and(|entry| entry.is_changed || !mode.writes())
    }

    /// Submits the chores for an access. If a task uses the whole, that access comes first.
    pub fn prepare(&mut self, access: Access, keeper: &mut dyn Keeper) -> Result<()> {
        let Access { datum, mode } = access;
        if datum.member().is_none() {
            if mode.writes() {
                self.check_outdating_all(keeper)?;
            }
            return self.merge_all(keeper);
        }
        if self.is_ready_for(access) {
            return Ok(());
        }
        keeper.check_whole(access)?;
        let mut conflicts = self.conflicts(datum);
        for (other, _) in conflicts.iter().filter(|_| mode.writes()) {
            keeper.check_outdating(*other)?;
        }
        conflicts.retain(|(_, is_changed)| *is_changed);
        // Merges that replace the whole do not read it, so they also end its poison.
        if cover_whole(conflicts.iter().map(|(other, _)| *other))
            || (!conflicts.is_empty()
                && keeper.may_be_unwritten(datum.whole())
                && cover_whole(self.changed()))
        {
            self.merge_all(keeper)?;
        } else {
            conflicts.sort_by_key(|(other, _)| merging_order(other));
            conflicts.into_iter().try_for_each(|(other, _)| self.merge(other, false, keeper))?;
        }
        if mode.fetches() && !self.members.contains_key(&key(datum)) {
            self.forget_unused();
            if keeper.must_fill(access)? {
                keeper.submit(Chore::Fill(datum))?;
                self.insert(datum, false);
            }
        }
        Ok(())
    }

    /// Drops all changes, for a whole that is not read again.
    pub fn abandon(&mut self, keeper: &mut dyn Keeper) -> Result<()> {
        self.check_outdating_all(keeper).map(|()| *self = Self::default())
    }

    fn check_outdating_all(&self, keeper: &mut dyn Keeper) -> Result<()> {
        self.members.values().try_for_each(|entry| keeper.check_outdating(entry.storage.datum()))
    }

    /// Makes stale what a prepared access will outdate. That is harmless if its task is refused.
    pub fn outdate(&mut self, Access { datum, mode }: Access) {
        if !mode.writes() {
            return;
        }
        if datum.member().is_none() {
            self.members.clear();
        } else if !self.members.get(&key(datum)).is_some_and(|it| it.is_changed) {
            for (other, _) in self.conflicts(datum) {
                self.members.remove(&key(other));
            }
        }
    }

    /// For a task that has been accepted. If it also `uses_whole`, it has changed neither, or it is
    /// a plan, which leaves them in agreement. This drops nothing.
    pub fn enter(&mut self, Access { datum, mode }: Access, uses_whole: bool) {
        if datum.member().is_some() {
            self.insert(datum, mode.writes() && !uses_whole);
        }
    }

    pub fn is_stale(&self, member: DatumRef) -> bool {
        !self.members.contains_key(&key(member))
    }

    pub fn merge_all(&mut self, keeper: &mut dyn Keeper) -> Result<()> {
        if !self.has_changes {
            return Ok(());
        }
        let (mut changed, replace) = (Vec::from_iter(self.changed()), cover_whole(self.changed()));
        changed.sort_by_key(merging_order);
        for (at, datum) in changed.into_iter().enumerate() {
            self.merge(datum, at == 0 && replace, keeper)?;
        }
        self.has_changes = false;
        Ok(())
    }

    fn changed(&self) -> impl Iterator<Item = DatumRef> {
        self.members.values().filter(|it| it.is_changed).map(|it| it.storage.datum())
    }

    fn merge(&mut self, datum: DatumRef, replaces: bool, keeper: &mut dyn Keeper) -> Result<()> {
        keeper.submit(Chore::Merge { member: datum, replaces })?;
        if member(&datum).private.is_some() {
            self.members.remove(&key(datum));
        } else {
            self.members.entry(key(datum)).and_modify(|it| it.is_changed = false);
        }
        Ok(())
    }

    fn insert(&mut self, datum: DatumRef, is_changed: bool) {
        self.has_changes |= is_changed;
        let new = || Entry { storage: datum.storage(), is_changed };
        self.members.entry(key(datum)).or_insert_with(new).is_changed |= is_changed;
    }

    /// Each with whether it is changed.
    fn conflicts(&self, datum: DatumRef) -> Vec<(DatumRef, bool)> {
        let own = member(&datum);
        let first_from = |shelf| self.members.range((shelf, 0, 0)..).next().map(|(key, _)| key.0);
        let shelves = successors(first_from((0, 0)), |&(axis, size)| first_from((axis, size + 1)));
        let near = shelves.flat_map(|shelf @ (axis, size)| {
            let span = own.cut.spans[usize::from(axis)];
            let first = (span.start + 1).saturating_sub(1 << size).min(span.end());
            self.members.range((shelf, first, 0)..(shelf, span.end(), 0))
        });
        let near = near.map(|(_, entry)| (entry.storage.datum(), entry.is_changed));
        near.filter(|(other, _)| *other != datum && member(other).conflicts_with(own)).collect()
    }

    /// Frees the current members that have no handle, once there are many.
    fn forget_unused(&mut self) {
        if self.members.len() > 2 * self.kept + 8 {
            self.members.retain(|_, it| it.is_changed || Arc::strong_count(&it.storage) > 1);
            self.kept = self.members.len();
        }
    }
}
