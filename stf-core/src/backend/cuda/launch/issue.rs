//! Putting a task on streams.

use std::mem::offset_of;
use std::sync::Arc;

use smallvec::SmallVec;

use super::acquire::{Acquired, Producers, TaskData};
use super::arguments::{TaskHeader, Words, Workspace};
use super::clear::Clears;
use super::plan::LaunchPlan;
use crate::backend::cuda::codegen::{Report, Reporter};
use crate::backend::cuda::driver::{
    Decision, Dimensions, Function, Link, end_group_on, follow_last_group, launch_lock,
};
use crate::backend::cuda::memory::{
    Bench, InstanceTable, State, SyncPoints, compute_lanes, device_of, lane_name,
};
use crate::backend::cuda::streams::{Issued, IssuedTask, Lanes, Reports, Subject, Verdict};
use crate::data::{Access, Mode};
use crate::error::{Result, TaskLabel};
use crate::hierarchy::WARP_LANES;
use crate::sync::MutexGuard;
use crate::timeline::{Activity, Role};

/// The sizes of `Control` in `prelude/task.cuh`, of the barriers at its start, and of the first of those.
pub(crate) const CONTROL_BYTES: usize = BARRIER_BYTES + 3 * 8;
pub(crate) const BARRIER_BYTES: usize = SYSTEM_BARRIER_BYTES + 2 * 8;
pub(crate) const SYSTEM_BARRIER_BYTES: usize = 2 * 64 * 8;

/// An upload of more bytes is left to a worker, so that the submitter can go on.
const QUICK_UPLOAD: usize = 1 << 20;

/// A task for GPUs.
pub(crate) struct Job<'a> {
    pub label: &'a TaskLabel,
    pub role: Role,
    pub accesses: &'a [Access],
    pub verdict: &'a Arc<Verdict>,
}

impl LaunchPlan {
    pub(crate) fn is_cooperative(&self) -> bool {
        self.parts[0].dimensions.is_cooperative
    }

    /// Whether the other devices use the first one's workspace or barriers.
    fn uses_home(&self) -> bool {
        self.reporter.kernel.is_hierarchy() || self.reporter.kernel.partial_bytes > 0
    }

    /// The kernel that merges the reductions, if there are any.
    pub(crate) fn finish(&self) -> Option<(Function, Dimensions)> {
        let threads = self.partial_count.clamp(1, 1024).next_multiple_of(WARP_LANES);
        Some((self.parts[0].loaded.second?, Dimensions::one_block(threads)))
    }
}

