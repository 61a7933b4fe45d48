//! Halos that are inferred from footprints, and the inside of a band running while they travel.

use std::sync::{Arc, Condvar, Mutex};

use serde_json::Value;
use stf_core::prelude::*;
use stf_core::{Cluster, ErrorKind, Handle, Machine, Result};
use stf_kernels::fill;

use crate::common::{TIMEOUT, cpu_settings, expect_error, settings};
use crate::{alone_and_on_clusters, cluster, is_under_mpirun, on_clusters, run};

/// The analysis cannot count its turns, so it takes small bands of it to be worth running in slabs.
#[kernel]
fn sum_rows(i: Point<2>, reach: i64, x: View<u64, 2>, y: ViewMut<u64, 2>) {
    let mut sum = 0;
    for row in -reach..=reach {
        sum += x[i.offset([row, 0])];
    }
    y[i] = sum;
}

#[kernel]
fn sum_all(i: Point<2>, x: View<u64, 2>, total: Reduce<op::Add, u64>) {
    total.combine(x[i]);
}

#[kernel]
fn fill_from(i: Point<2>, source: View<u64>, x: ViewMut<u64, 2>) {
    x[i] = source[0];
}

/// A band of it is large enough to run in slabs, on a GPU too.
const LARGE: [usize; 2] = [160, 128];

fn spread<const N: usize>(flow: &Flow, extents: [usize; 2]) -> Result<[Data<u64, 2>; N]> {
    let arrays = [(); N].map(|()| flow.unwritten(extents));
    for (value, array) in (1..).zip(&arrays) {
        flow.spread(array)?;
        flow.parallel_for(extents, fill(value, array.write()))?;
    }
    Ok(arrays)
}

/// How many rows the second of four ranks receives for `task`, whose arrays have 400.
fn rows_received(task: impl Fn(&Flow, &Data<u64, 2>, &Data<u64, 2>) -> Result<Handle>) -> usize {
    let program = |flow: &Flow| spread(flow, [400, 50]).and_then(|[x, y]| task(flow, &x, &y));
    let share = Machine::cpu(1).dry_run_rank(1, 4, program).unwrap();
    share.traffic().bytes_received() / (50 * 8)
}

#[test]
fn a_rank_receives_only_the_rows_that_it_reads() {
    let inner = || [3..397, 0..50];
    for reach in 0..4 {
        let rows = 2 * reach as usize;
        assert_eq!(
            rows_received(|f, x, y| f.parallel_for(inner(), sum_rows(reach, x, y.rw()))),
            rows
        );
        for ends in [Boundary::None, Boundary::Clamped, Boundary::Mirrored] {
            let found = rows_received(|flow, x, y| {
                let x = x.boundary([ends, Boundary::Periodic]).constant(0);
                flow.parallel_for(y.shape(), sum_rows(reach, x, y.rw()))
            });
            assert_eq!(found, rows, "{ends:?}");
        }
    }
    // These points do not reach around the ends.
    assert_eq!(
        rows_received(|f, x, y| f.parallel_for(inner(), sum_rows(3, x.periodic(), y.rw()))),
        6
    );
    // A declared halo is exchanged whatever is read.
    assert_eq!(
        rows_received(|f, x, y| f.parallel_for(inner(), sum_rows(1, x.halo(5), y.rw()))),
        10
    );
}

#[test]
fn only_the_rows_that_wrap_around_go_to_the_other_end() {
    let program = |flow: &Flow| {
        let [x, y] = spread(flow, [400, 50])?;
        flow.parallel_for(y.shape(), sum_rows(2, x.periodic(), y.rw()))
    };
    for rank in 0..4 {
        let traffic = Machine::cpu(1).dry_run_rank(rank, 4, program).unwrap().traffic();
        assert_eq!([traffic.bytes_sent(), traffic.bytes_received()], [2 * 2 * 50 * 8; 2]);
    }
}

