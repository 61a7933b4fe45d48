//! A flow's settings, from the program and from the environment.

use std::sync::{Arc, Once};
use std::time::Instant;
use std::{env, thread};

use super::forecast::Forecast;
use super::place::{Kind, Place};
use super::placement::Placer;
use super::policy::SharedPolicy;
use super::recording::Regime;
use super::speeds::{Speeds, WORKER_FLOPS};
use super::{Flow, Pictures, Policy, Runtime};
use crate::backend::cpu::{HAS_CHECK_MODE, Pool};
use crate::backend::cuda::{self, Engine, Gpus, Unavailable};
use crate::error::{ErrorKind, Result, bail};
use crate::sync::Mutex;
use crate::timeline::Journal;

pub(super) const MAX_DEVICES: usize = 64;
pub(super) const MAX_WORKERS: usize = 1024;

/// The settings of a new [`Flow`]. What is set here overrides the environment.
#[derive(Clone, Debug)]
#[must_use = "call `build` to get the flow"]
pub struct Builder {
    devices: Option<String>,
    workers: Option<usize>,
    helping: bool,
    splitting: bool,
    record_graph: bool,
    record_timeline: bool,
    check: Option<u64>,
    memory_caps: Vec<usize>,
    policy: Option<SharedPolicy>,
    replays_everything: bool,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            devices: None,
            workers: None,
            helping: true,
            splitting: true,
            record_graph: false,
            record_timeline: false,
            check: None,
            memory_caps: Vec::new(),
            policy: None,
            replays_everything: false,
        }
    }
}

impl Builder {
    /// The devices, as in `STF_DEVICES`: `cpu`, `cpu:N` for N CPU devices, `cuda` for all GPUs,
    /// `cuda:0,1` for some, or one of each as in `cpu+cuda`. There are up to 64 of each kind.
    pub fn devices(self, devices: impl Into<String>) -> Self {
        Self { devices: Some(devices.into()), ..self }
    }

    /// How many CPU threads compute, as in `STF_WORKERS`: from 1 to 1024.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: Some(workers), ..self }
    }

    /// The most bytes that the flow may hold on a GPU, as in `STF_MEMORY_CAP`: one cap for all GPUs,
    /// or one for each. Past it, data is evicted. CPU devices use the host's memory, and have none.
    pub fn memory_cap(self, bytes: impl IntoIterator<Item = usize>) -> Self {
        Self { memory_caps: bytes.into_iter().collect(), ..self }
    }

    /// Lets `policy`, such as [`EarliestFinish`](crate::EarliestFinish), choose the device of work
    /// that names no place. The flow then times its tasks and copies.
    pub fn placement(self, policy: impl Policy) -> Self {
        Self { policy: Some(SharedPolicy(Arc::new(policy))), ..self }
    }

    /// Whether a thread that waits, or submits far ahead, runs tasks meanwhile. It does by
    /// default; turn that off if it holds a lock that tasks take.
    pub fn helping(self, helping: bool) -> Self {
        Self { helping, ..self }
    }

    /// Whether the CPU splits kernels at their waits, as it does by default. If not, each thread is
    /// a future, which is slow and serves to check the other way.
    pub fn splitting(self, splitting: bool) -> Self {
        Self { splitting, ..self }
    }

    /// Whether to keep every task and edge for [`Flow::graph`]. This takes memory for each task.
    pub fn record_graph(self, record_graph: bool) -> Self {
        Self { record_graph, ..self }
    }

    /// Whether to time every task and copy for [`Flow::timeline`].
    pub fn record_timeline(self, record_timeline: bool) -> Self {
        Self { record_timeline, ..self }
    }

    /// Check mode, as in `STF_CHECK`: off for 0, and otherwise the seed of the order of tasks.
    ///
    /// A kernel that has a race, or reads an element that nothing wrote, then fails with a report.
    /// The flow has only CPU devices, and one worker. A release build needs the feature `check`.
    pub fn check(self, seed: u64) -> Self {
        Self { check: Some(seed), ..self }
    }

    /// For stf's own tests: everything is recorded, and runs as a plan at the next wait.
    #[doc(hidden)]
    pub fn __replay_everything(self) -> Self {
        Self { replays_everything: true, ..self }
    }

    /// Starts the flow's workers.
    pub fn build(self) -> Result<Flow> {
        let check = Setting::find(self.check.map(|seed| seed.to_string()), "check", "STF_CHECK");
        let check = check.map(|setting| setting.check_seed()).transpose()?.flatten();
        let workers = self.workers.map(|workers| workers.to_string());
        let workers = match Setting::find(workers, "workers", "STF_WORKERS") {
            Some(setting) => setting.count(&setting.text, "workers", MAX_WORKERS)?,
            None => thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_WORKERS)),
        };
        let workers = if check.is_some() { 1 } else { workers };
        let pictures = Pictures::from_environment()?;
        let is_timed = self.record_timeline || pictures.need_timeline();
        let journal = is_timed.then(|| Arc::new(Journal::new(workers)));
        let caps = Vec::from_iter(self.memory_caps.iter().map(usize::to_string)).join(",");
        let caps =
            Setting::find((!caps.is_empty()).then_some(caps), "memory_cap", "STF_MEMORY_CAP");
        let caps = caps.map_or(Ok(Vec::new()), |setting| setting.sizes())?;
        let (is_checking, measures) = (check.is_some(), self.policy.is_some());
        let mut devices = Devices { journal, is_checking, measures, caps, ..Devices::default() };
        match Setting::find(self.devices, "devices", "STF_DEVICES") {
            Some(setting) => setting.add_to(&mut devices)?,
            None if check.is_some() => devices.add(Kind::Cpu, 1),
            None => devices.detect()?,
        }
        let Devices { places, engine, journal, .. } = devices;
        let pool = Pool::start(workers, self.helping, journal, check)?;
        let regime = if self.replays_everything {
            Regime::Deferred(Default::default())
        } else {
            Regime::Eager
        };
        let placer = self.policy.map(|policy| {
            let gpus = engine.as_ref().map(|engine| engine.models()).unwrap_or_default();
            let speeds = Speeds { gpus, workers, worker_flops: WORKER_FLOPS };
            Placer {
                policy,
                forecast: Mutex::new(Forecast::new(speeds, engine.clone(), Some(Instant::now()))),
            }
        });
        let runtime =
            Runtime::new(pool, engine, self.record_graph || pictures.need_graph(), regime);
        Ok(Flow {
            runtime,
            places,
            placer,
            splitting: self.splitting,
            pictures,
            private_turn: Default::default(),
        })
    }
}

