//! Recording, rebinding, nesting and looping.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;

use stf_core::prelude::*;
use stf_core::{ErrorKind, Plan, Result};
use stf_kernels::{Algorithms, axpy, dot, fill};

use crate::common::{TIMEOUT, eagerly, everywhere, expect_error, numbered_edges, settings};

#[kernel]
fn count_down(only: Point<0>, left: ViewMut<u32, 0>) {
    assert!(left[only] != 13, "unlucky");
    left[only] -= 1;
}

/// y += a * x, twice.
fn add_twice(flow: &Flow, a: &Data<i64, 0>, x: &Data<i64>, y: &Data<i64>) -> Result<Plan> {
    flow.record(|| {
        flow.parallel_for(y.shape(), axpy(a, x, y.rw()))?;
        flow.parallel_for(y.shape(), axpy(a, x, y.rw()))
    })
}

#[test]
fn a_plan_runs_when_it_is_run_and_mixes_with_eager_tasks() {
    everywhere(|flow| {
        let (a, x, y) = (flow.value(1), flow.data(vec![1, 2]), flow.data(vec![0, 0]));
        let plan = add_twice(flow, &a, &x, &y)?;
        assert_eq!(flow.wait(&y)?, [0, 0]);
        flow.run(&plan)?;
        flow.task((a.write(), y.rw()), |(a, y)| (*a, y[0]) = (10, -y[0]))?;
        flow.run(&plan)?;
        drop((plan, x));
        assert_eq!(flow.wait(&y)?, [18, 44]);
        Ok(())
    });
}

#[test]
fn scalars_and_data_are_rebound() {
    everywhere(|flow| {
        let (a, x, y) = (flow.value(1), flow.data(vec![1, 2]), flow.data(vec![0, 0]));
        let forth = add_twice(flow, &a, &x, &y)?;
        let back = forth.with(&x, &y)?.with(&y, &x)?;
        for plan in [&forth, &back, &forth.with_value(&a, -1)?, &back.with_value(&a, 0)?, &forth] {
            flow.run(plan)?;
        }
        assert_eq!((flow.wait(&x)?, flow.wait(&y)?, flow.wait(&a)?), (vec![5, 10], vec![2, 4], 1));

        flow.run(&forth.repeat(0)?.with_value(&a, 9)?)?;
        let thrice = forth.repeat(3)?;
        for start in 0..3 {
            let other = flow.data(vec![start; 2]);
            flow.run(&thrice.with(&y, &other)?)?;
            assert_eq!(flow.take(other)?, [start + 30, start + 60]);
        }
        Ok(())
    });
}

#[test]
fn what_cannot_be_rebound_is_refused() {
    everywhere(|flow| {
        let (a, x) = (flow.value(1), flow.data(vec![1, 2]).named("x"));
        let (y, long) = (flow.data(vec![0, 0]), flow.data(vec![0; 3]).named("long"));
        let (plan, other) = (add_twice(flow, &a, &x, &y)?, settings(1, 1).build()?);
        expect_error(plan.with(&x, &long), ErrorKind::Shape, &["`long`", "[3]", "`x` had [2]"]);
        expect_error(plan.with(&long, &long), ErrorKind::Usage, &["not recorded with `long`"]);
        expect_error(
            plan.with(&x, &other.data(vec![0; 2])),
            ErrorKind::Unavailable,
            &["another flow"],
        );
        expect_error(other.run(&plan), ErrorKind::Usage, &["another flow"]);
        expect_error(flow.run(&plan.with(&x, &flow.unwritten([2]))?), ErrorKind::Unwritten, &[]);
        let aliased = plan.with(&y, &x)?;
        expect_error(flow.run(&aliased), ErrorKind::Overlap, &["`x`"]);
        expect_error(aliased.repeat(2), ErrorKind::Overlap, &["`x`"]);
        expect_error(flow.record(|| flow.run(&aliased)), ErrorKind::Overlap, &["`x`"]);

        let writer = flow.record(|| flow.task(a.rw(), |a| *a += 1))?;
        expect_error(writer.with_value(&a, 3), ErrorKind::Usage, &["the plan writes"]);
        expect_error(plan.repeat_while(&a), ErrorKind::Usage, &["could not end"]);
        assert_eq!(flow.take(x)?, [1, 2]);
        expect_error(flow.run(&plan), ErrorKind::Unavailable, &["`x` was moved out"]);
        Ok(())
    });
}

#[test]
fn a_plan_cannot_outlive_the_memory_that_it_has_borrowed() {
    everywhere(|flow| {
        let mut values = [1, 2];
        let plan = flow.scope(|scope| {
            let values = scope.borrow_mut(&mut values);
            let plan = flow.record(|| flow.task(values.rw(), |values| values[0] *= 3))?;
            flow.run(&plan.repeat(2)?).map(|_| plan)
        })?;
        expect_error(flow.run(&plan), ErrorKind::Unavailable, &["scope that has ended"]);
        assert_eq!(values, [9, 2]);
        Ok(())
    });
}

