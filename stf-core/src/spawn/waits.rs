//! The lanes that wait for something other than a child, and those that have been woken.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::panic::Location;
use std::time::{Duration, Instant};

use super::deadlock;
use super::lane::LaneRef;
use crate::error::Error;

type Site = &'static Location<'static>;

#[derive(Clone, Copy)]
pub(super) enum Wait {
    Yield,
    Sleep { microseconds: u64 },
    Sync(Site),
    Lock(u16, Site),
    Notice { condvar: u16, mutex: u16, site: Site },
}

#[derive(Clone, Copy)]
struct Waiter {
    lane: LaneRef,
    site: Site,
}

#[derive(Default)]
struct Lock {
    owner: Option<LaneRef>,
    waiters: VecDeque<Waiter>,
}

/// Each list is first come, first served.
#[derive(Default)]
pub(super) struct Waits {
    woken: VecDeque<LaneRef>,
    sleepers: BinaryHeap<Reverse<(Instant, LaneRef)>>,
    /// By the id of the thread.
    barriers: BTreeMap<u64, Vec<Waiter>>,
    mutexes: BTreeMap<u16, Lock>,
    /// Each waiter with the mutex that it takes again.
    condvars: BTreeMap<u16, VecDeque<(Waiter, u16)>>,
}

impl Waits {
    /// Returns whether the lane goes on at once.
    pub fn enter(&mut self, lane: LaneRef, wait: Wait) -> bool {
        match wait {
            Wait::Yield => self.woken.push_back(lane),
            Wait::Sleep { microseconds } => {
                let length = Duration::from_micros(microseconds.min(super::MAX_SLEEP));
                self.sleepers.push(Reverse((Instant::now() + length, lane)));
            }
            Wait::Sync(site) => return self.meet(Waiter { lane, site }),
            Wait::Lock(mutex, site) => return self.lock(mutex, Waiter { lane, site }),
            Wait::Notice { condvar, mutex, site } => {
                self.unlock(mutex);
                self.condvars.entry(condvar).or_default().push_back((Waiter { lane, site }, mutex));
            }
        }
        false
    }

    fn meet(&mut self, waiter: Waiter) -> bool {
        let identity = waiter.lane.identity.get();
        let mut others = self.barriers.remove(&identity.id).unwrap_or_default();
        let is_last = others.len() + 1 == usize::from(identity.width);
        if is_last {
            self.woken.extend(others.iter().map(|other| other.lane));
        } else {
            others.push(waiter);
            self.barriers.insert(identity.id, others);
        }
        is_last
    }

    fn lock(&mut self, mutex: u16, waiter: Waiter) -> bool {
        let Lock { owner, waiters } = self.mutexes.entry(mutex).or_default();
        let is_free = owner.is_none();
        if is_free {
            *owner = Some(waiter.lane);
        } else {
            waiters.push_back(waiter);
        }
        is_free
    }

    pub fn is_held(&self, mutex: u16, lane: LaneRef) -> bool {
        self.mutexes.get(&mutex).is_some_and(|lock| lock.owner == Some(lane))
    }

    /// The next waiter gets it directly, so none starves.
    pub fn unlock(&mut self, mutex: u16) {
        let Lock { owner, waiters } = self.mutexes.entry(mutex).or_default();
        *owner = waiters.pop_front().map(|next| next.lane);
        self.woken.extend(*owner);
    }

    pub fn notify(&mut self, condvar: u16, most: usize) {
        for _ in 0..most {
            let next = self.condvars.get_mut(&condvar).and_then(VecDeque::pop_front);
            let Some((waiter, mutex)) = next else { return };
            if self.lock(mutex, waiter) {
                self.woken.push_back(waiter.lane);
            }
        }
    }

    /// Whether some lane can go on, now or in time.
    pub fn has_work(&self) -> bool {
        !self.woken.is_empty() || !self.sleepers.is_empty()
    }

    pub fn next(&mut self) -> Option<LaneRef> {
        while self.until_next_alarm() == Some(Duration::ZERO) {
            self.woken.extend(self.sleepers.pop().map(|Reverse((_, lane))| lane));
        }
        self.woken.pop_front()
    }

    pub fn until_next_alarm(&self) -> Option<Duration> {
        self.sleepers
            .peek()
            .map(|Reverse((time, _))| time.saturating_duration_since(Instant::now()))
    }

    /// For when no lane runs. If any is left, it or a descendant is here.
    pub fn deadlock(&self) -> Option<Error> {
        let for_mutexes = self.mutexes.values().flat_map(|lock| &lock.waiters);
        let for_notice = self.condvars.values().flatten().map(|(waiter, _)| waiter);
        let mut all = for_mutexes.chain(for_notice).chain(self.barriers.values().flatten());
        let Waiter { lane, site } = all.next()?;
        Some(deadlock(1 + all.count(), Some((lane.code.get().name, site))))
    }
}
