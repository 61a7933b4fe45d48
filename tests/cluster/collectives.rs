//! Teams.

use stf_core::prelude::*;
use stf_core::{ErrorKind, Is};

use crate::common::expect_error;
use crate::{alone_and_on_clusters, on_clusters};

#[kernel]
async fn share_out(
    th: thread_hierarchy![con(32)],
    own: Remote<u32>,
    gathered: Remote<u32>,
    dealt: Remote<u32>,
    sums: Remote<f64>,
) {
    if th.rank() == 0 {
        let team = own.team();
        team.gather_to_all(own, gathered).await;
        team.all_to_all(own, dealt).await;
        team.reduce::<op::Add, f64>(sums).await;
        team.broadcast(own, team.size() - 1).await;
    }
    th.sync().await;
}

#[test]
fn collectives_move_and_combine_data() {
    alone_and_on_clusters(|flow| {
        let (ranks, len) = (flow.ranks() as u32, 2 * flow.ranks());
        let own_of = |rank: u32| (0..2 * ranks).map(move |at| 100 * rank + at);
        // More than the workspace holds at once.
        let terms = |rank: u32| (0..5000).map(move |at| 0.1 * f64::from(at) / f64::from(rank + 1));
        let rank = flow.rank() as u32;
        let (own, sums) =
            (flow.symmetric(own_of(rank).collect()), flow.symmetric(terms(rank).collect()));
        let (gathered, dealt) =
            (flow.symmetric(vec![0; len * flow.ranks()]), flow.symmetric(vec![0; len]));
        flow.launch(share_out(own.remote(), gathered.remote(), dealt.remote(), sums.remote()))?;

        assert_eq!(flow.wait(&gathered)?, Vec::from_iter((0..ranks).flat_map(own_of)));
        assert_eq!(
            flow.wait(&dealt)?,
            Vec::from_iter((0..ranks).flat_map(|it| own_of(it).skip(2 * flow.rank()).take(2)))
        );
        assert_eq!(flow.wait(&own)?, Vec::from_iter(own_of(ranks - 1)));
        let add =
            |sums: Vec<f64>, rank| sums.into_iter().zip(terms(rank)).map(|(a, b)| a + b).collect();
        assert!(flow.wait(&sums)? == (1..ranks).fold(terms(0).collect(), add));
        Ok(())
    });
}

/// A barrier completes the puts before it, and a sync only says that all have come.
#[kernel]
async fn take_rounds(_th: thread_hierarchy![con(1)], inbox: Remote<u64>, arrived: Remote<u64>) {
    let (team, next) = (inbox.team(), (inbox.rank() + 1) % inbox.ranks());
    for round in 1..20 {
        inbox.on(next).put(0, round);
        team.barrier().await;
        assert!(inbox.get(0) == round, "a put has not arrived by the barrier");
        arrived.put(0, round);
        team.sync().await;
        for rank in 0..inbox.ranks() {
            assert!(arrived.on(rank).get(0) >= round, "a member had not come to the sync");
        }
    }
}

#[test]
fn barriers_and_syncs_order_the_members() {
    alone_and_on_clusters(|flow| {
        let (inbox, arrived) = (flow.symmetric(vec![0]), flow.symmetric(vec![0]));
        flow.launch(take_rounds(inbox.remote(), arrived.remote()))?.wait()
    });
}

/// Rank 0 waits in the barrier, and says so first, while the others still get from it.
#[kernel]
async fn get_from_a_waiter(_th: thread_hierarchy![con(1)], data: Remote<u64>, flags: Remote<u64>) {
    if data.rank() == 0 {
        for rank in 1..data.ranks() {
            flags.on(rank).put(0, 1);
        }
    } else {
        flags.wait_until(0, Is::EQUAL, 1).await;
        for at in 0..data.len() {
            data.put(at, data.on(0).get(at) + 1);
        }
    }
    data.team().barrier().await;
}

