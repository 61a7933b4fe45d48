//! The limit on threads that spin at once. It is shared by the whole process, so this test has a
//! process to itself.

mod common;

use std::time::Duration;

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::common::{cpu_settings, eagerly, expect_error};

/// Each thread waits until `needed` have started.
#[kernel]
fn gather(_: thread_hierarchy![con(_)], needed: u32, started: Atomic<u32>) {
    started[0].fetch_add(1);
    while started[0].load() < needed {}
}

#[test]
fn threads_past_the_limit_start_later_or_are_an_error() {
    eagerly(cpu_settings(1, 2).patience(Duration::from_secs(1)), |flow| {
        let started = flow.data(vec![0]);
        flow.launch(gather(16_384, started.rw()).widths([16_500]))?;
        assert_eq!(flow.take(started)?, [16_500]);

        let too_many = flow.launch(gather(16_385, flow.data(vec![0]).rw()).widths([16_500]))?;
        expect_error(too_many.wait(), ErrorKind::Resources, &["16384 threads can spin"]);
        Ok(())
    });
}
