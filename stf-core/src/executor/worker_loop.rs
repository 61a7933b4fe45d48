//! The loop of a worker.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Affinity, Pool, Runnable, Workers, spin_until};
use crate::sync::Spin;
use crate::timeline::{Journal, Track};

/// The least time between thefts. A worker that took tiny tasks one by one, as they came, would
/// keep pulling cache lines from under the submitter; this lets a batch gather.
const THEFT_INTERVAL: Duration = Duration::from_micros(3);

/// A thief of tasks that are shorter than this waits one `THEFT_INTERVAL` for each idle worker.
/// Otherwise, with many workers, some thief would disturb the submitter at every task.
const SHORT_TASK: Duration = Duration::from_micros(1);

const PETTY_LOOT: usize = 32;

/// A thief of tiny tasks waits at least this many intervals. Each theft costs the submitter a few cache
/// misses, which is as much as several such tasks.
const TINY_TASK_INTERVALS: u32 = 4;

/// A narrow stretch of a plan whose tasks are shorter than this runs faster on one core.
const TINY_TASK: Duration = Duration::from_nanos(400);

/// How long a thief that has run out of such tasks leaves the others alone.
const ABSTENTION: Duration = Duration::from_micros(40);

struct Theft {
    since: Spin,
    pause: Duration,
    is_of_plan: bool,
    /// Whether it took a few stages of a plan, and left the victim about as few.
    is_petty: bool,
    tasks_run: u32,
}

