//! Where a task goes: to the place that it names, or where the flow's policy says.

use std::sync::Arc;

use super::forecast::{Demand, Forecast};
use super::policy::SharedPolicy;
use super::runtime::Purpose;
use super::{Choice, Flow, Place};
use crate::backend::cuda::Library;
use crate::data::{Access, Data, Element, Logical, Mode};
use crate::error::{Result, TaskLabel, bail};
use crate::graph::Action;
use crate::replay::{Body, Step};
use crate::sync::Mutex;
use crate::timeline::Meter;

pub(super) struct Placer {
    pub policy: SharedPolicy,
    pub forecast: Mutex<Forecast>,
}

impl Flow {
    /// The place of a task that could run on any device, or if it `needs_gpu` on any GPU, and what is to time it.
    pub(super) fn place(
        &self,
        demand: Demand<'_>,
        named: Option<&Place>,
        needs_gpu: bool,
    ) -> Result<(Place, Option<Meter>)> {
        let place = match (&self.placer, named) {
            (Some(placer), None) => self.choose(placer, demand, needs_gpu)?,
            _ => self.resolve(named)?,
        };
        let meter = self.expect(demand, Some(&place))?;
        Ok((place, meter))
    }

    /// Tells the policy, if there is one, of a task at `place` or else on the host.
    pub(super) fn expect(
        &self,
        demand: Demand<'_>,
        place: Option<&Place>,
    ) -> Result<Option<Meter>> {
        let Some(placer) = &self.placer else { return Ok(None) };
        self.runtime.with_tracker(|tracker| tracker.check_handles(demand.accesses))?;
        Ok(placer.forecast.lock().book(demand, place))
    }

    fn choose(&self, placer: &Placer, demand: Demand<'_>, needs_gpu: bool) -> Result<Place> {
        self.runtime.engine.iter().for_each(|engine| engine.look());
        let mut forecast = placer.forecast.lock();
        let able = || self.each_device().filter(|place| place.is_gpu() || !needs_gpu);
        let any_fits = able().any(|place| forecast.fits(demand.accesses, &place));
        let fitting = able().filter(|it| !any_fits || forecast.fits(demand.accesses, it));
        let fitting: Vec<_> = fitting.collect();
        let candidates: Vec<_> =
            fitting.into_iter().map(|it| forecast.candidate(demand, it)).collect();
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

    /// Starts to bring `data` to each device of `place`, once the tasks that write it allow.
    ///
    /// A task's data is on its way as soon as the task is issued, which is ahead of the GPU. So this
    /// is for data whose task is held back by something else, or is not submitted yet.
    #[track_caller]
    pub fn prefetch<T: Element, const N: usize>(
        &self,
        data: &Data<T, N>,
        place: Place,
    ) -> Result<()> {
        let label = TaskLabel::here("prefetch");
        let accesses = [Access { datum: data.owner().datum(), mode: Mode::Read }];
        let place = self.resolve(Some(&place)).map_err(|error| error.in_task(&label))?;
        let gpus = place.range().map(Some).filter(|_| place.is_gpu());
        for gpu in gpus.chain((!place.is_gpu()).then_some(None)) {
            let demand =
                Demand { name: &label.name, accesses: &accesses, flops: 0, is_kernel: false };
            self.expect(demand, gpu.map(Place::of_gpu).as_ref())?;
            let step = Step::idle(label.clone(), gpu);
            self.runtime.submit_step(
                &step,
                &accesses,
                Purpose::Work(&|| (*step.action).clone()),
            )?;
        }
        Ok(())
    }
}

fn gpu_or_host(gpu: Option<usize>) -> String {
    gpu.map_or("host".to_owned(), |gpu| Place::of_gpu(gpu).to_string())
}

impl Step {
    /// One that the flow makes, for that GPU or for the host.
    pub(super) fn copying(label: TaskLabel, gpu: Option<usize>, body: Body) -> Self {
        Self {
            label,
            action: Arc::new(Action::Copy { place: gpu_or_host(gpu) }),
            options: Default::default(),
            flops: 0,
            body,
            venue: Default::default(),
        }
    }

    /// One that only has its data brought there.
    pub(super) fn idle(label: TaskLabel, gpu: Option<usize>) -> Self {
        let body = match gpu {
            Some(device) => Body::Library(Arc::new(Library {
                device,
                body: Arc::new(|_, _, _| Ok(())),
                meter: None,
            })),
            None => Body::Cpu(Arc::new(|_, _| Ok(()))),
        };
        Self::copying(label, gpu, body)
    }

    /// Like `idle`, for one that is there only to take its turn.
    pub(super) fn marker(label: TaskLabel, gpu: Option<usize>) -> Self {
        let action = Arc::new(Action::Marker { place: gpu_or_host(gpu) });
        Self { action, ..Self::idle(label, gpu) }
    }
}
