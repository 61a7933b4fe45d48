//! The transcendental functions of kernel code, against independent references.

#[path = "../common.rs"]
mod common;
mod errors;
mod functions;
mod inputs;
mod quick;
mod thorough;
