//! Acquiring a task's regions, private copies or their whole: submitting the copies that it needs first,
//! and the tasks that order it with the other users of the same memory.
//!
//! A plan holds the copies among its own tasks, and is recorded so that it ends as it began: with
//! all its data in agreement. From outside it is one task, whose data is acquired like any other's.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::demand::{Demand, Site, Usage};
use super::handle::Submitted;
use super::{Runtime, Submission};
use crate::data::{
    Access, CoherenceTask, CopySink, Datum, Mode, Owner, RegionTree, refuse_overlaps,
};
use crate::error::{ErrorKind, Result, TaskLabel};
use crate::executor::Affinity;
use crate::graph::{Contents, check_contents};
use crate::plan::CapturedGraph;
use crate::sync::Mutex;

/// What the copies take from the task that needs them.
#[derive(Clone, Copy)]
pub(super) struct Consumer<'a> {
    label: &'a TaskLabel,
    /// So that a region is first touched where it is used.
    pub affinity: Affinity,
    /// Its GPU, if it runs on one.
    gpu: Option<usize>,
    /// The wholes that it uses there.
    wholes: &'a [&'a Datum],
    pub demand: &'a dyn Fn(&Datum) -> Demand,
}

impl<'a> Consumer<'a> {
    /// For copies that no task of the program's has asked for.
    fn none(label: &'a TaskLabel) -> Self {
        let demand = &|_: &Datum| Demand::at(Site::Host);
        Self { label, affinity: Affinity::default(), gpu: None, wholes: &[], demand }
    }

    pub fn label_for(&self, name: &'static str) -> TaskLabel {
        TaskLabel { name: name.into(), is_copy: true, ..*self.label }
    }

    /// A copy runs where the consumer needs the whole, or else where that was `last` used.
    pub fn gpu_for(&self, whole: &Datum, last: Option<usize>) -> Option<usize> {
        if self.wholes.contains(&whole) { self.gpu } else { last }
    }
}

/// A submission's accesses to data that is in a region tree, each with that tree. Those to wholes come first.
struct InTrees<'a>(SmallVec<[(Access<'a>, &'a Mutex<RegionTree>); 4]>);

impl<'a> InTrees<'a> {
    fn new(
        submission: &Submission<'_, '_>,
        accesses: &[Access<'a>],
        tree: &dyn Fn(&'a Datum) -> Option<&'a Mutex<RegionTree>>,
    ) -> Result<Self> {
        // A plan keeps its own data in step, so that may overlap.
        if matches!(submission, Submission::Task(_)) {
            refuse_overlaps(accesses)?;
        }
        let mut all =
            SmallVec::from_iter(accesses.iter().filter_map(|it| Some((*it, tree(it.datum)?))));
        all.sort_by_key(|(access, _): &(Access, _)| access.datum.member().is_some());
        Ok(Self(all))
    }

    fn wholes(&self) -> impl Iterator<Item = &'a Datum> {
        self.0.iter().map(|it| it.0.datum).take_while(|it| it.member().is_none())
    }

    /// Has `with_sink` call its second argument with the sink for the consumer's copies.
    fn acquire(
        &self,
        submission: &Submission<'_, '_>,
        with_sink: impl FnOnce(Consumer<'_>, &dyn Fn(&mut dyn CopySink) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let wholes = SmallVec::<[_; 4]>::from_iter(self.wholes());
        let consumer = match submission {
            Submission::Task(task) => {
                let (affinity, gpu) = (task.options.affinity, task.only_gpu());
                Consumer { affinity, gpu, wholes: &wholes, ..Consumer::none(&task.label) }
            }
            Submission::Plan(_, label) => Consumer::none(label),
        };
        let usage = Usage::of(submission, &wholes);
        let (demand, needs) = (|it: &Datum| usage.demand(it), |it: &Datum| usage.needs(it));
        with_sink(Consumer { demand: &demand, ..consumer }, &|sink| {
            let all = || self.0.iter().map(|(access, tree)| (*access, tree.lock()));
            all().try_for_each(|(access, mut tree)| tree.prepare(access, sink))?;
            all().try_for_each(|(access, mut tree)| tree.invalidate(access, needs, sink))?;
            all().try_for_each(|(access, mut tree)| tree.claim(access, sink))
        })
    }

    /// For a submission that has been accepted.
    fn enter(&self) {
        for (access, tree) in &self.0 {
            tree.lock().enter(*access, self.wholes().any(|it| it == access.datum.whole()));
        }
    }
}

/// Submits copies to the flow.
struct Submitting<'a>(&'a Arc<Runtime>, Consumer<'a>);

impl Submitting<'_> {
    fn contents(&self, datum: &Datum) -> Contents {
        self.0.with_tracker(|tracker| tracker.contents(datum.id))
    }
}

impl CopySink for Submitting<'_> {
    fn submit(&mut self, task: CoherenceTask<'_>) -> Result<()> {
        let Self(runtime, consumer) = *self;
        let (mut task, accesses) = runtime.task_for(
            task,
            consumer,
            |it| runtime.last_gpu(it),
            |it| self.is_unwritten(it),
        )?;
        match runtime.ranks {
            Some(_) => runtime.distribute_copy(&mut task, &accesses),
            None => runtime.sink(Submission::Task(&mut task), &accesses).map(Submitted::detach),
        }
    }

