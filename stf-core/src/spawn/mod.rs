//! Threads that kernels spawn: what their code calls, the host's side of a scope, and the scheduler
//! on the CPU. That on a GPU is in `backend/cuda/prelude`, and follows the same protocol.
//!
//! Each *lane* of a thread is a future in a record of its own. A lane that waits leaves a request
//! and returns, as do the parents in whose polls it runs. So no stack holds it, and any worker can go
//! on with it.

mod backlog;
mod child;
mod fault;
mod feed;
mod function;
mod lane;
mod locks;
#[cfg(test)]
mod model_tests;
mod scheduler;
mod stock;
mod thread;
mod unsplit;
mod waits;
mod worker;

use std::time::Duration;

pub use child::Child;
pub(crate) use fault::{ThreadFault, deadlock, in_function};
pub(crate) use feed::{Feed, MAX_FED, Order};
pub(crate) use function::{MAX_WORDS, Words};
pub use function::{Portable, Spawn, Spawnable, WithData};
pub use locks::{ThreadCondvar, ThreadMutex};
pub(crate) use scheduler::run;
pub use thread::DeviceThread;

/// How many mutexes a scope has, and how many condition variables.
pub(crate) const LOCKS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// `None` for as many as suit the place.
    pub workers: Option<usize>,
    pub lanes: usize,
    pub depth: usize,
    /// How long a lane may stay in an idle loop; see `kernel/turns.rs`.
    pub patience: Duration,
}

/// In microseconds. It is 35 years, and keeps every clock from overflowing.
const MAX_SLEEP: u64 = 1 << 50;
