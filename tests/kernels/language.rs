//! Each construct of the kernel language, against the same text as ordinary Rust.

use stf_core::prelude::*;

use crate::common::everywhere;
use crate::{evaluate, output};

/// Runs a body as a kernel and as plain Rust on each input, and compares the bits. On a GPU, the
/// results may differ `within` some part of their size.
macro_rules! same_as_rust {
    ($name:ident: |$x:ident: $input:ty| -> [$output:ty; $len:literal] $body:block on $values:expr) => {
        #[test]
        fn $name() {
            #[kernel]
            fn apply(i: Point, inputs: View<$input>, out: ViewMut<[$output; $len]>) {
                let $x = inputs[i];
                out[i] = $body;
            }
            everywhere(|flow| {
                let values = Vec::from_iter($values);
                let (inputs, out) = (flow.data(values.clone()), flow.unwritten([values.len()]));
                flow.parallel_for(values.len(), apply(&inputs, out.write()))?;
                for (found, $x) in flow.take(out)?.into_iter().zip(values) {
                    let $x: $input = std::hint::black_box($x);
                    let expected: [$output; $len] = $body;
                    assert_eq!(format!("{found:?}"), format!("{expected:?}"), "for {}", $x);
                }
                Ok(())
            });
        }
    };
}

const LIMIT: i32 = 7;
const TABLE: [[i32; 2]; 3] = [[1, 2], [3, 4], [5, 6]];

same_as_rust! { branches: |x: i32| -> [i32; 4] {
    const BIAS: i32 = LIMIT * 2;
    let class = match x {
        0 => 1,
        1 | 2 => 2,
        LIMIT => 3,
        small @ 3..=5 => small * BIAS,
        other if other < 0 => -other,
        _ => const { 1 << 10 },
    };
    let pair = match (x % 2 == 0, x > 3) {
        (true, true) => 1,
        (_, false) => 2,
        _ => 3,
    };
    let early = 'block: {
        if x == 4 {
            break 'block -1;
        }
        if x > 2 { x } else if x > 0 { 100 } else { 200 }
    };
    [class, pair, early, TABLE[x.rem_euclid(3) as usize][1]]
} on -3..10 }

same_as_rust! { loops: |x: i32| -> [i32; 6] {
    let mut sums = [0; 6];
    for k in (0..x).rev() {
        sums[0] = sums[0] * 2 + k;
    }
    for k in (-3..x + 1).step_by(3).rev() {
        sums[1] = sums[1] * 3 + k;
    }
    for k in (250..=255_u8).rev().step_by(2) {
        sums[2] += k as i32 * x;
    }
    for [a, b] in TABLE {
        sums[3] += a * x - b;
    }
    let mut n = x;
    while n > 0 {
        n /= 2;
        sums[4] += 1;
    }
    sums[5] = loop {
        n += 5;
        if (7..20).contains(&n) {
            break n;
        }
    };
    sums
} on -4..12 }

same_as_rust! { tuples_and_local_arrays: |x: u32| -> [u32; 4] {
    let mut grid = [[(0_u32, false); 3]; 2];
    grid[1][x as usize % 3] = (x, true);
    grid[0][0].0 += 4;
    let mut nested = ([x; 2], (1, 2));
    nested.0[1] *= 3;
    nested.1.1 <<= x;
    let [.., (last, flag)] = grid[1];
    [grid[0][0].0 + grid[1][0].0, last + flag as u32, nested.0[1].max(nested.0[0] + 5), nested.1.1]
} on 0..6 }

same_as_rust! { patterns: |x: i32| -> [i32; 6] {
    const ORIGIN: (i32, bool) = (0, true);
    let (later, first, middle, last);
    later = x * 2;
    (first, middle, last) = (x, [1, later], 3);
    let [.., second, third] = [first, middle[1], last];
    let (a, .., z) = (x, 1.5, false, [second, third]);
    let nested = match (x, x < 1) {
        ORIGIN => 1,
        (-2 | 2, _) | (_, true) => 2,
        (whole @ (..=4 | LIMIT), false) if whole != 3 => whole,
        (i32::MIN..0 | 8.., _) => 8,
        _ => 9,
    };
    let real = match x as f32 * 0.5 {
        0.0 => 1,
        -1.0..=1.5 => 2,
        _ => 3,
    };
    let byte = match (x + 95) as u8 {
        b'a'..=b'c' => 1,
        _ => 0,
    };
    [a, z[0], z[1], nested, real, byte]
} on -3..10 }

