//! The tests of kernels whose code differs most in an optimised build. They are a program of their own
//! so that `scripts/test-all vectors` has little to optimise.

#[path = "kernels/boundaries.rs"]
mod boundaries;
mod common;
#[path = "kernels/gangs.rs"]
mod gangs;
#[path = "kernels/interior.rs"]
mod interior;
#[path = "kernels/lockstep.rs"]
mod lockstep;
#[path = "kernels/sub_views.rs"]
mod sub_views;

use common::output;
