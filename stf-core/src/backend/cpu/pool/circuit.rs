//! A graph whose edges are fixed, which runs again and again with no lock and no analysis.
//!
//! Each gate counts down its predecessors, and winds itself up again when it runs. A loop is a
//! gate that can release the successors of another: of its head for a further turn, or of its tail
//! for none. The first gate leads to all others, and the last follows all.

use std::ptr::NonNull;
use std::sync::{Arc, Once, Weak};

use smallvec::SmallVec;

use super::node::NodeRef;
use super::runnable::Runnable;
use super::{Bond, Node, Team};
use crate::backend::cpu::Options;
use crate::error::TaskLabel;
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed};
use crate::sync::{AtomicBool, AtomicU32, Mutex, prefetch_to_write};
use crate::timeline::Activity;

/// Stages run in roughly their order, but too roughly for the processor to fetch them by itself.
pub(crate) const LOOKAHEAD: usize = 192;

/// What the gates stand for. Each method but `label` is called only while its stage is ready or
/// running.
pub(crate) trait Stages: Send + Sync {
    /// Returns the stage whose successors come next.
    ///
    /// # Safety
    ///
    /// It is the stage's turn.
    unsafe fn run(&self, stage: usize, team: &Team<'_>) -> usize;

    /// Whether `prefetch` would return at once.
    fn is_home(&self, stage: usize) -> bool;

    /// # Safety
    ///
    /// As for `run`.
    unsafe fn prefetch(&self, stage: usize);

    fn activity(&self, stage: usize) -> Option<Activity>;

    fn label(&self, stage: usize) -> &TaskLabel;
}

pub(crate) struct Circuit {
    gates: Box<[Gate]>,
    stages: Arc<dyn Stages>,
    /// The task that waits for the current run.
    end: Mutex<Option<NodeRef>>,
    /// Its first run lists it in the pool, so that a stage which is running can be named.
    listed: Once,
}

#[derive(Clone, Copy)]
pub(super) struct GateOptions {
    pub priority: i32,
    pub blocking: bool,
    pub bond: Bond,
    prefetches: bool,
}

#[repr(align(64))]
pub(super) struct Gate {
    circuit: *const Circuit,
    pending: AtomicU32,
    edges: u32,
    stage: u32,
    pub options: GateOptions,
    has_prefetched: AtomicBool,
    successors: SmallVec<[u32; 4]>,
}

// SAFETY: the pointer stands for a `&Circuit`, which is `Sync`.
unsafe impl Send for Gate {}
// SAFETY: as above.
unsafe impl Sync for Gate {}

impl Circuit {
    pub fn new(stages: Arc<dyn Stages>, options: &[Options], edges: &[(u32, u32)]) -> Arc<Self> {
        Arc::new_cyclic(|circuit| {
            let gate = |(&Options { priority, blocking, bond, prefetches, .. }, stage)| Gate {
                circuit: circuit.as_ptr(),
                pending: AtomicU32::new(0),
                edges: 0,
                stage,
                options: GateOptions { priority, blocking, bond, prefetches },
                has_prefetched: AtomicBool::new(false),
                successors: SmallVec::new(),
            };
            let mut gates: Box<[_]> = options.iter().zip(0..).map(gate).collect();
            for &(from, to) in edges {
                gates[from as usize].successors.push(to);
                gates[to as usize].edges += 1;
            }
            gates.iter_mut().for_each(|gate| *gate.pending.get_mut() = gate.edges);
            Self { gates, stages, end: Mutex::default(), listed: Once::new() }
        })
    }

    /// # Safety
    ///
    /// No other run is under way. `end` was submitted with one edge, which this run stands for, and
    /// keeps the circuit alive.
    pub unsafe fn start(self: &Arc<Self>, team: &Team<'_>, end: &Node) {
        self.listed.call_once(|| {
            let mut circuits = team.pool.circuits.lock();
            if circuits.len() == circuits.capacity() {
                circuits.retain(|circuit| Weak::strong_count(circuit) > 0);
                let kept = circuits.len();
                circuits.reserve(kept);
            }
            circuits.push(Arc::downgrade(self));
        });
        *self.end.lock() = Some(NodeRef::new(end));
        team.pool.schedule(Runnable::of_gate(&self.gates[0]), team.seat);
    }

    /// That of the stage whose gate is at `address`, if it is one of this circuit's.
    pub(super) fn label_at(&self, address: usize) -> Option<&TaskLabel> {
        let stage = address.checked_sub(self.gates.as_ptr().addr())? / size_of::<Gate>();
        (stage < self.gates.len()).then(|| self.stages.label(stage))
    }
}

impl Gate {
    #[inline]
    fn circuit(&self) -> &Circuit {
        // SAFETY: the circuit holds the gate.
        unsafe { &*self.circuit }
    }

    #[inline]
    pub fn needs_prefetch(&self) -> bool {
        self.options.prefetches
            && !self.has_prefetched.swap(true, Relaxed)
            && !self.circuit().stages.is_home(self.stage as usize)
    }

    pub unsafe fn prefetch(&self) {
        // SAFETY: the caller's contract.
        unsafe { self.circuit().stages.prefetch(self.stage as usize) }
    }

    pub fn activity(&self) -> Option<Activity> {
        self.circuit().stages.activity(self.stage as usize)
    }

    #[inline]
    pub unsafe fn run(&self, team: &Team<'_>) -> &Self {
        self.pending.store(self.edges, Relaxed);
        self.has_prefetched.store(false, Relaxed);
        let Circuit { gates, stages, .. } = self.circuit();
        prefetch_to_write(gates.as_ptr().wrapping_add(self.stage as usize + LOOKAHEAD).cast());
        // SAFETY: the caller's contract.
        &gates[unsafe { stages.run(self.stage as usize, team) }]
    }

    /// # Safety
    ///
    /// `run` has returned the gate. The circuit may be gone once the last successor is counted.
    #[inline]
    pub unsafe fn release(gate: NonNull<Self>, ready: &mut Vec<Runnable>) {
        // SAFETY: the run cannot end before that.
        let gate = unsafe { gate.as_ref() };
        let Circuit { gates, end, .. } = gate.circuit();
        if gate.successors.is_empty() {
            let end = end.lock().take();
            return ready.extend(end.filter(|end| end.count_down()).map(Runnable::from));
        }
        for &successor in &gate.successors {
            let successor = &gates[successor as usize];
            // The last to arrive need not count.
            if successor.pending.load(Acquire) == 1 || successor.pending.fetch_sub(1, AcqRel) == 1 {
                ready.push(Runnable::of_gate(successor));
            }
        }
    }
}
