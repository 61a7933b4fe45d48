//! A kernel as the runtime sees it.

use std::any::{TypeId, type_name};
use std::sync::{PoisonError, RwLock};

use super::Binding;
use super::gang::GangLoop;
use super::lockstep::{Batch, Lane, LockstepLoops};
use super::reduce::{MAX_LANE_BYTES, lane_count};
use super::split::{Cohort, Optional};
use super::stack_size::{has_room_for_batches, stack_size};
use crate::data::Value;
use crate::hierarchy::LevelSpec;
use crate::ir::{
    Analysis, Argument, LoopForm, Obstacle, Program, Trace, Tracer, Type, overwritten_leaves,
};
use crate::stack::StackSize;
use crate::static_map::{StaticMap, static_map};

/// A kernel as a type, which [`#[kernel]`](macro@crate::kernel) defines for each function that it
/// marks.
///
/// # Safety
///
/// Only that macro may implement this trait: the body must be in the kernel language.
pub unsafe trait Kernel: 'static {
    /// The first parameter: a [`Point`](crate::Point), or a
    /// [`thread_hierarchy!`](crate::thread_hierarchy).
    type Thread: Value;

    /// The other parameters, as nested pairs.
    #[doc(hidden)]
    type Params: Binding;

    /// The function's name.
    const NAME: &'static str;

    #[doc(hidden)]
    const WAITS: bool;

    /// Runs one thread. A kernel that never waits is done when this returns.
    #[doc(hidden)]
    fn run(thread: Self::Thread, params: Self::Params) -> impl Future<Output = ()>;

    /// The loops of `run_lockstep`.
    #[doc(hidden)]
    const LOCKSTEP: LockstepLoops = LockstepLoops::NONE;

    /// Runs a batch of points, none of which can fail.
    #[doc(hidden)]
    fn run_lockstep(_: Batch, _arguments: impl Fn(Lane) -> (Self::Thread, Self::Params)) {}

    /// Whether there is a `run_split`, and a `run_suspending`.
    #[doc(hidden)]
    const SPLIT: (bool, bool) = (false, false);

    /// Whether it has `#[kernel(split)]`.
    #[doc(hidden)]
    const MUST_SPLIT: bool = false;

    /// Runs all threads of a block, if no barrier is wider.
    #[doc(hidden)]
    fn run_split(_: Cohort<Optional>, _: Self::Params) {}

    /// Runs all threads of a block, from one wider barrier to the next.
    #[doc(hidden)]
    fn run_suspending(_: Cohort<Optional>, _: Self::Params) -> impl Future<Output = ()> {
        std::future::ready(())
    }

    #[doc(hidden)]
    fn trace() -> Trace;

    // `#[kernel]` defines these again, so that they have the kernel's name.
    crate::__entry_points!();
}

/// What is known of one kernel: its typed code, and what the analyses have found in it. Like the
/// kernel's machine code, it lasts as long as the process.
pub(crate) struct KernelDef {
    pub id: TypeId,
    /// With the generic arguments.
    pub type_name: &'static str,
    /// The first is the point or the hierarchy.
    pub parameters: Vec<Type>,
    pub program: Program,
    pub analysis: Analysis,
    /// The loops at which its points can meet as gangs of coroutines.
    pub gang_loops: Vec<GangLoop>,
    /// Whether its points go through its loops in lockstep, or else why not.
    pub lockstep: Result<(), Obstacle>,
    pub lockstep_loops: LockstepLoops,
    /// Whether the order of its points can change the bits of a reduction.
    pub reduces_floats: bool,
    /// Whether the element of some reduction is too large for lanes.
    pub has_large_reduction: bool,
    /// As in `Analysis::can_have_interior`.
    pub can_have_interior: bool,
    /// Whether its reductions of floats use their lanes. Without an interior there are no vectors to gain.
    pub has_lanes: bool,
    pub lane_count: usize,
    pub waits: bool,
    /// As in `Kernel::SPLIT`.
    pub can_split: (bool, bool),
    pub must_split: bool,
    pub stack_size: StackSize,
    /// The leaves that are a `ViewMut` whose element each point sets before it reads it.
    pub overwritten_leaves: Vec<usize>,
}

