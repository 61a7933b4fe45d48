//! A test fixture that stands in for `libcuda`, `libnvrtc`, and a little of cuBLAS and cuSOLVER.
//! It runs generated kernels on the
//! CPU, in separate memory for each GPU, and runs streams as late and as far out of order as their
//! events allow. Using the driver against its documentation aborts the process.
//!
//! | Variable | Sets | Default |
//! |---|---|---|
//! | `SIM_NVRTC` | the real NVRTC, which also compiles every kernel | required |
//! | `SIM_REPORTS` | a folder for each kernel's source and the compiler's reports | none |
//! | `SIM_SM_80` | whether NVRTC compiles for sm_80 besides sm_90: 0 not at all, 1 in haste, 2 fully | 1 |
//! | `SIM_NVDISASM` | nvdisasm; kernels then run as NVIDIA's compiler made them, and not as g++ did | none |
//! | `SIM_COUNTS` | a file that gets each call's name, and with nvdisasm what each launch has run | none |
//! | `SIM_CUBIN` | the kernels of a program that uses CUDA's runtime; see `runtime.rs` | none |
//! | `SIM_SEED` | the order of streams, blocks and threads | 0 |
//! | `SIM_GPUS`, `SIM_MEMORY` | how many GPUs, and the bytes of each | 5, 1 GiB |
//! | `SIM_ARCHITECTURE` | of each GPU, as in `sm_90` | 90 |
//! | `SIM_MULTIPROCESSORS` | of each GPU, with 2,048 threads each | 2 |
//! | `SIM_DRIVER`, `SIM_COMPILER` | the versions that the driver and NVRTC claim | 13000 |
//! | `SIM_QUIRKS` | a list of ways in which the machine is unusual or broken; see [`Quirk`] | none |
//! | `SIM_FAIL` | `NAME:N` fails call `N` of that function, or with `*` of any | none |
//! | `SIM_DROP` | a function that succeeds and does nothing | none |
//!
//! It also follows `CUDA_DEVICE_MAX_CONNECTIONS`, and `CUDA_VISIBLE_DEVICES` if that lists numbers.
//! A copy of the library claims as NVRTC the version in the file `COPY.version`, if there is one.

#![cfg(target_os = "linux")]
#![allow(non_snake_case, reason = "the names are CUDA's")]

mod calls;
mod compiler;
mod devices;
mod graphs;
mod image;
mod kernels;
mod links;
mod memory;
mod queues;
mod runtime;
mod sass;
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

/// `SIM_QUIRKS` has their names, with commas between.
#[derive(Clone, Copy, Debug)]
enum Quirk {
    /// The GPUs are shared through MPS.
    Mps,
    /// A GPU runs one kernel at a time, as under a debugger.
    SerialKernels,
    /// The driver refuses every update of a whole graph.
    NoGraphUpdates,
    /// The driver claims links on which data is lost, as behind an IOMMU.
    LostPeerTransfers,
    /// A block's barrier counts one thread too few.
    ShortBarriers,
    /// A block's barrier waits for threads that have exited.
    StuckBarriers,
    /// A shuffle gives each lane its own value.
    IdleShuffles,
}

impl Quirk {
    fn is_present(self) -> bool {
        static LIST: LazyLock<String> =
            LazyLock::new(|| std::env::var("SIM_QUIRKS").unwrap_or_default());
        !LIST.is_empty() && LIST.split(',').any(|name| name == format!("{self:?}"))
    }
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
