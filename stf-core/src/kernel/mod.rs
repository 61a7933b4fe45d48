//! What kernel code calls.
//!
//! Views hold raw pointers and have no lifetime. That is sound because the kernel language is
//! closed: only generated code ever holds a view, and it can call nothing but the `__device*`
//! twins of functions and methods, so no view outlives its task or leaves its thread.

#[macro_use]
mod extension;

mod accumulator;
mod argument;
mod atomic;
mod block;
mod boundary;
mod check;
mod comparison;
#[cfg(feature = "num-complex")]
mod complex;
pub mod conversions;
mod definition;
pub(crate) mod fault;
pub mod gang;
pub mod host_code;
pub mod index;
pub mod levels;
mod local;
pub mod lockstep;
mod math;
pub mod messages;
mod number;
pub mod op;
mod opened;
pub mod operators;
pub mod option;
pub(crate) mod output;
pub mod overload;
mod param;
mod point;
pub mod prelude;
pub mod ranges;
mod receiver;
mod reduce;
mod remote;
mod row_reduction;
mod scratch;
mod scratch_request;
pub mod simd;
mod slot;
pub mod split;
mod stack_size;
mod strategy;
mod sub_view;
mod threads;
mod transposed;
pub(crate) mod turns;
pub mod unrolled;
mod vectors;
mod view;
mod view_array;
mod warp;
mod window;
pub mod witness;

pub use accumulator::Accumulator;
pub(crate) use argument::Indexing;
pub use argument::{Arg, Arguments, Bundled};
pub use atomic::AtomicNumber;
pub(crate) use block::{Block, Grid, Meeting, ThreadState, Wait, require_agreement};
pub(crate) use boundary::MAX_CONSTANT_BYTES;
pub use boundary::{Boundaries, Boundary, Bounded};
pub use check::Checker;
#[cfg(feature = "num-complex")]
pub use complex::ComplexMath;
pub use definition::Kernel;
pub(crate) use definition::KernelDef;
pub use levels::Hierarchy;
pub use local::LocalArray;
pub use math::{IntegerMath, NumberMath, RealMath, erf, erfc, number_methods};
pub use number::{Castable, Integer, Number, Real, Scalar};
pub(crate) use opened::Indices;
pub use opened::{Assumptions, OpenedLeaves};
pub(crate) use opened::{ElementRange, Relocation};
pub use param::{Binding, Fold, Leaf, Param};
pub(crate) use param::{Bound, Leaves, has_boundaries};
pub use point::{Coord, Offset, OwnPoint, Point, ViewIndex};
pub(crate) use reduce::{LANES_IN_REGISTERS, lane_count};
pub use reduce::{Reduce, Reduction};
pub(crate) use remote::RemoteFault;
pub use remote::{Group, HostRemote, HostTeam, Is, Remote, Team};
pub(crate) use row_reduction::ROW_REDUCTION_FILE;
pub use scratch::Scratch;
pub(crate) use simd::FEWEST_COLUMNS;
pub use slot::{Atomics, Borrowable, Readable, Writable};
pub(crate) use stack_size::argument_bytes;
pub(crate) use strategy::BlockStrategy;
pub use sub_view::{ColumnsMut, Rank, RowsMut, SplitsInto, SubView, SubViewMut};
pub use threads::{Points, Threads};
pub use vectors::with_vectors;
pub use view::{Atomic, Shared, View, ViewMut};
pub use warp::Warp;
pub(crate) use window::Confiner;
