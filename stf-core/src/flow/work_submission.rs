//! The two ways to run a kernel, on either kind of device.

use std::sync::Arc;

use super::distributed::{OwnBand, shares_of};
use super::forecast::Demand;
use super::runtime::{Purpose, Submission};
use super::work::Setup;
use super::{Flow, Handle, Place, Work};
use crate::backend::cpu::{self, BlockStrategy, Halos};
use crate::backend::cuda::{Engine, LaunchPlan, Target};
use crate::data::{Access, AccessList, Mode};
use crate::error::{Result, TaskLabel, bail};
use crate::executor::{Options, Team};
use crate::graph::Action;
use crate::hierarchy::{self, Geometry, IntoShape, LevelSpec, Partitioner, Shape, Split};
use crate::ir::Type;
use crate::kernel::{Binding, Facts, Hierarchy, Indexing, Kernel, Leaf, Point};
use crate::replay::{Body, Step, Venue};
use crate::{Value, unwind};

type Bound<K> = <<K as Kernel>::Params as Binding>::Bound;

struct Mapped {
    place: Place,
    geometry: Geometry,
    /// For GPUs.
    plan: Option<Box<LaunchPlan>>,
    /// For the CPU.
    strategy: BlockStrategy,
}

impl Flow {
    /// Calls a kernel once for each point of `shape`.
    ///
    /// Every [`ViewMut`](crate::ViewMut) argument must contain the shape. On one machine and place,
    /// a reduction gives the same bits on every run, whatever the number of workers.
    #[track_caller]
    pub fn parallel_for<K: Kernel<Thread = Point<N>>, const N: usize>(
        &self,
        shape: impl IntoShape<N>,
        mut work: Work<K>,
    ) -> Result<Handle> {
        let (shape, label) = (Shape::new(shape), TaskLabel::here(work.setup.name.clone()));
        let (mut own, mut band, facts) = (shape, None, Facts::of::<K>());
        let planned = self.arrange_work(&mut work).and_then(|()| {
            let place = self.resolve(work.setup.place.as_ref())?;
            check_points(shape, &work.setup)?;
            let sets_each_point = |access| sets_each_point::<K>(facts, &work.bound, access);
            work.setup.arguments.find_overwrites(shape.len(), sets_each_point);
            let setup = &work.setup;
            if let Some(ranks) = &self.runtime.ranks {
                band = OwnBand::find(ranks, shape, setup);
                own = band.as_ref().map_or(shape, |band| band.points(shape));
            }
            let split = |devices| split_points(own, setup, devices);
            if let Some(target) = self.gpus(&place, setup) {
                let target = Target { band: band.as_ref().map(|it| (it.deal, it.rank)), ..target };
                return Ok((
                    Some(LaunchPlan::for_points::<K, N>(target, own, &split, &work.bound)?),
                    None,
                    place,
                ));
            }
            if let Some(band) = &band {
                return Ok((
                    None,
                    Some(Arc::new(Halos::of(&setup.arguments, Some(band.split()?)))),
                    place,
                ));
            }
            let split =
                (place.devices() > 1 || setup.details.is_some()).then(|| split(place.devices()));
            let split = split.transpose()?.filter(|split| split.parts > 1);
            Ok((None, split.and_then(|split| Halos::new(&setup.arguments, Some(split))), place))
        });
        let (plan, halos, place) = planned.map_err(|error| error.in_task(&label))?;
        let partitioner = work.setup.details.as_ref().and_then(|details| details.partitioner);
        let action = || Action::ParallelFor {
            shape: partitioner.map_or(shape.to_string(), |rule| format!("{shape}, {rule},")),
            place: place.to_string(),
            halos: work.setup.arguments.halo_widths(),
        };
        let stack_size = facts.stack_size::<K::Params>();
        // SAFETY: the closure runs as the task that declares `bound`, and the shape was checked.
        let on_cpu = move |team: &Team<'_>, bound| unsafe {
            cpu::parallel_for::<K, N>(team, stack_size, own, bound, halos.as_deref())
        };
        self.submit_work(&work, label, (&place, &action), (plan, band.is_some()), on_cpu)
    }

    /// Calls a kernel once for each thread of its [hierarchy](crate::thread_hierarchy).
    #[track_caller]
    pub fn launch<K: Kernel<Thread: Hierarchy>>(&self, mut work: Work<K>) -> Result<Handle> {
        let specs = K::Thread::specs();
        let label = TaskLabel::here(work.setup.name.clone());
        let facts = Facts::of::<K>();
        let Mapped { place, geometry, plan, strategy } = self
            .arrange_work(&mut work)
            .and_then(|()| self.map(&work, &specs, facts))
            .map_err(|it| it.in_task(&label))?;
        let action = || Action::Launch {
            levels: specs.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
            place: place.to_string(),
            geometry: if place.is_gpu() {
                geometry.to_string()
            } else {
                format!("{geometry}, {strategy}")
            },
            halos: work.setup.arguments.halo_widths(),
        };
        let halos =
            (geometry.devices > 1).then(|| Halos::new(&work.setup.arguments, None)).flatten();
        let geometry = geometry.clone();
        // SAFETY: the closure runs as the task that declares `bound`, with a mapping of `K`.
        let on_cpu = move |team: &Team<'_>, bound| unsafe {
            cpu::launch::<K>(team, facts, geometry.clone(), strategy, bound, halos.as_deref())
        };
        self.submit_work(&work, label, (&place, &action), (plan, false), on_cpu)
    }

    /// Compiles and loads the kernel for the GPUs that `work` would run on, which its first
    /// submission does otherwise. Nothing runs.
    #[track_caller]
    pub fn compile<K: Kernel>(&self, work: &Work<K>) -> Result<()> {
        unwind::refuse_in_task("compile")?;
        let compiled = match K::Thread::__type() {
            Type::Threads(specs) => self.map(work, &specs, Facts::of::<K>()).map(drop),
            _ => self.resolve(work.setup.place.as_ref()).and_then(|place| {
                self.gpus(&place, &work.setup).map_or(Ok(()), LaunchPlan::prepare_points::<K>)
            }),
        };
        let label = TaskLabel::here(work.setup.name.clone());
        compiled.map_err(|error| error.in_task(&label))
    }

    /// Settles the place and the data of work, if anything but the defaults decides them.
    #[inline]
    fn arrange_work<K: Kernel>(&self, Work { bound, setup }: &mut Work<K>) -> Result<()> {
        let commutes = || setup.arguments.accesses().any(|it| it.mode == Mode::Commute);
        if setup.details.is_some() || self.placer.is_some() || commutes() {
            self.arrange_setup(setup)?;
            *bound = K::Params::like(bound, &mut setup.arguments.accesses().map(|it| it.datum));
        }
        Ok(())
    }

    #[cold]
    fn arrange_setup(
        &self,
        Setup { name, arguments, place, details, .. }: &mut Setup,
    ) -> Result<()> {
        let (details, accesses) =
            (details.get_or_insert_default(), Vec::from_iter(arguments.accesses()));
        details.rank.map(|rank| self.check_rank(rank)).transpose()?;
        let demand = Demand { name, accesses: &accesses, flops: details.flops, is_kernel: true };
        let (chosen, meter) = self.place(demand, place.as_ref(), false)?;
        for (datum, memory) in details.data_places.iter().map(|(owner, it)| (owner.datum(), it)) {
            if !accesses.iter().any(|access| access.datum == datum) {
                bail!(Usage, "{} is given a place, but is no argument", *datum);
            }
            if self.resolve(Some(memory))?.is_gpu() != chosen.is_gpu() {
                bail!(
                    Mapping,
                    "a kernel on {chosen} cannot use {} in the memory of {memory}",
                    *datum
                );
            }
            details.data_gpus.extend(
                chosen.is_gpu().then(|| self.one_gpu(memory)).transpose()?.map(|it| (datum, it)),
            );
        }
        arguments.replace(self.private_copies(chosen.is_gpu().then_some(chosen.first)));
        (*place, details.meter) = (Some(chosen), meter);
        Ok(())
    }

    fn gpus<'a>(&'a self, place: &Place, setup: &'a Setup) -> Option<Target<'a>> {
        let engine = self.runtime.engine.as_deref().filter(|_| place.is_gpu())?;
        let data_places = setup.details.as_ref().map_or(&[][..], |it| &it.data_gpus);
        Some(Target {
            engine,
            devices: place.range(),
            arguments: &setup.arguments,
            data_places,
            band: None,
            epoch_sharers: setup
                .arguments
                .accesses()
                .any(|it| it.mode == Mode::Remote)
                .then(|| self.runtime.network.ranks_per_gpu()),
        })
    }

    fn map<K: Kernel>(&self, work: &Work<K>, specs: &[LevelSpec], facts: Facts) -> Result<Mapped> {
        let (place, widths) = (self.resolve(work.setup.place.as_ref())?, &work.setup.widths);
        if let Some(target) = self.gpus(&place, &work.setup) {
            let (plan, geometry) = LaunchPlan::for_threads::<K>(target, specs, widths)?;
            return Ok(Mapped {
                place,
                geometry,
                plan: Some(plan),
                strategy: BlockStrategy::Plain,
            });
        }
        let machine = cpu::machine(place.devices(), self.workers(), self.runtime.pool.is_checking);
        let geometry = hierarchy::map(specs, widths, facts.uses_warps, &machine)?;
        let strategy = BlockStrategy::choose::<K>(&geometry, facts, self.splitting)?;
        Ok(Mapped { place, geometry, plan: None, strategy })
    }

    /// With a plan it goes to GPUs.
    #[inline]
    fn submit_work<K: Kernel>(
        &self,
        Work { bound, setup }: &Work<K>,
        label: TaskLabel,
        (place, action): (&Place, &dyn Fn() -> Action),
        (mut plan, is_banded): (Option<Box<LaunchPlan>>, bool),
        on_cpu: impl Fn(&Team<'_>, Bound<K>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Handle> {
        let (bound, accesses) = (*bound, AccessList(setup.arguments.accesses().collect()));
        let (flops, meter) =
            setup.details.as_ref().map_or((0, None), |it| (it.flops, it.meter.as_ref()));
        if let Some(plan) = &mut plan {
            bind::<K>(plan, &bound, &accesses.0);
            plan.meter = meter.cloned();
        }
        let options = Options {
            priority: setup.priority,
            affinity: self.affinity(place),
            ..Options::default()
        };
        let is_remote = accesses.0.iter().any(|it| it.mode == Mode::Remote);
        if self.runtime.diverts() || is_remote {
            let body = match plan {
                Some(plan) => Body::Gpu(plan.into()),
                None => Body::Cpu(Arc::new(move |team: &Team<'_>, accesses: &[Access]| {
                    on_cpu(team, K::Params::like(&bound, &mut accesses.iter().map(|it| it.datum)))
                })),
            };
            let leaves =
                |mut visit: &mut dyn FnMut(Leaf<'_>)| K::Params::list_leaves(&bound, &mut visit);
            let venue = Venue {
                anchor: None,
                kernel: self.runtime.kernel_call::<K>(&leaves, setup, is_banded),
                rank: setup.details.as_ref().and_then(|it| it.rank),
                shares: self
                    .runtime
                    .ranks
                    .as_ref()
                    .and_then(|_| shares_of(&leaves, setup, is_banded)),
            };
            let step = Step { label, action: Arc::new(action()), options, flops, body, venue };
            let step = if is_remote { self.runtime.in_epoch(step) } else { step };
            return self.runtime.divert(&step, &accesses.0, None);
        }
        let submission = Submission {
            label,
            accesses: &accesses.0,
            options,
            purpose: Purpose::Work(action),
            meter,
        };
        match plan {
            Some(plan) => self.runtime.submit_to_gpus(submission, Body::Gpu(plan.into())),
            None => self.runtime.submit(submission, move |team| on_cpu(team, bound)),
        }
    }
}

