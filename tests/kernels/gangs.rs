//! Loops that differ between points give the results of plain calls when the points form gangs.

use stf_core::prelude::*;
use stf_core::{ErrorKind, Kernel, Work};

use crate::common::{cpu_settings, everywhere, expect_error, settings, within_timeout};
use crate::output;

#[device]
fn while_loop(seed: u64) -> u64 {
    let (mut value, mut turns) = (seed + 1, 0);
    while value != 1 {
        value = if value % 2 == 0 { value / 2 } else { 3 * value + 1 };
        turns += 1;
    }
    turns
}

#[device]
fn early_return(seed: u64) -> u64 {
    let (start, mut z) = ([seed as f32 / 700.0 - 1.5, 0.3], [0.0_f32; 2]);
    for turn in 0..200 {
        if z[0] * z[0] + z[1] * z[1] > 4.0 {
            return turn;
        }
        z = [z[0] * z[0] - z[1] * z[1] + start[0], 2.0 * z[0] * z[1] + start[1]];
    }
    z[0].to_bits() as u64
}

#[device]
#[derive(Clone, Copy)]
struct Walker {
    is_rising: bool,
    height: u16,
    path: f64,
}

#[device]
impl Walker {
    fn step(&mut self, by: u16) {
        self.is_rising = !self.is_rising || by > 5;
        self.height += by;
        self.path = 0.5 * self.path + by as f64;
    }
}

#[device]
fn jumps(seed: u64) -> u64 {
    let (mut walker, mut found) = (Walker { is_rising: false, height: 0, path: 0.0 }, seed);
    'rounds: for round in 0..3_u16 {
        found += 'search: loop {
            walker.step((seed % 7) as u16 + round + 1);
            if walker.is_rising && walker.height % 3 == 0 {
                continue;
            }
            for bit in 0..3 {
                if bit == round {
                    continue;
                }
                if walker.height > 200 * (round + 1) + bit {
                    break 'search found % 5;
                }
            }
            if walker.height as u64 == seed {
                continue 'rounds;
            }
            if walker.height as u64 == 2 * seed {
                break 'rounds;
            }
        };
    }
    found + walker.path.to_bits() + walker.height as u64
}

#[device]
fn two_loops(seed: u64) -> u64 {
    let mut hash = seed;
    for turn in 3..=seed % 90 {
        hash = hash * 31 + turn;
    }
    if seed % 3 == 0 { hash + while_loop(seed) } else { hash }
}

#[device]
fn scaling(seed: u64) -> u64 {
    let mut value = seed as f64;
    while value > 0.001 {
        value *= 0.9;
    }
    value.to_bits()
}

#[device]
fn newton(seed: u64) -> u64 {
    let (square, mut guess) = (seed as f32 + 2.0, 1e9);
    let root: f32 = loop {
        let next = 0.5 * (guess + square / guess);
        if next >= guess {
            break next;
        }
        guess = next;
    };
    root.to_bits() as u64
}

/// The range takes 32 bytes and has a flag, and the gangs are inside a loop that runs in lockstep.
#[kernel]
fn samples(i: Point<2>, count: u64, out: ViewMut<u64, 2>, total: Reduce<op::BitXor, u64>) {
    let (seed, mut hash) = ((i.coords()[0] * 331 + i.coords()[1]) as u64, 1_u64);
    for sample in 0..count {
        for turn in sample..=hash % 90 + seed % 7 {
            if hash % 97 == 0 {
                break;
            }
            hash = hash * 31 + turn;
        }
        hash ^= seed;
    }
    out[i] = hash;
    total.combine(hash);
}

fn sampled(seed: u64) -> u64 {
    (0..3).fold(1, |mut hash: u64, sample| {
        for turn in sample..=hash % 90 + seed % 7 {
            if hash.is_multiple_of(97) {
                break;
            }
            hash = hash.wrapping_mul(31).wrapping_add(turn);
        }
        hash ^ seed
    })
}

type Bind<'a, K> = &'a dyn Fn(&Data<u64, 2>, &Data<u64, 0>) -> Work<K>;

/// The kernel gives each point `function` of its position. `members` is what its gangs have to be made of.
fn compare<K: Kernel<Thread = Point<2>>>(
    flow: &Flow,
    members: &str,
    function: fn(u64) -> u64,
    bind: Bind<'_, K>,
) -> stf_core::Result<()> {
    let (out, total) = (flow.unwritten([4, 331]), flow.scalar());
    let explanation = bind(&out, &total).explain(out.shape()).to_string();
    let mut loops = explanation.lines().filter(|line| line.contains("a loop")).peekable();
    let is_gang = |line: &str| line.contains(&format!("as a gang of {members}"));
    assert!(loops.peek().is_some() && loops.all(is_gang), "{explanation}");
    flow.parallel_for(out.shape(), bind(&out, &total).on(flow.all_devices()))?;
    let expected = Vec::from_iter((0..4 * 331).map(function));
    assert_eq!(flow.wait(&total)?, expected.iter().fold(0, |all, it| all ^ it));
    assert_eq!(flow.take(out)?, expected);
    Ok(())
}

