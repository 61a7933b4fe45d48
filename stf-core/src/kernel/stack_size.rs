//! How much stack a kernel needs on the CPU.

use super::Binding;
use super::lockstep::MAX_BATCH;
use crate::ir::Program;
use crate::stack::StackSize;

/// Arguments by value are copied on the stacks of the threads that submit and start a task.
const MAX_ARGUMENT_BYTES: usize = 64 << 10;

/// The parameters are nested pairs, and a function on such a list copies its tail at each level.
const LIST_LEVELS: usize = 16;

/// In lockstep, each point of a batch has its own variables.
const MAX_LOCKSTEP_VALUE_BYTES: usize = 128 << 10;

/// A variable can have a spare, and a debug build copies both as it makes them.
const LOCKSTEP_COPIES: usize = 4;

/// For a kernel with that typed code and the parameters `P`.
pub(super) fn stack_size<P: Binding>(program: &Program, runs_in_lockstep: bool) -> StackSize {
    let parameters = size_of::<P>() + size_of::<P::Partial>() + argument_bytes::<P>();
    let values = program.value_bytes();
    let of_a_point = || LOCKSTEP_COPIES * values + size_of::<P::Partial>();
    let batch = if runs_in_lockstep { MAX_BATCH * of_a_point() } else { 0 };
    StackSize::for_values(values.saturating_add(LIST_LEVELS * parameters)).plus(batch)
}

pub(super) fn has_room_for_batches(program: &Program) -> bool {
    program.value_bytes() <= MAX_LOCKSTEP_VALUE_BYTES
}

/// Refuses too many, when the program is built.
pub(crate) const fn argument_bytes<P: Binding>() -> usize {
    const {
        assert!(
            size_of::<P::Bound>() <= MAX_ARGUMENT_BYTES,
            "the parameters that are values take at most 64 KiB together: take a large one as a \
             `View<T, 0>`"
        );
        size_of::<P::Bound>()
    }
}
