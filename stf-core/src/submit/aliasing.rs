//! The tasks that let a contiguous region use the memory of its whole; see `data/aliasing.rs`.
//!
//! | Task | Comes | Does |
//! |---|---|---|
//! | `split` | before an invalid region is read | makes it an alias of a valid copy of the whole |
//! | `claim` | before a region that is not modified is written | makes it an alias where it will be written, if it can |
//! | `merge` | before what overlaps a modified region is used | copies, unless the elements are in place |
//! | `detach` | when regions become invalid | follows their readers, and ends their aliases |
//! | `fence` | before a claim that has a hazard, and at the end of a plan | only takes its turn |
//!
//! Graphs show only `split` and `merge`. All run on a worker, since where the data is will be known
//! only then, and hand what concerns a device to its back end.

use std::sync::Arc;

use super::Runtime;
use super::coherence::Consumer;
use super::demand::{Demand, Site};
use crate::backend::{AliasRequest, Backend};
use crate::data::{Access, AccessList, Aliasing, Datum, Mode, copy_on_host};
use crate::error::{Error, Result, TaskLabel};
use crate::executor::{Preparation, Workers};
use crate::task::{HostFn, Op, Origin, TaskDesc};

type Gpus = Option<Arc<dyn Backend>>;

type Lowered<'a> = (TaskDesc<'static>, AccessList<'a>);

impl Runtime {
    /// `gpu` is where a copy would run. It stands as the task's place.
    pub(super) fn split_task<'a>(
        &self,
        region: &'a Datum,
        gpu: Option<usize>,
        consumer: Consumer<'_>,
    ) -> Lowered<'a> {
        let (gpus, demand) = (self.gpus.clone(), (consumer.demand)(region));
        let body = HostFn::new(move |workers, accesses| {
            // SAFETY: it is the turn of a task that reads the whole and overwrites the region.
            unsafe { split(accesses[1].datum, demand, &gpus, workers) }
        });
        let accesses = [(region.whole(), Mode::Read), (region, Mode::Overwrite)];
        self.alias_task(("split", Origin::Coherence), gpu, consumer, body, accesses)
    }

    /// The task uses the whole in that `mode`. If it has to copy, it does so on `gpu` or else on the host.
    pub(super) fn merge_task<'a>(
        &self,
        region: &'a Datum,
        mode: Mode,
        gpu: Option<usize>,
        consumer: Consumer<'_>,
    ) -> Lowered<'a> {
        let route = Arc::new(region.member().expect("it is a region").route().reversed());
        let (gpus, label) = (self.gpus.clone(), consumer.label_for("merge"));
        // SAFETY: it is the turn of a task that reads the region and writes the whole.
        let body = HostFn::new(move |workers, accesses| unsafe {
            if let Some(gpus) = &gpus
                && gpus.merge(&label, accesses, &route, gpu)?
            {
                return Ok(());
            }
            copy_on_host(accesses, &route, workers.is_dry())?;
            if workers.is_checking() {
                accesses[1].datum.coverage.begin_task(mode);
                accesses[1].datum.copy_coverage(accesses[0].datum, &route);
            }
            Ok(())
        });
        let accesses = [(region, Mode::Read), (region.whole(), mode)];
        self.alias_task(("merge", Origin::Coherence), gpu, consumer, body, accesses)
    }

    /// If the whole `is_unwritten`, the task has it to itself, so as to allocate it.
    pub(super) fn claim_task<'a>(
        &self,
        region: &'a Datum,
        aliasing: Aliasing,
        is_unwritten: bool,
        gpu: Option<usize>,
        consumer: Consumer<'_>,
    ) -> Lowered<'a> {
        let (gpus, demand) = (self.gpus.clone(), (consumer.demand)(region));
        let body = HostFn::new(move |workers, accesses| {
            let region = accesses[1].datum;
            // SAFETY: it is the turn of a task that has declared the whole, and has the region to itself.
            unsafe {
                match aliasing {
                    Aliasing::Blank => claim_blank(region, demand, is_unwritten, &gpus, workers),
                    _ => claim_valid(region, demand, &gpus),
                }
            }
            Ok(())
        });
        let whole = (region.whole(), if is_unwritten { Mode::Order } else { Mode::Read });
        let accesses = [whole, (region, Mode::Order)];
        self.alias_task(("claim", Origin::Runtime), gpu, consumer, body, accesses)
    }

    /// Later writers of the whole follow the task, and so do all later tasks of the `follower`.
    pub(super) fn detach_task<'a>(
        &self,
        regions: &'a [Arc<Datum>],
        follower: Option<&'a Datum>,
        gpu: Option<usize>,
        consumer: Consumer<'_>,
    ) -> Lowered<'a> {
        let body = HostFn::new(|_, accesses| {
            let invalid = accesses.iter().filter(|it| it.mode == Mode::Overwrite);
            // SAFETY: it is the task's turn, and an invalid region is split or claimed before it is used.
            invalid.for_each(|it| unsafe { it.datum.detach() });
            Ok(())
        });
        let accesses = [(regions[0].whole(), Mode::Read)]
            .into_iter()
            .chain(regions.iter().map(|region| (&**region, Mode::Overwrite)))
            .chain(follower.map(|follower| (follower, Mode::Order)));
        self.alias_task(("detach", Origin::Runtime), gpu, consumer, body, accesses)
    }

    /// Comes between all earlier and all later tasks of the whole and of those `regions`.
    pub(super) fn fence_task<'a>(
        &self,
        whole: &'a Datum,
        regions: &'a [Arc<Datum>],
        gpu: Option<usize>,
        consumer: Consumer<'_>,
    ) -> Lowered<'a> {
        let data = [whole].into_iter().chain(regions.iter().map(|region| &**region));
        let (body, accesses) = (HostFn::new(|_, _| Ok(())), data.map(|it| (it, Mode::Order)));
        self.alias_task(("fence", Origin::Runtime), gpu, consumer, body, accesses)
    }

    fn alias_task<'a>(
        &self,
        (name, origin): (&'static str, Origin),
        gpu: Option<usize>,
        consumer: Consumer<'_>,
        body: HostFn,
        accesses: impl IntoIterator<Item = (&'a Datum, Mode)>,
    ) -> Lowered<'a> {
        let label = TaskLabel { is_copy: origin == Origin::Coherence, ..consumer.label_for(name) };
        let mut task = TaskDesc::new(label, origin, Op::Alias).on(self.gpu_place(gpu));
        if gpu.is_some() {
            task.options = task.options.for_issuing();
        }
        task.options.preparation = Preparation::Never;
        let accesses = accesses.into_iter().map(|(datum, mode)| Access { datum, mode });
        (task.with_body(body), AccessList(accesses.collect()))
    }
}

