//! A recorded task: its body, and what decides where it runs.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use crate::backend::cuda::{LaunchPlan, Library};
use crate::data::Access;
use crate::error::{Result, TaskLabel};
use crate::executor::{Options, Team};
use crate::graph::Action;
use crate::kernel::Fold;

/// It is given data of the types and extents that it was recorded with, and only in its turn.
pub(crate) type CpuBody = Arc<dyn Fn(&Team<'_>, &[Access]) -> Result<()> + Send + Sync>;

#[derive(Clone)]
pub(crate) enum Body {
    Cpu(CpuBody),
    Gpu(Arc<LaunchPlan>),
    Library(Arc<Library>),
}

impl Body {
    pub fn gpus(&self) -> Option<Range<usize>> {
        match self {
            Self::Cpu(_) => None,
            Self::Gpu(plan) => Some(plan.devices()),
            Self::Library(library) => Some(library.device..library.device + 1),
        }
    }

    pub fn only_gpu(&self) -> Option<usize> {
        self.gpus().filter(|gpus| gpus.len() == 1).map(|gpus| gpus.start)
    }
}

#[derive(Clone)]
pub(crate) struct Step {
    pub label: TaskLabel,
    pub action: Arc<Action>,
    pub options: Options,
    /// What the user expects, or 0.
    pub flops: u64,
    pub body: Body,
    pub venue: Venue,
}

/// What decides on which ranks of a cluster a step runs, besides its data.
#[derive(Clone, Default)]
pub(crate) struct Venue {
    pub rank: Option<usize>,
    /// For a kernel's first accesses.
    pub shares: Option<Arc<[Share]>>,
    /// For a recorded closure that may keep state, the rank of its first run.
    pub anchor: Option<Arc<OnceLock<usize>>>,
    pub kernel: Option<Arc<KernelCall>>,
}

/// What the ranks compare of a kernel, besides its action and its data.
pub(crate) struct KernelCall {
    /// With its generic arguments.
    pub type_name: &'static str,
    /// As the program has given them. The geometry may differ, since it depends on the rank's devices.
    pub widths: SmallVec<[usize; 3]>,
    /// A checksum of the arguments that go by value, if it has any and runs on bands.
    pub numbers: Option<u64>,
}

/// What each rank gets of an argument, if all run the kernel.
#[derive(Clone, Copy)]
pub(crate) enum Share {
    Whole,
    /// Its band, and that many rows on either side.
    Band {
        halo: usize,
    },
    /// A partial result.
    Fold(Fold),
}

impl Venue {
    pub fn share(&self, access: usize) -> Share {
        self.shares.as_ref().and_then(|all| all.get(access)).copied().unwrap_or(Share::Whole)
    }
}
