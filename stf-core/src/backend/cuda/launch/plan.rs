//! At submission: which variant of a kernel runs, and with what grid on each device.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::arguments::Arguments;
use super::kernels::{LoadedKernel, translated};
use super::planner::Planner;
use crate::backend::cuda::codegen::{GRID_WORDS, Reporter, Variant};
use crate::backend::cuda::driver::{Dimensions, Link};
use crate::backend::cuda::memory::{Engine, Request};
use crate::data::{Access, Datum, Holding, Owner};
use crate::error::{Result, bail};
use crate::hierarchy::{Geometry, Split};
use crate::kernel::Indexing;
use crate::task::{InferredHalos, KernelCall, Launch, Place, PointBox, RankBand, with_shape};
use crate::timeline::Meter;

/// The size of a block for `parallel_for`, and for automatic widths.
pub(super) const BLOCK_THREADS: usize = 256;

const MAX_ARGUMENT_BYTES: usize = 32_764;

/// The word of a `Grid` that is filled in when the task is issued.
pub(super) const SYSTEM_WORD: usize = 4;

/// Where a task goes, and with what data.
pub(crate) struct Target<'a> {
    pub engine: &'a Engine,
    pub devices: Range<usize>,
    pub call: &'a KernelCall<'a>,
    pub accesses: &'a [Access<'a>],
    /// Data that is to be on a device of the user's choice.
    pub data_places: &'a [(Arc<Owner>, Place)],
    /// If the task is given only the bands of that rank.
    pub band: Option<RankBand>,
    /// If it has remote accesses, how many ranks' kernels may have to fit on one GPU together.
    pub epoch_sharers: Option<usize>,
}

impl Target<'_> {
    pub(super) fn data_place(&self, datum: &Datum) -> Option<usize> {
        self.data_places.iter().rfind(|(placed, _)| placed.datum() == datum).map(|it| it.1.first)
    }

    /// Each access with its `Indexing`.
    pub(super) fn indexed(&self) -> impl Iterator<Item = (Access<'_>, Indexing)> {
        self.call.indexed(self.accesses)
    }
}

pub(crate) struct LaunchPlan {
    pub(crate) reporter: Reporter,
    /// Whether it can fail for another reason than a poisoned input.
    pub(crate) may_fail: bool,
    pub(super) variant: Variant,
    /// The first is on the *home* device, which holds what the task writes, unless that is dealt out.
    pub(crate) parts: SmallVec<[Part; 1]>,
    pub(super) scratch: Vec<ScratchPlace>,
    pub(super) partial_count: usize,
    pub(crate) workspace_bytes: usize,
    pub(super) arguments: Arguments,
    /// For a task on bands, the rows that it may use of each access, unless those are all that it is given.
    pub(super) rows: Vec<Option<Range<usize>>>,
    /// The weakest link from another device to the home device, if the kernel uses that one's memory.
    pub(super) weakest_link: Link,
    /// How long a thread waits for another before it fails.
    pub(super) patience: Duration,
    pub meter: Option<Meter>,
}

/// One device's share.
pub(crate) struct Part {
    pub device: usize,
    pub loaded: &'static LoadedKernel,
    /// A task with nothing to do still has a block, which passes poison on.
    pub dimensions: Dimensions,
    /// A `Domain` or a `Grid`.
    pub words: SmallVec<[u64; GRID_WORDS]>,
    pub first_partial: usize,
    /// One for each access; or none, if this device needs all of each and is the only one.
    pub requests: Vec<Request>,
    /// The launches that stand for this one while its halos are on their way, if that gains.
    pub(super) slabs: Option<Box<SlabLaunches>>,
}

/// One launch of a `parallel_for`, over a box of points.
pub(super) struct BoxLaunch {
    pub loaded: &'static LoadedKernel,
    pub dimensions: Dimensions,
    /// A `Domain`.
    pub words: SmallVec<[u64; GRID_WORDS]>,
}

pub(super) struct SlabLaunches {
    pub inside: BoxLaunch,
    pub edges: Vec<BoxLaunch>,
    /// For each access that has a halo, all that the inside reads of it.
    pub inside_reads: Vec<Option<Holding>>,
}

