//! However a GPU deals the points of a `parallel_for` to threads, each is visited once.

use stf_core::ErrorKind;
use stf_core::prelude::*;
use stf_kernels::{Algorithms, random};

use crate::common::{eagerly, expect_error, mixed_settings, settings};

#[kernel]
fn count_visit<const N: usize>(i: Point<N>, visits: ViewMut<u8, N>) {
    visits[i] += 1;
}

/// It reads from another row, so its threads walk down wherever they can.
#[kernel]
fn count_from_above(i: Point<3>, ones: View<u8, 3>, visits: ViewMut<u8, 3>) {
    visits[i] += ones[i.offset([0, -1, 0])];
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn boxes_of_any_size_and_alignment_are_covered_exactly() {
    for devices in [1, 3] {
        eagerly(settings(devices, 2), |flow| {
            let mut random = fastrand::Rng::with_seed(1);
            for columns in [1, 31, 32, 33, 63, 64, 65, 100, 128, 1023, 1024, 1025, 2100] {
                let [planes, rows] = [random.usize(1..5), random.usize(1..20)];
                let [top, left] = [random.usize(1..4), random.usize(..40)];
                let extents = [planes, top + rows + 1, left + columns + 1];
                let inside = [0..planes, top..top + rows, left..left + columns];
                let len = extents.iter().product();
                let (ones, visits) =
                    (flow.array(extents, vec![1; len])?, flow.array(extents, vec![0; len])?);
                flow.parallel_for(inside.clone(), count_visit(visits.rw()).on(flow.all_devices()))?;
                flow.parallel_for(
                    inside.clone(),
                    count_from_above(&ones, visits.rw()).on(flow.all_devices()),
                )?;
                let expected = |at: usize| {
                    let (row, column) = (at / extents[2] % extents[1], at % extents[2]);
                    2 * u8::from(inside[1].contains(&row) && inside[2].contains(&column))
                };
                assert!(flow.take(visits)?.into_iter().eq((0..len).map(expected)), "{inside:?}");
            }
            Ok(())
        });
    }
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn more_rows_of_blocks_than_a_grid_is_high_are_covered() {
    #[kernel]
    fn count_row(i: Point<2>, rows: Shared<u8>) {
        if i.coords()[1] == 0 {
            rows[i.coords()[0] as usize] += 1;
        }
    }
    eagerly(settings(1, 2), |flow| {
        let rows = flow.data(vec![0; 65_537]);
        flow.parallel_for([rows.len(), 1024], count_row(rows.rw()))?;
        assert!(flow.take(rows)?.iter().all(|&visits| visits == 1));
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn an_enormous_task_ends_when_it_faults() {
    #[kernel]
    fn read_point(i: Point, x: View<u8>) {
        assert!(x[i] == 0);
    }
    #[kernel]
    fn read_thread(th: thread_hierarchy![par(_), con(32)], x: View<u8>) {
        assert!(x[th.rank()] == 0);
    }
    eagerly(settings(1, 2), |flow| {
        let x = flow.data(vec![0; 100_000]);
        expect_error(
            flow.parallel_for(1 << 50, read_point(&x))?.wait(),
            ErrorKind::Index,
            &["index 100000 "],
        );
        let launched = flow.launch(read_thread(&x).widths([1 << 30]))?;
        expect_error(launched.wait(), ErrorKind::Index, &["index 100000 "]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_product_in_register_tiles_has_the_bits_of_the_cpus() {
    eagerly(mixed_settings(1), |flow| {
        let matrix = |[rows, columns]: [usize; 2]| {
            let values = (0..rows * columns).map(|at| random::<f32>(rows as u64, at as u64) - 0.5);
            flow.array([rows, columns], values.collect())
        };
        let (a, b) = (matrix([259, 70])?, matrix([70, 513])?);
        let [cpu, gpu] = [0, 1].map(|device| {
            let product = flow.unwritten([259, 513]);
            Algorithms::new(flow).on(flow.device(device)?).matrix_product(&a, &b, &product)?;
            flow.take(product)
        });
        assert!(cpu? == gpu?);
        Ok(())
    });
}
