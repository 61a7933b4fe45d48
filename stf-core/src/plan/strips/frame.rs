//! One order for all the points and elements of a group.
//!
//! A *key* is a row-major position in the first few axes of a box around them all. So any range of keys is a
//! range of each kernel's points and of each array's memory, and a footprint is a range of distances between keys. The
//! frame takes as few axes as will make what one key stands for small: usually a row.

use std::array;

use super::member::MAX_KEYS;
use crate::hierarchy::MAX_RANK;
use crate::ir::Footprint;
use crate::plan::temporaries::Block;

pub(super) type Key = i64;

pub(super) struct Frame {
    pub axes: usize,
    origin: [i64; MAX_RANK],
    strides: [Key; MAX_RANK],
}

/// The least and the greatest of an element's key less that of a point that uses it.
#[derive(Clone, Copy, Default)]
pub(super) struct Distances {
    pub low: Key,
    pub high: Key,
    /// Whether they go round the ends of the first axis.
    pub wraps: bool,
}

impl Frame {
    /// For blocks that are not empty, each with the bytes of an element. One key stands for at most
    /// `key_bytes` of each, or for one element. `None` if there would be too many keys.
    pub fn new(blocks: impl Iterator<Item = (Block, usize)>, key_bytes: usize) -> Option<Self> {
        let (mut axes, mut origin, mut end) = (1, [0; MAX_RANK], [1; MAX_RANK]);
        for (block, bytes) in blocks {
            let (start, extents) = (block.start(), block.extents());
            for axis in 0..MAX_RANK {
                origin[axis] = start[axis].min(origin[axis]);
                end[axis] = start[axis].checked_add_unsigned(extents[axis] as u64)?.max(end[axis]);
            }
            while slab(&block, axes) > 1 && slab(&block, axes).saturating_mul(bytes) > key_bytes {
                axes += 1;
            }
        }
        let (mut strides, mut keys) = ([0; MAX_RANK], 1_u64);
        for axis in (0..axes).rev() {
            strides[axis] = keys as Key;
            keys =
                keys.checked_mul(end[axis].abs_diff(origin[axis])).filter(|&it| it <= MAX_KEYS)?;
        }
        Some(Self { axes, origin, strides })
    }

    /// How many points or elements of `block` have one key.
    pub fn slab(&self, block: &Block) -> usize {
        slab(block, self.axes)
    }

    /// The first key with that index along the first axis.
    pub fn key_of_row(&self, row: i64) -> Key {
        (row - self.origin[0]) * self.strides[0]
    }

    /// That of the point of `block` at `position`, which is less than its length.
    #[inline]
    pub fn key_at(&self, block: &Block, position: usize) -> Key {
        let (start, extents) = (block.start(), block.extents());
        let (mut rest, mut key) = (position / self.slab(block), 0);
        for axis in (1..self.axes).rev() {
            key += (start[axis] + (rest % extents[axis]) as i64 - self.origin[axis])
                * self.strides[axis];
            rest /= extents[axis];
        }
        key + self.key_of_row(start[0] + rest as i64)
    }

    /// How many points of `block` have a key below `key`, which can be any number.
    #[inline]
    pub fn count_before(&self, block: &Block, key: Key) -> usize {
        let (start, extents) = (block.start(), block.extents());
        let (mut rest, mut count) = (key.max(0), 0);
        for axis in 0..self.axes {
            let stride = self.strides[axis];
            let (along, next) =
                if stride == 1 { (rest, 0) } else { (rest / stride, rest % stride) };
            let Ok(index) = usize::try_from(along + self.origin[axis] - start[axis]) else { break };
            count += index.min(extents[axis]) * slab(block, axis + 1);
            if index >= extents[axis] {
                break;
            }
            rest = next;
        }
        count
    }

    pub fn distances(&self, footprint: &Footprint) -> Distances {
        let ends: [Key; 2] = array::from_fn(|end| {
            let along =
                |axis: usize| [footprint[axis].low, footprint[axis].high][end] * self.strides[axis];
            (0..self.axes).map(along).sum()
        });
        Distances { low: ends[0], high: ends[1], wraps: footprint[0].wraps }
    }

    /// An upper bound on the keys from one point of `block` to the one that is `points` further.
    pub fn span(&self, block: &Block, points: usize) -> Key {
        let (slabs, extents) = (points.div_ceil(self.slab(block)), block.extents());
        let gaps = (1..self.axes).map(|axis| {
            let gap = self.strides[axis - 1] - extents[axis] as Key * self.strides[axis];
            slabs.div_ceil(extents[axis..self.axes].iter().product()) as Key * gap
        });
        slabs as Key + gaps.sum::<Key>()
    }
}

/// How many points of `block` agree in their first `axes`.
#[inline]
fn slab(block: &Block, axes: usize) -> usize {
    block.extents()[axes..].iter().fold(1, |all, &it| all.saturating_mul(it))
}
