//! Taking several points through a loop together, when each needs its own number of turns.
//!
//! The compiler cannot vectorise across such a loop. So the variables of a *gang* of points, its *members*,
//! are put side by side, and turns are taken for all of them in vectors (`turns`). Where the lockstep form
//! reaches the loop, the gangs come from its batch (`batches`). Elsewhere, as in a method or under a condition
//! on the data, the points meet as `coroutines`, which costs more.
//!
//! Only loops that have no effects and cannot fail do this. A turn that would leave the loop is not
//! kept, which is the mask. The point takes it again in the loop as it was written, so a gang may stop
//! after any turn, and changes no result.

#![allow(missing_docs, reason = "only generated code names these")]

mod batches;
mod coroutines;
mod turns;

pub(super) use self::batches::form_gangs;
pub use self::coroutines::join_gang;
pub(crate) use self::coroutines::{GangLoop, JOINING_COST, Member, Request, RunningGang};
pub use self::turns::SideBySide;
pub(super) use self::turns::fits_lanes;

/// Several vectors, so that their turns overlap in the processor.
pub(crate) const MEMBERS: usize = 32;

/// With fewer members at a loop, each is faster alone.
pub(crate) const FEWEST_MEMBERS: usize = 3;
