//! The driver and NVRTC behind checked calls. Each call makes its GPU's context current, and then
//! restores the thread's own. For a dry run a null driver answers instead; see `null.rs`.

pub(super) mod cache;
mod compiler;
mod cooperation;
mod copies;
mod gpu;
mod graph;
mod installation;
mod module;
mod null;
mod peers;
mod service;
mod stream;
mod sys;
mod vendor;

use std::ffi::{CStr, c_char, c_int};
use std::hash::Hash;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::{Mutex, PoisonError};

pub(super) use self::compiler::Compiler;
pub(super) use self::cooperation::{end_group_on, extend_group_to, follow_last_group, launch_lock};
pub(crate) use self::copies::{Pinned, copies_needed};
pub(crate) use self::gpu::{Gpu, GraphLoops, gpu_uuids};
pub(super) use self::graph::{Cursor, ExecutableGraph, KernelNode, Launch};
use self::installation::driver;
pub(crate) use self::installation::{count_gpus, driver_release, driver_version};
pub(super) use self::module::{Function, Module};
pub(super) use self::peers::{Link, link};
pub(super) use self::service::{MOST_FAULTS, RECORD_BYTES, Relay, ServiceKernels};
pub(super) use self::stream::{Dimensions, Event, Stream};
use self::sys::Driver;
pub(super) use self::vendor::{Vendor, VendorHandles};
pub(super) use crate::backend::GpuModel;
use crate::error::{Error, ErrorKind, Result};
use crate::static_map::{StaticMap, static_map};

/// Calls a function of the driver, and names it in the error.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        $crate::backend::cuda::driver::check(
            stringify!($function),
            $crate::backend::cuda::driver::driver().$function($($argument),*),
        )
    };
}
use call;

/// Like `call!`, for a function that writes its result through its first parameter, which is left out.
macro_rules! get {
    ($function:ident($($argument:expr),*)) => {
        $crate::backend::cuda::driver::output(|it| call!($function(it $(, $argument)*)))
    };
}
use get;

fn check(function: &str, status: c_int) -> Result<()> {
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

/// Returns the value that `call` writes through its pointer.
///
/// # Safety
///
/// `call` has written the value if it succeeds.
unsafe fn output<T>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    call(value.as_mut_ptr())?;
    // SAFETY: the caller's contract.
    Ok(unsafe { value.assume_init() })
}

/// Values that are made once for each key. Making one blocks all other callers.
pub(crate) struct Memo<K, V>(Mutex<StaticMap<K, V>>);

impl<K: Eq + Hash, V: Copy> Memo<K, V> {
    pub const fn new() -> Self {
        Self(Mutex::new(static_map()))
    }

    pub fn get(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let value = known.get(&key).copied().map_or_else(make, Ok)?;
        Ok(*known.entry(key).or_insert(value))
    }
}

/// A handle of the driver's, which can be shared among threads.
#[derive(Clone, Copy, Default)]
pub(crate) struct Raw<T>(pub T);

// SAFETY: the driver's objects may be used from any thread.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Raw<T> {}
