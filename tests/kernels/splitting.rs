//! What the generated kernels of `tests/splitting.rs` leave out.

use stf_core::prelude::*;
use stf_core::{ErrorKind, Hierarchy, Kernel, Result, Work};

use crate::common::{cpu_settings, everywhere, expect_error, on};
use crate::output;

/// How the CPU runs the work, as the graph says.
fn manner<K: Kernel<Thread: Hierarchy>>(flow: &Flow, work: Work<K>) -> Result<String> {
    flow.launch(work)?.wait()?;
    let text = flow.graph()?.to_string();
    Ok(text.rsplit_once("barrier, ").unwrap().1.lines().next().unwrap().to_owned())
}

#[device]
async fn next(block: thread_hierarchy![.., con], value: usize) -> usize {
    stf_kernels::block_shuffle(block, value, (block.rank() + 1) % block.size()).await
}

#[device]
async fn picky(block: thread_hierarchy![.., con], value: usize) -> usize {
    match (value, block.size()) {
        (own, 2..) if next(block, 1).await == 1 => next(block, own).await,
        _ => value,
    }
}

#[device]
#[derive(Clone, Copy)]
struct Counter(Atomic<u32>);

#[device]
impl Counter {
    fn len(self) -> u32 {
        self.0[0].fetch_add(1)
    }
}

#[kernel]
async fn rotate(th: thread_hierarchy![con(_)], out: Shared<usize>) {
    out[th.rank()] = next(th.group(), th.rank()).await;
}

#[kernel]
async fn rotate_pickily(th: thread_hierarchy![con(4)], out: Shared<usize>) {
    out[th.rank()] = picky(th.group(), th.rank()).await;
}

#[kernel]
async fn count_calls(th: thread_hierarchy![con(4)], calls: Atomic<u32>) {
    let counter = Counter(calls);
    th.sync().await;
    counter.len();
}

#[kernel]
async fn take_turns(th: thread_hierarchy![con(4)], lock: Atomic<u32>) {
    th.sync().await;
    while lock[0].swap(1) == 1 {}
    if th.rank() < 2 {
        lock[1].fetch_add(1);
    }
    lock[0].store(0);
}

#[test]
fn the_graph_says_how_each_kernel_runs() {
    on(cpu_settings(1, 2).record_graph(true), |flow| {
        let out = flow.data(vec![0; 2000]);
        assert_eq!(manner(flow, rotate(out.rw()).widths([1]))?, "plain loops");
        assert_eq!(manner(flow, rotate(out.rw()).widths([4]))?, "split");
        assert_eq!(manner(flow, rotate(out.rw()).widths([2000]))?, "split");
        let expected = "a future per thread because in `picky` a `match` waits or jumps in a guard";
        assert!(manner(flow, rotate_pickily(out.rw()))?.starts_with(expected));
        Ok(())
    });
    on(cpu_settings(1, 2).record_graph(true).splitting(false), |flow| {
        let work = rotate(flow.unwritten([4]).write()).widths([4]);
        assert_eq!(manner(flow, work)?, "a future per thread because splitting is off");
        Ok(())
    });
}

#[test]
fn what_cannot_be_split_is_still_right() {
    everywhere(|flow| {
        assert_eq!(output(flow, 4, |out| flow.launch(rotate(out.rw()).widths([4])))?, [1, 2, 3, 0]);
        assert_eq!(output(flow, 4, |out| flow.launch(rotate_pickily(out.rw())))?, [1, 2, 3, 0]);
        assert_eq!(output(flow, 1, |calls| flow.launch(count_calls(calls.rw())))?, [4]);
        Ok(())
    });
    on(cpu_settings(1, 2), |flow| {
        assert_eq!(output(flow, 2, |lock| flow.launch(take_turns(lock.rw())))?, [0, 2]);
        Ok(())
    });
}

#[test]
fn variables_of_a_macro_stay_apart_from_the_users() {
    macro_rules! shadowing {
        ($t:ident) => {
            #[kernel]
            async fn shadowing(th: thread_hierarchy![con(2)], out: Shared<usize>) {
                let $t = th.rank();
                let t = 10;
                th.sync().await;
                out[$t] = $t + t;
            }
        };
    }
    shadowing!(t);
    everywhere(|flow| {
        assert_eq!(output(flow, 2, |out| flow.launch(shadowing(out.rw())))?, [10, 11]);
        Ok(())
    });
}

#[device]
#[allow(async_fn_in_trait)]
trait Rotate: stf_core::Value {
    async fn rotated(self, value: usize) -> usize;

    async fn rotated_twice(&self, value: usize) -> usize {
        Self::rotated(*self, self.rotated(value).await).await
    }
}

#[device]
impl Rotate for thread_hierarchy![.., con(5)] {
    async fn rotated(self, value: usize) -> usize {
        next(self, value).await + 10 * self.rank()
    }
}

