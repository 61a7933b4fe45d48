//! From a spec and a machine to devices x blocks x threads.

use std::ops::RangeInclusive;

use smallvec::{SmallVec, smallvec};

use super::geometry::MappedLevel;
use super::{Geometry, LevelSpec, MAX_LEVELS, Reach, Scope, WARP_LANES, Width};
use crate::error::{Error, ErrorKind, Result, bail};

/// The limits and preferences of the place that a kernel is launched on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Machine {
    pub devices: usize,
    pub max_block_threads: usize,
    /// How many threads of one device can wait at one barrier.
    pub resident_threads: usize,
    /// Automatic widths: threads in a block, and blocks on a device with and without a barrier
    /// among them.
    pub block_threads: usize,
    pub cooperating_blocks: usize,
    pub independent_blocks: usize,
}

type Span = RangeInclusive<Scope>;
type PerLevel<T> = SmallVec<[T; MAX_LEVELS]>;

/// Maps `specs`, whose launch-time widths are `given`. With `uses_warps`, automatic blocks are
/// whole warps.
pub(crate) fn map(
    specs: &[LevelSpec],
    given: &[usize],
    uses_warps: bool,
    machine: &Machine,
) -> Result<Geometry> {
    let lanes = if uses_warps { WARP_LANES } else { 1 };
    let machine =
        Machine { block_threads: machine.block_threads.next_multiple_of(lanes), ..*machine };
    let spans = spans(specs)?;
    let mut levels = resolve_widths(specs, &spans, given, &machine)?;
    let (outermost, innermost) = (&spans[0], &spans[spans.len() - 1]);

    let last = &levels[levels.len() - 1];
    if uses_warps && !innermost.contains(&Scope::Thread) {
        bail!(Mapping, "warps are threads of one block, which level `{}` does not span", last.spec);
    }
    let block_threads = block_threads(last, innermost, &machine)?;
    let mut blocks = last.width.div_ceil(block_threads);
    for (depth, level) in levels.iter_mut().rev().enumerate() {
        if depth > 0 {
            blocks = blocks.saturating_mul(level.width);
        }
        level.group_blocks = blocks;
        level.reach = if blocks > 1 { Reach::Device } else { Reach::Block };
    }

    let devices = if *outermost == (Scope::Device..=Scope::Device) {
        levels[0].width
    } else if outermost.contains(&Scope::Device) {
        blocks.div_ceil(blocks.div_ceil(machine.devices).max(1))
    } else {
        1
    };
    if devices > machine.devices {
        let (spec, available) = (specs[0], machine.devices);
        bail!(Mapping, "level `{spec}` asks for {devices} devices, and the place has {available}");
    }
    if devices > 1 {
        levels[0].reach = Reach::System;
    }

    let geometry = Geometry { levels, devices, blocks, block_threads };
    let resident = geometry.blocks_per_device().saturating_mul(block_threads);
    if geometry.widest_barrier() > Some(Reach::Block) && resident > machine.resident_threads {
        bail!(
            Mapping,
            "a `con` level needs {resident} threads resident on one device, and the limit is {}",
            machine.resident_threads
        );
    }
    Ok(geometry)
}

/// The outermost tier that the innermost level spans, if the levels can be mapped at all.
pub(crate) fn innermost_scope(specs: &[LevelSpec]) -> Option<Scope> {
    spans(specs).ok()?.last().map(|span| *span.start())
}

/// The number of levels from the outermost `con` one inwards, or 0 if there is none.
pub(crate) fn con_depth(specs: &[LevelSpec]) -> usize {
    specs.iter().skip_while(|spec| !spec.concurrent).count()
}

/// The tiers that each level spans: those it names, or what its neighbours leave.
fn spans(specs: &[LevelSpec]) -> Result<PerLevel<Span>> {
    use Scope::{Block, Device, Thread};
    let defaults: &[Span] = match specs {
        [_] => &[Device..=Thread],
        [outer, inner] => {
            let blocks_are_inner = outer.scopes.is_some_and(|(_, last)| last == Device)
                || inner.scopes.is_some_and(|(first, _)| first < Thread);
            if blocks_are_inner {
                &[Device..=Device, Block..=Thread]
            } else {
                &[Device..=Block, Thread..=Thread]
            }
        }
        _ => &[Device..=Device, Block..=Block, Thread..=Thread],
    };
    let span = |(spec, default): (&LevelSpec, &Span)| {
        spec.scopes.map_or(default.clone(), |(first, last)| first..=last)
    };
    let spans: PerLevel<Span> = specs.iter().zip(defaults).map(span).collect();
    for at in 1..spans.len() {
        if spans[at - 1].end() >= spans[at].start() {
            bail!(
                Mapping,
                "level `{}` cannot lie inside level `{}`: each scope serves one level, in the \
                 order device, block, thread",
                specs[at],
                specs[at - 1]
            );
        }
    }
    Ok(spans)
}

