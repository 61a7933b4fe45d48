//! CUDA as a `Backend`.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use super::driver::{copies_needed, count_gpus, gpu_uuids};
use super::graphs::{FusedLaunch, Graph, Layout};
use super::launch::{
    self, Cuda, EpochJob, Job, LaunchPlan, Library, LibraryBody, RegionCopy, Target, run_threads,
};
use super::memory::{Engine, TaskCompletion};
use super::survey::{pass_record, survey};
use crate::backend::{
    AliasRequest, Backend, Decision, ForeignUse, Fused, Fusion, GpuModel, Joining, Registration,
    Settings, ThreadsCall,
};
use crate::comm::Network;
use crate::data::{Access, Datum, Mode, Route};
use crate::error::{Result, TaskLabel, bail};
use crate::executor::{Failures, Preparation, prepare};
use crate::spawn::Feed;
use crate::task::{
    Body, Completion, DeviceKind, DeviceTask, HostFn, Issue, Mapping, Moment, Op, Origin, TaskDesc,
};
use crate::timeline::{Memory, Role};

/// A copy that would take more calls of the driver is made on the host.
const MOST_COPIES: usize = 256;

pub(in crate::backend) static REGISTRATION: Registration = Registration {
    kind: &DeviceKind { name: "cuda", is_gpu: true },
    count: count_gpus,
    uuids: gpu_uuids,
    open,
    source: launch::source,
    pass_record,
    survey,
};

struct CudaBackend {
    engine: Arc<Engine>,
    /// `None` in a dry run, which estimates the tasks that have a thread of their own like any other.
    network: Option<Network>,
}

fn open(settings: Settings<'_>) -> Result<Arc<dyn Backend>> {
    Ok(Arc::new(CudaBackend { network: settings.network.cloned(), engine: Engine::new(settings)? }))
}

impl Cuda<'_> {
    /// The `NativeBody::code` for `body`, which is given the device address of each access.
    pub(crate) fn native_code(
        body: impl Fn(&Cuda<'_>, &[Access], &[u64]) -> Result<()> + Send + Sync + 'static,
    ) -> Arc<dyn Any + Send + Sync> {
        Arc::new(Arc::new(body) as LibraryBody)
    }
}

impl CudaBackend {
    fn target<'a>(&'a self, task: &'a TaskDesc<'_>, accesses: &'a [Access<'a>]) -> Target<'a> {
        let is_remote = accesses.iter().any(|it| it.mode == Mode::Remote);
        Target {
            engine: &self.engine,
            devices: task.place.expect("the task has been placed").range(),
            call: task.kernel().expect("the task is a kernel"),
            accesses,
            data_places: task.details.as_ref().map_or(&[], |details| &details.data_places),
            band: if let Op::ParallelFor(_, points) = &task.op { points.band } else { None },
            epoch_sharers: is_remote
                .then(|| self.network.as_ref().map_or(1, Network::ranks_per_gpu)),
        }
    }

    fn lower_kernel(&self, task: &mut TaskDesc<'_>, accesses: &[Access]) -> Result<()> {
        let target = self.target(task, accesses);
        let (mut plan, mapping) = match &task.op {
            Op::ParallelFor(_, points) => (LaunchPlan::for_points(&target, &points.own())?, None),
            Op::Launch(_, launch) => {
                let (plan, geometry) = LaunchPlan::for_threads(&target, launch)?;
                (plan, Some(Arc::new(Mapping { geometry, strategy: None })))
            }
            _ => unreachable!("the task is a kernel"),
        };
        plan.bind(&|visit| target.call.values.leaves(visit), accesses);
        plan.meter = task.meter().cloned();
        task.body = match target.epoch_sharers.and(self.network.clone()) {
            Some(network) => {
                (task.options.blocking, task.options.preparation) = (true, Preparation::Never);
                Body::Shared(self.in_epoch(plan, network, task.label.clone()))
            }
            None => Body::Device(Arc::<LaunchPlan>::from(plan)),
        };
        if let Op::Launch(_, launch) = &mut task.op {
            launch.mapping = mapping;
        }
        Ok(())
    }

    /// A kernel with remote accesses has a thread of its own, which waits for it.
    fn in_epoch(&self, plan: Box<LaunchPlan>, network: Network, label: TaskLabel) -> HostFn {
        let engine = Arc::clone(&self.engine);
        HostFn::new(move |workers, accesses| {
            let remote =
                Vec::from_iter(accesses.iter().copied().filter(|it| it.mode == Mode::Remote));
            let job = EpochJob {
                engine: &engine,
                plan: &plan,
                network: &network,
                label: &label,
                accesses,
            };
            // SAFETY: it is the task's turn, with data like that which the plan was bound to.
            unsafe { job.run(prepare(&remote, workers)) }
        })
    }
}

