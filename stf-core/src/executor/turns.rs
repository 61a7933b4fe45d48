//! Tasks that commute on a datum have no edges among them, and take turns here.
//!
//! A ready task takes all such data or none, so there is no deadlock. If one is held, the task
//! waits in that one's queue, and tries again when the holder has run.

use std::collections::{HashMap, VecDeque};

use super::Runnable;
use crate::data::{Access, Mode};
use crate::sync::Mutex;

/// By the datum's serial number, those that are held.
#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<u64, Turn>>);

struct Turn {
    holder: Runnable,
    waiting: VecDeque<Runnable>,
}

fn data(accesses: &[Access]) -> impl Iterator<Item = u64> {
    accesses.iter().filter(|it| it.mode == Mode::Commute).map(|it| it.datum.origin.serial)
}

fn take(turns: &mut HashMap<u64, Turn>, task: Runnable) -> bool {
    let is_held = |datum: &u64| turns.get(datum).is_some_and(|turn| turn.holder != task);
    let held = data(task.accesses()).find(is_held);
    if let Some(turn) = held.and_then(|datum| turns.get_mut(&datum)) {
        turn.waiting.push_back(task);
        return false;
    }
    for datum in data(task.accesses()) {
        turns.entry(datum).or_insert_with(|| Turn { holder: task, waiting: VecDeque::new() });
    }
    true
}

impl Turns {
    /// Whether it is the task's turn. If not, some `pass_on` will return it.
    pub fn take(&self, task: Runnable) -> bool {
        take(&mut self.0.lock(), task)
    }

    /// For a task that has run. Returns those whose turn it is now.
    pub fn pass_on(&self, task: Runnable) -> Vec<Runnable> {
        let (turns, mut next) = (&mut *self.0.lock(), Vec::new());
        let freed: Vec<_> =
            data(task.accesses()).filter_map(|it| turns.remove_entry(&it)).collect();
        for (datum, Turn { mut waiting, .. }) in freed {
            while !turns.contains_key(&datum)
                && let Some(task) = waiting.pop_front()
            {
                next.extend(take(turns, task).then_some(task));
            }
            if let Some(turn) = turns.get_mut(&datum) {
                waiting.append(&mut turn.waiting);
                turn.waiting = waiting;
            }
        }
        next
    }
}
