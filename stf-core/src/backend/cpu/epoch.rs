//! Tasks with remote accesses on the CPU.

use crate::comm::{Epoch, EpochBuffers, Network};
use crate::executor::{Preparation, prepare};
use crate::task::{Body, HostFn, TaskDesc};

/// Makes a task run as an epoch, in which the other ranks can reach its symmetric data.
pub(super) fn enclose(task: &mut TaskDesc<'_>, network: Network) {
    task.share_body(false);
    let Body::Shared(body) = &task.body else { unreachable!("the task runs on the host") };
    let (body, label) = (body.clone(), task.label.clone());
    // The other ranks have to be told if an input is poisoned.
    let prepares = matches!(network, Network::Cluster(_));
    if prepares {
        task.options.preparation = Preparation::Never;
    }
    task.body = Body::Shared(HostFn::new(move |workers, accesses| {
        let mut service = vec![0_u64; EpochBuffers::service_bytes(network.ranks(), accesses) / 8];
        let service = (service.as_mut_ptr().cast(), size_of_val(&service[..]));
        // SAFETY: it is the task's turn, and its body uses the windows only through the epoch.
        let buffers = unsafe {
            let prepared = if prepares { prepare(accesses, workers) } else { Ok(()) };
            prepared.map(|()| {
                EpochBuffers::new(service, network.ranks(), accesses, |it| it.start(), false)
            })
        };
        // SAFETY: this is the body's own task.
        Epoch::run(&network, &label, buffers, &mut |_| unsafe { body.call(workers, accesses) })
    }));
}
