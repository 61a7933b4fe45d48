//! Other crates' arrays, numbers and executors, and code outside the flow.

use std::collections::BTreeMap;
use std::sync::mpsc;

use ndarray::{Array2, Axis, ShapeBuilder, Slice, array};
use num_complex::{Complex, Complex64};
use stf_core::prelude::*;
use stf_core::{ErrorKind, Layout};
use stf_kernels::{axpy, fill};

use crate::common::{TIMEOUT, eagerly, everywhere, expect_error, on, settings};

#[test]
fn an_ndarray_goes_in_and_out_in_its_layout_without_a_copy() {
    on(settings(1, 2), |flow| {
        for (is_f, layout) in [(false, Layout::RowMajor), (true, Layout::ColumnMajor)] {
            let array = Array2::from_shape_fn((2, 3).set_f(is_f), |(i, j)| (10 * i + j) as i32);
            let (start, data) = (array.as_ptr(), flow.ndarray(array)?);
            assert_eq!((data.layout(), data.shape()), (layout, Shape::new([2, 3])));
            flow.parallel_for([1, 3], axpy(1, &flow.ndarray(array![[100, 200, 300]])?, data.rw()))?;
            flow.task(data.rw(), |mut a| a.as_ndarray_mut().column_mut(0).fill(-1))?;
            assert_eq!(flow.task(&data, |a| a.as_ndarray().row(1).sum())?.wait()?, 22);
            let array = flow.take_ndarray(data)?;
            assert_eq!((array.as_ptr(), array), (start, array![[-1, 201, 302], [-1, 11, 12]]));
        }
        for rows in [Slice::from(1..2), Slice::new(0, None, -2), Slice::from(..0)] {
            let sliced = || array![[1, 2, 3], [4, 5, 6], [7, 8, 9]].slice_axis_move(Axis(0), rows);
            assert_eq!(flow.take_ndarray(flow.ndarray(sliced())?)?, sliced());
        }
        Ok(())
    });
}

#[test]
fn ndarray_views_are_borrowed_unless_they_have_gaps() {
    on(settings(1, 2), |flow| {
        let (x, mut y) = (array![[1, 2], [3, 4]], Array2::zeros((3, 2)));
        flow.scope(|scope| {
            expect_error(
                scope.borrow_ndarray(x.column(0)),
                ErrorKind::Shape,
                &["neither row-major"],
            );
            let (x, y) = (
                scope.borrow_ndarray(x.t())?,
                scope.borrow_ndarray_mut(y.slice_axis_mut(Axis(0), Slice::from(1..)))?,
            );
            flow.parallel_for(y.shape(), axpy(1, &x, y.rw()))
        })?;
        assert_eq!(y, array![[0, 0], [1, 3], [2, 4]]);
        Ok(())
    });
}

#[test]
fn complex_arithmetic_is_that_of_the_crate() {
    #[kernel]
    fn mix<T: Real>(
        i: Point,
        c: Complex<T>,
        z: ViewMut<Complex<T>>,
        sum: Reduce<op::Add, Complex<T>>,
    ) {
        let own = z[i];
        z[i] = own.mul(c).add(own.conj()).div(c).sub(c.scale(own.norm_sqr()));
        z[i].im += own.re;
        sum.combine(own);
    }
    everywhere(|flow| {
        let (c, values) = (
            Complex64::new(0.3, -1.7),
            Vec::from_iter((0..50).map(|n| Complex::new(f64::from(n), 0.5))),
        );
        let (z, sum) = (flow.data(values.clone()), flow.scalar());
        flow.parallel_for(50, mix(c, z.rw(), sum.write()))?;
        let expected =
            |z: &Complex64| (z * c + z.conj()) / c - c * z.norm_sqr() + Complex::new(0.0, z.re);
        assert_eq!(flow.wait(&z)?, Vec::from_iter(values.iter().map(expected)));
        assert_eq!(flow.wait(&sum)?, Complex::new(1225.0, 25.0));
        Ok(())
    });
}

