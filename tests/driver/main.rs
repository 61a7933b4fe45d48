//! What stf asks of the driver, as the simulated one counts it, and failures injected there.

#[path = "../common.rs"]
mod common;
mod devices;
mod halos;
mod links;
mod memory;
mod plans;
mod tasks;
mod waits;

use std::ffi::{CString, c_char};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, thread};

use libloading::Library;
use stf_core::prelude::*;
use stf_core::{ErrorKind, Result};
use stf_kernels::fill;

use crate::common::{expect_error, outcome_within_timeout, settings};

// SAFETY: it is the simulated driver, whose loading does nothing.
static DRIVER: LazyLock<Library> = LazyLock::new(|| unsafe { Library::new("libcuda.so") }.unwrap());

fn count(name: &str) -> u64 {
    let name = CString::new(name).unwrap();
    // SAFETY: that is the function's type.
    unsafe {
        DRIVER.get::<extern "C" fn(*const c_char) -> u64>("sim_count").unwrap()(name.as_ptr())
    }
}

fn fail_call(number: u64) {
    // SAFETY: that is the function's type.
    unsafe {
        DRIVER.get::<extern "C" fn(*const c_char, u64)>("sim_fail").unwrap()(c"*".as_ptr(), number)
    }
}

/// How much each count grows during `action`.
fn counting<const N: usize>(
    names: [&str; N],
    action: impl FnOnce() -> Result<()>,
) -> Result<[u64; N]> {
    let before = names.map(count);
    action()?;
    Ok(std::array::from_fn(|at| count(names[at]) - before[at]))
}

/// The counts are the whole process's, so tests take turns.
fn alone(scenario: impl FnOnce() -> Result<()> + Send + 'static) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    outcome_within_timeout(scenario).unwrap();
}

/// Runs `scenario` in a process of its own, on a simulated machine with those variables. Returns what
/// that prints on standard error, or `None` in the child itself.
fn on_machine(
    variables: &[(&str, &str)],
    scenario: impl FnOnce() -> Result<()> + Send + 'static,
) -> Option<String> {
    const IS_CHILD: &str = "STF_TEST_CHILD";
    if env::var_os(IS_CHILD).is_some() {
        outcome_within_timeout(scenario).unwrap();
        return None;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([thread::current().name().unwrap(), "--exact", "--nocapture", "--include-ignored"]);
    let output = child.env(IS_CHILD, "1").envs(variables.iter().copied()).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{printed}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
    Some(printed)
}

/// Also checks that the flow leaves nothing behind.
fn on_gpus(devices: usize, scenario: impl FnOnce(&Flow) -> Result<()> + Send + 'static) {
    let pairs = ["allocated", "freed", "cuStreamCreate", "cuStreamDestroy_v2"];
    alone(move || {
        let counts = counting(pairs, || scenario(&settings(devices, 2).build()?))?;
        assert_eq!((counts[0], counts[2]), (counts[1], counts[3]));
        Ok(())
    });
}

fn on_device(flow: &Flow, value: i64) -> Result<Data<i64>> {
    let data = flow.unwritten([100]);
    flow.parallel_for(100, fill(value, data.write()))?.wait().map(|()| data)
}

const MEMORY_CAP: usize = 1 << 20;

const ORDERING: [&str; 3] = ["cuEventRecord", "cuStreamWaitEvent", "cuEventSynchronize"];

/// Fails each call that `exercise` makes in turn. That returns whether all has gone well.
fn fail_each_call(exercise: fn(&Flow) -> Result<bool>) {
    let attempt = move || match settings(2, 2).memory_cap([MEMORY_CAP]).build() {
        Ok(flow) => Ok(exercise(&flow)? & flow.wait_all().is_ok()),
        failed => {
            expect_error(failed, ErrorKind::Device, &["simulated error"]);
            Ok(false)
        }
    };
    alone(move || {
        assert!(attempt()?);
        let (mut call, mut failures) = (0, 0);
        loop {
            call += 1;
            fail_call(call);
            let [injected] =
                counting(["injected"], || attempt().map(|ok| failures += u64::from(!ok)))?;
            if injected == 0 {
                break;
            }
        }
        fail_call(0);
        assert!(failures > 100, "{failures} of {call} calls made a difference");
        assert!(attempt()?);
        Ok(())
    });
}
