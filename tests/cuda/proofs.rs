//! A task fails on a GPU just when it does on the CPU, whatever the host has proved of it, and however
//! wide its indices are.

use stf_core::prelude::*;
use stf_core::{ErrorKind, Handle, Result};

use crate::common::{eagerly, expect_error, mixed_settings, settings};

struct Case {
    a: usize,
    b: usize,
    groups: usize,
    x: Data<u64>,
    grid: Data<u64, 2>,
}

/// Several threads fault, and a GPU may name another, so the errors are not compared.
fn compare(text: &'static str, submit: fn(&Flow, Place, &Case, &Data<u64>) -> Result<Handle>) {
    eagerly(mixed_settings(1), move |flow| {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..150 {
            let groups = random.usize(1..4);
            let [a, b] = [(); 2].map(|()| random.usize(..12));
            let [len, rows, columns] = [(); 3].map(|()| match random.u8(..3) {
                0 => 8 * groups + random.usize(..3) - 1,
                1 => random.usize(..24),
                _ => 60,
            });
            let x = flow.data((0..len as u64).map(|at| at * 5 % 23).collect());
            let grid = flow.array([rows, columns], (0..(rows * columns) as u64).collect())?;
            let case = Case { a, b, groups, x, grid };
            let run = |device| {
                let out = flow.unwritten([8 * groups]);
                submit(flow, flow.device(device)?, &case, &out)?.wait()?;
                flow.take(out)
            };
            let [cpu, gpu] = [0, 1].map(run);
            let context = format!("{:?}: {text}", (a, b, groups, len, rows, columns));
            assert!(!gpu.as_ref().is_err_and(|it| it.kind() == ErrorKind::Device), "{context}");
            assert_eq!(cpu.ok(), gpu.ok(), "{context}");
        }
        Ok(())
    });
}

#[allow(unused, clippy::all, reason = "the code is random")]
mod generated {
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/proofs.rs"));
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn coordinates_keep_their_value_on_each_side_of_32_bits() {
    #[kernel]
    fn note(i: Point<3>, start: i64, x: View<i64, 3>, seen: Shared<[i64; 2], 3>) {
        let own = i.offset([-start; 3]);
        seen[own] = [i.coords()[0] + i.coords()[1] + i.coords()[2], x[own]];
    }
    eagerly(settings(1, 2), |flow| {
        let x = flow.array([3; 3], (0..27).collect())?;
        for edge in [1_i64 << 30, 1 << 31, 1 << 32, 1 << 60] {
            for start in [edge - 4, edge - 3, edge - 1, 4 - edge, -edge - 1] {
                let (seen, axis) = (flow.unwritten([3; 3]), || start..start + 3);
                flow.parallel_for([axis(), axis(), axis()], note(start, &x, seen.write()))?;
                let expected = (0..27).map(|at| [3 * start + at / 9 + at / 3 % 3 + at % 3, at]);
                assert!(flow.take(seen)?.into_iter().eq(expected), "from {start}");
            }
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn an_index_is_not_cut_to_32_bits_before_it_is_checked() {
    #[kernel]
    fn pick(only: Point<0>, at: View<[usize; 2], 0>, x: View<u8, 2>, out: ViewMut<u8, 0>) {
        out[only] = x[at[()]];
    }
    eagerly(settings(1, 2), |flow| {
        let x = flow.array([2, 2], vec![1, 2, 3, 4])?;
        for at in [[1 << 32, 0], [0, (1 << 32) + 1]] {
            let task = flow.parallel_for((), pick(&flow.value(at), &x, flow.scalar().write()))?;
            expect_error(task.wait(), ErrorKind::Index, &["index 429496729"]);
        }
        Ok(())
    });
}
