//! The ways a kernel thread fails, in the same words on every back end.
//!
//! On the CPU each unwinds to the task. The functions that raise one take scalars and are never
//! inlined, which keeps a check in a loop to a compare and a branch and lets the loop vectorise.

use std::fmt::{self, Display};
use std::panic::Location;

use crate::error::{Error, ErrorKind};
use crate::ir::array_at;
use crate::unwind;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault<'a> {
    OutOfBounds { index: i64, extent: usize, axis: usize, rank: usize },
    PastHalo { index: i64, axis: usize },
    NotOwn { start: i64, length: usize, extent: usize, axis: usize },
    NoLevel { level: usize, depth: usize },
    LevelInside { outer: usize, level: usize },
    Arithmetic(Arithmetic),
    Assertion(&'a str),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Arithmetic {
    DivisionByZero,
    DivisionOverflow,
    Clamp,
    Logarithm,
    Step,
}

impl Fault<'_> {
    pub fn at(self, location: &Location<'_>) -> Error {
        let array = || array_at(location);
        let (kind, cause) = match self {
            Self::OutOfBounds { index, extent, axis, rank } => {
                let axis = if rank > 1 { format!("axis {axis} of ") } else { String::new() };
                let array = array().map_or(String::new(), |name| format!(" in `{name}`"));
                (
                    ErrorKind::Index,
                    format!("index {index} is out of bounds for {axis}length {extent}{array}"),
                )
            }
            Self::PastHalo { index, axis } => {
                let array = array().map_or(String::new(), |name| format!(" of `{name}`"));
                let cause = format!(
                    "index {index} on axis {axis}{array} is past the halo of this device's part"
                );
                (ErrorKind::Index, cause)
            }
            Self::NotOwn { start, length, extent, axis } => {
                let end = i128::from(start) + length as i128;
                let array = array().map_or("it".to_owned(), |name| format!("`{name}`"));
                let cause = format!(
                    "a `ViewMut` takes only points from a partition of its own shape (else use \
                     `Shared`), but on axis {axis} {array} spans 0..{extent} and the partition \
                     {start}..{end}"
                );
                (ErrorKind::Index, cause)
            }
            Self::NoLevel { level, depth } => {
                (ErrorKind::Index, format!("there is no level {level} in a hierarchy of {depth}"))
            }
            Self::LevelInside { outer, level } => {
                (ErrorKind::Index, format!("level {outer} is inside level {level}"))
            }
            Self::Arithmetic(cause) => (ErrorKind::Arithmetic, cause.text().to_owned()),
            Self::Assertion(message) => (ErrorKind::Assertion, message.to_owned()),
        };
        located(Error::new(kind, cause), location)
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    pub fn raise(self) -> ! {
        unwind::raise(self.at(Location::caller()))
    }
}

impl Arithmetic {
    fn text(self) -> &'static str {
        match self {
            Self::DivisionByZero => "division by zero",
            Self::DivisionOverflow => "division of the least integer by -1 overflows",
            Self::Clamp => "`clamp` with bounds out of order",
            Self::Logarithm => "`ilog2` of a number that is not positive",
            Self::Step => "`step_by(0)`",
        }
    }
}

pub(crate) fn located(error: Error, location: &Location<'_>) -> Error {
    Error::new(error.kind(), format!("{error} at {location}"))
}

#[cold]
#[inline(never)]
#[track_caller]
pub(crate) fn raise(error: Error) -> ! {
    unwind::raise(located(error, Location::caller()))
}

#[cold]
#[inline(never)]
#[track_caller]
pub(super) fn out_of_bounds(index: i64, extent: usize, axis: usize, rank: usize) -> ! {
    Fault::OutOfBounds { index, extent, axis, rank }.raise()
}

#[cold]
#[inline(never)]
#[track_caller]
pub(super) fn outside_window(index: i64, extent: usize, axis: usize, rank: usize) -> ! {
    if index as usize >= extent {
        out_of_bounds(index, extent, axis, rank);
    }
    Fault::PastHalo { index, axis }.raise()
}

#[cold]
#[inline(never)]
#[track_caller]
pub(super) fn not_own(start: i64, length: usize, extent: usize, axis: usize) -> ! {
    Fault::NotOwn { start, length, extent, axis }.raise()
}

#[cold]
#[inline(never)]
#[track_caller]
pub(super) fn arithmetic(cause: Arithmetic) -> ! {
    Fault::Arithmetic(cause).raise()
}

/// A failed `assert!`, a `panic!` or the like, whose text has no values in it.
#[cold]
#[inline(never)]
#[track_caller]
pub fn assertion(message: &'static str) -> ! {
    Fault::Assertion(message).raise()
}

/// Says which thread of a launch failed. A kernel that never waits is only traced to its block.
pub(crate) fn in_thread(error: Error, thread: Option<usize>, block: usize) -> Error {
    match thread {
        Some(thread) => error.with_note(format!("in thread {thread} of block {block}")),
        None => error.with_note(format!("in block {block}")),
    }
}

/// Where a thread or a block stands when it can go no further.
#[derive(Clone, Copy)]
pub(crate) enum Stop {
    Barrier(&'static Location<'static>),
    Warp(&'static Location<'static>),
    Returned,
}

impl Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Barrier(site) => write!(f, "waits at {site}"),
            Self::Warp(site) => write!(f, "waits for its warp at {site}"),
            Self::Returned => f.write_str("has returned"),
        }
    }
}

/// Two threads of `block`, or with none two blocks, that would never meet.
pub(crate) fn divergence(block: Option<usize>, one: (usize, Stop), other: (usize, Stop)) -> Error {
    let (place, unit) = match block {
        Some(block) => (format!("in block {block}, "), "thread"),
        None => (String::new(), "block"),
    };
    let ((one, first), (other, second)) = (one, other);
    let cause = format!("{place}{unit} {one} {first}, but {unit} {other} {second}");
    Error::new(ErrorKind::Divergence, format!("divergent barrier: {cause}"))
}
