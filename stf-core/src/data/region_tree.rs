//! Which members of a whole hold its elements at the point of submission, and the copies that an
//! access needs first.
//!
//! A member is *invalid*, *shared* (it agrees with the whole), or *modified* (ahead of the whole). A
//! private copy is shared if it holds the identity. Nothing that conflicts with a modified member is
//! valid.
//!
//! A contiguous region may be in its whole's memory; see `aliasing.rs`. So it is *claimed* when it becomes
//! modified, and *detached* when it becomes invalid, which orders its writers and its readers with
//! those of all that overlaps it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::hazards::Hazards;
use super::member::Member;
use super::{Access, Aliasing, Datum, Mode, Owner, RegionIndex};
use crate::error::Result;

/// A copy between a member and its whole, which the flow submits as a task.
#[derive(Clone, Copy)]
pub(crate) enum CoherenceCopy<'a> {
    /// Makes a member shared.
    Fill(&'a Datum),
    /// Takes a member's changes into the whole. The task uses the whole in that `mode`.
    Merge { member: &'a Datum, mode: Mode },
}

impl<'a> CoherenceCopy<'a> {
    pub fn member(self) -> &'a Datum {
        let (Self::Fill(member) | Self::Merge { member, .. }) = self;
        member
    }
}

/// What the flow submits for the members of one whole.
#[derive(Clone, Copy)]
pub(crate) enum CoherenceTask<'a> {
    Copy(CoherenceCopy<'a>),
    /// Comes before a region that can be an alias becomes modified.
    Claim(&'a Datum, Aliasing),
    /// Comes after the users of such `regions`, which become invalid, and before the next writer of
    /// the whole and the next task of the `follower`.
    Detach {
        regions: &'a [Arc<Datum>],
        follower: Option<&'a Datum>,
    },
    /// Comes between the earlier and the later tasks of the `whole` and of those `regions`.
    Fence {
        whole: &'a Datum,
        regions: &'a [Arc<Datum>],
    },
}

impl<'a> CoherenceTask<'a> {
    pub fn whole(self) -> &'a Datum {
        match self {
            Self::Copy(copy) => copy.member().whole(),
            Self::Claim(region, _) => region.whole(),
            Self::Detach { regions, .. } => regions[0].whole(),
            Self::Fence { whole, .. } => whole,
        }
    }
}

/// Takes the coherence tasks: the running flow, or a plan that is being recorded.
pub(crate) trait CopySink {
    fn submit(&mut self, task: CoherenceTask) -> Result<()>;

    /// Fails if the whole does not allow this access to a member.
    fn check_whole(&mut self, _: Access) -> Result<()> {
        Ok(())
    }

    /// Fails if a member has to stay valid.
    fn check_invalidation(&mut self, _member: &Datum) -> Result<()> {
        Ok(())
    }

    /// Whether it is known that nothing has been written to the whole itself, or merged into it.
    fn is_unwritten(&self, _whole: &Datum) -> bool {
        false
    }

    /// Whether an invalid member has to be filled for this access.
    fn must_fill(&mut self, access: Access) -> Result<bool>;
}

#[derive(Default)]
pub(crate) struct RegionTree {
    /// Those that are not invalid, by serial number. They have no hold on the whole, which owns this.
    members: BTreeMap<u64, Arc<Owner>>,
    /// The same, by their place in the whole.
    index: RegionIndex<Arc<Datum>>,
    /// The serial numbers of those that are modified.
    modified: BTreeSet<u64>,
    /// How many members were left by the last `forget_unused`.
    kept: usize,
    /// Those since the last task that has taken a writer's turn on the whole.
    hazards: Hazards,
}

fn member(datum: &Datum) -> &Member {
    datum.member().expect("it is a member")
}

/// Regions from the top, and then private copies.
fn sort_for_merging(members: &mut [Arc<Datum>]) {
    members.sort_by_key(|it| (member(it).private.is_some(), it.bounds()[0].start, it.id.serial));
}

/// For modified members, of which no two regions overlap.
fn cover_whole(modified: &[Arc<Datum>]) -> bool {
    let mut regions = modified.iter().filter(|datum| member(datum).private.is_none()).peekable();
    let whole = regions.peek().map(|datum| datum.whole().len());
    whole == Some(regions.map(|datum| datum.len()).sum())
}