#[test]
fn indices_of_many_forms_find_their_rows() {
    /// Each array is read in another way, and the last one anywhere.
    #[kernel]
    fn read_each(i: Point, by: usize, x: [View<u64, 2>; 6], y: RowsMut<u64, 2>) {
        let (row, last, y) = (i.index(), x[0].extents()[0] - 1, y.row(i));
        y[0] = x[0][[row.saturating_sub(by), 0]] + x[0][[(row + 1).min(last), 1]];
        y[1] = if row > 0 && row < last { x[1][[row - 1, 0]] * x[1][[row + 1, 2]] } else { 0 };
        y[2] = x[2].row(i).reduce::<op::Add>();
        for near in row.saturating_sub(3)..(row + 2).min(last) {
            y[3] += x[3].column([1])[near];
        }
        y[4] = x[4].slice([row..row + 5, 0..2])[[4, 1]];
        y[5] = x[5][[last - row, 0]];
    }
    let program = |flow: &Flow| {
        let x = [(); 6].map(|()| flow.unwritten([60, 6]));
        for (salt, array) in (1..).zip(&x) {
            flow.spread(array)?;
            let values = flow.array([60, 6], (0..360).map(|at| at * at + salt).collect())?;
            flow.parallel_for([60, 6], sum_rows(0, &values, array.write()))?;
        }
        let [y] = spread(flow, [60, 6])?;
        flow.parallel_for(60, read_each(2, x.each_ref().map(|it| it.constant(0)), y.rw()))?;
        Ok(y)
    };
    let expected = cpu_settings(1, 1).build().and_then(|flow| flow.take(program(&flow)?)).unwrap();
    on_clusters(move |flow| flow.take(program(flow)?).map(|found| assert_eq!(found, expected)));
    let traffic = Machine::cpu(1).dry_run_rank(1, 3, program).unwrap().traffic();
    assert_eq!(traffic.bytes_received(), (2 * (2 + 1 + 3 + 4) + 60) * 6 * 8);
}

#[test]
fn a_rank_receives_all_rows_if_it_may_read_any() {
    let stored_reach = rows_received(|flow, x, y| {
        flow.parallel_for(y.shape(), sum_rows(&flow.value(1), x.clamped(), y.rw()))
    });
    let dealt_differently = rows_received(|flow, x, _| {
        let [y] = spread(flow, [200, 50])?;
        flow.parallel_for(y.shape(), sum_rows(0, x, y.rw()))
    });
    assert_eq!([stored_reach, dealt_differently], [400; 2]);
}

#[test]
fn a_kernel_that_only_reduces_runs_on_bands() {
    on_clusters(|flow| {
        let ([x], total) = (spread(flow, [40, 50])?, flow.scalar());
        flow.parallel_for(x.shape(), sum_all(&x, total.write()))?;
        assert_eq!(flow.traffic().tasks(), 2);
        assert!(flow.traffic().bytes_sent() <= 8, "only a partial result travels");
        assert_eq!(flow.wait(&total)?, 2000);
        Ok(())
    });
}

#[test]
fn a_kernel_that_only_reduces_stays_on_one_rank_if_bands_would_show() {
    #[kernel]
    fn sum_scaled(i: Point<2>, factor: u64, x: View<u64, 2>, total: Reduce<op::Add, u64>) {
        total.combine(factor * x[i]);
    }
    alone_and_on_clusters(|flow| {
        let ([x], total) = (spread(flow, [40, 50])?, flow.scalar());
        flow.parallel_for(x.shape(), sum_scaled(3 + flow.rank() as u64, &x, total.write()))?;
        assert_eq!(flow.wait(&total)?, 6000);
        // On bands, every rank would fail, each with an error of its own.
        let failed = flow.parallel_for([0..40, 0..51], sum_all(&x, total.write()))?.wait();
        let error = expect_error(failed, ErrorKind::Index, &["index 50 is out of bounds"]);
        assert_eq!(error.rank().unwrap_or(0), 0);
        Ok(())
    });
}

