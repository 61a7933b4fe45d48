//! What a wait says on standard error when it sees no progress. Each scenario runs in a child
//! process, which is this program again.

use std::io::{self, BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::time::Duration;
use std::{env, thread};

use stf_core::prelude::*;
use stf_core::{Builder, Cluster, Handle, Result};

use crate::common::{TIMEOUT, cpu_settings, mixed_settings, settings};

const IS_CHILD: &str = "STF_TEST_CHILD";
const HEADLINE: &str = "stf: no progress for 1 s";

/// In the child, blocks until the parent has read a report.
fn until_reported() {
    io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

/// Runs `scenario` in a child with a patience of one second. Returns what that prints on standard
/// error, or `None` in the child itself.
fn standard_error_of(scenario: impl FnOnce() -> Result<()>) -> Option<String> {
    if env::var_os(IS_CHILD).is_some() {
        scenario().unwrap();
        return None;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([
        thread::current().name().unwrap(),
        "--exact",
        "--nocapture",
        "--include-ignored",
    ]);
    command.env(IS_CHILD, "1").env("STF_PATIENCE", "1");
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let (mut input, output) = (child.stdin.take(), BufReader::new(child.stderr.take().unwrap()));
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || output.lines().try_for_each(|line| sender.send(line.unwrap())));
    let mut text = String::new();
    loop {
        match lines.recv_timeout(TIMEOUT) {
            Ok(line) => text += &(line + "\n"),
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
            Err(mpsc::RecvTimeoutError::Timeout) => {
                child.kill().unwrap();
                break;
            }
        }
        input.take_if(|_| text.contains(HEADLINE));
    }
    assert!(child.wait().unwrap().success(), "the child has failed or hung:\n{text}");
    Some(text)
}

/// Checks that `scenario` ends after one short report, which has each of `phrases`.
#[track_caller]
fn expect_report(phrases: &[&str], scenario: impl FnOnce() -> Result<()>) {
    let Some(report) = standard_error_of(scenario) else { return };
    println!("{report}");
    assert_eq!(report.matches(HEADLINE).count(), 1);
    assert!(report.lines().count() <= 30);
    for phrase in phrases {
        assert!(report.contains(phrase), "`{phrase}` is missing");
    }
}

fn stuck() -> Task<(), impl FnMut(()) + Send> {
    Task::new((), |()| until_reported()).named("stuck")
}

fn one_worker() -> Builder {
    cpu_settings(1, 1)
}

#[test]
fn a_wait_names_the_task_that_holds_it_up_once() {
    let phrases = ["waits for task `last`", "held up by task `first` (", "stalls.rs:", "running:"];
    expect_report(&phrases, || {
        let flow = settings(1, 1).build()?;
        let token = flow.token();
        let first = |()| {
            until_reported();
            thread::sleep(Duration::from_millis(1500));
        };
        flow.submit(Task::new(token.rw(), first).named("first"))?;
        for number in 0..1000 {
            flow.submit(Task::new(token.rw(), |()| ()).named(format!("step {number}")))?;
        }
        flow.submit(Task::new(&token, |()| ()).named("last"))?.wait()
    });
}

#[test]
fn slow_progress_and_a_stall_that_nobody_waits_for_are_not_reported() {
    let printed = standard_error_of(|| {
        let flow = one_worker().build()?;
        let token = flow.token();
        let step = || flow.task(token.rw(), |()| thread::sleep(Duration::from_millis(20)));
        (0..80).try_for_each(|_| step().map(drop))?;
        flow.wait_all()?;
        flow.run(&flow.record(step)?.repeat(80)?)?.wait()?;
        let (queue, gate) = (flow.queue(flow.device(0)?)?, flow.gate()?);
        queue.wait_for(&gate)?;
        thread::sleep(Duration::from_millis(1500));
        gate.open();
        Ok(())
    });
    assert_eq!(printed.unwrap_or_default(), "");
}

#[test]
fn more_blocking_tasks_at_a_barrier_than_there_are_threads() {
    let phrases = ["running:\n    512 × task `meet`", "the 512 threads for blocking tasks"];
    expect_report(&phrases, || {
        let (flow, barrier) = (one_worker().build()?, Arc::new(Barrier::new(513)));
        for number in 0..513 {
            let barrier = Arc::clone(&barrier);
            let meet = move |()| _ = (number < 512).then(|| barrier.wait());
            flow.submit(Task::new((), meet).named("meet").blocking())?;
        }
        thread::spawn(move || {
            until_reported();
            barrier.wait();
        });
        flow.wait_all()
    });
}

#[test]
fn threads_that_wait_for_tasks_which_need_those_threads() {
    expect_report(&["threads `job", "and 10 more wait for task `nested`"], || {
        let flow = cpu_settings(1, 1).helping(false).build()?;
        let (token, others) = (flow.token(), Arc::new(Mutex::new(())));
        let taken = others.lock().unwrap();
        let needs_others = Arc::clone(&others);
        let nested = Task::new(token.rw(), move |()| drop(needs_others.lock()));
        flow.submit(nested.named("uses the pool"))?;
        thread::scope(|scope| {
            for number in 0..12 {
                let job = || flow.submit(Task::new(&token, |()| ()).named("nested"))?.wait();
                let job = move || job().unwrap();
                thread::Builder::new()
                    .name(format!("job {number}"))
                    .spawn_scoped(scope, job)
                    .unwrap();
            }
            until_reported();
            drop(taken);
        });
        Ok(())
    });
}

/// Awaits `handle` beside another future on the same thread, which calls `release` after a report.
fn await_beside(handle: Handle, release: impl FnOnce() + 'static) -> Result<()> {
    let executor = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let local = tokio::task::LocalSet::new();
    local.spawn_local(async {
        tokio::task::spawn_blocking(until_reported).await.unwrap();
        release();
    });
    local.block_on(&executor, handle)
}

#[test]
fn an_await_behind_its_own_gate_is_explained_though_other_tasks_go_on() {
    expect_report(
        &["awaits task `held`", "task `gate` (", "a closed gate that only thread"],
        || {
            let flow = settings(1, 2).build()?;
            let (queue, gate) = (flow.queue(flow.device(0)?)?, flow.gate()?);
            queue.wait_for(&gate)?;
            let held = queue.submit(Task::new((), |()| ()).named("held"))?;
            let ((stop, stopped), flow) = (mpsc::channel::<()>(), &flow);
            thread::scope(|scope| {
                scope.spawn(move || {
                    let pause = Duration::from_millis(10);
                    while stopped.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout) {
                        flow.task((), |()| ()).unwrap();
                    }
                });
                await_beside(held, move || drop((gate.open(), stop)))
            })
        },
    );
}

#[test]
fn an_await_behind_its_own_scope_is_explained() {
    expect_report(
        &["awaits task `after`", "task `threads` (", "an open scope that only thread"],
        || {
            let flow = &*Box::leak(Box::new(one_worker().build()?));
            let token = flow.token();
            let threads = flow.open(ThreadScope::<()>::new(()).writing(&token))?;
            let after = flow.submit(Task::new(&token, |()| ()).named("after"))?;
            await_beside(after, move || drop(threads))
        },
    );
}

#[test]
fn a_submission_that_runs_a_stuck_task_while_it_waits_for_room() {
    expect_report(&["waits for room", "task `stuck`", "more"], || {
        let flow = one_worker().build()?;
        let submitter = thread::current().id();
        let (has_met, met) = mpsc::channel();
        // A task sticks only on the submitter, which runs some once it is far enough ahead.
        for number in 0.. {
            let has_met = has_met.clone();
            let stick = move |()| match thread::current().id() == submitter {
                true => {
                    until_reported();
                    _ = has_met.send(());
                }
                false => thread::sleep(Duration::from_millis(1)),
            };
            let name = if number % 2 == 0 { "stuck".to_owned() } else { format!("stuck {number}") };
            flow.submit(Task::new((), stick).named(name))?;
            if met.try_recv().is_ok() {
                break;
            }
        }
        flow.wait_all()
    });
}

#[test]
fn dropping_a_flow_whose_plan_is_stuck() {
    expect_report(
        &["waits for all tasks", "held up by task `steps`", "running:\n    task `stuck`"],
        || {
            let flow = one_worker().build()?;
            flow.run(&flow.record(|| flow.submit(stuck()))?.named("steps")).map(drop)
        },
    );
}

#[test]
fn a_join_of_a_thread_whose_scope_cannot_start() {
    #[spawnable]
    fn one(_th: DeviceThread) -> u32 {
        1
    }
    expect_report(&["waits for thread 0 of task `threads`", "held up by task `stuck`"], || {
        // Compiling the function for a GPU can take longer than the patience.
        let patient = settings(1, 1).patience(TIMEOUT).build()?;
        patient.open(ThreadScope::new(()))?.spawn(one())?.join()?;
        let flow = settings(1, 1).build()?;
        let queue = flow.queue(flow.device(0)?)?;
        queue.submit(stuck())?;
        let threads = queue.open(ThreadScope::new(()))?;
        assert_eq!(threads.spawn(one())?.join()?, 1);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_wait_for_a_kernel_on_a_gpu() {
    #[kernel]
    fn churn(only: Point<0>, turns: u64, x: ViewMut<u64, 0>) {
        let mut value = x[only];
        for _ in 0..turns {
            value = (value ^ (value >> 7)).wrapping_mul(0x9e37_79b9);
        }
        x[only] = value;
    }
    static IS_REPORTED: AtomicBool = AtomicBool::new(false);
    expect_report(&["waits for a GPU", "issued to GPUs:\n    task `churn`"], || {
        let flow = mixed_settings(1).build()?;
        let (gpu, x) = (flow.device(1)?, flow.value(1_u64));
        flow.compile(&churn(1, x.rw()).on(gpu))?;
        thread::spawn(|| {
            until_reported();
            IS_REPORTED.store(true, Ordering::SeqCst);
        });
        let mut turns = 1 << 20;
        while !IS_REPORTED.load(Ordering::SeqCst) {
            flow.parallel_for((), churn(turns, x.rw()).on(gpu))?.wait()?;
            turns *= 2;
        }
        Ok(())
    });
}

#[test]
fn a_wait_for_a_rank_that_does_not_come() {
    expect_report(&["on rank 0", "waits for the other ranks"], || {
        Cluster::threads(2).settings(|_| one_worker()).run(|flow| {
            if flow.rank() == 1 {
                until_reported();
            }
            flow.wait_all()
        })
    });
}

#[test]
fn a_wait_for_a_message() {
    expect_report(&["on rank 0", "held up by task `receive`", "another rank"], || {
        Cluster::threads(2).settings(|_| one_worker()).run(|flow| {
            let x = flow.value(0);
            if flow.rank() == 1 {
                until_reported();
            }
            flow.submit(Task::new(x.rw(), |x| *x += 1).on_rank(1))?;
            flow.wait(&x).map(drop)
        })
    });
}
