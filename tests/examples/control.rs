//! `queues` and `nqueens`.

use crate::program::Program;

fn queues(chunks: usize, size: usize) -> Program {
    Program::new("queues").args([format!("--chunks={chunks}"), format!("--size={size}")])
}

#[test]
fn queues_gives_one_sum_however_the_numbers_are_cut() {
    for (chunks, workers) in [(1, "2"), (2, "2"), (5, "1"), (12, "4")] {
        let report = queues(chunks, 300 / chunks).env("STF_WORKERS", workers).succeeds();
        // From the same arithmetic in Python.
        assert_eq!(report.number("sum"), 664_090_727_786.0);
    }
}

#[test]
fn queues_states_its_limits() {
    queues(0, 1).fails("--chunks must be from 1 to 4096");
    queues(4097, 1).fails("--chunks must be from 1 to 4096");
    queues(4, 0).fails("--size must be from 1 to 67108864");
    queues(4, usize::MAX).fails("--size must be from 1 to 67108864");
}

#[test]
fn nqueens_counts_the_solutions() {
    let cases = [("1", "2", 1), ("3", "2", 0), ("4", "4", 2), ("8", "1", 92), ("10", "2", 724)];
    for (n, workers, solutions) in cases {
        let report = Program::new("nqueens").args([n]).env("STF_WORKERS", workers).succeeds();
        assert_eq!(report.number("solutions"), f64::from(solutions));
    }
}

#[test]
fn nqueens_states_its_limits() {
    for n in ["0", "-1", "19"] {
        Program::new("nqueens").args([n]).fails(&format!("N is {n}: it must be from 1 to 18"));
    }
}
