//! The recorded task graph.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::order::{Earlier, reduce};
use crate::data::Mode;

/// What a task does, in words that are the same on every run.
#[derive(Clone, Debug)]
pub(crate) enum Action {
    Host,
    /// A body of the user's own for a GPU.
    Library {
        place: String,
    },
    /// What the flow does for regions, private copies and prefetching.
    Copy {
        place: String,
    },
    /// A gate, or what only takes its turn in a queue.
    Marker {
        place: String,
    },
    /// An exchange with other ranks, as in `to rank 1`.
    Message {
        route: String,
    },
    Threads {
        place: String,
    },
    ParallelFor {
        shape: String,
        place: String,
        halos: HaloWidths,
    },
    Launch {
        levels: String,
        place: String,
        geometry: String,
        halos: HaloWidths,
    },
}

/// For each of a kernel's accesses.
pub(crate) type HaloWidths = Vec<Option<u32>>;

impl Action {
    pub(super) fn halo(&self, access: usize) -> Option<u32> {
        match self {
            Self::ParallelFor { halos, .. } | Self::Launch { halos, .. } => *halos.get(access)?,
            _ => None,
        }
    }
}

pub(crate) type Name = Cow<'static, str>;

/// What the text calls a task, a section or a datum. No two of a kind have the same.
pub(super) type Id = Arc<str>;

#[derive(Clone, Debug)]
pub(super) struct Recorded {
    pub name: Name,
    pub id: Id,
    pub section: Option<usize>,
    pub action: Action,
    pub accesses: Vec<(Mode, Id)>,
    /// In the order of the earlier tasks.
    pub dependencies: Vec<Dependency>,
    /// What a dry run has decided.
    pub notes: Vec<String>,
    pub time: Option<Duration>,
    /// The number of its group in its plan, from 1. Only DOT shows it.
    pub group: Option<usize>,
}

/// An edge from an earlier task.
#[derive(Clone, Debug)]
pub(super) struct Dependency {
    pub task: usize,
    /// The data that caused the edge.
    pub data: Vec<Id>,
}

#[derive(Clone, Debug)]
pub(super) struct Section {
    pub name: Name,
    pub id: Id,
    pub parent: Option<usize>,
    /// For a loop, how often it runs.
    pub turns: Option<String>,
}

/// A graph of tasks and their inferred dependencies; see [`Flow::graph`](crate::Flow::graph) and
/// [`Plan::graph`](crate::Plan::graph).
///
/// The `Display` text is made for snapshot tests. It holds no addresses, timings or line numbers,
/// does not depend on which tasks had already finished, and refers to tasks by name, so that a
/// small change to the program is a small change to it. Its first line has the version of its format.
///
/// ```
/// use stf_core::prelude::*;
///
/// let flow = Flow::builder().devices("cpu").record_graph(true).build()?;
/// let x = flow.data(vec![1, 2, 3]).named("x");
/// flow.submit(Task::new(x.rw(), |x| x.reverse()).named("reverse"))?;
/// flow.submit(Task::new(&x, |x| x[0]).named("first"))?;
/// assert!(flow.graph()?.to_string().contains("after reverse"));
/// # Ok::<(), stf_core::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub(super) tasks: Vec<Recorded>,
    /// Each comes after its parent.
    pub(super) sections: Vec<Section>,
}

impl Graph {
    /// The names of the tasks, in order.
    pub fn task_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.tasks.iter().map(|task| &*task.name)
    }

    /// Every dependency as `(earlier, later)`, sorted. Tasks are numbered from 0, as
    /// [`task_names`](Self::task_names) gives them.
    pub fn edges(&self) -> Vec<(usize, usize)> {
        let mut edges = Vec::new();
        for (later, task) in self.tasks.iter().enumerate() {
            edges.extend(task.dependencies.iter().map(|earlier| (earlier.task, later)));
        }
        edges.sort_unstable();
        edges
    }

    /// Returns the graph without the edges that other edges imply.
    #[must_use = "this changes nothing but the value that it returns"]
    pub fn reduced(mut self) -> Self {
        let mut kept: Vec<_> = (0..self.tasks.len()).map(|task| self.predecessors(task)).collect();
        reduce(&mut kept, usize::MAX);
        for (task, kept) in self.tasks.iter_mut().zip(kept) {
            task.dependencies.retain(|earlier| kept.binary_search(&(earlier.task as u32)).is_ok());
        }
        self
    }

    pub(super) fn predecessors(&self, task: usize) -> Earlier {
        self.tasks[task].dependencies.iter().map(|earlier| earlier.task as u32).collect()
    }

    /// Tasks are counted from 0 in these.
    pub(crate) fn id(&self, task: usize) -> &str {
        &self.tasks[task].id
    }

    pub(crate) fn add_note(&mut self, task: usize, note: String) {
        self.tasks[task].notes.push(note);
    }

    /// For a plan whose tasks are numbered from `first` on here.
    pub(crate) fn set_groups(&mut self, first: usize, groups: &[Vec<usize>]) {
        for (tasks, number) in groups.iter().zip(1..) {
            tasks.iter().for_each(|task| self.tasks[first + task].group = Some(number));
        }
    }

    pub(crate) fn set_times(&mut self, times: impl IntoIterator<Item = Option<Duration>>) {
        self.tasks.iter_mut().zip(times).for_each(|(task, time)| task.time = time);
    }
}
