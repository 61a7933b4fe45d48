//! Submitting a task that uses regions, private copies or their whole, after the chores it needs.
//!
//! A plan holds the chores among its own tasks, and is recorded so that it ends as it began: with
//! all its data in agreement. From outside it is one task, which the flow prepares like any other.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Runtime;
use super::runtime::Purpose;
use crate::data::{
    Access, AccessList, Chore, DatumRef, Family, Keeper, Mode, Owner, refuse_overlaps,
};
use crate::error::{ErrorKind, Result, TaskLabel};
use crate::executor::Affinity;
use crate::graph::{Contents, check_contents};
use crate::replay::{Script, Step};
use crate::sync::Mutex;

/// What the flow has to know of a task to prepare its data.
#[derive(Clone, Copy)]
pub(super) struct Usage<'a> {
    pub label: &'a TaskLabel,
    pub accesses: &'a [Access],
    /// If it runs on one.
    pub gpu: Option<usize>,
    pub affinity: Affinity,
    /// If so, its data may overlap.
    pub is_plan: bool,
}

impl<'a> Usage<'a> {
    /// For chores that no task of the program's has asked for.
    fn on_host(label: &'a TaskLabel, accesses: &'a [Access]) -> Self {
        Self { label, accesses, gpu: None, affinity: Affinity::default(), is_plan: false }
    }

    /// A chore runs where this task needs the whole, or else where that was `last` used.
    fn step_for(
        &self,
        runtime: &Runtime,
        chore: Chore,
        last: impl FnOnce(DatumRef) -> Option<usize>,
    ) -> Result<(Step, AccessList)> {
        let whole = chore.member().whole();
        let needs_whole = !self.is_plan && self.accesses.iter().any(|it| it.datum == whole);
        let gpu = if needs_whole { self.gpu } else { last(whole) };
        runtime.step_for(chore, gpu, (self.label, self.affinity))
    }

    pub fn has_kin(&self) -> bool {
        self.accesses.iter().any(|access| access.datum.kin.get().is_some())
    }
}

/// Accesses with their families, those to wholes first.
struct Kindred<'a>(SmallVec<[(Access, &'a Mutex<Family>); 4]>);

impl<'a> Kindred<'a> {
    fn new(
        usage: Usage<'a>,
        family: impl Fn(&'a Access) -> Option<&'a Mutex<Family>>,
    ) -> Result<Self> {
        if !usage.is_plan {
            refuse_overlaps(usage.accesses)?;
        }
        let mut all: SmallVec<[_; 4]> =
            usage.accesses.iter().filter_map(|it| Some((*it, family(it)?))).collect();
        all.sort_by_key(|(access, _)| access.datum.member().is_some());
        Ok(Self(all))
    }

    fn prepare(&self, keeper: &mut dyn Keeper) -> Result<()> {
        self.0.iter().try_for_each(|(access, family)| family.lock().prepare(*access, keeper))?;
        self.0.iter().for_each(|(access, family)| family.lock().outdate(*access));
        Ok(())
    }

    /// All that its chores need to know of a task's accesses, which can be many.
    fn wholes(&self) -> impl Iterator<Item = Access> {
        self.0.iter().map(|it| it.0).take_while(|it| it.datum.member().is_none())
    }

    fn enter(&self) {
        for (access, family) in &self.0 {
            family.lock().enter(*access, self.wholes().any(|it| it.datum == access.datum.whole()));
        }
    }
}

/// With the task that chores are for.
struct Running<'a>(&'a Arc<Runtime>, Usage<'a>);

impl Keeper for Running<'_> {
    fn submit(&mut self, chore: Chore) -> Result<()> {
        let (step, accesses) = self.1.step_for(self.0, chore, |whole| self.0.last_gpu(whole))?;
        self.0.submit_step(&step, &accesses.0, Purpose::Chore(&step.action)).map(drop)
    }

    fn check_whole(&mut self, access: Access) -> Result<()> {
        match self.0.with_tracker(|tracker| tracker.contents(access.datum.whole().origin)) {
            Contents::Unwritten => Ok(()),
            contents => check_contents(&Access { datum: access.datum.whole(), ..access }, contents),
        }
    }

    fn check_outdating(&mut self, datum: DatumRef) -> Result<()> {
        let contents = self.0.with_tracker(|tracker| tracker.contents(datum.origin));
        check_contents(&Access { datum, mode: Mode::Overwrite }, contents)
    }

