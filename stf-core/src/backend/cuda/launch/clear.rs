//! Starting a `write()` from zeros if the datum's last writer fails.
//!
//! Tasks are issued before their producers have run, so the host may not know yet. A small kernel
//! then goes first, which looks at the datum's stamp and clears the elements if it has to.

use std::ops::Range;

use smallvec::SmallVec;

use super::acquire::{Acquired, Producers, TaskData};
use crate::backend::cuda::driver::{Function, Wipe};
use crate::backend::cuda::memory::InstanceRef;
use crate::backend::cuda::streams::Lanes;
use crate::data::{Mode, Replicas};
use crate::error::Result;

/// An access whose producer may yet turn out to have failed.
struct Clear {
    access: usize,
    /// The stamp that the failure would leave.
    failed: u64,
    bytes: usize,
    kernel: Function,
}

/// The old contents that a task keeps where it does not write.
pub(crate) struct Clears(SmallVec<[Clear; 2]>);

impl Clears {
    /// Drops those that are known to be poisoned. A task on several `devices` first waits for the
    /// producers, since a failure stamps only the device on which it has happened.
    pub fn new(needs: TaskData<'_>, devices: Range<usize>) -> Result<Self> {
        let mut doubts = SmallVec::new();
        for (access, it) in needs.accesses.iter().enumerate().filter(|it| it.1.mode == Mode::Write)
        {
            let residence = needs.table(&it.datum);
            if needs.engine.is_described() {
                continue;
            }
            if devices.len() > 1 {
                residence.await_writer();
            }
            if let Some(failed) = residence.check_kept() {
                let kernel = needs.engine.service_kernels(devices.start)?.wipe;
                doubts.push(Clear { access, failed, bytes: it.datum.bytes(), kernel });
            }
        }
        Ok(Self(doubts))
    }

    /// For one of the flow's own copies, which runs even if an input fails. Each input that may is
    /// cleared then, so that the output holds only good elements and zeros.
    pub fn for_copy(needs: TaskData<'_>, device: usize, producers: &Producers) -> Result<Self> {
        let mut doubts = SmallVec::new();
        for (access, (it, producer)) in needs.accesses.iter().zip(producers).enumerate() {
            if let Some(producer) = producer.as_ref().filter(|it| !it.leaves_contents())
                && let Some(failed) = producer.failure_stamp()
                && !needs.engine.is_described()
            {
                let kernel = needs.engine.service_kernels(device)?.wipe;
                doubts.push(Clear { access, failed, bytes: it.datum.bytes(), kernel });
            }
        }
        Ok(Self(doubts))
    }

    /// Puts a kernel for each doubt on the task's lane.
    ///
    /// # Safety
    ///
    /// It is the turn of the task, and `acquired` is its first device.
    pub unsafe fn wipe(&self, lanes: &mut Lanes, acquired: &mut Acquired) -> Result<()> {
        for &Clear { access, failed, bytes, kernel } in &self.0 {
            lanes.follow(acquired.lane, &mut acquired.marks)?;
            let InstanceRef { stamp, address, .. } = acquired.instances[access];
            let words = Wipe { stamp, failed, bytes, address }.words();
            // SAFETY: only a task on one device has doubts, so the instance holds all of the datum.
            unsafe { lanes.stream(acquired.lane).launch(kernel, Wipe::DIMENSIONS, &words) }?;
        }
        Ok(())
    }
}