    fn check_whole(&mut self, access: Access) -> Result<()> {
        match self.contents(access.datum.whole()) {
            Contents::Unwritten => Ok(()),
            contents => check_contents(&Access { datum: access.datum.whole(), ..access }, contents),
        }
    }

    fn check_invalidation(&mut self, datum: &Datum) -> Result<()> {
        check_contents(&Access { datum, mode: Mode::Overwrite }, self.contents(datum))
    }

    fn is_unwritten(&self, whole: &Datum) -> bool {
        self.contents(whole) == Contents::Unwritten
    }

    fn must_fill(&mut self, Access { datum, mode }: Access) -> Result<bool> {
        let is_written = !self.is_unwritten(datum.whole());
        if !is_written && mode.reads() {
            let datum = if mode == Mode::Commute { datum.whole() } else { datum };
            check_contents(&Access { datum, mode }, Contents::Unwritten)?;
        }
        Ok(is_written)
    }
}

impl Runtime {
    /// Acquires the submission's data, and passes the submission on to the `next` stage.
    pub(super) fn after_copies<'j, 'a, R>(
        self: &Arc<Self>,
        submission: Submission<'j, 'a>,
        accesses: &[Access],
        next: impl FnOnce(Submission<'j, 'a>) -> Result<R>,
    ) -> Result<R> {
        let _alone = self.coherence.lock();
        let in_trees = InTrees::new(&submission, accesses, &Datum::region_tree)?;
        if in_trees.0.iter().all(|(access, tree)| tree.lock().is_ready_for(*access)) {
            return next(submission);
        }
        self.with_tracker(|tracker| tracker.check_handles(accesses))?;
        in_trees
            .acquire(&submission, |consumer, acquire| acquire(&mut Submitting(self, consumer)))?;
        next(submission).inspect(|_| in_trees.enter())
    }

    /// Where the datum's last task runs, if that is one GPU.
    pub fn last_gpu(&self, datum: &Datum) -> Option<usize> {
        self.with_tracker(|tracker| tracker.last_gpu(datum.id))
    }

    /// For a whole that is about to be released, so that nothing is merged into it first.
    #[track_caller]
    pub fn abandon_members(self: &Arc<Self>, whole: &Datum) -> Result<()> {
        let _alone = self.coherence.lock();
        let label = TaskLabel::here("release");
        let sink = &mut Submitting(self, Consumer::none(&label));
        self.with_tracker(|tracker| {
            tracker.check(&[Access { datum: whole, mode: Mode::Overwrite }])
        })
        .and_then(|_| whole.region_tree().map_or(Ok(()), |tree| tree.lock().abandon(sink)))
        .map_err(|error| error.in_task(&label))
    }

    /// Takes the changes of all members and ranks into borrowed data, and refuses its further use.
    #[track_caller]
    pub fn return_borrowed(self: &Arc<Self>, data: &[Arc<Owner>]) {
        let _alone = self.coherence.lock();
        let label = TaskLabel::here("scope");
        let data = || data.iter().map(|owner| owner.datum());
        for datum in data() {
            let Some(mut tree) = datum.region_tree().map(Mutex::lock) else { continue };
            let sink = &mut Submitting(self, Consumer::none(&label));
            let merged = tree.merge_all(sink);
            // The scope waits for the whole's tasks, which then follow those of its aliases.
            let detached =
                tree.invalidate(Access { datum, mode: Mode::Overwrite }, |_| false, sink);
            if let Err(error) = merged.and(detached) {
                datum.set_poison(Some(error));
            }
            *tree = RegionTree::default();
        }
        for datum in data().filter(|_| self.ranks.is_some()) {
            // Data that was taken is refused, and has nothing to bring.
            if let Err(error) = self.bring_to_all_ranks(datum, &label)
                && error.kind() != ErrorKind::Unavailable
            {
                datum.set_poison(Some(error));
            }
        }
        self.flush();
        self.with_tracker(|tracker| {
            data().for_each(|datum| tracker.set_contents(datum.id, Contents::Returned));
        });
    }
}

