//! Delaying and reordering commands as far as the rules allow, so that a missing fence shows.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::command::{Kind, SLOTS};
use super::proxy::Job;
use crate::comm::mix;

/// Half of the commands are delayed, by up to this.
const LONGEST_DELAY_NS: u64 = 500_000;

pub(super) struct Shuffle {
    dice: u64,
    /// By when they are due, and then by ticket.
    held: BTreeMap<(Instant, u64), Job>,
    /// When the last command for each rank is due.
    latest: HashMap<usize, Instant>,
    /// `latest` as it was at the last fence.
    fences: HashMap<usize, Instant>,
}

impl Shuffle {
    pub fn new(dice: u64) -> Self {
        Self { dice, held: BTreeMap::new(), latest: HashMap::new(), fences: HashMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.held.len() < SLOTS
    }

    pub fn hold(&mut self, job: Job) {
        self.dice = mix(self.dice, 1);
        let delay = (self.dice % (2 * LONGEST_DELAY_NS)).saturating_sub(LONGEST_DELAY_NS);
        let (mut due, rank) = (Instant::now() + Duration::from_nanos(delay), job.command.rank);
        match job.command.kind {
            Kind::Fence => return self.fences.clone_from(&self.latest),
            Kind::Quiet => due = self.latest.values().fold(due, |due, &latest| due.max(latest)),
            // A fence orders only updates.
            Kind::Get | Kind::GetSlice => {}
            Kind::Put | Kind::PutSlice | Kind::Update => {
                due = self.fences.get(&rank).map_or(due, |&fence| due.max(fence));
            }
        }
        self.latest.entry(rank).and_modify(|latest| *latest = due.max(*latest)).or_insert(due);
        self.held.insert((due, job.ticket), job);
    }

    pub fn release(&mut self) -> Option<Job> {
        self.held.first_entry().filter(|it| it.key().0 <= Instant::now()).map(|it| it.remove())
    }
}
