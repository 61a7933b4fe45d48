//! Check mode: what it reports, and what it lets pass.

use std::sync::{Arc, Mutex};

use stf_core::prelude::*;
use stf_core::{ErrorKind, Handle, Result};

use crate::common::{cpu_settings, eagerly, expect_error, on};

/// Both split and as futures, and eagerly and as plans.
fn checked(scenario: fn(&Flow) -> Result<()>) {
    for splitting in [true, false] {
        on(cpu_settings(1, 2).check(1).splitting(splitting), scenario);
    }
}

/// The place of the line that ends in that comment.
fn line(marker: &str) -> String {
    let at =
        include_str!("checking.rs").lines().position(|it| it.ends_with(&format!("// {marker}")));
    format!("at {}:{}:", file!(), at.unwrap() + 1)
}

#[track_caller]
fn expect_race(submitted: Result<Handle>, phrases: &[&str]) {
    expect_error(submitted.unwrap().wait(), ErrorKind::Race, phrases);
}

#[test]
fn a_missing_barrier_is_reported_with_both_lines_both_threads_and_the_element() {
    #[kernel]
    async fn pass_on(
        th: thread_hierarchy![par(2), con(64)],
        meets: u8,
        by: usize,
        out: Shared<usize>,
    ) {
        let (block, values) = (th.inner(), th.inner().scratch::<usize, 64>());
        values[block.rank()] = th.rank(); // passed
        if meets == 1 {
            block.warp().shuffle(0, 0).await;
        } else if meets == 2 {
            block.warp().sync().await;
        } else if meets == 3 {
            block.sync().await;
        }
        out[th.rank()] = values[block.rank() ^ by]; // received
    }
    checked(|flow| {
        let out = flow.unwritten([128]);
        let run = |meets, by| flow.launch(pass_on(meets, by, out.write()));
        let (writes, reads) = (line("passed"), line("received"));
        for (meets, by) in [(0, 1), (1, 1), (2, 32)] {
            let error =
                expect_error(run(meets, by)?.wait(), ErrorKind::Race, &["no barrier"]).to_string();
            let is_told = |reader: usize| {
                let writer = reader ^ by;
                error.contains(&format!("race on element {writer} of the scratch memory"))
                    && error.contains(&format!("thread {writer} of block 0 writes it {writes}"))
                    && error.contains(&format!("thread {reader} of block 0 reads it {reads}"))
            };
            assert!(is_told(0) || is_told(by), "{error}");
        }
        [(0, 0), (2, 1), (3, 32)].into_iter().try_for_each(|(meets, by)| run(meets, by)?.wait())
    });
}

#[test]
fn points_race_on_shared_data_unless_they_write_one_value() {
    #[kernel]
    fn count(i: Point<2>, bins: Shared<u32>) {
        bins[i.coords()[1] as usize] += 1; // counted
    }
    #[kernel]
    fn flag(i: Point, differs: bool, flags: Shared<u32, 2>) {
        flags[[1, 2]] = if differs { i.index() as u32 } else { 7 };
    }
    checked(|flow| {
        let (bins, flags) =
            (flow.data(vec![0; 9]).named("bins"), flow.unwritten([2, 3]).named("flags"));
        let both = ["[-1, 5] writes it", "[0, 5] reads it"]
            .map(|it| format!("point {it} {}", line("counted")));
        expect_race(
            flow.parallel_for([-1..1, 5..8], count(bins.rw())),
            &["element 5 of `bins`", &both[0], &both[1]],
        );
        expect_race(
            flow.parallel_for(9, flag(true, flags.write())),
            &["element [1, 2] of `flags`"],
        );
        flow.parallel_for(9, flag(false, flags.write()))?.wait()
    });
}

