//! Failed tasks, and ranks that do not do the same.

use std::panic::{self, AssertUnwindSafe};

use stf_core::prelude::*;
use stf_core::{Cluster, Error, ErrorKind, Result};

use crate::common::{expect_error, settings};
use crate::{alone_and_on_clusters, cluster, clusters, is_under_mpirun, on_clusters, run};

#[kernel]
fn divide_by(i: Point, divisor: u64, x: ViewMut<u64>) {
    x[i] /= divisor;
}

#[test]
fn a_failure_reaches_every_rank_that_depends_on_it() {
    for len in [2, 50_000] {
        on_clusters(move |flow| {
            let (x, y, z) = (flow.data(vec![8; len]).named("x"), flow.scalar(), flow.data(vec![8]));
            flow.parallel_for(x.shape(), divide_by(0, x.rw()).on_rank(1))?;
            let sum = flow
                .submit(Task::new((&x, y.write()), |(x, y)| *y = x[0]).named("sum").on_rank(0))?;
            flow.parallel_for(z.shape(), divide_by(2, z.rw()).on_rank(1))?;

            let error = expect_error(
                sum.wait(),
                ErrorKind::Poisoned,
                &["`sum`", "`x`", "division by zero"],
            );
            assert_eq!(error.root_cause().task(), Some("divide_by"));
            let error =
                expect_error(flow.wait(&y), ErrorKind::Arithmetic, &["`divide_by`", "failures.rs"]);
            assert_eq!(error.rank(), (flow.rank() != 1).then_some(1));
            assert_eq!(error.to_string().starts_with("on rank 1, "), flow.rank() != 1);
            assert_eq!(flow.wait(&z)?, [4]);

            flow.submit(Task::new(x.write(), |x| x.fill(3)).on_rank(0))?;
            assert_eq!(flow.wait(&x)?, vec![3; len]);
            Ok(())
        });
    }
}

#[test]
fn a_failure_that_nobody_has_waited_for_fails_the_run() {
    for cluster in clusters() {
        let program = |flow: &Flow| {
            flow.submit(Task::new((), |()| Err::<(), _>("no luck")).fallible().on_rank(1)).map(drop)
        };
        expect_error(run(cluster, program), ErrorKind::Task, &["no luck"]);
    }
}

#[test]
fn a_task_that_fails_on_all_ranks_is_reported_once() {
    alone_and_on_clusters(|flow| {
        let [seen, unseen] = [(); 2].map(|()| flow.data(vec![8; 10]));
        for x in [&seen, &unseen] {
            flow.spread(x)?;
            flow.parallel_for(10, divide_by(0, x.rw()))?;
        }
        expect_error(flow.wait(&seen), ErrorKind::Arithmetic, &["division by zero"]);
        assert!(expect_error(flow.wait_all(), ErrorKind::Arithmetic, &[]).others().is_empty());
        flow.parallel_for(10, divide_by(0, seen.write()))?;
        expect_error(flow.wait(&seen), ErrorKind::Arithmetic, &["division by zero"]);
        Ok(())
    });
}

#[test]
fn all_ranks_get_the_same_failures_in_the_same_order() {
    on_clusters(|flow| {
        let [x, y, z] = [(); 3].map(|()| flow.data(vec![8]));
        let submit = || {
            flow.parallel_for([1], divide_by(0, x.write()).on_rank(1))?;
            flow.submit(Task::new((&x, y.write()), |_| ()).on_rank(0))?;
            flow.submit(Task::new(z.write(), |_| Err::<(), _>("no luck")).fallible().on_rank(0))
        };
        let plan = flow.record(submit)?;
        for _ in 0..6 {
            expect_error(flow.run(&plan)?.wait(), ErrorKind::Task, &["no luck"]);
            expect_error(flow.wait_all(), ErrorKind::Arithmetic, &["`divide_by`"]);
        }
        submit()?;
        let error = expect_error(flow.wait_all(), ErrorKind::Task, &["no luck"]);
        assert_eq!(error.to_string().contains("`divide_by`"), flow.rank() == 1);
        let skipped_on_rank_0 = flow.record(|| {
            flow.parallel_for([1], divide_by(0, x.write()).on_rank(1))?;
            flow.submit(Task::new((&x, y.write()), |_| ()).on_rank(0))
        })?;
        expect_error(flow.run(&skipped_on_rank_0)?.wait(), ErrorKind::Arithmetic, &[]);
        Ok(())
    });
}

