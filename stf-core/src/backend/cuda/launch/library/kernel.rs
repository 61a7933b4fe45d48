//! Kernels in the user's own CUDA C++ or PTX.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::{Arc, LazyLock};

use crate::backend::cuda::driver::{Dimensions, Function, Gpu, Memo, Module, Stream};
use crate::data::{Element, GpuView, GpuViewMut};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::Mutex;

/// A block may have more shared memory only if its kernel asks for that.
const USUAL_SHARED_BYTES: u32 = 48 << 10;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Source {
    name: String,
    text: String,
    is_ptx: bool,
}

/// A kernel of your own in CUDA C++ or PTX, for [`Cuda::launch`](super::Cuda::launch).
///
/// Creating one needs no GPU, and clones are cheap.
#[derive(Clone)]
pub struct CudaKernel {
    source: Arc<Source>,
    /// By the identity of each GPU.
    loaded: Arc<Memo<usize, Function>>,
}

impl CudaKernel {
    /// Names an `extern "C" __global__` function in `source`, which is CUDA C++17 that includes no
    /// header.
    pub fn from_source(name: impl Into<String>, source: impl Into<String>) -> Self {
        Self::new(Source { name: name.into(), text: source.into(), is_ptx: false })
    }

    /// Names an entry in `ptx`, whose version must be no newer than the driver's.
    pub fn from_ptx(name: impl Into<String>, ptx: impl Into<String>) -> Self {
        Self::new(Source { name: name.into(), text: ptx.into(), is_ptx: true })
    }

    fn new(source: Source) -> Self {
        Self { source: Arc::new(source), loaded: Arc::new(Memo::new()) }
    }

    fn function(&self, gpu: &'static Gpu) -> Result<Function> {
        type Known = HashMap<(Arc<Source>, usize), Function>;
        // Modules are never unloaded, so equal kernels share one.
        static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);
        self.loaded.get(gpu.identity(), || {
            let key = (Arc::clone(&self.source), gpu.identity());
            let known = KNOWN.lock().get(&key).copied();
            let function = known.map_or_else(|| self.source.load(gpu), Ok)?;
            Ok(*KNOWN.lock().entry(key).or_insert(function))
        })
    }

    /// # Safety
    ///
    /// As for `Cuda::launch`.
    pub(super) unsafe fn launch(
        &self,
        stream: &Stream,
        CudaLaunch { grid, block, shared_bytes }: CudaLaunch,
        arguments: &[&dyn CudaArg],
    ) -> Result<()> {
        let name = &self.source.name;
        let launch = || {
            let function = self.function(stream.gpu)?;
            if shared_bytes > USUAL_SHARED_BYTES {
                function.allow_shared_memory(shared_bytes as usize)?;
            }
            if grid.contains(&0) {
                return Ok(());
            }
            let mut pointers: Vec<_> = arguments.iter().map(|it| it.pointer().cast_mut()).collect();
            let dimensions = Dimensions { grid, block, shared_bytes, is_cooperative: false };
            // SAFETY: the caller's contract.
            unsafe { stream.launch_with(function, dimensions, &mut pointers) }
        };
        launch()
            .map_err(|it| Error::new(it.kind(), format!("cannot launch the kernel {name:?}: {it}")))
    }
}

impl Source {
    fn load(&self, gpu: &'static Gpu) -> Result<Function> {
        let Ok(text) = CString::new(&*self.text) else {
            return Err(Error::new(ErrorKind::Usage, "its text holds a NUL character"));
        };
        let image = match gpu.compiler.filter(|_| !self.is_ptx) {
            Some(compiler) => compiler.compile_users(&self.text)?,
            None => text.into_bytes_with_nul(),
        };
        // SAFETY: the compiler made it, or it is text that ends in NUL.
        unsafe { Module::load(gpu, &image, |module| module.function(&self.name)) }
    }
}

impl std::fmt::Debug for CudaKernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("CudaKernel").field(&self.source.name).finish()
    }
}

/// The grid, the block and the shared memory with which a [`CudaKernel`] is launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct CudaLaunch {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
}

impl CudaLaunch {
    /// Gives the number of blocks, and of threads in each block, along x, y and z. With no blocks,
    /// nothing is launched.
    pub fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        Self { grid, block, shared_bytes: 0 }
    }

    /// The dynamic shared memory of each block.
    pub fn shared_memory(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }
}

/// An argument of a [`CudaKernel`]: an [`Element`] by value, or a view or a pointer as a pointer.
///
/// Only stf implements this trait: its supertrait `Parameter` is internal.
pub trait CudaArg: sealed::Parameter {}

mod sealed {
    pub trait Parameter {
        /// To the bytes that the kernel gets.
        fn pointer(&self) -> *const std::ffi::c_void;
    }
}
use sealed::Parameter;

macro_rules! arguments {
    ($([$($generics:tt)*] $argument:ty, |$this:ident| $bytes:expr;)*) => {$(
        impl<$($generics)*> CudaArg for $argument {}

        impl<$($generics)*> Parameter for $argument {
            fn pointer(&self) -> *const c_void {
                let $this = self;
                ptr::from_ref($bytes).cast()
            }
        }
    )*};
}
arguments! {
    [T: Element] T, |value| value;
    [T] *const T, |pointer| pointer;
    [T] *mut T, |pointer| pointer;
    [T, const N: usize] GpuView<'_, T, N>, |view| &view.address;
    [T, const N: usize] GpuViewMut<'_, T, N>, |view| &view.address;
}
