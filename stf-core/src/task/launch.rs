//! What a `launch` leaves to its caller: widths, and the extents of dynamic scratch memory.

use std::array;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::error::{Result, bail};
use crate::hierarchy::{Geometry, MAX_RANK};
use crate::ir::ScratchSize;
use crate::kernel::{BlockStrategy, KernelDef};

/// The threads of a `launch`.
#[derive(Clone)]
pub(crate) struct Launch {
    /// Those that the hierarchy leaves open, as the program has given them.
    pub widths: SmallVec<[usize; 3]>,
    /// Those of each dynamic scratch buffer, as the program has given them.
    pub scratch_extents: SmallVec<[usize; 2]>,
    /// Set when the task is lowered.
    pub mapping: Option<Arc<Mapping>>,
}

pub(crate) struct Mapping {
    pub geometry: Geometry,
    /// `None` on a GPU.
    pub strategy: Option<BlockStrategy>,
}

impl Launch {
    #[inline]
    pub fn new(widths: &[usize], scratch_extents: &[usize]) -> Self {
        Self {
            widths: SmallVec::from_slice(widths),
            scratch_extents: SmallVec::from_slice(scratch_extents),
            mapping: None,
        }
    }

    #[inline]
    pub fn mapping(&self) -> &Arc<Mapping> {
        self.mapping.as_ref().expect("the task has been lowered")
    }

    /// `scratch_extents`, followed by zeros.
    #[inline]
    pub fn padded_scratch_extents(&self) -> [usize; MAX_RANK] {
        array::from_fn(|axis| self.scratch_extents.get(axis).copied().unwrap_or(0))
    }

    /// Refuses extents that do not suit the dynamic scratch buffers of `def` on any device.
    pub fn check_scratch(&self, def: &KernelDef) -> Result<()> {
        let extents = &self.scratch_extents[..];
        let mut is_used = false;
        for buffer in &def.program.scratch {
            let ScratchSize::Dynamic(rank) = buffer.size else { continue };
            is_used = true;
            if extents.is_empty() {
                bail!(
                    Mapping,
                    "the kernel has dynamic scratch memory: give its extents with \
                     `.dynamic_scratch(..)`"
                );
            }
            if extents.len() != rank {
                bail!(
                    Mapping,
                    "the kernel has {rank}-dimensional dynamic scratch memory, and \
                     `.dynamic_scratch(..)` gave the extents {extents:?}"
                );
            }
            // An extent of 0 does not excuse the others, which must still make a valid shape.
            let factors = extents.iter().chain([&buffer.element_bytes]);
            let bytes = factors.fold(1_usize, |bytes, &it| bytes.saturating_mul(it.max(1)));
            if bytes > isize::MAX as usize {
                bail!(
                    Resources,
                    "the size of scratch memory with the extents {extents:?} overflows"
                );
            }
        }
        if !is_used && !extents.is_empty() {
            bail!(
                Mapping,
                "the kernel has no dynamic scratch memory, and `.dynamic_scratch(..)` gave the \
                 extents {extents:?}"
            );
        }
        Ok(())
    }
}
