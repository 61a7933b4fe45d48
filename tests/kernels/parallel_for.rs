//! Kernels over points: shapes, stencils and reductions.

use std::sync::{Arc, Mutex};

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::common::{everywhere, expect_error, on, settings};
use crate::output;

#[kernel]
fn count_visits<const N: usize>(i: Point<N>, visits: ViewMut<u32, N>) {
    visits[i] += 1;
}

fn check_visits<const N: usize>(flow: &Flow, extents: [usize; N]) -> stf_core::Result<()> {
    let all = Shape::new(extents);
    let visits = flow.array(extents, vec![0; all.len()])?;
    flow.parallel_for(all, count_visits(visits.rw()))?;
    flow.parallel_for(all.inner(1), count_visits(visits.rw()).on(flow.all_devices()))?;
    let expected = all.into_iter().map(|point| 1 + u32::from(all.inner(1).contains(point)));
    assert!(flow.take(visits)?.into_iter().eq(expected), "{all}");
    Ok(())
}

#[test]
fn every_point_is_visited_once_at_every_rank() {
    everywhere(|flow| {
        check_visits(flow, [])?;
        [0, 1, 2, 17, 1138, 70_001].into_iter().try_for_each(|len| check_visits(flow, [len]))?;
        [[1, 500], [500, 1], [37, 41], [5, 0]]
            .into_iter()
            .try_for_each(|it| check_visits(flow, it))?;
        check_visits(flow, [7, 3, 65])?;
        check_visits(flow, [4, 5, 6, 7])
    });
}

#[test]
fn boxes_may_have_negative_and_far_bounds() {
    #[kernel]
    fn mark(i: Point<2>, origin: [i64; 2], marks: Shared<i64, 2>) {
        let [row, column] = i.coords();
        marks[i.offset([-origin[0], -origin[1]])] = row - column;
    }
    everywhere(|flow| {
        for [row, column] in [[-1, -2], [1 << 40, -(1 << 40)]] {
            let marks = flow.unwritten([2, 3]);
            let shape = [row..row + 2, column..column + 3];
            flow.parallel_for(shape, mark([row, column], marks.write()))?;
            assert_eq!(flow.take(marks)?, [0, -1, -2, 1, 0, -1].map(|step| row - column + step));
        }
        Ok(())
    });
}

#[test]
fn a_stencil_reads_its_neighbours() {
    #[kernel]
    fn laplacian(i: Point<2>, u: View<i64, 2>, out: ViewMut<i64, 2>) {
        out[i] = -9 * u[i];
        for step in Shape::new([-1..2, -1..2]) {
            out[i] += u[i.offset(step)];
        }
    }
    everywhere(|flow| {
        let cubes = Shape::new([30, 50]).into_iter().map(|[y, x]| y * y + x * x * x);
        let (u, out) =
            (flow.array([30, 50], cubes.collect())?, flow.array([30, 50], vec![-1; 1500])?);
        let interior = u.shape().inner(1);
        flow.parallel_for(interior, laplacian(&u, out.rw()))?;
        let expected = |[y, x]: [i64; 2]| if interior.contains([y, x]) { 6 + 18 * x } else { -1 };
        assert!(flow.take(out)?.into_iter().eq(u.shape().into_iter().map(expected)));
        Ok(())
    });
}

#[derive(Clone, Copy, Debug, PartialEq, Element)]
#[repr(C)]
struct Best {
    value: f64,
    at: usize,
}

struct ArgMax;

#[device]
impl Reduction<Best> for ArgMax {
    fn identity() -> Best {
        Best { value: f64::NEG_INFINITY, at: usize::MAX }
    }

    fn combine(a: Best, b: Best) -> Best {
        if b.value > a.value || (b.value == a.value && b.at < a.at) { b } else { a }
    }
}

