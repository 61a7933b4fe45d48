//! An epoch as its endpoint sees it: the proxy, and what other ranks do to this one's windows.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::sync::{Arc, OnceLock};

use super::Update;
use super::proxy::Proxy;
use crate::comm::Span;
use crate::comm::frame::{Frame, MAX_BODY, take_word};
use crate::comm::post::{Post, malformed};
use crate::error::{Error, ErrorKind, Result};

pub(in crate::comm) struct Exchange {
    pub key: u64,
    pub(super) windows: Vec<Span>,
    /// The first failure on any rank.
    pub(super) cause: Arc<OnceLock<Error>>,
    pub(super) proxy: Proxy,
    /// Whether the task's body is running. It fills the ring without waking anybody.
    pub takes_commands: bool,
}

impl Exchange {
    /// Returns whether it is busy.
    pub fn serve(&mut self, post: &mut Post) -> bool {
        self.cause.get().is_none() && self.proxy.serve(post, &self.windows)
    }

    /// Ends this rank's waits. Returns whether that is news.
    pub fn stop(&self, error: &Error) -> bool {
        self.cause.set(error.clone()).is_ok()
    }

    /// Ends the waits of all ranks.
    pub(super) fn abort(&self, post: &mut Post, error: &Error) {
        if self.stop(error) {
            post.tell_all(Frame::Abort { key: self.key }, error);
        }
    }

    pub fn handle(
        &mut self,
        post: &mut Post,
        from: usize,
        frame: Frame,
        body: &[u8],
    ) -> Result<()> {
        // Whoever sees this frame's effect sees that of the earlier ones.
        fence(SeqCst);
        match frame {
            Frame::Reply { .. } if !self.proxy.on_reply(from, body) => return Err(malformed(from)),
            Frame::Reply { .. } => {}
            Frame::Abort { .. } => {
                _ = post.read_outcome(from, body)?.map_err(|error| self.stop(&error))
            }
            _ if self.apply(post, from, frame, body).is_some() => {}
            _ => {
                let cause = format!(
                    "rank {from} has asked for what lies outside the symmetric data: {frame:?}"
                );
                self.abort(post, &Error::new(ErrorKind::Index, cause));
                if matches!(frame, Frame::Get { .. } | Frame::Update { wants_reply: 1.., .. }) {
                    post.send(from, Frame::Reply { key: self.key }, &[]);
                }
            }
        }
        Ok(())
    }

    /// `None` if the frame does not fit the windows, which are then untouched.
    fn apply(&self, post: &mut Post, from: usize, frame: Frame, mut body: &[u8]) -> Option<()> {
        let part = |window: u64, offset: u64, bytes: usize| {
            self.windows
                .get(window as usize)?
                .part(offset as usize, bytes)
                .filter(|_| bytes <= MAX_BODY)
        };
        let reply = Frame::Reply { key: self.key };
        match frame {
            Frame::Put { window, offset, .. } => part(window, offset, body.len())?.write(body),
            Frame::Get { window, offset, bytes, .. } => {
                let source = part(window, offset, bytes as usize)?;
                source.read(post.send_blank(from, reply, source.len()));
            }
            Frame::Update { window, offset, operation: code, wants_reply, .. } => {
                let mut word = || take_word(&mut body);
                let (bytes, operand, expected) = (word()? as usize, word()?, word()?);
                let old = Update { code, operand, expected }.apply(part(window, offset, bytes)?)?;
                if wants_reply != 0 {
                    post.send(from, reply, &old.to_ne_bytes());
                }
            }
            _ => post.send(from, reply, &[]),
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::command::Ring;
    use super::*;
    use crate::comm::Mailboxes;

    /// What the frame leaves of a window of two words between two others, and whether it was refused.
    fn outcome(frame: Frame, body: &[u8]) -> ([u64; 4], bool) {
        let (mut memory, mut slots) = ([7_u64; 4], vec![0_u64; Ring::BYTES / 8]);
        // SAFETY: both outlive the exchange, and nothing else uses them meanwhile.
        let (window, ring) = unsafe {
            (
                Span::contended(memory[1..].as_mut_ptr().cast(), 16, 8),
                Ring::new(slots.as_mut_ptr().cast()),
            )
        };
        let (cause, proxy) = (Arc::default(), Proxy::new(1, ring, None));
        let mut exchange =
            Exchange { key: 1, windows: vec![window], cause, proxy, takes_commands: false };
        let transport = Mailboxes::connected(2, None).next().unwrap();
        exchange.handle(&mut Post::new(0, 2, Box::new(transport)), 1, frame, body).unwrap();
        (memory, exchange.cause.get().is_some_and(|cause| cause.kind() == ErrorKind::Index))
    }

    #[test]
    fn a_receiver_checks_each_frame_against_its_bounds() {
        let put = |window, offset| Frame::Put { key: 1, window, offset };
        let get = |offset, bytes| Frame::Get { key: 1, window: 0, offset, bytes };
        let update = |offset, operation| Frame::Update {
            key: 1,
            window: 0,
            offset,
            operation,
            wants_reply: 1,
        };
        let add = |bytes: u64| [bytes, 1, 0].map(u64::to_le_bytes).concat();
        assert_eq!(outcome(put(0, 8), &[0; 8]), ([7, 7, 0, 7], false));
        assert_eq!(outcome(update(0, 3), &add(8)), ([7, 8, 7, 7], false));
        assert_eq!(outcome(get(0, 16), &[]), ([7; 4], false));
        for (frame, body) in [
            (put(0, 16), vec![0; 8]),
            (put(0, 8), vec![0; 16]),
            (put(0, 4), vec![0; 8]),
            (put(1, 0), vec![0; 8]),
            (put(0, u64::MAX - 7), vec![0; 8]),
            (get(8, 16), vec![]),
            (get(0, u64::MAX - 7), vec![]),
            (update(16, 3), add(8)),
            (update(0, 3), add(16)),
            (update(0, 3), vec![]),
            (update(0, 15), add(8)),
        ] {
            assert_eq!(outcome(frame, &body), ([7; 4], true), "{frame:?}");
        }
    }
}
