//! Queues, events and gates.

use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use stf_core::prelude::*;
use stf_core::{ErrorKind, Machine, Queue, Result};
use stf_kernels::axpy;

use crate::common::{TIMEOUT, all_settings, eagerly, everywhere, expect_error, on, settings};

#[kernel]
fn append_digit(th: thread_hierarchy![par], digit: i32, x: ViewMut<i32>) {
    for i in th.partition(x.shape()) {
        x[i] = 10 * x[i] + digit;
    }
}

/// On the first device and on the last.
fn two_queues(flow: &Flow) -> Result<[Queue<'_>; 2]> {
    Ok([flow.queue(flow.device(0)?)?, flow.queue(flow.device(flow.devices() - 1)?)?])
}

/// For scenarios that need a task to start while nobody waits for it.
fn with_few_and_many_workers(scenario: fn(&Flow) -> Result<()>) {
    eagerly(settings(1, 1).helping(false), scenario);
    eagerly(settings(3, 4), scenario);
}

/// A plan starts as a whole, so in one a closed gate would hold back other queues too.
fn without_plans(scenario: fn(&Flow) -> Result<()>) {
    all_settings().into_iter().for_each(|settings| eagerly(settings, scenario));
}

/// A body that says when it has started, and then runs until it is told to end.
fn stalling() -> (impl FnMut() + Send, mpsc::Receiver<()>, mpsc::Sender<()>) {
    let ((start, started), (end, ended)) = (mpsc::channel(), mpsc::channel());
    let body = move || {
        start.send(()).unwrap();
        ended.recv_timeout(TIMEOUT).unwrap()
    };
    (body, started, end)
}

#[test]
fn tasks_that_share_no_data_run_in_order() {
    everywhere(|flow| {
        let (queue, (log, logged)) = (flow.queue(flow.device(0)?)?, mpsc::channel());
        for number in 0..50 {
            let log = log.clone();
            // Without the queue, the later ones would go first.
            queue.submit(Task::new((), move |()| log.send(number).unwrap()).priority(number))?;
        }
        queue.wait()?;
        assert!(queue.is_empty() && logged.try_iter().eq(0..50));
        Ok(())
    });
}

#[test]
fn kernels_and_host_tasks_mix_with_inferred_tasks() {
    everywhere(|flow| {
        let ([one, other], x) = (two_queues(flow)?, flow.data(vec![0; 100]));
        let (all, ones) = (flow.queue(flow.all_devices())?, flow.data(vec![1; 100]));
        one.parallel_for(100, axpy(1, &ones, x.rw()))?;
        flow.launch(append_digit(2, x.rw()))?;
        other.launch(append_digit(3, x.rw()))?;
        one.task(x.rw(), |x| x.iter_mut().for_each(|x| *x = 10 * *x + 4))?;
        all.launch(append_digit(5, x.rw()))?;
        flow.task(x.rw(), |x| x.iter_mut().for_each(|x| *x = -*x))?;
        assert_eq!(other.task(&x, |x| x.to_vec())?.wait()?, [-12345; 100]);
        Ok(())
    });
}

#[test]
fn work_for_another_place_is_refused() {
    eagerly(settings(2, 2), |flow| {
        let ([one, other], x) = (two_queues(flow)?, flow.data(vec![0]));
        let refused = one.launch(append_digit(1, x.rw()).on(other.place()));
        expect_error(refused, ErrorKind::Mapping, &["cannot go in a queue"]);
        flow.queue(flow.all_devices())?.launch(append_digit(2, x.rw()).on(other.place()))?;
        assert_eq!(flow.wait(&x)?, [2]);
        Ok(())
    });
}

