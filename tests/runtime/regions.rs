//! Tiles, slices, strided views and layouts.

use std::sync::mpsc;

use stf_core::prelude::*;
use stf_core::{ColumnMajor, ErrorKind, Layout};
use stf_kernels::{axpy, fill};

use crate::common::{TIMEOUT, cpu_settings, eagerly, everywhere, expect_error, on, settings};

fn counting(flow: &Flow, len: i32) -> Data<i32> {
    flow.data((0..len).collect()).named("x")
}

#[test]
fn tiles_are_written_apart_and_read_whole() {
    everywhere(|flow| {
        let a = flow.unwritten([3, 5]);
        let tiles = a.tiles([2, 2])?;
        assert_eq!((tiles.counts(), tiles[[1, 2]].shape()), ([2, 3], Shape::new([1, 1])));
        assert!(tiles.get([2, 0]).is_none() && tiles.get([0, 3]).is_none());
        for (number, (_, tile)) in tiles.iter().enumerate() {
            let place = flow.device(number % flow.devices())?;
            flow.parallel_for(tile.shape(), fill(number as i32, tile.write()).on(place))?;
        }
        assert_eq!(flow.wait(&a)?, [0, 0, 1, 1, 2, 0, 0, 1, 1, 2, 3, 3, 4, 4, 5]);
        flow.parallel_for(a.shape(), fill(7, a.write()))?;
        assert_eq!(flow.take(tiles[[1, 1]].clone())?, [7, 7]);
        assert_eq!(flow.take(a)?, [7; 15]);
        expect_error(flow.wait(&tiles[[1, 1]]), ErrorKind::Unavailable, &["moved out"]);
        Ok(())
    });
}

#[test]
fn a_tile_does_not_wait_for_another() {
    eagerly(settings(1, 2), |flow| {
        let (x, (open, gate)) = (counting(flow, 4), mpsc::channel());
        let halves = x.tiles([2])?;
        flow.submit(
            Task::new(halves[0].rw(), move |x| x[0] = gate.recv_timeout(TIMEOUT).unwrap())
                .blocking(),
        )?;
        flow.task(halves[1].rw(), |x| x[0] = 20)?.wait()?;
        open.send(10).unwrap();
        assert_eq!(flow.wait(&x)?, [10, 1, 20, 3]);
        Ok(())
    });
}

#[test]
fn the_graph_shows_only_the_copies_that_are_needed() {
    eagerly(cpu_settings(1, 2).record_graph(true), |flow| {
        let x = counting(flow, 6);
        for _ in 0..2 {
            flow.submit(Task::new(x.slice(0..3)?.rw(), |_| ()).named("left"))?;
            flow.submit(Task::new(x.slice(3..6)?.overwrite(), |_| ()).named("right"))?;
        }
        flow.submit(Task::new(&x, |_| ()).named("whole"))?;
        flow.submit(Task::new((&x, &x.slice(0..3)?, &x.step_by([2])?), |_| ()).named("all"))?;
        insta::assert_snapshot!(flow.graph()?);
        Ok(())
    });
}

#[test]
fn one_task_takes_every_column_of_a_wide_array() {
    eagerly(cpu_settings(1, 2), |flow| {
        let x = flow.unwritten::<u8, 2>([2, 50_000]).named("x");
        let (columns, corner) = (x.tiles([2, 1])?, x.slice([1..2, 49_998..50_000])?);
        let all = || Vec::from_iter(columns.iter().map(|(_, column)| column.write()));
        let refused = flow.task((all(), &corner), |_| ());
        expect_error(refused, ErrorKind::Overlap, &["`x[1..2][49998..50000]`"]);
        assert_eq!(flow.task(all(), |columns| columns.len())?.wait()?, 50_000);
        Ok(())
    });
}

