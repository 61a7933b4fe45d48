//! A sequential task flow: submit tasks in program order, and stf runs them in parallel.
//!
//! stf infers the dependencies between the tasks, moves their data, and runs them on CPU cores,
//! NVIDIA GPUs or the ranks of an MPI job. The result is that of running the tasks one after
//! another. Building needs neither CUDA nor MPI.
//!
//! ```
//! use stf_core::prelude::*;
//!
//! #[kernel] // called once for each point `i`
//! fn axpy<T: Real>(i: Point, a: T, x: View<T>, y: ViewMut<T>) {
//!     y[i] += a * x[i];
//! }
//!
//! let flow = Flow::new()?;
//! let x = flow.data(vec![1.0; 1000]);
//! let y = flow.data(vec![2.0; 1000]);
//! flow.parallel_for(y.shape(), axpy(2.0, &x, y.rw()))?; // submits a task, and does not wait
//! assert_eq!(flow.wait(&y)?, [4.0; 1000]); // waits for that task
//! # Ok::<(), stf_core::Error>(())
//! ```
//!
//! # Concepts
//!
//! - A **flow** ([`Flow`]) is the runtime. It owns the data, and runs the tasks that you submit.
//! - **Data** ([`Data`]) is an array or a scalar that a flow owns. You hold a handle to it, and the
//!   flow copies the elements to the devices that need them.
//! - A **task** is one piece of submitted work: a kernel, or any Rust closure on the host. It
//!   declares an *access* to each piece of data that it uses: `&x` reads, `x.rw()` reads and
//!   writes, and `x.write()` sets elements. The flow orders the tasks by those accesses.
//! - A **kernel** ([`#[kernel]`](macro@kernel)) is a function in a subset of safe Rust, which runs
//!   on the CPU and on GPUs. It is called once for each [`Point`] of an index space, a [`Shape`],
//!   or once for each thread of a [hierarchy](thread_hierarchy!) like CUDA's grid of blocks.
//! - A **plan** ([`Plan`]) is a sequence of tasks that is recorded once and run many times.
//! - A **place** ([`Place`]) is the device, or the devices, on which a task runs. The default is
//!   device 0. [`Flow::new`] uses the GPUs if there are any; `STF_DEVICES=cpu` keeps it off them.
//!
//! # Where to start
//!
//! The [`prelude`] has the names that most programs need. The last column names a page of
//! [the manual](#the-manual).
//!
//! | To | Start at | Manual |
//! |---|---|---|
//! | create and configure a flow | [`Flow::new`], [`Builder`] | `tasks.md` |
//! | create data, and read results | [`Flow::data`], [`Flow::array`], [`Flow::wait`] | `tasks.md` |
//! | run a Rust closure as a task | [`Flow::task`], [`Task`] | `tasks.md` |
//! | handle a failure | [`Error`], [`ErrorKind`] | `tasks.md` |
//! | write a parallel loop | [`macro@kernel`], [`Flow::parallel_for`] | `kernel-language.md` |
//! | compute a sum or a maximum | [`Reduce`], [`op`] | `kernel-language.md` |
//! | call your own functions in a kernel | [`macro@device`] | `kernel-language.md` |
//! | store your own types in arrays | [`macro@Element`] | `kernel-language.md` |
//! | read past the edge of an array | [`Boundary`] | `views.md` |
//! | use barriers and scratch memory | [`thread_hierarchy!`], [`Flow::launch`] | `hierarchies.md` |
//! | work on a part of an array | [`Data::tiles`], [`Data::slice`] | `regions.md` |
//! | repeat the same tasks cheaply | [`Flow::record`], [`Plan`] | `plans.md` |
//! | use several devices | [`Place`], [`Work::on`] | `devices.md` |
//! | use several machines | [`Cluster`] | `distributed.md` |
//! | put and get between ranks | [`Remote`] | `one-sided.md` |
//! | order tasks by hand | [`Queue`], [`Event`] | `queues.md` |
//! | spawn threads on a device | [`macro@spawnable`], [`Flow::open`] | `threads.md` |
//! | call cuBLAS or your own CUDA | [`Task::cuda`], [`Cuda`] | `interop.md` |
//! | find a race in a kernel | [`Builder::check`] | `check-mode.md` |
//! | see what the flow has done | [`Graph`], [`Timeline`] | `diagnostics.md` |
//! | see what it would do elsewhere | [`Machine`] | `diagnostics.md` |
//! | learn why a kernel is slow | [`Work::explain`] | `making-it-fast.md` |
//! | sort, scan or multiply matrices | the crate `stf-kernels` | `library.md` |
//!
//! # Cargo features
//!
//! No feature is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `check` | check mode, which finds races, in release builds; debug builds always have it |
//! | `half` | the `f16` and `bf16` of the crate `half`, as numbers |
//! | `mpi` | `Cluster::mpi`, whose ranks are processes; it needs MPI and libclang to build |
//! | `ndarray` | moving the arrays of the crate `ndarray` in and out of a flow without a copy |
//! | `num-complex` | the complex numbers of the crate `num-complex`, as elements |
//!
//! # The manual
//!
//! This reference describes one item at a time. The manual explains them together, and is in the
//! folder `docs/` of stf's repository. Begin with `tutorial.md`; `recipes.md` has short programs to
//! copy. Before you rely on a GPU, read in `cuda.md` what has been tested on one.

