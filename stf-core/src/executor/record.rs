//! What a task record holds, and running it: inputs checked, panics caught, outputs poisoned.

use std::cell::UnsafeCell;

use smallvec::SmallVec;

use super::payload::Payload;
use super::{Affinity, Failures, Workers};
use crate::data::{Access, DatumPtr, Mode, prepare_on_host, salvage};
use crate::error::{Error, ErrorKind, Result, TaskLabel};
use crate::sync::{AtomicBool, Ordering};
use crate::timeline::{Activity, Role};
use crate::unwind;

/// A record keeps room for this many for its next task.
const MAX_KEPT_ACCESSES: usize = 64;

const BLOCKING: u8 = 1;
const TAKES_TURNS: u8 = 2;
const IS_MEASURED: u8 = 4;
const IS_BOUND: u8 = 8;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    pub priority: i32,
    pub blocking: bool,
    pub preparation: Preparation,
    /// Whether data that is on a GPU is waited for by another thread than a worker.
    pub prefetches: bool,
    pub role: Role,
    pub affinity: Affinity,
}

impl Options {
    /// For putting the task on a GPU, which goes before other work so that the GPU is kept busy.
    pub fn for_issuing(self) -> Self {
        let priority = self.priority.saturating_add(i32::MAX / 2);
        Self { priority, preparation: Preparation::Never, ..Self::default() }
    }
}

/// What is done with a task's data before its body runs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Preparation {
    /// Nothing, until some task has failed.
    #[default]
    Rarely,
    /// The task is the first to write some datum, or the data may be on a GPU.
    Always,
    /// The body takes the data to a GPU itself.
    Never,
    /// The body calls `prepare`, since it has something to do if that fails.
    ByBody,
}

