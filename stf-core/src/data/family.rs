//! Which members of a whole hold its elements at the point of submission, and the copies that an
//! access needs first.
//!
//! A member is *stale*, *current*, or *changed*: ahead of the whole. For a private copy, current
//! means that it holds the identity. Nothing that conflicts with a changed member is current.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::kin::Member;
use super::{Access, DatumRef, Mode, Owner, RegionIndex};
use crate::error::Result;

/// A task that the flow adds.
#[derive(Clone, Copy)]
pub(crate) enum Chore {
    /// Makes a member current.
    Fill(DatumRef),
    /// Takes a member's changes into the whole. The task uses the whole in that `mode`.
    Merge { member: DatumRef, mode: Mode },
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

    /// Whether nothing has been written to `whole` itself, or merged into it.
    fn is_unwritten(&self, whole: DatumRef) -> bool;

    /// Whether a stale member has to be filled for this access.
    fn must_fill(&mut self, access: Access) -> Result<bool>;
}

#[derive(Default)]
pub(crate) struct Family {
    /// Those that are not stale, by serial number. They have no hold on the whole, which owns this.
    members: BTreeMap<u64, Arc<Owner>>,
    /// The same, by their place in the whole.
    index: RegionIndex,
    /// The serial numbers of those that are changed.
    changed: BTreeSet<u64>,
    /// How many members were left by the last `forget_unused`.
    kept: usize,
}

fn member(datum: &DatumRef) -> &Member {
    datum.member().expect("it is a member")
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
        if mode.writes() { self.is_changed(datum) } else { !self.is_stale(datum) }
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
        for &other in conflicts.iter().filter(|_| mode.writes()) {
            keeper.check_outdating(other)?;
        }
        conflicts.retain(|&other| self.is_changed(other));
        // Merges that replace the whole do not read it, so they also end its poison.
        let replaces_whole = cover_whole(conflicts.iter().copied());
        // Once any region of an array has been written, the rest of it reads as zeros.
        let needs_zeros =
            mode.reads() && self.is_stale(datum) && keeper.is_unwritten(datum.whole());
        if replaces_whole || needs_zeros {
            self.merge_all(keeper)?;
        } else {
            conflicts.sort_by_key(merging_order);
            conflicts.into_iter().try_for_each(|other| self.merge(other, Mode::Patch, keeper))?;
        }
        if mode.fetches() && self.is_stale(datum) {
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
        self.members.values().try_for_each(|member| keeper.check_outdating(member.datum()))
    }

    /// Makes stale what a prepared access will outdate. That is harmless if its task is refused.
    pub fn outdate(&mut self, Access { datum, mode }: Access) {
        if !mode.writes() {
            return;
        }
        if datum.member().is_none() {
            *self = Self::default();
        } else if !self.is_changed(datum) {
            self.conflicts(datum).into_iter().for_each(|other| self.remove(other));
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
        !self.members.contains_key(&member.origin.serial)
    }

    fn is_changed(&self, member: DatumRef) -> bool {
        self.changed.contains(&member.origin.serial)
    }

    pub fn merge_all(&mut self, keeper: &mut dyn Keeper) -> Result<()> {
        let (mut changed, replace) = (Vec::from_iter(self.changed()), cover_whole(self.changed()));
        changed.sort_by_key(merging_order);
        changed.into_iter().enumerate().try_for_each(|(at, datum)| {
            let mode = if at == 0 && replace { Mode::Overwrite } else { Mode::Patch };
            self.merge(datum, mode, keeper)
        })
    }

    fn changed(&self) -> impl Iterator<Item = DatumRef> {
        self.changed.iter().map(|serial| self.members[serial].datum())
    }

    fn merge(&mut self, datum: DatumRef, mode: Mode, keeper: &mut dyn Keeper) -> Result<()> {
        keeper.submit(Chore::Merge { member: datum, mode })?;
        self.changed.remove(&datum.origin.serial);
        if member(&datum).private.is_some() {
            self.remove(datum);
        }
        Ok(())
    }

    fn insert(&mut self, datum: DatumRef, is_changed: bool) {
        self.members.entry(datum.origin.serial).or_insert_with(|| {
            self.index.insert(datum);
            datum.storage()
        });
        self.changed.extend(is_changed.then_some(datum.origin.serial));
    }

    /// Makes a member stale, which frees it if it has no handle.
    fn remove(&mut self, datum: DatumRef) {
        let serial = datum.origin.serial;
        self.index.remove(datum);
        self.changed.remove(&serial);
        self.members.remove(&serial);
    }

    /// The members that are not stale, and that a write to `datum` would outdate.
    fn conflicts(&self, datum: DatumRef) -> Vec<DatumRef> {
        let mut near = self.index.meeting(datum);
        near.retain(|other| *other != datum && member(other).conflicts_with(member(&datum)));
        near
    }

    /// Frees the current members that have no handle, once there are many.
    fn forget_unused(&mut self) {
        if self.members.len() > 2 * self.kept + 8 {
            let unused = self.members.values().filter(|member| Arc::strong_count(member) == 1);
            let unused = unused.map(|member| member.datum()).filter(|&it| !self.is_changed(it));
            Vec::from_iter(unused).into_iter().for_each(|datum| self.remove(datum));
            self.kept = self.members.len();
        }
    }
}
