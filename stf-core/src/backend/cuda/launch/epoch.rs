//! A kernel with remote accesses. Its task has a thread of its own, which waits for it while another
//! serves the ring. The ring and the windows are in pinned memory, which both the GPU and the proxy
//! reach, so symmetric data is copied there and back.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{iter, thread};

use super::lease::StreamLease;
use super::{CONTROL_BYTES, LaunchPlan, TaskHeader, Words};

use crate::backend::cuda::codegen::Report;
use crate::backend::cuda::driver::{Pinned, extend_group_to, follow_last_group, launch_lock};
use crate::backend::cuda::memory::Engine;
use crate::backend::cuda::streams::{LaunchLog, Workspace};
use crate::comm::{Epoch, EpochBuffers, FIRST_WINDOW, Network, WORKSPACE};
use crate::data::{Access, Datum, Mode};
use crate::error::{Result, TaskLabel, bail};

/// The words of a `Link` in `prelude/remote.cuh` that come before its table.
const LINK_WORDS: usize = 7;

/// Each part of an allocation starts on a multiple of this.
const ALIGNMENT: usize = 256;

pub(crate) struct EpochJob<'a> {
    pub engine: &'a Arc<Engine>,
    pub plan: &'a LaunchPlan,
    pub network: &'a Network,
    pub label: &'a TaskLabel,
    pub accesses: &'a [Access<'a>],
}

/// All the memory that the kernel needs. It is allocated before any rank launches, since allocating
/// may wait for kernels.
struct EpochMemory<'a> {
    lease: StreamLease<'a>,
    /// The report, the link on its way to the GPU, the service memory, and then each window.
    pinned: Pinned,
    /// Where each of those parts starts.
    offsets: Vec<usize>,
    link_bytes: usize,
    /// The device address of the control block, which the link and then the scratch memory follow.
    control: u64,
}

impl Drop for EpochMemory<'_> {
    fn drop(&mut self) {
        if self.lease.synchronize().is_ok() {
            // SAFETY: the stream is idle, and the epoch has ended, so no other rank uses it.
            unsafe { self.pinned.free() };
        }
    }
}

impl EpochMemory<'_> {
    fn part(&self, at: usize) -> *mut u8 {
        self.pinned.start().wrapping_add(self.offsets[at])
    }
}

