//! Replaying a rank's own share of a plan.
//!
//! Which tasks and messages fall to a rank depends only on where the plan's data is when it starts. So
//! a rank that finds the data placed as in an earlier run captures its share as a plan of its own, with
//! the state in which that leaves the data. From then on it runs that plan, and looks at no task.
//!
//! Each rank decides this for itself: its messages have the same keys whether they are replayed or not.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::choice::RunsOn;
use super::comparison::{describe, mix_value};
use super::{Capture, Joint, Round, Traffic};
use crate::comm::Entry;
use crate::data::{Access, Datum, Validity};
use crate::error::{Result, TaskLabel};
use crate::executor::Preparation;
use crate::graph::{Contents, Uses, summarise};
use crate::plan::{BoundGraph, Task, resolve};
use crate::submit::handle::Submitted;
use crate::submit::{Handle, Runtime};
use crate::sync::Mutex;
use crate::task::{HostFn, Op, Origin, TaskDesc};

/// A stretch remembers its shares for this many states. A loop soon repeats one or two.
const MOST_STATES: usize = 4;

/// All ranks forget the audited digests together when there are this many.
const MOST_DIGESTS: usize = 1 << 16;

/// Consecutive tasks of a plan, with no loop among them.
pub(super) struct Stretch {
    tasks: Vec<(Task, Uses)>,
    /// Those of all its tasks together.
    uses: Uses,
    /// A hash of what the audit compares of its tasks, apart from their data.
    digest: u64,
    /// The latest come last. The share is captured when a state comes up again.
    known: Mutex<Vec<(Start, Option<OwnShare>)>>,
}

/// The *state* of a plan's data: for each datum and for its whole, where it is valid and whether it is
/// unwritten.
#[derive(PartialEq)]
pub(super) struct Start(Vec<(Validity, bool)>);

/// What this rank does for a stretch.
struct OwnShare {
    plan: BoundGraph,
    key: Arc<AtomicU64>,
    /// For each datum, the state that the stretch leaves, and the GPU of its last task.
    end: Vec<(Validity, Option<usize>)>,
    /// The rank's counts before and after the share was captured.
    traffic: [Traffic; 2],
    serials: [u32; 2],
}

impl Start {
    pub fn of(runtime: &Runtime, accesses: &[Access]) -> Self {
        let state = |datum: &Datum| {
            let contents = runtime.with_tracker(|tracker| tracker.contents(datum.id));
            (datum.directory().validity.clone(), contents == Contents::Unwritten)
        };
        let wholes = accesses.iter().filter_map(|it| Some(&*it.datum.member()?.whole));
        Self(accesses.iter().map(|it| it.datum).chain(wholes).map(state).collect())
    }
}

impl Stretch {
    /// `data` is by slot.
    pub fn new(tasks: Vec<(Task, Uses)>, data: &[Arc<Datum>]) -> Self {
        let digest = tasks.iter().fold(0, |digest, (task, uses)| {
            let accesses = resolve(uses, data);
            let runs_on = if RunsOn::is_each(task, &accesses) { RunsOn::Each } else { RunsOn::All };
            let (entry, details) = describe(task, &accesses, runs_on, true);
            let uses = Vec::from_iter(uses.iter().map(|it| (it.slot, it.mode as u8)));
            mix_value(digest, (entry.fingerprint(), details, task.ranks, uses))
        });
        let uses = summarise(tasks.iter().map(|(_, uses)| &uses[..]));
        Self { tasks, uses, digest, known: Mutex::default() }
    }

    /// Fails if a task would be refused with the data where it is now.
    pub fn check(&self, data: &[Arc<Datum>]) -> Result<()> {
        self.tasks
            .iter()
            .try_for_each(|(task, uses)| RunsOn::of(task, &resolve(uses, data)).map(drop))
    }

    /// Submits this rank's share, as a part of the plan with that `label`.
    pub fn run(
        &self,
        runtime: &Arc<Runtime>,
        label: &TaskLabel,
        data: &[Arc<Datum>],
        joint: &mut Joint,
    ) -> Result<()> {
        if self.is_new_to(runtime) {
            // The audit compares each task, so that a difference names its task.
            return self.for_each_task(data, |task, accesses, runs_on| {
                runtime.carry_out_shared(task, accesses, runs_on).map(|own| joint.add(own))
            });
        }
        let accesses = resolve(&self.uses, data);
        let remark = format!("as {} tasks with checksum {:016x}", self.tasks.len(), self.digest);
        let entry = Entry { remark: Some(remark), ..Entry::new("runs", Some(label)) };
        let mut round = runtime.begin_round(label, entry, &accesses, self.digest)?;
        round.compare_contents(&accesses).or_else(|error| round.end(Err(error)))?;

        let start = Start::of(runtime, &accesses);
        let mut known = self.known.lock();
        let Some(at) = known.iter().position(|(other, _)| *other == start) else {
            self.walk(&mut round, data, joint)?;
            // A recorded graph names the buffers of each run apart, and a dry run runs no plans.
            if runtime.dry_run().is_none() && runtime.with_recorder(|_| ()).is_none() {
                let oldest = known.len().saturating_sub(MOST_STATES - 1);
                known.drain(..oldest);
                known.push((start, None));
            }
            return Ok(());
        };
        let (share, serial_shift) = match &mut known[at].1 {
            Some(share) => {
                let shift = share.skip_to_end(&round, &accesses);
                (share, shift)
            }
            none => (none.insert(self.capture(&mut round, data, &accesses)?), 0),
        };
        let own = share.submit(&round, label, serial_shift);
        round.end(own).map(|own| joint.add(own))
    }

