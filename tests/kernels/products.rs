//! Transposed, accumulating and batched matrix products, against plain loops.

use stf_core::prelude::*;
use stf_core::{ColumnMajor, ErrorKind, Result};
use stf_kernels::{Algorithms, Product, random};

use crate::algorithms::both_ways;
use crate::common::{cpu_settings, eagerly, expect_error, on, settings};

fn noise(seed: u64, len: usize) -> Vec<i32> {
    (0..len as u64).map(|at| random(seed, at)).collect()
}

#[derive(Clone, Copy, Debug)]
struct Case {
    /// Of `a`, `b` and `c`.
    batches: [usize; 3],
    /// The rows, the terms of each sum, and the columns.
    sizes: [usize; 3],
    transposes: [bool; 2],
}

impl Case {
    /// `c = 3 a b - 2 c`, in integers that wrap around.
    fn check(self, flow: &Flow, algorithms: &Algorithms<'_>) -> Result<()> {
        let Self { batches, sizes: [rows, inner, columns], transposes } = self;
        let stored = |factor: usize, [rows, columns]: [usize; 2]| match transposes[factor] {
            true => [batches[factor], columns, rows],
            false => [batches[factor], rows, columns],
        };
        let extents =
            [stored(0, [rows, inner]), stored(1, [inner, columns]), [batches[2], rows, columns]];
        let values = [0, 1, 2].map(|at| noise(at as u64, extents[at].iter().product()));
        let [a, b, c] = [0, 1, 2].map(|at| flow.array(extents[at], values[at].clone()).unwrap());
        let mut form = Product::new().scale(3).accumulate(-2);
        form = if transposes[0] { form.transpose_a() } else { form };
        form = if transposes[1] { form.transpose_b() } else { form };
        algorithms.general_product(form, &a, &b, &c)?;

        let element = |factor: usize, matrix: usize, row: usize, column: usize| {
            let [batch, height, width] = extents[factor];
            let (row, column) = if transposes[factor] { (column, row) } else { (row, column) };
            values[factor][(matrix % batch * height + row) * width + column]
        };
        for (at, found) in flow.take(c)?.into_iter().enumerate() {
            let (matrix, row, column) = (at / columns / rows, at / columns % rows, at % columns);
            let term = |k| element(0, matrix, row, k).wrapping_mul(element(1, matrix, k, column));
            let sum = (0..inner).map(term).fold(0, i32::wrapping_add);
            let expected = sum.wrapping_mul(3).wrapping_sub(values[2][at].wrapping_mul(2));
            assert_eq!(found, expected, "element {at} of {self:?}");
        }
        Ok(())
    }
}

const TRANSPOSES: [[bool; 2]; 4] = [[false, false], [true, false], [false, true], [true, true]];

#[test]
fn each_form_is_right_as_a_kernel_and_as_a_cpu_body() {
    on(settings(3, 2), |flow| {
        let batches = [[2, 2, 2], [1, 3, 3], [2, 1, 2], [1, 1, 2]];
        for algorithms in both_ways(flow) {
            for (batches, transposes) in batches.into_iter().zip(TRANSPOSES) {
                for sizes in [[17, 19, 18], [2, 0, 3], [0, 2, 3]] {
                    Case { batches, sizes, transposes }.check(flow, &algorithms)?;
                }
            }
            let none = Case { batches: [0, 1, 0], sizes: [2; 3], transposes: [false; 2] };
            none.check(flow, &algorithms)?;
        }
        Ok(())
    });
}

#[test]
fn a_product_with_many_large_tiles_is_right() {
    eagerly(settings(1, 2), |flow| {
        let algorithms = Algorithms::new(flow).kernels_only();
        for (batches, sizes, transposes) in
            [([1; 3], [257, 3, 515], [false, true]), ([1, 32, 32], [64, 17, 64], [true, false])]
        {
            Case { batches, sizes, transposes }.check(flow, &algorithms)?;
        }
        Ok(())
    });
}

