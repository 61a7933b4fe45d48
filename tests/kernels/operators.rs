//! Operators on users' types, and comparisons.

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::as_rust::as_rust;
use crate::common::{everywhere, expect_error, output};

as_rust! {
    tests: mixed_operands, assigning_forms, generic_bounds, bits, derived_comparisons, written_comparisons,
        references_as_operands, complex_numbers, conversions_and_defaults;
    shared: {
        use std::cmp::Ordering;
        use std::ops::*;

        use num_complex::Complex;
    }

    #[derive(Clone, Copy, Default, PartialEq, PartialOrd, Element)]
    #[repr(C)]
    pub struct Pair {
        pub x: f64,
        pub y: f64,
    }

    impl Add for Pair {
        type Output = Self;

        fn add(self, other: Self) -> Self::Output {
            Pair { x: self.x + other.x, y: self.y + other.y }
        }
    }

    impl Mul<f64> for Pair {
        type Output = Pair;

        fn mul(self, factor: f64) -> Pair {
            Pair { x: self.x * factor, y: self.y * factor }
        }
    }

    impl Mul<Pair> for f64 {
        type Output = Pair;

        fn mul(self, pair: Pair) -> Pair {
            pair * self
        }
    }

    impl Mul for Pair {
        type Output = f64;

        fn mul(self, other: Pair) -> f64 {
            self.x * other.x + self.y * other.y
        }
    }

    impl Neg for Pair {
        type Output = Pair;

        fn neg(self) -> Pair {
            Pair { x: -self.x, ..self }
        }
    }

    impl AddAssign for Pair {
        fn add_assign(&mut self, other: Pair) {
            // It differs from `+`, to show which is called.
            self.x += other.y;
            self.y += other.x;
        }
    }

    impl DivAssign<f64> for Pair {
        fn div_assign(&mut self, divisor: f64) {
            *self = *self * (1.0 / divisor);
        }
    }

    impl From<[f64; 2]> for Pair {
        fn from([x, y]: [f64; 2]) -> Self {
            Self { x, y }
        }
    }

    fn pair(seed: u32) -> Pair {
        Pair { x: (seed % 5) as f64 - 2.0, y: (seed / 5 % 4) as f64 * 0.3 }
    }

    pub fn mixed_operands(seed: u32) -> [f64; 4] {
        let (a, b) = (pair(seed), pair(seed / 20));
        let c = a + b * 0.25 + 2.0 * -a;
        [c.x, c.y, a * b, (a * b * c).y]
    }

    pub fn assigning_forms(seed: u32) -> [f64; 4] {
        let mut all = [pair(seed), pair(seed + 7)];
        let mut one = all[0];
        one += all[1];
        all[seed as usize % 2] += one;
        all[1] /= 4.0;
        [all[0].x, all[0].y, all[1].x, all[1].y]
    }

    fn blend<T: Add<Output = T> + Mul<f64, Output = T> + Copy>(a: T, b: T, share: f64) -> T {
        a * (1.0 - share) + b * share
    }

    fn twice<T>(mut value: T) -> T
    where
        T: AddAssign + Neg<Output = T> + Copy,
    {
        let negated = -value;
        value += negated;
        value += negated;
        value
    }

    fn larger<T: PartialOrd + Copy>(a: T, b: T) -> T {
        if a > b { a } else { b }
    }

    pub fn generic_bounds(seed: u32) -> [f64; 4] {
        let (a, b) = (pair(seed), pair(seed / 20));
        [blend(a, b, 0.25).y, blend(a.x, b.x, 0.75), twice(a).x + twice(a.y), larger(a, b).y + larger(seed, 9) as f64]
    }

    #[derive(Clone, Copy)]
    struct Mask(u32);

    impl BitOr for Mask {
        type Output = Mask;

        fn bitor(self, other: Mask) -> Mask {
            Mask(self.0 | other.0)
        }
    }

    impl Not for Mask {
        type Output = Mask;

        fn not(self) -> Mask {
            Mask(!self.0 & 0xfff)
        }
    }

    impl ShlAssign<u8> for Mask {
        fn shl_assign(&mut self, by: u8) {
            self.0 <<= by;
        }
    }

    impl Rem<u32> for Mask {
        type Output = u32;

        fn rem(self, divisor: u32) -> u32 {
            self.0 % divisor
        }
    }

    pub fn bits(seed: u32) -> [f64; 4] {
        let mut mask = Mask(seed) | !Mask(seed * 3);
        let before = mask.0;
        mask <<= 3;
        [before as f64, mask.0 as f64, (mask % (seed + 1)) as f64, 0.0]
    }

    #[derive(Clone, Copy, PartialEq, PartialOrd)]
    enum Level {
        Low,
        Between(Pair, u8),
        High { by: i32 },
    }

    fn level(seed: u32) -> Level {
        match seed % 3 {
            0 => Level::Low,
            1 => Level::Between(Pair { x: if seed % 7 == 1 { f64::NAN } else { 1.0 }, y: 0.0 }, seed as u8 % 2),
            _ => Level::High { by: seed as i32 % 4 - 2 },
        }
    }

    fn outcomes<T: PartialOrd + Copy>(a: T, b: T) -> f64 {
        [a == b, a != b, a < b, a <= b, a > b, a >= b].iter().fold(0, |bits, &it| 2 * bits + it as u32) as f64
    }

    pub fn derived_comparisons(seed: u32) -> [f64; 4] {
        let (a, b) = (seed % 17, seed / 17);
        let option = |n: u32| (n % 3 > 0).then_some(n as i8 % 4 - 2);
        [
            outcomes(pair(a), pair(b)),
            outcomes(level(a), level(b)),
            outcomes((a % 2, option(a)), (b % 2, option(b))),
            outcomes([a % 2, a % 3, 1], [b % 2, b % 3, 1]),
        ]
    }

    /// Its `id` takes no part in comparisons.
    #[derive(Clone, Copy)]
    struct Entry {
        id: u32,
        cost: u32,
    }

    impl PartialEq for Entry {
        fn eq(&self, other: &Self) -> bool {
            self.cost == other.cost
        }
    }

    impl PartialOrd for Entry {
        fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
            Some(if self.cost > other.cost { Ordering::Less } else if self == other { Ordering::Equal } else { Ordering::Greater })
        }
    }

    pub fn written_comparisons(seed: u32) -> [f64; 4] {
        let (a, b) = (Entry { id: seed, cost: seed % 3 }, Entry { id: 1, cost: seed / 3 % 3 });
        [(a == b) as u8 as f64, (a < b) as u8 as f64, (a >= b) as u8 as f64, (a != b) as u8 as f64 + a.id as f64]
    }

    fn area(level: &Level, scale: &f64) -> f64 {
        match level {
            Level::Low => -scale,
            Level::Between(pair, count) => pair.y * scale + *count as f64,
            Level::High { by } => (by * by + 1) as f64,
        }
    }

    pub fn references_as_operands(seed: u32) -> [f64; 4] {
        let levels = [level(seed), level(seed + 1)];
        let first = &levels[0];
        [area(first, &2.0), area(&levels[1], &0.5), 0.0, 0.0]
    }

    pub fn complex_numbers(seed: u32) -> [f64; 4] {
        let (a, b) = (Complex::new(seed as f64, 0.5), Complex { re: -1.5, im: (seed % 7) as f64 });
        let mut c = a * b - a / b + 2.0 * -a + (b - 1.0) / 3.0 + 1.0 / b + (4.0 - a);
        c *= b;
        c -= 0.25;
        let sum: Complex<f64> = [a, b, c].iter().sum();
        [c.re, c.im, sum.im, (a == a.conj().conj()) as u8 as f64]
    }

    pub fn conversions_and_defaults(seed: u32) -> [f64; 4] {
        let (a, b): (Pair, Pair) = ([seed as f64, 1.0].into(), Pair::from([2.0, 3.0]));
        let c = Pair { y: a.x, ..Default::default() };
        [a.x, b.y, c.x + c.y, Pair::default().y]
    }
}

