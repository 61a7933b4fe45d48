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

pub(super) use self::attribution::Aftermath;
use self::attribution::Party;
use self::build::{Built, OUTSIDE, OUTSIDE_IN_PART};
use self::layout::{Outline, WORKSPACES, walk};
use super::driver::{
    Decision, MOST_FAULTS, Relay, Service, between_launches, collecting, end_group_on,
    follow_last_group, one_warp,
};
use super::launch::{LaunchPlan, Needs, Placed};
use super::memory::{Cache, Engine, State, lane_name};
use super::streams::{Issued, Mark, Subject, Verdict};
use crate::data::{Access, Mode};
use crate::error::{Error, Result};
use crate::graph::{Item, Kind, Name, Use};
use crate::sync::Mutex;
use crate::timeline::{Activity, Role};

pub(crate) struct Graph {
    pub name: Name,
    device: usize,
    outline: Arc<Outline>,
    /// From the first launch on, unless it is evicted.
    kept: Arc<Mutex<Option<Kept>>>,
}

struct Kept {
    engine: Arc<Engine>,
    device: usize,
    memory: u64,
    last_use: Mark,
    /// For launches in which nothing can fail, and for the others.
    built: [Option<Built>; 2],
}

impl Cache for Mutex<Option<Kept>> {
    fn evict(&self, device: usize) -> bool {
        self.lock().take_if(|kept| kept.device == device).is_some()
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        // SAFETY: each use follows the one before.
        unsafe { self.engine.release(self.device, self.memory, &mut [self.last_use]) };
    }
}

impl Graph {
    /// `uses` sum up those of the items.
    pub fn new(name: Name, device: usize, items: Vec<Item<Arc<LaunchPlan>>>, uses: &[Use]) -> Self {
        let outline = Arc::new(Outline::new(items.into(), uses));
        Self { name, device, outline, kept: Arc::default() }
    }

    pub fn tasks(&self) -> Vec<usize> {
        let mut tasks = Vec::new();
        walk(&self.outline.items, &mut |item| {
            tasks.extend(matches!(item.kind, Kind::Task(_)).then_some(item.tasks.start));
        });
        tasks
    }

    /// # Safety
    ///
    /// It is the turn of a task with the accesses, which are the graph's uses, of data like that
    /// which its tasks were recorded with. `engine` is always the same.
    pub unsafe fn issue(&self, engine: &Arc<Engine>, accesses: &[Access]) -> Result<Arc<Verdict>> {
        let (needs, outline) = (Needs { engine, accesses }, &*self.outline);
        let input = |Access { datum, mode }: &Access| match mode {
            // SAFETY: it is the graph's turn to write it.
            Mode::MayWrite if !datum.is_part() && unsafe { datum.is_unwritten() } => {
                Err(Error::left_unwritten(&**datum))
            }
            _ if mode.fetches() => needs.residence(datum).check_input(),
            _ => Ok(None),
        };
        let party = |access: &Access| Party {
            name: access.datum.naming(),
            keeps_contents: needs.residence(&access.datum).keeps_contents(),
            input: input(access),
            output: access.mode.writes().then(|| Verdict::new(engine)),
        };
        let data: Vec<_> = accesses.iter().map(party).collect();
        let may_fail = outline.may_fail || data.iter().any(Party::may_be_poisoned);
        let (_room, mut placed) = engine.with_room(accesses, |ticket| {
            let placed = needs.place(self.device, &[], ticket)?;
            self.prepare(needs, &placed, may_fail).map(|()| placed)
        })?;
        let (gpu, mut kept) = (engine.devices[self.device].gpu, self.kept.lock());
        let Kept { memory, last_use, built, .. } = kept.as_mut().expect("the room keeps the graph");
        let built =
            built[usize::from(may_fail)].as_ref().expect("the graph has just been prepared");
        placed.marks.push(*last_use);

        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (at, party) in data.iter().enumerate() {
            let (outer, inner) = (placed.spots[at].stamp, *memory + outline.stamp(at));
            let source = match &party.input {
                Ok(producer) => producer.as_ref().and_then(|it| Some((outer, it.failure_stamp()?))),
                Err(_) => Some((*memory + outline.zero(), 0)),
            };
            let stamp = if party.keeps_contents { OUTSIDE_IN_PART } else { OUTSIDE };
            inputs.extend(source.map(|(from, failed)| Relay { from, failed, to: inner, stamp }));
            match (&party.output, built.writers[at]) {
                (None, _) => {}
                (Some(verdict), 0) => verdict.rule_out_failure(),
                (Some(verdict), failed) => {
                    outputs.push(Relay { from: inner, failed, to: outer, stamp: verdict.serial });
                }
            }
        }
        let service = Service::of(gpu)?;
        let most_faults = if may_fail { outline.records.min(MOST_FAULTS) } else { 0 };
        let (mut state, reports) = needs.take_reports(most_faults)?;
        let addresses: Vec<_> = reports.iter().map(|it| it.0.expose_provenance() as u64).collect();
        let launch =
            Sequence { service, built, memory: *memory, inputs, outputs, reports: addresses };
        // SAFETY: the marks order the data and the graph's own memory.
        if let Err(error) = unsafe { self.launch(&mut state, &mut placed, &launch) } {
            return needs.withdraw(state, &[placed.lane], &reports).and(Err(error));
        }
        let (verdict, end) = (Verdict::new(engine), needs.end_on(&mut state, placed.lane));
        *last_use = end;
        let writers: Vec<_> = data.iter().map(|party| party.output.clone()).collect();
        writers.iter().flatten().for_each(|writer| writer.issue(end));
        let subject =
            Subject::Graph(Box::new(Aftermath { outline: Arc::clone(&self.outline), data }));
        state.in_flight.add(end, Issued { verdict: Arc::clone(&verdict), reports, subject });
        drop(state);
        needs.note_uses(&[placed], end, |at| writers[at].as_ref().unwrap_or(&verdict));
        for Access { datum, .. } in accesses.iter().filter(|it| it.mode == Mode::MayWrite) {
            needs.residence(datum).note_may_be_unwritten();
        }
        Ok(verdict)
    }

