//! Threads that the host and other threads spawn.

use std::time::{Duration, Instant};

use stf_core::prelude::*;
use stf_core::{ErrorKind, Machine, Result};
use stf_kernels::fill;

use crate::common::{cpu_settings, eagerly, expect_error, on, settings};

/// Runs `scenario` with one worker and with several, which it gives to its scopes.
pub fn with_workers(scenario: fn(&Flow, usize) -> Result<()>) {
    for workers in [1, 4] {
        eagerly(settings(1, workers), move |flow| scenario(flow, workers));
    }
}

#[spawnable]
pub async fn fibonacci(th: DeviceThread, n: u32) -> u32 {
    if n < 2 {
        return n;
    }
    let child = th.spawn(fibonacci(n - 1));
    th.call(fibonacci(n - 2)).await + child.join().await
}

#[spawnable]
fn mark(th: DeviceThread<Atomic<u32>>, slot: usize) {
    th.data()[slot].fetch_add(1);
}

/// It returns without joining its odd children, and detaches some of those.
#[spawnable]
async fn parent(th: DeviceThread<Atomic<u32>>, first: usize) {
    let mut children = [th.no_child(); 16];
    for at in 0..16 {
        children[at] = th.spawn(mark(first + at));
    }
    for at in 0..16 {
        if at % 2 == 0 {
            children[at].join().await;
            assert!(th.data()[first + at].load() > 0);
        } else if at % 4 == 1 {
            children[at].detach();
        }
    }
}

#[test]
fn more_threads_than_the_queue_holds_each_run_once() {
    with_workers(|flow, workers| {
        let slots = flow.data(vec![0; 8192]);
        let threads = flow.open(ThreadScope::new(slots.rw()).workers(workers))?;
        for slot in 0..8192 {
            threads.spawn(mark(slot))?.detach();
        }
        threads.close();
        assert_eq!(flow.take(slots)?, [1; 8192]);
        Ok(())
    });
}

#[test]
fn children_run_once_whether_joined_detached_or_left() {
    with_workers(|flow, workers| {
        let slots = flow.data(vec![0; 64 * 16]);
        let threads = flow.open(ThreadScope::new(slots.rw()).workers(workers))?;
        for family in 0..64 {
            threads.spawn(parent(family * 16))?;
        }
        // Waiting for the data closes the scope.
        assert_eq!(flow.task(&slots, |slots| slots.to_vec())?.wait()?, [1; 64 * 16]);
        Ok(())
    });
}

#[test]
fn recursive_fork_and_join_reuses_a_small_pool() {
    with_workers(|flow, workers| {
        let threads = flow.open(ThreadScope::new(()).workers(workers).max_lanes(512))?;
        assert_eq!(threads.spawn(fibonacci(16))?.join()?, 987);
        threads.close().wait()
    });
}

#[test]
fn a_chain_takes_no_stack() {
    #[spawnable]
    async fn chain(th: DeviceThread, links: usize) -> usize {
        if links == 0 { th.depth() } else { th.spawn(chain(links - 1)).join().await }
    }
    with_workers(|flow, workers| {
        let threads = flow.open(ThreadScope::new(()).workers(workers))?;
        for links in [8, 20_000] {
            assert_eq!(threads.spawn(chain(links))?.join()?, links);
        }
        Ok(())
    });
}

#[test]
fn more_workers_than_can_be_resident_are_cut_down() {
    eagerly(settings(1, 2), |flow| {
        let threads = flow.open(ThreadScope::new(()).workers(1 << 40))?;
        assert_eq!(threads.spawn(fibonacci(8))?.join()?, 21);
        Ok(())
    });
}

#[test]
fn a_child_can_be_wider_than_its_parent() {
    /// Each lane takes what its neighbour wrote before the barrier.
    #[spawnable]
    async fn rotate(th: DeviceThread<Shared<u64>>, first: usize) -> u64 {
        let (cells, next) = (th.data(), (th.lane() + 1) % th.width());
        cells[first + th.lane()] = th.lane() as u64;
        th.sync().await;
        let taken = cells[first + next];
        th.sync().await;
        cells[first + th.lane()] = taken;
        th.id() + th.lane() as u64
    }

    #[spawnable]
    async fn widen(th: DeviceThread<Shared<u64>>, width: usize) -> bool {
        let child = th.spawn(rotate(th.lane() * width).width(width));
        child.id() != th.id() && child.id() == child.join().await
    }
    with_workers(|flow, workers| {
        for (parents, width) in [(1, 32), (3, 5), (2, 1)] {
            let cells = flow.data(vec![99; parents * width]);
            let threads = flow.open(ThreadScope::new(cells.rw()).workers(workers))?;
            assert!(threads.spawn(widen(width).width(parents))?.join()?);
            threads.close();
            let expected = (0..parents * width).map(|at| ((at + 1) % width) as u64);
            assert_eq!(flow.take(cells)?, Vec::from_iter(expected));
        }
        Ok(())
    });
}

