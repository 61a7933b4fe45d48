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

/// One device, or several of one kind; see [`Flow::device`](crate::Flow::device) and
/// [`Flow::all_devices`](crate::Flow::all_devices). It prints as `cpu0` or `cuda0-3`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub(crate) kind: &'static DeviceKind,
    /// Counted among the devices of that kind.
    pub(crate) first: usize,
    /// Not 0.
    count: usize,
}

impl Place {
    /// The number of devices.
    pub fn devices(&self) -> usize {
        self.count
    }

    /// Whether they are GPUs.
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
