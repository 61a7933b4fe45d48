//! Halos that are inferred from footprints, and the inside of a GPU's part running while they travel.

use stf_core::prelude::*;
use stf_core::{ErrorKind, Handle, Kernel, Machine, Partitioner, Result, Schedule, Work};
use stf_kernels::fill;

use crate::common::{expect_error, on, settings};
use crate::{alone, counting};

type Plate = Data<u64, 2>;

/// The analysis cannot count its turns, so it takes small parts of it to be worth launching in slabs.
#[kernel]
fn add_along(i: Point<2>, reach: i64, step: [i64; 2], x: View<u64, 2>, y: ViewMut<u64, 2>) {
    let mut sum = 0;
    for turn in -reach..=reach {
        sum += x[i.offset([turn * step[0], turn * step[1]])];
    }
    y[i] = sum;
}

const DOWN: [i64; 2] = [1, 0];
const ACROSS: [i64; 2] = [0, 1];

fn plates(flow: &Flow, side: usize, rule: Partitioner) -> Result<[Plate; 2]> {
    let plates = [(); 2].map(|()| flow.unwritten([side; 2]));
    for plate in &plates {
        let work = fill(1, plate.write()).on(flow.all_devices()).partitioned(rule);
        flow.parallel_for(plate.shape(), work)?;
    }
    Ok(plates)
}

/// The schedule of `step` on four GPUs, whose last run is the section `steady`.
fn schedule(
    side: usize,
    rule: Partitioner,
    step: impl Fn(&Flow, &Plate, &Plate) -> Result<Handle>,
) -> Schedule {
    let program = |flow: &Flow| {
        let [x, y] = plates(flow, side, rule)?;
        [(&x, &y), (&y, &x)].into_iter().try_for_each(|(x, y)| step(flow, x, y).map(drop))?;
        flow.section("steady", || step(flow, &x, &y))
    };
    Machine::h100s(4).dry_run(program).unwrap()
}

/// How many rows, or columns, go through the links for a steady step on plates of 400 x 400.
fn rows_moved<K: Kernel<Thread = Point<2>>>(
    rule: Partitioner,
    work: impl Fn(&Flow, &Plate, &Plate) -> Work<K>,
) -> usize {
    let schedule = schedule(400, rule, |flow, x, y| {
        flow.parallel_for(y.shape(), work(flow, x, y).on(flow.all_devices()).partitioned(rule))
    });
    let steady = schedule.transfers().iter().filter(|it| it.task().starts_with("steady"));
    steady.filter(|it| it.from() != it.to()).map(|it| it.bytes()).sum::<usize>() / (400 * 8)
}

#[test]
fn a_gpu_gets_only_the_halo_that_it_reads() {
    let (rows, columns) = (Partitioner::blocked(), Partitioner::blocked().along(1));
    for reach in 0..7 {
        let halos = |count: usize| count * reach as usize;
        assert_eq!(rows_moved(rows, |_, x, y| add_along(reach, DOWN, x, y.rw())), halos(6));
        for ends in [Boundary::None, Boundary::Clamped, Boundary::Mirrored] {
            let found = rows_moved(rows, |_, x, y| {
                add_along(reach, [1, 1], x.boundary([ends, Boundary::Periodic]).constant(0), y.rw())
            });
            assert_eq!(found, halos(6), "{ends:?}");
        }
        for (rule, step, count) in [
            (rows, ACROSS, 0),
            (rows, DOWN, 8),
            (columns, DOWN, 0),
            (columns, ACROSS, 8),
            (Partitioner::tiled(50), DOWN, 16),
        ] {
            let found = rows_moved(rule, |_, x, y| add_along(reach, step, x.periodic(), y.rw()));
            assert_eq!(found, halos(count), "{rule} {step:?}");
        }
    }
    assert_eq!(rows_moved(rows, |_, x, y| add_along(1, DOWN, x.halo(3), y.rw())), 18);
    let unbounded = rows_moved(rows, |flow, x, y| add_along(&flow.value(1), DOWN, x, y.rw()));
    assert_eq!(unbounded, 3 * 400);
}

#[test]
fn an_inferred_halo_gives_the_schedule_of_a_declared_one() {
    let rule = Partitioner::blocked();
    let [inferred, declared] = [false, true].map(|is_declared| {
        let schedule = schedule(4000, rule, |flow, x, y| {
            let work = match is_declared {
                true => add_along(2, DOWN, x.halo(2), y.rw()),
                false => add_along(2, DOWN, x, y.rw()),
            };
            flow.parallel_for(y.shape().inner(2), work.on(flow.all_devices()))
        });
        schedule.to_string()
    });
    assert_ne!(inferred, declared);
    assert_eq!(inferred, declared.replace(" with halo 2", ""));
}

