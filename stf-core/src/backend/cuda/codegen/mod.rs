//! From a traced kernel to CUDA C++ that needs no header.

mod dispatch;
mod entry;
mod expressions;
mod frames;
mod names;
mod report;
mod statements;
mod unrolling;

use std::any::TypeId;
use std::fmt::Write;

use self::names::Names;
pub(super) use self::report::{Report, Reporter};
use crate::hierarchy::{self, LevelSpec, MAX_LEVELS, Scope};
use crate::ir::{Costs, KnownIndex, Program, ScratchUse, Site, SiteKind, Spinning, Type};
use crate::kernel::MAX_CONSTANT_BYTES;

macro_rules! prelude {
    ($($file:literal)*) => {
        concat!($(include_str!(concat!("../prelude/", $file, ".cuh")), "\n"),*)
    };
}

const COMMON: &str =
    prelude!("base" "task" "numbers" "shapes" "memory" "sub_views" "versioning" "reductions");
const FOR_POINTS: &str = prelude!("points");
const FOR_THREADS: &str = prelude!("threads" "barriers");
const FOR_REMOTE: &str = prelude!("ring" "remote");
const FOR_SCOPES: &str = prelude!("lanes" "spawning" "scheduler");

/// The size of a `Domain` or a `Round`.
pub(super) const PART_WORDS: usize = 15;

/// Kernels that cost at most this many statements do `POINTS_PER_THREAD` points at a time.
const SMALL_KERNEL: usize = 48;
const POINTS_PER_THREAD: usize = 4;

/// The size of a `Window` in `prelude/memory.cuh`.
pub(super) const WINDOW_WORDS: usize = 7;

/// What the code is specialised for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Variant {
    pub several_devices: bool,
    pub known_indices_fit: bool,
    pub has_boundaries: bool,
    /// Whether the grid is smaller than the work, so that each block goes on to further parts of it.
    /// A compiler takes whatever it can out of that loop, which costs many registers.
    pub strides: bool,
    pub max_threads: usize,
    /// The number of tokens, each of which has a stamp as an array does.
    pub tokens: usize,
}

/// A kernel in C++, and what launching it takes.
pub(crate) struct Translation {
    pub(super) name: String,
    text: String,
    pub(super) is_hierarchy: bool,
    is_remote: bool,
    /// Whether a view may stand for a variable; see `ir/fusion.rs`.
    pub(super) is_fused: bool,
    /// The words that each leaf of the parameters takes among the arguments.
    pub(super) leaves: Vec<usize>,
    /// The size of all reductions' partial results together, or 0.
    pub(super) partial_bytes: usize,
    pub(super) points_per_thread: usize,
    /// Whether a point reads from the rows above or below its own.
    pub(super) is_stencil: bool,
    /// Whether it can fail even if its known indices fit.
    pub(super) may_fail: bool,
    /// Whether the threads of a block are known to reach each barrier and warp operation together.
    is_uniform: bool,
    /// The places that can fault or wait, which the code numbers from 1.
    pub(super) sites: Vec<Site>,
    pub(super) scratch: Vec<ScratchUse>,
    pub(super) known_indices: Vec<KnownIndex>,
    pub(super) uses_atomics: bool,
    pub(super) uses_warps: bool,
    /// Whether the innermost level lies within a block, whatever its width.
    pub(super) has_block_level: bool,
    /// How many levels the outermost barrier has in view, or 0.
    pub(super) widest_barrier: usize,
    /// For a scope of threads, its functions and their names.
    pub(super) spawned: Vec<(TypeId, &'static str)>,
}

impl Translation {
    /// `parameters` are those of the kernel, the first included; or a thread and a scope's data.
    pub fn new(mut program: Program, parameters: &[Type]) -> Self {
        let levels: &[LevelSpec] =
            if let Type::Threads(levels) = &parameters[0] { levels } else { &[] };
        program.drop_decided_checks();
        let leaves: Vec<_> = parameters[1..].iter().flat_map(Type::leaves).collect();
        let partials = leaves.iter().filter_map(|leaf| match leaf {
            Type::Reduce { element, .. } => Some(element.bytes().next_multiple_of(16)),
            _ => None,
        });
        let name_of = |function: usize| program.functions[function].name;
        let is_small = Costs::new(&program).of_function(program.kernel) <= SMALL_KERNEL;
        let has_block_level = hierarchy::innermost_scope(levels) == Some(Scope::Thread);
        let is_point = matches!(parameters[0], Type::Point(_));
        let first = program.spawned.first().map_or(program.kernel, |root| root.function);
        let mut translation = Self {
            name: names::identifier(name_of(first)),
            text: String::new(),
            is_hierarchy: !levels.is_empty(),
            is_fused: false,
            is_remote: leaves.iter().any(|leaf| matches!(leaf, Type::Remote(_))),
            leaves: leaves.iter().copied().map(leaf_words).collect(),
            partial_bytes: partials.sum(),
            points_per_thread: if is_small { POINTS_PER_THREAD } else { 1 },
            is_stencil: program.known_indices.iter().any(KnownIndex::is_in_another_row),
            may_fail: !is_point || !program.reductions.is_empty() || program.may_fail(),
            is_uniform: has_block_level && program.waits_uniformly(),
            sites: program.sites.clone(),
            scratch: program.scratch.clone(),
            known_indices: program.known_indices.clone(),
            uses_atomics: program.uses_atomics,
            uses_warps: program.uses_warps,
            has_block_level,
            widest_barrier: widest_barrier(&program, levels),
            spawned: program.spawned.iter().map(|it| (it.key, name_of(it.function))).collect(),
        };
        program.version_loops();
        let (mut names, costs) = (Names::default(), Costs::new(&program));
        let functions: String = (0..program.functions.len())
            .map(|at| statements::function(&program, &costs, at, &mut names))
            .collect();
        let entry = match parameters {
            [Type::DeviceThread, data] => {
                dispatch::write(&translation.name, &program, data, &mut names)
            }
            _ => entry::write(&translation, &program, parameters, &mut names),
        };
        translation.text = format!(
            "{}namespace fn {{\n\n{functions}}}  // namespace fn\n\n{entry}",
            names.definitions()
        );
        translation
    }

