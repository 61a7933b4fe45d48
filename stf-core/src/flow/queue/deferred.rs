//! The deferred tasks that a queue's next wait has to cover. Each writes a token of its own.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use crate::data::{Datum, Logical, Owner, Token};
use crate::sync::Mutex;

/// The tokens of the deferred tasks that one queue has started, and that no wait has seen end.
#[derive(Default)]
pub(super) struct Deferred(Mutex<State>);

#[derive(Default)]
struct State {
    /// By serial number, since a plan starts the same one again. Each has the count of starts when
    /// it was last started.
    tokens: BTreeMap<u64, (Token, Starts)>,
    starts: Starts,
    /// The number of tokens that `prune` has last kept.
    kept: usize,
}

/// How many deferred tasks a queue has started.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) struct Starts(u64);

impl Deferred {
    pub fn add(&self, token: Token) {
        let mut state = self.0.lock();
        state.starts.0 += 1;
        let entry = (token, state.starts);
        state.tokens.insert(entry.0.owner().datum().id.serial, entry);
    }

    /// Oldest first, and what to give to `forget` once they have ended.
    pub fn list(&self) -> (Vec<Token>, Starts) {
        let state = self.0.lock();
        (state.tokens.values().map(|(token, _)| token.clone()).collect(), state.starts)
    }

    pub fn all(&self, test: impl Fn(&Token) -> bool) -> bool {
        self.0.lock().tokens.values().all(|(token, _)| test(token))
    }

    pub fn forget(&self, ended: Starts) {
        let mut state = self.0.lock();
        state.tokens.retain(|_, (_, started)| *started > ended);
        state.kept = state.kept.min(state.tokens.len());
    }

    /// Looks at the tokens only when their number has doubled, which keeps the cost for each constant.
    pub fn prune(&self, is_over: impl Fn(&Token) -> bool) {
        let mut state = self.0.lock();
        if state.tokens.len() > 2 * state.kept + 4 {
            state.tokens.retain(|_, (token, _)| !is_over(token));
            state.kept = state.tokens.len();
        }
    }
}

/// The deferred tasks in a flow's plans. Each run hands them to their queues again.
#[derive(Default)]
pub(in crate::flow) struct RecordedDefers {
    /// Lets a run skip the lock in a flow that has none.
    has_any: AtomicBool,
    /// By the serial number of the token.
    all: Mutex<HashMap<u64, RecordedDefer>>,
}

struct RecordedDefer {
    /// Only the plans keep it alive.
    token: Weak<Owner>,
    queue: Weak<Deferred>,
}

impl RecordedDefers {
    pub(super) fn add(&self, token: &Token, queue: &Arc<Deferred>) {
        self.has_any.store(true, Relaxed);
        let mut all = self.all.lock();
        if all.len() == all.capacity() {
            all.retain(|_, it| it.token.strong_count() > 0 && it.queue.strong_count() > 0);
            let kept = all.len();
            all.reserve(kept);
        }
        let (token, queue) = (token.owner(), Arc::downgrade(queue));
        all.insert(token.datum().id.serial, RecordedDefer { token: Arc::downgrade(token), queue });
    }

    /// For a plan on `data` that has just been submitted.
    pub(super) fn start(&self, data: &[Arc<Datum>]) {
        if !self.has_any.load(Relaxed) {
            return;
        }
        for datum in data.iter().filter(|datum| datum.is_token()) {
            let queue = self.all.lock().get(&datum.id.serial).and_then(|it| it.queue.upgrade());
            queue.inspect(|queue| queue.add(Token(datum.owner())));
        }
    }
}
