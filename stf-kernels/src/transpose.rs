//! Dense matrices, through tiles in scratch memory.

use stf_core::prelude::*;
use stf_core::{Accumulator, Handle, Result};

use crate::Algorithms;
use crate::algorithms::require_extents;

const SIDE: usize = 16;

/// A product sums runs of terms, then panels of runs, and then the panels. That keeps long sums of
/// floats accurate, while all but the last step stay plain additions, which vectorise.
const RUN: usize = 4 * SIDE;
const PANEL: usize = 32 * RUN;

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

#[kernel(split)]
async fn multiply_tiles<T: Number>(
    th: thread_hierarchy![par(_, _), con(SIDE, SIDE)],
    a: View<T, 2>,
    b: View<T, 2>,
    product: Shared<T, 2>,
) {
    let ([rows, inner], [_, columns]) = (a.extents(), b.extents());
    let block = th.inner();
    let (of_a, of_b) = (block.scratch::<[T; SIDE], SIDE>(), block.scratch::<[T; SIDE], SIDE>());
    let ([top, left], [y, x]) = (th.coords(), block.coords());
    let (top, left) = (top * SIDE, left * SIDE);
    let (row, column) = (top + y, left + x);
    let mut sum = Accumulator::<op::Add, T>::new();
    for panel in (0..inner).step_by(PANEL) {
        let mut of_panel = T::ZERO;
        for run in (panel..inner.min(panel + PANEL)).step_by(RUN) {
            let mut of_run = T::ZERO;
            for base in (run..inner.min(run + RUN)).step_by(SIDE) {
                if top + SIDE <= rows && left + SIDE <= columns && base + SIDE <= inner {
                    (of_a[y][x], of_b[y][x]) = (a[[row, base + x]], b[[base + y, column]]);
                } else {
                    of_a[y][x] =
                        if row < rows && base + x < inner { a[[row, base + x]] } else { T::ZERO };
                    of_b[y][x] = if base + y < inner && column < columns {
                        b[[base + y, column]]
                    } else {
                        T::ZERO
                    };
                }
                block.sync().await;
                for k in 0..SIDE {
                    of_run += of_a[y][k] * of_b[k][x];
                }
                block.sync().await;
            }
            of_panel += of_run;
        }
        sum.combine(of_panel);
    }
    if row < rows && column < columns {
        product[[row, column]] = sum.total();
    }
}

fn tiles<T: Element>(matrix: &Data<T, 2>) -> [usize; 2] {
    matrix.shape().extents().map(|side| side.div_ceil(SIDE))
}

impl Algorithms<'_> {
    /// Writes the transpose of `a`.
    #[track_caller]
    pub fn transpose<T: Element>(&self, a: &Data<T, 2>, transposed: &Data<T, 2>) -> Result<Handle> {
        let [rows, columns] = a.shape().extents();
        require_extents("transpose", transposed, [columns, rows])?;
        self.launch(tiles(a), transpose_tiles(a, transposed.overwrite()))
    }

    /// Writes the matrix product of `a` and `b`. Floats give the same bits on any place.
    #[track_caller]
    pub fn matrix_product<T: Number>(
        &self,
        a: &Data<T, 2>,
        b: &Data<T, 2>,
        product: &Data<T, 2>,
    ) -> Result<Handle> {
        let ([rows, inner], [_, columns]) = (a.shape().extents(), b.shape().extents());
        require_extents("matrix_product", b, [inner, columns])?;
        require_extents("matrix_product", product, [rows, columns])?;
        self.launch(tiles(product), multiply_tiles(a, b, product.overwrite()))
    }
}
