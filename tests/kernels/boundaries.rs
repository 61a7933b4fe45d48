//! Views that go on past the ends of their arrays.

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::common::{everywhere, everywhere_and_on_ranks, expect_error};
use crate::output;

const ALL: [Boundary; 4] =
    [Boundary::None, Boundary::Periodic, Boundary::Clamped, Boundary::Mirrored];
const OUTSIDE: u64 = 1_000_003;

#[kernel]
fn copy_from(i: Point, first: i64, x: View<u64>, y: ViewMut<u64>) {
    y[i] = x[i.offset(first)];
}

#[kernel]
fn weigh_box(i: Point<2>, reach: i64, old: View<u64, 2>, new: ViewMut<u64, 2>) {
    let mut sum = 0;
    for dy in -reach..=reach {
        for dx in -1..=1 {
            sum = 3 * sum + old[i.offset([dy, dx])];
        }
    }
    new[i] = sum;
}

/// Walks to the index, one element at a time.
fn walk(boundary: Boundary, mut index: i64, len: usize) -> Option<usize> {
    let len = len as i64;
    while !(0..len).contains(&index) {
        index = match boundary {
            Boundary::Periodic => index - len * index.signum(),
            Boundary::Clamped => index - index.signum(),
            Boundary::Mirrored if index < 0 => -1 - index,
            Boundary::Mirrored => 2 * len - 1 - index,
            _ => return None,
        };
    }
    Some(index as usize)
}

fn weighed(old: &[u64], [rows, columns]: [usize; 2], axes: [Boundary; 2], reach: i64) -> Vec<u64> {
    let at = |y, x| Some(old[walk(axes[0], y, rows)? * columns + walk(axes[1], x, columns)?]);
    let cell = |cell: usize| {
        let (y, x) = ((cell / columns) as i64, (cell % columns) as i64);
        let around = (-reach..=reach).flat_map(|dy| (-1..=1).map(move |dx| (y + dy, x + dx)));
        around.fold(0_u64, |sum, (y, x)| {
            sum.wrapping_mul(3).wrapping_add(at(y, x).unwrap_or(OUTSIDE))
        })
    };
    (0..old.len()).map(cell).collect()
}

#[test]
fn each_boundary_continues_an_axis_for_any_distance() {
    everywhere(|flow| {
        let x = flow.data(vec![1, 2, 3]);
        let read =
            |first, x| output(flow, 13, |y| flow.parallel_for(13, copy_from(first, x, y.write())));
        assert_eq!(read(-5, x.periodic())?, [2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2]);
        assert_eq!(read(-5, x.clamped())?, [1, 1, 1, 1, 1, 1, 2, 3, 3, 3, 3, 3, 3]);
        assert_eq!(read(-5, x.mirrored())?, [2, 3, 3, 2, 1, 1, 2, 3, 3, 2, 1, 1, 2]);
        assert_eq!(read(-5, x.constant(9))?, [9, 9, 9, 9, 9, 1, 2, 3, 9, 9, 9, 9, 9]);
        // -2^63 is 1 more than a multiple of 3, and 4 more than one of 6.
        assert_eq!(read(i64::MIN, x.periodic())?[..3], [2, 3, 1]);
        assert_eq!(read(i64::MIN, x.mirrored())?[..3], [2, 1, 1]);
        assert_eq!(read(i64::MAX - 12, x.clamped())?, [3; 13]);

        let empty = flow.data(Vec::new());
        assert_eq!(read(0, empty.constant(9))?, [9; 13]);
        expect_error(read(0, empty.periodic()), ErrorKind::Index, &["index 0", "length 0"]);
        Ok(())
    });
}

#[test]
fn a_stencil_covers_the_whole_array_on_devices_and_ranks() {
    everywhere_and_on_ranks(|flow| {
        let pairs = ALL.into_iter().flat_map(|rows| ALL.map(|columns| [rows, columns]));
        for (case, axes) in pairs.enumerate() {
            let (extents, reach) = ([[11, 21], [2, 1], [7, 3]][case % 3], 1 + case % 2);
            let mut expected =
                Vec::from_iter((0..(extents[0] * extents[1]) as u64).map(|it| it * it));
            let mut grids = [flow.array(extents, expected.clone())?, flow.unwritten(extents)];
            grids.iter().try_for_each(|grid| flow.spread(grid))?;
            for _ in 0..2 {
                let old = grids[0].boundary(axes).constant(OUTSIDE).halo(reach);
                let work = weigh_box(reach as i64, old, grids[1].write());
                flow.parallel_for(extents, work.on(flow.all_devices()))?;
                expected = weighed(&expected, extents, axes, reach as i64);
                grids.reverse();
            }
            assert_eq!(flow.wait(&grids[0])?, expected, "{axes:?}");
        }
        Ok(())
    });
}

#[test]
fn an_axis_without_a_boundary_still_fails() {
    everywhere(|flow| {
        let (old, new) = (flow.array([4, 5], vec![0; 20])?, flow.unwritten([4, 5]));
        let work = weigh_box(1, old.boundary([Boundary::Periodic, Boundary::None]), new.write());
        let outcome = flow.parallel_for([4, 5], work)?.wait();
        expect_error(
            outcome,
            ErrorKind::Index,
            &["index -1 is out of bounds for axis 1 of length 5"],
        );
        Ok(())
    });
}

#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(C)]
struct Cell {
    mass: f32,
    speeds: [f32; 8],
}

#[kernel]
async fn shift_cells(th: thread_hierarchy![par(2), con(4)], x: View<Cell>, y: ViewMut<f32>) {
    th.inner().sync().await;
    for i in th.partition(y.shape()) {
        y[i] = x[i.offset(-1)].mass + x[i.offset(1)].speeds[i.index()];
    }
}

#[test]
fn a_launch_reads_the_fields_of_a_constant() {
    everywhere(|flow| {
        let cell = |mass| Cell { mass, speeds: [10.0 * mass; 8] };
        let x = flow.data(vec![cell(1.0), cell(2.0), cell(3.0)]);
        let y = output(flow, 3, |y| flow.launch(shift_cells(x.constant(cell(7.0)), y.write())))?;
        assert_eq!(y, [27.0, 31.0, 72.0]);
        Ok(())
    });
}

#[spawnable]
fn read_before(th: DeviceThread<View<u64>>, index: i64) -> u64 {
    th.data()[[index]]
}

#[test]
fn spawned_threads_see_boundaries() {
    everywhere(|flow| {
        let x = flow.data(vec![1, 2, 3]);
        let scope = flow.open(ThreadScope::<View<u64>>::new(x.periodic()))?;
        assert_eq!(scope.spawn(read_before(-1))?.join()?, 3);
        scope.close().wait()
    });
}
