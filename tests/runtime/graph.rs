//! The recorded graph, as text and as DOT.

use stf_core::prelude::*;
use stf_core::{Builder, Graph};
use stf_kernels::{axpy, dot, fill};

use crate::common::{cpu_settings, numbered_edges, settings};

#[kernel]
fn spread(th: thread_hierarchy![par(_) by cyclic, con(16, 8)], total: f64, y: ViewMut<f64>) {
    for i in th.partition(y.shape()) {
        y[i] = total;
    }
}

fn pipeline(settings: Builder) -> stf_core::Result<Graph> {
    let flow = settings.record_graph(true).build()?;
    let x = flow.unwritten([1000]).named("x");
    let y = flow.data(vec![2.0; 1000]).named("y");
    let (total, log) = (flow.scalar(), flow.token());
    flow.parallel_for(x.shape(), fill(1.0, x.write()))?;
    flow.parallel_for(y.shape().inner(1), axpy(2.0, &x, y.rw()).on(flow.device(1)?))?;
    flow.parallel_for(y.shape(), dot(&x, &y, total.write()).reading(&log))?;
    flow.parallel_for(y.shape(), dot(&y, &y, total.rw()).named("norm"))?;
    flow.launch(spread(&total, y.write()).widths([5]).on(flow.all_devices()).writing(&log))?;
    flow.submit(Task::new((&y, log.rw()), |_| ()).named("report"))?;
    flow.graph()
}

#[test]
fn text_shows_tasks_edges_and_geometry() {
    insta::assert_snapshot!(pipeline(cpu_settings(2, 2)).unwrap());
}

#[test]
fn dot_shows_tasks_and_the_data_behind_each_edge() {
    insta::assert_snapshot!(pipeline(cpu_settings(2, 2)).unwrap().to_dot());
}

#[test]
fn edges_are_the_same_on_any_devices() {
    let expected = [(1, 2), (1, 3), (2, 3), (2, 4), (3, 4), (3, 5), (4, 5), (5, 6)];
    assert_eq!(numbered_edges(&pipeline(settings(3, 1)).unwrap()), expected);
}

#[test]
fn names_stay_text() {
    let flow = cpu_settings(1, 1).record_graph(true).build().unwrap();
    let name = "a\" ] 0 -> 1 [\n    after 9, \\N &lt; <b>\r";
    let x = flow.value(0).named(name);
    for _ in 0..2 {
        flow.submit(Task::new(x.rw(), |_| ()).named(name)).unwrap();
    }
    let graph = flow.graph().unwrap();
    assert!(graph.task_names().eq([name, name]));
    insta::assert_snapshot!(format!("{graph}\n{}", graph.to_dot()));
}

#[test]
fn sections_and_loops_nest() {
    let flow = cpu_settings(1, 1).record_graph(true).build().unwrap();
    let left = flow.value(1_u8).named("left");
    let touch = |name| flow.submit(Task::new(left.rw(), |left| *left = 0).named(name)).unwrap();
    let step = flow.record(|| Ok(flow.section("inner", || touch("step")))).unwrap();
    flow.section("outer \"one\"", || {
        touch("before");
        flow.run(&step.repeat(2).unwrap().repeat_while(&left).unwrap().named("solve")).unwrap();
    });
    touch("after");
    let graph = flow.graph().unwrap();
    insta::assert_snapshot!(format!("{graph}\n{}", graph.to_dot()));
}

#[test]
fn data_with_no_name_is_not_called_after_what_was_made_before() {
    let text = |earlier| -> stf_core::Result<String> {
        let flow = cpu_settings(1, 1).record_graph(true).build()?;
        let _earlier = Vec::from_iter((0..earlier).map(|_| flow.token()));
        let (x, step, log) = (flow.data(vec![0; 4]), flow.value(1), flow.object(String::new()));
        flow.submit(Task::new((x.slice(0..2)?.rw(), log.rw()), |_| ()).named("half"))?;
        let plan = flow.record(|| flow.submit(Task::new((x.rw(), &step), |_| ()).named("all")))?;
        flow.run(&plan)?;
        flow.run(&plan.with_value(&step, 2)?)?;
        Ok(flow.graph()?.to_string())
    };
    assert_eq!(text(0).unwrap(), text(3).unwrap());
    insta::assert_snapshot!(text(0).unwrap());
}
