//! The driver's modules and functions.

use std::ffi::{CString, c_int};

use super::{Gpu, Raw, call, get, launch_lock, sys};
use crate::error::Result;

/// Compiled code on a GPU.
pub(crate) struct Module {
    gpu: &'static Gpu,
    raw: Raw<sys::CUmodule>,
}

#[derive(Clone, Copy)]
pub(crate) struct Function {
    gpu: &'static Gpu,
    pub raw: Raw<sys::CUfunction>,
}

impl Module {
    /// Like `load`, for C++ that stf has generated.
    pub fn compile<R>(
        gpu: &'static Gpu,
        name: &str,
        source: impl FnOnce() -> String,
        get_functions: impl FnOnce(&Self) -> Result<R>,
    ) -> Result<R> {
        let image = gpu.compiler.map(|compiler| compiler.compile(name, &source())).transpose()?;
        // SAFETY: the compiler made it, and the cache has checked its copy.
        unsafe { Self::load(gpu, &image.unwrap_or_default(), get_functions) }
    }

    /// The module stays loaded for good, unless `get_functions` fails.
    ///
    /// # Safety
    ///
    /// `image` is what the compiler made, or text that ends in NUL.
    pub unsafe fn load<R>(
        gpu: &'static Gpu,
        image: &[u8],
        get_functions: impl FnOnce(&Self) -> Result<R>,
    ) -> Result<R> {
        let image = image.as_ptr().cast();
        let _launches = launch_lock();
        // SAFETY: the caller's contract, and the call writes the module.
        let raw = gpu.run(|| unsafe { get!(cuModuleLoadData(image)) })?;
        get_functions(&Self { gpu, raw: Raw(raw) }).inspect_err(|_| {
            // SAFETY: none of its functions has been handed out.
            _ = gpu.run(|| unsafe { call!(cuModuleUnload(raw)) });
        })
    }

    /// Also loads the code and makes the stacks large enough. The driver would put that off until the
    /// first launch, and then wait for running kernels.
    pub fn function(&self, name: &str) -> Result<Function> {
        let gpu = self.gpu;
        let name = CString::new(name).unwrap_or_default();
        // SAFETY: the module is loaded, and each `get!` writes its result.
        let raw = gpu.run(|| unsafe {
            let raw = get!(cuModuleGetFunction(self.raw.0, name.as_ptr()))?;
            let stack = sys::CU_LIMIT_STACK_SIZE;
            let local = sys::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES;
            let needed = get!(cuFuncGetAttribute(local, raw))? as usize;
            if needed > get!(cuCtxGetLimit(stack))? {
                call!(cuCtxSetLimit(stack, needed))?;
            }
            Ok(raw)
        })?;
        Ok(Function { gpu, raw: Raw(raw) })
    }
}

impl Function {
    /// Lifts the default limit of 48 KiB.
    pub fn allow_shared_memory(self, bytes: usize) -> Result<()> {
        let attribute = sys::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let bytes = bytes as c_int;
        // SAFETY: the function is loaded.
        self.gpu.run(|| unsafe { call!(cuFuncSetAttribute(self.raw.0, attribute, bytes)) })
    }

    /// How many such blocks the GPU holds at once.
    pub fn resident_blocks(self, threads: usize, shared_bytes: usize) -> Result<usize> {
        if let Some(model) = self.gpu.description {
            return Ok(model.resident_blocks(threads, shared_bytes));
        }
        let (kernel, threads) = (self.raw.0, threads as c_int);
        // SAFETY: the call writes the count.
        let blocks = self.gpu.run(|| unsafe {
            get!(cuOccupancyMaxActiveBlocksPerMultiprocessor(kernel, threads, shared_bytes))
        })?;
        Ok(blocks as usize * self.gpu.multiprocessors)
    }
}
