//! Groups and temporaries in plans. `random_pipelines` compares many more with their tasks alone.

mod explanations;

use stf_core::prelude::*;
use stf_core::{Builder, ErrorKind, Plan, Result};
use stf_kernels::{fill, reduce};

use crate::common::{cpu_settings, eagerly, expect_error, settings};

type Line = Data<u32>;

const LEN: usize = 1000;

#[kernel]
fn add_one(i: Point, x: View<u32>, out: ViewMut<u32>) {
    out[i] = x[i] + 1;
}

#[kernel]
fn add_neighbours(i: Point, x: View<u32>, out: ViewMut<u32>) {
    out[i] = x[i.offset([-1])] + x[i.offset([1])];
}

#[kernel]
fn add_ends(i: Point, before: View<u32>, after: View<u32>, out: ViewMut<u32>) {
    out[i] = before[i.offset([-3])] + after[i.offset([3])];
}

#[kernel]
fn divide_by(i: Point, x: View<u32>, out: ViewMut<u32>) {
    out[i] = 1000 / x[i];
}

#[kernel]
fn sum_along_row(i: Point, x: View<u32, 2>, out: RowsMut<u32, 2>) {
    let (x, out) = (x.row(i), out.row(i));
    let mut sum = 0;
    for column in 0..x.len() {
        sum += x[column];
        out[column] = sum;
    }
}

fn in_tiny_strips(settings: Builder) -> Builder {
    settings.__tiny_strips(256, 1 << 20)
}

fn counting(flow: &Flow, len: usize) -> Line {
    flow.data(Vec::from_iter(0..len as u32)).named("x")
}

fn blank(flow: &Flow, like: &Line, name: &str) -> Line {
    flow.unwritten(like.shape()).named(name.to_owned())
}

/// Sets each element of `out` to 2 more than the sum of its neighbours in `x`, through a temporary.
fn two_stages(flow: &Flow, x: &Line, out: &Line) -> Result<Plan> {
    flow.record(|| {
        let between = blank(flow, x, "between");
        flow.parallel_for(x.shape(), add_one(x, between.write()))?;
        flow.parallel_for(x.shape(), add_neighbours(between.clamped(), out.write()))
    })
}

#[test]
fn a_failure_in_a_group_names_its_task_and_spares_other_results() {
    eagerly(in_tiny_strips(cpu_settings(1, 2)), |flow| {
        let x = flow.data(Vec::from_iter((0..LEN as u32).map(|it| it.abs_diff(700))));
        let [before, quotients, after, beside] =
            ["before", "quotients", "after", "beside"].map(|name| blank(flow, &x, name));
        let plan = flow.record(|| {
            flow.parallel_for(LEN, add_one(&x, before.write()))?;
            flow.parallel_for(LEN, divide_by(&x, quotients.write()))?;
            flow.parallel_for(LEN, add_one(&quotients, after.write()))?;
            flow.parallel_for(LEN, add_one(&before, beside.write()))
        })?;
        assert_eq!(plan.explain().groups(), [[0, 1, 2, 3]]);
        let error = expect_error(flow.run(&plan)?.wait(), ErrorKind::Arithmetic, &["by zero"]);
        assert_eq!(error.task(), Some("divide_by"));
        assert!(flow.wait(&after).unwrap_err().to_string().contains("divide_by"));
        assert_eq!(flow.wait(&beside)?[699..702], [3, 2, 3]);
        Ok(())
    });
}

#[test]
fn a_kernel_can_have_two_views_of_one_temporary() {
    for own_cache in [16, 64, 256] {
        eagerly(settings(1, 2).__tiny_strips(own_cache, 1 << 16), |flow| {
            let x = counting(flow, LEN);
            let out = blank(flow, &x, "out");
            let plan = flow.record(|| {
                let between = blank(flow, &x, "between");
                flow.parallel_for(LEN, add_one(&x, between.write()))?;
                flow.parallel_for(x.shape().inner(3), add_ends(&between, &between, out.write()))
            })?;
            flow.run(&plan)?;
            assert_eq!(flow.wait(&out)?[3..LEN - 3], Vec::from_iter((3..997).map(|i| 2 * i + 2)));
            Ok(())
        });
    }
}