#[test]
fn a_deferred_task_follows_earlier_work_and_holds_back_only_the_wait() {
    with_few_and_many_workers(|flow| {
        let (queue, gate) = (flow.queue(flow.device(0)?)?, flow.gate()?);
        let (mut stall, started, end) = stalling();
        queue.wait_for(&gate)?;
        let deferred = queue.defer(Task::new((), move |()| stall()).blocking())?;
        assert!(started.recv_timeout(Duration::from_millis(10)).is_err());
        gate.open();
        started.recv_timeout(TIMEOUT).unwrap();
        assert_eq!(queue.task((), |()| 7)?.wait()?, 7);
        assert!(!queue.is_empty());
        end.send(()).unwrap();
        queue.wait()?;
        assert!(deferred.is_finished() && queue.is_empty());
        Ok(())
    });
}

#[test]
fn a_queue_is_not_empty_while_its_last_task_runs() {
    with_few_and_many_workers(|flow| {
        let (queue, (mut stall, started, end)) = (flow.queue(flow.device(0)?)?, stalling());
        assert!(queue.is_empty());
        queue.task((), move |()| stall())?;
        started.recv_timeout(TIMEOUT).unwrap();
        assert!(!queue.is_empty());
        end.send(()).unwrap();
        queue.wait()?;
        assert!(queue.is_empty());
        Ok(())
    });
}

#[test]
fn a_blocking_queue_is_empty_after_each_call() {
    everywhere(|flow| {
        let (queue, x) = (flow.queue(flow.device(0)?)?.blocking(), flow.data(vec![1]));
        assert!(queue.launch(append_digit(2, x.rw()))?.is_finished() && queue.is_empty());
        assert!(queue.task(x.rw(), |x| x[0] += 1)?.is_finished() && queue.is_empty());
        expect_error(queue.task((), |()| panic!("at once")), ErrorKind::Panic, &["at once"]);
        assert_eq!(queue.task(&x, |x| x[0])?.wait()?, 13);
        Ok(())
    });
}

#[test]
fn an_event_follows_the_task_of_another_thread_on_a_blocking_queue() {
    with_few_and_many_workers(|flow| {
        let (queue, event) = (flow.queue(flow.device(0)?)?.blocking(), Event::new());
        let (mut stall, started, end) = stalling();
        thread::scope(|threads| {
            let other = threads.spawn(|| queue.task((), move |()| stall()).map(drop));
            started.recv_timeout(TIMEOUT).unwrap();
            queue.record(&event)?;
            assert!(!event.is_finished() && !queue.is_empty() && !other.is_finished());
            end.send(()).unwrap();
            event.wait()?;
            assert!(event.is_finished());
            other.join().unwrap()
        })
    });
}

#[test]
fn dropping_a_queue_waits() {
    everywhere(|flow| {
        let (queue, (log, logged)) = (flow.queue(flow.device(0)?)?, mpsc::channel());
        let slow = move |()| {
            thread::sleep(Duration::from_millis(5));
            log.send(()).unwrap();
        };
        queue.task((), slow.clone())?;
        queue.defer(Task::new((), slow))?;
        drop(queue);
        assert_eq!(logged.try_iter().count(), 2);
        Ok(())
    });
}

#[test]
fn a_failure_skips_later_work_and_surfaces_at_the_next_wait() {
    everywhere(|flow| {
        let ([queue, follower], event) = (two_queues(flow)?, Event::new());
        queue.submit(Task::new((), |()| panic!("code 7")).named("breaks"))?;
        let skipped = queue.task((), |()| ())?;
        queue.record(&event)?;
        follower.wait_for(&event)?;
        expect_error(queue.wait(), ErrorKind::Panic, &["`breaks`", "code 7"]);
        expect_error(skipped.wait(), ErrorKind::Poisoned, &["`breaks`"]);
        expect_error(event.wait(), ErrorKind::Panic, &["`breaks`"]);
        expect_error(follower.wait(), ErrorKind::Panic, &["`breaks`"]);
        assert!(event.is_finished());

        queue.defer(Task::new((), |()| panic!("aside")))?;
        assert_eq!(queue.task((), |()| 1)?.wait()?, 1);
        expect_error(queue.wait(), ErrorKind::Panic, &["aside"]);
        queue.wait()?;

        queue.task((), |()| panic!("unseen"))?;
        drop(queue);
        expect_error(flow.wait_all(), ErrorKind::Panic, &["unseen"]);
        Ok(())
    });
}

