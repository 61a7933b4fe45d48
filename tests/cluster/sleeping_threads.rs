//! Ranks that are threads do not run at all while they wait. Linux tells how often a thread has run.

use std::collections::HashMap;
use std::ffi::OsString;
use std::time::Duration;
use std::{fs, thread};

use stf_core::prelude::*;
use stf_core::{Cluster, Result};

use crate::common::cpu_settings;
use crate::run;

const RANKS: usize = 6;

/// A poller would wake several times in this.
const WINDOW: Duration = Duration::from_millis(50);

/// The ranks need some windows to come to rest, and more on a busy machine.
const WINDOWS: usize = 200;

/// For each of stf's other threads, by its id: its counts of context switches, if it is asleep.
fn switches() -> HashMap<OsString, Option<String>> {
    let own = fs::read_link("/proc/thread-self").unwrap();
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let describe = |thread: fs::DirEntry| {
        let status = fs::read_to_string(thread.path().join("status")).ok()?;
        let counts = status.lines().filter(|line| line.contains("ctxt_switches"));
        let counts = status.contains("State:\tS").then(|| counts.collect());
        status.starts_with("Name:\tstf-").then(|| (thread.file_name(), counts))
    };
    threads.filter(|it| !own.ends_with(it.file_name())).filter_map(describe).collect()
}

/// Waits for a window in which no more of the other threads wake than that.
fn assert_awake_at_most(threads: usize) {
    let is_quiet = |_| {
        let before = switches();
        thread::sleep(WINDOW);
        let has_woken = |(id, now): &(_, Option<_>)| now.is_none() || before.get(id) != Some(now);
        // Each rank has a thread, a progress thread and two workers, which get their names as they start.
        before.len() >= 4 * RANKS - 1 && switches().into_iter().filter(has_woken).count() <= threads
    };
    assert!((0..WINDOWS).any(is_quiet), "ranks keep waking, or their threads were not found");
}

fn on_threads(program: fn(&Flow) -> Result<()>) {
    run(Cluster::threads(RANKS).without_shared_memory().settings(|_| cpu_settings(1, 2)), program)
        .unwrap();
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn ranks_sleep_while_they_wait_for_data_or_for_each_other() {
    on_threads(|flow| {
        let x = flow.unwritten([50_000]);
        let produce = |x: &mut [u64]| {
            assert_awake_at_most(0);
            x.fill(1);
        };
        flow.submit(Task::new(x.write(), produce).on_rank(1))?;
        assert_eq!(flow.wait(&x)?, [1; 50_000]);

        flow.submit(Task::new((), |()| assert_awake_at_most(0)).on_rank(2))?;
        flow.wait_all()?;

        // The others have ended their program.
        if flow.rank() == 3 {
            assert_awake_at_most(0);
        }
        Ok(())
    });
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn ranks_sleep_while_they_wait_for_another_to_end_its_remote_accesses() {
    on_threads(|flow| {
        let own = flow.symmetric(vec![0_u64]);
        flow.task(own.remote(), |own| {
            if own.rank() == 0 {
                // This rank's progress thread looks for commands while the task runs.
                assert_awake_at_most(1);
                (0..RANKS).for_each(|rank| own.on(rank).put(0, 7));
            }
        })?;
        assert_eq!(flow.wait(&own)?, [7]);
        Ok(())
    });
}
