//! Modules, functions and launches.

use std::collections::HashMap;
use std::ffi::{c_char, c_int, c_uint};
use std::{fs, slice};

use corosensei::stack::DefaultStack;
use libloading::Library;

use crate::calls::{INVALID_PTX, INVALID_VALUE, NOT_FOUND, exports, text};
use crate::compiler::{MAGIC, from_ptx};
use crate::devices::{MULTIPROCESSORS, SHARED_BYTES, THREADS_PER_MULTIPROCESSOR, current};
use crate::memory::Memory;
use crate::streams::{Operation, enqueue, finish_running_kernels};
use crate::threads::{Block, Entry, Launch};
use crate::{demand, machine};

/// As in `shim.h`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Export {
    entry: Entry,
    max_threads: usize,
    sizes: [usize; 16],
}

#[derive(Clone, Copy)]
struct Function {
    gpu: usize,
    export: Export,
    max_shared_bytes: usize,
}

/// Handles are one more than positions.
#[derive(Default)]
pub struct Kernels {
    libraries: HashMap<Vec<u8>, &'static Library>,
    modules: Vec<(usize, &'static Library)>,
    functions: Vec<Function>,
    pub stacks: Vec<DefaultStack>,
}

pub struct Grid {
    pub gpu: usize,
    /// The multiprocessors that a cooperative launch needs, and 0 for any other.
    pub reserved: f64,
    launch: Launch,
    blocks: usize,
    started: usize,
    /// Blocks start in the order of this number's multiples.
    stride: usize,
    resident: Vec<Block>,
}

impl Grid {
    pub fn has_started(&self) -> bool {
        self.started > 0
    }

    /// Gives some blocks a turn, and returns whether all have finished.
    pub fn advance(
        &mut self,
        memory: &Memory,
        stacks: &mut Vec<DefaultStack>,
        random: &mut fastrand::Rng,
    ) -> bool {
        self.launch.arguments.iter().for_each(|&word| memory.check_argument(word, self.gpu));
        for _ in 0..8 {
            while self.started < self.blocks
                && (self.reserved > 0.0 || self.resident.len() < *MULTIPROCESSORS)
            {
                self.started += 1;
                self.resident
                    .push(Block::new(&self.launch, self.started * self.stride % self.blocks));
            }
            random.shuffle(&mut self.resident);
            self.resident.retain_mut(|block| !block.advance(&self.launch, stacks, random));
        }
        self.started == self.blocks && self.resident.is_empty()
    }
}

fn function(handle: usize) -> Function {
    let function = machine().kernels.functions[handle - 1];
    demand!(function.gpu == current(), "a function is not of the current context");
    function
}

fn blocks_per_multiprocessor(function: Function, threads: usize, shared_bytes: usize) -> usize {
    let fits = threads <= function.export.max_threads && shared_bytes <= function.max_shared_bytes;
    usize::from(fits)
        * (THREADS_PER_MULTIPROCESSOR / threads).min(SHARED_BYTES / shared_bytes.max(1))
}

/// A launch that has been checked.
#[derive(Clone)]
pub struct Request {
    gpu: usize,
    launch: Launch,
    blocks: usize,
    occupancy: usize,
    pub is_cooperative: bool,
}

impl Request {
    pub fn new(
        handle: usize,
        [grid, block]: [[c_uint; 3]; 2],
        shared: c_uint,
        parameters: *const *const u8,
    ) -> Self {
        let (function, shared_bytes) = (function(handle), shared as usize);
        let [blocks, threads] =
            [grid, block].map(|it| it.map(|width| width as usize).iter().product::<usize>());
        demand!(blocks > 0 && grid[0] < 1 << 31 && grid[1] < 1 << 16, "a grid of {grid:?}");
        demand!((1..=1024).contains(&threads), "a block of {block:?}");
        let occupancy = blocks_per_multiprocessor(function, threads, shared_bytes);
        demand!(
            occupancy > 0,
            "{threads} threads with {shared} bytes are more than the function allows"
        );
        let mut arguments = Vec::<usize>::new();
        for (at, &bytes) in function.export.sizes.iter().take_while(|&&it| it > 0).enumerate() {
            let start = arguments.len();
            arguments.resize(start + bytes.div_ceil(8), 0);
            // SAFETY: the caller passes a pointer to each argument that the kernel takes.
            unsafe { (*parameters.add(at)).copy_to(arguments[start..].as_mut_ptr().cast(), bytes) };
        }
        let launch = Launch { entry: function.export.entry, grid, block, shared_bytes, arguments };
        Self { gpu: function.gpu, launch, blocks, occupancy, is_cooperative: false }
    }

