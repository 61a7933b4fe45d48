//! The time during which the ranks may use each other's symmetric data.
//!
//! It opens with an agreement, so that nothing lands on a rank that is not ready. It closes with
//! another, which a rank joins when all that it has issued is complete.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::command::Ring;
use super::commons::Exposed;
use super::exchange::Exchange;
use super::proxy::Proxy;
use super::shuffle::Shuffle;
use crate::comm::{Endpoint, Mailboxes, Span, Terms, mix};
use crate::data::{Access, Datum, Mode};
use crate::error::{Error, Result, TaskLabel};
use crate::unwind;

/// The windows that teams use come before those of the task. For each rank, the counters have how
/// often it has signalled this one, and then how often this one has waited for that.
pub(crate) const COUNTERS: usize = 0;
pub(crate) const WORKSPACE: usize = 1;
pub(crate) const FIRST_WINDOW: usize = 2;

/// It also has room for an element from each rank.
const LEAST_WORKSPACE: usize = 32 << 10;

thread_local! {
    static CURRENT: Cell<Option<NonNull<Epoch>>> = const { Cell::new(None) };
}

/// Who takes part in a flow's epochs.
#[derive(Clone)]
pub(crate) enum Network {
    /// With its patience.
    Alone(Duration),
    Cluster(Arc<Endpoint>),
}

impl Network {
    pub fn ranks(&self) -> usize {
        if let Self::Cluster(endpoint) = self { endpoint.terms.ranks } else { 1 }
    }

    /// How many of them may have kernels on one of this rank's GPUs at once. Processes count too,
    /// because under MPS their kernels share the multiprocessors as those of threads do.
    pub fn ranks_per_gpu(&self) -> usize {
        if let Self::Cluster(endpoint) = self { endpoint.ranks_per_gpu.load(Relaxed) } else { 1 }
    }

    /// The epochs of a cluster follow one another, and those of a lone flow need not.
    fn endpoint(&self) -> Arc<Endpoint> {
        match *self {
            Self::Cluster(ref endpoint) => Arc::clone(endpoint),
            Self::Alone(patience) => {
                let transport = Mailboxes::connected(1, None).next().expect("there is one");
                Endpoint::new(
                    0,
                    Terms { ranks: 1, patience, ..Terms::default() },
                    Box::new(transport),
                )
            }
        }
    }
}

/// The memory of one rank's epoch.
pub(crate) struct EpochBuffers {
    ring: Ring,
    windows: Vec<Span>,
    is_on_gpu: bool,
}

fn windows<'a>(accesses: &[Access<'a>]) -> impl Iterator<Item = &'a Datum> {
    accesses.iter().filter(|it| it.mode == Mode::Remote).map(|it| it.datum)
}

impl EpochBuffers {
    /// What the ring and the teams' windows take, for a task with those accesses.
    pub fn service_bytes(ranks: usize, accesses: &[Access]) -> usize {
        let element = windows(accesses).map(Datum::element_bytes).max().unwrap_or(0);
        Ring::BYTES + 16 * ranks + LEAST_WORKSPACE.max(ranks * element).next_multiple_of(8)
    }

    /// # Safety
    ///
    /// `service` is zeroed, aligned and of that size, and `start` gives the elements of each remote
    /// access. Only the epoch uses either.
    pub unsafe fn new(
        (service, bytes): (*mut u8, usize),
        ranks: usize,
        accesses: &[Access],
        mut start: impl FnMut(&Datum) -> *mut u8,
        is_on_gpu: bool,
    ) -> Self {
        let unit_of = |datum: &Datum| 1 << (datum.unit)();
        let unit = windows(accesses).map(unit_of).min().unwrap_or(8);
        let workspace = Ring::BYTES + 16 * ranks;
        // SAFETY: the caller's contract.
        unsafe {
            let counters = Span::contended(service.add(Ring::BYTES), 16 * ranks, 8);
            let workspace = Span::contended(service.add(workspace), bytes - workspace, unit);
            let data =
                windows(accesses).map(|it| Span::contended(start(it), it.bytes(), unit_of(it)));
            let windows = [counters, workspace].into_iter().chain(data).collect();
            Self { ring: Ring::new(service), windows, is_on_gpu }
        }
    }
}

pub(crate) struct Epoch {
    pub endpoint: Arc<Endpoint>,
    pub(super) ring: Ring,
    pub(super) tickets: AtomicU64,
    own: Arc<Exposed>,
    /// By rank, if the ranks are threads.
    peers: Vec<Option<Arc<Exposed>>>,
    shares_memory: bool,
    cause: Arc<OnceLock<Error>>,
    label: TaskLabel,
}

impl Epoch {
    /// Runs `body` if all ranks have their `buffers`. If it fails on one rank, it does on all.
    pub fn run(
        network: &Network,
        label: &TaskLabel,
        buffers: Result<EpochBuffers>,
        body: &mut dyn FnMut(&Self) -> Result<()>,
    ) -> Result<()> {
        let endpoint = network.endpoint();
        let key = mix(endpoint.epochs.fetch_add(1, Relaxed), 0);
        let mut epoch = match buffers {
            Ok(buffers) => Self::prepare(endpoint, key, buffers, label.clone()),
            Err(error) => return endpoint.agree(mix(key, 1), Err(error.in_task(label))),
        };
        let outcome = epoch.endpoint.agree(mix(key, 1), Ok(())).and_then(|()| {
            epoch.peers =
                epoch.endpoint.terms.commons.iter().flat_map(|it| it.peers(&epoch.own)).collect();
            epoch.set_takes_commands(true);
            epoch.endpoint.wake_progress_thread();
            let outer = CURRENT.replace(Some(NonNull::from(&epoch)));
            let outcome = unwind::catch(|| body(&epoch));
            CURRENT.set(outer);
            outcome.as_ref().err().inspect(|error| epoch.fail(error));
            epoch.own.meetings.store(usize::MAX, Release);
            epoch.settle();
            epoch.set_takes_commands(false);
            epoch.endpoint.agree(mix(key, 2), epoch.require_no_failure())
        });
        epoch.withdraw();
        outcome
    }