#[test]
fn helpers_take_methods_patterns_references_and_any_type() {
    #[device]
    async fn kept<T>(block: thread_hierarchy![.., con], value: T) -> T {
        block.sync().await;
        value
    }
    #[device]
    async fn spread(
        block: thread_hierarchy![.., con],
        (mut a, b): (usize, usize),
        by: &usize,
        to: &mut [usize; 2],
    ) {
        a += *by;
        to[0] = next(block, a + b).await;
    }
    #[device]
    async fn relay(block: thread_hierarchy![.., con], to: &mut [usize; 2]) {
        spread(block, (to[1], 100), &block.rank(), to).await;
    }
    #[kernel(split)]
    async fn helped(th: thread_hierarchy![par(1), con(5)], out: Shared<[usize; 4]>) {
        const BASE: usize = 7;
        let block = th.inner();
        let (small, copy): (u8, _);
        (small, copy) = kept(block, (200, block)).await;
        let mut pair = [0, BASE];
        relay(block, &mut pair).await;
        let is_wrapped = block.size() > 1 && kept(block, small + 100).await < small;
        out[th.rank()] = [copy.rank(), pair[0], is_wrapped as usize, block.rotated_twice(1).await];
    }
    everywhere(|flow| {
        let expected =
            [0, 1, 2, 3, 4].map(|t| [t, 107 + (t + 1) % 5, 1, 1 + 10 * ((t + 1) % 5 + t)]);
        assert_eq!(output(flow, 5, |out| flow.launch(helped(out.rw())))?, expected);
        Ok(())
    });
}

#[test]
fn a_check_that_moves_out_of_the_loop_still_finds_the_thread() {
    #[kernel(split)]
    async fn overrun(
        th: thread_hierarchy![par(1), con(4, 16)],
        case: u32,
        by: usize,
        x: View<u8, 2>,
    ) {
        let block = th.inner();
        let (t, [row, column], s) = (block.rank(), block.coords(), block.scratch::<u8, 64>());
        block.sync().await;
        if case == 0 {
            s[t + by] = 0;
        } else if case == 1 {
            s[t] = x[[row, column * by]];
        } else if case == 2 {
            s[(t as i8 * 4) as usize / 4] = 0;
        } else if case == 3 {
            s[40 - t] = 0;
        } else if case == 4 {
            for i in block.partition([4, 16 + by]) {
                s[t] = x[i];
            }
        } else if t == 9 {
            s[0] = s[32 * by];
        }
    }
    everywhere(|flow| {
        let x = flow.array([4, 16], vec![0; 64])?;
        for (case, culprit) in (0..).zip([62, 8, 32, 41, 0, 9]) {
            let failed = flow.launch(overrun(case, 2, &x))?.wait();
            expect_error(failed, ErrorKind::Index, &[&format!("in thread {culprit} of block 0")]);
        }
        Ok(())
    });
}

#[test]
fn interchanged_partition_loops_deal_out_the_same_points() {
    macro_rules! owners {
        ($($kernel:ident $hierarchy:tt)*) => {$(
            #[kernel]
            fn $kernel(th: thread_hierarchy!$hierarchy, y: ViewMut<usize, 2>) {
                let (points, mut count) = (th.partition(y.shape()), 0);
                for i in points {
                    count += 1;
                    if count % 3 == 0 {
                        continue;
                    }
                    y[i] += 1000 * th.rank() + count;
                }
            }
            for extents in [[0, 5], [1, 1], [7, 150], [20, 3]] {
                let [split, plain] = [true, false].map(|splitting| {
                    let flow = cpu_settings(1, 2).splitting(splitting).build().unwrap();
                    let y = flow.array(extents, vec![0; extents[0] * extents[1]]).unwrap();
                    flow.launch($kernel(y.rw())).unwrap();
                    flow.take(y).unwrap()
                });
                assert_eq!(split, plain);
            }
        )*};
    }
    owners! {
        in_a_row [par(3), con(70)]
        in_a_square [par(2, 2), par(3, 4)]
        under_cyclic [par(3) by cyclic, con(4)]
        under_tiles [par(2) by tiled(3), con(2, 2)]
        in_chunks [par(2), con(5) by blocked]
    }
}

#[test]
fn threads_must_come_to_a_barrier_by_one_path() {
    #[kernel]
    async fn two_paths(th: thread_hierarchy![con(8)]) {
        if th.rank() < 4 {
            next(th.group(), 0).await;
        } else {
            next(th.group(), 1).await;
        }
    }
    on(cpu_settings(1, 2), |flow| {
        expect_error(flow.launch(two_paths())?.wait(), ErrorKind::Divergence, &["different paths"]);
        Ok(())
    });
}

