//! What a dry run records: the decisions that are made, and the memory that would be in use.

use std::collections::HashMap;

use crate::timeline::Memory;

/// Streams are given by name, and data by serial number. A copy's `size` is the memory that its whole
/// datum takes there.
pub(crate) enum Decision {
    Copy { datum: u64, from: Memory, to: Memory, bytes: usize, size: usize },
    Evict { datum: u64, device: usize, kind: &'static str },
    Wait { stream: String, on: String },
    Launch { stream: String, grid: String },
    Graph { stream: String },
}

/// The bytes that would be in use in one memory.
#[derive(Default)]
pub(crate) struct MemoryUse {
    sizes: HashMap<u64, usize>,
    used: usize,
    peak: usize,
}

impl MemoryUse {
    /// Does nothing if `key` is there already.
    pub fn add(&mut self, key: u64, bytes: usize) {
        if self.sizes.insert(key, bytes).is_none() {
            self.used = self.used.saturating_add(bytes);
            self.peak = self.peak.max(self.used);
        }
    }

    pub fn remove(&mut self, key: u64) -> Option<usize> {
        self.sizes.remove(&key).inspect(|bytes| self.used = self.used.saturating_sub(*bytes))
    }

    pub fn peak(&self) -> usize {
        self.peak
    }
}