use device::Pair;

#[test]
fn operators_assign_to_elements_and_run_in_split_kernels() {
    #[kernel(split)]
    async fn mirror(th: thread_hierarchy![par(2), con(8)], step: Pair, pairs: Shared<Pair>) {
        let (block, at) = (th.inner(), th.rank());
        let moved = step + 0.5 * step * at as f64;
        let tile = block.scratch::<Pair, 8>();
        tile[block.rank()] = pairs[at] + moved;
        block.sync().await;
        pairs[at] += tile[7 - block.rank()];
    }

    everywhere(|flow| {
        let pairs = flow.data(vec![Pair { x: 1.0, y: 0.0 }; 16]);
        flow.launch(mirror(Pair { x: 2.0, y: 4.0 }, pairs.rw()))?;
        let other = |at: usize| (at ^ 7) as f64;
        let expected = (0..16).map(|at| Pair { x: 5.0 + 2.0 * other(at), y: 3.0 + other(at) });
        assert!(flow.take(pairs)?.into_iter().eq(expected));
        Ok(())
    });
}

#[test]
fn a_literal_in_generic_code_picks_the_product_with_a_number() {
    #[kernel]
    fn halve<T: Real>(i: Point, pairs: ViewMut<Pair>, numbers: ViewMut<num_complex::Complex<T>>) {
        let half = 0.5;
        pairs[i] = 0.25 * pairs[i] * 2.0;
        numbers[i] = numbers[i] * half + 1.0;
    }

    everywhere(|flow| {
        let (pairs, numbers) = (
            flow.data(vec![Pair { x: 2.0, y: 6.0 }]),
            flow.data(vec![num_complex::Complex::new(4_f32, 2.0)]),
        );
        flow.parallel_for(1, halve(pairs.rw(), numbers.rw()))?;
        assert!(flow.take(pairs)? == [Pair { x: 1.0, y: 3.0 }]);
        assert_eq!(flow.take(numbers)?, [num_complex::Complex::new(3.0, 1.0)]);
        Ok(())
    });
}