impl KernelDef {
    pub fn of<K: Kernel>() -> &'static Self {
        static KNOWN: RwLock<StaticMap<TypeId, &KernelDef>> = RwLock::new(static_map());
        let id = TypeId::of::<K>();
        let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner).get(&id).copied();
        known.unwrap_or_else(|| {
            let def = Self::trace::<K>();
            let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
            known.entry(id).or_insert_with(|| Box::leak(Box::new(def)))
        })
    }

    #[cold]
    fn trace<K: Kernel>() -> Self {
        let mut parameters = vec![K::Thread::__type()];
        K::Params::list_types(&mut parameters);
        let (program, analysis) = Tracer::program(K::trace(), &parameters);
        let leaves = parameters[1..].iter().flat_map(Type::leaves);
        let float_bytes = Vec::from_iter(leaves.filter_map(|leaf| match leaf {
            Type::Reduce { element, .. } if element.has_floats() => Some(element.bytes()),
            _ => None,
        }));
        let is_large = |leaf: &Type| matches!(leaf, Type::Reduce { element, .. } if element.bytes() > MAX_LANE_BYTES);
        let has_large_reduction = parameters[1..].iter().flat_map(Type::leaves).any(is_large);
        let orders_floats = float_bytes.iter().any(|&bytes| bytes > MAX_LANE_BYTES);
        let lockstep = match has_large_reduction || !has_room_for_batches(&program) {
            true => Err(Obstacle { location: None, cause: "a point's variables are too large" }),
            false => analysis.lockstep(&program, |location| K::LOCKSTEP.at(location)),
        };
        Self {
            id: TypeId::of::<K>(),
            type_name: type_name::<K>(),
            parameters,
            waits: K::WAITS,
            can_split: K::SPLIT,
            must_split: K::MUST_SPLIT,
            stack_size: stack_size::<K::Params>(&program, lockstep.is_ok()),
            lockstep,
            lockstep_loops: K::LOCKSTEP,
            overwritten_leaves: overwritten_leaves(&program).into_iter().collect(),
            gang_loops: if orders_floats { Vec::new() } else { gang_loops(&analysis) },
            reduces_floats: !float_bytes.is_empty(),
            has_large_reduction,
            can_have_interior: analysis.can_have_interior(),
            lane_count: lane_count::<K::Params>(),
            has_lanes: K::Params::HAS_LANES && analysis.can_have_interior(),
            analysis,
            program,
        }
    }

    /// Whether consecutive points of a shape with these `extents`, which is inside every array, use
    /// consecutive elements of each, and nothing depends on where rows end.
    pub fn can_flatten(&self, extents: &[usize], arguments: &[Argument<'_>]) -> bool {
        let has_same_rows = |argument: &Argument<'_>| match argument {
            Argument::View { extents: own @ [_, ..], .. } => own.get(1..) == extents.get(1..),
            _ => true,
        };
        let has_no_order =
            !self.reduces_floats && self.gang_loops.is_empty() && self.lockstep.is_err();
        self.analysis.is_pointwise && has_no_order && arguments.iter().all(has_same_rows)
    }

    /// The levels of the kernel's hierarchy; none for a `parallel_for`.
    pub fn levels(&self) -> &[LevelSpec] {
        if let Type::Threads(levels) = &self.parameters[0] { levels } else { &[] }
    }
}

/// A loop in a helper can be reached in several ways, and must be fit for a gang in each.
fn gang_loops(analysis: &Analysis) -> Vec<GangLoop> {
    let is_fit = |location| {
        let mut forms =
            analysis.loops.iter().filter(|it| it.location == location).map(|it| it.form);
        forms.all(|form| matches!(form, LoopForm::Gang | LoopForm::Unrolled))
    };
    let fit = analysis.loops.iter().filter(|it| it.form == LoopForm::Gang && is_fit(it.location));
    fit.map(|it| GangLoop { location: it.location, cost: it.cost }).collect()
}
