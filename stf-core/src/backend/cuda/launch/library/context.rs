//! What a task's CUDA body is handed.

use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::{fmt, ptr};

use super::{CudaArg, CudaKernel, CudaLaunch};
use crate::backend::cuda::driver::{Stream, Vendor};
use crate::backend::cuda::launch::TaskData;
use crate::backend::cuda::memory::{Engine, EvictionGuard};
use crate::backend::cuda::streams::{StreamId, Timestamp, device_of};
use crate::data::{Access, Route};
use crate::error::Result;

/// The GPU on which a task's [`cuda`](crate::Task::cuda) body runs, with its stream and library
/// handles.
///
/// The GPU's primary context is current. The body puts its work on [`stream`](Self::stream), and
/// returns without waiting. The task ends when that work has finished. Nothing that the body gets
/// here may be used after the task has ended.
pub struct Cuda<'a> {
    engine: &'a Arc<Engine>,
    accesses: &'a [Access<'a>],
    guard: &'a EvictionGuard<'a>,
    id: StreamId,
    stream: ManuallyDrop<Stream>,
    workspaces: RefCell<Vec<u64>>,
}

impl<'a> Cuda<'a> {
    pub(super) fn new(
        TaskData { engine, accesses }: TaskData<'a>,
        guard: &'a EvictionGuard<'a>,
        id: StreamId,
        stream: &Stream,
    ) -> Self {
        // SAFETY: the engine keeps the stream.
        let stream = unsafe { Stream::foreign(stream.gpu, stream.raw.0) };
        Self { engine, accesses, guard, id, stream, workspaces: RefCell::default() }
    }

    /// The GPU's number in CUDA.
    pub fn ordinal(&self) -> usize {
        self.stream.gpu.ordinal
    }

    /// Returns the task's stream, as a `CUstream`, which is also a `cudaStream_t`.
    pub fn stream(&self) -> *mut c_void {
        self.stream.raw.0
    }

    /// Returns a `cublasHandle_t` that is set to the task's stream. Later tasks get the same
    /// handle, so restore any setting that you change.
    pub fn cublas(&self) -> Result<*mut c_void> {
        self.retry_evicting(|| self.engine.handles.get(Vendor::Cublas, self.id, &self.stream))
    }

    /// A `cusolverDnHandle_t`, like [`cublas`](Self::cublas).
    pub fn cusolver(&self) -> Result<*mut c_void> {
        self.retry_evicting(|| self.engine.handles.get(Vendor::Cusolver, self.id, &self.stream))
    }

    /// Device memory for this task, aligned to 256 bytes and not cleared. It counts towards the
    /// device's cap, and comes from a pool that keeps it for later tasks.
    pub fn workspace(&self, bytes: usize) -> Result<*mut c_void> {
        let allocate = || self.engine.allocate(self.id, bytes.max(1), &"a workspace");
        let (address, _) = self.engine.evicting(self.guard, self.accesses, allocate)?;
        self.workspaces.borrow_mut().push(address);
        Ok(ptr::with_exposed_provenance_mut(address as usize))
    }

    /// Puts a kernel of your own on the stream. The first launch on a GPU compiles and loads it.
    ///
    /// # Safety
    ///
    /// The `arguments` have the types of its parameters, and it uses only the memory that this task
    /// may, in the way that the task has declared.
    pub unsafe fn launch(
        &self,
        kernel: &CudaKernel,
        launch: CudaLaunch,
        arguments: &[&dyn CudaArg],
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        self.retry_evicting(|| unsafe { kernel.launch(&self.stream, launch, arguments) })
    }

    /// Evicts other data for as long as `attempt` finds the GPU's memory full.
    fn retry_evicting<R>(&self, attempt: impl Fn() -> Result<R>) -> Result<R> {
        let attempt = || self.engine.allocate_in_driver(device_of(self.id), &attempt);
        self.engine.evicting(self.guard, self.accesses, attempt)
    }

    /// # Safety
    ///
    /// The route lies inside what the task reads at `from` and writes at `to`.
    pub(crate) unsafe fn copy(&self, route: &Route, from: u64, to: u64) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.stream.copy_route(route, to, self.stream.gpu, from) }
    }

    pub(crate) fn timestamp(&self) -> Result<Timestamp> {
        Timestamp::at_end_of(&self.stream)
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        self.engine
    }
}

impl Drop for Cuda<'_> {
    fn drop(&mut self) {
        for address in self.workspaces.take() {
            let Ok(end) = self.engine.lock().map(|mut it| it.streams.sync_point(self.id)) else {
                return;
            };
            // SAFETY: only this task has had it.
            unsafe { self.engine.free(device_of(self.id), address, &mut [end]) };
        }
    }
}

impl fmt::Debug for Cuda<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cuda").field("ordinal", &self.ordinal()).finish_non_exhaustive()
    }
}
