//! Taking data in, and letting it go after its last task.

use std::sync::Arc;

use super::Runtime;
use crate::data::{Datum, DatumBox, Owner, Registry};
use crate::error::TaskLabel;
use crate::executor::{Failures, Options, Team};
use crate::flow::Handle;
use crate::flow::recording::Regime;
use crate::graph::{Contents, Series};
use crate::unwind;

impl Runtime {
    pub fn adopt(self: &Arc<Self>, datum: Datum, contents: Contents) -> Arc<Owner> {
        if contents != Contents::Unwritten {
            self.note_filled_by_each_rank(&datum);
        }
        self.adopt_as(Series::Program, datum, contents)
    }

    pub fn adopt_as(
        self: &Arc<Self>,
        series: Series,
        mut datum: Datum,
        contents: Contents,
    ) -> Arc<Owner> {
        datum.origin = self.state.lock().tracker.open(series, contents);
        if contents != Contents::Unwritten && !datum.is_token() {
            if datum.bytes() > 0 {
                self.diversions.note_filled(&datum);
            }
            if let Regime::Dry(rehearsal) = &self.diversions.regime {
                rehearsal.note_on_host(&datum);
            }
        }
        Owner::new(datum, Arc::clone(self) as Arc<dyn Registry>)
    }

    /// Waits for the tasks that have borrowed data, of which there are no more, and writes it back.
    pub fn end_loan(&self, data: &[Arc<Owner>]) {
        let state = self.state.lock();
        let mut users = Vec::new();
        for origin in data.iter().map(|owner| owner.datum().origin) {
            let last_users = state.tracker.last_users(origin).iter();
            users.extend(last_users.filter_map(|&task| state.window.unfinished(task).cloned()));
        }
        drop(state);
        users.iter().for_each(|node| self.pool.wait(node));
        let _waiting = self.begin_wait_for_gpus();
        for datum in data.iter().map(|owner| owner.datum()) {
            // SAFETY: its tasks have finished, and no more are admitted.
            if let Some(Err(error)) = datum.replicas().map(|it| unsafe { it.end_loan() }) {
                datum.set_poison(Some(error));
            }
        }
    }
}

/// An object's drop can panic. That is a failure of the flow, whichever thread frees the object.
fn free(datum: DatumBox, failures: &Failures) {
    if !datum.0.is_object() {
        return drop(datum);
    }
    let name = datum.0.naming();
    if let Err(error) = unwind::try_drop(datum) {
        failures.add(error.with_note(format_args!("while {name} was dropped")));
    }
}

impl Registry for Runtime {
    fn adopt_member(self: Arc<Self>, datum: Datum) -> Arc<Owner> {
        self.state.lock().needs_upkeep = true;
        self.adopt_as(Series::Derived, datum, Contents::Unwritten)
    }

    fn note_name(&self, datum: &Datum) {
        self.with_recorder(|recorder| recorder.rename_if_only_allocated(datum));
    }

    fn release(&self, datum: DatumBox) {
        let (freed, origin) = (datum.0, datum.0.origin);
        if let Regime::Dry(rehearsal) = &self.diversions.regime {
            rehearsal.note_freed(&freed);
        }
        let mut state = self.state.lock();
        let users = state.tracker.last_users(origin);
        if users.iter().all(|&task| state.window.unfinished(task).is_none()) {
            state.tracker.close(origin);
            drop(state);
            return free(datum, &self.pool.failures);
        }
        // This can run inside a task, so it goes past the bound rather than wait for room.
        state.window.has_room();
        let (task, node) = state.window.claim(&self.pool);
        let body = move |team: &Team<'_>| {
            free(datum, team.failures());
            Ok(())
        };
        // Freeing comes first, so that a pipeline's temporaries do not pile up.
        let options = Options { priority: i32::MAX, ..Options::default() };
        node.occupy().load(TaskLabel::here("free"), &[], options, body);
        let node = self.start(&mut state, task, Some(freed), 0);
        state.tracker.close(origin);
        drop(state);
        // SAFETY: the node was just loaded with a body that returns `()`.
        drop(unsafe { Handle::<()>::new(node) });
    }
}
