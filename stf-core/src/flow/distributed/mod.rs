//! One flow on several ranks.
//!
//! Every rank submits every task, and works out alike where it runs (`choice`) and which ranks hold
//! its data (`movement`, `bands`). Each then puts only its own share into its graph: the task if it
//! runs here, and a task for each message that it sends or receives (`messages`). So the usual rule
//! orders messages and computation, and lets them overlap. The audit finds ranks that do not do the
//! same (`comparison`).

mod bands;
mod choice;
mod comparison;
mod folding;
mod joint;
mod messages;
mod movement;
mod owners;
mod plans;
mod supply;
mod traffic;

use std::borrow::Cow;
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

pub(super) use self::bands::{OwnBand, shares_of};
use self::choice::Site;
pub(super) use self::joint::Joint;
pub use self::owners::Owners;
pub use self::traffic::{RankShare, Traffic};
use super::deferral::ValueSlot;
use super::recording::Regime;
use super::runtime::Purpose;
use super::upkeep::Usage;
use super::{Handle, Runtime};
use crate::comm::{Endpoint, Entry, mix};
use crate::data::{Access, Datum, Mode, Owner, Private};
use crate::error::{Result, TaskLabel};
use crate::graph::{Contents, Series};
use crate::replay::{Share, Step, Venue};
use crate::sync::Mutex;
use crate::unwind;

pub(super) const MAX_RANKS: usize = 1 << 20;

type Accesses = SmallVec<[Access; 8]>;

/// A flow's place among others.
pub(super) struct Ranks {
    pub own: usize,
    pub count: usize,
    /// A dry run has none.
    endpoint: Option<Arc<Endpoint>>,
    traffic: Mutex<Traffic>,
    labels: AtomicU32,
    /// Keeps the tasks that have remote accesses in one order on all ranks.
    epochs: Mutex<Option<Arc<Owner>>>,
}

impl Ranks {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        let described = Self::described(endpoint.rank, endpoint.terms.ranks);
        Self { endpoint: Some(endpoint), ..described }
    }

    pub fn described(own: usize, count: usize) -> Self {
        let (traffic, epochs) = Default::default();
        Self { own, count, endpoint: None, traffic, labels: AtomicU32::new(1), epochs }
    }

    /// The token would keep the runtime alive.
    pub fn shut_down(&self) {
        let _token = self.epochs.lock().take();
    }
}

/// What all ranks do for one entry of the audit.
struct Round<'a> {
    runtime: &'a Arc<Runtime>,
    ranks: &'a Ranks,
    label: &'a TaskLabel,
    /// Of the next exchange. Ranks that have no part in one still pass over its key.
    key: u64,
}

impl Runtime {
    fn ranks(&self) -> &Ranks {
        self.ranks.as_ref().expect("it is one of several")
    }

    /// For what all ranks submit now, so that they can tell it from others of that name and line.
    pub(super) fn numbered(&self, label: &TaskLabel) -> TaskLabel {
        let next = |ranks: &Ranks| NonZeroU32::new(ranks.labels.fetch_add(1, Relaxed));
        TaskLabel { serial: self.ranks.as_ref().and_then(next), ..label.clone() }
    }

