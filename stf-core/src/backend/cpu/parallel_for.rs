//! One call for each point, as loops along the fastest axis.
//!
//! The *interior* loop has no bounds checks, and is compiled for each vector width. It runs the points
//! for which the analysis has proved every index. The *checked* loop runs all others. Boundaries, halos and
//! bands make its checks twice as slow, so it has a second copy for tasks without any.

use std::alloc::Layout;
use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ops::Range;

use super::Halos;
use super::pieces::{AcrossPieces, Runner, merge_in_order};
use super::strips::{OpenedCode, StripCode, StripKernel};
use super::tiles::{Loop, PieceCode, Tile, Tiling};
use crate::data::DataOf;
use crate::error::Result;
use crate::kernel::lockstep::{Batch, MAX_BATCH};
use crate::kernel::output::{Allowance, Printing};
use crate::kernel::simd::{
    HAS_CHECK_MODE, HAS_WIDE_COPIES, Interleaving, Sources, Starts, Width, in_avx2, in_baseline,
    in_widest,
};
use crate::kernel::{
    Assumptions, Binding, Bound, Checker, Confiner, ElementRange, Indices, Kernel, KernelDef,
    LANES_IN_REGISTERS, OpenedLeaves, Point, Relocation, lane_count,
};
use crate::task::{CodeSlot, Op, PointBox};

type Opened<K> = <<K as Kernel>::Params as Binding>::Opened;
type Partial<K> = <<K as Kernel>::Params as Binding>::Partial;
type Total<K> = <<K as Kernel>::Params as Binding>::Total;
type Lanes<K> = <<K as Kernel>::Params as Binding>::Lanes;

/// The `CpuEntry` of a `parallel_for`.
pub(crate) fn parallel_for_entry<K: Kernel<Thread = Point<N>>, const N: usize>(
    bound: Bound<K>,
    op: &Op<'_>,
    slot: CodeSlot<'_>,
) {
    const { assert!(!K::WAITS, "a `parallel_for` kernel cannot wait") };
    if let CodeSlot::Strips(slot) = slot {
        return StripKernel::put(slot, Box::new(Strips::<K, N>(bound)));
    }
    let Op::ParallelFor(call, points) = op else { unreachable!("the entry is of this op") };
    let halos = points.cpu_split.and_then(|it| Halos::new(&call.indexing, Some(it)));
    let (shape, def) = (points.own().shape::<N>(), call.def);
    slot.put(move |workers, accesses| {
        let _printing = Allowance::of(&def.program).map(Printing::begin);
        let runner = Runner { workers, stack_size: def.stack_size, name: def.type_name };
        let (points, data) = (PointBox::new(shape, None), &mut DataOf::new(accesses));
        // SAFETY: it is the task's turn, and submission has validated the shape.
        def.stack_size.run(|| unsafe {
            run_shape::<K, N>(runner, def, points, &bound, data, halos.as_deref())
        })
    });
}

/// # Safety
///
/// The task whose arguments are `bound` and `data` is running, on a stack of the kernel's size.
/// `points` are representable, and lie inside every `ViewMut` among the arguments.
unsafe fn run_shape<K: Kernel<Thread = Point<N>>, const N: usize>(
    runner: Runner<'_>,
    def: &'static KernelDef,
    points: PointBox,
    bound: &Bound<K>,
    data: &mut DataOf<'_>,
    halos: Option<&Halos>,
) -> Result<()> {
    let is_checking = runner.workers.is_checking();
    let checker = is_checking.then(|| Checker::for_points(points.shape::<N>()));
    let checker = checker.as_deref();
    // SAFETY: the task is running, and each kind of view rules out races in its own way.
    let opened = unsafe { AcrossPieces::new(K::Params::open(bound, data, checker)) };
    let mut leaves = OpenedLeaves::default();
    K::Params::describe(&opened, &mut leaves);
    let tiling = Tiling::new(def, points, halos, is_checking, &leaves);
    let total = tiling.pieces().reduce::<K::Params>(runner, |positions| {
        Ok(run_piece::<K, N>(&tiling, positions, &opened, &leaves.sources, checker))
    });
    let total = match checker {
        Some(checker) => checker.conclude(total)?,
        None => total?,
    };
    // SAFETY: every piece is done.
    unsafe { K::Params::commit(*opened, total) };
    Ok(())
}

