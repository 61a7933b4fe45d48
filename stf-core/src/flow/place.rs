//! Where work runs.

use std::fmt;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Cpu,
    Cuda,
}

/// One device, or several of one kind; see [`Flow::device`](crate::Flow::device) and
/// [`Flow::all_devices`](crate::Flow::all_devices). It prints as `cpu0` or `cuda0-3`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub(super) kind: Kind,
    /// Counted among the devices of that kind.
    pub(super) first: usize,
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
        self.kind == Kind::Cuda
    }

    pub(super) fn new(kind: Kind, devices: Range<usize>) -> Self {
        Self { kind, first: devices.start, count: devices.len() }
    }

    pub(super) fn of_gpu(gpu: usize) -> Self {
        Self::new(Kind::Cuda, gpu..gpu + 1)
    }

    pub(super) fn range(&self) -> Range<usize> {
        self.first..self.first + self.count
    }

    /// If it is one GPU.
    pub(super) fn gpu(&self) -> Option<usize> {
        (self.is_gpu() && self.devices() == 1).then_some(self.first)
    }

    pub(super) fn contains(&self, other: &Self) -> bool {
        self.kind == other.kind
            && self.first <= other.first
            && other.range().end <= self.range().end
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_gpu() { "cuda" } else { "cpu" }, self.first)?;
        if self.devices() > 1 { write!(f, "-{}", self.range().end - 1) } else { Ok(()) }
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Place({self})")
    }
}
