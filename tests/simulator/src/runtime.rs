//! As much of CUDA's runtime as the benchmarks' peers need to be counted. Every call does its work at
//! once, and the kernels are those of the cubin `SIM_CUBIN`.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_uint};
use std::sync::{LazyLock, Mutex};
use std::{alloc, env, fs, ptr};

use crate::calls::{INVALID_VALUE, exports, text};
use crate::devices::{MULTIPROCESSORS, THREADS_PER_MULTIPROCESSOR};
use crate::sass::{self, Block, Counts, Kernel};
use crate::threads::{Launch, read_arguments};

#[derive(Clone, Copy)]
#[repr(C)]
struct Dimensions([c_uint; 3]);

/// The start of `cudaFuncAttributes`.
#[repr(C)]
struct Attributes {
    sizes: [usize; 3],
    max_threads: c_int,
    registers: c_int,
    ptx_version: c_int,
    binary_version: c_int,
}

/// The name of the kernel that each function of the host's stands for.
static NAMES: Mutex<BTreeMap<usize, String>> = Mutex::new(BTreeMap::new());

/// What stands between `<<<` and `>>>`, from there until the launch.
static CONFIGURATION: Mutex<Option<(Dimensions, Dimensions, usize)>> = Mutex::new(None);

fn kernel(function: usize) -> &'static Kernel {
    static KERNELS: LazyLock<Vec<Kernel>> = LazyLock::new(|| {
        let cubin = fs::read(env::var_os("SIM_CUBIN").expect("SIM_CUBIN is set"));
        sass::read_kernels(&sass::disassemble(&cubin.expect("SIM_CUBIN can be read")))
    });
    let name = &NAMES.lock().unwrap()[&function];
    KERNELS.iter().find(|kernel| kernel.name == *name).expect("the kernel is in SIM_CUBIN")
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString() -> *const c_char {
    c"simulated error".as_ptr()
}

exports! {
    fn __cudaRegisterFatBinary() {}
    fn __cudaRegisterFatBinaryEnd() {}
    fn __cudaUnregisterFatBinary() {}
    fn __cudaRegisterVar() {}
    fn cudaDeviceSynchronize() {}
    fn cudaGetLastError() {}
    fn cudaPeekAtLastError() {}
    fn cudaSetDevice() {}
    fn cudaStreamCreateWithFlags() {}
    fn cudaStreamSynchronize() {}

    fn __cudaRegisterFunction(_module: usize, function: usize, name: *const c_char) {
        NAMES.lock().unwrap().insert(function, text(name).to_owned());
    }

    fn __cudaGetKernel(kernel: &mut usize, function: usize) {
        *kernel = function;
    }

    fn __cudaPushCallConfiguration(grid: Dimensions, block: Dimensions, shared_bytes: usize) {
        *CONFIGURATION.lock().unwrap() = Some((grid, block, shared_bytes));
    }

    fn __cudaPopCallConfiguration(
        grid: &mut Dimensions, block: &mut Dimensions, shared_bytes: &mut usize
    ) {
        (*grid, *block, *shared_bytes) = CONFIGURATION.lock().unwrap().ok_or(INVALID_VALUE)?;
    }

    fn __cudaLaunchKernel(
        function: usize, grid: Dimensions, block: Dimensions, parameters: *const *const u8,
        shared_bytes: usize
    ) {
        let (kernel, mut counts) = (kernel(function), Counts::default());
        let arguments = read_arguments(&kernel.parameters, parameters);
        let launch = Launch { grid: grid.0, block: block.0, shared_bytes, arguments };
        for index in 0..grid.0.iter().product::<u32>() as usize {
            let mut block = Block::new(kernel, &launch, index);
            while !block.advance(&mut counts) {}
        }
        counts.log(kernel);
    }

    fn cudaGetDevice(device: &mut c_int) {
        *device = 0;
    }

    fn cudaGetDeviceCount(count: &mut c_int) {
        *count = 1;
    }

    fn cudaDeviceGetAttribute(value: &mut c_int, attribute: c_int) {
        *value = match attribute {
            5 => c_int::MAX,
            16 => *MULTIPROCESSORS as c_int,
            75 => 9,
            76 => 0,
            _ => return Err(INVALID_VALUE),
        };
    }

    fn cudaFuncGetAttributes(attributes: &mut Attributes) {
        (attributes.ptx_version, attributes.binary_version) = (90, 90);
    }

    fn cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        blocks: &mut c_int, _function: usize, threads: c_int
    ) {
        *blocks = THREADS_PER_MULTIPROCESSOR as c_int / threads;
    }

    fn cudaMalloc(address: &mut *mut u8, bytes: usize) {
        let layout = alloc::Layout::from_size_align(bytes.max(1), 256).map_err(|_| INVALID_VALUE)?;
        // SAFETY: the size is not zero.
        *address = unsafe { alloc::alloc(layout) };
    }

    fn cudaMemcpy(to: *mut u8, from: *const u8, bytes: usize) {
        // SAFETY: all memory is the host's, and the caller names that much of it.
        unsafe { ptr::copy(from, to, bytes) };
    }

    fn cudaMemset(address: *mut u8, byte: c_int, bytes: usize) {
        // SAFETY: as for a copy.
        unsafe { address.write_bytes(byte as u8, bytes) };
    }

    fn cudaMemsetAsync(address: *mut u8, byte: c_int, bytes: usize) {
        // SAFETY: as for a copy.
        unsafe { address.write_bytes(byte as u8, bytes) };
    }
}
