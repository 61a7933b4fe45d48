//! A flow's unfinished tasks at one moment: the status of each, and what holds it up.
//!
//! Workers go on while it is taken, so it is exact only for tasks that are stuck.

use std::collections::HashMap;

use crate::comm::mix;
use crate::error::TaskLabel;
use crate::executor::{Awaited, Node, Running, SharedNode, Wait};
use crate::submit::Runtime;
use crate::sync::thread::Thread;

#[derive(Clone)]
pub(super) enum Status {
    /// It follows a task that has not finished.
    Blocked,
    /// It needs a worker, a thread for blocking tasks, or its turn among tasks that commute.
    Ready,
    /// It stands for the end of a plan that has started.
    Plan,
    /// It stands for the end of an exchange with another rank.
    Message,
    Running,
    OpenScope {
        holder: Option<Thread>,
    },
    ClosedGate {
        holder: Option<Thread>,
    },
}

impl Status {
    /// Of the tasks that hold up a wait, a report names the likeliest cause of a hang.
    fn suspicion(&self) -> u8 {
        match self {
            Self::Blocked => 0,
            Self::Ready => 1,
            Self::Plan | Self::Message | Self::Running => 2,
            Self::OpenScope { .. } | Self::ClosedGate { .. } => 3,
        }
    }
}

pub(super) struct Unfinished {
    pub node: SharedNode,
    pub status: Status,
    /// A hash that changes whenever the task comes closer to its end.
    progress: u64,
    /// The position of a task that is not blocked, and that this one is or follows.
    cause: usize,
}

pub(super) struct Snapshot {
    /// In the order of submission.
    pub tasks: Vec<Unfinished>,
    /// Their positions, by the address of the node.
    positions: HashMap<usize, usize>,
    pub running: Running,
    /// Those that have been issued, and that no GPU is known to have finished.
    pub on_gpus: Vec<TaskLabel>,
}

impl Snapshot {
    pub fn take(runtime: &Runtime) -> Self {
        let mut nodes = runtime.state.lock().records.occupied();
        nodes.retain(|node| !node.is_finished());
        let positions = nodes.iter().enumerate().map(|(at, node)| (node.address(), at)).collect();
        let blocked =
            |(cause, node)| Unfinished { node, status: Status::Blocked, progress: 0, cause };
        let mut snapshot = Self {
            tasks: nodes.into_iter().enumerate().map(blocked).collect(),
            positions,
            running: runtime.pool.running(),
            on_gpus: runtime.gpus.iter().flat_map(|gpus| gpus.tasks_in_flight()).collect(),
        };
        snapshot.trace_causes(runtime);
        snapshot
    }

    /// Finds the status of the tasks that follow no other, and hands causes and progress down the edges.
    fn trace_causes(&mut self, runtime: &Runtime) {
        let position = |address| self.positions.get(&address).copied();
        let successors_of = |task: &Unfinished| -> Vec<usize> {
            task.node.successors().into_iter().filter_map(position).collect()
        };
        let successors = Vec::from_iter(self.tasks.iter().map(successors_of));
        let mut edges_left = vec![0_usize; self.tasks.len()];
        successors.iter().flatten().for_each(|&later| edges_left[later] += 1);

        let holds = runtime.pool.holds.those(|_| true).into_iter();
        let mut holders: HashMap<_, _> = holds.map(|it| (it.node.address(), it.holder)).collect();
        let mut open = Vec::from_iter((0..self.tasks.len()).filter(|&at| edges_left[at] == 0));
        let overall_progress = self.overall_progress();
        for &at in &open {
            let task = &mut self.tasks[at];
            let is_running = self.running.tasks.contains(&task.node.address());
            task.status = match holders.remove(&task.node.address()) {
                Some(holder) if !task.node.is_ready() => Status::ClosedGate { holder },
                Some(holder) if is_running => Status::OpenScope { holder },
                _ if is_running => Status::Running,
                _ if task.node.is_ready() => Status::Ready,
                // A cluster submits the tasks of a plan one by one.
                _ if runtime.ranks.is_some() => Status::Message,
                _ => Status::Plan,
            };
            // The graph does not show which tasks these wait for, so any task counts.
            if matches!(task.status, Status::Ready | Status::Plan | Status::Message) {
                task.progress = overall_progress;
            }
        }

        while let Some(at) = open.pop() {
            let Unfinished { progress, cause, .. } = self.tasks[at];
            let suspicion = self.tasks[cause].status.suspicion();
            for &later in &successors[at] {
                if suspicion > self.tasks[self.tasks[later].cause].status.suspicion() {
                    self.tasks[later].cause = cause;
                }
                self.tasks[later].progress =
                    self.tasks[later].progress.wrapping_add(mix(progress, 1));
                edges_left[later] -= 1;
                open.extend((edges_left[later] == 0).then_some(later));
            }
        }
    }

    fn overall_progress(&self) -> u64 {
        mix(mix(self.running.started, self.running.tasks.len() as u64), self.on_gpus.len() as u64)
    }

    /// A number that changes whenever `wait` comes closer to its end. `None` if what it waits for has
    /// happened, as for a future that is not polled any more.
    pub fn progress_of(&self, wait: &Wait) -> Option<u64> {
        match (&wait.awaited, wait.awaited.node()) {
            (_, Some(node)) => Some(self.find(node)?.progress),
            (Awaited::Gpu, _) if wait.is_async && self.on_gpus.is_empty() => None,
            _ => Some(self.overall_progress()),
        }
    }

    /// The task that holds up `node`, which may be that one itself.
    pub fn cause_of(&self, node: &Node) -> Option<&Unfinished> {
        Some(&self.tasks[self.find(node)?.cause])
    }

    pub fn node_at(&self, address: usize) -> Option<&SharedNode> {
        Some(&self.tasks[*self.positions.get(&address)?].node)
    }

    fn find(&self, node: &Node) -> Option<&Unfinished> {
        Some(&self.tasks[*self.positions.get(&node.address())?])
    }
}
