//! Modules, functions and launches.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{c_char, c_int, c_uint};
use std::fs;

use corosensei::stack::DefaultStack;
use libloading::Library;

use crate::calls::{INVALID_VALUE, NOT_FOUND, Outcome, count, exports, text};
use crate::devices::{MULTIPROCESSORS, SHARED_BYTES, THREADS_PER_MULTIPROCESSOR, current};
use crate::image::Image;
use crate::memory::Memory;
use crate::sass::{self, Counts};
use crate::streams::{Operation, enqueue, finish_running_kernels};
use crate::threads::{self, Entry, Launch, read_arguments};
use crate::{Machine, Quirk, demand, machine};

/// The device memory that a module takes.
const MODULE_BYTES: usize = 16 << 10;

/// The stack that each thread has until a kernel needs more.
const FIRST_STACK_BYTES: usize = 1024;

/// As in `shim.h`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Export {
    entry: Entry,
    max_threads: usize,
    sizes: [usize; 16],
}

/// A kernel as g++ has built it, or as NVIDIA's compiler has.
#[derive(Clone, Copy)]
enum Code {
    Host(&'static Export),
    Sass(&'static sass::Kernel),
}

impl Code {
    /// The offset and the size of each.
    fn parameters(self) -> Vec<(usize, usize)> {
        let place = |end: &mut usize, &bytes: &usize| {
            let offset = std::mem::replace(end, *end + bytes.next_multiple_of(8));
            (bytes > 0).then_some((offset, bytes))
        };
        match self {
            Self::Host(export) => export.sizes.iter().scan(0, place).collect(),
            Self::Sass(kernel) => kernel.parameters.clone(),
        }
    }

    fn max_threads(self) -> usize {
        if let Self::Host(export) = self { export.max_threads } else { 1024 }
    }
}

enum Block {
    Host(threads::Block),
    Sass(sass::Block),
}

enum Object {
    Host(Library),
    Sass(Vec<sass::Kernel>),
}

impl Object {
    fn load(bytes: &[u8]) -> Self {
        if sass::is_on() {
            return Self::Sass(sass::read_kernels(&String::from_utf8_lossy(bytes)));
        }
        let file = tempfile::NamedTempFile::new().expect("a temporary file can be made");
        fs::write(&file, bytes).expect("a temporary file can be written");
        // SAFETY: it is what `compiler.rs` built, which has no initialisers.
        Self::Host(unsafe { Library::new(file.path()) }.expect("the kernel can be loaded"))
    }

    fn find(&'static self, name: &str) -> Option<Code> {
        Some(match self {
            Self::Host(library) => {
                // SAFETY: `compiler.rs` defines each such symbol as an `Export`.
                Code::Host(unsafe { &**library.get::<*const Export>(format!("sim_{name}")).ok()? })
            }
            Self::Sass(kernels) => Code::Sass(kernels.iter().find(|it| it.name == name)?),
        })
    }
}

#[derive(Clone, Copy)]
struct Function {
    gpu: usize,
    code: Code,
    max_shared_bytes: usize,
    stack_bytes: usize,
}

#[derive(Clone, Copy)]
struct Module {
    gpu: usize,
    object: &'static Object,
    stack_bytes: usize,
}

/// Handles are one more than positions.
#[derive(Default)]
pub struct Kernels {
    objects: HashMap<Vec<u8>, &'static Object>,
    modules: Vec<Module>,
    functions: Vec<Function>,
    /// For each GPU on which it has been raised.
    stack_limits: BTreeMap<usize, usize>,
    pub stacks: Vec<DefaultStack>,
}

pub struct Grid {
    pub gpu: usize,
    /// The multiprocessors that a cooperative launch needs, and 0 for any other.
    pub reserved: f64,
    code: Code,
    counts: Counts,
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
        let words = self.launch.arguments.iter();
        let uses_peers = words.filter(|&&word| memory.check_argument(word, self.gpu)).count() > 0;
        if uses_peers && Quirk::LostPeerTransfers.is_present() {
            return true;
        }
        for _ in 0..8 {
            while self.started < self.blocks
                && (self.reserved > 0.0 || self.resident.len() < *MULTIPROCESSORS)
            {
                self.started += 1;
                let index = self.started * self.stride % self.blocks;
                self.resident.push(match self.code {
                    Code::Host(it) => {
                        Block::Host(threads::Block::new(it.entry, &self.launch, index))
                    }
                    Code::Sass(it) => Block::Sass(sass::Block::new(it, &self.launch, index)),
                });
            }
            random.shuffle(&mut self.resident);
            self.resident.retain_mut(|block| match block {
                Block::Host(block) => {
                    let has_finished = block.advance(&self.launch, stacks, random);
                    let stores = block.system_stores.drain(..);
                    stores.for_each(|it| memory.check_system_store(it, self.gpu));
                    !has_finished
                }
                Block::Sass(block) => !block.advance(&mut self.counts),
            });
        }
        let has_finished = self.started == self.blocks && self.resident.is_empty();
        if let (true, Code::Sass(kernel)) = (has_finished, self.code) {
            self.counts.log(kernel);
        }
        has_finished
    }
}

fn function(handle: usize) -> Function {
    let function = machine().kernels.functions[handle - 1];
    demand!(function.gpu == current(), "a function is not of the current context");
    function
}

fn stack_limit() -> usize {
    machine().kernels.stack_limits.get(&current()).copied().unwrap_or(FIRST_STACK_BYTES)
}

/// This waits for running kernels, and takes memory for every thread that the GPU can hold.
fn raise_stack_limit(bytes: usize) -> Outcome {
    finish_running_kernels();
    let machine = &mut *machine();
    let limit = machine.kernels.stack_limits.entry(current()).or_insert(FIRST_STACK_BYTES);
    machine
        .memory
        .take(bytes.saturating_sub(*limit) * *MULTIPROCESSORS * THREADS_PER_MULTIPROCESSOR)?;
    *limit = bytes.max(*limit);
    Ok(())
}

fn grow_stacks_for_launch(handle: usize) -> Outcome {
    let needed = function(handle).stack_bytes;
    if needed <= stack_limit() {
        return Ok(());
    }
    count("stacks grown by a launch", 1);
    raise_stack_limit(needed)
}

fn blocks_per_multiprocessor(function: Function, threads: usize, shared_bytes: usize) -> usize {
    let fits = threads <= function.code.max_threads() && shared_bytes <= function.max_shared_bytes;
    usize::from(fits)
        * (THREADS_PER_MULTIPROCESSOR / threads).min(SHARED_BYTES / shared_bytes.max(1))
}

/// A launch that has been checked.
#[derive(Clone)]
pub struct Request {
    gpu: usize,
    code: Code,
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
        let Function { gpu, code, .. } = function;
        let arguments = read_arguments(&code.parameters(), parameters);
        let launch = Launch { grid, block, shared_bytes, arguments };
        Self { gpu, code, launch, blocks, occupancy, is_cooperative: false }
    }

