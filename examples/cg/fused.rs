//! The whole solve in one kernel, with barriers across all devices where the pipeline has edges.
//! Every thread keeps its own copy of the state, and all copies stay equal.

use stf_core::Result;
use stf_core::prelude::*;
use stf_kernels::{Csr, grid_reduce};

use crate::state::{CHECKING, ITERATING, Products, State};
use crate::system::System;

#[kernel]
async fn conjugate_gradient(
    th: thread_hierarchy![con, con],
    mut state: State,
    a: Csr<f64>,
    weights: View<f64>,
    b: View<f64>,
    x: Shared<f64>,
    r: ViewMut<f64>,
    p: Shared<f64>,
    q: ViewMut<f64>,
    end: Shared<State, 0>,
) {
    let rows = th.partition(b.shape());
    while state.phase == CHECKING {
        let mut products = Products { rr: 0.0, rz: 0.0 };
        for i in rows {
            r[i] = b[i] - a.row_product(i.index(), x);
            p[i] = weights[i] * r[i];
            products.rr += r[i] * r[i];
            products.rz += r[i] * p[i];
        }
        state.check(grid_reduce::<op::Add, _>(th.group(), products).await);

        while state.phase == ITERATING {
            let mut curvature = 0.0;
            for i in rows {
                q[i] = a.row_product(i.index(), p);
                curvature += p[i] * q[i];
            }
            let curvature = grid_reduce::<op::Add, f64>(th.group(), curvature).await;

            let alpha = state.products.rz / curvature;
            let mut products = Products { rr: 0.0, rz: 0.0 };
            for i in rows {
                x[i] += alpha * p[i];
                r[i] -= alpha * q[i];
                products.rr += r[i] * r[i];
                products.rz += r[i] * (weights[i] * r[i]);
            }
            state.advance(curvature, grid_reduce::<op::Add, _>(th.group(), products).await);

            for i in rows {
                p[i] = weights[i] * r[i] + state.beta * p[i];
            }
            th.sync().await;
        }
    }
    if th.rank() == 0 {
        end[()] = state;
    }
}

pub fn solve(flow: &Flow, system: &System, start: State) -> Result<State> {
    let System { a, weights, b, x, r, p, q, .. } = system;
    let end = flow.scalar().named("state");
    let (r, p, q) = (r.overwrite(), p.overwrite(), q.overwrite());
    let work = conjugate_gradient(start, a, weights, b, x.rw(), r, p, q, end.overwrite());
    flow.launch(work.on(flow.all_devices()))?;
    flow.wait(&end)
}
