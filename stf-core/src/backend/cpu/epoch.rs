//! Tasks with remote accesses on the CPU.

use std::sync::Arc;

use crate::comm::{Epoch, Grounds, Network};
use crate::data::Access;
use crate::executor::{Preparation, Workers, prepare};
use crate::task::{Body, TaskDesc};

/// Makes a task run as an epoch, in which the other ranks can reach its symmetric data.
pub(super) fn enclose(task: &mut TaskDesc<'_>, network: Network) {
    task.share_body(false);
    let Body::Shared(body) = &task.body else { unreachable!("the task runs on the host") };
    let (body, label) = (Arc::clone(body), task.label.clone());
    // The other ranks have to be told if an input is poisoned.
    let prepares = matches!(network, Network::Cluster(_));
    if prepares {
        task.options.preparation = Preparation::Never;
    }
    task.body = Body::Shared(Arc::new(move |workers: &Workers<'_>, accesses: &[Access]| {
        let mut service = vec![0_u64; Grounds::service_bytes(network.ranks(), accesses) / 8];
        let service = (service.as_mut_ptr().cast(), size_of_val(&service[..]));
        // SAFETY: it is the task's turn, and its body uses the windows only through the epoch.
        let grounds = unsafe {
            let prepared = if prepares { prepare(accesses, workers) } else { Ok(()) };
            prepared
                .map(|()| Grounds::new(service, network.ranks(), accesses, |it| it.start(), false))
        };
        Epoch::run(&network, &label, grounds, &mut |_| body(workers, accesses))
    }));
}
