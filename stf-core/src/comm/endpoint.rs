//! One rank's end of all messages. Whoever waits for one serves the endpoint at first, and the
//! progress thread does so when nobody waits or the waiters have gone to sleep.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::agreements::{Agreements, FAREWELL, GREETING};
use super::audit::{Audit, Entry};
use super::frame::Frame;
use super::one_sided::Exchange;
use super::parcels::Parcels;
use super::post::{Post, malformed};
use super::progress::Backoff;
use super::transport::{Event, Transport};
use super::{Commons, Done, Span, lock};
use crate::error::{Error, ErrorKind, Result};

/// Hashes wait this long for others, so that the audit adds few messages.
const AUDIT_INTERVAL: Duration = Duration::from_millis(1);

/// A rank that misses this many heartbeats in a row counts as dead.
const BEATS: u32 = 16;

/// A turn ends after this many, so that what they have caused is sent.
const EVENTS_PER_TURN: usize = 64;

/// What all ranks are set up with.
#[derive(Clone, Default)]
pub(crate) struct Terms {
    pub ranks: usize,
    /// How long a kernel waits for a signal, and a rank for a heartbeat.
    pub patience: Duration,
    /// The seed by which one-sided operations are delayed and reordered.
    pub shuffle: Option<u64>,
    /// If the ranks are threads of one process.
    pub commons: Option<Arc<Commons>>,
}

pub(crate) struct Endpoint {
    pub rank: usize,
    pub terms: Terms,
    core: Mutex<Core>,
    /// Taken after `core`, if both are.
    audit: Mutex<Audit>,
    broken: OnceLock<Error>,
    /// Whether a waiter has served since the progress thread last looked.
    pub(super) is_helped: AtomicBool,
    /// The same for sending something that may soon be answered.
    pub(super) has_sent: AtomicBool,
    progress_thread: OnceLock<Thread>,
    /// Whether the transport wakes the progress thread, so that nobody has to poll it.
    announces_arrivals: AtomicBool,
    pub(super) epochs: AtomicU64,
    /// The most ranks that use one of this rank's GPUs.
    pub(super) ranks_per_gpu: AtomicUsize,
}

/// What an endpoint needs of its progress thread.
pub(super) enum Need {
    /// It has just been active.
    Serving,
    /// Something can happen that would not wake the thread.
    Polling,
    Nothing,
}

pub(super) struct Core {
    pub post: Post,
    parcels: Parcels,
    agreements: Agreements,
    pub exchange: Option<Exchange>,
    /// The bodies of `Setup` frames, by sender.
    setups: HashMap<usize, Vec<u8>>,
    /// The threads that sleep in `serve_until`.
    sleepers: Vec<Thread>,
    next_audit: Instant,
    last_beat: Instant,
    /// Counted in this rank's own beats, so that a job which is suspended as a whole survives.
    missed_beats: u32,
}

impl Core {
    /// Comes after any change that a sleeper may be waiting for.
    pub fn wake_sleepers(&mut self) {
        self.sleepers.drain(..).for_each(|thread| thread.unpark());
    }
}

impl Endpoint {
    pub fn new(rank: usize, terms: Terms, transport: Box<dyn Transport>) -> Arc<Self> {
        let core = Core {
            post: Post::new(rank, terms.ranks, transport),
            parcels: Parcels::default(),
            agreements: Agreements::default(),
            exchange: None,
            setups: HashMap::new(),
            sleepers: Vec::new(),
            next_audit: Instant::now(),
            last_beat: Instant::now(),
            missed_beats: 0,
        };
        Arc::new(Self {
            rank,
            terms,
            core: Mutex::new(core),
            audit: Mutex::default(),
            broken: OnceLock::new(),
            is_helped: AtomicBool::new(false),
            has_sent: AtomicBool::new(false),
            progress_thread: OnceLock::new(),
            announces_arrivals: AtomicBool::new(false),
            epochs: AtomicU64::new(0),
            ranks_per_gpu: AtomicUsize::new(1),
        })
    }

    pub(super) fn set_progress_thread(&self, thread: &Thread) {
        self.progress_thread.get_or_init(|| thread.clone());
        let announces = self.with_core(|core| core.post.transport.wake_on_arrival(thread));
        self.announces_arrivals.store(announces, Relaxed);
    }

