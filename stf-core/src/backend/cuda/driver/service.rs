//! stf's own small kernels, in `service.cuh` and `loops.cuh`, which pass failures on and end loops.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::{Dimensions, Function, Gpu, GraphLoops, Module, Stream};

use crate::error::Result;
use crate::sync::Mutex;

/// The sizes of `Record`, and of the arrays in `Relays` and `Collection`.
pub(crate) const RECORD_BYTES: u64 = 96;
const RELAYS: usize = 32;
pub(crate) const MOST_FAULTS: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct ServiceKernels {
    pub relay: Function,
    pub wipe: Function,
    pub collect: Function,
    /// Decides whether a loop goes on. `None` if the GPU has no loops in graphs.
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
        Relay::launches(relays).try_for_each(|words| unsafe {
            stream.launch(self.relay, Dimensions::ONE_WARP, &words)
        })
    }

    /// The arguments of `collect`, which copies the faults among `count` records to `reports`.
    pub fn collect_words(records: u64, count: usize, reports: &[u64]) -> Vec<u64> {
        let mut words = [&[records, count as u64, reports.len() as u64], reports].concat();
        words.resize(3 + MOST_FAULTS, 0);
        words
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
    pub const DIMENSIONS: Dimensions = Dimensions::one_block(256);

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

impl Relay {
    /// The arguments of each launch that it takes to pass on all `relays`.
    pub fn launches(relays: &[Relay]) -> impl Iterator<Item = Vec<u64>> {
        relays.chunks(RELAYS).map(|relays| {
            let mut words = vec![relays.len() as u64];
            words.extend(relays.iter().flat_map(|it| [it.from, it.failed, it.to, it.stamp]));
            words.resize(1 + 4 * RELAYS, 0);
            words
        })
    }
}
