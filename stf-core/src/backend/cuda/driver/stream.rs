//! Streams, events and launches.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{fmt, ptr};

use super::{Function, Gpu, Raw, call, check, driver, get, sys};
use crate::error::Result;
use crate::sync::Spin;

/// A wait for a GPU polls for this long before it sleeps, since waking up can take 0.2 ms too.
const BRIEF_POLLING: Duration = Duration::from_micros(200);

/// One thread at a time polls for this long instead, so that waking up adds at most 1% to its wait.
const LONG_POLLING: Duration = Duration::from_millis(20);

pub(crate) struct Event {
    pub gpu: &'static Gpu,
    raw: Raw<sys::CUevent>,
}

impl Event {
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        // Without the second flag, a thread that waits for the event keeps a core busy.
        Self::with_flags(gpu, sys::CU_EVENT_DISABLE_TIMING | sys::CU_EVENT_BLOCKING_SYNC)
    }

    /// Both events are timed and complete, and of one GPU. The result is negative if `other` came later.
    /// The driver gives only 24 bits, so events that are a minute apart are known to 4 microseconds.
    pub fn seconds_since(&self, other: &Self) -> Result<f64> {
        let (start, end) = (other.raw.0, self.raw.0);
        // SAFETY: both are alive, and the call writes the time.
        Ok(f64::from(self.gpu.run(|| unsafe { get!(cuEventElapsedTime(start, end)) })?) / 1e3)
    }

    fn with_flags(gpu: &'static Gpu, flags: u32) -> Result<Self> {
        // SAFETY: the call writes the event.
        let raw = gpu.run(|| unsafe { get!(cuEventCreate(flags)) })?;
        Ok(Self { gpu, raw: Raw(raw) })
    }

    pub fn synchronize(&self) -> Result<()> {
        static POLLER: Mutex<()> = Mutex::new(());
        match POLLER.try_lock() {
            Ok(_only_poller) => self.poll_and_sleep(LONG_POLLING),
            Err(_) => self.sleep(),
        }
    }

    /// Like `synchronize`, for a thread that must leave its core to others.
    pub fn sleep(&self) -> Result<()> {
        self.poll_and_sleep(BRIEF_POLLING)
    }

    fn poll_and_sleep(&self, polling: Duration) -> Result<()> {
        self.gpu.run(|| {
            let spin = Spin::start();
            while !self.query()? {
                if !spin.within(polling) {
                    // SAFETY: the event is alive.
                    return unsafe { call!(cuEventSynchronize(self.raw.0)) };
                }
            }
            Ok(())
        })
    }

    pub fn is_complete(&self) -> Result<bool> {
        self.gpu.run(|| self.query())
    }

    fn query(&self) -> Result<bool> {
        // SAFETY: the event is alive.
        match unsafe { driver().cuEventQuery(self.raw.0) } {
            sys::CUDA_ERROR_NOT_READY => Ok(false),
            status => check("cuEventQuery", status).map(|()| true),
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is not used again, and the driver keeps it for those that wait for it.
        _ = self.gpu.run(|| unsafe { call!(cuEventDestroy_v2(self.raw.0)) });
    }
}

pub(crate) struct Stream {
    pub gpu: &'static Gpu,
    pub raw: Raw<sys::CUstream>,
}

/// The grid and the blocks of one launch.
#[derive(Clone, Copy)]
pub(crate) struct Dimensions {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub is_cooperative: bool,
}

impl Dimensions {
    pub const ONE_WARP: Self = Self::one_block(32);

    pub const fn one_block(threads: usize) -> Self {
        Self { grid: [1; 3], block: [threads as u32, 1, 1], shared_bytes: 0, is_cooperative: false }
    }
}

impl fmt::Display for Dimensions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |sides: &[u32]| {
            let last = sides.iter().rposition(|&side| side != 1).unwrap_or(0);
            Vec::from_iter(sides[..=last].iter().map(u32::to_string)).join("x")
        };
        let kind = if self.is_cooperative { "cooperating " } else { "" };
        let plural = if self.grid == [1, 1, 1] { "" } else { "s" };
        write!(f, "{} {kind}block{plural} of {}", size(&self.grid), size(&self.block))?;
        match self.shared_bytes {
            0 => Ok(()),
            bytes => write!(f, " with {bytes} bytes shared"),
        }
    }
}