    fn is_unwritten(&self, whole: DatumRef) -> bool {
        self.0.with_tracker(|tracker| tracker.contents(whole.origin)) == Contents::Unwritten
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
    /// Calls `submit`, when the data is fit for the task. No data is dropped after that, so it may
    /// return the flow's lock.
    #[cold]
    pub(super) fn after_chores<R>(
        self: &Arc<Self>,
        usage: Usage<'_>,
        submit: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let kindred = Kindred::new(usage, |access| access.datum.family())?;
        let _alone = self.upkeep.lock();
        if kindred.0.iter().all(|(access, family)| family.lock().is_ready_for(*access)) {
            return submit();
        }
        self.with_tracker(|tracker| tracker.check_handles(usage.accesses))?;
        let wholes = AccessList(kindred.wholes().collect());
        kindred.prepare(&mut Running(self, Usage { accesses: &wholes.0, ..usage }))?;
        submit().inspect(|_| kindred.enter())
    }

    /// Where the datum's last task runs, if that is one GPU.
    pub(super) fn last_gpu(&self, datum: DatumRef) -> Option<usize> {
        self.with_tracker(|tracker| tracker.last_gpu(datum.origin))
    }

    /// For a whole that is about to be released, so that nothing is merged into it first.
    #[track_caller]
    pub(super) fn abandon_members(self: &Arc<Self>, whole: DatumRef) -> Result<()> {
        let (_alone, label) = (self.upkeep.lock(), TaskLabel::here("release"));
        let accesses = &[Access { datum: whole, mode: Mode::Overwrite }];
        let keeper = &mut Running(self, Usage::on_host(&label, accesses));
        self.with_tracker(|tracker| tracker.check(accesses))
            .and_then(|_| whole.family().map_or(Ok(()), |family| family.lock().abandon(keeper)))
            .map_err(|error| error.in_task(&label))
    }

    /// Takes the changes of all members into borrowed data, and calls `end` to refuse further use.
    #[track_caller]
    pub(super) fn dissolve(self: &Arc<Self>, data: &[Arc<Owner>], end: impl FnOnce()) {
        let (_alone, label) = (self.upkeep.lock(), TaskLabel::here("scope"));
        for datum in data.iter().map(|owner| owner.datum()) {
            let Some(mut family) = datum.family().map(Mutex::lock) else { continue };
            if let Err(error) = family.merge_all(&mut Running(self, Usage::on_host(&label, &[]))) {
                datum.set_poison(Some(error));
            }
            *family = Family::default();
        }
        for datum in data.iter().map(|owner| owner.datum()) {
            let accesses = &[Access { datum, mode: Mode::Read }];
            let usage = Usage::on_host(&label, accesses);
            // Data that was taken is refused, and has nothing to bring.
            if let Err(error) = self.prepare_on_all_ranks(usage)
                && error.kind() != ErrorKind::Unavailable
            {
                datum.set_poison(Some(error));
            }
        }
        self.flush();
        end();
    }
}

/// The families of a plan that is being recorded, by the serial number of the whole.
#[derive(Default)]
pub(super) struct Drafted(BTreeMap<u64, Mutex<Family>>);

struct Recording<'a>(&'a Runtime, Usage<'a>, &'a mut Script);

impl Keeper for Recording<'_> {
    fn submit(&mut self, chore: Chore) -> Result<()> {
        let last = |whole| match self.2.mode(whole).and(self.2.find(whole)) {
            Some(slot) => self.2.last_gpu(slot),
            None => self.0.last_gpu(whole),
        };
        let (step, accesses) = self.1.step_for(self.0, chore, last)?;
        self.2.add(step, &accesses.0)
    }

    /// The flow does that when the plan runs.
    fn check_whole(&mut self, _: Access) -> Result<()> {
        Ok(())
    }

    fn check_outdating(&mut self, _: DatumRef) -> Result<()> {
        Ok(())
    }

    /// That is known only when the plan runs.
    fn is_unwritten(&self, _: DatumRef) -> bool {
        false
    }

    /// What a plan reads is current when it starts.
    fn must_fill(&mut self, Access { datum, .. }: Access) -> Result<bool> {
        Ok(self.2.mode(datum).is_some() || self.2.writes(datum.whole()))
    }
}

impl Drafted {
    /// Like `Runtime::after_chores`.
    pub fn after_chores(
        &mut self,
        (runtime, script): (&Runtime, &mut Script),
        usage: Usage<'_>,
        add: &dyn Fn(&mut Script) -> Result<()>,
    ) -> Result<()> {
        let serial = |access: &Access| {
            Some(access.datum.family().and(Some(access.datum.whole()))?.origin.serial)
        };
        usage.accesses.iter().filter_map(serial).for_each(|it| _ = self.0.entry(it).or_default());
        let kindred = Kindred::new(usage, |access| self.0.get(&serial(access)?))?;
        let wholes = AccessList(kindred.wholes().collect());
        kindred.prepare(&mut Recording(runtime, Usage { accesses: &wholes.0, ..usage }, script))?;
        add(script).inspect(|()| kindred.enter())
    }

    /// Adds the chores that leave the plan's data in agreement.
    pub fn finish(self, runtime: &Runtime, script: &mut Script, label: &TaskLabel) -> Result<()> {
        let mut members = BTreeMap::<_, Vec<_>>::new();
        let used = script.uses().map(|it| script.data[it.slot as usize].datum());
        for datum in used.filter(|it| it.member().is_some()) {
            members.entry(datum.whole().origin.serial).or_default().push(datum);
        }
        for (serial, members) in members {
            let Some(mut family) = self.0.get(&serial).map(Mutex::lock) else { continue };
            if script.mode(members[0].whole()).is_some()
                || members.iter().any(|&it| family.is_stale(it))
            {
                let keeper = &mut Recording(runtime, Usage::on_host(label, &[]), script);
                family.merge_all(keeper)?;
                let read = |datum| Access { datum, mode: Mode::Read };
                members.into_iter().try_for_each(|it| family.prepare(read(it), keeper))?;
            }
        }
        Ok(())
    }
}
