//! Hierarchies on the CPU. Blocks run one after another, or advance in step from one wide barrier
//! to the next.

use std::cell::{Cell, UnsafeCell};
use std::ops::Range;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::Halos;
use super::fibers::{self, Fibers, Storage};
use super::pieces::{AcrossPieces, Pieces, Runner};
use super::spinners::{Progress, StallTimer};
use crate::data::DataOf;
use crate::error::Result;
use crate::hierarchy::{MAX_BLOCK_THREADS, Machine, Reach, WARP_LANES};
use crate::ir::Spinning;
use crate::kernel::fault::in_thread;
use crate::kernel::output::{Allowance, Printing};
use crate::kernel::simd::{HAS_CHECK_MODE, HAS_WIDE_COPIES, Width, in_baseline, in_widest};
use crate::kernel::split::Cohort;
use crate::kernel::{
    Assumptions, Binding, Block, BlockStrategy, Bound, Grid, Hierarchy, Indices, Kernel,
    OpenedLeaves,
};
use crate::stack::StackSize;
use crate::task::{CodeSlot, Op};
use crate::unwind;

/// Takes the first blocks that see the same, and returns that and them.
type SeenBy<'a, K> = dyn Fn(&mut Range<usize>) -> (Seen<K>, Range<usize>) + Sync + 'a;
type Seen<K> = <<K as Kernel>::Params as Binding>::Opened;
type Total<K> = <<K as Kernel>::Params as Binding>::Total;

