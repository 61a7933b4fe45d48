//! Where a kernel's scratch buffers are, as far as its source decides that.

use crate::hierarchy::{self, LevelSpec, Scope};
use crate::ir::{ScratchSize, ScratchUse, scratch_len};

/// The size of `Meetings` in `prelude/barriers.cuh`, with which shared memory starts.
const MEETINGS_BYTES: usize = 32;

/// A buffer past this many bytes gets no constant offset, since no GPU could hold it.
const MOST_FIXED_BYTES: usize = 1 << 30;

pub(crate) struct ScratchLayout {
    pub buffers: Vec<Buffer>,
    /// The bytes of shared memory before the buffers that the launch places.
    pub fixed_bytes: usize,
}

pub(crate) struct Buffer {
    pub scratch: ScratchUse,
    /// Whether it is in shared memory.
    pub is_in_block: bool,
    /// Where it is there, unless its size depends on the launch.
    pub offset: Option<usize>,
}

impl ScratchLayout {
    pub(super) fn new(all: &[ScratchUse], levels: &[LevelSpec]) -> Self {
        let has_block_level = hierarchy::innermost_scope(levels) == Some(Scope::Thread);
        let members = levels.last().and_then(LevelSpec::fixed_width);
        let mut fixed_bytes = MEETINGS_BYTES;
        let buffer = |&scratch: &ScratchUse| {
            let is_in_block = has_block_level && scratch.depth == 1;
            let len = match scratch.size {
                ScratchSize::Fixed(extents) => Some(scratch_len(extents)),
                ScratchSize::PerMember => members,
                ScratchSize::Dynamic(_) => None,
            };
            let bytes = len.map(|len| scratch.bytes(len));
            let end = bytes.map(|bytes| bytes.saturating_add(fixed_bytes));
            let end = end.filter(|&end| is_in_block && end <= MOST_FIXED_BYTES);
            let offset = end.map(|end| std::mem::replace(&mut fixed_bytes, end));
            Buffer { scratch, is_in_block, offset }
        };
        Self { buffers: all.iter().map(buffer).collect(), fixed_bytes }
    }
}
