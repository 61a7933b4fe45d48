//! Finds the corners in a picture, with a pipeline of small kernels that a plan runs strip by strip.

#[path = "../common/exit.rs"]
mod exit;
mod picture;
mod response;
#[path = "../common/timing.rs"]
mod timing;

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use stf_core::Plan;
use stf_core::prelude::*;
use stf_kernels::reduce;

use self::picture::Picture;

/// A corner has at least this share of the strongest response.
const THRESHOLD: f32 = 0.05;

const SQUARE_SIDE: usize = 16;

#[kernel]
fn to_grey(i: Point<2>, picture: View<[u8; 3], 2>, out: ViewMut<f32, 2>) {
    let [red, green, blue] = picture[i];
    out[i] = 0.299 * red as f32 + 0.587 * green as f32 + 0.114 * blue as f32;
}

/// Of equal neighbours, the first counts.
#[kernel]
fn find_peaks(i: Point<2>, x: View<f32, 2>, strongest: f32, is_corner: ViewMut<u8, 2>) {
    let mut is_peak = x[i] > THRESHOLD * strongest.max(0.0);
    for earlier in [[-1, -1], [-1, 0], [-1, 1], [0, -1]] {
        is_peak &=
            (x[i] > x[i.offset(earlier)]) & (x[i] >= x[i.offset([-earlier[0], -earlier[1]])]);
    }
    is_corner[i] = is_peak as u8;
}

/// Returns the plan, and the array in which it marks the corners.
fn record(flow: &Flow, picture: &Data<[u8; 3], 2>) -> stf_core::Result<(Plan, Data<u8, 2>)> {
    let (shape, is_corner) = (picture.shape(), flow.unwritten(picture.shape()).named("is_corner"));
    let plan = flow.record(|| {
        let [grey, responses] = ["grey", "responses"].map(|name| flow.unwritten(shape).named(name));
        let strongest = flow.scalar().named("strongest");
        flow.parallel_for(shape, to_grey(picture, grey.write()))?;
        response::submit(flow, &grey, &response::intermediates(flow, shape), &responses)?;
        flow.parallel_for(shape.inner(2), reduce::<op::Max, _, _>(&responses, strongest.write()))?;
        flow.parallel_for(shape.inner(3), find_peaks(&responses, &strongest, is_corner.write()))
    })?;
    Ok((plan.named("harris"), is_corner))
}

/// Draws a red cross on each.
fn mark(Picture { extents: [_, columns], pixels }: &mut Picture, corners: &[usize]) {
    for (&corner, arm) in corners.iter().flat_map(|corner| (0..=3).map(move |arm| (corner, arm))) {
        for step in [arm, arm * *columns] {
            (pixels[corner - step], pixels[corner + step]) = ([255, 0, 0], [255, 0, 0]);
        }
    }
}

/// Finds the corners in a picture by Harris's method, with the optimiser and without.
#[derive(Parser)]
#[command(name = "harris", after_help = "STF_DEVICES and STF_WORKERS choose where it runs.")]
struct Args {
    /// A PNG file; without one it takes a pattern of squares, and checks that it finds all their corners
    input: Option<PathBuf>,

    /// Draw the picture here, with its corners marked
    #[arg(long, value_name = "FILE")]
    png: Option<PathBuf>,

    /// The side of the pattern
    #[arg(long, value_name = "N", default_value_t = 4096, conflicts_with = "input")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1 << 14))]
    size: u32,

    /// Print what the optimiser does, on standard error
    #[arg(long)]
    explain: bool,
}

fn main() -> std::process::ExitCode {
    exit::exit_code(run(&Args::parse()))
}

fn run(Args { input, png, size, explain }: &Args) -> Result<()> {
    let (mut picture, squares) = match input {
        Some(path) => {
            (Picture::read(path).with_context(|| format!("cannot read {}", path.display()))?, None)
        }
        None => {
            let (picture, squares) = Picture::of_squares(*size as usize, SQUARE_SIDE);
            (picture, Some(squares))
        }
    };
    let (is_corner, times) = timing::with_and_without_optimiser(*explain, |flow, time| {
        let (plan, is_corner) =
            record(flow, &flow.array(picture.extents, picture.pixels.clone())?)?;
        // The first run allocates, and on a GPU compiles.
        flow.run(&plan)?.wait()?;
        time(&plan)?;
        flow.take(is_corner)
    })?;
    let corners = Vec::from_iter((0..is_corner.len()).filter(|&at| is_corner[at] == 1));
    if let Some(squares) = squares {
        ensure!(
            corners.len() == 4 * squares,
            "found {} corners on {squares} squares",
            corners.len()
        );
    }
    if let Some(path) = png {
        mark(&mut picture, &corners);
        picture.write(path).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(write!(stdout(), "corners: {}\n{times}", corners.len())?)
}

#[test]
fn the_pipeline_is_one_group_up_to_its_reduction() {
    let dry_run = stf_core::Machine::cpu(2).dry_run(|flow| {
        insta::assert_snapshot!(record(flow, &flow.unwritten([4096; 2]))?.0.explain());
        Ok(())
    });
    dry_run.unwrap();
}