/// The region trees of a plan that is being recorded, by the serial number of the whole.
#[derive(Default)]
pub(super) struct DraftTrees(HashMap<u64, Mutex<RegionTree>>);

/// Adds copies to such a plan. Contents are checked only when it runs.
struct Capturing<'a>(&'a Runtime, Consumer<'a>, &'a mut CapturedGraph);

impl CopySink for Capturing<'_> {
    fn submit(&mut self, task: CoherenceTask<'_>) -> Result<()> {
        let Self(runtime, consumer, graph) = self;
        // What a plan writes is claimed when it starts. That holds until it first uses the whole, and
        // a plan that never does can be rebound to any other data.
        if matches!(task, CoherenceTask::Claim(..) | CoherenceTask::Fence { .. })
            && graph.mode(task.whole()).is_none()
        {
            return Ok(());
        }
        let last_gpu = |datum: &Datum| match graph.mode(datum).and(graph.find(datum)) {
            Some(slot) => graph.last_gpu(slot),
            None => runtime.last_gpu(datum),
        };
        let (task, accesses) = runtime.task_for(task, *consumer, last_gpu, |_| false)?;
        graph.require_room(1).map(|()| graph.add(task, &accesses))
    }

    /// What a plan reads is valid when it starts.
    fn must_fill(&mut self, Access { datum, .. }: Access) -> Result<bool> {
        Ok(self.2.mode(datum).is_some() || self.2.writes(datum.whole()))
    }
}

impl DraftTrees {
    /// Like `Runtime::after_copies`.
    pub fn add_after_copies(
        &mut self,
        runtime: &Runtime,
        graph: &mut CapturedGraph,
        submission: &mut Submission<'_, '_>,
        accesses: &[Access],
    ) -> Result<()> {
        let serial = |datum: &Datum| datum.is_in_tree().then(|| datum.whole().id.serial);
        accesses
            .iter()
            .filter_map(|it| serial(it.datum))
            .for_each(|it| _ = self.0.entry(it).or_default());
        let in_trees = InTrees::new(submission, accesses, &|datum| self.0.get(&serial(datum)?))?;
        in_trees.acquire(submission, |consumer, acquire| {
            acquire(&mut Capturing(runtime, consumer, graph))
        })?;
        submission.add_to(graph, accesses, false).inspect(|()| in_trees.enter())
    }

    /// Adds the copies that leave the plan's data in agreement.
    pub fn finish(
        self,
        runtime: &Runtime,
        graph: &mut CapturedGraph,
        label: &TaskLabel,
    ) -> Result<()> {
        let mut members = BTreeMap::<_, Vec<_>>::new();
        let used = graph.uses().map(|it| graph.data[it.slot as usize].datum());
        for datum in used.filter(|it| it.member().is_some()) {
            members.entry(datum.whole().id.serial).or_default().push(datum.share());
        }
        for (serial, members) in members {
            let Some(mut tree) = self.0.get(&serial).map(Mutex::lock) else { continue };
            if graph.mode(members[0].whole()).is_some()
                || members.iter().any(|it| tree.is_invalid(it))
            {
                let place = |it: &Datum| graph.first_place(graph.find(it)?).flatten();
                let places = HashMap::from_iter(members.iter().map(|it| (it.id.serial, place(it))));
                let demand = |it: &Datum| Demand::at(Site::of(places[&it.id.serial]));
                let consumer = Consumer { demand: &demand, ..Consumer::none(label) };
                let sink = &mut Capturing(runtime, consumer, graph);
                tree.merge_all(sink)?;
                members
                    .iter()
                    .try_for_each(|datum| tree.prepare(Access { datum, mode: Mode::Read }, sink))?;
                // The next turn of a loop writes its first regions with no claim before them.
                let written = members.iter().filter(|it| it.can_alias() && sink.2.writes(it));
                let regions = Vec::from_iter(written.cloned());
                if !regions.is_empty() {
                    sink.submit(CoherenceTask::Fence {
                        whole: members[0].whole(),
                        regions: &regions,
                    })?;
                }
            }
        }
        Ok(())
    }
}
