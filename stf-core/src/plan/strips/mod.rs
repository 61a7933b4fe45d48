//! Running a *group* of `parallel_for`s on the CPU strip by strip, so that each finds in the cache what
//! the one before has left. Every kernel stays the loop that rustc has compiled, and runs each point once.
//!
//! | Module | Does |
//! |---|---|
//! | `grouping` | finds the groups among a plan's tasks and loops |
//! | `conflicts` | ends a group before a task that needs all of an earlier one to have run |
//! | `frame` | puts all points and elements of a group in one order |
//! | `schedule` | skews the members against each other, and cuts that order into bands |
//! | `traffic` | counts the bytes that a schedule moves, and that its tasks would alone |
//! | `sweep` | runs a schedule on the workers |
//! | `band` | runs one band of it |
//! | `buffers` | holds the few rows of a temporary that are in use |
//! | `faults` | stops what depends on a member that has failed |

mod band;
mod buffers;
mod conflicts;
mod faults;
mod frame;
mod grouping;
mod schedule;
mod sweep;
mod traffic;

pub(super) use self::grouping::{Group, find_groups, join_turns};
pub(super) use self::sweep::{Sweep, SweepRun};
pub(super) use self::traffic::Traffic;
