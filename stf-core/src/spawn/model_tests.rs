//! Spawn, join and detach under shuttle, which explores the schedules of the host and the workers.
//! The model has no clock, so nothing here sleeps. The host's backlog holds one thread.

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner};

use crate::prelude::*;
use crate::{ErrorKind, Result, Spawner};

/// Each lane adds 1 to a counter of its own, which shows how often it has run.
type Th = DeviceThread<Atomic<u32>>;

#[derive(Clone, Copy)]
struct Case {
    max_lanes: usize,
    /// As they are once the scope has ended, or how it fails.
    counters: Result<&'static [u32], ErrorKind>,
}

impl Case {
    fn counts(counters: &'static [u32]) -> Self {
        Self { max_lanes: 16, counters: Ok(counters) }
    }

    fn fails(kind: ErrorKind) -> Self {
        Self { max_lanes: 16, counters: Err(kind) }
    }

    fn in_pool_of(self, max_lanes: usize) -> Self {
        Self { max_lanes, ..self }
    }

    fn run(self, workers: usize, host: Host) -> Result<()> {
        let flow = Flow::builder().devices("cpu").workers(workers).build()?;
        let counters = flow.data(vec![0; self.counters.map_or(4, <[u32]>::len)]);
        let threads = flow.open(ThreadScope::new(counters.rw()).max_lanes(self.max_lanes))?;
        host(&threads)?;
        let outcome = threads.close().wait().and_then(|()| flow.wait(&counters));
        assert_eq!(outcome.map_err(|error| error.kind()), self.counters.map(<[u32]>::to_vec));
        Ok(())
    }

    fn explore(self, host: Host) {
        for (workers, schedules) in [(1, 10), (2, 80), (3, 35)] {
            let (run, seed) = (move || self.run(workers, host).unwrap(), workers as u64);
            Runner::new(RandomScheduler::new_from_seed(seed, schedules), Config::new()).run(run);
            Runner::new(PctScheduler::new_from_seed(seed, 3, schedules), Config::new()).run(run);
        }
    }
}

