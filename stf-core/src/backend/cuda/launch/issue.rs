//! Putting a kernel on streams.

use std::sync::Arc;

use smallvec::SmallVec;

use super::acquire::Producers;
use super::clear::Clears;
use super::kernels::LoadedKernel;
use super::plan::BoxLaunch;
use super::{Acquired, LaunchPlan, TaskData, TaskHeader, Words};
use crate::backend::cuda::codegen::{LOG_COUNT_BYTES, Reporter};
use crate::backend::cuda::driver::{
    Dimensions, Function, GraphLoops, Link, end_group_on, follow_last_group, launch_lock,
};
use crate::backend::cuda::memory::{Engine, InstanceTable, TaskCompletion};
use crate::backend::cuda::streams::{
    Decision, Issued, IssuedTask, LaunchLog, ReportSlots, Reports, SYSTEM_BARRIER_BYTES, State,
    StreamId, Streams, SyncPoint, SyncPoints, Work, Workspace, compute_streams, device_of,
    stream_name,
};
use crate::data::{Access, Mode};
use crate::error::{Result, TaskLabel};
use crate::hierarchy::WARP_LANES;
use crate::sync::MutexGuard;
use crate::timeline::{Activity, Role};

/// The sizes of `Control` in `prelude/task.cuh` with the counts of a log after it, and of the barriers
/// at its start.
pub(crate) const CONTROL_BYTES: usize = LOG_COUNTS + LOG_COUNT_BYTES;
pub(crate) const BARRIER_BYTES: usize = SYSTEM_BARRIER_BYTES + 2 * 8;

/// The offset of those counts.
const LOG_COUNTS: usize = BARRIER_BYTES + 3 * 8;

/// An upload of more bytes is left to a worker, so that the submitter can go on.
const QUICK_UPLOAD: usize = 1 << 20;

/// A task for GPUs.
pub(crate) struct Job<'a> {
    pub label: &'a TaskLabel,
    pub role: Role,
    pub accesses: &'a [Access<'a>],
    pub completion: Arc<TaskCompletion>,
}

impl LaunchPlan {
    pub(crate) fn is_cooperative(&self) -> bool {
        self.parts[0].dimensions.is_cooperative
    }

    /// Whether the other devices use the first one's workspace or barriers.
    fn uses_home(&self) -> bool {
        self.reporter.kernel.is_hierarchy || self.reporter.kernel.reduces()
    }

    /// The kernel that merges the reductions, if there are any.
    pub(crate) fn finish(&self) -> Option<(Function, Dimensions)> {
        let shares = if self.reporter.kernel.partial_bytes.items > 0 {
            usize::MAX
        } else {
            self.partial_count
        };
        let threads = shares.clamp(1, 1024).next_multiple_of(WARP_LANES);
        Some((self.parts[0].loaded.second?, Dimensions::one_block(threads)))
    }

    /// # Safety
    ///
    /// As for `enqueue`, with the `words` of the part that the slab is of.
    unsafe fn enqueue_slab(
        &self,
        streams: &mut Streams,
        stream: StreamId,
        slab: &BoxLaunch,
        mut words: Words,
    ) -> Result<()> {
        self.set_domain(&mut words, &slab.words);
        // SAFETY: the caller's contract, and the slab's points are among the part's.
        unsafe { enqueue(streams, stream, slab.loaded, slab.dimensions, &words) }
    }
}

/// # Safety
///
/// The `words` are laid out as the kernel expects, and the stream follows all that it conflicts with.
#[inline]
unsafe fn enqueue(
    streams: &mut Streams,
    stream: StreamId,
    kernel: &LoadedKernel,
    dimensions: Dimensions,
    words: &[u64],
) -> Result<()> {
    // SAFETY: the caller's contract.
    unsafe { streams[stream].launch(kernel.run, dimensions, words) }?;
    streams.note(|| Decision::Launch { stream: stream_name(stream), grid: dimensions.to_string() });
    Ok(())
}

impl Engine {
    /// Whether that kernel can be in the body of a loop in a CUDA graph.
    pub fn can_loop_over(&self, kernel: &LaunchPlan) -> bool {
        match self.devices[kernel.devices().start].gpu.graph_loops {
            GraphLoops::None => false,
            GraphLoops::ExceptCooperative => !kernel.is_cooperative(),
            GraphLoops::All => true,
        }
    }
}

