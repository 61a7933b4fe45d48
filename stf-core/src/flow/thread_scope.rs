//! The task in which spawned threads run.

use std::any::TypeId;
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Flow, Place, Spawner, builder};
use crate::backend::{Backend, ThreadsCall};
use crate::data::{Access, DataOf, Mode, Token};
use crate::error::{Error, ErrorKind, Result, TaskLabel, bail};
use crate::executor::Workers;
use crate::ir::Type;
use crate::kernel::{Arg, Arguments, Binding, Indexing, Param};
use crate::spawn::{self, Feed, Limits};
use crate::task::{HostFn, Op, Origin, RankConstraint, TaskDesc};

const DEFAULTS: Limits =
    Limits { workers: None, lanes: 1 << 18, depth: 1 << 16, patience: Duration::MAX };
const MOST_LANES: usize = 1 << 30;

/// Each keeps one of the threads for blocking tasks, and a wait would hang if none were left.
const MAX_OPEN: usize = 256;

type Bound<D> = <<D as Param>::Parts as Binding>::Bound;

/// A task in which threads are spawned, and can spawn further threads; see [`Flow::open`].
///
/// The task ends when the scope has been closed and all its threads have ended.
///
/// `D` is the data that the threads get from [`DeviceThread::data`](crate::DeviceThread::data):
/// `()`, or a kernel parameter such as a view or a bundle. It cannot contain a
/// [`Reduce`](crate::Reduce) or a [`Remote`](crate::Remote), and its arguments cannot be
/// `commute()` or `accumulate()`. [`Flow::open`] refuses those with [`ErrorKind::Usage`].
#[must_use = "a scope does nothing until it is given to `Flow::open`"]
pub struct ThreadScope<D: Param = ()> {
    bound: Bound<D>,
    arguments: Arguments,
    name: Cow<'static, str>,
    pub(super) place: Option<Place>,
    limits: Limits,
}

impl<D: Param> ThreadScope<D> {
    /// Describes a scope whose threads get `data`, which is passed as it would be to a kernel.
    pub fn new(data: impl Arg<D>) -> Self {
        let mut arguments = Arguments::default();
        let bound = arguments.bind::<D>(data);
        Self { bound, arguments, name: "threads".into(), place: None, limits: DEFAULTS }
    }

    /// Names the task in errors and graphs.
    pub fn named(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Runs the scope on `place`, which is CPU devices or one GPU, rather than on device 0.
    pub fn on(self, place: Place) -> Self {
        Self { place: Some(place), ..self }
    }

    /// Sets how many workers run the threads: CPU threads, or warps on a GPU.
    ///
    /// The number is cut down to the place's workers, or to the warps that can be resident.
    pub fn workers(mut self, workers: usize) -> Self {
        self.limits.workers = Some(workers);
        self
    }

    /// Sets how many lanes can exist at once.
    ///
    /// A lane counts from its spawn until it has been joined or, if it is detached, has ended. The
    /// default is 262,144, and a GPU gives the lanes at most a quarter of its memory.
    pub fn max_lanes(mut self, lanes: usize) -> Self {
        self.limits.lanes = lanes;
        self
    }

    /// Sets the greatest [`depth`](crate::DeviceThread::depth) of a thread. The default is 65,536.
    pub fn max_depth(mut self, depth: usize) -> Self {
        self.limits.depth = depth;
        self
    }

    /// Makes the scope's task read `token`, as [`Work::reading`](crate::Work::reading) does.
    pub fn reading(mut self, token: &Token) -> Self {
        self.arguments.hold(token, Mode::Read, Indexing::Anywhere);
        self
    }

    /// Makes the scope's task write `token`, as [`Work::writing`](crate::Work::writing) does.
    pub fn writing(mut self, token: &Token) -> Self {
        self.arguments.hold(token, Mode::ReadWrite, Indexing::Anywhere);
        self
    }

    fn check(&self) -> Result<()> {
        let Limits { workers, lanes, depth, .. } = self.limits;
        if workers == Some(0) {
            bail!(Config, "a scope needs at least one worker");
        }
        if !(1..=MOST_LANES).contains(&lanes) || depth > MOST_LANES {
            bail!(
                Config,
                "`max_lanes` is {lanes} and `max_depth` {depth}: the first is at least 1, and both \
                 are at most {MOST_LANES}"
            );
        }
        if D::__type().leaves().iter().any(|leaf| matches!(leaf, Type::Reduce { .. })) {
            bail!(Usage, "threads cannot have a `Reduce`: return values, or use an `Atomic`");
        }
        if self.arguments.accesses().iter().any(|it| it.mode == Mode::Remote) {
            bail!(Usage, "threads cannot have a `Remote`: use a `launch`");
        }
        if let Some(Access { datum, .. }) =
            self.arguments.accesses().iter().find(|it| it.mode == Mode::Commute)
        {
            bail!(
                Usage,
                "a scope of threads cannot commute or accumulate on {}: pass `.rw()`",
                datum.whole()
            );
        }
        Ok(())
    }
}

impl<D: Param> fmt::Debug for ThreadScope<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, place, limits, .. } = self;
        let mut text = f.debug_struct("ThreadScope");
        text.field("name", name).field("place", place).field("limits", limits).finish()
    }
}

