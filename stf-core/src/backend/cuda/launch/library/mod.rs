//! Tasks whose body on a GPU is the user's own code, which puts work on a stream.

mod context;
mod kernel;
mod regions;

use std::slice;
use std::sync::Arc;

pub use self::context::Cuda;
pub use self::kernel::{CudaArg, CudaKernel, CudaLaunch};
pub(crate) use self::regions::RegionCopy;
use super::acquire::{Acquired, Producers, TaskData};
use super::clear::Clears;
use super::issue::Job;
use crate::backend::cuda::driver::{Relay, ServiceKernels};
use crate::backend::cuda::streams::{Decision, State, stream_name};
use crate::data::{Access, Replicas};
use crate::error::Result;
use crate::timeline::Meter;
use crate::unwind;

/// The body of a task, which is given the device address of each access.
pub(crate) type LibraryBody = Arc<dyn Fn(&Cuda<'_>, &[Access], &[u64]) -> Result<()> + Send + Sync>;

pub(crate) struct Library {
    pub device: usize,
    pub body: LibraryBody,
    pub meter: Option<Meter>,
}

impl Job<'_> {
    /// The body runs with no lock that it could need itself, and has its stream to itself.
    ///
    /// # Safety
    ///
    /// It is the turn of a task with the accesses, which are like those that the body expects.
    pub unsafe fn call(&self, library: &Library) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.call_if(library, || true) }.map(drop)
    }

    /// Like `call`, unless the task no longer `goes_ahead`. That is asked whenever the data is about to be
    /// acquired, since eviction can change the answer. Tells whether the task has been issued.
    ///
    /// # Safety
    ///
    /// As for `call`.
    unsafe fn call_if(
        &self,
        &Library { device, ref body, ref meter }: &Library,
        goes_ahead: impl Fn() -> bool,
    ) -> Result<bool> {
        let data @ TaskData { engine, accesses } = self.data();
        let gpu = engine.devices[device].gpu;
        let has_regions = || accesses.iter().any(|it| it.datum.member().is_some());
        if self.label.is_copy && !has_regions() {
            // Whether rows are partly or wholly poisoned decides what is copied, so it has to be known.
            let inputs =
                accesses.iter().filter(|it| it.mode.fetches()).map(|it| data.table(it.datum));
            inputs.filter(|it| it.keeps_contents()).for_each(|it| it.await_writer());
        }
        let producers = data.producers()?;
        // Bands are left out: a task that fails on one rank's band has failed on all.
        let clears = if self.label.is_copy && has_regions() {
            self.completion.mark_as_copy();
            Clears::for_copy(data, device, &producers)?
        } else {
            Clears::for_writes(data, device..device + 1)?
        };
        let mut acquired = Acquired::default();
        let acquire = |ticket| {
            goes_ahead().then(|| data.acquire(device, &[], ticket, &mut acquired)).transpose()
        };
        let (guard, Some(())) = engine.with_memory_alone(accesses, acquire)? else {
            return Ok(false);
        };
        let stream = acquired.stream;
        let relays = self.relays(&acquired, &producers);
        let load = || engine.allocate_in_driver(device, || ServiceKernels::of(gpu));
        let service =
            (!relays[0].is_empty()).then(|| engine.evicting(&guard, accesses, load)).transpose()?;

        let (mut state, reports) = engine.lock_with_reports(1)?;
        // SAFETY: it is the task's turn, and the one device has all of each datum.
        let cleared = unsafe { clears.launch(&mut state.streams, &mut acquired) };
        if let Err(error) = cleared.and_then(|()| state.streams.follow(stream, &mut acquired.after))
        {
            return engine.abort(state, &[], &reports).and(Err(error));
        }
        let started = state.stopwatch.start(&state.streams[stream]);
        let cuda = Cuda::new(data, &guard, stream, &state.streams[stream]);
        drop(state);
        let addresses: Vec<_> = acquired.instances.iter().map(|it| it.address).collect();
        let called = gpu.run(|| unwind::catch(|| body(&cuda, accesses, &addresses)));
        drop(cuda);

        let mut state = engine.lock()?;
        let State { streams, stopwatch, .. } = &mut *state;
        let relayed = called.and_then(|()| {
            let Some(service) = service else { return Ok(()) };
            // SAFETY: the stamps are the task's until its end.
            relays.iter().try_for_each(|it| unsafe { service.relay(&streams[stream], it) })
        });
        if let Err(error) = relayed {
            return engine.abort(state, &[stream], &reports).and(Err(error));
        }
        stopwatch.stop(started, streams, stream, &|| (self.activity(self.role), meter.clone()));
        streams.note(|| Decision::Launch { stream: stream_name(stream), grid: "its body".into() });
        self.put_in_flight(state, slice::from_ref(&acquired), reports, producers, None);
        Ok(true)
    }

    /// The body cannot be skipped, but later kernels can. So there are two steps after it: a failed
    /// input stamps the first output, and that stamps the others.
    fn relays(
        &self,
        Acquired { instances, .. }: &Acquired,
        producers: &Producers,
    ) -> [Vec<Relay>; 2] {
        let stamp = self.completion.serial;
        let written = instances.iter().zip(self.accesses).filter(|it| it.1.mode.writes());
        let mut outputs = written.map(|it| it.0.stamp);
        let Some(first) = outputs.next() else { return Default::default() };
        let inputs = instances.iter().zip(producers).filter_map(|(instance, producer)| {
            let failed = producer.as_ref()?.failure_stamp()?;
            Some(Relay { from: instance.stamp, failed, to: first, stamp })
        });
        let outputs = outputs.map(|to| Relay { from: first, failed: stamp, to, stamp });
        [inputs.collect(), outputs.collect()]
    }
}
