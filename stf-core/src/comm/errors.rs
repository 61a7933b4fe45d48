//! Errors on their way between ranks. One that comes a second time, or comes back, is the same
//! `Error` again, so that a wait which returns it counts as having seen it.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroU64;

use super::frame::take_word;
use crate::error::{Error, ErrorKind, Provenance};
use crate::unwind;

/// The text of an error is cut to this, and so is its task's name.
const MAX_TEXT: usize = 4 << 10;

/// This many of the latest errors are kept even if nothing else on this rank holds them. An older one
/// that comes back has only its text.
const KEPT: usize = 1024;

pub(super) fn shortened(text: &str) -> &[u8] {
    &text.as_bytes()[..text.floor_char_boundary(MAX_TEXT)]
}

/// The errors that a rank has sent or received.
#[derive(Default)]
pub(super) struct Errors {
    rank: usize,
    /// By the rank that has made each and its number there, with its number here.
    known: HashMap<(usize, usize), (Error, usize)>,
    /// The numbers of this rank's own, by `Error::depart`.
    numbers: HashMap<usize, usize>,
    next_number: usize,
    next_sweep: usize,
    /// For `take_seen_tasks`: those of the errors that have been dropped.
    seen_tasks: HashSet<NonZeroU64>,
}

impl Errors {
    pub fn new(rank: usize) -> Self {
        Self { rank, ..Self::default() }
    }

    pub fn export(&mut self, error: &Error, body: &mut Vec<u8>) {
        let (rank, number) = match error.provenance() {
            Some(it) => (it.rank, it.number),
            None => (self.rank, *self.numbers.entry(error.depart()).or_insert(self.next_number)),
        };
        self.keep((rank, number), error.clone());
        let text = error.local_text().to_string();
        let texts = [error.task().unwrap_or_default(), &text].map(shortened);
        let serial = error.task_serial().map_or(0, NonZeroU64::get) as usize;
        for word in [rank, number, serial, error.kind() as usize, texts[0].len(), texts[1].len()] {
            body.extend_from_slice(&(word as u64).to_le_bytes());
        }
        body.extend(texts.concat());
    }

    /// Takes an error off `body`. `None` if that is malformed.
    pub fn import(&mut self, body: &mut &[u8], upstream: Option<Error>) -> Option<Error> {
        let mut word = || take_word(body).map(|word| word as usize);
        let [rank, number, serial, kind, task, text] =
            [word()?, word()?, word()?, word()?, word()?, word()?];
        let mut string = |len| Some(String::from_utf8_lossy(body.split_off(..len)?).into_owned());
        let (task, text) = (string(task)?, string(text)?);
        let (task, serial) = ((!task.is_empty()).then_some(task), NonZeroU64::new(serial as u64));
        let provenance = Provenance { rank, is_own: rank == self.rank, number, task, serial };
        let error = Error::new(*ErrorKind::ALL.get(kind)?, text).arrived(provenance, upstream);
        Some(self.keep((rank, number), error))
    }

    /// Returns the error that is known by that key, which is `error` if there was none.
    fn keep(&mut self, key: (usize, usize), error: Error) -> Error {
        let kept = self.known.entry(key).or_insert((error, self.next_number)).0.clone();
        self.next_number += 1;
        if self.known.len() >= self.next_sweep {
            self.sweep();
            self.next_sweep = 2 * self.known.len().max(KEPT);
        }
        kept
    }

    fn sweep(&mut self) {
        let oldest_kept = self.next_number.saturating_sub(KEPT);
        let is_unused = |_: &_, (error, number): &mut (Error, usize)| {
            *number < oldest_kept && error.is_last_clone()
        };
        for (_, (error, _)) in self.known.extract_if(is_unused) {
            self.numbers.remove(&error.depart());
            self.seen_tasks.extend(seen_task(&error));
            // It may own values of the user's.
            unwind::as_task(|| drop(error));
        }
    }

    /// The tasks whose failure on another rank the program has been told of. This rank's tasks have
    /// all ended, so only the latest are given again.
    pub fn take_seen_tasks(&mut self) -> HashSet<NonZeroU64> {
        self.seen_tasks.extend(self.known.values().filter_map(|(error, _)| seen_task(error)));
        std::mem::take(&mut self.seen_tasks)
    }
}

fn seen_task(error: &Error) -> Option<NonZeroU64> {
    error.task_serial().filter(|_| error.rank().is_some() && error.was_seen())
}
