//! `u128` and `i128` as local values.

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::common::{eagerly, everywhere, expect_error, output, settings};
use crate::numbers::{Digest, agree, all_pairs, integer_edges, integer_methods};

integer_methods!(methods_of_u128, unsigned u128, i128);
integer_methods!(methods_of_i128, signed i128, u128);

const PRIME: u128 = (1 << 89) - 1;
const TABLE: [i128; 5] = [i128::MIN, -1, 1 << 64, 7, i128::MAX];

#[device]
fn kind(a: i128) -> u8 {
    match a {
        i128::MIN => 0,
        -0x1_0000_0000_0000_0000..0 => 1,
        0 | 0x1_0000_0000_0000_0000 => 2,
        1..=0xffff_ffff_ffff_ffff => 3,
        _ => 4,
    }
}

agree! {
    operators_and_intrinsics, integer_edges(128), |a, b| {
        let c = a as i128;
        let d = b as i128;
        let by = b as u32 % 128;
    }
    (a / 2 + b / 2, c / 2 - d / 2), (a >> 64) * (b >> 64), (a.wrapping_mul(b), c.wrapping_mul(d)), -(c | 1),
    (a % PRIME, a / (1 << 64)), (c / -3, c % 10), (a & b | !a ^ PRIME, c & !d), (a << by, c << by),
    (a >> (b % 128), c >> by), 1_u8 << (b & 7), (a < b, c < d), (a == b, c >= d), Some((a, c)) < Some((b, d)),
    (a.min(b), c.clamp(-5, 1 << 100)), (a.count_ones(), c.count_zeros()), (c.leading_zeros(), c.trailing_zeros()),
    (a.rotate_left(by), c.rotate_right(by)), (a.swap_bytes(), c.reverse_bits()),
    (a.saturating_add(b), c.saturating_sub(d)), a.div_ceil(b | 1), (a.is_power_of_two(), a.is_multiple_of(b)),
    (a | 1).ilog2(), kind(c), TABLE[(a % 5) as usize], (u128::from(a as u64), i128::from(c as i8)),
    (a as f32, c as f32), (a as f64, c as f64), (c as i16, a as u32),
}

agree! {
    floats_saturate, {
        let powers = [-1, 0, 63, 64, 100, 126, 127, 128, 200].map(|it| 2.0_f64.powi(it));
        let near = powers.into_iter().flat_map(|it| [it.next_down(), it * 0.999_999_9, it, it.next_up()]);
        all_pairs(near.chain([0.0, f64::INFINITY, f64::NAN]).flat_map(|it| [it, -it]).map(|it| it.to_bits().into()))
    }, |x, y| {
        let a = f64::from_bits(x as u64);
        let b = f64::from_bits(y as u64) as f32;
    }
    a as u128, a as i128, b as u128, b as i128,
}

#[test]
fn wide_arithmetic_wraps_and_lives_across_a_barrier() {
    #[kernel]
    async fn high_words(th: thread_hierarchy![con(4)], factor: u64, out: Shared<u64>) {
        let mut product = (u64::MAX - th.rank() as u64) as u128 * factor as u128;
        th.sync().await;
        product *= 2;
        out[th.rank()] = (product >> 64) as u64;
    }
    everywhere(|flow| {
        let found = output(flow, 4, |out| flow.launch(high_words(u64::MAX, out.write())))?;
        assert_eq!(found, [3, 5, 7, 9].map(|less| u64::MAX - less));
        Ok(())
    });
}

#[test]
fn checks_see_both_words() {
    #[kernel]
    fn failing(i: Point, x: u64, out: ViewMut<u64>) {
        let wide = (x as u128) << 64;
        out[i] = if x < 2 { u128::MAX / wide } else { wide.clamp(1 << 64, 1) } as u64;
    }
    eagerly(settings(1, 1), |flow| {
        let run = |x| output(flow, 1, |out| flow.parallel_for(1, failing(x, out.write())));
        assert_eq!(run(1)?, [u64::MAX]);
        expect_error(run(0), ErrorKind::Arithmetic, &["zero"]);
        expect_error(run(2), ErrorKind::Arithmetic, &["clamp"]);
        Ok(())
    });
}

/// The simulated driver keeps what NVRTC reports.
#[test]
fn a_high_product_needs_no_local_memory() {
    #[kernel]
    fn high_product(i: Point, a: View<u64>, b: u64, out: ViewMut<u64>) {
        out[i] = ((a[i] as u128 * b as u128) >> 64) as u64;
    }
    eagerly(settings(1, 1), |flow| {
        let a = flow.data(vec![u64::MAX, 3 << 62]);
        let found = output(flow, 2, |out| flow.parallel_for(2, high_product(&a, 8, out.write())))?;
        assert_eq!(found, [7, 6]);
        Ok(())
    });
    let reports =
        std::env::var_os("SIM_REPORTS").into_iter().flat_map(|it| std::fs::read_dir(it).unwrap());
    for path in reports.map(|it| it.unwrap().path()) {
        if path.to_string_lossy().ends_with(".high_product.sm_90") {
            let report = std::fs::read_to_string(path).unwrap();
            let mut frames = report.lines().filter(|line| line.contains("stack frame"));
            assert!(frames.all(|line| line.contains(" 0 bytes stack frame")), "{report}");
        }
    }
}
