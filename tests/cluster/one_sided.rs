//! Puts, gets, atomic operations and their order, as OpenSHMEM defines it.

use stf_core::prelude::*;
use stf_core::{ErrorKind, Is, Result};

use crate::common::{expect_error, settings};
use crate::{alone_and_on_clusters, cluster, on_clusters, run};

/// More than ten times the commands that the ring holds.
const FLOOD: usize = 11_000;

fn next(flow: &Flow) -> usize {
    (flow.rank() + 1) % flow.ranks()
}

fn previous(flow: &Flow) -> usize {
    (flow.rank() + flow.ranks() - 1) % flow.ranks()
}

/// What `rank` starts with.
fn pattern(rank: usize, len: usize) -> Vec<u64> {
    (0..len).map(|at| (rank << 32 | at) as u64).collect()
}

#[kernel]
fn put_each<T: Element>(i: Point, to: usize, step: usize, own: View<T>, inbox: Remote<T>) {
    let at = i.index() * step % own.len();
    inbox.on(to).put(at, own[at]);
}

#[kernel]
fn get_each<T: Element>(i: Point, from: usize, theirs: Remote<T>, own: ViewMut<T>) {
    own[i] = theirs.on(from).get(i.index());
}

#[test]
fn a_put_in_one_task_is_seen_by_the_next_even_past_the_rings_capacity() {
    // Elements side by side share a command on a GPU, and those far apart do not.
    for step in [1, 7] {
        alone_and_on_clusters(move |flow| {
            let own = flow.symmetric(pattern(flow.rank(), FLOOD));
            let inbox = flow.symmetric(vec![0; FLOOD]);
            flow.parallel_for([FLOOD], put_each(next(flow), step, &own, inbox.remote()))?;
            assert_eq!(
                flow.task(&inbox, |inbox| inbox.to_vec())?.wait()?,
                pattern(previous(flow), FLOOD)
            );
            Ok(())
        });
    }
}

#[test]
fn elements_of_any_size_are_put_and_got() {
    fn round_trip<T: Element + PartialEq + std::fmt::Debug>(
        flow: &Flow,
        of: fn(usize, usize) -> T,
    ) -> Result<()> {
        let all = |rank| Vec::from_iter((0..70).map(|at| of(rank, at)));
        let [own, inbox, back] = [flow.rank(), 9, 9].map(|rank| flow.symmetric(all(rank)));
        flow.parallel_for([70], put_each(next(flow), 1, &own, inbox.remote()))?;
        flow.parallel_for([70], get_each(next(flow), inbox.remote(), back.write()))?;
        assert_eq!(
            (flow.wait(&inbox)?, flow.wait(&back)?),
            (all(previous(flow)), all(flow.rank()))
        );
        Ok(())
    }

    alone_and_on_clusters(|flow| {
        round_trip(flow, |rank, at| (rank * 25 + at) as u8)?;
        round_trip(flow, |rank, at| [rank as f32, at as f32, 0.5])?;
        round_trip(flow, |rank, at| [(rank * 100 + at) as u64; 32])
    });
}

/// The source is overwritten as soon as each form allows that.
#[kernel]
async fn copy_in_every_form(
    th: thread_hierarchy![con(64)],
    to: usize,
    own: Remote<u64>,
    inbox: Remote<u64>,
    back: Remote<u64>,
) {
    let (t, len) = (th.rank(), own.len() / 6);
    let (there, warp) = (inbox.on(to), th.warp());
    if t == 0 {
        there.slice(0, len).put_slice(own.slice(0, len));
        own.put(0, 0);
        there.slice(len, len).start_put(own.slice(len, len));
    }
    there.slice(2 * len, len).put_slice_by(th, own.slice(2 * len, len));
    there.slice(3 * len, len).start_put_by(th, own.slice(3 * len, len));
    let start = (4 + t / 32) * len;
    there.slice(start, len).put_slice_by(warp, own.slice(start, len));
    own.quiet();
    th.sync().await;
    if t == 0 {
        own.put(len, 0);
        there.slice(0, len).get_slice(back.slice(0, len));
        assert!(back.get(1) == own.get(1), "the value is here after a get");
        there.slice(len, len).start_get(back.slice(len, len));
        own.quiet();
        assert!(back.get(len + 1) == own.get(len + 1), "the value is here after quiet");
    }
    there.slice(2 * len, 2 * len).get_slice_by(th, back.slice(2 * len, 2 * len));
    there.slice(start, len).start_get_by(warp, back.slice(start, len));
}

