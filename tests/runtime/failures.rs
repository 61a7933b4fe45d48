//! Refusals, failed tasks and poison.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::common::{TIMEOUT, everywhere, expect_error, settings, within_timeout};

#[test]
fn a_panic_names_its_task_and_spares_independent_ones() {
    everywhere(|flow| {
        let (bad, input, good) = (flow.value(0), flow.value(1), flow.value(2));
        let task = Task::new((bad.rw(), &input), |_| panic!("code {}", 7)).named("breaks");
        let (failed, line) = (flow.submit(task)?, line!());
        flow.task((good.rw(), &input), |(good, input)| *good += input)?;
        let place = format!("failures.rs:{line}");
        let error = expect_error(failed.wait(), ErrorKind::Panic, &["`breaks`", &place, "code 7"]);
        assert_eq!(error.task(), Some("breaks"));
        assert_eq!((flow.wait(&good)?, flow.wait(&input)?), (3, 1));
        Ok(())
    });
}

#[test]
fn poison_spreads_until_the_data_is_replaced() {
    everywhere(|flow| {
        let (a, b) = (flow.value(0).named("a"), flow.scalar::<i32>());
        let ran = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&ran);
        flow.submit(Task::new(a.rw(), |_| panic!("first")).named("origin"))?;
        let skipped = flow.task((&a, b.write()), move |_| flag.store(true, Ordering::SeqCst))?;
        let error =
            expect_error(skipped.wait(), ErrorKind::Poisoned, &["`a`", "`origin`", "first"]);
        assert_eq!(error.root_cause().task(), Some("origin"));
        assert!(!ran.load(Ordering::SeqCst));
        expect_error(flow.wait(&b), ErrorKind::Panic, &["`origin`"]);
        expect_error(flow.take(a), ErrorKind::Panic, &["`origin`"]);
        flow.task(b.write(), |b| *b = 5)?;
        assert_eq!(flow.wait(&b)?, 5);
        Ok(())
    });
}

#[test]
fn a_task_returns_a_value_or_its_own_error() {
    everywhere(|flow| {
        let x = flow.value(2);
        let fine = Task::new(&x, |x| io::Result::Ok(x.to_string())).fallible();
        assert_eq!(flow.submit(fine)?.wait()?, "2");
        let broken = Task::new(x.rw(), |_| io::Result::<()>::Err(io::Error::other("disk full")));
        flow.submit(broken.fallible().named("save"))?;
        let error = expect_error(flow.wait(&x), ErrorKind::Task, &["`save`", "disk full"]);
        assert_eq!(error.downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::Other);
        let with_anyhow = Task::new((), |()| anyhow::Result::<()>::Err(anyhow::anyhow!("no")));
        expect_error(flow.submit(with_anyhow.fallible())?.wait(), ErrorKind::Task, &[": no"]);
        Ok(())
    });
}

#[test]
fn the_final_wait_reports_each_unseen_error_once() {
    everywhere(|flow| {
        let fail =
            |name| flow.submit(Task::new((), |()| Err::<(), _>("bad")).fallible().named(name));
        fail("unseen one")?;
        fail("seen")?.wait().unwrap_err();
        fail("unseen two")?;
        let error = expect_error(flow.wait_all(), ErrorKind::Task, &["unseen one", "unseen two"]);
        assert_eq!(error.others().len(), 1);
        flow.wait_all()
    });
}

#[test]
fn overlapping_arguments_are_refused_without_a_trace() {
    everywhere(|flow| {
        let (x, y) = (flow.value(1).named("x"), flow.scalar::<i32>());
        let alias = x.clone();
        let phrases = ["overlap", "`x`"];
        expect_error(flow.task((y.write(), &x, alias.rw()), |_| ()), ErrorKind::Overlap, &phrases);
        expect_error(flow.task(vec![x.write(), x.write()], |_| ()), ErrorKind::Overlap, &phrases);
        assert_eq!(flow.task((&x, &alias), |(a, b)| a + b)?.wait()?, 2);
        expect_error(flow.wait(&y), ErrorKind::Unwritten, &[]);
        Ok(())
    });
}

