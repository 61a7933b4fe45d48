//! What is used of `nvrtc.h`.

use std::ffi::{c_char, c_int, c_void};

#[cfg(test)]
use cudarc::nvrtc::sys as reference;

pub type nvrtcProgram = *mut c_void;

constants! {
    NVRTC_SUCCESS: c_int = 0, in nvrtcResult;
    NVRTC_ERROR_INTERNAL_ERROR: c_int = 11, in nvrtcResult;
}

functions! {
    Nvrtc, NVRTC_ERROR_INTERNAL_ERROR;

    fn nvrtcVersion(major: *mut c_int, minor: *mut c_int);
    fn nvrtcGetNumSupportedArchs(count: *mut c_int);
    fn nvrtcGetSupportedArchs(architectures: *mut c_int);
    fn nvrtcCreateProgram(
        program: *mut nvrtcProgram, source: *const c_char, name: *const c_char, headers: c_int,
        contents: *const *const c_char, names: *const *const c_char
    );
    fn nvrtcDestroyProgram(program: *mut nvrtcProgram);
    fn nvrtcCompileProgram(program: nvrtcProgram, count: c_int, options: *const *const c_char);
    fn nvrtcGetProgramLogSize(program: nvrtcProgram, bytes: *mut usize);
    fn nvrtcGetProgramLog(program: nvrtcProgram, log: *mut c_char);
    fn nvrtcGetCUBINSize(program: nvrtcProgram, bytes: *mut usize);
    fn nvrtcGetCUBIN(program: nvrtcProgram, cubin: *mut c_char);
    fn nvrtcGetPTXSize(program: nvrtcProgram, bytes: *mut usize);
    fn nvrtcGetPTX(program: nvrtcProgram, ptx: *mut c_char);
}
