//! Plans: what was recorded, and running it with its edges worked out once.
//!
//! A `Script` is the record. `fusion` joins its kernels into CUDA graphs, `wiring` lays the result
//! out as stages and edges, and `program` says what each stage does when the pool comes to it.

mod entries;
mod fusion;
mod log;
mod program;
mod script;
mod step;
mod wiring;

use std::sync::Arc;

pub(crate) use self::log::Log;
use self::program::Program;
pub(crate) use self::program::{Rehearsed, Run};
pub(crate) use self::script::{Script, resolve};
pub(crate) use self::step::{Body, KernelCall, Share, Step, Venue};
use crate::backend::cuda::Engine;
use crate::executor::{ExecutableGraph, Node, Team};
use crate::graph::Name;

pub(crate) struct Replay {
    program: Arc<Program>,
    circuit: Arc<ExecutableGraph>,
}

impl Replay {
    pub fn new(script: &Script, name: &Name, engine: Option<&Arc<Engine>>) -> Self {
        let wiring::Wiring { stages, sources, options, edges, .. } =
            wiring::wire(script, name, engine);
        let program = Arc::new(Program::new(stages, sources, engine.cloned()));
        Self { circuit: ExecutableGraph::new(Arc::clone(&program) as _, &options, &edges), program }
    }

    /// # Safety
    ///
    /// As for `ExecutableGraph::start`. The run's data fits the script, and is the run's until `end`.
    pub unsafe fn start(&self, run: Run, team: &Team<'_>, end: &Node) {
        // SAFETY: the caller's contract.
        unsafe {
            self.program.begin(run);
            self.circuit.start(team, end);
        }
    }

    /// Goes through the stages in order, and through each loop once, without running any body.
    ///
    /// # Safety
    ///
    /// As for `start`, and any GPUs are described ones.
    pub unsafe fn rehearse(&self, run: Run, team: &Team<'_>, note: impl FnMut(Rehearsed<'_>)) {
        // SAFETY: the caller's contract.
        unsafe {
            self.program.begin(run);
            self.program.rehearse(team, note);
        }
    }
}
