//! One order for all the points and elements of a group.
//!
//! A *key* is a row-major position in the first few axes of a box around them all. So any range of keys is a
//! range of each kernel's points and of each array's memory, and a footprint is a range of distances between
//! keys. The frame takes as few axes as will make what one key stands for small: usually a row.

use std::array;

use crate::hierarchy::MAX_RANK;
use crate::ir::Footprint;
use crate::plan::temporaries::Block;

/// No memory holds more elements. Below this, keys and lags cannot overflow.
const MAX_KEYS: u64 = 1 << 44;

pub(super) type Key = i64;

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub axes: usize,
    origin: [i64; MAX_RANK],
    strides: [Key; MAX_RANK],
}

/// A kernel's points or an array's elements, which are known by their positions in row-major order.
#[derive(Clone, Copy)]
pub(super) struct Keyed {
    /// As in the frame.
    axes: usize,
    strides: [Key; MAX_RANK],
    /// Counted from the frame's origin.
    start: [i64; MAX_RANK],
    extents: [usize; MAX_RANK],
    /// How many have one index along each axis, and the same along those before.
    slabs: [usize; MAX_RANK],
    /// How many have one key.
    pub per_key: usize,
    pub len: usize,
}

/// The least and the greatest of an element's key less that of a point that uses it.
#[derive(Clone, Copy, Default)]
pub(super) struct Distances {
    pub low: Key,
    pub high: Key,
    /// Whether they go round the ends of the first axis.
    pub wraps: bool,
}

fn slabs(block: &Block) -> [usize; MAX_RANK] {
    array::from_fn(|axis| {
        block.extents()[axis + 1..].iter().copied().fold(1, usize::saturating_mul)
    })
}

impl Frame {
    /// For blocks that are not empty, each with the bytes of an element. One key stands for at most
    /// `key_bytes` of each, or for one element. `None` if there would be too many keys.
    pub fn new(blocks: impl Iterator<Item = (Block, usize)>, key_bytes: usize) -> Option<Self> {
        let (mut axes, mut origin, mut end, mut last) = (1, [0; MAX_RANK], [1; MAX_RANK], None);
        // Most are like the one before.
        for (block, bytes) in blocks.filter(|&it| last.replace(it) != Some(it)) {
            let (start, extents) = (block.start(), block.extents());
            for axis in 0..MAX_RANK {
                origin[axis] = start[axis].min(origin[axis]);
                end[axis] = start[axis].checked_add_unsigned(extents[axis] as u64)?.max(end[axis]);
            }
            let is_large = |slab: &&usize| **slab > 1 && slab.saturating_mul(bytes) > key_bytes;
            axes = axes.max(1 + slabs(&block).iter().filter(is_large).count());
        }
        let (mut strides, mut keys) = ([0; MAX_RANK], 1_u64);
        for axis in (0..axes).rev() {
            strides[axis] = keys as Key;
            keys =
                keys.checked_mul(end[axis].abs_diff(origin[axis])).filter(|&it| it <= MAX_KEYS)?;
        }
        Some(Self { axes, origin, strides })
    }

    pub fn keyed(self, block: &Block) -> Keyed {
        let start = array::from_fn(|axis| block.start()[axis].wrapping_sub(self.origin[axis]));
        let (extents, slabs) = (block.extents(), slabs(block));
        let len = slabs[0].saturating_mul(extents[0]);
        Keyed {
            axes: self.axes,
            strides: self.strides,
            start,
            extents,
            slabs,
            per_key: slabs[self.axes - 1],
            len,
        }
    }

    /// The first key with that index along the first axis.
    pub fn key_of_row(&self, row: i64) -> Key {
        (row - self.origin[0]) * self.strides[0]
    }

    pub fn distances(&self, footprint: &Footprint) -> Distances {
        let along = || footprint.iter().zip(self.strides).take(self.axes);
        Distances {
            low: along().map(|(offsets, stride)| offsets.low * stride).sum(),
            high: along().map(|(offsets, stride)| offsets.high * stride).sum(),
            wraps: footprint[0].wraps,
        }
    }
}

impl Keyed {
    /// That of the one at `position`, which is less than `len`.
    #[inline(always)]
    pub fn key_at(&self, position: usize) -> Key {
        let Self { axes, strides, start, extents, per_key, .. } = self;
        let (mut rest, mut key) = (if *per_key == 1 { position } else { position / per_key }, 0);
        for axis in (1..*axes).rev() {
            key += (start[axis] + (rest % extents[axis]) as i64) * strides[axis];
            rest /= extents[axis];
        }
        key + (start[0] + rest as i64) * strides[0]
    }

    /// How many have a key below `key`, which can be any number.
    #[inline(always)]
    pub fn count_before(&self, key: Key) -> usize {
        match self.axes {
            1 => ((key - self.start[0]).max(0) as usize).min(self.extents[0]) * self.per_key,
            _ => self.count_in_axes(key),
        }
    }

    fn count_in_axes(&self, key: Key) -> usize {
        let Self { axes, strides, start, extents, slabs, .. } = self;
        let (mut rest, mut count) = (key.max(0), 0);
        for axis in 0..*axes {
            let Ok(index) = usize::try_from(rest / strides[axis] - start[axis]) else { break };
            count += index.min(extents[axis]) * slabs[axis];
            if index >= extents[axis] {
                break;
            }
            rest %= strides[axis];
        }
        count
    }

    /// The first key past its last index along the first axis.
    pub fn end_of_rows(&self) -> Key {
        (self.start[0] + self.extents[0] as i64) * self.strides[0]
    }

    /// An upper bound on the keys from any one of them to the one that is `count` further.
    pub fn span(&self, count: usize) -> Key {
        let Self { axes, strides, extents, slabs, per_key, .. } = *self;
        let gaps = (1..axes).map(|axis| {
            let gap = strides[axis - 1] - extents[axis] as Key * strides[axis];
            count.div_ceil(slabs[axis - 1]) as Key * gap
        });
        count.div_ceil(per_key) as Key + gaps.sum::<Key>()
    }
}
