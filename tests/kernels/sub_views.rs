//! Rows, columns and slices, points that own them, and arrays of views.

use stf_core::prelude::*;
use stf_core::{ErrorKind, Partitioner};

use crate::common::{cpu_settings, eagerly, everywhere, everywhere_and_on_ranks, expect_error};
use crate::output;

#[device]
fn digits<const N: usize>(line: SubView<u64, N>) -> u64 {
    let mut number = 0;
    for at in 0..line.len() {
        number = 10 * number + line[at];
    }
    number
}

#[kernel]
fn read_parts(_: Point<0>, x: View<u64, 2>, cube: View<u64, 3>, line: View<u64>, out: Shared<u64>) {
    let (plane, block) = (cube.row(1), x.slice([1..2, 1..3]));
    let results = [
        digits(x.row(1)),
        digits(x.column(2)),
        digits(x.row(0).slice(1..3)),
        digits(x.column(0).slice(1)),
        digits(cube.row([1, 0])),
        digits(cube.column([1, 0])),
        digits(line.slice(-2..5)),
        10 * plane[[1, 0]] + plane.extents()[1] as u64,
        10 * block[[0, 1]] + block.len() as u64,
        cube.column(1)[[1, 0]],
    ];
    for at in 0..results.len() {
        out[at] = results[at];
    }
}

#[test]
fn a_view_has_rows_columns_and_slices() {
    everywhere(|flow| {
        let (x, cube) =
            (flow.array([2, 3], (1..=6).collect())?, flow.array([2; 3], (1..=8).collect())?);
        let line = flow.data(vec![1, 2, 3]);
        let found = output(flow, 10, |out| {
            flow.parallel_for((), read_parts(&x, &cube, line.mirrored(), out.write()))
        })?;
        assert_eq!(found, [456, 36, 23, 1, 56, 37, 2_112_332, 72, 62, 6]);
        Ok(())
    });
}

#[kernel]
fn sum_up_rows(i: Point, x: View<u64, 2>, y: RowsMut<u64, 2>) {
    let (from, to) = (x.row(i), y.row(i));
    let mut sum = 0;
    for column in 0..to.len() {
        sum += from[column];
        to[column] = sum;
    }
}

#[kernel]
fn reverse_columns(i: Point<2>, x: ColumnsMut<u64, 3>) {
    let column = x.column(i);
    for at in 0..column.len() / 2 {
        let other = column.len() - 1 - at;
        (column[at], column[other]) = (column[other], column[at]);
    }
}

#[kernel]
fn number_planes(i: Point, x: RowsMut<u64, 3, 2>) {
    let plane = x.row(i);
    for at in plane.shape() {
        plane[at] = 100 * i.index() as u64 + (10 * at.coords()[0] + at.coords()[1]) as u64;
    }
}

#[test]
fn a_point_owns_a_row_on_devices_and_ranks() {
    everywhere_and_on_ranks(|flow| {
        let (x, y) = (flow.array([7, 3], (0..21).collect())?, flow.unwritten([7, 3]));
        [&x, &y].into_iter().try_for_each(|it| flow.spread(it))?;
        flow.parallel_for(1..7, sum_up_rows(x.halo(0), y.write()).on(flow.all_devices()))?;
        let sums = (1..7).flat_map(|row| [3 * row, 6 * row + 1, 9 * row + 3]);
        assert_eq!(flow.wait(&y)?, Vec::from_iter([0; 3].into_iter().chain(sums)));

        let cube = flow.unwritten([5, 2, 3]);
        let work = number_planes(cube.write()).partitioned(Partitioner::cyclic());
        flow.parallel_for(5, work.on(flow.all_devices()))?;
        flow.parallel_for([2, 3], reverse_columns(cube.rw()).on(flow.all_devices()))?;
        let planes =
            (0..5).rev().flat_map(|plane| [0, 1, 2, 10, 11, 12].map(|it| 100 * plane + it));
        assert_eq!(flow.take(cube)?, Vec::from_iter(planes));
        Ok(())
    });
}

#[kernel]
fn reduce_rows(i: Point, len: usize, x: View<f32, 2>, y: RowsMut<f32, 2>) {
    let (row, out) = (x.row(i).slice(len), y.row(i));
    (out[0], out[1]) = (row.reduce::<op::Add>(), row.reduce::<op::Max>());
    out[2] = out.slice(2).reduce::<op::Min>();
}

#[test]
fn a_row_of_any_length_is_reduced() {
    everywhere(|flow| {
        let x = flow.array([1, 4100], (1..=4100_u16).map(f32::from).collect())?;
        let y = flow.unwritten([1, 3]);
        for len in [1, 31, 32, 33, 2047, 2048, 2049, 4100] {
            let explanation = reduce_rows(len, &x, y.write()).explain(1);
            assert!(explanation.runs_in_vectors(), "{explanation}");
            flow.parallel_for(1, reduce_rows(len, &x, y.write()))?;
            assert_eq!(flow.wait(&y)?, [len * (len + 1) / 2, len, len].map(|it| it as f32));
        }
        flow.parallel_for(1, reduce_rows(0, &x, y.write()))?;
        assert_eq!(flow.wait(&y)?, [0.0, f32::NEG_INFINITY, f32::NEG_INFINITY]);
        Ok(())
    });
}

