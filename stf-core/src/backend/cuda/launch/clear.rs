//! Starting a `write()` from zeros if the datum's last writer fails.
//!
//! Tasks are issued before their producers have run, so the host may not know yet. A small kernel
//! then goes first, which looks at the datum's stamp and clears the elements if it has to.

use std::ops::Range;

use smallvec::SmallVec;

use super::acquire::{Acquired, Producers, TaskData};
use crate::backend::cuda::driver::ServiceKernels;
use crate::backend::cuda::memory::InstanceRef;
use crate::backend::cuda::streams::Streams;
use crate::data::{Access, Mode, Replicas};
use crate::error::Result;

/// An access whose producer may yet turn out to have failed.
struct Clear {
    access: usize,
    /// The stamp that the failure would leave.
    failed: u64,
    bytes: usize,
    kernels: ServiceKernels,
}

/// The conditional clears that go before one task.
pub(super) struct Clears(SmallVec<[Clear; 2]>);

impl Clears {
    /// Drops old contents that are known to be poisoned. A task on several `devices` first waits for
    /// the producers, since a failure stamps only the device on which it has happened.
    pub fn for_writes(data: TaskData<'_>, devices: Range<usize>) -> Result<Self> {
        Self::new(data, devices.start, |_, Access { datum, mode }| {
            let table = (*mode == Mode::Write).then(|| data.table(datum))?;
            if devices.len() > 1 {
                table.await_writer();
            }
            table.check_written()
        })
    }

    /// For one of the flow's own copies, which runs even if an input fails. Such an input is cleared,
    /// so that the output holds only good elements and zeros.
    pub fn for_copy(data: TaskData<'_>, device: usize, producers: &Producers) -> Result<Self> {
        Self::new(data, device, |at, _| {
            producers[at].as_ref().filter(|it| !it.leaves_contents())?.failure_stamp()
        })
    }

    /// `stamp` gives the stamp on which an access is to be cleared, if there is one.
    fn new(
        TaskData { engine, accesses }: TaskData<'_>,
        device: usize,
        stamp: impl Fn(usize, &Access) -> Option<u64>,
    ) -> Result<Self> {
        let mut clears = SmallVec::new();
        for (access, it) in accesses.iter().enumerate().filter(|_| engine.tasks_can_fault) {
            if let Some(failed) = stamp(access, it) {
                let kernels = engine.service_kernels(device)?;
                clears.push(Clear { access, failed, bytes: it.datum.bytes(), kernels });
            }
        }
        Ok(Self(clears))
    }

    /// # Safety
    ///
    /// It is the turn of the task, and `first` is what it has acquired on its first device.
    pub unsafe fn launch(&self, streams: &mut Streams, first: &mut Acquired) -> Result<()> {
        for &Clear { access, failed, bytes, kernels } in &self.0 {
            let InstanceRef { stamp, address, cleared_for, .. } = first.instances[access];
            if cleared_for == Some(failed) {
                continue;
            }
            streams.follow(first.stream, &mut first.after)?;

            // SAFETY: only a task on one device has clears, so the instance holds all of the datum.
            unsafe { kernels.wipe(stamp, failed, bytes, address).enqueue(&streams[first.stream]) }?;
        }
        Ok(())
    }
}
