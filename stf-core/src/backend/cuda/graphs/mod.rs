//! Kernels and loops of a plan on one GPU, as a CUDA graph that is made once.
//!
//! The nodes' arguments must not change from one launch to the next, so failures take a detour.
//! Tasks stamp words and leave reports in memory of the graph's own, which each launch zeroes.
//! Small kernels relay stamps between there and the data, and copy faults to the host, which
//! then follows the poison through the tasks just as the GPU did.
//!
//! A launch in which nothing can fail needs none of that, and uses a second graph that has no stamps.

mod attribution;
mod build;
mod layout;

use std::slice;
use std::sync::Arc;

use self::attribution::{IssuedGraph, Operand};
use self::build::{Instantiated, OUTSIDE, OUTSIDE_IN_PART};
use self::layout::WORKSPACES;
pub(crate) use self::layout::{FusedLaunch, Layout};
use super::driver::{
    MOST_FAULTS, Relay, ServiceKernels, end_group_on, follow_last_group, launch_lock,
};
use super::launch::{Acquired, Job, TaskData};
use super::memory::{Cache, Engine, TaskCompletion};
use super::streams::{Decision, Issued, State, SyncPoint, Work, stream_name};
use crate::backend::Overlaid;
use crate::data::{Access, Mode};
use crate::error::{Error, Result};
use crate::graph::Name;
use crate::sync::Mutex;
use crate::timeline::{Activity, Role};

pub(crate) struct Graph {
    name: Name,
    pub device: usize,
    layout: Arc<Layout>,
    /// Made by the first launch, and again after an eviction.
    resources: Arc<Mutex<Option<Resources>>>,
}

/// What a graph holds on its device.
struct Resources {
    engine: Arc<Engine>,
    device: usize,
    memory: u64,
    last_use: SyncPoint,
    /// Whether its stamps and records are all zeros. Even a kernel that cannot fail reads some of them.
    is_zeroed: bool,
    /// The driver's graph for launches in which nothing can fail, and the one for the others.
    built: [Option<Instantiated>; 2],
}

impl Cache for Mutex<Option<Resources>> {
    fn evict(&self, device: usize) -> bool {
        self.lock().take_if(|resources| resources.device == device).is_some()
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        // SAFETY: each use follows the one before.
        unsafe { self.engine.free(self.device, self.memory, &mut [self.last_use]) };
    }
}

impl Graph {
    pub fn new(name: Name, device: usize, layout: Layout) -> Self {
        Self { name, device, layout: Arc::new(layout), resources: Arc::default() }
    }

    /// # Safety
    ///
    /// It is the turn of a task with the accesses, which are the graph's uses, of data like that
    /// which its tasks were recorded with. The engine is always the same.
    pub unsafe fn issue(
        &self,
        Job { accesses, completion, .. }: &Job<'_>,
        serial_shift: u32,
    ) -> Result<()> {
        let data @ TaskData { engine, accesses } =
            TaskData { engine: &completion.engine, accesses };
        let layout = &*self.layout;
        let input = |Access { datum, mode }: &Access| match mode {
            // SAFETY: it is the graph's turn to write it.
            Mode::MayWrite if !datum.is_part() && unsafe { datum.is_unwritten() } => {
                Err(Error::left_unwritten(datum))
            }
            _ if mode.fetches() => data.table(datum).check_input(),
            _ => Ok(None),
        };
        let operand = |access: &Access| Operand {
            name: access.datum.naming(),
            keeps_contents: data.table(access.datum).keeps_contents(),
            input: input(access),
            output: access.mode.writes().then(|| TaskCompletion::new(engine)),
        };
        let overlaid = |it: &Overlaid| Operand {
            name: it.datum.naming(),
            keeps_contents: false,
            input: Ok(None),
            output: None,
        };
        let operands: Vec<_> =
            accesses.iter().map(operand).chain(layout.overlaid.iter().map(overlaid)).collect();
        let may_fail = layout.may_fail || operands.iter().any(|it| it.failure_stamp().is_some());
        let mut acquired = Acquired::default();
        let (_guard, ()) = engine.with_memory(accesses, |ticket| {
            data.acquire(self.device, &[], ticket, &mut acquired)?;
            self.prepare(data, &acquired, may_fail)
        })?;
        let mut resources = self.resources.lock();
        let Resources { memory, last_use, is_zeroed, built, .. } =
            resources.as_mut().expect("it is guarded");
        let built = built[usize::from(may_fail)].as_ref().expect("it has just been prepared");
        acquired.after.push(*last_use);

        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (at, operand) in operands[..accesses.len()].iter().enumerate() {
            let (outer, inner) = (acquired.instances[at].stamp, *memory + layout.stamp(at));
            // The word that stays 0 stands in for the stamp of an input that is known to be poisoned.
            let from = if operand.input.is_ok() { outer } else { *memory + layout.zero() };
            let stamp = if operand.keeps_contents { OUTSIDE_IN_PART } else { OUTSIDE };
            let relay = |failed| Relay { from, failed, to: inner, stamp };
            inputs.extend(operand.failure_stamp().map(relay));
            match (&operand.output, built.writers[at]) {
                (None, _) => {}
                (Some(completion), 0) => completion.rule_out_failure(),
                (Some(completion), failed) => {
                    outputs.push(Relay {
                        from: inner,
                        failed,
                        to: outer,
                        stamp: completion.serial,
                    });
                }
            }
        }
        let service = ServiceKernels::of(engine.devices[self.device].gpu)?;
        let most_faults = if may_fail { layout.records.min(MOST_FAULTS) } else { 0 };
        let (mut state, reports) = engine.lock_with_reports(most_faults)?;
        let addresses = reports.iter().map(|&slot| state.reports.address(slot)).collect();
        let needs_zeros = !std::mem::take(is_zeroed) || may_fail || layout.has_loops;
        let memory = *memory;
        let launch =
            Sequence { service, built, memory, needs_zeros, inputs, outputs, reports: addresses };
        // SAFETY: what the stream follows orders the data and the graph's own memory.
        if let Err(error) = unsafe { self.launch(&mut state, &mut acquired, &launch) } {
            return engine.abort(state, &[acquired.stream], &reports).and(Err(error));
        }
        let end = state.end_task(acquired.stream, accesses);
        (*last_use, *is_zeroed) = (end, !may_fail);
        let writers: Vec<_> = operands.iter().map(|it| it.output.clone()).collect();
        writers.iter().flatten().for_each(|writer| writer.set_end(end));
        let layout = Arc::clone(&self.layout);
        let work = Work::Group(Box::new(IssuedGraph { layout, operands, serial_shift }));
        state.in_flight.add(end, Issued { completion: Arc::clone(completion) as _, reports, work });
        drop(state);
        let writer = |at: usize| writers[at].as_ref().unwrap_or(completion);
        data.release(slice::from_ref(&acquired), end, writer);
        for Access { datum, .. } in accesses.iter().filter(|it| it.mode == Mode::MayWrite) {
            data.table(datum).note_may_be_unwritten();
        }
        Ok(())
    }