#[test]
fn slices_are_copied_by_a_thread_a_warp_or_a_block() {
    // The longer is more than a message, and than the proxy's credit.
    for len in [6 * 50, 6 * 100_000] {
        alone_and_on_clusters(move |flow| {
            let [own, inbox, back] =
                [flow.rank(), 9, 9].map(|rank| flow.symmetric(pattern(rank, len)));
            flow.launch(copy_in_every_form(
                next(flow),
                own.remote(),
                inbox.remote(),
                back.remote(),
            ))?;
            assert!(flow.wait(&inbox)? == pattern(previous(flow), len));
            assert!(flow.wait(&back)? == pattern(flow.rank(), len));
            Ok(())
        });
    }
}

#[kernel]
fn contend(
    i: Point,
    words: Remote<u64>,
    reals: Remote<f32>,
    signed: Remote<i32>,
    tickets: ViewMut<u64>,
    winners: Reduce<op::Add, u32>,
) {
    let (own, words) = ((words.rank() * tickets.len() + i.index()) as u64, words.on(0));
    tickets[i] = words.fetch_add(0, 1);
    winners.combine((words.compare_and_swap(1, 0, own + 1) == 0) as u32);
    words.atomic_add(2, own);
    words.atomic_or(3, 1 << (own % 64));
    words.atomic_and(4, !(1 << (own % 16)));
    words.atomic_xor(5, own * own);
    words.atomic_add(7, words.swap(6, own));
    reals.on(0).atomic_add(0, 0.5);
    reals.on(0).atomic_max(1, own as f32);
    signed.on(0).atomic_min(0, -(own as i32));
    assert!(signed.on(0).fetch_max(1, -1) < 0, "it is signed");
}

#[test]
fn atomic_operations_lose_nothing_and_a_swap_has_one_winner() {
    alone_and_on_clusters(|flow| {
        let (words, all) =
            (flow.symmetric(vec![0, 0, 0, 0, u64::MAX, 0, 0, 0]), 70 * flow.ranks() as u64);
        let (reals, signed) = (flow.symmetric(vec![0.0; 2]), flow.symmetric(vec![0, -9]));
        let (tickets, winners) = (flow.symmetric(vec![0; 70]), flow.scalar());
        flow.parallel_for(
            [70],
            contend(
                words.remote(),
                reals.remote(),
                signed.remote(),
                tickets.write(),
                winners.write(),
            ),
        )?;
        assert_eq!(flow.wait(&winners)?, 1);
        let mut tickets = flow
            .task(tickets.remote(), |it| {
                Vec::from_iter((0..it.ranks()).flat_map(|rank| it.on(rank).to_vec()))
            })?
            .wait()?;
        tickets.sort_unstable();
        assert_eq!(tickets, Vec::from_iter(0..all));
        let (words, reals, signed) = (flow.wait(&words)?, flow.wait(&reals)?, flow.wait(&signed)?);
        if flow.rank() == 0 {
            let (sum, squares) = ((0..all).sum(), (0..all).fold(0, |bits, it| bits ^ (it * it)));
            assert_eq!(words[2..6], [sum, u64::MAX, !0xffff, squares]);
            assert_eq!(words[6] + words[7], sum);
            assert_eq!(
                (reals, signed),
                (vec![all as f32 / 2.0, all as f32 - 1.0], vec![1 - all as i32, -1])
            );
        }
        Ok(())
    });
}

const UNORDERED: u32 = 0;
const FENCE: u32 = 1;
const QUIET: u32 = 2;
const SIGNAL: u32 = 3;

