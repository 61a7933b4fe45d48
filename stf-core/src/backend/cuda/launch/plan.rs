//! At submission: which variant of a kernel runs, and with what grid on each device.

use std::ops::Range;
use std::time::Duration;

use smallvec::SmallVec;

use super::arguments::Arguments;
use super::kernels::{LoadedKernel, translated};
use super::planner::Planner;
use crate::backend::cuda::codegen::Reporter;
use crate::backend::cuda::driver::{Dimensions, Link};
use crate::backend::cuda::memory::{Engine, Request};
use crate::data::{Access, DatumRef, RowDeal};
use crate::error::{Result, bail};
use crate::hierarchy::{Geometry, LevelSpec, MAX_RANK, Shape, Split};
use crate::kernel::{self, Binding, Indexing, Kernel};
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
    pub arguments: &'a kernel::Arguments,
    /// Data that is to be on a device of the user's choice.
    pub data_places: &'a [(DatumRef, usize)],
    /// If the task is given only the bands of that rank.
    pub band: Option<(RowDeal, usize)>,
    /// If it has remote accesses, how many ranks' kernels may have to fit on one GPU together.
    pub epoch_sharers: Option<usize>,
}

impl Target<'_> {
    pub(super) fn data_place(&self, datum: DatumRef) -> Option<usize> {
        self.data_places.iter().rfind(|(placed, _)| *placed == datum).map(|it| it.1)
    }
}

pub(crate) struct LaunchPlan {
    pub(crate) reporter: Reporter,
    /// Whether it can fail for another reason than a poisoned input.
    pub(crate) may_fail: bool,
    /// The first is on the *home* device, which holds what the task writes, unless that is dealt out.
    pub(crate) parts: SmallVec<[Part; 1]>,
    pub(super) scratch: Vec<ScratchPlace>,
    pub(super) partial_count: usize,
    pub(crate) workspace_bytes: usize,
    pub(super) arguments: Arguments,
    /// For a task on bands, the rows that it may use of each access.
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
    pub words: SmallVec<[u64; 18]>,
    pub first_partial: usize,
    /// One for each access; or none, if this device needs all of each and is the only one.
    pub requests: Vec<Request>,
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

    /// `shape` is representable. `split` deals it out among that many devices.
    pub fn for_points<K: Kernel, const N: usize>(
        target: Target<'_>,
        shape: Shape<N>,
        split: &dyn Fn(usize) -> Result<Split>,
        bound: &<K::Params as Binding>::Bound,
    ) -> Result<Box<Self>> {
        let kernel = translated::<K>();
        let mut planner = Planner::new(&target, kernel, K::WAITS)?;
        let split = split(planner.devices.len())?;
        let (mut leaf, mut fit, mut accesses) = (0, true, target.arguments.indexed());
        K::Params::list_leaves(bound, &mut |argument| {
            if let Some((Access { datum, .. }, indexing)) =
                argument.datum().and_then(|_| accesses.next())
            {
                let is_in_halo = |offset: &[i64]| match indexing {
                    Indexing::Halo(halo) if split.parts > 1 => {
                        offset[split.axis()].unsigned_abs() <= halo.into()
                    }
                    _ => true,
                };
                let mut indices =
                    kernel.translation.known_indices.iter().filter(|it| it.leaf == leaf);
                fit &= indices.all(|it| {
                    shape.fits_when_moved(&it.offset, datum.axes()) && is_in_halo(&it.offset)
                });
            }
            leaf += 1;
        });
        let (mut start, mut extents) = ([0; MAX_RANK], [1; MAX_RANK]);
        start[..N].copy_from_slice(&shape.start());
        extents[..N].copy_from_slice(&shape.extents());
        planner.variant.known_indices_fit = fit && target.band.is_none();
        let mut plan = planner.points((start, extents), N, split)?;
        if let Some((deal, rank)) = target.band {
            let rows = |(_, indexing): (_, Indexing)| Some(deal.rows_of(rank, indexing.halo()?));
            plan.rows = target.arguments.indexed().map(rows).collect();
        }
        plan.spread(&target, |_| Some(split)).map(|()| plan)
    }

    pub fn for_threads<K: Kernel>(
        target: Target<'_>,
        specs: &[LevelSpec],
        widths: &[usize],
    ) -> Result<(Box<Self>, Geometry)> {
        let planner = Planner::new(&target, translated::<K>(), K::WAITS)?;
        let (mut plan, geometry) = planner.threads(specs, widths)?;
        plan.spread(&target, |extents| Split::of_launch(&geometry, extents))?;
        Ok((plan, geometry))
    }

    /// The kernel's device, if it runs on only one and has all its data there.
    pub fn only_device(&self) -> Option<usize> {
        self.parts[0].requests.is_empty().then(|| self.parts[0].device)
    }

    /// The grid on the first device, as text.
    pub fn grid(&self) -> String {
        self.parts[0].dimensions.to_string()
    }

    pub fn devices(&self) -> Range<usize> {
        self.parts[0].device..self.parts[0].device + self.parts.len()
    }

    /// Compiles and loads what `parallel_for` needs, unless a kernel faults.
    pub fn prepare_points<K: Kernel>(target: Target<'_>) -> Result<()> {
        let planner = Planner::new(&target, translated::<K>(), K::WAITS)?;
        planner.devices.clone().try_for_each(|device| planner.load(device).map(drop))
    }
}