impl RegionTree {
    /// Whether the access changes nothing here.
    pub fn is_ready_for(&self, Access { datum, mode }: Access) -> bool {
        if mode.writes() { self.is_modified(datum) } else { !self.is_invalid(datum) }
    }

    /// Submits the copies for an access. If a task uses the whole, that access comes first.
    pub fn prepare(&mut self, access: Access, sink: &mut dyn CopySink) -> Result<()> {
        let Access { datum, mode } = access;
        if datum.member().is_none() {
            if mode.writes() {
                self.check_invalidation_of_all(sink)?;
            }
            return self.merge_all(sink).map(|()| self.hazards.add_whole());
        }
        if self.is_ready_for(access) {
            return Ok(());
        }
        sink.check_whole(access)?;
        let mut conflicts = self.conflicts(datum);
        for other in conflicts.iter().filter(|_| mode.writes()) {
            sink.check_invalidation(other)?;
        }
        conflicts.retain(|other| self.is_modified(other));
        // Merges that replace the whole do not read it, so they also end its poison.
        let replaces_whole = cover_whole(&conflicts);
        // Once any region of an array has been written, the rest of it reads as zeros.
        let needs_zeros =
            mode.reads() && self.is_invalid(datum) && sink.is_unwritten(datum.whole());
        if replaces_whole || needs_zeros {
            self.merge_all(sink)?;
        } else {
            sort_for_merging(&mut conflicts);
            conflicts.iter().try_for_each(|other| self.merge(other, Mode::Patch, sink))?;
        }
        if mode.fetches() && self.is_invalid(datum) {
            self.forget_unused(sink)?;
            if sink.must_fill(access)? {
                sink.submit(CoherenceTask::Copy(CoherenceCopy::Fill(datum)))?;
                self.insert(datum, false);
                if !datum.can_alias() && member(datum).private.is_none() {
                    // A copy on a GPU reads all of the whole, to bring it there.
                    self.hazards.add_whole();
                }
            }
        }
        Ok(())
    }

    /// Drops all changes, for a whole that is not read again.
    pub fn abandon(&mut self, sink: &mut dyn CopySink) -> Result<()> {
        self.check_invalidation_of_all(sink).map(|()| *self = Self::default())
    }

    fn check_invalidation_of_all(&self, sink: &mut dyn CopySink) -> Result<()> {
        self.members.values().try_for_each(|member| sink.check_invalidation(member.datum()))
    }

    /// Makes invalid what a prepared access will invalidate, except the members whose contents its
    /// submission `needs`, as a plan can. That is harmless if the submission is refused.
    pub fn invalidate(
        &mut self,
        Access { datum, mode }: Access,
        needs: impl Fn(&Datum) -> bool,
        sink: &mut dyn CopySink,
    ) -> Result<()> {
        if !mode.writes() || self.is_modified(datum) {
            return Ok(());
        }
        // A fence that came after the next step would hold up all regions for the readers of these.
        self.fence_for(datum, sink)?;
        let mut invalid = match datum.member() {
            None => Vec::from_iter(self.members.values().map(|it| it.datum().share())),
            Some(_) => self.conflicts(datum),
        };
        invalid.retain(|other| !needs(other));
        self.remove_all(invalid, Some(datum).filter(|it| it.can_alias()), sink)?;
        self.kept = self.kept.min(self.members.len());
        Ok(())
    }

    /// The last step for an access, after all of its submission have been through `invalidate`.
    pub fn claim(&mut self, Access { datum, mode }: Access, sink: &mut dyn CopySink) -> Result<()> {
        if !mode.writes() || !datum.can_alias() || self.is_modified(datum) {
            return Ok(());
        }
        // A claim can give the region other memory, so it must not be frozen.
        sink.check_invalidation(datum)?;
        self.fence_for(datum, sink)?;
        // What a plan fetches is valid when it starts, though its tree does not list it yet.
        let is_valid =
            !self.is_invalid(datum) || (mode.fetches() && !sink.is_unwritten(datum.whole()));
        sink.submit(CoherenceTask::Claim(
            datum,
            if is_valid { Aliasing::Keep } else { Aliasing::Blank },
        ))
    }

