//! Data, dependencies, host tasks and failures.

#![forbid(unsafe_code)]

#[path = "../common.rs"]
mod common;
mod commuting;
mod data;
mod dependencies;
mod dry_run;
mod failures;
mod graph;
mod interop;
mod partitioners;
mod placement;
mod plans;
mod queue_memory;
mod queues;
mod random_graphs;
mod random_plans;
mod random_regions;
mod regions;
mod scheduling;
mod timeline;