#[kernel]
fn statistics(
    i: Point,
    x: View<u32>,
    sum: Reduce<op::Add, u32>,
    product: Reduce<op::Mul, u32>,
    all: Reduce<op::All, u32>,
    any: Reduce<op::Any, u32>,
    and: Reduce<op::BitAnd, u32>,
    or: Reduce<op::BitOr, u32>,
    xor: Reduce<op::BitXor, u32>,
    min: Reduce<op::Min, f64>,
    max: Reduce<op::Max, f64>,
    best: Reduce<ArgMax, Best>,
) {
    sum.combine(x[i]);
    product.combine(x[i]);
    all.combine((x[i] > 5) as u32);
    any.combine(x[i] & 64);
    and.combine(x[i]);
    or.combine(x[i]);
    xor.combine(x[i]);
    min.combine(x[i] as f64);
    max.combine(-(x[i] as f64));
    best.combine(Best { value: x[i] as f64, at: i.index() });
}

#[kernel]
fn by_remainder(i: Point, sums: Reduce<op::Add, [u64; 40]>, corner: Reduce<op::Min, [f32; 2]>) {
    let mut own = [0; 40];
    own[i.index() % 40] = i.index() as u64;
    sums.combine(own);
    corner.combine([i.index() as f32, -(i.index() as f32)]);
}

#[test]
fn arrays_are_reduced_element_by_element() {
    everywhere(|flow| {
        let (sums, corner) = (flow.scalar(), flow.scalar());
        flow.parallel_for(
            7..4000,
            by_remainder(sums.write(), corner.write()).on(flow.all_devices()),
        )?;
        let expected =
            std::array::from_fn(|rest| (7..4000).filter(|i| i % 40 == rest as u64).sum::<u64>());
        assert_eq!((flow.wait(&sums)?, flow.wait(&corner)?), (expected, [7.0, -3999.0]));
        Ok(())
    });
}

#[test]
fn many_reductions_run_at_once_and_are_the_identity_over_nothing() {
    everywhere(|flow| {
        for len in [0, 1, 5000] {
            let values: Vec<u32> = (0..len).map(|i| ((i * 37 + 4) % 1000) | 1).collect();
            let x = flow.data(values.clone());
            let integers = [(); 7].map(|()| flow.scalar());
            let ([a, b, c, d, e, f, g], best) =
                (integers.each_ref().map(Data::write), flow.scalar());
            let (min, max) = (flow.scalar(), flow.scalar());
            let work = statistics(&x, a, b, c, d, e, f, g, min.write(), max.write(), best.write());
            flow.parallel_for(x.shape(), work)?;

            let fold = |start, step: fn(u32, u32) -> u32| values.iter().copied().fold(start, step);
            let expected = [
                fold(0, u32::wrapping_add),
                fold(1, u32::wrapping_mul),
                fold(1, |all, x| all & u32::from(x > 5)),
                fold(0, |any, x| any | u32::from(x & 64 != 0)),
                fold(u32::MAX, |a, b| a & b),
                fold(0, |a, b| a | b),
                fold(0, |a, b| a ^ b),
            ];
            assert_eq!(integers.map(|result| flow.wait(&result).unwrap()), expected);
            let least = values.iter().min().map_or(f64::INFINITY, |&x| x.into());
            assert_eq!((flow.wait(&min)?, flow.wait(&max)?), (least, -least));
            let first_greatest = values.iter().position(|x| Some(x) == values.iter().max());
            assert_eq!(flow.wait(&best)?.at, first_greatest.unwrap_or(usize::MAX));
        }
        Ok(())
    });
}

#[kernel]
fn harmonic(i: Point, sum: Reduce<op::Add, f32>) {
    sum.combine(1.0 / (i.index() + 1) as f32);
}

