//! The driver's objects, with checked calls. Each call makes its GPU's context current and then
//! restores the thread's own.

use std::ffi::{CString, c_int, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::time::Duration;
use std::{fmt, ptr};

use cudarc::driver::DriverError;
use cudarc::driver::sys::{self, CUresult};

use super::gpu::{Gpu, between_launches};
use crate::error::{Error, ErrorKind, Result};

/// Calls a function of the driver, and names it in the error.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        $crate::backend::cuda::driver::check(
            stringify!($function),
            cudarc::driver::sys::$function($($argument),*),
        )
    };
}
pub(super) use call;

pub(super) fn check(function: &str, result: CUresult) -> Result<()> {
    let kind = match result {
        CUresult::CUDA_SUCCESS => return Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::Resources,
        _ => ErrorKind::Device,
    };
    let error = DriverError(result);
    let text = error.error_string().map_or("no description".into(), |text| text.to_string_lossy());
    Err(Error::new(kind, format!("the CUDA driver failed in {function}: {text} ({result:?})")))
}

/// The value that `call` writes.
///
/// # Safety
///
/// It has done so if it succeeds.
pub(super) unsafe fn output<T>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    call(value.as_mut_ptr())?;
    // SAFETY: the caller's contract.
    Ok(unsafe { value.assume_init() })
}

/// Something that the driver made.
#[derive(Clone, Copy)]
pub(super) struct Raw<T>(pub T);

// SAFETY: the driver's objects may be used from any thread.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Raw<T> {}

pub(super) struct Event {
    gpu: &'static Gpu,
    raw: Raw<sys::CUevent>,
}

impl Event {
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        Self::with_flags(gpu, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)
    }

    pub fn timed(gpu: &'static Gpu) -> Result<Self> {
        Self::with_flags(gpu, 0)
    }

    /// Both are timed and complete, and of one GPU.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        type Elapsed = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> CUresult;
        // SAFETY: that is the function's type, and it writes the time.
        let milliseconds = self.gpu.run(|| unsafe {
            // cudarc has only the second version, which drivers before CUDA 12.8 lack.
            let elapsed = sys::culib().get::<Elapsed>("cuEventElapsedTime");
            let elapsed = elapsed.map_err(|it| Error::new(ErrorKind::Device, it.to_string()))?;
            output(|time| check("cuEventElapsedTime", elapsed(time, earlier.raw.0, self.raw.0)))
        })?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    fn with_flags(gpu: &'static Gpu, flags: u32) -> Result<Self> {
        // SAFETY: the call writes the event.
        let raw = gpu.run(|| unsafe { output(|event| call!(cuEventCreate(event, flags))) })?;
        Ok(Self { gpu, raw: Raw(raw) })
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is alive.
        self.gpu.run(|| unsafe { call!(cuEventSynchronize(self.raw.0)) })
    }

    pub fn is_complete(&self) -> Result<bool> {
        // SAFETY: the event is alive.
        self.gpu.run(|| match unsafe { sys::cuEventQuery(self.raw.0) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            result => check("cuEventQuery", result).map(|()| true),
        })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is not used again, and the driver keeps it for those that wait for it.
        _ = self.gpu.run(|| unsafe { call!(cuEventDestroy_v2(self.raw.0)) });
    }
}

pub(super) struct Stream {
    pub gpu: &'static Gpu,
    pub raw: Raw<sys::CUstream>,
}

/// The shape of one launch.
#[derive(Clone, Copy)]
pub(super) struct Dimensions {
    pub grid: [u32; 2],
    pub block: [u32; 2],
    pub shared_bytes: u32,
    pub is_cooperative: bool,
}

impl Dimensions {
    pub fn one_block(threads: usize) -> Self {
        Self { grid: [1, 1], block: [threads as u32, 1], shared_bytes: 0, is_cooperative: false }
    }
}

impl fmt::Display for Dimensions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |[x, y]: [u32; 2]| if y == 1 { x.to_string() } else { format!("{x}x{y}") };
        let kind = if self.is_cooperative { "cooperating " } else { "" };
        let plural = if self.grid == [1, 1] { "" } else { "s" };
        write!(f, "{} {kind}block{plural} of {}", size(self.grid), size(self.block))?;
        match self.shared_bytes {
            0 => Ok(()),
            bytes => write!(f, " with {bytes} bytes shared"),
        }
    }
}

