//! Which thread runs a task, and when.

use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use stf_core::Result;
use stf_core::prelude::*;

use crate::common::{TIMEOUT, all_settings, eagerly, everywhere, on, settings};

/// Holds up the users of `token` until the sender is dropped.
fn gate(flow: &Flow, token: &Token) -> Result<mpsc::Sender<()>> {
    let (open, opened) = mpsc::channel();
    flow.submit(Task::new(token.rw(), move |()| opened.recv().unwrap_err()).blocking())?;
    Ok(open)
}

#[test]
fn as_many_tasks_as_workers_run_at_once_and_no_more() {
    for (workers, helping) in [(1, true), (2, true), (5, true), (3, false)] {
        eagerly(settings(1, workers).helping(helping), move |flow| {
            let all_running = Arc::new(Barrier::new(workers));
            let counts = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
            for _ in 0..workers * 8 {
                let (all_running, counts) = (Arc::clone(&all_running), Arc::clone(&counts));
                flow.task((), move |()| {
                    let [now, most] = &*counts;
                    most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
                    all_running.wait();
                    thread::sleep(Duration::from_millis(2));
                    now.fetch_sub(1, SeqCst);
                })?;
            }
            flow.wait_all()?;
            assert_eq!(counts[1].load(SeqCst), workers);
            Ok(())
        });
    }
}

/// For what a plan does not promise.
fn always_eagerly(scenario: fn(&Flow) -> Result<()>) {
    all_settings().into_iter().for_each(|settings| eagerly(settings, scenario));
}

#[test]
fn tasks_run_while_nobody_waits() {
    always_eagerly(|flow| {
        for pause in [0, 0, 5, 0, 20] {
            thread::sleep(Duration::from_millis(pause));
            let (sender, receiver) = mpsc::channel();
            flow.task((), move |()| sender.send(pause))?;
            assert_eq!(receiver.recv_timeout(TIMEOUT), Ok(pause));
        }
        Ok(())
    });
}

#[test]
fn without_helping_no_task_runs_on_the_submitter() {
    on(settings(1, 1).helping(false), |flow| {
        let (submitter, x) = (thread::current().id(), flow.value(0));
        for _ in 0..5000 {
            flow.task(x.rw(), move |x| *x += i32::from(thread::current().id() == submitter))?;
        }
        assert_eq!(flow.wait(&x)?, 0);
        Ok(())
    });
}

#[test]
fn a_handle_can_be_awaited_and_never_helps() {
    struct Unpark(thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    everywhere(|flow| {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut context = Context::from_waker(&waker);
        let token = flow.token();
        let open = gate(flow, &token)?;
        let mut handle = pin!(flow.task(&token, |()| thread::current().id())?);
        assert!(handle.as_mut().poll(&mut context).is_pending() && !handle.is_finished());
        drop(open);
        let runner = loop {
            thread::park();
            if let Poll::Ready(runner) = handle.as_mut().poll(&mut context) {
                break runner?;
            }
        };
        assert_ne!(runner, thread::current().id());
        Ok(())
    });
}

#[test]
fn waiting_for_one_datum_does_not_wait_for_others() {
    everywhere(|flow| {
        let (token, x) = (flow.token(), flow.value(1));
        let open = gate(flow, &token)?;
        let held_up = flow.task((&token, &x), |_| ())?;
        assert_eq!(flow.wait(&x)?, 1);
        assert!(!held_up.is_finished());
        drop(open);
        Ok(())
    });
}

#[test]
fn blocking_tasks_hold_up_no_worker() {
    on(settings(1, 1), |flow| {
        let everyone = Arc::new(Barrier::new(21));
        for _ in 0..20 {
            let everyone = Arc::clone(&everyone);
            flow.submit(Task::new((), move |()| everyone.wait()).blocking())?;
        }
        flow.task((), move |()| everyone.wait())?.wait().map(drop)
    });
}

#[test]
fn higher_priorities_start_first() {
    eagerly(settings(1, 1).helping(false), |flow| {
        let (log, (open, opened)) = (Arc::new(Mutex::new(Vec::new())), mpsc::channel::<()>());
        let token = flow.token();
        flow.task(token.rw(), move |()| opened.recv().unwrap_err())?;
        for priority in [0, -5, 3, -1, 10, 0] {
            let log = Arc::clone(&log);
            let task = Task::new(&token, move |()| log.lock().unwrap().push(priority));
            flow.submit(task.priority(priority))?;
        }
        drop(open);
        flow.wait_all()?;
        assert_eq!(*log.lock().unwrap(), [10, 3, 0, 0, -1, -5]);
        Ok(())
    });
}

#[test]
fn a_submitter_stays_within_the_bound_of_tasks_in_flight() {
    always_eagerly(|flow| {
        let (x, finished) = (flow.value(0_u64), Arc::new(AtomicUsize::new(0)));
        for submitted in 0..10_000 {
            assert!(submitted - finished.load(SeqCst) <= 2048);
            let finished = Arc::clone(&finished);
            flow.task(x.rw(), move |x| {
                *x += (0..300).map(std::hint::black_box).sum::<u64>();
                finished.fetch_add(1, SeqCst);
            })?;
        }
        Ok(())
    });
}

#[test]
fn the_bound_gives_way_when_nothing_can_run() {
    everywhere(|flow| {
        let (token, count) = (flow.token(), flow.value(0));
        let open = gate(flow, &token)?;
        for _ in 0..30_000 {
            flow.task((&token, count.rw()), |((), count)| *count += 1)?;
        }
        drop(open);
        assert_eq!(flow.wait(&count)?, 30_000);
        Ok(())
    });
}

#[test]
fn the_bound_gives_way_to_a_task_that_blocks_without_saying_so() {
    on(settings(1, 2).helping(false), |flow| {
        let (count, (open, opened)) = (flow.value(0), mpsc::channel::<()>());
        flow.task(count.rw(), move |_| opened.recv().unwrap_err())?;
        for _ in 0..3000 {
            flow.task(count.rw(), |count| *count += 1)?;
        }
        drop(open);
        assert_eq!(flow.wait(&count)?, 3000);
        Ok(())
    });
}

#[test]
fn results_survive_the_reuse_of_task_records() {
    everywhere(|flow| {
        let handles = (0..10_000).map(|n| flow.task((), move |()| n.to_string()));
        for (n, handle) in handles.collect::<Result<Vec<_>>>()?.into_iter().enumerate() {
            assert_eq!(handle.wait()?, n.to_string());
        }
        Ok(())
    });
}

#[test]
fn unwanted_results_are_dropped() {
    everywhere(|flow| {
        let counted = Arc::new(());
        for wait_first in [false, true] {
            let copy = Arc::clone(&counted);
            let handle = flow.submit(Task::once((), move |()| copy))?;
            if wait_first {
                flow.wait_all()?;
            }
            drop(handle);
            flow.wait_all()?;
            assert_eq!(Arc::strong_count(&counted), 1);
        }
        Ok(())
    });
}
