//! Choosing a compute stream for a task, and what such a stream keeps from one task to the next.

use smallvec::SmallVec;

use super::{State, StreamId, SyncPoint, compute_streams};
use crate::data::Access;
use crate::error::Result;

/// A long chain gets an event this often, so that waiting for room does not wait for all of it.
const EVENT_INTERVAL: u64 = 256;

/// With more accesses, an event costs less than finding that none is needed.
const MOST_COMPARED: usize = 32;

/// Device memory that kernels use in turn, beside their data.
#[derive(Clone, Copy, Default)]
pub(crate) struct Workspace {
    /// The address of a `Control` of `prelude/task.cuh`, or 0 if nothing has been allocated.
    pub control: u64,
    /// The address of the room for scratch memory and partial results.
    pub scratch: u64,
}

#[derive(Default)]
pub(crate) struct ComputeStream {
    /// One allocation, which starts with the control block.
    pub workspace: Workspace,
    /// `None` until the workspace has been allocated.
    pub scratch_bytes: Option<usize>,
    pub last_task: SyncPoint,
    /// The serial number of each datum of the last task, and whether that task wrote it.
    last_accesses: SmallVec<[(u64, bool); 6]>,
    tasks: u64,
}

impl State {
    /// A task goes behind one that it comes `after`, if that is the last of its stream, and else on
    /// the stream that has gone longest without a task.
    pub fn choose_stream(
        &mut self,
        device: usize,
        accesses: &[Access],
        after: &[SyncPoint],
    ) -> Result<StreamId> {
        let last_tasks = || compute_streams(device).map(|id| (self.compute[id].last_task, id));
        let followed = last_tasks().filter(|(last, _)| last.tick > 0 && after.contains(last)).max();
        let (last, stream) = followed.or_else(|| last_tasks().min()).unwrap_or_default();

        // Whatever follows the last task but not this one needs an event between the two.
        let chosen = &mut self.compute[stream];
        chosen.tasks += 1;
        let is_covered = |&(serial, wrote): &(u64, bool)| {
            let mut own = accesses.iter().filter(|it| it.datum.id.serial == serial);
            own.any(|it| it.mode.writes() || !wrote)
        };
        let is_superseded = accesses.len() <= MOST_COMPARED
            && chosen.last_accesses.iter().all(is_covered)
            && !chosen.tasks.is_multiple_of(EVENT_INTERVAL);
        if !is_superseded && !self.streams.is_complete(last) {
            self.streams.event_after(last)?;
        }
        Ok(stream)
    }

    /// Makes the task with those accesses the last of `stream`, and returns its end.
    pub fn end_task(&mut self, stream: StreamId, accesses: &[Access]) -> SyncPoint {
        let ComputeStream { last_task, last_accesses, .. } = &mut self.compute[stream];
        *last_task = self.streams.sync_point(stream);
        last_accesses.clear();
        last_accesses.extend(accesses.iter().map(|it| (it.datum.id.serial, it.mode.writes())));
        *last_task
    }
}
