//! `cholesky`, `heat`, `fdtd`, `lbm`, `tracer` and `pagerank`.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::common::devices;
use crate::program::Program;

/// The folder lives as long as the first result.
fn reading(program: &str, contents: &str) -> (TempDir, Program) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("a.mtx");
    fs::write(&path, contents).unwrap();
    (folder, Program::new(program).args([path]))
}

/// On one device and on three, and if those are GPUs also beside the CPU with little memory.
fn settings(program: impl Fn() -> Program, cap: &str) -> impl Iterator<Item = Program> {
    let mixed = devices(1).starts_with("cuda").then(|| {
        program().env("STF_DEVICES", &format!("{}+cpu", devices(2))).env("STF_MEMORY_CAP", cap)
    });
    [1, 3].into_iter().map(move |count| program().env("STF_DEVICES", &devices(count))).chain(mixed)
}

#[test]
fn cholesky_gives_one_result_for_any_tile_and_place() {
    let cholesky = |n: usize, tile: usize| {
        Program::new("cholesky").args([format!("--n={n}"), format!("--tile={tile}")])
    };
    // NumPy's `slogdet` of the same matrix.
    let expected = 171.6574372121;
    for report in [7, 16, 100]
        .into_iter()
        .flat_map(|tile| settings(move || cholesky(45, tile), "64K"))
        .map(Program::succeeds)
    {
        assert!(
            (report.number("logdet") - expected).abs() < 1e-9 && report.number("residual") < 1e-14
        );
    }
    // These tiles are large enough for the example's own product, and are no multiple of its patches.
    assert!(cholesky(205, 70).succeeds().number("residual") < 1e-14);
    assert_eq!(cholesky(0, 4).succeeds().number("logdet"), 0.0);
    assert!(cholesky(1, 1).succeeds().number("residual") < 1e-15);
    cholesky(5, 0).fails("the least is 1");
    cholesky(50_000, 2).fails("too small for 50000 rows");
    cholesky(1 << 40, 256).fails("more than the limit");
}

#[test]
fn cholesky_names_the_pivot_that_is_not_positive() {
    let indefinite = "%%MatrixMarket matrix coordinate real symmetric\n4 4 5\n1 1 1\n2 2 1\n3 2 2\n3 3 1\n4 4 -1\n";
    for tile in ["1", "2", "3"] {
        let (_folder, cholesky) = reading("cholesky", indefinite);
        cholesky.args(["--tile", tile]).fails("not positive definite: pivot 3 of 4");
    }
    let (_folder, cholesky) = reading("cholesky", &indefinite.replace("symmetric", "general"));
    cholesky.fails("not symmetric");
    let (_folder, cholesky) =
        reading("cholesky", &indefinite.replace("4 4 5", "4000000000 4000000000 5"));
    cholesky.fails("more than the limit");
}

#[test]
#[ignore = "needs MATRIX_DIR, a folder with 1138_bus.mtx, LFAT5.mtx and jpwh_991.mtx"]
fn real_matrices_have_numpys_log_determinants() {
    let folder = PathBuf::from(std::env::var_os("MATRIX_DIR").expect("MATRIX_DIR is set"));
    for (name, tile, expected) in
        [("1138_bus.mtx", "256", 4240.8211845024), ("LFAT5.mtx", "4", 73.5327761433)]
    {
        let report =
            Program::new("cholesky").args([folder.join(name)]).args(["--tile", tile]).succeeds();
        assert!(
            (report.number("logdet") - expected).abs() < 1e-8 && report.number("residual") < 1e-14
        );
    }
    Program::new("cholesky").args([folder.join("jpwh_991.mtx")]).fails("not symmetric");
}

#[test]
fn heat_has_the_bits_of_one_cpu_on_any_devices() {
    for size in ["2", "4", "61"] {
        let heat = || Program::new("heat").args(["--size", size, "--steps", "9"]);
        let expected = heat().env("STF_DEVICES", "cpu").succeeds();
        let five = heat().env("STF_DEVICES", &devices(5));
        for report in settings(heat, "48K").chain([five]).map(Program::succeeds) {
            assert_eq!(report.text("checksum"), expected.text("checksum"));
        }
    }
}

