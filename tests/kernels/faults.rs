//! What goes wrong inside a kernel becomes an error that names the task, the line and the cause.

use stf_core::ErrorKind;
use stf_core::prelude::*;
use stf_kernels::{axpy, fill};

use crate::common::{everywhere, expect_error};
use crate::{evaluate, output};

#[test]
fn a_bad_index_names_its_line_and_spares_other_data() {
    const LINE: u32 = line!() + 3;
    #[kernel]
    fn shift(i: Point, by: i64, x: View<f64>, y: ViewMut<f64>) {
        y[i] = x[i.offset(by)];
    }
    everywhere(|flow| {
        let (x, y, z) = (flow.data(vec![1.0; 5000]), flow.unwritten([5000]), flow.unwritten([1]));
        // The first point to fail is the one reported, whichever worker gets there first.
        for (by, index) in [(-1, "index -1 "), (4000, "index 5000 ")] {
            flow.parallel_for(5000, shift(by, &x, y.write()))?;
            flow.parallel_for(1, fill(2.0, z.write()))?;
            let phrases = ["`shift`", index, "length 5000", &format!("faults.rs:{LINE}:")];
            expect_error(flow.wait(&y), ErrorKind::Index, &phrases);
            assert_eq!((flow.wait(&z)?[0], flow.wait(&x)?[0]), (2.0, 1.0));
        }
        Ok(())
    });
}

#[test]
fn every_axis_is_checked() {
    #[kernel]
    fn read(_: Point<0>, at: [u64; 2], matrix: View<u8, 2>, out: Shared<u8>) {
        out[0] = matrix[at];
    }
    everywhere(|flow| {
        let matrix = flow.array([2, 3], (0..6).collect())?;
        let read =
            |at| output(flow, 1, |out| flow.parallel_for((), read(at, &matrix, out.write())));
        assert_eq!(read([1, 2])?, [5]);
        expect_error(read([0, 3]), ErrorKind::Index, &["index 3", "axis 1 of length 3"]);
        expect_error(read([1 << 63, 0]), ErrorKind::Index, &["axis 0 of length 2"]);
        let local = evaluate!(flow, (at: usize = 2) -> [u8] { [1, 2][at] });
        expect_error(local, ErrorKind::Index, &["index 2", "length 2"]);
        Ok(())
    });
}

#[test]
fn a_loop_over_a_range_faults_at_the_turn_that_reads_outside() {
    #[kernel]
    fn total(_: Point<0>, start: usize, end: usize, last: usize, x: View<u8>, out: Shared<u8>) {
        for at in start..end {
            if at > last {
                break;
            }
            out[0] += x[at];
        }
    }
    everywhere(|flow| {
        let x = flow.data(vec![1, 2, 4]);
        let total = |start, end, last| {
            output(flow, 1, |out| flow.parallel_for((), total(start, end, last, &x, out.rw())))
        };
        assert_eq!([total(0, 3, 9)?, total(1, 9, 2)?, total(9, 3, 9)?], [[7], [6], [0]]);
        expect_error(total(0, 4, 9), ErrorKind::Index, &["index 3 "]);
        expect_error(total(5, usize::MAX, 9), ErrorKind::Index, &["index 5 "]);
        Ok(())
    });
}

#[test]
fn element_zero_of_an_empty_buffer_is_out_of_bounds() {
    #[kernel]
    fn store(_: thread_hierarchy![con(4)], out: Shared<u32>) {
        out[0] = 1;
    }
    #[kernel]
    fn count(_: Point, out: Atomic<u32>) {
        out[0].fetch_add(1);
    }
    everywhere(|flow| {
        let phrases = ["index 0 is out of bounds for length 0"];
        expect_error(
            output(flow, 0, |out| flow.launch(store(out.rw()))),
            ErrorKind::Index,
            &phrases,
        );
        let counted = output(flow, 0, |out| flow.parallel_for(1, count(out.rw())));
        expect_error(counted, ErrorKind::Index, &phrases);
        Ok(())
    });
}

#[test]
fn assertions_fail_the_task() {
    const LINE: u32 = line!() + 3;
    #[kernel]
    fn picky(_: Point<0>, n: i32) {
        assert!(n < 10);
        assert!(n != 1, "one is {{odd}}");
        assert_eq!(n % 100, n);
        assert_ne!(n, 2, "two");
        let _ = match n {
            3 => panic!("three"),
            4 => unreachable!(),
            _ => 100 / n,
        };
    }
    everywhere(|flow| {
        let run = |n| flow.parallel_for((), picky(n))?.wait();
        let at = |offset| format!("faults.rs:{}:", LINE + offset);
        expect_error(run(10), ErrorKind::Assertion, &["`picky`", "failed: n < 10", &at(0)]);
        expect_error(run(1), ErrorKind::Assertion, &["one is {odd}", &at(1)]);
        expect_error(run(-100), ErrorKind::Assertion, &["left: 0\n right: -100", &at(2)]);
        expect_error(run(2), ErrorKind::Assertion, &["two"]);
        expect_error(run(3), ErrorKind::Assertion, &["panicked: three", &at(5)]);
        expect_error(run(4), ErrorKind::Assertion, &["unreachable"]);
        expect_error(run(0), ErrorKind::Arithmetic, &["division by zero", &at(7)]);
        run(5)
    });
}

#[test]
fn methods_without_a_result_fail_the_task() {
    everywhere(|flow| {
        let clamp = evaluate!(flow, (x: f32 = f32::NAN) -> [f32] { x.clamp(x, 1.0) });
        expect_error(clamp, ErrorKind::Arithmetic, &["clamp"]);
        let log = evaluate!(flow, (x: u32 = 0) -> [u32] { x.ilog2() });
        expect_error(log, ErrorKind::Arithmetic, &["ilog2"]);
        let steps = evaluate!(flow, (x: usize = 0) -> [usize] {{
            for _ in (0..3).step_by(x) {}
            x
        }});
        expect_error(steps, ErrorKind::Arithmetic, &["step_by(0)"]);
        Ok(())
    });
}

#[test]
fn overlapping_kernel_arguments_are_refused() {
    everywhere(|flow| {
        let y = flow.data(vec![1.0; 4]).named("y");
        let refused = flow.parallel_for(4, axpy(2.0, &y, y.rw()));
        expect_error(refused, ErrorKind::Overlap, &["`axpy`", "faults.rs", "`y`"]);
        assert_eq!(flow.take(y)?, [1.0; 4]);
        Ok(())
    });
}

#[test]
fn a_point_of_another_shape_is_not_the_threads_own() {
    #[kernel]
    fn write(th: thread_hierarchy![par(2), par(2)], start: i64, end: i64, y: ViewMut<u8>) {
        for i in th.partition(start..end) {
            y[i] = 1;
        }
    }
    everywhere(|flow| {
        let run = |start, end| output(flow, 8, |y| flow.launch(write(start, end, y.write())));
        assert_eq!(run(0, 8)?, [1; 8]);
        for (start, end) in [(0, 7), (0, 9), (1, 9), (-1, 7)] {
            let phrases = ["0..8", &format!("{start}..{end}"), "Shared"];
            expect_error(run(start, end), ErrorKind::Index, &phrases);
        }
        Ok(())
    });
}
