//! Ranks, mapping and partitions.

use stf_core::prelude::*;
use stf_core::{Builder, ErrorKind, Result};

use crate::common::{cpu_settings, everywhere, expect_error, on, outcome_within_timeout, settings};
use crate::output;

#[test]
fn ranks_and_sizes_count_as_in_the_table() {
    #[kernel]
    fn two(th: thread_hierarchy![par(128), con(32)], out: Shared<[usize; 6]>) {
        let inner = th.inner();
        out[th.rank()] = [
            th.rank_at(0),
            th.size_at(0),
            th.rank_at(1),
            th.size_at(1),
            inner.rank(),
            inner.size(),
        ];
    }
    #[kernel]
    fn three(th: thread_hierarchy![par(2), par(_), con(64)], out: Shared<[[usize; 2]; 8]>) {
        out[th.rank()] = [
            [th.rank_at(0), th.size_at(0)],
            [th.rank_at(1), th.size_at(1)],
            [th.rank_at(2), th.size()],
            [th.inner().rank(), th.inner().size()],
            [th.inner().inner().rank(), th.inner().inner().size()],
            [th.rank_within(1, 0), th.size_within(1, 0)],
            [th.rank_within(2, 0), th.size_within(2, 0)],
            [th.rank_within(2, 1), th.size_within(2, 1)],
        ];
    }
    on(settings(2, 2), |flow| {
        let found = output(flow, 4096, |out| flow.launch(two(out.write())))?;
        assert_eq!(found[1000], [31, 128, 1000, 4096, 8, 32]);
        let found = output(flow, 512, |out| {
            flow.launch(three(out.write()).widths([4]).on(flow.all_devices()))
        })?;
        let (of_device, of_block) = ([197, 256], [5, 64]);
        let expected =
            [[1, 2], [7, 8], [453, 512], of_device, of_block, [3, 4], of_device, of_block];
        assert_eq!(found[453], expected);
        Ok(())
    });
}

#[test]
fn a_level_that_does_not_exist_is_an_error() {
    #[kernel]
    fn ask(th: thread_hierarchy![par(1), par(1)], level: usize, outer: usize) {
        th.rank_within(level, outer);
    }
    everywhere(|flow| {
        expect_error(flow.launch(ask(2, 0))?.wait(), ErrorKind::Index, &["no level 2"]);
        expect_error(flow.launch(ask(0, 1))?.wait(), ErrorKind::Index, &["level 1 is inside"]);
        Ok(())
    });
}

/// Launches a hierarchy on some devices and two workers. Checks that each rank runs once, and
/// gives the geometry on the CPU.
macro_rules! geometry {
    ([$($levels:tt)+], $devices:expr $(, $widths:expr)?) => {{
        #[kernel]
        fn count(th: thread_hierarchy![$($levels)+], runs: Atomic<u32>, size: Reduce<op::Max, usize>) {
            runs[th.rank()].fetch_add(1);
            size.combine(th.size());
        }
        let run = |settings: Builder| -> Result<String> {
            let flow = settings.record_graph(true).build()?;
            let (runs, size) = (flow.data(vec![0; 1_200_000]), flow.scalar());
            flow.launch(count(runs.rw(), size.write()).on(flow.all_devices())$(.widths($widths))?)?;
            let (runs, size) = (flow.take(runs)?, flow.wait(&size)?);
            assert!(runs[..size].iter().all(|&n| n == 1) && runs[size..].iter().all(|&n| n == 0));
            let text = flow.graph()?.to_string();
            let geometry = text.lines().nth(1).unwrap().split_once(" as ").unwrap().1;
            Ok(geometry.trim_end_matches(", plain loops").to_owned())
        };
        outcome_within_timeout(move || {
            let geometry = run(cpu_settings($devices, 2));
            let kind = |outcome: &Result<_>| outcome.as_ref().err().map(|error| error.kind());
            assert_eq!(kind(&run(settings($devices, 2))), kind(&geometry));
            geometry
        })
    }};
}

#[test]
fn specs_map_as_in_the_table() -> Result<()> {
    assert_eq!(geometry!([con(256)], 1)?, "1 x 1 x 256, block barrier");
    assert_eq!(geometry!([con(2048)], 1)?, "1 x 2 x 1024, device barrier");
    assert_eq!(geometry!([par(32), con(128)], 2)?, "2 x 16 x 128, block barrier");
    assert_eq!(geometry!([con(8), con(128)], 1)?, "1 x 8 x 128, device barrier");
    assert_eq!(geometry!([con(8), con(128)], 2)?, "2 x 4 x 128, system barrier");
    assert_eq!(geometry!([par(1), par(4320), con(256)], 1)?, "1 x 4320 x 256, block barrier");
    let refused = geometry!([par, con(128_000)], 1);
    expect_error(refused, ErrorKind::Mapping, &["`count`", "128000", "limit is 1024"]);
    Ok(())
}

