//! Copies, fills, allocation and release in a queue's order.

use std::ops::Range;

use stf_core::prelude::*;
use stf_core::{ColumnMajor, ErrorKind, Machine, Result};

use crate::common::{eagerly, everywhere, expect_error, mixed_settings, on, settings};

/// The row-major positions of the elements of `part`.
fn positions<const N: usize>(extents: [usize; N], part: [Range<usize>; N]) -> Vec<usize> {
    extents.into_iter().zip(part).fold(vec![0], |outer, (extent, range)| {
        outer.into_iter().flat_map(|at| range.clone().map(move |i| at * extent + i)).collect()
    })
}

/// Through every device in turn, each time between arrays of different pitches.
fn copy_a_box_around(flow: &Flow) -> Result<()> {
    let (small, large) = ([3, 4, 3, 5], [4, 5, 4, 6]);
    let (from, to) = ([1..3, 0..3, 1..3, 2..5], [0..2, 2..5, 1..3, 1..4]);
    let source = flow.array(small, (0..180).collect())?;
    let (mut last, mut expected) = (source.slice(from.clone())?, vec![-1; 480]);
    for (from, to) in positions(small, from).into_iter().zip(positions(large, to.clone())) {
        expected[to] = from as i32;
    }
    for device in (0..flow.devices()).chain([0]) {
        let (queue, target) = (flow.queue(flow.device(device)?)?, flow.unwritten(large));
        let (part, back) = (target.slice(to.clone())?, flow.array(large, vec![-1; 480])?);
        queue.fill(&target, -1)?;
        queue.copy(&last, &part)?;
        queue.copy_to_host(&part, &back.slice(to.clone())?)?;
        assert_eq!((&flow.wait(&target)?, &flow.wait(&back)?), (&expected, &expected));
        last = part;
    }
    assert!(flow.wait(&source)?.into_iter().eq(0..180));
    Ok(())
}

