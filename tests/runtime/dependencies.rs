//! The edges that accesses imply.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use stf_core::prelude::*;
use stf_core::{ErrorKind, Result};

use crate::common::{everywhere, expect_error, numbered_edges, on, settings};

fn assert_edges(
    expected: &'static [(usize, usize)],
    submit: fn(&Flow, [Data<u32>; 3]) -> Result<()>,
) {
    on(settings(1, 2).record_graph(true), move |flow| {
        submit(flow, [(); 3].map(|()| flow.data(vec![0])))?;
        assert_eq!(numbered_edges(&flow.graph()?), expected);
        Ok(())
    });
}

const DIAMOND: &[(usize, usize)] = &[(1, 2), (1, 3), (2, 4), (3, 4)];

#[test]
fn readers_follow_the_last_writer() {
    assert_edges(DIAMOND, |flow, [x, y, z]| {
        flow.task(x.rw(), |_| ())?;
        flow.task((&x, y.rw()), |_| ())?;
        flow.task((&x, z.rw()), |_| ())?;
        flow.task((&y, z.rw()), |_| ()).map(drop)
    });
}

#[test]
fn writers_follow_the_readers_since() {
    assert_edges(DIAMOND, |flow, [x, y, _]| {
        flow.task((&x, &y), |_| ())?;
        flow.task(x.rw(), |_| ())?;
        flow.task(y.rw(), |_| ())?;
        flow.task((&x, &y), |_| ()).map(drop)
    });
}

#[test]
fn a_writer_follows_the_last_writer_only_without_readers() {
    assert_edges(&[(1, 2), (2, 3), (2, 4), (3, 5), (4, 5)], |flow, [x, ..]| {
        flow.task(x.write(), |_| ())?;
        flow.task(x.write(), |_| ())?;
        flow.task(&x, |_| ())?;
        flow.task((&x, &x), |_| ())?;
        flow.task(x.write(), |_| ()).map(drop)
    });
}

#[test]
fn the_graph_does_not_depend_on_what_has_finished() {
    assert_edges(&[(1, 2), (2, 3)], |flow, [x, ..]| {
        flow.task(x.rw(), |_| ())?.wait()?;
        flow.task(&x, |_| ())?.wait()?;
        flow.wait(&x)?;
        flow.task(x.rw(), |_| ()).map(drop)
    });
}

#[test]
fn tokens_keep_all_three_orderings() {
    everywhere(|flow| {
        let (token, log) = (flow.token(), Arc::new(Mutex::new(Vec::new())));
        // Earlier tasks are slower, so any missing edge reorders the log.
        let step = |name: &'static str, millis| {
            let log = Arc::clone(&log);
            move |()| {
                thread::sleep(Duration::from_millis(millis));
                log.lock().unwrap().push(name);
            }
        };
        flow.task(token.write(), step("write", 30))?;
        flow.task(token.write(), step("write after write", 20))?;
        flow.task(&token, step("read after write", 10))?;
        flow.task(token.rw(), step("write after read", 0))?.wait()?;
        let expected = ["write", "write after write", "read after write", "write after read"];
        assert_eq!(*log.lock().unwrap(), expected);
        Ok(())
    });
}

#[test]
fn captures_outlive_the_submitting_scope() {
    everywhere(|flow| {
        let total = flow.value(0_usize);
        flow.task(total.rw(), |_| thread::sleep(Duration::from_millis(5)))?;
        {
            let (text, large) = (String::from("seven.."), [1_usize; 300]);
            flow.task(total.rw(), move |total| *total = text.len() + large.iter().sum::<usize>())?;
        }
        assert_eq!(flow.wait(&total)?, 307);
        Ok(())
    });
}

#[test]
fn many_threads_submit_at_once() {
    everywhere(|flow| {
        let shared = flow.value(0_u64);
        let submit = |seed: u64| -> Result<()> {
            let own = flow.value(seed);
            let mut expected = seed;
            for step in 0..2000 {
                expected = expected.wrapping_mul(31) ^ step;
                flow.task(own.rw(), move |own| *own = own.wrapping_mul(31) ^ step)?;
                flow.task((shared.rw(), &own), |(shared, _)| *shared += 1)?;
            }
            assert_eq!(flow.wait(&own)?, expected);
            Ok(())
        };
        thread::scope(|threads| {
            let submitters: Vec<_> = (0..8).map(|id| threads.spawn(move || submit(id))).collect();
            submitters.into_iter().try_for_each(|submitter| submitter.join().unwrap())
        })?;
        assert_eq!(flow.wait(&shared)?, 16_000);
        Ok(())
    });
}

#[test]
fn a_list_of_accesses_is_built_at_run_time() {
    everywhere(|flow| {
        let parts: Vec<_> = (1..=100).map(|n| flow.value(n)).collect();
        let total = flow.scalar::<i32>();
        let all: Vec<_> = parts.iter().map(Data::rw).collect();
        flow.task(all, |parts| parts.into_iter().for_each(|part| *part *= 2))?;
        let all: Vec<_> = parts.iter().collect();
        flow.task((all, total.write()), |(parts, total)| *total = parts.into_iter().sum())?;
        assert_eq!(flow.wait(&total)?, 10_100);
        Ok(())
    });
}

#[test]
fn data_of_another_flow_is_refused() {
    everywhere(|flow| {
        let other = settings(1, 1).build()?;
        let foreign = other.data(vec![1]).named("foreign");
        let phrases = ["task `task`", "dependencies.rs", "`foreign` belongs to another flow"];
        expect_error(flow.task(&foreign, |_| ()), ErrorKind::Unavailable, &phrases);
        expect_error(flow.wait(&foreign), ErrorKind::Unavailable, &["another flow"]);
        expect_error(flow.take(foreign.clone()), ErrorKind::Unavailable, &["another flow"]);
        assert_eq!(other.wait(&foreign)?, [1]);
        Ok(())
    });
}
