//! Finding out that the ranks submit different flows.
//!
//! Each rank hashes what it submits, and sends the running hashes to the next rank in a ring, which
//! compares them with its own. Nobody waits for that: the keys of messages come from the same hash,
//! so past a difference nothing is delivered, and the ranks stand still until it is found.

use std::collections::VecDeque;
use std::fmt;
use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use foldhash::quality::FixedState;
use smallvec::SmallVec;

use super::errors::shortened;
use super::frame::{Frame, MAX_BODY};
use super::post::{Post, malformed};
use crate::data::Mode;
use crate::error::{Error, ErrorKind, TaskLabel};

/// How many entries a rank may be ahead of its neighbours in the ring.
const MAX_LEAD: usize = 1 << 14;

/// Every bit of either changes every bit of the result.
#[inline]
pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x2545_f491_4f6c_dd1d) * 0x9e37_79b9_7f4a_7c15;
    (product as u64 ^ (product >> 64) as u64).wrapping_add(hash.rotate_left(23))
}

/// It is the same in all processes of one build, and about as fast as reading the memory.
pub(crate) fn mix_bytes(hash: u64, bytes: &[u8]) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    hasher.write(bytes);
    mix(mix(hash, bytes.len() as u64), hasher.finish())
}

pub(crate) fn mix_text(hash: u64, text: &str) -> u64 {
    mix_bytes(hash, text.as_bytes())
}

/// One thing that a program does.
pub(crate) struct Entry {
    pub verb: &'static str,
    pub task: Option<TaskLabel>,
    pub data: SmallVec<[(Mode, Arc<str>); 3]>,
    /// Where it runs, if that is one rank.
    pub rank: Option<usize>,
    pub remark: Option<String>,
    /// What the error adds if the ranks differ here.
    pub advice: Option<&'static str>,
}

impl Entry {
    pub fn new(verb: &'static str, task: Option<&TaskLabel>) -> Self {
        Self {
            verb,
            task: task.cloned(),
            data: SmallVec::new(),
            rank: None,
            remark: None,
            advice: None,
        }
    }

    /// The data and the remark are for the caller to hash.
    pub fn fingerprint(&self) -> u64 {
        let hash = mix_text(self.rank.map_or(u64::MAX, |rank| rank as u64), self.verb);
        self.task.iter().fold(hash, |hash, TaskLabel { name, location, .. }| {
            let position = u64::from(location.line()) << 32 | u64::from(location.column());
            mix_text(mix_text(mix(hash, position), location.file()), name)
        })
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.verb)?;
        if let Some(TaskLabel { name, location, .. }) = &self.task {
            write!(f, " `{name}` ({location})")?;
        }
        for (at, (mode, datum)) in self.data.iter().enumerate() {
            write!(f, "{} {mode} {datum}", if at == 0 { " with" } else { "," })?;
        }
        self.rank.iter().try_for_each(|rank| write!(f, " for rank {rank}"))?;
        self.remark.iter().try_for_each(|remark| write!(f, " {remark}"))
    }
}

/// Positions count entries from 0.
#[derive(Default)]
pub(super) struct Audit {
    hash: u64,
    /// From position `first` on, each with the hash after it.
    own: VecDeque<(u64, Entry)>,
    first: usize,
    sent: usize,
    /// By the next rank.
    confirmed: usize,
    /// With the previous rank, whose further hashes are `theirs`.
    compared: usize,
    theirs: VecDeque<u64>,
    has_found_mismatch: bool,
    /// Whether an entry or a frame has come since the last `tend`.
    is_due: bool,
}

impl Audit {
    /// Returns the hash of all entries so far.
    pub fn note(&mut self, details: u64, entry: Entry) -> u64 {
        self.hash = mix(mix(self.hash, details), entry.fingerprint());
        self.own.push_back((self.hash, entry));
        self.is_due = true;
        self.hash
    }

    pub fn is_due(&self) -> bool {
        self.is_due
    }

    pub fn is_far_ahead(&self) -> bool {
        self.own.len() >= MAX_LEAD
    }

    pub fn is_confirmed(&self) -> bool {
        self.confirmed == self.first + self.own.len()
    }

    /// With `beats`, the next rank hears from this one in any case. Returns whether it was due.
    pub fn tend(&mut self, post: &mut Post, beats: bool) -> bool {
        let (next, previous) =
            ((post.rank + 1) % post.ranks, (post.rank + post.ranks - 1) % post.ranks);
        let unsent = self.own.range(self.sent - self.first..);
        let unsent = Vec::from_iter(unsent.flat_map(|(hash, _)| hash.to_le_bytes()));
        for body in unsent.chunks(MAX_BODY).chain(beats.then_some(&[][..])) {
            post.send(next, Frame::Hashes {}, body);
        }
        self.sent = self.first + self.own.len();

        let before = self.compared;
        while let (Some((own, entry)), Some(theirs), false) =
            (self.own.get(self.compared - self.first), self.theirs.front(), self.has_found_mismatch)
        {
            if own == theirs {
                self.theirs.pop_front();
                self.compared += 1;
            } else {
                let frame = Frame::Mismatch { position: self.compared as u64 };
                post.send(previous, frame, shortened(&entry.to_string()));
                self.has_found_mismatch = true;
            }
        }
        if self.compared > before {
            post.send(previous, Frame::Confirmed { entries: self.compared as u64 }, &[]);
        }
        let settled = self.confirmed.min(self.compared);
        self.own.drain(..settled - self.first);
        self.first = settled;
        std::mem::take(&mut self.is_due)
    }

    pub fn on_hashes(&mut self, body: &[u8]) {
        self.theirs.extend(body.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)));
        self.is_due = true;
    }

    pub fn on_confirmed(&mut self, entries: usize) {
        self.confirmed = entries.clamp(self.confirmed, self.sent);
        self.is_due = true;
    }

    pub fn describe_mismatch(
        &self,
        (rank, other): (usize, usize),
        position: usize,
        theirs: &[u8],
    ) -> Error {
        let Some((_, own)) = self.own.get(position.wrapping_sub(self.first)) else {
            return malformed(other);
        };
        let advice = own.advice.map_or_else(String::new, |advice| format!("; {advice}"));
        let mut sides =
            [(rank, own.to_string()), (other, String::from_utf8_lossy(theirs).into_owned())];
        sides.sort();
        let [(rank, own), (other, theirs)] = sides;
        let hint = if own == theirs {
            ", with other types or on data that was made in another order"
        } else {
            ""
        };
        let cause = format!(
            "the ranks submit different flows, first at step {}: rank {rank} {own}, but rank {other} \
             {theirs}{hint}{advice}",
            position + 1
        );
        Error::new(ErrorKind::Cluster, cause)
    }
}