#[cfg(not(target_pointer_width = "64"))]
compile_error!("stf needs a 64-bit target: extents and indices are 64-bit");

// The macros name the crate so, and it uses them itself.
extern crate self as stf_core;

mod backend;
mod comm;
mod data;
mod error;
mod executor;
mod flow;
mod graph;
mod hierarchy;
mod ir;
mod kernel;
mod plan;
mod sealed;
mod spawn;
mod stack;
mod static_map;
mod submit;
mod sync;
mod task;
mod timeline;
mod unwind;

// The macros' examples are here because `stf-macros` cannot use this crate to run them. rustdoc
// shows each of these comments first, and then the macro's own.

/// Lets a kernel take a struct of several parameters as one parameter.
///
/// ```
/// use stf_core::prelude::*;
///
/// #[derive(Clone, Copy, Bundle)]
/// struct Scaled {
///     factor: f32,
///     values: View<f32>,
/// }
///
/// #[kernel]
/// fn evaluate(i: Point, x: Scaled, y: ViewMut<f32>) {
///     y[i] = x.factor * x.values[i];
/// }
///
/// let flow = Flow::new()?;
/// let (values, y) = (flow.data(vec![1.0, 2.0]), flow.unwritten([2]));
/// let x = Scaled::bundle(10.0, &values);
/// flow.parallel_for(y.shape(), evaluate(&x, y.write()))?;
/// assert_eq!(flow.wait(&y)?, [10.0, 20.0]);
/// # Ok::<(), stf_core::Error>(())
/// ```
pub use stf_macros::Bundle;

/// Makes a struct or an enum an [element](trait@Element), so that a flow's [`Data`] can hold it.
///
/// ```
/// use stf_core::prelude::*;
///
/// #[derive(Clone, Copy, Element)]
/// #[repr(C)]
/// struct Body {
///     position: [f32; 3],
///     mass: f32,
/// }
///
/// let flow = Flow::new()?;
/// let bodies = flow.data(vec![Body { position: [0.0; 3], mass: 2.0 }; 8]);
/// assert_eq!(flow.wait(&bodies)?[7].mass, 2.0);
/// # Ok::<(), stf_core::Error>(())
/// ```
pub use stf_macros::Element;

/// Lets kernel code use a function, an `impl` block, a trait, a struct or an enum.
///
/// ```
/// use stf_core::prelude::*;
///
/// #[device]
/// fn square(x: i32) -> i32 {
///     x * x
/// }
///
/// #[kernel]
/// fn square_all(i: Point, x: ViewMut<i32>) {
///     x[i] = square(x[i]);
/// }
///
/// let flow = Flow::new()?;
/// let x = flow.data(vec![2, 3]);
/// flow.parallel_for(x.shape(), square_all(x.rw()))?;
/// assert_eq!(flow.wait(&x)?, [4, square(3)]); // the host can call it too
/// # Ok::<(), stf_core::Error>(())
/// ```
pub use stf_macros::device;

/// Makes a function a kernel, which a flow runs many times in parallel, on the CPU or on GPUs.
///
/// Calling the function runs nothing. It binds the arguments and returns a [`Work`], which you
/// submit with [`Flow::parallel_for`] or [`Flow::launch`]. [`Arg`] lists the arguments that each
/// type of parameter takes.
///
/// ```
/// use stf_core::prelude::*;
///
/// #[kernel]
/// fn scale(i: Point, factor: f32, x: View<f32>, y: ViewMut<f32>) {
///     y[i] = factor * x[i];
/// }
///
/// let flow = Flow::new()?;
/// let (x, y) = (flow.data(vec![1.0, 2.0]), flow.unwritten([2]));
/// flow.parallel_for(y.shape(), scale(3.0, &x, y.write()))?; // the flow supplies `i`
/// assert_eq!(flow.wait(&y)?, [3.0, 6.0]);
/// # Ok::<(), stf_core::Error>(())
/// ```
pub use stf_macros::kernel;