/// What a worker reads comes first; the rest is for failures and stays in the submitter's cache.
#[repr(C)]
pub(crate) struct Record {
    run: unsafe fn(&Record, &Workers<'_>),
    priority: i32,
    flags: u8,
    preparation: Preparation,
    prefetches: AtomicBool,
    /// Set by the first of the worker and the handle to let go of the result; the second drops it.
    half_released: AtomicBool,
    payload: UnsafeCell<Payload>,
    label: TaskLabel,
    role: Role,
    affinity: Affinity,
    /// They dangle once the task has finished.
    accesses: SmallVec<[Access<'static>; 4]>,
}

// SAFETY: the payload is `Send`. Only the worker touches it until the task has finished, and only
// the handle afterwards.
unsafe impl Sync for Record {}

impl Record {
    pub(super) fn empty() -> Self {
        Self {
            run: |_, _| (),
            priority: 0,
            flags: 0,
            preparation: Preparation::Rarely,
            prefetches: AtomicBool::new(false),
            half_released: AtomicBool::new(false),
            payload: UnsafeCell::new(Payload::EMPTY),
            label: TaskLabel::here(""),
            role: Role::Runtime,
            affinity: Affinity::default(),
            accesses: SmallVec::new(),
        }
    }

    /// The task must then be described and run once, and its result taken or released once.
    #[inline]
    pub fn set_body<B, R>(&mut self, body: B)
    where
        B: FnOnce(&Workers<'_>, &[Access]) -> Result<R> + Send + 'static,
        R: Send + 'static,
    {
        self.run = Self::run_as::<B, R>;
        self.payload.get_mut().put(body);
    }

    /// # Safety
    ///
    /// The data of `accesses` is not released until the task has finished.
    #[inline]
    pub unsafe fn describe(&mut self, label: TaskLabel, accesses: &[Access], options: Options) {
        (self.priority, self.flags) =
            (options.priority, if options.blocking { BLOCKING } else { 0 });
        if options.affinity.first().is_some() {
            (self.flags, self.affinity) = (self.flags | IS_BOUND, options.affinity);
        }
        (self.preparation, *self.prefetches.get_mut()) = (options.preparation, options.prefetches);
        *self.half_released.get_mut() = false;
        (self.label, self.role) = (label, options.role);
        self.accesses.clear();
        if self.accesses.capacity() > MAX_KEPT_ACCESSES {
            self.accesses.shrink_to_fit();
        }
        // Field by field, as they were just written: a wider load would stall.
        for &Access { datum, mode } in accesses {
            // SAFETY: the caller's contract, and `accesses` keeps the lifetime from being seen.
            self.accesses.push(Access { datum: unsafe { DatumPtr::new(datum).get() }, mode });
            self.flags |= if mode == Mode::Commute { TAKES_TURNS } else { 0 };
        }
    }

    pub(super) fn set_measured(&mut self) {
        self.flags |= IS_MEASURED;
    }

    /// Whether it does not take turns, and is neither measured nor bound.
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        self.flags & (TAKES_TURNS | IS_MEASURED | IS_BOUND) == 0
    }

    #[inline]
    pub(super) fn affinity(&self) -> Affinity {
        if self.flags & IS_BOUND == 0 { Affinity::default() } else { self.affinity }
    }

    #[inline]
    pub(super) fn priority(&self) -> i32 {
        self.priority
    }

    #[inline]
    pub fn is_blocking(&self) -> bool {
        self.flags & BLOCKING != 0
    }

    pub fn label(&self) -> &TaskLabel {
        &self.label
    }

    pub(super) fn activity(&self) -> Activity {
        Activity { name: self.label.name.clone(), role: self.role }
    }

    pub fn has_accesses(&self) -> bool {
        !self.accesses.is_empty()
    }

    /// For the worker that holds the task, which is therefore unfinished.
    #[inline]
    pub(super) fn accesses(&self) -> &[Access<'_>] {
        &self.accesses
    }

    /// # Safety
    ///
    /// Called once after `describe`, when every task that this one follows has finished.
    #[inline]
    pub(super) unsafe fn run(&self, workers: &Workers<'_>) {
        // SAFETY: the caller's contract; `set_body` paired the function with the payload.
        unsafe { (self.run)(self, workers) }
    }

    /// # Safety
    ///
    /// The task has finished, `R` is its result type, and the result is used only this once.
    #[inline]
    pub unsafe fn take_result<R>(&self) -> Result<R> {
        // SAFETY: the caller's contract.
        unsafe { (*self.payload.get()).take() }
    }

    /// # Safety
    ///
    /// The task has finished and returns `()`, and its result has been neither taken nor released.
    pub unsafe fn outcome(&self) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { (*self.payload.get()).peek::<Result<()>>() }.clone()
    }

    /// Gives up the result, whether the task has finished or not.
    ///
    /// # Safety
    ///
    /// `R` is the task's result type. Called at most once for the worker and once for the handle.
    #[inline]
    pub unsafe fn release_result<R>(&self) -> Option<Result<R>> {
        // SAFETY: the worker releases after storing the result, so the second caller finds it.
        self.half_released.swap(true, Ordering::AcqRel).then(|| unsafe { self.take_result() })
    }

    unsafe fn run_as<B: FnOnce(&Workers<'_>, &[Access]) -> Result<R>, R>(
        &self,
        workers: &Workers<'_>,
    ) {
        // SAFETY: `set_body` put a `B` there, and nobody else looks until the task has finished.
        let body: B = unsafe { (*self.payload.get()).take() };
        let outcome = unwind::catch(|| {
            match self.preparation {
                Preparation::Rarely if !workers.failures().any() => {}
                Preparation::Never | Preparation::ByBody => {}
                // SAFETY: this task is running.
                _ => unsafe { prepare(&self.accesses, workers) }?,
            }
            body(workers, &self.accesses)
        });
        // SAFETY: this task is running.
        let outcome =
            outcome.map_err(|error| unsafe { fail(&self.accesses, &self.label, error, workers) });
        // SAFETY: as above.
        unsafe { (*self.payload.get()).put(outcome) };
        // SAFETY: this is the worker's one call.
        if let Some(unwanted) = unsafe { self.release_result::<R>() } {
            unwind::as_task(|| self.discard(unwanted, workers.failures()));
        }
    }

    /// Drops a result that nobody wants. A panic in that is a failure of the task, whichever of the
    /// worker and the handle comes here.
    #[inline]
    pub fn discard<R>(&self, unwanted: Result<R>, failures: &Failures) {
        let dropped = match unwanted {
            Ok(value) => unwind::try_drop(value),
            Err(error) => unwind::try_drop(error.take_returned()),
        };
        if let Err(error) = dropped {
            failures.add(error.in_task(&self.label));
        }
    }

    /// Whether the task, which is ready, should go through `prefetch` first. It says so only once.
    #[inline]
    pub(super) fn needs_prefetch(&self) -> bool {
        matches!(self.preparation, Preparation::Always | Preparation::ByBody)
            && self.prefetches.swap(false, Ordering::Relaxed)
            && !self.accesses.iter().all(|access| access.datum.is_home(access.mode))
    }

    /// # Safety
    ///
    /// Every task that this one follows has finished.
    pub(super) unsafe fn prefetch(&self) -> Result<()> {
        // SAFETY: the caller's contract.
        self.accesses.iter().try_for_each(|it| unsafe { it.datum.bring_home(it.mode) })
    }
}

/// Makes the data fit for a body on the host, or fails if an input is poisoned.
///
/// # Safety
///
/// It is the turn of a task with those accesses.
pub(crate) unsafe fn prepare(accesses: &[Access], workers: &Workers<'_>) -> Result<()> {
    // SAFETY: the caller's contract.
    unsafe { prepare_on_host(accesses) }?;
    if workers.is_checking() {
        accesses.iter().for_each(|access| access.datum.coverage.begin_task(access.mode));
    }
    Ok(())
}

/// Notes a task's failure, and poisons what it writes.
///
/// # Safety
///
/// It is the turn of a task with those accesses.
#[cold]
pub(crate) unsafe fn fail(
    accesses: &[Access],
    task: &TaskLabel,
    error: Error,
    workers: &Workers<'_>,
) -> Error {
    let error = workers.failures().add_of_task(error, task);
    let root = error.root_cause();
    let is_salvaged = task.is_copy
        && error.kind() == ErrorKind::Poisoned
        && !root.is_left_unwritten()
        && !workers.is_dry()
        // SAFETY: the caller's contract.
        && unwind::catch(|| unsafe { salvage(accesses) }).unwrap_or(false);
    for Access { datum, .. } in accesses.iter().filter(|access| access.mode.writes()) {
        if is_salvaged {
            datum.set_partial_poison(root.clone());
        } else {
            datum.set_poison(Some(root.clone()));
        }
    }
    error
}
