//! What a dry run yields.

use std::fmt;
use std::time::Duration;

use crate::graph::{Bytes, Graph};

/// The result of a dry run: what the scheduler decides for a program on a
/// [`Machine`](crate::Machine).
///
/// The `Display` text is made for snapshot tests, like that of a [`Graph`].
#[derive(Clone, Debug)]
pub struct Schedule {
    pub(super) graph: Graph,
    pub(super) transfers: Vec<Transfer>,
    pub(super) peaks: Vec<(String, usize)>,
    pub(super) critical_path: Vec<usize>,
    pub(super) seconds: f64,
    pub(super) makespan: f64,
}

impl Schedule {
    /// The tasks and their edges.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The copies, in order. Those of a loop are the ones of its first iteration.
    pub fn transfers(&self) -> &[Transfer] {
        &self.transfers
    }

    /// The most bytes in use at once in `host`, `cuda0` and so on, if tasks ran in program order.
    pub fn peak_memory(&self) -> impl Iterator<Item = (&str, usize)> {
        self.peaks.iter().map(|(memory, bytes)| (memory.as_str(), *bytes))
    }

    /// The chain of tasks that takes longest, by the names that the text gives them.
    pub fn critical_path(&self) -> impl ExactSizeIterator<Item = &str> {
        self.critical_path.iter().map(|&task| self.graph.id(task))
    }

    /// An estimate of the critical path's time, from the bytes that its tasks touch and wait for,
    /// their `flops`, and 2 µs for each. A `while` loop counts as one iteration.
    pub fn critical_time(&self) -> Duration {
        Duration::try_from_secs_f64(self.seconds).unwrap_or(Duration::MAX)
    }

    /// An estimate like [`critical_time`](Self::critical_time) for the whole program, if each GPU
    /// and each worker runs its tasks one at a time and in order, and each memory receives one copy
    /// at a time.
    pub fn predicted_time(&self) -> Duration {
        Duration::try_from_secs_f64(self.makespan).unwrap_or(Duration::MAX)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\npeak memory", self.graph)?;
        for (memory, bytes) in self.peak_memory() {
            writeln!(f, "    {memory}: {}", Bytes(bytes as u64))?;
        }
        writeln!(f, "\npredicted time, about {:.1?}", self.predicted_time())?;
        writeln!(f, "\ncritical path, about {:.1?}", self.critical_time())?;
        self.critical_path().try_for_each(|task| writeln!(f, "    {task}"))
    }
}

/// One copy in a [`Schedule`]: of an array, or of a device's part or halo, from one memory to
/// another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub(super) task: String,
    pub(super) data: String,
    pub(super) from: String,
    pub(super) to: String,
    pub(super) bytes: usize,
}

impl Transfer {
    /// The task that needs the copy, by its name in the schedule's text.
    pub fn task(&self) -> &str {
        &self.task
    }

    /// The data that is copied, by its name in the schedule's text.
    pub fn data(&self) -> &str {
        &self.data
    }

    /// The memory that the copy comes from: `host`, or a GPU such as `cuda0`.
    pub fn from(&self) -> &str {
        &self.from
    }

    /// The memory that the copy goes to: `host`, or a GPU such as `cuda0`.
    pub fn to(&self) -> &str {
        &self.to
    }

    /// The size of the copy.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
