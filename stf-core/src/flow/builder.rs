//! A flow's settings, from the program and from the environment.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::setting::{Devices, Setting, gpu_request};
use super::{Flow, Pictures};
use crate::Policy;
use crate::backend::cpu::Cpu;
use crate::comm::{Endpoint, Network};
use crate::error::Result;
use crate::executor::{Caches, Domains, Pool, PoolConfig};
use crate::plan::Tuning;
use crate::submit::cluster::Ranks;
use crate::submit::{Parts, Placer, SharedPolicy, Sink, Speeds, WORKER_FLOPS};
use crate::task::DeviceKind;
use crate::timeline::Journal;

pub(super) const MAX_DEVICES: usize = 64;
pub(super) const MAX_WORKERS: usize = 1024;

/// In seconds: the default, and the most.
const PATIENCE: [usize; 2] = [120, 1 << 24];

/// Where a flow stands in a cluster.
pub(super) struct Membership<'a> {
    pub endpoint: Arc<Endpoint>,
    /// The ranks on its machine, in order.
    pub machine: &'a [usize],
}

/// The settings of a new [`Flow`], such as its devices and its number of workers.
///
/// Get one from [`Flow::builder`]. A setting that is made here overrides its `STF_*` environment
/// variable.
///
/// ```
/// use stf_core::prelude::*;
///
/// let flow = Flow::builder().devices("cpu:2").record_graph(true).build()?;
/// assert_eq!(flow.devices(), 2);
/// # Ok::<(), stf_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "call `build` to get the flow"]
pub struct Builder {
    devices: Option<String>,
    workers: Option<usize>,
    helping: bool,
    splitting: bool,
    optimise: Option<bool>,
    caches: Option<Caches>,
    joins_all: bool,
    fuses_kernels: bool,
    record_graph: bool,
    record_timeline: bool,
    check: Option<u64>,
    memory_caps: Vec<usize>,
    policy: Option<SharedPolicy>,
    patience: Option<u128>,
    sink: fn() -> Sink,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            devices: None,
            workers: None,
            helping: true,
            splitting: true,
            optimise: None,
            caches: None,
            joins_all: false,
            fuses_kernels: true,
            record_graph: false,
            record_timeline: false,
            check: None,
            memory_caps: Vec::new(),
            policy: None,
            patience: None,
            sink: || Sink::Execute,
        }
    }
}

impl Builder {
    /// Chooses the flow's devices, as `STF_DEVICES` does.
    ///
    /// The values are `cpu`, `cpu:N` for N CPU devices, `cpu:numa` for one in each NUMA domain,
    /// `cuda` for all GPUs, `cuda:0,1` for some, or one of each kind as in `cpu+cuda`. A flow has
    /// up to 64 devices of each kind.
    pub fn devices(self, devices: impl Into<String>) -> Self {
        Self { devices: Some(devices.into()), ..self }
    }

