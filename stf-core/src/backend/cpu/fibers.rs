//! A future for each thread of a block, polled in turn from one barrier to the next. A split block
//! that can suspend is here as one that has a single thread.

use std::cell::{Cell, RefCell};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Waker};

use super::spinners::{Progress, Spinners};
use crate::error::{Result, bail};
use crate::hierarchy::{Reach, WARP_LANES};
use crate::kernel::fault::{divergence, in_thread};
use crate::kernel::{Block, Grid, Meeting, ThreadState, Wait, require_agreement};
use crate::stack::StackSize;
use crate::unwind;

/// Heap memory for futures, which hold every local that lives across a barrier.
pub(super) struct Storage<F> {
    futures: Vec<F>,
    threads: usize,
}

impl<F> Storage<F> {
    pub fn for_threads(threads: usize) -> Result<Self> {
        let mut futures = Vec::new();
        if futures.try_reserve_exact(threads).is_err() {
            bail!(Resources, "cannot allocate {threads} threads of {} bytes", size_of::<F>());
        }
        Ok(Self { futures, threads })
    }

    pub fn slots(&mut self) -> &mut [MaybeUninit<F>] {
        &mut self.futures.spare_capacity_mut()[..self.threads]
    }
}

/// The futures are never dropped. Kernel code holds only `Copy` values, so nothing is lost.
pub(super) struct Fibers<'a, F> {
    /// For a kernel that may spin. They point to the block, so they are dropped first.
    spinners: Option<RefCell<Spinners>>,
    block: Block,
    has_given_way: Cell<bool>,
    futures: &'a [Cell<MaybeUninit<F>>],
}

impl<'a, F: Future<Output = ()>> Fibers<'a, F> {
    /// A kernel that may spin gives the stack size of its `coroutines`.
    pub fn new(
        grid: &'a Grid,
        slots: &'a mut [MaybeUninit<F>],
        coroutines: Option<StackSize>,
    ) -> Self {
        // SAFETY: `'a` keeps the grid alive.
        let block = unsafe { Block::new(grid, slots.len()) };
        let spinners = coroutines.map(|size| RefCell::new(Spinners::new(size, slots.len())));
        Self {
            spinners,
            block,
            has_given_way: Cell::new(false),
            futures: Cell::from_mut(slots).as_slice_of_cells(),
        }
    }

    /// Makes this block number `index`, with all its threads runnable.
    ///
    /// # Safety
    ///
    /// `self` does not move while the threads run, for they point to its block.
    pub unsafe fn start(&self, index: usize, spawn: impl Fn(&Block, usize) -> F) {
        self.block.enter(index);
        let threads = self.threads().len();
        for (thread, slot) in self.futures[..threads].iter().enumerate() {
            slot.set(MaybeUninit::new(spawn(&self.block, thread)));
        }
        self.release();
    }

    /// Runs the block until it has finished, waits at a barrier wider than itself, or has threads
    /// that give way. Those are in a long loop or wait for a signal, and stay runnable.
    pub fn advance(&self) -> Result<Progress> {
        let (index, checker) = (self.block.position.get().index, self.block.checker());
        let mut progress = Progress::default();
        loop {
            unwind::catch(|| self.poll_runnable(&mut progress))
                .map_err(|error| in_thread(error, Some(self.block.running.get()), index))?;
            let threads = self.threads();
            progress.is_unfinished = threads.iter().any(is_runnable);
            self.has_given_way.set(progress.is_unfinished);
            let has_released = release_warps(threads, index)?;
            if progress.is_unfinished {
                checker.inspect(|checker| checker.give_way());
                return Ok(progress);
            }
            if has_released {
                continue;
            }
            require_agreement(0..threads.len(), |at| threads[at].wait.get(), index)?;
            match self.status() {
                Wait::At(Meeting { level: slot, .. })
                    if self.block.grid().geometry.level(slot).reach == Reach::Block =>
                {
                    checker.inspect(|checker| checker.meet_block());
                    self.release();
                }
                _ => return self.block.require_none_stuck().map(|()| progress),
            }
        }
    }

