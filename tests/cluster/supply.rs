//! Data whose values one rank supplies.

use std::{fs, io};

use stf_core::prelude::*;
use stf_core::{ColumnMajor, ErrorKind, Machine, Owners};

use crate::common::expect_error;
use crate::disagreement::add;
use crate::{alone_and_on_clusters, cluster, on_clusters, run};

#[test]
fn one_rank_supplies_values_whose_length_the_others_do_not_know() {
    for len in [0, 4, 50_000] {
        alone_and_on_clusters(move |flow| {
            for supplier in [0, flow.ranks() - 1] {
                let mut calls = 0;
                let x = flow.data_from(supplier, || {
                    calls += 1;
                    Ok(vec![5; len])
                })?;
                assert_eq!(calls, usize::from(flow.rank() == supplier));
                flow.spread(&x)?;
                flow.parallel_for(x.shape(), add(1, x.rw()))?;
                assert_eq!(flow.take(x)?, vec![6; len]);
            }
            Ok(())
        });
    }
}

#[test]
fn supplied_arrays_keep_their_extents_and_layout() {
    alone_and_on_clusters(|flow| {
        let last = flow.ranks() - 1;
        let a = flow.array_from(last, || Ok((ColumnMajor([2, 3]), vec![1, 2, 3, 4, 5, 6])))?;
        assert_eq!(flow.wait(&a.slice([1..2, 0..3])?)?, [2, 4, 6]);
        assert_eq!(flow.take(a)?, [1, 2, 3, 4, 5, 6]);
        assert_eq!(flow.wait(&flow.array_from(last, || Ok(([], vec![1.5])))?)?, 1.5);

        let x = flow.data_from(last, || Ok(Vec::from_iter(0..8)))?;
        let tiles = x.tiles([2])?;
        flow.distribute(&tiles, Owners::cyclic())?;
        for (_, tile) in tiles.iter() {
            flow.parallel_for(2, add(1, tile.rw()))?;
        }
        assert_eq!(flow.wait(&x)?, Vec::from_iter(1..9));
        Ok(())
    });
}

#[test]
fn a_supplier_s_failure_is_returned_on_all_ranks_which_can_go_on() {
    alone_and_on_clusters(|flow| {
        let last = flow.ranks() - 1;
        let absent = flow.data_from(last, || Ok(fs::read("no such file")?));
        let error =
            expect_error(absent, ErrorKind::Task, &["`data_from`", "supply.rs", "os error"]);
        assert_eq!(error.rank(), (flow.rank() != last).then_some(last));
        assert_eq!(error.downcast_ref::<io::Error>().is_some(), flow.rank() == last);

        let short = flow.array_from(last, || Ok(([2, 2], vec![1; 3])));
        expect_error(short, ErrorKind::Shape, &["3 values do not make"]);
        expect_error(flow.data_from(last + 1, || Ok(vec![1])), ErrorKind::Mapping, &["no rank"]);
        let recorded = flow.record(|| flow.data_from(0, || Ok(vec![1])));
        expect_error(recorded, ErrorKind::Usage, &["while recording"]);
        assert_eq!(flow.wait(&flow.data_from(0, || Ok(vec![1]))?)?, [1]);
        Ok(())
    });
}

#[test]
fn ranks_that_name_different_suppliers_are_told() {
    let program = |flow: &Flow| flow.data_from(flow.rank().min(1), || Ok(vec![1])).map(drop);
    let phrases = ["calls `data_from`", "for rank 0", "for rank 1"];
    expect_error(run(cluster(2), program), ErrorKind::Cluster, &phrases);
}

#[test]
fn supplied_values_go_only_where_they_are_used() {
    on_clusters(|flow| {
        let x = flow.data_from(0, || Ok(vec![5; 1000]))?;
        let before = flow.traffic().bytes_received();
        flow.parallel_for(1000, add(1, x.rw()).on_rank(1))?;
        let received = flow.traffic().bytes_received() - before;
        assert_eq!(received, if flow.rank() == 1 { 8000 } else { 0 });
        Ok(())
    });
    let program = |flow: &Flow| {
        let x = flow.data_from(0, || Ok(vec![5; 1000]))?;
        flow.parallel_for(1000, add(1, x.rw()).on_rank(1))
    };
    let peak = |rank| Machine::cpu(1).dry_run_rank(rank, 3, program).unwrap().peak_memory();
    assert_eq!([0, 1, 2].map(peak), [8000, 8000, 0]);
}

#[test]
fn a_supplier_that_waits_for_the_flow_is_refused() {
    alone_and_on_clusters(|flow| {
        let x = flow.data(vec![1, 2]);
        let copy = flow.data_from(0, || Ok(flow.wait(&x)?));
        expect_error(copy, ErrorKind::Task, &["`data_from`", "cannot submit or wait"]);
        Ok(())
    });
}
