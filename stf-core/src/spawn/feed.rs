//! Between the host and a scope's workers: threads go in and results come out. It is also where
//! workers rest, and so where the last of them finds that the scope has ended or is stuck.

use std::any::TypeId;
use std::collections::{HashMap, VecDeque};
use std::sync::PoisonError;
use std::time::Duration;

use super::function::{Arguments, callee, value_bytes};
use super::lane::{Identity, LaneRef};
use super::worker::Worker;
use super::{Portable, Spawn, Spawnable, ThreadFault, Words};
use crate::error::{Error, Result, bail};
use crate::hierarchy::WARP_LANES;
use crate::ir::Callee;
use crate::sync::{AtomicBool, Condvar, Mutex, MutexGuard, Ordering};

/// How many of the host's threads run at once. Others wait their turn in the backlog.
pub(crate) const MAX_FED: usize = 4096;

/// Past this, the host waits for a running scope to catch up.
const MAX_BACKLOG: usize = if cfg!(test) { 1 } else { 1 << 16 };

/// A thread that the host has spawned.
#[derive(Clone)]
pub(crate) struct Order {
    pub id: u64,
    pub width: usize,
    pub arguments: Words,
    pub result_words: usize,
    pub key: TypeId,
    pub callee: fn() -> Callee,
    pub(super) value_bytes: usize,
    pub(super) start: fn(&Worker<'_>, &Order) -> Result<LaneRef>,
}

impl Order {
    pub fn new<F: Spawnable>(id: u64, spawn: Spawn<F>) -> Result<Self> {
        let (width, mut arguments) = (spawn.width, Words::new());
        if !(1..=WARP_LANES).contains(&width) {
            return Err(ThreadFault::Width(width).error());
        }
        spawn.arguments.pack(&mut arguments);
        let start = |worker: &Worker<'_>, order: &Order| {
            let identity = Identity { id: order.id, depth: 0, width: order.width as u8, lane: 0 };
            worker.create::<F>(identity, F::Arguments::unpack(&order.arguments))
        };
        let (key, result_words) = (TypeId::of::<F>(), F::Output::WORDS);
        let (callee, value_bytes) = (callee::<F>, value_bytes::<F>()?);
        Ok(Self { id, width, arguments, result_words, key, callee, value_bytes, start })
    }
}

pub(crate) struct Feed {
    /// The host's threads leave at least half of these to their children.
    lanes: usize,
    /// Whether the backlog has any, for looking without the lock.
    has_orders: AtomicBool,
    state: Mutex<State>,
    for_workers: Condvar,
    for_host: Condvar,
}

#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    Thread(u64),
    Room,
}

#[derive(Default)]
struct State {
    backlog: VecDeque<Order>,
    running_threads: usize,
    running_lanes: usize,
    /// Of the threads that the host may yet join.
    results: HashMap<u64, Option<Words>>,
    /// Only one thread feeds a scope, so no more orders come while it waits.
    awaited: Option<Awaited>,
    is_closed: bool,
    has_started: bool,
    has_ended: bool,
    /// Counts what may have given the workers something to do.
    epoch: u64,
    resting: usize,
}

fn wait<'a>(condition: &Condvar, state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
    condition.wait(state).unwrap_or_else(PoisonError::into_inner)
}

/// The host's side.
impl Feed {
    pub fn new(lanes: usize) -> Self {
        let (has_orders, state, for_workers, for_host) = Default::default();
        Self { lanes, has_orders, state, for_workers, for_host }
    }

    /// A closed feed with the same backlog, for one run of a plan.
    pub fn replica(&self) -> Self {
        let (replica, backlog) = (Self::new(self.lanes), self.state.lock().backlog.clone());
        replica.has_orders.store(!backlog.is_empty(), Ordering::Relaxed);
        *replica.state.lock() = State { backlog, is_closed: true, ..State::default() };
        replica
    }

    /// Returns `false` if the scope has failed.
    pub fn push(&self, order: Order) -> Result<bool> {
        let is_full = |state: &State| state.has_started && state.backlog.len() >= MAX_BACKLOG;
        let mut state = self.wait_while(Awaited::Room, is_full);
        if state.is_closed {
            bail!(Usage, "the scope is closed, since this thread has waited for what follows it");
        }
        if !state.has_ended {
            state.results.insert(order.id, None);
            state.backlog.push_back(order);
            state.epoch += 1;
            self.has_orders.store(true, Ordering::Relaxed);
            self.for_workers.notify_one();
        }
        Ok(!state.has_ended)
    }

