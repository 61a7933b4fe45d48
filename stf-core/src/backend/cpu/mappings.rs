//! The mappings of recent launches. Working one out takes as long as the rest of a small launch.

use std::hash::BuildHasher;
use std::ptr;
use std::sync::Arc;

use foldhash::fast::FixedState;
use smallvec::SmallVec;

use crate::error::Result;
use crate::kernel::KernelDef;
use crate::sync::BriefMutex;
use crate::task::Mapping;

/// A launch has one entry that it can be in, which it takes from any other.
pub(crate) struct Mappings(Box<[BriefMutex<Option<Entry>>]>);

struct Entry {
    def: &'static KernelDef,
    widths: SmallVec<[usize; 3]>,
    devices: usize,
    mapping: Arc<Mapping>,
}

impl Default for Mappings {
    fn default() -> Self {
        Self((0..64).map(|_| BriefMutex::default()).collect())
    }
}

impl Mappings {
    pub fn get(
        &self,
        def: &'static KernelDef,
        widths: &[usize],
        devices: usize,
        map: impl FnOnce() -> Result<Mapping>,
    ) -> Result<Arc<Mapping>> {
        let hash = FixedState::default().hash_one((def.id, widths, devices));
        let mut entry = self.0[hash as usize % self.0.len()].lock();
        match &*entry {
            Some(it)
                if ptr::eq(it.def, def) && (&it.widths[..], it.devices) == (widths, devices) =>
            {
                Ok(Arc::clone(&it.mapping))
            }
            _ => {
                let mapping = Arc::new(map()?);
                *entry = Some(Entry {
                    def,
                    widths: widths.into(),
                    devices,
                    mapping: Arc::clone(&mapping),
                });
                Ok(mapping)
            }
        }
    }
}
