//! Kernels whose values are larger than the stack of the thread that runs them.

use std::thread;

use stf_core::Result;
use stf_core::prelude::*;

use crate::common::{cpu_settings, on, outcome_within_timeout};
use crate::output;

/// The `u64`s in a local array of the largest size.
const WORDS: usize = 16 << 10;

/// Runs `scenario` from a thread with a small stack: alone, so that this thread runs the kernels
/// while it waits; with workers; and unsplit.
fn from_a_small_stack(scenario: fn(&Flow) -> Result<()>) {
    let all = [cpu_settings(1, 1), cpu_settings(1, 2).helping(false).splitting(false)];
    for settings in all.into_iter().chain([cpu_settings(1, 3).__replay_everything()]) {
        let run = move || scenario(&settings.build()?);
        let small = thread::Builder::new().stack_size(192 << 10).spawn(run).unwrap();
        outcome_within_timeout(move || small.join().unwrap()).unwrap();
    }
}

#[device]
fn four_arrays(seed: u64) -> u64 {
    let (mut a, mut b, mut c, mut d) = ([seed; WORDS], [1; WORDS], [2; WORDS], [3; WORDS]);
    let at = seed as usize % WORDS;
    (a[at], b[at], c[at], d[at]) = (a[0] + 1, b[0] + 1, c[0] + 1, d[0] + 1);
    a[at] + b[at] + c[at] + d[at] - 10
}

/// Returns `4 * seed`.
#[device]
fn sixteen_arrays(seed: u64) -> u64 {
    four_arrays(seed) + four_arrays(seed) + four_arrays(seed) + four_arrays(seed)
}

#[test]
fn many_local_arrays() {
    #[kernel]
    fn at_points(i: Point, y: ViewMut<u64>) {
        y[i] = sixteen_arrays(i.index() as u64);
    }
    from_a_small_stack(|flow| {
        assert_eq!(output(flow, 3, |y| flow.parallel_for(3, at_points(y.rw())))?, [0, 4, 8]);
        Ok(())
    });
}

#[test]
fn local_arrays_that_live_across_barriers() {
    #[device]
    async fn inner(all: thread_hierarchy![.., con, con], kept: [u64; WORDS]) -> [u64; WORDS] {
        let own = [sixteen_arrays(kept[1]); WORDS];
        all.sync().await;
        own
    }
    #[device]
    async fn outer(all: thread_hierarchy![.., con, con], seed: u64) -> u64 {
        inner(all, inner(all, [seed; WORDS]).await).await[2]
    }
    #[kernel]
    async fn nested(th: thread_hierarchy![con(2), con(2)], y: Shared<u64>) {
        y[th.rank()] = outer(th.group(), th.rank() as u64).await;
    }
    from_a_small_stack(|flow| {
        assert_eq!(output(flow, 4, |y| flow.launch(nested(y.rw())))?, [0, 16, 32, 48]);
        Ok(())
    });
}

#[test]
fn a_large_reduction() {
    #[kernel]
    fn count(i: Point, counts: Reduce<op::Add, [f64; WORDS]>) {
        let mut own = [0.0; WORDS];
        own[i.index()] = 1.0;
        counts.combine(own);
    }
    #[kernel]
    fn pick(i: Point, counts: View<[f64; WORDS], 0>, y: ViewMut<f64>) {
        y[i] = counts[()][i.index()];
    }
    from_a_small_stack(|flow| {
        let counts = flow.unwritten([]);
        flow.parallel_for(2, count(counts.write()))?;
        assert_eq!(output(flow, 3, |y| flow.parallel_for(3, pick(&counts, y.rw())))?, [1., 1., 0.]);
        Ok(())
    });
}

#[test]
fn a_large_element_that_tasks_accumulate() {
    #[kernel]
    fn add_one(i: Point, x: ViewMut<[u64; WORDS]>) {
        x[i][3] += 1;
    }
    #[kernel]
    fn pick(i: Point, x: View<[u64; WORDS]>, y: ViewMut<u64>) {
        y[i] = x[i][3];
    }
    from_a_small_stack(|flow| {
        let x = flow.unwritten([1]);
        flow.task(x.write(), |_| ())?;
        for _ in 0..2 {
            flow.parallel_for(1, add_one(x.accumulate::<op::Add>()))?;
        }
        assert_eq!(output(flow, 1, |y| flow.parallel_for(1, pick(&x, y.rw())))?, [2]);
        Ok(())
    });
}

#[test]
fn elements_of_8_mib() {
    type Huge = [u64; 1 << 20];
    #[kernel]
    fn mark(i: Point, x: ViewMut<Huge>) {
        x[i][77] = 5;
    }
    #[kernel]
    fn copy(i: Point, x: View<Huge>, y: ViewMut<Huge>) {
        y[i] = x[i];
    }
    #[kernel]
    fn pick(i: Point, y: View<Huge>, found: ViewMut<u64>) {
        found[i] = y[i][77];
    }
    from_a_small_stack(|flow| {
        let (x, y) = (flow.unwritten([1]), flow.unwritten([1]));
        flow.parallel_for(1, mark(x.write()))?;
        flow.parallel_for(1, copy(&x, y.write()))?;
        assert_eq!(output(flow, 1, |found| flow.parallel_for(1, pick(&y, found.rw())))?, [5]);
        Ok(())
    });
}

#[test]
fn a_large_constant() {
    #[expect(clippy::large_const_arrays, reason = "that is what is tested")]
    const TABLE: [u64; 4 * WORDS] = [7; 4 * WORDS];
    #[kernel]
    fn look_up(th: thread_hierarchy![par(2)], y: Shared<u64>) {
        let copy = TABLE;
        y[th.rank()] = copy[th.rank()] + TABLE[th.rank()];
    }
    from_a_small_stack(|flow| {
        assert_eq!(output(flow, 2, |y| flow.launch(look_up(y.rw())))?, [14, 14]);
        Ok(())
    });
}

#[test]
fn the_largest_argument_by_value() {
    #[kernel]
    fn look_up(th: thread_hierarchy![con(2)], table: [u64; 8000], y: Shared<u64>) {
        y[th.rank()] = table[th.rank()];
    }
    // The caller copies this one, on a stack of the usual size.
    on(cpu_settings(1, 1), |flow| {
        assert_eq!(output(flow, 2, |y| flow.launch(look_up([3; 8000], y.rw())))?, [3, 3]);
        Ok(())
    });
}

#[test]
fn spawned_threads_with_many_local_arrays() {
    #[spawnable]
    fn heavy(_: DeviceThread, seed: u64) -> u64 {
        let twice = sixteen_arrays(sixteen_arrays(seed));
        sixteen_arrays(sixteen_arrays(twice))
    }
    #[spawnable]
    async fn light(th: DeviceThread, seed: u64) -> u64 {
        let child = th.spawn(heavy(seed));
        th.call(heavy(seed)).await + child.join().await
    }
    from_a_small_stack(|flow| {
        let threads = flow.open(ThreadScope::new(()))?;
        assert_eq!(threads.spawn(light(1))?.join()?, 512);
        Ok(())
    });
}