same_as_rust! { an_untyped_index_is_a_usize: |x: u64| -> [u64; 2] {
    let mut sums = [x; 2];
    for j in 65_536..65_539 {
        sums[j * j % 3 % 2] += j as u64;
    }
    sums
} on 0..2 }

same_as_rust! { integer_methods: |x: u32| -> [u32; 20] {
    [
        x & 0xf0 | x ^ 0x33, !x, x.count_ones(), x.count_zeros(), x.leading_zeros(),
        x.trailing_zeros(), x.rotate_left(5), x.rotate_right(37), x.swap_bytes(), x.reverse_bits(),
        x.saturating_add(7), x.saturating_sub(7), x.saturating_mul(3), x.wrapping_mul(x),
        x.div_ceil(8), (x / 2).next_power_of_two(), x.is_power_of_two() as u32, (x | 1).ilog2(),
        x.clamp(3, 300), u32::min(x, 9) + x.is_multiple_of(4) as u32,
    ]
} on [0, 1, 2, 8, 9, 255, 1 << 31, u32::MAX] }

same_as_rust! { signed_methods: |x: i64| -> [i64; 6] {
    [x.abs(), x.signum(), x.div_euclid(-4), x.rem_euclid(4), x.pow(3), x.wrapping_neg()]
} on -9..9 }

// The transcendental functions need not round as those of `std` do; `tests/maths` has them.
same_as_rust! { real_methods: |x: f64| -> [f64; 19] {
    [
        x.abs(), x.signum(), x.floor(), x.ceil(), x.round(), x.round_ties_even(), x.trunc(),
        x.fract(), x.recip(), x.copysign(-1.0), x.min(0.75), x.max(0.75), x.clamp(-1.0, 1.0),
        x.sqrt(), x.powi(-2), x.to_degrees() - x.to_radians(), x.rem_euclid(2.0),
        f64::from_bits(x.to_bits() >> 1) * std::f64::consts::PI,
        (x.is_nan() as u8 + 2 * x.is_finite() as u8 + 4 * x.is_infinite() as u8) as f64,
    ]
} on [0.0, -0.0, 0.5, -2.5, 3.5, 100.25, f64::INFINITY, f64::NAN] }

#[test]
fn generic_code_takes_plain_literals() {
    #[device]
    fn polynomial<T: Real, const DEGREE: usize>(x: T) -> T {
        let mut sum = 0.0;
        for power in 0..=DEGREE {
            sum += x.powi(power as i32) / (power as T + 1.0);
        }
        if sum > 1e6 { T::INFINITY } else { -0.5 * sum.max(1.0 / 4.0) }
    }
    #[kernel]
    fn real<T: Real, const DEGREE: usize>(i: Point, out: ViewMut<T>) {
        out[i] = polynomial::<T, DEGREE>(i.index() as T);
    }
    #[kernel]
    fn any_number<T: Number>(i: Point, out: ViewMut<T>) {
        let mut sum: T = 1;
        for _ in 0..3 {
            sum *= 2;
        }
        out[i] = if sum > 5 { sum - 1 + 100 as T } else { T::ZERO };
        out[i] += i.index() as T;
    }
    #[kernel]
    fn bits<T: Integer>(i: Point, end: T, out: ViewMut<T>) {
        for k in 0..end {
            out[i] |= T::ONE << (k * 3 % T::BITS as T);
        }
    }
    everywhere(|flow| {
        let single = output(flow, 2, |out| flow.parallel_for(2, real::<f32, 1>(out.write())))?;
        let double = output(flow, 2, |out| flow.parallel_for(2, real::<f64, 2>(out.write())))?;
        assert_eq!((single, double), (vec![-0.5, -0.75], vec![-0.5, -0.5 * (1.5 + 1.0 / 3.0)]));
        let bytes = output::<u8>(flow, 2, |out| flow.parallel_for(2, any_number(out.write())))?;
        let floats = output::<f32>(flow, 2, |out| flow.parallel_for(2, any_number(out.write())))?;
        assert_eq!((bytes, floats), (vec![107, 108], vec![107.0, 108.0]));
        assert_eq!(
            output(flow, 1, |out| flow.parallel_for(1, bits(4_u8, out.rw())))?,
            [0b100_1011]
        );
        Ok(())
    });
}

mod helpers {
    use stf_core::prelude::*;

    #[device]
    pub fn first_above(values: View<i32>, bound: i32) -> (usize, bool) {
        for at in 0..values.len() {
            if values[at] > bound {
                return (at, true);
            }
        }
        (0, false)
    }

