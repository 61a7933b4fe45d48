//! Registering data with a flow, and freeing it after its last task.

use std::any::TypeId;
use std::sync::Arc;

use super::Runtime;
use super::handle::Submitted;
use crate::data::{Datum, Owner, Registry, Released};
use crate::error::TaskLabel;
use crate::executor::{Failures, Options, Workers};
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
        datum.id = self.state.lock().tracker.open(series, contents);
        if contents != Contents::Unwritten && !datum.is_token() {
            if datum.bytes() > 0 {
                self.captures.note_filled(&datum);
            }
            self.dry_run().inspect(|dry_run| dry_run.note_on_host(&datum));
        }
        Owner::new(datum, Arc::clone(self) as Arc<dyn Registry>)
    }

    /// Waits for the tasks that have borrowed data, of which there are no more, and writes it back.
    pub fn end_loan(&self, data: &[Arc<Owner>]) {
        let state = self.state.lock();
        let mut users = Vec::new();
        for id in data.iter().map(|owner| owner.datum().id) {
            let last_users = state.tracker.last_users(id).iter();
            users.extend(last_users.filter_map(|&task| state.records.unfinished(task).cloned()));
        }
        drop(state);
        users.iter().for_each(|node| self.pool.wait(node));
        let _waiting = self.begin_wait_for_gpus();
        for datum in data.iter().map(|owner| owner.datum()) {
            // SAFETY: its tasks have finished, and no more are admitted.
            if let Some(Err(error)) = datum.replicas().map(|it| unsafe { it.end_loan() }) {
                datum.set_poison(Some(error));
            } else if self.dry_run().is_none() {
                // SAFETY: as above, and its regions were detached before those.
                unsafe { datum.return_to_borrowed_memory() };
            }
            if self.dry_run().is_none() {
                // SAFETY: as above. Memory that was only lent for reading is valid, and so is not written.
                unsafe { datum.repair() };
            }
        }
    }
}

/// An object's drop can panic. That is a failure of the flow, whichever thread frees the object.
///
/// # Safety
///
/// As for `Released::free`.
unsafe fn free(datum: Released, failures: &Failures) {
    let name = datum.datum().is_object().then(|| datum.datum().naming());
    // SAFETY: the caller's contract.
    let object = unsafe { datum.free() };
    if let (Err(error), Some(name)) = (unwind::try_drop(object), name) {
        failures.add(error.with_note(format_args!("while {name} was dropped")));
    }
}

impl Registry for Runtime {
    fn adopt_member(self: Arc<Self>, datum: Datum) -> Arc<Owner> {
        self.state.lock().has_regions = true;
        self.adopt_as(Series::Derived, datum, Contents::Unwritten)
    }

    /// A rank frees and receives each datum by itself.
    fn allows_aliases(&self) -> bool {
        self.ranks.is_none()
    }

    fn note_name(&self, datum: &Datum) {
        self.with_recorder(|recorder| recorder.rename_if_only_allocated(datum));
    }

    fn release(&self, datum: Released) {
        let id = datum.datum().id;
        self.dry_run().inspect(|dry_run| dry_run.note_freed(datum.datum()));
        let mut state = self.state.lock();
        let users = state.tracker.last_users(id);
        if users.iter().all(|&task| state.records.unfinished(task).is_none()) {
            state.tracker.close(id);
            drop(state);
            // SAFETY: its tasks have finished.
            return unsafe { free(datum, &self.pool.failures) };
        }
        // This can run inside a task, so it goes past the bound rather than wait for room.
        state.records.has_room();
        // Freeing comes first, so that a pipeline's temporaries do not pile up.
        let options = Options { priority: i32::MAX, ..Options::default() };
        // SAFETY: the task follows the datum's last users.
        let body = move |workers: &Workers<'_>| unsafe { free(datum, workers.failures()) };
        let task = state.records.load(&self.pool, TaskLabel::here("free"), options, body);
        let (node, edges) = state.order(task, &[], Some(id));
        // SAFETY: the node is loaded, `records` keeps it until it is vacant, and the lock is held.
        unsafe { self.pool.submit(&node, edges) };
        state.tracker.close(id);
        drop(state);
        // SAFETY: the node's body returns `()`.
        unsafe { Submitted::new(node, TypeId::of::<()>(), None) }.detach();
    }
}