#[test]
fn a_plan_can_be_rebound_to_data_that_is_or_is_not_spread() {
    on_clusters(|flow| {
        let ([y, banded], total) = (spread(flow, LARGE)?, flow.scalar());
        let whole = flow.unwritten(LARGE);
        flow.parallel_for(LARGE, fill_from(&flow.data(vec![5]), whole.write()).on_rank(1))?;
        let len = y.len() as u64;
        for recorded in [&banded, &whole] {
            let plan = flow.record(|| {
                flow.parallel_for(LARGE, sum_rows(1, recorded.clamped(), y.write()))?;
                flow.parallel_for(LARGE, sum_all(recorded, total.write()))
            })?;
            for (x, value) in [(&banded, 2), (&whole, 5)].repeat(4) {
                flow.run(&plan.with(recorded, x)?)?;
                assert_eq!(flow.wait(&total)?, value * len);
                assert!(flow.wait(&y)?.iter().all(|&it| it == 3 * value));
            }
        }
        Ok(())
    });
}

#[test]
fn a_plan_that_is_rebound_to_spread_data_moves_only_its_halo() {
    let received = rows_received(|flow, x, y| {
        let other = flow.unwritten([400, 50]);
        let plan =
            flow.record(|| flow.parallel_for(y.shape(), sum_rows(2, other.clamped(), y.rw())))?;
        flow.run(&plan.with(&other, x)?)
    });
    assert_eq!(received, 4);
}

#[test]
fn an_index_out_of_bounds_is_reported_as_on_one_rank() {
    alone_and_on_clusters(|flow| {
        for (rows, index) in [(0..158, -2), (2..160, 160)] {
            let [x, y] = spread(flow, LARGE)?;
            let failed = flow.parallel_for([rows, 0..128], sum_rows(2, &x, y.rw()))?.wait();
            let cause = format!("index {index} is out of bounds for axis 0 of length 160");
            expect_error(failed, ErrorKind::Index, &["`sum_rows`", &cause]);
        }
        Ok(())
    });
}

#[test]
fn poison_that_arrives_in_a_halo_fails_a_kernel_that_runs_in_slabs() {
    #[kernel]
    fn fill_unless(i: Point<2>, bad_row: i64, x: ViewMut<u64, 2>) {
        assert!(i.coords()[0] != bad_row, "a bad row");
        x[i] = 1;
    }
    on_clusters(|flow| {
        let [x, y] = spread(flow, LARGE)?;
        let bad_row = flow.value(-1);
        let step = || {
            flow.parallel_for(LARGE, fill_unless(&bad_row, x.overwrite()))?;
            flow.parallel_for(LARGE, sum_rows(1, x.clamped(), y.overwrite()))
        };
        let plan = flow.record(step)?;
        for turn in 0..8 {
            let submit = || if turn == 0 { step() } else { flow.run(&plan) };
            flow.task(bad_row.write(), |row| *row = 159)?;
            let kind = if turn == 0 { ErrorKind::Poisoned } else { ErrorKind::Assertion };
            expect_error(submit()?.wait(), kind, &["a bad row"]);
            assert!(flow.wait(&y).is_err_and(|it| it.to_string().contains("a bad row")));
            _ = flow.wait_all();
            flow.task(bad_row.write(), |row| *row = -1)?;
            submit()?.wait()?;
            assert!(flow.wait(&y)?.iter().all(|&it| it == 3));
        }
        Ok(())
    });
}

