//! Tasks that cannot finish until the program lets go of them: gates, and open scopes of threads.
//!
//! Most can be let go of by one thread alone. If that one waited for what follows such a task, it
//! would wait for ever, so the task is released first.
//!
//! Finding out whether a task follows a hold means walking all that follows the hold, which a wait
//! cannot afford each time. So each hold has a *mark*, and each task inherits the range of the marks
//! of the tasks that it follows. A wait walks only from the holds whose mark is in that range.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::waits::{Awaited, Waits};
use super::{Node, SharedNode};
use crate::sync::{AtomicUsize, Mutex, Ordering, thread};

/// A range of marks. Marks wrap around, since a range that is too wide only costs time.
#[derive(Clone, Copy)]
pub(super) struct Marks {
    least: u16,
    greatest: u16,
}

impl Marks {
    /// The bits of the empty range. No mark is 0.
    pub const NONE: u32 = 0;

    #[inline]
    pub fn from_bits(bits: u32) -> Option<Self> {
        (bits != Self::NONE).then_some(Self { least: bits as u16, greatest: (bits >> 16) as u16 })
    }

    pub fn to_bits(self) -> u32 {
        u32::from(self.greatest) << 16 | u32::from(self.least)
    }

    pub fn hull(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), greatest: self.greatest.max(other.greatest) }
    }
}

/// The hold's mark, and the address of its node.
type Key = (u16, usize);

/// Any mark in the hold's own range is in the range of each task that follows it.
fn key(node: &Node) -> Key {
    (node.marks().map_or(0, |marks| marks.greatest), node.address())
}

#[derive(Clone)]
pub(crate) struct Hold {
    pub node: SharedNode,
    /// `None` if any thread may let go of it.
    pub holder: Option<thread::Thread>,
    /// Later ones of a thread have a greater one.
    serial: usize,
    release: Arc<dyn Fn() + Send + Sync>,
}

impl Hold {
    fn holder_id(&self) -> Option<thread::ThreadId> {
        self.holder.as_ref().map(thread::Thread::id)
    }

    fn is_own(&self) -> bool {
        self.holder_id() == Some(thread::current().id())
    }

    /// Whether `awaited` is this hold or follows it. Those `seen` are known not to lead there.
    fn holds_up(&self, awaited: &Node, seen: &mut HashSet<usize>) -> bool {
        let does = self.node.address() == awaited.address() || self.node.precedes(awaited, seen);
        if does {
            seen.clear();
        }
        does
    }
}

#[derive(Default)]
pub(crate) struct Holds {
    count: AtomicUsize,
    marked: AtomicUsize,
    added: AtomicUsize,
    all: Mutex<BTreeMap<Key, Hold>>,
}

impl Holds {
    /// For a task that is going to be added, before any other can follow it.
    pub fn mark(&self, node: &Node) {
        let mark = (self.marked.fetch_add(1, Ordering::Relaxed) % usize::from(u16::MAX)) as u16 + 1;
        node.add_marks(Marks { least: mark, greatest: mark });
    }

    /// For a marked task that only this thread can let go of.
    pub fn add(&self, node: &SharedNode, release: impl Fn() + Send + Sync + 'static) {
        let (holder, release) = (Some(thread::current()), Arc::new(release));
        let mut all = self.all.lock();
        let serial = self.added.fetch_add(1, Ordering::Relaxed);
        all.insert(key(node), Hold { node: node.clone(), holder, serial, release });
        self.count.store(all.len(), Ordering::Relaxed);
    }

    /// From now on any thread may let go of it.
    pub fn share(&self, node: &Node) {
        self.all.lock().entry(key(node)).and_modify(|hold| hold.holder = None);
    }

    /// Returns whether it was still held.
    pub fn remove(&self, node: &Node) -> bool {
        let mut all = self.all.lock();
        let was_held = all.remove(&key(node)).is_some();
        self.count.store(all.len(), Ordering::Relaxed);
        was_held
    }

