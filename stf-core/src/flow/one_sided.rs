//! Symmetric data, and tasks that have remote accesses to it.

use std::sync::Arc;

use super::{Flow, Runtime};
use crate::backend::cuda::EpochJob;
use crate::comm::{Epoch, Grounds, Network};
use crate::data::{Access, Data, Datum, Element, Mode};
use crate::error::{Result, bail};
use crate::executor::{Preparation, Team, prepare};
use crate::graph::Contents;
use crate::replay::{Body, Step};

impl Flow {
    /// An array of which each rank has its own, with these `values`. All ranks give as many.
    ///
    /// A task that uses it runs on every rank, with that rank's contents. With
    /// [`remote`](Data::remote), it can reach those of the others too.
    pub fn symmetric<T: Element>(&self, values: Vec<T>) -> Data<T> {
        let mut datum = Datum::owning([values.len()], values);
        datum.is_symmetric = true;
        Data::new(self.runtime.adopt(datum, Contents::Written))
    }
}

pub(super) fn check_remote(step: &Step, accesses: &[Access]) -> Result<()> {
    if step.venue.rank.is_some() {
        bail!(Usage, "a task with a remote access runs on all ranks, so it cannot have `on_rank`");
    }
    if let Some(it) =
        accesses.iter().find(|it| it.mode == Mode::Remote && !it.datum.whole().is_symmetric)
    {
        bail!(Usage, "{} has no remote access: make it with `Flow::symmetric`", *it.datum);
    }
    Ok(())
}

impl Runtime {
    /// Makes a step run as an epoch, in which the other ranks can reach its symmetric data.
    pub(super) fn in_epoch(&self, mut step: Step) -> Step {
        let (network, label) = (self.network.clone(), step.label.clone());
        // The other ranks have to be told if an input is poisoned.
        let prepares = matches!(network, Network::Cluster(_)) || step.body.gpus().is_some();
        if prepares {
            step.options.preparation = Preparation::Never;
        }
        step.body = match step.body {
            Body::Cpu(body) => Body::Cpu(Arc::new(move |team: &Team<'_>, accesses: &[Access]| {
                let mut service =
                    vec![0_u64; Grounds::service_bytes(network.ranks(), accesses) / 8];
                let service = (service.as_mut_ptr().cast(), size_of_val(&service[..]));
                // SAFETY: it is the task's turn, and its body uses the windows only through the epoch.
                let grounds = unsafe {
                    let prepared = if prepares { prepare(accesses, team) } else { Ok(()) };
                    prepared.map(|()| {
                        Grounds::new(service, network.ranks(), accesses, |it| it.start(), false)
                    })
                };
                Epoch::run(&network, &label, grounds, &mut |_| body(team, accesses))
            })),
            Body::Gpu(plan) => {
                let engine = self.engine.clone().expect("it was planned for the flow's GPUs");
                step.options.blocking = true;
                Body::Cpu(Arc::new(move |team: &Team<'_>, accesses: &[Access]| {
                    let remote = Vec::from_iter(
                        accesses.iter().copied().filter(|it| it.mode == Mode::Remote),
                    );
                    let job = EpochJob {
                        engine: &engine,
                        plan: &plan,
                        network: &network,
                        label: &label,
                        accesses,
                    };
                    // SAFETY: it is the task's turn, with data like that which the plan was bound to.
                    unsafe { job.run(prepare(&remote, team)) }
                }))
            }
            Body::Library(_) => unreachable!("a `cuda` body with a remote access is refused"),
        };
        step
    }
}
