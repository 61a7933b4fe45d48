//! Which jobs are over so soon that sharing them would slow them down.
//!
//! This only decides who runs a job's pieces, so a wrong guess changes no result.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// About what it costs to move a small job's data to other cores and back.
pub(super) const BRIEF: Duration = Duration::from_micros(10);

/// How many brief runs in a row make a job count as brief.
const STREAK: u8 = 8;

/// Kinds of job may share an entry.
pub(super) struct Paces([Pace; 256]);

#[derive(Default)]
pub(super) struct Pace(AtomicU8);

impl Paces {
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| Pace::default()))
    }

    pub fn of(&self, kind: impl Hash) -> &Pace {
        let mut hasher = DefaultHasher::new();
        kind.hash(&mut hasher);
        &self.0[hasher.finish() as usize % self.0.len()]
    }
}

impl Pace {
    pub fn is_brief(&self) -> bool {
        self.0.load(Relaxed) == STREAK
    }

    pub fn record(&self, was_brief: bool) {
        let old = self.0.load(Relaxed);
        let new = if was_brief { STREAK.min(old + 1) } else { 0 };
        if new != old {
            self.0.store(new, Relaxed);
        }
    }
}
