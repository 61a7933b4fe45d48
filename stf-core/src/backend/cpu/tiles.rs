//! Cutting the points of a `parallel_for` into tiles, each for the interior loop or the checked one.
//!
//! None of this is generic, so a kernel adds nothing to a user's build but its loops.

use std::ops::Range;

use super::Halos;
use super::members::run_gang;
use super::pieces::Pieces;
use crate::hierarchy::MAX_RANK;
use crate::ir::Interior;
use crate::kernel::gang::{JOINING_COST, MEMBERS};
use crate::kernel::simd::{HAS_WIDE_COPIES, Width};
use crate::kernel::{Confiner, FEWEST_COLUMNS, KernelDef, OpenedLeaves};
use crate::sync::{AtomicUsize, Ordering};
use crate::task::PointBox;

/// The border of a tile runs after its interior, which should still be in the cache.
const MAX_TILE_POINTS: usize = 1 << 14;

/// The operations of a piece that take much longer than it does to start one.
const LEAST_PIECE_COST: usize = 1 << 17;

/// The points of a piece that make a few vectors in lockstep.
const LEAST_BATCH: usize = 64;

/// How many points each lane of a reduction takes before the lanes are folded. That keeps long sums
/// of floats accurate, as in an `Accumulator`.
const POINTS_PER_LANE: usize = 128;

/// How many tiles run without coroutines after one whose loops were too short for those to pay.
const TILES_BETWEEN_TRIALS: usize = 15;

/// Points that differ only in their last two coordinates: the row and the column.
#[derive(Clone)]
pub(super) struct Tile {
    /// Those of a point in its first row.
    pub coords: [i64; MAX_RANK],
    pub rows: usize,
    /// The columns of each row, counted from `first_column`.
    pub columns: [Range<usize>; 2],
    pub first_column: i64,
    /// The distance between its columns. It is 1 for the interior loop.
    pub step: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Loop {
    Interior,
    /// The interior loop, through the kernel's lockstep form.
    Lockstep,
    Checked,
    /// The checked loop, in a coroutine among others that run the same piece.
    Member,
}

/// The code of one kernel, with the arguments of one task, running one piece.
pub(super) trait PieceCode {
    fn run(&self, tile: &Tile, which: Loop);

    /// From now on, each `View` may read only what `confiner` says. `inspect` is shown the result.
    fn confine(&self, confiner: &mut Confiner<'_>, inspect: &mut dyn FnMut(&OpenedLeaves<'_>));

    /// Sets that many lanes of each reduction to its identity.
    fn clear_lanes(&self, count: usize);

    /// Combines that many lanes of each reduction into the piece's result.
    fn fold_lanes(&self, count: usize);
}

/// How one task's points are run.
pub(super) struct Tiling<'a> {
    pub def: &'static KernelDef,
    pub points: PointBox,
    halos: Option<&'a Halos>,
    is_checking: bool,
    /// One that the processor has.
    pub width: Width,
    /// As in `Indices::OfWholeArrays`.
    pub has_whole_arrays: bool,
    /// With `halos`, each device has its own instead.
    interior: Option<Interior>,
    /// Whether a row can run on into the next; see `can_flatten`.
    is_flat: bool,
    /// How many more tiles run without coroutines. Workers may race for it, since it changes no result.
    tiles_until_trial: AtomicUsize,
}

/// They depend on the kernel and the shape alone, so that reductions do not depend on the workers.
pub(super) fn pieces_of(def: &KernelDef, points: &PointBox) -> Pieces {
    let least = (LEAST_PIECE_COST / def.analysis.cost.max(1)).clamp(1, MAX_TILE_POINTS);
    let least = if def.lockstep.is_ok() { least.max(LEAST_BATCH) } else { least };
    Pieces::of_rows(points.len(), least, points.extents[points.axes.saturating_sub(1)])
}