#[test]
fn an_event_that_was_never_recorded_is_finished() {
    everywhere(|flow| {
        let (queue, event) = (flow.queue(flow.device(0)?)?, Event::new());
        queue.wait_for(&event)?;
        assert!(event.is_finished() && queue.is_empty());
        expect_error(event.elapsed_since(&event), ErrorKind::Usage, &["not been recorded"]);
        event.wait()
    });
}

#[test]
fn a_wait_binds_to_the_record_of_its_time_and_a_query_to_the_latest() {
    without_plans(|flow| {
        let ([one, two], a, b) = (two_queues(flow)?, flow.gate()?, flow.gate()?);
        let (e1, e2) = (Event::new(), Event::new());
        one.wait_for(&a)?;
        one.record(&e1)?;
        one.wait_for(&b)?;
        two.wait_for(&e1)?;
        two.record(&e2)?;
        one.record(&e1)?;
        assert!(!e1.is_finished() && !e2.is_finished());
        a.open();
        two.wait()?;
        assert!(e2.is_finished() && !e1.is_finished());
        b.open();
        one.wait()?;
        assert!(e1.is_finished() && e2.is_finished());
        Ok(())
    });
}

#[test]
fn events_time_what_is_between_them() {
    with_few_and_many_workers(|flow| {
        let (queue, start, end) = (flow.queue(flow.device(0)?)?, Event::new(), Event::new());
        let (pause, clock) = (Duration::from_millis(20), Instant::now());
        queue.record(&start)?;
        // A GPU takes its time stamp when it gets there, which may be later.
        start.wait()?;
        queue.task((), move |()| thread::sleep(pause))?;
        queue.record(&end)?;
        let elapsed = end.elapsed_since(&start)?;
        assert!(pause / 2 <= elapsed && elapsed <= 2 * clock.elapsed(), "{elapsed:?}");
        assert_eq!(start.elapsed_since(&end)?, Duration::ZERO);
        Ok(())
    });
}

#[test]
fn closed_gates_hold_no_worker() {
    without_plans(|flow| {
        let mut held = Vec::new();
        for number in 0..10 {
            let (queue, gate) = (flow.queue(flow.device(0)?)?, flow.gate()?);
            queue.wait_for(&gate)?;
            held.push((queue.task((), move |()| number)?, gate, queue));
        }
        let (free, x) = (flow.queue(flow.device(0)?)?, flow.data(vec![1]));
        free.launch(append_digit(2, x.rw()))?;
        assert_eq!(flow.wait(&x)?, [12]);
        for (number, (task, gate, queue)) in held.into_iter().enumerate().rev() {
            assert!(!task.is_finished() && !gate.as_ref().is_finished() && !queue.is_empty());
            gate.open();
            assert_eq!(task.wait()?, number);
        }
        Ok(())
    });
}

#[test]
fn a_dropped_gate_fails_what_waits_for_it() {
    everywhere(|flow| {
        let (queue, gate) = (flow.queue(flow.device(0)?)?, flow.gate()?);
        queue.wait_for(&gate)?;
        let skipped = queue.task((), |()| ())?;
        drop(gate);
        expect_error(queue.wait(), ErrorKind::Usage, &["dropped without being opened"]);
        expect_error(skipped.wait(), ErrorKind::Poisoned, &["gate"]);
        Ok(())
    });
}

#[test]
fn waiting_behind_one_s_own_gate_is_a_deadlock() {
    everywhere(|flow| {
        let queue = flow.queue(flow.device(0)?)?;
        for way in 0..5 {
            let (gate, event, x) = (flow.gate()?, Event::new(), flow.data(vec![0]));
            queue.wait_for(&gate)?;
            queue.launch(append_digit(1, x.rw()))?;
            queue.record(&event)?;
            let outcome = match way {
                0 => queue.wait(),
                1 => event.wait(),
                2 => gate.as_ref().wait(),
                3 => flow.wait(&x).map(drop),
                _ => flow.wait_all(),
            };
            expect_error(outcome, ErrorKind::Deadlock, &["the gate is closed"]);
            gate.open();
            assert_eq!(queue.wait().is_ok(), way == 0, "way {way}");
        }
        Ok(())
    });
}

