//! A barrier after which all ranks know whether any has failed. It goes up a tree and down again.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::Done;
use super::frame::Frame;
use super::post::Post;
use crate::error::{Error, Result};

const FAN_OUT: usize = 4;

/// The key of the last one, which is reached even after a break.
pub(super) const FAREWELL: u64 = 0;

/// The key of the one that the ranks reach as their flows are built. The program's keys are hashes.
pub(super) const GREETING: u64 = 1;

#[derive(Default)]
struct Agreement {
    /// Of this rank, and of those right below it.
    outcomes: BTreeMap<usize, Result<()>>,
    done: Option<Done>,
}

#[derive(Default)]
pub(super) struct Agreements {
    open: HashMap<u64, Agreement>,
    broken: Option<Error>,
}

fn children(post: &Post) -> Range<usize> {
    let first = FAN_OUT * post.rank + 1;
    first.min(post.ranks)..(first + FAN_OUT).min(post.ranks)
}

impl Agreements {
    pub fn join(&mut self, post: &mut Post, key: u64, own: Result<()>, done: Done) {
        if let Some(error) = self.broken.as_ref().filter(|_| key != FAREWELL) {
            return done(own.and(Err(error.clone())));
        }
        self.open.entry(key).or_default().done = Some(done);
        self.on_arrived(post, (post.rank, key), own);
    }

    pub fn on_arrived(&mut self, post: &mut Post, (from, key): (usize, u64), outcome: Result<()>) {
        let outcomes = &mut self.open.entry(key).or_default().outcomes;
        outcomes.insert(from, outcome);
        if outcomes.len() > children(post).len() {
            // A failure says more than what it has poisoned.
            let failures = outcomes.values().filter_map(|it| it.as_ref().err());
            let failure =
                failures.min_by_key(|it| it.kind() == crate::ErrorKind::Poisoned).cloned();
            match post.rank.checked_sub(1) {
                Some(later) => {
                    post.send_outcome(later / FAN_OUT, Frame::Arrived { key }, failure.as_ref())
                }
                None => self.on_released(post, key, failure.map_or(Ok(()), Err)),
            }
        }
    }

    pub fn on_released(&mut self, post: &mut Post, key: u64, outcome: Result<()>) {
        for child in children(post) {
            post.send_outcome(child, Frame::Released { key }, outcome.as_ref().err());
        }
        if let Some(done) = self.open.remove(&key).and_then(|it| it.done) {
            done(outcome);
        }
    }

    pub fn break_off(&mut self, error: &Error) {
        self.broken = Some(error.clone());
        let ended = self.open.extract_if(|&key, _| key != FAREWELL);
        ended.filter_map(|(_, it)| it.done).for_each(|done| done(Err(error.clone())));
    }
}
