//! Tasks that commute on a datum have no edges among them, and take locks here instead.
//!
//! A ready task takes all such data or none, so there is no deadlock. If one is held, the task
//! waits in that one's queue, and tries again when the holder has run.

use std::collections::{HashMap, VecDeque};

use super::Runnable;
use crate::data::{Access, Mode};
use crate::sync::Mutex;

/// By the datum's serial number, those that are held.
#[derive(Default)]
pub(super) struct CommuteLocks(Mutex<HashMap<u64, Lock>>);

struct Lock {
    holder: Runnable,
    waiting: VecDeque<Runnable>,
}

fn data(accesses: &[Access]) -> impl Iterator<Item = u64> {
    accesses.iter().filter(|it| it.mode == Mode::Commute).map(|it| it.datum.id.serial)
}

fn take(locks: &mut HashMap<u64, Lock>, task: Runnable) -> bool {
    let is_held = |datum: &u64| locks.get(datum).is_some_and(|lock| lock.holder != task);
    let held = data(task.accesses()).find(is_held);
    if let Some(lock) = held.and_then(|datum| locks.get_mut(&datum)) {
        lock.waiting.push_back(task);
        return false;
    }
    for datum in data(task.accesses()) {
        locks.entry(datum).or_insert_with(|| Lock { holder: task, waiting: VecDeque::new() });
    }
    true
}

impl CommuteLocks {
    /// Whether it is the task's turn. If not, some `pass_on` will return it.
    pub fn take(&self, task: Runnable) -> bool {
        take(&mut self.0.lock(), task)
    }

    /// For a task that has run. Returns those whose turn it is now.
    pub fn pass_on(&self, task: Runnable) -> Vec<Runnable> {
        let (locks, mut next) = (&mut *self.0.lock(), Vec::new());
        let freed: Vec<_> =
            data(task.accesses()).filter_map(|it| locks.remove_entry(&it)).collect();
        for (datum, Lock { mut waiting, .. }) in freed {
            while !locks.contains_key(&datum)
                && let Some(task) = waiting.pop_front()
            {
                next.extend(take(locks, task).then_some(task));
            }
            if let Some(lock) = locks.get_mut(&datum) {
                waiting.append(&mut lock.waiting);
                lock.waiting = waiting;
            }
        }
        next
    }
}
