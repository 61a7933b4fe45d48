//! NVRTC.

use std::ffi::{CStr, CString, c_int};
use std::ptr;
use std::sync::OnceLock;

use cudarc::nvrtc::sys::{self, nvrtcResult};

use super::cache;
use crate::error::{Result, bail};

/// Rust fuses no multiplication with an addition. The other defaults are IEEE's already.
const OPTIONS: [&str; 3] = ["--std=c++17", "--fmad=false", "--disable-warnings"];

fn check(function: &str, result: nvrtcResult) -> Result<()> {
    if result != nvrtcResult::NVRTC_SUCCESS {
        bail!(Device, "NVRTC failed in {function}: {result:?}");
    }
    Ok(())
}

/// Nothing else here may be called unless this has succeeded.
pub(super) fn version() -> Result<(c_int, c_int)> {
    static VERSION: OnceLock<Result<(c_int, c_int)>> = OnceLock::new();
    let find = || {
        // SAFETY: this runs the initialisers of the system's NVRTC, if there is one.
        if !unsafe { sys::is_culib_present() } {
            bail!(
                Device,
                "NVRTC (libnvrtc), which compiles kernels, was not found: install the CUDA \
                 toolkit or the Python package nvidia-cuda-nvrtc, and add its `lib` folder to \
                 LD_LIBRARY_PATH"
            );
        }
        let (mut major, mut minor) = (0, 0);
        // SAFETY: every NVRTC has this function.
        check("nvrtcVersion", unsafe { sys::nvrtcVersion(&mut major, &mut minor) })?;
        if (major, minor) < (12, 1) {
            bail!(
                Device,
                "NVRTC is of CUDA {major}.{minor}, and stf needs 12.1: install a newer toolkit"
            );
        }
        Ok((major, minor))
    };
    VERSION.get_or_init(find).clone()
}

/// The cubin, from the disk if it is there.
pub(super) fn cubin(name: &str, source: &str, architecture: usize) -> Result<Vec<u8>> {
    compile(name, source, &OPTIONS, architecture)
}

/// The same for a kernel of the user's, with CUDA's own defaults.
pub(super) fn users_cubin(source: &str, architecture: usize) -> Result<Vec<u8>> {
    compile("user", source, &OPTIONS[..1], architecture)
}

fn compile(name: &str, source: &str, options: &[&str], architecture: usize) -> Result<Vec<u8>> {
    let target = format!("--gpu-architecture=sm_{architecture}");
    let options = [options, &[&target]].concat();
    let (major, minor) = version()?;
    let key = format!("{}{major}, {minor}) {options:?}\n{source}", cache::KEY_PREFIX);
    cache::get_or_insert(&key, || Program::new(name, source)?.compile(&options))
}

struct Program(sys::nvrtcProgram);

/// Generated text holds no NUL.
fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

impl Program {
    fn new(name: &str, source: &str) -> Result<Self> {
        let (mut program, none) = (ptr::null_mut(), ptr::null());
        let (name, source) = (c_string(&format!("{name}.cu")), c_string(source));
        // SAFETY: the call copies the strings, and there are no headers.
        let created = unsafe {
            sys::nvrtcCreateProgram(&mut program, source.as_ptr(), name.as_ptr(), 0, none, none)
        };
        check("nvrtcCreateProgram", created).map(|()| Self(program))
    }

    fn compile(&self, options: &[&str]) -> Result<Vec<u8>> {
        let options: Vec<_> = options.iter().copied().map(c_string).collect();
        let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: the program and the options are alive.
        let result =
            unsafe { sys::nvrtcCompileProgram(self.0, pointers.len() as c_int, pointers.as_ptr()) };
        if result != nvrtcResult::NVRTC_SUCCESS {
            let log = self.read(
                "nvrtcGetProgramLog",
                sys::nvrtcGetProgramLogSize,
                sys::nvrtcGetProgramLog,
            )?;
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            bail!(
                Device,
                "NVRTC cannot compile the kernel for this GPU ({result:?}): {}",
                log.trim()
            );
        }
        self.read("nvrtcGetCUBIN", sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)
    }

    fn read(
        &self,
        function: &str,
        size: unsafe fn(sys::nvrtcProgram, *mut usize) -> nvrtcResult,
        contents: unsafe fn(sys::nvrtcProgram, *mut std::ffi::c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is alive.
        check(function, unsafe { size(self.0, &mut len) })?;
        let mut bytes = vec![0; len];
        // SAFETY: there is room for as much as it said.
        check(function, unsafe { contents(self.0, bytes.as_mut_ptr().cast()) })?;
        Ok(bytes)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is not used again.
        _ = unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}
