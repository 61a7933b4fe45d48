//! What the workers of a scope share, and their threads.
//!
//! No lane is stranded while a worker sleeps. That one first counts itself among the `sleepers`,
//! and then looks at the woken lanes under their lock. Whoever adds one reads the count under the same
//! lock, so one of the two sees the other. A spawn takes no lock and can miss a worker that is just
//! lying down. That costs only parallelism: the spawner empties its own backlog before it rests.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::backlog::Backlog;
use super::lane::LaneRef;
use super::stock::Stock;
use super::waits::Waits;
use super::worker::Worker;
use super::{Feed, Limits};
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::output::Allowance;
use crate::kernel::{Param, argument_bytes};
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicBool, AtomicUsize, BriefMutex, Mutex, STACK_BYTES, spawn_scoped, thread};

pub(super) struct Scheduler<'a> {
    pub feed: &'a Feed,
    pub max_depth: u32,
    pub patience: Duration,
    pub allowance: Arc<Allowance>,
    /// Of the type that the scope's functions name.
    pub data: *const (),
    /// The most that the values of a function take, among all that the host's threads so far can
    /// spawn. It is raised before such a thread starts, so whoever finds a lane sees enough.
    pub value_bytes: std::sync::atomic::AtomicUsize,
    pub stock: Stock,
    pub backlogs: Box<[CachePadded<Backlog>]>,
    pub sleepers: CachePadded<AtomicUsize>,
    waits: CachePadded<BriefMutex<Waits>>,
    /// `Waits::has_work`, for looking without the lock.
    has_woken: AtomicBool,
    pub has_ended: AtomicBool,
    failure: Mutex<Option<Error>>,
}

// SAFETY: the data is only read, and each kind of view in it rules out races in its own way.
unsafe impl Sync for Scheduler<'_> {}

/// Runs all that is fed until the feed is closed, on this thread and on more.
///
/// # Safety
///
/// The task that declared `data` is running. That has no `Reduce`, and every order is for it.
pub(crate) unsafe fn run<D: Param>(feed: &Feed, limits: Limits, data: D) -> Result<()> {
    argument_bytes::<D::Parts>();
    serve(feed, limits, (&raw const data).cast())
}

fn serve(feed: &Feed, limits: Limits, data: *const ()) -> Result<()> {
    let workers = limits.workers.unwrap_or(1);
    let scheduler = &Scheduler {
        feed,
        max_depth: limits.depth as u32,
        patience: limits.patience,
        allowance: Arc::new(Allowance::new(None)),
        data,
        value_bytes: 0.into(),
        stock: Stock::new(limits.lanes, workers),
        backlogs: (0..workers).map(|_| CachePadded::default()).collect(),
        sleepers: CachePadded::default(),
        waits: CachePadded::default(),
        has_woken: AtomicBool::new(false),
        has_ended: AtomicBool::new(false),
        failure: Mutex::default(),
    };
    feed.start();
    thread::scope(|threads| {
        for index in 1..workers {
            let builder = thread::Builder::new().name(format!("stf-threads-{index}"));
            let work = move || scheduler.end(Worker::new(scheduler, index).work());
            if let Err(error) = spawn_scoped(builder.stack_size(STACK_BYTES), threads, work) {
                let cause = format!("cannot start worker {} of {workers}: {error}", index + 1);
                return scheduler.end(Err(Error::new(ErrorKind::Resources, cause)));
            }
        }
        scheduler.end(Worker::new(scheduler, 0).work());
    });
    scheduler.failure.lock().take().map_or(Ok(()), Err)?;
    debug_assert_eq!(scheduler.stock.lent(), 0, "each record is freed once");
    Ok(())
}

impl Scheduler<'_> {
    fn end(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.failure.lock().get_or_insert(error);
        }
        self.has_ended.store(true, SeqCst);
        self.feed.end();
    }

    /// Wakes a worker if that leaves any lane to run.
    pub fn change_waits<R>(&self, change: impl FnOnce(&mut Waits) -> R) -> R {
        let mut waits = self.waits.lock();
        let (result, has_work) = (change(&mut waits), waits.has_work());
        self.has_woken.store(has_work, Relaxed);
        let is_needed = has_work && self.sleepers.load(Relaxed) > 0;
        drop(waits);
        if is_needed {
            self.feed.rouse();
        }
        result
    }

    pub fn read_waits<R>(&self, read: impl FnOnce(&Waits) -> R) -> R {
        read(&self.waits.lock())
    }

    /// Unless it `is_thorough`, it may miss a lane that has just come.
    pub fn next_woken(&self, is_thorough: bool) -> Option<LaneRef> {
        if !is_thorough && !self.has_woken.load(Relaxed) {
            return None;
        }
        let mut waits = self.waits.lock();
        let (next, has_work) = (waits.next(), waits.has_work());
        self.has_woken.store(has_work, Relaxed);
        drop(waits);
        // What is left, or the next alarm, is for another worker.
        if next.is_some() && has_work && self.sleepers.load(Relaxed) > 0 {
            self.feed.rouse();
        }
        next
    }
}
