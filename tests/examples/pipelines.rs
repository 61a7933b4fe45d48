//! `harris` and `shallow_water`. Each fails if the optimiser changes its result.

use std::fs;

use tempfile::TempDir;

use crate::program::Program;

#[test]
fn harris_finds_the_corners_of_its_squares_and_reads_what_it_draws() {
    let folder = TempDir::new().unwrap();
    let (plain, marked) = (folder.path().join("plain.png"), folder.path().join("marked.png"));
    let harris = |size| Program::new("harris").args(["--size", size, "--png"]);
    let report = harris("85").args([&marked]).succeeds();
    assert_eq!(report.number("corners"), 16.0);
    assert!(report.number("milliseconds") >= 0.0);
    assert!(report.number("milliseconds without the optimiser") >= 0.0);
    assert!(Program::new("harris").args([&marked]).succeeds().number("corners") >= 16.0);

    // These are too small for a square, and the first for the kernels' reach too.
    for size in ["1", "9"] {
        assert_eq!(harris(size).args([&plain]).succeeds().number("corners"), 0.0);
        assert_eq!(Program::new("harris").args([&plain]).succeeds().number("corners"), 0.0);
    }
    harris("9").args([folder.path().join("no folder/a.png")]).fails("cannot write");
}

#[test]
fn harris_names_a_file_that_it_cannot_read() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("a.png");
    Program::new("harris").args([&path]).fails("cannot read");
    Program::new("harris").args(["--size", "50", "--png"]).args([&path]).succeeds();
    let whole = fs::read(&path).unwrap();
    for contents in [&whole[..whole.len() / 2], b"GIF89a and so on", b""] {
        fs::write(&path, contents).unwrap();
        Program::new("harris").args([&path]).fails("a.png");
    }
}

#[test]
fn shallow_water_keeps_its_mass_as_its_hump_sinks() {
    let water = |steps| Program::new("shallow_water").args(["--size", "24", "--steps", steps]);
    let (start, later) = (water("0").succeeds(), water("12").succeeds());
    assert!((later.number("mass") / start.number("mass") - 1.0).abs() < 1e-8);
    assert!(later.number("drift") < 1e-12 && later.number("crest") < start.number("crest"));
}
