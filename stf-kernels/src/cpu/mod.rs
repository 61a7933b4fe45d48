//! The algorithms' bodies for the CPU: loops over slices, shared among a flow's workers.
//!
//! Each gives the bits that its kernels give, whatever the number of workers.

pub(crate) mod axis;
mod blocks;
pub(crate) mod compact;
pub(crate) mod histogram;
mod lines;
pub(crate) mod product;
pub(crate) mod scan;
pub(crate) mod sort;
mod spares;
mod thin_product;
mod tiled_product;
pub(crate) mod transpose;

/// A worker takes about this much of an array at a time. That is worth handing to another core, and
/// stays in a core's own cache.
const CHUNK_BYTES: usize = 128 << 10;

/// The elements in such a chunk.
fn chunk_len<T>() -> usize {
    (CHUNK_BYTES / size_of::<T>().max(1)).max(1)
}
