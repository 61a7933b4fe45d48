//! The driver's copies and fills.

use super::gpu::Gpu;
use super::stream::{Stream, call};
use super::sys;
use crate::data::{Route, Stride};
use crate::error::Result;

impl Stream {
    /// # Safety
    ///
    /// The memory is allocated, and nothing else uses it, when the stream gets there.
    pub unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        self.gpu.run(|| unsafe { call!(cuMemsetD8Async(address, 0, bytes, self.raw.0)) })
    }

    /// # Safety
    ///
    /// As for `zero`, on both sides.
    pub unsafe fn upload(&self, to: u64, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        self.gpu.run(|| unsafe { call!(cuMemcpyHtoDAsync_v2(to, from.cast(), bytes, self.raw.0)) })
    }

    /// # Safety
    ///
    /// As for `zero`, on both sides.
    pub unsafe fn download(&self, to: *mut u8, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        self.gpu.run(|| unsafe { call!(cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, self.raw.0)) })
    }

    /// # Safety
    ///
    /// As for `zero`, on both sides. `from` is memory of `source`.
    pub unsafe fn copy(&self, to: u64, source: &Gpu, from: u64, bytes: usize) -> Result<()> {
        let (here, there) = (self.gpu.context.0, source.context.0);
        // SAFETY: the caller's contract.
        self.gpu
            .run(|| unsafe { call!(cuMemcpyPeerAsync(to, here, from, there, bytes, self.raw.0)) })
    }

    /// # Safety
    ///
    /// As for `copy`, for all that the route touches.
    pub unsafe fn copy_route(&self, route: &Route, to: u64, source: &Gpu, from: u64) -> Result<()> {
        let (outer, Stride { count, steps }) = route.peel(is_a_pitch);
        let side = |gpu: &Gpu, device, pitch| sys::CopySide {
            origin: [0; 4],
            memory_type: sys::CU_MEMORYTYPE_DEVICE,
            host: 0,
            device,
            array: 0,
            context: gpu.context.0,
            pitch,
            height: count,
        };
        outer.runs().map(|[a, b]| (from + a as u64, to + b as u64)).try_for_each(|(from, to)| {
            if count == 1 {
                // SAFETY: the caller's contract.
                return unsafe { self.copy(to, source, from, route.width) };
            }
            let copy = sys::CUDA_MEMCPY3D_PEER {
                source: side(source, from, steps[0]),
                destination: side(self.gpu, to, steps[1]),
                extents: [route.width, count, 1],
            };
            // SAFETY: the caller's contract.
            self.gpu.run(|| unsafe { call!(cuMemcpy3DPeerAsync(&copy, self.raw.0)) })
        })
    }
}

fn is_a_pitch(stride: &Stride) -> bool {
    stride.steps.iter().all(|&step| step <= i32::MAX as usize)
}

/// How many calls `copy_route` makes.
pub(crate) fn copies_needed(route: &Route) -> usize {
    route.peel(is_a_pitch).0.runs().len()
}
