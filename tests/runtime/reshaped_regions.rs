//! `reshape`, and the regions of its results.

use stf_core::prelude::*;
use stf_core::{ColumnMajor, ErrorKind, Flat, Layout};
use stf_kernels::{axpy, fill};

use crate::common::{everywhere, everywhere_and_on_ranks, expect_error, on, settings};

fn counting(flow: &Flow, len: i32) -> Data<i32> {
    flow.data((0..len).collect()).named("x")
}

#[test]
fn every_rank_has_the_same_elements() {
    everywhere_and_on_ranks(|flow| {
        let x = counting(flow, 12);
        flow.spread(&x)?;
        let (a, cube) = (x.reshape([3, 4])?, x.reshape([2, 1, 3, 2])?);
        flow.parallel_for([3, 1], fill(-1, a.slice([0..3, 1..2])?.write()))?;
        let top = cube.slice([0..1, 0..1, 0..3, 0..2])?.reshape([1, 2, 3])?;
        flow.parallel_for([1, 2, 3], axpy(10, &x.slice(6..12)?.reshape([1, 2, 3])?, top.rw()))?;
        let last = a.slice([2..3, 3..4])?.reshape([])?;
        flow.task(last.rw(), |last| *last = 0)?;
        let expected = [60, 69, 82, -7, 104, 109, 6, 7, 8, -1, 10, 0];
        assert_eq!([flow.wait(&a)?, flow.wait(&cube)?, flow.wait(&x)?], [expected; 3]);
        assert_eq!(flow.wait(&flow.value(5).reshape([1, 1])?)?, [5]);
        Ok(())
    });
}

#[test]
fn data_that_is_not_contiguous_is_reshaped_in_row_major_order() {
    everywhere_and_on_ranks(|flow| {
        let a = flow.array(ColumnMajor([2, 3]), vec![1, 4, 2, 5, 3, 6])?.named("a");
        let flat = a.reshape([6])?;
        assert_eq!(flow.wait(&flat)?, [1, 2, 3, 4, 5, 6]);
        assert_eq!(flow.wait(&a.transposed()?.reshape([2, 3])?)?, [1, 4, 2, 5, 3, 6]);
        flow.parallel_for(3, fill(0, flat.tiles([3])?[1].write()))?;
        flow.task(Flat(a.slice([0..2, 1..3])?.reshape([4, 1])?.rw()), |all| all[1] = 9)?;
        assert_eq!(flow.wait(&a)?, [1, 0, 2, 0, 9, 0]);
        expect_error(flat.slice(2..4), ErrorKind::Shape, &["`a.as-6`", "not contiguous"]);
        expect_error(a.reshape([3, 2])?.transposed(), ErrorKind::Shape, &["not contiguous"]);
        Ok(())
    });
}

#[test]
fn a_reshape_is_named_and_compared_by_its_elements() {
    on(settings(1, 2), |flow| {
        let x = counting(flow, 12);
        let (a, b) = (x.reshape([3, 4])?, x.reshape([6, 2])?);
        assert!(a.is_same_as(&b.reshape([3, 4])?) && a.reshape([12])?.is_same_as(&x));
        assert!(a.slice([1..2, 0..4])?.reshape([4])?.is_same_as(&x.slice(4..8)?));
        assert_eq!(a.layout(), Layout::RowMajor);
        let (even, odd) = (a.slice([0..3, 2..3])?, b.slice([0..6, 1..2])?);
        assert_eq!(even.name(), "x.as-3x4[0..3][2..3]");
        assert_eq!(x.slice(2..8)?.reshape([2, 3])?.name(), "x[2..8].as-2x3");
        assert!(!even.overlaps(&odd) && even.overlaps(&x.slice(6..7)?));
        flow.task((even.rw(), odd.rw()), |_| ())?;
        let refused = flow.task((&even, x.slice(5..7)?.rw()), |_| ());
        expect_error(refused, ErrorKind::Overlap, &["`x.as-3x4[0..3][2..3]`", "`x[5..7]`"]);
        Ok(())
    });
}

#[test]
fn another_number_of_elements_is_refused() {
    on(settings(1, 2), |flow| {
        let x = counting(flow, 12);
        expect_error(x.reshape([5, 2]), ErrorKind::Shape, &["`x`", "[5, 2]", "12 elements"]);
        expect_error(x.reshape([]), ErrorKind::Shape, &["12 elements"]);
        expect_error(x.reshape([(1 << 62) + 3, 4]), ErrorKind::Shape, &["12 elements"]);
        let none = x.slice(3..3)?;
        expect_error(none.reshape([0, usize::MAX]), ErrorKind::Shape, &["0 elements"]);
        let empty = none.reshape([1 << 40, 0, 1 << 40])?;
        assert!(!empty.overlaps(&x.slice(2..5)?));
        assert!(flow.wait(&empty.slice([1..2, 0..0, 5..9])?)?.is_empty());
        Ok(())
    });
}

#[test]
fn reshapes_follow_what_a_plan_is_rebound_to() {
    everywhere_and_on_ranks(|flow| {
        let (x, y, z) = (counting(flow, 6), flow.data(vec![1; 6]), flow.data(vec![2; 8]));
        let a = x.reshape([2, 3])?;
        let plan = flow.record(|| {
            flow.parallel_for(
                [1, 3],
                axpy(10, &a.slice([0..1, 0..3])?, a.slice([1..2, 0..3])?.rw()),
            )
        })?;
        flow.run(&plan.with(&x, &y)?)?;
        flow.run(&plan.with(&x, &z.slice(2..8)?)?)?;
        let other = flow.array([2, 3], vec![3; 6])?;
        flow.run(&plan.with(&a, &other)?)?;
        assert_eq!(flow.wait(&y)?, [1, 1, 1, 11, 11, 11]);
        assert_eq!(flow.wait(&z)?, [2, 2, 2, 2, 2, 22, 22, 22]);
        assert_eq!(flow.wait(&other)?, [3, 3, 3, 33, 33, 33]);

        let column = flow.record(|| flow.task(&a.slice([0..2, 1..2])?, |_| ()))?;
        let strided = flow.data(vec![0; 12]).step_by([2])?;
        expect_error(column.with(&x, &strided), ErrorKind::Shape, &["`x.as-2x3[0..2][1..2]`"]);
        Ok(())
    });
}

#[test]
fn a_reshape_of_an_unwritten_array_is_unwritten_until_a_task_has_written_it() {
    everywhere(|flow| {
        let x = flow.unwritten::<i32, 1>([4]);
        let (a, left) = (x.reshape([2, 2])?, flow.value(0));
        expect_error(flow.wait(&a), ErrorKind::Unwritten, &["as-2x2"]);
        let turn = flow.record(|| {
            flow.parallel_for([2, 2], fill(1, a.write()))?;
            flow.parallel_for((), fill(0, left.write()))
        })?;
        flow.run(&turn.repeat_while(&left)?)?;
        expect_error(flow.wait(&a), ErrorKind::Unwritten, &["no iteration"]);
        flow.parallel_for([1, 2], fill(2, a.write()))?;
        flow.task(a.accumulate::<op::Add>(), |mut a| a[[1, 1]] += 3)?;
        assert_eq!(flow.wait(&x)?, [2, 2, 0, 3]);
        Ok(())
    });
}