/// Runs points that no other piece has, of a task as `run_shape` describes it.
#[inline(never)]
fn run_piece<K: Kernel<Thread = Point<N>>, const N: usize>(
    tiling: &Tiling<'_>,
    positions: Range<usize>,
    opened: &Opened<K>,
    sources: &Sources<'_>,
    checker: Option<&Checker>,
) -> Total<K> {
    let mut lanes = MaybeUninit::<Lanes<K>>::uninit();
    let mut piece = Piece::<K, N> {
        whole: opened,
        opened: Cell::new(*opened),
        partial: UnsafeCell::new(K::Params::identity()),
        lanes: lanes.as_mut_ptr(),
        folded: UnsafeCell::new(K::Params::HAS_LANES.then(K::Params::identity)),
        sources,
        width: tiling.width,
        has_whole_arrays: tiling.has_whole_arrays,
        has_lanes: tiling.def.has_lanes,
        checker,
    };
    tiling.run(positions, &piece);
    let total = K::Params::total(piece.partial.get_mut());
    piece.folded.get_mut().as_mut().map_or(total, |folded| {
        K::Params::merge(folded, &total);
        K::Params::total(folded)
    })
}

struct Strips<K: Kernel, const N: usize>(Bound<K>);

impl<K: Kernel<Thread = Point<N>>, const N: usize> StripCode for Strips<K, N> {
    fn total_layout(&self) -> Layout {
        Layout::new::<Total<K>>()
    }

    unsafe fn open(
        &self,
        data: &mut DataOf<'_>,
        inspect: &mut dyn FnMut(&OpenedLeaves<'_>),
    ) -> Box<dyn OpenedCode + '_> {
        // SAFETY: the caller's contract, and each strip is given elements that no other writes.
        let opened = unsafe {
            let mut opened = K::Params::open(&self.0, data, None);
            K::Params::relocate(&mut opened, &mut Relocation::new(&[]));
            AcrossPieces::new(opened)
        };
        let mut leaves = OpenedLeaves::default();
        K::Params::describe(&opened, &mut leaves);
        inspect(&leaves);
        drop(leaves);
        Box::new(OpenedStrips::<K, N>(opened))
    }
}

struct OpenedStrips<K: Kernel, const N: usize>(AcrossPieces<Opened<K>>);

impl<K: Kernel<Thread = Point<N>>, const N: usize> OpenedCode for OpenedStrips<K, N> {
    unsafe fn run(
        &self,
        tiling: &Tiling<'_>,
        positions: Range<usize>,
        ranges: &[ElementRange],
        total: *mut u8,
    ) {
        // SAFETY: the caller's contract.
        unsafe {
            let (mut opened, mut relocation) = (*self.0, Relocation::new(ranges));
            K::Params::relocate(&mut opened, &mut relocation);
            total.cast::<Total<K>>().write(run_piece::<K, N>(
                tiling,
                positions,
                &opened,
                &relocation.sources,
                None,
            ));
        }
    }

    unsafe fn commit(&self, totals: *const u8, count: usize) {
        if const { size_of::<Total<K>>() > 0 } {
            // SAFETY: the caller's contract.
            unsafe {
                K::Params::commit(*self.0, merge_in_order::<K::Params>(totals.cast(), count))
            };
        }
    }
}

/// It is given only tiles that no other piece has, of a task as `run_shape` describes it.
struct Piece<'a, K: Kernel, const N: usize> {
    whole: &'a Opened<K>,
    /// As the device that has the running points sees them.
    opened: Cell<Opened<K>>,
    /// For a reduction with lanes, this holds only what the running point has combined.
    partial: UnsafeCell<Partial<K>>,
    lanes: *mut Lanes<K>,
    /// What the lanes have held, if there are any.
    folded: UnsafeCell<Option<Partial<K>>>,
    sources: &'a Sources<'a>,
    /// One that the processor has.
    width: Width,
    /// As in `Indices::OfWholeArrays`.
    has_whole_arrays: bool,
    /// As in `KernelDef`.
    has_lanes: bool,
    checker: Option<&'a Checker>,
}

