//! What a GPU can do, for dry runs and for estimates.

use crate::error::{Result, bail};

/// A description of one kind of GPU, for a [`Machine`](crate::Machine).
///
/// Start from a preset, and change what differs. Bandwidths are in bytes per second. They and
/// `flops` serve only for estimates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct GpuModel {
    pub(crate) multiprocessors: usize,
    pub(crate) shared_bytes: usize,
    pub(crate) bytes: usize,
    pub(crate) flops: u64,
    pub(crate) bandwidth: u64,
    pub(crate) host_link: u64,
    pub(crate) peer_link: u64,
}

impl GpuModel {
    /// An H100 SXM with 80 GB and NVLink.
    pub const H100: Self = Self {
        multiprocessors: 132,
        shared_bytes: 227 << 10,
        bytes: 80 << 30,
        flops: 67_000_000_000_000,
        bandwidth: 3_350_000_000_000,
        host_link: 64_000_000_000,
        peer_link: 450_000_000_000,
    };

    /// An A100 SXM with 80 GB and NVLink.
    pub const A100: Self = Self {
        multiprocessors: 108,
        shared_bytes: 163 << 10,
        bytes: 80 << 30,
        flops: 19_500_000_000_000,
        bandwidth: 2_039_000_000_000,
        host_link: 32_000_000_000,
        peer_link: 300_000_000_000,
    };

    /// Sets the number of multiprocessors, each of which holds up to 2,048 threads.
    pub fn multiprocessors(self, multiprocessors: usize) -> Self {
        Self { multiprocessors, ..self }
    }

    /// The most bytes of shared memory that a block can have.
    pub fn shared_memory(self, bytes: usize) -> Self {
        Self { shared_bytes: bytes, ..self }
    }

    /// The bytes of device memory, and their bandwidth.
    pub fn memory(self, bytes: usize, bandwidth: u64) -> Self {
        Self { bytes, bandwidth, ..self }
    }

    /// Floating-point operations in a second. The presets have their peak for `f64` matrices.
    pub fn flops(self, flops: u64) -> Self {
        Self { flops, ..self }
    }

    /// The bandwidth to or from the host.
    pub fn host_link(self, bandwidth: u64) -> Self {
        Self { host_link: bandwidth, ..self }
    }

    /// Sets the bandwidth to another GPU. With 0, kernels cannot use another GPU's memory.
    pub fn peer_link(self, bandwidth: u64) -> Self {
        Self { peer_link: bandwidth, ..self }
    }

    pub(crate) fn check(self) -> Result<()> {
        if [self.multiprocessors as u64, self.flops, self.bandwidth, self.host_link].contains(&0) {
            bail!(Config, "a GPU's multiprocessors, flops, bandwidth and host link cannot be 0");
        }
        if self.multiprocessors.max(self.shared_bytes) > u32::MAX as usize {
            bail!(Config, "a GPU's multiprocessors and shared memory must be below 2^32");
        }
        Ok(())
    }
}
