//! Turning the ring's commands into frames, and the replies into answers.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use super::Update;
use super::command::{Command, Kind, Ring, SLOTS};
use super::shuffle::Shuffle;
use crate::comm::Span;
use crate::comm::frame::{Frame, MAX_BODY, MAX_HEADER};
use crate::comm::post::Post;

/// With this many bytes on their way, the proxy stops taking commands, and the ring fills up.
const CREDIT: usize = 4 << 20;

pub(super) struct Job {
    pub ticket: u64,
    pub command: Command,
    /// The bytes of a slice that have been dealt with.
    done: usize,
    /// The source of a delayed put whose caller has gone on.
    snapshot: Option<Vec<u8>>,
}

/// A request that has no reply yet.
struct Awaited {
    number: u64,
    credit: usize,
    bytes: usize,
    /// Where a piece of a slice goes.
    landing: Option<Span>,
    /// The slot to answer then.
    ticket: Option<u64>,
}

pub(super) struct Proxy {
    key: u64,
    ring: Ring,
    next_ticket: u64,
    shuffle: Option<Shuffle>,
    /// A slice that ran out of credit.
    unfinished: Option<Job>,
    /// For each rank, the bytes sent since the last request to it.
    unflushed: BTreeMap<usize, usize>,
    unflushed_bytes: usize,
    /// Those, and the credit of all that is awaited.
    owed: usize,
    /// For each rank, oldest first.
    awaited: HashMap<usize, VecDeque<Awaited>>,
    numbers: BTreeSet<u64>,
    requests: u64,
    /// Each ticket with the number of the last request before it.
    quiets: VecDeque<(u64, u64)>,
}

fn local_side(windows: &[Span], command: &Command) -> Span {
    let [window, offset] = [2, 3].map(|at| command.words[at] as usize);
    windows[window].part(offset, command.bytes).expect("the caller has checked its slice")
}

impl Proxy {
    pub fn new(key: u64, ring: Ring, shuffle: Option<Shuffle>) -> Self {
        let (unflushed, awaited, numbers, quiets) = Default::default();
        let (next_ticket, unfinished, unflushed_bytes, owed, requests) = Default::default();
        Self {
            key,
            ring,
            next_ticket,
            shuffle,
            unfinished,
            unflushed,
            unflushed_bytes,
            owed,
            awaited,
            numbers,
            requests,
            quiets,
        }
    }

    /// Returns whether there was a command, or one is being delayed.
    pub fn serve(&mut self, post: &mut Post, windows: &[Span]) -> bool {
        let mut served = 0;
        while served < SLOTS && self.owed < CREDIT {
            let Some(job) = self.unfinished.take().or_else(|| self.next(windows)) else { break };
            self.execute(post, windows, job);
            served += 1;
            if self.unflushed_bytes >= CREDIT / 4 {
                self.flush(post);
            }
        }
        served > 0 || self.shuffle.as_ref().is_some_and(|it| !it.is_empty())
    }

    /// For when no more commands come. Returns whether all that were taken are complete.
    pub fn settle(&mut self, post: &mut Post) -> bool {
        self.flush(post);
        self.numbers.is_empty()
    }

    fn take(&mut self) -> Option<Job> {
        let (ticket, command) = (self.next_ticket, self.ring.take(self.next_ticket)?);
        self.next_ticket += 1;
        Some(Job { ticket, command, done: 0, snapshot: None })
    }

    fn next(&mut self, windows: &[Span]) -> Option<Job> {
        while self.shuffle.as_ref().is_some_and(Shuffle::has_room) {
            let Some(mut job) = self.take() else { break };
            if job.command.kind == Kind::PutSlice
                && std::mem::take(&mut job.command.wants_reply) != 0
            {
                local_side(windows, &job.command)
                    .read(job.snapshot.insert(vec![0; job.command.bytes]));
                self.ring.answer(job.ticket, &[]);
            }
            self.shuffle.as_mut()?.hold(job);
        }
        match &mut self.shuffle {
            Some(shuffle) => shuffle.release(),
            None => self.take(),
        }
    }

