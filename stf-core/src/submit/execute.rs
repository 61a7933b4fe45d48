//! The sink that runs tasks: it orders each after the earlier users of its data, and hands it to the
//! executor.

use std::any::TypeId;
use std::mem;
use std::sync::Arc;

use super::handle::{Rest, Submitted};
use super::records::TaskId;
use super::runtime::State;
use super::{Runtime, Submission};
use crate::data::{Access, DatumId};
use crate::error::{Result, TaskLabel};
use crate::executor::{Options, Preparation, SharedNode, Workers};
use crate::graph::Contents;
use crate::plan::{BoundGraph, Instance, Run};
use crate::sync::BriefGuard;
use crate::task::{Body, CodeSlot, Issue, Op, Origin, RankConstraint, TaskDesc};
use crate::timeline::{Position, Role};

impl Runtime {
    #[inline]
    pub(super) fn execute(
        &self,
        mut state: BriefGuard<'_, State>,
        submission: Submission<'_, '_>,
        accesses: &[Access],
    ) -> Result<Submitted> {
        let allocates = state.tracker.check(accesses)?;
        Ok(match submission {
            Submission::Task(task) => self.execute_task(state, task, accesses, allocates),
            Submission::Plan(plan, label) => {
                self.execute_plan(state, plan, label, accesses, allocates)
            }
        })
    }

