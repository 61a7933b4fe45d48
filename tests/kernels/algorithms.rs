//! `stf_kernels::Algorithms`, against plain loops.

use std::cmp::Ordering;

use stf_core::prelude::*;
use stf_core::{ErrorKind, Result};
use stf_kernels::{Algorithms, RadixKey, Uniform, random};

use crate::common::{cpu_settings, everywhere, expect_error, on, settings};
use crate::output;

/// The usual choice, which on the CPU is the bodies for it, and then the kernels. A GPU has only those.
pub fn both_ways(flow: &Flow) -> Vec<Algorithms<'_>> {
    let usual = Algorithms::new(flow).on(flow.all_devices());
    let has_bodies = flow.prefers_cpu_body(Some(flow.all_devices()));
    Vec::from_iter([usual.clone()].into_iter().chain(has_bodies.then(|| usual.kernels_only())))
}

/// Empty, single, ragged, exactly a tile, and many tiles. Futures are too slow for the last.
fn at_each_size(
    scenario: impl Fn(&Flow, &Algorithms<'_>, usize) -> Result<()> + Copy + Send + 'static,
) {
    let large = if cfg!(debug_assertions) { 70_001 } else { 1_000_003 };
    for (settings, large) in [(settings(3, 2), large), (cpu_settings(1, 2).splitting(false), 4000)]
    {
        on(settings, move |flow| {
            for algorithms in both_ways(flow) {
                let lens = [0, 1, 1003, 3840, large];
                lens.into_iter().try_for_each(|len| scenario(flow, &algorithms, len))?;
            }
            Ok(())
        });
    }
}

fn noise<T: Uniform>(len: usize) -> Vec<T> {
    (0..len as u64).map(|at| random(1, at)).collect()
}

#[test]
fn scans_match_a_running_total() {
    at_each_size(|flow, algorithms, len| {
        let values = noise::<i32>(len);
        let x = flow.data(values.clone());
        let sums = output(flow, len, |y| algorithms.inclusive_scan::<op::Add, _>(&x, y))?;
        let most = output(flow, len, |y| algorithms.exclusive_scan::<op::Max, _>(&x, y))?;
        algorithms.inclusive_scan::<op::Add, _>(&x, &x)?;
        assert!(flow.take(x)? == sums, "in place");
        let mut expected = (0_i32, i32::MIN);
        for (at, value) in values.into_iter().enumerate() {
            assert_eq!(
                (sums[at], most[at]),
                (expected.0.wrapping_add(value), expected.1),
                "at {at}"
            );
            expected = (sums[at], expected.1.max(value));
        }
        Ok(())
    });
}

#[test]
fn compaction_keeps_the_order() {
    at_each_size(|flow, algorithms, len| {
        let flags: Vec<_> = noise::<u8>(len).into_iter().map(|flag| flag % 3).collect();
        let expected: Vec<_> = (0..len).filter(|&at| flags[at] != 0).collect();
        let (x, flags, count) = (flow.data((0..len).collect()), flow.data(flags), flow.scalar());
        let kept =
            output(flow, expected.len(), |kept| algorithms.compact(&x, &flags, kept, &count))?;
        assert_eq!(flow.wait(&count)?, expected.len());
        assert!(kept == expected);
        Ok(())
    });
}

#[test]
fn histograms_skip_what_is_in_no_bin() {
    at_each_size(|flow, algorithms, len| {
        let values = noise::<i16>(len);
        let x = flow.data(values.clone());
        for bins in [0, 300, 4096, 20_000] {
            let mut expected = vec![0; bins];
            let counted = values.iter().filter(|&&value| (0..bins as i16).contains(&value));
            counted.for_each(|&value| expected[value as usize] += 1);
            assert!(output(flow, bins, |counts| algorithms.histogram(&x, counts))? == expected);
        }
        Ok(())
    });
    on(settings(1, 2), |flow| {
        let x = flow.data(vec![
            -1.0,
            -1.1,
            0.0,
            0.99,
            3.0_f32.next_down(),
            3.0,
            f32::NAN,
            f32::INFINITY,
        ]);
        let counts =
            output(flow, 4, |counts| Algorithms::new(flow).histogram_even(&x, -1.0..3.0, counts))?;
        assert_eq!(counts, [1, 2, 0, 1]);
        Ok(())
    });
}

#[test]
fn histograms_count_at_any_rank() {
    on(settings(3, 2), |flow| {
        for algorithms in both_ways(flow) {
            for extents @ [rows, columns] in [[0, 5], [5, 0], [1, 70_000], [301, 460]] {
                let (values, mut expected) = (noise::<u8>(rows * columns), [0; 256]);
                values.iter().for_each(|&value| expected[usize::from(value)] += 1);
                let x = flow.array(extents, values)?;
                assert_eq!(output(flow, 256, |counts| algorithms.histogram(&x, counts))?, expected);
            }
            assert_eq!(
                output(flow, 3, |counts| algorithms.histogram(&flow.value(2), counts))?,
                [0, 0, 1]
            );
        }
        Ok(())
    });
}

#[test]
fn sorting_pairs_is_stable() {
    at_each_size(|flow, algorithms, len| {
        let keys = noise::<i16>(len);
        let mut expected: Vec<_> = keys.iter().copied().zip(0_u32..).collect();
        expected.sort();
        let (keys, values) = (flow.data(keys), flow.data((0..len as u32).collect()));
        algorithms.sort_pairs(&keys, &values)?;
        assert!(flow.take(keys)?.into_iter().zip(flow.take(values)?).eq(expected));
        Ok(())
    });
}

#[test]
fn keys_of_each_kind_are_sorted() {
    fn check<K: RadixKey>(
        flow: &Flow,
        algorithms: &Algorithms<'_>,
        mut keys: Vec<K>,
        order: fn(&K, &K) -> Ordering,
    ) -> Result<()> {
        let data = flow.data(keys.clone());
        algorithms.sort(&data)?;
        keys.sort_by(order);
        assert!(flow.take(data)?.iter().zip(&keys).all(|(a, b)| order(a, b).is_eq()));
        Ok(())
    }
    at_each_size(|flow, algorithms, len| check(flow, algorithms, noise::<u8>(len), u8::cmp));
    on(settings(1, 2), |flow| {
        let special = [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, -f64::NAN];
        let reals = noise(1000).into_iter().map(f64::from_bits).chain(special);
        both_ways(flow)
            .iter()
            .try_for_each(|it| check(flow, it, reals.clone().collect(), f64::total_cmp))
    });
    assert!([-1.5, -0.0, 0.0, f32::INFINITY].map(f32::ordered_bits).is_sorted_by(u64::lt));
    assert!([i64::MIN, -1, 0, i64::MAX].map(i64::ordered_bits).is_sorted_by(u64::lt));
}

#[test]
fn matrices_are_transposed_and_multiplied_at_any_size() {
    for settings in [settings(3, 2), cpu_settings(1, 2).splitting(false)] {
        on(settings, |flow| {
            let (ways, sizes) =
                (both_ways(flow), [[0, 3, 2], [2, 0, 3], [1, 1, 1], [17, 33, 15], [64, 48, 100]]);
            for (algorithms, [m, k, n]) in ways.iter().flat_map(|way| sizes.map(|it| (way, it))) {
                let [a, b] = [m * k, k * n].map(noise::<i32>);
                let (of_a, of_b) = (flow.array([m, k], a.clone())?, flow.array([k, n], b.clone())?);
                let (product, transposed) = (flow.unwritten([m, n]), flow.unwritten([n, m]));
                algorithms.matrix_product(&of_a, &of_b, &product)?;
                algorithms.transpose(&product, &transposed)?;
                let term =
                    |i: usize, j: usize, at: usize| a[i * k + at].wrapping_mul(b[at * n + j]);
                let entry = |i, j| (0..k).map(|at| term(i, j, at)).fold(0, i32::wrapping_add);
                assert!(
                    flow.take(product)?.into_iter().eq((0..m * n).map(|at| entry(at / n, at % n)))
                );
                assert!(
                    flow.take(transposed)?
                        .into_iter()
                        .eq((0..m * n).map(|at| entry(at % m, at / m)))
                );
            }
            Ok(())
        });
    }
}

#[test]
fn any_axis_is_reduced_and_then_dropped_or_kept() {
    on(settings(3, 2), |flow| {
        let (ways, shapes) =
            (both_ways(flow), [[2, 3, 4], [3, 0, 2], [65, 2, 70], [2, 1100, 3], [1, 1, 4200]]);
        for (algorithms, extents) in ways.iter().flat_map(|way| shapes.map(|it| (way, it))) {
            let values = noise::<i32>(extents.iter().product());
            let x = flow.array(extents, values.clone())?;
            for axis in 0..3 {
                let (mut kept, mut dropped) = (extents, extents.to_vec());
                (kept[axis], _) = (1, dropped.remove(axis));
                let mut expected = vec![0_i32; kept.iter().product()];
                let inner: usize = extents[axis + 1..].iter().product();
                for (at, &value) in values.iter().enumerate() {
                    let sum = &mut expected[at / inner / extents[axis] * inner + at % inner];
                    *sum = sum.wrapping_add(value);
                }
                let (kept, dropped) =
                    (flow.unwritten(kept), flow.unwritten([dropped[0], dropped[1]]));
                algorithms.reduce_axis::<op::Add, _, _, _>(&x, axis, &kept)?;
                algorithms.reduce_axis::<op::Add, _, _, _>(&x, axis, &dropped)?;
                assert!(flow.take(kept)? == expected, "axis {axis} of {extents:?}");
                assert!(flow.take(dropped)? == expected, "axis {axis} of {extents:?}");
            }
        }
        let x = flow.array(stf_core::ColumnMajor([2, 1, 2]), vec![1, 2, 3, 4])?;
        let y = flow.unwritten([2, 1]).named("y");
        ways[0].reduce_axis::<op::Add, _, _, _>(&x, 2, &y)?;
        assert_eq!(flow.wait(&y)?, [4, 6]);
        for (axis, phrase) in [(3, "no axis 3"), (0, "`y` to have the extents [1, 2]")] {
            let refused = ways[0].reduce_axis::<op::Add, _, _, _>(&x, axis, &y);
            expect_error(refused, ErrorKind::Shape, &[phrase]);
        }
        let refused = ways[0].reduce_axis::<op::Add, _, _, _>(&x, 0, &flow.scalar());
        expect_error(refused, ErrorKind::Shape, &["2 or 3 axes, not 0"]);
        Ok(())
    });
}

#[test]
fn sizes_that_do_not_fit_are_refused_and_nothing_is_lost() {
    on(settings(1, 2), |flow| {
        let (algorithms, count) = (Algorithms::new(flow), flow.scalar());
        let (x, short) = (flow.data(vec![3, 1, 2]), flow.data(vec![0; 2]).named("short"));
        let (a, b) =
            (flow.array([2, 3], vec![0; 6])?, flow.array([2, 3], vec![0; 6])?.named("short"));
        let refused = [
            algorithms.inclusive_scan::<op::Add, _>(&x, &short),
            algorithms.compact(&x, &short, &flow.unwritten([3]), &count),
            algorithms.sort_pairs(&x, &short),
            algorithms.transpose(&a, &b),
            algorithms.matrix_product(&a, &b, &flow.unwritten([2, 3])),
        ];
        refused
            .into_iter()
            .for_each(|it| drop(expect_error(it, ErrorKind::Shape, &["`short`", "[3"])));
        for algorithms in both_ways(flow) {
            let overflowed = algorithms.compact(
                &flow.data(vec![0_usize; 3]),
                &flow.data(vec![1_u8; 3]),
                &flow.unwritten([2]),
                &count,
            )?;
            expect_error(overflowed.wait(), ErrorKind::Assertion, &["more is flagged"]);
        }
        assert_eq!(flow.take(x)?, [3, 1, 2]);
        Ok(())
    });
}

#[test]
fn a_histogram_keeps_to_its_edges_and_refuses_what_it_cannot_count() {
    everywhere(|flow| {
        let (algorithms, counts) = (Algorithms::new(flow), flow.unwritten([100]));
        let edges = flow.data((0..100).map(f64::from).collect());
        algorithms.histogram_even(&edges, 0.0..100.0, &counts)?;
        let too_wide = algorithms.histogram_even(&edges, 0.0..f64::INFINITY, &counts);
        expect_error(too_wide, ErrorKind::Usage, &["too wide"]);
        expect_error(algorithms.histogram(&counts, &counts), ErrorKind::Overlap, &["itself"]);
        assert_eq!(flow.take(counts)?, [1; 100]);
        Ok(())
    });
}

#[test]
fn a_histogram_of_floats_takes_closed_ranges_and_the_widest() {
    on(settings(1, 2), |flow| {
        let x =
            flow.data(vec![f64::MIN, -1e308, -1e300, 0.0, 1.0, 4.0, 4.0_f64.next_up(), f64::MAX]);
        for algorithms in both_ways(flow) {
            let closed =
                output(flow, 4, |counts| algorithms.histogram_even(&x, 0.0..=4.0, counts))?;
            assert_eq!(closed, [1, 1, 0, 1]);
            let all = f64::MIN..=f64::MAX;
            assert_eq!(
                output(flow, 4, |counts| algorithms.histogram_even(&x, all, counts))?,
                [2, 1, 4, 1]
            );
        }
        Ok(())
    });
}

#[test]
fn a_histogram_of_integers_has_exact_edges() {
    on(settings(1, 2), |flow| {
        let ranges = [(i64::MIN, i64::MAX), (-7, 1 << 60), (-50, 49), (3, 5), (9, 9), (9, 8)];
        for ((low, high), bins) in
            ranges.into_iter().flat_map(|it| [0, 1, 7, 49].map(|bins| (it, bins)))
        {
            let (first, width) = (i128::from(low), i128::from(high) - i128::from(low) + 1);
            let edges = (0..=bins).map(|bin| first + bin * width / bins.max(1));
            let near =
                edges.flat_map(|edge| edge - 1..=edge + 1).filter_map(|it| it.try_into().ok());
            let values: Vec<i64> = near.chain([i64::MIN, i64::MAX]).collect();
            let mut expected = vec![0; bins as usize];
            for &value in values.iter().filter(|it| bins > 0 && (low..=high).contains(it)) {
                expected[((i128::from(value) - first) * bins / width) as usize] += 1;
            }
            let (x, bins) = (flow.data(values), bins as usize);
            for algorithms in both_ways(flow) {
                let found =
                    output(flow, bins, |counts| algorithms.histogram_even(&x, low..=high, counts))?;
                assert_eq!(found, expected, "{low}..={high}");
                if let Some(end) = high.checked_add(1) {
                    let found = output(flow, bins, |counts| {
                        algorithms.histogram_even(&x, low..end, counts)
                    })?;
                    assert_eq!(found, expected, "{low}..{end}");
                }
            }
        }
        Ok(())
    });
}

/// It has padding, a `bool` and variants, so not all bits are a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Element)]
#[repr(u8)]
pub enum Parcel {
    #[default]
    Lost,
    Sent {
        is_urgent: bool,
        number: u32,
    },
}

#[device]
pub fn parcel(number: usize) -> Parcel {
    match number % 5 {
        0 => Parcel::Lost,
        rest => Parcel::Sent { is_urgent: rest == 2, number: number as u32 },
    }
}

#[test]
fn bools_are_flags_and_keys_and_enums_are_moved() {
    on(settings(2, 2), |flow| {
        let (rows, columns) = (67, 70);
        let len = rows * columns;
        let (parcels, flags) = (Vec::from_iter((0..len).map(parcel)), noise::<bool>(len));
        let with_flag = |flag| Vec::from_iter((0..len).filter(|&at| flags[at] == flag).map(parcel));
        let (unset, set) = (with_flag(false), with_flag(true));
        assert!(set.len().abs_diff(unset.len()) < 300);
        for algorithms in both_ways(flow) {
            let (x, keys, count) =
                (flow.data(parcels.clone()), flow.data(flags.clone()), flow.scalar());
            let kept = flow.unwritten([len]);
            flow.parallel_for(len, stf_kernels::fill(parcel(2), kept.write()))?;
            algorithms.compact(&x, &keys, &kept, &count)?;
            assert_eq!(flow.wait(&count)?, set.len());
            assert!(flow.take(kept)? == [set.clone(), vec![parcel(2); unset.len()]].concat());

            algorithms.sort_pairs(&keys, &x)?;
            assert!(flow.take(x)? == [&unset[..], &set].concat() && flow.take(keys)?.is_sorted());

            let transposed = flow.unwritten([columns, rows]);
            algorithms.transpose(&flow.array([rows, columns], parcels.clone())?, &transposed)?;
            let expected = (0..len).map(|at| parcel(at % rows * columns + at / rows));
            assert!(flow.take(transposed)?.into_iter().eq(expected));
        }
        Ok(())
    });
}
