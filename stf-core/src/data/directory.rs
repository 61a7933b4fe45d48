//! Which ranks hold a datum at the point of submission. All ranks work that out alike.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Datum, Owner};
use crate::sync::MutexGuard;

/// What a cluster knows of one datum, which dereferences to its `Validity`.
#[derive(Default)]
pub(crate) struct Directory {
    pub validity: Validity,
    /// For an array that is spread, this rank's rows.
    pub band: Option<Arc<Owner>>,
    /// Each rank has filled its own copy, and the audit has yet to compare them.
    pub needs_comparing: bool,
    /// The datum has been frozen, and each rank thaws it at a time of its own.
    pub may_be_frozen: bool,
    /// What the audit calls the datum, and its fingerprint.
    pub identity: Option<(Arc<str>, u64)>,
}

/// Where a datum is valid. This decides where its tasks run, and which messages they need.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Validity {
    /// The rank on which the tasks that write the datum run.
    pub owner: Option<usize>,
    pub copies: Copies,
    /// For a token: whether any task has had it.
    pub has_been_used: bool,
    pub bands: Option<Bands>,
    /// Unlike the rest, this is about this rank alone: it has memory for the datum, valid or not.
    pub is_stored: bool,
}

impl Deref for Directory {
    type Target = Validity;

    fn deref(&self) -> &Validity {
        &self.validity
    }
}

impl DerefMut for Directory {
    fn deref_mut(&mut self) -> &mut Validity {
        &mut self.validity
    }
}

#[derive(Clone, Default, PartialEq)]
pub(crate) enum Copies {
    /// What each rank has made for itself starts so.
    #[default]
    Everywhere,
    /// The last writer comes first. There is none if only the bands are valid.
    On(SmallVec<[u32; 4]>),
}

impl Copies {
    pub fn only(rank: usize) -> Self {
        Self::On(smallvec![rank as u32])
    }

    pub fn includes(&self, rank: usize) -> bool {
        match self {
            Self::Everywhere => true,
            Self::On(ranks) => ranks.contains(&(rank as u32)),
        }
    }

    /// The rank that sends it, unless all have it or none has.
    pub fn home(&self) -> Option<usize> {
        if let Self::On(ranks) = self { ranks.first().map(|&rank| rank as usize) } else { None }
    }

    pub fn is_nowhere(&self) -> bool {
        matches!(self, Self::On(ranks) if ranks.is_empty())
    }

    pub fn add(&mut self, rank: usize) {
        if let Self::On(ranks) = self {
            ranks.push(rank as u32);
        }
    }
}

/// Of an array whose rows are spread over the ranks.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Bands {
    pub are_valid: bool,
    /// How many rows on either side of each band are valid too.
    pub halo: usize,
    /// How many rows this rank's band has room for on either side, once it has been made.
    pub margin: Option<usize>,
    /// Where this rank's last task on it ran, if that was a GPU.
    pub gpu: Option<usize>,
}

/// How the rows of an array are dealt out: as `Partitioner::blocked` does.
#[derive(Clone, Copy)]
pub(crate) struct RowDeal {
    pub rows: usize,
    pub ranks: usize,
}

impl RowDeal {
    fn each(self) -> usize {
        self.rows.div_ceil(self.ranks).max(1)
    }

    /// The band of `rank`, and `halo` rows on either side unless it is empty.
    pub fn rows_of(self, rank: usize, halo: usize) -> Range<usize> {
        let [start, end] = [rank, rank + 1].map(|at| at.saturating_mul(self.each()).min(self.rows));
        let halo = if start < end { halo } else { 0 };
        start.saturating_sub(halo)..end.saturating_add(halo).min(self.rows)
    }

    /// The ranks whose bands have some of `rows`.
    pub fn holders(self, rows: Range<usize>) -> Range<usize> {
        if rows.is_empty() {
            0..0
        } else {
            rows.start / self.each()..rows.end.div_ceil(self.each())
        }
    }
}

impl Datum {
    /// It is the same on all ranks if they have made it alike.
    pub(crate) fn fingerprint(&self) -> u64 {
        let member = self.member().map(|it| (it.whole.id.serial, it.cut));
        let form = (self.axes(), self.layout(), self.bytes(), self.is_symmetric);
        BuildHasherDefault::<DefaultHasher>::new().hash_one((self.id.serial, form, member))
    }

    pub(crate) fn directory(&self) -> MutexGuard<'_, Directory> {
        self.directory.get_or_init(Box::default).lock()
    }
}
