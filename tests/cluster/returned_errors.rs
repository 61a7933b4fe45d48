//! Tasks that return an `Err` without being `fallible`, on all ranks or on some.

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::common::expect_error;
use crate::on_clusters;

fn fails_on(failing: usize, rank: usize) -> Result<usize, String> {
    if rank == failing { Err(format!("no file on {rank}")) } else { Ok(rank) }
}

#[test]
fn each_rank_takes_its_own_result() {
    on_clusters(|flow| {
        let rank = flow.rank();
        for failing in 0..flow.ranks() {
            let handle = flow.task((), move |()| fails_on(failing, rank))?;
            assert_eq!(handle.wait()?, fails_on(failing, rank));
        }
        let panics_on_one = move |()| if rank == 1 { panic!("worse") } else { fails_on(0, rank) };
        expect_error(flow.task((), panics_on_one)?.wait(), ErrorKind::Panic, &["worse"]);
        Ok(())
    });
}

#[test]
fn an_err_from_a_task_with_a_remote_access_fails_its_handle_on_all_ranks() {
    on_clusters(|flow| {
        let (rank, x) = (flow.rank(), flow.symmetric(vec![0_u64]));
        let handle = flow.task(x.remote(), move |_| fails_on(1, rank))?;
        expect_error(handle.wait(), ErrorKind::Task, &["no file on 1"]);
        Ok(())
    });
}

#[test]
fn an_err_on_one_rank_that_nobody_takes_fails_the_wait_on_all() {
    on_clusters(|flow| {
        let (rank, x) = (flow.rank(), flow.value(0));
        flow.task((), move |()| fails_on(1, rank))?;
        expect_error(flow.wait_all(), ErrorKind::Task, &["no file on 1"]);

        flow.task(x.write(), move |x| fails_on(0, rank).map(|read| *x = read as u64))?;
        expect_error(flow.wait(&x), ErrorKind::Task, &["no file on 0"]);

        let queue = flow.queue(flow.device(0)?)?;
        queue.task((), move |()| fails_on(1, rank))?;
        expect_error(queue.wait(), ErrorKind::Task, &["no file on 1"]);

        let plan =
            flow.record(|| flow.submit(Task::new((), move |()| fails_on(1, rank)).on_rank(1)))?;
        expect_error(flow.run(&plan)?.wait(), ErrorKind::Task, &["no file on 1"]);
        Ok(())
    });
}
