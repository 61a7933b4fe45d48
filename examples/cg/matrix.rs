//! A matrix that conjugate gradient can be tried on.

use anyhow::{Result, bail, ensure};
use nalgebra_sparse::{CooMatrix, CsrMatrix};

use crate::market;

/// Square, symmetric, finite, and positive on its diagonal.
pub struct Matrix(CsrMatrix<f64>);

impl Matrix {
    /// Entries at the same place add up.
    pub fn new(entries: &CooMatrix<f64>) -> Result<Self> {
        let (rows, columns) = (entries.nrows(), entries.ncols());
        ensure!(rows == columns, "the matrix is not square: it is {rows} x {columns}");
        ensure!(rows > 0, "the matrix has no rows");
        ensure!(u32::try_from(rows).is_ok(), "{rows} rows are more than the limit of {}", u32::MAX);
        // Before anything is allocated for each row, whose number the file merely claims.
        ensure!(
            rows <= entries.nnz() || rows <= 1 << 20,
            "the matrix is not positive definite: it has {rows} rows and {} entries",
            entries.nnz()
        );
        let matrix = Self(market::symmetric(entries)?);
        if let Some((row, value)) = (1..).zip(matrix.diagonal()).find(|(_, value)| *value <= 0.0) {
            bail!("the matrix is not positive definite: entry ({row}, {row}) is {value}");
        }
        Ok(matrix)
    }

    /// The five-point Laplacian on a square grid.
    pub fn poisson(side: usize) -> Result<Self> {
        let mut entries = CooMatrix::new(side * side, side * side);
        for at in 0..side * side {
            entries.push(at, at, 4.0);
            let earlier = [(at % side > 0).then(|| at - 1), at.checked_sub(side)];
            for neighbour in earlier.into_iter().flatten() {
                entries.push(at, neighbour, -1.0);
                entries.push(neighbour, at, -1.0);
            }
        }
        Self::new(&entries)
    }

    pub fn rows(&self) -> usize {
        self.0.nrows()
    }

    pub fn diagonal(&self) -> impl Iterator<Item = f64> {
        (0..self.rows()).map(|row| self.entry(row, row))
    }

    pub fn row_sums(&self) -> Vec<f64> {
        self.0.row_iter().map(|row| row.values().iter().sum()).collect()
    }

    /// Where each row starts, and the column and value of each entry.
    pub fn into_arrays(self) -> (Vec<usize>, Vec<u32>, Vec<f64>) {
        let (starts, columns, values) = self.0.disassemble();
        (starts, columns.into_iter().map(|column| column as u32).collect(), values)
    }

    fn entry(&self, row: usize, column: usize) -> f64 {
        self.0.get_entry(row, column).map_or(0.0, |entry| entry.into_value())
    }
}
