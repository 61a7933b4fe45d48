//! What every exported function goes through: counting, and injected failures.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::sync::{LazyLock, Mutex};

pub type Outcome = Result<(), c_int>;

pub const INVALID_VALUE: c_int = 1;
pub const OUT_OF_MEMORY: c_int = 2;
pub const NO_DEVICE: c_int = 100;
pub const NO_BINARY_FOR_GPU: c_int = 209;
pub const INVALID_PTX: c_int = 218;
pub const UNSUPPORTED_PTX_VERSION: c_int = 222;
pub const NOT_FOUND: c_int = 500;
pub const NOT_READY: c_int = 600;
pub const PEER_ACCESS_ALREADY_ENABLED: c_int = 704;
pub const PEER_ACCESS_NOT_ENABLED: c_int = 705;
pub const GRAPH_EXEC_UPDATE_FAILURE: c_int = 910;
const UNKNOWN: c_int = 999;
const NVRTC_INTERNAL_ERROR: c_int = 11;

#[derive(Default)]
struct Calls {
    counts: BTreeMap<&'static str, u64>,
    /// The function that is to fail, after this many more calls.
    failure: Option<(String, u64)>,
    dropped: String,
}

static CALLS: LazyLock<Mutex<Calls>> = LazyLock::new(|| {
    let failure = std::env::var("SIM_FAIL").ok().map(|text| {
        let (name, call) = text.split_once(':').expect("SIM_FAIL is NAME:N");
        (name.to_owned(), call.parse().expect("SIM_FAIL is NAME:N"))
    });
    let dropped = std::env::var("SIM_DROP").unwrap_or_default();
    Mutex::new(Calls { failure, dropped, ..Calls::default() })
});

pub fn count(name: &'static str, by: u64) {
    *CALLS.lock().unwrap().counts.entry(name).or_default() += by;
}

/// What the call returns instead of doing its work, if anything.
pub fn intercept(name: &'static str) -> Option<c_int> {
    count(name, 1);
    crate::sass::log(name);
    let mut calls = CALLS.lock().unwrap();
    if let Some((_, left)) = calls.failure.as_mut().filter(|(it, _)| it == name || it == "*") {
        *left -= 1;
        if *left == 0 {
            calls.failure = None;
            *calls.counts.entry("injected").or_default() += 1;
            if std::env::var_os("SIM_FAIL").is_some() {
                eprintln!("simulated driver: injected a failure into {name}");
            }
            return Some(if name.starts_with("nvrtc") { NVRTC_INTERNAL_ERROR } else { UNKNOWN });
        }
    }
    (calls.dropped == name).then_some(0)
}

/// Defines functions of the driver or of NVRTC. A `&mut` parameter is one that the call writes.
macro_rules! exports {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($parameter: $type),*) -> std::ffi::c_int {
            let mut _work = || -> $crate::calls::Outcome { $body; Ok(()) };
            let intercepted = $crate::calls::intercept(stringify!($name));
            intercepted.unwrap_or_else(|| _work().err().unwrap_or(0))
        }
    )*};
}
pub(crate) use exports;

pub fn text<'a>(pointer: *const c_char) -> &'a str {
    // SAFETY: callers of the library pass strings that end in NUL and outlive the call.
    unsafe { CStr::from_ptr(pointer) }.to_str().expect("it is UTF-8")
}

/// For tests: how often a function was called, or something else was counted.
#[unsafe(no_mangle)]
extern "C" fn sim_count(name: *const c_char) -> u64 {
    CALLS.lock().unwrap().counts.get(text(name)).copied().unwrap_or(0)
}

/// For tests: like `SIM_FAIL`, counted from now. With 0, nothing fails.
#[unsafe(no_mangle)]
extern "C" fn sim_fail(name: *const c_char, call: u64) {
    CALLS.lock().unwrap().failure = (call > 0).then(|| (text(name).to_owned(), call));
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: c_int, text: &mut *const c_char) -> c_int {
    *text = if code == OUT_OF_MEMORY { c"out of memory" } else { c"simulated error" }.as_ptr();
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: c_int, name: &mut *const c_char) -> c_int {
    *name = match code {
        OUT_OF_MEMORY => c"CUDA_ERROR_OUT_OF_MEMORY",
        NO_BINARY_FOR_GPU => c"CUDA_ERROR_NO_BINARY_FOR_GPU",
        INVALID_PTX => c"CUDA_ERROR_INVALID_PTX",
        NOT_FOUND => c"CUDA_ERROR_NOT_FOUND",
        UNKNOWN => c"CUDA_ERROR_UNKNOWN",
        _ => return INVALID_VALUE,
    }
    .as_ptr();
    0
}
