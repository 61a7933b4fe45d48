//! Messages as tasks. One starts the exchange. Another, which stands for it in the graph, is held
//! back until the endpoint has finished, so no worker ever waits for the network.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Round;
use crate::comm::{Done, Endpoint, Span, is_bulk, mix};
use crate::data::{Access, Datum, Mode};
use crate::error::{Error, ErrorKind, Result};
use crate::executor::{Preparation, Signal, Workers, prepare};
use crate::sync::Mutex;
use crate::task::{HostFn, Op, Origin, Peer};

/// What this rank does in an exchange, to the datum of its first access.
#[derive(Clone, Copy)]
enum Exchange {
    Send {
        to: usize,
    },
    Receive {
        from: usize,
    },
    /// Takes its turn on all ranks at once.
    Meet,
    /// The same, and poisons a token on all ranks if it is poisoned on any where it `is_valid`.
    PassToken {
        is_valid: bool,
    },
    /// Poisons each rank's band if any of them is wholly poisoned. The elements stay where they are.
    SharePoison,
}

/// # Safety
///
/// The datum is allocated or empty, and the graph keeps conflicting tasks away while this is used.
unsafe fn span_of(datum: &Datum) -> Span {
    // SAFETY: the caller's contract.
    unsafe {
        let start = if datum.bytes() == 0 { ptr::dangling_mut() } else { datum.start() };
        Span::exclusive(start, datum.bytes())
    }
}

fn root(error: Error) -> Error {
    error.root_cause().clone()
}

impl Exchange {
    /// # Safety
    ///
    /// It is the turn of a task with the accesses. Unless this is a small send, a second task with the
    /// same accesses follows, and is held back until `done` is called.
    unsafe fn start(
        self,
        endpoint: &Endpoint,
        key: u64,
        workers: &Workers<'_>,
        accesses: &[Access],
        done: Done,
    ) {
        let datum = accesses[0].datum;
        // SAFETY: the caller's contract.
        let prepared = || unsafe { prepare(&accesses[..1], workers) };
        // SAFETY: the caller's contract. A small parcel has been copied, or given up, when `send` returns.
        let span = |()| unsafe { span_of(datum) };
        match self {
            Self::Send { to } => {
                let contents = match prepared() {
                    Err(error)
                        if error.kind() == ErrorKind::Poisoned && datum.is_partly_poisoned() =>
                    {
                        endpoint.send_partial_poison(to, key, &error);
                        Ok(())
                    }
                    prepared => prepared.map_err(root),
                };
                endpoint.send(to, key, (datum.bytes(), contents.map(span)), done);
            }
            Self::Receive { from } => match prepared().map(span) {
                Ok(span) => endpoint.receive(from, key, span, done),
                Err(error) => {
                    // The sender would wait for ever.
                    endpoint.break_off(&error);
                    done(Err(error));
                }
            },
            Self::Meet | Self::PassToken { is_valid: false } => {
                endpoint.agree_then(key, Ok(()), done)
            }
            Self::PassToken { .. } => endpoint.agree_then(key, prepared().map_err(root), done),
            Self::SharePoison => {
                datum.replicas().inspect(|replicas| replicas.await_writer());
                let failure = datum.poison().filter(|_| datum.is_wholly_poisoned());
                endpoint.agree_then(key, failure.map_or(Ok(()), Err), done);
            }
        }
    }

    /// Leaves the `failure` of an exchange that has ended on the datum that it writes.
    fn finish(self, datum: &Datum, failure: Option<Error>) {
        match failure {
            _ if matches!(self, Self::Send { .. } | Self::Meet) => {}
            // Only partial poison travels as more than its root cause.
            Some(error) if error.kind() == ErrorKind::Poisoned => {
                datum.set_partial_poison(root(error))
            }
            failure => datum.set_poison(failure),
        }
    }
}