    fn execute(&mut self, post: &mut Post, windows: &[Span], mut job: Job) {
        let Command { kind, rank, window, offset, bytes, .. } = job.command;
        let (key, ticket) = (self.key, (job.command.wants_reply != 0).then_some(job.ticket));
        let (piece, spot) =
            (MAX_BODY.min(bytes - job.done), (window as u64, (offset + job.done) as u64));
        let is_last = job.done + piece == bytes;
        let local = |job: &Job| {
            local_side(windows, &job.command).part(job.done, piece).expect("it is a piece")
        };
        let put = Frame::Put { key, window: spot.0, offset: spot.1 };
        match kind {
            Kind::Put => {
                post.send(rank, put, job.command.payload());
                self.owe(rank, bytes);
            }
            Kind::PutSlice => {
                match &job.snapshot {
                    Some(snapshot) => post.send(rank, put, &snapshot[job.done..][..piece]),
                    None => local(&job).read(post.send_blank(rank, put, piece)),
                }
                self.owe(rank, piece);
                if is_last && job.command.operation != 0 {
                    let signal = (job.command.words[4], job.command.words[5]);
                    self.update(post, rank, (signal, 8), job.command.update(), None);
                }
                ticket.filter(|_| is_last).inspect(|&ticket| self.ring.answer(ticket, &[]));
            }
            Kind::Get | Kind::GetSlice => {
                post.send(
                    rank,
                    Frame::Get { key, window: spot.0, offset: spot.1, bytes: piece as u64 },
                    &[],
                );
                let landing = (kind == Kind::GetSlice).then(|| local(&job));
                self.await_reply(rank, piece, landing, ticket.filter(|_| is_last));
            }
            // A GPU has no atomic operations on the host's memory.
            Kind::Update if rank == post.rank => {
                let old = windows[window]
                    .part(offset, bytes)
                    .and_then(|it| job.command.update().apply(it));
                self.ring
                    .answer(job.ticket, &old.expect("the caller has checked it").to_ne_bytes());
            }
            Kind::Update => self.update(post, rank, (spot, bytes), job.command.update(), ticket),
            // Frames for one rank are applied in order anyway.
            Kind::Fence => {}
            Kind::Quiet => {
                self.flush(post);
                self.quiets.push_back((job.ticket, self.requests));
                self.end_quiets();
            }
        }
        if !is_last {
            self.unfinished = Some(Job { done: job.done + piece, ..job });
        }
    }

    fn update(
        &mut self,
        post: &mut Post,
        rank: usize,
        ((window, offset), bytes): ((u64, u64), usize),
        Update { code: operation, operand, expected }: Update,
        ticket: Option<u64>,
    ) {
        let frame = Frame::Update {
            key: self.key,
            window,
            offset,
            operation,
            wants_reply: ticket.is_some().into(),
        };
        post.send(
            rank,
            frame,
            [bytes as u64, operand, expected].map(u64::to_le_bytes).as_flattened(),
        );
        match ticket {
            Some(_) => self.await_reply(rank, 8, None, ticket),
            None => self.owe(rank, 8),
        }
    }

    fn owe(&mut self, rank: usize, bytes: usize) {
        *self.unflushed.entry(rank).or_default() += MAX_HEADER + bytes;
        self.unflushed_bytes += MAX_HEADER + bytes;
        self.owed += MAX_HEADER + bytes;
    }

    /// A reply also shows that all earlier frames for that rank have been applied.
    fn await_reply(
        &mut self,
        rank: usize,
        bytes: usize,
        landing: Option<Span>,
        ticket: Option<u64>,
    ) {
        self.owe(rank, bytes);
        let credit = self.unflushed.remove(&rank).unwrap_or(0);
        (self.unflushed_bytes, self.requests) = (self.unflushed_bytes - credit, self.requests + 1);
        self.numbers.insert(self.requests);
        let awaited = Awaited { number: self.requests, credit, bytes, landing, ticket };
        self.awaited.entry(rank).or_default().push_back(awaited);
    }

    fn flush(&mut self, post: &mut Post) {
        while let Some((&rank, _)) = self.unflushed.first_key_value() {
            post.send(rank, Frame::Flush { key: self.key }, &[]);
            self.await_reply(rank, 0, None, None);
        }
    }

    /// Returns whether it was awaited. A request that was refused gets an empty one, and no answer.
    pub fn on_reply(&mut self, from: usize, body: &[u8]) -> bool {
        let Some(awaited) = self.awaited.get_mut(&from).and_then(VecDeque::pop_front) else {
            return false;
        };
        let Awaited { number, credit, bytes, landing, ticket } = awaited;
        if body.len() == bytes {
            landing.inspect(|landing| landing.write(body));
            ticket.inspect(|&it| self.ring.answer(it, if landing.is_some() { &[] } else { body }));
        }
        self.owed -= credit;
        self.numbers.remove(&number);
        self.end_quiets();
        true
    }

    fn end_quiets(&mut self) {
        let oldest = self.numbers.first().copied().unwrap_or(u64::MAX);
        while let Some((ticket, _)) = self.quiets.pop_front_if(|(_, last)| *last < oldest) {
            self.ring.answer(ticket, &[]);
        }
    }
}
