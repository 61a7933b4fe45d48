//! Which elements of a datum have been written. Only check mode keeps track.

use super::{Datum, Element, Mode, Route};
use crate::sync::Mutex;

#[derive(Default)]
pub(crate) enum Written {
    #[default]
    All,
    Nothing,
    /// 1 or 0 for each of its smallest numbers.
    Some(Vec<u8>),
}

/// What a host task does cannot be seen, so a writer counts as having written everything unless it
/// takes over the tracking.
#[derive(Default)]
pub(crate) struct Coverage(pub Mutex<Option<Box<Stages>>>);

#[derive(Default)]
pub(crate) struct Stages {
    pub now: Written,
    /// What the running writer has started from.
    pub before: Written,
}

/// The logarithm of the size of an element's smallest number.
pub(crate) fn unit_of<T: Element>() -> u32 {
    let mut smallest = usize::MAX;
    T::for_each_number(0, &mut |_, size| smallest = smallest.min(size));
    smallest.ilog2()
}

impl Coverage {
    pub fn is_whole(&self) -> bool {
        self.0.lock().as_ref().is_none_or(|stages| matches!(stages.now, Written::All))
    }

    /// For a datum that has just been filled with zeros.
    pub fn set_whole(&self) {
        *self.0.lock() = None;
    }

    pub fn begin_task(&self, mode: Mode) {
        if mode.writes() {
            let stages = &mut *self.0.lock();
            let stages = stages.get_or_insert_default();
            let old = std::mem::take(&mut stages.now);
            stages.before = if mode.fetches() { old } else { Written::Nothing };
        }
    }
}

impl Datum {
    /// For a running task that writes this only by copying `source` along `route`.
    pub(crate) fn copy_coverage(&self, source: &Self, route: &Route) {
        let (source, mut own) = (source.coverage.0.lock(), self.coverage.0.lock());
        let (source, own) = (source.as_ref().map(|it| &it.now), own.get_or_insert_default());
        let (source, unit) = (source.unwrap_or(&Written::All), (self.unit)());
        let mut marks = match (std::mem::take(&mut own.before), source) {
            (Written::All, Written::All) => return,
            (Written::Some(marks), _) => marks,
            (same, _) => vec![u8::from(matches!(same, Written::All)); self.bytes() >> unit],
        };
        for [from, to] in route.runs() {
            let run = &mut marks[to >> unit..][..route.width >> unit];
            match source {
                Written::Some(marks) => run.copy_from_slice(&marks[from >> unit..][..run.len()]),
                same => run.fill(u8::from(matches!(same, Written::All))),
            }
        }
        own.now = if marks.contains(&0) { Written::Some(marks) } else { Written::All };
    }
}
