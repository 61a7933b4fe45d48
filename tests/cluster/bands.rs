//! Arrays that are spread over the ranks: halos and reductions.

use stf_core::prelude::*;
use stf_core::{ColumnMajor, ErrorKind, Machine, Result};

use crate::common::expect_error;
use crate::{alone_and_on_clusters, cluster, on_clusters, run};

#[kernel]
fn number_cells(i: Point<2>, out: ViewMut<u64, 2>) {
    let [row, column] = i.coords();
    out[i] = (row * 1000 + column) as u64;
}

#[kernel]
fn mix_rows(i: Point<2>, reach: i64, old: View<u64, 2>, new: ViewMut<u64, 2>) {
    new[i] = 3 * old[i.offset([-reach, 0])] + old[i] + 5 * old[i.offset([reach, 0])];
}

#[kernel]
fn sum_cells(
    i: Point<2>,
    x: View<u64, 2>,
    total: Reduce<op::Add, u64>,
    largest: Reduce<op::Max, u64>,
) {
    total.combine(x[i]);
    largest.combine(x[i]);
}

fn mixed(old: &[u64], [rows, columns]: [usize; 2], reach: usize) -> Vec<u64> {
    let (mut new, far) = (old.to_vec(), reach * columns);
    for at in far..(rows * columns).saturating_sub(far) {
        new[at] = 3 * old[at - far] + old[at] + 5 * old[at + far];
    }
    new
}

fn mix(flow: &Flow, [old, new]: &[Data<u64, 2>; 2], reach: usize) -> Result<()> {
    #[kernel]
    fn copy_cells(i: Point<2>, old: View<u64, 2>, new: ViewMut<u64, 2>) {
        new[i] = old[i];
    }

    let [rows, columns] = old.shape().extents();
    flow.parallel_for(new.shape(), copy_cells(old.halo(0), new.write()))?;
    let inner = [reach.min(rows)..rows.saturating_sub(reach), 0..columns];
    flow.parallel_for(inner, mix_rows(reach as i64, old.halo(reach), new.rw())).map(drop)
}

#[test]
fn stencils_and_reductions_give_the_results_of_one_rank() {
    // Some have ranks without rows, halos wider than a band, and rows that travel as bulk.
    for extents @ [rows, columns] in [[13, 7], [3, 2], [1, 5], [0, 4], [9, 4500]] {
        alone_and_on_clusters(move |flow| {
            let mut grids = [flow.unwritten(extents), flow.unwritten(extents)];
            grids.iter().try_for_each(|grid| flow.spread(grid))?;
            flow.parallel_for(extents, number_cells(grids[0].write()))?;
            let mut expected = Vec::from_iter(
                (0..rows * columns).map(|at| (at / columns * 1000 + at % columns) as u64),
            );
            for reach in [1, 1, 5, 2] {
                mix(flow, &grids, reach)?;
                expected = mixed(&expected, extents, reach);
                grids.reverse();
            }
            let (total, largest) = (flow.value(7), flow.scalar());
            flow.parallel_for(extents, sum_cells(grids[0].halo(0), total.rw(), largest.write()))?;
            assert_eq!(flow.wait(&total)?, 7 + expected.iter().sum::<u64>());
            assert_eq!(flow.wait(&largest)?, expected.iter().copied().max().unwrap_or(0));
            assert_eq!(flow.wait(&grids[0])?, expected);
            Ok(())
        });
    }
}

#[test]
fn one_array_can_be_passed_with_two_halos() {
    #[kernel]
    fn near_and_far(i: Point, near: View<u64>, far: View<u64>, out: ViewMut<u64>) {
        out[i] = near[i.offset(-1)] + far[i.offset(3)];
    }

    on_clusters(|flow| {
        let (x, y) = (flow.data((0..20).collect()), flow.data(vec![0; 20]));
        [&x, &y].into_iter().try_for_each(|it| flow.spread(it))?;
        flow.parallel_for(1..17, near_and_far(x.halo(1), x.halo(3), y.rw()))?;
        assert_eq!(flow.wait(&y)?[1..17], Vec::from_iter((1..17).map(|at| 2 * at + 2)));
        Ok(())
    });
}

#[test]
fn ranks_that_differ_in_a_halo_are_told() {
    let program = |flow: &Flow| {
        let grids = [flow.array([12, 2], vec![1; 24])?, flow.unwritten([12, 2])];
        grids.iter().try_for_each(|grid| flow.spread(grid))?;
        mix(flow, &grids, flow.rank().min(1))?;
        flow.wait(&grids[1])
    };
    expect_error(
        run(cluster(2), program),
        ErrorKind::Cluster,
        &["halos of [0, _]", "halos of [1, _]"],
    );
}