    /// Why the ranks cannot go on together, if they cannot.
    pub fn broken(&self) -> Option<&Error> {
        self.broken.get()
    }

    /// Adds to the audit, and returns the hash of the program so far. `before_waiting` is called if
    /// this rank is too far ahead, and what it returns is kept while the rank waits.
    pub fn note<G>(
        &self,
        details: u64,
        entry: Entry,
        before_waiting: impl FnOnce() -> G,
    ) -> Result<u64> {
        if let Some(error) = self.broken() {
            return Err(error.clone());
        }
        let mut audit = lock(&self.audit);
        let was_due = audit.is_due();
        let (hash, is_far_ahead) = (audit.note(details, entry), audit.is_far_ahead());
        drop(audit);
        if !was_due {
            self.wake_progress_thread();
        }
        if is_far_ahead {
            let _waiting = before_waiting();
            self.serve_until(|| self.broken().is_some() || !lock(&self.audit).is_far_ahead());
        }
        Ok(hash)
    }

    /// `done` is called when the memory is no longer used.
    pub fn send(&self, to: usize, key: u64, contents: (usize, Result<Span>), done: Done) {
        self.with_core(|core| core.parcels.send(&mut core.post, (to, key), contents, done));
        self.ring();
    }

    /// Comes before `send`, and makes the receiver end with `error` once it has the contents.
    pub fn send_partial_poison(&self, to: usize, key: u64, error: &Error) {
        self.with_core(|core| {
            core.post.send_outcome(to, Frame::PartlyPoisoned { key }, Some(error))
        });
    }

    pub fn receive(&self, from: usize, key: u64, span: Span, done: Done) {
        self.with_core(|core| core.parcels.receive(&mut core.post, (from, key), span, done));
        self.ring();
    }

    /// A rank sends another at most one of these.
    pub(super) fn send_setup(&self, to: usize, body: &[u8]) {
        self.with_core(|core| core.post.send(to, Frame::Setup {}, body));
        self.ring();
    }

    /// Waits for that rank's `send_setup`, unless the ranks break off.
    pub(super) fn receive_setup(&self, from: usize) -> Result<Vec<u8>> {
        self.serve_until(|| self.broken().is_some() || lock(&self.core).setups.contains_key(&from));
        self.stop_helping();
        let body = lock(&self.core).setups.remove(&from);
        body.ok_or_else(|| self.broken().expect("nothing else ends the wait").clone())
    }

    /// `done` gets a failure if any rank has brought one, and then the same on all.
    pub fn agree_then(&self, key: u64, own: Result<()>, done: Done) {
        self.with_core(|core| core.agreements.join(&mut core.post, key, own, done));
        self.ring();
    }

    pub fn agree(&self, key: u64, own: Result<()>) -> Result<()> {
        let (outcome, waiter) = (Arc::new(OnceLock::new()), thread::current());
        let slot = Arc::clone(&outcome);
        let done = move |outcome| {
            slot.get_or_init(|| outcome);
            waiter.unpark();
        };
        self.with_core(|core| core.agreements.join(&mut core.post, key, own, Box::new(done)));
        self.serve_until(|| outcome.get().is_some());
        self.stop_helping();
        outcome.wait().clone()
    }

    /// Whether `is_so` on some rank, or the ranks have broken off. All ranks call it once.
    pub fn is_so_on_any_rank(&self, is_so: bool) -> bool {
        let own = if is_so { Err(Error::new(ErrorKind::Cluster, "it is so")) } else { Ok(()) };
        self.agree(GREETING, own).is_err()
    }

    /// The tasks whose failure on another rank the program has been told of.
    pub fn take_seen_tasks(&self) -> HashSet<NonZeroU64> {
        lock(&self.core).post.errors.take_seen_tasks()
    }

    /// Waits until the next rank has found the same program, or some rank another.
    pub fn finish_audit(&self) {
        self.serve_until(|| self.broken().is_some() || lock(&self.audit).is_confirmed());
    }

    /// Waits until all ranks have come here, and returns why they broke off, if they did.
    pub fn bid_farewell(&self) -> Result<()> {
        self.agree(FAREWELL, self.broken().cloned().map_or(Ok(()), Err))
    }