    /// A node keeps its attributes.
    pub fn replace(&mut self, new: Self) {
        *self = Self { is_cooperative: self.is_cooperative, ..new };
    }

    pub fn grid(self, random: &mut fastrand::Rng) -> Grid {
        let Self { gpu, code, launch, blocks, occupancy, is_cooperative } = self;
        let reserved = if is_cooperative { blocks as f64 / occupancy as f64 } else { 0.0 };
        demand!(
            reserved <= *MULTIPROCESSORS as f64,
            "{blocks} cooperating blocks cannot all be resident"
        );
        let is_coprime = |stride: &usize| {
            (2..=*stride).all(|it| !stride.is_multiple_of(it) || !blocks.is_multiple_of(it))
        };
        let stride = (random.usize(1..64)..).find(is_coprime).unwrap_or(1);
        let (counts, resident) = Default::default();
        Grid { gpu, reserved, code, counts, launch, blocks, started: 0, stride, resident }
    }

    fn enqueue(self, stream: usize) {
        let grid = self.grid(&mut machine().random);
        enqueue(stream, Operation::Launch(Box::new(grid)));
    }
}

exports! {
    fn cuModuleLoadData(module: &mut usize, image: *const u8) {
        finish_running_kernels();
        let Image { object, stack_bytes, .. } = Image::for_loading(image)?;
        let Machine { memory, kernels, .. } = &mut *machine();
        memory.take(MODULE_BYTES)?;
        let load = |bytes: &Vec<u8>| &*Box::leak(Box::new(Object::load(bytes)));
        let object = *kernels.objects.entry(object).or_insert_with_key(load);
        kernels.modules.push(Module { gpu: current(), object, stack_bytes });
        *module = kernels.modules.len();
    }

    fn cuModuleUnload(_module: usize) {
        machine().memory.give_back(MODULE_BYTES);
    }

    fn cuModuleGetFunction(handle: &mut usize, module: usize, name: *const c_char) {
        let kernels = &mut machine().kernels;
        let Module { gpu, object, stack_bytes } = kernels.modules[module - 1];
        let code = object.find(text(name)).ok_or(NOT_FOUND)?;
        kernels.functions.push(Function { gpu, code, max_shared_bytes: 48 << 10, stack_bytes });
        *handle = kernels.functions.len();
    }

    fn cuFuncGetAttribute(value: &mut c_int, attribute: c_int, handle: usize) {
        demand!(attribute == 3, "only the size of local memory is simulated");
        *value = function(handle).stack_bytes as c_int;
    }

    fn cuCtxGetLimit(value: &mut usize, limit: c_int) {
        demand!(limit == 0, "only the limit of the stack is simulated");
        *value = stack_limit();
    }

    fn cuCtxSetLimit(limit: c_int, value: usize) {
        demand!(limit == 0, "only the limit of the stack is simulated");
        raise_stack_limit(value)?;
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
        grow_stacks_for_launch(handle)?;
        Request::new(handle, [[gx, gy, gz], [bx, by, bz]], shared, parameters).enqueue(stream);
    }

    fn cuLaunchCooperativeKernel(
        handle: usize, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint, bz: c_uint,
        shared: c_uint, stream: usize, parameters: *const *const u8
    ) {
        grow_stacks_for_launch(handle)?;
        let request = Request::new(handle, [[gx, gy, gz], [bx, by, bz]], shared, parameters);
        Request { is_cooperative: true, ..request }.enqueue(stream);
    }
}