#[test]
fn a_plan_that_is_refused_runs_none_of_its_tasks() {
    on_clusters(|flow| {
        let [old, new, other] = [(); 3].map(|()| flow.array([4, 1], vec![1; 4]).unwrap());
        [&old, &new].into_iter().try_for_each(|it| flow.spread(it))?;
        let (count, grids) = (flow.value(0), [old, new]);
        let plan = flow
            .record(|| flow.task(count.rw(), |it| *it += 1).and_then(|_| mix(flow, &grids, 1)))?;
        expect_error(
            flow.run(&plan.with(&grids[1], &other)?),
            ErrorKind::Usage,
            &["is not spread"],
        );
        assert_eq!(flow.wait(&count)?, 0);
        Ok(())
    });
}

#[test]
fn other_tasks_get_the_whole_array_and_bands_their_changes() {
    alone_and_on_clusters(|flow| {
        let mut expected = Vec::from_iter(0..40);
        let grids = [flow.array([10, 4], expected.clone())?, flow.unwritten([10, 4])];
        grids.iter().try_for_each(|grid| flow.spread(grid))?;
        mix(flow, &grids, 1)?;
        flow.submit(
            Task::new(grids[1].rw(), |mut all| all.as_mut_slice().reverse())
                .on_rank(flow.ranks() - 1),
        )?;
        flow.task(grids[1].slice([4..5, 0..4])?.write(), |mut row| row.as_mut_slice().fill(0))?;
        let back = [grids[1].clone(), grids[0].clone()];
        flow.run(&flow.record(|| mix(flow, &back, 2))?.repeat(2)?)?;

        expected = mixed(&expected, [10, 4], 1);
        expected.reverse();
        expected[16..20].fill(0);
        assert_eq!(flow.take(back[1].clone())?, mixed(&expected, [10, 4], 2));
        Ok(())
    });
}

#[test]
fn neighbours_exchange_only_their_edges_and_only_after_a_write() {
    let program = |flow: &Flow| {
        let grids = [flow.unwritten([1 << 20, 1024]), flow.unwritten([1 << 20, 1024])];
        grids.iter().try_for_each(|grid| flow.spread(grid))?;
        flow.parallel_for(grids[0].shape(), number_cells(grids[0].write()))?;
        (0..3).try_for_each(|_| mix(flow, &grids, 1))
    };
    for (rank, neighbours) in [(0, 1), (500, 2), (1023, 1)] {
        let share = Machine::cpu(1).dry_run_rank(rank, 1024, program).unwrap();
        let traffic = share.traffic();
        assert_eq!([traffic.messages_sent(), traffic.messages_received()], [neighbours; 2]);
        assert_eq!(traffic.bytes_sent(), neighbours * 8192);
        // Two bands with their margins, and a row on its way from each neighbour.
        assert_eq!(share.peak_memory(), (2 * (1024 + neighbours) + neighbours) * 8192);
    }
}

#[test]
fn reading_past_the_halo_is_an_error() {
    on_clusters(|flow| {
        let grids = [flow.array([12, 2], vec![1; 24])?, flow.array([12, 2], vec![1; 24])?];
        grids.iter().try_for_each(|grid| flow.spread(grid))?;
        // The band has room for this much, but those rows need not be current.
        mix(flow, &grids, 2)?;
        flow.parallel_for([2..10, 0..2], mix_rows(2, grids[0].halo(1), grids[1].rw()))?;
        expect_error(flow.wait(&grids[1]), ErrorKind::Index, &["mix_rows", "past the halo"]);
        _ = flow.wait_all();
        Ok(())
    });
}

#[test]
fn only_row_major_arrays_can_be_spread() {
    alone_and_on_clusters(|flow| {
        let refusals = [
            flow.spread(&flow.value(1)),
            flow.spread(&flow.data(vec![1, 2]).slice(0..1)?),
            flow.spread(&flow.unwritten::<f32, 2>(ColumnMajor([2, 2]))),
            flow.spread(&flow.symmetric(vec![1])),
        ];
        refusals
            .into_iter()
            .for_each(|it| _ = expect_error(it, ErrorKind::Usage, &["cannot spread"]));
        Ok(())
    });
}
