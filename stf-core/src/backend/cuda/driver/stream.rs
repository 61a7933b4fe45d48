//! The driver's objects, with checked calls. Each call makes its GPU's context current and then
//! restores the thread's own.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::Mutex;
use std::time::Duration;
use std::{fmt, ptr};

use super::cooperation::launch_lock;
use super::gpu::Gpu;
use super::installation::driver;
use super::module::Function;
use super::sys;
use super::sys::Driver;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::Spin;

/// A wait for a GPU polls for this long before it sleeps, since waking up can take 0.2 ms too.
const BRIEF_POLLING: Duration = Duration::from_micros(200);

/// One thread at a time polls for this long instead, so that waking up adds at most 1% to its wait.
const LONG_POLLING: Duration = Duration::from_millis(20);

/// Calls a function of the driver, and names it in the error.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        $crate::backend::cuda::driver::check(
            stringify!($function),
            $crate::backend::cuda::driver::driver().$function($($argument),*),
        )
    };
}
pub(crate) use call;

pub(crate) fn check(function: &str, status: c_int) -> Result<()> {
    let kind = match status {
        sys::CUDA_SUCCESS => return Ok(()),
        sys::CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::Resources,
        _ => ErrorKind::Device,
    };
    let look_up = |get: unsafe fn(&Driver, c_int, *mut *const c_char) -> c_int| {
        let mut text = ptr::null();
        // SAFETY: a call that succeeds writes a pointer to a static string.
        unsafe {
            (get(driver(), status, &mut text) == sys::CUDA_SUCCESS).then(|| CStr::from_ptr(text))
        }
    };
    let text = look_up(Driver::cuGetErrorString).unwrap_or(c"no description").to_string_lossy();
    let name =
        look_up(Driver::cuGetErrorName).map_or(status.to_string().into(), CStr::to_string_lossy);
    Err(Error::new(kind, format!("the CUDA driver failed in {function}: {text} ({name})")))
}

/// The value that `call` writes.
///
/// # Safety
///
/// It has done so if it succeeds.
pub(crate) unsafe fn output<T>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    call(value.as_mut_ptr())?;
    // SAFETY: the caller's contract.
    Ok(unsafe { value.assume_init() })
}

/// Something that the driver made.
#[derive(Clone, Copy)]
pub(crate) struct Raw<T>(pub T);

// SAFETY: the driver's objects may be used from any thread.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Raw<T> {}

pub(crate) struct Event {
    gpu: &'static Gpu,
    raw: Raw<sys::CUevent>,
}

impl Event {
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        // Without the second flag, a thread that waits for the event keeps a core busy.
        Self::with_flags(gpu, sys::CU_EVENT_DISABLE_TIMING | sys::CU_EVENT_BLOCKING_SYNC)
    }

    pub fn timed(gpu: &'static Gpu) -> Result<Self> {
        Self::with_flags(gpu, 0)
    }

    /// Both are timed and complete, and of one GPU. It is negative if `other` came later. The driver
    /// gives only 24 bits, so events that are a minute apart are known to 4 microseconds.
    pub fn seconds_since(&self, other: &Self) -> Result<f64> {
        // SAFETY: both are alive, and the call writes the time.
        let milliseconds = self.gpu.run(|| unsafe {
            output(|time| call!(cuEventElapsedTime(time, other.raw.0, self.raw.0)))
        })?;
        Ok(f64::from(milliseconds) / 1e3)
    }

    fn with_flags(gpu: &'static Gpu, flags: u32) -> Result<Self> {
        // SAFETY: the call writes the event.
        let raw = gpu.run(|| unsafe { output(|event| call!(cuEventCreate(event, flags))) })?;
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

/// The shape of one launch.
#[derive(Clone, Copy)]
pub(crate) struct Dimensions {
    pub grid: [u32; 3],
    pub block: [u32; 2],
    pub shared_bytes: u32,
    pub is_cooperative: bool,
}

impl Dimensions {
    pub fn one_block(threads: usize) -> Self {
        Self { grid: [1, 1, 1], block: [threads as u32, 1], shared_bytes: 0, is_cooperative: false }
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
        let raw = gpu.run(|| unsafe { output(|stream| call!(cuStreamCreate(stream, flags))) })?;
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

    pub fn allocate(&self, bytes: usize) -> Result<u64> {
        let (pool, stream) = (self.gpu.pool.0, self.raw.0);
        // SAFETY: the call writes the address.
        self.gpu
            .run(|| unsafe { output(|at| call!(cuMemAllocFromPoolAsync(at, bytes, pool, stream))) })
    }

    /// # Safety
    ///
    /// `address` came from `allocate`, and the stream follows every use of it.
    pub unsafe fn free(&self, address: u64) -> Result<()> {
        // SAFETY: the caller's contract.
        self.gpu.run(|| unsafe { call!(cuMemFreeAsync(address, self.raw.0)) })
    }

    /// # Safety
    ///
    /// `arguments` are what `function` takes, and the memory that they point to is the kernel's
    /// when the stream gets there.
    pub unsafe fn launch(
        &self,
        function: Function,
        shape: Dimensions,
        arguments: &[u64],
    ) -> Result<()> {
        let Dimensions {
            grid: [columns, rows, planes], block: [x, y], shared_bytes: shared, ..
        } = shape;
        let mut parameters = [arguments.as_ptr().cast_mut().cast()];
        let (kernel, stream, parameters) = (function.raw.0, self.raw.0, parameters.as_mut_ptr());
        // SAFETY: the caller's contract. The driver copies the arguments before it returns.
        self.gpu.run(|| unsafe {
            if shape.is_cooperative {
                call!(cuLaunchCooperativeKernel(
                    kernel, columns, rows, planes, x, y, 1, shared, stream, parameters
                ))
            } else {
                let extra = ptr::null_mut();
                call!(cuLaunchKernel(
                    kernel, columns, rows, planes, x, y, 1, shared, stream, parameters, extra
                ))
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

/// Host memory that every GPU reaches, at the same address.
pub(crate) struct Pinned {
    gpu: &'static Gpu,
    start: Raw<*mut u8>,
    /// The memory, if the GPU is a described one.
    _plain: Vec<u64>,
}

impl Pinned {
    pub fn zeroed(gpu: &'static Gpu, bytes: usize) -> Result<Self> {
        // SAFETY: that many bytes were just allocated.
        Self::unwritten(gpu, bytes)
            .inspect(|memory| unsafe { memory.start().write_bytes(0, bytes) })
    }

    pub fn unwritten(gpu: &'static Gpu, bytes: usize) -> Result<Self> {
        if gpu.model.is_some() {
            let mut plain = vec![0_u64; bytes.div_ceil(8)];
            return Ok(Self { gpu, start: Raw(plain.as_mut_ptr().cast()), _plain: plain });
        }
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        let _launches = launch_lock();
        // SAFETY: the call writes the address.
        let start = gpu
            .run(|| unsafe { output(|at| call!(cuMemHostAlloc(at, bytes, flags))) })?
            .cast::<u8>();
        Ok(Self { gpu, start: Raw(start), _plain: Vec::new() })
    }

    pub fn start(&self) -> *mut u8 {
        self.start.0
    }

    /// Merely dropping it leaves it allocated.
    ///
    /// # Safety
    ///
    /// No GPU uses it any more, and it is not used again.
    pub unsafe fn free(&self) {
        let _launches = launch_lock();
        // SAFETY: the caller's contract.
        _ = self.gpu.run(|| unsafe { call!(cuMemFreeHost(self.start.0.cast())) });
    }
}
