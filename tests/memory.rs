//! Memory is returned when it should be. This is a program of its own, with one test, because it
//! counts every allocation.

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;

use stf_core::Result;
use stf_core::prelude::*;

const MIB: usize = 1 << 20;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
static CALLS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it only forwards to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.fetch_add(1, SeqCst);
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), SeqCst) + layout.size(), SeqCst);
        // SAFETY: the caller's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), SeqCst);
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn data_is_freed_after_its_last_task(flow: &Flow) -> Result<()> {
    let (large, (open, opened)) = (flow.data(vec![1_u8; 32 * MIB]), mpsc::channel::<()>());
    let last = Task::new(&large, move |large| (opened.recv().unwrap_err(), large[32 * MIB - 1]));
    let last = flow.submit(last.blocking())?;
    drop(large);
    assert!(LIVE.load(SeqCst) > 32 * MIB);
    drop(open);
    flow.wait_all()?;
    assert!(LIVE.load(SeqCst) < MIB);
    assert_eq!(last.wait()?.1, 1);
    drop(flow.data(vec![1_u8; 32 * MIB]));
    assert!(LIVE.load(SeqCst) < MIB);
    Ok(())
}

fn a_queue_allocates_and_releases_in_its_turn(flow: &Flow) -> Result<()> {
    let queue = flow.queue(flow.device(0)?)?;
    let (before_allocation, before_release) = (flow.gate()?, flow.gate()?);
    let allocated = Event::new();
    queue.wait_for(&before_allocation)?;
    let large = queue.allocate::<u8, 1>([32 * MIB])?;
    queue.record(&allocated)?;
    queue.wait_for(&before_release)?;
    queue.release(large)?;
    assert!(LIVE.load(SeqCst) < MIB);
    before_allocation.open();
    allocated.wait()?;
    assert!(LIVE.load(SeqCst) > 32 * MIB);
    before_release.open();
    flow.wait_all()?;
    assert!(LIVE.load(SeqCst) < MIB);
    Ok(())
}

fn temporaries_do_not_pile_up(flow: &Flow) -> Result<()> {
    let total = flow.value(0_usize);
    for _ in 0..200 {
        let temporary = flow.unwritten::<u8, 1>([MIB]);
        flow.task((&total, temporary.write()), |(_, temporary)| temporary[0] = 1)?;
        flow.task((total.rw(), &temporary), |(total, temporary)| *total += temporary.len())?;
    }
    assert_eq!(flow.wait(&total)?, 200 * MIB);
    Ok(())
}

fn a_plan_s_temporaries_share_memory(flow: &Flow) -> Result<()> {
    let total = flow.value(0_usize);
    let plan = flow.record(|| {
        (0..8).try_for_each(|_| {
            let temporary = flow.unwritten::<u8, 1>([4 * MIB]);
            flow.task((&total, temporary.overwrite()), |(_, temporary)| temporary.fill(1))?;
            flow.task((total.rw(), &temporary), |(total, it)| *total += it.len()).map(drop)
        })
    })?;
    flow.run(&plan.repeat(2)?)?;
    assert_eq!(flow.wait(&total)?, 64 * MIB);
    Ok(())
}

fn contiguous_regions_take_no_memory_of_their_own(flow: &Flow) -> Result<()> {
    let a = flow.unwritten::<u8, 2>([8, MIB]);
    for turn in 0..3 {
        for (_, band) in a.tiles([3, MIB])?.iter() {
            flow.task(band.overwrite(), move |mut band| band[[1, 0]] = turn)?;
        }
        flow.task(a.reshape([8 * MIB])?.slice(MIB..7 * MIB)?.rw(), |middle| middle[0] += 1)?;
        assert_eq!(flow.task(a.rw(), |a| a[[1, 0]])?.wait()?, turn + 1);
    }
    flow.take(a).map(drop)
}

fn endless_readers_take_bounded_memory(flow: &Flow) -> Result<()> {
    let x = flow.value(0);
    (0..1_000_000).try_for_each(|_| flow.task(&x, |_| ()).map(drop))
}

fn tasks_allocate_nothing(flow: &Flow) -> Result<()> {
    #[kernel]
    async fn mix(th: thread_hierarchy![par(2), con(2)], x: Shared<u64>) {
        x[th.rank()] += 1;
        th.inner().sync().await;
        x[th.rank() ^ 1] *= 3;
    }
    const ROUNDS: usize = 40_000;
    let (x, factor) = (flow.data(vec![1_u64; 4]), flow.value(3));
    let y = flow.data(vec![0; 4]);
    let calls = || {
        let before = CALLS.load(SeqCst);
        for _ in 0..ROUNDS {
            flow.launch(mix(x.rw()))?;
            flow.parallel_for(4, stf_kernels::axpy(&factor, &x, y.rw()))?;
            flow.task((&y, x.rw()), |(y, x)| x[0] = y[1])?;
        }
        flow.wait_all().map(|()| CALLS.load(SeqCst) - before)
    };
    // Records and queues still grow now and then, to their bounds.
    let calls = calls()?.min(calls()?);
    assert!(calls < ROUNDS / 8, "{calls} allocations");
    Ok(())
}