#[test]
fn another_thread_opens_a_shared_gate() {
    everywhere(|flow| {
        let ([one, other], gate) = (two_queues(flow)?, flow.gate()?.into_shared());
        let x = flow.data(vec![0]);
        one.wait_for(&gate)?;
        other.wait_for(&gate)?;
        one.launch(append_digit(1, x.rw()))?;
        other.launch(append_digit(2, x.rw()))?;
        let opener = thread::spawn(move || {
            thread::sleep(Duration::from_millis(5));
            gate.open();
        });
        other.wait()?;
        opener.join().unwrap();
        assert_eq!(flow.wait(&x)?, [12]);
        Ok(())
    });
}

#[test]
fn an_early_return_ends_though_a_shared_gate_outlives_its_queue() {
    fn leaves_early(flow: &Flow, x: &Data<i32>) -> Result<()> {
        let gate = flow.gate()?.into_shared();
        let queue = flow.queue(flow.device(0)?)?;
        queue.wait_for(&gate)?;
        queue.launch(append_digit(1, x.rw()))?;
        flow.device(99)?;
        gate.open();
        Ok(())
    }
    on(settings(1, 2), |flow| {
        let x = flow.data(vec![0]);
        expect_error(leaves_early(flow, &x), ErrorKind::Mapping, &["no device 99"]);
        expect_error(flow.wait(&x), ErrorKind::Usage, &["dropped without being opened"]);
        Ok(())
    });
}

#[test]
fn dropping_a_queue_waits_for_a_thread_that_opens_its_gate() {
    on(settings(1, 2), |flow| {
        let (queue, gate) = (flow.queue(flow.device(0)?)?, flow.gate()?.into_shared());
        queue.wait_for(&gate)?;
        let held = queue.task((), |()| thread::sleep(Duration::from_millis(20)))?;
        thread::spawn(move || {
            thread::sleep(Duration::from_millis(5));
            gate.open();
        });
        drop(queue);
        assert!(held.is_finished());
        Ok(())
    });
}

#[test]
fn threads_that_wait_behind_each_other_s_gates_are_a_deadlock() {
    without_plans(|flow| {
        let (queues, both_are_held) = (two_queues(flow)?, Barrier::new(2));
        let wait_for_other = |own: usize| {
            let gate = flow.gate()?;
            queues[own].wait_for(&gate)?;
            both_are_held.wait();
            queues[1 - own].wait().map(|()| gate.open())
        };
        let outcomes = thread::scope(|threads| {
            let other = threads.spawn(|| wait_for_other(1));
            [wait_for_other(0), other.join().unwrap()]
        });
        assert!(
            outcomes
                .iter()
                .flat_map(|it| it.as_ref().err())
                .any(|it| it.kind() == ErrorKind::Deadlock)
        );
        _ = flow.wait_all();
        Ok(())
    });
}

#[test]
fn a_wait_finds_its_own_gate_among_many_and_past_the_bound_of_tasks() {
    eagerly(settings(1, 2), |flow| {
        let mut held = Vec::new();
        for _ in 0..3000 {
            let (queue, gate) = (flow.queue(flow.device(0)?)?, flow.gate()?);
            queue.wait_for(&gate)?;
            held.push((gate, queue));
        }
        let [first, last] = [10, 2000].map(|at| (&held[at].1, Event::new()));
        first.0.record(&first.1)?;
        last.0.wait_for(&first.1)?;
        expect_error(last.0.wait(), ErrorKind::Deadlock, &["the gate is closed"]);
        for (at, (gate, queue)) in held.into_iter().enumerate() {
            gate.open();
            assert_eq!(queue.wait().is_ok(), at != 10, "gate {at}");
        }
        expect_error(flow.wait_all(), ErrorKind::Deadlock, &["the gate is closed"]);
        Ok(())
    });
}