    /// `None` if the scope has failed first.
    pub fn join(&self, id: u64) -> Option<Words> {
        let is_out = |state: &State| matches!(state.results.get(&id), Some(None));
        self.wait_while(Awaited::Thread(id), is_out).results.remove(&id).flatten()
    }

    pub fn forget(&self, id: u64) {
        self.state.lock().results.remove(&id);
    }

    pub fn close(&self) {
        let mut state = self.state.lock();
        (state.is_closed, state.epoch) = (true, state.epoch + 1);
        self.for_workers.notify_all();
    }

    fn wait_while(&self, what: Awaited, waits: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        while waits(&state) && !state.has_ended {
            if state.awaited.replace(what).is_none() {
                state.epoch += 1;
                self.for_workers.notify_one();
            }
            state = wait(&self.for_host, state);
        }
        state
    }
}

/// The workers' side.
impl Feed {
    pub fn start(&self) {
        self.state.lock().has_started = true;
    }

    /// Whether it has succeeded, failed or been skipped.
    pub fn end(&self) {
        self.state.lock().has_ended = true;
        self.for_workers.notify_all();
        self.for_host.notify_all();
    }

    pub fn admit(&self) -> Option<Order> {
        if !self.has_orders.load(Ordering::Relaxed) {
            return None;
        }
        let mut state = self.state.lock();
        let order = self.has_room(&state).then(|| state.backlog.pop_front()).flatten()?;
        state.running_threads += 1;
        state.running_lanes += order.width;
        self.has_orders.store(!state.backlog.is_empty(), Ordering::Relaxed);
        if self.has_room(&state) && state.resting > 0 {
            self.for_workers.notify_one();
        }
        self.satisfy(&mut state, Awaited::Room);
        Some(order)
    }

    pub fn deliver(&self, id: u64, width: usize, result: Words) {
        let mut state = self.state.lock();
        state.running_threads -= 1;
        state.running_lanes -= width;
        state.results.entry(id).and_modify(|wanted| *wanted = Some(result));
        self.satisfy(&mut state, Awaited::Thread(id));
    }

    /// A worker reads this before its last look for work.
    pub fn epoch(&self) -> u64 {
        self.state.lock().epoch
    }

    pub fn rouse(&self) {
        self.state.lock().epoch += 1;
        self.for_workers.notify_one();
    }

    /// For one of `workers` that has found nothing to do since `epoch`, and has nothing to wake for
    /// unless it has a `timeout`. Returns whether the scope goes on.
    ///
    /// Once all rest, `stuck` is asked for the deadlock that it would be if no more orders came.
    pub fn rest(
        &self,
        (workers, epoch): (usize, u64),
        timeout: Option<Duration>,
        stuck: impl FnOnce() -> Option<Error>,
    ) -> Result<bool> {
        let mut state = self.state.lock();
        if state.has_ended || state.epoch != epoch || self.has_room(&state) {
            return Ok(!state.has_ended);
        }
        if let Some(timeout) = timeout {
            drop(self.for_workers.wait_timeout(state, timeout));
            return Ok(true);
        }
        if state.resting + 1 == workers && (state.is_closed || state.awaited.is_some()) {
            return match stuck() {
                None => Ok(false),
                Some(deadlock) if state.backlog.is_empty() => Err(deadlock),
                Some(deadlock) => Err(deadlock.with_note(format!(
                    "and {} more of the host's threads cannot start: at most {MAX_FED} of those run \
                     at once, on half of `max_lanes`",
                    state.backlog.len()
                ))),
            };
        }
        state.resting += 1;
        wait(&self.for_workers, state).resting -= 1;
        Ok(true)
    }

    /// Whether there is an order that can start.
    fn has_room(&self, state: &State) -> bool {
        let State { running_threads: threads, running_lanes: lanes, .. } = *state;
        let fits = |order: &Order| threads < MAX_FED && lanes + order.width <= self.lanes / 2;
        state.backlog.front().is_some_and(|order| threads == 0 || fits(order))
    }

    fn satisfy(&self, state: &mut State, what: Awaited) {
        if state.awaited.take_if(|awaited| *awaited == what).is_some() {
            self.for_host.notify_all();
        }
    }
}
