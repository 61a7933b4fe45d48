//! Generated kernels give the same result split and as a future for each thread, and on the GPU that
//! `STF_TEST_GPUS` names, if any.

#![forbid(unsafe_code)]

mod common;

use stf_core::prelude::*;
use stf_core::{ErrorKind, Hierarchy, Kernel, Work};

use crate::common::{cpu_settings, settings, within_timeout};

/// The macro cannot see that this keeps a value uniform.
#[device]
fn opaque(value: usize) -> usize {
    value
}

#[device]
async fn total(block: thread_hierarchy![.., con], value: usize) -> usize {
    stf_kernels::block_reduce::<op::Add, usize>(block, value).await
}

/// The hierarchy leaves `open` widths to the launch.
fn compare<K: Kernel<Thread: Hierarchy>>(
    open: usize,
    may_diverge: bool,
    work: fn(usize, &Data<usize>, &Data<usize>) -> Work<K>,
) {
    within_timeout(move || {
        let flows = [true, false].map(|splitting| cpu_settings(2, 2).splitting(splitting).build());
        let flows = flows.map(Result::unwrap);
        let gpu = std::env::var_os("STF_TEST_GPUS").map(|_| settings(1, 2).build()).transpose()?;
        for (seed, threads) in (0..12).zip([2, 33, 64, 70].into_iter().cycle()) {
            let run = |flow: &Flow| {
                let table = flow.data((0..64).map(|at| at * at + seed).collect());
                let out = flow.data(vec![0; 3 * 96]);
                let widths = [3, threads].into_iter().take(open);
                flow.launch(work(seed, &table, &out).widths(widths).on(flow.all_devices()))?;
                flow.take(out)
            };
            let [split, futures] = flows.each_ref().map(run);
            match gpu.as_ref().map(run) {
                Some(Err(error)) if split.is_err() => {
                    assert_eq!(error.kind(), ErrorKind::Divergence, "{error}")
                }
                // Like futures, a GPU cannot tell how a thread came to a barrier.
                Some(Ok(_)) if split.is_err() => assert!(futures.is_ok(), "seed {seed}"),
                Some(found) => assert_eq!(Some(&found?), split.as_ref().ok(), "seed {seed}"),
                None => {}
            }
            match (split, futures) {
                (Err(split), futures) if may_diverge => {
                    assert_eq!(split.kind(), ErrorKind::Divergence, "{split}");
                    // Futures cannot tell how a thread came to a barrier.
                    assert!(
                        futures.is_err() || split.to_string().contains("different paths"),
                        "{split}"
                    );
                }
                (split, futures) => assert_eq!(split?, futures?, "seed {seed}, {threads} threads"),
            }
        }
        Ok(())
    });
}

#[allow(unused, clippy::all, reason = "the code is random")]
mod generated {
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/control_flow.rs"));
}
