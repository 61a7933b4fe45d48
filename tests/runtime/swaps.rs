//! Swapping two arrays as a task.

use stf_core::prelude::*;
use stf_core::{ColumnMajor, ErrorKind, Machine};

use crate::common::{cpu_settings, eagerly, everywhere, everywhere_and_on_ranks, expect_error};

#[kernel]
fn successor(i: Point, old: View<u32>, new: ViewMut<u32>) {
    assert!(old[i] != 13);
    new[i] = old[i] + 1;
}

#[kernel]
fn widen(i: Point, old: View<u32>, new: ViewMut<u32>) {
    new[i] = old[i.offset(-2)] + old[i.offset(2)];
}

#[test]
fn a_swap_happens_on_each_turn_of_a_plan() {
    everywhere_and_on_ranks(|flow| {
        let (old, new) = (flow.data(vec![0, 100]), flow.unwritten([2]));
        let step = flow.record(|| {
            flow.parallel_for(2, successor(&old, new.write()))?;
            flow.swap(&old, &new)
        })?;
        flow.run(&step.repeat(4)?)?;
        flow.run(&step.repeat(5)?)?;
        assert_eq!((flow.wait(&old)?, flow.wait(&new)?), (vec![9, 109], vec![8, 108]));
        Ok(())
    });
}

#[test]
fn spread_arrays_swap_their_bands_whatever_their_halos() {
    everywhere_and_on_ranks(|flow| {
        let mut expected = [Vec::from_iter(0..24), vec![0; 24]];
        let [old, new] = expected.clone().map(|values| flow.data(values));
        flow.spread(&old)?;
        flow.spread(&new)?;
        let step = flow.record(|| {
            flow.parallel_for(2..22, widen(old.halo(2), new.rw()).on(flow.all_devices()))?;
            flow.swap(&old, &new)
        })?;
        flow.run(&step.repeat(7)?)?;
        for _ in 0..7 {
            (2..22).for_each(|at| expected[1][at] = expected[0][at - 2] + expected[0][at + 2]);
            expected.swap(0, 1);
        }
        assert_eq!([flow.wait(&old)?, flow.wait(&new)?], expected);
        Ok(())
    });
}

#[test]
fn arrays_exchange_their_memory() {
    eagerly(cpu_settings(1, 2), |flow| {
        let values = [vec![1_u8; 100], vec![2; 100]];
        let addresses = values.each_ref().map(|it| it.as_ptr());
        let [one, other] = values.map(|it| flow.data(it));
        flow.swap(&one, &other)?;
        let taken = [flow.take(other)?, flow.take(one)?];
        assert_eq!(taken.each_ref().map(|it| it.as_ptr()), addresses);
        Ok(())
    });
}

#[test]
fn nothing_moves_when_arrays_on_gpus_are_swapped() {
    let schedule = Machine::h100s(2).dry_run(|flow| {
        let (old, new) = (flow.data(vec![0; 1000]), flow.unwritten([1000]));
        for _ in 0..3 {
            flow.parallel_for(1000, successor(old.halo(0), new.write()).on(flow.all_devices()))?;
            flow.swap(&old, &new)?;
        }
        Ok(())
    });
    let schedule = schedule.unwrap();
    assert_eq!(Vec::from_iter(schedule.transfers().iter().map(|it| it.task())), ["successor"; 2]);
}

#[test]
fn regions_and_borrowed_data_exchange_their_elements() {
    everywhere_and_on_ranks(|flow| {
        let (whole, mut lent) = (flow.data(vec![1, 2, 3, 4]), [8, 9]);
        flow.swap(&whole.slice(0..2)?, &whole.slice(2..4)?)?;
        flow.scope(|scope| {
            flow.swap(&scope.borrow_mut(&mut lent), &whole.step_by([2])?).map(drop)
        })?;
        assert_eq!((flow.wait(&whole)?, lent), (vec![8, 4, 9, 2], [3, 1]));
        let (slice, other) = (whole.slice(1..3)?, flow.data(vec![5, 6, 7, 0]));
        flow.parallel_for(2, successor(&flow.data(vec![20, 30]), slice.write()))?;
        flow.swap(&whole, &other)?;
        assert_eq!((flow.wait(&slice)?, flow.wait(&other)?), (vec![6, 7], vec![8, 21, 31, 2]));
        Ok(())
    });
}

#[test]
fn poison_is_swapped_with_the_contents() {
    everywhere(|flow| {
        let (old, new) = (flow.data(vec![13]), flow.unwritten([1]));
        flow.parallel_for(1, successor(&old, new.write()))?;
        flow.swap(&old, &new)?.wait()?;
        assert_eq!(flow.wait(&new)?, [13]);
        assert_eq!(flow.wait(&old).unwrap_err().task(), Some("successor"));
        Ok(())
    });
}

#[test]
fn a_swap_of_unlike_unwritten_or_overlapping_arrays_is_refused() {
    everywhere(|flow| {
        let a = flow.array([2, 2], vec![0; 4])?.named("a");
        let wide = flow.array([1, 4], vec![0; 4])?;
        expect_error(flow.swap(&a, &wide), ErrorKind::Shape, &["`a` has extents [2, 2]", "[1, 4]"]);
        let by_columns = flow.array(ColumnMajor([2, 2]), vec![0; 4])?;
        expect_error(flow.swap(&a, &by_columns), ErrorKind::Shape, &["column-major"]);
        expect_error(flow.swap(&a, &flow.unwritten([2, 2])), ErrorKind::Unwritten, &["swap"]);
        expect_error(flow.swap(&a, &a), ErrorKind::Overlap, &["`a`"]);
        expect_error(flow.swap(&a, &a.transposed()?), ErrorKind::Overlap, &["share elements"]);
        Ok(())
    });
}