/// Lets a function be spawned as a lightweight thread, on the CPU or on a GPU.
///
/// Calling the function runs nothing, and returns a [`Spawn`]. The host starts that with
/// [`Spawner::spawn`], inside a [`ThreadScope`], and a running thread with [`DeviceThread::spawn`].
///
/// ```
/// use stf_core::prelude::*;
///
/// #[spawnable]
/// async fn factorial(th: DeviceThread, n: u64) -> u64 {
///     if n == 0 {
///         return 1;
///     }
///     let child = th.spawn(factorial(n - 1));
///     n * child.join().await
/// }
///
/// let flow = Flow::new()?;
/// let threads = flow.open(ThreadScope::new(()))?;
/// assert_eq!(threads.spawn(factorial(5))?.join()?, 120);
/// threads.close().wait()?;
/// # Ok::<(), stf_core::Error>(())
/// ```
pub use stf_macros::spawnable;

/// Declares how a kernel's threads are grouped, as the type of the kernel's first parameter.
///
/// [`Flow::launch`] calls such a kernel once for each thread. The parameter is a [`Threads`], which
/// gives the thread its rank, its scratch memory and its barriers.
///
/// ```
/// use stf_core::prelude::*;
///
/// #[kernel] // independent blocks, each of two threads that can wait for each other
/// async fn swap_pairs(th: thread_hierarchy![par(_), con(2)], x: Shared<u32>) {
///     let block = th.inner();
///     let pair = block.scratch::<u32, 2>();
///     pair[block.rank()] = x[th.rank()];
///     block.sync().await;
///     x[th.rank()] = pair[1 - block.rank()];
/// }
///
/// let flow = Flow::new()?;
/// let x = flow.data(vec![1, 2, 3, 4]);
/// flow.launch(swap_pairs(x.rw()).widths([2]))?; // the width of `par(_)`
/// assert_eq!(flow.wait(&x)?, [2, 1, 4, 3]);
/// # Ok::<(), stf_core::Error>(())
/// ```
pub use stf_macros::thread_hierarchy;

pub use crate::backend::{Cuda, CudaArg, CudaKernel, CudaLaunch, GpuModel};
pub use crate::data::{
    Accesses, Accumulate, ColumnMajor, Commute, Data, Dims, Element, Extents, Flat, GpuView,
    GpuViewMut, Halo, HostDims, HostView, HostViewMut, Layout, Object, Overwrite, Plain, ReadWrite,
    RemoteAccess, Tiles, Token, Value, WriteOnly,
};
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::flow::{
    Builder, Cluster, Event, Explanation, Fallible, Flow, Frozen, FrozenMut, FrozenMutOnGpu,
    FrozenOnGpu, Gate, GpuViews, Infallible, Machine, Outcome, Owners, Parallel, Plan, Queue,
    Scope, SharedGate, Spawner, SystemReport, Task, ThreadHandle, ThreadScope, Views, Work,
    Workers,
};
pub use crate::graph::Graph;
pub use crate::hierarchy::{Axis, IntoShape, Part, PartIter, Partitioner, Shape};
#[cfg(feature = "num-complex")]
pub use crate::kernel::ComplexMath;
pub use crate::kernel::{
    Accumulator, Arg, Atomic, AtomicNumber, Boundary, Bounded, Bundled, Castable, ColumnsMut,
    Coord, Group, Hierarchy, HostRemote, HostTeam, Integer, Is, Kernel, Number, Offset, Param,
    Point, Points, Rank, Real, Reduce, Reduction, Remote, RowsMut, Scalar, Scratch, Shared,
    SplitsInto, SubView, SubViewMut, Team, Threads, View, ViewIndex, ViewMut, Warp, erf, erfc, op,
    with_vectors,
};
pub use crate::plan::PlanExplanation;
pub use crate::spawn::{
    Child, DeviceThread, Portable, Spawn, Spawnable, ThreadCondvar, ThreadMutex,
};
pub use crate::submit::cluster::{RankShare, Traffic};
pub use crate::submit::{
    Candidate, Choice, EarliestFinish, Handle, Policy, RoundRobin, Schedule, Transfer,
};
pub use crate::task::Place;
pub use crate::timeline::Timeline;

