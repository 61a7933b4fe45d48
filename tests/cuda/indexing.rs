//! Loops give the CPU's results and errors, whichever bounds checks the generated C++ leaves out.

use stf_core::prelude::*;
use stf_core::{ErrorKind, Hierarchy, Kernel, Work};

use crate::common::{eagerly, expect_error, mixed_settings, settings};

#[derive(Clone, Copy, Bundle)]
struct Arrays {
    x: View<u64>,
    grid: View<u64, 2>,
    pairs: View<[u64; 2]>,
}

struct Inputs {
    x: Data<u64>,
    grid: Data<u64, 2>,
    pairs: Data<[u64; 2]>,
}

#[device]
fn advance(index: &mut usize) {
    *index += 3;
}

/// Most lie around the arrays' ends. The others make a product wrap around, and come back in bounds.
fn number(random: &mut fastrand::Rng) -> usize {
    let huge =
        [usize::MAX, usize::MAX - 1, 1 << 63, 1 << 62, (1 << 62) + 1, 1 << 32, usize::MAX / 3 + 1];
    match random.u8(..8) {
        0 => huge[random.usize(..huge.len())],
        1..4 => random.usize(..70),
        _ => random.usize(..6),
    }
}

/// `kernel` runs the one of `loops` that its first argument names.
fn compare<K: Kernel<Thread: Hierarchy>>(
    loops: &'static [&str],
    kernel: fn(usize, [usize; 3], &Inputs, &Data<u64>) -> Work<K>,
) {
    eagerly(mixed_settings(1), move |flow| {
        let inputs = Inputs {
            x: flow.data((0..64).map(|at| at * 37 % 67).collect()),
            grid: flow.array([10, 20], (100..300).collect())?,
            pairs: flow.data((0..30).map(|at| [at, 7 * at]).collect()),
        };
        let (mut random, mut outcomes) = (fastrand::Rng::with_seed(1), [0, 0]);
        for (case, text) in loops.iter().enumerate().flat_map(|it| [it; 40]) {
            let numbers = [(); 3].map(|()| number(&mut random));
            let run = |device| {
                let out = flow.unwritten([4]);
                flow.launch(kernel(case, numbers, &inputs, &out).on(flow.device(device)?))?
                    .wait()?;
                flow.take(out)
            };
            let [cpu, gpu] = [0, 1].map(|device| run(device).map_err(|error| error.to_string()));
            assert_eq!(cpu, gpu, "with {numbers:?}: {text}");
            outcomes[usize::from(cpu.is_ok())] += 1;
        }
        assert!(outcomes.iter().all(|&count| count > 20), "the cases are one-sided: {outcomes:?}");
        Ok(())
    });
}

#[allow(unused, clippy::all, reason = "the code is random")]
mod generated {
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/indexing.rs"));
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_loop_may_index_views_of_another_rank_than_its_range() {
    #[kernel]
    fn count_up(only: Point<0>, limit: View<u64, 0>, count: ViewMut<u64, 0>) {
        for turn in 0..=u64::MAX {
            if turn >= limit[()] {
                break;
            }
            count[only] += 1;
        }
    }
    #[kernel]
    fn spread(th: thread_hierarchy![con(2)], at: usize, cube: View<u8, 3>, plane: ViewMut<u8, 2>) {
        for i in th.partition(plane.shape()) {
            plane[i] = cube[[0, 0, at]];
        }
    }
    eagerly(settings(1, 2), |flow| {
        let count = flow.value(0);
        flow.parallel_for((), count_up(&flow.value(21), count.rw()))?;
        assert_eq!(flow.wait(&count)?, 21);

        let (cube, plane) = (flow.array([1, 1, 2], vec![3, 4])?, flow.unwritten([5, 6]));
        flow.launch(spread(1, &cube, plane.write()))?;
        assert_eq!(flow.wait(&plane)?, [4; 30]);
        expect_error(
            flow.launch(spread(2, &cube, plane.write()))?.wait(),
            ErrorKind::Index,
            &["index 2 "],
        );
        Ok(())
    });
}
