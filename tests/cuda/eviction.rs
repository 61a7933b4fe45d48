//! More data than a GPU may hold.

use stf_core::ErrorKind;
use stf_kernels::{axpy, dot, fill};

use crate::common::{expect_error, on, settings};

const CAP: usize = 256 << 10;

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn three_times_the_cap_is_worked_through_in_tiles() {
    on(settings(1, 2).memory_cap([CAP]), |flow| {
        let len = 3 * CAP / 16;
        let (x, y, sum) =
            (flow.data(vec![1_u64; len]), flow.data(Vec::from_iter(0..len as u64)), flow.value(0));
        let (xs, ys) = (x.tiles([len / 12])?, y.tiles([len / 12])?);
        let sweep = flow.record(|| {
            for ((_, x), (_, y)) in xs.iter().zip(ys.iter()) {
                flow.parallel_for(x.shape(), axpy(2, x, y.rw()))?;
                flow.parallel_for(x.shape(), dot(x, y, sum.rw()))?;
            }
            Ok(())
        })?;
        flow.run(&sweep.repeat(2)?)?;
        assert_eq!(flow.wait(&sum)?, (len * (len - 1) + 6 * len) as u64);
        assert!(flow.take(y)?.into_iter().eq(4..len as u64 + 4));
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_task_that_cannot_fit_fails_and_loses_nothing_else() {
    on(settings(3, 2).memory_cap([CAP]), |flow| {
        let (len, earlier) = (CAP / 8 * 3 / 4, flow.unwritten([1000]));
        let (x, y) = (flow.data(vec![1_u64; len]).named("x"), flow.data(vec![2; len]).named("y"));
        flow.parallel_for(1000, fill(7, earlier.write()))?;
        let refused = flow.parallel_for(len, axpy(1, &x, y.rw()))?.wait();
        expect_error(
            refused,
            ErrorKind::Resources,
            &["task `axpy`", "for `y` on cuda0", "of 262144", "tiles"],
        );
        assert_eq!(flow.wait(&earlier)?, [7; 1000]);

        // A third of each fits.
        flow.parallel_for(len, fill(2, y.write()).on(flow.all_devices()))?;
        flow.parallel_for(len, axpy(1, x.halo(0), y.rw()).on(flow.all_devices()))?;
        assert!(flow.take(y)? == vec![3; len]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn there_is_one_cap_or_one_for_each_gpu() {
    expect_error(
        settings(3, 1).memory_cap([CAP; 2]).build(),
        ErrorKind::Config,
        &["2 memory caps for 3 GPUs"],
    );
    on(settings(2, 2).memory_cap([CAP, 2 * CAP]), |flow| {
        let x = flow.unwritten([CAP]);
        let fill_on =
            |gpu| flow.parallel_for(1, fill(0_u8, x.write()).on(flow.device(gpu)?))?.wait();
        expect_error(fill_on(0), ErrorKind::Resources, &["cuda0"]);
        fill_on(1)
    });
}