#[test]
fn widths_that_do_not_divide_run_exactly() -> Result<()> {
    assert_eq!(geometry!([par(5), con(7)], 3)?, "3 x 2 x 7 cut to 35 threads, block barrier");
    assert_eq!(geometry!([con(1031)], 3)?, "3 x 1 x 352 cut to 1031 threads, system barrier");
    assert_eq!(geometry!([con(1), con(_)], 3, [9])?, "1 x 1 x 9, block barrier");
    assert_eq!(geometry!([par(_), con(4)], 3, [0])?, "0 x 0 x 4, block barrier");
    assert_eq!(geometry!([con(4), con(_)], 1, [0])?, "0 x 0 x 1, block barrier");
    Ok(())
}

#[test]
fn automatic_widths_follow_the_workers() -> Result<()> {
    assert_eq!(geometry!([par], 1)?, "1 x 8 x 1, no barrier");
    assert_eq!(geometry!([par, con(64)], 2)?, "2 x 4 x 64, block barrier");
    assert_eq!(geometry!([con, con], 1)?, "1 x 2 x 1, device barrier");
    assert_eq!(geometry!([con, con, con], 3)?, "3 x 1 x 1, system barrier");
    Ok(())
}

#[test]
fn a_named_scope_is_honoured_or_refused() -> Result<()> {
    assert_eq!(geometry!([con(6) in block], 3)?, "1 x 6 x 1, device barrier");
    assert_eq!(geometry!([con(64) in thread], 3)?, "1 x 1 x 64, block barrier");
    assert_eq!(geometry!([par in device, con(2048)], 3)?, "3 x 2 x 1024, device barrier");
    assert_eq!(geometry!([con, con(4) in block | thread], 2)?, "2 x 1 x 4, system barrier");
    assert_eq!(geometry!([par(6) in block, con(8)], 3)?, "1 x 6 x 8, block barrier");
    assert_eq!(geometry!([par(2) in device, con(8) in thread], 3)?, "2 x 1 x 8, block barrier");
    let refusals = [
        (geometry!([con(2048) in thread], 1), "2048 threads in one block"),
        (geometry!([par(4) in device, con(8)], 3), "4 devices, and the place has 3"),
        (geometry!([par(2), par(2), con(2)], 1), "2 devices, and the place has 1"),
        (geometry!([par in thread, con(8)], 1), "cannot lie inside level `par in thread`"),
        (geometry!([par, con in device], 1), "`con in device` cannot lie inside"),
        (geometry!([par in block, par, con], 1), "cannot lie inside"),
    ];
    for (refused, phrase) in refusals {
        expect_error(refused, ErrorKind::Mapping, &[phrase]);
    }
    Ok(())
}

#[test]
fn impossible_widths_are_refused() {
    expect_error(geometry!([par(_, _)], 1, [3]), ErrorKind::Mapping, &["leaves 2", "gave 1"]);
    expect_error(geometry!([par(3)], 1, [3]), ErrorKind::Mapping, &["leaves 0", "gave 1"]);
    let resident = geometry!([con(_), con(1024)], 1, [1025]);
    expect_error(resident, ErrorKind::Mapping, &["1049600 threads resident", "1048576"]);
    let overflow = geometry!([par(_, _), con(4)], 1, [1 << 31, 1 << 31]);
    expect_error(overflow, ErrorKind::Resources, &["`count`", "overflows"]);
    expect_error(geometry!([par by tiled(0)], 1), ErrorKind::Shape, &["tile"]);
}

#[test]
fn levels_have_up_to_three_dimensions() {
    #[kernel]
    fn place(th: thread_hierarchy![par(_, 3), con(2, 4, _)], out: Shared<[usize; 10]>) {
        let ([a, b], [c, d, e]) = (th.coords(), th.inner().coords());
        let ([f, g], [h, i, j]) = (th.widths(), th.inner().widths());
        out[th.rank()] = [a, b, c, d, e, f, g, h, i, j];
    }
    everywhere(|flow| {
        let found = output(flow, 240, |out| {
            flow.launch(place(out.write()).widths([2, 5]).on(flow.all_devices()))
        })?;
        for (n, found) in found.into_iter().enumerate() {
            assert_eq!(found, [n / 120, n / 40 % 3, n / 20 % 2, n / 5 % 4, n % 5, 2, 3, 2, 4, 5]);
        }
        Ok(())
    });
}

