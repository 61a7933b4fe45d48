//! One flow on several ranks.
//!
//! Every rank submits every task, and works out alike where it runs (`choice`, `shares`) and which
//! ranks hold its data (`movement`, `bands`, `wrapping`). Each then puts only its own share into its
//! graph: the task if it runs here, and a task for each message that it sends or receives (`messages`).
//! So the usual rule orders messages and computation, and lets them overlap (`slabs`). The audit finds
//! ranks that do not do the same (`comparison`).

mod bands;
mod choice;
mod comparison;
mod folding;
mod joint;
mod messages;
mod movement;
mod plans;
mod replay;
mod shares;
mod slabs;
mod traffic;
mod wrapping;

use std::cell::RefCell;
use std::collections::HashSet;
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use smallvec::SmallVec;

use self::choice::RunsOn;
use self::joint::Joint;
use self::slabs::HalosInTransit;
pub use self::traffic::{RankShare, Traffic};
use super::handle::{Rest, Submitted};
use super::placement::private_copies;
use super::{Handle, Runtime, Submission};
use crate::comm::{Endpoint, Entry, mix};
use crate::data::{Access, AccessList, Datum, Mode, Owner};
use crate::error::{Result, TaskLabel};
use crate::executor::Preparation;
use crate::graph::{Contents, Series};
use crate::plan::CapturedGraph;
use crate::sync::Mutex;
use crate::task::{ArgShare, Op, Origin, RankConstraint, TaskDesc};

pub(crate) const MAX_RANKS: usize = 1 << 20;

/// A flow's place among others.
pub(crate) struct Ranks {
    pub own: usize,
    pub count: usize,
    /// Whether some rank has a GPU or is in check mode, so that no library may replace its kernels.
    pub need_kernels: bool,
    /// A dry run has none.
    endpoint: Option<Arc<Endpoint>>,
    traffic: Mutex<Traffic>,
    /// The next serial number of a label.
    labels: AtomicU32,
    /// The digests of the stretches of plans that the audit has compared task by task.
    audited: Mutex<HashSet<u64>>,
    /// Keeps the tasks that have remote accesses in one order on all ranks.
    epochs: Mutex<Option<Arc<Owner>>>,
}

impl Ranks {
    /// All ranks call it once, and each says whether it `needs_kernels`.
    pub fn new(endpoint: Arc<Endpoint>, needs_kernels: bool) -> Self {
        let described = Self::described(endpoint.rank, endpoint.terms.ranks);
        Self {
            need_kernels: endpoint.is_so_on_any_rank(needs_kernels),
            endpoint: Some(endpoint),
            ..described
        }
    }

    pub fn described(own: usize, count: usize) -> Self {
        let (traffic, epochs, audited) = Default::default();
        Self {
            own,
            count,
            need_kernels: false,
            endpoint: None,
            traffic,
            labels: AtomicU32::new(1),
            audited,
            epochs,
        }
    }

    pub fn traffic(&self) -> Traffic {
        *self.traffic.lock()
    }

    /// The token would keep the runtime alive.
    pub fn shut_down(&self) {
        let _token = self.epochs.lock().take();
    }
}

/// What all ranks do for one entry of the audit.
pub(crate) struct Round<'a> {
    runtime: &'a Arc<Runtime>,
    ranks: &'a Ranks,
    /// That of the task whose share is being submitted.
    label: TaskLabel,
    /// The audit's hash. A message's key is this, mixed with the number of its exchange.
    key: u64,
    /// The exchanges so far. Ranks that have no part in one still count it.
    exchanges: u64,
    /// Set if this rank's tasks go into a plan, and not to the sink.
    capture: Option<Capture>,
}

/// What this rank has submitted for one task: nothing, the task, or its slabs.
type OwnTasks = SmallVec<[Submitted; 1]>;

struct Capture {
    graph: RefCell<CapturedGraph>,
    /// The `key` of the round in which the plan is running.
    key: Arc<AtomicU64>,
}

impl Runtime {
    fn ranks(&self) -> &Ranks {
        self.ranks.as_ref().expect("the flow is a rank of a cluster")
    }

    /// For what all ranks submit now, so that they can tell it from others of that name and line.
    pub fn numbered(&self, label: &TaskLabel) -> TaskLabel {
        let next = |ranks: &Ranks| NonZeroU32::new(ranks.labels.fetch_add(1, Relaxed));
        TaskLabel { serial: self.ranks.as_ref().and_then(next), ..label.clone() }
    }

