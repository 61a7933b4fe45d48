//! A graph whose edges are fixed, which runs again and again with no lock and no analysis.
//!
//! Each node counts down its predecessors, and winds itself up again when it runs. A loop is a
//! node that can release the successors of another: of its head for a further turn, or of its tail
//! for none. The first node leads to all others, and the last follows all.

use std::ptr::NonNull;
use std::sync::{Arc, Once, Weak};

use smallvec::SmallVec;

use super::Options;
use super::node::NodeRef;
use super::runnable::Runnable;
use super::{Affinity, Node, Signal, Workers};
use crate::error::TaskLabel;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::{AtomicBool, AtomicU32, Mutex, prefetch_to_write};
use crate::timeline::Activity;

/// Stages run in roughly their order, but too roughly for the processor to fetch them by itself.
pub(crate) const LOOKAHEAD: usize = 192;

/// What the nodes stand for. Each method but `label` is called only while its stage is ready or
/// running.
pub(crate) trait Stages: Send + Sync {
    /// Returns the stage whose successors come next.
    ///
    /// # Safety
    ///
    /// It is the stage's turn.
    unsafe fn run(&self, stage: usize, workers: &Workers<'_>) -> usize;

    /// Whether `prefetch` would return at once.
    fn is_home(&self, stage: usize) -> bool;

    /// # Safety
    ///
    /// As for `run`.
    unsafe fn prefetch(&self, stage: usize);

    fn activity(&self, stage: usize) -> Option<Activity>;

    fn label(&self, stage: usize) -> &TaskLabel;
}

pub(crate) struct ExecutableGraph {
    nodes: Box<[StageNode]>,
    stages: Arc<dyn Stages>,
    /// The task that waits for the current run.
    end: Mutex<Option<NodeRef>>,
    /// Its first run lists it in the pool, so that a stage which is running can be named.
    listed: Once,
}

#[derive(Clone, Copy)]
pub(super) struct NodeOptions {
    pub priority: i32,
    pub blocking: bool,
    pub affinity: Affinity,
    prefetches: bool,
}

#[repr(align(64))]
pub(super) struct StageNode {
    graph: *const ExecutableGraph,
    pending: AtomicU32,
    edges: u32,
    stage: u32,
    pub options: NodeOptions,
    has_prefetched: AtomicBool,
    successors: SmallVec<[u32; 4]>,
}

// SAFETY: the pointer stands for a `&ExecutableGraph`, which is `Sync`.
unsafe impl Send for StageNode {}
// SAFETY: as above.
unsafe impl Sync for StageNode {}

impl ExecutableGraph {
    /// The stages with `signals` each have a further edge from theirs.
    pub fn new(
        stages: Arc<dyn Stages>,
        options: &[Options],
        edges: &[(u32, u32)],
        signals: &[(u32, Arc<Signal>)],
    ) -> Arc<Self> {
        let graph = Arc::new_cyclic(|graph| {
            let node =
                |(&Options { priority, blocking, affinity, prefetches, .. }, stage)| StageNode {
                    graph: graph.as_ptr(),
                    pending: AtomicU32::new(0),
                    edges: 0,
                    stage,
                    options: NodeOptions { priority, blocking, affinity, prefetches },
                    has_prefetched: AtomicBool::new(false),
                    successors: SmallVec::new(),
                };
            let mut nodes: Box<[_]> = options.iter().zip(0..).map(node).collect();
            for &(from, to) in edges {
                nodes[from as usize].successors.push(to);
                nodes[to as usize].edges += 1;
            }
            signals.iter().for_each(|(stage, _)| nodes[*stage as usize].edges += 1);
            nodes.iter_mut().for_each(|node| *node.pending.get_mut() = node.edges);
            Self { nodes, stages, end: Mutex::default(), listed: Once::new() }
        });
        for (stage, signal) in signals {
            signal.attach_stage(Runnable::of_stage(&graph.nodes[*stage as usize]));
        }
        graph
    }

    /// # Safety
    ///
    /// No other run is under way. `end` was submitted with one edge, which this run stands for, and
    /// keeps the graph alive.
    pub unsafe fn start(self: &Arc<Self>, workers: &Workers<'_>, end: &Node) {
        self.listed.call_once(|| {
            let mut graphs = workers.pool.graphs.lock();
            if graphs.len() == graphs.capacity() {
                graphs.retain(|graph| Weak::strong_count(graph) > 0);
                let kept = graphs.len();
                graphs.reserve(kept);
            }
            graphs.push(Arc::downgrade(self));
        });
        *self.end.lock() = Some(NodeRef::new(end));
        workers.pool.schedule(Runnable::of_stage(&self.nodes[0]), workers.index);
    }

    /// That of the stage whose node is at `address`, if it is one of this graph's.
    pub(super) fn label_at(&self, address: usize) -> Option<&TaskLabel> {
        let stage = address.checked_sub(self.nodes.as_ptr().addr())? / size_of::<StageNode>();
        (stage < self.nodes.len()).then(|| self.stages.label(stage))
    }
}

impl StageNode {
    #[inline]
    fn graph(&self) -> &ExecutableGraph {
        // SAFETY: the graph holds the node.
        unsafe { &*self.graph }
    }

    #[inline]
    pub fn needs_prefetch(&self) -> bool {
        self.options.prefetches
            && !self.has_prefetched.swap(true, Relaxed)
            && !self.graph().stages.is_home(self.stage as usize)
    }

    /// Takes off one edge, and returns whether that makes the stage ready.
    #[inline]
    pub fn count_down(&self) -> bool {
        // The last to arrive need not count.
        self.pending.load(Acquire) == 1 || self.pending.fetch_sub(1, AcqRel) == 1
    }

    /// # Safety
    ///
    /// It is the stage's turn.
    pub unsafe fn prefetch(&self) {
        // SAFETY: the caller's contract.
        unsafe { self.graph().stages.prefetch(self.stage as usize) }
    }

    pub fn activity(&self) -> Option<Activity> {
        self.graph().stages.activity(self.stage as usize)
    }

    /// # Safety
    ///
    /// It is the stage's turn.
    #[inline]
    pub unsafe fn run(&self, workers: &Workers<'_>) -> &Self {
        self.pending.store(self.edges, Relaxed);
        self.has_prefetched.store(false, Relaxed);
        let ExecutableGraph { nodes, stages, .. } = self.graph();
        prefetch_to_write(nodes.as_ptr().wrapping_add(self.stage as usize + LOOKAHEAD).cast());
        // SAFETY: the caller's contract.
        &nodes[unsafe { stages.run(self.stage as usize, workers) }]
    }

    /// # Safety
    ///
    /// `run` has returned the node. The graph may be gone once the last successor is counted.
    #[inline]
    pub unsafe fn release(node: NonNull<Self>, ready: &mut Vec<Runnable>) {
        // SAFETY: the run cannot end before that.
        let node = unsafe { node.as_ref() };
        let ExecutableGraph { nodes, end, .. } = node.graph();
        if node.successors.is_empty() {
            let end = end.lock().take();
            return ready.extend(end.filter(|end| end.count_down()).map(Runnable::from));
        }
        for &successor in &node.successors {
            let successor = &nodes[successor as usize];
            if successor.count_down() {
                ready.push(Runnable::of_stage(successor));
            }
        }
    }
}