impl Stream {
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        let flags = sys::CU_STREAM_NON_BLOCKING;
        // SAFETY: the call writes the stream.
        let raw = gpu.run(|| unsafe { get!(cuStreamCreate(flags)) })?;
        Ok(Self { gpu, raw: Raw(raw) })
    }

    /// # Safety
    ///
    /// `raw` is a stream of the GPU's primary context, and outlives the result.
    pub unsafe fn foreign(gpu: &'static Gpu, raw: *mut c_void) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self { gpu, raw: Raw(raw) })
    }

    /// `event` is of the same GPU.
    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both are alive.
        self.gpu.run(|| unsafe { call!(cuEventRecord(event.raw.0, self.raw.0)) })
    }

    pub fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: both are alive.
        self.gpu.run(|| unsafe { call!(cuStreamWaitEvent(self.raw.0, event.raw.0, 0)) })
    }

    /// A new event at the end of the stream.
    pub fn end(&self) -> Result<Event> {
        Event::new(self.gpu).and_then(|event| self.record(&event).map(|()| event))
    }

    /// Like `end`, and the event takes the time.
    pub fn timed_end(&self) -> Result<Event> {
        Event::with_flags(self.gpu, 0).and_then(|event| self.record(&event).map(|()| event))
    }

    /// Blocks until the stream is idle, by way of `event`.
    pub fn synchronize(&self, event: &Event) -> Result<()> {
        self.record(event).and_then(|()| event.synchronize())
    }

    pub fn allocate(&self, bytes: usize) -> Result<u64> {
        if self.gpu.description.is_some() {
            // The null driver's addresses are never followed, so they only have to differ.
            static NEXT_ADDRESS: AtomicU64 = AtomicU64::new(1);
            return Ok(NEXT_ADDRESS.fetch_add(1, Ordering::Relaxed));
        }
        let (pool, stream) = (self.gpu.pool.0, self.raw.0);
        // SAFETY: the call writes the address.
        self.gpu.run(|| unsafe { get!(cuMemAllocFromPoolAsync(bytes, pool, stream)) })
    }

    /// # Safety
    ///
    /// `address` came from `allocate`, and the stream follows every use of it.
    pub unsafe fn free(&self, address: u64) -> Result<()> {
        // SAFETY: the caller's contract.
        self.gpu.run(|| unsafe { call!(cuMemFreeAsync(address, self.raw.0)) })
    }

    /// Launches a kernel of stf's own, whose one parameter is a struct of those `words`.
    ///
    /// # Safety
    ///
    /// As for `launch_with`.
    pub unsafe fn launch(&self, kernel: Function, shape: Dimensions, words: &[u64]) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.launch_with(kernel, shape, &mut [words.as_ptr().cast_mut().cast()]) }
    }

    /// # Safety
    ///
    /// `parameters` point to the values that `kernel` takes, and the memory that those name is the
    /// kernel's when the stream gets there.
    pub unsafe fn launch_with(
        &self,
        kernel: Function,
        shape: Dimensions,
        parameters: &mut [*mut c_void],
    ) -> Result<()> {
        let Dimensions { grid: [gx, gy, gz], block: [x, y, z], shared_bytes: shared, .. } = shape;
        let (kernel, stream, all) = (kernel.raw.0, self.raw.0, parameters.as_mut_ptr());
        // SAFETY: the caller's contract. The driver copies the values before it returns.
        self.gpu.run(|| unsafe {
            if shape.is_cooperative {
                call!(cuLaunchCooperativeKernel(kernel, gx, gy, gz, x, y, z, shared, stream, all))
            } else {
                let extra = ptr::null_mut();
                call!(cuLaunchKernel(kernel, gx, gy, gz, x, y, z, shared, stream, all, extra))
            }
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is not used again, and the driver lets its work finish.
        _ = self.gpu.run(|| unsafe { call!(cuStreamDestroy_v2(self.raw.0)) });
    }
}
