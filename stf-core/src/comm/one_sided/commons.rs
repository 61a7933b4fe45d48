//! Where ranks that are threads of one process find each other's windows.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use crate::comm::{Span, lock};

/// A rank's side of an epoch. Its memory stays until nobody else holds this.
pub(super) struct Exposed {
    pub key: u64,
    pub windows: Vec<Span>,
    /// Whether its kernel runs on a GPU, and so its windows are pinned.
    pub is_on_gpu: bool,
    /// For the first rank on a GPU: whether it holds off the calls that wait for running kernels.
    pub may_launch: AtomicBool,
    pub has_launched: AtomicBool,
}

pub(crate) struct Commons {
    pub(super) shares_memory: bool,
    ranks: Vec<Mutex<Option<Arc<Exposed>>>>,
}

impl Commons {
    pub fn new(ranks: usize, shares_memory: bool) -> Self {
        Self { shares_memory, ranks: (0..ranks).map(|_| Mutex::default()).collect() }
    }

    pub(super) fn set(&self, rank: usize, exposed: Option<&Arc<Exposed>>) {
        *lock(&self.ranks[rank]) = exposed.cloned();
    }

    /// Those that are in the same epoch as `own`, with windows like its.
    pub(super) fn peers(&self, own: &Exposed) -> Vec<Option<Arc<Exposed>>> {
        let form = |window: &Span| (window.len(), window.unit());
        let is_alike = |other: &Arc<Exposed>| {
            other.key == own.key && other.windows.iter().map(form).eq(own.windows.iter().map(form))
        };
        self.ranks.iter().map(|rank| lock(rank).clone().filter(is_alike)).collect()
    }
}
