//! Messages as tasks. One starts the exchange. Another, which stands for it in the graph, is held
//! back until the endpoint has finished, so no worker ever waits for the network.

use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::{Arc, OnceLock};

use super::Round;
use crate::comm::{Done, Endpoint, Span, is_bulk};
use crate::data::{Access, DatumRef, Mode};
use crate::error::{Error, ErrorKind, Result, TaskLabel};
use crate::executor::{Options, Preparation, SharedNode, Team, prepare};
use crate::flow::runtime::{Purpose, Submission};
use crate::graph::Action;

/// The exchange may end before the task that waits for it has been submitted.
#[derive(Default)]
struct Latch {
    node: OnceLock<SharedNode>,
    outcome: OnceLock<Result<()>>,
    has_one: AtomicBool,
}

impl Latch {
    /// Comes once after each of the two has been set.
    fn arrive(&self) {
        if self.has_one.swap(true, AcqRel) {
            let node = self.node.get().expect("both have been set");
            // SAFETY: it was submitted as held, and only the second arrival comes here.
            unsafe { node.pool.let_go(node) };
        }
    }
}

/// What follows an exchange.
enum End {
    /// The memory is free once it has started.
    AtOnce,
    Held,
    /// And a failure goes into that datum.
    Poisoning(DatumRef),
}

/// # Safety
///
/// The datum is allocated or empty, and the graph keeps conflicting tasks away while this is used.
unsafe fn span_of(datum: DatumRef) -> Span {
    // SAFETY: the caller's contract.
    unsafe {
        let start = if datum.bytes() == 0 { ptr::dangling_mut() } else { datum.start() };
        Span::exclusive(start, datum.bytes())
    }
}

fn root(error: Error) -> Error {
    error.root_cause().clone()
}

