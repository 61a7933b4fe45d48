//! Devices that follow NUMA domains. `scripts/test-all numa` has hwloc pretend that there are two, with
//! one core each: the first two that this process may use.

#![forbid(unsafe_code)]

mod common;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::Value;
use stf_core::prelude::*;
use stf_core::{Builder, ErrorKind};
use stf_kernels::{axpy, dot, fill};

use crate::common::{eagerly, expect_error, on};

fn numa(workers: usize) -> Builder {
    Flow::builder().devices("cpu:numa").workers(workers)
}

/// Those that the calling thread may run on.
fn cores() -> Vec<u32> {
    cores_of(Path::new("/proc/thread-self"))
}

fn cores_of(thread: &Path) -> Vec<u32> {
    let status = fs::read_to_string(thread.join("status")).unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let members = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse::<u32>().unwrap()..=last.parse().unwrap()
    };
    list.trim().split(',').flat_map(members).collect()
}

#[test]
#[ignore = "needs `scripts/test-all numa`"]
fn each_domain_is_a_device_and_needs_a_worker() {
    assert_eq!(numa(2).build().unwrap().devices(), 2);
    expect_error(numa(1).build().map(drop), ErrorKind::Config, &["2 NUMA domains", "not 1"]);
    // Check mode has one worker for all devices.
    assert_eq!(numa(2).check(0).build().unwrap().devices(), 2);
}

#[test]
#[ignore = "needs `scripts/test-all numa`"]
fn host_tasks_are_pinned_to_their_device_and_the_caller_is_not() {
    for workers in [2, 5] {
        let all = cores();
        on(numa(workers), move |flow| {
            let (x, mut seen) = (flow.value(0), Vec::new());
            let queues = [flow.queue(flow.device(0)?)?, flow.queue(flow.device(1)?)?];
            for (queue, core) in queues.iter().zip(&all).cycle().take(20) {
                // One chain, which a worker would rather follow than hand over.
                let task = || Task::new(x.rw(), |_| cores());
                seen.push((flow.submit(task().on(queue.place()))?, *core));
                seen.push((queue.submit(task())?, *core));
                seen.push((queue.defer(task().blocking())?, *core));
            }
            for (task, core) in seen {
                assert_eq!(task.wait()?, [core]);
            }
            assert_eq!(cores(), all);
            Ok(())
        });
    }
}

#[test]
#[ignore = "needs `scripts/test-all numa`"]
fn a_kernel_runs_on_the_workers_of_its_device() {
    eagerly(numa(4).record_timeline(true), |flow| {
        let x = flow.unwritten([1 << 16]);
        for device in [0, 1].repeat(10) {
            let work = fill(1, x.write()).named(device.to_string()).on(flow.device(device)?);
            flow.parallel_for(x.shape(), work)?;
        }
        let trace: Value = serde_json::from_str(&flow.timeline()?.to_json()).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        let device_and_domain = |span: &Value| {
            let names = |it: &&Value| it["name"] == "thread_name" && it["tid"] == span["tid"];
            let track = events.iter().find(names).unwrap()["args"]["name"].as_str().unwrap();
            let worker: usize = track.strip_prefix("worker ").unwrap().parse().unwrap();
            (span["name"].as_str().unwrap().parse::<usize>().unwrap(), worker / 2)
        };
        let spans = events.iter().filter(|event| event["ph"] == "X" && event["cat"] == "task");
        assert_eq!(BTreeSet::from_iter(spans.map(device_and_domain)), [(0, 0), (1, 1)].into());
        Ok(())
    });
}

/// Those of the process's threads that may run only on `core`, and those of the others.
fn page_faults(core: u32) -> [u64; 2] {
    let mut counts = [0; 2];
    for thread in fs::read_dir("/proc/self/task").unwrap().map(|entry| entry.unwrap().path()) {
        let stat = fs::read_to_string(thread.join("stat")).unwrap();
        let minor_faults = stat.rsplit_once(") ").unwrap().1.split(' ').nth(7).unwrap();
        counts[usize::from(cores_of(&thread) != [core])] += minor_faults.parse::<u64>().unwrap();
    }
    counts
}

#[test]
#[ignore = "needs `scripts/test-all numa`"]
fn memory_is_first_touched_on_the_device_that_writes_it() {
    eagerly(numa(2), |flow| {
        for (device, core) in cores().into_iter().enumerate().take(2) {
            let queue = flow.queue(flow.device(device)?)?.blocking();
            // This pages the code in.
            queue.fill(&queue.allocate([1 << 16])?, 1_u64)?;
            let before = page_faults(core);
            // Too large for the allocator to take from memory that it has used.
            queue.fill(&queue.allocate([1 << 23])?, 1_u64)?;
            let after = page_faults(core);
            let [there, elsewhere] = [0, 1].map(|at| after[at].saturating_sub(before[at]));
            assert!(there > 4 * elsewhere, "{there} page faults there, {elsewhere} elsewhere");
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs `scripts/test-all numa`"]
fn kernels_on_one_domain_and_on_both_give_the_right_result() {
    const LEN: usize = 1 << 16;
    for workers in [2, 5] {
        on(numa(workers), |flow| {
            let (x, y, sum) = (flow.unwritten([LEN]), flow.unwritten([LEN]), flow.scalar());
            flow.parallel_for(LEN, fill(1_i64, x.write()).on(flow.all_devices()))?;
            for (device, (_, half)) in y.tiles([LEN / 2])?.iter().enumerate() {
                flow.queue(flow.device(device)?)?.fill(half, device as i64)?;
            }
            for place in [flow.device(1)?, flow.all_devices(), flow.device(0)?] {
                flow.parallel_for(LEN, axpy(2, &x, y.rw()).on(place))?;
            }
            flow.parallel_for(LEN, dot(&x, &y, sum.write()).on(flow.all_devices()))?;
            assert_eq!(flow.wait(&sum)?, (6 + 7) * LEN as i64 / 2);
            Ok(())
        });
    }
}
