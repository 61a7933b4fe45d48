//! The text of a formatted assertion or panic. Rust's own macros give the expected text.

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::common::{everywhere, expect_error, on, settings};
use crate::printing::{BODY, Body, Loud};

#[device]
fn give_up(x: View<f32>, turns: u32) -> f32 {
    let mut sum = 0.0;
    for turn in 0..turns {
        sum += x[turn as usize];
    }
    panic!("{:?}", [sum; 50]);
}

#[kernel]
fn fail(i: Point, how: u32, x: View<f32>, body: Body, y: ViewMut<f32>) {
    y[i] = match how {
        _ if i.index() < 70 => 0.0,
        0 => {
            assert!(x[i] < 0.0, "x[{i}] is {:.2}", x[i]);
            0.0
        }
        1 => {
            assert_eq!(i.index() as u64, 5_000_000_000);
            0.0
        }
        2 => {
            assert_ne!(x[i], 1.5, "for {body} at {i}");
            0.0
        }
        3 => give_up(x, 1),
        4 => unreachable!("{how:#x}"),
        5 => todo!(),
        6 => todo!("{{later}}"),
        7 => unimplemented!("{}", "text"),
        8 => {
            assert!(x[i] < 0.0);
            0.0
        }
        9 => panic!("{}", Body { charge: 13, ..body }),
        _ => {
            println!("{}", Body { charge: 13, ..body });
            0.0
        }
    };
}

#[kernel]
fn fail_briefly(i: Point, x: View<f32>, y: ViewMut<f32>) {
    assert_eq!(x[i], y[i], "{:?} at {i}", [x[i]; 9]);
}

#[test]
fn a_failure_has_the_text_of_its_first_point() {
    everywhere(|flow| {
        let x = flow.data(vec![1.5; 100]);
        let texts = [
            "assertion failed: x[70] is 1.50",
            "assertion `left == right` failed\n  left: 70\n right: 5000000000",
            &format!(
                "assertion `left != right` failed: for {BODY} at 70\n  left: 1.5\n right: 1.5"
            ),
            &format!("panicked: {:?}", [1.5; 50]),
            "reached unreachable code: 0x4",
            "not yet implemented",
            "not yet implemented: {later}",
            "not implemented: text",
            "assertion failed: x[i] < 0.0",
        ];
        let run = |how| {
            flow.parallel_for(100, fail(how, &x, BODY, flow.unwritten([100]).write()))?.wait()
        };
        for (how, text) in (0..).zip(texts) {
            expect_error(run(how), ErrorKind::Assertion, &[&format!("): {text} at {}:", file!())]);
        }
        for how in [9, 10] {
            expect_error(run(how), ErrorKind::Panic, &["panicked: an unlucky body"]);
        }
        Ok(())
    });
}

#[test]
fn a_failure_keeps_its_values_in_a_graph() {
    on(settings(1, 2), |flow| {
        let (x, y) = (flow.data(vec![1.5; 100]), flow.data(vec![2.0; 100]));
        let same = flow.data(vec![1.5; 100]);
        let plan = flow.record(|| {
            flow.parallel_for(100, fail_briefly(&x, same.rw()))?;
            flow.parallel_for(7..100, fail_briefly(&x, y.rw()))
        })?;
        let text = format!("failed: {:?} at 7\n  left: 1.5\n right: 2.0 at ", [1.5; 9]);
        expect_error(flow.run(&plan)?.wait(), ErrorKind::Assertion, &[&text]);
        Ok(())
    });
}

#[test]
fn a_formatted_assertion_is_no_effect_that_keeps_a_kernel_from_being_split() {
    #[kernel(split)]
    async fn wary(th: thread_hierarchy![par(2), con(8)], at: usize) {
        assert_eq!(Loud(at).index(), 0);
        th.inner().sync().await;
        assert_eq!(th.rank() / 11, th.inner().warp().shuffle(at, 0).await);
    }

    on(settings(1, 2), |flow| {
        let cases = [(5, "in `index`"), (1, "left: 1"), (0, "in thread 3 of block 1")];
        for (at, text) in cases {
            expect_error(flow.launch(wary(at))?.wait(), ErrorKind::Assertion, &[text]);
        }
        Ok(())
    });
}
