//! Tiles, slices and other views of an array, each with dependencies of its own.

use std::array;
use std::ops::Index;

use super::cut::{Cut, Span};
use super::frame::{Form, Frame};
use super::{Data, Datum, Element, Layout, Logical};
use crate::error::{Result, bail};
use crate::hierarchy::{IntoShape, MAX_RANK, Shape};

const MAX_TILES: usize = 1 << 22;

/// These methods return *regions*: parts or other arrangements of an array. A region is data like
/// any other, indexed from 0. A task sees in it what earlier tasks have written to the whole array,
/// or to regions that overlap it. Tasks on regions that do not overlap run side by side.
///
/// A contiguous region uses the memory of its array, except in a cluster. Any other has dense memory
/// of its own: the flow fills that when it is first read, and copies it back when something that
/// overlaps it is next used.
impl<T: Element, const N: usize> Data<T, N> {
    /// Returns the region of the elements within `bounds`, as in `x.slice(10..20)` or
    /// `a.slice([0..4, 2..6])`.
    ///
    /// ```
    /// # use stf_core::prelude::*;
    /// # let flow = Flow::new()?;
    /// let x = flow.data(vec![1, 2, 3, 4]);
    /// flow.task(x.slice(1..3)?.rw(), |middle| middle.reverse())?;
    /// assert_eq!(flow.wait(&x)?, [1, 3, 2, 4]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    pub fn slice(&self, bounds: impl IntoShape<N>) -> Result<Self> {
        let (bounds, datum) = (Shape::new(bounds), self.owner().datum());
        let is_inside = |axis: usize| {
            let start = usize::try_from(bounds.start()[axis]).unwrap_or(usize::MAX);
            start.saturating_add(bounds.extents()[axis]) <= datum.axes()[axis]
        };
        if !(0..N).all(is_inside) {
            let (name, extents) = (datum, datum.axes());
            bail!(Shape, "the slice {bounds} is not inside {name}, whose extents are {extents:?}");
        }
        self.narrowed(|axis| Span {
            start: bounds.start()[axis] as usize,
            count: bounds.extents()[axis],
            step: 1,
        })
    }

    /// Returns a strided region: along each axis, the first element and then every `step`th.
    pub fn step_by(&self, steps: [usize; N]) -> Result<Self> {
        if steps.contains(&0) {
            bail!(Shape, "cannot step through {} by {steps:?}: a step is 0", *self.owner().datum());
        }
        let extents = self.shape().extents();
        self.narrowed(|at| Span {
            start: 0,
            count: extents[at].div_ceil(steps[at]),
            step: steps[at],
        })
    }

    /// Returns a region of the same elements with the axes reversed.
    pub fn transposed(&self) -> Result<Self> {
        self.cut_by(Cut::transpose)
    }

    /// Returns a region of the same elements in that `layout`.
    ///
    /// Other regions have the layout of the data that they are cut from.
    pub fn in_layout(&self, layout: Layout) -> Result<Self> {
        self.cut_by(|cut| cut.layout = layout.at_rank(N))
    }

    /// Returns a region of the same elements in row-major order, as a row-major array with other
    /// `extents`.
    ///
    /// Where the data is contiguous in that order, the result uses its memory. Otherwise it is a
    /// copy, which can be cut only into stretches that are also boxes of the data.
    ///
    /// ```
    /// # use stf_core::prelude::*;
    /// # let flow = Flow::new()?;
    /// let x = flow.data(vec![1, 2, 3, 4, 5, 6]);
    /// flow.task(x.reshape([2, 3])?.rw(), |mut a| a[[1, 0]] = 40)?;
    /// assert_eq!(flow.wait(&x)?, [1, 2, 3, 40, 5, 6]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    pub fn reshape<const M: usize>(&self, extents: [usize; M]) -> Result<Data<T, M>> {
        const { assert!(M <= MAX_RANK, "data has at most 4 axes") };
        let (datum, form) = (self.owner().datum(), Form::new(&extents));
        datum.allocation()?;
        if form.len() != datum.len() || extents.iter().any(|&it| it > i64::MAX as usize) {
            let (axes, len) = (datum.axes(), datum.len());
            bail!(
                Shape,
                "cannot reshape {datum} to {extents:?}: its extents {axes:?} have {len} elements"
            );
        }
        Ok(Data::region(datum, datum.cut().reshape(&Frame::of(datum.whole()), form)))
    }

    /// Cuts the array into tiles: slices with those `extents` that cover it. The last tile along an
    /// axis may be smaller.
    pub fn tiles(&self, extents: [usize; N]) -> Result<Tiles<T, N>> {
        let (name, all) = (self.owner().datum(), self.shape().extents());
        if extents.contains(&0) {
            bail!(Shape, "cannot cut {name} into tiles of {extents:?}: a tile cannot be empty");
        }
        let grid = Shape::new(array::from_fn::<_, N, _>(|axis| all[axis].div_ceil(extents[axis])));
        if grid.len() > MAX_TILES {
            bail!(Resources, "tiles of {extents:?} cut {name} into more than {MAX_TILES}");
        }
        let tile = |index: [i64; N]| {
            let bounds = Shape::new(array::from_fn::<_, N, _>(|axis| {
                let start = index[axis] as usize * extents[axis];
                start..all[axis].min(start.saturating_add(extents[axis]))
            }));
            Ok((bounds, self.slice(bounds)?))
        };
        Ok(Tiles { grid, tiles: grid.into_iter().map(tile).collect::<Result<_>>()? })
    }

    fn narrowed(&self, kept: impl Fn(usize) -> Span) -> Result<Self> {
        self.cut_by(|cut| (0..N).for_each(|axis| cut.narrow(axis, kept(axis))))
    }

    fn cut_by(&self, change: impl FnOnce(&mut Cut)) -> Result<Self> {
        let datum = self.owner().datum();
        // Past this, no position in the whole overflows.
        datum.allocation()?;
        let Some(cut) = datum.cut().changed(&Frame::of(datum.whole()), change) else {
            bail!(
                Shape,
                "cannot cut that region from {datum}, which is a reshape of data that is not \
                 contiguous: cut the data first, or copy it into an array of its own"
            );
        };
        Ok(Self::region(datum, cut))
    }

    /// `cut` is from the whole of `relative`, and has rank `N`.
    fn region(relative: &Datum, cut: Cut) -> Self {
        let mut region = Self::new(relative.relative(cut, None));
        region.is_alias = region.owner().datum().member().is_none();
        region
    }
}

