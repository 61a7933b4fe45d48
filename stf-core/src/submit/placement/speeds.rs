//! What tasks and copies are taken to cost until they have been timed, and in a dry run.

use crate::backend::GpuModel;
use crate::data::Access;
use crate::graph::{Calendar, Resource};
use crate::timeline::Memory;

pub(crate) const WORKER_FLOPS: u64 = 30_000_000_000;
const HOST_BYTES_PER_SECOND: f64 = 20e9;
const SECONDS_PER_TASK: f64 = 2e-6;

#[derive(Clone)]
pub(crate) struct Speeds {
    pub gpus: Vec<GpuModel>,
    pub workers: usize,
    pub worker_flops: u64,
}

impl Speeds {
    pub fn calendar(&self) -> Calendar {
        Calendar::new(self.workers, self.gpus.len())
    }

    /// The longer of the time to compute and the time to pass over the data.
    pub fn task_seconds(&self, resource: &Resource, flops: u64, accesses: &[Access]) -> f64 {
        let bytes = |Access { datum, mode }: &Access| {
            f64::from(u8::from(mode.depends_on_contents()) + u8::from(mode.writes()))
                * datum.bytes() as f64
        };
        let (rate, bandwidth) = match resource {
            Resource::Worker => (self.worker_flops as f64, HOST_BYTES_PER_SECOND),
            Resource::Workers => {
                (self.worker_flops as f64 * self.workers as f64, HOST_BYTES_PER_SECOND)
            }
            Resource::Gpus(gpus) => {
                // They get equal shares, so the slowest decides.
                let all = |rate: fn(&GpuModel) -> u64| {
                    self.gpus[gpus.clone()].iter().map(rate).min().unwrap_or(1) as f64
                        * gpus.len() as f64
                };
                (all(|it| it.flops), all(|it| it.bandwidth))
            }
        };
        SECONDS_PER_TASK
            + (flops as f64 / rate).max(accesses.iter().map(bytes).sum::<f64>() / bandwidth)
    }

    pub fn seconds_per_byte(&self, Memory(from): Memory, Memory(to): Memory) -> f64 {
        let slower = |link: fn(&GpuModel) -> u64| {
            from.iter().chain(&to).map(|&at| link(&self.gpus[at])).min()
        };
        let link = match (from, to) {
            _ if from == to => slower(|it| it.bandwidth / 2),
            (Some(_), Some(_)) => slower(|it| it.peer_link),
            _ => None,
        };
        1.0 / link.filter(|&link| link > 0).or(slower(|it| it.host_link)).unwrap_or(u64::MAX) as f64
    }
}
