//! What a task prints, and the limit on that.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::ir::{Channel, Program, lines_for};
use crate::unwind;

/// How many lines one task may print. A GPU's log has room for all of them.
pub(crate) const MAX_LINES: usize = 4096;

thread_local! {
    /// That of the task whose kernel code is running.
    static CURRENT: RefCell<Option<Arc<Allowance>>> = const { RefCell::new(None) };
    /// The prints that this thread has dropped for that task. A shared count would make workers take turns.
    static DROPPED: Cell<u64> = const { Cell::new(0) };
}

/// What one task has printed. When it goes, it says how many prints were dropped, if any were.
pub(crate) struct Allowance {
    /// `None` for a scope of threads.
    kernel: Option<&'static str>,
    lines: AtomicUsize,
    dropped: AtomicU64,
}

impl Allowance {
    pub fn new(kernel: Option<&'static str>) -> Self {
        Self { kernel, lines: AtomicUsize::new(0), dropped: AtomicU64::new(0) }
    }

    /// For a task of that kernel on the CPU, if it prints.
    #[inline]
    pub fn of(program: &Program) -> Option<Arc<Self>> {
        program.prints.then(|| Arc::new(Self::new(Some(program.functions[program.kernel].name))))
    }

    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
    }

    /// Counts a print, unless it is past the limit. Once one is, all later ones are.
    pub fn admit(&self, numbers: impl FnOnce() -> usize) -> bool {
        self.lines.load(Relaxed) < MAX_LINES && {
            let lines = lines_for(numbers());
            self.lines.fetch_add(lines, Relaxed) + lines <= MAX_LINES
        }
    }

    pub fn note_dropped(&self, prints: u64) {
        self.dropped.fetch_add(prints, Relaxed);
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        let dropped = *self.dropped.get_mut();
        if dropped > 0 {
            let who = self.kernel.map_or("a scope of threads".to_owned(), |it| format!("`{it}`"));
            let notice = format!(
                "stf: {who} has reached the limit of {MAX_LINES} lines for a task; prints dropped: \
                 {dropped}\n"
            );
            // If standard error is closed, there is nobody to tell.
            _ = unwind::contain(|| write(Channel::Error, &notice));
        }
    }
}

/// While it lives, this thread's prints count against a task's allowance.
pub(crate) struct Printing {
    outer: Option<Arc<Allowance>>,
    outer_dropped: u64,
}

impl Printing {
    pub fn begin(allowance: Arc<Allowance>) -> Self {
        Self { outer: CURRENT.replace(Some(allowance)), outer_dropped: DROPPED.replace(0) }
    }
}

impl Drop for Printing {
    fn drop(&mut self) {
        let dropped = DROPPED.replace(self.outer_dropped);
        CURRENT.replace(self.outer.take()).inspect(|allowance| allowance.note_dropped(dropped));
    }
}

/// Whether a print on the CPU goes ahead. Device code that the host calls has no limit.
///
/// It is never inlined, because a coroutine may go on on another thread.
#[inline(never)]
pub(super) fn admit(numbers: fn() -> usize) -> bool {
    let admit = |current: &RefCell<Option<Arc<Allowance>>>| {
        current.borrow().as_ref().is_none_or(|allowance| allowance.admit(numbers))
    };
    let is_admitted = CURRENT.try_with(admit).unwrap_or(true);
    DROPPED.set(DROPPED.get() + u64::from(!is_admitted));
    is_admitted
}

/// The text is whole before the stream is locked, so it stays in one piece. The macros let a test
/// harness capture it.
pub(crate) fn write(channel: Channel, text: &str) {
    match channel {
        Channel::Output => print!("{text}"),
        Channel::Error => eprint!("{text}"),
    }
}