    pub fn contains(&self, node: &Node) -> bool {
        self.all.lock().contains_key(&key(node))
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
        let is_wanted = |hold: &Hold| hold.is_own() && hold.node.address() != awaited.address();
        self.holding_up(awaited, is_wanted).iter().for_each(|hold| self.release(hold));
    }

    /// Like `release_before`, and `awaited` itself too.
    #[cold]
    pub(super) fn release_through(&self, awaited: &Node) {
        self.holding_up(awaited, Hold::is_own).iter().for_each(|hold| self.release(hold));
    }

    /// Releases those of this thread that `awaited` depends on by way of other threads: it follows a
    /// hold of a thread that is itself blocked behind one of this thread's, directly or in turn.
    ///
    /// Each thread lists its wait before it comes here, so the last to close such a cycle sees it.
    #[cold]
    pub(super) fn release_in_cycle(&self, awaited: &SharedNode, waits: &Waits) {
        let is_foreign = |hold: &Hold| hold.holder.is_some() && !hold.is_own();
        if self.in_range_of(awaited, is_foreign).is_empty() {
            return;
        }
        let mut blocked = waits.list();
        blocked.retain(|wait| !wait.is_async && wait.thread.id() != thread::current().id());
        let mut open = vec![awaited.clone()];
        while let Some(node) = open.pop() {
            self.release_through(&node);
            let is_blocked =
                |hold: &Hold| blocked.iter().any(|it| Some(it.thread.id()) == hold.holder_id());
            for hold in self.holding_up(&node, is_blocked) {
                for wait in blocked.extract_if(.., |it| Some(it.thread.id()) == hold.holder_id()) {
                    if let Awaited::Task(next) | Awaited::All(next) = wait.awaited {
                        open.push(next);
                    }
                }
            }
        }
    }

    /// One that `awaited` follows, and that any thread may let go of.
    pub fn shared_before(&self, awaited: &Node) -> Option<SharedNode> {
        let mut shared = self.in_range_of(awaited, |hold| hold.holder.is_none()).into_iter();
        let mut seen = HashSet::new();
        shared.find(|hold| hold.holds_up(awaited, &mut seen)).map(|hold| hold.node)
    }

    /// For a wait that may depend on them by way of another rank.
    pub fn release_own(&self) {
        self.release_own_below(usize::MAX);
    }

    /// Like `release_own`, for those that are older than `held`.
    pub fn release_own_before(&self, held: &Node) {
        let serial = self.all.lock().get(&key(held)).map_or(usize::MAX, |hold| hold.serial);
        self.release_own_below(serial);
    }

    fn release_own_below(&self, serial: usize) {
        let older = self.those(|hold| hold.is_own() && hold.serial < serial);
        older.iter().for_each(|hold| self.release(hold));
    }

    pub fn release_all(&self) {
        self.those(|_| true).iter().for_each(|hold| self.release(hold));
    }

    pub fn those(&self, are_wanted: impl Fn(&Hold) -> bool) -> Vec<Hold> {
        self.all.lock().values().filter(|hold| are_wanted(hold)).cloned().collect()
    }

    fn holding_up(&self, awaited: &Node, are_wanted: impl Fn(&Hold) -> bool) -> Vec<Hold> {
        let mut holds = self.in_range_of(awaited, are_wanted);
        let mut seen = HashSet::new();
        holds.retain(|hold| hold.holds_up(awaited, &mut seen));
        holds
    }

    fn in_range_of(&self, awaited: &Node, are_wanted: impl Fn(&Hold) -> bool) -> Vec<Hold> {
        let Some(Marks { least, greatest }) = awaited.marks() else { return Vec::new() };
        let all = self.all.lock();
        let in_range = all.range((least, 0)..=(greatest, usize::MAX)).map(|(_, hold)| hold);
        in_range.filter(|hold| are_wanted(hold)).cloned().collect()
    }

    fn release(&self, hold: &Hold) {
        if self.remove(&hold.node) {
            (hold.release)();
        }
    }
}
