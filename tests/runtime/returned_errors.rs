//! Tasks that return an `Err` without being `fallible`.

use std::sync::Arc;
use std::{fmt, fs, io};

use stf_core::prelude::*;
use stf_core::{Error, ErrorKind, Machine, Result};

use crate::common::{everywhere, expect_error};

#[derive(Debug, PartialEq)]
struct Refusal(u8);

fn failure_of<R: Send + 'static>(flow: &Flow, returned: R) -> Result<()> {
    flow.submit(Task::once((), move |()| returned))?;
    flow.wait_all()
}

#[test]
fn an_err_poisons_what_the_task_writes() {
    everywhere(|flow| {
        let (y, sum) = (flow.data(vec![0_u8; 4]), flow.value(0));
        flow.task(y.write(), |y| fs::read("missing").map(|bytes| y.copy_from_slice(&bytes)))?;
        let reader = flow.task((&y, sum.rw()), |(y, sum)| {
            y[0].checked_add(1).map(|it| *sum = it).ok_or("overflow")
        })?;
        expect_error(flow.wait_all(), ErrorKind::Task, &["returned_errors.rs", "(os error 2)"]);
        expect_error(reader.wait(), ErrorKind::Poisoned, &["(os error 2)"]);
        expect_error(flow.wait(&sum), ErrorKind::Task, &["(os error 2)"]);
        Ok(())
    });
}

#[test]
fn the_handle_gives_the_result_and_then_nothing_is_reported() {
    let executor = || tokio::runtime::Builder::new_current_thread().build().unwrap();
    everywhere(move |flow| {
        let x = flow.value(0);
        assert_eq!(flow.task(x.rw(), |_| Ok::<_, Refusal>(1))?.wait()?, Ok(1));
        let awaited = flow.task((), |()| Err::<String, _>(Refusal(2)))?;
        assert_eq!(executor().block_on(awaited)?, Err(Refusal(2)));
        assert_eq!(flow.task(x.rw(), |_| Err::<u8, _>(Refusal(3)))?.wait()?, Err(Refusal(3)));
        flow.wait_all()?;
        expect_error(flow.wait(&x), ErrorKind::Task, &["Refusal"]);

        let late = flow.task((), |()| Err::<u8, _>(Refusal(4)))?;
        expect_error(flow.wait_all(), ErrorKind::Task, &["Refusal"]);
        assert_eq!(late.wait()?, Err(Refusal(4)));
        Ok(())
    });
}

#[test]
fn the_report_has_the_text_of_a_usual_error_and_else_its_type() {
    everywhere(|flow| {
        let boxed: Box<dyn std::error::Error + Send + Sync> = Box::new(fmt::Error);
        let reports = [
            (failure_of(flow, Err::<Vec<u8>, _>(io::Error::other("disk full"))), "disk full"),
            (failure_of(flow, Err::<(), _>(boxed)), "when formatting"),
            (failure_of(flow, Err::<usize, _>("too long")), "too long"),
            (failure_of(flow, Err::<(), _>("too short".to_owned())), "too short"),
            (failure_of(flow, Err::<(), _>(Error::other("our own"))), "our own"),
        ];
        for (report, text) in reports {
            expect_error(report, ErrorKind::Task, &[text]);
        }
        let unusual = failure_of(flow, Err::<[u8; 2000], _>(Refusal(1)));
        expect_error(unusual, ErrorKind::Task, &["Refusal", "`.fallible()`"]);
        Ok(())
    });
}

#[test]
fn only_the_outermost_result_counts() {
    everywhere(|flow| {
        let error = || Err::<(), _>("inner");
        failure_of(flow, Ok::<_, ()>(error()))?;
        failure_of(flow, Some(error()))?;
        failure_of(flow, (error(),))?;
        failure_of(flow, Err::<(), u8>)?;
        let nested = Task::new((), move |()| io::Result::Ok(error())).fallible();
        assert_eq!(flow.submit(nested)?.wait()?, error());
        Ok(())
    });
}

#[test]
fn an_err_is_dropped_with_its_handle() {
    everywhere(|flow| {
        let (x, counted) = (flow.value(0), Arc::new(()));
        let copy = Arc::clone(&counted);
        flow.submit(Task::once(x.rw(), move |_| Err::<(), _>(copy)))?;
        let _kept = expect_error(flow.wait_all(), ErrorKind::Task, &["Arc"]);
        assert_eq!(Arc::strong_count(&counted), 1);
        Ok(())
    });
}

#[test]
fn an_err_stops_a_queue() {
    everywhere(|flow| {
        let queue = flow.queue(flow.device(0)?)?;
        queue.task((), |()| Err::<(), _>("in order"))?;
        expect_error(queue.task((), |()| ())?.wait(), ErrorKind::Poisoned, &["in order"]);
        expect_error(queue.wait(), ErrorKind::Task, &["in order"]);
        queue.defer(Task::new((), |()| Err::<(), _>("aside")))?;
        expect_error(queue.wait(), ErrorKind::Task, &["aside"]);

        let queue = queue.blocking();
        assert_eq!(queue.task((), |()| Err::<(), _>("at once"))?.wait()?, Err("at once"));
        expect_error(queue.task((), |()| ()), ErrorKind::Task, &["at once"]);
        let panics = queue.task((), |()| -> io::Result<()> { panic!("no result") });
        expect_error(panics, ErrorKind::Panic, &["no result"]);
        Ok(())
    });
}

#[test]
fn an_err_ends_the_loop_of_a_plan() {
    everywhere(|flow| {
        let count = flow.value(0);
        let step = |count: &mut i32| {
            *count += 1;
            if *count < 3 { Ok(()) } else { Err(format!("turn {count}")) }
        };
        let plan = flow.record(|| flow.task(count.rw(), step))?;
        expect_error(flow.run(&plan.repeat(9)?)?.wait(), ErrorKind::Task, &["turn 3"]);
        expect_error(flow.wait(&count), ErrorKind::Task, &["turn 3"]);
        Ok(())
    });
}

#[test]
fn a_dry_run_takes_a_task_that_returns_a_result() {
    let dry_run = Machine::h100s(1).dry_run(|flow| {
        let handle = flow.task((), |()| Err::<(), _>("never run"))?;
        expect_error(handle.wait(), ErrorKind::Usage, &["dry run"]);
        flow.wait_all()
    });
    dry_run.unwrap();
}