/// The tiles of an array, each of which is a [`Data`] of its own; see [`Data::tiles`].
///
/// Index them as `tiles[[row, column]]`, or as `tiles[i]` if the array has one axis.
#[derive(Clone, Debug)]
pub struct Tiles<T: Element, const N: usize = 1> {
    grid: Shape<N>,
    /// In row-major order.
    tiles: Vec<(Shape<N>, Data<T, N>)>,
}

impl<T: Element, const N: usize> Tiles<T, N> {
    /// Returns the number of tiles along each axis.
    pub fn counts(&self) -> [usize; N] {
        self.grid.extents()
    }

    /// The tile at `index`, if there is one.
    pub fn get(&self, index: [usize; N]) -> Option<&Data<T, N>> {
        let mut axes = index.into_iter().zip(self.counts());
        let at = axes.try_fold(0, |at, (own, count)| (own < count).then(|| at * count + own))?;
        self.tiles.get(at).map(|(_, tile)| tile)
    }

    /// Iterates over the tiles in row-major order, giving the part of the array that each covers
    /// and the tile itself.
    ///
    /// A kernel on a tile runs over `tile.shape()`, which starts from 0.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Shape<N>, &Data<T, N>)> {
        self.tiles.iter().map(|(bounds, tile)| (*bounds, tile))
    }
}

/// Like a slice, it panics for an index that is out of bounds.
impl<T: Element, const N: usize> Index<[usize; N]> for Tiles<T, N> {
    type Output = Data<T, N>;

    #[track_caller]
    fn index(&self, index: [usize; N]) -> &Data<T, N> {
        let Some(tile) = self.get(index) else {
            panic!("there is no tile {index:?} among {:?}", self.counts())
        };
        tile
    }
}

impl<T: Element> Index<usize> for Tiles<T> {
    type Output = Data<T>;

    #[track_caller]
    fn index(&self, index: usize) -> &Data<T> {
        &self[[index]]
    }
}