#[test]
fn blocks_race_unless_a_barrier_spans_both() {
    #[kernel]
    async fn hand_over(
        th: thread_hierarchy![con(2), con(2), con(4)],
        meets: u8,
        by: usize,
        x: Shared<usize>,
    ) {
        x[th.rank()] = th.rank();
        if meets == 0 {
            th.inner().inner().sync().await;
        } else if meets == 1 {
            th.inner().sync().await;
        } else {
            th.sync().await;
        }
        x[16 + th.rank()] = x[th.rank() ^ by];
    }
    #[kernel]
    fn claim(th: thread_hierarchy![par(3), par(2)], x: Shared<usize>) {
        x[th.inner().rank()] = th.rank();
    }
    on(cpu_settings(2, 2).check(1), |flow| {
        let x = flow.unwritten([32]);
        let run = |meets, by| flow.launch(hand_over(meets, by, x.write()).on(flow.all_devices()));
        expect_race(run(0, 4), &["of block 0 reads", "of block 1 writes", "across the blocks"]);
        expect_race(run(1, 8), &["of block 0 reads", "of block 2 writes"]);
        expect_race(
            flow.launch(claim(x.write())),
            &["element 0", "of block 0 writes", "of block 1 writes"],
        );
        [(0, 1), (1, 4), (2, 8)].into_iter().try_for_each(|(meets, by)| run(meets, by)?.wait())
    });
}

#[test]
fn atomics_race_only_with_plain_accesses() {
    #[kernel]
    async fn tally(th: thread_hierarchy![con(40)], before: bool, after: bool, out: Shared<u32>) {
        let (t, bins) = (th.rank(), th.scratch::<u32, 40>());
        bins[t] = 0;
        if before {
            th.sync().await;
        }
        bins[t].fetch_add(1);
        bins[0].fetch_add(bins[1].load().min(1));
        if after {
            th.sync().await;
        }
        out[t] = bins[0];
    }
    checked(|flow| {
        let out = flow.unwritten([40]);
        expect_race(flow.launch(tally(false, true, out.write())), &["writes it", "atomically"]);
        expect_race(
            flow.launch(tally(true, false, out.write())),
            &["reads it", "updates it atomically"],
        );
        flow.launch(tally(true, true, out.write()))?.wait()
    });
}

#[test]
fn a_writer_is_checked_against_all_earlier_readers() {
    #[kernel]
    async fn reuse(th: thread_hierarchy![con(96)], writer: usize, out: Shared<usize>) {
        let (t, value) = (th.rank(), th.scratch::<usize, 1>());
        if t == 0 {
            value[0] = 1;
        }
        th.sync().await;
        out[t] = value[0];
        th.warp().sync().await;
        if t == writer {
            value[0] = 2;
        }
    }
    checked(|flow| {
        for writer in [0, 31, 32, 95] {
            expect_race(flow.launch(reuse(writer, flow.unwritten([96]).write())), &["reads it"]);
        }
        Ok(())
    });
}

#[derive(Clone, Copy, Element)]
#[repr(C)]
struct Pair {
    low: u16,
    high: [u8; 2],
}

#[test]
fn the_fields_of_an_element_are_told_apart() {
    #[kernel]
    fn halves(i: Point, fills: bool, pair: Shared<Pair, 0>) {
        if i.index() == 2 {
            pair[()].low = 1;
        } else if fills {
            pair[()].high[i.index()] = 2;
        }
    }
    #[kernel]
    fn whole(_: Point<0>, pair: Pair, low: Reduce<op::Add, u16>) {
        low.combine(pair.low);
    }
    checked(|flow| {
        let (pair, low) = (flow.scalar().named("pair"), flow.scalar());
        flow.parallel_for(3, halves(false, pair.overwrite()))?;
        let read = || flow.parallel_for((), whole(&pair, low.write()))?.wait();
        expect_error(read(), ErrorKind::Unwritten, &["nothing has written `pair`"]);
        flow.parallel_for(3, halves(true, pair.rw()))?;
        read()
    });
}

#[test]
fn elements_that_nothing_wrote_are_followed_from_task_to_task() {
    #[kernel]
    fn add(i: Point, x: View<u8>, y: ViewMut<u8>) {
        y[i] += x[i]; // added
    }
    checked(|flow| {
        let (x, y) = (flow.data(vec![1; 9]).named("x"), flow.data(vec![1; 9]).named("y"));
        flow.parallel_for(8, stf_kernels::fill(1, x.overwrite()))?;
        flow.parallel_for(8, add(&x, y.rw()))?.wait()?;
        let read = format!("point 8 reads it {}", line("added"));
        let phrases = ["nothing has written element 8 of `x`", &read];
        expect_error(flow.parallel_for(9, add(&x, y.rw()))?.wait(), ErrorKind::Unwritten, &phrases);
        flow.task(x.rw(), |x| x[8] = 1)?;
        expect_error(
            flow.parallel_for(9, add(&x, y.overwrite()))?.wait(),
            ErrorKind::Unwritten,
            &["element 0 of `y`"],
        );
        Ok(())
    });
}