impl<'a> Tiling<'a> {
    pub fn new(
        def: &'static KernelDef,
        points: PointBox,
        halos: Option<&'a Halos>,
        is_checking: bool,
        leaves: &OpenedLeaves<'_>,
    ) -> Self {
        let (interior, is_flat, tiles_until_trial) = Default::default();
        let width = if is_checking { Width::Baseline } else { Width::in_use() };
        let has_whole_arrays = halos.is_none() && !leaves.has_bands && !leaves.has_boundaries;
        let mut tiling = Self {
            def,
            points,
            halos,
            is_checking,
            width,
            has_whole_arrays,
            interior,
            is_flat,
            tiles_until_trial,
        };
        tiling.interior = halos.is_none().then(|| tiling.find_interior(leaves)).flatten();
        tiling.is_flat = tiling.can_flatten(leaves);
        tiling
    }

    /// `None` if the task has no use for one.
    fn find_interior(&self, leaves: &OpenedLeaves<'_>) -> Option<Interior> {
        let PointBox { start, extents, .. } = self.points;
        let lacks_vectors = HAS_WIDE_COPIES && Width::detect() == Width::Baseline;
        (self.def.can_have_interior && !self.is_checking && !lacks_vectors && self.points.len() > 1)
            .then(|| self.def.analysis.interior((start, extents), &leaves.arguments))
            .filter(Interior::exists)
    }

    /// Whether the task can take its points as one long row, which fills vectors however short its rows
    /// are. The interior loop then gets columns past the end of a row, which stand for the next rows'
    /// elements. A debug build would take those for a wrong proof.
    fn can_flatten(&self, leaves: &OpenedLeaves<'_>) -> bool {
        let is_whole = self.interior.as_ref().is_some_and(|it| it.extents == self.points.extents);
        !cfg!(debug_assertions)
            && is_whole
            && self.def.can_flatten(&self.points.extents[..self.points.axes], &leaves.arguments)
    }

    pub fn pieces(&self) -> Pieces {
        pieces_of(self.def, &self.points)
    }

    fn columns(&self) -> usize {
        self.points.extents[self.points.axes.saturating_sub(1)]
    }

    /// Runs the points at these positions in row-major order.
    pub fn run(&self, mut positions: Range<usize>, code: &dyn PieceCode) {
        if self.is_flat {
            let coords = self.points.start;
            let (columns, first_column) = ([positions, 0..0], coords[self.points.axes - 1]);
            return code
                .run(&Tile { coords, rows: 1, columns, first_column, step: 1 }, Loop::Interior);
        }
        if !self.def.has_lanes {
            return self.run_on_devices(positions, 0, code);
        }
        let (columns, lane_count) = (self.columns(), self.def.lane_count);
        let most = POINTS_PER_LANE * columns.min(lane_count);
        let most = if columns <= most { most.next_multiple_of(columns.max(1)) } else { most };
        while !positions.is_empty() {
            let len = positions.len().min(most);
            // Points within one row start at the first lane, so that a few need only a few.
            let first = positions.start % columns;
            let (origin, used) = if first + len <= columns { (first, len) } else { (0, columns) };
            let lanes = used.min(lane_count).next_power_of_two();
            code.clear_lanes(lanes);
            self.run_on_devices(positions.start..positions.start + len, origin, code);
            code.fold_lanes(lanes);
            positions.start += len;
        }
    }

    /// Tiles count their columns from the `origin`, before which none of the points lies.
    fn run_on_devices(&self, mut positions: Range<usize>, origin: usize, code: &dyn PieceCode) {
        let Some(halos) = self.halos else {
            return self.run_rows(positions, origin, self.interior.as_ref(), code);
        };
        while !positions.is_empty() {
            let (run, own) = halos.take_run(&self.points, &mut positions);
            let mut interior = None;
            code.confine(&mut halos.confiner(&|_| Some(run)), &mut |leaves| {
                interior = self.find_interior(leaves);
            });
            self.run_rows(own, origin, interior.as_ref(), code);
        }
    }

