//! The build script: writes random kernels for the tests. `STF_TEST_SEED` gives other ones.

mod control_flow;
mod counted_loops;
mod expressions;
mod forms;
mod indexing;
mod points;
mod proofs;

use std::path::Path;
use std::{env, fs};

use fastrand::Rng;

fn main() {
    let seed = env::var("STF_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let write =
        |name, code| fs::write(Path::new(&env::var_os("OUT_DIR").unwrap()).join(name), code);
    // Each takes the optimiser seconds.
    let count = if env::var("PROFILE").unwrap() == "release" { 6 } else { 24 };
    let kernels_over_points = if env::var("OPT_LEVEL").unwrap() == "0" { 48 } else { 16 };
    write("expressions.rs", expressions::kernels(Rng::with_seed(seed))).unwrap();
    write("forms.rs", forms::functions(Rng::with_seed(seed), count / 4)).unwrap();
    write("indexing.rs", indexing::kernels(Rng::with_seed(seed))).unwrap();
    write("proofs.rs", proofs::kernels(Rng::with_seed(seed))).unwrap();
    write("points.rs", points::kernels(Rng::with_seed(seed), kernels_over_points)).unwrap();
    let with_loops = counted_loops::kernels(Rng::with_seed(seed), kernels_over_points / 3);
    write("counted_loops.rs", with_loops).unwrap();
    write("control_flow.rs", control_flow::kernels(Rng::with_seed(seed), count)).unwrap();
    println!("cargo::rerun-if-changed=generate\ncargo::rerun-if-env-changed=STF_TEST_SEED");
}
