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
    energy.combine(own);
    for other in 0..x.len() {
        if other == i.index() {
            continue;
        }
        for sign in -1..=1 {
            if sign == 0 {
                continue;
            }
            y[i] += own - sign as f32 * x[other];
        }
    }
    energy.combine(own * y[i]);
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
        compare("iterations differs between points", &|x, y, _| triangular(x, y.rw()))?;
        compare("not in lockstep", &|x, y, _| hidden_constant(x, y.rw()))
    });
}

#[device]
fn total(x: View<f32>) -> f32 {
    let mut sum = 0.0;
    for at in 0..x.len() {
        sum += x[at];
    }
    sum
}

#[device]
#[derive(Clone, Copy)]
struct Best(f32);

#[device]
impl Best {
    /// It has the name of a method that changes nothing.
    fn max(&mut self, other: f32) {
        self.0 = self.0.max(other);
    }
}

#[kernel]
fn borrowed_receivers(i: Point, x: View<f32>, y: ViewMut<f32>) {
    let mut best = Best(0.0);
    best.max(total(x));
    y[i] = best.0;
}

#[kernel]
fn raw_names(i: Point, x: View<f32>, y: ViewMut<f32>) {
    let scale = 1.0;
    y[i] = scale;
    let r#scale = x[i];
    for at in 0..x.len() {
        y[i] += x[at] * scale;
    }
}

/// Nothing but the later code gives `sum` and `hash` their types.
#[device]
fn mixed_patterns<T: Real>(x: View<T>, terms: usize) -> (T, u64) {
    let (mut sum, mut hash, terms) = (0.0, 0xcbf2_9ce4_8422_2325, terms.min(x.len()));
    for at in 0..terms {
        (sum, hash) = (x[at] * 0.5 + sum * 0.25, at as u64 ^ hash);
    }
    (sum, hash)
}

const TURNS: usize = 2;

#[device]
fn hides_its_result_type(x: View<f32>) -> [f32; TURNS] {
    const TURNS: usize = 100;
    let mut sum = 0.0;
    for at in 0..TURNS.min(x.len()) {
        sum += x[at];
    }
    [sum, -sum]
}

#[kernel]
fn late_types(i: Point, x: View<f32>, y: ViewMut<f32>) {
    let (sum, hash) = mixed_patterns(x, 40);
    let [up, down] = hides_its_result_type(x);
    y[i] = x[i] * sum + (hash % 7) as f32 + up * down;
}

#[kernel]
fn large_variable(i: Point, x: View<f32>, y: ViewMut<f32>) {
    let (mut table, mut sum) = ([0.0; 2048], 0.0);
    let own = i.index() % 2048;
    if x[i] > 1.0 {
        table[own] = 1.0;
    }
    sum += total(x);
    if x[i] > 2.0 {
        table[own] += sum;
    }
    sum += total(x);
    y[i] = sum + table[own];
}

#[test]
fn variables_keep_their_values_and_types_across_loops() {
    within_timeout(|| {
        compare(IN_LOCKSTEP, &|x, y, _| borrowed_receivers(x, y.rw()))?;
        compare(IN_LOCKSTEP, &|x, y, _| raw_names(x, y.rw()))?;
        compare(IN_LOCKSTEP, &|x, y, _| late_types(x, y.rw()))?;
        compare(IN_LOCKSTEP, &|x, y, _| large_variable(x, y.rw()))
    });
}

#[device]
impl Counter {
    /// It has the name of a method whose items the lockstep form computes again.
    fn coords(self) -> ViewMut<f32> {
        self.cells
    }
}

#[kernel]
fn returned_view(i: Point, x: View<f32>, counter: Counter) {
    let before = counter.coords()[i];
    counter.cells[i] += total(x);
    counter.cells[i] -= before;
}

#[device]
fn inside(at: usize, x: View<f32>) -> usize {
    at.min(x.len() - 1)
}

#[kernel]
fn destructured_target(i: Point, x: View<f32>, y: Shared<f32>) {
    let mut sum = 1.0;
    y[i] = sum;
    (sum, y[inside(i.index(), x)]) = (1000.0, 2.0);
    for at in 0..x.len() {
        sum += x[at];
    }
    y[i] = sum;
}

#[kernel]
fn second_call_depends_on_data(i: Point, x: View<f32>, y: ViewMut<f32>) {
    y[i] = total(x);
    if x[i] > 2.0 {
        y[i] += total(x);
    }
}

#[test]
fn calls_that_lockstep_cannot_take_keep_their_meaning() {
    within_timeout(|| {
        compare("a function's result", &|x, y, _| returned_view(x, Counter::bundle(y.rw())))?;
        compare("", &|x, y, _| destructured_target(x, y.rw()))?;
        compare("not in lockstep", &|x, y, _| second_call_depends_on_data(x, y.rw()))
    });
}
