//! What a thread on the CPU does to symmetric data. `prelude/remote.cuh` does the same on a GPU.
//!
//! Callers have checked their ranks and bounds. An error is the failure that has ended the epoch.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::command::{Command, INLINE_BYTES, Kind};
use super::{Epoch, Update};
use crate::comm::Span;
use crate::error::Result;

/// Bytes of a window.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub rank: usize,
    pub window: usize,
    pub offset: usize,
    pub bytes: usize,
}

/// On the rank of its payload.
pub(crate) type Signal = (Place, Update);

#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub is_put: bool,
    pub is_blocking: bool,
    pub signal: Option<Signal>,
}

impl Place {
    fn command(self, kind: Kind, wants_reply: bool) -> Command {
        let Self { rank, window, offset, bytes } = self;
        Command {
            wants_reply: wants_reply.into(),
            rank,
            window,
            offset,
            bytes,
            ..Command::new(kind)
        }
    }

    /// The piece with that number, of those that fit in a command.
    fn piece(self, at: usize, bytes: usize) -> Self {
        Self { offset: self.offset + at * INLINE_BYTES, bytes, ..self }
    }
}

impl Epoch {
    #[inline]
    fn direct(&self, Place { rank, window, offset, bytes }: Place) -> Option<Span> {
        Some(self.windows_of(rank)?[window].part(offset, bytes).expect("the caller has checked it"))
    }

    #[inline]
    pub fn require_no_failure(&self) -> Result<()> {
        self.failure().map_or(Ok(()), |error| Err(error.clone()))
    }

    fn submit(&self, command: &Command, reply: &mut [u8]) -> Result<()> {
        let ticket = self.tickets.fetch_add(1, Relaxed);
        self.serve_until(|| self.ring.fill(ticket, command))?;
        if command.wants_reply != 0 {
            self.serve_until(|| self.ring.collect(ticket, reply))?;
        }
        Ok(())
    }

    fn serve_until(&self, mut attempt: impl FnMut() -> bool) -> Result<()> {
        let mut is_done = attempt();
        if !is_done {
            self.endpoint.poll_until(|| {
                is_done = is_done || attempt();
                is_done || self.failure().is_some()
            });
        }
        self.require_no_failure()
    }

    #[inline]
    pub fn put(&self, place: Place, value: &[u8]) -> Result<()> {
        if let Some(target) = self.direct(place) {
            target.write(value);
            return Ok(());
        }
        value.chunks(INLINE_BYTES).enumerate().try_for_each(|(at, piece)| {
            let mut command = place.piece(at, piece.len()).command(Kind::Put, false);
            command.payload().copy_from_slice(piece);
            self.submit(&command, &mut [])
        })
    }

    #[inline]
    pub fn get(&self, place: Place, value: &mut [u8]) -> Result<()> {
        if let Some(source) = self.direct(place) {
            source.read(value);
            // A loop may be waiting for this to change.
            return self.require_no_failure();
        }
        value.chunks_mut(INLINE_BYTES).enumerate().try_for_each(|(at, piece)| {
            self.submit(&place.piece(at, piece.len()).command(Kind::Get, true), piece)
        })
    }

    /// Returns the old value if it `fetches`.
    #[inline]
    pub fn update(&self, place: Place, update: Update, fetches: bool) -> Result<u64> {
        if let Some(target) = self.direct(place) {
            return self
                .require_no_failure()
                .map(|()| update.apply(target).expect("it is a number"));
        }
        let (mut command, mut old) = (place.command(Kind::Update, fetches), [0; 8]);
        command.set_update(update);
        self.submit(&command, &mut old).map(|()| u64::from_ne_bytes(old))
    }

    /// Between any rank and this one. The two are of one length.
    pub fn transfer(&self, remote: Place, local: Place, how: Transfer) -> Result<()> {
        if let Some((there, here)) = self.direct(remote).zip(self.direct(local)) {
            if how.is_put {
                here.copy_to(there)
            } else {
                there.copy_to(here)
            }
            return how.signal.map_or(Ok(()), |(signal, update)| {
                fence(SeqCst);
                self.update(signal, update, false).map(drop)
            });
        }
        let mut command = remote
            .command(if how.is_put { Kind::PutSlice } else { Kind::GetSlice }, how.is_blocking);
        command.words[2..4].copy_from_slice(&[local.window as u64, local.offset as u64]);
        if let Some((signal, update)) = how.signal {
            command.set_update(update);
            command.words[4..6].copy_from_slice(&[signal.window as u64, signal.offset as u64]);
        }
        self.submit(&command, &mut [])
    }

    pub fn fence(&self) -> Result<()> {
        fence(SeqCst);
        // Otherwise the ring and the frames keep their order.
        self.endpoint
            .terms
            .shuffle
            .map_or(Ok(()), |_| self.submit(&Command::new(Kind::Fence), &mut []))
    }

    pub fn quiet(&self) -> Result<()> {
        fence(SeqCst);
        if self.tickets.load(Relaxed) == 0 {
            return Ok(());
        }
        self.submit(&Command { wants_reply: 1, ..Command::new(Kind::Quiet) }, &mut [])
    }
}
