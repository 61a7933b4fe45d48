//! Kernels over several devices, each with its part and its halo.

use stf_core::prelude::*;
use stf_core::{ErrorKind, Partitioner, Result};

use crate::common::{expect_error, on, settings};

const EXTENTS: [usize; 3] = [7, 13, 9];

#[kernel]
fn spread(i: Point<3>, from: View<u32, 3>, to: ViewMut<u32, 3>, sum: Reduce<op::Add, u32>) {
    to[i] = 3 * from[i.offset([-1, 1, -1])] + from[i.offset([1, -1, 1])] + to[i];
    sum.combine(to[i]);
}

#[test]
fn every_partitioner_and_axis_gives_the_result_of_one_device() {
    let run = |flow: &Flow, rules: &[Partitioner], place: Place| -> Result<_> {
        let values = || Vec::from_iter(0..EXTENTS.iter().product::<usize>() as u32);
        let (mut a, mut b, sum) =
            (flow.array(EXTENTS, values())?, flow.array(EXTENTS, values())?, flow.value(0));
        for &rule in rules.iter().flat_map(|rule| [rule; 3]) {
            let work = spread(a.halo(1), b.rw(), sum.rw()).on(place).partitioned(rule);
            flow.parallel_for(a.shape().inner(1), work)?;
            std::mem::swap(&mut a, &mut b);
        }
        Ok((flow.wait(&a)?, flow.wait(&b)?, flow.wait(&sum)?))
    };
    on(settings(3, 2), move |flow| {
        let rules = [
            Partitioner::blocked(),
            Partitioner::cyclic(),
            Partitioner::tiled(2),
            Partitioner::tiled(50),
        ];
        let rules: Vec<_> =
            rules.iter().flat_map(|rule| (0..3).map(|axis| rule.along(axis))).collect();
        assert!(run(flow, &rules, flow.all_devices())? == run(flow, &rules, flow.device(0)?)?);
        Ok(())
    });
}

#[test]
fn reading_past_a_halo_is_an_error_however_the_index_comes_about() {
    #[kernel]
    fn two_ahead(i: Point, from: View<u32>, to: ViewMut<u32>) {
        to[i] = from[i.offset(2)];
    }
    #[kernel]
    fn look_up(i: Point, indices: View<usize>, from: View<u32>, to: ViewMut<u32>) {
        to[i] = from[indices[i]];
    }
    on(settings(2, 2), |flow| {
        let (from, to, all) =
            (flow.data((0..12).collect()), flow.unwritten([10]), || flow.all_devices());
        let past = |index: usize| {
            format!("index {index} on axis 0 of `from` is past the halo of this device's part at")
        };
        let short = flow.parallel_for(10, two_ahead(from.halo(1), to.write()).on(all()))?;
        expect_error(short.wait(), ErrorKind::Index, &["task `two_ahead`", "is past the halo"]);
        flow.parallel_for(10, two_ahead(from.halo(2), to.write()).on(all()))?;
        assert_eq!(flow.wait(&to)?, Vec::from_iter(2..12));

        let look = |halo, last| {
            let indices = flow.data([vec![5; 9], vec![last]].concat());
            flow.parallel_for(10, look_up(indices.halo(0), from.halo(halo), to.write()).on(all()))?
                .wait()
        };
        look(1, 4)?;
        expect_error(look(1, 3), ErrorKind::Index, &[&past(3)]);
        expect_error(look(1, 12), ErrorKind::Index, &["index 12 is out of bounds for length 12"]);
        look(usize::MAX, 0)
    });
}

macro_rules! stencils {
    ($($name:ident [$($levels:tt)*])*) => {
        $(#[kernel]
        async fn $name(th: thread_hierarchy![$($levels)*], reach: i64, from: View<u32, 2>, to: ViewMut<u32, 2>) {
            for i in th.partition(to.shape()) {
                let near = i.offset([reach, -1]);
                to[i] = from[i] + if from.shape().contains(near.coords()) { 2 * from[near] } else { 0 };
            }
        })*
    };
}
stencils! {
    by_threads [par(96)]
    by_blocks [par(6), con(32)]
    by_columns [par(3) by cyclic along 1, par(2), con(32)]
    by_tiles [par(6) by tiled(2), con(32)]
}

#[test]
fn a_launch_deals_out_its_data_as_its_outermost_level_does() {
    on(settings(3, 2), |flow| {
        let (rows, columns) = (200, 7);
        let mut expected = Vec::from_iter(0..(rows * columns) as u32);
        let (mut a, mut b) =
            (flow.array([rows, columns], expected.clone())?, flow.unwritten([rows, columns]));
        for turn in 0..8 {
            match turn / 2 {
                0 => flow.launch(by_threads(1, a.halo(1), b.write()).on(flow.all_devices())),
                1 => flow.launch(by_blocks(1, a.halo(1), b.write()).on(flow.all_devices())),
                2 => flow.launch(by_columns(1, a.halo(1), b.write()).on(flow.all_devices())),
                _ => flow.launch(by_tiles(1, a.halo(1), b.write()).on(flow.all_devices())),
            }?;
            std::mem::swap(&mut a, &mut b);
            let near = |at: usize| {
                expected
                    .get(at + columns - 1)
                    .filter(|_| !at.is_multiple_of(columns))
                    .map_or(0, |it| 2 * it)
            };
            expected = (0..rows * columns).map(|at| expected[at] + near(at)).collect();
        }
        assert!(flow.wait(&a)? == expected);
        let short = flow.launch(by_blocks(2, a.halo(1), b.write()).on(flow.all_devices()))?;
        expect_error(short.wait(), ErrorKind::Index, &["is past the halo"]);
        Ok(())
    });
}

/// The loop would not end on what the failed device has left.
#[test]
fn a_failure_on_one_device_stops_those_that_get_its_halo() {
    #[kernel]
    fn set_even(i: Point, fails_at: usize, x: ViewMut<u64>) {
        assert!(i.index() != fails_at, "left odd");
        x[i] = 2;
    }
    #[kernel]
    fn count_down(i: Point, from: View<u64>, to: ViewMut<u64>) {
        let mut left = from[i.offset(-1)] + from[i];
        while left != 0 {
            left -= 2;
        }
        to[i] = 2;
    }
    on(settings(3, 2), |flow| {
        let (mut a, mut b) = (flow.data(vec![1; 9]), flow.data(vec![2; 9]));
        flow.parallel_for(9, set_even(2, a.rw()).on(flow.all_devices()))?;
        for _ in 0..3 {
            flow.parallel_for(1..9, count_down(a.halo(1), b.rw()).on(flow.all_devices()))?;
            std::mem::swap(&mut a, &mut b);
        }
        flow.parallel_for(1..9, count_down(&a, b.rw()).on(flow.device(2)?))?;
        expect_error(flow.wait(&b), ErrorKind::Assertion, &["left odd"]);
        Ok(())
    });
}

#[test]
fn a_partitioner_that_does_not_fit_is_refused() {
    on(settings(2, 2), |flow| {
        let (a, b, sum) =
            (flow.array(EXTENTS, vec![0; 819])?, flow.array(EXTENTS, vec![0; 819])?, flow.value(0));
        let submit = |rule| {
            flow.parallel_for(a.shape().inner(1), spread(&a, b.rw(), sum.rw()).partitioned(rule))
        };
        expect_error(submit(Partitioner::blocked().along(3)), ErrorKind::Shape, &["axis 3"]);
        expect_error(submit(Partitioner::tiled(0)), ErrorKind::Shape, &["at least one point"]);
        Ok(())
    });
}
