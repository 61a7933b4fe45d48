//! The library's bodies for the CPU: their bits are the kernels', at the sizes where they share work.

use stf_core::prelude::*;
use stf_core::{Builder, Cluster, Machine, Result, RoundRobin};
use stf_kernels::{Algorithms, Product, random};

use crate::common::{cpu_settings, eagerly, settings, within_timeout};
use crate::output;

/// Of both signs, so that any change in the order of a sum shows.
fn reals(seed: u64, len: usize) -> Vec<f32> {
    (0..len as u64).map(|at| random::<f32>(seed, at) - 0.5).collect()
}

/// Compares the kernels, which are on GPUs if the tests have those, with the bodies on 1 and 3 workers.
fn same_bits(scenario: fn(&Flow, &Algorithms<'_>) -> Result<Vec<f32>>) {
    within_timeout(move || {
        let bits = |settings: Builder, is_kernels_only: bool| {
            let flow = settings.build()?;
            let usual = Algorithms::new(&flow).on(flow.all_devices());
            let algorithms = if is_kernels_only { usual.kernels_only() } else { usual };
            scenario(&flow, &algorithms)
                .map(|all| Vec::from_iter(all.into_iter().map(f32::to_bits)))
        };
        let expected = bits(settings(2, 2), true)?;
        for workers in [1, 3] {
            let found = bits(cpu_settings(1, workers), false)?;
            assert_eq!(found.len(), expected.len());
            let difference = found.iter().zip(&expected).position(|(a, b)| a != b);
            assert_eq!(difference, None, "with {workers} workers");
        }
        Ok(())
    });
}

/// It does not say that it commutes.
enum InOrder {}

#[device]
impl Reduction<f32> for InOrder {
    fn identity() -> f32 {
        0.0
    }

    fn combine(a: f32, b: f32) -> f32 {
        a + b
    }
}

#[test]
fn scans_of_floats_give_the_same_bits() {
    same_bits(|flow, algorithms| {
        let (mut all, large) =
            (Vec::new(), if cfg!(debug_assertions) { 70_001 } else { 15_000_001 });
        for len in [7, 240, 3840, 3841, large] {
            let x = flow.data(reals(1, len));
            all.extend(output(flow, len, |y| algorithms.inclusive_scan::<op::Add, _>(&x, y))?);
            algorithms.exclusive_scan::<InOrder, _>(&x, &x)?;
            all.extend(flow.take(x)?);
        }
        Ok(all)
    });
}

#[test]
fn products_of_floats_give_the_same_bits() {
    same_bits(|flow, algorithms| {
        let mut all = Vec::new();
        for [rows, inner, columns] in [[3, 9, 13], [7, 300, 17], [2, 70, 33], [1, 4700, 1]] {
            let a = flow.array([rows, inner], reals(1, rows * inner))?;
            let b = flow.array([inner, columns], reals(2, inner * columns))?;
            let c = flow.array([rows, columns], reals(3, rows * columns))?;
            algorithms.general_product(Product::new().scale(0.3).accumulate(0.7), &a, &b, &c)?;
            all.extend(flow.take(c)?);
        }
        Ok(all)
    });
}

#[test]
fn sums_of_floats_along_an_axis_give_the_same_bits() {
    same_bits(|flow, algorithms| {
        let mut all = Vec::new();
        for extents in [[3, 1500], [700, 5], [70, 2100]] {
            let x = flow.array(extents, reals(1, extents[0] * extents[1]))?;
            for axis in 0..2 {
                let sum = |y: &_| algorithms.reduce_axis::<op::Add, _, _, _>(&x, axis, y);
                all.extend(output(flow, extents[1 - axis], sum)?);
            }
        }
        Ok(all)
    });
}

#[test]
fn sorting_is_stable_however_the_keys_are_spread() {
    let spreads: [fn(u64) -> u64; 6] = [
        |noise| noise,
        |noise| noise >> (noise % 64),
        // One bucket has nearly all, and within it the highest digits leave many ties.
        |noise| if noise % 1000 == 0 { noise } else { noise & 0x0007_0000_ff00_00ff },
        |noise| noise % 3,
        |noise| noise << 60,
        |_| 7,
    ];
    eagerly(cpu_settings(1, 3), move |flow| {
        for (spread, len) in spreads.into_iter().flat_map(|it| [(it, 33), (it, 5000), (it, 50_000)])
        {
            let keys = Vec::from_iter((0..len).map(|at| spread(random(1, at))));
            let mut expected = Vec::from_iter(keys.iter().copied().zip(0..len));
            expected.sort_unstable();
            let (keys, values) = (flow.data(keys), flow.data((0..len).collect()));
            Algorithms::new(flow).sort_pairs(&keys, &values)?;
            assert!(flow.take(keys)?.into_iter().zip(flow.take(values)?).eq(expected));
        }
        Ok(())
    });
}

#[test]
fn arrays_that_several_workers_share_give_the_sequential_result() {
    eagerly(cpu_settings(1, 2), |flow| {
        let (algorithms, len) = (Algorithms::new(flow), 300_007);
        let values = Vec::from_iter((0..len).map(|at| at * at % 1009));
        let (x, mut sums, mut counts) = (flow.data(values.clone()), Vec::new(), vec![0; 2000]);
        for &value in &values {
            sums.push(sums.last().unwrap_or(&0) + value);
            counts[value] += 1;
        }
        for bins in [1000, 2000] {
            assert!(
                output(flow, bins, |counts| algorithms.histogram(&x, counts))? == counts[..bins]
            );
        }
        for [rows, columns] in [[300, 1000], [3, 100_000], [100_000, 3], [1, 300_000]] {
            let a = flow.array([rows, columns], values[..rows * columns].to_vec())?;
            let turned = flow.unwritten([columns, rows]);
            algorithms.transpose(&a, &turned)?;
            let expected = (0..a.len()).map(|at| values[at % rows * columns + at / rows]);
            assert!(flow.take(turned)?.into_iter().eq(expected), "{rows} by {columns}");
        }
        algorithms.inclusive_scan::<op::Add, _>(&x, &x)?;
        assert!(flow.take(x)? == sums);
        Ok(())
    });
}

fn sort_three(flow: &Flow) -> Result<Data<i16>> {
    let keys = flow.data(vec![3, -1, 2]).named("keys");
    Algorithms::new(flow).sort_pairs(&keys, &flow.data(vec![0_u32; 3]))?;
    Ok(keys)
}

#[test]
fn kernels_run_wherever_a_gpu_or_check_mode_may_need_them() {
    let uses_body = |machine: Machine| {
        let text = machine.dry_run(sort_three).unwrap().to_string();
        assert_ne!(text.contains("sort_pairs: host"), text.contains("count_digits"), "{text}");
        text.contains("sort_pairs: host")
    };
    assert!(uses_body(Machine::cpu(2)));
    assert!(uses_body(Machine::cpu(2).cpu_devices(2).placement(RoundRobin)));
    assert!(!uses_body(Machine::h100s(1)));
    assert!(!uses_body(Machine::h100s(1).cpu_devices(1).placement(RoundRobin)));
    eagerly(cpu_settings(1, 1).check(1).record_graph(true), |flow| {
        sort_three(flow)?;
        assert!(flow.graph()?.to_string().contains("count_digits"));
        Ok(())
    });
}

#[test]
fn ranks_with_different_devices_submit_the_same_tasks() {
    let second_ranks: [fn() -> Builder; 3] =
        [|| cpu_settings(2, 2), || settings(1, 1), || cpu_settings(1, 1).check(1)];
    for (case, second) in second_ranks.into_iter().enumerate() {
        within_timeout(move || {
            let of_rank = move |rank| if rank == 1 { second() } else { cpu_settings(1, 1) };
            Cluster::threads(3).settings(of_rank).run(|flow| {
                assert!(case == 1 || flow.prefers_cpu_body(None) == (case == 0));
                assert_eq!(flow.wait(&sort_three(flow)?)?, [-1, 2, 3]);
                Ok(())
            })
        });
    }
}
