//! What a `View` gives for an index outside its array.

use std::fmt;

use crate::data::bytes::encode;
use crate::data::{Data, Element};
use crate::hierarchy::MAX_RANK;
use crate::ir::Beyond;

/// The largest element that can be a constant boundary. Every `View` argument has room for one.
pub(crate) const MAX_CONSTANT_BYTES: usize = 40;

/// A boundary condition: what a kernel reads past the ends of one axis of an array.
///
/// The examples are for the elements `a b c`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Boundary {
    /// An index outside the axis is an error, or gives [the constant](Bounded::constant) if there
    /// is one.
    #[default]
    None = 0,
    /// The axis wraps around: `b c | a b c | a b`.
    Periodic = 1,
    /// The nearest element is repeated: `a a | a b c | c c`.
    Clamped = 2,
    /// The axis is reflected at its ends: `b a | a b c | c b`.
    Mirrored = 3,
}

/// The code of an axis that gives the constant. `prelude/memory.cuh` has the same codes.
const CONSTANT: u8 = 4;

/// A read access with [boundary conditions](Boundary), so that a kernel's [`View`](crate::View) can
/// be indexed past the array's ends.
///
/// ```
/// use stf_core::prelude::*;
///
/// #[kernel]
/// fn slope(i: Point, x: View<i32>, y: ViewMut<i32>) {
///     y[i] = x[i.offset(1)] - x[i.offset(-1)];
/// }
///
/// let flow = Flow::new()?;
/// let (x, y) = (flow.data(vec![1, 2, 4]), flow.unwritten([3]));
/// flow.parallel_for(3, slope(x.periodic(), y.write()))?;
/// assert_eq!(flow.wait(&y)?, [-2, 3, -1]);
/// flow.parallel_for(3, slope(x.constant(0), y.write()))?;
/// assert_eq!(flow.wait(&y)?, [2, 3, -2]);
/// # Ok::<(), stf_core::Error>(())
/// ```
#[must_use = "an access does nothing until it is given to a task"]
pub struct Bounded<'a, T, const N: usize = 1> {
    pub(super) data: &'a Data<T, N>,
    pub(super) boundaries: Boundaries,
    pub(super) halo: Option<usize>,
}

/// The boundaries of one argument, as the CPU and GPUs take them.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Boundaries {
    pub(crate) constant: [u8; MAX_CONSTANT_BYTES],
    /// The code of each axis. Those past `MAX_RANK` fill a word.
    pub(crate) axes: [u8; 2 * MAX_RANK],
}

impl<T: Element, const N: usize> Data<T, N> {
    /// Returns a read access for a kernel's [`View`](crate::View), with a boundary condition for
    /// each axis.
    pub fn boundary(&self, axes: [Boundary; N]) -> Bounded<'_, T, N> {
        let mut boundaries = Boundaries::NONE;
        boundaries.axes.iter_mut().zip(axes).for_each(|(code, axis)| *code = axis as u8);
        Bounded { data: self, boundaries, halo: None }
    }

    /// Returns a read access in which each axis wraps around; see [`Boundary::Periodic`].
    pub fn periodic(&self) -> Bounded<'_, T, N> {
        self.boundary([Boundary::Periodic; N])
    }

    /// Returns a read access in which an index outside the array gives the nearest element; see
    /// [`Boundary::Clamped`].
    pub fn clamped(&self) -> Bounded<'_, T, N> {
        self.boundary([Boundary::Clamped; N])
    }

    /// Returns a read access in which each axis is reflected at its ends; see
    /// [`Boundary::Mirrored`].
    pub fn mirrored(&self) -> Bounded<'_, T, N> {
        self.boundary([Boundary::Mirrored; N])
    }

    /// Returns a read access in which an index outside the array gives `value`; see
    /// [`Bounded::constant`].
    pub fn constant(&self, value: T) -> Bounded<'_, T, N> {
        self.boundary([Boundary::None; N]).constant(value)
    }
}

impl<T: Element, const N: usize> Bounded<'_, T, N> {
    /// Makes an index outside an axis that has [`Boundary::None`] give `value`, which can have at
    /// most 40 bytes.
    pub fn constant(mut self, value: T) -> Self {
        const {
            let fits = size_of::<T>() <= MAX_CONSTANT_BYTES && align_of::<T>() <= 16;
            assert!(fits, "a constant boundary has at most 40 bytes, aligned to at most 16");
        }
        encode(&value, &mut self.boundaries.constant);
        let open =
            self.boundaries.axes.iter_mut().take(N).filter(|it| **it == Boundary::None as u8);
        open.for_each(|code| *code = CONSTANT);
        self
    }

    /// Declares a halo, as [`Data::halo`] does.
    ///
    /// The halo is ignored if an axis is periodic: a `parallel_for` then infers the halo, and in a
    /// `launch` each device gets the whole array.
    pub fn halo(self, width: usize) -> Self {
        let wraps = self.boundaries.axes.contains(&(Boundary::Periodic as u8));
        Self { halo: (!wraps).then_some(width), ..self }
    }
}

impl<T, const N: usize> Clone for Bounded<'_, T, N> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, const N: usize> Copy for Bounded<'_, T, N> {}

impl<T: Element, const N: usize> fmt::Debug for Bounded<'_, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bounded").field("data", self.data).finish_non_exhaustive()
    }
}

impl Boundaries {
    pub(super) const NONE: Self = Self { constant: [0; _], axes: [0; _] };

    #[inline]
    pub(crate) fn are_none(&self) -> bool {
        self.axes == Self::NONE.axes
    }

    pub(crate) fn has_constant(&self) -> bool {
        self.axes.contains(&CONSTANT)
    }

    pub(crate) fn beyond(&self, axis: usize) -> Beyond {
        match self.axes[axis] {
            CONSTANT => Beyond::Constant,
            code if code == Boundary::Periodic as u8 => Beyond::Periodic,
            code if code == Boundary::Clamped as u8 => Beyond::Clamped,
            code if code == Boundary::Mirrored as u8 => Beyond::Mirrored,
            _ => Beyond::Fails,
        }
    }

    /// The index that stands for one outside `0..extent`, or `None` for the constant. On an axis that
    /// has no boundary or no elements, the index stays as it is.
    #[inline]
    pub(super) fn resolve(&self, axis: usize, index: i64, extent: usize) -> Option<i64> {
        let len = extent as i64;
        // Most indices are just outside, which needs no division.
        let wrapped = |period: i64| match index {
            ..0 if index >= -period => index + period,
            0.. if index - period < period => {
                if index < period {
                    index
                } else {
                    index - period
                }
            }
            _ => index.rem_euclid(period),
        };
        Some(match self.axes[axis] {
            CONSTANT => return None,
            // No array with elements has an axis that long.
            _ if !(1..1 << 62).contains(&len) => index,
            code if code == Boundary::Periodic as u8 => wrapped(len),
            code if code == Boundary::Clamped as u8 => index.clamp(0, len - 1),
            code if code == Boundary::Mirrored as u8 => {
                let along = wrapped(2 * len);
                along.min(2 * len - 1 - along)
            }
            _ => index,
        })
    }
}
