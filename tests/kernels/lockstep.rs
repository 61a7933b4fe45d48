//! Points that take a counted loop in lockstep get the results of the checked loop. `interior.rs` has
//! random kernels; these have the forms that it lacks.

use stf_core::prelude::*;
use stf_core::{Kernel, Result, Work};

use crate::common::{cpu_settings, within_timeout};

/// More than two batches, and no multiple of a vector.
const LEN: usize = 601;

type Bind<'a, K> = &'a dyn Fn(&Data<f32>, &Data<f32>, &Data<f32, 0>) -> Work<K>;

/// The kernel reads `x` and updates `y` and `total`. Its explanation has to hold the `claim`.
fn compare<K: Kernel<Thread = Point>>(claim: &str, bind: Bind<'_, K>) -> Result<()> {
    let [found, expected] = [cpu_settings(1, 2), cpu_settings(1, 1).check(1)].map(|settings| {
        let flow = settings.build()?;
        let x = flow.data((0..LEN).map(|at| (at * 37 % 101) as f32 / 7.0).collect());
        let (y, total) = (flow.data(vec![0.25; LEN]), flow.value(0.0));
        let explanation = bind(&x, &y, &total).explain(LEN).to_string();
        assert!(explanation.contains(claim), "{explanation}");
        flow.parallel_for(LEN, bind(&x, &y, &total))?;
        Result::Ok((flow.wait(&y)?, flow.wait(&total)?))
    });
    assert_eq!(found?, expected?, "{}", K::NAME);
    Ok(())
}

const IN_LOCKSTEP: &str = "with the points in lockstep";

#[kernel]
fn pairs(i: Point, x: View<f32>, y: ViewMut<f32>, energy: Reduce<op::Add, f32>) {
    let own = x[i];
    for other in 0..x.len() {
        if other == i.index() {
            continue;
        }
        y[i] += own - x[other];
        energy.combine(own * x[other]);
    }
}

#[device]
fn polynomial<T: Real>(at: T, coefficients: View<T>, terms: usize) -> T {
    let mut value: T = 0.0;
    for term in (0..terms).rev() {
        value = value * at + coefficients[term];
    }
    value
}

#[device]
fn scaled<T: Real>(at: T, coefficients: View<T>) -> T {
    return 2.0 * polynomial(at / 16.0, coefficients, coefficients.len().min(9));
}

#[device]
fn first<T: Real>(x: View<T>, plus: T) -> T {
    x[0] + plus
}

#[kernel]
fn through_helpers(i: Point, x: View<f32>, y: ViewMut<f32>) {
    let mut bias = 1.0;
    y[i] = bias * y[i]
        - scaled(
            {
                bias = x[i];
                bias
            },
            x,
        )
        .abs()
        + first(x, 0.5) * bias;
}

/// The range is empty where its end has wrapped around, so neighbouring points disagree.
#[kernel]
fn wrapping_range(i: Point, reach: u8, x: View<f32>, y: ViewMut<f32>) {
    let start = i.index() as u8;
    for item in start..start + reach {
        y[i] = y[i] * 0.5 + x[i] + item as f32;
    }
}

#[kernel]
fn inferred_types(i: Point, turns: usize, x: View<f32>, y: ViewMut<f32>) {
    const EXTRA: usize = 2;
    let (tenth, large) = (0.1, 200);
    let _: (f32, u8) = (tenth, large);
    let mut sum = x[i] as f64;
    for _ in 0..turns + EXTRA {
        sum += tenth as f64 + (large + large) as f64;
    }
    y[i] = (sum * 1e9 % 1024.0) as f32;
}

#[test]
fn loops_in_kernels_and_helpers_run_in_lockstep() {
    within_timeout(|| {
        compare(IN_LOCKSTEP, &|x, y, total| pairs(x, y.rw(), total.write()))?;
        compare(IN_LOCKSTEP, &|x, y, _| through_helpers(x, y.rw()))?;
        compare(IN_LOCKSTEP, &|x, y, _| wrapping_range(5, x, y.rw()))?;
        compare(IN_LOCKSTEP, &|x, y, _| inferred_types(3, x, y.rw()))
    });
}

#[derive(Clone, Copy, Bundle)]
struct Counter {
    cells: ViewMut<f32>,
}

#[device]
impl Counter {
    /// It has the name of a method whose result the lockstep form computes again in each turn.
    fn row(self, i: Point) -> f32 {
        self.cells[i] += 1.0;
        self.cells[i]
    }
}

#[kernel]
fn with_effect(i: Point, x: View<f32>, counter: Counter) {
    let before = counter.row(i);
    for at in 0..x.len() {
        counter.cells[i] += before * x[at];
    }
}

#[kernel]
fn triangular(i: Point, x: View<f32>, y: ViewMut<f32>) {
    for at in 0..i.index() {
        y[i] += x[at];
    }
}

#[kernel]
fn hidden_constant(i: Point, x: View<f32>, y: ViewMut<f32>) {
    const FIRST: usize = 1;
    let first = FIRST;
    for outer in 0..x.len().min(3) {
        const FIRST: usize = 2;
        for inner in 0..x.len().min(3) {
            y[i] += x[first + outer] * x[FIRST + inner];
        }
    }
}

#[test]
fn other_loops_run_point_by_point_and_say_why() {
    within_timeout(|| {
        compare("a method uses an array", &|x, y, _| with_effect(x, Counter::bundle(y.rw())))?;
        compare("turns differs between points", &|x, y, _| triangular(x, y.rw()))?;
        compare("not in lockstep", &|x, y, _| hidden_constant(x, y.rw()))
    });
}
