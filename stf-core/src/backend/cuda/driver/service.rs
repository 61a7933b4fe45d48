//! stf's own small kernels, in `service.cuh` and `loops.cuh`, which pass failures on and end loops.

use smallvec::SmallVec;

use super::{Dimensions, Function, Gpu, GraphLoops, Launch, Memo, Module, Stream};

use crate::error::Result;

const BASE: &str = include_str!("../prelude/base.cuh");

/// The sizes of `Record`, and of the arrays in `Relays` and `Collection`.
pub(crate) const RECORD_BYTES: u64 = 160;
const RELAYS: usize = 32;
pub(crate) const MOST_FAULTS: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct ServiceKernels {
    relay: Function,
    wipe: Function,
    collect: Function,
    /// Decides whether a loop goes on. `None` if the GPU has no loops in graphs.
    pub decide: Option<Function>,
}

impl ServiceKernels {
    pub fn of(gpu: &'static Gpu) -> Result<Self> {
        static LOADED: Memo<usize, ServiceKernels> = Memo::new();
        let has_loops = gpu.graph_loops != GraphLoops::None;
        let loops = if has_loops { include_str!("../prelude/loops.cuh") } else { "" };
        let source = || [BASE, include_str!("../prelude/service.cuh"), loops].concat();
        let functions = |module: &Module| {
            Ok(Self {
                relay: module.function("relay")?,
                wipe: module.function("wipe")?,
                collect: module.function("collect")?,
                decide: has_loops.then(|| module.function("decide")).transpose()?,
            })
        };
        LOADED.get(gpu.identity(), || Module::compile(gpu, "service", source, functions))
    }

    /// # Safety
    ///
    /// The words are of the stream's GPU, and nothing else uses them when it gets there.
    pub unsafe fn relay(self, stream: &Stream, relays: &[Relay]) -> Result<()> {
        // SAFETY: the caller's contract, and the arguments are as `service.cuh` has them.
        self.relay_launches(relays).try_for_each(|it| unsafe { it.enqueue(stream) })
    }

    /// The launches that it takes to pass on all `relays`.
    pub fn relay_launches(self, relays: &[Relay]) -> impl Iterator<Item = Launch> {
        relays.chunks(RELAYS).map(move |relays| {
            let mut words = vec![relays.len() as u64];
            words.extend(relays.iter().flat_map(|it| [it.from, it.failed, it.to, it.stamp]));
            words.resize(1 + 4 * RELAYS, 0);
            Launch { function: self.relay, dimensions: Dimensions::ONE_WARP, words: words.into() }
        })
    }

    /// Zeroes the `bytes` at `address`, which is the last word, if the word at `stamp` holds `failed`.
    pub fn wipe(self, stamp: u64, failed: u64, bytes: usize, address: u64) -> Launch {
        let words = SmallVec::from_buf([stamp, failed, bytes as u64, address]);
        Launch { function: self.wipe, dimensions: Dimensions::one_block(256), words }
    }

    /// Copies the faults among `count` records to `reports`.
    pub fn collect(self, records: u64, count: usize, reports: &[u64]) -> Launch {
        let mut words = [&[records, count as u64, reports.len() as u64], reports].concat();
        words.resize(3 + MOST_FAULTS, 0);
        Launch { function: self.collect, dimensions: Dimensions::ONE_WARP, words: words.into() }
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