#[test]
fn waiting_while_recording_is_an_error_that_says_so() {
    everywhere(|flow| {
        let x = flow.value(1);
        let plan = flow.record(|| {
            let handle = flow.task(x.rw(), |x| *x *= 2)?;
            let waits = [
                handle.wait(),
                flow.wait(&x).map(drop),
                flow.take(x.clone()).map(drop),
                flow.wait_all(),
                flow.scope(|_| Ok(())),
            ];
            for wait in waits {
                expect_error(wait, ErrorKind::Usage, &["while recording a plan"]);
            }
            Ok(())
        })?;
        let abandoned = flow.record(|| flow.task(x.rw(), |x| *x = 0)?.wait());
        expect_error(abandoned, ErrorKind::Usage, &["while recording a plan"]);
        flow.run(&plan)?.wait()?;
        assert_eq!(flow.wait(&x)?, 2);
        Ok(())
    });
}

#[test]
fn contents_that_only_a_first_run_would_see_are_refused() {
    everywhere(|flow| {
        let counting = flow.record(|| flow.task(flow.value(0).named("count").rw(), |n| *n += 1));
        expect_error(
            counting,
            ErrorKind::Usage,
            &["`count` was given its contents while recording"],
        );
        Ok(())
    });
}

#[test]
fn other_threads_go_on_while_one_records() {
    everywhere(|flow| {
        let x = flow.value(1);
        let plan = flow.record(|| {
            flow.task(x.rw(), |x| *x *= 10)?;
            let other = || flow.task(x.rw(), |x| *x += 1).and_then(|_| flow.wait(&x));
            assert_eq!(thread::scope(|scope| scope.spawn(other).join()).unwrap()?, 2);
            Ok(())
        })?;
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| flow.run(&plan).unwrap()))));
        assert_eq!(flow.wait(&x)?, 20_000);
        Ok(())
    });
}

#[test]
fn loops_nest_and_may_make_no_turn() {
    everywhere(|flow| {
        let (a, x, y) = (flow.value(1), flow.data(vec![1]), flow.data(vec![0]));
        let (left, last) = (flow.value(5), flow.data(vec![-1]));
        let add = add_twice(flow, &a, &x, &y)?;
        let turn = flow.record(|| {
            flow.run(&add.repeat(100)?)?;
            flow.run(&add.repeat(0)?)?;
            flow.parallel_for(1, fill(7, last.write()))?;
            flow.parallel_for((), count_down(left.rw()))
        })?;
        let all = turn.repeat_while(&left)?;
        flow.run(&all)?;
        assert_eq!((flow.wait(&y)?, flow.wait(&last)?), (vec![1000], vec![7]));
        flow.task(last.write(), |last| last[0] = -2)?;
        flow.run(&all.repeat(2)?)?;
        assert_eq!((flow.wait(&y)?, flow.wait(&last)?), (vec![1000], vec![-2]));
        flow.run(&flow.record(|| Ok(()))?.repeat(u64::MAX)?)?.wait()
    });
}

#[test]
fn loops_nest_only_so_deep_and_plans_grow_only_so_large() {
    eagerly(settings(1, 2), |flow| {
        let left = flow.value(5);
        let once = flow.record(|| flow.parallel_for((), count_down(left.rw())))?;
        let deep = (0..16).try_fold(once.clone(), |plan, _| plan.repeat(1))?;
        expect_error(deep.repeat(1), ErrorKind::Resources, &["at most 16 deep"]);
        flow.run(&deep)?;
        assert_eq!(flow.wait(&left)?, 4);

        let empty = flow.record(|| Ok(()))?;
        let double = |plan, _| flow.record(|| flow.run(&plan).and_then(|_| flow.run(&plan)));
        expect_error((0..64).try_fold(empty, double), ErrorKind::Resources, &["at most 4194304"]);
        Ok(())
    });
}

#[test]
fn a_failure_ends_its_loop_and_spares_the_rest() {
    everywhere(|flow| {
        let (left, spared, inside) = (flow.value(20), flow.data(vec![1]), flow.unwritten([1]));
        let turn = flow.record(|| {
            flow.parallel_for(1, fill(1, inside.write()))?;
            flow.parallel_for((), count_down(left.rw()))
        })?;
        for looping in [turn.repeat_while(&left)?, turn.repeat(u64::MAX)?] {
            let plan = flow.record(|| {
                flow.run(&looping)?;
                flow.parallel_for(1, fill(2, spared.write()))
            })?;
            let phrases = ["task `count_down`", "plans.rs", "unlucky"];
            expect_error(flow.run(&plan)?.wait(), ErrorKind::Assertion, &phrases);
            expect_error(flow.wait(&inside), ErrorKind::Assertion, &phrases);
            expect_error(flow.run(&plan)?.wait(), ErrorKind::Poisoned, &phrases);
            assert_eq!(flow.wait(&spared)?, [2]);
            flow.task(left.write(), |left| *left = 20)?;
        }
        flow.run(&turn.repeat(3)?)?.wait()?;
        assert_eq!((flow.wait(&left)?, flow.wait(&inside)?), (17, vec![1]));
        Ok(())
    });
}