#[test]
fn a_wait_sees_a_deferred_task_of_a_nested_plan_that_is_dropped() {
    everywhere(|flow| {
        let queue = flow.queue(flow.device(0)?)?;
        let inner = flow.record(|| queue.defer(Task::new((), |()| -> u8 { panic!("nested") })))?;
        let outer = flow.record(|| flow.run(&inner))?;
        drop(inner);
        queue.wait()?;
        flow.run(&outer)?;
        drop(outer);
        expect_error(queue.wait(), ErrorKind::Panic, &["nested"]);
        queue.wait()
    });
}

#[test]
fn a_plan_keeps_the_order_of_a_queue() {
    everywhere(|flow| {
        let (queue, (log, logged)) = (flow.queue(flow.device(0)?)?, mpsc::channel());
        let (x, y) = (flow.data(vec![0; 2]), flow.data(vec![0; 2]));
        let plan = flow.record(|| {
            queue.launch(append_digit(1, x.rw()))?;
            queue.copy(&x, &y)?;
            for number in 0..3 {
                let log = log.clone();
                queue
                    .submit(Task::new((), move |()| log.send(number).unwrap()).priority(number))?;
            }
            expect_error(queue.record(&Event::new()), ErrorKind::Usage, &["record an event"]);
            expect_error(queue.wait(), ErrorKind::Usage, &["wait"]);
            Ok(())
        })?;
        let gate = flow.gate()?;
        queue.wait_for(&gate)?;
        let run = flow.run(&plan.repeat(2)?)?;
        assert!(!run.is_finished() && logged.try_recv().is_err());
        gate.open();
        queue.wait()?;
        assert!(logged.try_iter().eq([0, 1, 2, 0, 1, 2]));
        assert_eq!(flow.wait(&y)?, [11, 11]);
        Ok(())
    });
}

#[test]
fn a_plan_whose_queue_is_gone_runs_again_after_a_failure() {
    #[kernel]
    fn divide(only: Point<0>, divisor: i32, quotient: ViewMut<i32, 0>) {
        quotient[only] = 10 / divisor;
    }
    everywhere(|flow| {
        let (divisor, quotient) = (flow.value(0), flow.scalar());
        let work = || divide(&divisor, quotient.write());
        let plan = flow.record(|| flow.queue(flow.device(0)?)?.parallel_for((), work()))?;
        for plan in [plan.repeat(2)?, plan] {
            expect_error(flow.run(&plan)?.wait(), ErrorKind::Arithmetic, &["divide"]);
            flow.run(&plan.with_value(&divisor, 2)?)?;
            assert_eq!(flow.wait(&quotient)?, 5);
        }
        Ok(())
    });
}

#[test]
fn a_wait_sees_a_deferred_task_of_each_run() {
    everywhere(|flow| {
        let queue = flow.queue(flow.device(0)?)?;
        let plan = flow.record(|| queue.defer(Task::new((), |()| -> u8 { panic!("again") })))?;
        queue.wait()?;
        for _ in 0..3 {
            flow.run(&plan)?;
            expect_error(queue.wait(), ErrorKind::Panic, &["again"]);
        }
        Ok(())
    });
}

#[test]
fn a_dry_run_shows_queues_as_tasks() {
    let schedule = Machine::h100s(2).dry_run(|flow| {
        let [one, other] = two_queues(flow)?;
        let (one, other) = (one.named("one"), other.named("other"));
        let (gate, event) = (flow.gate()?, Event::new());
        let (x, y) = (one.allocate([1024])?.named("x"), other.allocate([1024])?);
        one.wait_for(&gate)?;
        one.fill(&x, 1)?;
        one.record(&event)?;
        other.wait_for(&event)?;
        other.copy(&x, &y)?;
        other.defer(Task::new(&y, |_| unreachable!("nothing runs")).named("save"))?;
        one.release(x)?;
        gate.open();
        other.wait()
    });
    insta::assert_snapshot!(schedule.unwrap());
}