#[test]
fn a_4d_copy_leaves_its_surroundings_alone() {
    everywhere(copy_a_box_around);
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_4d_copy_goes_between_the_cpu_and_gpus() {
    on(mixed_settings(2), copy_a_box_around);
}

#[test]
fn a_zero_extent_in_any_axis_does_nothing() {
    everywhere(|flow| {
        let queue = flow.queue(flow.device(0)?)?;
        let (x, y) = (flow.array([2; 4], vec![1; 16])?, flow.array([2; 4], vec![2; 16])?);
        for axis in 0..4 {
            let (mut part, mut extents) = ([0..2, 0..2, 0..2, 0..2], [2; 4]);
            (part[axis], extents[axis]) = (1..1, 0);
            let (from, to) = (x.slice(part.clone())?, y.slice(part)?);
            queue.copy(&from, &to)?;
            queue.fill(&to, 3)?;
            queue.set_bytes(&to, 4)?;
            let empty = queue.allocate(extents)?;
            queue.copy_to_host(&from, &empty)?;
            queue.release(empty)?;
        }
        queue.wait()?;
        assert_eq!(flow.wait(&y)?, [2; 16]);
        Ok(())
    });
}

#[test]
fn fills_and_byte_sets_change_only_their_region() {
    everywhere(|flow| {
        let (queue, extents) = (flow.queue(flow.device(flow.devices() - 1)?)?, [3, 4, 5]);
        let (filled, set) = ([0..2, 1..3, 1..4], [1..3, 2..4, 0..2]);
        let (x, mut expected) = (flow.array(extents, vec![1_u32; 60])?, [1; 60]);
        queue.fill(&x.slice(filled.clone())?, 0x0102_0304)?;
        queue.set_bytes(&x.slice(set.clone())?, 0xab)?;
        positions(extents, filled).into_iter().for_each(|at| expected[at] = 0x0102_0304);
        positions(extents, set).into_iter().for_each(|at| expected[at] = 0xabab_abab);
        assert_eq!(flow.wait(&x)?, expected);
        Ok(())
    });
}

#[test]
fn a_copy_converts_layouts_and_refuses_what_does_not_fit() {
    everywhere(|flow| {
        let queue = flow.queue(flow.device(0)?)?;
        let rows = flow.array([2, 3], vec![1, 2, 3, 4, 5, 6])?.named("rows");
        let columns = flow.unwritten(ColumnMajor([2, 3]));
        queue.copy(&rows, &columns)?;
        assert_eq!(flow.wait(&columns)?, [1, 4, 2, 5, 3, 6]);
        queue.copy(&rows.slice([0..2, 0..1])?, &rows.slice([0..2, 2..3])?)?;
        let (left, right) = (rows.slice([0..2, 0..2])?, rows.slice([0..2, 1..3])?);
        expect_error(queue.copy(&left, &right), ErrorKind::Overlap, &["rows"]);
        expect_error(queue.copy(&rows, &left), ErrorKind::Shape, &["[2, 3]", "[2, 2]"]);
        assert_eq!(flow.wait(&rows)?, [1, 2, 1, 4, 5, 4]);
        Ok(())
    });
}

#[test]
fn an_array_lives_from_its_allocation_to_its_release() {
    everywhere(|flow| {
        let (queue, gate) = (flow.queue(flow.device(0)?)?, flow.gate()?);
        queue.wait_for(&gate)?;
        let x = queue.allocate([4])?.named("x");
        let (clone, half) = (x.clone(), x.slice(0..2)?);
        queue.fill(&x, 5)?;
        queue.fill(&half, 1)?;
        let sum = flow.task(&x, |x| x.iter().sum::<i32>())?;
        expect_error(queue.release(half.clone()), ErrorKind::Usage, &["region"]);
        let released = queue.release(x)?;
        for stale in [&clone, &half] {
            expect_error(queue.fill(stale, 0), ErrorKind::Unavailable, &["was released"]);
        }
        expect_error(queue.release(clone), ErrorKind::Unavailable, &["`x` was released"]);
        assert!(!released.is_finished());
        gate.open();
        assert_eq!(sum.wait()?, 12);
        released.wait()
    });
}

#[test]
fn a_release_neither_merges_nor_allocates() {
    everywhere(|flow| {
        let (queue, huge) = (flow.queue(flow.device(0)?)?, flow.unwritten([1 << 46]));
        queue.fill(&huge.slice(0..4)?, 1_u8)?;
        queue.release(huge)?;
        queue.wait()
    });
    let schedule = Machine::h100s(2).dry_run(|flow| {
        let (one, other) = (flow.queue(flow.device(0)?)?, flow.queue(flow.device(1)?)?);
        let x = other.allocate::<u8, 1>([1 << 30])?;
        one.release(x).map(drop)
    });
    let schedule = schedule.unwrap();
    assert!(
        schedule.peak_memory().all(|(memory, bytes)| (memory == "cuda1") == (bytes >= 1 << 30))
    );
}

#[test]
fn a_refused_release_loses_nothing() {
    eagerly(settings(1, 2), |flow| {
        let (queue, x) = (flow.queue(flow.device(0)?)?, flow.data(vec![1; 4]));
        queue.fill(&x.slice(0..2)?, 2)?;
        let frozen = flow.freeze(&x.slice(2..4)?)?;
        expect_error(queue.release(x.clone()), ErrorKind::Unavailable, &["frozen"]);
        drop(frozen);
        assert_eq!(flow.wait(&x)?, [2, 2, 1, 1]);
        Ok(())
    });
}

#[test]
fn a_rebound_copy_takes_the_new_source_for_a_target_of_either_layout() {
    everywhere(|flow| {
        let queue = flow.queue(flow.device(0)?)?;
        let (old, new) = (flow.array([2, 2], vec![0; 4])?, flow.array([2, 2], vec![1, 2, 3, 4])?);
        let (rows, columns) = (flow.unwritten([2, 2]), flow.unwritten(ColumnMajor([2, 2])));
        let plan = flow.record(|| queue.copy(&old, &rows).and(queue.copy(&old, &columns)))?;
        flow.run(&plan.with(&old, &new)?)?;
        assert_eq!([flow.wait(&rows)?, flow.wait(&columns)?], [[1, 2, 3, 4], [1, 3, 2, 4]]);
        Ok(())
    });
}
