//! The name of the array in an index error.

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::common::{everywhere, expect_error};

#[derive(Clone, Copy, Bundle)]
struct Matrix {
    values: View<u32, 2>,
}

const TABLE: [[u32; 2]; 3] = [[0; 2]; 3];

macro_rules! either_of_two {
    () => {
        #[device]
        fn either(first: View<u32>, second: [u32; 2], at: usize) -> u32 {
            first[0] + second[at]
        }
    };
}
either_of_two!();

#[kernel]
fn look_up(only: Point<0>, how: u32, at: usize, x: View<u32>, matrix: Matrix, y: ViewMut<u32, 0>) {
    let mut local = [0; 4];
    match how {
        0 => y[only] = x[at],
        1 => y[only] = matrix.values[[0, at]],
        2 => y[only] = TABLE[at][0],
        3 => y[only] = TABLE[0][at],
        4 => local[at] += 1,
        5 => y[only] = matrix.values.row(0)[at],
        6 => {
            // Inlining the closure gives this `x` another name.
            let read = |x: View<u32>| x[at];
            y[only] = read(x);
        }
        _ => y[only] = either(x, [local[0]; 2], at),
    }
}

#[spawnable]
async fn overreach(th: DeviceThread<Shared<u32>>, at: usize) {
    let counts = th.data();
    counts[at] = 1;
}

#[test]
fn an_index_error_names_its_array() {
    #[kernel(split)]
    async fn spill(th: thread_hierarchy![par(1), con(8)], x: View<u32>) {
        let tile = th.inner().scratch::<u32, 7>();
        tile[th.rank()] = x[0];
        th.inner().sync().await;
    }

    everywhere(|flow| {
        let (x, values) = (flow.data(vec![0; 5]), flow.array([2, 3], vec![0; 6])?);
        let arrays = [
            "length 5 in `x`",
            "axis 1 of length 3 in `matrix.values`",
            "length 3 in `TABLE`",
            "length 2 in `TABLE[..]`",
            "length 4 in `local`",
            "axis 1 of length 3 in `matrix.values.row(..)`",
            "length 5 in `x`",
            // All of a macro's code has one location, which does not tell its arrays apart.
            "length 2",
        ];
        for (how, array) in (0..).zip(arrays) {
            let work = look_up(how, 7, &x, Matrix::bundle(&values), flow.scalar().write());
            let text = format!("index 7 is out of bounds for {array} at ");
            expect_error(flow.parallel_for((), work)?.wait(), ErrorKind::Index, &[&text]);
        }
        expect_error(flow.launch(spill(&x))?.wait(), ErrorKind::Index, &["for length 7 in `tile`"]);
        let threads = flow.open(ThreadScope::new(x.rw()))?;
        threads.spawn(overreach(7))?;
        expect_error(threads.close().wait(), ErrorKind::Index, &["for length 5 in `counts`"]);
        Ok(())
    });
}