#[test]
fn rw_continues_a_reduction_and_needs_a_value() {
    everywhere(|flow| {
        let sum = flow.scalar().named("sum");
        let refused = flow.parallel_for(2, harmonic(sum.rw()));
        expect_error(refused, ErrorKind::Unwritten, &["`harmonic`", "`sum`"]);
        flow.parallel_for(2, harmonic(sum.write()))?;
        flow.parallel_for(2, harmonic(sum.rw()))?;
        flow.parallel_for(0, harmonic(sum.rw()))?;
        assert_eq!(flow.wait(&sum)?, 3.0);
        flow.parallel_for(1, harmonic(sum.write()))?;
        assert_eq!(flow.wait(&sum)?, 1.0);
        Ok(())
    });
}

#[test]
fn a_float_reduction_gives_the_same_bits_with_any_workers() {
    let results = Arc::new(Mutex::new(Vec::new()));
    for (devices, workers) in [(1, 1), (1, 2), (3, 3), (1, 8)] {
        let results = Arc::clone(&results);
        on(settings(devices, workers), move |flow| {
            for _ in 0..5 {
                let sum = flow.scalar();
                flow.parallel_for(100_003, harmonic(sum.write()).on(flow.all_devices()))?;
                results.lock().unwrap().push(flow.wait(&sum)?);
            }
            Ok(())
        });
    }
    let results = results.lock().unwrap();
    assert!((results[0] - 12.090_176).abs() < 1e-4, "{results:?}");
    assert_eq!(*results, [results[0]; 40]);
}

#[test]
fn atomics_lose_no_update() {
    #[kernel]
    fn hammer(i: Point, cells: Atomic<i64>, real: Atomic<f64>, tickets: Shared<i64>) {
        let n = i.coords()[0];
        tickets[cells[0].fetch_add(1) as usize] = 1;
        cells[1].fetch_sub(2);
        cells[2].fetch_min(-n);
        cells[3].fetch_max(n);
        cells[4].fetch_or(1 << (n % 40));
        cells[5].fetch_xor(n);
        cells[6].fetch_and(n | 1);
        cells[8].fetch_add(cells[7].swap(n));
        let mut seen = cells[9].load();
        loop {
            let old = cells[9].compare_and_swap(seen, seen + 3);
            if old == seen {
                break;
            }
            seen = old;
        }
        real[0].fetch_add(0.25);
        real[1].fetch_max(n as f64);
        real[2].store(1.5);
    }
    everywhere(|flow| {
        let mut start = vec![0; 10];
        start[6] = -1;
        let (cells, real) = (flow.data(start), flow.data(vec![0.0; 3]));
        let tickets = output(flow, 10_001, |tickets| {
            flow.parallel_for(10_001, hammer(cells.rw(), real.rw(), tickets.rw()))
        })?;
        assert_eq!(tickets, [1; 10_001]);
        let cells = flow.take(cells)?;
        assert_eq!(cells[..7], [10_001, -20_002, -10_000, 10_000, (1 << 40) - 1, 10_000, 1]);
        assert_eq!((cells[7] + cells[8], cells[9]), (50_005_000, 30_003));
        assert_eq!(flow.take(real)?, [2500.25, 10_000.0, 1.5]);
        Ok(())
    });
}

#[test]
fn a_shape_outside_a_written_view_is_refused() {
    everywhere(|flow| {
        let visits = flow.array([2, 3], vec![0; 6])?.named("visits");
        for shape in [[0..2, 0..4], [-1..2, 0..3], [2..3, 0..3]] {
            let refused = flow.parallel_for(shape, count_visits(visits.rw()));
            expect_error(refused, ErrorKind::Shape, &["`count_visits`", "`visits`", "[2, 3]"]);
        }
        let sum = flow.scalar();
        let too_long = flow.parallel_for(usize::MAX, harmonic(sum.write()));
        expect_error(too_long, ErrorKind::Resources, &["`harmonic`", "overflows"]);
        let too_many = flow.parallel_for([1 << 32, 1 << 32], count_visits(visits.rw()));
        expect_error(too_many, ErrorKind::Resources, &["overflows"]);
        Ok(())
    });
}