/// The body of a scope. Whether it has run or been skipped, dropping it tells the host.
struct Threads<D: Param> {
    bound: Bound<D>,
    gpu: Option<(Arc<dyn Backend>, usize)>,
    label: TaskLabel,
    limits: Limits,
    feed: Arc<Feed>,
}

impl<D: Param> Drop for Threads<D> {
    fn drop(&mut self) {
        self.feed.end();
    }
}

impl<D: Param> Threads<D> {
    /// # Safety
    ///
    /// It is the turn of a task with those accesses, which are like the scope's. On the CPU, the pool
    /// has brought the data. Every order is for a `D`.
    unsafe fn run(&self, feed: &Feed, accesses: &[Access]) -> Result<()> {
        let Self { bound, label, limits, .. } = self;
        let Some((gpus, device)) = &self.gpu else {
            // SAFETY: the caller's contract, and `check` has refused a `Reduce`.
            return unsafe {
                let opened = D::Parts::open(bound, &mut DataOf::new(accesses), None);
                let parts = D::Parts::attach(opened, std::ptr::null_mut(), false);
                spawn::run(feed, *limits, D::assemble(parts))
            };
        };
        let call = ThreadsCall {
            device: *device,
            label,
            accesses,
            data: (TypeId::of::<D>(), D::__type),
            leaves: &|mut visit| D::Parts::list_leaves(bound, &mut visit),
            limits: *limits,
        };
        // SAFETY: as above.
        unsafe { gpus.run_threads(call, feed) }
    }
}

impl Flow {
    /// Submits a [`ThreadScope`], and returns the [`Spawner`] that starts threads in it.
    ///
    /// ```
    /// use stf_core::prelude::*;
    ///
    /// #[spawnable]
    /// async fn fibonacci(th: DeviceThread, n: u32) -> u32 {
    ///     if n < 2 {
    ///         return n;
    ///     }
    ///     let child = th.spawn(fibonacci(n - 1));
    ///     th.call(fibonacci(n - 2)).await + child.join().await
    /// }
    ///
    /// let flow = Flow::new()?;
    /// let threads = flow.open(ThreadScope::new(()))?;
    /// assert_eq!(threads.spawn(fibonacci(10))?.join()?, 55);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    ///
    /// While a plan is recorded, the scope is recorded with the threads that are spawned in it.
    #[track_caller]
    pub fn open<D: Param>(&self, scope: ThreadScope<D>) -> Result<Spawner<'_, D>> {
        let (runtime, label) = (&self.runtime, TaskLabel::here(scope.name.clone()));
        let named = |error: Error| error.in_task(&label);
        let place = scope.check().and_then(|()| runtime.resolve(scope.place)).map_err(named)?;
        let gpu = place.is_gpu().then(|| runtime.one_gpu(place)).transpose().map_err(named)?;
        let (mut limits, affinity) = (scope.limits, runtime.affinity(place));
        if gpu.is_none() {
            limits.patience = runtime.pool.patience;
            let most = runtime.pool.indices(affinity).len();
            limits.workers = Some(limits.workers.unwrap_or(builder::MAX_WORKERS).min(most));
        }
        let (feed, gpu) = (Arc::new(Feed::new(limits.lanes)), runtime.gpus.clone().zip(gpu));
        let threads = Threads::<D> {
            bound: scope.bound,
            gpu,
            label: label.clone(),
            limits,
            feed: Arc::clone(&feed),
        };
        let mut task = TaskDesc::new(label.clone(), Origin::User, Op::Threads).on(Some(place));
        (task.options.blocking, task.options.affinity) = (true, affinity);
        let accesses = scope.arguments.accesses();

        if runtime.captures.is_recording() {
            // SAFETY: it runs as the task, and the spawner takes only functions for a `D`.
            let body = move |_: &Workers<'_>, accesses: &[Access]| unsafe {
                threads.run(&threads.feed.replica(), accesses)
            };
            let handle = runtime.submit(task.with_body(HostFn::new(body)), &accesses)?;
            return Ok(Spawner::new(self, label, feed, handle));
        }
        if runtime.pool.holds.blocking() >= MAX_OPEN {
            let cause = format!("{MAX_OPEN} scopes of threads are open: close one first");
            return Err(named(Error::new(ErrorKind::Resources, cause)));
        }
        let label = runtime.numbered(&label);
        (task.label, task.ranks) = (label.clone(), RankConstraint::All);
        // SAFETY: as above.
        let body = move |_: &Workers<'_>, accesses: &[Access]| unsafe {
            threads.run(&threads.feed, accesses)
        };
        Ok(Spawner::new(self, label, feed, runtime.submit_closure(task, &accesses, body)?))
    }
}
