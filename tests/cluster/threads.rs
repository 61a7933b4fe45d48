//! What needs a certain number of ranks, or ranks that share a process.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};

use stf_core::prelude::*;
use stf_core::{Cluster, ErrorKind, Machine, Owners, Result};

use crate::common::{TIMEOUT, expect_error, settings};
use crate::run;
use crate::task_flow::{add_scaled, writer_of};

#[test]
fn each_rule_deals_the_tiles_out() {
    let owners_of = |rule: Owners| {
        let program = move |flow: &Flow| {
            let tiles = flow.unwritten([3, 4]).tiles([1, 1])?;
            flow.distribute(&tiles, rule)?;
            tiles.iter().map(|(_, tile)| writer_of(flow, tile)).collect::<Result<Vec<_>>>()
        };
        run(Cluster::threads(4).settings(|_| settings(1, 1)), program)
    };
    assert_eq!(owners_of(Owners::blocked()).unwrap(), [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]);
    assert_eq!(owners_of(Owners::cyclic()).unwrap(), [0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3]);
    assert_eq!(owners_of(Owners::block_cyclic()).unwrap(), [0, 1, 0, 1, 2, 3, 2, 3, 0, 1, 0, 1]);
    let by_rows = owners_of(Owners::block_cyclic_with_rows(4));
    assert_eq!(by_rows.unwrap(), [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2]);
    for rows in [0, 3] {
        expect_error(
            owners_of(Owners::block_cyclic_with_rows(rows)),
            ErrorKind::Mapping,
            &["4 ranks do not make a grid"],
        );
    }
}

#[test]
fn a_rank_computes_while_it_waits_for_a_message() {
    let (go, gone) = mpsc::channel();
    let gone = Arc::new(std::sync::Mutex::new(gone));
    let program = move |flow: &Flow| {
        let (late, sum, other) =
            (flow.unwritten([50_000]), flow.scalar::<u64>(), flow.scalar::<u64>());
        let (go, gone) = (go.clone(), Arc::clone(&gone));
        let produce = Task::new(late.write(), move |late| {
            gone.lock().unwrap().recv_timeout(TIMEOUT).map(|()| late.fill(1))
        });
        flow.submit(produce.fallible().blocking().on_rank(1))?;
        flow.submit(
            Task::new((&late, sum.write()), |(late, sum)| *sum = late.iter().sum()).on_rank(0),
        )?;
        flow.submit(Task::new(other.write(), move |_| go.send(())).fallible().on_rank(0))?;
        flow.wait(&sum)
    };
    assert_eq!(run(Cluster::threads(2).settings(|_| settings(1, 1)), program).unwrap(), 50_000);
}

#[test]
fn a_rank_stores_only_what_it_owns_or_uses() {
    let program = |flow: &Flow| {
        let tiles = flow.unwritten::<u64, 1>([8 << 20]).tiles([1 << 20])?;
        flow.distribute(&tiles, Owners::cyclic())?;
        for (_, tile) in tiles.iter() {
            flow.task(tile.write(), |tile| tile.fill(1))?;
        }
        for at in [1, 2] {
            flow.parallel_for([1 << 20], add_scaled(1, &tiles[at], tiles[0].rw()))?;
            flow.drop_copies(&tiles[at])?;
        }
        Ok(())
    };
    let share = |rank| Machine::cpu(1).dry_run_rank(rank, 4, program).unwrap();
    assert_eq!([0, 1, 2, 3].map(|rank| share(rank).peak_memory() >> 23), [3, 2, 2, 2]);
    let predicted = [0, 1, 2, 3].map(|rank| share(rank).traffic());
    let check = move |flow: &Flow| {
        program(flow).map(|()| assert_eq!(flow.traffic(), predicted[flow.rank()]))
    };
    run(Cluster::threads(4).settings(|_| settings(1, 1)), check).unwrap();
    expect_error(
        Machine::cpu(1).dry_run_rank(4, 4, program),
        ErrorKind::Config,
        &["no rank 4 of 4"],
    );
}

#[test]
fn tokens_and_queues_order_tasks_across_ranks() {
    let clock = Arc::new(AtomicUsize::new(0));
    let program = move |flow: &Flow| {
        let (token, queue) = (flow.token(), flow.queue(flow.device(0)?)?);
        for turn in 0..40 {
            let clock = Arc::clone(&clock);
            let tick = move |()| assert_eq!(clock.fetch_add(1, SeqCst), turn);
            match turn {
                ..20 => flow.submit(Task::new(token.rw(), tick).on_rank(turn * turn % 3))?,
                20 => queue.submit(Task::new(&token, tick).on_rank(2))?,
                _ => queue.submit(Task::new((), tick).on_rank(turn % 3))?,
            };
        }
        queue.wait().map(|()| assert_eq!(clock.load(SeqCst), 40))
    };
    run(Cluster::threads(3).shuffled(1).settings(|_| settings(1, 2)), program).unwrap();
}

#[test]
fn the_graph_of_a_rank_shows_its_messages() {
    let program = |flow: &Flow| {
        let (x, y) = (flow.data(vec![1]).named("x"), flow.data(vec![2]).named("y"));
        flow.set_owner(&x, 1)?;
        flow.parallel_for([1], add_scaled(1, &x, y.rw()).on_rank(0))?;
        flow.parallel_for([1], add_scaled(1, &y, x.rw()))?;
        flow.graph()
    };
    let recorded = |_| Flow::builder().devices("cpu").record_graph(true);
    insta::assert_snapshot!(run(Cluster::threads(2).settings(recorded), program).unwrap(), @r"
    stf snapshot 1
    receive: message from rank 1
        write x
    add_scaled: parallel_for 0..1 on cpu0
        read x, rw y
        after receive
    send: message to rank 1
        read y
        after add_scaled
    ");
}

#[test]
fn a_peer_is_addressable_only_where_memory_is_shared() {
    #[kernel]
    fn look_around(i: Point, data: Remote<u8>, reached: ViewMut<u8>) {
        reached[i] = data.on(i.index()).is_addressable() as u8;
    }

    let program = |flow: &Flow| {
        let (data, reached) = (flow.symmetric(vec![0]), flow.symmetric(vec![9; 2]));
        flow.parallel_for([2], look_around(data.remote(), reached.write()))?;
        flow.wait(&reached)
    };
    let two = || Cluster::threads(2).settings(|_| settings(1, 1));
    assert_eq!(run(two(), program).unwrap(), [1, 1]);
    assert_eq!(run(two().without_shared_memory(), program).unwrap(), [1, 0]);
}

#[test]
fn a_dry_run_reports_a_task_that_is_refused_in_the_middle_of_a_plan() {
    let outcome = Machine::cpu(1).dry_run_rank(0, 2, |flow| {
        let log = flow.object(String::new());
        let plan = flow.record(|| {
            flow.submit(Task::new(log.rw(), |_| ()).on_rank(1))?;
            flow.submit(Task::new(&log, |_| ()).on_rank(0))
        })?;
        flow.run(&plan)
    });
    expect_error(outcome, ErrorKind::Usage, &["`object1`", "cannot move"]);
}
