//! A scope's functions as one module, with its data as arguments.

use std::any::TypeId;
use std::sync::Arc;

use crate::backend::ThreadsCall;
use crate::backend::cuda::codegen::{PART_WORDS, Reporter, Variant};
use crate::backend::cuda::driver::{Dimensions, Function};
use crate::backend::cuda::launch::kernels::{Root, translated_scope};
use crate::backend::cuda::launch::plan::{LaunchPlan, Part};
use crate::backend::cuda::launch::{TaskHeader, Words};
use crate::backend::cuda::memory::Engine;
use crate::data::Access;
use crate::error::Result;
use crate::hierarchy::WARP_LANES;
use crate::kernel::has_boundaries;

pub(super) struct Program {
    pub run: Function,
    pub inspect: Function,
    pub resident_workers: usize,
    pub reporter: Reporter,
    plan: Box<LaunchPlan>,
}

impl Program {
    pub fn new(engine: &Arc<Engine>, call: ThreadsCall<'_>, roots: &[Root]) -> Result<Self> {
        let ThreadsCall { device, accesses, data, leaves, .. } = call;
        let kernel = translated_scope(data, roots);
        let reporter = Reporter { kernel: &kernel.translation, waits: true };
        let mut plan = LaunchPlan::empty(engine, reporter, 0)?;
        let has_boundaries = has_boundaries(leaves);
        let variant = Variant { max_threads: WARP_LANES, has_boundaries, ..Variant::default() };
        let loaded = kernel.load(variant, engine, device)?;
        let arrays = accesses.iter().take_while(|access| !access.datum.is_token()).count();
        plan.bind(leaves, &accesses[..arrays]);
        plan.parts.push(Part {
            slabs: None,
            device,
            loaded,
            dimensions: Dimensions::ONE_WARP,
            words: [0; PART_WORDS][..].into(),
            first_partial: 0,
            requests: Vec::new(),
        });
        let resident_workers = loaded.resident_blocks(WARP_LANES, 0)?;
        let inspect = loaded.second.expect("a scope has two kernels");
        Ok(Self { run: loaded.run, inspect, resident_workers, reporter, plan })
    }

    pub fn number_of(&self, function: TypeId) -> Option<usize> {
        self.reporter.kernel.spawned.iter().position(|(key, _)| *key == function)
    }

    /// `round` is the start of a `Round`, and `addresses` has one for each of the `accesses`.
    pub fn encode(
        &self,
        header: TaskHeader,
        round: &[u64],
        accesses: &[Access],
        addresses: &[u64],
    ) -> Words {
        let mut words = Words::new();
        let data = |at: usize| (accesses[at].datum, addresses[at]);
        self.plan.encode(&self.plan.parts[0], header, |_| [0; 3], data, &mut words);
        let start = self.reporter.kernel.task_words(0);
        words[start..][..round.len()].copy_from_slice(round);
        words
    }
}
