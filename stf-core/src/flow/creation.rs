//! Making logical data.

use super::Flow;
use crate::data::{Data, Datum, Element, Extents, Object, Token};
use crate::error::{Result, bail};
use crate::graph::Contents;

impl Flow {
    /// Creates a *symmetric* array: each rank of a [`Cluster`](crate::Cluster) has one of its own,
    /// with the `values` that the rank gives.
    ///
    /// All ranks must give the same number of values. A task that uses the array runs on every
    /// rank, with that rank's contents. With [`remote`](Data::remote), the task can also reach the
    /// contents of the other ranks.
    pub fn symmetric<T: Element>(&self, values: Vec<T>) -> Data<T> {
        let mut datum = Datum::owning([values.len()], values);
        datum.is_symmetric = true;
        Data::new(self.runtime.adopt(datum, Contents::Written))
    }

    /// Creates an array with one axis, which takes over `values` without a copy.
    pub fn data<T: Element>(&self, values: Vec<T>) -> Data<T> {
        Data::new(self.runtime.adopt(Datum::owning([values.len()], values), Contents::Written))
    }

    /// Creates an array with `N` axes, which takes over `values` without a copy.
    ///
    /// The values are in row-major order, unless the extents are
    /// [`ColumnMajor`](crate::ColumnMajor).
    pub fn array<T: Element, const N: usize>(
        &self,
        extents: impl Extents<N>,
        values: Vec<T>,
    ) -> Result<Data<T, N>> {
        check_extents(extents, values.len())?;
        Ok(Data::new(self.runtime.adopt(Datum::owning(extents, values), Contents::Written)))
    }

    /// Creates a scalar, which is an array with no axes, that holds `value`.
    pub fn value<T: Element>(&self, value: T) -> Data<T, 0> {
        Data::new(self.runtime.adopt(Datum::owning([], vec![value]), Contents::Written))
    }

    /// Creates an array without contents, which its first task must [`write`](Data::write).
    ///
    /// That task allocates the array, and fails if the size is too large.
    pub fn unwritten<T: Element, const N: usize>(&self, extents: impl Extents<N>) -> Data<T, N> {
        Data::new(self.runtime.adopt(Datum::unallocated::<T, N>(extents), Contents::Unwritten))
    }

    /// Creates a scalar without a value, which its first task must [`write`](Data::write).
    pub fn scalar<T: Element>(&self) -> Data<T, 0> {
        self.unwritten([])
    }

    /// Creates an [`Object`], which holds any Rust value for host tasks.
    pub fn object<T: Send + Sync + 'static>(&self, value: T) -> Object<T> {
        let owner = self.runtime.adopt(Datum::holding(value), Contents::Written);
        self.runtime.captures.note_filled(owner.datum());
        Object::new(owner)
    }

    /// Creates a [`Token`]: data without storage, which only orders tasks.
    pub fn token(&self) -> Token {
        Token(self.runtime.adopt(Datum::token(), Contents::Written))
    }
}

pub(super) fn check_extents<const N: usize>(extents: impl Extents<N>, len: usize) -> Result<()> {
    let (extents, _) = extents.__parts();
    let indexable = extents.iter().all(|&extent| extent <= i64::MAX as usize);
    if !indexable || extents.into_iter().fold(1, usize::saturating_mul) != len {
        bail!(Shape, "{len} values do not make an array with extents {extents:?}");
    }
    Ok(())
}
