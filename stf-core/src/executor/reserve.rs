//! Worker index 0, and the thread that fills it when no submitter does.
//!
//! With as many workers as cores, a busy submitter would be one thread too many. So the last
//! worker stays in reserve. It looks once a tick, and steps in only if work is waiting and the
//! submitters have gone quiet. When nothing happens it goes dormant, by the same write-then-read
//! rule as a sleeper in `idle.rs`.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::{Pool, WhenIdle, Worker, spin_until};
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicBool, AtomicUsize, nap, thread};

const TICK: Duration = Duration::from_millis(1);

/// In check mode tasks are held back for longer, so that there are many to choose from.
const CHECKING_TICK: Duration = Duration::from_millis(100);

/// Submissions in a tick that count as busy. At that rate the submitter soon has too many tasks
/// in flight, and takes the index itself.
const BUSY: usize = 100;

pub(super) struct Reserve {
    helping: bool,
    thread: OnceLock<thread::Thread>,
    dormant: AtomicBool,
    zero: CachePadded<IndexZero>,
    submissions: CachePadded<AtomicUsize>,
}

#[derive(Default)]
struct IndexZero {
    taken: AtomicBool,
    /// How many submitters would like it.
    wanted: AtomicUsize,
    /// A waiter will not help, so the reserve is not to wait out a tick.
    summoned: AtomicBool,
}

impl Reserve {
    /// Without `helping`, index 0 has an ordinary worker and there is no reserve.
    pub fn new(helping: bool) -> Self {
        Self {
            helping,
            thread: OnceLock::new(),
            dormant: AtomicBool::new(false),
            zero: CachePadded::new(IndexZero {
                taken: AtomicBool::new(!helping),
                ..IndexZero::default()
            }),
            submissions: CachePadded::default(),
        }
    }

    pub fn set_thread(&self, thread: thread::Thread) {
        self.thread.get_or_init(|| thread);
    }

    /// Calls do not overlap.
    #[inline]
    pub fn count_submission(&self) {
        self.submissions.store(self.submissions.load(Relaxed).wrapping_add(1), Relaxed);
    }

    #[inline]
    pub fn is_dormant(&self) -> bool {
        self.dormant.load(SeqCst)
    }

    pub fn is_zero_free(&self) -> bool {
        !self.zero.taken.load(SeqCst)
    }

    /// Makes a dormant reserve look again after a tick.
    pub fn rouse(&self) {
        if self.is_dormant() && self.dormant.swap(false, SeqCst) {
            self.unpark();
        }
    }

    /// Makes the reserve look at once.
    pub fn summon(&self) {
        self.zero.summoned.store(true, SeqCst);
        self.dormant.store(false, SeqCst);
        self.unpark();
    }

    /// Lets a submitter `work` in index 0, and returns whether it did. It asks for a taken index
    /// only briefly, and not once `give_up`: whoever has the index computes in its place.
    pub fn as_worker_zero(
        &self,
        pool: &Arc<Pool>,
        give_up: impl Fn() -> bool,
        work: impl FnOnce(&mut Worker<'_>),
    ) -> bool {
        let mut has_index = self.take_zero();
        if !has_index {
            self.zero.wanted.fetch_add(1, SeqCst);
            spin_until(|| {
                has_index = self.helping && self.take_zero();
                has_index || give_up()
            });
            self.zero.wanted.fetch_sub(1, SeqCst);
        }
        if has_index {
            self.work_as_zero(pool, work);
        }
        has_index
    }

    /// The reserve thread's life.
    pub fn serve(&self, pool: &Arc<Pool>) {
        while !pool.is_stopping() {
            let before = self.submissions.load(Relaxed);
            let since = |count: usize| self.submissions.load(Relaxed).wrapping_sub(count);
            if !self.zero.summoned.load(SeqCst) {
                nap(if pool.is_checking { CHECKING_TICK } else { TICK });
            }
            if !self.zero.summoned.swap(false, SeqCst) && since(before) >= BUSY {
                continue;
            }
            if pool.has_work() && self.take_zero() {
                let start = self.submissions.load(Relaxed);
                let relieved = || self.zero.wanted.load(SeqCst) > 0 || since(start) >= BUSY;
                self.work_as_zero(pool, |worker| worker.work(WhenIdle::Leave, relieved));
            } else if since(before) == 0 {
                self.lie_dormant(pool);
            }
        }
    }

    fn lie_dormant(&self, pool: &Pool) {
        self.dormant.store(true, SeqCst);
        let is_needed = || pool.has_work() && self.is_zero_free();
        while self.is_dormant() && !is_needed() && !pool.is_stopping() {
            thread::park();
        }
        self.dormant.store(false, SeqCst);
    }

    fn take_zero(&self) -> bool {
        self.is_zero_free() && !self.zero.taken.swap(true, SeqCst)
    }

    fn work_as_zero(&self, pool: &Arc<Pool>, work: impl FnOnce(&mut Worker<'_>)) {
        work(&mut Worker::new(pool, 0));
        self.zero.taken.store(false, SeqCst);
        if pool.has_work() {
            pool.announce_work();
        }
    }

    fn unpark(&self) {
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
    }
}
