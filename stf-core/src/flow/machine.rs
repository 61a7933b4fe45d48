//! Described machines.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Flow, Pictures, builder};
use crate::backend::cpu::Cpu;
use crate::backend::{GpuModel, REGISTERED, Settings};
use crate::comm::Network;
use crate::error::{Result, bail};
use crate::executor::{Caches, Pool};
use crate::plan::Tuning;
use crate::submit::cluster::{MAX_RANKS, RankShare, Ranks};
use crate::submit::{
    DryRun, Parts, Placer, Policy, Schedule, SharedPolicy, Sink, Speeds, WORKER_FLOPS,
};
use crate::task::{DeviceKind, Place};

/// A description of a machine, on which a [`dry_run`](Self::dry_run) shows how stf would schedule a
/// program.
///
/// The machine need not exist. Its GPUs come first among its devices.
///
/// ```
/// use stf_core::Machine;
/// use stf_core::prelude::*;
///
/// #[kernel]
/// fn double(i: Point, x: ViewMut<f32>) {
///     x[i] *= 2.0;
/// }
///
/// let schedule = Machine::h100s(4).dry_run(|flow| {
///     let x = flow.unwritten([1 << 32]);
///     flow.task(x.write(), |x| x.fill(1.0))?;
///     flow.parallel_for(x.shape(), double(x.rw()).on(flow.device(2)?))
/// })?;
/// let upload = &schedule.transfers()[0];
/// assert_eq!((upload.from(), upload.to(), upload.bytes()), ("host", "cuda2", 16 << 30));
/// # Ok::<(), stf_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "call `dry_run` to get a schedule"]
pub struct Machine {
    /// Each model with how many there are.
    gpus: Vec<(usize, GpuModel)>,
    cpus: usize,
    workers: usize,
    worker_flops: u64,
    caches: Caches,
    optimise: bool,
    policy: Option<SharedPolicy>,
}

impl Machine {
    /// Describes a machine with one CPU device and that many `workers`.
    pub fn cpu(workers: usize) -> Self {
        Self {
            gpus: Vec::new(),
            cpus: 1,
            workers,
            worker_flops: WORKER_FLOPS,
            caches: Caches::USUAL,
            optimise: true,
            policy: None,
        }
    }

    /// Describes a machine with `count` GPUs of one model, 16 workers, and no CPU device.
    pub fn gpus(count: usize, model: GpuModel) -> Self {
        Self::cpu(16).cpu_devices(0).and_gpus(count, model)
    }

    /// Describes a machine with `count` H100 GPUs: short for `gpus(count, GpuModel::H100)`.
    pub fn h100s(count: usize) -> Self {
        Self::gpus(count, GpuModel::H100)
    }

    /// Adds `count` GPUs of one model, after the GPUs that the machine already has.
    pub fn and_gpus(mut self, count: usize, model: GpuModel) -> Self {
        self.gpus.push((count, model));
        self
    }

    /// Sets the number of CPU devices.
    pub fn cpu_devices(self, cpus: usize) -> Self {
        Self { cpus, ..self }
    }

    /// Sets the number of workers, which are the CPU threads that run tasks.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// Sets how many floating-point operations each worker does in a second. The default is 30
    /// billion.
    pub fn worker_flops(self, worker_flops: u64) -> Self {
        Self { worker_flops, ..self }
    }

    /// Sets the bytes of cache that each worker has to itself, and that all workers share.
    ///
    /// The defaults are 1 MiB, and 32 MiB for each 16 workers. The optimiser sizes the strips of
    /// plans by these caches.
    pub fn caches(self, own: usize, shared: usize) -> Self {
        Self { caches: Caches { own, last: shared, sharers: usize::MAX }, ..self }
    }

    /// Sets whether plans are optimised, as [`Builder::optimise`](crate::Builder::optimise) does.
    pub fn optimise(self, optimise: bool) -> Self {
        Self { optimise, ..self }
    }

    /// Sets the policy that places tasks, as [`Builder::placement`](crate::Builder::placement)
    /// does.
    pub fn placement(self, policy: impl Policy) -> Self {
        Self { policy: Some(SharedPolicy(Arc::new(policy))), ..self }
    }

