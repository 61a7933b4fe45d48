//! Running threads that may spin for each other, on any number of workers.
//!
//! A loop can spin in a function that is not `async`, where a future cannot return. So the futures
//! of such a kernel are polled inside coroutines, which its loops suspend; see `kernel/turns.rs`.
//! A coroutine lasts for one poll, so a thread has a stack only while it is in a long loop.

use std::panic::Location;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use corosensei::{Coroutine, CoroutineResult};

use crate::error::{Result, bail};
use crate::kernel::turns::{Pause, endless_wait, set_yielder};
use crate::stack::{self, StackSize};

/// Each stack is two mappings, of which Linux allows a process 65,530. Further threads start when
/// one of these has left its loop.
const MAX_COROUTINES: usize = 16_384;

/// How many there are in the process.
static COROUTINES: AtomicUsize = AtomicUsize::new(0);

/// A place among the `MAX_COROUTINES`.
struct Permit(());

impl Permit {
    fn acquire() -> Option<Self> {
        let is_free = COROUTINES.fetch_add(1, Relaxed) < MAX_COROUTINES;
        Some(Self(())).filter(|_| is_free)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        COROUTINES.fetch_sub(1, Relaxed);
    }
}

/// A poll that has given way.
type Suspended = (Coroutine<(), Pause, ()>, Permit);

/// The coroutines of one block's futures. Dropping one unwinds its stack.
pub(super) struct Spinners {
    stack_size: StackSize,
    suspended: Vec<Option<Suspended>>,
}

impl Spinners {
    pub fn new(stack_size: StackSize, futures: usize) -> Self {
        Self { stack_size, suspended: (0..futures).map(|_| None).collect() }
    }

    /// Goes on with the poll of a future that has given way, or else starts `poll`, and notes in
    /// `progress` how far that got.
    ///
    /// # Safety
    ///
    /// What `poll` borrows outlives `self`, and may move between OS threads with it.
    pub unsafe fn poll(
        &mut self,
        future: usize,
        poll: Box<dyn FnOnce() + '_>,
        progress: &mut Progress,
    ) -> Result<()> {
        let (mut coroutine, permit) = match self.suspended[future].take() {
            Some(suspended) => suspended,
            None => {
                let Some(permit) = Permit::acquire() else {
                    progress.lacks_stacks = true;
                    return Ok(());
                };
                // SAFETY: the caller's contract; the coroutine is dropped with `self` at the latest.
                let poll: Box<dyn FnOnce()> = unsafe { std::mem::transmute(poll) };
                let body = move |yielder: &_, ()| {
                    set_yielder(yielder);
                    poll();
                };
                (Coroutine::with_stack(self.stack_size.take()?, body), permit)
            }
        };
        let _leaves = LeavesCoroutine;
        match coroutine.resume(()) {
            CoroutineResult::Yield(pause) => {
                match pause {
                    Pause::Busy => progress.has_worked = true,
                    Pause::Idle(site) => progress.idle_at = Some(site),
                }
                self.suspended[future] = Some((coroutine, permit));
            }
            CoroutineResult::Return(()) => {
                progress.has_advanced = true;
                stack::give_back(coroutine.into_stack());
            }
        }
        Ok(())
    }
}

/// Notes that no coroutine runs on this thread any more, even after a fault.
struct LeavesCoroutine;

impl Drop for LeavesCoroutine {
    fn drop(&mut self) {
        set_yielder(ptr::null());
    }
}

/// What some threads did when each had one go.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    /// Some have neither ended nor come to a barrier.
    pub is_unfinished: bool,
    /// One has come to an `.await` or to its end.
    has_advanced: bool,
    /// One has given way in a loop that may do work.
    has_worked: bool,
    /// Where one has only waited.
    idle_at: Option<&'static Location<'static>>,
    /// One could not start for lack of a coroutine.
    lacks_stacks: bool,
}

impl Progress {
    pub fn merge(self, other: Self) -> Self {
        Self {
            is_unfinished: self.is_unfinished || other.is_unfinished,
            has_advanced: self.has_advanced || other.has_advanced,
            has_worked: self.has_worked || other.has_worked,
            idle_at: self.idle_at.or(other.idle_at),
            lacks_stacks: self.lacks_stacks || other.lacks_stacks,
        }
    }
}

/// Ends the rounds of a group of threads of which none gets any further.
pub(super) struct StallTimer {
    patience: Duration,
    stalled_since: Option<Instant>,
}

impl StallTimer {
    pub fn new(patience: Duration) -> Self {
        Self { patience, stalled_since: None }
    }

    /// `progress` is of all threads in the group.
    pub fn check(&mut self, progress: Progress) -> Result<()> {
        let only_waits = progress.idle_at.filter(|_| !progress.has_worked);
        if progress.has_advanced || (only_waits.is_none() && !progress.lacks_stacks) {
            self.stalled_since = None;
            return Ok(());
        }
        if self.stalled_since.get_or_insert_with(Instant::now).elapsed() <= self.patience {
            std::thread::yield_now();
            return Ok(());
        }
        match only_waits {
            Some(site) if !progress.lacks_stacks => Err(endless_wait(self.patience, site)),
            _ => bail!(
                Resources,
                "at most {MAX_COROUTINES} threads can spin at once on the CPU, and for {} s none \
                 has stopped so that the rest could start: wait with `sync` instead",
                self.patience.as_secs()
            ),
        }
    }
}
