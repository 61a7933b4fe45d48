//! The matrix to factorise, and putting it into tiles.

use std::sync::Arc;

use stf_core::prelude::*;
use stf_core::{ColumnMajor, HostViewMut, Owners, Result, Tiles};

use crate::sparse::Csr;

/// Symmetric.
pub enum Matrix {
    Sparse(Csr),
    /// Of that side: noise below 1, and the side added to the diagonal.
    Generated(usize),
}

fn noise(at: usize) -> f64 {
    const K: u64 = 0x9e37_79b9_7f4a_7c15;
    let x = (at as u64 + 1).wrapping_mul(K);
    ((x ^ (x >> 32)).wrapping_mul(K) >> 56) as f64 / 256.0
}

impl Matrix {
    pub fn side(&self) -> usize {
        match self {
            Self::Sparse(matrix) => matrix.rows(),
            Self::Generated(side) => *side,
        }
    }

    /// Its lower half, in tiles of that side. The rest is never allocated.
    pub fn load(
        self: &Arc<Self>,
        flow: &Flow,
        name: &'static str,
        side: usize,
    ) -> Result<Tiles<f64, 2>> {
        let tiles = flow.unwritten(ColumnMajor([self.side(); 2])).named(name).tiles([side; 2])?;
        flow.distribute(&tiles, Owners::block_cyclic())?;
        for (corner, tile) in lower(&tiles) {
            let matrix = Arc::clone(self);
            flow.submit(
                Task::new(tile.overwrite(), move |tile| matrix.fill(corner, tile)).named("load"),
            )?;
        }
        Ok(tiles)
    }

    /// What is above the diagonal is 0.
    fn fill(&self, [top, left]: [usize; 2], mut tile: HostViewMut<'_, f64, 2>) {
        let [rows, columns] = tile.extents();
        tile.as_mut_slice().fill(0.0);
        match self {
            Self::Generated(n) => {
                for (j, column) in (left..).zip(tile.as_mut_slice().chunks_mut(rows)) {
                    for (i, value) in (top..).zip(column).filter(|(i, _)| *i >= j) {
                        *value = noise(j * n + i) + if i == j { *n as f64 } else { 0.0 };
                    }
                }
            }
            Self::Sparse(matrix) => {
                for i in top..top + rows {
                    let kept = left..(left + columns).min(i + 1);
                    for (j, value) in matrix.row(i).filter(|(j, _)| kept.contains(j)) {
                        tile[[i - top, j - left]] = value;
                    }
                }
            }
        }
    }
}

/// The tiles that are not above the diagonal, each with its first row and column.
pub fn lower(tiles: &Tiles<f64, 2>) -> impl Iterator<Item = ([usize; 2], &Data<f64, 2>)> {
    let all = tiles.iter().map(|(bounds, tile)| (bounds.start().map(|at| at as usize), tile));
    all.filter(|([top, left], _)| top >= left)
}