/// The names that most programs need: `use stf_core::prelude::*;`.
///
/// The macros have their examples at [the crate's root](crate#macros).
pub mod prelude {
    pub use stf_macros::{Bundle, device, kernel, spawnable, thread_hierarchy};

    pub use crate::{
        Atomic, Boundary, Bundled, ColumnsMut, Coord, Data, DeviceThread, Element, Event, Flow,
        Integer, Number, Place, Point, Real, Reduce, Reduction, Remote, RowsMut, Scratch, Shape,
        Shared, SubView, SubViewMut, Task, ThreadScope, Token, View, ViewMut, Warp, op,
    };
}

/// The traits and types that compile errors in kernel code name.
///
/// Programs do not use these items, which can change in any release.
///
/// For example, `#[device] impl Add for Vec3` also implements
/// [`DeviceAdd`](requirements::DeviceAdd), and in kernel code a bound such as `T: Add<Output = T>`
/// also requires that trait. The other operators and conversions work in the same way.
pub mod requirements {
    pub use bytemuck::Zeroable;

    pub use crate::data::derived::CopyValue;
    pub use crate::kernel::host_code::{HostFunction, HostMethod};
    pub use crate::kernel::levels::{Concurrent, Par};
    pub use crate::kernel::messages::{Formattable, plain};
    pub use crate::kernel::overload::*;
    pub use crate::kernel::prelude::{Factor, Limits, Summand};
    pub use crate::kernel::ranges::Iterable;
    pub use crate::kernel::witness::{Called, DeviceCall, Traced, Usable};
    pub use crate::kernel::{Atomics, Borrowable, OwnPoint, Readable, Writable};
}

/// What generated code calls. Using it by hand voids every promise, safety included.
#[doc(hidden)]
pub mod __private {
    pub use bytemuck::{Pod, Zeroable};

    pub use crate::data::derived::{Condition, Holds, field_offsets};
    pub use crate::ir::{Borrow, Channel, LoopTreatment, RecordLayout, Trace, Tracer, Type};
    pub use crate::kernel::conversions::*;
    pub use crate::kernel::fault::assertion;
    pub use crate::kernel::gang::join_gang;
    pub use crate::kernel::host_code::Undeclared;
    pub use crate::kernel::index::Index;
    pub use crate::kernel::levels::*;
    pub use crate::kernel::lockstep::{Batch, Lane, LockstepLoops, PerLane, run_point};
    pub use crate::kernel::messages::{fail_with, linked, plain, print};
    pub use crate::kernel::operators::{Operand, Operands, WithNumber, names};
    pub use crate::kernel::prelude::core_functions;
    pub use crate::kernel::ranges::{Counted, inclusive, iterate, iterate_covered, span};
    pub use crate::kernel::simd::{Source, Starts};
    pub use crate::kernel::turns::TurnCounter;
    pub use crate::kernel::unrolled::{Unrolled, has_batch};
    pub use crate::kernel::witness::{
        Called, Traced, Witness, called, kernel_trace, refers_to_a_value,
    };
    pub use crate::kernel::{Arguments, NumberMath, split};
    pub use crate::spawn::WithData;

    /// The traits whose methods kernel code calls.
    pub mod methods {
        #[cfg(feature = "num-complex")]
        pub use crate::kernel::ComplexMath as _;
        pub use crate::kernel::conversions::Reference as _;
        pub use crate::kernel::index::{IntegerIndex as _, OtherIndex as _};
        pub use crate::kernel::lockstep::WithoutLockstep as _;
        pub use crate::kernel::number_methods::*;
        pub use crate::kernel::operators::methods::*;
        pub use crate::kernel::option::{
            BoolMethods as _, NestedOptionMethods as _, OptionChanges as _, OptionMethods as _,
            OrderingMethods as _,
        };
        pub use crate::kernel::overload::{
            DeviceFrom as _, DeviceOrd as _, DevicePartialEq as _, DevicePartialOrd as _,
        };
        pub use crate::kernel::prelude::{ArrayMethods as _, ValueMethods as _};
        pub use crate::kernel::split::{Indexed as _, OverloadedBounds as _};
        pub use crate::kernel::{
            IntegerMath as _, LocalArray as _, NumberMath as _, RealMath as _,
        };
    }
}