#[test]
fn heat_draws_its_plate() {
    let folder = TempDir::new().unwrap();
    let heat = |name| {
        Program::new("heat")
            .args(["--size", "20", "--steps", "1", "--png"])
            .args([folder.path().join(name)])
    };
    heat("plate.png").succeeds();
    let picture = fs::read(folder.path().join("plate.png")).unwrap();
    assert_eq!((&picture[1..4], &picture[16..24]), (&b"PNG"[..], &[0, 0, 0, 20, 0, 0, 0, 20][..]));
    heat("no folder/plate.png").fails("cannot write");
}

#[test]
fn tracer_draws_one_picture_on_any_devices() {
    let folder = TempDir::new().unwrap();
    let tracer = |name: &str| {
        let tracer = Program::new("tracer").args(["--width=24", "--height=13", "--samples=2"]);
        tracer.args([PathBuf::from("--png"), folder.path().join(name)])
    };
    let report = tracer("one.png").succeeds();
    assert!((0.3..0.6).contains(&report.number("brightness")));
    tracer("three.png").env("STF_DEVICES", &devices(3)).succeeds();
    let [one, three] = ["one.png", "three.png"].map(|it| fs::read(folder.path().join(it)).unwrap());
    assert!(one.starts_with(b"\x89PNG") && one == three);
    tracer("no folder/spheres.png").fails("cannot write");
}

#[test]
fn lbm_reaches_the_exact_flow_in_a_channel() {
    let lbm = |steps| Program::new("lbm").args(["--width", "8", "--length", "5", "--steps", steps]);
    let report = lbm("600").succeeds();
    assert!(report.number("error") < 1e-2 && report.number("mass drift") < 1e-4);
    assert_eq!(
        lbm("600").env("STF_DEVICES", &devices(3)).succeeds().text("speed"),
        report.text("speed")
    );
    assert!(lbm("20").succeeds().number("speed") < 0.5 * report.number("speed"));
}

#[test]
fn fdtd_keeps_its_energy_along_any_axis() {
    let fdtd = |axis| Program::new("fdtd").args(["--size", "11", "--steps", "6", "--axis", axis]);
    let expected = fdtd("0").succeeds();
    let share = expected.number("electric") / expected.number("energy");
    assert!((0.1..0.9).contains(&share), "the magnetic field should have taken some: {share}");
    for report in ["0", "1", "2"].map(|axis| fdtd(axis).env("STF_DEVICES", &devices(3)).succeeds())
    {
        assert!(
            (report.number("electric") / expected.number("electric") - 1.0).abs() < 1e-8
                && report.number("drift") < 1e-13
        );
    }
}

#[test]
fn pagerank_solves_a_graph_with_a_node_that_links_to_nothing() {
    let pattern =
        "%%MatrixMarket matrix coordinate pattern general\n4 4 5\n1 2\n1 3\n2 3\n3 1\n3 4\n";
    let weighted = "%%matrixmarket MATRIX coordinate real general\r\n% links\r\n\r\n4 4 7\r\n1 2 .5\r\n1 3 2\r\n2 3 1\r\n2 3 1\r\n3 1 1\r\n3 4 1\r\n4 1 0\r\n";
    for (contents, count) in [(pattern, 1), (weighted, 3)] {
        let (_folder, pagerank) = reading("pagerank", contents);
        let report = pagerank.env("STF_DEVICES", &devices(count)).succeeds();
        // From NumPy's solution of the linear system.
        for (node, rank) in (1..).zip([0.2339937776, 0.1866710332, 0.3453414115, 0.2339937776]) {
            assert!((report.number(&format!("node {node}")) - rank).abs() < 1e-9);
        }
        assert_eq!(report.text("links"), "5");
    }
    for (contents, cause) in [
        (pattern.replace("4 4 5", "4 5 5"), "not square"),
        (pattern.replace("3 4\n", "3 5\n"), "line 7 is `3 5`"),
        (pattern.replace("4 4 5", "4000000000 4000000000 5"), "more than the limit"),
    ] {
        let (_folder, pagerank) = reading("pagerank", &contents);
        pagerank.fails(cause);
    }
}
