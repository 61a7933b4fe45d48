//! Maxwell's equations in a closed metal box, on Yee's staggered 3-D grid, over all devices.

#[path = "common/exit.rs"]
mod exit;

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use clap::Parser;
use stf_core::Partitioner;
use stf_core::prelude::*;

/// The speed of light, times the time step, over the spacing. Up to 1 / sqrt(3) is stable.
const COURANT: f64 = 0.5;

type Vector = [f64; 3];

/// By differences with the neighbours that lie `towards` +1 or -1.
#[device]
fn curl(field: View<Vector, 3>, i: Point<3>, towards: i64) -> Vector {
    let (here, sign) = (field[i], towards as f64);
    let x = field[i.offset([towards, 0, 0])];
    let y = field[i.offset([0, towards, 0])];
    let z = field[i.offset([0, 0, towards])];
    [
        sign * (y[2] - here[2] - z[1] + here[1]),
        sign * (z[0] - here[0] - x[2] + here[2]),
        sign * (x[1] - here[1] - y[0] + here[0]),
    ]
}

#[device]
fn advanced(own: Vector, other: View<Vector, 3>, i: Point<3>, towards: i64) -> Vector {
    let (change, factor) = (curl(other, i, towards), -COURANT * towards as f64);
    [own[0] + factor * change[0], own[1] + factor * change[1], own[2] + factor * change[2]]
}

/// The magnetic field looks towards +1, and the electric one towards -1.
#[kernel]
fn advance(i: Point<3>, towards: i64, other: View<Vector, 3>, own: ViewMut<Vector, 3>) {
    own[i] = advanced(own[i], other, i, towards);
}

/// A round pulse in the middle of the box, and nothing on its walls.
#[kernel]
fn excite(i: Point<3>, e: ViewMut<Vector, 3>, h: ViewMut<Vector, 3>) {
    let (at, middle) = (i.coords(), (e.extents()[0] - 1) as f64 / 2.0);
    let mut square = 0.0;
    for axis in 0..3 {
        let distance = (at[axis] as f64 - middle) / middle;
        square += distance * distance;
    }
    let height = (1.0 - 4.0 * square).max(0.0);
    e[i] = [0.0, 0.5 * height, height];
    h[i] = [0.0; 3];
}

/// With the magnetic field half a step before and after, the scheme conserves this exactly.
#[kernel]
fn add_energy(
    i: Point<3>,
    e: View<Vector, 3>,
    h: View<Vector, 3>,
    electric: Reduce<op::Add, f64>,
    magnetic: Reduce<op::Add, f64>,
) {
    let later = advanced(h[i], e, i, 1);
    for axis in 0..3 {
        electric.combine(0.5 * e[i][axis] * e[i][axis]);
        magnetic.combine(0.5 * h[i][axis] * later[axis]);
    }
}

/// Follows a pulse of light in a metal box, and checks that its energy stays the same.
#[derive(Parser)]
#[command(name = "fdtd", after_help = "STF_DEVICES and STF_WORKERS choose where it runs.")]
struct Args {
    /// The side of the box
    #[arg(long, value_name = "N", default_value_t = 96)]
    #[arg(value_parser = clap::value_parser!(u32).range(5..=2048))]
    size: u32,

    /// How many time steps
    #[arg(long, value_name = "S", default_value_t = 100)]
    steps: u32,

    /// The axis that is dealt out among the devices
    #[arg(long, value_name = "A", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u8).range(0..3))]
    axis: u8,
}

fn main() -> std::process::ExitCode {
    exit::exit_code(run(&Args::parse()))
}

fn run(&Args { size, steps, axis }: &Args) -> Result<()> {
    let flow = Flow::new()?;
    let (all, slabs) = (|| flow.all_devices(), Partitioner::blocked().along(axis.into()));
    let [e, h] = ["e", "h"].map(|name| flow.unwritten([size as usize; 3]).named(name));
    let (cells, inside) = (Shape::new([size as usize - 1; 3]), e.shape().inner(1));
    let energy = || -> stf_core::Result<[f64; 2]> {
        let [electric, magnetic] = [flow.scalar(), flow.scalar()];
        let work = add_energy(e.halo(1), h.halo(0), electric.write(), magnetic.write());
        flow.parallel_for(cells, work.on(all()).partitioned(slabs))?;
        Ok([flow.wait(&electric)?, flow.wait(&magnetic)?])
    };

    flow.parallel_for(e.shape(), excite(e.write(), h.write()).on(all()).partitioned(slabs))?;
    let [initial, _] = energy()?;
    let step = flow.record(|| {
        flow.parallel_for(cells, advance(1, e.halo(1), h.rw()).on(all()).partitioned(slabs))?;
        flow.parallel_for(inside, advance(-1, h.halo(1), e.rw()).on(all()).partitioned(slabs))
    })?;
    flow.run(&step.repeat(steps.into())?)?;
    let [electric, magnetic] = energy()?;

    let drift = ((electric + magnetic) / initial - 1.0).abs();
    ensure!(drift < 1e-9, "the energy has drifted by {drift:e} of itself");
    let mut out = stdout();
    writeln!(out, "energy: {:.9e}", electric + magnetic)?;
    writeln!(out, "electric: {electric:.9e}")?;
    writeln!(out, "drift: {drift:.3e}")?;
    Ok(writeln!(out, "device: {}", all())?)
}
