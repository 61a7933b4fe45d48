//! Values of the program's that panic when the flow drops them.

use std::panic::panic_any;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::{fmt, hint};

use stf_core::prelude::*;
use stf_core::{Cluster, ErrorKind};

use crate::common::{
    all_settings, eagerly, everywhere, expect_error, outcome_within_timeout, settings,
};

/// Dropping it panics with another one, and so on without end.
#[derive(Debug)]
struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic_any(Bomb);
    }
}

impl fmt::Display for Bomb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("bomb")
    }
}

impl std::error::Error for Bomb {}

fn holding(bomb: Bomb) -> impl FnMut(()) + Send {
    move |()| _ = hint::black_box(&bomb)
}

#[test]
fn the_payload_of_a_panic() {
    everywhere(|flow| {
        let x = flow.value(0);
        flow.task(x.rw(), |_| panic_any(Bomb))?;
        expect_error(flow.wait(&x), ErrorKind::Panic, &["panicked"]);
        let blocking = Task::new((), |()| panic_any(Bomb)).blocking();
        expect_error(flow.submit(blocking)?.wait(), ErrorKind::Panic, &["panicked"]);
        Ok(())
    });
}

#[test]
fn the_payloads_of_several_ranks() {
    let ended = outcome_within_timeout(|| {
        let cluster = || Cluster::threads(3).settings(|_| settings(1, 1));
        let ended = std::panic::catch_unwind(|| cluster().run::<()>(|_| panic_any(Bomb)));
        ended.map_err(|payload| Box::leak(payload).is::<Bomb>())
    });
    assert!(matches!(ended, Err(true)));
}

#[test]
fn an_error_that_is_left_in_data() {
    everywhere(|flow| {
        let x = flow.value(0);
        flow.submit(Task::new(x.rw(), |_| Err::<(), _>(Bomb)).fallible())?;
        expect_error(flow.wait_all(), ErrorKind::Task, &["bomb"]);
        flow.task(x.write(), |x| *x = 1)?;
        assert_eq!(flow.wait(&x)?, 1);
        Ok(())
    });
}

#[test]
fn the_closure_of_a_task_that_panics() {
    everywhere(|flow| {
        let mut hold = holding(Bomb);
        flow.task((), move |()| {
            hold(());
            panic!("first");
        })?;
        expect_error(flow.wait_all(), ErrorKind::Panic, &["first"]);
        Ok(())
    });
}

#[test]
fn a_result_or_an_object_whose_task_has_finished() {
    for settings in all_settings() {
        eagerly(settings, |flow| {
            let handle = flow.task((), |()| Bomb)?;
            flow.wait_all()?;
            drop(handle);
            expect_error(flow.wait_all(), ErrorKind::Panic, &["panicking_drops.rs"]);

            flow.task((), |()| Err::<(), _>(Bomb))?;
            let error = expect_error(flow.wait_all(), ErrorKind::Task, &["Bomb"]);
            assert_eq!(error.others()[0].kind(), ErrorKind::Panic);

            drop((flow.object(Bomb).named("one"), flow.object(Bomb).named("other")));
            expect_error(flow.wait_all(), ErrorKind::Panic, &["`one`", "`other`"]);
            Ok(())
        });
    }
}

#[test]
fn the_closures_of_a_plan_that_is_dropped_while_it_runs() {
    eagerly(settings(1, 2), |flow| {
        let (queue, gate) = (flow.queue(flow.device(0)?)?, flow.gate()?);
        let plan =
            flow.record(|| (0..3).try_for_each(|_| queue.task((), holding(Bomb)).map(drop)))?;
        queue.wait_for(&gate)?;
        flow.run(&plan)?;
        drop(plan);
        gate.open();
        expect_error(flow.wait_all(), ErrorKind::Panic, &["`plan`"]);
        Ok(())
    });
}

#[test]
fn a_waker_that_panics_costs_no_worker() {
    struct Broken;
    impl Wake for Broken {
        fn wake(self: Arc<Self>) {
            panic_any(Bomb);
        }
    }
    eagerly(settings(1, 1).helping(false), |flow| {
        let (x, (go, wait)) = (flow.value(0), mpsc::channel::<()>());
        let first = pin!(flow.task(x.rw(), move |_| wait.recv().unwrap_err())?);
        flow.task(x.rw(), |x| *x += 1)?;
        let waker = Waker::from(Arc::new(Broken));
        assert!(first.poll(&mut Context::from_waker(&waker)).is_pending());
        drop(go);
        assert_eq!(flow.wait(&x)?, 1);
        Ok(())
    });
}