    /// For a task that the tracker has accepted. If it `allocates`, it is the first to write some datum.
    #[inline]
    fn execute_task(
        &self,
        mut state: BriefGuard<'_, State>,
        task: &mut TaskDesc<'_>,
        accesses: &[Access],
        allocates: bool,
    ) -> Submitted {
        let mut options = self.note_task(&mut state, task, accesses, allocates);
        let (id, node) = state.records.claim(&self.pool);
        let record = node.occupy();
        let (mut rest, mut is_quick, mut output) = (None, false, TypeId::of::<()>());
        match &mut task.body {
            Body::Closure(closure) => output = closure.load(accesses, record),
            Body::Kernel => task.op.put_kernel(CodeSlot::Record(record)),
            Body::Shared(body) => {
                let body = body.clone();
                // SAFETY: the executor calls a body in its task's turn.
                record.set_body(move |workers: &Workers<'_>, accesses: &[Access]| unsafe {
                    body.call(workers, accesses)
                });
            }
            Body::Device(body) => {
                let completion = self.backend_of(task.place).new_completion();
                rest = Some(Rest::Device(Arc::clone(&completion)));
                is_quick = body.is_quick(accesses);
                let (body, label) = (Arc::clone(body), task.label.clone());
                // The timeline shows the task on its device, and only its issuing on the worker.
                let role = mem::take(&mut options.role);
                // SAFETY: the executor calls a body in its task's turn.
                record.set_body(move |_: &Workers<'_>, accesses: &[Access]| unsafe {
                    body.issue(Issue {
                        label: &label,
                        role,
                        accesses,
                        completion: &completion,
                        serial_shift: 0,
                    })
                });
            }
            Body::None => unreachable!("the task has been lowered"),
        }
        // A closure with a value is the only task that needs its name after this.
        let name = if task.details.is_some() {
            task.label.name.clone()
        } else {
            mem::take(&mut task.label.name)
        };
        // SAFETY: `order` enters the task in the tracker, so its data is freed only after it.
        unsafe { record.describe(TaskLabel { name, ..task.label }, accesses, options) };
        // A back end times its devices' tasks itself.
        if let (Some(meter), None) = (task.meter(), &rest) {
            self.pool.measure(record, meter);
        }
        // The program holds gates and open scopes, and an exchange holds its end.
        if matches!(task.op, Op::Gate | Op::Threads) && task.ranks == RankConstraint::All {
            self.pool.holds.mark(node);
        }
        let held_edges = usize::from(matches!(task.op, Op::Gate | Op::MessageEnd(_)));
        let (node, edges) = state.order(id, accesses, None);
        // SAFETY: the node is loaded, `records` keeps it until it is vacant, and it is submitted
        // under the lock. A quick task uses no workers. Its body returns `output`.
        unsafe {
            if !is_quick {
                self.pool.submit(&node, edges + held_edges);
                if let Op::MessageEnd(signal) = &task.op {
                    signal.attach(&node);
                }
            } else if self.pool.submit_unless_ready(&node, edges) {
                drop(state);
                // Issuing waits if the GPU has too many tasks in flight, or no memory left.
                let _waiting = self.begin_wait_for_gpus();
                self.pool.run_here(&node);
            }
            Submitted::new(node, output, rest)
        }
    }

    /// Enters what the task does to its data, and to the recorded graph. Returns how it is to run.
    #[inline]
    fn note_task(
        &self,
        state: &mut State,
        task: &TaskDesc<'_>,
        accesses: &[Access],
        allocates: bool,
    ) -> Options {
        let State { tracker, recorder, .. } = state;
        let has_gpus = self.gpus.is_some();
        // In a cluster the stage before does this, where every rank sees the task.
        if has_gpus && self.ranks.is_none() {
            match task.op {
                Op::Swap => tracker.swap_gpus(accesses[0].datum, accesses[1].datum),
                _ => tracker.note_gpus(accesses.iter().map(|it| (it.datum, task.only_gpu()))),
            }
        }
        match task.op {
            Op::Freeze(_) => tracker.freeze(accesses[0]),
            Op::Take => tracker.set_contents(accesses[0].datum.id, Contents::Taken),
            _ => {}
        }
        let mut options = task.run_options(has_gpus);
        if options.preparation == Preparation::Rarely
            && (allocates || has_gpus || self.pool.is_checking || self.ranks.is_some())
        {
            options.preparation = Preparation::Always;
        }
        options.role = task.origin.role(None);
        if let (Origin::User | Origin::Coherence | Origin::Rank, Some(recorder)) =
            (task.origin, recorder)
        {
            options.role = Role::Task(Some(Position(recorder.tasks() as u32)));
            recorder.record(task.label.name.clone(), task.action(), accesses);
        }
        options
    }

    #[inline(never)]
    pub(super) fn execute_plan(
        &self,
        mut state: BriefGuard<'_, State>,
        plan: &BoundGraph,
        label: &TaskLabel,
        accesses: &[Access],
        allocates: bool,
    ) -> Submitted {
        if self.gpus.is_some() {
            state.tracker.note_gpus(plan.last_gpus());
        }
        let mut run = Run::new(Arc::clone(plan.data()), allocates);
        let instance = plan.instance(&self.target);
        if let Some(recorder) = &mut state.recorder {
            let first = recorder.tasks();
            run.position = Some(first as u32);
            plan.graph().describe(recorder, Some(&plan.name), plan.data());
            recorder.graph.set_groups(first, &instance.groups);
        }
        self.start_run(state, instance, label, accesses, run, || ())
    }

    /// A run is two tasks. One follows the earlier users of its data, calls `on_start`, and starts the
    /// run. The other waits for its end, and stands for it in the tracker and for the handle. The
    /// accesses are those of the run's data, and a write of the instance's token.
    pub(super) fn start_run(
        &self,
        mut state: BriefGuard<'_, State>,
        instance: &Arc<Instance>,
        label: &TaskLabel,
        accesses: &[Access],
        run: Run,
        on_start: impl FnOnce() + Send + 'static,
    ) -> Submitted {
        let State { tracker, records, .. } = &mut *state;
        let (instance, log) = (Arc::clone(instance), Arc::clone(&run.log));
        let kept = Arc::clone(&instance);
        let last = records.load(&self.pool, label.clone(), Options::default(), move |_| drop(kept));
        let (end, awaited) = (records.node(last).clone(), records.node(last).clone());
        let start = move |workers: &Workers<'_>| {
            on_start();
            // SAFETY: runs take turns by the token, and `end` is submitted as that needs.
            unsafe { instance.start(run, workers, &awaited) }
        };
        let first = records.load(&self.pool, label.clone(), Options::default(), start);
        let (start, mut edges) = (records.node(first).clone(), 0);
        let follow = |earlier| {
            edges += usize::from(records.unfinished(earlier).is_some_and(|it| start.follow(it)));
        };
        tracker.enter(last, accesses, |task| records.unfinished(task).is_none(), follow);
        // The run stands for the end's other edge. This one shows what the end is held up by.
        end.follow(&start);
        // SAFETY: both are loaded with bodies that return `()`, `records` keeps them until they
        // are vacant, and the lock is held.
        unsafe {
            self.pool.submit(&end, 2);
            self.pool.submit(&start, edges);
            Submitted::new(start, TypeId::of::<()>(), None).detach();
            Submitted::new(end, TypeId::of::<()>(), Some(Rest::Plan(log)))
        }
    }
}

impl State {
    /// Puts a loaded task after the users of its data, or of `freed`, and counts those edges.
    #[inline]
    pub(super) fn order(
        &mut self,
        task: TaskId,
        accesses: &[Access],
        freed: Option<DatumId>,
    ) -> (SharedNode, usize) {
        let Self { tracker, records, .. } = self;
        let node = records.node(task).clone();
        let mut edges = 0;
        let mut follow = |earlier| {
            if let Some(earlier) = records.unfinished(earlier) {
                edges += usize::from(node.follow(earlier));
            }
        };
        if let Some(id) = freed {
            tracker.last_users(id).iter().copied().for_each(&mut follow);
        }
        let is_finished = |task| records.unfinished(task).is_none();
        tracker.enter(task, accesses, is_finished, follow);
        (node, edges)
    }
}
