//! cuBLAS and cuSOLVER, as far as it takes to keep a handle for each stream.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::OnceLock;

use libloading::Library;

use super::installation::{library_paths, python_trouble};
use super::{Gpu, Raw, Stream, driver_version, launch_lock};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::Mutex;

type Handle = *mut c_void;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Vendor {
    Cublas,
    Cusolver,
}

/// What differs between the two libraries.
struct Facts {
    product: &'static str,
    file: &'static str,
    /// How far the major version in the file's name is behind CUDA's.
    version_lag: c_int,
    create: &'static str,
    set_stream: &'static str,
    destroy: &'static str,
}

const FACTS: [Facts; 2] = [
    Facts {
        product: "cuBLAS",
        file: "cublas",
        version_lag: 0,
        create: "cublasCreate_v2",
        set_stream: "cublasSetStream_v2",
        destroy: "cublasDestroy_v2",
    },
    Facts {
        product: "cuSOLVER",
        file: "cusolver",
        version_lag: 1,
        create: "cusolverDnCreate",
        set_stream: "cusolverDnSetStream",
        destroy: "cusolverDnDestroy",
    },
];

struct Api {
    create: unsafe extern "C" fn(*mut Handle) -> c_int,
    set_stream: unsafe extern "C" fn(Handle, *mut c_void) -> c_int,
    destroy: unsafe extern "C" fn(Handle) -> c_int,
    path: PathBuf,
    _library: Library,
}

impl Vendor {
    fn facts(self) -> &'static Facts {
        &FACTS[self as usize]
    }

    pub fn product(self) -> &'static str {
        self.facts().product
    }

    /// Loads the library, and tells where it was found.
    pub fn path(self) -> Result<&'static Path> {
        Ok(&self.api()?.path)
    }

    /// The program's own calls must reach the library that made the handle. So the name with no
    /// version comes first, as it does for a linker and for cudarc. A library from a toolkit or a
    /// wheel is found by its name once it is loaded.
    fn load(self, majors: impl Iterator<Item = c_int>) -> Option<Api> {
        let &Facts { file, version_lag, create, set_stream, destroy, .. } = self.facts();
        let versioned = majors.map(|major| match cfg!(windows) {
            true => format!("{file}64_{}.dll", major - version_lag),
            false => format!("lib{file}.so.{}", major - version_lag),
        });
        let names = [format!("lib{file}.so")].into_iter().chain(versioned).collect();
        // SAFETY: this runs the library's initialisers, and those are the functions' types.
        library_paths(names, file).find_map(|path| unsafe {
            let library = Library::new(&path).ok()?;
            Some(Api {
                create: *library.get(create).ok()?,
                set_stream: *library.get(set_stream).ok()?,
                destroy: *library.get(destroy).ok()?,
                path,
                _library: library,
            })
        })
    }

    fn api(self) -> Result<&'static Api> {
        static LOADED: [OnceLock<Option<Api>>; 2] = [const { OnceLock::new() }; 2];
        let driver = driver_version()?;
        let loaded = LOADED[self as usize].get_or_init(|| self.load(driver.usable_majors()));
        loaded.as_ref().ok_or_else(|| {
            let Facts { product, file, .. } = self.facts();
            let suffix = if driver.major == 12 { "-cu12" } else { "" };
            let message = format!(
                "{product} (lib{file}) was not found: install the CUDA toolkit, or run `pip install \
                 nvidia-{file}{suffix}`{}", python_trouble()
            );
            Error::new(ErrorKind::Device, message)
        })
    }

    /// A full GPU gives one of several statuses, so the free memory has to tell whether that is why.
    fn check(self, gpu: &Gpu, function: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let (kind, advice) = if gpu.memory()?.0 < gpu.headroom() {
            (ErrorKind::Resources, "the GPU's memory is full".to_owned())
        } else {
            let path = self.path()?.display();
            let major = driver_version()?.major;
            (ErrorKind::Device, format!("check that {path} is for CUDA {major} or earlier"))
        };
        let product = self.product();
        let message = format!("{product} failed in {function} with status {status}: {advice}");
        Err(Error::new(kind, message))
    }
}

/// The handles that a flow has made, by library and stream.
#[derive(Default)]
pub(crate) struct VendorHandles(Mutex<BTreeMap<(Vendor, usize), OnGpu>>);

type OnGpu = (&'static Gpu, Raw<Handle>);

impl VendorHandles {
    /// The handle for the flow's stream number `id`, whose context is current.
    pub(crate) fn get(&self, vendor: Vendor, id: usize, stream: &Stream) -> Result<Handle> {
        let mut all = self.0.lock();
        if let Some((_, handle)) = all.get(&(vendor, id)) {
            return Ok(handle.0);
        }
        let (api, mut handle) = (vendor.api()?, ptr::null_mut());
        let Facts { create, set_stream, .. } = vendor.facts();
        let _launches = launch_lock();
        // SAFETY: the first call writes the handle, and the stream outlives that.
        unsafe {
            vendor.check(stream.gpu, create, (api.create)(&mut handle))?;
            let attached =
                vendor.check(stream.gpu, set_stream, (api.set_stream)(handle, stream.raw.0));
            attached.inspect_err(|_| _ = (api.destroy)(handle))?;
        }
        all.insert((vendor, id), (stream.gpu, Raw(handle)));
        Ok(handle)
    }

    /// # Safety
    ///
    /// All streams are idle, and no more tasks come.
    pub unsafe fn destroy(&self) {
        for ((vendor, _), (gpu, handle)) in std::mem::take(&mut *self.0.lock()) {
            let _launches = launch_lock();
            // SAFETY: the caller's contract.
            _ = gpu.run(|| Ok(unsafe { (vendor.api()?.destroy)(handle.0) }));
        }
    }
}
