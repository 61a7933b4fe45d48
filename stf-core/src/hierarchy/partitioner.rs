//! Rules for dealing a shape out among several owners.

use std::fmt;

use super::{Part, Shape};
use crate::error::{Error, ErrorKind, Result, bail};

/// A rule that splits one axis of a shape into parts, for devices or threads to share.
///
/// ```
/// use stf_core::{Partitioner, Shape};
///
/// let part = Partitioner::cyclic().part(Shape::new(5..15), 1, 3)?;
/// assert_eq!(part.into_iter().collect::<Vec<_>>(), [[6], [9], [12]]);
/// # Ok::<(), stf_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Partitioner {
    pub(crate) rule: Rule,
    pub(crate) axis: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Rule {
    Blocked,
    Cyclic,
    Tiled(usize),
}

impl Partitioner {
    /// Contiguous chunks of `ceil(n / parts)` points, along the slowest axis.
    pub const fn blocked() -> Self {
        Self { rule: Rule::Blocked, axis: None }
    }

    /// One point to each part in turn, along the fastest axis.
    pub const fn cyclic() -> Self {
        Self { rule: Rule::Cyclic, axis: None }
    }

    /// `tile` consecutive points to each part in turn, along the slowest axis.
    pub const fn tiled(tile: usize) -> Self {
        Self { rule: Rule::Tiled(tile), axis: None }
    }

    /// The same rule along another axis; 0 is the slowest.
    pub const fn along(self, axis: usize) -> Self {
        Self { axis: Some(axis), ..self }
    }

    /// Part `index` of `shape` split into `parts`.
    pub fn part<const N: usize>(
        self,
        shape: Shape<N>,
        index: usize,
        parts: usize,
    ) -> Result<Part<N>> {
        self.check_split(shape, parts)?;
        if index >= parts {
            bail!(Shape, "there is no part {index} among {parts}");
        }
        let mut part = Part::whole(shape);
        part.split(self, index, parts);
        Ok(part)
    }

    /// Which of `parts` holds `point`.
    pub fn owner<const N: usize>(
        self,
        shape: Shape<N>,
        point: [i64; N],
        parts: usize,
    ) -> Result<usize> {
        self.check_split(shape, parts)?;
        if !shape.contains(point) {
            bail!(Shape, "the point {point:?} is outside {shape}");
        }
        if N == 0 {
            return Ok(0);
        }
        let axis = self.axis_for(N);
        let position = point[axis].abs_diff(shape.start()[axis]) as usize;
        Ok(match self.rule {
            Rule::Blocked => position / shape.extents()[axis].div_ceil(parts),
            Rule::Cyclic => position % parts,
            Rule::Tiled(tile) => position / tile % parts,
        })
    }

    #[inline]
    pub(super) fn axis_for(self, rank: usize) -> usize {
        self.axis.unwrap_or(if self.rule == Rule::Cyclic { rank - 1 } else { 0 })
    }

    pub(super) fn check_tile(self) -> Result<()> {
        if self.rule == Rule::Tiled(0) {
            bail!(Shape, "a tile holds at least one point");
        }
        Ok(())
    }

    #[inline]
    pub(super) fn check_axis(self, rank: usize) -> Result<()> {
        match self.axis {
            Some(axis) if axis >= rank => Err(no_such_axis(axis, rank)),
            _ => Ok(()),
        }
    }

    fn check_split<const N: usize>(self, shape: Shape<N>, parts: usize) -> Result<()> {
        self.check_tile()?;
        self.check_axis(N)?;
        if parts == 0 {
            bail!(Shape, "cannot split {shape} into 0 parts");
        }
        if !shape.is_representable() {
            bail!(Resources, "the shape {shape} overflows 64-bit coordinates");
        }
        Ok(())
    }
}

#[cold]
pub(crate) fn no_such_axis(axis: usize, rank: usize) -> Error {
    let message =
        format!("cannot partition along axis {axis}: the axes of the shape are 0..{rank}");
    Error::new(ErrorKind::Shape, message)
}

impl fmt::Display for Partitioner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rule {
            Rule::Blocked => f.write_str("blocked")?,
            Rule::Cyclic => f.write_str("cyclic")?,
            Rule::Tiled(tile) => write!(f, "tiled({tile})")?,
        }
        self.axis.map_or(Ok(()), |axis| write!(f, " along {axis}"))
    }
}
