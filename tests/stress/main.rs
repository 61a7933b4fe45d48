//! Long runs, injected failures and input past the limits. These count the process's memory and threads,
//! so they take turns. `scripts/test-all stress` runs the long ones, which print their figures.

mod allocator;
#[path = "../common.rs"]
mod common;
mod endurance;
mod injection;
mod limits;

use std::sync::{Mutex, PoisonError};

use stf_core::Result;

fn alone(scenario: impl FnOnce() -> Result<()> + Send + 'static) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    common::within_timeout(scenario);
}
