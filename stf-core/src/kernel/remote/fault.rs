//! The ways in which a one-sided operation fails at its caller.

use crate::error::{Error, ErrorKind};
use crate::kernel::fault;

#[derive(Clone, Copy)]
pub(crate) enum RemoteFault {
    NoRank { rank: usize, ranks: usize },
    Slice { start: usize, len: usize, extent: usize },
    Lengths { remote: usize, own: usize },
    NotOwn { rank: usize },
    NoSignal { seconds: usize },
}

impl RemoteFault {
    /// They are numbered as in `prelude/remote.cuh`.
    pub fn from_gpu([number, a, b, c]: [usize; 4]) -> Self {
        match number {
            0 => Self::NoRank { rank: a, ranks: b },
            1 => Self::Slice { start: a, len: b, extent: c },
            2 => Self::Lengths { remote: a, own: b },
            3 => Self::NotOwn { rank: a },
            _ => Self::NoSignal { seconds: a },
        }
    }

    pub fn error(self) -> Error {
        let (kind, cause) = match self {
            Self::NoRank { rank, ranks } => {
                (ErrorKind::Index, format!("there is no rank {rank} among {ranks}"))
            }
            Self::Slice { start, len, extent } => (
                ErrorKind::Index,
                format!("{len} elements from {start} on are out of bounds for length {extent}"),
            ),
            Self::Lengths { remote, own } => (
                ErrorKind::Shape,
                format!("cannot copy between slices of {remote} and {own} elements"),
            ),
            Self::NotOwn { rank } => (
                ErrorKind::Usage,
                format!("the slice must be on the caller's own rank, not on rank {rank}"),
            ),
            Self::NoSignal { seconds } => (
                ErrorKind::Deadlock,
                format!(
                    "deadlock: no signal has come in the {seconds} s that STF_PATIENCE allows, for the wait"
                ),
            ),
        };
        Error::new(kind, cause)
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    pub(super) fn raise(self) -> ! {
        fault::raise(self.error())
    }
}
