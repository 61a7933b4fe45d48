//! Ranks that are threads of one process.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use super::{Channel, Event, Transport};
use crate::comm::{Span, lock, mix};

const LONGEST_DELAY_NS: u64 = 100_000;

#[derive(Default)]
struct Mailbox {
    contents: Mutex<Contents>,
    bell: OnceLock<Thread>,
}

#[derive(Default)]
struct Contents {
    /// By when they are due, if they are delayed, and then in order.
    events: BTreeMap<(Option<Instant>, u64), Event>,
    count: u64,
    /// By tag.
    rooms: HashMap<usize, Span>,
}

pub(crate) struct Mailboxes {
    rank: usize,
    all: Arc<[Mailbox]>,
    /// If messages are delayed: the state of the dice, and when the last for each rank is due.
    delays: Option<(u64, HashMap<usize, Instant>)>,
    has_delayed_events: bool,
}

impl Mailboxes {
    /// One for each rank.
    pub fn connected(ranks: usize, shuffle: Option<u64>) -> impl Iterator<Item = Self> {
        let all: Arc<[_]> = (0..ranks).map(|_| Mailbox::default()).collect();
        (0..ranks).map(move |rank| Self {
            rank,
            all: Arc::clone(&all),
            delays: shuffle.map(|seed| (mix(seed, rank as u64), HashMap::new())),
            has_delayed_events: false,
        })
    }

    fn deliver(&mut self, to: usize, event: Event) {
        let due = self.delays.as_mut().map(|(dice, last)| {
            *dice = mix(*dice, 1);
            let due = Instant::now() + Duration::from_nanos(*dice % LONGEST_DELAY_NS);
            *last.entry(to).and_modify(|last| *last = due.max(*last)).or_insert(due)
        });
        let mut contents = lock(&self.all[to].contents);
        contents.count += 1;
        let key = (due, contents.count);
        contents.events.insert(key, event);
        drop(contents);
        self.all[to].bell.get().inspect(|thread| thread.unpark());
    }
}

impl Transport for Mailboxes {
    fn send(&mut self, to: usize, message: Vec<u8>) {
        self.deliver(to, Event::Message(self.rank, message));
    }

    fn receive_bulk(&mut self, (_, tag): Channel, span: Span) {
        lock(&self.all[self.rank].contents).rooms.insert(tag, span);
    }

    fn send_bulk(&mut self, (to, tag): Channel, _: usize, contents: Option<Span>, ticket: u64) {
        let room = lock(&self.all[to].contents).rooms.remove(&tag);
        contents.zip(room).into_iter().for_each(|(contents, room)| contents.copy_to(room));
        self.deliver(to, Event::Landed(tag));
        self.deliver(self.rank, Event::Sent(ticket));
    }

    fn poll(&mut self) -> Option<Event> {
        let events = &mut lock(&self.all[self.rank].contents).events;
        let first =
            events.first_entry().filter(|it| it.key().0.is_none_or(|due| due <= Instant::now()));
        let event = first.map(|entry| entry.remove());
        self.has_delayed_events = !events.is_empty();
        event
    }

    fn is_busy(&self) -> bool {
        self.has_delayed_events
    }

    fn wake_on_arrival(&mut self, thread: &Thread) -> bool {
        self.all[self.rank].bell.get_or_init(|| thread.clone());
        true
    }
}
