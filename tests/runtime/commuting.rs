//! Updates whose order does not matter.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, mpsc};

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::common::{
    TIMEOUT, cpu_settings, eagerly, everywhere, expect_error, numbered_edges, on, settings,
};

#[kernel]
fn tally(i: Point, bins: Atomic<u32>, total: Reduce<op::Add, u64>) {
    bins[i.index() % 3].fetch_add(1);
    total.combine(i.index() as u64);
}

#[test]
fn a_later_update_overtakes_one_that_waits_for_its_input() {
    eagerly(settings(1, 2).record_graph(true), |flow| {
        let (order, slow, (open, gate)) = (flow.object(Vec::new()), flow.token(), mpsc::channel());
        flow.task(order.rw(), |order| order.push(0))?;
        flow.submit(
            Task::new(slow.rw(), move |()| gate.recv_timeout(TIMEOUT).unwrap()).blocking(),
        )?;
        flow.task((&slow, order.commute()), |((), order)| order.push(1))?;
        flow.task(order.commute(), |order| order.push(2))?.wait()?;
        let seen = flow.task(&order, Vec::clone)?;
        flow.task(order.commute(), |order| order.push(3))?;
        open.send(()).unwrap();
        assert_eq!((seen.wait()?, flow.take_object(order)?), (vec![0, 2, 1], vec![0, 2, 1, 3]));
        assert_eq!(
            numbered_edges(&flow.graph()?),
            [(1, 3), (1, 4), (2, 3), (3, 5), (4, 5), (5, 6)]
        );
        Ok(())
    });
}

#[test]
fn tasks_that_commute_on_some_of_the_same_data_never_run_together() {
    on(settings(1, 8), |flow| {
        let sums: Vec<_> = (0..4).map(|_| flow.value(0)).collect();
        let busy = Arc::new([const { AtomicBool::new(false) }; 4]);
        for n in 0..6000 {
            let (pair, busy) = ([n % 4, (n + 1 + n / 4 % 3) % 4], Arc::clone(&busy));
            flow.task(pair.map(|at| sums[at].commute()), move |sums| {
                assert!(pair.iter().all(|&at| !busy[at].swap(true, Ordering::SeqCst)));
                sums.into_iter().for_each(|sum| *sum += 1);
                pair.iter().for_each(|&at| busy[at].store(false, Ordering::SeqCst));
            })?;
        }
        sums.iter().try_for_each(|sum| flow.wait(sum).map(|sum| assert_eq!(sum, 3000)))
    });
}

#[test]
fn updates_of_private_copies_run_side_by_side() {
    eagerly(cpu_settings(1, 2), |flow| {
        let (most, both) = (flow.data(vec![5, 5]), Arc::new(Barrier::new(2)));
        for values in [[1, 9], [7, 2]] {
            let both = Arc::clone(&both);
            let task = Task::new(most.accumulate::<op::Max>(), move |most| {
                both.wait();
                most.iter_mut().zip(values).for_each(|(most, value)| *most = value.max(*most));
            });
            flow.submit(task.blocking())?;
        }
        flow.task(most.accumulate::<op::Mul>(), |product| product[0] *= 2)?;
        assert_eq!(flow.wait(&most)?, [14, 9]);
        Ok(())
    });
}

#[test]
fn kernels_on_any_device_update_in_either_way() {
    everywhere(|flow| {
        let (bins, total) = (flow.data(vec![1; 3]), flow.value(1));
        for round in 1..=2 {
            for place in (0..6).map(|n| flow.device(n % flow.devices())) {
                let place = place?;
                flow.parallel_for(
                    30,
                    tally(bins.accumulate::<op::Add>(), total.commute()).on(place),
                )?;
                flow.parallel_for(
                    30,
                    tally(bins.accumulate::<op::Add>(), total.accumulate::<op::Add>()).on(place),
                )?;
            }
            flow.parallel_for(3, tally(bins.commute(), total.rw()))?;
            assert_eq!(
                (flow.wait(&bins)?, flow.wait(&total)?),
                (vec![1 + 121 * round; 3], 1 + 5223 * u64::from(round))
            );
        }
        Ok(())
    });
}

#[test]
fn updates_need_contents_and_pass_on_failures() {
    on(settings(1, 2), |flow| {
        let (blank, sum) = (flow.scalar::<u32>().named("blank"), flow.value(0));
        expect_error(flow.task(blank.commute(), |_| ()), ErrorKind::Unwritten, &["`blank`"]);
        expect_error(
            flow.task(blank.accumulate::<op::Add>(), |_| ()),
            ErrorKind::Unwritten,
            &["`blank`"],
        );
        expect_error(
            flow.task((&sum, sum.accumulate::<op::Add>()), |_| ()),
            ErrorKind::Overlap,
            &[],
        );
        flow.task(sum.accumulate::<op::Add>(), |_| panic!("lost"))?;
        expect_error(flow.wait(&sum), ErrorKind::Panic, &["lost"]);
        flow.task(sum.write(), |sum| *sum = 1)?;
        (0..3)
            .try_for_each(|_| flow.task(sum.accumulate::<op::Add>(), |sum| *sum += 1).map(drop))?;
        assert_eq!(flow.wait(&sum)?, 4);
        Ok(())
    });
}

#[test]
fn a_plan_that_accumulates_can_be_rebound() {
    everywhere(|flow| {
        let (old, new) = (flow.value(1), flow.value(10));
        let add = |n| flow.task(old.accumulate::<op::Add>(), move |sum| *sum += n).map(drop);
        let plan = flow.record(|| (1..=3).try_for_each(add))?.with(&old, &new)?;
        flow.run(&plan.repeat(2)?)?;
        assert_eq!((flow.wait(&old)?, flow.wait(&new)?), (1, 22));
        Ok(())
    });
}