#[test]
fn an_early_return_still_joins() {
    #[spawnable]
    async fn late(th: DeviceThread<Shared<u32>>) {
        th.sleep_micros(2000).await;
        th.data()[0] = 7;
    }

    #[spawnable]
    async fn hasty(th: DeviceThread<Shared<u32>>, leaves_early: bool) {
        let child = th.spawn(late());
        if leaves_early {
            return;
        }
        child.join().await;
    }

    #[spawnable]
    async fn observe(th: DeviceThread<Shared<u32>>) -> u32 {
        th.call(hasty(true)).await;
        th.data()[0]
    }
    with_workers(|flow, workers| {
        let threads = flow.open(ThreadScope::new(flow.data(vec![0]).rw()).workers(workers))?;
        let start = Instant::now();
        assert_eq!(threads.spawn(observe())?.join()?, 7);
        assert!(start.elapsed() >= Duration::from_millis(2));
        Ok(())
    });
}

#[test]
fn the_flow_goes_on_while_threads_run() {
    #[spawnable]
    async fn watch(th: DeviceThread<Atomic<u32>>) -> u32 {
        while th.data()[0].load() == 0 {
            th.yield_now().await;
        }
        th.data()[0].load()
    }

    #[kernel]
    fn first_used_beside_threads(i: Point, values: ViewMut<u32>) {
        values[i] *= 3;
    }
    with_workers(|flow, workers| {
        let (flag, unrelated) = (flow.data(vec![0; 16]), flow.data(vec![1, 2]));
        let threads = flow.open(ThreadScope::new(flag.rw()).workers(workers))?;
        let watcher = threads.spawn(watch())?;
        flow.parallel_for(2, first_used_beside_threads(unrelated.rw()))?;
        assert_eq!(flow.take(unrelated)?, [3, 6]);
        // The scope has not met this function yet, and its lanes are larger.
        let other = threads.spawn(parent(0))?;
        assert_eq!((watcher.id(), other.id(), watcher.join()?), (0, 1, 1));
        Ok(())
    });
}

#[derive(Clone, Copy, Bundle)]
struct Channel {
    /// 0 when it is empty.
    slot: Shared<u32, 0>,
    sum: Shared<u32, 0>,
}

#[device]
async fn lock_when_full(th: DeviceThread<Channel>, is_full: bool) {
    th.mutex(3).lock().await;
    while (th.data().slot[()] != 0) != is_full {
        th.condvar(5).wait(th.mutex(3)).await;
    }
}

#[spawnable]
async fn pass(th: DeviceThread<Channel>, sends: bool, count: u32) {
    let Channel { slot, sum } = th.data();
    for value in 1..=count {
        lock_when_full(th, !sends).await;
        let seen = sum[()] + slot[()];
        th.yield_now().await;
        sum[()] = seen;
        slot[()] = if sends { value } else { 0 };
        if th.width() == 1 {
            th.condvar(5).notify_one()
        } else {
            th.condvar(5).notify_all()
        }
        th.mutex(3).unlock();
    }
}

#[test]
fn a_mutex_and_a_condition_variable_make_a_channel() {
    with_workers(|flow, workers| {
        for width in [1, 6] {
            let (slot, sum) = (flow.value(0), flow.value(0));
            let scope = ThreadScope::new(Channel::bundle(slot.rw(), sum.rw()));
            let threads = flow.open(scope.workers(workers))?;
            threads.spawn(pass(false, 20).width(width))?;
            // Until the scope is closed, a lane that waits is no deadlock.
            std::thread::sleep(Duration::from_millis(5));
            threads.spawn(pass(true, 20).width(width))?;
            threads.close().wait()?;
            assert_eq!(flow.wait(&sum)?, 210 * width as u32);
        }
        Ok(())
    });
}

#[test]
fn functions_are_generic_and_pass_structs() {
    #[derive(Clone, Copy, Debug, PartialEq, Element)]
    #[repr(C)]
    struct Found {
        ends: [u8; 2],
    }

    #[spawnable]
    async fn ends<T: Element>(th: DeviceThread<View<T>>, from: usize, to: usize) -> [T; 2] {
        if to - from == 1 {
            return [th.data()[from]; 2];
        }
        let middle = (from + to) / 2;
        let left = th.spawn(ends::<T>(from, middle));
        let right = th.call(ends::<T>(middle, to)).await;
        [left.join().await[0], right[1]]
    }
    with_workers(|flow, workers| {
        let values = flow.data(Vec::from_iter((0..9u8).map(|at| Found { ends: [at, 2 * at] })));
        let threads = flow.open(ThreadScope::new(&values).workers(workers))?;
        let found = threads.spawn(ends::<Found>(2, 9))?.join()?;
        assert_eq!(found, [Found { ends: [2, 4] }, Found { ends: [8, 16] }]);
        Ok(())
    });
}