    /// After the farewell, once nothing serves it.
    pub fn close(&self) {
        self.broken.get_or_init(|| Error::new(ErrorKind::Usage, "the cluster's run has ended"));
        lock(&self.core).post.transport.close(self.terms.patience);
    }

    /// Fails all that any rank waits for, now or later.
    pub fn break_off(&self, error: &Error) {
        self.with_core(|core| self.break_off_all(core, error));
    }

    fn break_off_all(&self, core: &mut Core, error: &Error) {
        if self.broken().is_none() {
            core.post.tell_all(Frame::Break {}, error);
            self.break_off_own(core, error);
        }
    }

    fn break_off_own(&self, core: &mut Core, error: &Error) {
        if self.broken.set(error.clone()).is_ok() {
            core.exchange.iter().for_each(|exchange| _ = exchange.stop(error));
            core.parcels.break_off(&mut core.post, error);
            core.agreements.break_off(error);
            core.wake_sleepers();
        }
    }

    pub(super) fn with_core<R>(&self, work: impl FnOnce(&mut Core) -> R) -> R {
        let mut core = lock(&self.core);
        let result = work(&mut core);
        core.post.flush();
        result
    }

    /// Tells the progress thread that an answer may come soon.
    fn ring(&self) {
        self.has_sent.store(true, Relaxed);
        if !self.is_helped.load(Relaxed) {
            self.wake_progress_thread();
        }
    }

    pub(super) fn wake_progress_thread(&self) {
        self.progress_thread.get().inspect(|thread| thread.unpark());
    }

    /// Hands the endpoint back to the progress thread at once.
    pub fn stop_helping(&self) {
        self.is_helped.store(false, Relaxed);
        self.ring();
    }

    /// Waits for something that only serving the endpoint brings about, and that `is_over` merely
    /// looks at. A long wait sleeps, if the transport allows.
    pub fn serve_until(&self, is_over: impl FnMut() -> bool) {
        self.wait(self.announces_arrivals.load(Relaxed), is_over);
    }

    /// Serves the endpoint while waiting for something that wakes nobody, such as a GPU's progress.
    pub fn poll_until(&self, is_over: impl FnMut() -> bool) {
        self.wait(false, is_over);
    }

    fn wait(&self, may_sleep: bool, mut is_over: impl FnMut() -> bool) {
        let mut backoff = Backoff::start();
        while !is_over() {
            let was_active = self.help();
            if is_over() {
                return;
            }
            match backoff.yield_or_nap(was_active) {
                None => {}
                Some(_) if may_sleep => return self.sleep_until(is_over),
                Some(nap) => thread::park_timeout(nap),
            }
        }
    }

    /// The thread joins the sleepers before each look, so it is woken by any change that it misses.
    fn sleep_until(&self, mut is_over: impl FnMut() -> bool) {
        let own = thread::current();
        self.is_helped.store(false, Relaxed);
        self.wake_progress_thread();
        loop {
            self.with_core(|core| {
                if core.sleepers.iter().all(|sleeper| sleeper.id() != own.id()) {
                    core.sleepers.push(own.clone());
                }
            });
            if is_over() {
                return;
            }
            thread::park();
        }
    }

    /// `serve`, for another thread than the progress thread.
    pub fn help(&self) -> bool {
        self.is_helped.store(true, Relaxed);
        self.serve()
    }

    /// Does what can be done now, unless another thread is at it. Returns whether more may follow.
    pub(super) fn serve(&self) -> bool {
        self.core.try_lock().is_ok_and(|mut core| self.take_turn(&mut core))
    }

    /// `serve`, for the progress thread when it is about to sleep. This waits for the lock, because the
    /// thread that has it may leave events behind.
    pub(super) fn serve_before_rest(&self) -> Need {
        if !self.announces_arrivals.load(Relaxed) {
            return Need::Polling;
        }
        let core = &mut *lock(&self.core);
        if self.take_turn(core) {
            return Need::Serving;
        }
        let needs_polling = core.exchange.as_ref().is_some_and(|exchange| exchange.takes_commands)
            || lock(&self.audit).is_due();
        if needs_polling { Need::Polling } else { Need::Nothing }
    }

