//! An edge into a task from outside the executor, such as the end of a message.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::{Arc, OnceLock};

use super::{Pool, Runnable, SharedNode};

pub(crate) struct Signal {
    pool: Arc<Pool>,
    target: OnceLock<Target>,
    /// `raise` may come before `attach`. Whichever is first sets this flag, and the other one takes
    /// the edge off the task.
    one_has_arrived: AtomicBool,
}

enum Target {
    Task(SharedNode),
    Stage(Runnable),
}

// SAFETY: the `Runnable` stands for a `&StageNode`, which is `Sync`.
unsafe impl Sync for Signal {}

impl Signal {
    pub fn new(pool: &Arc<Pool>) -> Arc<Self> {
        Arc::new(Self {
            pool: Arc::clone(pool),
            target: OnceLock::new(),
            one_has_arrived: AtomicBool::new(false),
        })
    }

    /// # Safety
    ///
    /// The task was submitted with an edge for this signal, which has no other target.
    pub unsafe fn attach(&self, task: &SharedNode) {
        self.target.get_or_init(|| Target::Task(task.clone()));
        // SAFETY: the caller's contract.
        unsafe { self.arrive() };
    }

    /// For a stage that has an edge for this signal in each run.
    pub(super) fn attach_stage(&self, stage: Runnable) {
        self.target.get_or_init(|| Target::Stage(stage));
    }

    /// # Safety
    ///
    /// This is called once for a submitted task. For a stage, it is called once in each run of the
    /// graph, and not before that has started.
    pub unsafe fn raise(&self) {
        match self.target.get() {
            // SAFETY: the run, which keeps the graph alive, cannot end before this stage has run.
            Some(&Target::Stage(stage)) => unsafe { self.pool.let_go_of(stage) },
            // SAFETY: the caller's contract.
            _ => unsafe { self.arrive() },
        }
    }

    /// # Safety
    ///
    /// This is called once by `attach`, and once by `raise`.
    unsafe fn arrive(&self) {
        if let (true, Some(Target::Task(task))) =
            (self.one_has_arrived.swap(true, AcqRel), self.target.get())
        {
            // SAFETY: only the second arrival comes here.
            unsafe { self.pool.let_go(task) };
        }
    }
}
