//! Stacks for kernel code.
//!
//! Any thread that waits for a task may run its kernel, and nothing is known of that thread's stack.
//! So kernel code runs on a stack of its own, whose size follows from the kernel. Only the pages
//! that it touches take memory, and each thread keeps its stacks for the next kernel.

use std::cell::{Cell, RefCell};

use corosensei::stack::{DefaultStack, Stack};

use crate::error::{Result, bail};

/// For the runtime's own frames, with those that unwind or report a fault.
const BASE_BYTES: usize = 1 << 20;

/// How many copies of each value a stack has room for. A debug build makes one in each function
/// that the value passes through, and shares no stack slots.
const COPIES: usize = 16;

/// A kernel takes one stack on each thread, and one for each member of a gang.
const MAX_SPARE: usize = 40;

thread_local! {
    static SPARE: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
    /// The bytes of the running stack that no call of `run` has claimed, or 0 on the thread's own.
    static UNCLAIMED: Cell<usize> = const { Cell::new(0) };
}

/// The size of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StackSize(usize);

impl StackSize {
    /// For code whose values, over all its calls, add up to `bytes`.
    pub const fn for_values(bytes: usize) -> Self {
        Self(bytes.saturating_mul(COPIES).saturating_add(BASE_BYTES))
    }

    pub const fn plus(self, bytes: usize) -> Self {
        Self(self.0.saturating_add(bytes))
    }

    /// Runs `work` on a stack of at least this size, and fails if the system has none to give.
    #[inline]
    pub fn run<R>(self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let (mut work, mut result) = (Some(work), None);
        self.run_erased(&mut || result = work.take().map(|work| work()))?;
        result.expect("the work has run")
    }

    /// It is not generic, which keeps users' builds short.
    fn run_erased(self, work: &mut dyn FnMut()) -> Result<()> {
        if let Some(rest) = UNCLAIMED.get().checked_sub(self.0) {
            let _claim = Claim(UNCLAIMED.replace(rest));
            work();
        } else {
            // A task runs some of its own pieces, which so need no second switch.
            let mut stack = Self(self.0.saturating_mul(2)).take()?;
            let _claim = Claim(UNCLAIMED.replace(self.0));
            corosensei::on_stack(&mut stack, work);
            give_back(stack);
        }
        Ok(())
    }

    /// A stack of at least this size, which goes to `give_back` after use.
    pub fn take(self) -> Result<DefaultStack> {
        // The limit is past a guard page, which `BASE_BYTES` has room for.
        let fits = |stack: &DefaultStack| stack.base().get() - stack.limit().get() >= self.0;
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
        let new = || DefaultStack::new(self.0.min(isize::MAX as usize));
        match spare.filter(fits).map_or_else(new, Ok) {
            Ok(stack) => Ok(stack),
            Err(error) => bail!(
                Resources,
                "cannot reserve a stack of {} MiB for the kernel's variables: {error}",
                self.0 >> 20
            ),
        }
    }
}

/// Puts back what was unclaimed before a call of `run`, even if that unwinds.
struct Claim(usize);

impl Drop for Claim {
    fn drop(&mut self) {
        UNCLAIMED.set(self.0);
    }
}

pub(crate) fn give_back(stack: DefaultStack) {
    // A thread that is ending has no list any more, and just frees the stack.
    _ = SPARE.try_with(|spare| {
        let mut spare = spare.borrow_mut();
        if spare.len() < MAX_SPARE {
            spare.push(stack);
        }
    });
}
