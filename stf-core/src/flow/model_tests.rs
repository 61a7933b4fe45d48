//! The dependency and wake-up protocols under shuttle, which explores thread schedules and reports
//! one in which every thread is blocked. Two tasks fill the window here, so records are reused.

use std::sync::Arc;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::atomic::AtomicUsize;
use shuttle::sync::atomic::Ordering::SeqCst;
use shuttle::sync::{Barrier, mpsc};
use shuttle::{Config, Runner, thread};

use super::{Flow, Task};
use crate::data::Access;
use crate::error::{ErrorKind, Result, TaskLabel};
use crate::executor::Workers;
use crate::task::{Op, Origin, TaskDesc};

type Scenario = fn(&Arc<Flow>) -> Result<()>;

/// Without `STF_TEST_FULL`, this tries only a third of the `schedules`, to end sooner.
fn explore_with(workers: usize, helping: bool, schedules: usize, scenario: Scenario) {
    let schedules = schedules / if std::env::var_os("STF_TEST_FULL").is_some() { 1 } else { 3 };
    let run = move || {
        let settings = Flow::builder().devices("cpu").workers(workers).helping(helping);
        scenario(&Arc::new(settings.build().unwrap())).unwrap();
    };
    let seed = workers as u64;
    Runner::new(RandomScheduler::new_from_seed(seed, schedules), Config::new()).run(run);
    Runner::new(PctScheduler::new_from_seed(seed, 3, schedules), Config::new()).run(run);
}

/// Runs `scenario` under many schedules, for each of `workers`, with and without helping.
fn explore(workers: &[usize], scenario: Scenario) {
    for &workers in workers {
        explore_with(workers, false, 400, scenario);
        explore_with(workers, true, 400, scenario);
    }
}

/// The reserve thread's races are narrow, and matter only when it is the one worker.
fn explore_with_reserve(workers: &[usize], scenario: Scenario) {
    explore(workers, scenario);
    explore_with(1, true, 10_000, scenario);
}

/// Reads a value, lets other threads run, and only then returns it.
fn slowly(value: &u64) -> u64 {
    let old = *value;
    thread::sleep(std::time::Duration::ZERO);
    old
}

#[test]
fn a_diamond_gives_the_sequential_result() {
    explore(&[1, 2, 3], |flow| {
        let [x, y, z] = [1, 2, 3].map(|value| flow.value(value));
        flow.task(x.rw(), |x| *x = slowly(x) * 10)?;
        flow.task((&x, y.rw()), |(x, y)| *y = slowly(y) + slowly(x))?;
        flow.task((&x, z.rw()), |(x, z)| *z = slowly(z) + slowly(x))?;
        flow.task((x.rw(), &y, &z), |(x, y, z)| *x = slowly(y) * slowly(z))?;
        assert_eq!(flow.wait(&x)?, 12 * 13);
        Ok(())
    });
}

#[test]
fn tasks_that_commute_take_turns() {
    explore(&[3], |flow| {
        let [x, y] = [0, 0].map(|value| flow.value(value));
        let add_to_both =
            |both: [&mut u64; 2]| both.into_iter().for_each(|it| *it = slowly(it) + 1);
        flow.submit(Task::new([x.commute(), y.commute()], add_to_both).blocking())?;
        flow.task(y.commute(), |y| *y = slowly(y) + 10)?;
        flow.task([y.commute(), x.commute()], add_to_both)?;
        assert_eq!((flow.wait(&x)?, flow.wait(&y)?), (2, 12));
        Ok(())
    });
}

#[test]
fn concurrent_submitters_lose_no_update() {
    explore(&[1, 2], |flow| {
        let x = flow.value(0);
        let submitters = [(); 2].map(|()| {
            let (flow, x) = (Arc::clone(flow), x.clone());
            thread::spawn(move || {
                flow.task(x.rw(), |x| *x = slowly(x) + 1)?;
                flow.task(x.rw(), |x| *x = slowly(x) + 1)?.wait()
            })
        });
        submitters.into_iter().try_for_each(|submitter| submitter.join().unwrap())?;
        assert_eq!(flow.wait(&x)?, 4);
        Ok(())
    });
}

#[test]
fn tasks_run_though_nobody_waits_for_the_flow() {
    explore_with_reserve(&[1, 2, 3], |flow| {
        let (token, (done, finished)) = (flow.token(), mpsc::channel());
        for round in 0..2 {
            let done = done.clone();
            flow.task(token.rw(), |()| ())?;
            flow.task(token.rw(), move |()| done.send(round).unwrap())?;
            assert_eq!(finished.recv(), Ok(round));
        }
        Ok(())
    });
}

#[test]
fn no_worker_sleeps_while_a_task_is_ready() {
    explore(&[2, 3], |flow| {
        let together = Arc::new(Barrier::new(3));
        for together in [Arc::clone(&together), Arc::clone(&together)] {
            flow.task((), move |()| together.wait())?;
        }
        together.wait();
        Ok(())
    });
}