    /// Adds `entry` to the audit, with `accesses` and any further `details` that must agree.
    fn begin_round<'a>(
        self: &'a Arc<Self>,
        label: &'a TaskLabel,
        mut entry: Entry,
        (accesses, mut details): (&[Access], u64),
    ) -> Result<Round<'a>> {
        for Access { datum, mode } in accesses {
            let describe =
                || (format!("{} {:?}", **datum, datum.axes()).into(), datum.fingerprint());
            let (name, fingerprint) =
                datum.directory().identity.get_or_insert_with(describe).clone();
            details = mix(mix(details, fingerprint), *mode as u64);
            entry.data.push((*mode, name));
        }
        let (ranks, before_waiting) = (self.ranks(), || self.pool.begin_wait_for_ranks());
        let key =
            ranks.endpoint.as_ref().map_or(Ok(0), |it| it.note(details, entry, before_waiting))?;
        Ok(Round { runtime: self, ranks, label, key })
    }

    /// Submits a task of the program's.
    pub(super) fn distribute<R>(
        self: &Arc<Self>,
        step: &Step,
        usage: Usage<'_>,
        value: Option<ValueSlot>,
    ) -> Result<Handle<R>> {
        unwind::refuse_in_task("submit or wait")?;
        self.with_tracker(|tracker| tracker.check_handles(usage.accesses))?;
        let site = Site::choose(&step.venue, usage.accesses, value.is_some())?;
        let (mut accesses, mut private_copies) = (Accesses::from(usage.accesses), Vec::new());
        for Access { datum, .. } in &mut accesses {
            if let (Site::One(slot), Some(first)) =
                (site, datum.member().and_then(|it| it.private.clone()))
            {
                *datum =
                    private_copies.push_mut(datum.private_copy(Private { slot, ..first })).datum();
            }
        }
        let usage = Usage { accesses: &accesses, ..usage };
        let own = self.after_chores(usage, || self.carry_out(step, &accesses, site))?;
        Ok(Handle::joint(Joint::new(self, &self.numbered(&step.label), value).with(own)))
    }

    /// The `upkeep` lock is held.
    pub(super) fn distribute_chore(
        self: &Arc<Self>,
        step: &Step,
        accesses: &[Access],
    ) -> Result<Handle> {
        self.carry_out(step, accesses, Site::of_chore(accesses)).map(|_| Handle::rehearsed())
    }

    /// For a task that each rank then submits to its own graph. The `upkeep` lock is held.
    pub(super) fn prepare_on_all_ranks(self: &Arc<Self>, usage: Usage<'_>) -> Result<()> {
        if self.ranks.is_none() {
            return Ok(());
        }
        let Usage { label, accesses, .. } = usage;
        self.with_tracker(|tracker| tracker.check(accesses))?;
        let site = Site::choose(&Venue::default(), accesses, true)?;
        let mut round =
            self.begin_round(label, Entry::new("submits", Some(label)), (accesses, 0))?;
        let brought = round.compare_contents(accesses).and_then(|()| {
            accesses.iter().try_for_each(|&access| round.bring(access, site))?;
            accesses.iter().for_each(|&access| round.note_use(access, site));
            Ok(())
        });
        round.end(brought)
    }

    /// Returns the handle of the task if it runs here. The `upkeep` lock is held.
    fn carry_out(
        self: &Arc<Self>,
        step: &Step,
        accesses: &[Access],
        site: Site,
    ) -> Result<Option<Handle>> {
        self.with_tracker(|tracker| tracker.check(accesses))?;
        let (entry, details) = comparison::describe(step, accesses, site);
        let mut round = self.begin_round(&step.label, entry, (accesses, details))?;
        let handle = self.do_own_share(&mut round, step, accesses, site);
        round.end(handle)
    }

    fn do_own_share(
        &self,
        round: &mut Round<'_>,
        step: &Step,
        accesses: &[Access],
        site: Site,
    ) -> Result<Option<Handle>> {
        let share = |at| if site == Site::Each { step.venue.share(at) } else { Share::Whole };
        let halo_of = |at| if let Share::Band { halo } = share(at) { Some(halo) } else { None };
        let halos = || (0..accesses.len()).filter_map(|at| Some((at, halo_of(at)?)));
        round.compare_contents(accesses)?;
        let (mut own, mut partials) = (Accesses::from(accesses), Vec::new());
        for (at, access) in own.iter_mut().enumerate() {
            match share(at) {
                Share::Whole => round.bring(*access, site)?,
                Share::Band { .. } => {
                    // A wider band would replace one that the task has been given already.
                    let same = halos().filter(|&(other, _)| accesses[other].datum == access.datum);
                    access.datum =
                        round.bring_band(*access, same.map(|it| it.1).max().unwrap_or(0))?;
                }
                Share::Fold(fold) => {
                    let partial = round.begin_fold(*access, fold)?;
                    access.datum = partials.push_mut((partial, fold)).0.datum();
                }
            }
        }
        if accesses.iter().any(|it| it.mode == Mode::Remote) {
            round.open_epoch(&mut own)?;
        }
        // The ranks would each pick an order of their own.
        for access in own.iter_mut().filter(|it| site == Site::All && it.mode == Mode::Commute) {
            access.mode = Mode::ReadWrite;
        }
        let own_step = match site {
            Site::One(_) => Cow::Borrowed(step),
            _ => Cow::Owned(Step { label: self.numbered(&step.label), ..step.clone() }),
        };
        let runs_here = site.includes(round.ranks.own);
        let handle = runs_here.then(|| round.submit(&own_step, &own)).transpose()?;
        round.ranks.traffic.lock().tasks += usize::from(runs_here);
        self.with_tracker(|tracker| {
            tracker.promise(accesses);
            tracker.note_gpus(accesses.iter().map(|it| (it.datum, step.body.only_gpu())));
        });
        for (at, &access) in accesses.iter().enumerate() {
            match share(at) {
                Share::Whole => round.note_use(access, site),
                Share::Band { .. } => round.note_band_use(access, step.body.only_gpu())?,
                Share::Fold(_) => round.note_use(access, Site::One(0)),
            }
        }
        partials.iter().try_for_each(|(partial, fold)| round.fold(partial.datum(), *fold))?;
        Ok(handle)
    }
}

impl Round<'_> {
    /// The other ranks count on this one's share of a round that is in the audit, and would wait for it
    /// for ever. So a failure to submit that share fails them all.
    fn end<R>(self, outcome: Result<R>) -> Result<R> {
        if let (Err(error), Some(endpoint)) = (&outcome, &self.ranks.endpoint) {
            endpoint.break_off(error);
        }
        outcome
    }

    fn next_key(&mut self) -> u64 {
        self.key = mix(self.key, 1);
        self.key
    }

    /// Puts a task into this rank's own graph.
    fn submit(&self, step: &Step, accesses: &[Access]) -> Result<Handle> {
        if self.rehearses(accesses) {
            return Ok(Handle::rehearsed());
        }
        self.runtime.submit_eagerly(step, accesses, Purpose::Chore(&step.action))
    }

    /// In a dry run, counts the memory of a task in place of submitting it.
    fn rehearses(&self, accesses: &[Access]) -> bool {
        let Regime::Dry(rehearsal) = &self.runtime.diversions.regime else { return false };
        accesses.iter().for_each(|access| rehearsal.note_on_host(&access.datum));
        true
    }

    /// Data that the other ranks know nothing of.
    fn local(&self, datum: Datum) -> Arc<Owner> {
        self.runtime.adopt_as(Series::Local, datum, Contents::Unwritten)
    }

    /// Such data for those `rows` of `whole`.
    fn local_rows(&self, whole: &Datum, rows: Range<usize>, suffix: &str) -> Arc<Owner> {
        let datum = Datum::for_rows(whole, rows);
        datum.name_after(whole, suffix);
        self.local(datum)
    }

    /// Holds the task back until all ranks are ready for it, since it then keeps a worker.
    fn open_epoch(&mut self, accesses: &mut Accesses) -> Result<()> {
        let new = || {
            let token = Datum::token();
            token.set_name("epochs".into());
            self.local(token)
        };
        let datum = self.ranks.epochs.lock().get_or_insert_with(new).datum();
        accesses.push(Access { datum, mode: Mode::Overwrite });
        self.meet(accesses, None)
    }
}