/// Automatic widths give blocks of one thread, which need no barrier and run as plain loops. In
/// check mode they give several blocks of two warps instead, so that races can show.
pub(super) fn machine(devices: usize, workers: usize, is_checking: bool) -> Machine {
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

/// The `CpuEntry` of a `launch`.
pub(crate) fn launch_entry<K: Kernel<Thread: Hierarchy>>(
    bound: Bound<K>,
    op: &Op<'_>,
    slot: CodeSlot<'_>,
) {
    let Op::Launch(call, launch) = op else { unreachable!("the entry is of this op") };
    let (def, mapping) = (call.def, Arc::clone(launch.mapping()));
    let strategy = mapping.strategy.expect("the task was lowered for the CPU");
    let halos = (mapping.geometry.devices > 1).then(|| Halos::new(&call.indexing, None)).flatten();
    let scratch_extents = launch.padded_scratch_extents();
    slot.put(move |workers, accesses| {
        let _printing = Allowance::of(&def.program).map(Printing::begin);
        let (runner, data) = (
            Runner { workers, stack_size: def.stack_size, name: def.type_name },
            &mut DataOf::new(accesses),
        );
        let grid = Grid::new(mapping.geometry.clone(), scratch_extents, workers.is_checking());
        let spinning = def.program.spinning;
        // SAFETY: it is the task's turn, and the mapping was made for this kernel.
        def.stack_size.run(|| unsafe {
            run_grid::<K>(runner, grid, strategy, spinning, &bound, data, halos.as_deref())
        })
    });
}

/// # Safety
///
/// The task whose arguments are `bound` and `data` is running, on a stack of the kernel's size.
/// The geometry of `grid` is a mapping of `K`'s hierarchy, and `strategy` was chosen for both.
unsafe fn run_grid<K: Kernel<Thread: Hierarchy>>(
    runner: Runner<'_>,
    grid: Grid,
    strategy: BlockStrategy,
    spinning: Spinning,
    bound: &Bound<K>,
    data: &mut DataOf<'_>,
    halos: Option<&Halos>,
) -> Result<()> {
    // SAFETY: the task is running, and each kind of view rules out races in its own way.
    let opened =
        unsafe { AcrossPieces::new(K::Params::open(bound, data, grid.checker.as_deref())) };
    let is_wide = grid.geometry.widest_barrier() > Some(Reach::Block);
    let gives_way = match spinning {
        Spinning::Never => false,
        Spinning::ForOtherBlocks => is_wide,
        Spinning::ForAnyThread => is_wide || grid.geometry.block_threads > 1,
    };
    let coroutines = gives_way.then_some(runner.stack_size);
    let seen_by = |blocks: &mut Range<usize>| match halos {
        Some(halos) => halos.for_blocks::<K::Params>(*opened, &grid.geometry, blocks),
        None => (*opened, std::mem::take(blocks)),
    };
    let seen_in = |block: &Block| {
        let index = block.position.get().index;
        seen_by(&mut (index..index + 1)).0
    };
    let arguments = |block: &Block, thread, partial| {
        // SAFETY: `Fibers` spawns each thread once, and polls none after the block is gone.
        let thread = unsafe { K::Thread::thread(block, thread, true) };
        (thread, K::Params::attach(seen_in(block), partial, true))
    };
    let spawn_thread = |block: &Block, thread, partial| {
        let (thread, params) = arguments(block, thread, partial);
        K::run(thread, params)
    };
    // A kernel that is not `async` runs as soon as it is called, so that has to wait for the poll.
    let spawn_deferred = |block: &Block, thread, partial| {
        let (thread, params) = arguments(block, thread, partial);
        async move { drop(K::run(thread, params)) }
    };
    let spawn_block = |block: &Block, _, partial| {
        // SAFETY: as above.
        let cohort = unsafe { Cohort::new::<K::Thread>(block, true, true) };
        K::run_suspending(cohort, K::Params::attach(seen_in(block), partial, true))
    };
    // The constants keep what a kernel cannot use from being compiled.
    let total = match strategy {
        BlockStrategy::Split if K::SPLIT.1 && is_wide => {
            cooperating_blocks::<K::Params, _>(runner, &grid, 1, coroutines, spawn_block)
        }
        BlockStrategy::Split if K::SPLIT.0 => each_block::<K>(
            runner,
            &grid,
            &opened,
            &seen_by,
            #[inline(always)]
            |block, _, params, may_watch| {
                // SAFETY: that is what `BlockStrategy::choose` asks of the geometry.
                K::run_split(unsafe { Cohort::new::<K::Thread>(block, false, may_watch) }, params)
            },
        ),
        _ if const { !K::WAITS && K::Thread::HAS_CON_LEVEL } && gives_way => {
            each_thread::<K::Params, _>(runner, &grid, coroutines, spawn_deferred)
        }
        _ if !K::WAITS => each_block::<K>(
            runner,
            &grid,
            &opened,
            &seen_by,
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
        _ => each_thread::<K::Params, _>(runner, &grid, coroutines, spawn_thread),
    };
    let total = match &grid.checker {
        Some(checker) => checker.conclude(total)?,
        None => total?,
    };
    // SAFETY: every block is done.
    unsafe { K::Params::commit(*opened, total) };
    Ok(())
}

/// `run` runs a block to its end. It is given the number of threads, and whether it may watch them.
fn each_block<K: Kernel>(
    runner: Runner<'_>,
    grid: &Grid,
    whole: &Seen<K>,
    seen_by: &SeenBy<'_, K>,
    run: impl Fn(&Block, usize, K::Params, bool) + Sync,
) -> Result<Total<K>> {
    let mut leaves = OpenedLeaves::default();
    K::Params::describe(whole, &mut leaves);
    // Only the copy for processors without AVX2 has check mode and boundaries, which would slow the rest.
    let is_plain = grid.checker.is_none() && !leaves.has_boundaries;
    let (sources, width) = (&leaves.sources, Width::in_use());
    Pieces::of(grid.geometry.blocks).reduce::<K::Params>(runner, |mut rest| {
        // SAFETY: the grid outlives this call.
        let block = unsafe { Block::new(grid, 0) };
        let outcome = unwind::catch(|| {
            let mut total = Ok(K::Params::identity());
            while let (Ok(earlier), false) = (&total, rest.is_empty()) {
                let ((opened, blocks), earlier) = (seen_by(&mut rest), *earlier);
                let run_blocks = {
                    #[inline(always)]
                    |starts, is_plain: bool| {
                        let (mut partial, may_watch) = (earlier, !is_plain && HAS_CHECK_MODE);
                        let indices =
                            if is_plain { Indices::WithoutBoundaries } else { Indices::Any };
                        let opened =
                            K::Params::assume(opened, &mut Assumptions::new(starts, indices));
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
                    }
                };
                total = if HAS_WIDE_COPIES && is_plain && width > Width::Baseline {
                    // SAFETY: the processor has that width.
                    unsafe {
                        in_widest::<K, _>(
                            width,
                            sources,
                            #[inline(always)]
                            |it| run_blocks(it, true),
                        )
                    }
                } else if const { !HAS_WIDE_COPIES && !cfg!(debug_assertions) } && is_plain {
                    in_baseline::<K, _>(
                        sources,
                        #[inline(always)]
                        |it| run_blocks(it, true),
                    )
                } else {
                    in_baseline::<K, _>(
                        sources,
                        #[inline(always)]
                        |it| run_blocks(it, false),
                    )
                };
            }
            Ok(total.map(|partial| K::Params::total(&partial)))
        });
        let thread = K::WAITS.then(|| block.running.get());
        outcome.map_err(|error| in_thread(error, thread, block.position.get().index))?
    })
}

/// Runs a future for each thread. See `Fibers::new` for `coroutines`.
fn each_thread<P: Binding, F: Future<Output = ()>>(
    runner: Runner<'_>,
    grid: &Grid,
    coroutines: Option<StackSize>,
    spawn: impl Fn(&Block, usize, *mut P::Partial) -> F + Sync,
) -> Result<P::Total> {
    if grid.geometry.widest_barrier() > Some(Reach::Block) {
        cooperating_blocks::<P, F>(runner, grid, grid.geometry.block_threads, coroutines, spawn)
    } else {
        independent_blocks::<P, F>(runner, grid, coroutines, spawn)
    }
}

fn independent_blocks<P: Binding, F: Future<Output = ()>>(
    runner: Runner<'_>,
    grid: &Grid,
    coroutines: Option<StackSize>,
    spawn: impl Fn(&Block, usize, *mut P::Partial) -> F + Sync,
) -> Result<P::Total> {
    Pieces::of(grid.geometry.blocks).reduce::<P>(runner, |blocks| {
        let mut partial = P::identity();
        let mut storage = Storage::for_threads(grid.geometry.block_threads)?;
        let fibers = Fibers::new(grid, storage.slots(), coroutines);
        for index in blocks {
            let partial = &raw mut partial;
            // SAFETY: `fibers` stays in place, and the last block's threads have finished.
            unsafe { fibers.start(index, |block, thread| spawn(block, thread, partial)) };
            fibers.enter();
            let mut stall_timer = StallTimer::new(runner.workers.patience());
            while let progress @ Progress { is_unfinished: true, .. } = fibers.advance()? {
                stall_timer.check(progress)?;
            }
        }
        Ok(P::total(&partial))
    })
}

/// A block of a launch whose blocks can wait for each other.
struct Resident<'a, F, Partial> {
    fibers: Fibers<'a, F>,
    partial: UnsafeCell<Partial>,
    /// What it did in the latest phase.
    progress: Cell<Progress>,
}

/// No block ever holds a worker while it waits, so any number of them run on any number of
/// workers. Each has that many `futures`.
fn cooperating_blocks<P: Binding, F: Future<Output = ()>>(
    runner: Runner<'_>,
    grid: &Grid,
    futures: usize,
    coroutines: Option<StackSize>,
    spawn: impl Fn(&Block, usize, *mut P::Partial) -> F + Sync,
) -> Result<P::Total> {
    let blocks = grid.geometry.blocks;
    let mut storage = Storage::for_threads(blocks * futures)?;
    let resident = storage.slots().chunks_mut(futures).map(|slots| {
        CachePadded::new(Resident {
            fibers: Fibers::new(grid, slots, coroutines),
            partial: UnsafeCell::new(P::identity()),
            progress: Cell::default(),
        })
    });
    // SAFETY: within a phase only one piece touches a block, and phases do not overlap. The
    // futures hold nothing but kernel values, which may move between OS threads with their block.
    let resident = unsafe { AcrossPieces::new(resident.collect::<Vec<_>>()) };
    let (mut first_phase, mut stall_timer) = (true, StallTimer::new(runner.workers.patience()));
    loop {
        Pieces::of(blocks).run(runner, |mut indices| {
            indices.try_for_each(|index| {
                let Resident { fibers, partial, progress } = &*resident[index];
                if first_phase {
                    // SAFETY: `resident` stays in place, and each block is started once.
                    unsafe { fibers.start(index, |block, at| spawn(block, at, partial.get())) };
                }
                fibers.enter();
                fibers.advance().map(|latest| progress.set(latest))
            })
        })?;
        first_phase = false;
        let progress = resident
            .iter()
            .map(|block| block.progress.get())
            .fold(Progress::default(), Progress::merge);
        stall_timer.check(progress)?;
        if !fibers::release_wide_barriers(grid, |at| &resident[at].fibers, progress.is_unfinished)?
        {
            break;
        }
    }
    let mut all = P::identity();
    for block in resident.iter() {
        // SAFETY: every thread has finished.
        P::merge(&mut all, &P::total(unsafe { &*block.partial.get() }));
    }
    Ok(P::total(&all))
}