#[derive(Default)]
struct Devices {
    places: Vec<Place>,
    engine: Option<Arc<Engine>>,
    journal: Option<Arc<Journal>>,
    is_checking: bool,
    measures: bool,
    caps: Vec<usize>,
}

impl Devices {
    /// The GPUs if they can be used, and else the CPU.
    fn detect(&mut self) -> Result<()> {
        static WARNING: Once = Once::new();
        let opened = cuda::count_gpus().and_then(|count| {
            let all = Vec::from_iter(0..count.min(MAX_DEVICES));
            self.add_gpus(&all).map_err(|error| Unavailable { error, is_fixable: true })
        });
        if let Err(Unavailable { error, is_fixable }) = opened {
            if error.kind() == ErrorKind::Config {
                return Err(error);
            }
            if is_fixable {
                WARNING.call_once(|| {
                    eprintln!("stf: using the CPU, as STF_DEVICES=cpu would, because {error}")
                });
            }
            self.add(Kind::Cpu, 1);
        }
        Ok(())
    }

    fn add(&mut self, kind: Kind, count: usize) {
        self.places.push(Place { kind, range: 0..count });
    }

    fn add_gpus(&mut self, ordinals: &[usize]) -> Result<()> {
        let (given, gpus) = (self.caps.len(), ordinals.len());
        if given > 1 && given != gpus {
            bail!(
                Config,
                "there are {given} memory caps for {gpus} GPUs: give one, or one for each"
            );
        }
        let caps = Vec::from_iter(self.caps.iter().copied().cycle().take(gpus));
        let (journal, measures) = (self.journal.as_ref(), self.measures);
        self.engine =
            Some(Engine::new(Gpus { ordinals, models: &[], caps: &caps, journal, measures })?);
        self.add(Kind::Cuda, ordinals.len());
        Ok(())
    }
}

struct Setting {
    source: &'static str,
    text: String,
}