/// Makes the region an alias on the GPU where it is in `demand`, if the whole is there. With an access
/// to the `whole`, that is brought there, or given room.
///
/// # Safety
///
/// As for `Backend::alias`.
unsafe fn alias_on_gpu(
    region: &Datum,
    aliasing: Aliasing,
    demand: Demand,
    whole: Option<Mode>,
    gpus: &Gpus,
) -> bool {
    let (Some(gpus), Site::Gpu(device)) = (gpus, demand.site) else { return false };
    // SAFETY: the caller's contract.
    unsafe { gpus.alias(region, AliasRequest { aliasing, device: Some(device), whole }) }
}

/// Whether the host has the whole's elements, and no failure has touched them.
///
/// # Safety
///
/// It is the turn of a task that has declared it.
unsafe fn is_good_on_host(whole: &Datum) -> bool {
    if !whole.is_on_host() {
        return false;
    }
    whole.replicas().inspect(|replicas| replicas.await_writer());
    // SAFETY: the caller's contract, and a valid copy is not fetched.
    whole.poison().is_none() && unsafe { whole.is_allocated() }
}

/// The whole moves only if that costs nothing more, or if no one memory has all of it.
///
/// # Safety
///
/// It is the turn of a task that reads the whole and overwrites the region.
unsafe fn split(region: &Datum, demand: Demand, gpus: &Gpus, workers: &Workers<'_>) -> Result<()> {
    let whole = region.whole();
    let brings_whole = !region.is_part()
        || demand.whole.is_some_and(|(mode, site)| mode.fetches() && site == demand.site);
    let anywhere = AliasRequest { aliasing: Aliasing::Fill, device: None, whole: None };
    // SAFETY: the caller's contract. A whole that is brought has no modified region.
    unsafe {
        region.detach();
        if alias_on_gpu(region, Aliasing::Fill, demand, brings_whole.then_some(Mode::Read), gpus) {
            return Ok(());
        }
        let stays_on_host = whole.is_on_host() || (brings_whole && demand.site == Site::Host);
        if !stays_on_host && gpus.as_ref().is_some_and(|gpus| gpus.alias(region, anywhere)) {
            return Ok(());
        }
        whole.bring_home(Mode::Read)?;
        if let Some(root) = whole.poison() {
            // The good elements are salvaged, into memory of the region's own.
            return Err(Error::poisoned(whole, root));
        }
        if workers.is_dry() {
            whole.pretend_to_allocate();
        }
        assert!(whole.is_allocated(), "only a whole that has been written is split");
        region.alias_on_host();
    }
    if let Some(member) = region.member().filter(|_| workers.is_checking()) {
        region.coverage.begin_task(Mode::Overwrite);
        region.copy_coverage(whole, &member.route());
    }
    Ok(())
}

/// A region that has been filled elsewhere changes to the whole's memory, which holds the same.
///
/// # Safety
///
/// It is the turn of a task that reads the whole and has the region to itself. That is shared.
unsafe fn claim_valid(region: &Datum, demand: Demand, gpus: &Gpus) {
    // SAFETY: the caller's contract. A region that is all of its whole leaves no other modified.
    unsafe {
        alias_on_gpu(
            region,
            Aliasing::Keep,
            demand,
            (!region.is_part()).then_some(Mode::Read),
            gpus,
        );
        if demand.site == Site::Host && is_good_on_host(region.whole()) {
            region.alias_on_host();
        }
    }
}

/// # Safety
///
/// It is the turn of a task that has declared the whole and has the region to itself. That is invalid.
/// If the whole `is_unwritten`, the task has it to itself too.
unsafe fn claim_blank(
    region: &Datum,
    demand: Demand,
    is_unwritten: bool,
    gpus: &Gpus,
    workers: &Workers<'_>,
) {
    let whole = region.whole();
    let replaces_whole =
        demand.whole.map_or(!region.is_part(), |it| it == (Mode::Overwrite, demand.site));
    let room = (replaces_whole && !demand.may_leave_unwritten).then_some(Mode::Overwrite);
    // SAFETY: the caller's contract.
    unsafe {
        region.detach();
        if alias_on_gpu(region, Aliasing::Blank, demand, room, gpus) {
            return;
        }
        if is_unwritten && demand.site == Site::Host && !demand.may_leave_unwritten {
            // If the whole does not fit, the region has memory of its own.
            if workers.is_dry() { whole.pretend_to_allocate() } else { _ = whole.allocate() }
        }
        if is_good_on_host(whole) {
            region.alias_on_host();
        } else if !is_unwritten && gpus.is_none() {
            // Only a region's first writer allocates it, unless all tasks prepare their data.
            workers.failures().expect_poison();
        }
    }
}
