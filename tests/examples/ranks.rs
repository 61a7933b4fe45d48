//! The examples that run on several ranks, as threads. `scripts/test-mpi` runs them as processes.

use crate::Program;

#[test]
fn heat_and_cholesky_give_the_results_of_one_rank() {
    let heat = |ranks| {
        Program::new("heat").args(["--size", "23", "--steps", "9", "--ranks", ranks]).succeeds()
    };
    let cholesky = |ranks| {
        Program::new("cholesky").args(["--n", "50", "--tile", "8", "--ranks", ranks]).succeeds()
    };
    let (plate, factor) = (heat("1"), cholesky("1"));
    for ranks in ["3", "4"] {
        assert_eq!(heat(ranks), plate);
        let found = cholesky(ranks);
        assert_eq!(
            ["logdet", "residual"].map(|it| found.text(it)),
            ["logdet", "residual"].map(|it| factor.text(it))
        );
    }
}

#[test]
fn gups_verifies_its_table_and_ring_its_payload() {
    for ranks in [1.0, 3.0] {
        let on_ranks =
            |name| Program::new(name).args(["--words", "100", "--ranks", &ranks.to_string()]);
        let gups = on_ranks("gups").args(["--updates", "2000"]).succeeds();
        assert_eq!((gups.number("updates"), gups.number("errors")), (2000.0 * ranks, 0.0));
        let ring = on_ranks("ring").args(["--laps", "5"]).succeeds();
        assert_eq!(ring.number("added"), 5.0 * ranks * (ranks + 1.0) / 2.0);
    }
}

#[test]
fn a_dry_run_reports_each_of_1024_ranks() {
    let dry = |name| Program::new(name).args(["--ranks", "1024", "--dry-run"]);
    let heat = dry("heat").args(["--size", "4096", "--steps", "2"]).succeeds();
    // Two halos, and its two results on their way to rank 0.
    assert!(
        heat.text("rank 511")
            .starts_with("tasks 5, memory_mib 0.6, messages_sent 6, messages_received 4")
    );
    let cholesky = dry("cholesky").args(["--n", "1024", "--tile", "256"]).succeeds();
    assert_eq!(cholesky.text("tasks"), "least 0, median 0, most 5");
}

#[test]
fn a_bad_number_of_ranks_or_a_missing_feature_is_named() {
    Program::new("ring").args(["--ranks", "0"]).fails("from 1 to 256 threads, not 0");
    Program::new("heat").args(["--ranks", "0", "--dry-run"]).fails("no rank 0 of 0");
    Program::new("ring").env("PMI_SIZE", "2").fails("lacks the feature `mpi`");
}