#[test]
fn a_loop_that_makes_no_turn_writes_nothing() {
    checked(|flow| {
        let (x, goes_on) = (flow.unwritten::<u8, 1>([3]).named("x"), flow.value(0));
        let turn = flow.record(|| flow.task((x.write(), goes_on.write()), |_| ()))?;
        flow.run(&turn.repeat_while(&goes_on)?)?;
        let read = flow.parallel_for(3, stf_kernels::dot(&x, &x, flow.scalar().write()))?;
        expect_error(read.wait(), ErrorKind::Unwritten, &["nothing has written `x`"]);
        Ok(())
    });
}

#[test]
fn writing_the_last_of_several_values_again_is_a_race() {
    #[kernel]
    fn overwrite(i: Point, x: Shared<u32>) {
        if i.index() == 0 {
            x[0] = 1;
            x[1] = x[0];
            x[0] = 3;
        }
        x[0] = 2;
    }
    checked(|flow| {
        expect_race(flow.parallel_for(2, overwrite(flow.unwritten([2]).write())), &["element 0"]);
        Ok(())
    });
}

#[test]
fn a_block_cannot_count_on_what_the_last_left_in_scratch_memory() {
    #[kernel]
    async fn inherit(th: thread_hierarchy![par(100), con(2)], total: Reduce<op::Add, u32>) {
        let values = th.inner().scratch::<u32, 2>();
        if th.rank() != 3 {
            values[th.inner().rank()] = 1;
        }
        th.inner().sync().await;
        total.combine(values[1]);
    }
    checked(|flow| {
        let phrases = ["nothing has written element 1 of the scratch memory", "of block 1 reads"];
        expect_error(
            flow.launch(inherit(flow.scalar().write()))?.wait(),
            ErrorKind::Unwritten,
            &phrases,
        );
        Ok(())
    });
}

#[test]
fn automatic_widths_give_threads_that_can_race() {
    #[kernel]
    fn bump(th: thread_hierarchy![par, con], total: Shared<u32>) {
        total[th.rank_at(0)] += 1;
    }
    checked(|flow| {
        expect_race(flow.launch(bump(flow.data(vec![0; 64]).rw())), &["thread 1 of block 0"]);
        Ok(())
    });
}

#[test]
fn tasks_run_in_a_legal_order_that_follows_from_the_seed() {
    let order = |seed| {
        let log = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&log);
        eagerly(cpu_settings(1, 4).check(seed), move |flow| {
            let chains = [(); 4].map(|()| flow.token());
            let note = |task: usize| {
                let log = Arc::clone(&shared);
                flow.task(chains[task % 4].rw(), move |()| log.lock().unwrap().push(task)).map(drop)
            };
            flow.run(&flow.record(|| (0..40).try_for_each(note))?)?.wait()
        });
        Arc::into_inner(log).unwrap().into_inner().unwrap()
    };
    let (first, again, second) = (order(1), order(1), order(2));
    assert!(first == again && first != second && first.len() == 40);
    assert!((0..4).all(|chain| first.iter().filter(|&task| task % 4 == chain).is_sorted()));
}

#[test]
fn check_mode_is_refused_on_gpus() {
    let on_gpus = Flow::builder().devices("cuda").check(1).build();
    expect_error(on_gpus, ErrorKind::Config, &["check mode runs only on the CPU"]);
}

#[test]
fn elements_that_nothing_wrote_are_followed_between_regions_and_their_whole() {
    checked(|flow| {
        let read = |x: &Data<i32>| {
            flow.parallel_for(x.shape(), stf_kernels::dot(x, x, flow.scalar().write()))?.wait()
        };
        let x = flow.data(vec![0; 6]).named("x");
        flow.parallel_for(2, stf_kernels::fill(1, x.overwrite()))?;
        flow.parallel_for(2, stf_kernels::fill(1, x.slice(4..6)?.write()))?;
        expect_error(read(&x), ErrorKind::Unwritten, &["element 2 of `x`"]);
        expect_error(read(&x.slice(1..5)?), ErrorKind::Unwritten, &["element 1 of `x[1..5]`"]);
        read(&x.step_by([4])?)?;
        flow.parallel_for(2, stf_kernels::fill(1, x.slice(2..4)?.write()))?;
        read(&x)
    });
}