/// Rank 0 sends each number and then says so. Rank 1 counts those that are not there when it hears.
#[kernel]
async fn announce(
    _th: thread_hierarchy![con(1)],
    order: u32,
    data: Remote<u64>,
    flags: Remote<u64>,
    missed: Reduce<op::Add, u32>,
) {
    for at in 0..data.len() {
        if data.rank() == 0 {
            data.put(at, 7);
            if order == SIGNAL {
                data.on(1).slice(at, 1).put_with_signal(data.slice(at, 1), flags, at, 1);
            } else {
                data.on(1).put(at, 7);
                if order == FENCE {
                    data.fence();
                } else if order == QUIET {
                    data.quiet();
                }
                flags.on(1).atomic_set(at, 1);
            }
            flags.wait_until(at, Is::UNEQUAL, 0).await;
        } else if data.rank() == 1 {
            flags.wait_until(at, Is::EQUAL, 1).await;
            missed.combine((data.get(at) != 7) as u32);
            flags.on(0).put(at, 1);
        }
    }
}

fn missed_with(flow: &Flow, order: u32) -> Result<u32> {
    let (data, flags, missed) =
        (flow.symmetric(vec![0; 100]), flow.symmetric(vec![0; 100]), flow.scalar());
    flow.launch(announce(order, data.remote(), flags.remote(), missed.write()))?;
    flow.wait(&missed)
}

#[test]
fn a_fence_a_quiet_or_a_signal_keeps_data_ahead_of_its_flag() {
    on_clusters(|flow| {
        [FENCE, QUIET, SIGNAL]
            .into_iter()
            .try_for_each(|order| missed_with(flow, order).map(|it| assert_eq!(it, 0, "{order}")))
    });
}

#[test]
fn a_missing_fence_shows_when_operations_are_shuffled() {
    // Each round has a fair chance, but on a busy machine the receiver may come too late to look.
    let shows =
        |seed| run(cluster(2).shuffled(seed), |flow| missed_with(flow, UNORDERED)).unwrap() > 0;
    assert!((0..20).any(shows));
}

#[kernel]
async fn wait_in_a_block(
    th: thread_hierarchy![con(40)],
    to: usize,
    flags: Remote<i64>,
    seen: Shared<i64>,
) {
    let t = th.rank();
    // Each thread waits for a later one of another rank, and the last starts it all.
    if t + 1 < th.size() {
        seen[t] = flags.wait_until(t, Is::LESS, 0).await;
    }
    if t > 0 {
        flags.on(to).put(t - 1, -(t as i64));
    }
    th.sync().await;
}

#[test]
fn a_waiting_thread_lets_the_others_of_its_block_run() {
    alone_and_on_clusters(|flow| {
        let (flags, seen) = (flow.symmetric(vec![0; 39]), flow.symmetric(vec![0; 39]));
        flow.launch(wait_in_a_block(next(flow), flags.remote(), seen.rw()))?;
        assert_eq!(flow.wait(&seen)?, Vec::from_iter((1..40).map(|it| -it)));
        Ok(())
    });
}

#[test]
fn the_host_has_the_same_operations() {
    alone_and_on_clusters(|flow| {
        let [own, inbox] = [flow.rank(), 9].map(|rank| flow.symmetric(pattern(rank, 100)));
        let (signals, to, from) = (flow.symmetric(vec![0; 2]), next(flow), previous(flow));
        flow.task(
            (own.remote(), inbox.remote(), signals.remote()),
            move |(own, inbox, signals)| {
                inbox.on(to).slice(0, 50).copy_from(&own.to_vec()[..50]);
                inbox.fence();
                inbox.on(to).slice(50, 50).put_with_signal_add(own.slice(50, 50), signals, 0, 5);
                assert_eq!(signals.wait_until(0, Is::GREATER, 4), 5);
                assert_eq!(inbox.to_vec(), pattern(from, 100));
                assert_eq!(own.on(to).get(3), pattern(to, 4)[3]);
                signals.on(0).atomic_add(1, 1);
                own.team().barrier();
                assert_eq!(signals.on(0).fetch_or(1, 0), own.ranks() as u64);
            },
        )?
        .wait()
    });
}

#[test]
fn the_host_puts_and_gets_enums_that_have_padding() {
    #[derive(Clone, Copy, Debug, PartialEq, Element)]
    #[repr(u8)]
    enum Letter {
        Blank,
        From(usize),
        Signed(bool),
    }

    alone_and_on_clusters(|flow| {
        let letters = |rank| [Letter::From(rank), Letter::Signed(true), Letter::Blank];
        let inbox = flow.symmetric(vec![Letter::Signed(false); 3]);
        let (own, to, from) = (flow.rank(), next(flow), previous(flow));
        flow.task(inbox.remote(), move |inbox| inbox.on(to).copy_from(&letters(own)))?;
        assert_eq!(flow.task(inbox.remote(), |inbox| inbox.to_vec())?.wait()?, letters(from));
        Ok(())
    });
}