    /// A node keeps its attributes.
    pub fn replace(&mut self, new: Self) {
        *self = Self { is_cooperative: self.is_cooperative, ..new };
    }

    pub fn grid(self, random: &mut fastrand::Rng) -> Grid {
        let Self { gpu, launch, blocks, occupancy, is_cooperative } = self;
        let reserved = if is_cooperative { blocks as f64 / occupancy as f64 } else { 0.0 };
        demand!(
            reserved <= *MULTIPROCESSORS as f64,
            "{blocks} cooperating blocks cannot all be resident"
        );
        let is_coprime = |stride: &usize| {
            (2..=*stride).all(|it| !stride.is_multiple_of(it) || !blocks.is_multiple_of(it))
        };
        let stride = (random.usize(1..64)..).find(is_coprime).unwrap_or(1);
        Grid { gpu, reserved, launch, blocks, started: 0, stride, resident: Vec::new() }
    }

    fn enqueue(self, stream: usize) {
        let grid = self.grid(&mut machine().random);
        enqueue(stream, Operation::Launch(Box::new(grid)));
    }
}

fn load(object: &[u8]) -> &'static Library {
    let file = tempfile::NamedTempFile::new().expect("a temporary file can be made");
    fs::write(&file, object).expect("a temporary file can be written");
    // SAFETY: it is what `compiler.rs` built, which has no initialisers.
    Box::leak(Box::new(unsafe { Library::new(file.path()) }.expect("the kernel can be loaded")))
}

exports! {
    fn cuModuleLoadData(module: &mut usize, image: *const [[u8; 8]; 2]) {
        finish_running_kernels();
        let object = &if text(image.cast()).as_bytes() == &MAGIC[..7] {
            // SAFETY: a cubin starts with two words, the second of which is the length of the rest.
            unsafe { slice::from_raw_parts(image.add(1).cast(), usize::from_le_bytes((*image)[1])) }.to_vec()
        } else {
            from_ptx(text(image.cast())).map_err(|_| INVALID_PTX)?
        };
        let kernels = &mut machine().kernels;
        let library = *kernels.libraries.entry(object.clone()).or_insert_with(|| load(object));
        kernels.modules.push((current(), library));
        *module = kernels.modules.len();
    }

    fn cuModuleGetFunction(handle: &mut usize, module: usize, name: *const c_char) {
        let kernels = &mut machine().kernels;
        let (gpu, library) = kernels.modules[module - 1];
        let symbol = format!("sim_{}", text(name));
        // SAFETY: `compiler.rs` defines each such symbol as an `Export`.
        let export = unsafe { **library.get::<*const Export>(symbol).map_err(|_| NOT_FOUND)? };
        kernels.functions.push(Function { gpu, export, max_shared_bytes: 48 << 10 });
        *handle = kernels.functions.len();
    }

    fn cuFuncSetAttribute(handle: usize, attribute: c_int, bytes: c_int) {
        (attribute == 8 && bytes as usize <= SHARED_BYTES).then_some(()).ok_or(INVALID_VALUE)?;
        machine().kernels.functions[handle - 1].max_shared_bytes = bytes as usize;
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: &mut c_int, handle: usize, threads: c_int, shared: usize
    ) {
        *blocks = blocks_per_multiprocessor(function(handle), threads as usize, shared) as c_int;
    }

    fn cuLaunchKernel(
        handle: usize, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint, bz: c_uint,
        shared: c_uint, stream: usize, parameters: *const *const u8, _extra: usize
    ) {
        Request::new(handle, [[gx, gy, gz], [bx, by, bz]], shared, parameters).enqueue(stream);
    }

    fn cuLaunchCooperativeKernel(
        handle: usize, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint, bz: c_uint,
        shared: c_uint, stream: usize, parameters: *const *const u8
    ) {
        let request = Request::new(handle, [[gx, gy, gz], [bx, by, bz]], shared, parameters);
        Request { is_cooperative: true, ..request }.enqueue(stream);
    }
}