    /// Comes before `datum` is written.
    fn fence_for(&mut self, datum: &Datum, sink: &mut dyn CopySink) -> Result<()> {
        if datum.can_alias() && self.hazards.threaten(datum) {
            sink.submit(CoherenceTask::Fence { whole: datum.whole(), regions: &[] })?;
            self.hazards.clear();
        }
        Ok(())
    }

    /// For a task that has been accepted. If it also `uses_whole`, it has changed neither, or it is
    /// a plan, which leaves them in agreement. This drops nothing.
    pub fn enter(&mut self, Access { datum, mode }: Access, uses_whole: bool) {
        match datum.member() {
            Some(_) => self.insert(datum, mode.writes() && !uses_whole),
            None => self.hazards.add_whole(),
        }
    }

    pub fn is_invalid(&self, member: &Datum) -> bool {
        !self.members.contains_key(&member.id.serial)
    }

    fn is_modified(&self, member: &Datum) -> bool {
        self.modified.contains(&member.id.serial)
    }

    pub fn merge_all(&mut self, sink: &mut dyn CopySink) -> Result<()> {
        let share = |serial| self.members[serial].datum().share();
        let mut modified = Vec::from_iter(self.modified.iter().map(share));
        let replace = cover_whole(&modified);
        sort_for_merging(&mut modified);
        modified.iter().enumerate().try_for_each(|(at, datum)| {
            let mode = if at == 0 && replace { Mode::Overwrite } else { Mode::Patch };
            self.merge(datum, mode, sink)
        })
    }

    fn merge(&mut self, datum: &Datum, mode: Mode, sink: &mut dyn CopySink) -> Result<()> {
        sink.submit(CoherenceTask::Copy(CoherenceCopy::Merge { member: datum, mode }))?;
        self.hazards.clear();
        self.modified.remove(&datum.id.serial);
        if member(datum).private.is_some() {
            self.remove(datum);
        }
        Ok(())
    }

    fn insert(&mut self, datum: &Datum, is_modified: bool) {
        self.members.entry(datum.id.serial).or_insert_with(|| {
            self.index.insert(datum.share());
            datum.storage()
        });
        self.modified.extend(is_modified.then_some(datum.id.serial));
    }

    /// Makes `members` invalid, of which none is modified. Later tasks of the `follower` come after
    /// their readers.
    fn remove_all(
        &mut self,
        members: Vec<Arc<Datum>>,
        follower: Option<&Datum>,
        sink: &mut dyn CopySink,
    ) -> Result<()> {
        let regions = Vec::from_iter(members.iter().filter(|it| it.can_alias()).cloned());
        if !regions.is_empty() {
            sink.submit(CoherenceTask::Detach { regions: &regions, follower })?;
        }
        regions.iter().for_each(|region| self.hazards.add_detached(region, follower));
        members.iter().for_each(|member| self.remove(member));
        Ok(())
    }

    /// Makes a member invalid, which frees it if it has no handle.
    fn remove(&mut self, datum: &Datum) {
        let serial = datum.id.serial;
        self.index.remove(datum);
        self.modified.remove(&serial);
        self.members.remove(&serial);
    }

    /// The members that are not invalid, and that a write to `datum` would invalidate.
    fn conflicts(&self, datum: &Datum) -> Vec<Arc<Datum>> {
        let mut near = self.index.meeting(datum);
        near.retain(|other| **other != *datum && member(other).conflicts_with(member(datum)));
        near
    }

    /// Frees the shared members that have no handle, once there are many.
    fn forget_unused(&mut self, sink: &mut dyn CopySink) -> Result<()> {
        if self.members.len() > 2 * self.kept + 8 {
            let unused = self.members.values().filter(|member| Arc::strong_count(member) == 1);
            let unused = unused.map(|member| member.datum()).filter(|&it| !self.is_modified(it));
            self.remove_all(Vec::from_iter(unused.map(Datum::share)), None, sink)?;
            self.kept = self.members.len();
        }
        Ok(())
    }
}
