//! The one way in. Every task goes through these stages, and skips those that have nothing to do:
//!
//! | Stage | In | Does |
//! |---|---|---|
//! | validate | `validate` | refuses what is wrong wherever it would run |
//! | place | `placement` | chooses the device, the private copies and a rank's band |
//! | lower | `Backend::lower` | gives the task its code |
//! | acquire | `coherence` | submits the copies between regions and their whole that it needs first |
//! | distribute | `cluster` | keeps this rank's share, and adds its messages |
//! | sink | `execute`, `dry_run` | runs the task, or estimates it |
//!
//! While its thread records a plan, a lowered task goes to `capture` in place of the last three. A
//! plan's run joins the pipeline after `lower`.

mod aliasing;
#[cfg(feature = "replay-everything")]
mod batch;
mod capture;
pub(crate) mod cluster;
mod coherence;
mod copies;
mod demand;
mod dry_run;
mod execute;
mod handle;
mod placement;
mod records;
mod registry;
mod returned;
mod room;
mod runtime;
mod validate;
mod watchdog;

use std::sync::Arc;

pub(crate) use self::copies::Combiner;
pub(crate) use self::dry_run::DryRun;
pub use self::dry_run::{Schedule, Transfer};
pub use self::handle::Handle;
use self::handle::{Rest, Submitted};
pub use self::placement::{Candidate, Choice, EarliestFinish, Policy, RoundRobin};
pub(crate) use self::placement::{Placer, SharedPolicy, Speeds, WORKER_FLOPS};
pub(crate) use self::returned::{fail_if_err, is_result};
pub(crate) use self::runtime::{Parts, Runtime};
use crate::data::{Access, AccessList, Mode};
use crate::error::{Error, Result, TaskLabel};
use crate::plan::{BoundGraph, CapturedGraph};
use crate::task::{Body, Closure, Op, StackClosure, TaskDesc};
use crate::unwind;

/// Where tasks end up.
pub(crate) enum Sink {
    Execute,
    Estimate(Box<DryRun>),
    #[cfg(feature = "replay-everything")]
    Batch(Box<batch::Batch>),
}

/// What the stages after `lower` take.
enum Submission<'j, 'a> {
    Task(&'j mut TaskDesc<'a>),
    Plan(&'j BoundGraph, &'j TaskLabel),
}

impl Submission<'_, '_> {
    /// If a task `keeps_value`, what its closure returns is kept for its handle.
    fn add_to(
        &mut self,
        graph: &mut CapturedGraph,
        accesses: &[Access],
        keeps_value: bool,
    ) -> Result<()> {
        match self {
            Self::Task(task) => {
                task.share_body(keeps_value);
                graph.require_room(1).map(|()| graph.add(task.to_owned(), accesses))
            }
            Self::Plan(plan, label) => plan.append_to(graph, (*label).clone(), None),
        }
    }
}

impl Runtime {
    /// Submits a task that has no closure of its own, or a shared one.
    pub fn submit(self: &Arc<Self>, mut task: TaskDesc<'_>, accesses: &[Access]) -> Result<Handle> {
        self.run_pipeline(&mut task, accesses).map(Submitted::into_handle)
    }

    /// Submits a task that calls `closure` on the host, unless it is placed on a GPU.
    #[inline]
    pub fn submit_closure<C: Closure>(
        self: &Arc<Self>,
        task: TaskDesc<'_>,
        accesses: &[Access],
        closure: C,
    ) -> Result<Handle<C::Output>> {
        let mut closure = StackClosure::new(closure);
        let mut task = TaskDesc { body: Body::Closure(&mut closure), ..task };
        self.run_pipeline(&mut task, accesses).map(Submitted::into_handle)
    }

    pub fn submit_plan(self: &Arc<Self>, plan: &BoundGraph, label: &TaskLabel) -> Result<Handle> {
        plan.check_overlaps()?;
        if self.is_direct() {
            // The first run takes long to instantiate, so that is not left until the lock is held.
            plan.instance(&self.target);
        }
        self.dispatch(Submission::Plan(plan, label), &plan.accesses()).map(Submitted::into_handle)
    }