/// This check is what lets a `ViewMut` be written without one.
fn check_points<const N: usize>(shape: Shape<N>, setup: &Setup) -> Result<()> {
    if !shape.is_representable() {
        bail!(Resources, "the shape {shape} overflows 64-bit counts or coordinates");
    }
    for (Access { datum, .. }, indexing) in setup.arguments.indexed() {
        if indexing == Indexing::OwnPoints && !shape.fits_in(datum.axes()) {
            let (name, extents) = (&*datum, datum.axes());
            bail!(Shape, "the shape {shape} is not inside {name}, whose extents are {extents:?}");
        }
    }
    Ok(())
}

/// Whether each point of the kernel sets its element of that access before it reads it.
fn sets_each_point<K: Kernel>(facts: Facts, bound: &Bound<K>, access: usize) -> bool {
    let (mut leaves, mut accesses, mut is_set) = (0, 0, false);
    K::Params::list_leaves(bound, &mut |leaf| {
        if leaf.datum().is_some() {
            is_set |= accesses == access && facts.overwrites(leaves);
            accesses += 1;
        }
        leaves += 1;
    });
    is_set
}

/// The shape has been checked.
fn split_points<const N: usize>(shape: Shape<N>, setup: &Setup, devices: usize) -> Result<Split> {
    let partitioner = setup.details.as_ref().and_then(|details| details.partitioner);
    let owned = setup.arguments.indexed().find(|(_, indexing)| *indexing == Indexing::OwnPoints);
    let dealt = owned.map_or(shape, |(access, _)| Shape::new(access.datum.extents::<N>()));
    let dealt = if dealt.is_representable() { dealt } else { shape };
    let split = Split::new(partitioner.unwrap_or(Partitioner::blocked()), dealt, devices)?;
    for (Access { datum, .. }, indexing) in setup.arguments.indexed() {
        if matches!(indexing, Indexing::Halo(_))
            && split.parts > 1
            && split.axis() >= datum.axes().len()
        {
            bail!(
                Shape,
                "{} has a halo, but not the axis {} that is dealt out",
                *datum,
                split.axis()
            );
        }
    }
    Ok(split)
}

fn bind<K: Kernel>(plan: &mut LaunchPlan, bound: &Bound<K>, accesses: &[Access]) {
    plan.bind(&|mut visit| K::Params::list_leaves(bound, &mut visit), accesses);
}

/// For the flow's own kernels, on one GPU.
pub(super) fn plan_alone<K: Kernel<Thread = Point<N>>, const N: usize>(
    (engine, gpu): (&Engine, usize),
    shape: Shape<N>,
    Work { bound, setup }: &Work<K>,
) -> Result<Box<LaunchPlan>> {
    let target = Target {
        engine,
        devices: gpu..gpu + 1,
        arguments: &setup.arguments,
        data_places: &[],
        band: None,
        epoch_sharers: None,
    };
    let mut plan =
        LaunchPlan::for_points::<K, N>(target, shape, &|_| split_points(shape, setup, 1), bound)?;
    bind::<K>(&mut plan, bound, &Vec::from_iter(setup.arguments.accesses()));
    Ok(plan)
}