impl Stream {
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the call writes the stream.
        let raw = gpu.run(|| unsafe { output(|stream| call!(cuStreamCreate(stream, flags))) })?;
        Ok(Self { gpu, raw: Raw(raw) })
    }

    /// # Safety
    ///
    /// `raw` is a stream of the GPU's primary context, and outlives the result.
    pub unsafe fn foreign(gpu: &'static Gpu, raw: *mut c_void) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self { gpu, raw: Raw(raw.cast()) })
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
        let Dimensions { grid: [columns, rows], block: [x, y], shared_bytes: shared, .. } = shape;
        let mut parameters = [arguments.as_ptr().cast_mut().cast()];
        let (kernel, stream, parameters) = (function.raw.0, self.raw.0, parameters.as_mut_ptr());
        // SAFETY: the caller's contract. The driver copies the arguments before it returns.
        self.gpu.run(|| unsafe {
            if shape.is_cooperative {
                call!(cuLaunchCooperativeKernel(
                    kernel, columns, rows, 1, x, y, 1, shared, stream, parameters
                ))
            } else {
                let extra = ptr::null_mut();
                call!(cuLaunchKernel(
                    kernel, columns, rows, 1, x, y, 1, shared, stream, parameters, extra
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

/// A loaded cubin. It is never unloaded.
pub(super) struct Module {
    gpu: &'static Gpu,
    raw: Raw<sys::CUmodule>,
}

#[derive(Clone, Copy)]
pub(super) struct Function {
    gpu: &'static Gpu,
    pub raw: Raw<sys::CUfunction>,
}

impl Module {
    pub fn compile(gpu: &'static Gpu, name: &str, source: impl FnOnce() -> String) -> Result<Self> {
        let cubin = match gpu.model {
            None => super::compiler::cubin(name, &source(), gpu.architecture)?,
            Some(_) => Vec::new(),
        };
        // SAFETY: the compiler made it, and the cache has checked its copy.
        unsafe { Self::load(gpu, &cubin) }
    }

    /// # Safety
    ///
    /// `image` is what the compiler made, or text that ends in NUL.
    pub unsafe fn load(gpu: &'static Gpu, image: &[u8]) -> Result<Self> {
        let (image, _quiet) = (image.as_ptr().cast(), between_launches());
        // SAFETY: the caller's contract, and the call writes the module.
        let raw = gpu.run(|| unsafe { output(|module| call!(cuModuleLoadData(module, image))) })?;
        Ok(Self { gpu, raw: Raw(raw) })
    }

    /// This loads the function too, where the driver would put that off until its first launch.
    pub fn function(&self, name: &str) -> Result<Function> {
        let (gpu, name) = (self.gpu, CString::new(name).unwrap_or_default());
        let _quiet = between_launches();
        // SAFETY: the call writes the function.
        let raw = gpu.run(|| unsafe {
            output(|it| call!(cuModuleGetFunction(it, self.raw.0, name.as_ptr())))
        })?;
        Ok(Function { gpu, raw: Raw(raw) })
    }
}

impl Function {
    /// Lifts the default limit of 48 KiB.
    pub fn allow_shared_memory(self, bytes: usize) -> Result<()> {
        let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let bytes = bytes as c_int;
        // SAFETY: the function is loaded.
        self.gpu.run(|| unsafe { call!(cuFuncSetAttribute(self.raw.0, attribute, bytes)) })
    }

    /// How many such blocks the GPU holds at once.
    pub fn resident_blocks(self, threads: usize, shared_bytes: usize) -> Result<usize> {
        if let Some(model) = self.gpu.model {
            return Ok(model.resident_blocks(threads, shared_bytes));
        }
        let (kernel, threads) = (self.raw.0, threads as c_int);
        // SAFETY: the call writes the count.
        let blocks = self.gpu.run(|| unsafe {
            output(|it| {
                call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    it,
                    kernel,
                    threads,
                    shared_bytes
                ))
            })
        })?;
        Ok(blocks as usize * self.gpu.multiprocessors)
    }
}

/// Host memory that every GPU reaches, at the same address.
pub(super) struct Pinned {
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
        let _quiet = between_launches();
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
        let _quiet = between_launches();
        // SAFETY: the caller's contract.
        _ = self.gpu.run(|| unsafe { call!(cuMemFreeHost(self.start.0.cast())) });
    }
}