#[test]
fn host_tasks_keep_their_state_from_run_to_run_but_one_is_used_up() {
    everywhere(|flow| {
        let (x, mut runs, values) = (flow.value(0), 0, vec![1, 2, 3]);
        let counting =
            flow.record(|| flow.task(x.write(), move |x| (runs, *x) = (runs + 1, runs)))?;
        flow.run(&counting.repeat(5)?)?;
        assert_eq!(flow.wait(&x)?, 4);
        let sum = Task::once(x.write(), move |x| *x = values.into_iter().sum());
        let summing = flow.record(|| flow.submit(sum))?;
        flow.run(&summing)?.wait()?;
        expect_error(
            flow.run(&summing)?.wait(),
            ErrorKind::Usage,
            &["`Task::once` cannot run again"],
        );
        Ok(())
    });
}

#[test]
fn the_tasks_of_a_plan_run_side_by_side() {
    eagerly(settings(1, 2), |flow| {
        let (met, (sender, receiver)) = (Arc::new(AtomicUsize::new(0)), mpsc::channel());
        let counted = Arc::clone(&met);
        let plan = flow.record(|| {
            flow.task((), move |()| {
                counted.fetch_add(receiver.recv_timeout(TIMEOUT).unwrap(), SeqCst)
            })?;
            flow.task((), move |()| sender.send(1))
        })?;
        flow.run(&plan.repeat(50)?)?.wait()?;
        assert_eq!(met.load(SeqCst), 50);
        Ok(())
    });
}

#[test]
fn the_library_s_algorithms_give_fresh_results_on_each_run() {
    everywhere(|flow| {
        let algorithms = Algorithms::new(flow);
        let [keys, sums] = [(); 2].map(|()| flow.unwritten::<u8, 1>([300]));
        let (counts, squares) = (flow.unwritten([2]), flow.scalar());
        let plan = flow.record(|| {
            algorithms.sort(&keys)?;
            algorithms.inclusive_scan::<op::Add, _>(&keys, &sums)?;
            algorithms.histogram(&keys, &counts)?;
            flow.parallel_for(2, dot(&counts, &counts, squares.write()).on(flow.all_devices()))
        })?;
        for ones in [200, 3] {
            flow.task(keys.write(), move |keys| {
                keys.iter_mut().zip(0..).for_each(|(key, at)| *key = (at < ones).into())
            })?;
            flow.run(&plan)?;
            assert_eq!(flow.wait(&sums)?[298], ones as u8 - 1);
            assert_eq!(flow.wait(&squares)?, ones * ones + (300 - ones) * (300 - ones));
        }
        Ok(())
    });
}

#[test]
fn a_plan_s_graph_has_no_edge_that_others_imply() {
    let flow = Flow::builder().devices("cpu").build().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for (data, tasks) in [(3, 40), (30, 300), (400, 1500)] {
        let cells: Vec<_> = (0..data).map(|_| flow.token()).collect();
        let mut pick = |_| fastrand::Rng::choose_multiple(&mut random, 0..data, 3);
        let mut program: Vec<_> = (0..tasks).map(&mut pick).collect();
        program.iter_mut().for_each(|picked| random.shuffle(picked));
        let submit = |at: &Vec<usize>| {
            flow.task((cells[at[0]].rw(), [&cells[at[1]], &cells[at[2]]]), |_| ())
        };
        let plan = flow.record(|| program.iter().try_for_each(|at| submit(at).map(drop))).unwrap();

        let (mut expected, mut ancestors) = (Vec::new(), Vec::<Vec<bool>>::new());
        for (later, own) in program.iter().enumerate() {
            let mut reached = vec![false; tasks];
            for (earlier, other) in program[..later].iter().enumerate().rev() {
                if !reached[earlier] && (own.contains(&other[0]) || other.contains(&own[0])) {
                    expected.push((earlier + 1, later + 1));
                    reached
                        .iter_mut()
                        .zip(&ancestors[earlier])
                        .for_each(|(own, other)| *own |= other);
                }
            }
            reached[later] = true;
            ancestors.push(reached);
        }
        expected.sort_unstable();
        assert_eq!(numbered_edges(&plan.graph()), expected);
    }
}
