//! Working out a kernel's variant, and its grid on each device.

use std::env;
use std::ops::Range;

use smallvec::SmallVec;

use super::kernels::{LoadedKernel, Translated};
use super::plan::{BLOCK_THREADS, BoxLaunch, LaunchPlan, Part, ScratchPlace, SlabLaunches, Target};
use super::tiling::Tiling;
use crate::backend::cuda::codegen::{
    GRID_WORDS, NARROW_LIMIT, Reporter, Translation, Variant, reciprocal,
};
use crate::backend::cuda::driver::{Dimensions, Gpu, Link};
use crate::backend::cuda::memory::Engine;
use crate::data::{Access, Holding};
use crate::error::{ErrorKind, Result, bail};
use crate::hierarchy::{
    self, Band, Geometry, LevelSpec, MAX_LEVELS, Machine, Reach, Split, WARP_LANES,
};
use crate::ir::{Proof, ScratchSize, scratch_len};
use crate::kernel::{Indexing, has_boundaries};
use crate::task::{GPU_INSIDE_COST, InferredHalos, Launch, PointBox, Slabs};

/// Past this many blocks, those that are resident stride through the work. A task that faults then
/// ends at once, however large it is.
const MOST_BLOCKS: usize = 1 << 24;

/// A kernel gets fewer blocks if the items of its reductions would take more of the workspace.
const MOST_PARTIAL_BYTES: usize = 256 << 20;

/// The most blocks along the first axis of a grid, and along each of the others.
const MAX_GRID_WIDTH: usize = i32::MAX as usize;
const MAX_GRID_SIDE: usize = u16::MAX as usize;

/// The first device's launch would wait for the second's, which would never be made.
fn refuse_blocking_launches() -> Result<()> {
    if env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1") {
        bail!(Config, "a barrier across devices cannot be passed under CUDA_LAUNCH_BLOCKING=1");
    }
    Ok(())
}

/// One device's share of a `parallel_for`.
struct Share {
    device: usize,
    /// If the band has several runs, they count as lying side by side.
    points: PointBox,
    band: Band,
    /// How many coordinates of the band come before the shape.
    skipped: usize,
    /// How many points the earlier devices have.
    position: usize,
}

pub(super) struct Planner<'a> {
    engine: &'a Engine,
    kernel: &'static Translated,
    translation: &'static Translation,
    pub devices: Range<usize>,
    /// Whether the place has more devices, which cannot use the memory of the first as they must.
    is_confined: bool,
    epoch_sharers: Option<usize>,
    pub variant: Variant,
    /// Boxed, because it is moved many times on its way to the driver.
    plan: Box<LaunchPlan>,
}

impl<'a> Planner<'a> {
    pub fn new(
        target @ &Target { engine, ref devices, accesses, band, epoch_sharers, .. }: &Target<'a>,
        kernel: &'static Translated,
    ) -> Result<Self> {
        let translation = &kernel.translation;
        let tokens = accesses.iter().filter(|it| it.datum.is_token()).count();
        let mut plan = LaunchPlan::empty(
            engine,
            Reporter { kernel: translation, waits: target.call.def.waits },
            tokens,
        )?;
        let is_at_home = |(access, indexing): (Access, _)| {
            access.mode.writes() && !matches!(indexing, Indexing::OwnPoints | Indexing::OwnRows)
        };
        let mut weakest = Link::Atomics;
        if devices.len() > 1 && (translation.is_hierarchy || target.indexed().any(is_at_home)) {
            for other in devices.clone().skip(1) {
                weakest = weakest.min(engine.link(other, devices.start)?);
            }
        }
        let needed = if translation.uses_atomics { Link::Atomics } else { Link::LoadsAndStores };
        let is_confined = weakest < needed;
        plan.weakest_link = weakest;
        let is_alone = is_confined || band.is_some() || epoch_sharers.is_some();
        let devices = devices.start..if is_alone { devices.start + 1 } else { devices.end };
        // Reductions leave a partial result for each warp, so they get no more blocks than run at
        // once. Nor do kernels that wait for other ranks, which need room too.
        let strides = translation.reduces() || epoch_sharers.is_some();
        let several_devices = devices.len() > 1 || band.is_some();
        let is_narrow = |Access { datum, .. }: &Access| {
            datum.axes().iter().chain([&datum.len()]).all(|&it| it < NARROW_LIMIT)
        };
        let variant = Variant {
            several_devices,
            known_indices_fit: true,
            is_proven: false,
            is_narrow: !several_devices && accesses.iter().all(is_narrow),
            has_boundaries: has_boundaries(&|visit| target.call.values.leaves(visit)),
            strides,
            max_threads: BLOCK_THREADS,
            tokens,
        };
        Ok(Self { engine, kernel, translation, devices, is_confined, epoch_sharers, variant, plan })
    }