impl Job<'_> {
    /// Whether issuing `plan` with those accesses now would take only a moment.
    pub fn is_quick(plan: &LaunchPlan, accesses: &[Access]) -> bool {
        let may_wait = plan.parts.len() > 1 && accesses.iter().any(|it| it.mode == Mode::Write);
        let is_large_input =
            |access: &&Access| access.mode.fetches() && access.datum.bytes() > QUICK_UPLOAD;
        let mut large_inputs = accesses.iter().filter(is_large_input);
        !may_wait && large_inputs.all(|it| InstanceTable::is_on_a_device(it.datum))
    }

    pub(super) fn data(&self) -> TaskData<'_> {
        TaskData { engine: &self.completion.engine, accesses: self.accesses }
    }

    pub(super) fn activity(&self, role: Role) -> Activity {
        Activity { name: self.label.name.clone(), role }
    }

    /// # Safety
    ///
    /// It is the turn of a task with the accesses, whose data is like that of the plan's arguments.
    pub unsafe fn issue(&self, plan: &LaunchPlan) -> Result<()> {
        let data @ TaskData { engine, accesses } = self.data();
        let producers = data.producers()?;
        if !plan.may_fail && producers.iter().flatten().all(|it| it.failure_stamp().is_none()) {
            self.completion.rule_out_failure();
        }
        let clears = Clears::for_writes(data, plan.devices())?;
        let mut parts = SmallVec::<[Acquired; 1]>::new();
        parts.resize_with(plan.parts.len(), Acquired::default);
        let (_guard, ()) = engine.with_memory(accesses, |ticket| {
            for (part, acquired) in plan.parts.iter().zip(&mut parts) {
                let inside_reads = part.slabs.as_ref().map_or(&[][..], |it| &it.inside_reads);
                data.acquire_with_halos(
                    part.device,
                    &part.requests,
                    inside_reads,
                    ticket,
                    acquired,
                )?;
                if acquired.scratch_bytes < Some(plan.workspace_bytes) {
                    engine.grow_workspace(acquired.stream, CONTROL_BYTES, plan.workspace_bytes)?;
                }
            }
            Ok(())
        })?;

        let (mut state, reports) = match plan.reporter.kernel.log {
            Some(log) => {
                let gpu = engine.devices[plan.devices().start].gpu;
                engine.lock_with_logs(parts.len(), log.words, gpu)?
            }
            None => engine.lock_with_reports(parts.len())?,
        };
        let workspace = |at: usize| state.compute[parts[at].stream].workspace;
        let mut arguments = SmallVec::<[Words; 1]>::new();
        arguments.resize_with(parts.len(), Words::new);
        for (at, words) in arguments.iter_mut().enumerate() {
            let header = TaskHeader {
                serial: self.completion.serial,
                report: state.reports.address(reports[at]),
                abort: state.reports.address(reports[0]),
                own: workspace(at),
                home: workspace(if plan.uses_home() { 0 } else { at }),
                system_barrier: match plan.weakest_link {
                    Link::Atomics => workspace(0).control,
                    _ => state.reports.system_barrier(parts[0].stream),
                },
                log: log_of(&state.reports, reports[at], workspace(at)).map(LaunchLog::addresses),
            };
            let (part, instances) = (&plan.parts[at], &parts[at].instances[..]);
            let stamp = |at: usize| {
                let failed = producers[at].as_ref().and_then(|it| it.failure_stamp());
                [instances[at].stamp, failed.unwrap_or(0), accesses[at].mode.writes().into()]
            };
            plan.encode(
                part,
                header,
                stamp,
                |at| (accesses[at].datum, instances[at].address),
                words,
            );
            if !part.requests.is_empty() {
                plan.set_windows(words, |at| {
                    instances[at].held.window(instances[at].wanted, accesses[at].datum)
                });
            }
        }

        let mut has_launched = false;
        // SAFETY: the arguments are laid out as the kernel expects, and the parts order its memory.
        let launched = unsafe {
            clears.launch(&mut state.streams, &mut parts[0]).and_then(|()| {
                self.launch(plan, &mut state, &mut parts, &arguments, &reports, &mut has_launched)
            })
        };
        if let Err(error) = launched {
            let streams = Vec::from_iter(parts.iter().filter(|_| has_launched).map(|it| it.stream));
            return engine.abort(state, &streams, &reports).and(Err(error));
        }
        self.put_in_flight(state, &parts, reports, producers, Some(plan.reporter));
        Ok(())
    }

    /// The last step for a task that is on its streams, and ends on the first of them.
    pub(super) fn put_in_flight(
        &self,
        mut state: MutexGuard<'_, State>,
        parts: &[Acquired],
        reports: ReportSlots,
        producers: Producers,
        reporter: Option<Reporter>,
    ) {
        let end = state.end_task(parts[0].stream, self.accesses);
        let inputs = producers.into_iter().zip(self.accesses);
        let inputs = inputs.filter_map(|(it, access)| Some((it?, access.datum.naming()))).collect();
        let work = Work::Task(IssuedTask { label: self.label.clone(), reporter, inputs });
        let completion = Arc::clone(&self.completion);
        state.in_flight.add(end, Issued { completion, reports, work });
        drop(state);
        self.data().release(parts, end, |_| &self.completion);
    }

    /// The other parts start after the home stream's last task, whose workspace they use, and the
    /// home stream joins them. `has_launched` is set once there is something to abort.
    unsafe fn launch(
        &self,
        plan: &LaunchPlan,
        state: &mut State,
        parts: &mut [Acquired],
        arguments: &[Words],
        slots: &[usize],
        has_launched: &mut bool,
    ) -> Result<()> {
        let cooperative = plan.is_cooperative().then(launch_lock);
        if cooperative.is_some() {
            delay_until_all_can_start(state, parts)?;
        }
        let State { streams, compute, stopwatch, reports, .. } = state;
        let home = parts[0].stream;
        let mut home_start = None;
        let mut started = SmallVec::<[_; 1]>::new();
        for (&mut Acquired { stream, ref mut after, .. }, &slot) in parts.iter_mut().zip(slots) {
            after.extend(home_start);
            streams.follow(stream, after)?;
            if cooperative.is_some() {
                // SAFETY: the stream's earlier tasks are done with the barriers by then.
                unsafe { streams[stream].zero(compute[stream].workspace.control, BARRIER_BYTES) }?;
            }
            if let Some(log) = log_of(reports, slot, compute[stream].workspace) {
                // SAFETY: the stream's earlier tasks are done with the counts, and the log is this part's.
                unsafe { log.open(&streams[stream]) }?;
            }
            started.push(stopwatch.start(&streams[stream]));
            home_start = home_start.or_else(|| Some(streams.sync_point(home)));
        }
        // No event comes between the launches: in a hardware queue that two streams share, it
        // would hold back a part that an earlier one is waiting for.
        let mut edges = SmallVec::<[_; 4]>::new();
        for ((part, acquired), words) in plan.parts.iter().zip(&mut *parts).zip(arguments) {
            let Acquired { stream, halos, instances, .. } = acquired;
            let is_on_its_way = |copy: &SyncPoint| !streams.is_past(*stream, *copy);
            let Some(slabs) = part.slabs.as_ref().filter(|_| halos.iter().any(is_on_its_way))
            else {
                // SAFETY: the caller's contract, and the stream is past any halos.
                unsafe { enqueue(streams, *stream, part.loaded, part.dimensions, words) }?;
                *has_launched = true;
                continue;
            };
            // A window without the halos is one run, even if they wrap around, and so is quicker to index.
            let mut narrowed = words.clone();
            plan.set_windows(&mut narrowed, |at| {
                let seen = slabs.inside_reads[at].unwrap_or(instances[at].wanted);
                instances[at].held.window(seen, self.accesses[at].datum)
            });
            // SAFETY: the caller's contract, and the inside reads no halo.
            unsafe { plan.enqueue_slab(streams, *stream, &slabs.inside, narrowed) }?;
            *has_launched = true;
            edges.push((*stream, halos, &slabs.edges, words));
        }
        for (stream, halos, edges, words) in edges {
            streams.follow(stream, halos)?;
            for edge in edges {
                // SAFETY: the caller's contract, and the stream has just followed the halos.
                unsafe { plan.enqueue_slab(streams, stream, edge, words.clone()) }?;
            }
        }
        if cooperative.is_some() {
            end_group_on(parts.iter().map(|it| &streams[it.stream]))?;
        }
        let mut others = SyncPoints::new();
        let other_parts = parts.iter().zip(slots).skip(1);
        for ((&Acquired { stream, .. }, &slot), started) in other_parts.zip(started.drain(1..)) {
            if let Some(log) = log_of(reports, slot, compute[stream].workspace) {
                // SAFETY: as for opening it.
                unsafe { log.close(&streams[stream]) }?;
            }
            stopwatch.stop(started, streams, stream, &|| (self.activity(Role::Share), None));
            compute[stream].last_task = streams.sync_point(stream);
            others.push(compute[stream].last_task);
        }
        streams.follow(home, &mut others)?;
        if let Some((finish, dimensions)) = plan.finish() {
            // SAFETY: the caller's contract.
            unsafe { streams[home].launch(finish, dimensions, &arguments[0]) }?;
        }
        if let Some(log) = log_of(reports, slots[0], compute[home].workspace) {
            // SAFETY: as for opening it.
            unsafe { log.close(&streams[home]) }?;
        }
        let activity = || (self.activity(self.role), plan.meter.clone());
        stopwatch.stop(started.pop().flatten(), streams, home, &activity);
        Ok(())
    }
}

/// The log of the part that has that report and that workspace, if its kernel has one.
fn log_of(reports: &Reports, slot: usize, workspace: Workspace) -> Option<LaunchLog<'_>> {
    Some(LaunchLog {
        memory: reports.logs.of(slot)?,
        counts: workspace.control + LOG_COUNTS as u64,
    })
}

/// Holds back the first part of a cooperative launch, which the others follow, until no earlier work
/// is in the way of any. Otherwise it could run out of patience while another part is still queued.
fn delay_until_all_can_start(
    State { streams, compute, .. }: &mut State,
    parts: &[Acquired],
) -> Result<()> {
    let home = parts[0].stream;
    for Acquired { stream, after, .. } in parts {
        follow_last_group(&streams[home], streams[*stream].gpu)?;
        if parts.len() > 1 {
            let kernels = compute_streams(device_of(*stream)).map(|it| compute[it].last_task);
            kernels.chain(after.iter().copied()).try_for_each(|it| streams.delay(home, it))?;
        }
    }
    Ok(())
}
