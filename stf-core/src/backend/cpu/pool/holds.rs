//! Tasks that cannot finish until the program lets go of them: gates, and open scopes of threads.
//!
//! Most can be let go of by one thread alone. If that one waited for what follows such a task, it
//! would wait for ever, so the task is released first.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{Node, SharedNode};
use crate::sync::{AtomicUsize, Mutex, Ordering, thread};

#[derive(Clone)]
struct Hold {
    node: SharedNode,
    holder: Option<thread::ThreadId>,
    /// Later ones of a thread have a greater one.
    serial: usize,
    release: Arc<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
pub(crate) struct Holds {
    count: AtomicUsize,
    added: AtomicUsize,
    /// By the address of the node.
    all: Mutex<HashMap<usize, Hold>>,
}

impl Holds {
    /// For a task that only this thread can let go of.
    pub fn add(&self, node: &SharedNode, release: impl Fn() + Send + Sync + 'static) {
        let (holder, release) = (Some(thread::current().id()), Arc::new(release));
        let mut all = self.all.lock();
        let serial = self.added.fetch_add(1, Ordering::Relaxed);
        all.insert(node.address(), Hold { node: node.clone(), holder, serial, release });
        self.count.store(all.len(), Ordering::Relaxed);
    }

    /// From now on any thread may let go of it.
    pub fn share(&self, node: &Node) {
        self.all.lock().entry(node.address()).and_modify(|hold| hold.holder = None);
    }

    /// Returns whether it was still held.
    pub fn remove(&self, node: &Node) -> bool {
        let mut all = self.all.lock();
        let was_held = all.remove(&node.address()).is_some();
        self.count.store(all.len(), Ordering::Relaxed);
        was_held
    }

    /// How many of them keep a thread for blocking tasks, as scopes do.
    pub fn blocking(&self) -> usize {
        self.all.lock().values().filter(|hold| hold.node.task().is_blocking()).count()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.count.load(Ordering::Relaxed) == 0
    }

    /// Releases those of this thread that `awaited` follows.
    pub fn release_before(&self, awaited: &Node) {
        let (own, mut seen) = (Some(thread::current().id()), HashSet::new());
        let is_candidate =
            |hold: &Hold| hold.holder == own && hold.node.address() != awaited.address();
        for hold in self.those(is_candidate) {
            if hold.node.precedes(awaited, &mut seen) {
                seen.clear();
                self.release(&hold);
            }
        }
    }

    /// Like `release_before`, and `awaited` itself too.
    #[cold]
    pub(super) fn release_through(&self, awaited: &Node) {
        self.release_before(awaited);
        let hold = self.all.lock().get(&awaited.address()).cloned();
        hold.filter(|it| it.holder == Some(thread::current().id())).inspect(|it| self.release(it));
    }

    /// For a wait that may depend on them by way of another rank.
    pub fn release_own(&self) {
        self.release_own_below(usize::MAX);
    }

    /// Like `release_own`, for those that are older than `held`.
    pub fn release_own_before(&self, held: &Node) {
        let serial = self.all.lock().get(&held.address()).map_or(usize::MAX, |hold| hold.serial);
        self.release_own_below(serial);
    }

    fn release_own_below(&self, serial: usize) {
        let own = Some(thread::current().id());
        let older = self.those(|hold| hold.holder == own && hold.serial < serial);
        older.iter().for_each(|hold| self.release(hold));
    }

    pub fn release_all(&self) {
        self.those(|_| true).iter().for_each(|hold| self.release(hold));
    }

    fn those(&self, are_wanted: impl Fn(&Hold) -> bool) -> Vec<Hold> {
        self.all.lock().values().filter(|hold| are_wanted(hold)).cloned().collect()
    }

    fn release(&self, hold: &Hold) {
        if self.remove(&hold.node) {
            (hold.release)();
        }
    }
}