    pub fn source(&self, variant: Variant) -> String {
        let Variant {
            several_devices,
            known_indices_fit,
            has_boundaries,
            strides,
            max_threads,
            tokens,
        } = variant;
        let mut source = format!(
            "// The kernel `{}` comes after stf's prelude.\n\nnamespace stf::config {{\n",
            self.name
        );
        let switches = [
            ("is_hierarchy", self.is_hierarchy),
            ("several_devices", several_devices),
            ("known_indices_fit", known_indices_fit),
            ("has_boundaries", has_boundaries),
            ("is_fused", self.is_fused),
            ("strides", strides),
            ("meets", self.meets()),
            ("is_uniform", self.is_uniform),
            ("is_stencil", self.is_stencil),
            ("uses_warps", self.uses_warps),
            ("has_scratch", !self.scratch.is_empty()),
            ("has_global_scratch", !self.scratch.iter().all(|it| self.is_in_block(it))),
        ];
        let counts = [
            ("max_threads", max_threads),
            ("points_per_thread", self.points_per_thread),
            ("widest_slot", MAX_LEVELS - self.widest_barrier),
            ("stamps", self.stamps(tokens)),
            ("argument_bytes", self.argument_bytes(tokens)),
            ("scratch_buffers", self.scratch.len().max(1)),
        ];
        for (name, value) in switches {
            _ = writeln!(source, "constexpr bool {name} = {value};");
        }
        for (name, value) in counts {
            _ = writeln!(source, "constexpr unsigned {name} = {value};");
        }
        let specific = match self.is_hierarchy {
            true => FOR_THREADS,
            false if self.spawned.is_empty() => FOR_POINTS,
            false => FOR_SCOPES,
        };
        let remote = if self.is_remote { FOR_REMOTE } else { "" };
        format!("{source}}}\n\n{COMMON}{specific}{remote}// The kernel.\n\n{}", self.text)
    }

    pub(super) fn stamps(&self, tokens: usize) -> usize {
        (self.leaves.len() + tokens).max(1)
    }

    pub(super) fn task_words(&self, tokens: usize) -> usize {
        9 + 3 * self.stamps(tokens) + self.scratch.len().max(1)
    }

    /// The size of `Arguments`: a `Task`, a `Grid`, a `Domain` or a `Round`, and the leaves.
    pub(super) fn argument_bytes(&self, tokens: usize) -> usize {
        let part = if self.is_hierarchy { 18 } else { PART_WORDS };
        8 * (self.task_words(tokens) + part + self.leaves.iter().sum::<usize>())
    }

    pub(super) fn is_in_block(&self, scratch: &ScratchUse) -> bool {
        self.has_block_level && scratch.depth == 1
    }

    /// Whether the threads of a block wait for each other when they have returned.
    pub(super) fn meets(&self) -> bool {
        self.uses_warps || self.widest_barrier > 0
    }
}

/// A group meets at its barriers, and once at the start if it has scratch memory to clear. Threads
/// that spin for each other must all be resident too, which a barrier at their end ensures.
fn widest_barrier(program: &Program, levels: &[LevelSpec]) -> usize {
    let barriers = program.sites.iter().filter_map(|site| match site.kind {
        SiteKind::Barrier(depth) => Some(depth),
        _ => None,
    });
    let scratch = program.scratch.iter().map(|scratch| scratch.depth);
    let spinners = (program.spinning != Spinning::Never).then(|| hierarchy::con_depth(levels));
    barriers.chain(scratch).chain(spinners).max().unwrap_or(0)
}

/// The size of a `View`, a `Result`, a `Symmetric` or a `Source`, in words.
fn leaf_words(ty: &Type) -> usize {
    1 + match ty {
        Type::View { rank, element, .. } => {
            let has_constant = element.bytes() <= MAX_CONSTANT_BYTES;
            let constant = if has_constant { element.bytes().div_ceil(8).max(1) } else { 1 };
            (*rank).max(1) + WINDOW_WORDS + 1 + constant
        }
        Type::Reduce { .. } => 1,
        Type::Remote(_) => 2,
        _ => ty.bytes().div_ceil(8).max(1),
    }
}
