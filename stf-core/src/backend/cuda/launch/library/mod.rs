//! Tasks whose body on a GPU is the user's own code, which puts work on a stream.

mod context;
mod kernel;

use std::sync::Arc;

pub use self::context::Cuda;
pub use self::kernel::{CudaArg, CudaKernel, CudaLaunch};
use super::acquire::{Acquired, TaskData};
use super::clear::Clears;
use super::issue::Job;
use crate::backend::cuda::driver::{Decision, Relay, ServiceKernels};
use crate::backend::cuda::memory::{State, lane_name};
use crate::backend::cuda::streams::Verdict;
use crate::data::{Access, Replicas};
use crate::error::Result;
use crate::timeline::Meter;
use crate::unwind;

/// It is given an address for each access.
pub(crate) type LibraryBody = Arc<dyn Fn(&Cuda<'_>, &[Access], &[u64]) -> Result<()> + Send + Sync>;

pub(crate) struct Library {
    pub device: usize,
    pub body: LibraryBody,
    pub meter: Option<Meter>,
}

impl Job<'_> {
    /// The body runs with no lock that it could need itself, and has its lane to itself.
    ///
    /// # Safety
    ///
    /// It is the turn of a task with the accesses, which are like those that the body expects.
    pub unsafe fn call(&self, Library { device, body, meter }: &Library) -> Result<()> {
        let (engine, accesses) = (self.verdict.engine(), self.accesses);
        let (needs, gpu) = (TaskData { engine, accesses }, engine.devices[*device].gpu);
        if self.label.is_copy && accesses.iter().all(|it| it.datum.member().is_none()) {
            // Whether rows are partly or wholly poisoned decides what is copied, so it has to be known.
            let residences =
                accesses.iter().filter(|it| it.mode.fetches()).map(|it| needs.table(&it.datum));
            residences.filter(|it| it.keeps_contents()).for_each(|it| it.await_writer());
        }
        let producers = needs.producers()?;
        // Bands are left out: a task that fails on one rank's band has failed on all.
        let is_copy = self.label.is_copy && accesses.iter().any(|it| it.datum.member().is_some());
        let clears = if is_copy {
            self.verdict.mark_as_copy();
            Clears::for_copy(needs, *device, &producers)?
        } else {
            Clears::new(needs, *device..device + 1)?
        };
        let (room, mut acquired) =
            engine.with_memory_alone(accesses, |it| needs.place(*device, &[], it))?;
        let relays = self.relays(&acquired, &producers);
        let load = || engine.allocate_in_driver(*device, || ServiceKernels::of(gpu));
        let service =
            (!relays[0].is_empty()).then(|| engine.evicting(&room, accesses, load)).transpose()?;

        let (lane, (mut state, reports)) = (acquired.lane, needs.take_reports(1)?);
        // SAFETY: it is the task's turn, and the one device has all of each datum.
        let wiped = unsafe { clears.wipe(&mut state.lanes, &mut acquired) };
        if let Err(error) = wiped.and_then(|()| state.lanes.follow(lane, &mut acquired.marks)) {
            return needs.withdraw(state, &[], &reports).and(Err(error));
        }
        let started = state.stopwatch.start(state.lanes.stream(lane));
        let cuda = Cuda::new(engine, (&room, accesses), lane, state.lanes.stream(lane));
        drop(state);
        let addresses: Vec<_> =
            acquired.instances.iter().map(|instance| instance.address).collect();
        let called = gpu.run(|| unwind::catch(|| body(&cuda, accesses, &addresses)));
        drop(cuda);

        let mut state = engine.lock()?;
        let State { lanes, stopwatch, .. } = &mut *state;
        let relayed = called.and_then(|()| {
            let mut steps =
                service.iter().flat_map(|service| relays.iter().map(move |it| (service, it)));
            // SAFETY: the stamps are the task's until its end.
            steps.try_for_each(|(service, relays)| unsafe {
                service.relay(lanes.stream(lane), relays)
            })
        });
        if let Err(error) = relayed {
            return needs.withdraw(state, &[lane], &reports).and(Err(error));
        }
        stopwatch.stop(started, lanes, lane, &|| (self.activity(self.role), meter.clone()));
        lanes.note(|| Decision::Launch { lane: lane_name(lane), grid: "its body".to_owned() });
        self.conclude(needs, state, &[acquired], reports, producers, None);
        Ok(())
    }

    /// The body cannot be skipped, but later kernels can. A failed input stamps the first output,
    /// and that stamps the others.
    fn relays(&self, acquired: &Acquired, producers: &[Option<Arc<Verdict>>]) -> [Vec<Relay>; 2] {
        let written = acquired.instances.iter().zip(self.accesses).filter(|it| it.1.mode.writes());
        let (mut outputs, stamp) = (written.map(|it| it.0.stamp), self.verdict.serial);
        let Some(first) = outputs.next() else { return Default::default() };
        let inputs = acquired.instances.iter().zip(producers).filter_map(|(instance, producer)| {
            let failed = producer.as_ref()?.failure_stamp()?;
            Some(Relay { from: instance.stamp, failed, to: first, stamp })
        });
        [
            inputs.collect(),
            outputs.map(|to| Relay { from: first, failed: stamp, to, stamp }).collect(),
        ]
    }
}
