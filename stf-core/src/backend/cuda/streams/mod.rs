//! A flow's streams, the order among them, and the completion of what is on them.

mod clocks;
mod completion;
mod timing;

pub(crate) use self::clocks::{Lanes, SyncPoint};
pub(crate) use self::completion::{
    InFlight, Issued, IssuedTask, REPORTS_BYTES, Reports, Subject, Verdict,
};
pub(crate) use self::timing::{Stopwatch, Timestamp};
