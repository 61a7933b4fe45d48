//! The transcendental functions and the casts of kernel code, against independent references.

mod casts;
#[path = "../common.rs"]
mod common;
mod errors;
mod functions;
mod inputs;
mod quick;
mod thorough;