    fn prepare(
        endpoint: Arc<Endpoint>,
        key: u64,
        EpochBuffers { ring, windows, is_on_gpu }: EpochBuffers,
        label: TaskLabel,
    ) -> Self {
        let shuffle = endpoint
            .terms
            .shuffle
            .map(|seed| Shuffle::new(mix(mix(seed, key), endpoint.rank as u64)));
        let cause = Arc::default();
        let proxy = Proxy::new(key, ring, shuffle);
        let exchange = Exchange {
            key,
            windows: windows.clone(),
            cause: Arc::clone(&cause),
            proxy,
            takes_commands: false,
        };
        endpoint.with_core(|core| core.exchange = Some(exchange));
        let own = Arc::new(Exposed { key, windows, is_on_gpu, meetings: 0.into() });
        let commons =
            endpoint.terms.commons.as_ref().inspect(|it| it.set(endpoint.rank, Some(&own)));
        let shares_memory = commons.is_some_and(|it| it.shares_memory);
        Self {
            endpoint,
            ring,
            tickets: AtomicU64::new(0),
            own,
            peers: Vec::new(),
            shares_memory,
            cause,
            label,
        }
    }

    fn set_takes_commands(&self, takes_commands: bool) {
        self.endpoint.with_core(|core| {
            core.exchange.as_mut().expect("the epoch is open").takes_commands = takes_commands;
        });
    }

    /// Waits until all that this rank has issued is complete, or after a failure all that was sent.
    fn settle(&self) {
        self.endpoint.poll_until(|| {
            self.endpoint.broken().is_some()
                || self.endpoint.with_core(|core| {
                    let exchange = core.exchange.as_mut().expect("the epoch is open");
                    !exchange.serve(&mut core.post) && exchange.proxy.settle(&mut core.post)
                })
        });
    }

    /// When this returns, no rank uses this one's windows.
    fn withdraw(self) {
        let Self { endpoint, mut own, peers, .. } = self;
        drop(peers);
        endpoint.terms.commons.iter().for_each(|commons| commons.set(endpoint.rank, None));
        endpoint.with_core(|core| core.exchange = None);
        endpoint.poll_until(|| Arc::get_mut(&mut own).is_some());
    }

    /// That of the task whose body this thread has started.
    ///
    /// # Safety
    ///
    /// The result is not used once that body has returned.
    #[inline]
    pub unsafe fn current<'a>() -> Option<&'a Self> {
        // SAFETY: the caller's contract.
        CURRENT.get().map(|epoch| unsafe { epoch.as_ref() })
    }

    /// Ends the waits of all ranks. Only the first failure counts.
    pub fn fail(&self, error: &Error) {
        let error = error.clone().in_task(&self.label);
        self.endpoint.with_core(|core| {
            core.exchange.iter().for_each(|it| it.abort(&mut core.post, &error));
            core.wake_sleepers();
        });
    }

    #[inline]
    pub fn failure(&self) -> Option<&Error> {
        self.cause.get()
    }

    #[inline]
    pub fn own_windows(&self) -> &[Span] {
        &self.own.windows
    }

    /// If they are addressable. A GPU can address only pinned memory.
    #[inline]
    pub fn windows_of(&self, rank: usize) -> Option<&[Span]> {
        if rank == self.endpoint.rank {
            return Some(&self.own.windows);
        }
        let peer = self.peers.get(rank)?.as_ref()?;
        (self.shares_memory && (peer.is_on_gpu || !self.own.is_on_gpu)).then_some(&peer.windows)
    }

    pub fn ring_address(&self) -> u64 {
        self.ring.address()
    }

    /// The ranks of this process whose kernels run on GPUs, if the ranks are threads.
    fn gpu_ranks(&self) -> impl Iterator<Item = &Arc<Exposed>> {
        self.peers.iter().flatten().filter(|peer| peer.is_on_gpu)
    }

    pub fn has_several_gpu_ranks(&self) -> bool {
        self.gpu_ranks().nth(1).is_some()
    }

    /// The process's ranks on GPUs each call this. None starts a step before all have ended the one
    /// before, and the first holds what `guard` returns from before the first step until after the last.
    pub fn in_step_with_gpu_ranks<G>(
        &self,
        guard: impl FnOnce() -> G,
        steps: &[&dyn Fn() -> Result<()>],
    ) -> Result<()> {
        let meet = || {
            let reached = self.own.meetings.fetch_add(1, Release) + 1;
            let have_all = || self.gpu_ranks().all(|peer| peer.meetings.load(Acquire) >= reached);
            self.endpoint.poll_until(|| have_all() || self.failure().is_some());
            self.require_no_failure()
        };
        let _guard =
            self.gpu_ranks().next().is_none_or(|first| Arc::ptr_eq(first, &self.own)).then(guard);
        steps.iter().try_for_each(|step| meet().and_then(|()| step()))?;
        meet()
    }
}
