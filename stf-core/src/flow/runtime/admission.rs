//! Waiting for room, and checking and recording a task.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Purpose, Runtime, State};
use crate::data::Access;
use crate::error::{Result, TaskLabel};
use crate::executor::{Awaited, Options, Preparation};
use crate::flow::upkeep::Usage;
use crate::flow::window::TASKS_IN_FLIGHT;
use crate::graph::{Contents, Recorder};
use crate::sync::{BriefGuard, nap};
use crate::timeline::{Position, Role};
use crate::unwind;

/// With no task finished for this long, the running ones may be waiting for the submitter.
const STALL: Duration = Duration::from_secs(1);

const NAP: Duration = Duration::from_micros(250);

impl Runtime {
    #[inline]
    fn wait_for_room(&self) -> Result<BriefGuard<'_, State>> {
        unwind::refuse_in_task("submit or wait")?;
        let mut state = self.state.lock();
        Ok(if state.window.has_room() { state } else { self.make_room(state) })
    }

    /// Waits for room and checks a task, after its chores unless it `is_prepared`. Tells whether it is
    /// the first to write some datum.
    #[inline]
    pub(super) fn check(
        self: &Arc<Self>,
        usage: Usage<'_>,
        is_prepared: bool,
    ) -> Result<(BriefGuard<'_, State>, bool)> {
        let mut state = self.wait_for_room()?;
        if state.needs_upkeep && !is_prepared && (usage.has_kin() || self.ranks.is_some()) {
            drop(state);
            return self.after_chores(usage, || {
                self.flush();
                self.prepare_on_all_ranks(usage)?;
                let mut state = self.wait_for_room()?;
                state.tracker.check(usage.accesses).map(|allocates| (state, allocates))
            });
        }
        state.tracker.check(usage.accesses).map(|allocates| (state, allocates))
    }

    /// Waits for room, and checks and records the task.
    pub(super) fn admit(
        self: &Arc<Self>,
        label: &TaskLabel,
        accesses: &[Access],
        gpu: Option<usize>,
        options: &mut Options,
        purpose: Purpose<'_>,
    ) -> Result<BriefGuard<'_, State>> {
        let usage = Usage { label, accesses, gpu, affinity: options.affinity, is_plan: false };
        let is_prepared = matches!(purpose, Purpose::Chore(_) | Purpose::Housekeeping);
        let (mut state, allocates) = self.check(usage, is_prepared)?;
        // In a cluster `carry_out` does this, where every rank sees the task.
        if self.engine.is_some() && self.ranks.is_none() {
            state.tracker.note_gpus(accesses.iter().map(|it| (it.datum, gpu)));
        }
        let is_recorded = matches!(purpose, Purpose::Work(_) | Purpose::Chore(_));
        if options.preparation == Preparation::Rarely
            && (allocates || self.engine.is_some() || self.pool.is_checking || self.ranks.is_some())
        {
            options.preparation = Preparation::Always;
            // Behind `wait` and `take` a thread has nothing better to do, and blocking ones have
            // their own.
            options.prefetches = self.engine.is_some() && !options.blocking && is_recorded;
        }
        options.role = if is_recorded { Role::Task(None) } else { Role::Runtime };
        let mut record = |recorder: &mut Recorder, action| {
            options.role = Role::Task(Some(Position(recorder.tasks() as u32)));
            recorder.record(label.name.clone(), Arc::new(action), accesses);
        };
        match (purpose, &mut state.recorder) {
            (Purpose::Work(describe), Some(recorder)) => record(recorder, describe()),
            (Purpose::Chore(action), Some(recorder)) => record(recorder, action.clone()),
            (Purpose::Freeze, _) => state.tracker.freeze(accesses[0]),
            (Purpose::Take(datum), _) => state.tracker.set_contents(datum.origin, Contents::Taken),
            _ => {}
        }
        Ok(state)
    }

    #[cold]
    fn make_room<'a>(&'a self, mut state: BriefGuard<'a, State>) -> BriefGuard<'a, State> {
        let _waiting = self.pool.begin_wait(Awaited::Room);
        let mut stalled_since = None;
        loop {
            let backlog = state.window.len();
            drop(state);
            self.pool.catch_up(backlog / 2);
            if stalled_since.is_some() {
                nap(NAP);
            }
            state = self.state.lock();
            if state.window.sweep() {
                stalled_since = None;
            }
            // Tasks that cannot run yet would leave little room, and bring the submitter back soon.
            if state.window.len() > TASKS_IN_FLIGHT / 2 && self.pool.is_only_blocking() {
                state.window.give_way();
            }
            if state.window.has_room() {
                return state;
            }
            if stalled_since.get_or_insert_with(Instant::now).elapsed() >= STALL {
                state.window.give_way();
                return state;
            }
        }
    }
}
