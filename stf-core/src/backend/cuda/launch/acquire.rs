//! What a task and a graph both need before they go on a stream: their data, a lane and reports.

use std::sync::Arc;
use std::thread;

use smallvec::SmallVec;

use crate::backend::cuda::codegen::Report;
use crate::backend::cuda::driver::Raw;
use crate::backend::cuda::memory::{
    Engine, InstanceRef, InstanceTable, Request, State, SyncPoints, compute_lanes,
};
use crate::backend::cuda::streams::{Reports, SyncPoint, Verdict};
use crate::data::{Access, DatumRef, Mode};
use crate::error::Result;
use crate::sync::MutexGuard;

/// A long chain gets an event this often, so that waiting for room does not wait for all of it.
const EVENT_INTERVAL: u64 = 256;

/// With more accesses, an event costs less than finding that none is needed.
const MOST_COMPARED: usize = 32;

#[derive(Clone, Copy)]
pub(crate) struct TaskData<'a> {
    pub engine: &'a Arc<Engine>,
    pub accesses: &'a [Access],
}

/// One device's share, on its way to a lane.
pub(crate) struct Acquired {
    pub lane: usize,
    pub marks: SyncPoints,
    /// One for each access.
    pub instances: SmallVec<[InstanceRef; 4]>,
}

/// For each access that reads, the task that wrote the datum if its verdict is still out.
pub(super) type Producers = SmallVec<[Option<Arc<Verdict>>; 6]>;

impl<'a> TaskData<'a> {
    pub fn table(self, datum: &DatumRef) -> &InstanceTable {
        InstanceTable::of(datum, self.engine)
    }

    /// Fails if an input is known to be poisoned.
    pub fn producers(self) -> Result<Producers> {
        let producer = |Access { datum, mode }: &Access| match mode {
            Mode::Patch => self.table(datum).check_patched(),
            _ if mode.reads() => self.table(datum).check_input(),
            _ => Ok(None),
        };
        self.accesses.iter().map(producer).collect()
    }

    /// With no `requests`, the device needs all of each datum.
    pub fn place(self, device: usize, requests: &[Request], ticket: u64) -> Result<Acquired> {
        let want = |at| requests.get(at).copied().unwrap_or(Request::whole(device));
        let (mut marks, mut found) = (SyncPoints::new(), SmallVec::<[_; 6]>::new());
        for (at, Access { datum, mode }) in self.accesses.iter().enumerate() {
            found.push(self.table(datum).prepare((want(at), *mode), ticket, &mut marks)?);
        }
        let (lane, mut instances) = (self.choose_lane(device, &marks)?, SmallVec::new());
        for (at, (Access { datum, .. }, found)) in self.accesses.iter().zip(found).enumerate() {
            let wanted = (want(at), (want(at).device == device).then_some(lane));
            let allocate = || self.table(datum).allocate(wanted, ticket, &mut marks);
            instances.push(found.map_or_else(allocate, Ok)?);
        }
        Ok(Acquired { lane, marks, instances })
    }

    /// A task goes behind one that it follows, if that is the last of its lane, and else on the
    /// lane that has gone longest without a task.
    fn choose_lane(self, device: usize, marks: &[SyncPoint]) -> Result<usize> {
        let State { lanes, benches, .. } = &mut *self.engine.lock()?;
        let last_tasks = || compute_lanes(device).map(|lane| (benches[lane].last_task, lane));
        let followed = last_tasks().filter(|(last, _)| last.tick > 0 && marks.contains(last)).max();
        let (last, lane) = followed.or_else(|| last_tasks().min()).unwrap_or_default();

        // Whatever follows the last task but not this one needs an event between the two.
        let bench = &mut benches[lane];
        bench.tasks += 1;
        let is_covered = |&(serial, wrote): &(u64, bool)| {
            self.accesses
                .iter()
                .any(|it| it.datum.origin.serial == serial && (it.mode.writes() || !wrote))
        };
        let is_superseded = self.accesses.len() <= MOST_COMPARED
            && bench.last_accesses.iter().all(is_covered)
            && !bench.tasks.is_multiple_of(EVENT_INTERVAL);
        if !is_superseded && !lanes.is_complete(last) {
            lanes.event_after(last)?;
        }
        Ok(lane)
    }

    pub fn take_reports(self, count: usize) -> Result<(MutexGuard<'a, State>, Reports)> {
        loop {
            let mut state = self.engine.lock()?;
            if let Some(reports) = state.in_flight.take_reports(count) {
                return Ok((state, reports));
            }
            let oldest = state.in_flight.oldest();
            drop(state);
            match oldest {
                Some(oldest) => self.engine.wait(oldest)?,
                None => thread::yield_now(),
            }
        }
    }

    /// Makes this the last task of `lane`.
    pub fn end_on(self, state: &mut State, lane: usize) -> SyncPoint {
        let (end, bench) = (state.lanes.mark(lane), &mut state.benches[lane]);
        bench.last_task = end;
        bench.last_accesses =
            self.accesses.iter().map(|it| (it.datum.origin.serial, it.mode.writes())).collect();
        end
    }

    /// `writer` gives the verdict on what an access writes.
    pub fn release_data<'v>(
        self,
        acquired: &[Acquired],
        end: SyncPoint,
        writer: impl Fn(usize) -> &'v Arc<Verdict>,
    ) {
        for (at, Access { datum, mode }) in self.accesses.iter().enumerate() {
            let (residence, instances) =
                (self.table(datum), acquired.iter().map(|it| it.instances[at]));
            if mode.writes() {
                residence.note_writes(instances, writer(at), end);
            } else {
                residence.note_reads(instances, end);
            }
        }
    }

    /// After a failure half way: stops what was launched on `lanes`, which may be waiting for what
    /// was not.
    pub fn withdraw(
        self,
        mut state: MutexGuard<'a, State>,
        lanes: &[usize],
        reports: &[Raw<*mut Report>],
    ) -> Result<()> {
        if !lanes.is_empty() {
            // A graph that cannot fail has no report, and none of its kernels waits for another.
            if let Some(report) = reports.first() {
                // SAFETY: the report is this task's, and kernels only poll the word.
                unsafe { (&raw mut (*report.0).abort).write_volatile(1) };
            }
            let ends: SyncPoints = lanes.iter().map(|&lane| state.lanes.mark(lane)).collect();
            drop(state);
            ends.into_iter().try_for_each(|end| self.engine.wait(end))?;
            state = self.engine.lock()?;
        }
        // SAFETY: nothing of the task is on a GPU.
        unsafe { state.in_flight.return_reports(reports) };
        Ok(())
    }
}
