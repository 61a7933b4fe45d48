//! Data on its way from one rank to another, matched by a key that both work out.
//!
//! A small parcel is sent at once, and kept if it comes early. For a large one the receiver says
//! when it has room, and the transport then moves it without a copy. That `Ready` is always answered
//! with bulk, even if empty, so a receive never has to be cancelled.

use std::collections::HashMap;

use super::frame::{Frame, MAX_BODY};
use super::post::{Post, malformed};
use super::{Done, Span};
use crate::error::{Error, Result};

/// The other rank, and the parcel.
type Key = (usize, u64);

/// Whether the sender's memory is still in use when `send` has returned.
pub(crate) fn is_bulk(bytes: usize) -> bool {
    bytes > MAX_BODY
}

struct Room {
    tag: usize,
    bytes: usize,
}

struct Expected {
    span: Span,
    done: Done,
    outcome: Option<Result<()>>,
    awaits_bulk: bool,
}

#[derive(Default)]
pub(super) struct Parcels {
    outgoing: HashMap<Key, (Result<Span>, Done)>,
    rooms: HashMap<Key, Room>,
    sending: HashMap<u64, Done>,
    tickets: u64,
    early: HashMap<Key, Result<Vec<u8>>>,
    expected: HashMap<Key, Expected>,
    /// The failures that come with the contents of those parcels, not in their place.
    partial_poison: HashMap<Key, Error>,
    /// By tag.
    landing: Vec<Key>,
    vacant_tags: Vec<usize>,
    /// Those whose bulk has been sent, and has not landed.
    streaming: usize,
    broken: Option<Error>,
}

impl Parcels {
    /// Whether bulk is moving, which it does only while the transport is polled.
    pub fn is_busy(&self) -> bool {
        self.streaming > 0 || !self.sending.is_empty()
    }

    /// A failure is sent in place of that many `bytes`.
    pub fn send(
        &mut self,
        post: &mut Post,
        key: Key,
        (bytes, contents): (usize, Result<Span>),
        done: Done,
    ) {
        if self.broken.is_some() {
            return done(Ok(()));
        }
        if is_bulk(bytes) {
            match self.rooms.remove(&key) {
                Some(room) => self.ship(post, key, room, (contents, done)),
                None => _ = self.outgoing.insert(key, (contents, done)),
            }
            return;
        }
        match contents {
            Ok(span) => span.read(post.send_blank(key.0, Frame::Parcel { key: key.1 }, span.len())),
            Err(error) => post.send_outcome(key.0, Frame::Shipped { key: key.1 }, Some(&error)),
        }
        done(Ok(()));
    }

    fn ship(
        &mut self,
        post: &mut Post,
        key: Key,
        room: Room,
        (contents, done): (Result<Span>, Done),
    ) {
        let fits =
            |span: Span| if span.len() == room.bytes { Ok(span) } else { Err(malformed(key.0)) };
        let contents = contents.and_then(fits);
        post.send_outcome(key.0, Frame::Shipped { key: key.1 }, contents.as_ref().err());
        post.flush();
        self.tickets += 1;
        self.sending.insert(self.tickets, done);
        post.transport.send_bulk((key.0, room.tag), room.bytes, contents.ok(), self.tickets);
    }

    pub fn receive(&mut self, post: &mut Post, key: Key, span: Span, done: Done) {
        if let Some(error) = &self.broken {
            return done(Err(error.clone()));
        }
        let awaits_bulk = is_bulk(span.len());
        self.expected.insert(key, Expected { span, done, outcome: None, awaits_bulk });
        if awaits_bulk {
            let tag = self.vacant_tags.pop().unwrap_or(self.landing.len());
            self.landing.resize(self.landing.len().max(tag + 1), key);
            self.landing[tag] = key;
            post.transport.receive_bulk((key.0, tag), span);
            post.send(
                key.0,
                Frame::Ready { key: key.1, tag: tag as u64, bytes: span.len() as u64 },
                &[],
            );
        } else if let Some(contents) = self.early.remove(&key) {
            self.on_contents(key, contents.as_deref().map_err(Error::clone));
        }
    }

    pub fn on_ready(&mut self, post: &mut Post, key: Key, tag: usize, bytes: usize) {
        let refusal = || Some((Err(self.broken.clone()?), Box::new(drop) as Done));
        match self.outgoing.remove(&key).or_else(refusal) {
            Some(parcel) => self.ship(post, key, Room { tag, bytes }, parcel),
            None => _ = self.rooms.insert(key, Room { tag, bytes }),
        }
    }

    /// For bulk, the contents are empty.
    pub fn on_contents(&mut self, key: Key, contents: Result<&[u8]>) {
        let Some(expected) = self.expected.get_mut(&key) else {
            if self.broken.is_none() {
                self.early.insert(key, contents.map(Vec::from));
            }
            return;
        };
        if expected.outcome.is_some() {
            return;
        }
        self.streaming += usize::from(expected.awaits_bulk);
        expected.outcome = Some(contents.and_then(|bytes| match expected.span.len() {
            len if is_bulk(len) => Ok(()),
            len if len == bytes.len() => {
                expected.span.write(bytes);
                Ok(())
            }
            _ => Err(malformed(key.0)),
        }));
        self.conclude(key);
    }

    /// It comes before the contents, and becomes the outcome if they arrive.
    pub fn on_partial_poison(&mut self, key: Key, outcome: Result<()>) {
        self.partial_poison.extend(outcome.err().map(|error| (key, error)));
    }

    pub fn on_landed(&mut self, tag: usize) {
        let key = self.landing[tag];
        self.vacant_tags.push(tag);
        if let Some(expected) = self.expected.get_mut(&key) {
            expected.awaits_bulk = false;
            self.streaming -= usize::from(expected.outcome.is_some());
        }
        self.conclude(key);
    }

    pub fn on_sent(&mut self, ticket: u64) {
        self.sending.remove(&ticket).into_iter().for_each(|done| done(Ok(())));
    }

    fn conclude(&mut self, key: Key) {
        if self.expected.get(&key).is_some_and(|it| !it.awaits_bulk && it.outcome.is_some())
            && let Some(Expected { done, outcome: Some(outcome), .. }) = self.expected.remove(&key)
        {
            let poison = self.partial_poison.remove(&key);
            done(outcome.and(poison.map_or(Ok(()), Err)));
        }
    }

    /// Ends every parcel, as soon as the transport has let go of its memory.
    pub fn break_off(&mut self, post: &mut Post, error: &Error) {
        self.broken = Some(error.clone());
        self.early.clear();
        self.outgoing.drain().for_each(|(_, (_, done))| done(Ok(())));
        for (key, Room { tag, bytes }) in std::mem::take(&mut self.rooms) {
            self.on_ready(post, key, tag, bytes);
        }
        for key in Vec::from_iter(self.expected.keys().copied()) {
            self.on_contents(key, Err(error.clone()));
        }
    }
}
