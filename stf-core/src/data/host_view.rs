//! Arrays of two or more axes, as a host task sees them.

use std::ops::{Index, IndexMut};

use super::Layout;

/// An array that a host task reads, indexed as `view[[row, column]]` in either layout.
#[derive(Clone, Copy, Debug)]
pub struct HostView<'a, T, const N: usize> {
    values: &'a [T],
    extents: [usize; N],
    layout: Layout,
}

/// An array that a host task writes, indexed as `view[[row, column]]` in either layout.
#[derive(Debug)]
pub struct HostViewMut<'a, T, const N: usize> {
    values: &'a mut [T],
    extents: [usize; N],
    layout: Layout,
}

#[track_caller]
#[inline]
fn position<const N: usize>(index: [usize; N], extents: [usize; N], layout: Layout) -> usize {
    let inside = index.iter().zip(&extents).all(|(at, extent)| at < extent);
    assert!(inside, "index {index:?} is out of bounds for extents {extents:?}");
    let (axes, next) = (index.into_iter().zip(extents), |outer, (at, extent)| outer * extent + at);
    match layout {
        Layout::RowMajor => axes.fold(0, next),
        Layout::ColumnMajor => axes.rfold(0, next),
    }
}

macro_rules! views {
    ($($view:ident of $values:ty;)*) => {$(
        impl<'a, T, const N: usize> $view<'a, T, N> {
            pub(super) fn new(values: $values, extents: [usize; N], layout: Layout) -> Self {
                Self { values, extents, layout }
            }

            /// The length of each axis.
            pub fn extents(&self) -> [usize; N] {
                self.extents
            }

            /// The order of the elements in `as_slice`.
            pub fn layout(&self) -> Layout {
                self.layout
            }
        }

        impl<T, const N: usize> Index<[usize; N]> for $view<'_, T, N> {
            type Output = T;

            fn index(&self, index: [usize; N]) -> &T {
                &self.values[position(index, self.extents, self.layout)]
            }
        }
    )*};
}
views! {
    HostView of &'a [T];
    HostViewMut of &'a mut [T];
}

impl<'a, T, const N: usize> HostView<'a, T, N> {
    /// All elements.
    pub fn as_slice(&self) -> &'a [T] {
        self.values
    }
}

impl<T, const N: usize> HostViewMut<'_, T, N> {
    /// All elements.
    pub fn as_slice(&self) -> &[T] {
        self.values
    }

    /// All elements.
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        self.values
    }
}

impl<T, const N: usize> IndexMut<[usize; N]> for HostViewMut<'_, T, N> {
    fn index_mut(&mut self, index: [usize; N]) -> &mut T {
        &mut self.values[position(index, self.extents, self.layout)]
    }
}