impl Job<'_> {
    /// Whether issuing `plan` with those accesses now would take only a moment.
    pub fn is_quick(plan: &LaunchPlan, accesses: &[Access]) -> bool {
        let may_wait = plan.parts.len() > 1 && accesses.iter().any(|it| it.mode == Mode::Write);
        let is_large_input =
            |access: &&Access| access.mode.fetches() && access.datum.bytes() > QUICK_UPLOAD;
        !may_wait
            && accesses
                .iter()
                .filter(is_large_input)
                .all(|it| InstanceTable::is_on_a_device(&it.datum))
    }

    pub(crate) fn activity(&self, role: Role) -> Activity {
        Activity { name: self.label.name.clone(), role }
    }

    /// # Safety
    ///
    /// It is the turn of a task with the accesses, whose data is like that of the plan's arguments.
    pub unsafe fn issue(&self, plan: &LaunchPlan) -> Result<()> {
        let Self { accesses, verdict, .. } = *self;
        let needs = TaskData { engine: verdict.engine(), accesses };
        let producers = needs.producers()?;
        let failure_stamp = |at: usize| producers[at].as_ref()?.failure_stamp();
        if !plan.may_fail && (0..accesses.len()).all(|at| failure_stamp(at).is_none()) {
            verdict.rule_out_failure();
        }
        let clears = Clears::new(needs, plan.devices())?;
        let (_guard, mut acquired) = needs.engine.with_memory(accesses, |ticket| {
            let mut acquired = SmallVec::<[_; 1]>::new();
            for part in &plan.parts {
                let own = needs.place(part.device, &part.requests, ticket)?;
                needs.engine.grow_workspace(own.lane, CONTROL_BYTES, plan.workspace_bytes)?;
                acquired.push(own);
            }
            Ok(acquired)
        })?;
        let (mut state, reports) = needs.take_reports(acquired.len())?;
        let furniture = |at: usize| {
            let bench = &state.benches[acquired[at].lane];
            Workspace { control: bench.control, workspace: bench.workspace.0 }
        };
        let mut arguments = SmallVec::<[Words; 1]>::new();
        for (at, (part, Acquired { instances, .. })) in plan.parts.iter().zip(&acquired).enumerate()
        {
            let header = TaskHeader {
                serial: verdict.serial,
                report: reports[at].0.expose_provenance() as u64,
                abort: (reports[0].0.expose_provenance() + offset_of!(Report, abort)) as u64,
                own: furniture(at),
                home: furniture(if plan.uses_home() { 0 } else { at }),
                system_barrier: match plan.weakest_link {
                    Link::Atomics => furniture(0).control,
                    _ => needs.engine.system_barrier_on_host(acquired[0].lane),
                },
            };
            let stamp = |at: usize| {
                let producer = failure_stamp(at).unwrap_or(0);
                [instances[at].stamp, producer, accesses[at].mode.writes().into()]
            };
            let mut words = plan.encode(part, header, stamp, |at| instances[at].address);
            if !part.requests.is_empty() {
                plan.set_windows(&mut words, |at| {
                    instances[at].held.window(instances[at].wanted, &accesses[at].datum)
                });
            }
            if !plan.rows.is_empty() {
                plan.set_windows(&mut words, |at| plan.band_window(at, &accesses[at].datum));
            }
            arguments.push(words);
        }

        let mut has_launched = false;
        // SAFETY: the arguments are laid out as the kernel expects, and the marks order its memory.
        let launched = unsafe {
            clears.wipe(&mut state.lanes, &mut acquired[0]).and_then(|()| {
                self.launch(plan, &mut state, &mut acquired, &arguments, &mut has_launched)
            })
        };
        if let Err(error) = launched {
            let lanes: Vec<_> =
                acquired.iter().filter(|_| has_launched).map(|it| it.lane).collect();
            return needs.withdraw(state, &lanes, &reports).and(Err(error));
        }
        self.conclude(needs, state, &acquired, reports, producers, Some(plan.reporter));
        Ok(())
    }

    /// For a task that is on its streams, and ends on the first.
    pub(crate) fn conclude(
        &self,
        needs: TaskData<'_>,
        mut state: MutexGuard<'_, State>,
        acquired: &[Acquired],
        reports: Reports,
        producers: Producers,
        reporter: Option<Reporter>,
    ) {
        let end = needs.end_on(&mut state, acquired[0].lane);
        let inputs = producers.into_iter().zip(self.accesses);
        let inputs = inputs
            .filter_map(|(producer, access)| Some((producer?, access.datum.naming())))
            .collect();
        let subject = Subject::Task(IssuedTask { label: self.label.clone(), reporter, inputs });
        state.in_flight.add(end, Issued { verdict: Arc::clone(self.verdict), reports, subject });
        drop(state);
        needs.release_data(acquired, end, |_| self.verdict);
    }

    /// The other parts start after the home lane's last task, whose bench they use, and the home
    /// lane joins them. `has_launched` is set once there is something to withdraw.
    unsafe fn launch(
        &self,
        plan: &LaunchPlan,
        State { lanes, benches, stopwatch, .. }: &mut State,
        acquired: &mut [Acquired],
        arguments: &[Words],
        has_launched: &mut bool,
    ) -> Result<()> {
        let cooperative = plan.is_cooperative().then(launch_lock);
        let (home, mut start, mut started) = (acquired[0].lane, None, SmallVec::<[_; 1]>::new());
        if cooperative.is_some() {
            hold_until_all_can_start(lanes, benches, acquired)?;
        }
        for Acquired { lane, marks, .. } in acquired.iter_mut() {
            marks.extend(start);
            lanes.follow(*lane, marks)?;
            if cooperative.is_some() {
                // SAFETY: the lane's earlier tasks are done with it by then.
                unsafe { lanes.stream(*lane).zero(benches[*lane].control, BARRIER_BYTES) }?;
            }
            started.push(stopwatch.start(lanes.stream(*lane)));
            start = start.or_else(|| Some(lanes.mark(home)));
        }
        // No event comes between the launches: in a hardware queue that two streams share, it
        // would hold back a part that an earlier one is waiting for.
        for ((part, acquired), words) in plan.parts.iter().zip(&*acquired).zip(arguments) {
            // SAFETY: the caller's contract.
            unsafe { lanes.stream(acquired.lane).launch(part.loaded.run, part.dimensions, words) }?;
            *has_launched = true;
            let lane = acquired.lane;
            lanes.note(|| Decision::Launch {
                lane: lane_name(lane),
                grid: part.dimensions.to_string(),
            });
        }
        if cooperative.is_some() {
            end_group_on(acquired.iter().map(|acquired| lanes.stream(acquired.lane)))?;
        }
        let mut others = SyncPoints::new();
        for (acquired, started) in acquired[1..].iter().zip(started.drain(1..)) {
            stopwatch.stop(started, lanes, acquired.lane, &|| (self.activity(Role::Share), None));
            benches[acquired.lane].last_task = lanes.mark(acquired.lane);
            others.push(benches[acquired.lane].last_task);
        }
        lanes.follow(home, &mut others)?;
        if let Some((finish, dimensions)) = plan.finish() {
            // SAFETY: the caller's contract.
            unsafe { lanes.stream(home).launch(finish, dimensions, &arguments[0]) }?;
        }
        stopwatch.stop(started.pop().flatten(), lanes, home, &|| {
            (self.activity(self.role), plan.meter.clone())
        });
        Ok(())
    }
}

/// Holds back the first part of a cooperative launch, which the others follow, until no earlier work
/// is in the way of any. Otherwise it could run out of patience while another part is still queued.
fn hold_until_all_can_start(
    lanes: &mut Lanes,
    benches: &[Bench],
    acquired: &[Acquired],
) -> Result<()> {
    let home = acquired[0].lane;
    for Acquired { lane, marks, .. } in acquired {
        follow_last_group(lanes.stream(home), lanes.stream(*lane).gpu)?;
        if acquired.len() > 1 {
            let kernels = compute_lanes(device_of(*lane)).map(|lane| benches[lane].last_task);
            kernels.chain(marks.iter().copied()).try_for_each(|mark| lanes.hold(home, mark))?;
        }
    }
    Ok(())
}