#[kernel]
fn fill_rows(th: thread_hierarchy![par(3), par(2)], rows: usize, y: RowsMut<u64, 2>) {
    for i in th.partition(rows) {
        for column in 0..y.extents()[1] {
            y.row(i)[column] = (10 * i.index() + column) as u64;
        }
    }
}

#[test]
fn a_launch_owns_the_rows_of_its_partition() {
    everywhere(|flow| {
        let y = flow.unwritten([4, 2]);
        flow.launch(fill_rows(4, y.write()).on(flow.all_devices()))?;
        assert_eq!(flow.wait(&y)?, [0, 1, 10, 11, 20, 21, 30, 31]);
        let outcome = flow.launch(fill_rows(3, y.rw()))?.wait();
        expect_error(outcome, ErrorKind::Index, &["spans 0..4 and the partition 0..3"]);
        Ok(())
    });
}

#[kernel]
fn set_in_slice(i: Point, start: usize, at: usize, y: RowsMut<u64, 2>) {
    y.row(i).slice(start..start + 2)[at] = 1;
}

#[test]
fn no_index_leaves_its_row() {
    everywhere(|flow| {
        let set = |rows, start, at| {
            let y = flow.array([2, 3], vec![0; 6])?;
            flow.parallel_for(rows, set_in_slice(start, at, y.rw()))?.wait()?;
            flow.take(y)
        };
        assert_eq!(set(2, 1, 1)?, [0, 0, 1, 0, 0, 1]);
        expect_error(set(2, 0, 2), ErrorKind::Index, &["index 2 is out of bounds for length 2"]);
        expect_error(
            set(2, 2, 1),
            ErrorKind::Index,
            &["index 3 is out of bounds for axis 1 of length 3"],
        );
        expect_error(set(3, 0, 0), ErrorKind::Shape, &["0..3 is not inside the first axes of"]);
        let cube = flow.unwritten([9, 2, 2]);
        let refused = flow.parallel_for([2, 3], reverse_columns(cube.write()));
        expect_error(refused, ErrorKind::Shape, &["is not inside the last axes of"]);
        Ok(())
    });
}

#[test]
fn check_mode_sees_through_a_row() {
    eagerly(cpu_settings(1, 1).check(1), |flow| {
        let (x, y) = (flow.array([2, 2], vec![1; 4])?, flow.unwritten([2, 2]));
        flow.parallel_for(1, sum_up_rows(&x, y.overwrite()))?;
        let outcome = flow.parallel_for(2, sum_up_rows(&y, x.rw()))?.wait();
        expect_error(outcome, ErrorKind::Unwritten, &["[1, 0]"]);
        Ok(())
    });
}

#[derive(Clone, Copy, Bundle)]
struct Outputs<const LEN: usize> {
    fields: [ViewMut<u64>; LEN],
}

#[kernel]
fn rotate_fields<const LEN: usize>(i: Point, old: [View<u64>; LEN], by: usize, new: Outputs<LEN>) {
    for field in 0..LEN {
        new.fields[field][i] += old[(field + by) % LEN][i.offset(1)];
    }
}

#[test]
fn an_array_of_views_is_a_parameter() {
    everywhere_and_on_ranks(|flow| {
        // There are more than an entry point has parameters for.
        let old: [_; 10] = std::array::from_fn(|at| flow.data(vec![at as u64, 50, 70]));
        let new: [_; 10] = std::array::from_fn(|_| flow.data(vec![0; 3]));
        let outputs = Outputs::bundle(new.each_ref().map(Data::rw));
        flow.parallel_for(3, rotate_fields(old.each_ref().map(Data::periodic), 3, &outputs))?;
        flow.parallel_for(2, rotate_fields(&old, 0, &outputs).on(flow.all_devices()))?;
        for (at, field) in (0..).zip(&new) {
            assert_eq!(flow.wait(field)?, [100, 140, (at + 3) % 10]);
        }
        Ok(())
    });
}

const FACTORS: [u64; 3] = [1, 10, 100];

#[device]
fn set_corner(pair: &mut ([[u64; 2]; 2], u64)) {
    let (matrix, value) = pair;
    matrix[0][1] = *value;
}

/// Forms that resemble those for arrays of views and for loops that are unrolled.
#[kernel]
#[allow(non_snake_case)]
fn lookalikes(i: Point, COUNT: usize, y: ViewMut<u64>) {
    let mut pair = ([[0; 2]; 2], 0);
    for at in 0..COUNT {
        pair.1 += FACTORS[at];
    }
    #[allow(unused_variables)]
    for at in 1..3 {
        let unused = 0;
        pair.1 += FACTORS[at];
    }
    set_corner(&mut pair);
    y[i] = pair.0[0][1];
}

#[test]
fn nested_arrays_and_variable_bounds_keep_their_meaning() {
    everywhere(|flow| {
        assert_eq!(output(flow, 1, |y| flow.parallel_for(1, lookalikes(2, y.write())))?, [121]);
        Ok(())
    });
}
