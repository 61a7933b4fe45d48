//! A matrix that conjugate gradient can be tried on.

use anyhow::{Result, bail, ensure};

use crate::market;
use crate::sparse::{Coo, Csr};

/// Square, symmetric, finite, and positive on its diagonal.
pub struct Matrix(Csr);

impl Matrix {
    /// Entries at the same place add up.
    pub fn new(coo: Coo) -> Result<Self> {
        let (rows, columns, count) = (coo.rows, coo.columns, coo.entries.len());
        ensure!(rows == columns, "the matrix is not square: it is {rows} x {columns}");
        ensure!(rows > 0, "the matrix has no rows");
        ensure!(u32::try_from(rows).is_ok(), "{rows} rows are more than the limit of {}", u32::MAX);
        // Before anything is allocated for each row, whose number the file merely claims.
        ensure!(
            rows <= count || rows <= 1 << 20,
            "the matrix is not positive definite: it has {rows} rows and {count} entries"
        );
        let matrix = Self(market::symmetric(coo)?);
        if let Some((row, value)) = (1..).zip(matrix.diagonal()).find(|(_, value)| *value <= 0.0) {
            bail!("the matrix is not positive definite: entry ({row}, {row}) is {value}");
        }
        Ok(matrix)
    }

    /// The five-point Laplacian on a square grid.
    pub fn poisson(side: usize) -> Result<Self> {
        let mut entries = Coo::new(side * side, side * side);
        for at in 0..side * side {
            entries.push(at, at, 4.0);
            let earlier = [(at % side > 0).then(|| at - 1), at.checked_sub(side)];
            for neighbour in earlier.into_iter().flatten() {
                entries.push(at, neighbour, -1.0);
                entries.push(neighbour, at, -1.0);
            }
        }
        Self::new(entries)
    }

    pub fn rows(&self) -> usize {
        self.0.rows()
    }

    pub fn diagonal(&self) -> impl Iterator<Item = f64> {
        (0..self.rows()).map(|row| self.0.get(row, row))
    }

    pub fn row_sums(&self) -> Vec<f64> {
        (0..self.rows()).map(|row| self.0.row(row).map(|(_, value)| value).sum()).collect()
    }

    /// Where each row starts, and the column and value of each entry.
    pub fn into_arrays(self) -> (Vec<usize>, Vec<u32>, Vec<f64>) {
        (self.0.starts, self.0.columns, self.0.values)
    }
}
