//! A scope of threads on a GPU. Its task has a thread of its own, which launches the scheduler in
//! *rounds*, and between them passes on what the host has fed and what has finished.
//!
//! Since no round waits for the host, the flow can load modules and allocate meanwhile, though such
//! calls wait for running kernels.

mod mailbox;
mod program;

use std::sync::Arc;
use std::time::Duration;

use self::mailbox::{Mailbox, Status};
use self::program::Program;
use super::TaskHeader;
use super::kernels::Root;
use super::lease::StreamLease;
use crate::backend::ThreadsCall;
use crate::backend::cuda::driver::{Dimensions, Function};
use crate::backend::cuda::memory::Engine;
use crate::backend::cuda::streams::{LaunchLog, Workspace};
use crate::error::{Error, Result};
use crate::kernel::output::Allowance;
use crate::spawn::{Feed, Limits, Order, deadlock};

/// Rounds grow longer while the host has no part in them.
const ROUNDS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(64)];

/// Unless the workers are given, each has about this many lanes of the pool for its own recursion.
const LANES_PER_WORKER: usize = 128;

/// These are as in `prelude/lanes.cuh`: room for a `Board`, where its `Control` is, and a `Desk`.
const BOARD_BYTES: usize = 48 << 10;
const CONTROL_OFFSET: u64 = size_of::<Status>() as u64;
const DESK_BYTES: usize = 64;

/// An id has 16 bits for its worker.
const MAX_WORKERS: usize = 1 << 15;

#[derive(Clone, Copy, Default)]
struct Pool {
    address: u64,
    lanes: usize,
    lane_bytes: usize,
}

struct Running<'a> {
    engine: &'a Arc<Engine>,
    call: ThreadsCall<'a>,
    lease: StreamLease<'a>,
    mailbox: Mailbox,
    /// The functions that the host has fed, unless an earlier one could spawn them.
    roots: Vec<Root>,
    program: Option<Program>,
    /// The address of the scheduler's `Board`, which the workers' `Desk`s follow.
    board: u64,
    workers: usize,
    pool: Pool,
}

/// Runs all that is fed until the feed is closed.
///
/// # Safety
///
/// As for `Backend::run_threads`.
pub(crate) unsafe fn run_threads(
    engine: &Arc<Engine>,
    call: ThreadsCall<'_>,
    feed: &Feed,
) -> Result<()> {
    let ThreadsCall { device, label, accesses, .. } = call;
    // SAFETY: the caller's contract.
    let lease = unsafe { StreamLease::new(engine, device, label, accesses) }?;
    let mut running = Running {
        engine,
        call,
        mailbox: Mailbox::new(lease.stream.gpu)?,
        lease,
        roots: Vec::new(),
        program: None,
        board: 0,
        workers: 0,
        pool: Pool::default(),
    };
    feed.start();
    let outcome = running.serve(feed);
    // Unless the stream is known to be idle, a kernel may still use the mailbox.
    if running.lease.synchronize().is_ok() {
        // SAFETY: the stream is idle, and the mailbox is not used again.
        unsafe { running.mailbox.memory.free() };
    }
    outcome
}

