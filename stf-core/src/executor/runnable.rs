//! What the queues hold: a task that was submitted, or a stage of a plan.

use std::ptr::NonNull;

use super::graph::StageNode;
use super::node::{Node, NodeRef};
use super::{Affinity, Workers};
use crate::data::Access;
use crate::sync::prefetch_to_write;
use crate::timeline::Activity;

/// One word, with the lowest bit set for a stage.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Runnable(NonNull<()>);

// SAFETY: it stands for a reference to either, and both are `Sync`.
unsafe impl Send for Runnable {}

enum Either<'a> {
    Node(&'a Node),
    Stage(&'a StageNode),
}

impl From<NodeRef> for Runnable {
    #[inline]
    fn from(node: NodeRef) -> Self {
        Self(NonNull::from(&*node).cast())
    }
}

impl Runnable {
    #[inline]
    pub fn of_stage(stage: &StageNode) -> Self {
        Self(NonNull::from(stage).cast().map_addr(|address| address | 1))
    }

    #[inline]
    fn get(&self) -> Either<'_> {
        // SAFETY: both are aligned, and are kept until they have finished.
        unsafe {
            match self.0.addr().get() & 1 {
                0 => Either::Node(self.0.cast().as_ref()),
                _ => Either::Stage(self.0.byte_sub(1).cast().as_ref()),
            }
        }
    }

    /// That of the node or the stage.
    #[inline]
    pub fn address(self) -> usize {
        self.0.addr().get() & !1
    }

    /// Asks for the cache lines that running it starts with.
    #[inline]
    pub fn prefetch_record(self) {
        let start = self.0.as_ptr().cast::<u8>().cast_const();
        prefetch_to_write(start);
        if !self.is_stage() {
            prefetch_to_write(start.wrapping_add(64));
        }
    }

    #[inline]
    pub fn is_stage(self) -> bool {
        matches!(self.get(), Either::Stage(_))
    }

    #[inline]
    pub fn priority(self) -> i32 {
        match self.get() {
            Either::Node(node) => node.task().priority(),
            Either::Stage(stage) => stage.options.priority,
        }
    }

    #[inline]
    pub fn is_blocking(self) -> bool {
        match self.get() {
            Either::Node(node) => node.task().is_blocking(),
            Either::Stage(stage) => stage.options.blocking,
        }
    }

    #[inline]
    pub fn affinity(self) -> Affinity {
        match self.get() {
            Either::Node(node) => node.task().affinity(),
            Either::Stage(stage) => stage.options.affinity,
        }
    }

    /// Whether it is not bound, and neither takes turns nor is measured, as no stage does.
    #[inline]
    pub fn is_plain(self) -> bool {
        match self.get() {
            Either::Node(node) => node.task().is_plain(),
            Either::Stage(stage) => stage.options.affinity.first().is_none(),
        }
    }

    /// For one that is not plain.
    pub fn accesses(&self) -> &[Access<'_>] {
        match self.get() {
            Either::Node(node) => node.task().accesses(),
            Either::Stage(_) => &[],
        }
    }

    /// For one that is not plain.
    pub fn task_address(self) -> usize {
        match self.get() {
            Either::Node(node) => std::ptr::from_ref(node.task()).addr(),
            Either::Stage(_) => 0,
        }
    }

    /// Whether it should go through `prefetch` first. It says so only once for each run.
    #[inline]
    pub fn needs_prefetch(self) -> bool {
        match self.get() {
            Either::Node(node) => node.task().needs_prefetch(),
            Either::Stage(stage) => stage.needs_prefetch(),
        }
    }

    /// It tries again when it runs, and fails if that does.
    ///
    /// # Safety
    ///
    /// It is ready, and not running.
    pub unsafe fn prefetch(self) {
        // SAFETY: the caller's contract.
        unsafe {
            match self.get() {
                Either::Node(node) => drop(node.task().prefetch()),
                Either::Stage(stage) => stage.prefetch(),
            }
        }
    }

    /// `None` for what only joins edges.
    pub fn activity(self) -> Option<Activity> {
        match self.get() {
            Either::Node(node) => Some(node.task().activity()),
            Either::Stage(stage) => stage.activity(),
        }
    }

    /// Returns what to `finish`.
    ///
    /// # Safety
    ///
    /// It is ready, and this is called once each time that it becomes so.
    #[inline]
    pub unsafe fn run(self, workers: &Workers<'_>) -> Self {
        // SAFETY: the caller's contract.
        unsafe {
            match self.get() {
                Either::Node(node) => node.task().run(workers),
                Either::Stage(stage) => return Self::of_stage(stage.run(workers)),
            }
        }
        self
    }

    /// Takes off one edge, and returns whether that makes it ready.
    pub fn count_down(self) -> bool {
        match self.get() {
            Either::Node(node) => node.count_down(),
            Either::Stage(stage) => stage.count_down(),
        }
    }

    /// Adds the successors that are now ready. It may be reused or freed before this returns.
    #[inline]
    pub fn finish(self, ready: &mut Vec<Self>) {
        match self.get() {
            Either::Node(node) => NodeRef::new(node).finish(ready),
            // SAFETY: it has just run.
            Either::Stage(stage) => unsafe { StageNode::release(stage.into(), ready) },
        }
    }
}
