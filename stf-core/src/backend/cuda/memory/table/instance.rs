//! A datum's copies on devices: which hold its contents, and which one a task should use.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Request, Storage, SyncPoints};
use crate::backend::cuda::streams::{SyncPoint, Verdict};
use crate::data::{Datum, Holding, Mode};

pub(super) struct Instance {
    pub id: u64,
    pub device: usize,
    pub held: Holding,
    pub address: u64,
    /// The address of its stamp (see `prelude/task.cuh`), and then of room for those of others.
    pub stamp: u64,
    /// Whether the elements are in the program's own memory, and only the stamps in the flow's.
    pub is_lent: bool,
    /// What the datum's last writer left here, and when.
    pub core: Option<(Holding, SyncPoint)>,
    /// What has been copied here since.
    pub fresh: Option<Holding>,
    pub written: SyncPoint,
    /// The last on each lane.
    pub reads: SmallVec<[SyncPoint; 2]>,
    /// The ticket of the last task that was given it.
    pub ticket: u64,
    /// How often it is frozen.
    pub pins: usize,
}

impl Instance {
    pub fn has(&self, wanted: Holding) -> bool {
        self.core.iter().map(|core| core.0).chain(self.fresh).any(|valid| valid.covers(wanted))
    }

    pub fn is_stale(&self) -> bool {
        self.core.is_none() && self.fresh.is_none()
    }

    pub fn allocation(&self) -> u64 {
        if self.is_lent { self.stamp } else { self.address }
    }

    pub fn uses(&self) -> SyncPoints {
        self.reads.iter().copied().chain([self.written]).collect()
    }

    pub fn add_read(&mut self, mark: SyncPoint) {
        match self.reads.iter_mut().find(|read| read.lane == mark.lane) {
            Some(read) => *read = mark.max(*read),
            None => self.reads.push(mark),
        }
    }
}

/// The contents are on the host, or in a replica that has the whole, or in the cores together.
pub(super) struct State {
    pub is_on_host: bool,
    /// Whether no core has been evicted.
    pub has_all_cores: bool,
    /// A token's hold only their stamps.
    pub replicas: SmallVec<[Instance; 1]>,
    /// The GPU task that wrote it last, until the host has taken in its verdict.
    pub producer: Option<Arc<Verdict>>,
    /// Whether the producer is a loop that may make no turn.
    pub may_be_unwritten: bool,
    pub replicas_made: u64,
}

impl State {
    pub fn on_host() -> Self {
        let replicas = SmallVec::new();
        Self {
            is_on_host: true,
            has_all_cores: false,
            replicas,
            producer: None,
            may_be_unwritten: false,
            replicas_made: 0,
        }
    }

    pub fn find(&mut self, id: u64) -> &mut Instance {
        self.replicas.iter_mut().find(|replica| replica.id == id).expect("a task was given it")
    }

    /// The replica that serves best, if any has room for what is wanted.
    pub fn choose(&self, want: Request, mode: Mode) -> Option<usize> {
        let Request { device, holding: wanted, storage } = want;
        let all = self.replicas.iter().enumerate().filter(|(_, it)| match storage {
            Storage::Any => true,
            Storage::Pool => !it.is_lent,
            Storage::Lent => it.is_lent,
        });
        let fitting = all.filter(|(_, it)| it.device == device && it.held.covers(wanted));
        let merit = |it: &Instance| (mode.fetches() && it.has(wanted), it.is_lent, it.ticket);
        fitting.max_by_key(|(_, it)| merit(it)).map(|(at, _)| at)
    }

    /// The replicas that together have what is `wanted`, each with its share. If there are none,
    /// the host has it.
    pub fn sources(&self, wanted: Holding, near: Option<usize>) -> SmallVec<[(usize, Holding); 2]> {
        let all = || self.replicas.iter().enumerate();
        let complete = all().filter(|(_, replica)| replica.has(wanted));
        let is_near = |replica: &Instance| Some(replica.device) == near;
        // A device's own share need not come through a link.
        let has_share = self.has_all_cores && all().any(|(_, it)| is_near(it) && it.core.is_some());
        let complete = complete.filter(|(_, replica)| is_near(replica) || !has_share);
        match complete.min_by_key(|(_, replica)| !is_near(replica)) {
            Some((at, _)) => [(at, wanted)].into_iter().collect(),
            None if self.has_all_cores => {
                all().filter_map(|(at, it)| Some((at, it.core?.0))).collect()
            }
            None => SmallVec::new(),
        }
    }

    /// Whether the contents would be lost with that replica.
    pub fn depends_on(&self, replica: &Instance) -> bool {
        let is_spare = |other: &Instance| other.id != replica.id && other.has(Holding::WHOLE);
        let is_in_other_cores = self.has_all_cores && replica.core.is_none();
        !(replica.is_stale()
            || self.is_on_host
            || is_in_other_cores
            || self.replicas.iter().any(is_spare))
    }

    pub fn outdate_replicas(&mut self) {
        self.has_all_cores = false;
        self.replicas.iter_mut().for_each(|replica| (replica.core, replica.fresh) = (None, None));
    }

    /// What a task must follow on any device if it writes a token. An array's copies are independent.
    pub fn earlier_users(&self, datum: &Datum, mode: Mode) -> SyncPoints {
        let is_ordered = datum.is_token() && mode.writes();
        self.replicas.iter().filter(|_| is_ordered).flat_map(Instance::uses).collect()
    }
}
