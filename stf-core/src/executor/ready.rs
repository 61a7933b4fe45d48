//! The tasks that can run now: a queue for each worker, and ranked ones for tasks with a priority.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crossbeam_utils::CachePadded;

use super::Runnable;
use crate::sync::{AtomicUsize, BriefMutex, Ordering};

/// The most tasks that one theft takes.
const MAX_THEFT: usize = 128;

/// How many tasks before its turn a queued one is fetched into the cache.
const LOOKAHEAD: usize = 2;

pub(super) struct Ready {
    /// Submitters push to worker 0's.
    queues: Box<[CachePadded<Queue>]>,
    urgent: CachePadded<Ranked>,
    deferred: CachePadded<Ranked>,
    /// For each NUMA domain, the tasks that only its workers start.
    bound: Box<[CachePadded<Ranked>]>,
    /// With one, tasks are ranked at random rather than by their priority.
    seed: Option<u64>,
}

/// `len` lets others look without the lock.
#[derive(Default)]
struct Queue {
    len: AtomicUsize,
    nodes: BriefMutex<VecDeque<Runnable>>,
}

type Rank = (i32, Reverse<u64>, Runnable);

#[derive(Default)]
struct Ranked {
    len: AtomicUsize,
    /// With a count of pushes, which keeps equal priorities in order.
    nodes: BriefMutex<(BinaryHeap<Rank>, u64)>,
}

impl Queue {
    #[inline]
    fn is_empty(&self) -> bool {
        self.len.load(Ordering::SeqCst) == 0
    }

    #[inline]
    fn add(&self, new: impl IntoIterator<Item = Runnable>) {
        let mut nodes = self.nodes.lock();
        let was_empty = nodes.is_empty();
        new.into_iter().for_each(|node| nodes.push_back(node));
        // Sleepers care only whether there is work, and that does not change otherwise.
        self.len.store(nodes.len(), if was_empty { Ordering::SeqCst } else { Ordering::Relaxed });
    }

    #[inline]
    fn remove<R>(&self, take: impl FnOnce(&mut VecDeque<Runnable>) -> Option<R>) -> Option<R> {
        if self.is_empty() {
            return None;
        }
        let mut nodes = self.nodes.lock();
        let taken = take(&mut nodes);
        // Seeing the old, larger length only costs someone another look.
        self.len.store(nodes.len(), Ordering::Relaxed);
        taken
    }
}

impl Ranked {
    #[inline]
    fn is_empty(&self) -> bool {
        self.len.load(Ordering::SeqCst) == 0
    }

    fn push(&self, node: Runnable, seed: Option<u64>) {
        let (heap, pushed) = &mut *self.nodes.lock();
        *pushed += 1;
        let random =
            |seed| BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, *pushed)) as i32;
        heap.push((seed.map_or(node.priority(), random), Reverse(*pushed), node));
        self.len.store(heap.len(), Ordering::SeqCst);
    }

    #[inline]
    fn pop(&self) -> Option<Runnable> {
        if self.is_empty() {
            return None;
        }
        let (heap, _) = &mut *self.nodes.lock();
        let (.., node) = heap.pop()?;
        self.len.store(heap.len(), Ordering::SeqCst);
        Some(node)
    }
}

impl Ready {
    pub fn new(workers: usize, domains: usize, seed: Option<u64>) -> Self {
        Self {
            seed,
            queues: (0..workers).map(|_| CachePadded::default()).collect(),
            urgent: CachePadded::default(),
            deferred: CachePadded::default(),
            bound: (0..domains).map(|_| CachePadded::default()).collect(),
        }
    }

    pub fn push_bound(&self, node: Runnable, domain: usize) {
        self.bound[domain].push(node, None);
    }

    pub fn pop_bound(&self, domain: usize) -> Option<Runnable> {
        self.bound[domain].pop()
    }

    pub fn has_bound(&self, domain: usize) -> bool {
        !self.bound[domain].is_empty()
    }

    /// Apart from bound tasks.
    pub fn is_empty(&self) -> bool {
        self.urgent.is_empty()
            && self.deferred.is_empty()
            && self.queues.iter().all(|queue| queue.is_empty())
    }

    pub fn queued(&self, index: usize) -> usize {
        self.queues[index].len.load(Ordering::Relaxed)
    }

    /// Whether a worker may run an ordinary task of `released` next, without queueing it.
    #[inline]
    pub fn may_bypass(&self, released: &[Runnable]) -> bool {
        self.seed.is_none()
            && self.urgent.is_empty()
            && released.iter().all(|node| node.priority() <= 0)
    }

    #[inline]
    pub fn push(&self, node: Runnable, index: usize) {
        match node.priority() {
            _ if self.seed.is_some() => self.urgent.push(node, self.seed),
            0 => self.queues[index].add([node]),
            1.. => self.urgent.push(node, None),
            _ => self.deferred.push(node, None),
        }
    }

    #[inline]
    pub fn pop(&self, index: usize) -> Option<Runnable> {
        self.urgent.pop().or_else(|| {
            self.queues[index].remove(|nodes| {
                nodes.get(LOOKAHEAD).inspect(|soon| soon.prefetch_record());
                nodes.pop_front()
            })
        })
    }

    /// Takes the older half of another worker's queue, and returns the first of them. `loot` is an
    /// empty buffer.
    pub fn steal(&self, thief: usize, loot: &mut Vec<Runnable>) -> Option<Runnable> {
        let mut victims = (thief + 1..self.queues.len()).chain(0..thief);
        let stolen = victims.find_map(|victim| {
            self.queues[victim].remove(|nodes| {
                let first = nodes.pop_front()?;
                loot.extend(nodes.drain(..(nodes.len() / 2).min(MAX_THEFT)));
                Some(first)
            })
        });
        if !loot.is_empty() {
            self.queues[thief].add(loot.drain(..));
        }
        stolen.or_else(|| self.deferred.pop())
    }
}