#[test]
fn tasks_of_one_name_and_line_are_told_apart() {
    on_clusters(|flow| {
        let fail_on = |rank: usize| {
            let task = Task::new((), move |()| Err::<(), _>(format!("failure {rank}")));
            flow.submit(task.fallible().on_rank(rank)).map(drop)
        };
        let plan = flow.record(|| (0..2).try_for_each(fail_on))?;
        expect_error(flow.run(&plan)?.wait(), ErrorKind::Task, &["failure 0"]);
        expect_error(flow.wait_all(), ErrorKind::Task, &["failure 1"]);
        Ok(())
    });
}

#[test]
fn a_failed_condition_ends_a_loop_and_poisons_what_it_writes() {
    on_clusters(|flow| {
        let (left, x) = (flow.data(vec![9]), flow.data(vec![8]));
        let goes_on = flow.value(1_u8);
        let turn = flow.record(|| {
            flow.parallel_for([1], divide_by(2, x.rw()).on_rank(0))?;
            flow.parallel_for([1], divide_by(0, left.rw()).on_rank(1))?;
            flow.task((&left, goes_on.write()), |(_, goes_on)| *goes_on = 1)
        })?;
        assert!(flow.run(&turn.repeat_while(&goes_on)?)?.wait().is_err());
        expect_error(flow.wait(&x), ErrorKind::Arithmetic, &["division by zero"]);
        Ok(())
    });
}

#[test]
fn a_failure_in_one_turn_ends_a_loop() {
    alone_and_on_clusters(|flow| {
        let (x, y, mut turns) = (flow.scalar::<u8>(), flow.value(0), 0);
        let fails_at_first = move |_: &mut u8| {
            turns += 1;
            if turns == 1 { Err("no luck") } else { Ok(()) }
        };
        let turn = flow.record(|| {
            flow.submit(Task::new(x.write(), fails_at_first).fallible().on_rank(flow.ranks() - 1))?;
            flow.submit(Task::new(y.rw(), |y| *y += 1).on_rank(0))
        })?;
        flow.run(&turn.repeat(u64::MAX)?)?;
        expect_error(flow.wait(&x), ErrorKind::Task, &["no luck"]);
        expect_error(flow.wait(&y), ErrorKind::Task, &["no luck"]);
        Ok(())
    });
}

#[test]
fn waiting_behind_a_gate_by_way_of_another_rank_is_a_deadlock() {
    on_clusters(|flow| {
        let (queue, gate, event) = (flow.queue(flow.device(0)?)?, flow.gate()?, Event::new());
        let (x, y) = (flow.value(0), flow.value(0));
        queue.wait_for(&gate)?;
        queue.submit(Task::new(x.rw(), |_| ()).on_rank(0))?;
        flow.submit(Task::new((&x, y.rw()), |_| ()).on_rank(1))?;
        queue.record(&event)?;
        let error = expect_error(event.wait(), ErrorKind::Deadlock, &["the gate is closed"]);
        assert!(error.others().is_empty(), "{error}");
        expect_error(flow.freeze(&y), ErrorKind::Deadlock, &["the gate is closed"]);
        expect_error(queue.wait(), ErrorKind::Deadlock, &["the gate is closed"]);
        Ok(())
    });
}

#[test]
fn another_region_is_a_difference() {
    let program = |flow: &Flow| {
        let (x, start) = (flow.data(vec![0; 8]).named("x"), flow.rank().min(1));
        flow.task(x.slice(start..start + 1)?.write(), |own| own[0] = 1)?;
        flow.wait(&x)
    };
    expect_error(run(cluster(2), program), ErrorKind::Cluster, &["`x[0..1]`", "`x[1..2]`"]);
}

/// Rank 1 alone does something else, after which the ranks wait for each other.
fn diverging(odd: fn(&Flow, &Data<u64>) -> Result<()>, phrases: &[&str]) {
    for cluster in clusters() {
        let program = move |flow: &Flow| {
            let (x, y) = (flow.data(vec![8; 20_000]).named("x"), flow.scalar());
            flow.parallel_for(x.shape(), divide_by(2, x.rw()).on_rank(0))?;
            if flow.rank() == 1 {
                odd(flow, &x)?;
            }
            flow.submit(Task::new((&x, y.write()), |(x, y)| *y = x[0]).named("first").on_rank(1))?;
            flow.wait(&y)
        };
        let all =
            [&["the ranks submit different flows, first at step 3", "rank 1"], phrases].concat();
        expect_error(run(cluster, program), ErrorKind::Cluster, &all);
    }
}

#[test]
fn ranks_that_submit_different_flows_are_told_the_first_difference() {
    diverging(
        |flow, x| flow.parallel_for([1], divide_by(1, x.rw())).map(drop),
        &["`divide_by`", "rw `x`", "`first`", "failures.rs"],
    );
    diverging(|flow, x| flow.wait(x).map(drop), &["`wait`"]);
    diverging(|flow, _| flow.wait_all(), &["waits for `wait_all`"]);
    diverging(|flow, x| flow.set_owner(x, 1), &["calls `set_owner`"]);
}

