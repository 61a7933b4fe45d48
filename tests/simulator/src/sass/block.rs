//! A block: its warps, and the constants that the driver gives it.

use super::lane::LANES;
use super::memory::BlockMemory;
use super::warp::{Surroundings, Warp};
use super::{Counts, Kernel};
use crate::threads::{Launch, coordinates};

/// Offsets in the constant bank, which starts with the dimensions of the block and of the grid.
const STACK_TOP: usize = 0x28;
const ADDRESS_OF_ARGUMENTS: usize = 0x198;
const ARGUMENTS: usize = 0x210;

/// The driver keeps the start of shared memory for itself.
const RESERVED_SHARED_BYTES: usize = 1024;

pub struct Block {
    around: Surroundings,
    warps: Vec<Warp>,
}

impl Block {
    pub fn new(kernel: &'static Kernel, launch: &Launch, index: usize) -> Self {
        let mut constants = Vec::from_iter(
            launch.block.iter().chain(&launch.grid).flat_map(|width| width.to_le_bytes()),
        );
        for (offset, word) in [
            (STACK_TOP, kernel.stack_bytes),
            (ADDRESS_OF_ARGUMENTS, launch.arguments.as_ptr().addr()),
        ] {
            constants.resize(offset, 0);
            constants.extend(word.to_le_bytes());
        }
        constants.resize(ARGUMENTS, 0);
        constants.extend(launch.arguments.iter().flat_map(|word| word.to_le_bytes()));

        let threads = launch.block.iter().product::<u32>() as usize;
        let shared_bytes = kernel.shared_bytes.max(RESERVED_SHARED_BYTES) + launch.shared_bytes;
        let memory = BlockMemory {
            shared: vec![0xa5; shared_bytes],
            local: vec![vec![0xa5; kernel.stack_bytes]; threads],
        };
        let block = coordinates(index, launch.grid);
        let warps = (0..threads).step_by(LANES).map(|it| Warp::new(kernel, it, threads - it));
        Self {
            around: Surroundings { kernel, constants, block, memory, votes: 0, last_votes: 0 },
            warps: warps.collect(),
        }
    }

    /// Runs until it has finished, which it returns, or until some thread may be spinning.
    pub fn advance(&mut self, counts: &mut Counts) -> bool {
        loop {
            self.warps.iter_mut().for_each(|warp| warp.advance(&mut self.around, counts));
            self.warps.retain(|warp| !warp.has_ended());
            if self.warps.is_empty() || !self.warps.iter().all(Warp::is_at_barrier) {
                return self.warps.is_empty();
            }
            self.around.last_votes = std::mem::take(&mut self.around.votes);
            self.warps.iter_mut().for_each(Warp::pass_barrier);
        }
    }
}