#[test]
fn the_cpu_is_right_for_each_shape_that_it_treats_apart() {
    eagerly(cpu_settings(1, 3), |flow| {
        let small = [[1, 1, 1], [5, 3, 13], [1, 70, 1], [2, 600, 2]];
        let thin = [[1, 70, 2100], [3, 5, 33], [40, 70, 1], [800, 3, 9]];
        let tiled = [[7, 300, 17], [7, 260, 130], [13, 2, 270], [2, 4200, 3]];
        for sizes in small.into_iter().chain(thin).chain(tiled) {
            for transposes in TRANSPOSES {
                Case { batches: [1; 3], sizes, transposes }.check(flow, &Algorithms::new(flow))?;
            }
        }
        for (count, sizes) in [(1500, [2; 3]), (3, [13, 2, 270]), (3, [1, 4200, 2])] {
            let batch = Case { batches: [count, 1, count], sizes, transposes: [false; 2] };
            batch.check(flow, &Algorithms::new(flow))?;
        }
        Ok(())
    });
}

#[test]
#[cfg(not(debug_assertions))] // A debug build would take a minute.
fn the_cpu_is_right_for_a_large_result_with_long_sums() {
    eagerly(cpu_settings(1, 3), |flow| {
        let case = Case { batches: [1; 3], sizes: [259, 4200, 261], transposes: [false, true] };
        case.check(flow, &Algorithms::new(flow))
    });
}

#[test]
fn any_matrix_can_be_column_major() {
    on(settings(1, 2), |flow| {
        for layouts in 0..8 {
            let matrix =
                |bit: usize, extents, by_rows: &[i32], by_columns: &[i32]| match layouts >> bit & 1
                {
                    0 => flow.array(extents, by_rows.to_vec()),
                    _ => flow.array(ColumnMajor(extents), by_columns.to_vec()),
                };
            let a = matrix(0, [2, 3], &[1, 2, 3, 4, 5, 6], &[1, 4, 2, 5, 3, 6])?;
            let b = matrix(1, [3, 2], &[1, 0, 0, 1, 2, 3], &[1, 0, 2, 0, 1, 3])?;
            let c = matrix(2, [2, 2], &[0; 4], &[0; 4])?;
            Algorithms::new(flow).matrix_product(&a, &b, &c)?;
            Algorithms::new(flow).transpose(&a, &b)?;
            let rows =
                flow.task((&c, &b), |(c, b)| [c[[0, 1]], c[[1, 0]], b[[0, 1]], b[[1, 0]]])?;
            assert_eq!(rows.wait()?, [11, 16, 4, 2], "layouts {layouts:03b}");
        }
        Ok(())
    });
}

#[test]
fn the_old_result_counts_only_if_beta_is_not_zero() {
    on(settings(1, 2), |flow| {
        let a = flow.array([1, 1], vec![3.0_f32])?;
        for algorithms in both_ways(flow) {
            let c = flow.array([1, 1], vec![f32::NAN])?;
            algorithms.general_product(Product::new().accumulate(0.0), &a, &a, &c)?;
            assert_eq!(flow.take(c)?, [9.0]);
            let (onto, c) = (Product::new().accumulate(1.0), flow.unwritten([1, 1]).named("c"));
            expect_error(
                algorithms.general_product(onto, &a, &a, &c),
                ErrorKind::Unwritten,
                &["`c`"],
            );
            expect_error(algorithms.general_product(onto, &a, &a, &a), ErrorKind::Overlap, &[]);
        }
        Ok(())
    });
}

#[test]
fn batches_that_do_not_fit_are_refused() {
    eagerly(settings(1, 2), |flow| {
        let refuse = |form, extents: [[usize; 3]; 3], phrase| {
            let [a, b, c] = [0, 1, 2].map(|at| flow.unwritten::<i32, 3>(extents[at]));
            let (b, c) = (b.named("b"), c.named("c"));
            let refused = Algorithms::new(flow).general_product(form, &a, &b, &c);
            expect_error(refused, ErrorKind::Shape, &["`general_product`", phrase]);
        };
        let plain = Product::new();
        refuse(plain, [[2, 3, 4], [3, 4, 5], [2, 3, 5]], "`b` to have the extents [2, 4, 5]");
        refuse(plain, [[1, 3, 4], [2, 4, 5], [1, 3, 5]], "`c` to have the extents [2, 3, 5]");
        let turned = plain.transpose_b();
        refuse(turned, [[2, 3, 4], [2, 4, 5], [2, 3, 4]], "`b` to have the extents [2, 4, 4]");
        Ok(())
    });
}