macro_rules! compare {
    ($($test:ident: $function:ident, $members:literal;)*) => {$(
        #[test]
        fn $test() {
            #[kernel]
            fn called(i: Point<2>, out: ViewMut<u64, 2>, total: Reduce<op::BitXor, u64>) {
                out[i] = $function((i.coords()[0] * 331 + i.coords()[1]) as u64);
                total.combine(out[i]);
            }

            /// Lockstep does not follow a call into a `match`.
            #[kernel]
            fn matched(i: Point<2>, out: ViewMut<u64, 2>, total: Reduce<op::BitXor, u64>) {
                out[i] = match i.coords()[0] * 331 + i.coords()[1] {
                    ..0 => 0,
                    seed => $function(seed as u64),
                };
                total.combine(out[i]);
            }

            everywhere(|flow| {
                compare(flow, $members, $function, &|out, total| called(out.write(), total.write()))?;
                compare(flow, "coroutines", $function, &|out, total| matched(out.write(), total.write()))
            });
        }
    )*};
}
compare! {
    a_while_loop: while_loop, "points";
    a_for_loop_that_returns: early_return, "points";
    a_loop_with_a_struct_and_every_jump: jumps, "coroutines";
    a_loop_that_only_scales: scaling, "points";
    a_loop_that_breaks_with_its_own_variable: newton, "points";
    points_at_different_loops: two_loops, "coroutines";
}

#[test]
fn gangs_inside_a_loop_in_lockstep() {
    everywhere(|flow| {
        compare(flow, "points", sampled, &|out, total| samples(3, out.write(), total.write()))
    });
}

#[kernel]
fn nested_calls(i: Point<2>, out: ViewMut<u64, 2>, total: Reduce<op::BitXor, u64>) {
    out[i] = scaling(1 + while_loop((i.coords()[0] * 331 + i.coords()[1]) as u64));
    total.combine(out[i]);
}

#[test]
fn gangs_in_a_call_that_is_the_argument_of_another() {
    everywhere(|flow| {
        let expected = |seed| scaling(1 + while_loop(seed));
        compare(flow, "points", expected, &|out, total| nested_calls(out.write(), total.write()))
    });
}

/// Only the `break` says that `step` is an `f32`, which a gang's copy of the turn would not know.
#[kernel]
fn typed_by_the_break(i: Point, out: ViewMut<f64>) {
    let mut sum = 0.0;
    let _: f32 = loop {
        let step = 0.1;
        sum += step as f64;
        if sum > i.index() as f64 {
            break step;
        }
    };
    out[i] = sum;
}

#[test]
fn a_variable_keeps_the_type_that_its_break_gives_it() {
    everywhere(|flow| {
        let sums = output(flow, 64, |out| flow.parallel_for(64, typed_by_the_break(out.write())))?;
        assert_eq!(sums[63], 630.0 * f64::from(0.1_f32));
        Ok(())
    });
}

#[kernel]
fn fail_after_turns(i: Point, x: View<u64>, out: ViewMut<u64>) {
    out[i] = x[while_loop(i.index() as u64) as usize];
}

#[test]
fn the_first_point_that_fails_names_the_error() {
    everywhere(|flow| {
        let x = flow.data(vec![0; 100]);
        let outcome =
            output(flow, 2000, |out| flow.parallel_for(2000, fail_after_turns(&x, out.write())));
        // 27 is the first number that takes 100 turns or more.
        expect_error(outcome, ErrorKind::Index, &["index 111 is out of bounds"]);
        Ok(())
    });
}

#[kernel]
fn sum_after_turns(i: Point, small: Reduce<op::Add, f32>, large: Reduce<op::Add, [f32; 9]>) {
    let term = 1.0 / (1 + while_loop(i.index() as u64)) as f32;
    small.combine(term);
    large.combine([term; 9]);
}

#[kernel]
fn sum_in_lanes(i: Point, small: Reduce<op::Add, f32>) {
    small.combine(1.0 / (1 + while_loop(i.index() as u64)) as f32);
}

#[test]
fn sums_of_floats_have_the_bits_of_the_checked_loop() {
    within_timeout(|| {
        let sums = |flow: Flow| -> stf_core::Result<_> {
            let (small, large, alone) = (flow.scalar(), flow.scalar(), flow.scalar());
            flow.parallel_for(20_000, sum_after_turns(small.write(), large.write()))?;
            flow.parallel_for(20_000, sum_in_lanes(alone.write()))?;
            Ok((flow.wait(&small)?, flow.wait(&large)?, flow.wait(&alone)?))
        };
        let expected = sums(cpu_settings(1, 1).check(1).build()?)?;
        assert_eq!(sums(cpu_settings(1, 2).build()?)?, expected);
        // A GPU adds in another order.
        assert!((sums(settings(1, 2).build()?)?.1[8] / expected.2 - 1.0).abs() < 1e-5);
        Ok(())
    });
}
