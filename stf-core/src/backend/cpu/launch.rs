//! Hierarchies on the CPU. Blocks run one after another, or advance in step from one wide barrier
//! to the next.

use std::cell::UnsafeCell;
use std::ops::Range;

use crossbeam_utils::CachePadded;

use super::fibers::{self, Fibers, Storage};
use super::pieces::{AcrossPieces, Pieces};
use super::simd::{HAS_CHECK_MODE, vectorised};
use super::{Halos, Manner, Team};
use crate::error::Result;
use crate::hierarchy::{Geometry, MAX_BLOCK_THREADS, Machine, Reach, WARP_LANES};
use crate::kernel::fault::in_thread;
use crate::kernel::split::Cohort;
use crate::kernel::{Binding, Block, Grid, Hierarchy, Kernel};
use crate::unwind;

/// Takes the first blocks that see the same, and returns that and them.
type SeenBy<'a, K> = dyn Fn(&mut Range<usize>) -> (Seen<K>, Range<usize>) + Sync + 'a;
type Seen<K> = <<K as Kernel>::Params as Binding>::Opened;
type Partial<K> = <<K as Kernel>::Params as Binding>::Partial;

/// Automatic widths give blocks of one thread, which need no barrier and run as plain loops. In
/// check mode they give several blocks of two warps instead, so that races can show.
pub(crate) fn machine(devices: usize, workers: usize, is_checking: bool) -> Machine {
    let (workers, block_threads) = if is_checking { (3, 2 * WARP_LANES) } else { (workers, 1) };
    Machine {
        devices,
        max_block_threads: MAX_BLOCK_THREADS,
        resident_threads: 1 << 20,
        block_threads,
        cooperating_blocks: workers.div_ceil(devices),
        independent_blocks: (4 * workers).div_ceil(devices),
    }
}

/// # Safety
///
/// The task that declared `bound` is running, `geometry` is a mapping of `K`'s hierarchy, and
/// `manner` was chosen for both.
pub(crate) unsafe fn launch<K: Kernel<Thread: Hierarchy>>(
    team: &Team<'_>,
    geometry: Geometry,
    manner: Manner,
    bound: <K::Params as Binding>::Bound,
    halos: Option<&Halos>,
) -> Result<()> {
    let grid = Grid::new(geometry, team.is_checking());
    // SAFETY: the task is running, and each kind of view rules out races in its own way.
    let opened = unsafe { AcrossPieces::new(K::Params::open(bound, grid.checker.as_deref())) };
    let is_wide = grid.geometry.widest_barrier() > Some(Reach::Block);
    let seen_by = |blocks: &mut Range<usize>| match halos {
        Some(halos) => halos.for_blocks::<K::Params>(*opened, &grid.geometry, blocks),
        None => (*opened, std::mem::take(blocks)),
    };
    let seen_in = |block: &Block| {
        let index = block.position.get().index;
        seen_by(&mut (index..index + 1)).0
    };
    let spawn_thread = |block: &Block, thread, partial| {
        // SAFETY: `Fibers` spawns each thread once, and polls none after the block is gone.
        K::run(
            unsafe { K::Thread::thread(block, thread, true) },
            K::Params::attach(seen_in(block), partial, true),
        )
    };
    let spawn_block = |block: &Block, _, partial| {
        // SAFETY: as above.
        let cohort = unsafe { Cohort::new::<K::Thread>(block, true, true) };
        K::run_suspending(cohort, K::Params::attach(seen_in(block), partial, true))
    };
    // The constants keep what a kernel cannot use from being compiled.
    let total = match manner {
        Manner::Split if K::SPLIT.1 && is_wide => {
            cooperating_blocks::<K::Params, _>(team, &grid, 1, spawn_block)
        }
        Manner::Split if K::SPLIT.0 => each_block::<K>(
            team,
            &grid,
            (&seen_by, halos.is_some()),
            #[inline(always)]
            |block, _, params, may_watch| {
                // SAFETY: that is what `Manner::choose` asks of the geometry.
                K::run_split(unsafe { Cohort::new::<K::Thread>(block, false, may_watch) }, params)
            },
        ),
        _ if !K::WAITS => each_block::<K>(
            team,
            &grid,
            (&seen_by, halos.is_some()),
            #[inline(always)]
            |block, threads, params, may_watch| {
                for thread in 0..threads {
                    if let Some(checker) = block.checker().filter(|_| may_watch) {
                        checker.enter_threads(thread, thread);
                    }
                    // SAFETY: pieces do not overlap, and the thread ends with the call.
                    drop(K::run(unsafe { K::Thread::thread(block, thread, may_watch) }, params));
                }
            },
        ),
        _ if is_wide => cooperating_blocks::<K::Params, _>(
            team,
            &grid,
            grid.geometry.block_threads,
            spawn_thread,
        ),
        _ => independent_blocks::<K::Params, _>(team, &grid, spawn_thread),
    };
    let total = match &grid.checker {
        Some(checker) => checker.conclude(total)?,
        None => total?,
    };
    // SAFETY: every block is done.
    unsafe { K::Params::commit(bound, total) };
    Ok(())
}

