//! What closures and `&mut` share with the code around them, and what they copy.

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::as_rust::as_rust;
use crate::common::{eagerly, expect_error, settings};

as_rust! {
    tests: aliases, moves, arguments, laziness, parameters, arrays;
    shared: {}

    #[derive(Clone, Copy)]
    struct Counter {
        count: u32,
        step: u32,
    }

    impl Counter {
        fn bump(&mut self) {
            self.count += self.step;
        }

        fn max(&self, other: &Self) -> u32 {
            self.count.max(other.count)
        }
    }

    fn call(mut step: impl FnMut() -> u32) -> u32 {
        step()
    }

    fn call_borrowed(step: &mut impl FnMut() -> u32) -> u32 {
        step()
    }

    pub fn aliases(input: u32) -> [f64; 4] {
        let mut counters = [Counter { count: input, step: 2 }; 2];
        let first = &mut counters[0];
        let same = first;
        same.bump();
        for Counter { count, step } in counters.iter_mut() {
            *count *= 3;
            *step += 1;
        }
        let all = &mut counters;
        for counter in all {
            counter.bump();
        }
        let mut pair = (input, 1);
        let (left, right) = &mut pair;
        *right += *left;
        let mut total = 0;
        let alias = &mut total;
        call(move || {
            *alias += 7;
            0
        });
        debug_assert!(total > 0, "{total}");
        [counters[0].max(&counters[1]), counters[1].count, pair.1, total].map(f64::from)
    }

    fn copy_of(source: &u32) -> u32 {
        let mut own = if *source > 0 { *source } else { 0 };
        let moved = move || own;
        own += 10;
        let join = |a, b| a * 1000 + b;
        moved() + join(own, {
            own += 1;
            own
        })
    }

    pub fn moves(input: u32) -> [f64; 4] {
        let mut state = input;
        let mut next = move || {
            state += 1;
            state
        };
        state += 5;
        let by_value = call(next) * 1000 + call(next);
        let borrowed = call_borrowed(&mut next) * 1000 + call_borrowed(&mut next);
        let mut copy = next;
        [copy_of(&state), by_value, borrowed, copy() * 1000 + next()].map(f64::from)
    }

    pub fn arguments(input: u32) -> [f64; 4] {
        let mut calls = 0;
        let mut count = || {
            calls += 1;
            calls
        };
        let second = call(&mut count) + call(move || count() + 1);
        let shadow = |x: u32| {
            let call = x + 1;
            call * 2
        };
        let shadowed = shadow(input);
        [second, calls, call(|| shadowed), call_borrowed(&mut || input)].map(f64::from)
    }

    #[derive(Clone, Copy)]
    enum Slot {
        Empty,
        Full(Counter),
    }

    impl Slot {
        fn bump(&mut self) -> u32 {
            match self {
                Self::Empty => 0,
                Self::Full(counter) => call(|| {
                    counter.bump();
                    counter.step += 1;
                    counter.count
                }),
            }
        }
    }

    fn double(value: &mut u32) -> u32 {
        call(|| {
            *value *= 2;
            call(|| {
                *value += 1;
                0
            })
        });
        call(move || {
            *value += 10;
            0
        })
    }

    fn double_each(values: &mut [u32; 2]) {
        for value in values.iter_mut() {
            call(|| double(value));
        }
        let [first, _] = values;
        *first += 100;
    }

    pub fn parameters(input: u32) -> [f64; 4] {
        let mut slot = if input % 5 == 0 { Slot::Empty } else { Slot::Full(Counter { count: input, step: 1 }) };
        let (mut own, mut pair) = (input, [input, 1]);
        call(|| slot.bump() + double(&mut own));
        double_each(&mut pair);
        [slot.bump(), own, pair[0], pair[1]].map(f64::from)
    }

    pub fn arrays(input: u32) -> [f64; 4] {
        let mut digits = [input % 7, input % 5, input % 3, input % 11];
        let mut at = 1;
        while at < 4 {
            if at > 0 && digits[at - 1] > digits[at] {
                (digits[at - 1], digits[at]) = (digits[at], digits[at - 1]);
                at -= 1;
            } else {
                at += 1;
            }
        }
        digits.map(f64::from)
    }

    pub fn laziness(input: u32) -> [f64; 4] {
        let mut tests = 0;
        let pairs = (0..input % 3).zip((0..9).filter(|it| {
            tests += 1;
            it % 4 == 0
        }));
        let sum: u32 = pairs.map(|(a, b)| a * b).sum();
        [sum, tests, 0, 0].map(f64::from)
    }
}

/// If the trace lost the closure's write, it would prove the index to be in bounds.
#[test]
fn a_closure_changes_the_variable_that_a_macro_has_named() {
    macro_rules! far_index {
        ($at:ident) => {
            #[kernel]
            fn far_index(i: Point, x: View<u32>, y: ViewMut<u32>) {
                let mut $at = 0_usize;
                let at = 1_usize << 40;
                run(|| $at = at);
                y[i] = x[$at];
            }
        };
    }
    far_index!(at);

    #[device]
    fn run(mut action: impl FnMut()) {
        action();
    }

    eagerly(settings(1, 2), |flow| {
        let (x, y) = (flow.data(vec![1; 4]), flow.unwritten([4]));
        let result = flow.parallel_for(4, far_index(&x, y.write()))?.wait();
        expect_error(result, ErrorKind::Index, &["1099511627776"]);
        Ok(())
    });
}
