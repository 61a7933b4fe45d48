//! Starting and ending the ranks.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, OnceLock};
use std::{env, fmt, thread};

use super::builder::Membership;
use super::{Builder, Flow};
#[cfg(feature = "mpi")]
use crate::comm::Mpi;
use crate::comm::{Commons, Endpoint, Entry, Mailboxes, Progress, Terms};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::sync::STACK_BYTES;
use crate::unwind;

const MAX_THREADS: usize = 256;

/// What Open MPI, MPICH and Slurm set for the processes that they start.
const LAUNCHER_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMI_ID", "PMIX_RANK"];

/// Runs one program on several *ranks*, each with a [`Flow`] of its own.
///
/// The ranks are threads of this process or, with the feature `mpi`, the processes of an MPI job.
/// Every rank creates the same data and submits the same tasks. A task runs on the rank that owns
/// its output, and stf sends the task's inputs to that rank.
///
/// ```
/// use stf_core::Cluster;
/// use stf_core::prelude::*;
///
/// let total = Cluster::threads(2).run(|flow| {
///     let (x, total) = (flow.unwritten([3]), flow.scalar());
///     flow.set_owner(&x, 1)?;
///     flow.set_owner(&total, 0)?;
///     flow.task(x.write(), |x| x.fill(7))?;
///     flow.task((&x, total.write()), |(x, total)| *total = x.iter().sum::<i32>())?;
///     flow.wait(&total)
/// })?;
/// assert_eq!(total, 21);
/// # Ok::<(), stf_core::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "call `run` to start the ranks"]
pub struct Cluster {
    engine: Engine,
    shares_memory: bool,
    shuffle: Option<u64>,
    settings: Arc<dyn Fn(usize) -> Builder + Send + Sync>,
}

#[derive(Clone, Copy, Debug)]
enum Engine {
    Threads(usize),
    /// With the Fortran handle of the program's communicator.
    Mpi(Option<i32>),
}

/// How a rank's program has ended.
struct Ending<R> {
    outcome: thread::Result<Result<R>>,
    /// Whether that may only be the result of another rank's failure.
    was_broken: bool,
}

impl Cluster {
    /// Creates a cluster of the job's processes if `mpirun` has started this process, and otherwise
    /// a cluster of one rank.
    #[expect(clippy::new_without_default, reason = "it depends on the environment")]
    pub fn new() -> Self {
        let is_launched = LAUNCHER_VARIABLES.into_iter().any(|name| env::var_os(name).is_some());
        Self::of(if is_launched { Engine::Mpi(None) } else { Engine::Threads(1) })
    }

    /// Creates a cluster whose ranks are threads of this process. It has from 1 to 256 `ranks`.
    pub fn threads(ranks: usize) -> Self {
        Self::of(Engine::Threads(ranks))
    }

    /// Creates a cluster of the processes of `MPI_COMM_WORLD`.
    ///
    /// If the program has not initialised MPI, [`run`](Self::run) initialises and finalises it,
    /// which a process can do only once. A program that initialises MPI itself must ask for
    /// `MPI_THREAD_MULTIPLE`.
    #[cfg(feature = "mpi")]
    pub fn mpi() -> Self {
        Self::of(Engine::Mpi(None))
    }

    /// Creates a cluster of the processes of a communicator that the program has made.
    ///
    /// `handle` is the communicator's Fortran handle, which `mpi::ffi::RSMPI_Comm_c2f` returns. The
    /// cluster works on a duplicate. MPI must have been initialised with `MPI_THREAD_MULTIPLE`.
    ///
    /// # Safety
    ///
    /// The communicator must be an intracommunicator, and be alive whenever [`run`](Self::run) is
    /// called.
    #[cfg(feature = "mpi")]
    pub unsafe fn on_communicator(handle: i32) -> Self {
        Self::of(Engine::Mpi(Some(handle)))
    }

    fn of(engine: Engine) -> Self {
        Self { engine, shares_memory: true, shuffle: None, settings: Arc::new(|_| Flow::builder()) }
    }

    /// Sets how each rank's flow is built: `of_rank` gets the rank's number and returns its
    /// settings.
    ///
    /// By default, the ranks of one machine share out its cores and its GPUs.
    pub fn settings(self, of_rank: impl Fn(usize) -> Builder + Send + Sync + 'static) -> Self {
        Self { settings: Arc::new(of_rank), ..self }
    }

    /// Makes ranks that are threads reach each other's [symmetric](Flow::symmetric) data by
    /// messages, as processes do.
    pub fn without_shared_memory(self) -> Self {
        Self { shares_memory: false, ..self }
    }

    /// Delays and reorders one-sided operations as far as the rules allow, so that a test shows a
    /// missing fence.
    ///
    /// Messages between ranks that are threads are delayed and reordered in the same way. This
    /// setting implies [`without_shared_memory`](Self::without_shared_memory).
    pub fn shuffled(self, seed: u64) -> Self {
        Self { shuffle: Some(seed), shares_memory: false, ..self }
    }