impl<K: Kernel<Thread = Point<N>>, const N: usize> PieceCode for Piece<'_, K, N> {
    fn run(&self, tile: &Tile, which: Loop) {
        if which != Loop::Member {
            // SAFETY: only members run at the same time as another tile.
            return self.enter(tile, which, unsafe { &mut *self.partial.get() });
        }
        let mut own = K::Params::identity();
        self.enter(tile, which, &mut own);
        // SAFETY: as above, and members give way only inside `enter`.
        K::Params::merge(unsafe { &mut *self.partial.get() }, &K::Params::total(&own));
    }

    fn confine(&self, confiner: &mut Confiner<'_>, inspect: &mut dyn FnMut(&OpenedLeaves<'_>)) {
        let opened = K::Params::confine(*self.whole, confiner);
        let mut leaves = OpenedLeaves::default();
        K::Params::describe(&opened, &mut leaves);
        inspect(&leaves);
        self.opened.set(opened);
    }

    fn clear_lanes(&self, count: usize) {
        // SAFETY: they are this piece's, and no tile is running.
        unsafe { K::Params::clear_lanes(self.lanes, count) };
    }

    fn fold_lanes(&self, count: usize) {
        // SAFETY: as above, and they have been cleared.
        unsafe {
            if let Some(folded) = &mut *self.folded.get() {
                K::Params::fold_lanes(self.lanes, count, folded);
            }
        }
    }
}