impl EpochJob<'_> {
    fn windows(&self) -> impl Iterator<Item = &Datum> {
        self.accesses.iter().filter(|it| it.mode == Mode::Remote).map(|it| it.datum)
    }

    /// # Safety
    ///
    /// It is the turn of a task with the accesses, which are like those that the plan was bound to. If
    /// `brought` is `Ok`, the remote ones are on the host.
    pub unsafe fn run(&self, brought: Result<()>) -> Result<()> {
        let others =
            Vec::from_iter(self.accesses.iter().copied().filter(|it| it.mode != Mode::Remote));
        // SAFETY: the caller's contract.
        let memory = match brought.and_then(|()| unsafe { self.allocate(&others) }) {
            Ok(memory) => memory,
            Err(error) => return Epoch::run(self.network, self.label, Err(error), &mut |_| Ok(())),
        };
        let copies = || self.windows().zip((3..).map(|at| memory.part(at)));
        // SAFETY: each window has room in the pinned memory, which only the epoch uses while it lasts.
        unsafe {
            copies().for_each(|(datum, copy)| copy.copy_from(datum.start(), datum.bytes()));
            let ranks = self.network.ranks();
            let mut starts = copies().map(|it| it.1);
            let service = (memory.part(2), EpochBuffers::service_bytes(ranks, self.accesses));
            let start = |_: &Datum| starts.next().expect("there is one for each");
            let buffers = EpochBuffers::new(service, ranks, self.accesses, start, true);
            Epoch::run(self.network, self.label, Ok(buffers), &mut |epoch| {
                self.launch(&memory, epoch)
            })?;
            copies().for_each(|(datum, copy)| copy.copy_to(datum.start(), datum.bytes()));
        }
        Ok(())
    }

    unsafe fn allocate<'a>(&'a self, accesses: &'a [Access<'a>]) -> Result<EpochMemory<'a>> {
        let Self { engine, plan, label, .. } = *self;

        // SAFETY: the contract of `run`.
        let mut lease = unsafe { StreamLease::new(engine, plan.parts[0].device, label, accesses) }?;
        let ranks = self.network.ranks();
        let link_bytes = 8 * (LINK_WORDS + ranks * (FIRST_WINDOW + self.windows().count()));
        let link_bytes = link_bytes.next_multiple_of(ALIGNMENT);
        let bytes = CONTROL_BYTES.next_multiple_of(ALIGNMENT) + link_bytes + plan.workspace_bytes;
        let control = lease.allocate(bytes, "a kernel with remote accesses")?;
        // SAFETY: it has just been allocated.
        unsafe { lease.stream.zero(control, CONTROL_BYTES) }?;
        lease.reserve_log(plan.reporter.kernel.log.map_or(0, |log| log.words))?;
        let sizes =
            [size_of::<Report>(), link_bytes, EpochBuffers::service_bytes(ranks, self.accesses)];
        let mut offsets = vec![0];
        for size in sizes.into_iter().chain(self.windows().map(Datum::bytes)) {
            offsets.push(offsets[offsets.len() - 1] + size.next_multiple_of(ALIGNMENT));
        }
        let pinned = Pinned::zeroed(lease.stream.gpu, offsets[offsets.len() - 1])?;
        Ok(EpochMemory { lease, pinned, offsets, link_bytes, control })
    }

    /// The words of a `Link`. Its table has 0 for the windows of a rank that is not addressable.
    fn link(epoch: &Epoch) -> impl Iterator<Item = u64> {
        let terms = &epoch.endpoint.terms;
        let own = epoch.own_windows();
        let head: [_; LINK_WORDS] = [
            0,
            epoch.ring_address(),
            epoch.endpoint.rank as u64,
            terms.ranks as u64,
            own.len() as u64,
            own[WORKSPACE].len() as u64,
            terms.shuffle.is_some().into(),
        ];
        let of_rank = move |rank| {
            let windows = epoch.windows_of(rank).unwrap_or_default().iter();
            let starts = windows.map(|it| it.start().expose_provenance() as u64);
            starts.chain(iter::repeat(0)).take(own.len())
        };
        head.into_iter().chain((0..terms.ranks).flat_map(of_rank))
    }

    unsafe fn launch(&self, memory: &EpochMemory<'_>, epoch: &Epoch) -> Result<()> {
        let EpochMemory { lease, link_bytes, control, .. } = memory;
        let link = control + CONTROL_BYTES.next_multiple_of(ALIGNMENT) as u64;
        // The report comes first, and starts with its abort word.
        let report = memory.pinned.words();
        let staged = &report[memory.offsets[1] / 8..][..link_bytes / 8];
        staged.iter().zip(Self::link(epoch)).for_each(|(word, value)| word.store(value, Relaxed));

        let mut others = lease.addresses.iter();
        let address =
            |it: &Access| if it.mode == Mode::Remote { Some(&link) } else { others.next() };
        let addresses = Vec::from_iter(self.accesses.iter().filter_map(address));
        let own = Workspace { control: *control, scratch: link + *link_bytes as u64 };
        let header = TaskHeader::on_one_device(1, memory.pinned.address(), own);
        let header = TaskHeader { log: lease.log().map(LaunchLog::addresses), ..header };
        let mut words = Words::new();
        let data = |at: usize| (self.accesses[at].datum, *addresses[at]);
        self.plan.encode(&self.plan.parts[0], header, |_| [0; 3], data, &mut words);

        let has_ended = AtomicBool::new(false);
        let serve = || {
            epoch.endpoint.poll_until(|| {
                epoch.failure().inspect(|_| report[0].store(1, Relaxed));
                has_ended.load(Acquire)
            });
        };
        thread::scope(|scope| {
            // A call of the driver can wait for the kernel, so this thread cannot serve it too.
            let builder = thread::Builder::new().name("stf-proxy".to_owned());
            let proxy = builder.spawn_scoped(scope, serve).or_else(|error| {
                bail!(Resources, "cannot start the thread that serves the kernel: {error}")
            })?;
            // SAFETY: the arguments are laid out as the kernel expects, and the task has its memory.
            let enqueued = unsafe { self.enqueue(memory, epoch, link, &words) };
            enqueued.as_ref().err().inspect(|error| epoch.fail(error));
            let idle = lease.synchronize();
            has_ended.store(true, Release);
            proxy.thread().unpark();
            idle.and(enqueued)
        })?;
        let (reporter, part) = (self.plan.reporter, (Report::read(report), lease.log_words()));
        reporter.conclude(&[part], &reporter.allowance()).map_or(Ok(()), Err)
    }

    /// Streams share hardware queues, where an operation that waits for one rank's kernel would hold
    /// back another rank's kernel, for which the first is waiting. So nothing comes between those.
    ///
    /// # Safety
    ///
    /// `words` are the kernel's arguments, `link` has room for the link, and the task has its memory.
    unsafe fn enqueue(
        &self,
        memory: &EpochMemory<'_>,
        epoch: &Epoch,
        link: u64,
        words: &[u64],
    ) -> Result<()> {
        let (stream, part) = (&memory.lease.stream, &self.plan.parts[0]);
        let is_group = epoch.has_several_gpu_ranks();
        let prepare = || {
            // SAFETY: the caller's contract.
            unsafe { stream.upload(link, memory.part(1), memory.link_bytes) }?;
            // SAFETY: the log is the lease's, as the stream is.
            memory.lease.log().map_or(Ok(()), |log| unsafe { log.open(stream) })?;
            if is_group { follow_last_group(stream, stream.gpu) } else { Ok(()) }
        };
        // SAFETY: the caller's contract.
        let launch = || unsafe { stream.launch(part.loaded.run, part.dimensions, words) };
        let finish = || {
            if let Some((finish, shape)) = self.plan.finish() {
                // SAFETY: the caller's contract.
                unsafe { stream.launch(finish, shape, words) }?;
            }
            // SAFETY: as for opening it.
            memory.lease.log().map_or(Ok(()), |log| unsafe { log.close(stream) })?;
            if is_group { extend_group_to(stream) } else { Ok(()) }
        };
        epoch.in_step_with_gpu_ranks(launch_lock, &[&prepare, &launch, &finish])
    }
}