impl Theft {
    /// For a thief that has run out of tasks, and is now one of that many `searchers`.
    fn choose_pause(&mut self, searchers: usize) {
        let took_less_than = |each: Duration| self.since.is_younger_than(each * self.tasks_run);
        if std::mem::take(&mut self.is_petty) && took_less_than(TINY_TASK) {
            (self.since, self.pause) = (Spin::start(), ABSTENTION);
        } else if !self.is_of_plan && took_less_than(SHORT_TASK) {
            let least = if took_less_than(TINY_TASK) { TINY_TASK_INTERVALS } else { 1 };
            self.pause = THEFT_INTERVAL * least.max(searchers as u32);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WhenIdle {
    Sleep,
    Leave,
}

enum Found {
    Task(Runnable),
    Job,
}

pub(super) struct Worker<'a> {
    workers: Workers<'a>,
    /// Empty between uses.
    buffer: Vec<Runnable>,
    last_theft: Option<Theft>,
    track: Track,
    domain: Option<usize>,
}

impl<'a> Worker<'a> {
    pub fn new(pool: &'a Arc<Pool>, index: usize) -> Self {
        Self {
            workers: Workers { pool, index, affinity: Affinity::default() },
            buffer: Vec::new(),
            last_theft: None,
            track: Track::Worker(index),
            domain: pool.domains.as_ref().map(|domains| domains.of_worker(index)),
        }
    }

    /// For tasks that use no workers.
    pub fn without_index(pool: &'a Arc<Pool>) -> Self {
        Self { track: Track::Other, ..Self::new(pool, 0) }
    }

    /// Runs tasks until `stop`. Whatever makes `stop` true must unpark a worker that may sleep.
    pub fn work(&mut self, when_idle: WhenIdle, stop: impl Fn() -> bool) {
        self.work_counting(when_idle, stop, || ());
    }

    /// Runs up to `tasks` tasks.
    pub fn work_off(&mut self, tasks: usize) {
        let left = Cell::new(tasks);
        self.work_counting(WhenIdle::Leave, || left.get() == 0, || left.set(left.get() - 1));
    }

    /// Runs one task, and schedules all that it makes ready.
    pub fn run_alone(&mut self, node: Runnable) {
        if let Some(next) = self.execute(node) {
            self.workers.pool.schedule(next, self.workers.index);
        }
    }

    fn work_counting(&mut self, when_idle: WhenIdle, stop: impl Fn() -> bool, ran: impl Fn()) {
        let Workers { pool, index, .. } = self.workers;
        let status = &pool.statuses[index];
        let mut next = None;
        while !stop() {
            if let Some(node) = next.take().or_else(|| self.pop()) {
                status.start(node);
                next = self.execute(node);
                ran();
                self.last_theft
                    .iter_mut()
                    .for_each(|it| it.tasks_run = it.tasks_run.saturating_add(1));
                continue;
            }
            status.clear();
            match self.search(when_idle, &stop) {
                Some(Found::Task(node)) => next = Some(node),
                Some(Found::Job) => {
                    // On leaving the search this thread has woken one sleeper. With a second, all are
                    // awake after a logarithmic number of steps.
                    if pool.idle.has_sleepers() && pool.board.has_open_job() {
                        pool.idle.wake_one(0..pool.workers);
                    }
                    pool.board.help(index, pool.journal.as_deref())
                }
                None => break,
            }
        }
        status.clear();
        if let Some(node) = next {
            pool.schedule(node, index);
        }
    }

    #[inline]
    fn pop(&self) -> Option<Runnable> {
        let ready = &self.workers.pool.ready;
        self.domain
            .and_then(|domain| ready.pop_bound(domain))
            .or_else(|| ready.pop(self.workers.index))
    }

    /// Returns a successor to run next, while the data that it needs is in this core's cache.
    #[inline]
    fn execute(&mut self, node: Runnable) -> Option<Runnable> {
        let Workers { pool, index, .. } = self.workers;
        let is_plain = node.is_plain();
        if !is_plain && !pool.commute_locks.take(node) {
            return None;
        }
        if node.needs_prefetch() {
            pool.blocking.run(pool, node);
            return None;
        }
        // SAFETY: a node becomes ready once, and goes to one worker.
        let ran = unsafe {
            match &pool.journal {
                None if is_plain => node.run(&self.workers),
                journal => self.run_attended(node, journal.as_deref()),
            }
        };
        ran.finish(&mut self.buffer);
        let may_bypass = !self.buffer.is_empty() && pool.ready.may_bypass(&self.buffer);
        let is_ordinary = |node: Runnable| {
            node.priority() == 0
                && !node.is_blocking()
                && node.affinity().first().is_none_or(|it| Some(it) == self.domain)
        };
        if may_bypass && matches!(self.buffer[..], [only] if is_ordinary(only)) {
            return self.buffer.pop();
        }
        let mut next = None;
        for successor in self.buffer.drain(..) {
            if may_bypass && next.is_none() && is_ordinary(successor) {
                next = Some(successor);
            } else {
                pool.schedule(successor, index);
            }
        }
        next
    }

    #[cold]
    unsafe fn run_attended(&self, node: Runnable, journal: Option<&Journal>) -> Runnable {
        let Workers { pool, index, .. } = self.workers;
        let run = || {
            let start = Instant::now();
            // SAFETY: as in `execute`.
            let ran = unsafe { node.run(&Workers { affinity: node.affinity(), ..self.workers }) };
            if !ran.is_plain() {
                let (time, meter) =
                    (start.elapsed(), pool.meters.lock().remove(&ran.task_address()));
                meter.inspect(|meter| meter.note(time));
                pool.commute_locks
                    .pass_on(ran)
                    .into_iter()
                    .for_each(|next| pool.schedule(next, index));
            }
            ran
        };
        let Some((journal, activity)) = journal.and_then(|it| Some((it, node.activity()?))) else {
            return run();
        };
        if let Track::Worker(index) = self.track {
            journal.running[index].lock().clone_from(&activity.name);
        }
        journal.time(self.track, activity, run)
    }

    fn search(&mut self, when_idle: WhenIdle, stop: impl Fn() -> bool) -> Option<Found> {
        let Workers { pool, index, .. } = self.workers;
        let mut found = None;
        let searchers = pool.idle.start_searching();
        self.last_theft.iter_mut().for_each(|theft| theft.choose_pause(searchers));
        loop {
            let (endpoint, mut is_busy) = (pool.endpoint.get(), false);
            let over = spin_until(|| {
                is_busy |= endpoint.is_some_and(|endpoint| endpoint.help());
                stop() || {
                    found = self.look();
                    found.is_some()
                }
            });
            if over || when_idle == WhenIdle::Leave {
                break;
            }
            if is_busy {
                continue;
            }
            endpoint.inspect(|endpoint| endpoint.stop_helping());
            pool.idle.sleep(index, || stop() || pool.has_work_for(index));
        }
        if pool.idle.stop_searching() && pool.has_sleepers() && pool.has_work() {
            pool.announce_work();
        }
        found
    }

    fn look(&mut self) -> Option<Found> {
        let Workers { pool, index, .. } = self.workers;
        if pool.board.has_job_for(index) {
            return Some(Found::Job);
        }
        if self.last_theft.as_ref().is_some_and(|theft| theft.since.within(theft.pause)) {
            return None;
        }
        let node = self.pop().or_else(|| pool.ready.steal(index, &mut self.buffer));
        self.last_theft = node.map(|node| Theft {
            since: Spin::start(),
            pause: THEFT_INTERVAL,
            is_of_plan: node.is_stage(),
            is_petty: node.is_stage() && pool.ready.queued(index) < PETTY_LOOT,
            tasks_run: 0,
        });
        node.map(Found::Task)
    }
}
