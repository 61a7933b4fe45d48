//! `cg`, and the matrix files that the examples read.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;

use crate::common::devices;
use crate::program::Program;

const MODES: [Option<&str>; 3] = [None, Some("--fused"), Some("--plan")];

/// With b = (6, 10, 8), x is (1, 2, 3).
const SMALL: &str = "%%MatrixMarket matrix coordinate real symmetric
3 3 5
1 1 4.0
2 1 1.0
2 2 3.0
3 2 1.0
3 3 2.0
";

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    fn cg(&self, matrix: impl AsRef<[u8]>) -> Program {
        Program::new("cg").args([self.file("a.mtx", matrix)])
    }

    fn solve(&self, cg: Program, rhs: impl AsRef<[u8]>) -> Vec<f64> {
        let (rhs, output) = (self.file("b.txt", rhs), self.file("x.txt", ""));
        cg.args([Path::new("--rhs"), &rhs, Path::new("--output"), &output]).succeeds();
        fs::read_to_string(output).unwrap().lines().map(|line| line.parse().unwrap()).collect()
    }
}

fn gzipped(contents: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(contents.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64]) {
    let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-9 * b.abs();
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_close), "{found:?}");
}

/// Each mode, on one device and on three, and on the CPU with 1, 2 and 8 workers.
fn every_setting() -> impl Iterator<Item = Program> {
    let workers: &[_] = if devices(1).starts_with("cpu") { &["1", "2", "8"] } else { &["2"] };
    let places = [1, 3].into_iter().flat_map(move |count| workers.iter().map(move |n| (count, n)));
    places.flat_map(|(count, workers)| {
        let cg =
            || Program::new("cg").env("STF_DEVICES", &devices(count)).env("STF_WORKERS", workers);
        MODES.map(|mode| cg().args(mode))
    })
}

#[test]
fn the_poisson_problem_is_solved_by_ones() {
    let output = Folder::new();
    for cg in every_setting() {
        let x = output.file("x.txt", "");
        let report = cg.args(["--grid", "12", "--output"]).args([&x]).succeeds();
        assert_eq!(report.number("rows"), 144.0);
        assert!(report.number("residual") <= 1e-10);
        let x = fs::read_to_string(x).unwrap();
        assert_close(&x.lines().map(|x| x.parse().unwrap()).collect::<Vec<_>>(), &[1.0; 144]);
    }
}

#[test]
fn a_right_side_of_any_size_is_solved_for() {
    let folder = Folder::new();
    for mode in MODES {
        for scale in [1.0, 0.0, -1e-200, 1e200] {
            let rhs = [6.0, 10.0, 8.0].map(|b| format!("{:e}\n", b * scale)).concat();
            let x = folder.solve(folder.cg(SMALL).args(mode), &rhs);
            assert_close(&x, &[scale, 2.0 * scale, 3.0 * scale]);
        }
    }
}

#[test]
fn files_as_people_save_them_give_the_same_results() {
    let general = SMALL.replace("symmetric\n3 3 5", "general\n3 3 7\n1 2 1\n2 3 1");
    let dense = "%%MatrixMarket matrix array real symmetric\n3 3\n4\n1\n0\n3\n1\n2\n";
    let wide = "\u{feff}".chars().chain(SMALL.chars()).map(|c| (c as u16).to_le_bytes());
    let texts = [
        SMALL.replace('\n', "\r\n"),
        SMALL.replace('\n', "\r"),
        SMALL.replace('\n', "  \n\n% note\n"),
        SMALL.replace(' ', " \t"),
        SMALL.replace("real", "integer").replace(".0", ""),
        SMALL.replace(".0", ".0E+00"),
        SMALL.replace("4.0", "0.4D+01").replace("3.0", "30d-1"),
        SMALL.replace("2 1 1.0", "+2 +1 +1.0").replace("3 3 5", "+3 +3 +5"),
        SMALL.to_uppercase(),
        SMALL.trim_end().to_owned(),
        format!("\u{feff}{SMALL}"),
        general,
        dense.to_owned(),
    ];
    let folder = Folder::new();
    let in_two_members = [gzipped(&SMALL[..60]), gzipped(&SMALL[60..])].concat();
    let binary = [wide.flatten().collect(), gzipped(SMALL), in_two_members];
    for matrix in texts.map(String::into_bytes).into_iter().chain(binary) {
        let x = folder.solve(folder.cg(matrix), "\u{feff}# b\r\n 6\r\n\r\n+1e1 \r\n8.");
        assert_close(&x, &[1.0, 2.0, 3.0]);
        let report = |name| Program::new(name).args([folder.0.path().join("a.mtx")]).succeeds();
        assert_close(&[report("cholesky").number("logdet")], &[18.0_f64.ln()]);
        assert_eq!(report("pagerank").text("links"), "7");
    }
}

