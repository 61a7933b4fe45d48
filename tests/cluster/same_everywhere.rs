//! What runs on all ranks, or on one after another, gives each the result of one rank alone.

use std::sync::mpsc;
use std::time::Duration;

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::common::expect_error;
use crate::task_flow::add_scaled;
use crate::{alone_and_on_clusters, on_clusters};

#[spawnable]
fn count_one(th: DeviceThread<Atomic<u64>>) {
    th.data()[0].fetch_add(1);
}

#[spawnable]
fn read_first(th: DeviceThread<View<u64>>) -> u64 {
    th.data()[0]
}

#[test]
fn a_join_closes_a_scope_that_it_follows_by_way_of_another_rank() {
    on_clusters(|flow| {
        let [x, y, z] = [(); 3].map(|()| flow.data(vec![0; 4]));
        let first = flow.open(ThreadScope::new(x.rw()))?;
        first.spawn(count_one())?;
        flow.parallel_for(4, add_scaled(2, &x, y.rw()).on_rank(1))?;
        flow.parallel_for(4, add_scaled(3, &y, z.rw()).on_rank(0))?;
        assert_eq!(flow.open(ThreadScope::new(&z))?.spawn(read_first())?.join()?, 6);
        expect_error(first.spawn(count_one()), ErrorKind::Usage, &["closed"]);
        Ok(())
    });
}

#[test]
fn a_scope_that_fails_on_one_rank_fails_on_all() {
    on_clusters(|flow| {
        let (own, rank) = (flow.symmetric(vec![0_u64]), flow.rank());
        let fail_on_1 = move |_: &mut [u64]| if rank == 1 { Err("no luck") } else { Ok(()) };
        flow.submit(Task::new(own.rw(), fail_on_1).fallible())?;
        let closed = flow.open(ThreadScope::<View<u64>>::new(&own))?.close();
        expect_error(closed.wait(), ErrorKind::Poisoned, &["no luck"]);
        Ok(())
    });
}

#[test]
fn the_owner_decides_what_a_task_on_all_ranks_has_written() {
    on_clusters(|flow| {
        let (x, y, rank) = (flow.value(9), flow.value(9), flow.rank());
        flow.set_owner(&y, 1)?;
        flow.task((x.rw(), y.rw()), move |(x, y)| {
            std::mem::replace(x, rank) + std::mem::replace(y, rank)
        })?;
        assert_eq!((flow.wait(&x)?, flow.wait(&y)?), (0, 1));
        Ok(())
    });
}

#[test]
fn tasks_that_commute_on_all_ranks_keep_their_order() {
    on_clusters(|flow| {
        let (late, count, (overtaken, notice)) = (flow.value(0), flow.value(0), mpsc::channel());
        let stall = move |_: &mut i32| _ = notice.recv_timeout(Duration::from_millis(100));
        flow.submit(Task::new(late.rw(), stall).blocking().on_rank(0))?;
        let take_ticket = |count: &mut i32| std::mem::replace(count, *count + 1);
        let first = flow.task((&late, count.commute()), move |(_, count)| take_ticket(count))?;
        let second = flow.task(count.commute(), move |count| {
            _ = overtaken.send(());
            take_ticket(count)
        })?;
        assert_eq!((first.wait()?, second.wait()?), (0, 1));
        Ok(())
    });
}

#[test]
fn a_plan_s_closure_keeps_its_state_when_its_input_moves() {
    alone_and_on_clusters(|flow| {
        let (x, y, mut calls) = (flow.data(vec![0; 4]), flow.scalar(), 0);
        let plan = flow.record(|| {
            flow.task((&x, y.write()), move |(_, y)| {
                calls += 1;
                *y = calls;
            })?;
            flow.submit(Task::new(x.rw(), |x| x[0] += 1).on_rank(flow.ranks() - 1))
        })?;
        flow.run(&plan.repeat(5)?)?;
        assert_eq!(flow.wait(&y)?, 5);
        Ok(())
    });
}
