//! What the test programs share.

#![allow(dead_code, reason = "each test program uses its own part")]

use std::fmt::Debug;
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, panic, thread};

use stf_core::{Builder, Cluster, Data, Element, Error, ErrorKind, Flow, Graph, Handle, Result};

pub const TIMEOUT: Duration = Duration::from_secs(120);

/// Runs `scenario` on a thread of its own, and fails if that hangs.
pub fn within_timeout(scenario: impl FnOnce() -> Result<()> + Send + 'static) {
    outcome_within_timeout(scenario).unwrap();
}

pub fn outcome_within_timeout<R: Send + 'static>(
    scenario: impl FnOnce() -> R + Send + 'static,
) -> R {
    let (alive, ended) = mpsc::channel::<()>();
    let name = thread::current().name().unwrap_or("scenario").to_owned();
    let run = move || {
        let _alive = alive;
        scenario()
    };
    let runner = thread::Builder::new().name(name).spawn(run).unwrap();
    assert_ne!(ended.recv_timeout(TIMEOUT), Err(RecvTimeoutError::Timeout), "the test hangs");
    runner.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Runs `scenario` on one flow, which must end with no error that nobody saw.
pub fn eagerly(settings: Builder, scenario: impl FnOnce(&Flow) -> Result<()> + Send + 'static) {
    within_timeout(move || {
        println!("{settings:?}");
        let flow = settings.build()?;
        scenario(&flow)?;
        flow.wait_all()
    });
}

/// `count` devices, for `STF_DEVICES`. They are GPUs if `STF_TEST_GPUS` lists some, as in `0,1,2`;
/// a list that is too short is repeated.
pub fn devices(count: usize) -> String {
    match env::var("STF_TEST_GPUS") {
        Ok(gpus) => {
            format!("cuda:{}", Vec::from_iter(gpus.split(',').cycle().take(count)).join(","))
        }
        Err(_) => format!("cpu:{count}"),
    }
}

/// The seeds of `count` random programs, or of `STF_TEST_PROGRAMS` many; `STF_TEST_SEED` gives others.
/// A run with neither that count nor `STF_TEST_FULL` takes a third of them, to end sooner. The
/// simulated driver is slow, so each of its first three seeds always takes a third.
pub fn seeds(count: u64) -> Range<u64> {
    let setting = |name| env::var(name).map_or(0, |seed| seed.parse::<u64>().unwrap());
    let is_set = |name| env::var_os(name).is_some();
    let count = env::var("STF_TEST_PROGRAMS").map_or(count, |count| count.parse().unwrap());
    let (first, third) = (setting("STF_TEST_SEED") * count, count.div_ceil(3));
    if !is_set("SIM_HOME") && (is_set("STF_TEST_FULL") || is_set("STF_TEST_PROGRAMS")) {
        return first..first + count;
    }
    let first = first + setting("SIM_SEED") * third;
    first..first + third
}

pub fn settings(count: usize, workers: usize) -> Builder {
    Flow::builder().devices(devices(count)).workers(workers)
}

/// For what differs from one kind of device to another.
pub fn cpu_settings(count: usize, workers: usize) -> Builder {
    Flow::builder().devices(format!("cpu:{count}")).workers(workers)
}

/// One CPU device, and then `count` GPUs.
pub fn mixed_settings(count: usize) -> Builder {
    assert!(env::var_os("STF_TEST_GPUS").is_some(), "STF_TEST_GPUS is not set");
    Flow::builder().devices(format!("cpu+{}", devices(count))).workers(2)
}

/// Runs `scenario` as it is, and then with all that it submits recorded and run as plans.
pub fn on(settings: Builder, scenario: impl Fn(&Flow) -> Result<()> + Clone + Send + 'static) {
    eagerly(settings.clone(), scenario.clone());
    eagerly(settings.__replay_everything(), scenario);
}

/// 1, 2 and 8 workers, one device and three, and once no splitting.
pub fn all_settings() -> Vec<Builder> {
    let mut all = main_settings();
    all.push(settings(1, 1));
    all.push(settings(3, 1).helping(false));
    all.push(cpu_settings(3, 2).splitting(false));
    all
}

fn main_settings() -> Vec<Builder> {
    vec![settings(1, 2), settings(3, 8)]
}

/// Runs `scenario` with all those, and with the main ones as plans too.
pub fn everywhere(scenario: impl Fn(&Flow) -> Result<()> + Clone + Send + 'static) {
    let replayed = main_settings().into_iter().map(Builder::__replay_everything);
    all_settings().into_iter().chain(replayed).for_each(|it| eagerly(it, scenario.clone()));
}

/// Runs `scenario` everywhere, and on each of two and of three ranks.
pub fn everywhere_and_on_ranks(
    scenario: impl Fn(&Flow) -> Result<()> + Clone + Send + Sync + 'static,
) {
    everywhere(scenario.clone());
    for ranks in [2, 3] {
        let (cluster, scenario) =
            (Cluster::threads(ranks).settings(|_| settings(1, 2)), scenario.clone());
        within_timeout(move || cluster.run(|flow| scenario(flow).and_then(|()| flow.wait_all())));
    }
}

/// Gives `submit` an array of `len` zeros to write, and returns what it wrote.
pub fn output<T: Element + Default>(
    flow: &Flow,
    len: usize,
    submit: impl FnOnce(&Data<T>) -> Result<Handle>,
) -> Result<Vec<T>> {
    let out = flow.data(vec![T::default(); len]);
    submit(&out)?.wait()?;
    flow.take(out)
}

/// Its edges, with the tasks counted from 1.
pub fn numbered_edges(graph: &Graph) -> Vec<(usize, usize)> {
    graph.edges().into_iter().map(|(earlier, later)| (earlier + 1, later + 1)).collect()
}

/// Checks that `result` is an error of `kind` whose text has each of `phrases`.
#[track_caller]
pub fn expect_error<T: Debug>(result: Result<T>, kind: ErrorKind, phrases: &[&str]) -> Error {
    let error = result.expect_err("it should fail");
    assert_eq!(error.kind(), kind, "{error}");
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "`{phrase}` is missing from: {error}");
    }
    error
}
