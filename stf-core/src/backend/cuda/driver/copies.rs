//! Pinned host memory, and the driver's copies and fills.

use std::slice;
use std::sync::atomic::AtomicU64;

use super::{Gpu, Raw, Stream, call, get, launch_lock, sys};
use crate::data::{Route, Stride};
use crate::error::Result;

/// Host memory that every GPU reaches, at the same address. Dropping it leaves it allocated, since
/// a GPU may still be using it.
pub(crate) struct Pinned {
    gpu: &'static Gpu,
    start: Raw<*mut u8>,
    bytes: usize,
    /// The null driver's memory, which is not pinned.
    _plain: Vec<u64>,
}

impl Pinned {
    pub fn zeroed(gpu: &'static Gpu, bytes: usize) -> Result<Self> {
        // SAFETY: that many bytes were just allocated.
        Self::new(gpu, bytes).inspect(|memory| unsafe { memory.start().write_bytes(0, bytes) })
    }

    pub fn new(gpu: &'static Gpu, bytes: usize) -> Result<Self> {
        if gpu.description.is_some() {
            let mut plain = vec![0_u64; bytes.div_ceil(8)];
            return Ok(Self { gpu, start: Raw(plain.as_mut_ptr().cast()), bytes, _plain: plain });
        }
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        let _launches = launch_lock();
        // SAFETY: the call writes the address.
        let start = gpu.run(|| unsafe { get!(cuMemHostAlloc(bytes, flags)) })?;
        Ok(Self { gpu, start: Raw(start.cast()), bytes, _plain: Vec::new() })
    }

    pub fn start(&self) -> *mut u8 {
        self.start.0
    }

    /// The address at which kernels find the memory.
    pub fn address(&self) -> u64 {
        self.start.0.expose_provenance() as u64
    }

    /// The memory as words, which are atomic because a GPU may use them at any time.
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the memory is aligned, any bits are valid, and nothing uses it after `free`.
        unsafe { slice::from_raw_parts(self.start.0.cast(), self.bytes / 8) }
    }

    /// # Safety
    ///
    /// No GPU uses the memory any more, and the host does not use it again.
    pub unsafe fn free(&self) {
        let _launches = launch_lock();
        // SAFETY: the caller's contract.
        _ = self.gpu.run(|| unsafe { call!(cuMemFreeHost(self.start.0.cast())) });
    }
}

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
        let stream = self.raw.0;
        // SAFETY: the caller's contract.
        self.gpu.run(|| unsafe { call!(cuMemcpyPeerAsync(to, here, from, there, bytes, stream)) })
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
