//! Kernels as typed code, for back ends that cannot run Rust.
//!
//! Beside each function the macros put a *trace*: a closure that calls a [`Tracer`] once for each
//! operation of the body. Running it builds the code. The compiler has resolved its types,
//! constants and callees; see `kernel/witness.rs`.

#![allow(missing_docs, reason = "only generated code names these")]

mod analysis;
mod array_names;
mod code;
mod cost;
mod faults;
mod frames;
mod fusion;
mod message;
mod overwrites;
mod scratch;
mod simplify;
mod spinning;
mod trace;
mod types;
mod uniformity;
mod versioning;

pub(crate) use analysis::{
    Analysis, Argument, Beyond, CARRIES_FLOATS, Footprint, Footprints, Interior, LockstepUses,
    LoopForm, Obstacle, Offsets, Proof, SHORT_LOOP_TURNS,
};
pub(crate) use array_names::array_at;
pub use code::LoopTreatment;
pub(crate) use code::{
    Block, Expr, Function, KnownIndex, LoopSource, Op, Program, Site, SiteKind, Spawned, Statement,
    Variable, Version, any_expression, for_each_mut, for_each_statement,
};
pub(crate) use cost::{Costs, constant_turns};
pub(crate) use fusion::{Bindings, HeldElement};
pub use message::Channel;
pub(crate) use message::{LINE_WORDS, Message, lines_for};
pub(crate) use overwrites::overwritten_leaves;
pub use scratch::ScratchSize;
pub(crate) use scratch::{ScratchUse, scratch_len};
pub(crate) use spinning::Spinning;
pub use trace::{Borrow, Operand, Receiver, Trace, Tracer};
pub use types::{Callee, NumberType, Record, RecordLayout, ReductionCode, Type};
pub(crate) use types::{Class, ViewKind};
