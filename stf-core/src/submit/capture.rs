//! The sink of a thread that records a plan.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::coherence::DraftTrees;
use super::{Runtime, Submission};
use crate::data::{Access, Datum};
use crate::error::{Result, TaskLabel, bail};
use crate::graph::{Contents, Series};
use crate::plan::{BoundGraph, CapturedGraph};
use crate::sync::{Mutex, thread};
use crate::task::{Body, Op};
use crate::unwind;

/// The plans that are being recorded.
#[derive(Default)]
pub(crate) struct Captures {
    /// The length of `drafts`.
    count: AtomicUsize,
    /// Innermost last.
    drafts: Mutex<Vec<Draft>>,
}

struct Draft {
    thread: thread::ThreadId,
    /// Dropped before `graph`, so that the graph releases the regions, in its order and not a hash's.
    trees: DraftTrees,
    graph: CapturedGraph,
    /// The serial numbers of the data that was made with contents meanwhile.
    filled: HashSet<u64>,
}

impl Captures {
    /// Calls `edit` if this thread is recording. It must run none of the user's code.
    fn with_draft<R>(&self, edit: impl FnOnce(&mut Draft) -> R) -> Option<R> {
        if self.count.load(Relaxed) == 0 {
            return None;
        }
        let own = thread::current().id();
        self.drafts.lock().iter_mut().rfind(|draft| draft.thread == own).map(edit)
    }

    #[inline]
    pub fn is_recording(&self) -> bool {
        self.count.load(Relaxed) > 0 && self.with_draft(|_| ()).is_some()
    }

    pub fn note_filled(&self, datum: &Datum) {
        self.with_draft(|draft| draft.filled.insert(datum.id.serial));
    }

    fn pop(&self) -> Draft {
        let (own, mut drafts) = (thread::current().id(), self.drafts.lock());
        let at = drafts.iter().rposition(|draft| draft.thread == own).expect("it is recording");
        self.count.fetch_sub(1, Relaxed);
        drafts.remove(at)
    }
}

/// Dropping it abandons the plan.
pub(crate) struct Recording<'a>(&'a Arc<Runtime>);

impl Recording<'_> {
    #[track_caller]
    pub fn finish(self) -> Result<BoundGraph> {
        let runtime = std::mem::ManuallyDrop::new(self).0;
        let Draft { mut graph, trees, filled, .. } = runtime.captures.pop();
        trees.finish(runtime, &mut graph, &TaskLabel::here("record"))?;
        // In a cluster the ranks' directories decide which data has memory.
        if runtime.target.tuning.is_some() && runtime.ranks.is_none() {
            graph.find_temporaries(&runtime.recycler, |datum| {
                runtime.with_tracker(|tracker| tracker.contents(datum.id)) == Contents::Unwritten
            });
        }
        let plan = runtime.new_plan(graph);
        let is_changed = |Access { datum, mode }: &&Access| {
            mode.reads() && mode.writes() && filled.contains(&datum.whole().id.serial)
        };
        if let Some(Access { datum, .. }) = plan.accesses().iter().find(is_changed) {
            bail!(
                Usage,
                "{} was given its contents while recording, and the plan changes them, so a second \
                 run would not start from them: make it beforehand, or have a task write it",
                datum.whole()
            );
        }
        runtime.captures.with_draft(|outer| outer.filled.extend(filled));
        Ok(plan)
    }
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        self.0.captures.pop();
    }
}

impl Runtime {
    pub fn begin_recording(self: &Arc<Self>) -> Result<Recording<'_>> {
        unwind::refuse_in_task("record a plan")?;
        self.captures.drafts.lock().push(Draft {
            thread: thread::current().id(),
            graph: CapturedGraph::default(),
            trees: DraftTrees::default(),
            filled: HashSet::new(),
        });
        self.captures.count.fetch_add(1, Relaxed);
        Ok(Recording(self))
    }

    pub fn new_plan(self: &Arc<Self>, graph: CapturedGraph) -> BoundGraph {
        BoundGraph::new(graph, self.adopt_as(Series::Derived, Datum::token(), Contents::Written))
    }

    /// Adds the submission to this thread's plan, if it is recording one.
    pub(super) fn capture(
        &self,
        submission: &mut Submission<'_, '_>,
        accesses: &[Access],
    ) -> Option<Result<()>> {
        if !self.captures.is_recording() {
            return None;
        }
        if let Submission::Task(task) = submission {
            let has_state = match (&task.body, &task.op) {
                (Body::Closure(closure), _) => closure.has_state(),
                (_, Op::Native(body)) => body.has_state,
                _ => false,
            };
            if has_state && self.ranks.is_some() {
                task.details_mut().anchor = Some(Arc::default());
            }
            // If the task is refused, its closure must not be dropped under the lock of the drafts.
            task.share_body(false);
        }
        self.captures.with_draft(|Draft { graph, trees, .. }| {
            self.with_tracker(|tracker| tracker.check_handles(accesses))?;
            trees.add_after_copies(self, graph, submission, accesses)
        })
    }

    /// Comes before whatever waits for tasks.
    pub fn begin_waiting(self: &Arc<Self>, action: &str) -> Result<()> {
        if self.captures.is_recording() {
            bail!(Usage, "cannot {action} while recording a plan: nothing runs until `Flow::run`");
        }
        self.flush();
        Ok(())
    }

    /// Puts what this thread submits under `label` in graphs, until `close_section`.
    pub fn open_section(&self, label: TaskLabel) {
        if self.captures.with_draft(|it| it.graph.open_section(label.clone())).is_none() {
            self.with_recorder(|recorder| recorder.open(label.name, None));
        }
    }

    pub fn close_section(&self) {
        if self.captures.with_draft(|draft| draft.graph.close_section()).is_none() {
            self.with_recorder(|recorder| recorder.close());
        }
    }
}
