//! Where a task goes: to the place that it names, or where the flow's policy says.

mod forecast;
mod policy;
mod speeds;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use self::forecast::{Demand, Forecast};
pub(crate) use self::policy::SharedPolicy;
pub use self::policy::{Candidate, Choice, EarliestFinish, Policy, RoundRobin};
pub(crate) use self::speeds::{Speeds, WORKER_FLOPS};
use super::Runtime;
use crate::backend::Backend;
use crate::data::{Access, Owner, Private};
use crate::error::{Result, bail};
use crate::executor::Affinity;
use crate::sync::Mutex;
use crate::task::{Op, Origin, Place, TaskDesc};

pub(crate) struct Placer {
    policy: SharedPolicy,
    forecast: Mutex<Forecast>,
}

impl Placer {
    /// A dry run has no clock that has `started`, and no `gpus` that measure.
    pub fn new(
        policy: SharedPolicy,
        speeds: Speeds,
        gpus: Option<Arc<dyn Backend>>,
        started: Option<Instant>,
    ) -> Self {
        Self { policy, forecast: Mutex::new(Forecast::new(speeds, gpus, started)) }
    }

    /// Notes that all tasks have ended, whenever they were expected to.
    pub fn catch_up(&self) {
        self.forecast.lock().catch_up();
    }
}

impl Runtime {
    /// Settles `task.place`, and tells the policy of the task.
    pub(super) fn place(&self, task: &mut TaskDesc<'_>, accesses: &[Access]) -> Result<()> {
        let needs_gpu = match &task.op {
            Op::Native(body) => body.is_only_body,
            Op::Host if task.origin != Origin::User => return Ok(()),
            Op::Host | Op::ParallelFor(..) | Op::Launch(..) | Op::Prefetch => false,
            // The front end has placed it, and it takes no time that a policy should know of.
            _ => return Ok(()),
        };
        let is_kernel = task.kernel().is_some();
        let demand = Demand { name: &task.label.name, accesses, flops: task.flops(), is_kernel };
        let first_gpu = || self.each_device().find(Place::is_gpu);
        let first_cpu = || self.each_device().find(|place| !place.is_gpu());
        let is_parallel = task.details.as_ref().is_some_and(|details| details.is_parallel);
        let place = match (task.place, &self.placer, &task.op) {
            (Some(place), _, Op::Host) if place.is_gpu() => {
                bail!(Mapping, "it cannot run on {place} without a `cuda` body")
            }
            (None, Some(placer), _) if is_parallel && first_cpu().is_some() => {
                Some(self.choose(placer, demand, |place| !place.is_gpu())?)
            }
            (None, ..) if is_parallel => first_cpu(),
            (None, _, Op::Host | Op::Prefetch) => None,
            (None, Some(placer), _) if !needs_gpu || self.gpus.is_some() => {
                Some(self.choose(placer, demand, |place| place.is_gpu() || !needs_gpu)?)
            }
            (None, ..) if needs_gpu => Some(self.resolve(first_gpu())?),
            (named, ..) => Some(self.resolve(named)?),
        };
        if let Some(place) = place.filter(|place| needs_gpu && !place.is_gpu()) {
            bail!(Mapping, "it has only a `cuda` body, and cannot run on {place}");
        }
        if let Some(placer) = &self.placer {
            self.with_tracker(|tracker| tracker.check_handles(accesses))?;
            let meter = placer.forecast.lock().book(demand, place.as_ref());
            // The time of a prefetch is that of its copies, which are measured apart.
            task.details_mut().meter = meter.filter(|_| !matches!(task.op, Op::Prefetch));
        }
        let Some(place) = place else { return Ok(()) };
        task.place = Some(place);
        task.options.affinity = self.affinity(place);
        match task.op {
            Op::Native(_) if place.is_gpu() => _ = self.one_gpu(place)?,
            Op::Native(_) => task.op = Op::Host,
            _ => {}
        }
        for (owner, memory) in task.details.iter().flat_map(|details| &details.data_places) {
            let datum = owner.datum();
            if !accesses.iter().any(|access| access.datum == datum) {
                bail!(Usage, "{datum} is given a place, but is no argument");
            }
            if self.resolve(Some(*memory))?.is_gpu() != place.is_gpu() {
                bail!(Mapping, "a kernel on {place} cannot use {datum} in the memory of {memory}");
            }
            place.is_gpu().then(|| self.one_gpu(*memory)).transpose()?;
        }
        Ok(())
    }