#[test]
fn a_waiter_that_leaves_its_seat_hands_over_the_work() {
    explore_with_reserve(&[1, 2], |flow| {
        let (token, (done, finished)) = (flow.token(), mpsc::channel());
        let first = flow.task(token.rw(), |()| ())?;
        flow.task(token.rw(), move |()| done.send(()).unwrap())?;
        first.wait()?;
        assert_eq!(finished.recv(), Ok(()));
        Ok(())
    });
}

#[test]
fn awaiting_wakes_the_executor() {
    explore(&[1, 2], |flow| {
        let x = flow.value(20);
        flow.task(x.rw(), |x| *x = slowly(x) + 1)?;
        assert_eq!(shuttle::future::block_on(flow.task(&x, |x| slowly(x) * 2)?)?, 42);
        Ok(())
    });
}

#[test]
fn a_blocking_task_can_wait_for_later_submissions() {
    explore(&[1, 2], |flow| {
        let (x, (open, gate)) = (flow.value(0), mpsc::channel());
        flow.submit(Task::new(x.rw(), move |x| *x = gate.recv().unwrap()).blocking())?;
        for _ in 0..3 {
            flow.task(x.rw(), |x| *x = slowly(x) * 2)?;
        }
        open.send(5).unwrap();
        assert_eq!(flow.wait(&x)?, 40);
        Ok(())
    });
}

#[test]
fn a_team_runs_each_piece_once_before_its_task_ends() {
    explore(&[2, 3], |flow| {
        let submit = || {
            let task = TaskDesc::new(TaskLabel::here("pieces"), Origin::Runtime, Op::Host);
            flow.runtime.submit_closure(task, &[], |workers: &Workers<'_>, _: &[Access]| {
                let runs = [(); 3].map(|()| AtomicUsize::new(0));
                let count = |piece: usize| _ = runs[piece].fetch_add(1, SeqCst);
                workers.for_each(runs.len(), (0, 0), &|pieces| pieces.for_each(count));
                Ok(runs.map(AtomicUsize::into_inner))
            })
        };
        for handle in [submit()?, submit()?] {
            assert_eq!(handle.wait()?, [1; 3]);
        }
        Ok(())
    });
}

#[test]
fn a_result_is_dropped_once_whoever_lets_go_last() {
    explore(&[1, 2], |flow| {
        let result = Arc::new(());
        for result in [Arc::clone(&result), Arc::clone(&result)] {
            drop(flow.submit(Task::once((), move |()| result))?);
        }
        flow.wait_all()?;
        assert_eq!(Arc::strong_count(&result), 1);
        Ok(())
    });
}

#[test]
fn a_task_can_drop_the_last_handle_of_its_own_data() {
    explore(&[1, 2], |flow| {
        let x = flow.value(7);
        let last = x.clone();
        let first = flow.submit(Task::once(&x, move |x| (drop(last), slowly(x)).1))?;
        let second = flow.task(&x, slowly)?;
        drop(x);
        assert_eq!((first.wait()?, second.wait()?), (7, 7));
        Ok(())
    });
}

#[test]
fn a_failure_reaches_its_readers_and_no_others() {
    explore(&[1, 2], |flow| {
        let (x, y) = (flow.value(1), flow.value(2));
        flow.submit(Task::new(x.rw(), |_| Err::<(), _>("no")).fallible())?;
        let (reader, other) = (flow.task(&x, slowly)?, flow.task(&y, slowly)?);
        assert_eq!(reader.wait().unwrap_err().kind(), ErrorKind::Poisoned);
        assert_eq!(other.wait()?, 2);
        flow.wait_all()
    });
}

#[test]
fn runs_of_a_looping_plan_take_turns_and_outlive_it() {
    explore(&[1, 2, 3], |flow| {
        let [x, y, z] = [1, 0, 0].map(|value| flow.value(value));
        let diamond = flow.record(|| {
            flow.task((&x, y.write()), |(x, y)| *y = slowly(x))?;
            flow.task((&x, z.write()), |(x, z)| *z = slowly(x))?;
            flow.task((x.write(), &y, &z), |(x, y, z)| *x = slowly(y) + slowly(z))
        })?;
        let (twice, other) = (diamond.repeat(2)?, flow.value(3));
        flow.run(&twice)?;
        flow.run(&twice.with(&x, &other)?)?;
        drop((diamond, twice));
        flow.task(x.rw(), |x| *x = slowly(x) + 1)?;
        assert_eq!((flow.wait(&x)?, flow.wait(&other)?), (5, 12));
        Ok(())
    });
}

#[test]
fn a_gate_opened_from_another_thread_lets_the_queue_go_on() {
    explore(&[1, 2], |flow| {
        let (queue, gate) = (flow.queue(flow.device(0)?)?, flow.gate()?.into_shared());
        let (signal, (done, finished)) = (Arc::new(AtomicUsize::new(0)), mpsc::channel());
        queue.wait_for(&gate)?;
        let seen = Arc::clone(&signal);
        let opener = thread::spawn(move || {
            signal.store(1, SeqCst);
            gate.open();
        });
        queue.task((), move |()| done.send(seen.load(SeqCst)).unwrap())?;
        // Nobody waits for the flow, so opening has to find a worker.
        assert_eq!(finished.recv(), Ok(1));
        opener.join().unwrap();
        queue.wait()
    });
}
