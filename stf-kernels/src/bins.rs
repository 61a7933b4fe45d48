//! Which bin of a histogram a value falls in.

use std::ops::{Range, RangeInclusive};

use stf_core::prelude::*;
use stf_core::{Error, ErrorKind, Result};

#[device]
pub(crate) trait Binning<T: Element>: Element {
    /// A value that is in no bin gets `bins` or more.
    fn bin(self, value: T, bins: usize) -> usize;
}

#[derive(Clone, Copy, Element)]
#[repr(C)]
pub(crate) struct FromZero(pub u8);

#[device]
impl<T: Integer> Binning<T> for FromZero {
    fn bin(self, value: T, _: usize) -> usize {
        value as usize
    }
}

/// The range of values that the bins of [`histogram_even`](crate::Algorithms::histogram_even)
/// cover.
///
/// It converts from `low..high` or `low..=high`.
#[derive(Clone, Copy, Debug)]
pub struct BinRange<T> {
    low: T,
    high: T,
    is_inclusive: bool,
}

impl<T> From<Range<T>> for BinRange<T> {
    fn from(range: Range<T>) -> Self {
        Self { low: range.start, high: range.end, is_inclusive: false }
    }
}

impl<T> From<RangeInclusive<T>> for BinRange<T> {
    fn from(range: RangeInclusive<T>) -> Self {
        let (low, high) = range.into_inner();
        Self { low, high, is_inclusive: true }
    }
}

/// Bins of equal width. It has a part for each kind of number, of which a kernel uses one: a choice
/// between two types would build two kernels for every element type.
#[derive(Clone, Copy, Default, Element)]
#[repr(C)]
pub(crate) struct Even {
    integers: EvenIntegers,
    floats: EvenFloats,
}

impl Even {
    pub fn new<T: Number>(range: BinRange<T>, bins: usize) -> Result<Self> {
        Ok(if is_integer::<T>() {
            Self { integers: EvenIntegers::new(range, bins), ..Self::default() }
        } else {
            Self { floats: EvenFloats::new(range, bins)?, ..Self::default() }
        })
    }
}

#[device]
impl<T: Number> Binning<T> for Even {
    #[inline]
    fn bin(self, value: T, bins: usize) -> usize {
        if is_integer::<T>() {
            self.integers.bin(value as u64, bins)
        } else {
            self.floats.bin(value as f64, bins)
        }
    }
}

#[device]
#[inline(always)]
fn is_integer<T: Number>() -> bool {
    0.5_f32 as T == T::ZERO
}

#[derive(Clone, Copy, Default, Element)]
#[repr(C)]
struct EvenFloats {
    low: f64,
    /// The least value that is too large.
    limit: f64,
    /// A power of two that keeps the arithmetic from overflowing. It is 1 for all but the widest ranges.
    shrink: f64,
    /// Of the range, times `shrink`.
    width: f64,
}

impl EvenFloats {
    fn new<T: Number>(range: BinRange<T>, bins: usize) -> Result<Self> {
        let [low, high] = [range.low, range.high].map(|end| end.to_f64().unwrap_or(f64::NAN));
        let overflows = |width: f64| (width * bins as f64).is_infinite();
        let shrink = if overflows(high - low) { 0.25 / u64::MAX as f64 } else { 1.0 };
        let width = high * shrink - low * shrink;
        if overflows(width) {
            let message =
                format!("`histogram_even` cannot divide {low:e}..{high:e}: it is too wide");
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let limit = if range.is_inclusive { high.next_up() } else { high };
        Ok(Self { low, limit, shrink, width })
    }
}

#[device]
impl EvenFloats {
    #[inline]
    fn bin(self, value: f64, bins: usize) -> usize {
        // Dividing last keeps a value that is exactly an edge out of the bin below.
        let position = (value * self.shrink - self.low * self.shrink) * bins as f64 / self.width;
        let is_inside = self.low <= value && value < self.limit;
        if is_inside { (position as usize).min(bins - 1) } else { bins }
    }
}

/// Signed values are taken modulo 2^64, which keeps their distances.
#[derive(Clone, Copy, Default, Element)]
#[repr(C)]
struct EvenIntegers {
    low: u64,
    /// One less than the width, which may be 2^64.
    last_offset: u64,
    /// The bins over the width, made smaller by more than rounding can add. It is 0 for an empty range.
    density: f64,
}

impl EvenIntegers {
    fn new<T: Number>(range: BinRange<T>, bins: usize) -> Self {
        let [low, high] = [range.low, range.high].map(|end| end.to_i128().unwrap_or(0));
        let width = high - low + i128::from(range.is_inclusive);
        if width <= 0 {
            return Self::default();
        }
        let density = bins as f64 / width as f64 * (1.0 - 4.0 * f64::EPSILON);
        Self { low: low as u64, last_offset: (width - 1) as u64, density }
    }
}

#[device]
impl EvenIntegers {
    /// `offset * bins / width`, rounded down exactly.
    #[inline]
    fn bin(self, value: u64, bins: usize) -> usize {
        let offset = value - self.low;
        // This is the bin or the one before it, and the products decide which.
        let estimate = (offset as f64 * self.density) as u64;
        let (own_low, own_high) = offset.carrying_mul(bins as u64, 0);
        let (edge_low, edge_high) = self.last_offset.carrying_mul(estimate + 1, estimate + 1);
        let is_past_edge = own_high > edge_high || (own_high == edge_high && own_low >= edge_low);
        let is_inside = offset <= self.last_offset && self.density > 0.0;
        if is_inside { estimate as usize + is_past_edge as usize } else { bins }
    }
}