fn resolve_widths(
    specs: &[LevelSpec],
    spans: &[Span],
    given: &[usize],
    machine: &Machine,
) -> Result<PerLevel<MappedLevel>> {
    let all_widths = specs.iter().flat_map(|spec| spec.widths);
    let wanted = all_widths.filter(|width| **width == Width::AtLaunch).count();
    if wanted != given.len() {
        bail!(
            Mapping,
            "the hierarchy leaves {wanted} of its widths as `_`, and `.widths(..)` gave {}",
            given.len()
        );
    }
    let mut given = given.iter().copied();
    let mut cooperative = false;
    let mut total = 1_usize;
    let mut levels = PerLevel::new();
    for (&spec, span) in specs.iter().zip(spans) {
        spec.partitioner.map_or(Ok(()), |partitioner| partitioner.check_tile())?;
        cooperative |= spec.concurrent;
        let resolve = |width: &Width| match *width {
            Width::Fixed(width) => Some(width),
            Width::AtLaunch => given.next(),
        };
        let dims: SmallVec<_> = match spec.widths {
            [] => smallvec![automatic_width(span, cooperative, machine)],
            widths => widths.iter().filter_map(resolve).collect(),
        };
        let width = dims.iter().copied().fold(1, usize::saturating_mul);
        total = total.saturating_mul(width.max(1));
        if total > i64::MAX as usize {
            let message = format!("the number of threads overflows at level `{spec}`: {dims:?}");
            return Err(Error::new(ErrorKind::Resources, message));
        }
        levels.push(MappedLevel { spec, dims, width, group_blocks: 1, reach: Reach::Block });
    }
    Ok(levels)
}

fn automatic_width(span: &Span, cooperative: bool, machine: &Machine) -> usize {
    let blocks = if cooperative { machine.cooperating_blocks } else { machine.independent_blocks };
    let tiers = Scope::ALL.iter().zip([machine.devices, blocks, machine.block_threads]);
    tiers.filter(|(scope, _)| span.contains(scope)).map(|(_, width)| width).product()
}

fn block_threads(innermost: &MappedLevel, span: &Span, machine: &Machine) -> Result<usize> {
    let (spec, width, limit) = (innermost.spec, innermost.width.max(1), machine.max_block_threads);
    if !span.contains(&Scope::Thread) {
        return Ok(1);
    }
    if !span.contains(&Scope::Block) {
        if width > limit {
            bail!(
                Mapping,
                "level `{spec}` asks for {width} threads in one block, and the limit is {limit}"
            );
        }
        return Ok(width);
    }
    if spec.widths.is_empty() || !spec.concurrent {
        return Ok(machine.block_threads.min(width));
    }
    // Few, large blocks keep the barrier cheap. Whole warps keep lanes the same on any place.
    let devices = if span.contains(&Scope::Device) { machine.devices } else { 1 };
    Ok(width.div_ceil(devices).min(limit).next_multiple_of(WARP_LANES).min(width))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limits of an H100: 132 multiprocessors of 2,048 threads.
    const GPU: Machine = Machine {
        devices: 1,
        max_block_threads: 1024,
        resident_threads: 132 * 2048,
        block_threads: 256,
        cooperating_blocks: 132,
        independent_blocks: 132 * 8,
    };

    const fn level(concurrent: bool, widths: &'static [Width]) -> LevelSpec {
        LevelSpec { concurrent, widths, scopes: None, partitioner: None }
    }

    #[test]
    fn automatic_widths_follow_the_machine() {
        let two = Machine { devices: 2, ..GPU };
        let text = |specs: &[LevelSpec]| map(specs, &[], false, &two).unwrap().to_string();
        assert_eq!(text(&[level(false, &[])]), "2 x 1056 x 256, no barrier");
        assert_eq!(text(&[level(true, &[]), level(true, &[])]), "2 x 132 x 256, system barrier");
    }

    #[test]
    fn a_gpu_refuses_a_block_of_128000() {
        let specs = [level(false, &[]), level(true, &[Width::Fixed(128_000)])];
        let error = map(&specs, &[], false, &GPU).unwrap_err().to_string();
        assert!(error.contains("128000") && error.contains("1024"), "{error}");
    }

    #[test]
    fn a_gpu_refuses_more_cooperating_threads_than_are_resident() {
        let specs = [level(true, &[Width::AtLaunch])];
        assert!(map(&specs, &[270_336], false, &GPU).is_ok());
        let error = map(&specs, &[270_337], false, &GPU).unwrap_err().to_string();
        assert!(error.contains("270336"), "{error}");
    }

    #[test]
    fn blocks_hold_every_thread_once_on_any_number_of_devices() {
        for (devices, concurrent) in (1..=5).flat_map(|n| [(n, false), (n, true)]) {
            for width in [0, 1, 31, 33, 256, 1031, 2048, 5000] {
                let specs = [level(concurrent, &[Width::AtLaunch])];
                let geometry = map(&specs, &[width], false, &Machine { devices, ..GPU }).unwrap();
                let blocks = (0..geometry.blocks).map(|index| geometry.block(index));
                let ranks = blocks.flat_map(|at| at.members[2]..at.members[2] + at.threads);
                assert!(ranks.eq(0..width), "{width} on {devices}: {geometry}");
                assert!(geometry.devices <= devices);
            }
        }
    }
}
