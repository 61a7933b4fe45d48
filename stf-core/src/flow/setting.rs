//! Reading a setting's text, and opening the devices that it names.

use std::env;
use std::sync::{Arc, Once};
use std::time::Duration;

use super::builder::MAX_DEVICES;
use super::self_check;
use crate::backend::{Backend, REGISTERED, Registration, Settings, Unavailable};
use crate::comm::{GpuRequest, Network};
use crate::error::{ErrorKind, Result, bail};
use crate::executor::Topology;
use crate::kernel::simd::HAS_CHECK_MODE;
use crate::task::{DeviceKind, Place};
use crate::timeline::Journal;

#[derive(Default)]
pub(super) struct Devices {
    pub places: Vec<Place>,
    pub gpus: Option<Arc<dyn Backend>>,
    pub network: Option<Network>,
    pub journal: Option<Arc<Journal>>,
    pub is_checking: bool,
    pub measures: bool,
    pub workers: usize,
    pub caps: Vec<usize>,
    pub patience: Duration,
    /// The ordinals of this rank's share of the GPUs; `None` for a single rank.
    pub own_gpus: Option<Vec<usize>>,
    /// If the CPU devices are its domains.
    pub topology: Option<&'static Topology>,
}

impl Devices {
    /// The GPUs if they can be used, and else the CPU.
    pub fn detect(&mut self) -> Result<()> {
        static WARNING: Once = Once::new();
        for backend in REGISTERED {
            let opened = (backend.count)().and_then(|count| {
                self.add_gpus(backend, &self.share_of(count))
                    .map_err(|error| Unavailable { error, is_fixable: true })
            });
            let Err(Unavailable { error, is_fixable }) = opened else { return Ok(()) };
            if error.kind() == ErrorKind::Config {
                return Err(error);
            }
            if is_fixable {
                WARNING.call_once(|| {
                    let cause = error.to_string().replace('\n', " ");
                    eprintln!("stf: using the CPU, as STF_DEVICES=cpu would, because {cause}")
                });
            }
        }
        self.add(DeviceKind::CPU, 1);
        Ok(())
    }

    /// Which of that many GPUs the flow uses if its settings name none.
    fn share_of(&self, gpus: usize) -> Vec<usize> {
        let is_own = |gpu: &usize| self.own_gpus.as_ref().is_none_or(|own| own.contains(gpu));
        (0..gpus).filter(is_own).take(MAX_DEVICES).collect()
    }

    pub fn add(&mut self, kind: &'static DeviceKind, count: usize) {
        self.places.push(Place::new(kind, 0..count));
    }

    fn add_gpus(&mut self, backend: &'static Registration, ordinals: &[usize]) -> Result<()> {
        let (given, gpus) = (self.caps.len(), ordinals.len());
        if gpus == 0 {
            bail!(Device, "the GPUs' driver gives no UUIDs, by which ranks share out the GPUs");
        }
        if given > 1 && given != gpus {
            bail!(
                Config,
                "there are {given} memory caps for {gpus} GPUs: give one, or one for each"
            );
        }
        let checked =
            ordinals.iter().try_for_each(|&ordinal| self_check::require_pass(backend, ordinal));
        checked.map_err(|error| match gpus > 1 && error.kind() == ErrorKind::Device {
            true => error.with_note(format_args!(
                "so name any GPUs that work, as in STF_DEVICES={}:1",
                backend.kind.name
            )),
            false => error,
        })?;
        let caps = Vec::from_iter(self.caps.iter().copied().cycle().take(gpus));
        let (journal, measures, patience) = (self.journal.as_ref(), self.measures, self.patience);
        let settings = Settings {
            network: self.network.as_ref(),
            ordinals,
            models: &[],
            caps: &caps,
            journal,
            measures,
            patience,
            workers: self.workers,
        };
        self.gpus = Some((backend.open)(settings)?);
        self.add(backend.kind, ordinals.len());
        Ok(())
    }
}

