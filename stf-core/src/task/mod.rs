//! A task as a value: what it does, where, and with which settings.
//!
//! A task is a `TaskDesc` and its accesses. The two are kept apart because a plan swaps a task's data
//! when it is rebound, and a cluster when it gives each rank a band. While a task is being submitted,
//! its description borrows from the submitter's stack, so that it allocates nothing. A plan keeps a
//! `TaskDesc<'static>`.

mod body;
mod footprints;
mod halos;
mod kernel;
mod launch;
mod lent;
mod place;
mod text;

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub(crate) use self::body::{
    Body, Closure, CodeSlot, Completion, DeviceTask, HostFn, Issue, StackClosure, ValueSlot,
};
pub(crate) use self::halos::{GPU_INSIDE_COST, InferredHalos, Slabs};
pub(crate) use self::kernel::{CpuEntry, KernelCall, PointBox, RankBand, Typed, with_shape};
pub(crate) use self::launch::{Launch, Mapping};
pub(crate) use self::lent::Lent;
pub(crate) use self::place::DeviceKind;
pub use self::place::Place;
use crate::data::{Owner, Route};
use crate::error::{Result, TaskLabel};
use crate::executor::{Options, Preparation, Signal};
use crate::kernel::Fold;
use crate::timeline::{Meter, Position, Role};

pub(crate) struct TaskDesc<'a> {
    pub label: TaskLabel,
    pub origin: Origin,
    pub op: Op<'a>,
    /// `None` for the host, and for work whose device has yet to be chosen.
    pub place: Option<Place>,
    pub ranks: RankConstraint,
    pub options: Options,
    pub details: Option<Box<Details>>,
    pub body: Body<'a>,
}

/// Who has made a task.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    User,
    /// The flow, to keep a region or a private copy in step with its whole.
    Coherence,
    /// One rank, to get its share of the data: a message, a copy of rows, or a step of a reduction.
    /// Its failure reaches handles only as poison.
    Rank,
    /// One rank, for the inside or an edge of a user's kernel on bands. It has that role in timelines.
    /// Graphs have the whole kernel instead.
    Slab(Role),
    /// The flow, for a wait, to free memory, or to order the users of an alias. Graphs leave these out.
    Runtime,
}

impl Origin {
    /// That of its tasks in a timeline, given the task's `position` in the recorded graph.
    #[inline]
    pub fn role(self, position: Option<Position>) -> Role {
        match self {
            Self::User | Self::Coherence | Self::Rank => Role::Task(position),
            Self::Slab(role) => role,
            Self::Runtime => Role::Runtime,
        }
    }
}

/// What a task does. A plan keeps one for each task, so large parts are kept apart.
pub(crate) enum Op<'a> {
    /// Calls a closure on the host.
    Host,
    /// Calls a body that the user has written for one back end. If the task is placed on the CPU, it
    /// becomes `Host`.
    Native(NativeBody),
    ParallelFor(KernelCall<'a>, Lent<'a, PointBox>),
    Launch(KernelCall<'a>, Launch),
    /// Runs a scope of spawned threads.
    Threads,
    /// Copies from the first access to the second.
    Copy(Arc<Route>),
    /// Lets contiguous regions use the memory of their whole; see `submit/aliasing.rs`. It runs on a worker,
    /// and its place only says where the whole is taken to be.
    Alias,
    /// Exchanges the contents of its two arrays, wherever they are.
    Swap,
    /// Only has its data brought to its place.
    Prefetch,
    /// Only takes its turn.
    Marker,
    /// Notes when it has taken its turn.
    Timestamp(Arc<OnceLock<Moment>>),
    /// Takes its turn once the program has opened it.
    Gate,
    /// Starts an exchange with other ranks.
    Message(Peer),
    /// Takes its turn once such an exchange has ended.
    MessageEnd(Arc<Signal>),
    /// Lends its datum to code outside the flow. On a GPU it pins the datum, and notes its address.
    Freeze(Arc<OnceLock<u64>>),
    /// Moves its datum's contents out of the flow.
    Take,
}

#[derive(Clone)]
pub(crate) struct NativeBody {
    /// Its type is known to its back end.
    pub code: Arc<dyn Any + Send + Sync>,
    /// Whether the task has no closure for the host besides.
    pub is_only_body: bool,
    /// Whether it has captured anything.
    pub has_state: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Peer {
    To(usize),
    From(usize),
    All,
}

/// A reading of the host's clock, or of a device's.
pub(crate) enum Moment {
    Host(Instant),
    Device(Box<dyn Timestamp>),
}

pub(crate) trait Timestamp: Any + Send + Sync {
    /// For two that have passed. `None` if they are of different clocks.
    fn since(&self, earlier: &dyn Timestamp) -> Option<Result<Duration>>;
}

/// On which ranks of a cluster a task may run.
#[derive(Clone, Copy, Hash, PartialEq)]
pub(crate) enum RankConstraint {
    /// Its data decides.
    Any,
    One(usize),
    /// The program holds on to the running task on every rank, as for a wait, a gate or an open
    /// scope of threads. Such a task cannot be part of a plan.
    All,
}

/// Settings that few tasks use, boxed to keep `TaskDesc` small.
#[derive(Clone, Default)]
pub(crate) struct Details {
    /// The floating-point operations that the user expects, or 0.
    pub flops: u64,
    /// Whether it is a closure that shares loops among the workers, and so is placed on a CPU device.
    pub is_parallel: bool,
    /// Data that a kernel uses in the memory of a device of the user's choice.
    pub data_places: Vec<(Arc<Owner>, Place)>,
    /// Takes the task's time, for the placement policy.
    pub meter: Option<Meter>,
    /// Takes what a closure returns, once that has been moved to the heap.
    pub value: Option<ValueSlot>,
    /// For a kernel in a cluster, what each rank gets of each access; or none, if all get the whole.
    pub shares: Vec<ArgShare>,
    /// For a kernel on bands that has a `View`.
    pub halos: Option<Arc<InferredHalos>>,
    /// For a recorded closure that may keep state, the rank of its first run.
    pub anchor: Option<Arc<OnceLock<usize>>>,
}

/// What each rank gets of an argument, if all run the kernel.
#[derive(Clone, Copy)]
pub(crate) enum ArgShare {
    Whole,
    /// Its band, and that many rows on either side.
    Band {
        halo: usize,
    },
    /// For an inferred halo: as `Band` if the datum is spread when the task runs, and else as `Whole`.
    BandIfSpread {
        halo: usize,
    },
    /// A partial result.
    Fold(Fold),
}

impl<'a> TaskDesc<'a> {
    #[inline]
    pub fn new(label: TaskLabel, origin: Origin, op: Op<'a>) -> Self {
        Self {
            label,
            origin,
            op,
            place: None,
            ranks: RankConstraint::Any,
            options: Options::default(),
            details: None,
            body: Body::None,
        }
    }

