//! The two ways to run a kernel.

use super::work::Setup;
use super::{Flow, Handle, Work};
use crate::backend::cpu::{launch_entry, parallel_for_entry};
use crate::error::{Result, TaskLabel};
use crate::executor::Options;
use crate::hierarchy::{IntoShape, Shape};
use crate::kernel::{Hierarchy, Kernel, Point};
use crate::task::{CpuEntry, KernelCall, Launch, Lent, Op, Origin, PointBox, TaskDesc, Typed};
use crate::unwind;

impl Setup {
    /// A task for `op`, with these settings.
    #[track_caller]
    #[inline]
    fn task<'a>(&self, op: Op<'a>) -> TaskDesc<'a> {
        TaskDesc {
            place: self.place,
            ranks: self.ranks,
            options: Options { priority: self.priority, ..Options::default() },
            details: self.details.clone(),
            ..TaskDesc::new(TaskLabel::here(self.name.clone()), Origin::User, op)
        }
    }
}

impl Flow {
    /// Submits a task that calls a kernel once for each point of `shape`.
    ///
    /// Every [`ViewMut`](crate::ViewMut) argument must contain the shape. On one machine and place,
    /// a reduction gives the same bits on every run, whatever the number of workers.
    #[track_caller]
    pub fn parallel_for<K: Kernel<Thread = Point<N>>, const N: usize>(
        &self,
        shape: impl IntoShape<N>,
        work: Work<K>,
    ) -> Result<Handle> {
        self.submit_points(Shape::new(shape), work, Some(parallel_for_entry::<K, N>))
    }

    /// Without a `cpu_entry` the kernel must go to a GPU, and its loops for the CPU are not compiled.
    #[track_caller]
    #[inline]
    pub(super) fn submit_points<K: Kernel<Thread = Point<N>>, const N: usize>(
        &self,
        shape: Shape<N>,
        work: Work<K>,
        cpu_entry: Option<CpuEntry<K>>,
    ) -> Result<Handle> {
        let values = Typed::<K> { bound: work.bound, cpu_entry };
        let call = KernelCall::new(&values, work.setup.arguments.indexing());
        let points = &mut PointBox::new(shape, work.setup.partitioner);
        self.runtime.submit(
            work.setup.task(Op::ParallelFor(call, Lent::Mutable(points))),
            &work.setup.arguments.accesses(),
        )
    }

    /// Submits a task that calls a kernel once for each thread of its
    /// [hierarchy](crate::thread_hierarchy).
    #[track_caller]
    pub fn launch<K: Kernel<Thread: Hierarchy>>(&self, work: Work<K>) -> Result<Handle> {
        self.submit_launch(work, Some(launch_entry::<K>))
    }

    /// `cpu_entry` is as for `submit_points`.
    #[track_caller]
    #[inline]
    pub(super) fn submit_launch<K: Kernel<Thread: Hierarchy>>(
        &self,
        work: Work<K>,
        cpu_entry: Option<CpuEntry<K>>,
    ) -> Result<Handle> {
        let values = Typed::<K> { bound: work.bound, cpu_entry };
        let call = KernelCall::new(&values, work.setup.arguments.indexing());
        let launch = Launch::new(&work.setup.widths, &work.setup.scratch_extents);
        self.runtime
            .submit(work.setup.task(Op::Launch(call, launch)), &work.setup.arguments.accesses())
    }

    /// Compiles and loads a kernel ahead of time, for the GPUs that `work` would run on.
    ///
    /// Nothing runs. Without this call, the kernel's first submission compiles it.
    #[track_caller]
    pub fn compile<K: Kernel>(&self, work: &Work<K>) -> Result<()> {
        unwind::refuse_in_task("compile")?;
        let values = Typed::<K> { bound: work.bound, cpu_entry: None };
        let call = KernelCall::new(&values, work.setup.arguments.indexing());
        let launch = Launch::new(&work.setup.widths, &work.setup.scratch_extents);
        let no_points = PointBox::new(Shape::<0>::from_parts([], []), None);
        let mut task = work.setup.task(match call.def.levels() {
            [] => Op::ParallelFor(call, Lent::Borrowed(&no_points)),
            _ => Op::Launch(call, launch),
        });
        // The places of the data are checked at submission, and do not change the code.
        task.details = None;
        let compiled = self.runtime.resolve(task.place).and_then(|place| {
            task.place = Some(place);
            self.runtime
                .backend_of(task.place)
                .precompile(&mut task, &work.setup.arguments.accesses())
        });
        compiled.map_err(|error| error.in_task(&task.label))
    }
}
