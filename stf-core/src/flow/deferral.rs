//! A regime for testing plans: all that a program submits is recorded, and runs as a plan when the
//! program next waits.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::{Plan, Runtime};
use crate::data::Access;
use crate::error::{Result, TaskLabel};
use crate::executor::SharedNode;
use crate::replay::{Log, Script};
use crate::sync::Mutex;
use crate::unwind;

const MOST_DEFERRED: usize = 1000;

pub(super) type ValueSlot = Arc<Mutex<Option<Box<dyn Any + Send>>>>;

type Batch = Arc<OnceLock<Result<(SharedNode, Arc<Log>)>>>;

#[derive(Default)]
pub(super) struct Deferral(Mutex<(Script, Batch)>);

/// What the handle of a deferred submission holds.
pub(super) struct Ticket {
    runtime: Arc<Runtime>,
    batch: Batch,
    pub tasks: Range<usize>,
    pub value: Option<ValueSlot>,
}

impl Ticket {
    /// Starts the run, unless that has been done.
    pub fn redeem(&self) -> Result<(SharedNode, Arc<Log>)> {
        self.runtime.flush();
        self.batch.get().expect("it has been flushed").clone()
    }
}

impl Deferral {
    pub fn add(
        &self,
        runtime: &Arc<Runtime>,
        accesses: &[Access],
        value: Option<ValueSlot>,
        add: &dyn Fn(&mut Script) -> Result<()>,
    ) -> Result<Ticket> {
        let mut pending = self.0.lock();
        let first = pending.0.tasks;
        runtime.with_tracker(|tracker| tracker.check(accesses))?;
        add(&mut pending.0)?;
        let last_gpu = |datum| Some((datum, pending.0.last_gpu(pending.0.find(datum)?)));
        runtime.with_tracker(|tracker| {
            tracker.promise(accesses);
            tracker.note_gpus(accesses.iter().filter_map(|it| last_gpu(it.datum)));
        });
        let (tasks, batch) = (first..pending.0.tasks, Arc::clone(&pending.1));
        drop(pending);
        if tasks.end >= MOST_DEFERRED {
            self.flush(runtime);
        }
        Ok(Ticket { runtime: Arc::clone(runtime), batch, tasks, value })
    }

    pub fn flush(&self, runtime: &Arc<Runtime>) {
        let mut pending = self.0.lock();
        let (script, batch) = std::mem::take(&mut *pending);
        if script.tasks > 0 || Arc::strong_count(&batch) > 1 {
            let (plan, label) = (Plan::new(runtime, script), TaskLabel::here("plan"));
            let run = runtime.submit_plan(&plan, &label, true);
            batch.get_or_init(|| run.inspect_err(|it| runtime.pool.failures.add(it.clone())));
            // If the run has ended already, this drops the tasks' values, as its end would have.
            if let Err(error) = unwind::catch(|| {
                drop(plan);
                Ok(())
            }) {
                runtime.pool.failures.add(error.in_task(&label));
            }
        }
    }
}
