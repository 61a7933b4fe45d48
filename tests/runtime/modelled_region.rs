//! Random regions, each with the cells of a sequential model that it stands for.

use std::fmt;

use fastrand::Rng;
use stf_core::prelude::*;
use stf_core::{Layout, Result};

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

    pub fn cut(&self, rng: &mut Rng) -> Result<Vec<Self>> {
        let (data, extents) = (&self.data, self.extents());
        let slice = |bounds: Shape<2>, data| {
            let [top, left] = bounds.start().map(|it| it as usize);
            self.derive(data, |[row, column]| [top + row, left + column])
        };
        Ok(match rng.u8(..6) {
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
            _ => {
                let bounds = Shape::new(extents.map(|extent| {
                    let start = rng.usize(..extent);
                    start..rng.usize(start + 1..=extent)
                }));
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
