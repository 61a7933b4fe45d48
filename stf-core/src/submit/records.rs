//! The tasks in flight: a bounded set of records that the submitter recycles.
//!
//! Workers keep no count and hand nothing back. The submitter finds finished records by looking,
//! oldest first, so the only cache lines that travel are the records themselves.
//!
//! When the bound gives way, the tasks in flight become *overdue*. Those count against the bound no
//! longer, and each sweep looks at only some of them, so a backlog of any size adds a constant to the
//! cost of a task.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::data::Access;
use crate::error::TaskLabel;
use crate::executor::{Node, Options, Pool, SharedNode, Workers};

/// How many tasks are in flight before the submitter has to let them catch up.
pub(super) const TASKS_IN_FLIGHT: usize = if cfg!(test) { 2 } else { 2048 };

/// While the workers keep up, the records in use shrink to this many, which stay in the cache.
const USUAL_IN_FLIGHT: usize = 256;

/// A sweep stops after it has found this many overdue tasks unfinished.
const OVERDUE_PER_SWEEP: usize = TASKS_IN_FLIGHT / 2;

/// How many submissions before its reuse a record is fetched.
const LOOKAHEAD: usize = 4;

/// Names a task even after its record has been reused.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct TaskId {
    slot: usize,
    serial: u64,
}

struct Slot {
    /// 0 once the task is known to have finished, which saves its successors a look at the node.
    serial: u64,
    node: SharedNode,
}

impl Slot {
    /// Returns whether the node is vacant.
    #[inline]
    fn retire(&mut self) -> bool {
        let is_vacant = self.node.is_vacant();
        if is_vacant {
            self.serial = 0;
        }
        is_vacant
    }
}

#[derive(Default)]
pub(super) struct Records {
    slots: Vec<Slot>,
    /// The slots that may be in use, oldest first.
    in_flight: VecDeque<usize>,
    /// More such slots, with the one that a sweep looks at next in front.
    overdue: VecDeque<usize>,
    spare: Vec<usize>,
    submitted: u64,
}

impl Records {
    /// The tasks that were in flight at the last look, and are not overdue.
    pub fn len(&self) -> usize {
        self.in_flight.len()
    }

    /// Whether `claim` would stay within the bound.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        if self.retire_oldest() && self.in_flight.len() > USUAL_IN_FLIGHT {
            self.retire_oldest();
        }
        self.in_flight.len() < TASKS_IN_FLIGHT
    }

    /// Returns whether the oldest task in flight had finished.
    #[inline]
    fn retire_oldest(&mut self) -> bool {
        let Some(oldest) = self.in_flight.pop_front_if(|slot| self.slots[*slot].retire()) else {
            return false;
        };
        self.spare.push(oldest);
        if let Some(&soon) = self.in_flight.get(LOOKAHEAD) {
            self.slots[soon].node.prefetch();
        }
        true
    }

    /// A vacant record for the next task.
    #[inline]
    pub fn claim(&mut self, pool: &Arc<Pool>) -> (TaskId, &mut Node) {
        self.submitted += 1;
        let slot = self.spare.pop().unwrap_or_else(|| {
            self.slots.push(Slot { serial: 0, node: SharedNode::new(Node::vacant(pool)) });
            self.slots.len() - 1
        });
        if let Some(&soon) = self.spare.iter().nth_back(LOOKAHEAD) {
            self.slots[soon].node.prefetch();
        }
        self.in_flight.push_back(slot);
        let Slot { serial, node } = &mut self.slots[slot];
        *serial = self.submitted;
        if !node.is_unique() {
            // A handle still holds the old task's result.
            *node = SharedNode::new(Node::vacant(pool));
        }
        (TaskId { slot, serial: *serial }, SharedNode::get_mut(node).expect("no task holds it"))
    }

    /// Claims a record for a task of the flow's own that declares no data.
    pub fn load(
        &mut self,
        pool: &Arc<Pool>,
        label: TaskLabel,
        options: Options,
        body: impl FnOnce(&Workers<'_>) + Send + 'static,
    ) -> TaskId {
        let (task, node) = self.claim(pool);
        let record = node.occupy();
        record.set_body(move |workers: &Workers<'_>, _: &[Access]| {
            body(workers);
            Ok(())
        });
        // SAFETY: there are no accesses.
        unsafe { record.describe(label, &[], options) };
        task
    }

    /// The task's record, unless the task has finished.
    #[inline]
    pub fn unfinished(&self, task: TaskId) -> Option<&SharedNode> {
        let Slot { serial, node } = &self.slots[task.slot];
        (*serial == task.serial && !node.is_finished()).then_some(node)
    }

    /// The record of a task that has just been claimed.
    #[inline]
    pub fn node(&self, task: TaskId) -> &SharedNode {
        &self.slots[task.slot].node
    }

    /// Retires every finished task in flight, wherever it is in the order, and some overdue ones.
    /// Returns whether there was any.
    pub fn sweep(&mut self) -> bool {
        let spare = self.spare.len();
        self.retire(OVERDUE_PER_SWEEP);
        self.spare.len() > spare
    }

    fn retire(&mut self, most_unfinished: usize) {
        let Self { slots, in_flight, overdue, spare, .. } = self;
        let mut is_kept = |&slot: &usize| {
            let vacant = slots[slot].retire();
            if vacant {
                spare.push(slot);
            }
            !vacant
        };
        in_flight.retain(&mut is_kept);
        let mut unfinished = 0;
        while unfinished < most_unfinished.min(overdue.len())
            && let Some(slot) = overdue.pop_front()
        {
            if is_kept(&slot) {
                overdue.push_back(slot);
                unfinished += 1;
            }
        }
    }

    /// Makes room by counting the tasks in flight as overdue.
    pub fn give_way(&mut self) {
        self.overdue.extend(self.in_flight.drain(..));
    }

    /// The records that workers may still touch, oldest first.
    pub fn occupied(&mut self) -> Vec<SharedNode> {
        self.retire(usize::MAX);
        self.overdue.make_contiguous().sort_by_key(|&slot| self.slots[slot].serial);
        let slots = self.overdue.iter().chain(&self.in_flight);
        slots.map(|&slot| self.slots[slot].node.clone()).collect()
    }
}
