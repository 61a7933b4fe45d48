//! Transposing a matrix. The kernel goes through tiles in scratch memory.

use stf_core::prelude::*;
use stf_core::{Handle, Layout, Result};

use crate::algorithms::require_extents;
use crate::tiles::THREADS;
use crate::{Algorithms, cpu};

/// Larger elements get tiles of 16 x 16, to fit in scratch memory.
const SMALL_ELEMENT_BYTES: usize = 16;

/// `PITCH` is `SIDE + 1`, which puts the elements of a column in different banks of a GPU's shared
/// memory.
#[kernel(split)]
async fn transpose_tiles<T: Element, const SIDE: usize, const PITCH: usize>(
    th: thread_hierarchy![par(_, _), con(THREADS)],
    a: View<T, 2>,
    transposed: Shared<T, 2>,
) {
    let [rows, columns] = a.extents();
    let block = th.inner();
    let tile = block.scratch::<[T; PITCH], SIDE>();
    let ([band, strip], y, x) = (th.coords(), block.rank() / SIDE, block.rank() % SIDE);
    if band < rows / SIDE && strip < columns / SIDE {
        for turn in 0..const { SIDE * SIDE / THREADS } {
            let y = turn * (THREADS / SIDE) + y;
            tile[y][x] = a[[band * SIDE + y, strip * SIDE + x]];
        }
        block.sync().await;
        for turn in 0..const { SIDE * SIDE / THREADS } {
            let y = turn * (THREADS / SIDE) + y;
            transposed[[strip * SIDE + y, band * SIDE + x]] = tile[x][y];
        }
        return;
    }
    // Few tiles are at an edge, so those go directly.
    for y in (y..SIDE).step_by(THREADS / SIDE) {
        let (row, column) = (band * SIDE + y, strip * SIDE + x);
        if row < rows && column < columns {
            transposed[[column, row]] = a[[row, column]];
        }
    }
}

impl Algorithms<'_> {
    /// Sets `transposed` to the transpose of the matrix `a`.
    ///
    /// ```
    /// # use stf_core::prelude::*;
    /// # use stf_kernels::Algorithms;
    /// # let flow = Flow::new()?;
    /// let (a, transposed) = (flow.array([2, 3], vec![1, 2, 3, 4, 5, 6])?, flow.unwritten([3, 2]));
    /// Algorithms::new(&flow).transpose(&a, &transposed)?;
    /// assert_eq!(flow.take(transposed)?, [1, 4, 2, 5, 3, 6]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    #[track_caller]
    pub fn transpose<T: Element>(&self, a: &Data<T, 2>, transposed: &Data<T, 2>) -> Result<Handle> {
        let [rows, columns] = a.extents();
        require_extents("transpose", transposed, [columns, rows])?;
        if !self.has_cpu_body::<T>() {
            let tiles = |side| [rows, columns].map(|it| it.div_ceil(side));
            return if const { size_of::<T>() <= SMALL_ELEMENT_BYTES } {
                self.launch(tiles(32), transpose_tiles::<T, 32, 33>(a, transposed.overwrite()))
            } else {
                self.launch(tiles(16), transpose_tiles::<T, 16, 17>(a, transposed.overwrite()))
            };
        }
        let task =
            Task::parallel((a, transposed.overwrite()), move |workers, (a, mut transposed)| {
                // In the other layout, the transpose has its elements in the same order.
                let stored = match (a.layout(), transposed.layout()) {
                    (Layout::RowMajor, Layout::RowMajor) => [rows, columns],
                    (Layout::ColumnMajor, Layout::ColumnMajor) => [columns, rows],
                    _ => [1, rows * columns],
                };
                cpu::transpose::transpose(workers, a.as_slice(), stored, transposed.as_mut_slice());
            });
        self.submit(task.named("transpose"))
    }
}