#[test]
fn unwritten_data_cannot_be_read() {
    everywhere(|flow| {
        let fresh = flow.unwritten::<f32, 1>([4]).named("fresh");
        expect_error(flow.task(&fresh, |_| ()), ErrorKind::Unwritten, &["task `task`", "`fresh`"]);
        expect_error(flow.task(fresh.rw(), |_| ()), ErrorKind::Unwritten, &["`fresh`"]);
        expect_error(flow.take(fresh), ErrorKind::Unwritten, &["`fresh`"]);
        Ok(())
    });
}

#[test]
fn sizes_that_overflow_or_cannot_be_allocated_are_errors() {
    everywhere(|flow| {
        for extents in [[usize::MAX, 2], [1 << 31, 1 << 31], [usize::MAX, 0]] {
            let huge = flow.unwritten::<f64, 2>(extents).named("huge");
            let task = Task::new(huge.write(), |_| ()).named("fill");
            expect_error(flow.submit(task), ErrorKind::Resources, &["`fill`", "`huge` overflows"]);
        }
        let large = flow.unwritten::<u8, 1>([1 << 60]).named("large");
        let task = flow.submit(Task::new(large.write(), |_| ()).named("fill"))?;
        let phrases = ["`fill`", "cannot allocate 1152921504606846976 bytes for `large`"];
        expect_error(task.wait(), ErrorKind::Resources, &phrases);
        expect_error(flow.wait(&large), ErrorKind::Resources, &phrases);
        Ok(())
    });
}

#[test]
fn a_task_can_neither_submit_nor_wait() {
    within_timeout(|| {
        let flow = Arc::new(settings(1, 1).build()?);
        let (inside, x) = (Arc::clone(&flow), flow.value(0));
        let earlier = flow.task((), |()| ())?;
        let attempts = flow.submit(Task::once((), move |()| {
            let submit = inside.task((), |()| ()).map(drop);
            let scope = inside.scope(|_| Ok(()));
            [submit, inside.wait(&x).map(drop), inside.wait_all(), earlier.wait(), scope]
        }))?;
        let attempts = attempts.wait()?;
        expect_error(attempts[1].clone(), ErrorKind::Usage, &["task `wait`", "failures.rs"]);
        for attempt in attempts {
            expect_error(attempt, ErrorKind::Usage, &["inside a task"]);
        }
        Ok(())
    });
}

#[test]
fn a_task_may_drop_its_own_flow() {
    within_timeout(|| {
        let flow = Arc::new(settings(1, 2).build()?);
        let (last, (go, wait)) = (Arc::clone(&flow), mpsc::channel());
        let task = Task::once((), move |()| wait.recv_timeout(TIMEOUT).map(|()| drop(last)));
        let handle = flow.submit(task.blocking().fallible())?;
        drop(flow);
        go.send(()).unwrap();
        handle.wait()
    });
}

#[test]
fn a_result_that_panics_when_dropped_is_reported() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in drop");
        }
    }
    everywhere(|flow| {
        let (token, (go, wait)) = (flow.token(), mpsc::channel::<()>());
        flow.submit(Task::new(token.rw(), move |()| wait.recv().unwrap_err()).blocking())?;
        flow.task(&token, |()| Bomb)?;
        drop(go);
        expect_error(flow.wait_all(), ErrorKind::Panic, &["in drop"]);
        Ok(())
    });
}

#[test]
fn bad_settings_are_named() {
    for devices in
        ["", "gpu", "cpu:", "cpu:0", "cpu:65", "cpu:-1", "cpu:1.5", "cpu4", "cuda:", "cpu+"]
    {
        let built = Flow::builder().devices(devices).build();
        expect_error(built, ErrorKind::Config, &[&format!("devices is {devices:?}")]);
    }
    expect_error(settings(1, 0).build(), ErrorKind::Config, &["workers", "1 to 1024"]);
    expect_error(settings(1, 1025).build(), ErrorKind::Config, &["1025", "1 to 1024"]);
    let flow = Flow::builder().devices(" CPU:3 ").workers(1).build().unwrap();
    assert_eq!(flow.all_devices().devices(), 3);
    expect_error(flow.device(3), ErrorKind::Mapping, &["no device 3", "cpu0-2"]);
    expect_error(flow.graph(), ErrorKind::Usage, &["record_graph"]);
}
