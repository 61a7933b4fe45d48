//! When and where tasks and copies ran.

mod gauge;
mod json;
mod summary;

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

pub(crate) use self::gauge::{Gauge, Meter};
use crate::graph::Name;
use crate::sync::Mutex;

/// More would make a file that viewers cannot open.
const MAX_SPANS: usize = 1 << 21;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Track {
    Worker(usize),
    /// A blocking task's thread, or a submitter that issues work to a GPU.
    Other,
    /// A GPU, and the number and name of one of its streams.
    Stream(usize, usize, &'static str),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    /// The flow's own work.
    #[default]
    Runtime,
    /// A task of the program's, with its position in the graph if that is recorded.
    Task(Option<Position>),
    /// A share of a task that is timed on another track.
    Share,
    /// Tasks of a plan that run in strips together. Each counts its share of the time.
    Group,
    Copy,
}

/// Packed, to leave room beside a `Role` in a task's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(Rust, packed(2))]
pub(crate) struct Position(pub u32);

#[derive(Clone, Debug)]
pub(crate) struct Activity {
    pub name: Name,
    pub role: Role,
}

#[derive(Clone, Debug)]
struct Span {
    track: Track,
    activity: Activity,
    start: Duration,
    length: Duration,
}

/// The host's memory, or that of a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Memory(pub Option<usize>);

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.map_or(Ok(()), |device| write!(f, "cuda{device}"))?;
        f.write_str(if self.0.is_none() { "host" } else { "" })
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Total {
    runs: u64,
    time: Duration,
    longest: Duration,
}

/// A record of when and where a flow's tasks and copies ran; see
/// [`Flow::timeline`](crate::Flow::timeline).
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    spans: Vec<Span>,
    omitted: u64,
    totals: BTreeMap<Name, Total>,
    /// For each way, the number of copies and their bytes.
    copies: BTreeMap<(Memory, Memory), (u64, u64)>,
    /// For each task of the graph.
    times: Vec<Option<Duration>>,
}

/// A timeline that is being written.
pub(crate) struct Journal {
    start: Instant,
    timeline: Mutex<Timeline>,
    /// The task of each worker, for those that help it.
    pub running: Box<[Mutex<Name>]>,
}

impl Journal {
    pub fn new(workers: usize) -> Self {
        let running = (0..workers).map(|_| Mutex::default()).collect();
        Self { start: Instant::now(), timeline: Mutex::default(), running }
    }

    pub fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn time<R>(&self, track: Track, activity: Activity, work: impl FnOnce() -> R) -> R {
        let (start, result) = (self.now(), work());
        self.add(track, activity, start, self.now() - start);
        result
    }

    pub fn add(&self, track: Track, activity: Activity, start: Duration, length: Duration) {
        self.count(&activity, length);
        let Timeline { spans, omitted, .. } = &mut *self.timeline.lock();
        if spans.len() < MAX_SPANS {
            spans.push(Span { track, activity, start, length });
        } else {
            *omitted += 1;
        }
    }

    /// Adds to the totals of a task, without a span.
    pub fn count(&self, activity: &Activity, length: Duration) {
        if let Role::Task(position) = activity.role {
            let Timeline { totals, times, .. } = &mut *self.timeline.lock();
            let total = totals.entry(activity.name.clone()).or_default();
            (total.runs, total.time) = (total.runs + 1, total.time + length);
            total.longest = total.longest.max(length);
            if let Some(position) = position.map(|Position(position)| position as usize) {
                times.resize(times.len().max(position + 1), None);
                *times[position].get_or_insert_default() += length;
            }
        }
    }

    pub fn count_copy(&self, from: Memory, to: Memory, bytes: usize) {
        let mut timeline = self.timeline.lock();
        let (copies, total) = timeline.copies.entry((from, to)).or_default();
        (*copies, *total) = (*copies + 1, *total + bytes as u64);
    }

    pub fn times(&self) -> Vec<Option<Duration>> {
        self.timeline.lock().times.clone()
    }

    pub fn timeline(&self) -> Timeline {
        self.timeline.lock().clone()
    }
}
