//! What `Work::explain` says. `scripts/check-vectors` compares such claims with the machine code.

use stf_core::prelude::*;
use stf_core::{Explanation, Result};

use crate::common::cpu_settings;

const WEIGHTS: [f32; 3] = [0.25, 0.5, 0.25];

#[device]
fn across(x: View<f32, 2>, i: Coord<2>) -> f32 {
    let mut sum = 0.0;
    for at in 0..3 {
        sum += WEIGHTS[at] * x[i.offset([0, at as i64 - 1])];
    }
    sum
}

#[kernel]
fn explained_stencil(i: Point<2>, reach: i64, x: View<f32, 2>, y: ViewMut<f32, 2>) {
    y[i] = (across(x, i.offset([-reach, 0])) + across(x, i.offset([reach, 0]))).clamp(0.0, 1.0);
}

#[kernel]
fn explained_gather(i: Point<2>, order: View<u32, 2>, x: View<f32, 2>, y: ViewMut<f32, 2>) {
    y[i] = x[[order[i], 0]];
}

#[kernel]
fn explained_mask(i: Point<2>, order: View<u32, 2>, x: View<f32, 2>, y: Shared<f32, 2>) {
    assert!(order[i] != 7);
    y[i] = x[[order[i] & 15, 0]];
}

#[kernel]
fn explained_rows(i: Point, x: View<f32, 2>, y: RowsMut<f32, 2>) {
    let (from, to) = (x.row(i), y.row(i));
    let mut sum = 0.0;
    for column in 0..from.len() {
        sum += from[column];
    }
    for column in 0..from.len() {
        to[column] = from[column] / sum;
    }
}

#[kernel]
fn explained_walks(i: Point, x: View<f32, 2>, y: RowsMut<f32, 2>) {
    let to = y.row(i);
    for at in 1..to.len() {
        to[at] += to[at - 1];
    }
    to[0] = x.column(i).reduce::<op::Max>();
}

#[kernel]
async fn explained_launch(th: thread_hierarchy![par(_), con(32)], y: Shared<f32, 2>) {
    th.inner().sync().await;
    y[[0, th.rank()]] = 1.0;
}

/// The text, with the line of source in place of each location.
fn with_source(explanation: &Explanation) -> String {
    let line = |text: &str| match text.split_once(concat!(", at ", file!(), ":")) {
        Some((remark, place)) => {
            let number: usize = place.split(':').next().unwrap().parse().unwrap();
            format!(
                "{remark}: {}\n",
                include_str!("explanations.rs").lines().nth(number - 1).unwrap().trim()
            )
        }
        None => format!("{text}\n"),
    };
    explanation.to_string().lines().map(line).collect()
}

#[test]
fn an_explanation_names_each_cause_and_its_line() -> Result<()> {
    let flow = cpu_settings(1, 1).build()?;
    let ([x, y], order) = ([(); 2].map(|()| flow.unwritten([20, 30])), flow.unwritten([20, 30]));
    let all = [
        explained_stencil(2, x.periodic(), y.write()).explain(y.shape()),
        explained_stencil(10, &x, y.write()).explain(y.shape()),
        explained_gather(&order, &x, y.write()).explain(y.shape()),
        explained_mask(&order, &x, y.write()).explain(y.shape()),
        explained_rows(&x, y.write()).explain(20),
        explained_walks(&x, y.write()).explain(20),
        explained_launch(y.write()).explain_launch(),
    ];
    assert_eq!(
        all.each_ref().map(Explanation::runs_in_vectors),
        [true, false, false, false, false, false, false]
    );
    assert_eq!(all.each_ref().map(|it| it.remaining_checks().len()), [0, 1, 1, 1, 0, 0, 1]);
    insta::assert_snapshot!(all.each_ref().map(with_source).join("\n"));
    Ok(())
}