    /// Tells check mode that the block starts, or goes on after others have run.
    pub fn enter(&self) {
        let index = self.block.position.get().index;
        self.block.checker().inspect(|checker| checker.enter_block(index));
    }

    fn poll_runnable(&self, progress: &mut Progress) -> Result<()> {
        let checker = self.block.checker();
        for (thread, (state, slot)) in self.threads().iter().zip(self.futures).enumerate() {
            if !is_runnable(state) {
                continue;
            }
            self.block.running.set(thread);
            checker.inspect(|checker| checker.enter_threads(thread, thread));
            let poll = move || {
                // SAFETY: `start` wrote the future, the slot never moves, and a poll that has given
                // way is resumed rather than made again.
                let future = unsafe { Pin::new_unchecked((*slot.as_ptr()).assume_init_mut()) };
                if future.poll(&mut Context::from_waker(Waker::noop())).is_ready() {
                    state.wait.set(Wait::Finished);
                }
            };
            match &self.spinners {
                None => poll(),
                Some(spinners) => {
                    // SAFETY: the slots and the block outlive the spinners, and move with them.
                    unsafe { spinners.borrow_mut().poll(thread, Box::new(poll), progress) }?
                }
            }
        }
        Ok(())
    }

    fn threads(&self) -> &[ThreadState] {
        &self.block.threads[..self.block.position.get().threads.min(self.block.threads.len())]
    }

    /// After `advance`, all threads are in this state, unless some have given way.
    fn status(&self) -> Wait {
        if self.has_given_way.get() { Wait::Runnable } else { self.block.threads[0].wait.get() }
    }

    fn release(&self) {
        self.threads().iter().for_each(|thread| thread.wait.set(Wait::Runnable));
    }
}

fn is_runnable(thread: &ThreadState) -> bool {
    matches!(thread.wait.get(), Wait::Runnable)
}

/// Completes each warp operation that a warp waits at, and tells whether there was one.
fn release_warps(threads: &[ThreadState], block: usize) -> Result<bool> {
    let mut released = false;
    for (warp, lanes) in threads.chunks(WARP_LANES).enumerate() {
        // If only a later lane is at one, the check of the whole block reports it.
        if lanes[0].wait.get().is_at_warp() && !lanes.iter().any(is_runnable) {
            let first = warp * WARP_LANES;
            require_agreement(first..first + lanes.len(), |at| threads[at].wait.get(), block)?;
            for lane in lanes {
                lane.exchanged.set(lane.offered.get());
                lane.wait.set(Wait::Runnable);
            }
            released = true;
        }
    }
    Ok(released)
}

/// Between phases: releases each group of blocks that has met. Returns `false` once all blocks
/// have finished. While some `are_running`, any block may still come to a barrier.
pub(super) fn release_wide_barriers<'a, 'b: 'a, F: Future<Output = ()> + 'b>(
    Grid { geometry, checker, .. }: &Grid,
    block: impl Fn(usize) -> &'a Fibers<'b, F>,
    are_running: bool,
) -> Result<bool> {
    let (mut goes_on, mut stuck) = (are_running, None);
    let mut index = 0;
    while index < geometry.blocks {
        let status = block(index).status();
        let Wait::At(Meeting { level: slot, .. }) = status else {
            index += 1;
            continue;
        };
        let size = geometry.level(slot).group_blocks;
        let group = index / size * size..(index / size + 1) * size;
        match group.clone().find(|&other| block(other).status() != status) {
            // The other may only be at an inner barrier, on its way here.
            Some(other) => {
                stuck.get_or_insert((index, other));
                let waits_here = |later: &usize| block(*later).status() == status;
                index += (index..group.end).take_while(waits_here).count();
            }
            None => {
                group.clone().for_each(|member| block(member).release());
                checker.iter().for_each(|it| it.meet_blocks(index / size, size, geometry.blocks));
                goes_on = true;
                index = group.end;
            }
        }
    }
    match stuck {
        Some((one, other)) if !goes_on => {
            let stopped = |at| (at, block(at).status().stop());
            Err(divergence(None, stopped(one), stopped(other)))
        }
        _ => Ok(goes_on),
    }
}
