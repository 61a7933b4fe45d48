//! Four kernels an iteration. Each reads the scalars that the one before left on the device, so
//! the host submits many iterations between looks; those past convergence do nothing.

use stf_core::prelude::*;
use stf_core::{Handle, Result};
use stf_kernels::Csr;

use crate::state::{CHECKING, ITERATING, Products, State};
use crate::system::System;

const ITERATIONS_BETWEEN_LOOKS: usize = 16;

#[kernel]
fn restart(
    i: Point,
    a: Csr<f64>,
    weights: View<f64>,
    b: View<f64>,
    x: View<f64>,
    r: ViewMut<f64>,
    p: ViewMut<f64>,
    products: Reduce<op::Add, Products>,
) {
    r[i] = b[i] - a.row_product(i.index(), x);
    p[i] = weights[i] * r[i];
    products.combine(Products { rr: r[i] * r[i], rz: r[i] * p[i] });
}

#[kernel]
fn check(only: Point<0>, products: Products, state: ViewMut<State, 0>) {
    state[only].check(products);
}

#[kernel]
fn multiply(
    i: Point,
    state: State,
    a: Csr<f64>,
    p: View<f64>,
    q: ViewMut<f64>,
    curvature: Reduce<op::Add, f64>,
) {
    if state.phase == ITERATING {
        q[i] = a.row_product(i.index(), p);
        curvature.combine(p[i] * q[i]);
    }
}

#[kernel]
fn step(
    i: Point,
    state: State,
    curvature: f64,
    weights: View<f64>,
    p: View<f64>,
    q: View<f64>,
    x: ViewMut<f64>,
    r: ViewMut<f64>,
    products: Reduce<op::Add, Products>,
) {
    if state.phase == ITERATING {
        let alpha = state.products.rz / curvature;
        x[i] += alpha * p[i];
        r[i] -= alpha * q[i];
        products.combine(Products { rr: r[i] * r[i], rz: r[i] * (weights[i] * r[i]) });
    }
}

#[kernel]
fn advance(only: Point<0>, curvature: f64, products: Products, state: ViewMut<State, 0>) {
    if state[only].phase == ITERATING {
        state[only].advance(curvature, products);
    }
}

#[kernel]
fn turn(i: Point, state: State, weights: View<f64>, r: View<f64>, p: ViewMut<f64>) {
    if state.phase == ITERATING {
        p[i] = weights[i] * r[i] + state.beta * p[i];
    }
}

/// Submits the two kinds of step, to run at once or as part of a plan.
pub struct Solver<'a> {
    flow: &'a Flow,
    system: &'a System,
    pub state: Data<State, 0>,
    products: Data<Products, 0>,
    curvature: Data<f64, 0>,
}

impl<'a> Solver<'a> {
    pub fn new(flow: &'a Flow, system: &'a System, start: State) -> Self {
        let state = flow.value(start).named("state");
        let products = flow.scalar().named("products");
        Self { flow, system, state, products, curvature: flow.scalar().named("curvature") }
    }

    pub fn restart(&self) -> Result<Handle> {
        let Self { flow, system: System { a, weights, b, x, r, p, .. }, state, products, .. } =
            self;
        let work = restart(a, weights, b, x, r.write(), p.write(), products.write());
        flow.parallel_for(x.shape(), work.on(flow.all_devices()))?;
        flow.parallel_for((), check(products, state.rw()))
    }

    pub fn iterate(&self) -> Result<Handle> {
        let Self { flow, system, state, products, curvature } = self;
        let System { a, weights, x, r, p, q, .. } = system;
        let (rows, all) = (x.shape(), || flow.all_devices());
        flow.parallel_for(rows, multiply(state, a, p, q.overwrite(), curvature.write()).on(all()))?;
        let work = step(state, curvature, weights, p, q, x.rw(), r.rw(), products.write());
        flow.parallel_for(rows, work.on(all()))?;
        flow.parallel_for((), advance(curvature, products, state.rw()))?;
        flow.parallel_for(rows, turn(state, weights, r, p.rw()).on(all()))
    }
}

pub fn solve(flow: &Flow, system: &System, start: State, report: impl Fn(State)) -> Result<State> {
    let solver = Solver::new(flow, system, start);
    loop {
        let now = flow.wait(&solver.state)?;
        report(now);
        match now.phase {
            CHECKING => drop(solver.restart()?),
            ITERATING => {
                (0..ITERATIONS_BETWEEN_LOOKS).try_for_each(|_| solver.iterate().map(drop))?
            }
            _ => return Ok(now),
        }
    }
}