impl Round<'_> {
    /// Does this rank's part, if any, in sending `datum`. The sender has it in that `mode`.
    pub(super) fn transmit(
        &self,
        key: u64,
        [from, to]: [usize; 2],
        datum: DatumRef,
        mode: Mode,
    ) -> Result<()> {
        match self.ranks.own {
            own if own == from => self.send(key, to, Access { datum, mode }),
            own if own == to => self.receive(key, from, datum),
            _ => Ok(()),
        }
    }

    pub(super) fn send(&self, key: u64, to: usize, access: Access) -> Result<()> {
        let bytes = access.datum.bytes();
        self.ranks.traffic.lock().sent.add(bytes);
        let end = if is_bulk(bytes) { End::Held } else { End::AtOnce };
        let route = || format!("to rank {to}");
        self.exchange(("send", &route), &[access], end, move |endpoint, team, done| {
            // SAFETY: it is the turn of a task that reads it. So does the end of a bulk send, and a small
            // parcel has been copied, or given up, when `send` returns.
            let contents = match unsafe { prepare(&[access], team) } {
                Err(error)
                    if error.kind() == ErrorKind::Poisoned && access.datum.is_partly_poisoned() =>
                {
                    endpoint.send_partial_poison(to, key, &error);
                    Ok(())
                }
                prepared => prepared.map_err(root),
            };
            // SAFETY: as above.
            let contents = contents.map(|()| unsafe { span_of(access.datum) });
            endpoint.send(to, key, (bytes, contents), done);
        })
    }

    pub(super) fn receive(&self, key: u64, from: usize, datum: DatumRef) -> Result<()> {
        self.ranks.traffic.lock().received.add(datum.bytes());
        let (accesses, route) =
            ([Access { datum, mode: Mode::Overwrite }], || format!("from rank {from}"));
        self.exchange(
            ("receive", &route),
            &accesses,
            End::Poisoning(datum),
            move |endpoint, team, done| {
                // SAFETY: it is the turn of a task that writes it, as its end does too.
                match unsafe { prepare(&accesses, team).map(|()| span_of(datum)) } {
                    Ok(span) => endpoint.receive(from, key, span, done),
                    Err(error) => {
                        // The sender would wait for ever.
                        endpoint.break_off(&error);
                        done(Err(error));
                    }
                }
            },
        )
    }

    /// Takes the turn of a task with those accesses on all ranks at once. A `token` among them is
    /// then poisoned on all if it is on any where it is current.
    pub(super) fn meet(
        &mut self,
        accesses: &[Access],
        token: Option<(DatumRef, bool)>,
    ) -> Result<()> {
        let key = self.next_key();
        let in_order = |&Access { datum, mode }| Access {
            datum,
            mode: if mode == Mode::Commute { Mode::ReadWrite } else { mode },
        };
        let accesses = Vec::from_iter(accesses.iter().map(in_order));
        let end = token.map_or(End::Held, |(token, _)| End::Poisoning(token));
        self.exchange(
            ("meet", &|| "among all ranks".to_owned()),
            &accesses,
            end,
            move |endpoint, team, done| {
                let own =
                    token.filter(|(_, is_current)| *is_current).map_or(Ok(()), |(datum, _)| {
                        // SAFETY: it is the turn of a task with that access.
                        unsafe { prepare(&[Access { datum, mode: Mode::ReadWrite }], team) }
                            .map_err(root)
                    });
                endpoint.agree_then(key, own, done);
            },
        )
    }

    /// Poisons each rank's `band` if any of them is wholly poisoned. The elements stay where they are.
    pub(super) fn share_poison(&mut self, band: DatumRef) -> Result<()> {
        let (key, route) = (self.next_key(), || "among all ranks".to_owned());
        let accesses = [Access { datum: band, mode: Mode::Write }];
        self.exchange(
            ("meet", &route),
            &accesses,
            End::Poisoning(band),
            move |endpoint, _, done| {
                band.replicas().inspect(|replicas| replicas.await_writer());
                let failure = band.poison().filter(|_| band.is_wholly_poisoned());
                endpoint.agree_then(key, failure.map_or(Ok(()), Err), done);
            },
        )
    }

    fn exchange(
        &self,
        (name, route): (&'static str, &dyn Fn() -> String),
        accesses: &[Access],
        end: End,
        start: impl FnOnce(&Endpoint, &Team<'_>, Done) + Send + 'static,
    ) -> Result<()> {
        let (false, Some(endpoint)) = (self.rehearses(accesses), self.ranks.endpoint.clone())
        else {
            return Ok(());
        };
        let (label, runtime) = (TaskLabel { name: name.into(), ..*self.label }, self.runtime);
        let action =
            Action::Message { route: runtime.with_recorder(|_| route()).unwrap_or_default() };
        let prefetches = runtime.engine.is_some() && name == "send";
        let options = Options {
            priority: i32::MAX,
            preparation: Preparation::ByBody,
            prefetches,
            ..Options::default()
        };
        let latch = Arc::new(Latch::default());
        let ended = Arc::clone(&latch);
        let done = Box::new(move |outcome| {
            ended.outcome.get_or_init(|| outcome);
            ended.arrive();
        });
        let submission = Submission::new(label.clone(), accesses, options, Purpose::Chore(&action));
        runtime.submit(submission, move |team| {
            start(&endpoint, team, done);
            Ok(())
        })?;
        if matches!(end, End::AtOnce) {
            return Ok(());
        }
        let (options, ended) = (Options { prefetches: false, ..options }, Arc::clone(&latch));
        let held = runtime.submit_held(
            Submission::new(label, accesses, options, Purpose::Housekeeping),
            move |_| {
                if let End::Poisoning(datum) = end {
                    // Only partial poison travels as more than its root cause.
                    match ended.outcome.get().and_then(|it| it.clone().err()) {
                        Some(error) if error.kind() == ErrorKind::Poisoned => {
                            datum.set_partial_poison(root(error))
                        }
                        failure => datum.set_poison(failure),
                    }
                }
                Ok(())
            },
        )?;
        latch.node.get_or_init(|| held.node().expect("it has been submitted").clone());
        latch.arrive();
        Ok(())
    }
}