/// The rank of the thread that each point falls to. A point that is visited twice, or never,
/// fails the test.
macro_rules! owners {
    ($flow:expr, [$($levels:tt)+], $extents:expr) => {{
        #[kernel]
        fn claim<const N: usize>(th: thread_hierarchy![$($levels)+], owners: ViewMut<i64, N>) {
            for i in th.partition(owners.shape()) {
                assert!(owners[i] == -1);
                owners[i] = th.rank() as i64;
            }
        }
        let owners = $flow.array($extents, vec![-1; Shape::new($extents).len()])?;
        $flow.launch(claim(owners.rw()).on($flow.all_devices()))?;
        $flow.take(owners).inspect(|owners| assert!(!owners.contains(&-1)))
    }};
}

#[test]
fn the_default_is_blocked_outside_and_cyclic_innermost() {
    everywhere(|flow| {
        let expected = [0, 1, 2, 3, 0, 1, 2, 4, 5, 6, 7, 4, 5, 6, 8, 9, 10, 11, 8, 9];
        assert_eq!(owners!(flow, [par(3), con(4)], [20])?, expected);
        assert_eq!(owners!(flow, [par(2), con(2)], [2, 3])?, [0, 1, 0, 2, 3, 2]);
        // On the CPU each of these threads is a block.
        let expected =
            if flow.all_devices().is_gpu() { [0, 1, 2, 0, 1, 2] } else { [0, 0, 1, 1, 2, 2] };
        assert_eq!(owners!(flow, [par(3)], [6])?, expected);
        assert_eq!(owners!(flow, [con(3)], [6])?, [0, 1, 2, 0, 1, 2]);
        assert_eq!(owners!(flow, [par(2), con(2)], [0_usize; 0])?, [0]);
        Ok(())
    });
}

#[test]
fn each_level_chooses_its_partitioner() {
    everywhere(|flow| {
        let mirrored = owners!(flow, [par(2) by cyclic, con(2) by blocked], [8])?;
        assert_eq!(mirrored, [0, 2, 0, 2, 1, 3, 1, 3]);
        let tiles = owners!(flow, [par(2) by tiled(3), con(2) by tiled(2)], [13])?;
        assert_eq!(tiles, [0, 0, 1, 2, 2, 3, 1, 0, 0, 3, 2, 2, 1]);
        let turned = owners!(flow, [par(2) by blocked along 1, con(2) by cyclic along 0], [3, 2])?;
        assert_eq!(turned, [0, 2, 1, 3, 0, 2]);
        let planar = owners!(flow, [par(1, 2), con(2, 2)], [2, 6])?;
        assert_eq!(planar, [0, 1, 0, 4, 5, 4, 2, 3, 2, 6, 7, 6]);

        owners!(flow, [par by tiled(50), par(3) by tiled(7), con(5) by tiled(2)], [1000])?;
        owners!(flow, [par by cyclic, par(2, 2) by tiled(2), con(3, 2)], [19, 23])?;
        owners!(flow, [con(2500)], [7, 5, 400])?;
        owners!(flow, [par in device by tiled(3), con(1100)], [5000])?;
        let no_axis = owners!(flow, [par by cyclic along 1], [4]);
        expect_error(no_axis, ErrorKind::Shape, &["axis 1: the axes of the shape are 0..1"]);
        Ok(())
    });
}

#[test]
fn an_inner_view_shares_a_shape_within_its_group() {
    #[kernel]
    fn row_sums(th: thread_hierarchy![par(_), con(4)], matrix: View<u32, 2>, sums: Atomic<u32>) {
        let row = th.rank_at(0);
        for column in th.inner().partition(matrix.extents()[1]) {
            sums[row].fetch_add(matrix[[row, column.index()]]);
        }
    }
    everywhere(|flow| {
        let matrix = flow.array([3, 10], (0..30).collect())?;
        let sums = output(flow, 3, |sums| flow.launch(row_sums(&matrix, sums.rw()).widths([3])))?;
        assert_eq!(sums, [45, 145, 245]);
        Ok(())
    });
}

#[test]
fn a_ragged_block_gets_no_more_than_its_share() {
    #[kernel]
    fn count(
        th: thread_hierarchy![con(_)],
        most: Reduce<op::Max, usize>,
        all: Reduce<op::Add, usize>,
    ) {
        let points = th.partition(4 * th.size()).len();
        most.combine(points);
        all.combine(points);
    }
    everywhere(|flow| {
        for threads in [33, 1025] {
            let (most, all) = (flow.scalar(), flow.scalar());
            flow.launch(count(most.write(), all.write()).widths([threads]).on(flow.all_devices()))?;
            assert_eq!((flow.wait(&most)?, flow.wait(&all)?), (4, 4 * threads));
        }
        Ok(())
    });
}