    fn run_rows(
        &self,
        mut positions: Range<usize>,
        origin: usize,
        interior: Option<&Interior>,
        code: &dyn PieceCode,
    ) {
        let PointBox { axes, start, extents, .. } = self.points;
        let (columns, row_axis) = (self.columns(), axes.checked_sub(2));
        let column_axis = axes.saturating_sub(1);
        while !positions.is_empty() {
            let coords = self.points.point_at(positions.start);
            let first = (coords[column_axis] - start[column_axis]) as usize;
            let own = first..columns.min(first + positions.len());
            let mut rows = match row_axis {
                Some(axis) if own.len() == columns => {
                    let left = extents[axis] - (coords[axis] - start[axis]) as usize;
                    left.min(positions.len() / columns).min(MAX_TILE_POINTS.div_ceil(columns))
                }
                _ => 1,
            };
            let mut inside = 0..0;
            if let Some(interior) = interior {
                let along = |axis: usize| {
                    interior.start[axis]..interior.start[axis] + interior.extents[axis] as i64
                };
                if (0..column_axis).all(|axis| along(axis).contains(&coords[axis])) {
                    let first = (interior.start[column_axis] - start[column_axis]) as usize;
                    inside =
                        first.max(own.start)..own.end.min(first + interior.extents[column_axis]);
                }
                // A tile ends where the interior starts or ends.
                if let Some(axis) = row_axis {
                    let edges = [along(axis).start, along(axis).end].map(|it| it - coords[axis]);
                    rows = edges
                        .into_iter()
                        .filter(|&it| it > 0)
                        .fold(rows, |rows, it| rows.min(it as usize));
                }
            }
            positions.start += rows * own.len();
            let [own, inside] = [own, inside]
                .map(|it| it.start.saturating_sub(origin)..it.end.saturating_sub(origin));
            let tile = Tile {
                coords,
                rows,
                columns: [own, 0..0],
                first_column: start[column_axis] + origin as i64,
                step: 1,
            };
            match interior.filter(|_| !inside.is_empty()) {
                Some(interior) => self.run_split(tile, inside, interior.may_fail, code),
                None => code.run(&tile, Loop::Checked),
            }
        }
    }

    /// Runs a tile of which the columns `inside` are in the interior.
    fn run_split(&self, tile: Tile, inside: Range<usize>, may_fail: bool, code: &dyn PieceCode) {
        let [left, right] = [tile.columns[0].start..inside.start, inside.end..tile.columns[0].end];
        let run_border = |tile: &Tile, columns: [Range<usize>; 2]| {
            if columns.iter().any(|it| !it.is_empty()) {
                code.run(&Tile { columns, ..tile.clone() }, Loop::Checked);
            }
        };
        let run_inside = |tile: &Tile| {
            let tile = Tile { columns: [inside.clone(), 0..0], ..tile.clone() };
            if !may_fail && self.def.lockstep.is_ok() && inside.len() >= FEWEST_COLUMNS {
                code.run(&tile, Loop::Lockstep);
            } else if may_fail || !self.run_as_gang(&tile, code) {
                code.run(&tile, Loop::Interior);
            }
        };
        // The first point that fails names the error, and the order of floats decides their sum.
        let keeps_order = may_fail || self.def.reduces_floats;
        if !keeps_order || (left.is_empty() && right.is_empty()) {
            run_inside(&tile);
            return run_border(&tile, [left, right]);
        }
        let mut row = Tile { rows: 1, ..tile };
        for _ in 0..tile.rows {
            run_border(&row, [left.clone(), 0..0]);
            run_inside(&row);
            run_border(&row, [right.clone(), 0..0]);
            row.coords[self.points.axes.saturating_sub(2)] += 1;
        }
    }

    /// Returns `false` if it has not run the tile, whose points cannot fail.
    fn run_as_gang(&self, tile: &Tile, code: &dyn PieceCode) -> bool {
        let Range { start, end } = tile.columns[0];
        if self.def.gang_loops.is_empty() || end - start < MEMBERS / 4 {
            return false;
        }
        if let Some(left) = self.tiles_until_trial.load(Ordering::Relaxed).checked_sub(1) {
            self.tiles_until_trial.store(left, Ordering::Relaxed);
            return false;
        }
        let run_member = |member| {
            let columns = [end.min(start + member)..end, 0..0];
            code.run(&Tile { columns, step: MEMBERS, ..tile.clone() }, Loop::Member);
        };
        // If there is no memory for the members' stacks, the points run one by one.
        let shared_cost = run_gang(self.def.stack_size, &self.def.gang_loops, &run_member);
        if shared_cost.as_ref().is_ok_and(|cost| cost / JOINING_COST < tile.rows * (end - start)) {
            self.tiles_until_trial.store(TILES_BETWEEN_TRIALS, Ordering::Relaxed);
        }
        shared_cost.is_ok()
    }
}