#[test]
fn a_right_side_can_be_a_matrix_market_file() {
    let folder = Folder::new();
    let array = "%%MatrixMarket matrix array real general\n% b\n3 1\n6\n1.0D+01\n8\n";
    for rhs in [
        array.into(),
        gzipped(array),
        gzipped("6\n1d1\n8\n"),
        array.replace("3 1", "1 3").into(),
        array.replace("matrix", "vector").replace("3 1", "3").into(),
    ] {
        assert_close(&folder.solve(folder.cg(SMALL), rhs), &[1.0, 2.0, 3.0]);
    }
    // b is (5, 0, -9): an entry is missing, and another is given in two parts.
    for rhs in [
        "%%MatrixMarket matrix coordinate integer general\n3 1 3\n3 1 -9\n1 1 2\n1 1 3\n",
        "%%MatrixMarket vector coordinate real general\n3 2\n3 -9\n1 5\n",
    ] {
        let x = folder.solve(folder.cg(SMALL), rhs);
        assert_close(&x, &[16.0 / 18.0, 26.0 / 18.0, -94.0 / 18.0]);
    }
}

#[test]
fn an_archive_or_a_damaged_download_gets_its_cause() {
    let tar = [&b"a/a.mtx"[..], &[0; 250], b"ustar", &[0; 250], SMALL.as_bytes()].concat();
    let whole = gzipped(SMALL);
    let cases = [
        (gzipped(&tar), "the file is a tar archive: unpack it"),
        (tar, "the file is a tar archive"),
        (b"PK\x03\x04\x14\0".into(), "the file is a zip archive"),
        (b"BZh91AY&SY".into(), "compressed with bzip2"),
        (gzipped(&whole), "compressed with gzip twice"),
        (whole[..whole.len() - 10].into(), "cannot unpack it; is it damaged or cut short?"),
    ];
    let folder = Folder::new();
    for (contents, cause) in cases {
        let file = folder.file("download", contents);
        Program::new("cholesky").args([&file]).fails(cause);
        Program::new("cg").args([&file]).fails(cause);
        folder.cg(SMALL).args([Path::new("--rhs"), &file]).fails(cause);
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs `ulimit -v`")]
fn sizes_that_a_file_only_declares_are_refused_under_a_memory_cap() {
    let (folder, too_many) = (Folder::new(), "more than the limit");
    for (name, cause) in
        [("cg", "4000000000 rows and"), ("cholesky", too_many), ("pagerank", too_many)]
    {
        let reading = |matrix: &str| Program::capped(name).args([folder.file("a.mtx", matrix)]);
        reading(SMALL).succeeds();
        reading(&SMALL.replace("3 3 5", "4000000000 4000000000 5")).fails(cause);
        reading(&SMALL.replace("3 3 5", "3 3 4000000000")).fails("it has 5 of 4000000000 entries");
        reading(&SMALL.replace("3 3 5", "3 3 5000000000")).fails("counts below 2^32");
        reading("%%MatrixMarket matrix array real general\n4000000000 4000000000\n1\n")
            .fails("cut short");
    }
    let hollow = folder.file("a.mtx", SMALL.replace("3 3 5", "60000 60000 5"));
    Program::capped("cholesky").args([hollow]).fails("it has 60000 rows and 7 entries");
}

#[test]
fn a_bad_matrix_gets_its_cause() {
    let cases = [
        (SMALL.replace("3 3 2.0\n", ""), "cut short: it has 4 of 5 entries"),
        (SMALL.replace(" 2.0\n", ""), "line 7 is `3 3`"),
        (SMALL.replace("3 3 5", "3 3 4"), "has 5 entries, and declares 4"),
        (SMALL.replace("3 3 5", "3 4 5"), "not square: it is 3 x 4"),
        (SMALL.replace("symmetric", "general"), "not symmetric: entry (2, 1)"),
        (SMALL.replace("3 2 1.0", "4 2 1.0"), "line 6 is `4 2 1.0`"),
        (SMALL.replace("4.0", "nan"), "line 3 is `1 1 nan`"),
        (SMALL.replace("4.0", "-4.0"), "not positive definite: entry (1, 1)"),
        (SMALL.replace("real", "complex"), "`complex`"),
        (SMALL.replace("3 2 1.0", "2 3 1.0"), "line 6 is above the diagonal"),
        (SMALL.replace("coordinate", "coord"), "the format is `coord`"),
        ("%%MatrixMarket matrix array real symmetric\n2 2\n4\n1\n".to_owned(), "cut short"),
        ("1,2\n3,4\n".to_owned(), "the first line is not like"),
        (String::new(), "the file is empty"),
    ];
    let folder = Folder::new();
    for (matrix, cause) in cases {
        folder.cg(matrix).fails(cause);
    }
    Program::new("cg").args([folder.0.path().join("absent.mtx")]).fails("absent.mtx");
}

#[test]
fn a_bad_right_side_gets_its_cause() {
    let folder = Folder::new();
    let cases = [
        ("1\n2\n", "cut short"),
        ("1\n2\n3\n4\n", "4 numbers"),
        ("1\n2,5\n3", "line 2"),
        ("%%MatrixMarket matrix array real general\n3 1\n1\n2\n", "it has 2 of 3 entries"),
        ("%%MatrixMarket matrix array real general\n2 1\n1\n2\n", "is 2 x 1, and the matrix needs"),
        ("%%MatrixMarket matrix coordinate real general\n3 2 0\n", "needs one column of 3 rows"),
        ("%%MatrixMarket matrix coordinate real general\n3 1 1\n1 2 5\n", "a column from 1 to 1"),
    ];
    for (rhs, cause) in cases {
        folder.cg(SMALL).args([Path::new("--rhs"), &folder.file("b.txt", rhs)]).fails(cause);
    }
}

#[test]
fn a_solve_that_does_not_converge_says_so() {
    let folder = Folder::new();
    for mode in MODES {
        let hurried = Program::new("cg").args(["--grid", "12", "--max-iterations", "3"]);
        hurried.args(mode).fails("did not converge: it reached --max-iterations");
        let indefinite = folder.cg(SMALL.replace("2 1 1.0", "2 1 -9.0"));
        indefinite.args(mode).fails("did not converge: the matrix is not positive definite");
    }
}

#[test]
#[ignore = "needs MATRIX_DIR to hold 1138_bus.mtx, LFAT5.mtx and jpwh_991.mtx from SuiteSparse"]
fn real_matrices_take_as_many_iterations_as_in_numpy() {
    let folder = PathBuf::from(std::env::var_os("MATRIX_DIR").expect("MATRIX_DIR is not set"));
    for (name, rows, iterations) in [("1138_bus.mtx", 1138.0, 994.0), ("LFAT5.mtx", 14.0, 7.0)] {
        // Every fourth still has each mode, and each number of devices and of workers.
        for cg in every_setting().step_by(if rows > 100.0 { 4 } else { 1 }) {
            let report = cg.args([folder.join(name)]).succeeds();
            assert_eq!(report.number("rows"), rows);
            assert!(report.number("residual") <= 1e-10, "{report:?}");
            // The order of summation moves the count a little.
            assert!((report.number("iterations") / iterations - 1.0).abs() <= 0.03, "{report:?}");
        }
    }
    for cg in every_setting() {
        cg.args([folder.join("jpwh_991.mtx")]).fails("not symmetric");
    }
}
