//! `f16` and `bf16`, against the results of the crate `half`.

use half::{bf16, f16};
use stf_core::ErrorKind;
use stf_core::prelude::*;
use stf_kernels::Algorithms;

use crate::common::{eagerly, everywhere, expect_error, output, settings};
use crate::numbers::{Digest, agree};

#[test]
fn random_halves_are_sorted() {
    everywhere(|flow| {
        let (unit, signed) = (flow.unwritten::<bf16, 1>([500]), flow.unwritten::<f16, 1>([500]));
        flow.parallel_for(500, stf_kernels::fill_random(1, unit.write()))?;
        flow.parallel_for(500, stf_kernels::fill_random(2, signed.write()))?;
        let unit = flow.take(unit)?;
        assert!(unit.iter().all(|it| (0.0..1.0).contains(&it.to_f32())));
        assert!((unit.iter().map(|it| it.to_f32()).sum::<f32>() - 250.0).abs() < 25.0);

        let mut expected =
            Vec::from_iter(flow.take(signed)?.into_iter().map(|it| it - f16::from_f32(0.5)));
        let keys = flow.data(expected.clone());
        Algorithms::new(flow).sort(&keys)?;
        expected.sort_by(f16::total_cmp);
        assert_eq!(flow.take(keys)?, expected);
        Ok(())
    });
}

macro_rules! halves {
    ($($half:ident $operations:ident $roundings:ident;)*) => {$(
        #[device]
        impl Digest for $half {
            fn digest(self) -> u64 {
                if self.is_nan() { 1 << 16 } else { self.to_bits().into() }
            }
        }

        agree! {
            $operations, {
                let notable = [$half::ZERO, $half::ONE, $half::PI, $half::MIN_POSITIVE, $half::INFINITY];
                let near = notable.map($half::to_bits).into_iter().flat_map(|it| [it.wrapping_sub(1), it, it + 1]);
                let mut pairs = crate::numbers::all_pairs(near.flat_map(|it| [it, it ^ 0x8000]).map(u128::from));
                pairs.extend((0..1 << 16).map(|it| (it, it * 40_503 % 65_521)));
                pairs
            }, |x, y| {
                let a = $half::from_bits(x as u16);
                let b = $half::from_bits(y as u16);
            }
            a + b, a - b, a * b, a / b, a % b, -a, a * $half::PI, a.to_f32(), f64::from(a), $half::from(y as i8),
            (a < b, a <= b), (a == b, a != b), (a > b, a >= b), a.partial_cmp(&b), a.total_cmp(&b),
            a.min(b), $half::max(a, b), a.clamp($half::NEG_ONE, $half::E), a.signum(), a.copysign(b),
            (a.is_nan(), a.is_finite()), (a.is_infinite(), a.is_normal()),
            (a.is_sign_negative(), b.is_sign_positive()), $half::from_be_bytes(a.to_le_bytes()),
        }

        agree! {
            $roundings, {
                // Each tie between two neighbours, and what lies just beside it.
                let value = |bits| $half::from_bits(bits).to_f64().clamp(-4e38, 4e38);
                let ties = (0..u16::MAX).map(|it| value(it).midpoint(value(it + 1)));
                let ties = ties.chain([65_520.0, 3.396_177_529_230_46e38, 1e300, 1e-300, f64::INFINITY]);
                let steps = [(0, 0), (-1, -1), (1, 1), (2, 1 << 32), (-2, -1 << 32)];
                let beside = |tie: f64| steps.map(|(single, double)| {
                    let single = (tie as f32).to_bits().wrapping_add_signed(single);
                    (single.into(), tie.to_bits().wrapping_add_signed(double).into())
                });
                ties.flat_map(beside).collect()
            }, |x, y| {
                let double = f64::from_bits(y as u64);
            }
            $half::from_f32(f32::from_bits(x as u32)),
            // What `half` makes of other `f64`s as an `f16` depends on the processor.
            $half::from_f64(if $half::MANTISSA_DIGITS == 8 { double } else { double as f32 as f64 }),
        }
    )*};
}
halves! {
    f16 operations_of_f16 roundings_to_f16;
    bf16 operations_of_bf16 roundings_to_bf16;
}

#[kernel]
fn scaled<T: Number>(
    i: Point,
    a: T,
    x: View<T>,
    y: ViewMut<T>,
    sum: Reduce<op::Add, T>,
    most: Reduce<op::Max, T>,
) {
    y[i] = (a * x[i] - 1).abs() + (i.index() % 2) as T;
    sum.combine(x[i]);
    most.combine(x[i]);
}

#[test]
fn halves_serve_generic_kernels_and_reductions() {
    everywhere(|flow| {
        let (x, sum, most) = (flow.data(vec![f16::NEG_ONE; 301]), flow.scalar(), flow.scalar());
        let kernel =
            |y: &Data<f16>| scaled(f16::from(2_u8), &x, y.write(), sum.write(), most.write());
        let y = output(flow, 301, |y| flow.parallel_for(301, kernel(y)))?;
        assert_eq!(y[299..], [4_u8, 3].map(f16::from));
        assert_eq!((flow.wait(&sum)?.to_f32(), flow.wait(&most)?), (-301.0, f16::NEG_ONE));
        Ok(())
    });
}

#[test]
fn halves_serve_warps_scratch_and_the_library() {
    #[kernel]
    async fn exchange(th: thread_hierarchy![con(32)], out: Shared<bf16>) {
        let halves = th.scratch::<bf16, 32>();
        halves[th.rank()] = th.warp().shuffle(th.rank() as bf16, th.rank() ^ 1).await;
        th.sync().await;
        out[th.rank()] = halves[31 - th.rank()];
    }
    eagerly(settings(1, 2), |flow| {
        let found = output(flow, 32, |out| flow.launch(exchange(out.write())))?;
        assert_eq!(found, Vec::from_iter((0..32_u8).map(|it| bf16::from((31 - it) ^ 1))));
        let a = flow.array([2, 2], [1_u8, 2, 3, 4].map(f16::from).to_vec())?;
        let square = flow.unwritten([2, 2]);
        Algorithms::new(flow).matrix_product(&a, &a, &square)?;
        assert_eq!(flow.take(square)?, [7_u8, 10, 15, 22].map(f16::from));
        Ok(())
    });
}

#[test]
fn the_bounds_of_clamp_are_checked_as_halves() {
    #[kernel]
    fn reversed(i: Point, out: ViewMut<f16>) {
        out[i] = (i.index() as f16).clamp(f16::ONE, f16::NEG_ONE);
    }
    eagerly(settings(1, 1), |flow| {
        let found = output(flow, 1, |out| flow.parallel_for(1, reversed(out.write())));
        expect_error(found, ErrorKind::Arithmetic, &["clamp"]);
        Ok(())
    });
}

#[test]
fn a_message_shows_halves_and_wide_integers() {
    #[kernel]
    fn failing(i: Point, x: bf16, out: ViewMut<f16>) {
        out[i] = x as f16;
        assert!(x < bf16::ZERO, "{x} {} {}", -out[i], -(x as i128) << 64);
    }
    eagerly(settings(1, 1), |flow| {
        let kernel = |out: &Data<f16>| failing(bf16::from_f32(1.5), out.write());
        let found = output(flow, 1, |out| flow.parallel_for(1, kernel(out)));
        expect_error(found, ErrorKind::Assertion, &["1.5 -1.5 -18446744073709551616"]);
        Ok(())
    });
}