type Host = fn(&Spawner<'_, Atomic<u32>>) -> Result<()>;

#[spawnable]
fn leaf(th: Th, counter: usize) -> usize {
    let counters = th.data();
    counters[counter + th.lane()].fetch_add(1);
    10 * counter + th.lane()
}

/// May end on another worker than it started on.
#[spawnable]
async fn slow_leaf(th: Th, counter: usize) -> usize {
    th.yield_now().await;
    th.call(leaf(counter)).await
}

#[test]
fn a_join_races_a_thief() {
    #[spawnable]
    async fn parent(th: Th) -> usize {
        let older = th.spawn(leaf(1));
        let younger = th.spawn(leaf(2));
        older.join().await + 100 * younger.join().await
    }
    Case::counts(&[0, 1, 1]).explore(|threads| {
        assert_eq!(threads.spawn(parent())?.join()?, 2010);
        Ok(())
    });
}

/// The parent keeps its worker, so only a thief can end its loop. That needs a fair scheduler.
#[test]
fn no_worker_rests_while_a_child_is_queued() {
    #[spawnable]
    fn parent(th: Th) {
        let counters = th.data();
        for counter in 0..3usize {
            let _child = th.spawn(leaf(counter));
            while counters[counter].load() == 0 {
                // It takes a lock, where the model can switch threads.
                th.condvar(0).notify_one();
            }
        }
    }
    let run = || Case::counts(&[1; 3]).run(2, |threads| threads.spawn(parent())?.join()).unwrap();
    Runner::new(RandomScheduler::new_from_seed(0, 300), Config::new()).run(run);
}

#[test]
fn a_join_races_the_end_of_a_running_child() {
    #[spawnable]
    async fn parent(th: Th) -> usize {
        let mut sum = 0;
        for counter in 0..3usize {
            let child = th.spawn(slow_leaf(counter));
            th.yield_now().await;
            sum += child.join().await;
        }
        sum
    }
    Case::counts(&[1; 3]).explore(|threads| {
        assert_eq!(threads.spawn(parent())?.join()?, 30);
        Ok(())
    });
}

/// A scope checks at its end that each record has been freed once.
#[test]
fn a_detach_races_the_end_of_the_child() {
    #[spawnable]
    async fn parent(th: Th) {
        for counter in 0..3usize {
            let child = th.spawn(leaf(counter));
            th.yield_now().await;
            child.detach();
        }
    }
    Case::counts(&[1; 3]).explore(|threads| threads.spawn(parent())?.join());
}

#[test]
fn detached_threads_outlive_their_parent_but_not_the_scope() {
    #[spawnable]
    fn parent(th: Th) {
        th.spawn(slow_leaf(0)).detach();
        th.spawn(leaf(1)).detach();
    }
    Case::counts(&[1; 2]).explore(|threads| threads.spawn(parent())?.join());
}

#[test]
fn a_return_joins_the_children_that_are_left() {
    #[spawnable]
    async fn careless(th: Th) {
        let _first = th.spawn(slow_leaf(0));
        let middle = th.spawn(leaf(1));
        let _last = th.spawn(leaf(2));
        middle.join().await;
    }
    #[spawnable]
    async fn witness(th: Th) -> u32 {
        th.spawn(careless()).join().await;
        let counters = th.data();
        counters[0].load() + counters[1].load() + counters[2].load()
    }
    Case::counts(&[1; 3]).explore(|threads| {
        assert_eq!(threads.spawn(witness())?.join()?, 3);
        Ok(())
    });
}

#[test]
fn a_pool_that_is_just_large_enough_reuses_its_records() {
    #[spawnable]
    async fn parent(th: Th) -> usize {
        let mut sum = 0;
        for round in 0..3usize {
            let small = th.spawn(leaf(2 * round));
            let large = th.spawn(slow_leaf(2 * round + 1));
            sum += large.join().await + small.join().await;
        }
        sum
    }
    Case::counts(&[1; 6]).in_pool_of(4).explore(|threads| {
        assert_eq!(threads.spawn(parent())?.join()?, 150);
        Ok(())
    });
}

#[test]
fn a_stale_child_is_not_the_next_user_of_its_record() {
    #[spawnable]
    async fn parent(th: Th) {
        let stale = th.spawn(leaf(0));
        stale.join().await;
        let _next = th.spawn(leaf(1));
        stale.join().await;
    }
    Case::fails(ErrorKind::Usage).explore(|threads| threads.spawn(parent()).map(drop));
}

#[test]
fn a_join_waits_for_every_lane_of_a_wide_child() {
    #[spawnable]
    async fn wide(th: Th) -> u32 {
        let counters = th.data();
        counters[th.lane()].fetch_add(1);
        th.sync().await;
        let seen = counters[0].load() + counters[1].load() + counters[2].load();
        counters[3].fetch_add(seen);
        seen + th.lane() as u32
    }
    #[spawnable]
    async fn parent(th: Th) -> u32 {
        let result = th.spawn(wide().width(3)).join().await;
        let counters = th.data();
        10 * result + counters[3].load()
    }
    Case::counts(&[1, 1, 1, 9]).explore(|threads| {
        assert_eq!(threads.spawn(parent())?.join()?, 39);
        Ok(())
    });
}

/// Half of the pool is the host's, so its threads also wait for room.
#[test]
fn the_host_feeds_joins_detaches_and_closes() {
    Case::counts(&[1; 6]).in_pool_of(4).explore(|threads| {
        let first = threads.spawn(slow_leaf(0))?;
        threads.spawn(leaf(1).width(2))?.detach();
        assert_eq!((threads.spawn(leaf(3))?.join()?, first.join()?), (30, 0));
        threads.spawn(slow_leaf(4))?.detach();
        threads.spawn(leaf(5)).map(drop)
    });
}

#[test]
fn a_failed_child_ends_the_scope_and_every_wait_for_it() {
    #[spawnable]
    async fn parent(th: Th) {
        let _bystander = th.spawn(listen(0));
        th.spawn(leaf(99)).join().await;
    }
    Case::fails(ErrorKind::Index).explore(|threads| {
        assert_eq!(threads.spawn(parent())?.join().unwrap_err().kind(), ErrorKind::Index);
        assert_eq!(threads.spawn(leaf(1)).unwrap_err().kind(), ErrorKind::Index);
        Ok(())
    });
}

#[test]
fn a_mutex_loses_no_update() {
    #[spawnable]
    async fn add(th: Th) {
        let counters = th.data();
        th.mutex(0).lock().await;
        let old = counters[0].load();
        th.yield_now().await;
        counters[0].store(old + 1);
        th.mutex(0).unlock();
    }
    Case::counts(&[3]).explore(|threads| threads.spawn(add().width(3)).map(drop));
}

#[spawnable]
async fn signal(th: Th, counter: usize) {
    let counters = th.data();
    th.mutex(0).lock().await;
    counters[counter].fetch_add(1);
    th.condvar(0).notify_all();
    th.mutex(0).unlock();
}

/// Waits for the `signal`.
#[spawnable]
async fn listen(th: Th, counter: usize) {
    let counters = th.data();
    th.mutex(0).lock().await;
    while counters[counter].load() == 0 {
        th.condvar(0).wait(th.mutex(0)).await;
    }
    th.mutex(0).unlock();
}

#[test]
fn waiting_for_a_thread_that_the_host_has_yet_to_spawn_is_no_deadlock() {
    Case::counts(&[1, 1]).explore(|threads| {
        let listeners = threads.spawn(listen(0).width(2))?;
        assert_eq!(threads.spawn(leaf(1))?.join()?, 10);
        threads.spawn(signal(0))?.detach();
        listeners.join()
    });
}

#[test]
fn a_deadlock_is_reported_to_a_join_and_after_closing() {
    #[spawnable]
    async fn parent(th: Th) {
        th.mutex(0).lock().await;
        th.spawn(signal(0)).join().await;
        th.mutex(0).unlock();
    }
    Case::fails(ErrorKind::Deadlock).explore(|threads| {
        assert_eq!(threads.spawn(parent())?.join().unwrap_err().kind(), ErrorKind::Deadlock);
        Ok(())
    });
    Case::fails(ErrorKind::Deadlock).explore(|threads| threads.spawn(listen(0)).map(drop));
}