/// It is too small for its memory to be recycled.
#[test]
fn a_temporary_can_be_in_strip_buffers_and_later_in_memory() {
    eagerly(cpu_settings(1, 2).__tiny_strips(4096, 1 << 20), |flow| {
        let (x, out, total) = (counting(flow, LEN), counting(flow, LEN), flow.value(0));
        let plan = flow.record(|| {
            let small = flow.unwritten([100]);
            flow.parallel_for(100, add_one(&x, small.write()))?;
            flow.parallel_for(100, add_one(&small, out.rw()))?;
            flow.parallel_for(100, fill(2, small.write()))?;
            flow.parallel_for(100, reduce::<op::Add, _, _>(&small, total.rw()))
        })?;
        assert_eq!(plan.explain().groups(), [[0, 1]]);
        (0..3).try_for_each(|_| flow.run(&plan)?.wait())?;
        assert_eq!((flow.wait(&total)?, flow.wait(&out)?[99]), (600, 101));
        Ok(())
    });
}

#[test]
fn points_that_own_rows_run_in_strips() {
    eagerly(in_tiny_strips(settings(1, 2)), |flow| {
        let (x, out) = (flow.array([LEN, 4], vec![1; 4 * LEN])?, flow.unwritten([LEN, 4]));
        let plan = flow.record(|| {
            let between = flow.unwritten([LEN, 4]);
            flow.parallel_for(LEN, sum_along_row(&x, between.write()))?;
            flow.parallel_for(LEN, sum_along_row(&between, out.write()))
        })?;
        if std::env::var_os("STF_TEST_GPUS").is_none() {
            assert_eq!(plan.explain().groups(), [[0, 1]]);
        }
        flow.run(&plan)?;
        assert_eq!(flow.wait(&out)?, [1, 3, 6, 10].repeat(LEN));
        Ok(())
    });
}

/// Each turn reads the array through a region that has its memory, and then writes the array.
#[test]
fn a_loop_keeps_the_order_of_an_array_and_its_slice() {
    eagerly(in_tiny_strips(settings(1, 3)), |flow| {
        let (x, total) = (counting(flow, LEN), flow.value(0));
        let back = x.slice(LEN / 2..LEN)?;
        let turn = flow.record(|| {
            let (raised, whole) = (blank(flow, &back, "raised"), blank(flow, &x, "whole"));
            flow.parallel_for(LEN, add_one(&x, whole.write()))?;
            flow.parallel_for(LEN, add_one(&whole, x.write()))?;
            flow.parallel_for(LEN / 2, add_one(&back, raised.write()))?;
            flow.parallel_for(LEN / 2, reduce::<op::Add, _, _>(&raised, total.rw()))
        })?;
        let plan = turn.repeat(5)?;
        assert_eq!(plan.explain().groups().len(), 2, "{}", plan.explain());
        flow.run(&plan)?;
        let expected = (1..=5).flat_map(|turn| (500..1000).map(move |i| i + 2 * turn + 1));
        assert_eq!(flow.wait(&total)?, expected.sum::<u32>());
        Ok(())
    });
}

#[test]
fn pictures_show_groups_and_the_graph_s_text_does_not() {
    let run = |optimise| {
        let settings = in_tiny_strips(cpu_settings(1, 2)).optimise(optimise);
        crate::common::outcome_within_timeout(move || -> Result<_> {
            let flow = settings.record_graph(true).record_timeline(true).build()?;
            let x = counting(&flow, LEN);
            flow.run(&two_stages(&flow, &x, &blank(&flow, &x, "out"))?)?.wait()?;
            let graph = flow.graph()?;
            Ok((graph.to_string(), graph.to_dot(), flow.timeline()?.to_json()))
        })
        .unwrap()
    };
    let ((text, dot, json), (text_alone, dot_alone, json_alone)) = (run(true), run(false));
    assert_eq!(text, text_alone);
    assert_eq!([&dot, &dot_alone].map(|it| it.matches("group 1").count()), [2, 0], "{dot}");
    let span = "group 1: add_one to add_neighbours";
    assert!(json.contains(span) && !json_alone.contains(span), "{json}");
}