    /// Sets the number of workers, from 1 to 1024, as `STF_WORKERS` does. A worker is a CPU thread
    /// that runs tasks.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: Some(workers), ..self }
    }

    /// Limits the bytes that the flow may hold on a GPU, as `STF_MEMORY_CAP` does.
    ///
    /// Give one cap for all GPUs, or one for each. Past its cap, a GPU's data is evicted. CPU
    /// devices use the host's memory, and have no cap.
    pub fn memory_cap(self, bytes: impl IntoIterator<Item = usize>) -> Self {
        Self { memory_caps: bytes.into_iter().collect(), ..self }
    }

    /// Lets `policy`, such as [`EarliestFinish`](crate::EarliestFinish), choose the device of work
    /// that names no place. The flow then times its tasks and copies.
    pub fn placement(self, policy: impl Policy) -> Self {
        Self { policy: Some(SharedPolicy(Arc::new(policy))), ..self }
    }

    /// Sets whether a thread that waits for the flow, or submits far ahead of it, runs tasks
    /// meanwhile.
    ///
    /// The default is `true`. Turn it off if such a thread holds a lock that tasks take.
    pub fn helping(self, helping: bool) -> Self {
        Self { helping, ..self }
    }

    /// Sets whether the CPU runs a kernel with barriers as loops over each block's threads, split
    /// at the barriers.
    ///
    /// The default is `true`. Otherwise each thread runs as a future, which is slow and serves to
    /// check the results of splitting.
    pub fn splitting(self, splitting: bool) -> Self {
        Self { splitting, ..self }
    }

    /// Sets whether the flow optimises its [plans](crate::Plan), as `STF_OPTIMISE` does.
    ///
    /// The default is `true`, except in check mode. Without the optimiser, each task runs by itself
    /// and each array keeps its memory. The results are the same.
    pub fn optimise(self, optimise: bool) -> Self {
        Self { optimise: Some(optimise), ..self }
    }

    /// Sets whether the flow keeps every task and dependency for [`Flow::graph`]. Keeping them
    /// takes memory for each task.
    pub fn record_graph(self, record_graph: bool) -> Self {
        Self { record_graph, ..self }
    }

    /// Sets whether the flow times every task and copy for [`Flow::timeline`].
    pub fn record_timeline(self, record_timeline: bool) -> Self {
        Self { record_timeline, ..self }
    }

    /// Turns on check mode, which finds races in kernels, as `STF_CHECK` does.
    ///
    /// `seed` decides the order in which tasks run, and 0 turns check mode off. In check mode, a
    /// kernel that has a race, or reads an element that nothing wrote, fails with a report. The
    /// flow has only CPU devices, and one worker. A release build needs the feature `check`.
    pub fn check(self, seed: u64) -> Self {
        Self { check: Some(seed), ..self }
    }

    /// Sets how long stf waits without progress before it reports or fails, as `STF_PATIENCE` does.
    ///
    /// The time is rounded up to whole seconds, and is 120 by default. After that time:
    ///
    /// - a wait for the flow says on standard error what holds it up, and goes on waiting;
    /// - a kernel fails if it has spun idly, [waited for a signal](crate::Remote::wait_until), or
    ///   waited at a barrier on a GPU;
    /// - a rank that has had no sign of life from its neighbour ends the job.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience: Some(patience.as_nanos().div_ceil(1_000_000_000)), ..self }
    }

    pub(super) fn find_patience(&self) -> Result<Duration> {
        let given =
            Setting::find(self.patience.map(|it| it.to_string()), "patience", "STF_PATIENCE");
        let seconds =
            given.map_or(Ok(PATIENCE[0]), |it| it.count(&it.text, "seconds", PATIENCE[1]));
        seconds.map(|seconds| Duration::from_secs(seconds as u64))
    }

    /// For stf's own tests: everything is recorded, and runs as a plan at the next wait.
    #[doc(hidden)]
    #[cfg(feature = "replay-everything")]
    pub fn __replay_everything(self) -> Self {
        Self { sink: Sink::batch, fuses_kernels: false, ..self.__tiny_strips(256, 1 << 20) }
    }

    /// For stf's own tests: plans join all that they can, as if the caches had these sizes.
    #[doc(hidden)]
    #[cfg(feature = "replay-everything")]
    pub fn __tiny_strips(self, own: usize, last: usize) -> Self {
        Self { caches: Some(Caches { own, last, sharers: 1 }), joins_all: true, ..self }
    }

    /// Creates the flow, and starts its workers.
    pub fn build(self) -> Result<Flow> {
        self.build_as(None)
    }

    pub(super) fn build_as(self, member: Option<Membership<'_>>) -> Result<Flow> {
        let endpoint = member.as_ref().map(|it| Arc::clone(&it.endpoint));
        let patience = self.find_patience()?;
        let network = endpoint.clone().map_or(Network::Alone(patience), Network::Cluster);
        let check = Setting::find(self.check.map(|seed| seed.to_string()), "check", "STF_CHECK");
        let check = check.map(|setting| setting.check_seed()).transpose()?.flatten();
        let named = Setting::find(self.devices, "devices", "STF_DEVICES");
        let share = member.map(|Membership { endpoint, machine }| {
            endpoint.find_share(machine, gpu_request(named.as_ref(), check.is_some()))
        });
        let (cores, own_gpus) = share.transpose()?.map(|it| (it.cores, it.gpus)).unzip();
        let all_cores = || thread::available_parallelism().map_or(1, usize::from);
        let workers = self.workers.map(|workers| workers.to_string());
        let workers = match Setting::find(workers, "workers", "STF_WORKERS") {
            Some(setting) => setting.count(&setting.text, "workers", MAX_WORKERS)?,
            None => cores.unwrap_or_else(all_cores).min(MAX_WORKERS),
        };
        let workers = if check.is_some() { 1 } else { workers };
        let optimise = self.optimise.map(|it| u8::from(it).to_string());
        let optimise = Setting::find(optimise, "optimise", "STF_OPTIMISE")
            .map_or(Ok(true), |it| it.switch())?;
        // Check mode watches each task by itself.
        let tuning = (optimise && check.is_none()).then(|| Tuning {
            workers,
            caches: self.caches.unwrap_or_else(Caches::detect),
            joins_all: self.joins_all,
            fuses_kernels: self.fuses_kernels,
        });
        let pictures = Pictures::from_environment(endpoint.as_ref().map(|it| it.rank))?;
        let is_timed = self.record_timeline || pictures.need_timeline();
        let journal = is_timed.then(|| Arc::new(Journal::new(workers)));
        let caps = Vec::from_iter(self.memory_caps.iter().map(usize::to_string)).join(",");
        let caps =
            Setting::find((!caps.is_empty()).then_some(caps), "memory_cap", "STF_MEMORY_CAP");
        let caps = caps.map_or(Ok(Vec::new()), |setting| setting.sizes())?;
        let (is_checking, measures) = (check.is_some(), self.policy.is_some());
        let mut devices = Devices {
            journal,
            is_checking,
            measures,
            caps,
            patience,
            own_gpus,
            network: Some(network.clone()),
            workers,
            ..Devices::default()
        };
        match named {
            Some(setting) => setting.add_to(&mut devices)?,
            None if check.is_some() => devices.add(DeviceKind::CPU, 1),
            None => devices.detect()?,
        }
        let Devices { places, gpus, journal, topology, .. } = devices;
        // Check mode has one worker for all devices.
        let topology = topology.filter(|_| !is_checking);
        let domains = topology.map(|topology| Domains::new(topology, workers)).transpose()?;
        let pool = Pool::start(
            PoolConfig { workers, helping: self.helping, domains, patience },
            journal,
            check,
        )?;
        endpoint.iter().for_each(|it| _ = pool.endpoint.set(Arc::clone(it)));
        let placer = self.policy.map(|policy| {
            let models = gpus.as_ref().map(|gpus| gpus.models()).unwrap_or_default();
            let speeds = Speeds { gpus: models, workers, worker_flops: WORKER_FLOPS };
            Placer::new(policy, speeds, gpus.clone(), Some(Instant::now()))
        });
        let needs_kernels = gpus.is_some() || is_checking;
        let parts = Parts {
            cpu: Cpu::new(&pool, self.splitting, network),
            pool,
            gpus,
            places,
            placer,
            sink: if endpoint.is_none() { (self.sink)() } else { Sink::Execute },
            ranks: endpoint.map(|endpoint| Ranks::new(endpoint, needs_kernels)),
            records_graph: self.record_graph || pictures.need_graph(),
            tuning,
        };
        let flow = Flow::from_parts(parts, pictures);
        flow.runtime.start_watchdog(patience).map(|()| flow)
    }
}