impl Setting {
    /// An empty variable counts as unset.
    fn find(given: Option<String>, name: &'static str, variable: &'static str) -> Option<Self> {
        given.map(|text| Self { source: name, text }).or_else(|| {
            let text = env::var_os(variable)?.to_string_lossy().into_owned();
            (!text.is_empty()).then_some(Self { source: variable, text })
        })
    }

    fn check_seed(&self) -> Result<Option<u64>> {
        let Self { source, text } = self;
        match text.trim().parse() {
            Ok(0) => Ok(None),
            Ok(seed) if HAS_CHECK_MODE => Ok(Some(seed)),
            Ok(_) => bail!(
                Config,
                "{source} is {text:?}, but this release build has no check mode: use a debug build, \
                 or turn on the feature `check` of stf-core"
            ),
            Err(_) => {
                bail!(Config, "{source} is {text:?}: expected 0 for off, or a seed such as 1")
            }
        }
    }

    fn sizes(&self) -> Result<Vec<usize>> {
        let Self { source, text } = self;
        let size = |term: &str| {
            let (digits, unit) =
                term.split_at(term.find(|c: char| !c.is_ascii_digit()).unwrap_or(term.len()));
            let units = [["", "b"], ["k", "kib"], ["m", "mib"], ["g", "gib"]];
            let power = units.iter().position(|names| names.contains(&unit.trim()))?;
            digits.parse::<usize>().ok()?.checked_mul(1 << (10 * power)).filter(|&bytes| bytes > 0)
        };
        match text.to_ascii_lowercase().split(',').map(|term| size(term.trim())).collect() {
            Some(sizes) => Ok(sizes),
            None => bail!(
                Config,
                "{source} is {text:?}: expected a size such as `512M` or `8GiB`, or one for each GPU"
            ),
        }
    }

    fn add_to(&self, devices: &mut Devices) -> Result<()> {
        let Self { source, text } = self;
        for term in text.to_ascii_lowercase().split('+') {
            let (kind, list) = term.split_once(':').map_or((term, None), |(a, b)| (a, Some(b)));
            let is_new = |kind| devices.places.iter().all(|place| place.kind != kind);
            match kind.trim() {
                "cpu" if is_new(Kind::Cpu) => {
                    let count = list.map(|count| self.count(count, "devices", MAX_DEVICES));
                    devices.add(Kind::Cpu, count.unwrap_or(Ok(1))?);
                }
                "cuda" if devices.is_checking => {
                    bail!(Config, "{source} is {text:?}, but check mode runs only on the CPU")
                }
                "cuda" if is_new(Kind::Cuda) => devices.add_gpus(&self.ordinals(list)?)?,
                _ => bail!(
                    Config,
                    "{source} is {text:?}: expected `cpu`, `cpu:N` for N devices, `cuda`, \
                     `cuda:0,1` for some GPUs, or one of each as in `cpu+cuda`"
                ),
            }
        }
        Ok(())
    }

    fn ordinals(&self, list: Option<&str>) -> Result<Vec<usize>> {
        let Self { source, text } = self;
        let listed = list.map(|list| {
            list.split(',').map(|it| it.trim().parse()).collect::<Result<Vec<usize>, _>>()
        });
        let listed = match listed.transpose() {
            Ok(listed) if listed.as_ref().is_none_or(|listed| listed.len() <= MAX_DEVICES) => {
                listed
            }
            _ => bail!(
                Config,
                "{source} is {text:?}: expected up to {MAX_DEVICES} GPUs' numbers, as in `cuda:0,1`"
            ),
        };
        let count = match cuda::count_gpus() {
            Ok(count) => count,
            Err(Unavailable { error, .. }) => {
                bail!(Device, "{source} is {text:?}, but {error}; or use `cpu`")
            }
        };
        if let Some(absent) = listed.iter().flatten().find(|&&ordinal| ordinal >= count) {
            bail!(
                Config,
                "{source} is {text:?}, but there is no GPU {absent}: the last is {}",
                count - 1
            );
        }
        Ok(listed.unwrap_or_else(|| (0..count.min(MAX_DEVICES)).collect()))
    }

    fn count(&self, digits: &str, what: &str, limit: usize) -> Result<usize> {
        let Self { source, text } = self;
        match digits.trim().parse() {
            Ok(count) if (1..=limit).contains(&count) => Ok(count),
            _ => bail!(Config, "{source} is {text:?}: expected from 1 to {limit} {what}"),
        }
    }
}
