//! Spreading one task over the workers that have nothing else to do.
//!
//! The task's worker posts a job that lives on its stack, and starts on the pieces. Others visit
//! the post and claim pieces too. The owner returns once the post is closed and the visitors have
//! left, so nobody outlives the job, and it never waits for a thread that has not come.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use super::failures::Failures;
use super::pace::BRIEF;
use super::{Affinity, Pool, spin_until};
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicUsize, Condvar, Mutex, Spin};
use crate::timeline::{Activity, Journal, Role, Track};

type Run<'a> = &'a (dyn Fn(Range<usize>) + Sync);

/// The workers, as a running task sees them.
#[derive(Clone, Copy)]
pub(crate) struct Workers<'a> {
    pub(super) pool: &'a Arc<Pool>,
    pub(super) index: usize,
    pub(super) affinity: Affinity,
}

impl Workers<'_> {
    #[inline]
    pub fn failures(&self) -> &Failures {
        &self.pool.failures
    }

    /// Whether the flow is in check mode.
    #[inline]
    pub fn is_checking(&self) -> bool {
        self.pool.is_checking
    }

    /// The flow's timeline, if it keeps one.
    pub fn journal(&self) -> Option<&Journal> {
        self.pool.journal.as_deref()
    }

    /// Whether the flow is a dry run.
    pub fn is_dry(&self) -> bool {
        self.pool.is_dry
    }

    /// How long a kernel's thread may do nothing but wait for another.
    #[inline]
    pub fn patience(&self) -> Duration {
        self.pool.patience
    }

    /// How many may work on the running task.
    pub fn count(&self) -> usize {
        self.pool.indices(self.affinity).len()
    }

    /// Calls `run`, which must not unwind, with ranges that together are `0..pieces`. Jobs of one
    /// `kind` tend to take equally long. Not for blocking tasks, which have no worker index of their own.
    pub fn for_each(&self, pieces: usize, kind: (usize, u32), run: Run<'_>) {
        if self.count().min(pieces) <= 1 {
            return run(0..pieces);
        }
        let (pace, clock) = (self.pool.paces.of(kind), Spin::start());
        if pace.is_brief() {
            // The first piece shows whether this run is like the others.
            run(0..1);
            if clock.is_younger_than(2 * BRIEF / pieces as u32) {
                run(1..pieces);
                return pace.record(clock.is_younger_than(BRIEF));
            }
            self.share(1..pieces, run);
            pace.record(false);
        } else {
            let is_little_work = self.share(0..pieces, run);
            pace.record(is_little_work || clock.is_younger_than(BRIEF));
        }
    }

    /// Tells whether this worker alone would have been brief, going by the pieces that it has run. The
    /// whole time cannot tell that, since waking many workers and waiting for them can take longer.
    fn share(&self, pieces: Range<usize>, run: Run<'_>) -> bool {
        let indices = self.pool.indices(self.affinity);
        let shares = indices.len().min(pieces.len());
        let start = |share| CachePadded::new(AtomicUsize::new(share * pieces.len() / shares));
        let job = Job { run, next: (0..shares).map(start).collect(), pieces, indices };
        let (board, post) = (&self.pool.board, &self.pool.board.posts[self.index]);
        board.open(post, &job);
        match self.affinity.first() {
            None => self.pool.announce_work(),
            Some(_) => while self.pool.idle.wake_one(job.indices.clone()) {},
        }
        let clock = Spin::start();
        let own = job.drain(self.index);
        let is_little_work = clock.is_younger_than(BRIEF * own as u32 / job.pieces.len() as u32);
        board.close(post, &mut post.state.lock());
        post.wait_for_visitors();
        is_little_work
    }
}

struct Job<'a> {
    run: Run<'a>,
    pieces: Range<usize>,
    /// Those that may work on it.
    indices: Range<usize>,
    /// The next of them in each share. A worker starts on its own share, so that from one kernel to
    /// the next it meets the data that is in its cache.
    next: SmallVec<[CachePadded<AtomicUsize>; 4]>,
}

