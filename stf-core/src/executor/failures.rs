//! The failures that a final wait may have to report.

use std::collections::HashSet;
use std::num::NonZeroU64;

use crate::error::{Error, ErrorKind, TaskLabel};
use crate::sync::{AtomicBool, Mutex, Ordering};

#[derive(Default)]
pub(crate) struct Failures {
    /// Until this is set no datum is poisoned, and tasks skip looking. In a cluster poison also comes
    /// from other ranks, so there they always look.
    any: AtomicBool,
    errors: Mutex<Vec<Error>>,
}

impl Failures {
    /// A task that depends on the failed one is ordered after it, so it cannot miss the flag.
    #[inline]
    pub fn any(&self) -> bool {
        self.any.load(Ordering::Relaxed)
    }

    /// Makes tasks look for poison from now on.
    pub fn expect_poison(&self) {
        self.any.store(true, Ordering::Relaxed);
    }

    pub fn add(&self, error: Error) {
        self.expect_poison();
        // Errors may own user values, so these are dropped after the lock is released.
        let mut seen = Vec::new();
        let mut errors = self.errors.lock();
        if errors.len() == errors.capacity() {
            seen.extend(errors.extract_if(.., |error| error.was_seen()));
            let kept = errors.len();
            errors.reserve(kept);
        }
        errors.push(error);
    }

    /// Names the task in its error, which is added unless an earlier failure caused it.
    pub fn add_of_task(&self, error: Error, task: &TaskLabel) -> Error {
        // Data that a loop has left unwritten is nobody's failure until a task of the program's reads it.
        let is_first_reader = error.root_cause().is_left_unwritten() && !task.is_copy;
        let error = if is_first_reader { error.root_cause().clone() } else { error }.in_task(task);
        // The slabs of a kernel on bands each find such data, and are one task.
        if is_first_reader
            && task.serial.is_some()
            && let Some(earlier) = self.errors.lock().iter().rfind(|it| it.is_of_same_task(&error))
        {
            return earlier.clone();
        }
        if error.kind() != ErrorKind::Poisoned {
            self.add(error.clone());
        }
        error
    }

    pub fn take_over(&self, other: &Self) {
        let errors = std::mem::take(&mut *other.errors.lock());
        errors.into_iter().for_each(|error| self.add(error));
    }

    /// The first failure that nobody has seen, carrying the others. One task is reported once, so
    /// those that were `seen_elsewhere`, on another rank, are left out too.
    pub fn take_unseen(&self, seen_elsewhere: &HashSet<NonZeroU64>) -> Option<Error> {
        let errors = std::mem::take(&mut *self.errors.lock());
        let is_seen = |it: &Error| {
            it.was_seen() || it.task_serial().is_some_and(|it| seen_elsewhere.contains(&it))
        };
        let mut unseen = errors.into_iter().filter(|error| !is_seen(error));
        Some(unseen.next()?.with_others(unseen.collect()))
    }
}