/// What a rank with those `devices` asks of its machine. A driver is initialised only if the rank will use
/// it. Mistakes in the setting are left for `Setting::add_to` to report.
pub(super) fn gpu_request(devices: Option<&Setting>, is_checking: bool) -> GpuRequest {
    let text = devices
        .map_or_else(|| REGISTERED[0].kind.name.to_owned(), |it| it.text.to_ascii_lowercase());
    let gpus = terms(&text).find_map(|(kind, list)| Some((backend_named(kind)?, list)));
    match gpus.filter(|_| !is_checking) {
        None => GpuRequest::Named(Vec::new()),
        Some((backend, None)) => GpuRequest::ShareOf((backend.uuids)()),
        Some((backend, Some(list))) => {
            let uuids = (backend.uuids)();
            let uuid = |ordinal: &str| uuids.get(ordinal.trim().parse::<usize>().ok()?).copied();
            GpuRequest::Named(list.split(',').filter_map(uuid).collect())
        }
    }
}

fn backend_named(name: &str) -> Option<&'static Registration> {
    REGISTERED.into_iter().find(|backend| backend.kind.name == name)
}

/// The terms of a text such as `cpu+cuda:0,1`: each a kind, and what follows its colon.
fn terms(text: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    text.split('+').map(|term| match term.split_once(':') {
        Some((kind, list)) => (kind.trim(), Some(list)),
        None => (term.trim(), None),
    })
}

pub(super) struct Setting {
    source: &'static str,
    pub text: String,
}

impl Setting {
    /// An empty variable counts as unset.
    pub fn find(given: Option<String>, name: &'static str, variable: &'static str) -> Option<Self> {
        given.map(|text| Self { source: name, text }).or_else(|| {
            let text = env::var_os(variable)?.to_string_lossy().into_owned();
            (!text.is_empty()).then_some(Self { source: variable, text })
        })
    }

    pub fn switch(&self) -> Result<bool> {
        let Self { source, text } = self;
        match text.trim() {
            "0" => Ok(false),
            "1" => Ok(true),
            _ => bail!(Config, "{source} is {text:?}: expected 1 or 0"),
        }
    }

    pub fn check_seed(&self) -> Result<Option<u64>> {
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

    pub fn sizes(&self) -> Result<Vec<usize>> {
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
                "{source} is {text:?}: expected a size such as `512M` or `8GiB`, or one for each \
                 GPU: a whole number above 0, of bytes or of K, M, G, KiB, MiB or GiB"
            ),
        }
    }

    pub fn add_to(&self, devices: &mut Devices) -> Result<()> {
        let Self { source, text } = self;
        for (kind, list) in terms(&text.to_ascii_lowercase()) {
            let has_cpus = devices.places.iter().any(|place| !place.is_gpu());
            match (kind, backend_named(kind)) {
                ("cpu", _) if !has_cpus && list.is_some_and(|list| list.trim() == "numa") => {
                    let topology = Topology::get()?;
                    let count = topology.cores.len().to_string();
                    devices.add(DeviceKind::CPU, self.count(&count, "domains", MAX_DEVICES)?);
                    devices.topology = (!devices.is_checking).then_some(topology);
                }
                ("cpu", _) if !has_cpus => {
                    let count = list.map(|count| self.count(count, "devices", MAX_DEVICES));
                    devices.add(DeviceKind::CPU, count.unwrap_or(Ok(1))?);
                }
                (_, Some(_)) if devices.is_checking => {
                    bail!(Config, "{source} is {text:?}, but check mode runs only on the CPU")
                }
                (_, Some(backend)) if devices.gpus.is_none() => {
                    devices.add_gpus(backend, &self.ordinals(backend, list, devices)?)?
                }
                _ => bail!(
                    Config,
                    "{source} is {text:?}: expected `cpu`, `cpu:N` for N devices, `cpu:numa`, `cuda`, \
                     `cuda:0,1` for some GPUs, or one of each as in `cpu+cuda`"
                ),
            }
        }
        Ok(())
    }

    fn ordinals(
        &self,
        backend: &Registration,
        list: Option<&str>,
        devices: &Devices,
    ) -> Result<Vec<usize>> {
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
        let count = match (backend.count)() {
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
        Ok(listed.unwrap_or_else(|| devices.share_of(count)))
    }

    pub fn count(&self, digits: &str, what: &str, limit: usize) -> Result<usize> {
        let Self { source, text } = self;
        match digits.trim().parse() {
            Ok(count) if (1..=limit).contains(&count) => Ok(count),
            _ => bail!(Config, "{source} is {text:?}: expected from 1 to {limit} {what}"),
        }
    }
}
