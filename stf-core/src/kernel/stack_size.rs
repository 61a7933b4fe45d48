//! How much stack a kernel needs on the CPU.

use super::Binding;
use crate::ir::Program;
use crate::stack::StackSize;

/// Arguments by value are copied on the stacks of the threads that submit and start a task.
const MAX_ARGUMENT_BYTES: usize = 64 << 10;

/// The parameters are nested pairs, and a function on such a list copies its tail at each level.
const LIST_LEVELS: usize = 16;

/// For a kernel with that typed code and the parameters `P`.
pub(super) fn stack_size<P: Binding>(program: &Program) -> StackSize {
    let parameters = size_of::<P>() + size_of::<P::Partial>() + argument_bytes::<P>();
    StackSize::for_values(program.value_bytes().saturating_add(LIST_LEVELS * parameters))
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