impl Job<'_> {
    /// Returns how many pieces it has run.
    fn drain(&self, index: usize) -> usize {
        let (shares, mut ran) = (self.next.len(), 0);
        for share in (0..shares).map(|turn| (index - self.indices.start + turn) % shares) {
            let end = (share + 1) * self.pieces.len() / shares;
            let claim = |next| (next < end).then_some(next + 1);
            while let Ok(piece) = self.next[share].fetch_update(Relaxed, Relaxed, claim) {
                (self.run)(self.pieces.start + piece..self.pieces.start + piece + 1);
                ran += 1;
            }
        }
        ran
    }
}

struct JobRef(NonNull<Job<'static>>);

// SAFETY: it stands for a `&Job`, and `Job` is `Sync`.
unsafe impl Send for JobRef {}

#[derive(Default)]
struct Post {
    /// The end of the indices of the workers that may visit, or 0 if it is closed; and their start.
    end: AtomicUsize,
    start: AtomicUsize,
    /// Changes only under the lock.
    visitors: AtomicUsize,
    state: Mutex<PostState>,
    last_visitor_left: Condvar,
}

#[derive(Default)]
struct PostState {
    job: Option<JobRef>,
    owner_sleeps: bool,
}

impl Post {
    fn is_open_to(&self, index: usize) -> bool {
        index < self.end.load(SeqCst) && index >= self.start.load(Relaxed)
    }

    fn wait_for_visitors(&self) {
        let all_left = || self.visitors.load(SeqCst) == 0;
        if spin_until(all_left) {
            return;
        }
        let mut state = self.state.lock();
        state.owner_sleeps = true;
        while !all_left() {
            state = self.last_visitor_left.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        state.owner_sleeps = false;
    }
}

/// A post for each worker.
pub(super) struct Board {
    open_jobs: CachePadded<AtomicUsize>,
    posts: Box<[CachePadded<Post>]>,
}

impl Board {
    pub fn new(workers: usize) -> Self {
        let posts = (0..workers).map(|_| CachePadded::default()).collect();
        Self { open_jobs: CachePadded::default(), posts }
    }

    #[inline]
    pub fn has_open_job(&self) -> bool {
        self.open_jobs.load(SeqCst) > 0
    }

    #[inline]
    pub fn has_job_for(&self, index: usize) -> bool {
        self.has_open_job() && self.posts.iter().any(|post| post.is_open_to(index))
    }

    /// Works on each open job until it has no piece left to claim.
    pub fn help(&self, index: usize, journal: Option<&Journal>) {
        for (owner, post) in self.posts.iter().enumerate().filter(|it| it.1.is_open_to(index)) {
            let state = post.state.lock();
            let (Some(JobRef(job)), true) = (&state.job, post.is_open_to(index)) else { continue };
            let job = *job;
            post.visitors.fetch_add(1, SeqCst);
            drop(state);

            // SAFETY: the owner keeps the job until its visitors have left.
            let drain = || _ = unsafe { job.as_ref() }.drain(index);
            match journal {
                None => drain(),
                Some(journal) => {
                    let name = journal.running[owner].lock().clone();
                    journal.time(Track::Worker(index), Activity { name, role: Role::Share }, drain);
                }
            }

            let mut state = post.state.lock();
            self.close(post, &mut state);
            if post.visitors.fetch_sub(1, SeqCst) == 1 && state.owner_sleeps {
                post.last_visitor_left.notify_one();
            }
        }
    }

    fn open(&self, post: &Post, job: &Job<'_>) {
        let mut state = post.state.lock();
        state.job = Some(JobRef(NonNull::from(job).cast()));
        post.start.store(job.indices.start, Relaxed);
        post.end.store(job.indices.end, SeqCst);
        self.open_jobs.fetch_add(1, SeqCst);
    }

    fn close(&self, post: &Post, state: &mut PostState) {
        if state.job.take().is_some() {
            self.open_jobs.fetch_sub(1, SeqCst);
            post.end.store(0, SeqCst);
        }
    }
}