#[test]
fn strided_views_that_interleave_do_not_overlap() {
    everywhere(|flow| {
        let x = counting(flow, 7);
        let (even, odd) = (x.step_by([2])?, x.slice(1..7)?.step_by([2])?);
        flow.parallel_for(3, axpy(10, &odd, even.rw()))?;
        assert_eq!(flow.wait(&x)?, [10, 1, 32, 3, 54, 5, 6]);
        let refused = flow.task((&x.step_by([3])?, odd.rw()), |_| ());
        expect_error(refused, ErrorKind::Overlap, &["`x[0..7-by-3]`", "`x[1..6-by-2]`"]);
        expect_error(flow.task((&x, odd.rw()), |_| ()), ErrorKind::Overlap, &["`x` and"]);
        Ok(())
    });
}

#[test]
fn an_index_means_the_same_in_either_layout() {
    #[kernel]
    fn add_row(i: Point<2>, a: ViewMut<i32, 2>) {
        a[i] += 100 * i.coords()[0] as i32;
    }
    everywhere(|flow| {
        let a = flow.array(ColumnMajor([2, 3]), vec![1, 4, 2, 5, 3, 6])?;
        flow.parallel_for(a.shape(), add_row(a.rw()))?;
        let seen = flow.task(&a, |a| (a.layout(), a[[1, 0]], a.as_slice().to_vec()))?.wait()?;
        assert_eq!(seen, (Layout::ColumnMajor, 104, vec![1, 104, 2, 105, 3, 106]));
        assert_eq!(flow.wait(&a.in_layout(Layout::RowMajor)?)?, [1, 2, 3, 104, 105, 106]);
        assert_eq!(flow.wait(&a.slice([0..2, 1..3])?.transposed()?)?, [2, 3, 105, 106]);

        let (plan, b) = (
            flow.record(|| flow.parallel_for(a.shape(), add_row(a.rw())))?,
            flow.array(ColumnMajor([2, 3]), vec![0; 6])?,
        );
        flow.run(&plan.with(&a, &b)?)?;
        assert_eq!(flow.wait(&b)?, [0, 100, 0, 100, 0, 100]);
        expect_error(plan.with(&a, &flow.unwritten([2, 3])), ErrorKind::Shape, &["is row-major"]);
        Ok(())
    });
}

#[test]
fn a_failure_poisons_its_tile_and_the_whole_but_no_other_tile() {
    on(settings(1, 2), |flow| {
        let x = counting(flow, 4);
        let halves = x.tiles([2])?;
        flow.task(halves[0].rw(), |_| panic!("torn"))?;
        flow.task(halves[1].rw(), |x| x[0] = 9)?;
        expect_error(flow.wait(&x), ErrorKind::Panic, &["torn"]);
        assert_eq!(flow.wait(&halves[1])?, [9, 3]);
        halves.iter().try_for_each(|(_, half)| flow.task(half.write(), |x| x.fill(5)).map(drop))?;
        assert_eq!(flow.wait(&x)?, [5; 4]);
        Ok(())
    });
}

#[test]
fn regions_of_borrowed_memory_are_written_back_and_then_refused() {
    on(settings(1, 2), |flow| {
        let (mut values, constants) = ([1, 2, 3, 4], [10, 20]);
        let kept = flow.scope(|scope| {
            let (x, y) =
                (scope.borrow_mut(&mut values).slice(2..4)?, scope.borrow(&constants).slice(1..2)?);
            flow.parallel_for(1, axpy(1, &y, x.rw()))?;
            expect_error(flow.task(y.rw(), |_| ()), ErrorKind::Unavailable, &["read-only"]);
            Ok(x)
        })?;
        assert_eq!(values, [1, 2, 23, 4]);
        expect_error(flow.wait(&kept), ErrorKind::Unavailable, &["scope that has ended"]);
        Ok(())
    });
}

