//! Four programs as users write them. Every release has to build and pass them as they are.

#![forbid(unsafe_code)]

mod bfs;
#[path = "../common.rs"]
mod common;
mod filters;
mod generic;
mod kmeans;