    /// Drops checks if the kernel's proof holds for this shape or these `widths`, which the extents
    /// of dynamic scratch memory follow.
    pub fn prove(&mut self, target: &Target<'_>, points: Option<&PointBox>, widths: &[usize]) {
        let shape = points.map_or(([0; _], [1; _]), |it| (it.start, it.extents));
        let proof = self.proof().filter(|_| !shape.1.contains(&0));
        self.variant.is_proven =
            proof.is_some_and(|it| target.call.proves(it, shape, widths, target.accesses));
    }

    /// It knows nothing of the part of an array that each of several devices has.
    pub fn proof(&self) -> Option<&'static Proof> {
        self.translation.proof.as_ref().filter(|_| !self.variant.several_devices)
    }

    pub fn load(&self, device: usize) -> Result<&'static LoadedKernel> {
        self.kernel.load(self.variant, self.engine, device)
    }

    fn add_part(
        &mut self,
        loaded: &'static LoadedKernel,
        dimensions: Dimensions,
        words: SmallVec<[u64; GRID_WORDS]>,
    ) {
        let device = self.devices.start + self.plan.parts.len();
        let first_partial = self.plan.partial_count;
        let Dimensions { grid, block, .. } = dimensions;
        self.plan.partial_count += grid.map(|it| it as usize).iter().product::<usize>()
            * (block[0] * block[1]).div_ceil(32) as usize;
        let requests = Vec::new();
        self.plan.parts.push(Part {
            device,
            loaded,
            dimensions,
            words,
            first_partial,
            requests,
            slabs: None,
        });
    }

    fn most_reducing_blocks(&self, threads: usize) -> usize {
        let warps = threads.div_ceil(WARP_LANES) * self.devices.len();
        MOST_PARTIAL_BYTES
            .checked_div(self.translation.partial_bytes.items * warps)
            .unwrap_or(usize::MAX)
    }

    /// The partial results come last in the workspace.
    fn finish(mut self) -> Box<LaunchPlan> {
        let partials = self.translation.partial_bytes.for_warps(self.plan.partial_count);
        self.plan.workspace_bytes = self.plan.workspace_bytes.saturating_add(partials);
        self.plan.variant = self.variant;
        self.plan.may_fail = self.translation.may_fail(self.variant);
        self.plan
    }

    /// `halos` are given if the points are dealt out among several devices.
    pub fn points(
        mut self,
        target: &Target<'_>,
        points: &PointBox,
        split: Split,
        halos: Option<&InferredHalos>,
    ) -> Result<Box<LaunchPlan>> {
        let ends = points.start.iter().zip(points.extents);
        let mut ends =
            ends.map(|(start, extent)| (start.unsigned_abs() as usize).saturating_add(extent));
        self.variant.is_narrow &= points.len() < NARROW_LIMIT && ends.all(|it| it < NARROW_LIMIT);
        let axis = split.axis();
        let mut position = 0;
        for (at, device) in self.devices.clone().take(split.parts).enumerate() {
            let (mut own, mut band) = (*points, split.part(at));
            let start = points.start[axis];
            let skipped = band.below(start);
            if split.parts > 1 {
                own.extents[axis] = band.below(start + points.extents[axis] as i64) - skipped;
                own.start[axis] = if band.period > 0 { band.start } else { band.start.max(start) };
            } else {
                band.period = 0;
            }
            let share = Share { device, points: own, band, skipped, position };
            let BoxLaunch { loaded, dimensions, words } = self.cover(&share, &own)?;
            self.add_part(loaded, dimensions, words);
            if let Some(halos) = halos {
                self.plan.parts[at].slabs = self.cover_slabs(target, &share, halos)?;
            }
            position += own.len();
        }
        Ok(self.finish())
    }

    /// The launch for `points`, which are those of the `share` or a slab of them.
    fn cover(&mut self, share: &Share, points: &PointBox) -> Result<BoxLaunch> {
        let (&PointBox { axes, start, extents, .. }, band) = (points, share.band);
        let tiling = Tiling::new(self.translation, &start[..axes], &extents[..axes]);
        let [wide, high] = tiling.blocks.map(|blocks| blocks.max(1));
        self.variant.strides |= wide.saturating_mul(high) > MOST_BLOCKS;
        let loaded = self.load(share.device)?;
        let grid = if self.variant.strides {
            let most = loaded.resident_blocks(BLOCK_THREADS, 0)? / self.epoch_sharers.unwrap_or(1);
            let most = most.min(self.most_reducing_blocks(BLOCK_THREADS));
            let wide = wide.min(most).max(1);
            [wide, high.min(most / wide).clamp(1, MAX_GRID_SIDE), 1]
        } else {
            let deep = high.div_ceil(MAX_GRID_SIDE);
            [wide, high.div_ceil(deep), deep]
        };
        let grid = grid.map(|it| it as u32);
        let block = [tiling.block[0] as u32, tiling.block[1] as u32, 1];
        let walk = usize::from(tiling.walks_down) | tiling.idle_columns << 32;
        let earlier_rows = start[0].abs_diff(share.points.start[0]) as usize;
        let position = share.position + earlier_rows * (points.len() / extents[0].max(1));
        let strips = [position, tiling.strips, reciprocal(tiling.strips_in_plane), walk];
        let runs = [band.axis, band.len, band.period, share.skipped];
        let words =
            start.map(|it| it as usize).into_iter().chain(extents).chain(strips).chain(runs);
        let dimensions = Dimensions { grid, block, shared_bytes: 0, is_cooperative: false };
        Ok(BoxLaunch { loaded, dimensions, words: words.map(|word| word as u64).collect() })
    }

    /// `None` if the share is best launched whole.
    fn cover_slabs(
        &mut self,
        target: &Target<'_>,
        share: &Share,
        halos: &InferredHalos,
    ) -> Result<Option<Box<SlabLaunches>>> {
        // The fault of the first point is reported, and only slabs of whole rows keep the points' order.
        if (halos.may_fail && share.band.axis > 0) || !target.data_places.is_empty() {
            return Ok(None);
        }
        let has_halo = |at: &usize| match target.call.indexing[*at] {
            Indexing::Halo(_) => true,
            _ => halos.of(*at).is_some(),
        };
        let accesses = || 0..target.call.indexing.len();
        let slabs =
            halos.slabs(&share.points, share.band, accesses().filter(has_halo), GPU_INSIDE_COST);
        let Some(Slabs { inside, edges }) = slabs else { return Ok(None) };
        let inside_read = |at: usize| {
            Some(Holding::of(share.band.within(halos.of(at)?.extent, 0), target.accesses[at].datum))
        };
        Ok(Some(Box::new(SlabLaunches {
            inside: self.cover(share, &inside)?,
            edges: edges.iter().map(|edge| self.cover(share, edge)).collect::<Result<_>>()?,
            inside_reads: accesses().map(inside_read).collect(),
        })))
    }

    pub fn threads(
        mut self,
        specs: &[LevelSpec],
        launch: &Launch,
    ) -> Result<(Box<LaunchPlan>, Geometry)> {
        self.variant.is_narrow &= self.has_narrow_scratch(launch);
        let (geometry, resident, shared_bytes) = self.map(specs, launch).map_err(|error| {
            let note = "counting only its first GPU, whose memory the others cannot reach as this \
                kernel must";
            let is_cause = self.is_confined && error.kind() == ErrorKind::Mapping;
            if is_cause { error.with_note(note) } else { error }
        })?;
        let widest = self.translation.widest_barrier;
        let is_cooperative = widest > 0 && geometry.level(MAX_LEVELS - widest).reach > Reach::Block;
        if is_cooperative && geometry.level(MAX_LEVELS - widest).reach == Reach::System {
            refuse_blocking_launches()?;
        }
        let innermost = geometry.level(MAX_LEVELS - 1);
        let is_ragged = !innermost.width.is_multiple_of(geometry.block_threads);
        let needs_all = is_cooperative || (is_ragged && self.translation.meets());
        let share = geometry.blocks_per_device();
        let all_dims = geometry.levels.iter().flat_map(|it| &it.dims);
        self.variant.is_narrow &=
            all_dims.map(|&it| it.max(1)).fold(1, usize::saturating_mul) < NARROW_LIMIT;
        self.variant.strides |= share > if needs_all { MAX_GRID_WIDTH } else { MOST_BLOCKS };
        let most = match self.variant.strides && !needs_all {
            true => resident.min(self.most_reducing_blocks(geometry.block_threads)).max(1),
            false => MAX_GRID_WIDTH,
        };

        // The levels take the innermost slots.
        let level =
            |slot: usize| geometry.levels.get((slot + specs.len()).checked_sub(MAX_LEVELS)?);
        let dim = |slot, dim| level(slot).and_then(|it| it.dims.get(dim).copied()).unwrap_or(1);
        let dims = (0..MAX_LEVELS).flat_map(|slot| [0, 1, 2].map(|at| dim(slot, at)));
        let reach = |slot| level(slot).map_or(Reach::Block, |it| it.reach) as usize;
        let levels = dims.clone().chain(dims.map(reciprocal)).chain((0..MAX_LEVELS).map(reach));
        let extents = launch.padded_scratch_extents();
        let used = geometry.devices.max(1);
        for (at, device) in self.devices.clone().take(used).enumerate() {
            let blocks = share.min(geometry.blocks - at * share);
            let own = [at * share, blocks, at, used, 0, innermost.group_blocks];
            let words = own.into_iter().chain(levels.clone()).chain(extents);
            let grid = [blocks.clamp(1, most) as u32, 1, 1];
            let block = [geometry.block_threads as u32, 1, 1];
            let dimensions =
                Dimensions { grid, block, shared_bytes: shared_bytes as u32, is_cooperative };
            self.add_part(self.load(device)?, dimensions, words.map(|word| word as u64).collect());
        }
        Ok((self.finish(), geometry))
    }

    /// Whether the extents of each buffer, and the positions of its rows, fit a narrow launch.
    fn has_narrow_scratch(&self, launch: &Launch) -> bool {
        let is_narrow = |extents: &[usize]| {
            extents.iter().chain([&scratch_len(extents)]).all(|&it| it < NARROW_LIMIT)
        };
        self.translation.scratch.buffers.iter().all(|buffer| match buffer.scratch.size {
            ScratchSize::Fixed(extents) => is_narrow(extents),
            // `threads` looks at the widths.
            ScratchSize::PerMember => true,
            ScratchSize::Dynamic(_) => is_narrow(&launch.scratch_extents),
        })
    }

    /// The size of a block decides the occupancy, and that decides the automatic number of blocks.
    /// Returns the geometry, the resident blocks of one device, and a block's shared memory.
    fn map(&mut self, specs: &[LevelSpec], launch: &Launch) -> Result<(Geometry, usize, usize)> {
        let widths = &launch.widths;
        let uses_warps = self.translation.uses_warps;
        let gpus = || self.engine.devices[self.devices.clone()].iter().map(|device| device.gpu);
        let limit = gpus().map(|gpu| gpu.shared_bytes).min().unwrap_or(0);
        // Devices that are one GPU share its multiprocessors.
        let devices_on = |gpu: &Gpu| gpus().filter(|it| it.ordinal == gpu.ordinal).count();
        let sharers = gpus().map(devices_on).max().unwrap_or(1) * self.epoch_sharers.unwrap_or(1);
        let mut machine = Machine {
            devices: self.devices.len(),
            max_block_threads: 1024,
            resident_threads: usize::MAX,
            block_threads: BLOCK_THREADS,
            cooperating_blocks: 1,
            independent_blocks: 1,
        };
        let (threads, shared_bytes) = loop {
            let geometry = hierarchy::map(specs, widths, uses_warps, &machine)?;
            match self.place_scratch(&geometry, launch) {
                bytes if bytes <= limit => break (geometry.block_threads, bytes),
                _ if machine.block_threads > WARP_LANES => machine.block_threads /= 2,
                bytes => bail!(
                    Resources,
                    "a block needs {bytes} bytes of scratch memory, and this GPU has {limit}"
                ),
            }
        };
        self.variant.max_threads = threads.next_power_of_two().max(BLOCK_THREADS);
        let mut resident = usize::MAX;
        for device in self.devices.clone() {
            resident =
                resident.min(self.load(device)?.resident_blocks(threads, shared_bytes)? / sharers);
        }
        machine.resident_threads = resident * threads;
        machine.cooperating_blocks = resident.max(1);
        machine.independent_blocks = resident.max(1);
        let geometry = hierarchy::map(specs, widths, uses_warps, &machine)?;
        self.place_scratch(&geometry, launch);
        Ok((geometry, resident, shared_bytes))
    }

    /// Lays out the scratch buffers, and returns the bytes of shared memory that a block needs.
    fn place_scratch(&mut self, geometry: &Geometry, launch: &Launch) -> usize {
        let layout = &self.translation.scratch;
        let mut shared = if self.translation.meets() { layout.fixed_bytes } else { 0 };
        self.plan.scratch.clear();
        self.plan.workspace_bytes = 0;
        for buffer in &layout.buffers {
            if let Some(offset) = buffer.offset {
                self.plan.scratch.push(ScratchPlace::SharedMemory(offset));
                continue;
            }
            let level = geometry.level(MAX_LEVELS - buffer.scratch.depth);
            let (used, place): (_, fn(usize) -> ScratchPlace) = match level.reach {
                _ if buffer.is_in_block => (&mut shared, ScratchPlace::SharedMemory),
                Reach::System => (&mut self.plan.workspace_bytes, ScratchPlace::HomeWorkspace),
                _ => (&mut self.plan.workspace_bytes, ScratchPlace::OwnWorkspace),
            };
            self.plan.scratch.push(place(*used));
            let len = match buffer.scratch.size {
                ScratchSize::Fixed(extents) => scratch_len(extents),
                ScratchSize::PerMember => level.width,
                ScratchSize::Dynamic(_) => scratch_len(&launch.scratch_extents),
            };
            *used = used.saturating_add(buffer.scratch.bytes(len));
        }
        shared
    }
}
