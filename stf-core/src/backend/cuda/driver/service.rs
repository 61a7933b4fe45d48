//! The kernels of `service.cuh` and `loops.cuh`, and their arguments.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::gpu::{Gpu, GraphLoops};
use super::module::{Function, Module};
use super::stream::{Dimensions, Stream};
use crate::backend::cuda::memory::Engine;
use crate::error::Result;
use crate::sync::Mutex;

/// The sizes of `Record`, and of the arrays in `Relays` and `Collection`.
pub(crate) const RECORD_BYTES: u64 = 96;
const RELAYS: usize = 32;
pub(crate) const MOST_FAULTS: usize = 16;

pub(crate) fn one_warp() -> Dimensions {
    Dimensions::one_block(32)
}

#[derive(Clone, Copy)]
pub(crate) struct ServiceKernels {
    pub relay: Function,
    pub wipe: Function,
    pub collect: Function,
    /// If the GPU has loops in graphs.
    pub decide: Option<Function>,
}

impl ServiceKernels {
    pub fn of(gpu: &'static Gpu) -> Result<Self> {
        static LOADED: LazyLock<Mutex<BTreeMap<usize, ServiceKernels>>> =
            LazyLock::new(Mutex::default);
        let mut loaded = LOADED.lock();
        if let Some(&service) = loaded.get(&gpu.identity()) {
            return Ok(service);
        }
        let has_loops = gpu.graph_loops != GraphLoops::None;
        let loops = if has_loops { include_str!("../prelude/loops.cuh") } else { "" };
        let source = || {
            [include_str!("../prelude/base.cuh"), include_str!("../prelude/service.cuh"), loops]
                .concat()
        };
        let service = Module::compile(gpu, "service", source, |module| {
            Ok(Self {
                relay: module.function("relay")?,
                wipe: module.function("wipe")?,
                collect: module.function("collect")?,
                decide: has_loops.then(|| module.function("decide")).transpose()?,
            })
        })?;
        Ok(*loaded.entry(gpu.identity()).or_insert(service))
    }

    /// # Safety
    ///
    /// The words are of the stream's GPU, and nothing else uses them when it gets there.
    pub unsafe fn relay(self, stream: &Stream, relays: &[Relay]) -> Result<()> {
        // SAFETY: the caller's contract, and the arguments are as `service.cuh` has them.
        relaying(relays)
            .try_for_each(|words| unsafe { stream.launch(self.relay, one_warp(), &words) })
    }
}

impl Engine {
    /// The caller has no `EvictionGuard`.
    pub(crate) fn service_kernels(&self, device: usize) -> Result<ServiceKernels> {
        self.retry_evicting(device, || ServiceKernels::of(self.devices[device].gpu))
    }
}

/// If the word at `stamp` holds `failed`, the `bytes` at `address` become zero.
#[derive(Clone, Copy)]
pub(crate) struct Wipe {
    pub stamp: u64,
    pub failed: u64,
    pub bytes: usize,
    pub address: u64,
}

impl Wipe {
    /// The grid of its launch.
    pub fn dimensions() -> Dimensions {
        Dimensions::one_block(256)
    }

    /// The arguments of its launch. The address comes last.
    pub fn words(self) -> [u64; 4] {
        [self.stamp, self.failed, self.bytes as u64, self.address]
    }
}

/// If the word at `from` holds `failed`, the one at `to` gets `stamp`.
#[derive(Clone, Copy)]
pub(crate) struct Relay {
    pub from: u64,
    pub failed: u64,
    pub to: u64,
    pub stamp: u64,
}

/// The arguments of each launch that these take.
pub(crate) fn relaying(relays: &[Relay]) -> impl Iterator<Item = Vec<u64>> {
    relays.chunks(RELAYS).map(|relays| {
        let mut words = vec![relays.len() as u64];
        words.extend(relays.iter().flat_map(|it| [it.from, it.failed, it.to, it.stamp]));
        words.resize(1 + 4 * RELAYS, 0);
        words
    })
}

pub(crate) fn collecting(records: u64, count: usize, reports: &[u64]) -> Vec<u64> {
    let mut words = [&[records, count as u64, reports.len() as u64], reports].concat();
    words.resize(3 + MOST_FAULTS, 0);
    words
}
