//! Acquiring a task's data and a stream before it is issued, and releasing the data afterwards.
//! Kernels, users' bodies and graphs all do this.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::cuda::memory::{Engine, InstanceRef, InstanceTable, Request, TaskCompletion};
use crate::backend::cuda::streams::{Completion, ServiceStream, StreamId, SyncPoint, SyncPoints};
use crate::data::{Access, Datum, Holding, Mode};
use crate::error::Result;

#[derive(Clone, Copy)]
pub(crate) struct TaskData<'a> {
    pub engine: &'a Arc<Engine>,
    pub accesses: &'a [Access<'a>],
}

/// What a task has acquired on one device. It is large, so it is filled in place.
#[derive(Default)]
pub(crate) struct Acquired {
    pub stream: StreamId,
    /// The room in the stream's workspace when the stream was chosen. It never shrinks.
    pub scratch_bytes: Option<usize>,
    /// What the task has to follow.
    pub after: SyncPoints,
    /// The copies of halos, which only the edges have to follow as well.
    pub halos: SyncPoints,
    /// One for each access.
    pub instances: SmallVec<[InstanceRef; 6]>,
}

/// For each access that reads, the task that wrote the datum if its outcome is not yet known.
pub(super) type Producers = SmallVec<[Option<Arc<Completion>>; 6]>;

impl TaskData<'_> {
    pub fn table(self, datum: &Datum) -> &InstanceTable {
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
    pub fn acquire(
        self,
        device: usize,
        requests: &[Request],
        ticket: u64,
        acquired: &mut Acquired,
    ) -> Result<()> {
        self.acquire_with_halos(device, requests, &[], ticket, acquired)
    }

    /// `inside_reads` are those of `SlabLaunches`, or none. Outputs are allocated last, since that is best
    /// done on the task's own stream, whose choice depends on the inputs.
    pub(super) fn acquire_with_halos(
        self,
        device: usize,
        requests: &[Request],
        inside_reads: &[Option<Holding>],
        ticket: u64,
        Acquired { stream, scratch_bytes, after, halos, instances }: &mut Acquired,
    ) -> Result<()> {
        let request = |at| requests.get(at).copied().unwrap_or(Request::whole(device));
        after.clear();
        halos.clear();
        instances.clear();
        for (at, Access { datum, mode }) in self.accesses.iter().enumerate() {
            let (table, earlier) = (self.table(datum), after.len());
            instances.push(table.acquire(request(at), *mode, ticket, after)?);
            if let Some(&Some(part)) = inside_reads.get(at)
                && let Some(written) = table.owned_since(&instances[at], part)
            {
                halos.extend(after.drain(earlier..));
                after.push(written);
            }
        }
        let mut state = self.engine.lock()?;
        *stream = state.choose_stream(device, self.accesses, after)?;
        *scratch_bytes = state.compute[*stream].scratch_bytes;
        drop(state);
        for (at, instance) in instances.iter_mut().enumerate().filter(|it| it.1.is_missing()) {
            let request = request(at);
            let table = self.table(self.accesses[at].datum);
            let remote = (request.device != device).then(|| ServiceStream::Copy.of(request.device));
            *instance = table.allocate(request, remote.unwrap_or(*stream), ticket, after)?;
        }
        Ok(())
    }

    /// Tells each datum of its use by a task that finishes at `end`. `writer` gives the completion
    /// that stands for what an access writes.
    pub fn release<'v>(
        self,
        parts: &[Acquired],
        end: SyncPoint,
        writer: impl Fn(usize) -> &'v Arc<TaskCompletion>,
    ) {
        for (at, Access { datum, mode }) in self.accesses.iter().enumerate() {
            let instances = parts.iter().map(|it| &it.instances[at]);
            if mode.writes() {
                self.table(datum).note_writes(instances, Arc::clone(writer(at)) as _, end);
            } else {
                self.table(datum).note_reads(instances, end);
            }
        }
    }
}
