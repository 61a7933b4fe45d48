//! A kernel as the runtime sees it.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use super::Binding;
use super::split::{Cohort, Optional};
use crate::data::Value;
use crate::ir::{Program, Spinning, Trace, Tracer, Type, overwritten_leaves};

/// A function marked [`#[kernel]`](macro@crate::kernel).
///
/// # Safety
///
/// Only that macro implements this: the body must be in the kernel language.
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
}

/// The types of a kernel's parameters, the first included.
pub(crate) fn parameter_types<K: Kernel>() -> Vec<Type> {
    let mut types = vec![K::Thread::__type()];
    K::Params::list_types(&mut types);
    types
}

pub(crate) fn program<K: Kernel>() -> Program {
    Tracer::program(K::trace(), parameter_types::<K>())
}

/// What is true of a kernel or of anything that it calls.
#[derive(Clone, Copy, Default)]
pub(crate) struct Facts {
    pub uses_warps: bool,
    /// Why it cannot be split.
    pub obstacle: Option<&'static str>,
    /// A bit for each of the first 128 leaves: whether it is a `ViewMut` whose element each point
    /// of a `parallel_for` sets before it reads it.
    overwritten: u128,
    pub spinning: Spinning,
    /// See `Program::value_bytes`.
    pub value_bytes: usize,
}

impl Facts {
    pub fn of<K: Kernel>() -> Self {
        static KNOWN: RwLock<BTreeMap<TypeId, Facts>> = RwLock::new(BTreeMap::new());
        let key = TypeId::of::<K>();
        let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner).get(&key).copied();
        known.unwrap_or_else(|| {
            let program @ Program { uses_warps, obstacle, spinning, .. } = program::<K>();
            let leaves = overwritten_leaves(&program).into_iter();
            let overwritten = leaves.filter(|&leaf| leaf < 128).map(|leaf| 1 << leaf).sum();
            let value_bytes = program.value_bytes();
            let facts = Self { uses_warps, obstacle, overwritten, spinning, value_bytes };
            KNOWN.write().unwrap_or_else(PoisonError::into_inner).insert(key, facts);
            facts
        })
    }

    /// Whether each point sets its element of that leaf before it reads it.
    pub fn overwrites(self, leaf: usize) -> bool {
        leaf < 128 && self.overwritten >> leaf & 1 == 1
    }
}

/// What a name stands for if `#[device]` has declared no type under it. Errors show this name.
pub struct FunctionWithoutTheDeviceAttribute;
