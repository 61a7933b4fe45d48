//! The instances of a datum on devices: which are valid, and which one a task should use.

use std::sync::Arc;

use smallvec::SmallVec;

use super::block::{BlockPart, add_point};
use super::{Request, Storage};
use crate::backend::cuda::streams::{Completion, SyncPoint};
use crate::data::{Datum, Holding, Mode};

/// The state of an instance, in the order of eviction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    Invalid,
    Shared,
    Modified,
}

#[derive(Clone)]
pub(super) struct Instance {
    pub id: u64,
    pub device: usize,
    /// The part of the datum that the instance has room for.
    pub held: Holding,
    pub address: u64,
    /// The address of its stamp (see `prelude/task.cuh`), and then of room for those of others.
    pub stamp: u64,
    /// Whether only the stamps were allocated for it. The elements are the program's, or a whole's.
    pub is_lent: bool,
    /// Whether the elements are in the program's own memory.
    pub is_foreign: bool,
    /// Set if it is an alias, or has had one.
    pub block: Option<BlockPart>,
    /// The stamp of a writer after whose failure the elements have been cleared already.
    pub cleared_for: Option<u64>,
    /// The part that the datum's last writer left here, and when. It is valid.
    pub owned: Option<(Holding, SyncPoint)>,
    /// The part that has been copied here since the last write. It is valid too.
    pub shared: Option<Holding>,
    pub written: SyncPoint,
    /// The last read on each stream.
    pub reads: SmallVec<[SyncPoint; 2]>,
    /// The ticket of the last task that was given the instance, for evicting the least recently used.
    pub ticket: u64,
    /// How many holders keep it from being evicted.
    pub pins: usize,
}

impl Instance {
    /// Whether a valid part covers `wanted`.
    pub fn has(&self, wanted: Holding) -> bool {
        self.owned.iter().map(|it| it.0).chain(self.shared).any(|valid| valid.covers(wanted))
    }

    pub fn is_invalid(&self) -> bool {
        self.owned.is_none() && self.shared.is_none()
    }

    pub fn is_alias(&self) -> bool {
        self.block.as_ref().is_some_and(BlockPart::is_alias)
    }

    pub fn has_aliases(&self) -> bool {
        self.block.as_ref().is_some_and(|part| !part.is_alias() && part.others() > 0)
    }

    /// What `Engine::allocate` has returned for it.
    pub fn allocation(&self) -> u64 {
        if self.is_lent { self.stamp } else { self.address }
    }

    /// What a writer must follow.
    pub fn uses(&self) -> impl Iterator<Item = SyncPoint> {
        let others = self.block.iter().flat_map(BlockPart::uses);
        self.reads.iter().copied().chain([self.written]).chain(others)
    }

    pub fn set_owned(&mut self, part: Holding, written: SyncPoint) {
        self.owned = Some((part, written));
        self.written = written;
    }

    pub fn add_read(&mut self, point: SyncPoint) {
        add_point(&mut self.reads, point);
        self.block.iter().for_each(|part| part.add_read(point));
    }
}

/// The contents are on the host, or in an instance that has the whole, or in the owned parts together.
#[derive(Default)]
pub(super) struct State {
    pub is_on_host: bool,
    /// Whether the owned parts cover the datum, which they do until one is evicted.
    pub has_all_owned: bool,
    /// The instances of a token hold only stamps.
    pub instances: SmallVec<[Instance; 1]>,
    /// The GPU task that wrote the datum last, until the host has turned its outcome into poison or none.
    pub producer: Option<Arc<Completion>>,
    /// Whether the producer is a loop that may make no turn.
    pub may_be_unwritten: bool,
    pub last_id: u64,
}

impl State {
    pub fn find(&mut self, id: u64) -> &mut Instance {
        self.instances.iter_mut().find(|instance| instance.id == id).expect("a task was given it")
    }

    pub fn at_address(&mut self, device: usize, at: u64) -> impl Iterator<Item = &mut Instance> {
        self.instances.iter_mut().filter(move |it| it.device == device && it.address == at)
    }

    /// The instance that serves best, if any has room for what is wanted.
    pub fn choose(&self, request: Request, mode: Mode) -> Option<usize> {
        let Request { device, holding: wanted, storage } = request;
        let all = self.instances.iter().enumerate().filter(|(_, it)| match storage {
            Storage::Lent => it.is_foreign,
            // Filling it would overwrite what its aliases hold.
            _ if mode.fetches() && it.has_aliases() && !it.has(wanted) => false,
            Storage::Any => true,
            Storage::Pool => !it.is_foreign,
        });
        let fitting = all.filter(|(_, it)| it.device == device && it.held.covers(wanted));
        let merit = |it: &Instance| (mode.fetches() && it.has(wanted), it.is_lent, it.ticket);
        fitting.max_by_key(|(_, it)| merit(it)).map(|(at, _)| at)
    }

    /// The instances that together have what is `wanted`, each with its share. If there are none,
    /// the host has it.
    pub fn sources(&self, wanted: Holding, near: Option<usize>) -> SmallVec<[(usize, Holding); 2]> {
        let all = || self.instances.iter().enumerate();
        let complete = all().filter(|(_, instance)| instance.has(wanted));
        let is_near = |instance: &Instance| Some(instance.device) == near;
        // A device's own share need not come through a link.
        let has_share = self.has_all_owned && all().any(|it| is_near(it.1) && it.1.owned.is_some());
        let complete = complete.filter(|(_, instance)| is_near(instance) || !has_share);
        match complete.min_by_key(|(_, instance)| !is_near(instance)) {
            Some((at, _)) => [(at, wanted)].into_iter().collect(),
            None if self.has_all_owned => {
                all().filter_map(|(at, it)| Some((at, it.owned?.0))).collect()
            }
            None => SmallVec::new(),
        }
    }

    /// An instance is modified if the contents would be lost with it.
    pub fn priority(&self, instance: &Instance) -> Priority {
        let is_spare = |other: &Instance| other.id != instance.id && other.has(Holding::WHOLE);
        let is_owned_elsewhere = self.has_all_owned && instance.owned.is_none();
        match self.is_on_host || is_owned_elsewhere || self.instances.iter().any(is_spare) {
            _ if instance.is_invalid() => Priority::Invalid,
            true => Priority::Shared,
            false => Priority::Modified,
        }
    }

    pub fn invalidate_instances(&mut self) {
        self.has_all_owned = false;
        self.instances.iter_mut().for_each(|it| (it.owned, it.shared) = (None, None));
    }

    /// What a task must follow on any device if it writes a token. An array's instances are independent.
    pub fn earlier_users(&self, datum: &Datum, mode: Mode) -> impl Iterator<Item = SyncPoint> {
        let is_ordered = datum.is_token() && mode.writes();
        self.instances.iter().filter(move |_| is_ordered).flat_map(Instance::uses)
    }
}