#[test]
fn data_of_another_size_is_a_difference() {
    let program =
        |flow: &Flow| flow.wait(&flow.symmetric(vec![0_u8; 5 + flow.rank()]).named("uneven"));
    expect_error(run(cluster(2), program), ErrorKind::Cluster, &["at step 1", "`uneven` ["]);
}

#[test]
fn another_shape_on_bands_or_another_handle_is_a_difference() {
    let shapes = |flow: &Flow| {
        let x = flow.data(vec![8; 10]);
        flow.spread(&x)?;
        flow.parallel_for(10 - 5 * flow.rank().min(1), divide_by(2, x.rw())).map(drop)
    };
    expect_error(run(cluster(2), shapes), ErrorKind::Cluster, &["over 0..10", "over 0..5"]);
    let handles = |flow: &Flow| {
        let handles: Result<Vec<_>> = (0..2).map(|n| flow.task((), move |()| n)).collect();
        handles?.swap_remove(flow.rank().min(1)).wait()
    };
    expect_error(run(cluster(2), handles), ErrorKind::Cluster, &["waits for", "of submission"]);
}

#[test]
fn a_rank_that_leaves_early_ends_the_others() {
    let program = |flow: &Flow| {
        let _waits_when_dropped = flow.queue(flow.device(0)?)?;
        if flow.rank() == 1 {
            return Err(Error::other(std::io::Error::other("no such file")));
        }
        let x = flow.unwritten([20_000]);
        flow.submit(Task::new(x.write(), |x| x.fill(1_u64)).on_rank(1))?;
        flow.wait(&x)
    };
    let error = run(cluster(3), program).unwrap_err();
    assert!(error.to_string().contains("no such file") || is_under_mpirun(), "{error}");
}

#[test]
fn a_panic_on_one_rank_is_resumed() {
    let program = |flow: &Flow| {
        assert_ne!(flow.rank(), 1, "it has panicked");
        flow.wait_all()
    };
    match panic::catch_unwind(AssertUnwindSafe(|| run(cluster(3), program))) {
        Err(payload) => {
            assert!(payload.downcast_ref::<String>().unwrap().contains("it has panicked"))
        }
        Ok(outcome) => {
            assert!(is_under_mpirun());
            expect_error(outcome, ErrorKind::Cluster, &["has panicked on rank 1"]);
        }
    }
}

#[test]
fn a_rank_that_cannot_start_ends_the_others() {
    let uneven = cluster(3).settings(|rank| settings(1, usize::from(rank != 1)));
    expect_error(run(uneven, |flow| flow.wait_all()), ErrorKind::Config, &["workers is \"0\""]);
    for ranks in [0, 257] {
        expect_error(
            Cluster::threads(ranks).run(|_| Ok(())),
            ErrorKind::Config,
            &["from 1 to 256"],
        );
    }
}

#[test]
fn what_cannot_be_distributed_is_refused_on_all_ranks() {
    on_clusters(|flow| {
        let (x, own, log) = (
            flow.data(vec![1_u64]).named("x"),
            flow.symmetric(vec![1_u64, 2]),
            flow.object(0).named("log"),
        );
        let beyond = format!("no rank {0} among {0}", flow.ranks());
        expect_error(flow.set_owner(&x, flow.ranks()), ErrorKind::Mapping, &[&beyond]);
        expect_error(
            flow.parallel_for([1], divide_by(1, x.rw()).on_rank(flow.ranks())),
            ErrorKind::Mapping,
            &[&beyond],
        );
        expect_error(flow.set_owner(&own, 0), ErrorKind::Usage, &["is symmetric"]);
        expect_error(
            flow.submit(Task::new((), |()| 1).on_rank(0)),
            ErrorKind::Usage,
            &["only one rank would have the value"],
        );
        expect_error(flow.task((&own, x.rw()), |_| ()), ErrorKind::Usage, &["cannot write `x`"]);
        expect_error(
            flow.submit(Task::new(own.slice(0..1)?.write(), |_| ()).on_rank(0)),
            ErrorKind::Usage,
            &["region of symmetric"],
        );
        expect_error(
            flow.task((&own, log.rw()), |_| ()),
            ErrorKind::Usage,
            &["cannot write `log`"],
        );
        flow.submit(Task::new(log.rw(), |log| *log += 1).on_rank(1))?;
        expect_error(
            flow.take_object(log),
            ErrorKind::Usage,
            &["`log` was changed on rank 1 alone"],
        );
        expect_error(flow.wait(&flow.scalar::<u8>()), ErrorKind::Unwritten, &[]);
        Ok(())
    });
}