#[test]
fn a_plan_can_be_rebound_to_another_tile_but_not_into_an_overlap() {
    on(settings(1, 2), |flow| {
        let x = counting(flow, 6);
        let thirds = x.tiles([2])?;
        let add = flow.record(|| flow.parallel_for(2, axpy(10, &thirds[0], thirds[1].rw())))?;
        flow.run(&add)?;
        flow.run(&add.with(&thirds[1], &thirds[2])?)?;
        assert_eq!(flow.wait(&x)?, [0, 1, 2, 13, 4, 15]);
        let overlapping = add.with(&thirds[1], &x.slice(1..3)?)?;
        expect_error(flow.run(&overlapping), ErrorKind::Overlap, &["`x[1..3]`"]);

        let mixed = flow.record(|| flow.run(&add).and_then(|_| flow.task(&x, |_| ())))?;
        expect_error(
            mixed.with(&thirds[1], &counting(flow, 2)),
            ErrorKind::Overlap,
            &["cannot rebind `x[2..4]`"],
        );
        Ok(())
    });
}

#[test]
fn threads_that_use_tiles_and_the_whole_at_once_lose_no_update() {
    eagerly(settings(1, 2), |flow| {
        let x = flow.data(vec![0; 4]);
        std::thread::scope(|threads| {
            for bounds in [0..2, 2..4, 1..3, 0..4] {
                let add = |x: &mut [i32]| x.iter_mut().for_each(|it| *it += 1);
                let x = &x;
                threads.spawn(move || {
                    (0..500).for_each(|_| {
                        drop(flow.task(x.slice(bounds.clone()).unwrap().rw(), add).unwrap())
                    })
                });
            }
        });
        assert_eq!(flow.wait(&x)?, [1000, 1500, 1500, 1000]);
        Ok(())
    });
}

#[test]
fn bad_regions_are_refused() {
    on(settings(1, 2), |flow| {
        let (x, blank) = (counting(flow, 4), flow.unwritten::<u8, 2>([1 << 20; 2]).named("blank"));
        expect_error(x.slice(2..5), ErrorKind::Shape, &["2..5", "`x`", "[4]"]);
        expect_error(x.slice(-1..2), ErrorKind::Shape, &["-1..2"]);
        expect_error(x.step_by([0]), ErrorKind::Shape, &["a step is 0"]);
        expect_error(x.tiles([0]), ErrorKind::Shape, &["cannot be empty"]);
        expect_error(blank.tiles([1, 1]), ErrorKind::Resources, &["more than 4194304"]);
        expect_error(
            flow.unwritten::<u64, 2>([1 << 40; 2]).transposed(),
            ErrorKind::Resources,
            &["overflows"],
        );
        expect_error(
            flow.wait(&blank.slice([1, 2])?),
            ErrorKind::Unwritten,
            &["`blank[0..1][0..2]`"],
        );
        let other = settings(1, 1).build()?;
        expect_error(
            other.task(x.slice(1)?.rw(), |_| ()),
            ErrorKind::Unavailable,
            &["another flow"],
        );

        assert_eq!(flow.wait(&x.step_by([usize::MAX])?)?, [0]);
        assert_eq!(x.tiles([usize::MAX])?.counts(), [1]);
        flow.task(x.slice(4..4)?.rw(), |x| assert!(x.is_empty()))?;
        assert_eq!(flow.wait(&x)?, [0, 1, 2, 3]);
        Ok(())
    });
}

#[test]
fn a_tile_that_is_all_of_the_array_leaves_it_its_name_and_elements() {
    everywhere(|flow| {
        let x = counting(flow, 3);
        let only = x.tiles([4])?[0].clone().named("tile");
        assert_eq!(flow.take(only)?, [0, 1, 2]);
        assert_eq!((x.name(), flow.take(x)?), ("x".to_owned(), vec![0, 1, 2]));
        Ok(())
    });
}

#[test]
fn a_column_major_array_is_rebound_for_host_tasks_and_kernels_alike() {
    everywhere(|flow| {
        let a = flow.array(ColumnMajor([2, 2]), vec![1; 4])?;
        let b = flow.array(ColumnMajor([2, 2]), vec![10, 20, 30, 40])?;
        let (copy, corner) = (flow.array([2, 2], vec![0; 4])?, flow.value(0));
        let plan = flow.record(|| {
            flow.task((&a, corner.write()), |(a, corner)| *corner = a[[0, 1]])?;
            flow.parallel_for([2, 2], axpy(1, &a, copy.rw()))
        })?;
        flow.run(&plan.with(&a, &b)?)?;
        assert_eq!((flow.wait(&corner)?, flow.wait(&copy)?), (30, vec![10, 30, 20, 40]));
        Ok(())
    });
}

