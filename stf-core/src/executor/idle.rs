//! Sleeping and waking.
//!
//! A thread without work is first a *searcher*, then a *sleeper*. Whoever publishes work wakes a
//! sleeper only if nobody searches, which keeps system calls off the hot path. No work is
//! stranded, because each side writes and then reads, all sequentially consistent:
//!
//! - A publisher adds the work, then looks for searchers and sleepers.
//! - A searcher that gives up joins the sleepers and stops searching, then looks for work again.
//! - The last searcher to leave for any other reason looks again too, and announces what it sees.
//!
//! So either the publisher sees that nobody searches and wakes a sleeper, or the searcher that it
//! counted on sees the work. For work that is bound to a NUMA domain it counts on no searcher.

use std::ops::Range;

use crossbeam_utils::CachePadded;

use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicUsize, Mutex, thread};

#[derive(Default)]
pub(super) struct Idle {
    searching: CachePadded<AtomicUsize>,
    /// The length of `sleepers`.
    asleep: CachePadded<AtomicUsize>,
    /// Each with its worker index.
    sleepers: Mutex<Vec<(thread::Thread, usize)>>,
}

impl Idle {
    #[inline]
    pub fn has_sleepers(&self) -> bool {
        self.asleep.load(SeqCst) > 0
    }

    #[inline]
    pub fn has_searchers(&self) -> bool {
        self.searching.load(SeqCst) > 0
    }

    /// About how many threads search or sleep.
    pub fn count(&self) -> usize {
        self.searching.load(SeqCst) + self.asleep.load(SeqCst)
    }

    /// Returns how many search now.
    pub fn start_searching(&self) -> usize {
        self.searching.fetch_add(1, SeqCst) + 1
    }

    /// Returns whether the caller was the last searcher.
    pub fn stop_searching(&self) -> bool {
        self.searching.fetch_sub(1, SeqCst) == 1
    }

    /// Turns a sleeper in one of `indices` into a searcher, if there is one.
    pub fn wake_one(&self, indices: Range<usize>) -> bool {
        let mut sleepers = self.sleepers.lock();
        let Some(at) = sleepers.iter().rposition(|it| indices.contains(&it.1)) else {
            return false;
        };
        let (sleeper, _) = sleepers.remove(at);
        self.count_as_searching();
        drop(sleepers);
        sleeper.unpark();
        true
    }

    /// Puts a searcher to sleep until it is woken or `has_reason_to_wake`. It searches again
    /// afterwards.
    pub fn sleep(&self, index: usize, has_reason_to_wake: impl Fn() -> bool) {
        let me = thread::current();
        let position = |sleepers: &[(thread::Thread, usize)]| {
            sleepers.iter().position(|(sleeper, _)| sleeper.id() == me.id())
        };
        let mut sleepers = self.sleepers.lock();
        sleepers.push((me.clone(), index));
        self.asleep.fetch_add(1, SeqCst);
        self.searching.fetch_sub(1, SeqCst);
        drop(sleepers);

        while !has_reason_to_wake() && position(&self.sleepers.lock()).is_some() {
            thread::park();
        }

        let mut sleepers = self.sleepers.lock();
        if let Some(at) = position(&sleepers) {
            sleepers.remove(at);
            self.count_as_searching();
        }
    }

    fn count_as_searching(&self) {
        self.searching.fetch_add(1, SeqCst);
        self.asleep.fetch_sub(1, SeqCst);
    }
}
