//! What a kernel asks for: its levels, before they meet a machine.

use std::fmt;

use super::Partitioner;

pub(crate) const MAX_LEVELS: usize = 3;
/// A GPU's limit, which holds on the CPU too so that what runs there also runs on a GPU.
pub(crate) const MAX_BLOCK_THREADS: usize = 1024;
pub(crate) const WARP_LANES: usize = 32;

/// A tier of the hardware, outermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Device,
    Block,
    Thread,
}

/// One dimension of a level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Fixed(usize),
    AtLaunch,
}

/// One level, as `thread_hierarchy!` spells it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LevelSpec {
    pub concurrent: bool,
    /// Slowest first; empty if the width is automatic.
    pub widths: &'static [Width],
    /// The outermost and innermost tier that the level spans, if it names them.
    pub scopes: Option<(Scope, Scope)>,
    pub partitioner: Option<Partitioner>,
}

impl LevelSpec {
    /// The number of its members, unless the launch or the machine decides that.
    pub(crate) fn fixed_width(&self) -> Option<usize> {
        let fixed = |width: &Width| if let Width::Fixed(it) = width { Some(*it) } else { None };
        self.widths.iter().map(fixed).reduce(|a, b| a?.checked_mul(b?))?
    }
}

impl Scope {
    pub(crate) const ALL: [Self; 3] = [Self::Device, Self::Block, Self::Thread];
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["device", "block", "thread"][*self as usize])
    }
}

impl fmt::Display for LevelSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.concurrent { "con" } else { "par" })?;
        if !self.widths.is_empty() {
            let widths = self.widths.iter().map(|width| match width {
                Width::Fixed(width) => width.to_string(),
                Width::AtLaunch => "_".to_owned(),
            });
            write!(f, "({})", widths.collect::<Vec<_>>().join(", "))?;
        }
        if let Some((outer, inner)) = self.scopes {
            let scopes = Scope::ALL[outer as usize..=inner as usize].iter().map(Scope::to_string);
            write!(f, " in {}", scopes.collect::<Vec<_>>().join(" | "))?;
        }
        self.partitioner.map_or(Ok(()), |partitioner| write!(f, " by {partitioner}"))
    }
}
