//! cuBLAS and cuSOLVER, as far as it takes to keep a handle for each stream.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use libloading::Library;

use crate::backend::cuda::driver::{Raw, Stream};
use crate::backend::cuda::gpu::{Gpu, between_launches};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::sync::Mutex;

type Handle = *mut c_void;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Vendor {
    Cublas,
    Cusolver,
}

struct Api {
    create: unsafe extern "C" fn(*mut Handle) -> c_int,
    set_stream: unsafe extern "C" fn(Handle, *mut c_void) -> c_int,
    destroy: unsafe extern "C" fn(Handle) -> c_int,
    _library: Library,
}

impl Vendor {
    /// Of the product and its file, and then of the three functions.
    fn names(self) -> [&'static str; 5] {
        match self {
            Self::Cublas => {
                ["cuBLAS", "cublas", "cublasCreate_v2", "cublasSetStream_v2", "cublasDestroy_v2"]
            }
            Self::Cusolver => [
                "cuSOLVER",
                "cusolver",
                "cusolverDnCreate",
                "cusolverDnSetStream",
                "cusolverDnDestroy",
            ],
        }
    }

    /// It looks where cudarc does, so that calls through that crate reach the same library.
    fn load(self) -> Option<Api> {
        let [_, file, create, set_stream, destroy] = self.names();
        // SAFETY: this runs the library's initialisers, and those are the functions' types.
        unsafe {
            let mut files = cudarc::get_lib_name_candidates(file).into_iter();
            let library = files.find_map(|file| Library::new(file).ok())?;
            Some(Api {
                create: *library.get(create).ok()?,
                set_stream: *library.get(set_stream).ok()?,
                destroy: *library.get(destroy).ok()?,
                _library: library,
            })
        }
    }

    fn api(self) -> Result<&'static Api> {
        static LOADED: [OnceLock<Option<Api>>; 2] = [const { OnceLock::new() }; 2];
        LOADED[self as usize].get_or_init(|| self.load()).as_ref().ok_or_else(|| {
            let [product, file, ..] = self.names();
            let message = format!(
                "{product} (lib{file}) was not found: install the CUDA toolkit or the Python package \
                 nvidia-{file}, and add its `lib` folder to LD_LIBRARY_PATH"
            );
            Error::new(ErrorKind::Device, message)
        })
    }
}

/// By lane.
#[derive(Default)]
pub(in crate::backend::cuda) struct Handles(Mutex<BTreeMap<(Vendor, usize), Made>>);

type Made = (&'static Gpu, Raw<Handle>);

impl Handles {
    /// The stream's context is current.
    pub(super) fn get(&self, vendor: Vendor, lane: usize, stream: &Stream) -> Result<Handle> {
        let mut all = self.0.lock();
        if let Some((_, handle)) = all.get(&(vendor, lane)) {
            return Ok(handle.0);
        }
        let (api, mut handle) = (vendor.api()?, ptr::null_mut());
        let [product, _, create, set_stream, _] = vendor.names();
        let _quiet = between_launches();
        // SAFETY: the first call writes the handle, and the stream outlives that.
        unsafe {
            let status = (api.create)(&mut handle);
            if status != 0 {
                bail!(Device, "{product} failed in {create} with status {status}");
            }
            let status = (api.set_stream)(handle, stream.raw.0.cast());
            if status != 0 {
                (api.destroy)(handle);
                bail!(Device, "{product} failed in {set_stream} with status {status}");
            }
        }
        all.insert((vendor, lane), (stream.gpu, Raw(handle)));
        Ok(handle)
    }

    /// # Safety
    ///
    /// All streams are idle, and no more tasks come.
    pub unsafe fn destroy(&self) {
        for ((vendor, _), (gpu, handle)) in std::mem::take(&mut *self.0.lock()) {
            let _quiet = between_launches();
            // SAFETY: the caller's contract.
            _ = gpu.run(|| Ok(unsafe { (vendor.api()?.destroy)(handle.0) }));
        }
    }
}