/// On a GPU, whatever lives across a wait is moved into a frame.
#[test]
fn every_kind_of_local_survives_a_wait() {
    #[derive(Clone, Copy, Element)]
    #[repr(C)]
    struct Tally {
        sum: u64,
        seen: [u32; 2],
    }

    #[device]
    impl Tally {
        async fn add(&mut self, th: DeviceThread, value: u32) -> u64 {
            let before = self.sum;
            self.sum += th.call(fibonacci(value)).await as u64;
            self.seen[value as usize % 2] += 1;
            before
        }
    }

    #[device]
    async fn later(th: DeviceThread, value: u32) -> (u32, bool) {
        th.yield_now().await;
        (value, value > 2)
    }

    #[spawnable]
    async fn mix(th: DeviceThread, steps: [u32; 3], scale: f64) -> [u64; 4] {
        let (mut tally, mut trail) = (Tally { sum: 0, seen: [0; 2] }, 0);
        'steps: for step in steps {
            for value in (0..step).rev() {
                if value == 1 || later(th, value).await.1 && later(th, value).await.0 == 4 {
                    continue 'steps;
                }
                trail = trail * 10 + tally.add(th, value).await;
            }
        }
        let mut left = 3;
        while later(th, left).await.0 > 0 {
            left -= 1;
            trail += 1000;
        }
        let scaled = match later(th, 3).await {
            (value, true) => scale * value as f64 + later(th, 1).await.0 as f64,
            _ => 0.0,
        };
        [tally.sum, (tally.seen[0] * 10 + tally.seen[1]) as u64, trail, scaled as u64]
    }
    with_workers(|flow, workers| {
        let threads = flow.open(ThreadScope::new(()).workers(workers))?;
        // It adds the Fibonacci numbers of 3, 2, 6, 5 and 0.
        assert_eq!(threads.spawn(mix([4, 7, 1], 2.0))?.join()?, [16, 32, 3000 + 2426, 7]);
        Ok(())
    });
}

#[test]
fn a_scope_is_ordered_as_any_task_and_replayed_in_a_plan() {
    on(settings(3, 2), |flow| {
        let slots = flow.unwritten([16]);
        flow.parallel_for(16, fill(10, slots.write()))?;
        let (plan, threads) = flow.record_returning(|| {
            let threads = flow.open(ThreadScope::new(slots.rw()).on(flow.device(2)?))?;
            expect_error(threads.spawn(parent(0))?.join(), ErrorKind::Usage, &["in a plan"]);
            Ok(threads)
        })?;
        expect_error(threads.spawn(parent(0)), ErrorKind::Usage, &["has been recorded"]);
        flow.run(&plan)?;
        flow.run(&plan)?;
        flow.queue(flow.device(1)?)?.open(ThreadScope::new(slots.rw()))?.spawn(parent(0))?;
        assert_eq!(flow.take(slots)?, [13; 16]);
        Ok(())
    });
}

#[test]
fn a_dry_run_takes_a_scope_s_data_to_its_gpu() {
    let schedule = Machine::h100s(2).dry_run(|flow| {
        let slots = flow.data(vec![0; 16]);
        let threads = flow.open(ThreadScope::new(slots.rw()).on(flow.device(1)?))?;
        expect_error(threads.spawn(parent(0))?.join(), ErrorKind::Usage, &["dry run"]);
        threads.close().wait()
    });
    let schedule = schedule.unwrap();
    assert!(schedule.to_string().contains("threads on cuda1"), "{schedule}");
    assert_eq!(schedule.transfers().len(), 1, "{schedule}");
}

#[test]
fn a_scope_is_one_task_in_the_graph() {
    eagerly(cpu_settings(1, 2).record_graph(true), |flow| {
        let slots = flow.data(vec![0; 16]).named("slots");
        flow.open(ThreadScope::new(slots.rw()).named("families"))?.spawn(parent(0))?;
        flow.submit(Task::new(&slots, |_| ()).named("read"))?;
        let scope = "families: threads on cpu0\n    rw slots\n";
        let reader = "read: host\n    read slots\n    after families\n";
        assert_eq!(flow.graph()?.to_string(), format!("stf snapshot 1\n{scope}{reader}"));
        Ok(())
    });
}
