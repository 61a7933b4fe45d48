//! Input past each limit is refused, with little memory to spend on it.

use stf_core::prelude::*;
use stf_core::{Cluster, ErrorKind, Machine, Result};

use crate::allocator::with_cap;
use crate::alone;
use crate::common::{expect_error, settings};

const HUGE: usize = 1 << 40;

fn under_a_cap(scenario: fn(&Flow) -> Result<()>) {
    alone(move || with_cap(128 << 20, || scenario(&settings(1, 2).build()?)));
}

#[kernel]
async fn meet_widely(th: thread_hierarchy![con(_), con(_)]) {
    th.sync().await;
}

#[kernel]
async fn hoard<const LEN: usize>(th: thread_hierarchy![par(1), con(2)]) {
    th.inner().scratch::<u8, LEN>()[0] = 1;
    th.inner().sync().await;
}

#[spawnable]
async fn descend(th: DeviceThread) {
    th.call(descend()).await;
}

#[test]
fn widths_and_scratch_past_their_limits_are_refused() {
    under_a_cap(|flow| {
        for widths in [[HUGE, 1], [1, HUGE], [usize::MAX; 2], [1 << 20, 1024]] {
            let refusal = flow.launch(meet_widely().widths(widths)).map(drop).unwrap_err();
            assert!(
                matches!(refusal.kind(), ErrorKind::Mapping | ErrorKind::Resources),
                "{refusal}"
            );
        }
        let outcome = flow.launch(hoard::<HUGE>()).and_then(|task| task.wait());
        expect_error(outcome, ErrorKind::Resources, &["`hoard`", "scratch"]);
        Ok(())
    });
}

#[test]
fn endless_spawning_and_nesting_are_refused() {
    under_a_cap(|flow| {
        let threads = flow.open(ThreadScope::new(()))?;
        expect_error(threads.spawn(descend())?.join(), ErrorKind::Resources, &["65536"]);
        expect_error(
            flow.open(ThreadScope::new(()).max_depth(HUGE)),
            ErrorKind::Config,
            &["`max_depth`"],
        );
        drop(threads);

        let count = flow.value(0);
        let plan = flow.record(|| flow.task(count.rw(), |count| *count += 1))?;
        expect_error(
            (0..HUGE).try_fold(plan, |plan, _| plan.repeat(2)),
            ErrorKind::Resources,
            &["at most 16 deep"],
        );
        Ok(())
    });
}

#[test]
fn sizes_and_counts_past_their_limits_are_refused() {
    under_a_cap(|flow| {
        for extents in [[HUGE, 1], [HUGE; 2]] {
            let outcome = flow.task(flow.unwritten::<f64, 2>(extents).write(), |_| ());
            expect_error(outcome.and_then(|task| task.wait()), ErrorKind::Resources, &["bytes"]);
        }
        expect_error(
            flow.unwritten::<u8, 1>([HUGE]).tiles([1]),
            ErrorKind::Resources,
            &["more than 4194304"],
        );
        expect_error(settings(1, HUGE).build(), ErrorKind::Config, &["1 to 1024"]);
        expect_error(
            Flow::builder().devices(format!("cpu:{HUGE}")).build(),
            ErrorKind::Config,
            &["1 to 64"],
        );
        expect_error(Cluster::threads(HUGE).run(|_| Ok(())), ErrorKind::Config, &["1 to 256"]);
        expect_error(Machine::h100s(HUGE).dry_run(|_| Ok(())), ErrorKind::Config, &["1 to 64"]);
        expect_error(
            Machine::cpu(1).dry_run_rank(0, HUGE, |_| Ok(())),
            ErrorKind::Config,
            &["1048576"],
        );
        Ok(())
    });
}