    /// Adds `entry` to the audit, with `accesses` and any further `details` that must agree.
    pub fn begin_round<'a>(
        self: &'a Arc<Self>,
        label: &TaskLabel,
        mut entry: Entry,
        accesses: &[Access],
        mut details: u64,
    ) -> Result<Round<'a>> {
        for Access { datum, mode } in accesses {
            let describe = || (format!("{datum} {:?}", datum.axes()).into(), datum.fingerprint());
            let (name, fingerprint) =
                datum.directory().identity.get_or_insert_with(describe).clone();
            details = mix(mix(details, fingerprint), *mode as u64);
            entry.data.push((*mode, name));
        }
        let (ranks, before_waiting) = (self.ranks(), || self.pool.begin_wait_for_ranks());
        let key =
            ranks.endpoint.as_ref().map_or(Ok(0), |it| it.note(details, entry, before_waiting))?;
        Ok(Round { runtime: self, ranks, label: label.clone(), key, exchanges: 0, capture: None })
    }

    /// The cluster's stage of submission.
    pub(super) fn distribute(
        self: &Arc<Self>,
        submission: Submission<'_, '_>,
        accesses: &[Access],
    ) -> Result<Submitted> {
        self.with_tracker(|tracker| tracker.check_handles(accesses))?;
        let task = match submission {
            Submission::Task(task) => task,
            Submission::Plan(plan, label) => return self.distribute_plan(plan, label, accesses),
        };
        let is_held = task.ranks == RankConstraint::All;
        if !is_held {
            task.share_body(true);
        }
        let (label, value) = (task.label.clone(), task.value());
        let runs_on = RunsOn::of(task, accesses)?;
        let copies =
            runs_on.rank().map(|rank| private_copies(accesses, || rank)).unwrap_or_default();
        let mut accesses = AccessList::copy_of(accesses);
        copies.iter().for_each(|(at, copy)| accesses.0[*at].datum = copy.datum());
        let mut own = self.after_copies(Submission::Task(task), &accesses, |submission| {
            let Submission::Task(task) = submission else { unreachable!("it has been passed in") };
            self.carry_out(task, &accesses, runs_on)
        })?;
        if is_held {
            return Ok(own.pop().expect("it runs on all ranks"));
        }
        let own = own.into_iter().map(Submitted::into_handle);
        Ok(Submitted::indirect(Joint::new(self, &self.numbered(&label), value).with(own)))
    }

    /// For a copy between a region and its whole. The `coherence` lock is held.
    pub(super) fn distribute_copy(
        self: &Arc<Self>,
        task: &mut TaskDesc<'_>,
        accesses: &[Access],
    ) -> Result<()> {
        self.carry_out_shared(task, accesses, RunsOn::of(task, accesses)?).map(drop)
    }

    /// The `coherence` lock is held.
    pub(super) fn bring_to_all_ranks(
        self: &Arc<Self>,
        datum: &Datum,
        label: &TaskLabel,
    ) -> Result<()> {
        let mut task = TaskDesc::awaited(label.clone(), Op::Marker);
        task.options.preparation = Preparation::Never;
        let accesses = [Access { datum, mode: Mode::Read }];
        self.backend_of(None).lower(&mut task, &accesses)?;
        let runs_on = RunsOn::of(&task, &accesses)?;
        self.carry_out_shared(&mut task, &accesses, runs_on).map(drop)
    }

    /// `carry_out` for a task whose body is shared or on a device.
    fn carry_out_shared(
        self: &Arc<Self>,
        task: &mut TaskDesc<'_>,
        accesses: &[Access],
        runs_on: RunsOn,
    ) -> Result<SmallVec<[Handle; 1]>> {
        task.share_body(false);
        let own = self.carry_out(task, accesses, runs_on)?;
        Ok(own.into_iter().map(Submitted::into_handle).collect())
    }

    /// The `coherence` lock is held.
    fn carry_out(
        self: &Arc<Self>,
        task: &mut TaskDesc<'_>,
        accesses: &[Access],
        runs_on: RunsOn,
    ) -> Result<OwnTasks> {
        self.with_tracker(|tracker| tracker.check(accesses))?;
        let (entry, details) =
            comparison::describe(task, accesses, runs_on, self.endpoint().is_some());
        let mut round = self.begin_round(&task.label, entry, accesses, details)?;
        let own = round
            .compare_contents(accesses)
            .and_then(|()| round.do_own_share(task, accesses, runs_on));
        round.end(own)
    }
}

