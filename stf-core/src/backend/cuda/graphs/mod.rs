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

use std::sync::Arc;

pub(super) use self::attribution::IssuedGraph;
use self::attribution::Operand;
use self::build::{Instantiated, OUTSIDE, OUTSIDE_IN_PART};
use self::layout::{Layout, WORKSPACES, walk};
use super::driver::{
    Decision, Dimensions, MOST_FAULTS, Relay, ServiceKernels, end_group_on, follow_last_group,
    launch_lock,
};
use super::launch::{Acquired, LaunchPlan, TaskData};
use super::memory::{Cache, Engine, State, lane_name};
use super::streams::{Issued, Subject, SyncPoint, Verdict};
use crate::data::{Access, Mode};
use crate::error::{Error, Result};
use crate::graph::{Item, Kind, Name, Use};
use crate::sync::Mutex;
use crate::timeline::{Activity, Role};

pub(crate) struct Graph {
    pub name: Name,
    device: usize,
    layout: Arc<Layout>,
    /// From the first launch on, unless it is evicted.
    resources: Arc<Mutex<Option<Resources>>>,
}

struct Resources {
    engine: Arc<Engine>,
    device: usize,
    memory: u64,
    last_use: SyncPoint,
    /// For launches in which nothing can fail, and for the others.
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
        unsafe { self.engine.release(self.device, self.memory, &mut [self.last_use]) };
    }
}

impl Graph {
    /// `uses` sum up those of the items.
    pub fn new(name: Name, device: usize, items: Vec<Item<Arc<LaunchPlan>>>, uses: &[Use]) -> Self {
        let layout = Arc::new(Layout::new(items.into(), uses));
        Self { name, device, layout, resources: Arc::default() }
    }

    pub fn tasks(&self) -> Vec<usize> {
        let mut tasks = Vec::new();
        walk(&self.layout.items, &mut |item| {
            tasks.extend(matches!(item.kind, Kind::Task(_)).then_some(item.tasks.start));
        });
        tasks
    }

    /// # Safety
    ///
    /// It is the turn of a task with the accesses, which are the graph's uses, of data like that
    /// which its tasks were recorded with. `engine` is always the same.
    pub unsafe fn issue(&self, engine: &Arc<Engine>, accesses: &[Access]) -> Result<Arc<Verdict>> {
        let (needs, layout) = (TaskData { engine, accesses }, &*self.layout);
        let input = |Access { datum, mode }: &Access| match mode {
            // SAFETY: it is the graph's turn to write it.
            Mode::MayWrite if !datum.is_part() && unsafe { datum.is_unwritten() } => {
                Err(Error::left_unwritten(&**datum))
            }
            _ if mode.fetches() => needs.table(datum).check_input(),
            _ => Ok(None),
        };
        let operand = |access: &Access| Operand {
            name: access.datum.naming(),
            keeps_contents: needs.table(&access.datum).keeps_contents(),
            input: input(access),
            output: access.mode.writes().then(|| Verdict::new(engine)),
        };
        let data: Vec<_> = accesses.iter().map(operand).collect();
        let may_fail = layout.may_fail || data.iter().any(Operand::may_be_poisoned);
        let (_guard, mut acquired) = engine.with_memory(accesses, |ticket| {
            let acquired = needs.place(self.device, &[], ticket)?;
            self.prepare(needs, &acquired, may_fail).map(|()| acquired)
        })?;
        let (gpu, mut resources) = (engine.devices[self.device].gpu, self.resources.lock());
        let Resources { memory, last_use, built, .. } =
            resources.as_mut().expect("the room keeps the graph");
        let built =
            built[usize::from(may_fail)].as_ref().expect("the graph has just been prepared");
        acquired.marks.push(*last_use);

        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (at, operand) in data.iter().enumerate() {
            let (outer, inner) = (acquired.instances[at].stamp, *memory + layout.stamp(at));
            let source = match &operand.input {
                Ok(producer) => producer.as_ref().and_then(|it| Some((outer, it.failure_stamp()?))),
                Err(_) => Some((*memory + layout.zero(), 0)),
            };
            let stamp = if operand.keeps_contents { OUTSIDE_IN_PART } else { OUTSIDE };
            inputs.extend(source.map(|(from, failed)| Relay { from, failed, to: inner, stamp }));
            match (&operand.output, built.writers[at]) {
                (None, _) => {}
                (Some(verdict), 0) => verdict.rule_out_failure(),
                (Some(verdict), failed) => {
                    outputs.push(Relay { from: inner, failed, to: outer, stamp: verdict.serial });
                }
            }
        }
        let service = ServiceKernels::of(gpu)?;
        let most_faults = if may_fail { layout.records.min(MOST_FAULTS) } else { 0 };
        let (mut state, reports) = needs.take_reports(most_faults)?;
        let addresses: Vec<_> = reports.iter().map(|it| it.0.expose_provenance() as u64).collect();
        let launch =
            Sequence { service, built, memory: *memory, inputs, outputs, reports: addresses };
        // SAFETY: the marks order the data and the graph's own memory.
        if let Err(error) = unsafe { self.launch(&mut state, &mut acquired, &launch) } {
            return needs.withdraw(state, &[acquired.lane], &reports).and(Err(error));
        }
        let (verdict, end) = (Verdict::new(engine), needs.end_on(&mut state, acquired.lane));
        *last_use = end;
        let writers: Vec<_> = data.iter().map(|operand| operand.output.clone()).collect();
        writers.iter().flatten().for_each(|writer| writer.issue(end));
        let subject =
            Subject::Graph(Box::new(IssuedGraph { layout: Arc::clone(&self.layout), data }));
        state.in_flight.add(end, Issued { verdict: Arc::clone(&verdict), reports, subject });
        drop(state);
        needs.release_data(&[acquired], end, |at| writers[at].as_ref().unwrap_or(&verdict));
        for Access { datum, .. } in accesses.iter().filter(|it| it.mode == Mode::MayWrite) {
            needs.table(datum).note_may_be_unwritten();
        }
        Ok(verdict)
    }