    fn take_turn(&self, core: &mut Core) -> bool {
        let mut is_active = core.exchange.as_mut().is_some_and(|it| it.serve(&mut core.post));
        core.post.flush();
        for _ in 0..EVENTS_PER_TURN {
            let Some(event) = core.post.transport.poll() else { break };
            is_active |= !matches!(event, Event::Message(..));
            match event {
                Event::Message(from, message) => match self.read(core, from, &message) {
                    Ok(matters) => is_active |= matters,
                    Err(error) => self.break_off_all(core, &error),
                },
                Event::Sent(ticket) => core.parcels.on_sent(ticket),
                Event::Landed(tag) => core.parcels.on_landed(tag),
            }
            core.post.flush();
        }
        if self.terms.ranks > 1 {
            self.keep_watch(core);
        }
        if is_active {
            core.wake_sleepers();
        }
        is_active || core.parcels.is_busy() || core.post.transport.is_busy()
    }

    fn keep_watch(&self, core: &mut Core) {
        let now = Instant::now();
        if now < core.next_audit {
            return;
        }
        core.next_audit = now + AUDIT_INTERVAL;
        // Threads die together.
        let beats =
            self.terms.commons.is_none() && now - core.last_beat >= self.terms.patience / BEATS;
        if beats {
            (core.last_beat, core.missed_beats) = (now, core.missed_beats + 1);
        }
        if core.missed_beats > BEATS {
            let Terms { ranks, patience, .. } = self.terms;
            let silent = (self.rank + ranks - 1) % ranks;
            eprintln!("stf: rank {silent} has been silent for {patience:?}, so the job is ended");
            core.post.abandon();
        }
        let has_advanced = lock(&self.audit).tend(&mut core.post, beats);
        core.post.flush();
        if has_advanced {
            core.wake_sleepers();
        }
    }

    /// Returns whether it held more than the audit's frames.
    fn read(&self, core: &mut Core, from: usize, mut message: &[u8]) -> Result<bool> {
        let mut matters = false;
        while !message.is_empty() {
            let (frame, body) = Frame::read(&mut message).ok_or_else(|| malformed(from))?;
            matters |= !matches!(frame, Frame::Hashes {} | Frame::Confirmed { .. });
            self.handle(core, from, frame, body)?;
        }
        Ok(matters)
    }

    fn handle(&self, core: &mut Core, from: usize, frame: Frame, body: &[u8]) -> Result<()> {
        let Core { post, parcels, agreements, exchange, setups, missed_beats, .. } = core;
        match frame {
            Frame::Setup {} => _ = setups.insert(from, body.to_vec()),
            Frame::Parcel { key } => parcels.on_contents((from, key), Ok(body)),
            Frame::Ready { key, tag, bytes } => {
                parcels.on_ready(post, (from, key), tag as usize, bytes as usize)
            }
            Frame::PartlyPoisoned { key } => {
                parcels.on_partial_poison((from, key), post.read_outcome(from, body)?);
            }
            Frame::Shipped { key } => {
                parcels.on_contents((from, key), post.read_outcome(from, body)?.map(|()| &[][..]));
            }
            Frame::Arrived { key } => {
                let outcome = post.read_outcome(from, body)?;
                agreements.on_arrived(post, (from, key), outcome);
            }
            Frame::Released { key } => {
                let outcome = post.read_outcome(from, body)?;
                agreements.on_released(post, key, outcome);
            }
            Frame::Hashes {} => {
                *missed_beats = 0;
                lock(&self.audit).on_hashes(body);
            }
            Frame::Confirmed { entries } => lock(&self.audit).on_confirmed(entries as usize),
            Frame::Mismatch { position } => {
                return Err(lock(&self.audit).describe_mismatch(
                    (self.rank, from),
                    position as usize,
                    body,
                ));
            }
            Frame::Break {} => {
                let error = post.read_outcome(from, body)?.err().ok_or_else(|| malformed(from))?;
                self.break_off_own(core, &error);
            }
            Frame::Abandon {} => post.abandon(),
            Frame::Put { key, .. }
            | Frame::Get { key, .. }
            | Frame::Update { key, .. }
            | Frame::Flush { key }
            | Frame::Reply { key }
            | Frame::Abort { key } => match exchange.as_mut().filter(|it| it.key == key) {
                Some(exchange) => exchange.handle(post, from, frame, body)?,
                // The epoch has ended since. Any other frame is complete before that.
                None if matches!(frame, Frame::Abort { .. }) => {}
                None => return Err(malformed(from)),
            },
        }
        Ok(())
    }
}
