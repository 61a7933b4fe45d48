//! Random regions, each with the cells of a sequential model that it stands for.

use std::fmt;

use fastrand::Rng;
use stf_core::prelude::*;
use stf_core::{ErrorKind, Layout, Result};

pub fn points([rows, columns]: [usize; 2]) -> impl Iterator<Item = [usize; 2]> {
    (0..rows * columns).map(move |at| [at / columns, at % columns])
}

pub fn position([row, column]: [usize; 2], [rows, columns]: [usize; 2]) -> Option<usize> {
    (row < rows && column < columns).then(|| row * columns + column)
}

/// Data, and for each of its points the cell of the model.
#[derive(Clone)]
pub struct Region {
    pub data: Data<u64, 2>,
    pub cells: Vec<usize>,
}

impl Region {
    pub fn extents(&self) -> [usize; 2] {
        self.data.shape().extents()
    }

    fn derive(&self, data: Data<u64, 2>, own: impl Fn([usize; 2]) -> [usize; 2]) -> Self {
        let cell = |at| self.cells[position(own(at), self.extents()).unwrap()];
        Self { cells: points(data.shape().extents()).map(cell).collect(), data }
    }

    /// Those elements, counted in row-major order, with other `extents`.
    fn stretch(&self, first: usize, extents: [usize; 2]) -> Result<Self> {
        let elements = first..first + extents[0] * extents[1];
        let flat = self.data.reshape([self.cells.len()])?.slice(elements.clone())?;
        Ok(Self { data: flat.reshape(extents)?, cells: self.cells[elements].to_vec() })
    }

    /// A region of this with the extents and the layout of `other`, if one is easy to find.
    pub fn shaped_like(&self, other: &Self, rng: &mut Rng) -> Option<Self> {
        let spare = self.cells.len().checked_sub(other.cells.len())?;
        let found = match self.extents() == other.extents() {
            true => self.clone(),
            false => self.stretch(rng.usize(..=spare), other.extents()).ok()?,
        };
        Some(Self { data: found.data.in_layout(other.data.layout()).ok()?, ..found })
    }

    /// There are none if this is a reshape that cannot be cut in the chosen way.
    pub fn cut(&self, rng: &mut Rng) -> Result<Vec<Self>> {
        match self.try_cut(rng) {
            Err(error) if error.kind() == ErrorKind::Shape => {
                assert!(error.to_string().contains("not contiguous"), "{error}");
                Ok(Vec::new())
            }
            regions => regions,
        }
    }

    fn try_cut(&self, rng: &mut Rng) -> Result<Vec<Self>> {
        let (data, extents) = (&self.data, self.extents());
        let slice = |bounds: Shape<2>, data| {
            let [top, left] = bounds.start().map(|it| it as usize);
            self.derive(data, |[row, column]| [top + row, left + column])
        };
        let some_of = |rng: &mut Rng, extent: usize| {
            let start = rng.usize(..extent);
            start..rng.usize(start + 1..=extent)
        };
        let factors = |rng: &mut Rng, len: usize| {
            let rows = rng.choice(Vec::from_iter((1..=len).filter(|&it| len.is_multiple_of(it))));
            rows.map(|rows| [rows, len / rows]).unwrap()
        };
        // Bands along this axis are contiguous, if the region is.
        let slowest = usize::from(data.layout() == Layout::ColumnMajor);
        Ok(match rng.u8(..13) {
            0 => vec![self.derive(data.transposed()?, |[row, column]| [column, row])],
            1 => vec![self.derive(
                data.in_layout([Layout::RowMajor, Layout::ColumnMajor][rng.usize(..2)])?,
                |at| at,
            )],
            2 => {
                let steps = [rng.usize(1..4), rng.usize(1..4)];
                vec![self.derive(data.step_by(steps)?, |[row, column]| {
                    [row * steps[0], column * steps[1]]
                })]
            }
            3 => {
                let tiles =
                    data.tiles(extents.map(|extent| rng.usize(extent.div_ceil(2)..=extent)))?;
                tiles.iter().map(|(bounds, tile)| slice(bounds, tile.clone())).collect()
            }
            4 | 5 => {
                let mut band = extents;
                band[slowest] = rng.usize(extents[slowest].div_ceil(3)..=extents[slowest]);
                data.tiles(band)?.iter().map(|(bounds, tile)| slice(bounds, tile.clone())).collect()
            }
            6 | 7 => {
                let mut bounds = extents.map(|extent| 0..extent);
                bounds[slowest] = some_of(rng, extents[slowest]);
                let bounds = Shape::new(bounds);
                vec![slice(bounds, data.slice(bounds)?)]
            }
            8 => vec![self.stretch(0, factors(rng, self.cells.len()))?],
            9 => {
                let elements = some_of(rng, self.cells.len());
                vec![self.stretch(elements.start, factors(rng, elements.len()))?]
            }
            10 => {
                // Some of each group of rows, by way of three axes.
                let [groups, rows] = factors(rng, extents[0]);
                let kept = some_of(rng, rows);
                let cube = data.reshape([groups, rows, extents[1]])?;
                let cube = cube.slice([0..groups, kept.clone(), 0..extents[1]])?;
                let own_row = |row| row / kept.len() * rows + kept.start + row % kept.len();
                let flat = cube.reshape([groups * kept.len(), extents[1]])?;
                vec![self.derive(flat, |[row, column]| [own_row(row), column])]
            }
            _ => {
                let bounds = Shape::new(extents.map(|extent| some_of(rng, extent)));
                vec![slice(bounds, data.slice(bounds)?)]
            }
        })
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.data.name())
    }
}