/// To record `tasks` that hardly order each other, run them and print them.
fn peak_of_a_plan(flow: &Flow, tasks: usize) -> Result<usize> {
    let (before, mut random) = (LIVE.load(SeqCst), fastrand::Rng::with_seed(1));
    PEAK.store(0, SeqCst);
    let tokens: Vec<_> = (0..tasks / 8).map(|_| flow.token()).collect();
    let plan = flow.record(|| {
        (0..tasks).try_for_each(|_| {
            let [one, other] = [0, 1].map(|parity| random.usize(..tasks / 16) * 2 + parity);
            let (read, written) = if random.bool() { (one, other) } else { (other, one) };
            flow.task((&tokens[read], tokens[written].rw()), |_| ()).map(drop)
        })
    })?;
    flow.run(&plan)?.wait()?;
    assert_eq!(plan.graph().to_string().matches(": host").count(), tasks);
    Ok(PEAK.load(SeqCst) - before)
}

/// Each run gathers an array of 1 MiB twenty times, and is bound to an array of its own.
fn a_rank_s_share_of_a_plan_keeps_no_data(flow: &Flow) -> Result<()> {
    let spread = || {
        let array = flow.unwritten::<u8, 1>([MIB]);
        flow.spread(&array).map(|()| array)
    };
    let (x, total) = (spread()?, flow.value(0_usize));
    let plan = flow.record(|| {
        (0..20).try_for_each(|_| {
            flow.parallel_for(MIB, stf_kernels::fill(1, x.overwrite()))?;
            flow.task((&x, total.rw()), |(x, total)| *total += usize::from(x[MIB - 1])).map(drop)
        })
    })?;
    let y = spread()?;
    (0..6).try_for_each(|_| flow.run(&plan.with(&x, &y)?)?.wait())?;
    drop(y);
    // The second wait is for the other rank to have freed its data.
    flow.wait_all().and_then(|()| flow.wait_all())?;
    assert!(LIVE.load(SeqCst) < MIB, "{LIVE:?} bytes are held");
    assert_eq!(flow.wait(&total)?, 120);
    Ok(())
}

/// An old failure that has only been left on the other rank can still be told.
fn failures_that_have_travelled_do_not_pile_up(flow: &Flow) -> Result<()> {
    let (x, old) = (flow.value(0), flow.value(0));
    let fail = |text: &'static str| {
        flow.submit(Task::new(x.write(), move |_| Err::<(), _>(text)).fallible().on_rank(0))?;
        assert!(flow.wait(&x).is_err());
        Ok::<_, stf_core::Error>(())
    };
    fail("the first")?;
    flow.submit(Task::new((&x, old.write()), |_| ()).on_rank(1))?;
    (0..10_000).try_for_each(|_| fail("a later one"))?;
    assert!(LIVE.load(SeqCst) < 8 * MIB, "{LIVE:?} bytes are held");
    let error = common::expect_error(flow.wait(&old), stf_core::ErrorKind::Task, &["the first"]);
    assert_eq!(error.rank(), (flow.rank() == 1).then_some(0));
    Ok(())
}

#[test]
fn memory_is_returned() {
    let before = LIVE.load(SeqCst);
    common::eagerly(common::cpu_settings(1, 2), |flow| {
        data_is_freed_after_its_last_task(flow)?;
        a_queue_allocates_and_releases_in_its_turn(flow)?;
        for scenario in [
            temporaries_do_not_pile_up,
            a_plan_s_temporaries_share_memory,
            contiguous_regions_take_no_memory_of_their_own,
            endless_readers_take_bounded_memory,
        ] {
            PEAK.store(0, SeqCst);
            scenario(flow)?;
            flow.wait_all()?;
            assert!(PEAK.load(SeqCst) < 10 * MIB, "the peak was {PEAK:?} bytes");
        }
        let (small, large) = (peak_of_a_plan(flow, 1 << 12)?, peak_of_a_plan(flow, 1 << 16)?);
        assert!(large < 17 * small && large < 2000 << 16, "plans took {small} and {large} bytes");
        tasks_allocate_nothing(flow)
    });
    common::within_timeout(|| {
        let cluster = stf_core::Cluster::threads(2).settings(|_| common::cpu_settings(1, 1));
        cluster.run(a_rank_s_share_of_a_plan_keeps_no_data)?;
        cluster.run(failures_that_have_travelled_do_not_pile_up).map(drop)
    });
    // The typed code and the analysis of each kernel last as long as the process.
    assert!(LIVE.load(SeqCst) < before + 24 * 1024, "{LIVE:?} bytes are left of {before}");
}