#[test]
fn a_rank_that_waits_in_a_collective_still_serves_gets() {
    on_clusters(|flow| {
        let (data, flags) =
            (flow.symmetric(vec![flow.rank() as u64 * 50 + 7; 50]), flow.symmetric(vec![0]));
        flow.launch(get_from_a_waiter(data.remote(), flags.remote()))?;
        assert_eq!(flow.wait(&data)?, [7 + flow.rank().min(1) as u64; 50]);
        Ok(())
    });
}

#[kernel]
async fn sum_by_parity(_th: thread_hierarchy![con(1)], data: Remote<u64>) {
    let (all, parity) = (data.team(), data.rank() % 2);
    let own = all.split(parity, 2, (all.size() + 1 - parity) / 2);
    assert!(own.rank_of(own.member()) == data.rank(), "a member is not its rank");
    own.reduce::<op::Add, u64>(data.slice(0, 1)).await;
    all.reduce::<op::Max, u64>(data.slice(1, 1)).await;
}

#[test]
fn teams_are_split_in_kernels_and_on_the_host() {
    alone_and_on_clusters(|flow| {
        let expected = [
            (flow.rank() % 2..flow.ranks()).step_by(2).map(|it| 1 << it).sum(),
            1 << (flow.ranks() - 1),
        ];
        let [in_kernel, on_host] = [(); 2].map(|()| flow.symmetric(vec![1_u64 << flow.rank(); 2]));
        flow.launch(sum_by_parity(in_kernel.remote()))?;
        flow.task(on_host.remote(), |data| {
            let (all, parity) = (data.team(), data.rank() % 2);
            all.split(parity, 2, (all.size() + 1 - parity) / 2)
                .reduce::<op::Add, _>(data.slice(0, 1));
            all.broadcast(data.slice(1, 1), all.size() - 1);
            assert_eq!(all.split(0, 1, 1).is_member(), data.rank() == 0);
        })?;
        assert_eq!([flow.wait(&in_kernel)?, flow.wait(&on_host)?], [expected; 2]);
        Ok(())
    });
}

#[test]
fn a_team_is_misused_with_an_error() {
    on_clusters(|flow| {
        let fails = |misuse: fn(stf_core::HostRemote<'_, u8>), text| {
            let outcome = flow.task(flow.symmetric(vec![0; 13]).remote(), misuse).unwrap().wait();
            expect_error(outcome, ErrorKind::Assertion, &[text]);
        };
        fails(|data| data.team().split(0, 1, 1).sync(), "no member of the team");
        fails(|data| _ = data.team().split(1, usize::MAX, 2), "lies inside");
        fails(|data| data.team().broadcast(data, 99), "no such member");
        fails(|data| data.team().gather_to_all(data, data), "not as long");
        fails(|data| data.team().all_to_all(data, data), "an equal part");
        fails(|data| data.team().all_to_all(data.slice(0, 12), data.slice(1, 12)), "overlap");
        fails(
            |data| data.team().gather_to_all(data.slice(0, 1), data.slice(0, data.ranks())),
            "overlap",
        );
        Ok(())
    });
}

#[test]
fn a_kernel_gathers_beside_its_source_but_not_over_it() {
    #[kernel]
    async fn gather_first(_th: thread_hierarchy![con(1)], start: usize, data: Remote<u64>) {
        data.team().gather_to_all(data.slice(0, 1), data.slice(start, data.ranks())).await;
    }
    on_clusters(|flow| {
        let data = flow.symmetric(vec![flow.rank() as u64; 1 + flow.ranks()]);
        flow.launch(gather_first(1, data.remote()))?;
        assert_eq!(flow.wait(&data)?[1..], Vec::from_iter(0..flow.ranks() as u64));
        let outcome = flow.launch(gather_first(0, data.remote()))?.wait();
        expect_error(outcome, ErrorKind::Assertion, &["overlap"]);
        Ok(())
    });
}
