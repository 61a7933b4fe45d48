//! Arrays of the `ndarray` crate, in and out without a copy.

use ndarray::{Array, ArrayView, ArrayViewMut, Dim, Dimension, IntoDimension, ShapeBuilder};

use super::{Flow, Scope};
use crate::data::{ColumnMajor, Data, Element, HostView, HostViewMut, Layout};
use crate::error::{Result, bail};

type Axes<const N: usize> = Dim<[usize; N]>;

/// The extents and the layout, if the elements lie in one of the layouts.
fn describe<T, const N: usize>(view: &ArrayView<'_, T, Axes<N>>) -> Option<([usize; N], Layout)>
where
    Axes<N>: Dimension,
{
    let extents = std::array::from_fn(|axis| view.shape()[axis]);
    let column_major = || view.t().is_standard_layout().then_some(Layout::ColumnMajor);
    let layout = view.is_standard_layout().then_some(Layout::RowMajor).or_else(column_major)?;
    Some((extents, layout))
}

fn shape<const N: usize>(extents: [usize; N], layout: Layout) -> ndarray::Shape<Axes<N>>
where
    [usize; N]: IntoDimension<Dim = Axes<N>>,
    Axes<N>: Dimension,
{
    extents.set_f(layout == Layout::ColumnMajor)
}

macro_rules! in_layout {
    ($layout:expr, $extents:ident => $make:expr) => {
        match $layout {
            Layout::RowMajor => $make,
            Layout::ColumnMajor => {
                let $extents = ColumnMajor($extents);
                $make
            }
        }
    };
}

impl Flow {
    /// Creates data that takes over an `ndarray` array, and keeps its layout.
    ///
    /// The array is copied only if it is neither row-major nor column-major, or was sliced in
    /// place. This needs the feature `ndarray`.
    pub fn ndarray<T: Element, const N: usize>(
        &self,
        array: Array<T, Axes<N>>,
    ) -> Result<Data<T, N>>
    where
        Axes<N>: Dimension,
    {
        let Some((extents, layout)) = describe(&array.view()) else {
            return self.ndarray(array.as_standard_layout().into_owned());
        };
        let len = array.len();
        let (mut values, offset) = array.into_raw_vec_and_offset();
        values.drain(..offset.unwrap_or(0));
        values.truncate(len);
        in_layout!(layout, extents => self.array(extents, values))
    }

    /// Moves the elements of `data` out, as [`take`](Self::take) does, into an `ndarray` array with
    /// the data's layout.
    #[track_caller]
    pub fn take_ndarray<T: Element, const N: usize>(
        &self,
        data: Data<T, N>,
    ) -> Result<Array<T, Axes<N>>>
    where
        [usize; N]: IntoDimension<Dim = Axes<N>>,
        Axes<N>: Dimension,
    {
        let (name, shape) = (data.name(), shape(data.shape().extents(), data.layout()));
        match Array::from_shape_vec(shape, self.take(data)?) {
            Ok(array) => Ok(array),
            Err(error) => bail!(Shape, "`{name}` makes no ndarray: {error}"),
        }
    }
}

fn require_dense<const N: usize>(
    form: Option<([usize; N], Layout)>,
) -> Result<([usize; N], Layout)> {
    match form {
        Some(form) => Ok(form),
        None => bail!(
            Shape,
            "cannot borrow a view that is neither row-major nor column-major: borrow the whole \
             array, and take a `slice` or `step_by` of that"
        ),
    }
}

impl<'env> Scope<'env> {
    /// Lends an `ndarray` view for reading, as [`borrow_array`](Self::borrow_array) does. The view
    /// must have no gaps.
    pub fn borrow_ndarray<T: Element, const N: usize>(
        &self,
        view: ArrayView<'env, T, Axes<N>>,
    ) -> Result<Data<T, N>>
    where
        Axes<N>: Dimension,
    {
        let (extents, layout) = require_dense(describe(&view))?;
        let values = view.to_slice_memory_order().unwrap_or_default();
        in_layout!(layout, extents => self.borrow_array(extents, values))
    }

    /// Lends an `ndarray` view for reading and writing, as
    /// [`borrow_array_mut`](Self::borrow_array_mut) does. The view must have no gaps.
    pub fn borrow_ndarray_mut<T: Element, const N: usize>(
        &self,
        view: ArrayViewMut<'env, T, Axes<N>>,
    ) -> Result<Data<T, N>>
    where
        Axes<N>: Dimension,
    {
        let (extents, layout) = require_dense(describe(&view.view()))?;
        let values = view.into_slice_memory_order().unwrap_or_default();
        in_layout!(layout, extents => self.borrow_array_mut(extents, values))
    }
}

impl<'a, T, const N: usize> HostView<'a, T, N>
where
    [usize; N]: IntoDimension<Dim = Axes<N>>,
    Axes<N>: Dimension,
{
    /// The same elements.
    pub fn as_ndarray(&self) -> ArrayView<'a, T, Axes<N>> {
        let view = ArrayView::from_shape(shape(self.extents(), self.layout()), self.as_slice());
        view.expect("the extents are those of the slice")
    }
}

impl<T, const N: usize> HostViewMut<'_, T, N>
where
    [usize; N]: IntoDimension<Dim = Axes<N>>,
    Axes<N>: Dimension,
{
    /// The same elements.
    pub fn as_ndarray_mut(&mut self) -> ArrayViewMut<'_, T, Axes<N>> {
        let view =
            ArrayViewMut::from_shape(shape(self.extents(), self.layout()), self.as_mut_slice());
        view.expect("the extents are those of the slice")
    }
}
