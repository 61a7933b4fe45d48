//! What the optimiser says of plans in dry runs.

use insta::assert_snapshot;
use stf_core::prelude::*;
use stf_core::{Machine, Plan, Result, Schedule};
use stf_kernels::{axpy, fill, reduce};

use super::{Line, add_neighbours, add_one, blank, divide_by, two_stages};

const LARGE: usize = 1 << 24;

const MIB: usize = 1 << 20;

#[kernel]
fn reverse(i: Point, x: View<u32>, out: ViewMut<u32>) {
    out[i] = x[x.len() - 1 - i.index()];
}

#[kernel]
fn scatter(i: Point, x: View<u32>, out: Shared<u32>) {
    out[x[i] as usize] = 1;
}

/// Records a plan that is given an array of that length, and runs it.
fn dry_run(
    machine: Machine,
    len: usize,
    record: impl FnOnce(&Flow, &Line) -> Result<Plan>,
) -> (String, Schedule) {
    let mut text = String::new();
    let schedule = machine.dry_run(|flow| {
        let x = flow.unwritten([len]).named("x");
        flow.parallel_for(len, fill(1, x.write()))?;
        let plan = record(flow, &x)?;
        text = plan.explain().to_string();
        flow.run(&plan)
    });
    (text, schedule.unwrap())
}

fn peak(schedule: &Schedule, memory: &str) -> usize {
    schedule.peak_memory().find(|it| it.0 == memory).unwrap().1
}

/// Eight point-wise kernels and a sum.
fn chain(flow: &Flow, x: &Line) -> Result<Plan> {
    let total = flow.scalar().named("total");
    flow.record(|| {
        let mut last = x.clone();
        for number in 1..=8 {
            let next = blank(flow, x, &format!("t{number}"));
            flow.parallel_for(x.shape(), add_one(&last, next.write()))?;
            last = next;
        }
        flow.parallel_for(x.shape(), reduce::<op::Add, _, _>(&last, total.write()))
    })
}

#[test]
fn a_chain_is_one_kernel_on_an_h100() {
    let (text, schedule) = dry_run(Machine::h100s(1), LARGE, chain);
    assert_snapshot!(format!("{text}\n{schedule}"));
    assert!(peak(&schedule, "cuda0") < 65 * MIB);
}

#[test]
fn a_chain_is_one_group_on_the_cpu() {
    let (text, schedule) = dry_run(Machine::cpu(2), LARGE, chain);
    assert_snapshot!(text);
    assert!(peak(&schedule, "host") < 65 * MIB);
}

#[test]
fn turns_are_joined_across_a_swap() {
    let (text, _) = dry_run(Machine::cpu(2), LARGE, |flow, x| {
        let next = blank(flow, x, "next");
        let step = flow.record(|| {
            flow.parallel_for(LARGE, add_neighbours(x.periodic(), next.write()))?;
            flow.swap(x, &next)
        })?;
        step.repeat(100)
    });
    assert_snapshot!(text);
}

#[test]
fn a_point_source_joins_a_loop_and_a_counter_does_not() {
    let explain = |counts: bool| {
        let record = |flow: &Flow, x: &Line| {
            let (next, steps) = (blank(flow, x, "next"), flow.value(0).named("steps"));
            let step = flow.record(|| {
                flow.parallel_for(LARGE, add_neighbours(x.clamped(), next.write()))?;
                flow.parallel_for(7..8, fill(9, next.write()))?;
                flow.parallel_for(LARGE, add_one(&next, x.write()))?;
                if counts {
                    flow.parallel_for((), fill(1, steps.write()).named("count"))?;
                }
                Ok(())
            })?;
            step.repeat(8)
        };
        dry_run(Machine::cpu(2), LARGE, record).0
    };
    assert_snapshot!([false, true].map(explain).join("\n"));
}

#[test]
fn tasks_that_stay_apart_are_given_their_causes() {
    let record = |flow: &Flow, x: &Line| {
        let (out, factor) = (blank(flow, x, "out"), flow.scalar().named("factor"));
        flow.record(|| {
            let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| blank(flow, x, name));
            flow.parallel_for(LARGE, add_one(x, a.write()))?;
            flow.parallel_for(LARGE, reverse(&a, b.write()))?;
            flow.parallel_for(LARGE, add_neighbours(b.clamped(), c.write()))?;
            flow.parallel_for(LARGE, reduce::<op::Add, _, _>(&c, factor.write()))?;
            flow.parallel_for(LARGE, axpy(&factor, x, c.rw()))?;
            flow.submit(Task::new(c.rw(), |_| ()).named("inspect"))?;
            flow.parallel_for(LARGE, divide_by(&c, d.write()))?;
            flow.parallel_for(LARGE, scatter(&d, out.write()))
        })
    };
    let [cpu, gpu] = [Machine::cpu(2), Machine::h100s(1)].map(|it| dry_run(it, LARGE, record).0);
    assert_snapshot!(format!("{cpu}\n{gpu}"));
}

#[test]
fn strips_follow_the_caches_and_the_setting() {
    let explain = |machine, len| {
        dry_run(machine, len, |flow, x| two_stages(flow, x, &blank(flow, x, "out"))).0
    };
    let texts = [
        explain(Machine::cpu(2), LARGE),
        explain(Machine::cpu(2).caches(MIB / 4, 8 * MIB), LARGE),
        explain(Machine::cpu(2), 1000),
        explain(Machine::cpu(2).optimise(false), LARGE),
    ];
    assert_snapshot!(texts.join("\n"));
}

/// Together these take more than the GPU has, and a graph would need them all at once.
#[test]
fn temporaries_that_the_host_fills_do_not_crowd_a_gpu() {
    let (_, schedule) = dry_run(Machine::h100s(1), 1 << 30, |flow, x| {
        flow.record(|| {
            (0..30).try_for_each(|_| {
                let chunk = flow.unwritten(x.shape());
                flow.task(chunk.overwrite(), |_| ())?;
                flow.parallel_for(x.shape(), axpy(2, &chunk, x.rw())).map(drop)
            })
        })
    });
    assert_eq!(peak(&schedule, "cuda0") / MIB, 2 * 4096);
}

#[test]
fn temporaries_share_memory_by_their_lifetimes() {
    let steps = |flow: &Flow, x: &Line| {
        flow.record(|| {
            (0..8).try_for_each(|_| {
                let reversed = flow.unwritten(x.shape());
                flow.parallel_for(x.shape(), reverse(x, reversed.write()))?;
                flow.parallel_for(x.shape(), reverse(&reversed, x.write())).map(drop)
            })
        })
    };
    for (machine, memory) in [(Machine::cpu(2), "host"), (Machine::h100s(1), "cuda0")] {
        let peaks = [true, false].map(|optimise| {
            peak(&dry_run(machine.clone().optimise(optimise), 8 * MIB, steps).1, memory) / MIB
        });
        assert_eq!(peaks, [32 + 32, 32 + 8 * 32], "{memory}");
    }
}