    fn run_pipeline(
        self: &Arc<Self>,
        task: &mut TaskDesc<'_>,
        accesses: &[Access],
    ) -> Result<Submitted> {
        let is_plain = |access: &Access| !matches!(access.mode, Mode::Commute | Mode::Remote);
        // The usual closure has nothing to validate, to place or to lower.
        let is_ready = matches!((&task.op, &task.body), (Op::Host, Body::Closure(_)))
            && task.place.is_none()
            && task.details.is_none()
            && self.placer.is_none()
            && accesses.iter().all(is_plain);
        let submitted = match is_ready {
            true => self.dispatch(Submission::Task(task), accesses),
            false => self.lower_and_dispatch(task, accesses),
        };
        let named =
            |error: Error| if error.task().is_some() { error } else { error.in_task(&task.label) };
        submitted.map_err(named)
    }

    #[inline(never)]
    fn lower_and_dispatch(
        self: &Arc<Self>,
        task: &mut TaskDesc<'_>,
        accesses: &[Access],
    ) -> Result<Submitted> {
        self.validate(task, accesses)?;
        self.place(task, accesses)?;
        let private_copies = self.private_copies(task, accesses);
        let mut accesses = AccessList::copy_of(accesses);
        private_copies.iter().for_each(|(at, copy)| accesses.0[*at].datum = copy.datum());
        validate::find_overwrites(task, &mut accesses.0);
        self.find_shares(task, &accesses);
        if accesses.iter().any(|it| it.mode == Mode::Remote) {
            // The back end is about to wrap the closure in another.
            task.share_body(!self.captures.is_recording());
        }
        self.backend_of(task.place).lower(task, &accesses)?;
        let submitted = self.dispatch(Submission::Task(task), &accesses)?;
        Ok(match task.value() {
            Some(value) if submitted.has_record() => {
                self.joint_with_value(submitted, &task.label, value)
            }
            _ => submitted,
        })
    }

    #[inline]
    fn dispatch(
        self: &Arc<Self>,
        submission: Submission<'_, '_>,
        accesses: &[Access],
    ) -> Result<Submitted> {
        unwind::refuse_in_task("submit or wait")?;
        if self.is_direct() {
            // Regions are looked for under the lock, since another thread may be making the first.
            let state = self.lock_with_room();
            if !state.has_regions || !accesses.iter().any(|it| it.datum.is_in_tree()) {
                return self.execute(state, submission, accesses);
            }
        }
        self.dispatch_in_stages(submission, accesses)
    }

    #[inline(never)]
    fn dispatch_in_stages(
        self: &Arc<Self>,
        mut submission: Submission<'_, '_>,
        accesses: &[Access],
    ) -> Result<Submitted> {
        if let Some(captured) = self.capture(&mut submission, accesses) {
            return captured.map(|()| Submitted::without_record(Rest::Captured));
        }
        if self.ranks.is_some() {
            return self.distribute(submission, accesses);
        }
        self.after_copies(submission, accesses, |submission| self.sink(submission, accesses))
    }

    /// Whether this thread's tasks are executed here, and at once.
    #[inline]
    pub fn is_direct(&self) -> bool {
        matches!(self.sink, Sink::Execute) && self.ranks.is_none() && !self.captures.is_recording()
    }

    /// For a submission whose data has been acquired.
    fn sink(
        self: &Arc<Self>,
        submission: Submission<'_, '_>,
        accesses: &[Access],
    ) -> Result<Submitted> {
        match &self.sink {
            Sink::Execute => self.execute(self.lock_with_room(), submission, accesses),
            Sink::Estimate(dry_run) => dry_run
                .add(self, submission, accesses)
                .map(|()| Submitted::without_record(Rest::Estimated)),
            #[cfg(feature = "replay-everything")]
            Sink::Batch(batch) => batch.add(self, submission, accesses),
        }
    }

    /// Lets the tasks run that the sink has held back.
    pub fn flush(self: &Arc<Self>) {
        #[cfg(feature = "replay-everything")]
        if let Sink::Batch(batch) = &self.sink {
            batch.flush(self);
        }
    }

    pub fn dry_run(&self) -> Option<&DryRun> {
        if let Sink::Estimate(dry_run) = &self.sink { Some(dry_run) } else { None }
    }
}