impl<K: Kernel<Thread = Point<N>>, const N: usize> Piece<'_, K, N> {
    const LANES: usize = lane_count::<K::Params>();

    /// Chooses the copy of the loop. The constants keep those that a build cannot use from being
    /// compiled.
    #[inline(never)]
    fn enter(&self, tile: &Tile, which: Loop, partial: &mut Partial<K>) {
        macro_rules! copy {
            ($indices:expr, $checker:expr) => {
                #[inline(always)]
                |starts| self.run_points(tile, partial, starts, $indices, $checker)
            };
        }
        if const { N > 0 && !K::LOCKSTEP.is_empty() } && which == Loop::Lockstep {
            return self.enter_lockstep(tile, partial);
        }
        let is_interior = which == Loop::Interior;
        if HAS_WIDE_COPIES && self.width > Width::Baseline {
            // SAFETY: the processor has that width.
            return unsafe {
                if const { N > 0 } && is_interior {
                    in_widest::<K, _>(self.width, self.sources, copy!(Indices::Proven, None));
                } else if self.has_whole_arrays && tile.step == 1 && tile.columns[1].is_empty() {
                    in_avx2::<K, _>(self.sources, copy!(Indices::OfWholeArrays, None));
                } else {
                    in_avx2::<K, _>(self.sources, copy!(Indices::Any, None));
                }
            };
        }
        if const { N > 0 && !HAS_WIDE_COPIES && !cfg!(debug_assertions) } && is_interior {
            return in_baseline::<K, _>(self.sources, copy!(Indices::Proven, None));
        }
        // A debug build has this one copy, which tests the proof; see `is_inside`.
        let indices =
            if cfg!(debug_assertions) && is_interior { Indices::Proven } else { Indices::Any };
        in_baseline::<K, _>(self.sources, copy!(indices, self.checker.filter(|_| HAS_CHECK_MODE)));
    }

    #[inline(always)]
    fn enter_lockstep(&self, tile: &Tile, partial: &mut Partial<K>) {
        macro_rules! copy {
            () => {
                #[inline(always)]
                |starts| self.run_batches(tile, partial, starts)
            };
        }
        if HAS_WIDE_COPIES {
            // SAFETY: where there are wide copies, a task has an interior only if the processor has AVX2.
            unsafe { in_widest::<K, _>(self.width, self.sources, copy!()) }
        } else {
            in_baseline::<K, _>(self.sources, copy!());
        }
    }

    #[inline(always)]
    fn run_batches(&self, tile: &Tile, result: &mut Partial<K>, starts: Starts) {
        let assumptions = &mut Assumptions::new(starts, Indices::Proven);
        let opened = K::Params::assume(self.opened.get(), assumptions);
        // Each point has its own partial result, so it gives its lane what it would in `run_points`.
        let mut partials = MaybeUninit::<[Partial<K>; MAX_BATCH]>::uninit();
        let partials = partials.as_mut_ptr().cast::<Partial<K>>();
        let (columns, lanes) = (tile.columns[0].clone(), self.lanes);
        let mut row: [i64; N] = *tile.coords.first_chunk().expect("a shape has no more axes");
        for _ in 0..tile.rows {
            for start in columns.clone().step_by(MAX_BATCH) {
                let points = MAX_BATCH.min(columns.end - start);
                let first_column = tile.first_column.wrapping_add(start as i64);
                // SAFETY: there is room for each point's partial result, and no other piece has the points.
                unsafe {
                    (0..points).for_each(|at| partials.add(at).write(K::Params::identity()));
                    K::run_lockstep(
                        Batch::new(points),
                        #[inline(always)]
                        |lane| {
                            let mut coords = row;
                            coords[N - 1] = first_column.wrapping_add(lane.index() as i64);
                            let partial = partials.add(lane.index());
                            (Point::owned(coords), K::Params::attach(opened, partial, false))
                        },
                    );
                    for at in 0..points {
                        K::Params::end_point(partials.add(at), lanes, (start + at) % Self::LANES);
                        K::Params::start_point(partials.add(at));
                        K::Params::merge(result, &K::Params::total(&*partials.add(at)));
                    }
                }
            }
            if N > 1 {
                row[N - 2] += 1;
            }
        }
        // SAFETY: it is borrowed.
        unsafe { K::Params::start_point(result) };
    }

    #[inline(always)]
    fn run_points(
        &self,
        tile: &Tile,
        result: &mut Partial<K>,
        starts: Starts,
        indices: Indices,
        checker: Option<&Checker>,
    ) {
        let opened = K::Params::assume(self.opened.get(), &mut Assumptions::new(starts, indices));
        // A local copy can stay in registers.
        let (is_small, mut local) = (size_of::<Partial<K>>() <= 512, MaybeUninit::uninit());
        let partial: *mut Partial<K> = if is_small { local.write(*result) } else { &mut *result };
        let params = K::Params::attach(opened, partial, checker.is_some());
        // Only the most general copy takes gangs and both sides of a border. The others are plain loops.
        let (is_plain, lanes) = (indices != Indices::Any, self.lanes);
        let is_proven = indices == Indices::Proven;
        let has_lanes = K::Params::HAS_LANES && (is_proven || self.has_lanes);
        let Tile { coords, rows, ref columns, first_column, step } = *tile;
        let (step, parts) = if is_plain { (1, 1) } else { (step, 2) };
        let columns = [(columns[0].start, columns[0].end), (columns[1].start, columns[1].end)];
        let mut coords: [i64; N] = *coords.first_chunk().expect("a shape has no more axes");
        let run_point = {
            #[inline(always)]
            |mut coords: [i64; N], column: usize, lane: usize| {
                if N > 0 {
                    coords[N - 1] = first_column.wrapping_add(column as i64);
                }
                if let Some(checker) = checker {
                    checker.enter_point();
                }
                // SAFETY: no other piece has the point, nor any other member its lane.
                unsafe {
                    if has_lanes {
                        K::Params::start_point(partial);
                    }
                    drop(K::run(Point::owned(coords), params));
                    if has_lanes {
                        K::Params::end_point(partial, lanes, lane);
                    }
                }
            }
        };
        let mut interleaving = Interleaving::begin();
        for _ in 0..rows {
            // The general copy is not worth the time that the compiler would spend on it.
            for part in 0..if is_plain { parts } else { std::hint::black_box(parts) } {
                let (mut column, end) = columns[part % 2];
                while column < end {
                    // In a loop of constant length the lanes can stay in registers.
                    if const { K::Params::HAS_LANES && Self::LANES == LANES_IN_REGISTERS }
                        && is_proven
                        && column % Self::LANES == 0
                    {
                        for _ in 0..(end - column) / Self::LANES {
                            for lane in 0..Self::LANES {
                                run_point(coords, column + lane, lane);
                            }
                            column += Self::LANES;
                        }
                    }
                    // Up to here, the lanes of the columns lie side by side.
                    let first_lane = column - column % Self::LANES;
                    let stop = if has_lanes { end.min(first_lane + Self::LANES) } else { end };
                    while column < stop {
                        run_point(coords, column, column - first_lane);
                        if !is_plain {
                            std::hint::black_box(());
                        }
                        interleaving.turn();
                        column += step;
                    }
                }
            }
            if N > 1 {
                coords[N - 2] += 1;
            }
        }
        // It leaves more points over at the end of a loop, so it pays only where loops are sure to be long.
        if N == 1 && is_proven && !has_lanes {
            interleaving.end();
        }
        if is_small {
            // SAFETY: it was written above, and `params` is not used again.
            *result = unsafe { partial.read() };
        }
        if has_lanes {
            // SAFETY: it is borrowed.
            unsafe { K::Params::start_point(result) };
        }
    }
}
