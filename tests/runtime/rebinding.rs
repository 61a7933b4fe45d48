//! The regions of a plan's data follow it when it is rebound.

use stf_core::ErrorKind;
use stf_core::prelude::*;
use stf_kernels::{axpy, reduce};

use crate::common::{eagerly, everywhere_and_on_ranks, expect_error, settings};
use crate::partial_writes::increment;

#[test]
fn a_slice_follows_its_whole_unless_it_has_been_rebound_itself() {
    everywhere_and_on_ranks(|flow| {
        let (whole, other) = (flow.data(vec![1, 2, 3, 4]), flow.data(vec![10, 20, 30, 40]));
        let (slice, sums) = (whole.slice(2..4)?, [flow.scalar(), flow.scalar()]);
        let plan = flow.record(|| {
            flow.parallel_for(4, reduce::<op::Add, _, _>(&whole, sums[0].write()))?;
            flow.parallel_for(2, reduce::<op::Add, _, _>(&slice, sums[1].write()))
        })?;
        for (plan, expected) in [
            (plan.with(&whole, &other)?, [100, 70]),
            (plan.with(&slice, &slice)?.with(&whole, &other)?, [100, 7]),
            (plan.with(&whole, &other)?.with(&slice, &whole.slice(0..2)?)?, [100, 3]),
            (plan.with(&whole, &other)?.with(&whole, &whole)?, [10, 7]),
        ] {
            flow.run(&plan)?;
            assert_eq!([flow.wait(&sums[0])?, flow.wait(&sums[1])?], expected);
        }
        Ok(())
    });
}

#[test]
fn a_plan_that_copies_between_an_array_and_its_regions_moves_to_another_array() {
    everywhere_and_on_ranks(|flow| {
        let (whole, other) = (flow.data(vec![0; 4]), flow.data(vec![10, 20, 30, 40, 50]));
        let plan = flow.record(|| {
            flow.parallel_for(2, increment(whole.step_by([2])?.rw()))?;
            flow.parallel_for(4, increment(whole.rw()))
        })?;
        let fresh = flow.data(vec![10, 20, 30, 40]);
        flow.run(&plan.with(&whole, &fresh)?)?;
        assert_eq!((flow.wait(&whole)?, flow.wait(&fresh)?), (vec![0; 4], vec![12, 21, 32, 41]));

        // Regions are kept in step through their whole, which this plan would not have.
        let on_a_slice = plan.with(&whole, &other.slice(1..5)?)?;
        expect_error(flow.run(&on_a_slice), ErrorKind::Overlap, &["share elements"]);
        expect_error(on_a_slice.repeat(2), ErrorKind::Overlap, &["share elements"]);
        Ok(())
    });
}

#[test]
fn the_regions_of_a_region_follow_it_through_steps_and_transposition() {
    everywhere_and_on_ranks(|flow| {
        let (a, sum) = (flow.array([4, 6], (0..24).collect())?, flow.array([2, 1], vec![0; 2])?);
        let (old, new) = (a.step_by([2, 2])?, a.slice([1..4, 4..6])?.transposed()?);
        let column = old.slice([0..2, 2..3])?;
        let plan = flow.record(|| flow.parallel_for([2, 1], axpy(1, &column, sum.rw())))?;
        flow.run(&plan.with(&old, &new)?)?;
        assert_eq!(flow.wait(&sum)?, [22, 23]);
        Ok(())
    });
}

#[test]
fn each_datum_of_a_large_plan_can_be_rebound_in_turn() {
    eagerly(settings(1, 2), |flow| {
        let [old, new] = [0, 100].map(|value| flow.data(vec![value; 200]));
        let (old_tiles, new_tiles) = (old.tiles([1])?, new.tiles([1])?);
        let first = flow.record(|| {
            (0..200).try_for_each(|at| flow.task(old_tiles[at].rw(), |x| x[0] += 1).map(drop))
        })?;
        let mut plans = vec![first];
        for at in 0..200 {
            plans.push(plans[at].with(&old_tiles[at], &new_tiles[at])?);
        }
        // Rebinding has left the earlier plans as they were.
        for count in [200, 5, 0, 150] {
            flow.run(&plans[count])?;
        }
        let runs_on_new = |at: u32| 1 + u32::from(at < 5) + u32::from(at < 150);
        assert_eq!(flow.wait(&new)?, Vec::from_iter((0..200).map(|at| 100 + runs_on_new(at))));
        assert_eq!(flow.wait(&old)?, Vec::from_iter((0..200).map(|at| 4 - runs_on_new(at))));
        Ok(())
    });
}

#[test]
fn plans_nest_deeper_than_a_stack_could_recurse() {
    eagerly(settings(1, 2), |flow| {
        let (x, other) = (flow.value(0), flow.value(1));
        let add = || flow.task(x.rw(), |x| *x += 1);
        let mut plan = flow.record(add)?;
        for _ in 1..20_000 {
            plan = flow.record(|| flow.run(&plan).and(add()))?;
        }
        flow.run(&plan.with(&x, &other)?)?;
        assert_eq!((flow.wait(&x)?, flow.wait(&other)?), (0, 20_001));
        Ok(())
    });
}
