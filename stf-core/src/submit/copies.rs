//! The tasks that keep regions and private copies in step with their whole.

use super::Runtime;
use super::coherence::Consumer;
use crate::data::{Access, AccessList, CoherenceCopy, CoherenceTask, Datum, Layout, Mode, Route};
use crate::error::Result;
use crate::task::{Body, HostFn, Op, Origin, TaskDesc};

/// The typed code for a private copy; see `Private::code`.
#[derive(Clone, Copy)]
pub(crate) struct Combiner {
    pub clear: fn(&mut [u8]),
    /// The kernel that clears a private copy, or that combines it into a whole that is given. Both
    /// are row-major, and have one shape.
    pub kernel: fn(&Datum, Option<&Datum>) -> Op<'static>,
}

impl Runtime {
    /// A lowered task with the line of its consumer. `last_gpu` tells where a datum was last used.
    pub(super) fn task_for<'a>(
        &self,
        task: CoherenceTask<'a>,
        consumer: Consumer<'_>,
        last_gpu: impl Fn(&Datum) -> Option<usize>,
        is_unwritten: impl Fn(&Datum) -> bool,
    ) -> Result<(TaskDesc<'static>, AccessList<'a>)> {
        let whole = task.whole();
        // A hidden task has the place of the whole's last one, so that it moves no later copy.
        let last = self.gpus.as_ref().and_then(|_| last_gpu(whole));
        let copy = match task {
            CoherenceTask::Copy(copy) => copy,
            CoherenceTask::Claim(region, aliasing) => {
                return Ok(self.claim_task(region, aliasing, is_unwritten(whole), last, consumer));
            }
            CoherenceTask::Detach { regions, follower } => {
                return Ok(self.detach_task(regions, follower, last, consumer));
            }
            CoherenceTask::Fence { regions, .. } => {
                return Ok(self.fence_task(whole, regions, last, consumer));
            }
        };
        let (region, gpu) = (copy.member(), consumer.gpu_for(whole, last));
        if !region.can_alias() {
            return self.copy_task(copy, gpu, consumer);
        }
        let gpu = gpu.filter(|&gpu| self.fits_with_whole(region, gpu));
        let CoherenceCopy::Merge { mode, .. } = copy else {
            return Ok(self.split_task(region, gpu, consumer));
        };
        let (mut task, accesses) = self.merge_task(region, mode, gpu, consumer);
        // A download waits for the GPU, which must not hold up a worker.
        task.options.blocking = gpu.is_none() && self.gpus.is_some() && last_gpu(region).is_some();
        Ok((task, accesses))
    }

    fn fits_with_whole(&self, member: &Datum, gpu: usize) -> bool {
        let bytes = member.whole().bytes() + member.bytes();
        self.gpus.as_ref().is_some_and(|it| bytes < it.capacity(gpu) / 2)
    }

    /// For a member that has memory of its own. The task runs on `gpu` if it can.
    fn copy_task<'a>(
        &self,
        copy: CoherenceCopy<'a>,
        gpu: Option<usize>,
        consumer: Consumer<'_>,
    ) -> Result<(TaskDesc<'static>, AccessList<'a>)> {
        let datum = copy.member();
        let (member, whole) = (datum.member().expect("a copy is for a member"), datum.whole());
        let fits = |gpu: &usize| self.fits_with_whole(datum, *gpu);
        let along = |route: Route| {
            let can_copy = self.gpus.as_ref().is_some_and(|it| it.can_copy(&route));
            (Op::Copy(route.into()), gpu.filter(fits).filter(|_| can_copy), None)
        };
        let combiner = || -> Combiner {
            *member
                .private
                .as_ref()
                .and_then(|it| it.code.downcast_ref())
                .expect("`accumulate` made it")
        };
        let has_kernels = member.mirrors_whole() && whole.layout() == Layout::RowMajor;
        let kernel_or = |gpu: Option<usize>, whole, on_host: HostFn| match gpu.filter(fits) {
            Some(gpu) if has_kernels => ((combiner().kernel)(datum, whole), Some(gpu), None),
            _ => (Op::Host, None, Some(on_host)),
        };
        let (name, (op, gpu, on_host), source, target) = match (copy, &member.private) {
            (CoherenceCopy::Fill(_), None) => {
                ("split", along(member.route()), Some(whole), (datum, Mode::Overwrite))
            }
            (CoherenceCopy::Merge { mode, .. }, None) => {
                ("merge", along(member.route().reversed()), Some(datum), (whole, mode))
            }
            (CoherenceCopy::Fill(_), Some(private)) => {
                let gpu =
                    private.slot.checked_sub(self.pool.workers).filter(|_| self.ranks.is_none());
                let work = kernel_or(gpu, None, clearing(combiner().clear));
                ("clear", work, None, (datum, Mode::Overwrite))
            }
            (CoherenceCopy::Merge { .. }, Some(private)) => {
                let (combine, route) = (private.combine, member.route().reversed());
                let on_host = HostFn::new(move |_, accesses| {
                    let (source, target) = (accesses[0].datum, accesses[1].datum);
                    // SAFETY: it is the turn of a task that reads the one and writes the other.
                    unsafe { combine(&route, source, target) };
                    Ok(())
                });
                (
                    "combine",
                    kernel_or(gpu, Some(whole), on_host),
                    Some(datum),
                    (whole, Mode::ReadWrite),
                )
            }
        };
        let accesses = source.map(|source| (source, Mode::Read)).into_iter().chain([target]);
        let accesses = AccessList(accesses.map(|(datum, mode)| Access { datum, mode }).collect());
        let label = consumer.label_for(name);
        let mut task = TaskDesc::new(label, Origin::Coherence, op).on(self.gpu_place(gpu));
        task.body = on_host.map_or(Body::None, Body::Shared);
        task.options.affinity = consumer.affinity;
        self.backend_of(task.place).lower(&mut task, &accesses).map(|()| (task, accesses))
    }
}

/// The body of a task that fills its one datum with an operation's identity.
pub(super) fn clearing(clear: fn(&mut [u8])) -> HostFn {
    HostFn::new(move |_, accesses| {
        // SAFETY: it is the turn of a task that writes the datum.
        clear(unsafe { accesses[0].datum.as_bytes_mut() });
        Ok(())
    })
}
