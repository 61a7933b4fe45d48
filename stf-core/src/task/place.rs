//! Where work runs.

use std::fmt;
use std::ops::Range;

/// A kind of device. Each back end has one.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct DeviceKind {
    /// As in `STF_DEVICES`.
    pub name: &'static str,
    pub is_gpu: bool,
}

impl DeviceKind {
    pub const CPU: &Self = &Self { name: "cpu", is_gpu: false };
}

/// Where a task runs: one device, or several devices of one kind.
///
/// A *device* is a GPU, or a CPU device whose tasks run on the flow's workers. Get a place from
/// [`Flow::device`](crate::Flow::device), [`Flow::grid`](crate::Flow::grid) or
/// [`Flow::all_devices`](crate::Flow::all_devices), and give it to [`Work::on`](crate::Work::on).
/// The devices of a place share a kernel's points. A place prints as `cpu0` or `cuda0-3`.
///
/// ```
/// use stf_core::prelude::*;
///
/// #[kernel]
/// fn double(i: Point, x: ViewMut<u32>) {
///     x[i] *= 2;
/// }
///
/// let flow = Flow::builder().devices("cpu:4").build()?;
/// let place = flow.grid(2..4)?;
/// assert_eq!(place.to_string(), "cpu2-3");
///
/// let x = flow.data(vec![1, 2, 3, 4]);
/// flow.parallel_for(x.shape(), double(x.rw()).on(place))?;
/// assert_eq!(flow.take(x)?, [2, 4, 6, 8]);
/// # Ok::<(), stf_core::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub(crate) kind: &'static DeviceKind,
    /// Counted among the devices of that kind.
    pub(crate) first: usize,
    /// Not 0.
    count: usize,
}

impl Place {
    /// Returns the number of devices in the place.
    pub fn devices(&self) -> usize {
        self.count
    }

    /// Returns whether the place's devices are GPUs.
    pub fn is_gpu(&self) -> bool {
        self.kind.is_gpu
    }

    pub(crate) fn new(kind: &'static DeviceKind, devices: Range<usize>) -> Self {
        Self { kind, first: devices.start, count: devices.len() }
    }

    pub(crate) fn each_device(self) -> impl Iterator<Item = Self> {
        self.range().map(move |device| Self::new(self.kind, device..device + 1))
    }

    pub(crate) fn range(&self) -> Range<usize> {
        self.first..self.first + self.count
    }

    /// The GPU's number, if the place is one GPU.
    pub(crate) fn gpu(&self) -> Option<usize> {
        (self.is_gpu() && self.devices() == 1).then_some(self.first)
    }

    pub(crate) fn contains(&self, other: &Self) -> bool {
        self.kind == other.kind
            && self.first <= other.first
            && other.range().end <= self.range().end
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.kind.name, self.first)?;
        if self.devices() > 1 { write!(f, "-{}", self.range().end - 1) } else { Ok(()) }
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Place({self})")
    }
}