impl Backend for CudaBackend {
    fn lower(&self, task: &mut TaskDesc<'_>, accesses: &[Access]) -> Result<()> {
        let device = task.place.expect("the task has been placed").first;
        let body: LibraryBody = match &task.op {
            Op::ParallelFor(..) | Op::Launch(..) => return self.lower_kernel(task, accesses),
            // Its closure calls `run_threads`, which brings the data itself.
            Op::Threads if self.network.is_some() => {
                task.options.preparation = Preparation::Never;
                return Ok(());
            }
            Op::Native(body) => match body.code.downcast_ref() {
                Some(code) => Arc::clone(code),
                None => bail!(Mapping, "its body is for another kind of GPU"),
            },
            Op::Copy(route) if task.origin == Origin::Coherence => {
                task.body = Body::Device(Arc::new(RegionCopy { device, route: Arc::clone(route) }));
                return Ok(());
            }
            Op::Copy(route) => {
                let route = Arc::clone(route);
                // SAFETY: the route is for the task's first two accesses.
                Arc::new(move |cuda, _, at| unsafe { cuda.copy(&route, at[0], at[1]) })
            }
            Op::Timestamp(moment) => {
                let moment = Arc::clone(moment);
                Arc::new(move |cuda, _, _| {
                    cuda.timestamp().map(|now| _ = moment.set(Moment::Device(Box::new(now))))
                })
            }
            Op::Freeze(address) => {
                let address = Arc::clone(address);
                Arc::new(move |cuda, accesses, at| {
                    cuda.engine().pin(accesses[0].datum, device, *address.get_or_init(|| at[0]));
                    Ok(())
                })
            }
            // Issuing brings the data, and that is all that the others do.
            _ => Arc::new(|_, _, _| Ok(())),
        };
        task.body = Body::Device(Arc::new(Library { device, body, meter: task.meter().cloned() }));
        Ok(())
    }

    fn precompile(&self, task: &mut TaskDesc<'_>, accesses: &[Access]) -> Result<()> {
        let target = self.target(task, accesses);
        match &task.op {
            Op::Launch(_, launch) => LaunchPlan::for_threads(&target, launch).map(drop),
            _ => LaunchPlan::prepare_points(&target),
        }
    }

    unsafe fn run_threads(&self, call: ThreadsCall<'_>, feed: &Feed) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { run_threads(&self.engine, call, feed) }
    }

    fn new_completion(&self) -> Arc<dyn Completion> {
        TaskCompletion::new(&self.engine)
    }

    fn poll(&self) {
        self.engine.look();
    }

    fn wait_all(&self) -> Result<()> {
        self.engine.wait_all()
    }

    fn hand_over(&self, failures: &Failures) {
        failures.take_over(&self.engine.failures);
    }

    fn tasks_in_flight(&self) -> Vec<TaskLabel> {
        self.engine.tasks_in_flight()
    }

    fn can_join(&self, task: &dyn DeviceTask, is_in_loop: bool) -> Option<usize> {
        let plan: &LaunchPlan = (task as &dyn Any).downcast_ref()?;
        // A graph has no logs, since its arguments are the same for each launch.
        let plan = Some(plan).filter(|plan| plan.reporter.kernel.log.is_none())?;
        plan.only_device().filter(|_| !is_in_loop || self.engine.can_loop_over(plan))
    }