#[test]
fn an_object_is_ordered_and_poisoned_like_an_array() {
    everywhere(|flow| {
        let (words, x) = (flow.object(BTreeMap::new()).named("words"), flow.unwritten([2]));
        for n in 0..20 {
            flow.parallel_for(2, fill(n, x.write()))?;
            flow.task((&x, words.rw()), |(x, words)| words.insert(words.len().to_string(), x[1]))?;
        }
        assert_eq!(flow.task(&words, |words| words["13"])?.wait()?, 13);
        assert_eq!(flow.take_object(words.clone())?.len(), 20);
        expect_error(flow.task(&words, |_| ()), ErrorKind::Unavailable, &["`words` was moved out"]);
        let torn = flow.object(String::new());
        flow.task(torn.rw(), |_| panic!("half way"))?;
        expect_error(flow.take_object(torn), ErrorKind::Panic, &["half way"]);
        Ok(())
    });
}

#[test]
fn frozen_data_is_lent_in_place_and_refuses_what_would_disturb_it() {
    everywhere(|flow| {
        let values = vec![1, 2, 3];
        let (start, x, y) = (values.as_ptr(), flow.data(values).named("x"), flow.data(vec![1; 3]));
        flow.parallel_for(3, axpy(1, &y, x.rw()))?;
        let (first, second) = (flow.freeze(&x)?, flow.freeze(&x)?);
        assert_eq!((first.as_ptr(), &*first), (start, &[2, 3, 4][..]));
        flow.parallel_for(3, axpy(1, &x, y.rw()))?;
        drop(first);
        expect_error(flow.task(x.rw(), |_| ()), ErrorKind::Unavailable, &["`x` is frozen"]);
        expect_error(
            flow.task(x.slice(1)?.rw(), |_| ()),
            ErrorKind::Unavailable,
            &["`x` is frozen"],
        );
        expect_error(flow.take(x.clone()), ErrorKind::Unavailable, &["`x` is frozen"]);
        drop(second);

        let mut lent = flow.freeze_mut(&x)?;
        expect_error(flow.wait(&x), ErrorKind::Unavailable, &["frozen for writing"]);
        lent[0] = 100;
        drop(lent);
        flow.parallel_for(3, axpy(1, &x, y.rw()))?;
        assert_eq!(flow.wait(&y)?, [103, 7, 9]);

        flow.task(x.rw(), |_| panic!("spoilt"))?;
        expect_error(flow.freeze(&x), ErrorKind::Panic, &["spoilt"]);
        flow.task(x.write(), |x| x.fill(0))?;
        flow.scope(|scope| {
            Ok(expect_error(flow.freeze(&scope.borrow(&[1])), ErrorKind::Usage, &["borrowed"]))
        })
        .map(drop)
    });
}

/// The first task ends only if the executor's one thread goes on to another future meanwhile.
#[test]
fn awaiting_leaves_a_tokio_thread_free() {
    eagerly(settings(1, 1), |flow| {
        let (x, (open, gate)) = (flow.data(vec![1; 100]), mpsc::channel());
        let y = flow.data(vec![0; 100]);
        flow.task(x.rw(), move |x| x[0] = gate.recv_timeout(TIMEOUT).unwrap())?;
        let kernel = flow.parallel_for(100, axpy(2, &x, y.rw()))?;
        let plan =
            flow.run(&flow.record(|| flow.parallel_for(100, axpy(1, &x, y.rw())))?.repeat(3)?)?;
        let result = flow.task(&y, |y| (y[0], std::thread::current().id()))?;
        let (value, thread) =
            tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
                let waiting =
                    tokio::spawn(async { kernel.await.and(plan.await).and(result.await) });
                tokio::task::yield_now().await;
                assert!(!waiting.is_finished());
                open.send(7).unwrap();
                waiting.await.unwrap()
            })?;
        assert!(value == 35 && thread != std::thread::current().id());
        Ok(())
    });
}