/// `run` runs a block to its end. It is given the number of threads, and whether it may watch them.
fn each_block<K: Kernel>(
    team: &Team<'_>,
    grid: &Grid,
    (seen_by, has_halos): (&SeenBy<'_, K>, bool),
    run: impl Fn(&Block, usize, K::Params, bool) + Sync,
) -> Result<Partial<K>> {
    Pieces::of(grid.geometry.blocks).reduce::<K::Params>(team, |mut rest| {
        // SAFETY: the grid outlives this call.
        let block = unsafe { Block::new(grid, 0) };
        let outcome = unwind::catch(|| {
            let mut total = Ok(K::Params::identity());
            while let (Ok(earlier), false) = (&total, rest.is_empty()) {
                let ((opened, blocks), earlier) = (seen_by(&mut rest), *earlier);
                total = vectorised(
                    grid.checker.is_some() || has_halos,
                    #[inline(always)]
                    |takes_care| {
                        let (mut partial, may_watch) = (earlier, takes_care && HAS_CHECK_MODE);
                        let opened =
                            if takes_care { opened } else { K::Params::unconfined(opened) };
                        let params = K::Params::attach(opened, &raw mut partial, may_watch);
                        for index in blocks {
                            let threads = block.enter(index);
                            if let Some(checker) = block.checker().filter(|_| may_watch) {
                                checker.enter_block(index);
                            }
                            run(&block, threads, params, may_watch);
                            if K::WAITS {
                                block.require_none_stuck()?;
                            }
                        }
                        Ok(partial)
                    },
                );
            }
            Ok(total)
        });
        let thread = K::WAITS.then(|| block.running.get());
        outcome.map_err(|error| in_thread(error, thread, block.position.get().index))?
    })
}

fn independent_blocks<P: Binding, F: Future<Output = ()>>(
    team: &Team<'_>,
    grid: &Grid,
    spawn: impl Fn(&Block, usize, *mut P::Partial) -> F + Sync,
) -> Result<P::Partial> {
    Pieces::of(grid.geometry.blocks).reduce::<P>(team, |blocks| {
        let mut partial = P::identity();
        let mut storage = Storage::for_threads(grid.geometry.block_threads)?;
        let fibers = Fibers::new(grid, storage.slots());
        for index in blocks {
            let partial = &raw mut partial;
            // SAFETY: `fibers` stays in place, and the last block's threads have finished.
            unsafe { fibers.start(index, |block, thread| spawn(block, thread, partial)) };
            fibers.advance()?;
        }
        Ok(partial)
    })
}

/// No block ever holds a worker while it waits, so any number of them run on any number of
/// workers. Each has that many `futures`.
fn cooperating_blocks<P: Binding, F: Future<Output = ()>>(
    team: &Team<'_>,
    grid: &Grid,
    futures: usize,
    spawn: impl Fn(&Block, usize, *mut P::Partial) -> F + Sync,
) -> Result<P::Partial> {
    let blocks = grid.geometry.blocks;
    let mut storage = Storage::for_threads(blocks * futures)?;
    let resident = storage
        .slots()
        .chunks_mut(futures)
        .map(|slots| CachePadded::new((Fibers::new(grid, slots), UnsafeCell::new(P::identity()))));
    // SAFETY: within a phase only one piece touches a block, and phases do not overlap. The
    // futures hold nothing but kernel values, which may move between OS threads with their block.
    let resident = unsafe { AcrossPieces::new(resident.collect::<Vec<_>>()) };
    let mut first_phase = true;
    while first_phase || fibers::release_wide_barriers(grid, |at| &resident[at].0)? {
        Pieces::of(blocks).run(team, |mut indices| {
            indices.try_for_each(|index| {
                let (fibers, partial) = &*resident[index];
                if first_phase {
                    // SAFETY: `resident` stays in place, and each block is started once.
                    unsafe { fibers.start(index, |block, at| spawn(block, at, partial.get())) };
                }
                fibers.advance()
            })
        })?;
        first_phase = false;
    }
    // SAFETY: every thread has finished.
    let partials = resident.iter().map(|block| unsafe { *block.1.get() });
    Ok(partials.fold(P::identity(), P::merge))
}