#[test]
fn a_kernel_in_slabs_reports_unwritten_data_once() {
    alone_and_on_clusters(|flow| {
        let ([y], x, goes_on) = (spread(flow, LARGE)?, flow.unwritten(LARGE), flow.value(0_u32));
        flow.spread(&x)?;
        let writer = flow.record(|| {
            flow.parallel_for(LARGE, fill(1, x.write()))?;
            flow.task(goes_on.write(), |it| *it = 0)
        })?;
        flow.run(&writer.repeat_while(&goes_on)?)?;
        flow.parallel_for(LARGE, sum_rows(1, x.clamped(), y.write()))?;
        let error = expect_error(flow.wait_all(), ErrorKind::Unwritten, &["`sum_rows`"]);
        assert!(error.others().is_empty(), "{error}");
        Ok(())
    });
}

#[test]
fn a_kernel_in_slabs_is_one_task_in_the_graph_and_the_traffic() {
    let recorded = |columns: usize| {
        let cluster = cluster(2).settings(|_| settings(1, 2).record_graph(true));
        let program = move |flow: &Flow| {
            let ([x, y], shape) = (spread(flow, [160, columns])?, [160, columns]);
            flow.parallel_for(shape, sum_rows(1, x.clamped(), y.write()))?;
            flow.parallel_for(shape, sum_rows(1, y.clamped(), x.write()))?;
            assert_eq!(flow.traffic().tasks(), 4);
            Ok(flow.graph()?.to_string().replace(&format!("x 0..{columns} "), ""))
        };
        run(cluster, program).unwrap()
    };
    let in_slabs = recorded(LARGE[1]);
    assert_eq!(in_slabs, recorded(1));
    assert!(!in_slabs.contains("halo") && in_slabs.matches("parallel_for").count() == 4);
}

/// Rank 1 writes its band only once rank 0 has run `release`. That is ready at the same time as rank 0's
/// inside, but has a lower priority, so with one worker it runs only when all else is waiting.
#[test]
fn the_inside_runs_before_the_neighbour_has_written_the_halo() {
    /// A rank replays its share from the fourth run of a plan on.
    const STEPS: u64 = 8;

    let released = Arc::new((Mutex::new(0), Condvar::new()));
    let program = move |flow: &Flow| {
        let ([x, y], count, rank) = (spread(flow, LARGE)?, flow.symmetric(vec![0]), flow.rank());
        let step = || {
            let [for_hold, for_release] = [(); 2].map(|()| Arc::clone(&released));
            let hold = Task::new(count.rw(), move |count| {
                count[0] += 1;
                let (steps, changed) = &*for_hold;
                let is_held = |steps: &mut u64| rank == 1 && *steps < count[0];
                drop(changed.wait_timeout_while(steps.lock().unwrap(), TIMEOUT, is_held));
            });
            let release = Task::new(count.rw(), move |_| {
                *for_release.0.lock().unwrap() += u64::from(rank == 0);
                for_release.1.notify_all();
            });
            flow.submit(hold.blocking())?;
            flow.parallel_for(LARGE, fill_from(&count, x.overwrite()))?;
            flow.parallel_for(LARGE, sum_rows(1, x.clamped(), y.overwrite()))?;
            flow.submit(release.named("release").priority(-1))
        };
        step()?;
        let plan = flow.record(step)?;
        (1..STEPS).try_for_each(|_| flow.run(&plan).map(drop))?;
        assert!(flow.wait(&y)?.iter().all(|&it| it == 3 * STEPS));
        Ok(flow.timeline()?.to_json())
    };
    let cluster = Cluster::threads(2).settings(|_| cpu_settings(1, 1).record_timeline(true));
    if !is_under_mpirun() {
        let trace: Value = serde_json::from_str(&run(cluster, program).unwrap()).unwrap();
        let spans = trace["traceEvents"].as_array().unwrap().iter();
        let spans = spans.filter(|it| it["name"] == "sum_rows" || it["name"] == "release");
        let spans =
            Vec::from_iter(spans.map(|it| ["name", "cat"].map(|key| it[key].as_str().unwrap())));
        let step = [["sum_rows", "task"], ["release", "task"], ["sum_rows", "share"]];
        assert_eq!(spans, step.repeat(STEPS as usize));
    }
}
