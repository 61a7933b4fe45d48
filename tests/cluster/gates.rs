//! Gates that are closed on some ranks.

use stf_core::ErrorKind;

use crate::common::expect_error;
use crate::{cluster, run};

#[test]
fn dropping_a_queue_ends_on_all_ranks_if_one_keeps_its_shared_gate_closed() {
    let outcome = run(cluster(2), |flow| {
        let mut gate = Some(flow.gate()?.into_shared());
        let queue = flow.queue(flow.device(0)?)?;
        gate.iter().try_for_each(|gate| queue.wait_for(gate))?;
        queue.task((), |()| ())?;
        gate.take_if(|_| flow.rank() == 1).into_iter().for_each(|gate| gate.open());
        Ok(())
    });
    expect_error(outcome, ErrorKind::Usage, &["dropped without being opened"]);
}
