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
mod loops_of_no_turns;
mod modelled_region;
mod optimiser;
mod panicking_drops;
mod parallel_tasks;
mod partial_writes;
mod partitioners;
mod placement;
mod plans;
mod queue_memory;
mod queues;
mod random_combinations;
mod random_graphs;
mod random_pipelines;
mod random_plans;
mod random_regions;
mod rebinding;
mod regions;
mod regions_in_place;
mod reshaped_regions;
mod returned_errors;
mod scheduling;
mod stalls;
mod swaps;
mod timeline;
mod write_analysis;
