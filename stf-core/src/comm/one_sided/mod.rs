//! One-sided operations on symmetric data, during the *epoch* of one task.
//!
//! Each symmetric array of the task is a *window*. A peer's windows are used directly if they are
//! addressable. For any other peer a kernel fills a command into the *ring*; the *proxy* turns it
//! into frames, and the peer's `Exchange` checks and applies them in the order of their sending.

mod command;
mod commons;
mod epoch;
mod exchange;
mod operations;
mod proxy;
mod shuffle;
mod update;

pub(crate) use commons::Commons;
pub(crate) use epoch::{COUNTERS, Epoch, EpochBuffers, FIRST_WINDOW, Network, WORKSPACE};
pub(super) use exchange::Exchange;
pub(crate) use operations::{Place, Signal, Transfer};
pub(crate) use update::{Operation, Update};
