//! A failure in a group.
//!
//! A step that fails goes on with its points before the failure, so that it has the error of its first
//! failing point, as it would alone. Steps that read its results stop, and so do the later turns of a
//! loop. All others run to their end.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::schedule::Step;
use crate::error::{Error, Result};
use crate::sync::Mutex;

pub(super) struct Faults<'a> {
    steps: &'a [Step],
    /// For each step, the position from which on it does not run.
    limits: Vec<AtomicUsize>,
    errors: Mutex<Vec<Option<Error>>>,
}

impl<'a> Faults<'a> {
    pub fn new(steps: &'a [Step]) -> Self {
        let limits = steps.iter().map(|_| AtomicUsize::new(usize::MAX)).collect();
        Self { steps, limits, errors: Mutex::new(vec![None; steps.len()]) }
    }

    #[inline]
    pub fn allow(&self, step: usize, positions: &Range<usize>) -> bool {
        positions.start < self.limits[step].load(Acquire)
    }

    /// `step` has failed among the `positions`.
    #[cold]
    pub fn add(&self, step: usize, positions: &Range<usize>, error: Error) {
        let mut errors = self.errors.lock();
        if !self.allow(step, positions) {
            return;
        }
        errors[step] = Some(error);
        let mut is_lost = vec![false; self.steps.len()];
        is_lost[step] = true;
        for (at, Step { turn, producers, .. }) in self.steps.iter().enumerate().skip(step + 1) {
            is_lost[at] = *turn > self.steps[step].turn || producers.iter().any(|&it| is_lost[it]);
        }
        // The last stops first, so a worker that leaves a step out sees that it must leave out its readers.
        for at in (step..self.steps.len()).rev().filter(|&at| is_lost[at]) {
            self.limits[at].store(if at == step { positions.start } else { 0 }, Release);
        }
    }

    /// A step that has read the results of a failed one may have an error that does not count.
    pub fn outcome(&self, step: usize) -> Result<()> {
        self.errors.lock()[step].clone().map_or(Ok(()), Err)
    }
}