#[test]
fn a_plan_cannot_change_what_was_filled_while_recording_by_any_route() {
    everywhere(|flow| {
        let one = flow.array([2, 2], vec![1; 4])?;
        let plans = [
            flow.record(|| flow.task(counting(flow, 4).slice(0..2)?.rw(), |x| x[0] += 1)),
            flow.record(|| flow.task(counting(flow, 4).accumulate::<op::Add>(), |x| x[0] += 1)),
            flow.record(|| flow.task(flow.object(0).rw(), |x| *x += 1)),
            flow.record(|| {
                let a = flow.array(ColumnMajor([2, 2]), vec![0; 4])?;
                flow.parallel_for([2, 2], axpy(1, &one, a.rw()))
            }),
        ];
        for plan in plans {
            expect_error(plan, ErrorKind::Usage, &["was given its contents while recording"]);
        }
        Ok(())
    });
}

#[test]
fn a_plan_that_writes_all_tiles_needs_nothing_of_the_whole() {
    everywhere(|flow| {
        let (x, middle) = (flow.unwritten([4]), flow.data(vec![0; 2]));
        flow.run(&flow.record(|| {
            for (number, (_, tile)) in x.tiles([2])?.iter().enumerate() {
                flow.parallel_for(2, fill(number as i32 + 1, tile.write()))?;
            }
            flow.parallel_for(2, axpy(1, &x.slice(1..3)?, middle.rw()))
        })?)?;
        assert_eq!((flow.wait(&middle)?, flow.wait(&x)?), (vec![1, 2], vec![1, 1, 2, 2]));
        Ok(())
    });
}

#[test]
fn a_frozen_region_refuses_writes_to_what_overlaps_it() {
    everywhere(|flow| {
        let x = counting(flow, 4);
        let head = x.slice(0..2)?;
        let frozen = flow.freeze(&head)?;
        for other in [&x, &x.slice(1..3)?] {
            let refused = flow.task(other.rw(), |_| ());
            expect_error(refused, ErrorKind::Unavailable, &["`x[0..2]` is frozen"]);
        }
        flow.task(x.slice(2..4)?.rw(), |tail| tail.reverse())?;
        assert_eq!((flow.wait(&head)?, flow.wait(&x)?), (frozen.to_vec(), vec![0, 1, 3, 2]));

        let mut values = [0; 4];
        let lent = flow.scope(|scope| flow.freeze(&scope.borrow_mut(&mut values).slice(0..2)?));
        expect_error(lent, ErrorKind::Usage, &["it is borrowed"]);
        Ok(())
    });
}

#[test]
fn many_tiles_along_a_later_axis_are_not_compared_with_each_other() {
    eagerly(settings(1, 2), |flow| {
        let a = flow.array([2, 1 << 16], vec![0_u8; 1 << 17])?;
        for (_, column) in a.tiles([2, 1])?.iter() {
            flow.task(column.write(), |mut column| column.as_mut_slice().fill(1))?;
        }
        assert_eq!(flow.wait(&a)?, [1; 1 << 17]);
        Ok(())
    });
}

#[test]
fn a_kernel_that_writes_all_of_a_column_major_array_ends_its_poison() {
    everywhere(|flow| {
        let a = flow.array(ColumnMajor([2, 2]), vec![0; 4])?;
        let failed = flow.task(a.rw(), |_| -> u8 { panic!("boom") })?;
        expect_error(failed.wait(), ErrorKind::Panic, &["boom"]);
        flow.parallel_for([2, 2], fill(1, a.write()))?;
        assert_eq!(flow.wait(&a.slice([0..1, 0..2])?)?, [1; 2]);
        assert_eq!(flow.wait(&a)?, [1; 4]);
        Ok(())
    });
}
