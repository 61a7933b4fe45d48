//! What is particular to GPUs. `STF_TEST_GPUS` says which to use; they may be simulated.

#![deny(unsafe_code)]

#[path = "../common.rs"]
mod common;
mod errors;
mod eviction;
mod expressions;
mod indexing;
#[allow(unsafe_code, reason = "it launches kernels and calls the driver")]
mod library;
mod mixing;
mod proofs;
#[allow(unsafe_code, reason = "it launches a kernel")]
mod queues;
mod regions;
mod resources;
mod source;
mod tiling;
