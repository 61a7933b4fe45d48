//! Sharing memory among the temporaries inside a GPU's graph.
//!
//! A graph has all its memory before it starts, so nothing can be passed on while it runs. Instead, temporaries
//! whose uses do not overlap lie in the memory of the largest of them.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::Task;
use super::fusion::FusedKernel;
use super::optimiser::Optimiser;
use super::unit::for_each_task;
use crate::graph::{Item, Kind};

/// For each slot that needs no memory of its own, the slot whose memory it has, if it needs any.
pub(super) type Overlay = BTreeMap<u32, Option<u32>>;

/// Sharing orders kernels that could otherwise run side by side. With larger arrays, one fills the GPU.
pub(super) const LEAST_GPU_BYTES: usize = 4 << 20;

struct Allocator<'a> {
    optimiser: &'a Optimiser<'a>,
    /// The fused kernel of each task that has one.
    kernels: HashMap<usize, &'a FusedKernel>,
    /// For each temporary that has yet to get a block, how many of the graph's accesses use it.
    waiting: HashMap<u32, usize>,
    /// The slots in each block of memory.
    blocks: Vec<Vec<u32>>,
    free: Vec<usize>,
}

pub(super) fn overlay<'a>(
    items: &[Item<&Task>],
    kernels: &[&'a FusedKernel],
    optimiser: &'a Optimiser<'a>,
) -> Overlay {
    let kernels = HashMap::from_iter(
        kernels.iter().flat_map(|&it| it.tasks.iter().map(move |&task| (task, it))),
    );
    // For each slot: its accesses, the users that the graph has of each lifetime, and whether any needs memory.
    let mut slots = BTreeMap::<u32, (usize, HashMap<_, BTreeSet<usize>>, bool)>::new();
    for_each_task(items, &mut |item, _| {
        let task = item.tasks.start;
        for (slot, lifetime) in item
            .uses
            .iter()
            .filter_map(|it| Some((it.slot, optimiser.temporaries.lifetime(it.slot, task)?)))
        {
            let (accesses, users, needs_memory) = slots.entry(slot).or_default();
            *accesses += 1;
            users
                .entry((lifetime.id(), lifetime.users, lifetime.zeros_outside.is_some()))
                .or_default()
                .insert(task);
            *needs_memory |= kernels.get(&task).is_none_or(|it| !it.in_registers.contains(&slot));
        }
    });
    let least = if optimiser.tuning.joins_all { 1 } else { LEAST_GPU_BYTES };
    let (mut overlay, mut waiting) = (Overlay::new(), HashMap::default());
    for (slot, (accesses, users, needs_memory)) in slots {
        let is_inside =
            users.iter().all(|(&(_, count, needs_zeros), own)| count == own.len() && !needs_zeros);
        if !needs_memory {
            overlay.insert(slot, None);
        } else if is_inside && optimiser.data[slot as usize].bytes() >= least {
            waiting.insert(slot, accesses);
        }
    }
    let mut allocator =
        Allocator { optimiser, kernels, waiting, blocks: Vec::new(), free: Vec::new() };
    allocator.sequence(items);
    for block in allocator.blocks.into_iter().filter(|it| it.len() > 1) {
        let largest =
            block.iter().copied().rev().max_by_key(|&it| optimiser.data[it as usize].bytes());
        overlay.extend(block.into_iter().filter(|&it| Some(it) != largest).map(|it| (it, largest)));
    }
    overlay
}

impl Allocator<'_> {
    fn sequence(&mut self, items: &[Item<&Task>]) {
        let kernel = |item: &Item<&Task>| {
            self.kernels
                .get(&item.tasks.start)
                .filter(|_| matches!(item.kind, Kind::Task(_)))
                .map(|it| it.tasks[0])
        };
        // The threads of a fused kernel are in all its tasks at once.
        let nodes = Vec::from_iter(
            items.chunk_by(|one, next| kernel(one).is_some() && kernel(one) == kernel(next)),
        );
        // For each temporary that has a block, that block and its accesses to come.
        let mut held = HashMap::<u32, (usize, usize)>::default();
        for node in nodes {
            let mut accesses = BTreeMap::<u32, usize>::new();
            for_each_task(node, &mut |item, _| {
                item.uses.iter().for_each(|it| *accesses.entry(it.slot).or_default() += 1)
            });
            let body = if let Kind::Loop(_, body) = &node[0].kind { Some(body) } else { None };
            for (&slot, &count) in &accesses {
                // One that only a loop uses gets its block inside the loop.
                if let Some(&all) =
                    self.waiting.get(&slot).filter(|&&all| body.is_none() || count < all)
                {
                    held.insert(slot, (self.take_block(slot), all));
                }
            }
            body.inspect(|body| self.sequence(body));
            for (slot, count) in accesses {
                if let Some((block, left)) = held.get_mut(&slot) {
                    *left -= count;
                    self.free.extend((*left == 0).then_some(*block));
                }
            }
        }
    }

    /// Takes the free block whose first array is nearest in size, or else a new one.
    fn take_block(&mut self, slot: u32) -> usize {
        self.waiting.remove(&slot);
        let bytes = |slot: u32| self.optimiser.data[slot as usize].bytes();
        let nearest = (0..self.free.len())
            .min_by_key(|&at| bytes(self.blocks[self.free[at]][0]).abs_diff(bytes(slot)));
        let block = nearest.map_or(self.blocks.len(), |at| self.free.remove(at));
        self.blocks.resize_with(self.blocks.len().max(block + 1), Vec::new);
        self.blocks[block].push(slot);
        block
    }
}