/// The last rank makes a mistake, while the others wait for it.
#[kernel]
async fn misuse_remote(_th: thread_hierarchy![con(1)], mistake: u32, data: Remote<u64>) {
    if data.rank() + 1 < data.ranks() {
        data.wait_until(0, Is::EQUAL, 99).await;
    } else if mistake == 0 {
        data.on(data.ranks()).put(0, 1);
    } else if mistake == 1 {
        data.on(0).put(4, 1);
    } else if mistake == 2 {
        data.on(0).slice(3, usize::MAX).fence();
    } else if mistake == 3 {
        data.on(0).slice(0, 1).put_slice(data);
    } else if mistake == 4 {
        data.get_slice(data.on(0));
    } else {
        data.slice(1, 2).atomic_add(2, 1);
    }
}

#[test]
fn a_bad_rank_or_offset_fails_the_task_on_all_ranks() {
    let mistakes = [
        (ErrorKind::Index, "there is no rank"),
        (ErrorKind::Index, "index 4 is out of bounds for length 4"),
        (ErrorKind::Index, "elements from 3 on are out of bounds for length 4"),
        (ErrorKind::Shape, "slices of 1 and 4 elements"),
        (ErrorKind::Usage, "the caller's own rank, not on rank 0"),
        (ErrorKind::Index, "index 2 is out of bounds for length 2"),
    ];
    on_clusters(move |flow| {
        for (mistake, (kind, text)) in (0..).zip(mistakes) {
            let (data, last) = (flow.symmetric(vec![0; 4]), flow.ranks() - 1);
            flow.launch(misuse_remote(mistake, data.remote()))?;
            let error =
                expect_error(flow.wait(&data), kind, &["`misuse_remote`", text, "one_sided.rs"]);
            assert_eq!(error.rank(), (flow.rank() != last).then_some(last));
        }
        Ok(())
    });
}

#[test]
fn a_poisoned_input_on_one_rank_fails_the_task_on_all() {
    on_clusters(|flow| {
        let (own, inbox) = (flow.symmetric(vec![1_u64]), flow.symmetric(vec![0]));
        flow.submit(Task::new(own.rw(), |_| Err::<(), _>("no luck")).fallible().on_rank(1))?;
        flow.parallel_for([1], put_each(0, 1, &own, inbox.remote()))?;
        expect_error(flow.wait(&inbox), ErrorKind::Task, &["no luck"]);
        Ok(())
    });
}

#[test]
fn a_signal_that_never_comes_is_an_error() {
    #[kernel]
    async fn wait_in_vain(_th: thread_hierarchy![con(1)], flags: Remote<u32>) {
        flags.wait_until(0, Is::AT_LEAST, flags.rank() as u32).await;
    }

    let impatient =
        cluster(2).settings(|_| settings(1, 1).patience(std::time::Duration::from_secs(2)));
    let program = |flow: &Flow| flow.launch(wait_in_vain(flow.symmetric(vec![0]).remote()))?.wait();
    expect_error(
        run(impatient, program),
        ErrorKind::Deadlock,
        &["no signal has come in the 2 s", "one_sided.rs"],
    );
}

#[test]
fn remote_access_needs_symmetric_data_and_all_ranks() {
    alone_and_on_clusters(|flow| {
        let (plain, own) = (flow.data(vec![1_u64]).named("plain"), flow.symmetric(vec![1_u64]));
        expect_error(
            flow.task(plain.remote(), |_| ()),
            ErrorKind::Usage,
            &["`plain` has no remote access"],
        );
        expect_error(
            flow.parallel_for([1], put_each(0, 1, &plain, own.remote()).on_rank(0)),
            ErrorKind::Usage,
            &["`on_rank`"],
        );
        expect_error(
            flow.parallel_for([1], put_each(0, 1, &own, own.remote())),
            ErrorKind::Overlap,
            &[],
        );
        expect_error(
            flow.open(ThreadScope::<Remote<u64>>::new(own.remote())),
            ErrorKind::Usage,
            &["`Remote`"],
        );
        Ok(())
    });
}