    fn is_new_to(&self, runtime: &Runtime) -> bool {
        let mut audited = runtime.ranks().audited.lock();
        if audited.len() == MOST_DIGESTS {
            audited.clear();
        }
        audited.insert(self.digest)
    }

    fn for_each_task(
        &self,
        data: &[Arc<Datum>],
        mut visit: impl FnMut(&mut Task, &[Access], RunsOn) -> Result<()>,
    ) -> Result<()> {
        self.tasks.iter().try_for_each(|(task, uses)| {
            let accesses = resolve(uses, data);
            visit(
                &mut TaskDesc::to_owned(task),
                &accesses,
                RunsOn::of(task, &accesses)?.anchored(task, &accesses),
            )
        })
    }

    /// Goes through the tasks, all in one round.
    fn walk(&self, round: &mut Round<'_>, data: &[Arc<Datum>], joint: &mut Joint) -> Result<()> {
        self.for_each_task(data, |task, accesses, runs_on| {
            round.runtime.with_tracker(|tracker| tracker.check(accesses))?;
            round.label = task.label.clone();
            let own = round.do_own_share(task, accesses, runs_on);
            round.end(own).map(|own| joint.add(own.map(Submitted::into_handle)))
        })
    }

    /// The same into a plan. The tasks have been accepted before, with the data placed as now.
    fn capture(
        &self,
        round: &mut Round<'_>,
        data: &[Arc<Datum>],
        accesses: &[Access],
    ) -> Result<OwnShare> {
        let (runtime, ranks) = (round.runtime, round.ranks);
        let (traffic, serial) = (ranks.traffic(), ranks.labels.load(Relaxed));
        let name = round.label.name.clone();
        round.capture = Some(Capture { graph: Default::default(), key: Arc::default() });
        self.walk(round, data, &mut Joint::new(runtime, &round.label.clone(), None))?;
        let Capture { graph, key } = round.capture.take().expect("it has just been set");
        let mut plan = BoundGraph::new(graph.into_inner(), round.local(Datum::token()));
        plan.name = name;
        let end = |it: &Access| (it.datum.directory().validity.clone(), runtime.last_gpu(it.datum));
        Ok(OwnShare {
            plan,
            key,
            end: accesses.iter().map(end).collect(),
            traffic: [traffic, ranks.traffic()],
            serials: [serial, ranks.labels.load(Relaxed)],
        })
    }
}

impl OwnShare {
    /// Leaves all as walking through the tasks would. Returns how far their labels' serial numbers are
    /// past those that were captured.
    fn skip_to_end(&self, Round { runtime, ranks, .. }: &Round<'_>, accesses: &[Access]) -> u32 {
        for (access, (state, _)) in accesses.iter().zip(&self.end) {
            // The old state may hold a band, which must not be freed under the datum's lock.
            let _old = std::mem::replace(&mut access.datum.directory().validity, state.clone());
        }
        runtime.with_tracker(|tracker| {
            tracker.promise(accesses);
            tracker.note_gpus(accesses.iter().zip(&self.end).map(|(it, end)| (it.datum, end.1)));
        });
        ranks.traffic.lock().add_change(self.traffic[0], self.traffic[1]);
        let [first, end] = self.serials;
        ranks.labels.fetch_add(end.wrapping_sub(first), Relaxed).wrapping_sub(first)
    }

    fn submit(
        &self,
        round: &Round<'_>,
        label: &TaskLabel,
        serial_shift: u32,
    ) -> Result<Option<Handle>> {
        let (runtime, Self { plan, .. }) = (round.runtime, self);
        if plan.graph().tasks == 0 {
            return Ok(None);
        }
        if Arc::strong_count(&self.key) > 1 {
            // The share has messages. Their key is set between the last run and this one.
            let (cell, key) = (Arc::clone(&self.key), round.key);
            let set_key: HostFn = Arc::new(move |_, _| {
                cell.store(key, Relaxed);
                Ok(())
            });
            let mut task =
                TaskDesc::new(label.clone(), Origin::Runtime, Op::Host).with_body(set_key);
            task.options.preparation = Preparation::Never;
            round.submit(task, &[plan.turn()])?;
        }
        plan.instance(runtime.gpus.as_ref());
        let (accesses, mut state) = (plan.accesses(), runtime.lock_with_room());
        state.tracker.check(&accesses)?;
        Ok(Some(
            runtime.execute_plan(state, plan, label, &accesses, true, serial_shift).into_handle(),
        ))
    }
}
