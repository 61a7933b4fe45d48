//! The example programs, run as a user runs them.

mod applications;
mod cg;
#[path = "../common.rs"]
mod common;
mod control;
mod cuda;
mod diagnostics;
mod doctor;
mod pipelines;
mod program;
mod ranks;

use program::Program;

#[test]
fn axpy_and_sum_print_their_results() {
    for count in [1, 3] {
        let devices = &common::devices(count);
        assert_eq!(Program::new("axpy").env("STF_DEVICES", devices).succeeds().number("y[0]"), 4.0);
        let sum = Program::new("sum").env("STF_DEVICES", devices).succeeds().number("sum");
        assert_eq!(sum, 500_000_500_000.0);
    }
}

#[test]
fn nbody_keeps_its_energy_with_a_ragged_last_tile() {
    let run = |devices| {
        let nbody = Program::new("nbody").args(["--bodies", "150", "--steps", "3"]);
        nbody.env("STF_DEVICES", &common::devices(devices)).succeeds().number("energy")
    };
    assert!(run(1) < 0.0 && (run(1) - run(3)).abs() < 1e-9);
}

#[test]
#[ignore = "too slow for the CPU in a debug build: `scripts/test-all`"]
fn npb_gives_the_published_values() {
    let is_close =
        |found: f64, published: f64, tolerance| (found / published - 1.0).abs() < tolerance;
    let ep = Program::new("npb").args(["ep", "S"]).succeeds();
    assert!(is_close(ep.number("sx"), -3.247_834_652_034_74e3, 1e-8));
    assert!(is_close(ep.number("sy"), -6.958_407_078_382_297e3, 1e-8));
    let cg = Program::new("npb").args(["cg", "s"]).succeeds();
    assert!(is_close(cg.number("zeta"), 8.597_177_507_864_8, 1e-10));
    let mg = Program::new("npb").args(["mg", "S"]).succeeds();
    assert!(is_close(mg.number("residual"), 0.530_770_700_573_4e-4, 1e-8));
}

#[test]
fn each_example_has_help() {
    for name in [
        "axpy",
        "sum",
        "cg",
        "nbody",
        "npb",
        "schedule",
        "find_race",
        "cholesky",
        "heat",
        "fdtd",
        "harris",
        "shallow_water",
        "lbm",
        "tracer",
        "pagerank",
        "queues",
        "nqueens",
        "gups",
        "ring",
    ] {
        assert!(Program::new(name).args(["--help"]).succeeds().text("Usage").starts_with(name));
    }
}

#[test]
fn the_environment_chooses_devices_and_workers() {
    let cg = Program::new("cg").args(["--grid", "4"]);
    let report = cg.env("STF_DEVICES", " CPU:3 ").env("STF_WORKERS", "5").succeeds();
    assert_eq!((report.text("device"), report.text("workers")), ("cpu0-2", "5"));
}

#[test]
fn a_bad_variable_is_named() {
    let devices = ["gpu", "cpu:0", "cpu:", "cpu:65", "cpu:-1", "cpu+cpu", "cuda:a"]
        .map(|value| ("STF_DEVICES", value));
    let workers = ["0", "two", "1025", "2.5"].map(|value| ("STF_WORKERS", value));
    let others = [
        ("STF_CHECK", "yes"),
        ("STF_CHECK", "-1"),
        ("STF_SUMMARY", "2"),
        ("STF_OPTIMISE", "off"),
        ("STF_PATIENCE", "0"),
        ("STF_MEMORY_CAP", "0"),
        ("STF_MEMORY_CAP", "1.5G"),
    ];
    for (variable, value) in devices.into_iter().chain(workers).chain(others) {
        Program::new("axpy").env(variable, value).fails(&format!("{variable} is {value:?}"));
    }
}
