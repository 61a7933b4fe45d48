//! Transposing a matrix. The kernel goes through tiles in scratch memory.

use stf_core::prelude::*;
use stf_core::{Handle, Layout, Result};

use crate::algorithms::require_extents;
use crate::{Algorithms, cpu};

const SIDE: usize = 16;

#[kernel(split)]
async fn transpose_tiles<T: Element>(
    th: thread_hierarchy![par(_, _), con(SIDE, SIDE)],
    a: View<T, 2>,
    transposed: Shared<T, 2>,
) {
    let [rows, columns] = a.extents();
    let block = th.inner();
    // The extra column puts the elements of a column in different banks of a GPU's shared memory.
    let tile = block.scratch::<[T; SIDE + 1], SIDE>();
    let ([top, left], [y, x]) = (th.coords(), block.coords());
    let (top, left) = (top * SIDE, left * SIDE);
    let is_whole = top + SIDE <= rows && left + SIDE <= columns;
    if is_whole || (top + y < rows && left + x < columns) {
        tile[y][x] = a[[top + y, left + x]];
    }
    block.sync().await;
    if is_whole || (left + y < columns && top + x < rows) {
        transposed[[left + y, top + x]] = tile[x][y];
    }
}

impl Algorithms<'_> {
    /// Writes the transpose of `a`.
    #[track_caller]
    pub fn transpose<T: Element>(&self, a: &Data<T, 2>, transposed: &Data<T, 2>) -> Result<Handle> {
        let [rows, columns] = a.extents();
        require_extents("transpose", transposed, [columns, rows])?;
        if !self.has_cpu_body::<T>() {
            let tiles = [rows, columns].map(|side| side.div_ceil(SIDE));
            return self.launch(tiles, transpose_tiles(a, transposed.overwrite()));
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
