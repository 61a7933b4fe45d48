//! Several ranks. They are threads, or under `mpirun` its processes, which all run the same tests in
//! the same order; see `scripts/test-mpi`.

mod bands;
mod collectives;
#[path = "../common.rs"]
mod common;
mod disagreement;
mod failures;
mod gates;
mod halos;
mod kernels;
mod one_sided;
#[cfg(feature = "mpi")]
mod processes;
mod random_flows;
mod random_halos;
mod replay;
mod returned_errors;
mod same_everywhere;
mod sharing;
mod sleeping_threads;
mod supply;
mod task_flow;
mod threads;

use std::env;
use std::sync::Mutex;

use stf_core::{Cluster, Flow, Result};

use crate::common::{outcome_within_timeout, settings};

/// Ranks wait for each other with kernels that are running, which other tests would hold up.
static ALONE: Mutex<()> = Mutex::new(());

fn is_under_mpirun() -> bool {
    ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"].into_iter().any(|name| env::var_os(name).is_some())
}

/// That many threads, or else the processes of the job.
fn cluster(ranks: usize) -> Cluster {
    #[cfg(feature = "mpi")]
    processes::initialise_if_launched();
    let cluster = if is_under_mpirun() { Cluster::new() } else { Cluster::threads(ranks) };
    cluster.settings(|rank| settings(1, 1 + rank % 2))
}

/// With and without shared memory, and with all reordered that may be.
fn clusters() -> Vec<Cluster> {
    let seed = common::seeds(1).start;
    let all = [cluster(2), cluster(3).without_shared_memory(), cluster(4).shuffled(seed)];
    all.into_iter().step_by(if is_under_mpirun() { 2 } else { 1 }).collect()
}

fn run<R: Send + 'static>(
    cluster: Cluster,
    program: impl Fn(&Flow) -> Result<R> + Send + Sync + 'static,
) -> Result<R> {
    let _alone = ALONE.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    println!("{cluster:?}");
    outcome_within_timeout(move || cluster.run(program))
}

/// `program` does its own checks, on each rank.
fn on_clusters(program: impl Fn(&Flow) -> Result<()> + Clone + Send + Sync + 'static) {
    clusters().into_iter().for_each(|cluster| run(cluster, program.clone()).unwrap());
}

/// The same, and on a flow that is in no cluster, also as plans.
fn alone_and_on_clusters(program: impl Fn(&Flow) -> Result<()> + Clone + Send + Sync + 'static) {
    if !is_under_mpirun() {
        let _alone = ALONE.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        common::on(settings(1, 2), program.clone());
    }
    on_clusters(program);
}
