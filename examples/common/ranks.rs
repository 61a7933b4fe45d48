//! The option by which an example runs on several ranks.

use stf_core::Cluster;

#[derive(clap::Args)]
pub struct Ranks {
    /// How many ranks, as threads [default: the processes of mpirun, or else 1]
    #[arg(long, value_name = "N")]
    pub ranks: Option<usize>,
}

impl Ranks {
    pub fn cluster(&self) -> Cluster {
        self.ranks.map_or_else(Cluster::new, Cluster::threads)
    }
}
