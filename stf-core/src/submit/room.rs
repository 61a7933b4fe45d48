//! Keeping the submitter within the bound on tasks in flight.

use std::time::{Duration, Instant};

use super::Runtime;
use super::records::TASKS_IN_FLIGHT;
use super::runtime::State;
use crate::executor::Awaited;
use crate::sync::{BriefGuard, nap};

/// With no task finished for this long, the running ones may be waiting for the submitter.
const STALL: Duration = Duration::from_secs(1);

const NAP: Duration = Duration::from_micros(250);

impl Runtime {
    /// Takes the flow's lock, once there is room for another task.
    #[inline]
    pub(super) fn lock_with_room(&self) -> BriefGuard<'_, State> {
        let mut state = self.state.lock();
        if state.records.has_room() { state } else { self.make_room(state) }
    }

    #[cold]
    fn make_room<'a>(&'a self, mut state: BriefGuard<'a, State>) -> BriefGuard<'a, State> {
        let _waiting = self.pool.begin_wait(Awaited::Room);
        let mut stalled_since = None;
        loop {
            let backlog = state.records.len();
            drop(state);
            self.pool.catch_up(backlog / 2);
            if stalled_since.is_some() {
                nap(NAP);
            }
            state = self.state.lock();
            if state.records.sweep() {
                stalled_since = None;
            }
            // Tasks that cannot run yet would leave little room, and bring the submitter back soon.
            if state.records.len() > TASKS_IN_FLIGHT / 2 && self.pool.is_only_blocking() {
                state.records.give_way();
            }
            if state.records.has_room() {
                return state;
            }
            if stalled_since.get_or_insert_with(Instant::now).elapsed() >= STALL {
                state.records.give_way();
                return state;
            }
        }
    }
}
