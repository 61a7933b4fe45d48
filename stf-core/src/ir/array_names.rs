//! The array that is indexed at each place in the source, so that an error can name it.
//!
//! A failing check knows only its location, which keeps the name out of the running code. Each kernel
//! is traced before it runs, and the tracer notes the names here.

use std::panic::Location;
use std::sync::{Mutex, PoisonError};

use super::{Operand, Tracer};
use crate::static_map::{StaticMap, static_map};

static NAMES: Mutex<StaticMap<&Location<'_>, Option<&str>>> = Mutex::new(static_map());

/// All code from one call of a `macro_rules!` has one location. If its names differ, it has none.
pub(super) fn note(location: &'static Location<'static>, name: Option<&'static str>) {
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    let known = names.entry(location).or_insert(name);
    *known = known.filter(|_| *known == name);
}

pub(crate) fn array_at(location: &Location<'_>) -> Option<&'static str> {
    *NAMES.lock().unwrap_or_else(PoisonError::into_inner).get(location)?
}

impl Tracer {
    /// Passes on the `array` of the index expression at the caller's location.
    #[track_caller]
    pub fn named(&self, array: Operand, name: Option<&'static str>) -> Operand {
        note(Location::caller(), name);
        array
    }
}