    fn choose(
        &self,
        placer: &Placer,
        demand: Demand<'_>,
        can_run: impl Fn(&Place) -> bool,
    ) -> Result<Place> {
        self.gpus.iter().for_each(|gpus| gpus.poll());
        let mut forecast = placer.forecast.lock();
        let able = || self.each_device().filter(&can_run);
        let any_fits = able().any(|place| forecast.fits(demand.accesses, &place));
        let fitting =
            Vec::from_iter(able().filter(|it| !any_fits || forecast.fits(demand.accesses, it)));
        let candidates =
            Vec::from_iter(fitting.into_iter().map(|it| forecast.candidate(demand, it)));
        let number = forecast.choices;
        forecast.choices += 1;
        drop(forecast);
        let place =
            placer.policy.0.choose(&Choice { task: demand.name, number, candidates: &candidates });
        if !candidates.iter().any(|candidate| candidate.place == place) {
            bail!(Mapping, "the placement policy chose {place}, which is not a candidate");
        }
        Ok(place)
    }

    /// For each access that accumulates, its number and the private copy that the placed task gets.
    pub(super) fn private_copies(
        &self,
        task: &TaskDesc<'_>,
        accesses: &[Access],
    ) -> Vec<(usize, Arc<Owner>)> {
        let workers = self.pool.workers;
        private_copies(accesses, || match task.place.filter(Place::is_gpu) {
            // It gets the copy of its rank, once that is known.
            _ if self.ranks.is_some() => 0,
            Some(gpus) => workers + gpus.first,
            None => self.private_turn.fetch_add(1, Relaxed) % workers,
        })
    }

    pub fn each_device(&self) -> impl Iterator<Item = Place> {
        self.places.iter().flat_map(|place| place.each_device())
    }

    /// The place that work names, or the default.
    pub fn resolve(&self, place: Option<Place>) -> Result<Place> {
        let Some(place) = place else { return Ok(Place::new(self.places[0].kind, 0..1)) };
        if !self.places.iter().any(|own| own.contains(&place)) {
            bail!(Mapping, "there is no {place} in a flow that has {}", self.describe_devices());
        }
        Ok(place)
    }

    pub fn one_gpu(&self, place: Place) -> Result<usize> {
        match self.resolve(Some(place))?.gpu() {
            Some(gpu) => Ok(gpu),
            None => bail!(Mapping, "{place} is not one GPU"),
        }
    }

    /// The place of the GPU with that number; `None` stands for the host in both.
    pub fn gpu_place(&self, gpu: Option<usize>) -> Option<Place> {
        let (gpu, all) = gpu.zip(self.places.iter().find(|place| place.is_gpu()))?;
        Some(Place::new(all.kind, gpu..gpu + 1))
    }

    /// What keeps a task on `place`, if that is NUMA domains.
    #[inline]
    pub fn affinity(&self, place: Place) -> Affinity {
        let is_bound = self.pool.domains.is_some() && !place.is_gpu();
        if is_bound { Affinity::to(&place.range()) } else { Affinity::default() }
    }

    pub fn describe_devices(&self) -> String {
        Vec::from_iter(self.places.iter().map(Place::to_string)).join(" and ")
    }
}

/// For each access that accumulates, its number and the private copy in the `slot`.
pub(super) fn private_copies(
    accesses: &[Access],
    slot: impl FnOnce() -> usize,
) -> Vec<(usize, Arc<Owner>)> {
    let slot = std::cell::LazyCell::new(slot);
    let copy = |(at, Access { datum, .. }): (usize, &Access)| {
        let first = datum.member()?.private.clone()?;
        Some((at, datum.private_copy(Private { slot: *slot, ..first })))
    };
    accesses.iter().enumerate().filter_map(copy).collect()
}