    /// A task that the submitter waits for at once, and that so goes ahead of other ready tasks.
    pub fn awaited(label: TaskLabel, op: Op<'a>) -> Self {
        let task = Self::new(label, Origin::Runtime, op).priority(i32::MAX);
        Self { ranks: RankConstraint::All, ..task }
    }

    pub fn on(self, place: Option<Place>) -> Self {
        Self { place, ..self }
    }

    pub fn priority(mut self, priority: i32) -> Self {
        self.options.priority = priority;
        self
    }

    pub fn with_body(self, body: HostFn) -> Self {
        Self { body: Body::Shared(body), ..self }
    }

    pub fn details_mut(&mut self) -> &mut Details {
        self.details.get_or_insert_default()
    }

    pub fn flops(&self) -> u64 {
        self.details.as_ref().map_or(0, |details| details.flops)
    }

    #[inline]
    pub fn meter(&self) -> Option<&Meter> {
        self.details.as_ref()?.meter.as_ref()
    }

    pub fn value(&self) -> Option<ValueSlot> {
        self.details.as_ref()?.value.clone()
    }

    pub fn share(&self, access: usize) -> ArgShare {
        self.details
            .as_ref()
            .and_then(|it| it.shares.get(access))
            .copied()
            .unwrap_or(ArgShare::Whole)
    }

    /// As in `Details`.
    pub fn halos(&self) -> Option<&InferredHalos> {
        self.details.as_ref()?.halos.as_deref()
    }

    pub fn kernel(&self) -> Option<&KernelCall<'a>> {
        match &self.op {
            Op::ParallelFor(call, _) | Op::Launch(call, _) => Some(call),
            _ => None,
        }
    }

    /// The GPU that the lowered task is issued to, if that is just one.
    #[inline]
    pub fn only_gpu(&self) -> Option<usize> {
        let Body::Device(body) = &self.body else {
            return self.place.filter(|_| matches!(self.op, Op::Alias)).map(|place| place.first);
        };
        Some(body.devices()).filter(|gpus| gpus.len() == 1).map(|gpus| gpus.start)
    }

    /// Whether a plan leaves the task out of its graph, and of the numbering of its tasks.
    pub fn is_hidden(&self) -> bool {
        matches!(self.op, Op::Alias) && self.origin == Origin::Runtime
    }

    /// How the executor is to run the task, in a flow that `has_gpus` or not.
    #[inline]
    pub fn run_options(&self, has_gpus: bool) -> Options {
        if let Body::Device(_) = self.body {
            return self.options.for_issuing();
        }
        // A send waits for its data as a user's task does. Behind `wait` and `take` a thread has
        // nothing better to do, and blocking tasks have their own.
        let prefetches = has_gpus
            && !self.options.blocking
            && self.origin != Origin::Runtime
            && (matches!(self.options.preparation, Preparation::Rarely | Preparation::Always)
                || matches!(self.op, Op::Message(Peer::To(_))));
        Options { prefetches, ..self.options }
    }

    /// A copy that borrows nothing. `share_body` comes first.
    pub fn to_owned(&self) -> TaskDesc<'static> {
        let op = match &self.op {
            Op::ParallelFor(call, points) => {
                Op::ParallelFor(call.to_owned(), points.to_owned(|it| Arc::new(*it)))
            }
            Op::Launch(call, launch) => Op::Launch(call.to_owned(), launch.clone()),
            Op::Host => Op::Host,
            Op::Native(body) => Op::Native(body.clone()),
            Op::Threads => Op::Threads,
            Op::Copy(route) => Op::Copy(Arc::clone(route)),
            Op::Prefetch => Op::Prefetch,
            Op::Marker => Op::Marker,
            Op::Timestamp(moment) => Op::Timestamp(Arc::clone(moment)),
            Op::Gate => Op::Gate,
            Op::Message(peer) => Op::Message(*peer),
            Op::MessageEnd(signal) => Op::MessageEnd(Arc::clone(signal)),
            Op::Freeze(address) => Op::Freeze(Arc::clone(address)),
            Op::Alias => Op::Alias,
            Op::Swap => Op::Swap,
            Op::Take => Op::Take,
        };
        let body = match &self.body {
            Body::None => Body::None,
            Body::Shared(body) => Body::Shared(body.clone()),
            Body::Device(body) => Body::Device(Arc::clone(body)),
            Body::Closure(_) | Body::Kernel => unreachable!("the body has been shared"),
        };
        let Self { origin, place, ranks, options, .. } = *self;
        let (label, details) = (self.label.clone(), self.details.clone());
        TaskDesc { label, origin, op, place, ranks, options, details, body }
    }
}
