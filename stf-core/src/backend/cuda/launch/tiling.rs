//! How the points of a `parallel_for` are dealt to threads; see `prelude/points.cuh`.

use super::plan::BLOCK_THREADS;
use crate::backend::cuda::codegen::Translation;
use crate::hierarchy::WARP_LANES;

/// The width of a block whose threads walk down. Narrow blocks waste few threads at the end of a row.
const STRIP_COLUMNS: usize = 64;

pub(super) struct Tiling {
    /// Threads along a row, and rows of threads.
    pub block: [usize; 2],
    /// The blocks that cover all points, in the same two directions.
    pub blocks: [usize; 2],
    /// Whether the points of a thread are below each other.
    pub walks_down: bool,
    /// The groups of rows that one thread visits, over all planes.
    pub strips: usize,
    pub strips_in_plane: usize,
    /// The threads that come before the first column.
    pub idle_columns: usize,
}

impl Tiling {
    /// The number of points fits a `usize`, unless there are none.
    pub fn new(kernel: &Translation, start: &[i64], extents: &[usize]) -> Self {
        let (planes, rows, columns) = match *extents {
            _ if extents.contains(&0) => (0, 0, 0),
            [] => (1, 1, 1),
            [columns] => (1, 1, columns),
            [ref planes @ .., rows, columns] => (planes.iter().product(), rows, columns),
        };
        let points = kernel.points_per_thread;
        // A row that is shorter than a warp is best read together with the next.
        let walks_down = extents.len() > 1
            && points > 1
            && columns >= WARP_LANES
            && (kernel.is_stencil || columns < points * BLOCK_THREADS);
        let across = match extents.len() {
            ..2 => BLOCK_THREADS,
            _ if walks_down => columns.min(STRIP_COLUMNS).next_power_of_two(),
            _ => columns.min(BLOCK_THREADS).next_power_of_two(),
        };
        let (along, down) = match walks_down {
            true => (1, points),
            false => (if kernel.is_stencil { 1 } else { points }, 1),
        };
        let (wide, strips_in_plane) = (columns.div_ceil(across * along), rows.div_ceil(down));
        let strips = planes * strips_in_plane;
        let misalignment = start.last().map_or(0, |it| it.rem_euclid(WARP_LANES as i64) as usize);
        let can_align = walks_down && columns.saturating_add(misalignment).div_ceil(across) == wide;
        let block = [across, BLOCK_THREADS / across];
        Self {
            block,
            blocks: [wide, strips.div_ceil(block[1])],
            walks_down,
            strips,
            strips_in_plane,
            idle_columns: if can_align { misalignment } else { 0 },
        }
    }
}
