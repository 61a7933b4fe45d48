//! An interpreter for sm_90's machine code, as nvdisasm lists it, which counts what it runs.
//!
//! NVIDIA does not document that code, so this knows only the instructions that the benchmarks
//! and a few tests have needed, and aborts at any other. Their results show that it reads those rightly.

mod arithmetic;
mod block;
mod collectives;
mod instruction;
mod lane;
mod listing;
mod memory;
mod warp;

use std::env;
use std::fs::File;
use std::io::Write;
use std::process::Command;

pub use self::block::Block;
pub use self::listing::{Kernel, read_kernels};
use crate::demand;

/// Whether kernels run here, and not as g++ has built them.
pub fn is_on() -> bool {
    env::var_os("SIM_NVDISASM").is_some()
}

/// The listing of a cubin.
pub fn disassemble(cubin: &[u8]) -> String {
    let mut file = tempfile::NamedTempFile::new().expect("a temporary file can be made");
    file.write_all(cubin).expect("a temporary file can be written");
    let program = env::var_os("SIM_NVDISASM").expect("SIM_NVDISASM is set");
    let output = Command::new(program).arg(file.path()).output().expect("nvdisasm runs");
    demand!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).expect("a listing is UTF-8")
}

/// What the blocks of one launch have done.
#[derive(Default)]
pub struct Counts {
    /// Each counts once for a warp, however many lanes take part.
    pub instructions: u64,
    /// The most bytes that a thread had asked of global memory and not yet used.
    pub bytes_in_flight: usize,
}

impl Counts {
    pub fn log(&self, kernel: &Kernel) {
        let Kernel { name, registers, stack_bytes, .. } = kernel;
        let Self { instructions, bytes_in_flight } = self;
        log(&format!("{name}\t{registers}\t{stack_bytes}\t{instructions}\t{bytes_in_flight}"));
    }
}

/// Adds a line to the file `SIM_COUNTS`, if that is set.
pub fn log(line: &str) {
    let Some(path) = env::var_os("SIM_COUNTS") else { return };
    let file = File::options().create(true).append(true).open(path);
    let line = format!("{line}\n");
    file.and_then(|mut it| it.write_all(line.as_bytes())).expect("SIM_COUNTS can be written");
}
