//! What kernels promise in one flow holds on ranks too.

use stf_core::Is;
use stf_core::prelude::*;

use crate::{alone_and_on_clusters, on_clusters};

#[test]
fn a_signal_can_depend_on_another_block_of_its_own_rank() {
    /// The last block answers the other ranks, and the first waits for the answer to its own.
    #[kernel]
    async fn ring(th: thread_hierarchy![con(3), con(1)], flags: Remote<u64>, seen: Shared<u64>) {
        if th.rank() == 0 {
            seen[0] = flags.wait_until(0, Is::EQUAL, 7).await;
        } else if th.rank() == 2 {
            let (next, nothing) = ((flags.rank() + 1) % flags.ranks(), flags.slice(0, 0));
            nothing.on(next).put_with_signal(nothing, flags, 0, 7);
        }
    }
    alone_and_on_clusters(|flow| {
        let (flags, seen) = (flow.symmetric(vec![0]), flow.symmetric(vec![0]));
        flow.launch(ring(flags.remote(), seen.rw()))?;
        assert_eq!(flow.wait(&seen)?, [7]);
        Ok(())
    });
}

#[test]
fn a_long_sum_over_spread_data_is_accurate() {
    #[kernel]
    fn repeat(i: Point, y: ViewMut<f32>, sum: Reduce<op::Add, f32>) {
        for _ in 0..20_000 {
            sum.combine(y[i]);
        }
    }
    on_clusters(|flow| {
        let (y, sum) = (flow.data(vec![0.1; 4]), flow.scalar());
        flow.spread(&y)?;
        flow.parallel_for(y.shape(), repeat(y.rw(), sum.write()))?;
        let sum = flow.wait(&sum)?;
        assert!((sum / 8000.0 - 1.0).abs() < 1e-5, "{sum}");
        Ok(())
    });
}
