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

use foldhash::HashMap;

use super::choice::RunsOn;
use super::comparison::{describe, mix_value};
use super::{Capture, Joint, Round, Traffic};
use crate::comm::Entry;
use crate::data::{Access, Datum, Mode, Owner, Validity};
use crate::error::{Result, TaskLabel};
use crate::graph::{Contents, Use, Uses, summarise};
use crate::plan::{Instance, Run, Task, instantiate, resolve};
use crate::submit::handle::Submitted;
use crate::submit::{Handle, Runtime};
use crate::sync::Mutex;
use crate::task::TaskDesc;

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

/// The *state* of a plan's data: all that decides a rank's share, for each datum and for its whole. It
/// does not say which data they are, so a share serves for any binding of the plan.
#[derive(PartialEq)]
pub(super) struct Start(Vec<Option<DatumState>>);

#[derive(PartialEq)]
struct DatumState {
    validity: Validity,
    is_unwritten: bool,
    is_borrowed: bool,
    /// The first place in the `Start` that has the same datum.
    first: usize,
}

/// What this rank does for a stretch.
struct OwnShare {
    /// `None` if it has no tasks.
    instance: Option<Arc<Instance>>,
    /// By slot.
    slots: Vec<Slot>,
    /// The last is that of the token by which its runs take turns.
    uses: Uses,
    /// Its messages read the key of the current run here.
    key: Arc<AtomicU64>,
    /// For each datum, the state that the stretch leaves, and the GPU of its last task.
    end: Vec<(Validity, Option<usize>)>,
    /// The rank's counts before and after the share was captured.
    traffic: [Traffic; 2],
    serials: [u32; 2],
}

/// Which datum a share has in one of its slots.
enum Slot {
    /// That of the stretch's access with this number.
    Given(usize),
    /// This rank's band of that one.
    Band(usize),
    /// A parcel, a partial result or a token.
    Own(Arc<Owner>),
}

impl Start {
    pub fn of(runtime: &Runtime, accesses: &[Access]) -> Self {
        let wholes = accesses.iter().map(|it| Some(&*it.datum.member()?.whole));
        let mut places = HashMap::default();
        let state = |(at, datum): (usize, Option<&Datum>)| {
            let datum = datum?;
            let contents = runtime.with_tracker(|tracker| tracker.contents(datum.id));
            Some(DatumState {
                validity: datum.directory().validity.clone(),
                is_unwritten: contents == Contents::Unwritten,
                is_borrowed: datum.is_borrowed,
                first: *places.entry(datum.id.serial).or_insert(at),
            })
        };
        Self(
            accesses.iter().map(|it| Some(it.datum)).chain(wholes).enumerate().map(state).collect(),
        )
    }

    /// Whether a band of the data has been made or widened since.
    fn has_new_bands(&self, accesses: &[Access]) -> bool {
        let margin = |validity: &Validity| validity.bands.as_ref().and_then(|bands| bands.margin);
        let before = self.0.iter().flatten().map(|it| margin(&it.validity));
        accesses.iter().zip(before).any(|(it, before)| margin(&it.datum.directory()) != before)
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
            let is_watched = runtime.dry_run().is_some() || runtime.with_recorder(|_| ()).is_some();
            if !is_watched && !start.has_new_bands(&accesses) {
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
        let own = share.submit(&round, label, &accesses, serial_shift);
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
            round.end(own).map(|own| joint.add(own.into_iter().map(Submitted::into_handle)))
        })
    }

    /// Walks through the tasks, and keeps the share without running it. The tasks have been accepted
    /// before, with data in the same state.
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
        let mut graph = graph.into_inner();
        let instance =
            (graph.tasks > 0).then(|| Arc::new(instantiate(&graph, &name, &runtime.target)));
        let token = round.local(Datum::token());
        let turn = Use { slot: graph.slot(token.datum()), mode: Mode::Overwrite };
        let mut slots = Vec::from_iter(graph.data.iter().cloned().map(Slot::Own));
        for (at, Access { datum, .. }) in accesses.iter().enumerate() {
            let band = datum.directory().band.as_ref().and_then(|band| graph.find(band.datum()));
            band.into_iter().for_each(|slot| slots[slot] = Slot::Band(at));
            graph.find(datum).into_iter().for_each(|slot| slots[slot] = Slot::Given(at));
        }
        let end = |it: &Access| (it.datum.directory().validity.clone(), runtime.last_gpu(it.datum));
        Ok(OwnShare {
            instance,
            slots,
            uses: graph.uses().chain([turn]).collect(),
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
            access.datum.directory().validity.clone_from(state);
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
        given: &[Access],
        serial_shift: u32,
    ) -> Result<Option<Handle>> {
        let Some(instance) = &self.instance else { return Ok(None) };
        let datum = |slot: &Slot| match slot {
            Slot::Given(at) => given[*at].datum.share(),
            Slot::Band(at) => {
                given[*at].datum.directory().band.as_ref().expect("it has a margin").datum().share()
            }
            Slot::Own(owner) => owner.datum().share(),
        };
        let data: Arc<[_]> = self.slots.iter().map(datum).collect();
        let accesses = resolve(&self.uses, &data);
        let run = Run { serial_shift, ..Run::new(Arc::clone(&data), true) };
        let (cell, key) = (Arc::clone(&self.key), round.key);
        let set_key = move || cell.store(key, Relaxed);
        let mut state = round.runtime.lock_with_room();
        state.tracker.check(&accesses)?;
        Ok(Some(
            round.runtime.start_run(state, instance, label, &accesses, run, set_key).into_handle(),
        ))
    }
}