/// Where a scratch buffer is, with its offset there.
#[derive(Clone, Copy)]
pub(super) enum ScratchPlace {
    SharedMemory(usize),
    OwnWorkspace(usize),
    HomeWorkspace(usize),
}

impl LaunchPlan {
    pub(super) fn empty(engine: &Engine, reporter: Reporter, tokens: usize) -> Result<Box<Self>> {
        let bytes = reporter.kernel.argument_bytes(tokens);
        if bytes > MAX_ARGUMENT_BYTES {
            bail!(
                Resources,
                "the arguments take {bytes} bytes, and a GPU takes {MAX_ARGUMENT_BYTES}: pass \
                 large values as data"
            );
        }
        Ok(Box::new(Self {
            reporter,
            may_fail: true,
            variant: Variant::default(),
            parts: SmallVec::new(),
            scratch: Vec::new(),
            partial_count: 0,
            workspace_bytes: 0,
            arguments: Arguments::default(),
            rows: Vec::new(),
            weakest_link: Link::Atomics,
            patience: engine.patience,
            meter: None,
        }))
    }

    /// The points have been validated.
    pub fn for_points(target: &Target<'_>, points: &PointBox) -> Result<Box<Self>> {
        let Target { call, accesses, .. } = *target;
        let kernel = translated(call.def);
        let mut planner = Planner::new(target, kernel)?;
        let split = points.split(call, accesses, planner.devices.len())?;
        let mut fit = target.band.is_none();
        call.for_each_data_leaf(|_, leaf, at| {
            let is_in_halo = |offset: &[i64]| match call.indexing[at] {
                Indexing::Halo(halo) if split.parts > 1 => {
                    offset[split.axis()].unsigned_abs() <= halo.into()
                }
                _ => true,
            };
            let extents = accesses[at].datum.axes();
            let is_inside =
                |offset| with_shape!(points, |shape| shape.fits_when_moved(offset, extents));
            let mut indices = kernel.translation.known_indices.iter().filter(|it| it.leaf == leaf);
            fit &= indices.all(|it| is_inside(&it.offset) && is_in_halo(&it.offset));
        });
        planner.variant.known_indices_fit = fit;
        planner.prove(target, Some(points), &[]);
        let halos =
            (split.parts > 1).then(|| InferredHalos::new(call, points, accesses, split.axis()));
        let halos = halos.flatten();
        let mut plan = planner.points(target, points, split, halos.as_ref())?;
        if let Some(RankBand { deal, rank }) = target.band {
            plan.rows =
                call.indexing.iter().map(|it| Some(deal.rows_of(rank, it.halo()?))).collect();
        }
        plan.spread(target, |_| Some(split), halos.as_ref()).map(|()| plan)
    }

    pub fn for_threads(target: &Target<'_>, launch: &Launch) -> Result<(Box<Self>, Geometry)> {
        launch.check_scratch(target.call.def)?;
        let mut planner = Planner::new(target, translated(target.call.def))?;
        let given = launch.widths.iter().chain(&launch.scratch_extents).copied();
        planner.prove(target, None, &SmallVec::<[_; 8]>::from_iter(given));
        let (mut plan, geometry) = planner.threads(target.call.def.levels(), launch)?;
        plan.spread(target, |extents| Split::of_launch(&geometry, extents), None)?;
        Ok((plan, geometry))
    }

    /// The kernel's device, if it runs on only one and has all its data there.
    pub fn only_device(&self) -> Option<usize> {
        self.parts[0].requests.is_empty().then(|| self.parts[0].device)
    }

    pub fn devices(&self) -> Range<usize> {
        self.parts[0].device..self.parts[0].device + self.parts.len()
    }

    /// Compiles and loads what `parallel_for` needs, with its proof and without, unless a kernel faults.
    pub fn prepare_points(target: &Target<'_>) -> Result<()> {
        let mut planner = Planner::new(target, translated(target.call.def))?;
        for is_proven in [false].into_iter().chain(planner.proof().map(|_| true)) {
            planner.variant.is_proven = is_proven;
            planner.devices.clone().try_for_each(|device| planner.load(device).map(drop))?;
        }
        Ok(())
    }
}
