//! The ways a scope of threads fails, in the same words on every back end.

use std::panic::Location;

use super::LOCKS;
use crate::error::{Error, ErrorKind};
use crate::hierarchy::WARP_LANES;
use crate::kernel::fault::located;
use crate::unwind;

#[derive(Clone, Copy)]
pub(crate) enum ThreadFault {
    Exhausted { lanes: usize },
    TooDeep { depth: usize },
    Width(usize),
    NoChild,
    NoLock(usize),
    NotHeld(usize),
    EndsHolding,
}

impl ThreadFault {
    pub fn error(self) -> Error {
        let (kind, cause) = match self {
            Self::Exhausted { lanes } => (
                ErrorKind::Resources,
                format!(
                    "the pool of {lanes} lanes is exhausted: join sooner, or raise `max_lanes`"
                ),
            ),
            Self::TooDeep { depth } => (
                ErrorKind::Resources,
                format!("spawns nest more than {depth} deep: if they should, raise `max_depth`"),
            ),
            Self::Width(width) => (
                ErrorKind::Mapping,
                format!("a thread has from 1 to {WARP_LANES} lanes, not {width}"),
            ),
            Self::NoChild => (
                ErrorKind::Usage,
                "the child has been joined or detached already, or was never spawned".to_owned(),
            ),
            Self::NoLock(index) => (
                ErrorKind::Index,
                format!("a scope has {LOCKS} mutexes and condition variables, and none is {index}"),
            ),
            Self::NotHeld(index) => (ErrorKind::Usage, format!("mutex {index} is not held")),
            Self::EndsHolding => (ErrorKind::Usage, "it has returned with a mutex held".to_owned()),
        };
        Error::new(kind, cause)
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    pub(super) fn raise(self) -> ! {
        unwind::raise(located(self.error(), Location::caller()))
    }
}

pub(crate) fn in_function(error: Error, function: &str) -> Error {
    error.with_note(format!("in a thread of `{function}`"))
}

/// `lanes` wait for other than a child. `one` has the function of one of them, and where it waits.
pub(crate) fn deadlock(lanes: usize, one: Option<(&str, &Location<'_>)>) -> Error {
    let one =
        one.map_or("a lane".to_owned(), |(name, site)| format!("a lane of `{name}` at {site}"));
    let others = match lanes.saturating_sub(1) {
        0 => String::new(),
        more => format!(", or the {more} more that wait"),
    };
    Error::new(ErrorKind::Deadlock, format!("deadlock: nothing can wake {one}{others}"))
}
