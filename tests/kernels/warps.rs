//! Shuffles, votes and barriers of warps.

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::common::{everywhere, expect_error, on, settings};
use crate::output;

#[test]
fn lanes_exchange_values_in_blocks_of_any_size() {
    #[kernel]
    async fn exchange(th: thread_hierarchy![par(2), con(_)], out: Shared<[i64; 10]>) {
        let (warp, me) = (th.inner().warp(), th.inner().rank() as i64);
        warp.sync().await;
        out[th.rank()] = [
            warp.rank() as i64,
            warp.size() as i64,
            warp.shuffle(-me as f32, 3).await as i64,
            warp.shuffle_up(-me as i8, 2).await as i64,
            warp.shuffle_down(me, 5).await,
            warp.shuffle_xor(me % 2 == 0, 1).await as i64,
            warp.ballot(me % 3 == 0).await as i64,
            warp.any(me == 40).await as i64,
            warp.all(me != 40).await as i64,
            warp.shuffle(me, usize::MAX).await,
        ];
    }
    everywhere(|flow| {
        for threads in [1, 32, 33, 64, 256] {
            let found = output(flow, 2 * threads as usize, |out| {
                flow.launch(exchange(out.write()).widths([threads as usize]))
            })?;
            for (me, found) in (0..threads).cycle().zip(found) {
                let (lane, first) = (me % 32, me / 32 * 32);
                let warp = first..threads.min(first + 32);
                let from = |thread: i64| if warp.contains(&thread) { thread } else { me };
                let expected = [
                    lane,
                    warp.end - first,
                    -from(first + 3),
                    i64::from(-from(me - 2) as i8),
                    from(me + 5),
                    i64::from(from(me ^ 1) % 2 == 0),
                    warp.clone().filter(|n| n % 3 == 0).map(|n| 1 << (n - first)).sum(),
                    i64::from(warp.contains(&40)),
                    i64::from(!warp.contains(&40)),
                    me,
                ];
                assert_eq!(found, expected, "thread {me} of {threads}");
            }
        }
        Ok(())
    });
}

struct Lanes;

#[device]
impl Lanes {
    async fn partner(block: thread_hierarchy![.., con], value: usize, mask: usize) -> usize {
        block.warp().shuffle_xor(value, mask).await
    }
}

#[device]
async fn warp_sum(block: thread_hierarchy![.., con], mut value: usize) -> usize {
    for step in 0..5 {
        value += Lanes::partner(block, value, 1 << step).await;
    }
    value
}

#[test]
fn a_warp_has_32_lanes_at_any_depth_and_with_automatic_widths() {
    #[kernel]
    async fn one(th: thread_hierarchy![con], least: Reduce<op::Min, usize>) {
        least.combine(warp_sum(th.group(), 1).await);
    }
    #[kernel]
    async fn wide(th: thread_hierarchy![con(160)], least: Reduce<op::Min, usize>) {
        least.combine(warp_sum(th.group(), 1).await);
    }
    #[kernel]
    async fn three(th: thread_hierarchy![par, par, con], least: Reduce<op::Min, usize>) {
        least.combine(warp_sum(th.inner().inner(), 1).await);
    }
    everywhere(|flow| {
        let results = [(); 3].map(|()| flow.scalar());
        flow.launch(one(results[0].write()).on(flow.all_devices()))?;
        flow.launch(wide(results[1].write()).on(flow.all_devices()))?;
        flow.launch(three(results[2].write()).on(flow.all_devices()))?;
        assert_eq!(results.map(|least| flow.wait(&least).unwrap()), [32; 3]);
        Ok(())
    });
}

#[test]
fn warps_go_their_own_ways_but_lanes_do_not() {
    #[kernel]
    async fn some_lanes(th: thread_hierarchy![con(96)], from: usize, to: usize) {
        if (from..to).contains(&th.rank()) {
            assert_eq!(warp_sum(th.group(), 2).await, 64);
        }
        th.sync().await;
    }
    everywhere(|flow| {
        flow.launch(some_lanes(32, 64))?.wait()?;
        for (from, to) in [(32, 63), (33, 64)] {
            let failed = flow.launch(some_lanes(from, to))?.wait();
            expect_error(failed, ErrorKind::Divergence, &["waits for its warp", "warps.rs"]);
        }
        Ok(())
    });
}

#[test]
fn a_level_of_whole_blocks_has_no_warps() {
    #[kernel]
    fn lanes(th: thread_hierarchy![con(64) in block]) {
        th.warp().size();
    }
    everywhere(|flow| {
        expect_error(flow.launch(lanes()), ErrorKind::Mapping, &["warps", "`con(64) in block`"]);
        Ok(())
    });
}

#[test]
fn each_lane_can_shuffle_by_a_distance_of_its_own() {
    #[kernel]
    async fn reach(th: thread_hierarchy![par(1), con(64)], seen: Shared<[usize; 2]>) {
        let warp = th.inner().warp();
        let below = warp.shuffle_up(warp.rank(), warp.rank() % 2 * 40 + 1).await;
        seen[th.rank()] = [below, warp.shuffle_down(warp.rank(), 2 * warp.rank()).await];
    }
    on(settings(1, 2), |flow| {
        let seen = output(flow, 64, |seen| flow.launch(reach(seen.write())))?;
        let expected = |lane: usize| {
            let below = lane.checked_sub(lane % 2 * 40 + 1).unwrap_or(lane);
            [below, if 3 * lane < 32 { 3 * lane } else { lane }]
        };
        assert!(seen.into_iter().eq((0..64).map(|at| expected(at % 32))));
        Ok(())
    });
}