    /// Calls `program` with a flow on this machine, and returns what the scheduler decides for its
    /// tasks.
    ///
    /// No task runs, nothing is compiled, and the flow allocates no data. Waiting for a value is an
    /// error, and so is a task that the machine would refuse or have no memory for.
    pub fn dry_run<R>(&self, program: impl FnOnce(&Flow) -> Result<R>) -> Result<Schedule> {
        let flow = self.dry_flow(None)?;
        program(&flow)?;
        let dry_run = flow.runtime.dry_run().expect("the flow is one");
        Ok(dry_run.schedule(&flow.runtime, flow.graph()?))
    }

    /// Makes a [dry run](Self::dry_run) of one `rank` in a [`Cluster`](crate::Cluster) of `ranks`
    /// such machines.
    ///
    /// The cluster can have up to 1,048,576 ranks.
    pub fn dry_run_rank<R>(
        &self,
        rank: usize,
        ranks: usize,
        program: impl FnOnce(&Flow) -> Result<R>,
    ) -> Result<RankShare> {
        if rank >= ranks || ranks > MAX_RANKS {
            bail!(Config, "there is no rank {rank} of {ranks}, in a cluster of up to {MAX_RANKS}");
        }
        let (flow, start) = (self.dry_flow(Some(Ranks::described(rank, ranks)))?, Instant::now());
        program(&flow)?;
        // A plan whose later task is refused fails instead.
        flow.runtime.pool.failures.take_unseen(&Default::default()).map_or(Ok(()), Err)?;
        let dry_run = flow.runtime.dry_run().expect("the flow is one");
        let (traffic, submission) = (flow.traffic(), start.elapsed());
        Ok(RankShare { traffic, peak_memory: dry_run.host_peak(), submission })
    }

    fn dry_flow(&self, ranks: Option<Ranks>) -> Result<Flow> {
        let Self { cpus, workers, worker_flops, .. } = *self;
        let gpus = self.gpus.iter().map(|it| it.0).fold(0, usize::saturating_add);
        let (devices, most_workers) = (builder::MAX_DEVICES, builder::MAX_WORKERS);
        if gpus.max(cpus) == 0 || gpus.max(cpus) > devices {
            bail!(
                Config,
                "a machine has from 1 to {devices} devices of a kind, not {}",
                gpus.max(cpus)
            );
        }
        if !(1..=most_workers).contains(&workers) {
            bail!(Config, "a machine has from 1 to {most_workers} workers, not {workers}");
        }
        if worker_flops == 0 {
            bail!(Config, "a worker's flops cannot be 0");
        }
        self.gpus.iter().try_for_each(|(_, model)| model.check())?;
        let models: Vec<_> = self.gpus.iter().flat_map(|&(count, it)| vec![it; count]).collect();
        let backend = REGISTERED[0];
        let described =
            Settings { ordinals: &Vec::from_iter(0..gpus), models: &models, ..Settings::default() };
        let places =
            [(backend.kind, gpus), (DeviceKind::CPU, cpus)].into_iter().filter(|it| it.1 > 0);
        let gpus = (gpus > 0).then(|| (backend.open)(described)).transpose()?;
        let speeds = Speeds { gpus: models, workers, worker_flops };
        let pool = Pool::without_threads(workers);
        let parts = Parts {
            cpu: Cpu::new(&pool, true, Network::Alone(Duration::ZERO)),
            pool,
            gpus,
            places: places.map(|(kind, count)| Place::new(kind, 0..count)).collect(),
            placer: self
                .policy
                .clone()
                .map(|policy| Placer::new(policy, speeds.clone(), None, None)),
            sink: Sink::Estimate(Box::new(DryRun::new(speeds))),
            records_graph: ranks.is_none(),
            ranks,
            tuning: self.optimise.then_some(Tuning {
                workers,
                caches: self.caches,
                joins_all: false,
                fuses_kernels: true,
            }),
        };
        Ok(Flow::from_parts(parts, Pictures::default()))
    }
}