#[test]
fn a_check_moves_only_where_its_names_mean_the_same() {
    const SHIFT: usize = 0;
    #[kernel]
    async fn inner_constant(th: thread_hierarchy![con(4)], case: u32, y: Shared<usize>) {
        let t = th.rank() + SHIFT;
        th.sync().await;
        if y[t] == 0 && case == 0 {
            const SHIFT: usize = 4;
            y[t + SHIFT] = 7;
        }
        if case == 1 {
            const SHIFT: usize = 4;
            y[t + SHIFT] = 7;
        }
        y[t + SHIFT] = 1;
    }
    macro_rules! other_variable {
        ($at:ident) => {
            #[kernel]
            fn other_variable(_: Point<0>, $at: usize, y: Shared<usize>) {
                for i in 0..y.len() {
                    y[i] += y[$at];
                }
            }
        };
    }
    other_variable!(i);
    everywhere(|flow| {
        let run = |case| output(flow, 4, |y| flow.launch(inner_constant(case, y.rw())));
        expect_error(run(0), ErrorKind::Index, &["index 4 "]);
        expect_error(run(1), ErrorKind::Index, &["index 4 "]);
        assert_eq!(run(2)?, [1; 4]);
        let outside = output(flow, 4, |y| flow.parallel_for((), other_variable(4, y.rw())));
        expect_error(outside, ErrorKind::Index, &["index 4 "]);
        Ok(())
    });
}

#[test]
fn variables_that_change_are_read_when_rust_would() {
    #[device]
    #[derive(Clone, Copy)]
    struct Cursor([usize; 3]);
    #[device]
    impl Cursor {
        fn offset(&mut self, by: usize) -> usize {
            self.0[0] += by;
            self.0[0]
        }

        #[allow(clippy::needless_arbitrary_self_type)]
        fn gather(self: &mut Self) {
            for at in 1..3 {
                self.0[0] += self.0[at];
            }
        }
    }
    #[device]
    async fn bump(block: thread_hierarchy![.., con], value: &mut usize) -> usize {
        *value += 100;
        block.sync().await;
        1
    }
    #[kernel]
    async fn bumped(th: thread_hierarchy![con(2)], out: Shared<usize>) {
        let mut value = th.rank();
        out[th.rank()] = value.wrapping_add(bump(th.group(), &mut value).await);
    }
    #[kernel(split)]
    async fn reassigned(th: thread_hierarchy![con(2)], out: Shared<usize>) {
        let (mut values, mut cursor) = ([1, 2, 3], Cursor([10, 20, th.rank()]));
        for at in 0..3 {
            values = [values[at], values[0], values[1]];
        }
        cursor.gather();
        th.sync().await;
        out[th.rank()] = values[2] + cursor.0[0];
    }
    #[kernel]
    async fn advanced(th: thread_hierarchy![con(2)], out: Shared<usize>) {
        let mut cursor = Cursor([5; 3]);
        out[th.rank()] = cursor.offset(th.rank());
        th.sync().await;
    }
    everywhere(|flow| {
        assert_eq!(output(flow, 2, |out| flow.launch(bumped(out.rw())))?, [1, 2]);
        assert_eq!(output(flow, 2, |out| flow.launch(reassigned(out.rw())))?, [31, 32]);
        assert_eq!(output(flow, 2, |out| flow.launch(advanced(out.rw())))?, [5, 6]);
        Ok(())
    });
}

#[test]
fn a_constant_divisor_of_zero_faults_only_where_it_divides() {
    #[kernel(split)]
    async fn divide<const N: usize>(th: thread_hierarchy![con(2)], a: usize, out: Shared<usize>) {
        let t = th.rank();
        th.sync().await;
        out[t] = if N > 0 { out[t + a / N] } else { 3 };
        if a > 0 {
            let _unused = t / N;
        }
    }
    everywhere(|flow| {
        let run = |a| output(flow, 2, |out| flow.launch(divide::<0>(a, out.rw())));
        assert_eq!(run(0)?, [3, 3]);
        expect_error(run(1), ErrorKind::Arithmetic, &["division by zero"]);
        Ok(())
    });
}

#[test]
fn a_lock_in_a_helper_is_taken_in_turn() {
    #[device]
    fn acquire(lock: Atomic<u32>) {
        while lock[0].compare_and_swap(0, 1) != 0 {}
    }
    #[kernel]
    async fn count_in_turn(th: thread_hierarchy![con(4)], words: Atomic<u32>, step: View<u32>) {
        th.sync().await;
        acquire(words);
        let step = step[0];
        words[1].fetch_add(step);
        words[0].fetch_sub(1);
    }
    everywhere(|flow| {
        let step = flow.data(vec![2]);
        assert_eq!(output(flow, 2, |it| flow.launch(count_in_turn(it.rw(), &step)))?, [0, 8]);
        Ok(())
    });
}
