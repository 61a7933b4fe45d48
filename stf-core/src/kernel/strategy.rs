//! How the CPU runs the threads of a block.

use std::fmt;

use super::KernelDef;
use crate::error::{Result, bail};
use crate::hierarchy::{Geometry, MAX_LEVELS, Reach};
use crate::ir::Spinning;

#[derive(Clone, Copy)]
pub(crate) enum BlockStrategy {
    /// One after another, for none waits for another of its block.
    Plain,
    /// As a loop from each wait to the next.
    Split,
    /// As futures that are polled in turn, for this reason.
    Futures(&'static str),
}

impl BlockStrategy {
    pub fn choose(def: &KernelDef, geometry: &Geometry, may_split: bool) -> Result<Self> {
        if let (true, Some(obstacle)) = (def.must_split, def.program.obstacle) {
            bail!(Mapping, "the kernel has `#[kernel(split)]`, but {obstacle}");
        }
        let is_split = if geometry.widest_barrier() > Some(Reach::Block) {
            def.can_split.1
        } else {
            def.can_split.0 && geometry.level(MAX_LEVELS - 1).group_blocks == 1
        };
        Ok(match def.program.obstacle {
            _ if geometry.block_threads == 1 => Self::Plain,
            // Where the author demands a split, threads can spin only for other blocks.
            _ if def.program.spinning == Spinning::ForAnyThread
                && !(def.must_split && is_split && may_split) =>
            {
                Self::Futures(def.program.obstacle.unwrap_or("it may spin for another thread"))
            }
            None if is_split && may_split => Self::Split,
            _ if !def.waits => Self::Plain,
            Some(obstacle) => Self::Futures(obstacle),
            None => Self::Futures("splitting is off"),
        })
    }
}

impl fmt::Display for BlockStrategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain => f.write_str("plain loops"),
            Self::Split => f.write_str("split"),
            Self::Futures(reason) => write!(f, "a future per thread because {reason}"),
        }
    }
}
