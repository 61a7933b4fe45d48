//! The scalars of the iteration, and the decisions made from them. Both stay on the device.

use anyhow::{Result, bail};
use stf_core::prelude::*;

const TOLERANCE: f64 = 1e-10;

/// The residual that the iteration carries along drifts from the true one. So when it looks small
/// enough it is recomputed from x, and the iteration starts over from there if need be.
const MAX_RESTARTS: u32 = 10;

/// The residual is to be recomputed.
pub const CHECKING: u32 = 0;
pub const ITERATING: u32 = 1;
const SOLVED: u32 = 2;
const EXHAUSTED: u32 = 3;
const STALLED: u32 = 4;
const INDEFINITE: u32 = 5;

/// The products of the residual r with itself, and with z, its preconditioned form.
#[derive(Clone, Copy, Element)]
#[repr(C)]
pub struct Products {
    pub rr: f64,
    pub rz: f64,
}

#[device]
impl Reduction<Products> for op::Add {
    const COMMUTES: bool = true;

    fn identity() -> Products {
        Products { rr: 0.0, rz: 0.0 }
    }

    fn combine(a: Products, b: Products) -> Products {
        Products { rr: a.rr + b.rr, rz: a.rz + b.rz }
    }
}

#[derive(Clone, Copy, Element)]
#[repr(C)]
pub struct State {
    /// The product of b with itself.
    bb: f64,
    pub products: Products,
    /// How much of the old direction goes into the new.
    pub beta: f64,
    pub iterations: usize,
    max_iterations: usize,
    restarts: u32,
    pub phase: u32,
}

#[device]
impl State {
    /// Takes the products of a residual that was just computed from x.
    pub fn check(&mut self, products: Products) {
        self.products = products;
        self.phase = if self.is_small() {
            SOLVED
        } else if self.iterations >= self.max_iterations {
            EXHAUSTED
        } else if self.restarts > MAX_RESTARTS {
            STALLED
        } else {
            ITERATING
        };
        self.restarts += 1;
    }

    /// Takes the results of a step along a direction p whose `curvature` is p . A p.
    pub fn advance(&mut self, curvature: f64, products: Products) {
        if curvature <= 0.0 || curvature.is_nan() {
            self.phase = INDEFINITE;
            return;
        }
        self.beta = products.rz / self.products.rz;
        self.products = products;
        self.iterations += 1;
        if self.is_small() || self.iterations >= self.max_iterations {
            self.phase = CHECKING;
        }
    }

    fn is_small(self) -> bool {
        self.products.rr <= TOLERANCE * TOLERANCE * self.bb
    }
}

impl State {
    pub fn new(bb: f64, max_iterations: usize) -> Self {
        let products = Products { rr: bb, rz: 0.0 };
        Self {
            bb,
            products,
            beta: 0.0,
            iterations: 0,
            max_iterations,
            restarts: 0,
            phase: CHECKING,
        }
    }

    /// |b - A x| / |b|.
    pub fn residual(self) -> f64 {
        if self.bb == 0.0 { 0.0 } else { (self.products.rr / self.bb).sqrt() }
    }

    pub fn require_solved(self) -> Result<()> {
        let cause = match self.phase {
            SOLVED => return Ok(()),
            INDEFINITE => "the matrix is not positive definite",
            STALLED => "rounding errors keep the residual up; the matrix is too ill-conditioned",
            _ => "it reached --max-iterations",
        };
        let (iterations, residual) = (self.iterations, self.residual());
        bail!(
            "the solve did not converge: {cause} (residual {residual:.3e} after {iterations} \
             iterations)"
        )
    }
}
