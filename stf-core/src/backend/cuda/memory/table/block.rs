//! Device memory that an instance of a whole has in common with its aliases, and the order of its uses.
//!
//! The task graph orders only the issuing of tasks. On the device, a writer of some bytes of a block
//! waits for their earlier reads, through whichever instance those were made.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::backend::cuda::memory::Engine;
use crate::backend::cuda::streams::{SyncPoint, SyncPoints};
use crate::sync::Mutex;

/// It is freed with the last instance in it.
struct Block {
    engine: Arc<Engine>,
    device: usize,
    /// What `Engine::allocate` has returned for the whole's instance.
    allocation: u64,
    bytes: usize,
    uses: Mutex<Uses>,
}

/// Each list has the last point of each stream.
#[derive(Default)]
struct Uses {
    all: SyncPoints,
    /// The reads of the whole, and the uses of the instances that have been released.
    anywhere: SyncPoints,
    /// The reads of each alias, by the start and the end of its bytes.
    aliases: BTreeMap<(usize, usize), SyncPoints>,
    /// The most bytes that one of those has had.
    longest: usize,
}

/// The part of a block that an instance has.
#[derive(Clone)]
pub(super) struct BlockPart {
    block: Arc<Block>,
    /// `None` for the whole.
    bytes: Option<Range<usize>>,
}

/// Keeps the later of `point` and what the list has for its stream.
pub(super) fn add_point<A: smallvec::Array<Item = SyncPoint>>(
    points: &mut smallvec::SmallVec<A>,
    point: SyncPoint,
) {
    match points.iter_mut().find(|known| known.stream == point.stream) {
        Some(known) => *known = point.max(*known),
        None => points.push(point),
    }
}

impl BlockPart {
    /// Takes over the `allocation` of a whole's instance, which holds that many `bytes`.
    pub fn new(engine: &Arc<Engine>, device: usize, allocation: u64, bytes: usize) -> Self {
        let (engine, uses) = (Arc::clone(engine), Mutex::default());
        Self { block: Arc::new(Block { engine, device, allocation, bytes, uses }), bytes: None }
    }

    pub fn alias(&self, bytes: Range<usize>) -> Self {
        Self { block: Arc::clone(&self.block), bytes: Some(bytes) }
    }

    pub fn is_alias(&self) -> bool {
        self.bytes.is_some()
    }

    /// How many other instances are in the block.
    pub fn others(&self) -> usize {
        Arc::strong_count(&self.block) - 1
    }

    pub fn block_bytes(&self) -> usize {
        self.block.bytes
    }

    pub fn add_read(&self, point: SyncPoint) {
        let Uses { all, anywhere, aliases, longest } = &mut *self.block.uses.lock();
        add_point(all, point);
        let Some(bytes) = &self.bytes else { return add_point(anywhere, point) };
        *longest = bytes.len().max(*longest);
        add_point(aliases.entry((bytes.start, bytes.end)).or_default(), point);
    }

    /// What a writer of the part must follow, besides the uses of its own instance.
    pub fn uses(&self) -> SyncPoints {
        let uses = self.block.uses.lock();
        let Some(bytes) = &self.bytes else { return uses.all.clone() };
        let near =
            uses.aliases.range((bytes.start.saturating_sub(uses.longest), 0)..(bytes.end, 0));
        let mut points = uses.anywhere.clone();
        for (_, reads) in near.filter(|&(&(_, end), _)| end > bytes.start) {
            reads.iter().for_each(|&read| add_point(&mut points, read));
        }
        points
    }

    /// For an instance that is released after those `uses`.
    pub fn leave(self, uses: &[SyncPoint]) {
        let Uses { all, anywhere, aliases, .. } = &mut *self.block.uses.lock();
        let reads = self.bytes.as_ref().and_then(|bytes| aliases.remove(&(bytes.start, bytes.end)));
        for &point in uses.iter().chain(reads.iter().flatten()) {
            add_point(all, point);
            add_point(anywhere, point);
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: each instance in the block has left its uses.
        unsafe { self.engine.free(self.device, self.allocation, &mut self.uses.lock().all) };
    }
}
