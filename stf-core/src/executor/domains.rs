//! CPU devices that are NUMA domains. Each has workers of its own, which are pinned to it.

use std::ops::Range;

use super::Topology;
use crate::error::{Result, bail};

/// The devices that a task is bound to. By default it is bound to none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Affinity {
    start: u8,
    end: u8,
}

impl Affinity {
    pub fn to(devices: &Range<usize>) -> Self {
        Self { start: devices.start as u8, end: devices.end as u8 }
    }

    /// The one whose workers start the task.
    #[inline]
    pub fn first(self) -> Option<usize> {
        (self.end > 0).then_some(self.start.into())
    }
}

pub(crate) struct Domains {
    topology: &'static Topology,
    /// The first worker index of each, and then the number of workers.
    starts: Vec<usize>,
}

impl Domains {
    /// Each gets a worker, and a share of the others that follows its cores.
    pub fn new(topology: &'static Topology, workers: usize) -> Result<Self> {
        let cores = &topology.cores;
        let Some(spare) = workers.checked_sub(cores.len()) else {
            bail!(Config, "{} NUMA domains need as many workers, not {workers}", cores.len());
        };
        let others_before = |end: usize| cores[..end].iter().map(|it| it.len() - 1).sum::<usize>();
        let start = |at| match others_before(cores.len()) {
            0 => at * workers / cores.len(),
            all => at + spare * others_before(at) / all,
        };
        Ok(Self { topology, starts: (0..=cores.len()).map(start).collect() })
    }

    pub(super) fn count(&self) -> usize {
        self.starts.len() - 1
    }

    pub(super) fn of_worker(&self, index: usize) -> usize {
        self.starts.partition_point(|&start| start <= index) - 1
    }

    fn devices(&self, affinity: Affinity) -> Range<usize> {
        affinity.first().map_or(0..self.count(), |first| first..affinity.end.into())
    }

    pub fn indices(&self, affinity: Affinity) -> Range<usize> {
        let devices = self.devices(affinity);
        self.starts[devices.start]..self.starts[devices.end]
    }

    /// Pins the calling thread.
    pub(super) fn pin(&self, affinity: Affinity) -> Result<()> {
        self.topology.pin(&self.topology.cores[self.devices(affinity)])
    }

    pub(super) fn pin_worker(&self, index: usize) -> Result<()> {
        self.pin(Affinity::to(&(self.of_worker(index)..self.of_worker(index) + 1)))
    }
}