impl Running<'_> {
    fn serve(&mut self, feed: &Feed) -> Result<()> {
        let mut length = ROUNDS[0];
        let allowance = Allowance::new(None);
        loop {
            let epoch = feed.epoch();
            while let Some(order) = feed.admit() {
                let function = self.number_of(&order)?;
                self.mailbox.post(&order, function);
                length = ROUNDS[0];
            }
            if !self.mailbox.has_work() {
                let stuck = || self.deadlock().unwrap_or_else(Some);
                if !feed.rest((1, epoch), None, stuck)? {
                    return Ok(());
                }
                continue;
            }
            let program = self.program.as_ref().expect("something has been posted");
            self.launch(program.run, self.workers, length)?;
            let round = (self.mailbox.contents().report, self.lease.log_words());
            if let Some(fault) = program.reporter.conclude(&[round], &allowance) {
                return Err(fault);
            }
            length = ROUNDS[1].min(2 * length);
            self.mailbox.collect(|id, width, result| feed.deliver(id, width, result));
        }
    }

    /// A function that is new to the scope gives it a new program, in which the others are as before.
    fn number_of(&mut self, order: &Order) -> Result<usize> {
        if let Some(number) = self.program.as_ref().and_then(|it| it.number_of(order.key)) {
            return Ok(number);
        }
        self.roots.push((order.key, order.callee));
        let program = Program::new(self.engine, self.call, &self.roots)?;
        self.lease.reserve_log(program.reporter.kernel.log.map_or(0, |log| log.words))?;
        if self.board == 0 {
            let Limits { workers, lanes, .. } = self.call.limits;
            let wanted = workers.unwrap_or(lanes / LANES_PER_WORKER);
            self.workers = wanted.min(program.resident_workers).clamp(1, MAX_WORKERS);
            let bytes = BOARD_BYTES + self.workers * DESK_BYTES;
            self.board = self.lease.allocate(bytes, "the scheduler of a scope of threads")?;
            // SAFETY: it has just been allocated.
            unsafe { self.lease.stream.zero(self.board, bytes) }?;
        }
        let inspect = program.inspect;
        let pool = std::mem::take(&mut self.pool);
        self.program = Some(program);
        self.launch(inspect, 1, Duration::ZERO)?;
        self.pool = match self.mailbox.contents().lane_bytes {
            bytes if bytes <= pool.lane_bytes => pool,
            bytes => self.new_pool(bytes)?,
        };
        self.number_of(order)
    }

    /// Allocates a pool of larger records. Lanes that are alive stay in the old pool.
    fn new_pool(&mut self, lane_bytes: usize) -> Result<Pool> {
        let Self { engine, call: ThreadsCall { device, limits, .. }, .. } = *self;
        let lanes = limits.lanes.min(engine.capacity(device) / 4 / lane_bytes).max(1);
        let address = self.lease.allocate(lanes * lane_bytes, "the lanes of a scope of threads")?;
        // SAFETY: the board starts with the count of the records that have been used.
        unsafe { self.lease.stream.zero(self.board, size_of::<u64>()) }?;
        Ok(Pool { address, lanes, lane_bytes })
    }

    /// Returns when the kernel has ended, and the mailbox has the status.
    fn launch(&self, kernel: Function, workers: usize, length: Duration) -> Result<()> {
        let Self { mailbox, board, pool, lease, .. } = self;
        let program = self.program.as_ref().expect("it has the kernel");
        let round = [
            *board,
            board + BOARD_BYTES as u64,
            mailbox.memory.address(),
            pool.address,
            pool.lanes as u64,
            pool.lane_bytes as u64,
            mailbox.arrivals,
            self.call.limits.depth as u64,
            length.as_nanos() as u64,
        ];
        let own = Workspace { control: board + CONTROL_OFFSET, scratch: 0 };
        let header = TaskHeader::on_one_device(1, mailbox.memory.address(), own);
        let header = TaskHeader { log: lease.log().map(LaunchLog::addresses), ..header };
        let words = program.encode(header, &round, self.call.accesses, &lease.addresses);
        let shape = Dimensions { grid: [workers as u32, 1, 1], ..Dimensions::ONE_WARP };
        // SAFETY: the arguments are as `codegen/dispatch.rs` has them, the scope has its memory to
        // itself, and the host leaves the mailbox alone until the stream is idle.
        let enqueued = unsafe {
            let (stream, log) = (&lease.stream, lease.log());
            log.map_or(Ok(()), |log| log.open(stream))
                .and_then(|()| stream.launch(kernel, shape, &words))
                .and_then(|()| log.map_or(Ok(()), |log| log.close(stream)))
                .and_then(|()| {
                    stream.download(mailbox.status_address(), *board, size_of::<Status>())
                })
        };
        lease.synchronize().and(enqueued)
    }

    fn deadlock(&self) -> Result<Option<Error>> {
        let waiting = self.mailbox.contents().status.waiting as usize;
        let Some(program) = self.program.as_ref().filter(|_| waiting > 0) else { return Ok(None) };
        self.launch(program.inspect, 1, Duration::ZERO)?;
        let kernel = program.reporter.kernel;
        let describe = |(function, site): (usize, usize)| {
            (kernel.spawned[function].1, kernel.sites[site].location)
        };
        let culprit = self.mailbox.stuck().map(describe);
        Ok(Some(deadlock(waiting, culprit)))
    }
}
