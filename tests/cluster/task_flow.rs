//! Where tasks run, and what is sent for them.

use stf_core::Result;
use stf_core::prelude::*;

use crate::{alone_and_on_clusters, cluster, on_clusters, run};

#[kernel]
pub fn add_scaled(i: Point, factor: u64, x: View<u64>, y: ViewMut<u64>) {
    y[i] += factor * x[i];
}

/// The rank that runs a task which writes `data`.
pub fn writer_of<const N: usize>(flow: &Flow, data: &Data<u64, N>) -> Result<u64> {
    #[kernel]
    fn stamp<const N: usize>(i: Point<N>, rank: u64, out: ViewMut<u64, N>) {
        out[i] = rank;
    }

    flow.parallel_for(data.shape(), stamp(flow.rank() as u64, data.write()))?;
    Ok(flow.take(data.slice(data.shape())?)?[0])
}

#[test]
fn a_task_runs_where_its_output_lives() {
    alone_and_on_clusters(|flow| {
        for rank in 0..flow.ranks() {
            let x = flow.unwritten([2]);
            flow.set_owner(&x, rank)?;
            assert_eq!(writer_of(flow, &x)?, rank as u64);
            assert_eq!(writer_of(flow, &x.slice(0..1)?)?, rank as u64);
        }
        Ok(())
    });
}

#[test]
fn a_copy_serves_until_the_next_write() {
    for len in [3, 100_000] {
        on_clusters(move |flow| {
            let (x, y) = (flow.data(vec![1; len]), flow.data(vec![0; len]));
            flow.set_owner(&x, 0)?;
            flow.set_owner(&y, 1)?;
            let received = || flow.traffic().bytes_received() / (8 * len);
            for _ in 0..3 {
                flow.parallel_for(y.shape(), add_scaled(1, &x, y.rw()))?;
            }
            assert_eq!(received(), usize::from(flow.rank() == 1));
            flow.task(x.rw(), |x| x.fill(10))?;
            flow.parallel_for(y.shape(), add_scaled(2, &x, y.rw()))?;
            assert_eq!(received(), 2 * usize::from(flow.rank() == 1));
            assert_eq!(flow.traffic().messages_sent(), 2 * usize::from(flow.rank() == 0));
            assert_eq!(flow.traffic().tasks(), [1, 4, 0, 0][flow.rank()]);

            flow.drop_copies(&x)?;
            flow.parallel_for(y.shape(), add_scaled(3, &x, y.rw()))?;
            assert_eq!(received(), 3 * usize::from(flow.rank() == 1));
            assert_eq!(flow.take(y)?, vec![53; len]);
            Ok(())
        });
    }
}

#[test]
fn values_objects_and_borrowed_memory_are_alike_on_all_ranks() {
    alone_and_on_clusters(|flow| {
        let (last, mut lent) = (flow.ranks() - 1, [1, 2, 3]);
        let log = flow.object(Vec::new());
        flow.scope(|scope| {
            let x = scope.borrow_mut(&mut lent);
            flow.submit(Task::new(x.slice(1..3)?.rw(), |x| x.reverse()).on_rank(last))?;
            assert_eq!(flow.task(&x, |x| x[1])?.wait()?, 3);
            flow.task((&x, log.rw()), |(x, log)| log.push(x[2]))?;
            flow.submit(Task::new(x.rw(), |x| x[0] = 9).on_rank(last)).map(drop)
        })?;
        assert_eq!((lent, flow.take_object(log)?), ([9, 3, 2], vec![2]));

        let x = flow.data(vec![5]);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(flow.submit(Task::new(x.rw(), |x| x[0] += 1).on_rank(last))?)?;
        assert_eq!(runtime.block_on(flow.task(&x, |x| x[0])?)?, 6);
        assert_eq!(*flow.freeze(&x)?, [6]);
        Ok(())
    });
}

#[test]
fn ranks_accumulate_side_by_side() {
    alone_and_on_clusters(|flow| {
        let counts = flow.data(vec![100_u64, 100]);
        for turn in 0..12 {
            let count =
                Task::new(counts.accumulate::<op::Add>(), move |counts| counts[turn % 2] += 1);
            flow.submit(count.on_rank(turn % flow.ranks()))?;
        }
        assert_eq!(flow.traffic().messages_sent(), 0);
        assert_eq!(flow.wait(&counts)?, [106, 106]);
        Ok(())
    });
}

#[test]
fn plans_and_their_loops_run_across_ranks() {
    alone_and_on_clusters(|flow| {
        let (x, y, left) = (flow.data(vec![1; 4]), flow.data(vec![0; 4]), flow.value(5_u32));
        flow.set_owner(&x, 0)?;
        flow.set_owner(&y, flow.ranks() - 1)?;
        let turn = flow.record(|| {
            flow.parallel_for([2], add_scaled(1, &x, y.slice(2..4)?.rw()))?;
            flow.parallel_for([4], add_scaled(1, &y, x.rw()))?;
            flow.task(left.rw(), |left| *left -= 1)
        })?;
        flow.run(&turn.repeat(2)?)?;
        flow.run(&turn.repeat_while(&left)?)?.wait()?;
        assert_eq!((flow.wait(&x)?, flow.wait(&y)?), (vec![1, 1, 16, 16], vec![0, 0, 5, 5]));
        Ok(())
    });
}

#[test]
fn a_long_flow_keeps_going_when_one_rank_has_all_the_work() {
    let program = |flow: &Flow| {
        let count = flow.value(0);
        for turn in 0..40_000 {
            flow.submit(
                Task::new(count.rw(), |count| *count += 1).on_rank(usize::from(turn > 39_000)),
            )?;
        }
        flow.wait(&count)
    };
    assert_eq!(run(cluster(3), program).unwrap(), 40_000);
}
