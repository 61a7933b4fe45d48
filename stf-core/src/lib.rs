//! Write kernels once and submit tasks in program order. stf infers the dependencies, and runs
//! the tasks in parallel, on CPU cores or NVIDIA GPUs, with the result of running them one after
//! another.
//!
//! ```
//! use stf_core::prelude::*;
//!
//! #[kernel]
//! fn axpy<T: Real>(i: Point, a: T, x: View<T>, y: ViewMut<T>) {
//!     y[i] += a * x[i];
//! }
//!
//! let flow = Flow::new()?;
//! let x = flow.data(vec![1.0; 1000]);
//! let y = flow.data(vec![2.0; 1000]);
//! flow.parallel_for(y.shape(), axpy(2.0, &x, y.rw()))?;
//! assert_eq!(flow.take(y)?, [4.0; 1000]);
//! # Ok::<(), stf_core::Error>(())
//! ```
//!
//! Start at [`Flow`] and [`#[kernel]`](macro@kernel).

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

pub use stf_macros::{Bundle, Element, device, kernel, spawnable, thread_hierarchy};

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

/// What most programs need.
pub mod prelude {
    pub use stf_macros::{Bundle, device, kernel, spawnable, thread_hierarchy};

    pub use crate::{
        Atomic, Boundary, Bundled, ColumnsMut, Coord, Data, DeviceThread, Element, Event, Flow,
        Integer, Number, Place, Point, Real, Reduce, Reduction, Remote, RowsMut, Scratch, Shape,
        Shared, SubView, SubViewMut, Task, ThreadScope, Token, View, ViewMut, Warp, op,
    };
}

/// What compile errors in kernel code name. Programs do not use these items, which can change in any release.
///
/// `#[device] impl Add for Vec3` also implements [`DeviceAdd`](requirements::DeviceAdd), and in device code a
/// bound such as `T: Add<Output = T>` also asks for it. The other operators and conversions are alike.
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