    /// Makes the driver's graph, or points the one that there is at the data in `placed`.
    fn prepare(
        &self,
        Needs { engine, accesses }: Needs<'_>,
        placed: &Placed,
        may_fail: bool,
    ) -> Result<()> {
        let (device, outline, mut kept) = (self.device, &*self.outline, self.kept.lock());
        let Kept { memory, built, .. } = match &mut *kept {
            Some(kept) => kept,
            None => {
                let bytes = outline.workspace(WORKSPACES) as usize;
                let (memory, last_use) =
                    engine.allocate(placed.lane, bytes, &"a plan's scratch memory")?;
                engine.residents.add_cache(Arc::clone(&self.kept) as _);
                kept.insert(Kept {
                    engine: Arc::clone(engine),
                    device,
                    memory,
                    last_use,
                    built: [None, None],
                })
            }
        };
        let built = &mut built[usize::from(may_fail)];
        let addresses: Vec<_> = placed.spots.iter().map(|spot| spot.address).collect();
        // The driver may refuse any update of a graph, and then a new one is made.
        built.take_if(|old| old.point_at(&addresses).is_err());
        if built.is_none() {
            let gpu = engine.devices[device].gpu;
            let build = || Built::new(gpu, outline, *memory, accesses, &addresses, may_fail);
            match engine.allocate_in_driver(device, build) {
                Ok(new) => *built = Some(new),
                Err(error) => {
                    // Otherwise eviction would free it, and take that for progress, at each attempt.
                    *kept = None;
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    unsafe fn launch(
        &self,
        State { lanes, stopwatch, .. }: &mut State,
        Placed { lane, marks, .. }: &mut Placed,
        Sequence { service, built, memory, inputs, outputs, reports }: &Sequence<'_>,
    ) -> Result<()> {
        let outline = &self.outline;
        let _quiet = outline.is_cooperative.then(between_launches);
        lanes.follow(*lane, marks)?;
        let stream = lanes.stream(*lane);
        if outline.is_cooperative {
            follow_last_group(stream, stream.gpu)?;
        }
        let started = stopwatch.start(stream);
        // SAFETY: the caller's contract, and the arguments are as `service.cuh` has them.
        unsafe {
            if !reports.is_empty() || outline.has_loops {
                stream.zero(*memory, outline.record(outline.records) as usize)?;
            }
            service.relay(stream, inputs)?;
            built.instance.launch(stream)?;
            service.relay(stream, outputs)?;
            if !reports.is_empty() {
                let words = collecting(memory + outline.record(0), outline.records, reports);
                stream.launch(service.collect, one_warp(), &words)?;
            }
        }
        if outline.is_cooperative {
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
    service: Service,
    built: &'a Built,
    memory: u64,
    inputs: Vec<Relay>,
    outputs: Vec<Relay>,
    /// There are none if nothing can fail.
    reports: Vec<u64>,
}
