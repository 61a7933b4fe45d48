//! Making, borrowing and taking data.

use std::panic::{self, AssertUnwindSafe};
use std::thread;
use std::time::Duration;

use stf_core::ErrorKind;

use crate::common::{everywhere, expect_error, settings, within_timeout};

#[test]
fn every_rank_reaches_the_host_in_its_own_form() {
    everywhere(|flow| {
        let scalar = flow.value(7_u8);
        let vector = flow.data(vec![1_i16, 2]);
        let matrix = flow.array([2, 3], (0..6_u32).collect())?;
        let cube = flow.unwritten::<f32, 3>([2, 2, 2]);
        let four = flow.array([2, 3, 4, 5], (0..120_u64).collect())?;
        let accesses = (&scalar, vector.rw(), matrix.rw(), cube.write(), &four);
        let read = flow.task(accesses, |(scalar, vector, mut matrix, mut cube, four)| {
            vector[1] += i16::from(*scalar);
            matrix[[1, 0]] = 30;
            cube.as_mut_slice().fill(1.0);
            cube[[1, 0, 1]] = 2.0;
            (four[[1, 2, 3, 3]], four.extents())
        })?;
        assert_eq!(read.wait()?, (118, [2, 3, 4, 5]));
        assert_eq!(flow.wait(&vector)?, [1, 9]);
        assert_eq!(flow.wait(&matrix)?, [0, 1, 2, 30, 4, 5]);
        assert_eq!(flow.wait(&cube)?, [1.0, 1.0, 1.0, 1.0, 1.0, 2.0, 1.0, 1.0]);
        let past_a_row = flow.task(&matrix, |matrix| matrix[[0, 3]])?.wait();
        expect_error(past_a_row, ErrorKind::Panic, &["[0, 3]", "[2, 3]"]);
        Ok(())
    });
}

#[test]
fn arrays_move_in_and_out_without_a_copy() {
    everywhere(|flow| {
        let mut values = Vec::with_capacity(100);
        values.extend([1_u64, 2, 3]);
        let address = values.as_ptr();
        let data = flow.data(values).named("moved");
        let clone = data.clone();
        flow.task(data.rw(), |values| values.reverse())?;
        let values = flow.take(data)?;
        assert_eq!(
            (values.as_ptr(), values.capacity(), &values[..]),
            (address, 100, &[3, 2, 1][..])
        );
        expect_error(
            flow.task(clone.write(), |_| ()),
            ErrorKind::Unavailable,
            &["`moved`", "take"],
        );
        Ok(())
    });
}

#[test]
fn empty_arrays_are_data_too() {
    everywhere(|flow| {
        let (given, made) = (flow.data(Vec::<f64>::new()), flow.unwritten::<f64, 2>([1 << 60, 0]));
        let lengths = flow.task((&given, made.write()), |(a, b)| a.len() + b.as_slice().len())?;
        assert_eq!(lengths.wait()?, 0);
        assert!(flow.take(given)?.is_empty() && flow.take(made)?.is_empty());
        Ok(())
    });
}

#[test]
fn extents_must_match_the_values() {
    everywhere(|flow| {
        expect_error(flow.array([2, 3], vec![0; 5]), ErrorKind::Shape, &["5 values", "[2, 3]"]);
        expect_error(flow.array([1 << 32, 1 << 32], vec![0; 0]), ErrorKind::Shape, &["0 values"]);
        Ok(())
    });
}

#[test]
fn borrowed_memory_is_written_back() {
    everywhere(|flow| {
        let (input, mut output) = ([1, 2, 3, 4], [0; 4]);
        let escaped = flow.scope(|scope| {
            let input = scope.borrow(&input).named("input");
            let output = scope.borrow_array_mut([2, 2], &mut output)?;
            flow.task((&input, output.write()), |(input, mut output)| {
                thread::sleep(Duration::from_millis(10));
                output.as_mut_slice().copy_from_slice(input);
            })?;
            expect_error(flow.task(input.rw(), |_| ()), ErrorKind::Unavailable, &["read-only"]);
            std::mem::forget(output);
            Ok(input)
        })?;
        assert_eq!(output, input);
        expect_error(flow.wait(&escaped), ErrorKind::Unavailable, &["`input`", "scope"]);
        Ok(())
    });
}

#[test]
fn a_scope_waits_for_its_tasks_even_when_it_panics() {
    everywhere(|flow| {
        let mut values = [0];
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            flow.scope::<()>(|scope| {
                flow.task(scope.borrow_mut(&mut values).rw(), |values| {
                    thread::sleep(Duration::from_millis(20));
                    values[0] = 1;
                })?;
                panic!("in the scope")
            })
        }));
        assert!(outcome.is_err());
        assert_eq!(values, [1]);
        Ok(())
    });
}

#[test]
fn a_scope_reports_a_failed_write() {
    everywhere(|flow| {
        let mut values = [0];
        let outcome = flow.scope(|scope| {
            flow.task(scope.borrow_mut(&mut values).rw(), |_| panic!("half done")).map(drop)
        });
        expect_error(outcome, ErrorKind::Panic, &["half done"]);
        Ok(())
    });
}

#[test]
fn handles_outlive_their_flow() {
    fn is_shareable<T: Clone + Send + Sync + 'static>(_: &T) {}
    within_timeout(|| {
        let flow = settings(1, 2).build()?;
        let data = flow.data(vec![5]);
        is_shareable(&data);
        let handle = flow.task(&data, |data| data[0])?;
        drop(flow);
        assert_eq!((handle.wait()?, data.len()), (5, 1));
        Ok(())
    });
}

/// A task keeps small values in its record, larger ones in an annex, and the largest in a box.
#[test]
fn closures_and_results_keep_their_alignment_at_any_size() {
    #[derive(Clone, Copy)]
    #[repr(align(32))]
    struct Aligned<const N: usize>([usize; N]);

    fn passes_through<const N: usize>(flow: &stf_core::Flow) -> stf_core::Result<()> {
        let sent = Aligned::<N>(std::array::from_fn(|at| at));
        let task = flow.task(&flow.value(0), move |_| (sent, (&raw const sent).is_aligned()))?;
        let (received, was_aligned) = task.wait()?;
        assert_eq!((received.0, was_aligned), (sent.0, true));
        Ok(())
    }

    within_timeout(|| {
        let flow = settings(1, 2).build()?;
        passes_through::<1>(&flow)?;
        passes_through::<32>(&flow)?;
        passes_through::<256>(&flow)
    });
}
