//! From a traced kernel to CUDA C++ that needs no header.

mod dispatch;
mod entry;
mod expressions;
mod frames;
mod log;
mod messages;
mod names;
mod records;
mod reductions;
mod report;
mod scratch;
mod statements;
mod unrolling;
mod variant;
mod versions;

use std::any::TypeId;

pub(super) use self::log::{LOG_COUNT_BYTES, Log, LogUse};
use self::names::Names;
use self::reductions::PartialBytes;
pub(super) use self::report::{Report, Reporter};
use self::scratch::ScratchLayout;
pub(crate) use self::variant::Variant;
pub(super) use self::variant::{NARROW_LIMIT, reciprocal};
use crate::hierarchy::{self, LevelSpec, Scope};
use crate::ir::{Costs, KnownIndex, Program, Proof, Site, SiteKind, Spinning, Type};
use crate::kernel::MAX_CONSTANT_BYTES;

/// The size of a `Domain` or a `Round`, and that of a `Grid`.
pub(super) const PART_WORDS: usize = 16;
pub(super) const GRID_WORDS: usize = 31;

/// Kernels that cost at most this many statements do `POINTS_PER_THREAD` points at a time.
const SMALL_KERNEL: usize = 48;
const POINTS_PER_THREAD: usize = 4;

/// The size of a `Window` in `prelude/memory.cuh`.
pub(super) const WINDOW_WORDS: usize = 7;

/// The kernel's functions, with some of its checks.
struct Code {
    text: String,
    /// Whether it can fail even if its known indices fit.
    may_fail: bool,
}

/// A kernel in C++, and what launching it takes.
pub(crate) struct Translation {
    pub(super) name: String,
    /// With the checks that constants do not decide, and without those that `proof` covers.
    codes: Vec<Code>,
    /// `None` if no task's values could prove more than the constants and the known indices do.
    pub(super) proof: Option<Proof>,
    pub(super) is_hierarchy: bool,
    is_remote: bool,
    /// Whether a view may stand for a variable; see `ir/fusion.rs`.
    pub(super) is_fused: bool,
    /// The words that each leaf of the parameters takes among the arguments.
    pub(super) leaves: Vec<usize>,
    pub(super) partial_bytes: PartialBytes,
    pub(super) points_per_thread: usize,
    /// Whether a point reads from the rows above or below its own.
    pub(super) is_stencil: bool,
    /// Whether the threads of a block are known to reach each barrier and warp operation together.
    is_uniform: bool,
    /// The places that can fault or wait, which the code numbers from 1.
    pub(super) sites: Vec<Site>,
    pub(super) log: Option<LogUse>,
    pub(super) scratch: ScratchLayout,
    pub(super) known_indices: Vec<KnownIndex>,
    pub(super) uses_atomics: bool,
    /// Whether a block can rely on seeing what another block has written.
    blocks_communicate: bool,
    pub(super) uses_warps: bool,
    /// Whether the innermost level lies within a block, whatever its width.
    has_block_level: bool,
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
        let leaves: Vec<_> = parameters[1..].iter().flat_map(Type::leaves).collect();
        let name_of = |function: usize| program.functions[function].name;
        let is_small = Costs::new(&program).of_function(program.kernel) <= SMALL_KERNEL;
        let has_block_level = hierarchy::innermost_scope(levels) == Some(Scope::Thread);
        let widest_barrier = widest_barrier(&program, levels);
        let stays_in_blocks = widest_barrier <= usize::from(has_block_level);
        let first = program.spawned.first().map_or(program.kernel, |root| root.function);
        let mut translation = Self {
            name: names::identifier(name_of(first)),
            codes: Vec::new(),
            proof: None,
            is_hierarchy: !levels.is_empty(),
            is_fused: false,
            is_remote: leaves.iter().any(|leaf| matches!(leaf, Type::Remote(_))),
            leaves: leaves.iter().copied().map(leaf_words).collect(),
            partial_bytes: PartialBytes::of(&leaves),
            points_per_thread: if is_small { POINTS_PER_THREAD } else { 1 },
            is_stencil: program.known_indices.iter().any(KnownIndex::is_in_another_row),
            is_uniform: has_block_level && program.waits_uniformly(),
            sites: program.sites.clone(),
            log: LogUse::of(&program),
            scratch: ScratchLayout::new(&program.scratch, levels),
            known_indices: program.known_indices.clone(),
            uses_atomics: program.uses_atomics,
            uses_warps: program.uses_warps,
            has_block_level,
            widest_barrier,
            blocks_communicate: program.uses_atomics || program.polls() || !stays_in_blocks,
            spawned: program.spawned.iter().map(|it| (it.key, name_of(it.function))).collect(),
        };
        // Threads that may diverge, or that wait for other blocks, can fail without any check.
        let waits_may_fail = translation.meets() && !(translation.is_uniform && stays_in_blocks);
        let proof = Proof::new(&program, parameters, &program.known_sites());
        program.proven_sites.clone_from(&proof.decided);
        let mut programs = vec![program];
        if !proof.provable.is_empty() {
            programs.push(programs[0].clone());
            programs[1].proven_sites.extend(&proof.provable);
            translation.proof = Some(proof);
        }
        for program in programs {
            let may_fail = waits_may_fail || program.may_fail();
            let text = translation.write(program, parameters);
            translation.codes.push(Code { text, may_fail });
        }
        translation
    }

    fn write(&self, mut program: Program, parameters: &[Type]) -> String {
        if self.is_uniform {
            program.complete_sites = program.complete_waits();
        }
        program.version_loops();
        let (mut names, costs) = (Names::default(), Costs::new(&program));
        let functions: String = (0..program.functions.len())
            .map(|at| statements::function(&program, &costs, at, &mut names))
            .collect();
        let entry = match parameters {
            [Type::DeviceThread, data] => dispatch::write(&self.name, &program, data, &mut names),
            _ => entry::write(self, &program, parameters, &mut names),
        };
        format!(
            "{}namespace fn {{\n\n{functions}}}  // namespace fn\n\n{entry}",
            names.definitions()
        )
    }

    pub(super) fn stamps(&self, tokens: usize) -> usize {
        (self.leaves.len() + tokens).max(1)
    }

    pub(super) fn task_words(&self, tokens: usize) -> usize {
        9 + 3 * self.stamps(tokens) + self.scratch.buffers.len().max(1) + self.log_addresses()
    }

    /// The size of `Arguments`: a `Task`, a `Grid`, a `Domain` or a `Round`, and the leaves.
    pub(super) fn argument_bytes(&self, tokens: usize) -> usize {
        let part = if self.is_hierarchy { GRID_WORDS } else { PART_WORDS };
        8 * (self.task_words(tokens) + part + self.leaves.iter().sum::<usize>())
    }

    pub(super) fn reduces(&self) -> bool {
        self.partial_bytes.whole > 0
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
