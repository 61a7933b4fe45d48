//! Arrays in a GPU's memory, as the host sees them.

use std::marker::PhantomData;
use std::ptr;

use super::{Datum, Layout};

macro_rules! views {
    ($($(#[$doc:meta])* $view:ident, $method:ident -> $pointer:ty;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $view<'a, T, const N: usize = 1> {
            pub(crate) address: u64,
            extents: [usize; N],
            layout: Layout,
            memory: PhantomData<&'a T>,
        }

        impl<T, const N: usize> $view<'_, T, N> {
            pub(crate) fn new(datum: &Datum, address: u64) -> Self {
                Self { address, extents: datum.extents(), layout: datum.layout(), memory: PhantomData }
            }

            /// Returns a device pointer to the first element, for a kernel or a library. The host
            /// cannot read through it.
            pub fn $method(&self) -> $pointer {
                ptr::with_exposed_provenance_mut(self.address as usize)
            }

            /// The length of each axis.
            pub fn extents(&self) -> [usize; N] {
                self.extents
            }

            /// The number of elements.
            pub fn len(&self) -> usize {
                self.extents.into_iter().fold(1, usize::saturating_mul)
            }

            /// Whether it has no elements.
            pub fn is_empty(&self) -> bool {
                self.extents.contains(&0)
            }

            /// The order of its elements, which have no gaps between them.
            pub fn layout(&self) -> Layout {
                self.layout
            }
        }
    )*};
}
views! {
    /// An array in a GPU's memory, which your own CUDA code may read.
    GpuView, as_ptr -> *const T;
    /// An array in a GPU's memory, which your own CUDA code may read and write.
    GpuViewMut, as_mut_ptr -> *mut T;
}