    #[device]
    pub fn sort_pair(low: &mut i32, rest: &mut [i32; 2]) {
        if rest[0] > rest[1] {
            (rest[0], rest[1]) = (rest[1], rest[0]);
        }
        *low = rest[0];
    }
}

#[test]
fn device_functions_take_views_and_references() {
    use helpers::sort_pair as sorted;

    #[kernel]
    fn search(i: Point, values: View<i32>, out: ViewMut<i32>) {
        let (at, found) = helpers::first_above(values, 10 * i.index() as i32);
        if !found {
            return;
        }
        let (mut lows, mut pairs) = ([0; 2], [[values[at], 12]]);
        sorted(&mut lows[1], &mut pairs[0]);
        out[i] = lows[1] * 100 + pairs[0][1];
    }
    everywhere(|flow| {
        let values = flow.data(vec![5, 15]);
        let found = output(flow, 3, |out| flow.parallel_for(3, search(&values, out.rw())))?;
        assert_eq!(found, [512, 1215, 0]);
        Ok(())
    });
}

#[test]
fn the_host_can_call_a_device_function() {
    #[device]
    fn average(a: u8, b: u8, count: u8) -> u8 {
        (a + b) / count
    }
    assert_eq!(average(200, 100, 2), 22);
    let payload = std::panic::catch_unwind(|| average(1, 1, 0)).unwrap_err();
    assert!(payload.downcast_ref::<String>().unwrap().contains("division by zero"));
}

#[test]
fn results_that_std_leaves_open_are_pinned() {
    everywhere(|flow| {
        let zeros = evaluate!(flow, (zero: f64 = 0.0) -> [u64] {
            zero.max(-zero).to_bits(),
            (-zero).max(zero).to_bits(),
            (zero as u64 - 1).next_power_of_two(),
        })?;
        assert_eq!(zeros, [0, 1 << 63, 0]);
        Ok(())
    });
}

mod shadowing {
    use stf_core::prelude::*;

    use super::helpers::*;

    pub fn sort_pair() -> i32 {
        -1
    }

    #[kernel]
    pub fn call(i: Point, out: ViewMut<i32>) {
        let mut low = 0;
        sort_pair(&mut low, &mut [5, 4]);
        out[i] = low;
    }
}

#[test]
fn a_host_function_does_not_stand_in_for_a_device_function() {
    use shadowing::{call, sort_pair};

    everywhere(|flow| {
        let found = output(flow, 1, |out| flow.parallel_for(1, call(out.write())))?;
        assert_eq!((sort_pair(), found[0]), (-1, 4));
        Ok(())
    });
}

#[test]
fn a_block_from_a_macro_is_a_statement() {
    macro_rules! twice {
        ($out:ident, $i:ident, $body:block) => {
            #[kernel]
            fn block_twice($i: Point, $out: ViewMut<u32>) {
                $body
                $out[$i] *= 10;
                $body
            }
        };
    }
    twice!(out, i, {
        out[i] += 1;
    });

    everywhere(|flow| {
        assert_eq!(output(flow, 2, |out| flow.parallel_for(2, block_twice(out.rw())))?, [11; 2]);
        Ok(())
    });
}

#[test]
fn names_from_a_macro_keep_their_hygiene() {
    macro_rules! around {
        ($outer:ident, $label:tt) => {
            #[kernel]
            fn hygienic(i: Point, $outer: u32, out: ViewMut<u32>) {
                let x = 1;
                $label: for _ in 0..3 {
                    'again: for _ in 0..3 {
                        out[i] += 10 * $outer + x;
                        if x == 0 {
                            continue 'again;
                        }
                        break $label;
                    }
                }
            }
        };
    }
    around!(x, 'again);
    everywhere(|flow| {
        assert_eq!(output(flow, 1, |out| flow.parallel_for(1, hygienic(2, out.rw())))?, [21]);
        Ok(())
    });
}

#[test]
fn views_can_be_kept_in_arrays() {
    #[kernel]
    fn ping_pong(_: Point<0>, table: View<usize>, a: Shared<usize>, b: Shared<usize>) {
        let (mut buffers, tables) = ([a, b], [table]);
        for turn in 0..3 {
            for j in 65_536..65_537 {
                buffers[(turn + 1) % 2][0] = buffers[turn % 2][0] + tables[0][j * j % 7];
            }
        }
    }
    everywhere(|flow| {
        let (table, a) = (flow.data((0..7).collect()), flow.data(vec![100]));
        let b = output(flow, 1, |b| flow.parallel_for((), ping_pong(&table, a.rw(), b.rw())))?;
        assert_eq!((flow.take(a)?[0], b[0]), (108, 112));
        Ok(())
    });
}