    /// Makes the driver's graph, or points the one that there is at the data that has been acquired.
    fn prepare(
        &self,
        TaskData { engine, accesses }: TaskData<'_>,
        acquired: &Acquired,
        may_fail: bool,
    ) -> Result<()> {
        let Self { device, ref layout, .. } = *self;
        let mut resources = self.resources.lock();
        let Resources { memory, built, .. } = match &mut *resources {
            Some(resources) => resources,
            None => {
                let bytes = layout.workspace(WORKSPACES) as usize;
                let (memory, last_use) =
                    engine.allocate(acquired.stream, bytes, &"a plan's scratch memory")?;
                engine.evictables.add_cache(Arc::clone(&self.resources) as _);
                let engine = Arc::clone(engine);
                resources.insert(Resources {
                    engine,
                    device,
                    memory,
                    last_use,
                    is_zeroed: false,
                    built: [None, None],
                })
            }
        };
        let built = &mut built[usize::from(may_fail)];
        let addresses: Vec<_> = acquired.instances.iter().map(|it| it.address).collect();
        // The driver may refuse any update of a graph, and then a new one is made.
        built.take_if(|old| old.point_at(&addresses).is_err());
        if built.is_none() {
            let gpu = engine.devices[device].gpu;
            let build = || Instantiated::new(gpu, layout, *memory, accesses, &addresses, may_fail);
            match engine.allocate_in_driver(device, build) {
                Ok(new) => *built = Some(new),
                Err(error) => {
                    // Otherwise eviction would free them, and take that for progress, at each attempt.
                    *resources = None;
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    unsafe fn launch(
        &self,
        State { streams, stopwatch, .. }: &mut State,
        &mut Acquired { stream: id, ref mut after, .. }: &mut Acquired,
        Sequence { service, built, memory, needs_zeros, inputs, outputs, reports }: &Sequence<'_>,
    ) -> Result<()> {
        let layout = &self.layout;
        let _launches = layout.is_cooperative.then(launch_lock);
        streams.follow(id, after)?;
        let stream = &streams[id];
        if layout.is_cooperative {
            follow_last_group(stream, stream.gpu)?;
        }
        let started = stopwatch.start(stream);
        // SAFETY: the caller's contract, and the arguments are as `service.cuh` has them.
        unsafe {
            if *needs_zeros {
                stream.zero(*memory, layout.record(layout.records) as usize)?;
            }
            service.relay(stream, inputs)?;
            built.graph.launch(stream)?;
            service.relay(stream, outputs)?;
            if !reports.is_empty() {
                let records = memory + layout.record(0);
                service.collect(records, layout.records, reports).enqueue(stream)?;
            }
        }
        if layout.is_cooperative {
            end_group_on([stream])?;
        }
        let activity = || (Activity { name: self.name.clone(), role: Role::Task(None) }, None);
        stopwatch.stop(started, streams, id, &activity);
        streams.note(|| Decision::Graph { stream: stream_name(id) });
        Ok(())
    }
}

/// What one launch puts on its stream.
struct Sequence<'a> {
    service: ServiceKernels,
    built: &'a Instantiated,
    memory: u64,
    needs_zeros: bool,
    inputs: Vec<Relay>,
    outputs: Vec<Relay>,
    /// The addresses to which faults are copied. There are none if nothing can fail.
    reports: Vec<u64>,
}
