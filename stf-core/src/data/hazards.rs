//! The reads of a whole's memory that a writer of one of its aliases does not follow by itself.
//!
//! Each is a reader of the whole in the task graph, or comes before one. So a *fence*, which takes a
//! writer's turn on the whole, follows them all. A fence also holds up the other regions, which is why
//! one is submitted only for a region that needs it.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Datum, RegionIndex};

/// More regions than this are not told apart, so that the list takes bounded memory.
const MOST_REGIONS: usize = 4096;

/// By default any element may be being read, since a whole can have had tasks before it had regions.
#[derive(Default)]
pub(super) struct Hazards {
    /// Whether there are none but those that are listed.
    is_listed: bool,
    /// The aliases that have been detached, and may have readers still.
    detached: RegionIndex<Arc<Datum>>,
    /// For each of those, the region whose tasks follow its readers anyway. Both go by serial number.
    followers: HashMap<u64, Option<u64>>,
}

impl Hazards {
    /// After a task that has taken a writer's turn on the whole.
    pub fn clear(&mut self) {
        *self = Self { is_listed: true, ..Self::default() };
    }

    pub fn add_whole(&mut self) {
        *self = Self::default();
    }

    pub fn add_detached(&mut self, region: &Datum, follower: Option<&Datum>) {
        if !self.is_listed || self.followers.len() >= MOST_REGIONS {
            return self.add_whole();
        }
        self.detached.insert(region.share());
        self.followers.insert(region.id.serial, follower.map(|it| it.id.serial));
    }

    /// Whether a writer of `region` needs a fence.
    pub fn threaten(&self, region: &Datum) -> bool {
        let is_followed = |other: &Arc<Datum>| {
            **other == *region || self.followers[&other.id.serial] == Some(region.id.serial)
        };
        !self.is_listed || !self.detached.meeting(region).iter().all(is_followed)
    }
}