#[test]
fn kernels_whose_parts_differ_by_a_row_fetch_a_constant_array_once() {
    #[kernel]
    fn add_all(i: Point<2>, x: View<u64, 2>, total: Reduce<op::Add, u64>) {
        total.combine(x[i]);
    }
    let program = |flow: &Flow| {
        let (x, total) = (flow.array([400; 2], vec![1; 160_000])?, flow.value(0));
        let both = || {
            [x.shape(), Shape::new([3..400, 0..400])].into_iter().try_for_each(|shape| {
                flow.parallel_for(shape, add_all(&x, total.rw()).on(flow.all_devices())).map(drop)
            })
        };
        both().and_then(|()| flow.section("steady", both)).map(|()| total)
    };
    let schedule = Machine::h100s(4).dry_run(program).unwrap();
    assert!(schedule.transfers().iter().all(|it| !it.task().starts_with("steady")), "{schedule}");
    alone(move || {
        let flow = settings(3, 2).build()?;
        flow.wait(&program(&flow)?).map(|total| assert_eq!(total, 2 * (400 + 397) * 400))
    });
}

/// The launches of each GPU in the steady step, and its waits for any stream of copies.
fn launches_and_waits(schedule: &Schedule) -> [Vec<&'static str>; 4] {
    let text = schedule.to_string();
    let steady = text.lines().skip_while(|it| !it.starts_with("steady"));
    [0, 1, 2, 3].map(|gpu| {
        let own = steady.clone().filter(|it| it.starts_with(&format!("    cuda{gpu} stream")));
        let kind = |line: &str| match line.contains(" runs ") {
            true => Some("launch"),
            false => line.ends_with("copies").then_some("wait"),
        };
        own.filter_map(kind).collect()
    })
}

#[test]
fn only_the_edges_wait_for_halos() {
    let step = |flow: &Flow, x: &Plate, y: &Plate| {
        let work = add_along(1, DOWN, x.clamped(), y.write());
        flow.parallel_for(y.shape(), work.on(flow.all_devices()))
    };
    let replayed = |flow: &Flow, x: &Plate, y: &Plate| flow.run(&flow.record(|| step(flow, x, y))?);
    let (outer, middle) =
        (vec!["launch", "wait", "launch"], vec!["launch", "wait", "launch", "launch"]);
    let rule = Partitioner::blocked();
    for schedule in [schedule(4000, rule, step), schedule(4000, rule, replayed)] {
        assert_eq!(
            launches_and_waits(&schedule),
            [&outer, &middle, &middle, &outer].map(Vec::clone)
        );
    }
    // A small part is launched whole.
    assert_eq!(launches_and_waits(&schedule(40, rule, step)), [["wait", "launch"]; 4]);
}

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn a_part_is_launched_in_slabs_only_while_its_halo_travels() {
    alone(|| {
        let flow = settings(3, 2).build()?;
        let [x, y] = plates(&flow, 150, Partitioner::blocked())?;
        let step = |x: &Plate, y: &Plate| {
            let work = add_along(2, DOWN, x.periodic(), y.rw()).on(flow.all_devices());
            flow.parallel_for(y.shape(), work)?.wait()
        };
        step(&x, &y).and_then(|()| step(&y, &x))?;
        let names = ["cuLaunchKernel", "copied"];
        assert_eq!(counting(names, || step(&x, &y))?, [3 * 3, 6 * 2 * 150 * 8]);
        assert_eq!(counting(names, || step(&x, &y))?, [3, 0]);
        assert!(flow.wait(&y)?.iter().all(|&it| it == 125));
        Ok(())
    });
}

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn slabs_report_the_first_point_that_fails() {
    /// Each point with `7 * row + column == sum` fails, with an index that names it.
    #[kernel]
    fn stray(i: Point<2>, reach: i64, sum: i64, x: View<u64, 2>, y: ViewMut<u64, 2>) {
        let [row, column] = i.coords();
        let column = if 7 * row + column == sum { 1000 * row + column } else { column };
        for turn in -reach..=reach {
            y[i] += x[[row + turn, column]];
        }
    }
    alone(|| {
        on(settings(3, 2), |flow| {
            // The second GPU has the rows from 50 on. Its edge and its inside both have such points.
            for (sum, first) in [(499, 50_149), (506, 51_149), (842, 99_149)] {
                let [x, y] = plates(flow, 150, Partitioner::blocked())?;
                let work = stray(1, sum, &x, y.rw()).on(flow.all_devices());
                let failed = flow.parallel_for([1..149, 0..150], work)?.wait();
                expect_error(
                    failed,
                    ErrorKind::Index,
                    &[&format!("index {first} is out of bounds")],
                );
            }
            Ok(())
        });
        Ok(())
    });
}