    /// Makes the driver's graph, or points the one that there is at the data in `acquired`.
    fn prepare(
        &self,
        TaskData { engine, accesses }: TaskData<'_>,
        acquired: &Acquired,
        may_fail: bool,
    ) -> Result<()> {
        let (device, layout, mut resources) = (self.device, &*self.layout, self.resources.lock());
        let Resources { memory, built, .. } = match &mut *resources {
            Some(resources) => resources,
            None => {
                let bytes = layout.workspace(WORKSPACES) as usize;
                let (memory, last_use) =
                    engine.allocate(acquired.lane, bytes, &"a plan's scratch memory")?;
                engine.evictables.add_cache(Arc::clone(&self.resources) as _);
                resources.insert(Resources {
                    engine: Arc::clone(engine),
                    device,
                    memory,
                    last_use,
                    built: [None, None],
                })
            }
        };
        let built = &mut built[usize::from(may_fail)];
        let addresses: Vec<_> =
            acquired.instances.iter().map(|instance| instance.address).collect();
        // The driver may refuse any update of a graph, and then a new one is made.
        built.take_if(|old| old.point_at(&addresses).is_err());
        if built.is_none() {
            let gpu = engine.devices[device].gpu;
            let build = || Instantiated::new(gpu, layout, *memory, accesses, &addresses, may_fail);
            match engine.allocate_in_driver(device, build) {
                Ok(new) => *built = Some(new),
                Err(error) => {
                    // Otherwise eviction would free it, and take that for progress, at each attempt.
                    *resources = None;
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    unsafe fn launch(
        &self,
        State { lanes, stopwatch, .. }: &mut State,
        Acquired { lane, marks, .. }: &mut Acquired,
        Sequence { service, built, memory, inputs, outputs, reports }: &Sequence<'_>,
    ) -> Result<()> {
        let layout = &self.layout;
        let _launches = layout.is_cooperative.then(launch_lock);
        lanes.follow(*lane, marks)?;
        let stream = lanes.stream(*lane);
        if layout.is_cooperative {
            follow_last_group(stream, stream.gpu)?;
        }
        let started = stopwatch.start(stream);
        // SAFETY: the caller's contract, and the arguments are as `service.cuh` has them.
        unsafe {
            if !reports.is_empty() || layout.has_loops {
                stream.zero(*memory, layout.record(layout.records) as usize)?;
            }
            service.relay(stream, inputs)?;
            built.graph.launch(stream)?;
            service.relay(stream, outputs)?;
            if !reports.is_empty() {
                let words = ServiceKernels::collect_words(
                    memory + layout.record(0),
                    layout.records,
                    reports,
                );
                stream.launch(service.collect, Dimensions::ONE_WARP, &words)?;
            }
        }
        if layout.is_cooperative {
            end_group_on([stream])?;
        }
        let activity = || (Activity { name: self.name.clone(), role: Role::Task(None) }, None);
        stopwatch.stop(started, lanes, *lane, &activity);
        lanes.note(|| Decision::Graph { lane: lane_name(*lane) });
        Ok(())
    }
}

/// What one launch puts on its stream.
struct Sequence<'a> {
    service: ServiceKernels,
    built: &'a Instantiated,
    memory: u64,
    inputs: Vec<Relay>,
    outputs: Vec<Relay>,
    /// There are none if nothing can fail.
    reports: Vec<u64>,
}