#[test]
fn an_operator_with_effects_runs_once_for_each_thread() {
    #[derive(Clone, Copy, Bundle)]
    struct Counter {
        count: Atomic<u32>,
    }

    #[device]
    impl std::ops::Add<u32> for Counter {
        type Output = u32;

        fn add(self, step: u32) -> u32 {
            self.count[0].fetch_add(step)
        }
    }

    #[kernel]
    async fn count(th: thread_hierarchy![con(24)], counter: Counter) {
        let _old = counter + 2;
        th.sync().await;
    }

    everywhere(|flow| {
        assert_eq!(output(flow, 1, |out| flow.launch(count(Counter::bundle(out.rw()))))?, [48]);
        Ok(())
    });
}

#[test]
fn a_comparison_that_is_host_code_is_refused() {
    #[derive(Clone, Copy, Element)]
    #[repr(C)]
    struct Near(f32);

    impl PartialEq for Near {
        fn eq(&self, other: &Self) -> bool {
            (self.0 - other.0).abs() < 1e-6
        }
    }

    #[kernel]
    fn compare(i: Point, a: Near, out: ViewMut<bool>) {
        out[i] = a == Near(0.0);
    }

    everywhere(|flow| {
        let result = output(flow, 1, |out| flow.parallel_for(1, compare(Near(1e-7), out.write())));
        expect_error(result, ErrorKind::Usage, &["`PartialEq` of", "Near", "`#[device]`"]);
        Ok(())
    });
}

mod constants {
    crate::as_rust::as_rust! {
        tests: const_functions_serve_constants_and_kernels;
        shared: {
            const UNIT: Interval = Interval::new(0.0, squared(1.5));
        }

        #[derive(Clone, Copy)]
        struct Interval {
            low: f64,
            high: f64,
        }

        impl Interval {
            const fn new(low: f64, length: f64) -> Self {
                Self { low, high: low + length }
            }
        }

        const fn squared(x: f64) -> f64 {
            x * x
        }

        fn second<T: Copy>(_: T, pair: &[T; 2]) -> T {
            pair[1]
        }

        pub fn const_functions_serve_constants_and_kernels(input: u32) -> [f64; 4] {
            let own = second(UNIT, &[UNIT, Interval::new(input as f64, squared(UNIT.high))]);
            [own.low, own.high, size_of::<Interval>() as f64, std::mem::align_of::<u16>() as f64]
        }
    }
}
