//! Frames on their way out.

use std::collections::BTreeMap;

use super::errors::Errors;
use super::frame::{Frame, MAX_HEADER, MAX_MESSAGE};
use super::transport::Transport;
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Post {
    pub rank: usize,
    pub ranks: usize,
    pub transport: Box<dyn Transport>,
    /// The next message for each rank.
    batches: BTreeMap<usize, Vec<u8>>,
    pub errors: Errors,
}

pub(super) fn malformed(from: usize) -> Error {
    let cause =
        format!("rank {from} has sent a malformed message: is it another build of the program?");
    Error::new(ErrorKind::Cluster, cause)
}

impl Post {
    pub fn new(rank: usize, ranks: usize, transport: Box<dyn Transport>) -> Self {
        Self { rank, ranks, transport, batches: BTreeMap::new(), errors: Errors::new(rank) }
    }

    pub fn send(&mut self, to: usize, frame: Frame, body: &[u8]) {
        self.begin(to, frame, body.len()).extend_from_slice(body);
    }

    /// Returns the body, for the caller to fill in.
    pub fn send_blank(&mut self, to: usize, frame: Frame, body: usize) -> &mut [u8] {
        let batch = self.begin(to, frame, body);
        let start = batch.len();
        batch.resize(start + body, 0);
        &mut batch[start..]
    }

    fn begin(&mut self, to: usize, frame: Frame, body: usize) -> &mut Vec<u8> {
        let batch = self.batches.entry(to).or_default();
        if batch.len() + MAX_HEADER + body > MAX_MESSAGE {
            self.transport.send(to, std::mem::take(batch));
        }
        batch.reserve(MAX_HEADER + body);
        frame.write_header(body, batch);
        batch
    }

    /// Returns whether there was anything to send.
    pub fn flush(&mut self) -> bool {
        let had_any = !self.batches.is_empty();
        while let Some((to, batch)) = self.batches.pop_first() {
            self.transport.send(to, batch);
        }
        had_any
    }

    pub fn send_outcome(&mut self, to: usize, frame: Frame, failure: Option<&Error>) {
        let mut body = Vec::new();
        if let Some(error) = failure {
            if error.kind() == ErrorKind::Poisoned {
                self.errors.export(error.root_cause(), &mut body);
            }
            self.errors.export(error, &mut body);
        }
        self.send(to, frame, &body);
    }

    pub fn tell_all(&mut self, frame: Frame, error: &Error) {
        let rank = self.rank;
        (0..self.ranks)
            .filter(|&to| to != rank)
            .for_each(|to| self.send_outcome(to, frame, Some(error)));
    }

    /// Ends the job. The launcher cannot end ranks that are cut off from it, so each tells the next.
    /// Otherwise they would run out of patience one after another.
    pub fn abandon(&mut self) -> ! {
        self.send((self.rank + 1) % self.ranks, Frame::Abandon {}, &[]);
        self.flush();
        self.transport.abort()
    }

    /// What `send_outcome` was given. The outer error is for a malformed body.
    pub fn read_outcome(&mut self, from: usize, mut body: &[u8]) -> Result<Result<()>> {
        let mut failure = None;
        while !body.is_empty() {
            failure = Some(self.errors.import(&mut body, failure).ok_or_else(|| malformed(from))?);
        }
        Ok(failure.map_or(Ok(()), Err))
    }
}