impl Round<'_> {
    /// Submits this rank's messages for the task, and the task if it runs here.
    fn do_own_share(
        &mut self,
        task: &mut TaskDesc<'_>,
        accesses: &[Access],
        runs_on: RunsOn,
    ) -> Result<OwnTasks> {
        self.runtime.leave_bands_if_rebound(task, accesses)?;
        let shares = accesses.iter().enumerate().map(|(at, access)| match runs_on {
            RunsOn::Each => task.share(at).settled(access.datum),
            _ => ArgShare::Whole,
        });
        let shares = SmallVec::<[_; 8]>::from_iter(shares);
        if matches!((&task.op, &shares[..]), (Op::Swap, [ArgShare::Band { .. }, _])) {
            self.match_margins(accesses)?;
        }
        // What this rank uses in place of the data with those numbers.
        let mut stand_ins = Vec::new();
        let mut halos = HalosInTransit::default();
        for (at, (&access, &share)) in accesses.iter().zip(&shares).enumerate() {
            match share {
                ArgShare::Whole | ArgShare::BandIfSpread { .. } => self.bring(access, runs_on)?,
                ArgShare::Band { halo: width } => {
                    // A wider band would replace one that the task has been given already.
                    let halo = |(other, share): (&Access, &ArgShare)| match *share {
                        ArgShare::Band { halo } if other.datum == access.datum => halo,
                        _ => 0,
                    };
                    let widest = accesses.iter().zip(&shares).map(halo).max().unwrap_or(0);
                    let band = self.bring_band(access, widest, &mut halos.copies)?;
                    if task.halos().and_then(|it| it.of(at)).is_some_and(|it| it.wraps()) {
                        let wrapped = self.exchange_ends(at, (access.datum, &band), width)?;
                        halos.wrapped.extend(wrapped);
                    }
                    stand_ins.push((at, band));
                }
                ArgShare::Fold(fold) => stand_ins.push((at, self.begin_fold(access, fold)?)),
            }
        }
        let epochs = accesses.iter().any(|it| it.mode == Mode::Remote).then(|| self.epoch_token());
        let mut own = AccessList::copy_of(accesses);
        stand_ins.iter().for_each(|(at, owner)| own.0[*at].datum = owner.datum());
        if let Some(token) = &epochs {
            // The task keeps a worker, so it is held back until all ranks are ready for it.
            own.0.push(Access { datum: token.datum(), mode: Mode::Overwrite });
            self.meet(&own)?;
        }
        // The ranks would each pick an order of their own.
        for access in
            own.0.iter_mut().filter(|it| runs_on == RunsOn::All && it.mode == Mode::Commute)
        {
            access.mode = Mode::ReadWrite;
        }
        let (runs_here, gpu) = (runs_on.includes(self.ranks.own), task.only_gpu());
        if task.ranks != RankConstraint::All {
            self.ranks.traffic.lock().tasks += usize::from(runs_here);
        }
        if runs_on.rank().is_none() {
            task.label = self.runtime.numbered(&task.label);
        }
        // This comes before the sink, which may then mark the data as frozen or taken.
        self.runtime.with_tracker(|tracker| {
            tracker.promise(accesses);
            tracker.note_gpus(accesses.iter().map(|it| (it.datum, gpu)));
        });
        let submitted = match runs_here {
            true => self.sink_with_halos(task, [accesses, &own], &shares, halos)?,
            false => OwnTasks::new(),
        };
        for (&access, share) in accesses.iter().zip(&shares) {
            match share {
                ArgShare::Whole | ArgShare::BandIfSpread { .. } => self.note_use(access, runs_on),
                ArgShare::Band { .. } => self.note_band_use(access, gpu)?,
                ArgShare::Fold(_) => self.note_use(access, RunsOn::One(0)),
            }
        }
        for (at, partial) in &stand_ins {
            if let ArgShare::Fold(fold) = shares[*at] {
                self.fold(partial.datum(), fold)?;
            }
        }
        Ok(submitted)
    }

    /// The other ranks count on this one's share of a round that is in the audit, and would wait for it
    /// for ever. So a failure to submit that share fails them all.
    pub fn end<R>(&self, outcome: Result<R>) -> Result<R> {
        if let (Err(error), Some(endpoint)) = (&outcome, &self.ranks.endpoint) {
            endpoint.break_off(error);
        }
        outcome
    }

    fn next_exchange(&mut self) -> u64 {
        self.exchanges += 1;
        self.exchanges
    }

    /// Where a message finds the round's `key` when it is sent.
    fn key_of_run(&self) -> Arc<AtomicU64> {
        self.capture.as_ref().map_or_else(|| Arc::new(self.key.into()), |it| Arc::clone(&it.key))
    }

    /// Puts a task into this rank's own graph.
    fn sink(&self, task: &mut TaskDesc<'_>, accesses: &[Access]) -> Result<Submitted> {
        let Some(Capture { graph, .. }) = &self.capture else {
            return self.runtime.sink(Submission::Task(task), accesses);
        };
        // Poison comes from other ranks at any time, and memory is freed when a copy is dropped.
        if task.options.preparation == Preparation::Rarely {
            task.options.preparation = Preparation::Always;
        }
        graph.borrow_mut().add(task.to_owned(), accesses);
        Ok(Submitted::without_record(Rest::Captured))
    }

    /// A task that only this rank has, with the line of the round.
    fn local_task(&self, name: &'static str, origin: Origin, op: Op<'static>) -> TaskDesc<'static> {
        TaskDesc::new(TaskLabel { name: name.into(), ..self.label }, origin, op)
    }

    /// Lowers such a task, and passes it to `sink`.
    fn submit(&self, mut task: TaskDesc<'static>, accesses: &[Access]) -> Result<()> {
        self.runtime.backend_of(task.place).lower(&mut task, accesses)?;
        self.sink(&mut task, accesses).map(Submitted::detach)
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

    fn epoch_token(&self) -> Arc<Owner> {
        let new = || {
            let token = Datum::token();
            token.set_name("epochs".into());
            self.local(token)
        };
        Arc::clone(self.ranks.epochs.lock().get_or_insert_with(new))
    }
}