    fn join(
        &self,
        Joining { name, device, items, uses, fused, overlaid }: Joining<'_>,
    ) -> Arc<dyn DeviceTask> {
        let items = items.into_iter().map(|item| item.map(|task| downcast(task))).collect();
        let fused = fused.iter().map(|Fused { tasks, body, accesses }| {
            (
                tasks[0],
                FusedLaunch {
                    tasks: tasks.len(),
                    plan: downcast(Arc::clone(body) as _),
                    accesses: accesses.clone(),
                },
            )
        });
        Arc::new(Graph::new(name, device, Layout::new(items, uses, fused.collect(), overlaid)))
    }

    fn fuse(&self, fusion: &Fusion<'_>) -> Result<(Arc<dyn DeviceTask>, Vec<usize>)> {
        let (first, accesses) = &fusion.tasks[0];
        let (plan, accesses) = LaunchPlan::for_fusion(&self.target(first, accesses), fusion)?;
        Ok((Arc::<LaunchPlan>::from(plan), accesses))
    }

    fn capacity(&self, device: usize) -> usize {
        self.engine.capacity(device)
    }

    fn room_on(&self, device: usize) -> usize {
        self.engine.room_on(device)
    }

    fn can_copy(&self, route: &Route) -> bool {
        copies_needed(route) <= MOST_COPIES
    }

    unsafe fn alias(&self, region: &Datum, request: AliasRequest) -> bool {
        // SAFETY: the caller's contract. After an error the region is used without an alias, and
        // if the cause lasts, the task that needs the region reports it.
        unsafe { self.engine.alias(region, request) }.unwrap_or(false)
    }

    unsafe fn merge(
        &self,
        label: &TaskLabel,
        accesses: &[Access],
        route: &Arc<Route>,
        placed: Option<usize>,
    ) -> Result<bool> {
        let completion = TaskCompletion::new(&self.engine);
        // SAFETY: the caller's contract.
        unsafe { Job { label, role: Role::Share, accesses, completion }.merge(route, placed) }
    }

    unsafe fn borrow(
        &self,
        datum: &Datum,
        ForeignUse { device, address, stream }: ForeignUse,
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.engine.borrow(datum, (device, address), stream) }
    }

    unsafe fn thaw(&self, access: Access<'_>, ForeignUse { device, address, stream }: ForeignUse) {
        // SAFETY: the caller's contract.
        if let Err(error) = unsafe { self.engine.unpin(access, (device, address), stream) } {
            self.engine.lose(error);
        }
    }

    fn models(&self) -> Vec<GpuModel> {
        self.engine.models()
    }

    fn seconds_per_byte(&self, from: Memory, to: Memory) -> Option<f64> {
        self.engine.seconds_per_byte(from, to)
    }

    fn take_decisions(&self) -> Vec<Decision> {
        self.engine.take_decisions()
    }

    fn peak_bytes(&self) -> Vec<usize> {
        self.engine.peak_bytes()
    }
}

fn downcast<T: Any + Send + Sync>(erased: Arc<dyn Any + Send + Sync>) -> Arc<T> {
    erased.downcast().expect("this back end has made it")
}

fn job_of(Issue { label, role, accesses, completion, .. }: Issue<'_>) -> Job<'_> {
    Job { label, role, accesses, completion: downcast(Arc::clone(completion) as _) }
}

impl DeviceTask for LaunchPlan {
    fn devices(&self) -> Range<usize> {
        self.devices()
    }

    fn is_quick(&self, accesses: &[Access]) -> bool {
        Job::is_quick(self, accesses)
    }

    fn grid(&self) -> Option<String> {
        Some(self.parts[0].dimensions.to_string())
    }

    unsafe fn issue(&self, issue: Issue<'_>) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { job_of(issue).issue(self) }
    }
}

impl DeviceTask for Library {
    fn devices(&self) -> Range<usize> {
        self.device..self.device + 1
    }

    unsafe fn issue(&self, issue: Issue<'_>) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { job_of(issue).call(self) }
    }
}

impl DeviceTask for RegionCopy {
    fn devices(&self) -> Range<usize> {
        self.device..self.device + 1
    }

    unsafe fn issue(&self, issue: Issue<'_>) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { job_of(issue).copy_region(self) }
    }
}

impl DeviceTask for Graph {
    fn devices(&self) -> Range<usize> {
        self.device..self.device + 1
    }

    unsafe fn issue(&self, issue: Issue<'_>) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.issue(&job_of(issue), issue.serial_shift) }
    }
}