    /// Runs `program` on each rank, and waits for the tasks that it has submitted.
    ///
    /// Returns the result of `program` on this process's first rank, or the failure of any rank.
    pub fn run<R: Send>(&self, program: impl Fn(&Flow) -> Result<R> + Sync) -> Result<R> {
        unwind::refuse_in_task("run a cluster")?;
        let mut endings = match self.engine {
            Engine::Threads(ranks) => self.run_threads(ranks, &program)?,
            Engine::Mpi(communicator) => vec![self.run_process(communicator, &program)?],
        };
        // The cause comes before what it has done to the other ranks.
        endings.sort_by_key(|Ending { outcome, was_broken }| {
            let is_echo =
                matches!(outcome, Ok(Err(it)) if it.root_cause().kind() == ErrorKind::Cluster);
            (outcome.is_ok(), matches!(outcome, Ok(Ok(_))), *was_broken, is_echo)
        });
        let first = endings.swap_remove(0);
        // They may hold payloads whose drop panics, which during the panic below would abort.
        endings.into_iter().for_each(|other| _ = unwind::try_drop(other));
        first.outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    fn run_threads<R: Send>(
        &self,
        ranks: usize,
        program: &(dyn Fn(&Flow) -> Result<R> + Sync),
    ) -> Result<Vec<Ending<R>>> {
        if !(1..=MAX_THREADS).contains(&ranks) {
            bail!(Config, "a cluster has from 1 to {MAX_THREADS} threads, not {ranks}");
        }
        let (commons, patience) =
            (Commons::new(ranks, self.shares_memory), (self.settings)(0).find_patience()?);
        let terms =
            Terms { ranks, patience, shuffle: self.shuffle, commons: Some(Arc::new(commons)) };
        // A rank that started alone would wait for the others for ever.
        let have_all_started = OnceLock::<bool>::new();
        let machine = &Vec::from_iter(0..ranks);
        thread::scope(|scope| {
            let start = |(rank, transport)| {
                let (endpoint, go) =
                    (Endpoint::new(rank, terms.clone(), Box::new(transport)), &have_all_started);
                let run = move || go.wait().then(|| self.run_rank(endpoint, machine, program));
                let settings = thread::Builder::new().name(format!("stf-rank-{rank}"));
                settings.stack_size(STACK_BYTES).spawn_scoped(scope, run)
            };
            let started: Result<Vec<_>, _> =
                Mailboxes::connected(ranks, self.shuffle).enumerate().map(start).collect();
            have_all_started.get_or_init(|| started.is_ok());
            match started {
                Ok(threads) => Ok(threads.into_iter().filter_map(|it| it.join().ok()?).collect()),
                Err(error) => bail!(Resources, "cannot start {ranks} ranks: {error}"),
            }
        })
    }

    #[cfg(feature = "mpi")]
    fn run_process<R>(
        &self,
        communicator: Option<i32>,
        program: &dyn Fn(&Flow) -> Result<R>,
    ) -> Result<Ending<R>> {
        let patience = (self.settings)(0).find_patience()?;
        // SAFETY: the contract of `on_communicator`.
        let mpi = communicator.map_or_else(Mpi::world, |handle| unsafe { Mpi::on(handle) })?;
        let (rank, machine) = (mpi.rank, mpi.machine.clone());
        let terms = Terms { ranks: mpi.ranks, patience, shuffle: self.shuffle, commons: None };
        Ok(self.run_rank(Endpoint::new(rank, terms, Box::new(mpi)), &machine, program))
    }

    #[cfg(not(feature = "mpi"))]
    fn run_process<R>(&self, _: Option<i32>, _: &dyn Fn(&Flow) -> Result<R>) -> Result<Ending<R>> {
        bail!(
            Config,
            "an MPI launcher has started the program, but stf-core lacks the feature `mpi`"
        )
    }

    /// Whatever happens, the rank serves the others until all have ended.
    fn run_rank<R>(
        &self,
        endpoint: Arc<Endpoint>,
        machine: &[usize],
        program: &dyn Fn(&Flow) -> Result<R>,
    ) -> Ending<R> {
        let (progress, mut flow, mut was_broken) = (Progress::start(&endpoint), None, false);
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            let member = (endpoint.terms.ranks > 1)
                .then(|| Membership { endpoint: Arc::clone(&endpoint), machine });
            let built = progress
                .as_ref()
                .map_err(Error::clone)
                .and_then(|_| (self.settings)(endpoint.rank).build_as(member));
            was_broken = endpoint.broken().is_some();
            let flow = flow.insert(built.inspect_err(|error| endpoint.break_off(error))?);
            let outcome = program(flow).and_then(|value| flow.wait_all().map(|()| value));
            was_broken = endpoint.broken().is_some();
            flow.runtime.pool.holds.release_all();
            let _waiting = flow.runtime.pool.begin_wait_for_ranks();
            let remark = outcome.as_ref().err().map(|error| format!("with the error: {error}"));
            if endpoint.terms.ranks > 1
                && endpoint.note(0, Entry { remark, ..Entry::new("ends", None) }, || ()).is_ok()
            {
                endpoint.finish_audit();
            }
            outcome
        }));
        if outcome.is_err() {
            let cause = format!("the program has panicked on rank {}", endpoint.rank);
            endpoint.break_off(&Error::new(ErrorKind::Cluster, cause));
        }
        drop(flow);
        let farewell = endpoint.bid_farewell();
        was_broken |= matches!(outcome, Ok(Ok(_))) && farewell.is_err();
        drop(progress);
        endpoint.close();
        Ending {
            outcome: outcome.map(|own| own.and_then(|value| farewell.map(|()| value))),
            was_broken,
        }
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { engine, shares_memory, shuffle, .. } = self;
        let mut text = f.debug_struct("Cluster");
        text.field("engine", engine)
            .field("shares_memory", shares_memory)
            .field("shuffle", shuffle)
            .finish()
    }
}
