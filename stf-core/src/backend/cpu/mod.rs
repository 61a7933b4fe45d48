//! The CPU's back end. All CPU devices share the executor's workers and host memory.

mod epoch;
mod fibers;
mod halos;
mod launch;
mod mappings;
mod members;
mod parallel_for;
mod pieces;
mod spinners;
mod strips;
mod tiles;

use std::sync::Arc;
use std::time::Instant;

use self::halos::Halos;
pub(crate) use self::launch::launch_entry;
use self::mappings::Mappings;
pub(crate) use self::parallel_for::parallel_for_entry;
pub(crate) use self::strips::{StripKernel, StripRun, reduction_piece};
use super::Backend;
use crate::comm::Network;
use crate::data::{Access, Mode, Route};
use crate::error::Result;
use crate::executor::{Pool, Preparation};
use crate::hierarchy::{self, Partitioner, Shape, Split};
use crate::kernel::{BlockStrategy, KernelDef};
use crate::task::{Body, HostFn, Mapping, Moment, Op, Origin, RankBand, TaskDesc};

pub(crate) struct Cpu {
    workers: usize,
    is_checking: bool,
    may_split: bool,
    network: Network,
    mappings: Mappings,
}

impl Cpu {
    /// For the workers of `pool`. Kernels are split at their waits only if they `may_split`.
    pub fn new(pool: &Pool, may_split: bool, network: Network) -> Self {
        let &Pool { workers, is_checking, .. } = pool;
        Self { workers, is_checking, may_split, network, mappings: Mappings::default() }
    }

    fn map(&self, def: &KernelDef, widths: &[usize], devices: usize) -> Result<Mapping> {
        let machine = launch::machine(devices, self.workers, self.is_checking);
        let geometry = hierarchy::map(def.levels(), widths, def.program.uses_warps, &machine)?;
        let strategy = Some(BlockStrategy::choose(def, &geometry, self.may_split)?);
        Ok(Mapping { geometry, strategy })
    }
}

impl Backend for Cpu {
    fn lower(&self, task: &mut TaskDesc<'_>, accesses: &[Access]) -> Result<()> {
        let devices = task.place.map_or(1, |place| place.devices());
        match &mut task.op {
            Op::ParallelFor(call, points) => {
                points.to_mut().cpu_split = match points.band {
                    Some(RankBand { deal, .. }) => Some(Split::new(
                        Partitioner::blocked(),
                        Shape::new([deal.rows]),
                        deal.ranks,
                    )?),
                    None if devices == 1 && points.partitioner.is_none() => None,
                    None => Some(points.split(call, accesses, devices)?).filter(|it| it.parts > 1),
                };
                task.body = Body::Kernel;
            }
            Op::Launch(call, launch) => {
                launch.check_scratch(call.def)?;
                let (def, widths) = (call.def, &launch.widths);
                launch.mapping = Some(
                    self.mappings.get(def, widths, devices, || self.map(def, widths, devices))?,
                );
                task.body = Body::Kernel;
            }
            // A kernel is lowered anew each time, so that its op can be edited. Other bodies stay.
            _ if !matches!(task.body, Body::None) => {}
            Op::Copy(route) => task.body = Body::Shared(copy_along(Arc::clone(route))),
            Op::Swap => {
                task.options.preparation = Preparation::Never;
                task.body = Body::Shared(HostFn::new(|workers, accesses| {
                    // SAFETY: it is the turn of a task that writes both, and `Flow::swap` has compared them.
                    unsafe { accesses[0].datum.swap(accesses[1].datum, workers.is_dry()) }
                }));
            }
            Op::Timestamp(moment) => {
                let moment = Arc::clone(moment);
                task.body = Body::Shared(HostFn::new(move |_, _| {
                    moment.get_or_init(|| Moment::Host(Instant::now()));
                    Ok(())
                }));
            }
            // The executor brings the data, and that is all that the others do.
            _ => task.body = Body::Shared(HostFn::new(|_, _| Ok(()))),
        }
        if task.origin == Origin::User && accesses.iter().any(|it| it.mode == Mode::Remote) {
            epoch::enclose(task, self.network.clone());
        }
        Ok(())
    }

    /// rustc has compiled the kernels, so this only refuses a launch that `lower` would.
    fn precompile(&self, task: &mut TaskDesc<'_>, _: &[Access]) -> Result<()> {
        if let Op::Launch(..) = task.op { self.lower(task, &[]) } else { Ok(()) }
    }
}

fn copy_along(route: Arc<Route>) -> HostFn {
    HostFn::new(move |workers, accesses| {
        let (source, target) = (accesses[0].datum, accesses[1].datum);
        // SAFETY: it is the turn of a task that reads the one and writes the other.
        unsafe { target.copy_from(source, &route) };
        if workers.is_checking() {
            target.copy_coverage(source, &route);
        }
        Ok(())
    })
}