impl Round<'_> {
    /// Does this rank's part, if any, in sending `datum`. The sender has it in that `mode`.
    pub(super) fn transmit(
        &self,
        key: u64,
        [from, to]: [usize; 2],
        datum: &Datum,
        mode: Mode,
    ) -> Result<()> {
        match self.ranks.own {
            own if own == from => self.send(key, to, Access { datum, mode }),
            own if own == to => self.receive(key, from, datum),
            _ => Ok(()),
        }
    }

    pub(super) fn send(&self, key: u64, to: usize, access: Access) -> Result<()> {
        self.ranks.traffic.lock().sent.add(access.datum.bytes());
        self.exchange(key, Exchange::Send { to }, &[access])
    }

    pub(super) fn receive(&self, key: u64, from: usize, datum: &Datum) -> Result<()> {
        self.ranks.traffic.lock().received.add(datum.bytes());
        self.exchange(key, Exchange::Receive { from }, &[Access { datum, mode: Mode::Overwrite }])
    }

    /// Takes the turn of a task with those accesses on all ranks at once.
    pub(super) fn meet(&mut self, accesses: &[Access]) -> Result<()> {
        let mut accesses = accesses.to_vec();
        accesses
            .iter_mut()
            .filter(|it| it.mode == Mode::Commute)
            .for_each(|it| it.mode = Mode::ReadWrite);
        let key = self.next_exchange();
        self.exchange(key, Exchange::Meet, &accesses)
    }

    pub(super) fn pass_token_to_all(&mut self, token: &Datum, is_valid: bool) -> Result<()> {
        let key = self.next_exchange();
        self.exchange(
            key,
            Exchange::PassToken { is_valid },
            &[Access { datum: token, mode: Mode::ReadWrite }],
        )
    }

    pub(super) fn share_poison(&mut self, band: &Datum) -> Result<()> {
        let key = self.next_exchange();
        self.exchange(key, Exchange::SharePoison, &[Access { datum: band, mode: Mode::Write }])
    }

    fn exchange(&self, key: u64, exchange: Exchange, accesses: &[Access]) -> Result<()> {
        let (name, peer) = match exchange {
            Exchange::Send { to } => ("send", Peer::To(to)),
            Exchange::Receive { from } => ("receive", Peer::From(from)),
            _ => ("meet", Peer::All),
        };
        let task = |origin, op, body| {
            let mut task = self.local_task(name, origin, op).priority(i32::MAX).with_body(body);
            task.options.preparation = Preparation::ByBody;
            task
        };
        // The memory of a small send is free once it has started, so that needs no end.
        let has_end =
            !matches!(exchange, Exchange::Send { .. }) || is_bulk(accesses[0].datum.bytes());
        let (signal, failure) = (Signal::new(&self.runtime.pool), Arc::new(Mutex::new(None)));
        let end = has_end.then(|| (Arc::clone(&signal), Arc::clone(&failure)));
        let (round_key, endpoint) = (self.key_of_run(), self.ranks.endpoint.clone());
        let start = HostFn::new(move |workers, accesses| {
            let end = end.clone();
            let done = Box::new(move |outcome: Result<()>| {
                if let Some((signal, failure)) = end {
                    *failure.lock() = outcome.err();
                    // SAFETY: the endpoint calls this once, and the end has an edge for the signal.
                    unsafe { signal.raise() };
                }
            });
            let endpoint = endpoint.as_ref().expect("a dry run runs nothing");
            // SAFETY: it is the task's turn, and the end below has the same accesses.
            unsafe {
                exchange.start(endpoint, mix(round_key.load(Relaxed), key), workers, accesses, done)
            };
            Ok(())
        });
        self.submit(task(Origin::Rank, Op::Message(peer), start), accesses)?;
        let finish = HostFn::new(move |_, accesses| {
            let failure = failure.lock().take();
            exchange.finish(accesses[0].datum, failure);
            Ok(())
        });
        if has_end {
            self.submit(task(Origin::Runtime, Op::MessageEnd(signal), finish), accesses)
        } else {
            Ok(())
        }
    }
}
