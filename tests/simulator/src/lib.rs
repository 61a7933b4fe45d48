//! A test fixture that stands in for `libcuda`, `libnvrtc`, and a little of cuBLAS and cuSOLVER.
//! It runs generated kernels on the
//! CPU, in separate memory for each GPU, and runs streams as late and as far out of order as their
//! events allow. Using the driver against its documentation aborts the process.
//!
//! | Variable | Sets | Default |
//! |---|---|---|
//! | `SIM_NVRTC` | the real NVRTC, which also compiles every kernel | required |
//! | `SIM_REPORTS` | a folder for each kernel's source and the compiler's reports | none |
//! | `SIM_OPTIMISE` | with 1, NVRTC optimises fully for sm_80 too, and not only for sm_90 | 0 |
//! | `SIM_SEED` | the order of streams, blocks and threads | 0 |
//! | `SIM_GPUS`, `SIM_MEMORY` | how many GPUs, and the bytes of each | 5, 1 GiB |
//! | `SIM_MULTIPROCESSORS` | of each GPU, with 2,048 threads each | 2 |
//! | `SIM_DRIVER`, `SIM_COMPILER` | the versions that the driver and NVRTC claim | 13000 |
//! | `SIM_FAIL` | `NAME:N` fails call `N` of that function, or with `*` of any | none |
//! | `SIM_DROP` | a function that succeeds and does nothing | none |

#![cfg(target_os = "linux")]
#![allow(non_snake_case, reason = "the names are CUDA's")]

mod calls;
mod compiler;
mod devices;
mod graphs;
mod kernels;
mod memory;
mod streams;
mod threads;
mod vendor;

use std::sync::{LazyLock, Mutex, MutexGuard};

struct Machine {
    random: fastrand::Rng,
    memory: memory::Memory,
    streams: streams::Streams,
    kernels: kernels::Kernels,
    graphs: graphs::Graphs,
}

// SAFETY: a suspended kernel thread holds nothing that belongs to the OS thread that last ran it.
unsafe impl Send for Machine {}

fn machine() -> MutexGuard<'static, Machine> {
    static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(|| {
        Mutex::new(Machine {
            random: fastrand::Rng::with_seed(setting("SIM_SEED", 0) as u64),
            memory: memory::Memory::default(),
            streams: streams::Streams::default(),
            kernels: kernels::Kernels::default(),
            graphs: graphs::Graphs::default(),
        })
    });
    MACHINE.lock().unwrap()
}

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().expect("a setting is a number"))
}

/// Aborts, since an error could be taken for one that a test expects.
macro_rules! demand {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            eprintln!("simulated driver: {}", format_args!($($message)+));
            std::process::abort();
        }
    };
}
use demand;
