//! What one rank of a cluster has to do.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Count {
    messages: usize,
    bytes: usize,
}

impl Count {
    pub fn add(&mut self, bytes: usize) {
        (self.messages, self.bytes) = (self.messages + 1, self.bytes.saturating_add(bytes));
    }
}

/// Counts of the tasks that one rank runs, and of the messages that it sends and receives; see
/// [`Flow::traffic`](crate::Flow::traffic).
///
/// It counts the data and tokens that move for tasks, at submission. It leaves out what kernels put
/// and get, and the small messages by which the ranks agree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub(super) tasks: usize,
    pub(super) sent: Count,
    pub(super) received: Count,
}

impl Traffic {
    /// The tasks that run on this rank, with those that cut out and merge regions.
    pub fn tasks(&self) -> usize {
        self.tasks
    }

    /// How many messages the rank sends.
    pub fn messages_sent(&self) -> usize {
        self.sent.messages
    }

    /// The bytes of data in the messages that the rank sends.
    pub fn bytes_sent(&self) -> usize {
        self.sent.bytes
    }

    /// How many messages the rank receives.
    pub fn messages_received(&self) -> usize {
        self.received.messages
    }

    /// The bytes of data in the messages that the rank receives.
    pub fn bytes_received(&self) -> usize {
        self.received.bytes
    }

    /// Adds what has been counted from the `earlier` reading to the `later` one.
    pub(super) fn add_change(&mut self, earlier: Self, later: Self) {
        self.tasks += later.tasks - earlier.tasks;
        for (own, earlier, later) in [
            (&mut self.sent, earlier.sent, later.sent),
            (&mut self.received, earlier.received, later.received),
        ] {
            own.messages += later.messages - earlier.messages;
            own.bytes = own.bytes.saturating_add(later.bytes - earlier.bytes);
        }
    }
}

/// One rank's share of a program in a dry run; see
/// [`Machine::dry_run_rank`](crate::Machine::dry_run_rank).
#[derive(Clone, Copy, Debug)]
pub struct RankShare {
    pub(crate) traffic: Traffic,
    pub(crate) peak_memory: usize,
    pub(crate) submission: Duration,
}

impl RankShare {
    /// The rank's tasks and messages.
    pub fn traffic(&self) -> Traffic {
        self.traffic
    }

    /// The most bytes of data that the rank holds at once, if its tasks ran in program order.
    pub fn peak_memory(&self) -> usize {
        self.peak_memory
    }

    /// How long this machine took to go through the program and decide the rank's share. A real run
    /// also compares each task with the other ranks', and puts the rank's own tasks into its graph.
    pub fn submission_time(&self) -> Duration {
        self.submission
    }
}
