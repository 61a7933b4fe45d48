//! The heat equation on a square plate, whose rows are dealt out among all devices.

#[path = "../common/exit.rs"]
mod exit;

use std::f64::consts::PI;
use std::fs::File;
use std::io::{BufWriter, Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use stf_core::prelude::*;

/// The diffusivity, times the time step, over the square of the spacing. Up to 1/4 is stable.
const RATE: f64 = 0.2;

/// The plate starts as a sum of waves: the half periods of each down and across, and its height.
const WAVES: [([f64; 2], f64); 3] = [([1.0, 1.0], 1.0), ([3.0, 5.0], 0.5), ([17.0, 12.0], 0.25)];

#[kernel]
fn diffuse(i: Point<2>, old: View<f64, 2>, new: ViewMut<f64, 2>) {
    let down = old[i.offset([-1, 0])] + old[i.offset([1, 0])];
    let across = old[i.offset([0, -1])] + old[i.offset([0, 1])];
    new[i] = old[i] + RATE * (down + across - 4.0 * old[i]);
}

/// The edge stays at 0, so a step writes only the inside.
fn step(flow: &Flow, [old, new]: &mut [Data<f64, 2>; 2]) -> stf_core::Result<()> {
    flow.parallel_for(new.shape().inner(1), diffuse(old.halo(1), new.rw()).on(flow.all_devices()))?;
    std::mem::swap(old, new);
    Ok(())
}

/// Each step shrinks each wave by its own factor, so the result is known. It comes row by row.
fn exact(size: usize, steps: u32) -> impl Iterator<Item = f64> {
    let angle = PI / (size - 1) as f64;
    let waves = WAVES.map(|(periods, height)| {
        let factor = 1.0
            - 4.0 * RATE * periods.iter().map(|it| (it * angle / 2.0).sin().powi(2)).sum::<f64>();
        let sine = |periods: f64, at| {
            if at + 1 < size { (periods * angle * at as f64).sin() } else { 0.0 }
        };
        (
            periods.map(|it| Vec::from_iter((0..size).map(|at| sine(it, at)))),
            height * factor.powf(steps.into()),
        )
    });
    (0..size * size).map(move |at| {
        waves
            .iter()
            .map(|([down, across], height)| height * down[at / size] * across[at % size])
            .sum()
    })
}

fn plates(flow: &Flow, size: usize) -> stf_core::Result<[Data<f64, 2>; 2]> {
    let plates = ["even", "odd"].map(|name| flow.unwritten([size; 2]).named(name));
    for plate in &plates {
        let start = Task::new(plate.write(), move |mut plate| {
            plate.as_mut_slice().iter_mut().zip(exact(size, 0)).for_each(|(cell, it)| *cell = it);
        });
        flow.submit(start.named("start"))?;
    }
    Ok(plates)
}

/// From blue for the coldest that the plate can be to red for the hottest.
fn write_picture(file: File, size: u32, plate: &[f64]) -> Result<()> {
    let hottest: f64 = WAVES.iter().map(|(_, height)| height).sum();
    let mut encoder = png::Encoder::new(BufWriter::new(file), size, size);
    encoder.set_color(png::ColorType::Rgb);
    let colour = |heat: f64| {
        [1.0 + heat.min(0.0), 1.0 - heat.abs(), 1.0 - heat.max(0.0)].map(|it| (255.0 * it) as u8)
    };
    let mut writer = encoder.write_header()?;
    writer
        .write_image_data(&Vec::from_iter(plate.iter().flat_map(|heat| colour(heat / hottest))))?;
    Ok(writer.finish()?)
}

/// Lets waves of heat fade on a plate whose edge is cold.
#[derive(Parser)]
#[command(name = "heat", after_help = "STF_DEVICES and STF_WORKERS choose where it runs.")]
struct Args {
    /// The side of the plate
    #[arg(long, value_name = "N", default_value_t = 1024)]
    #[arg(value_parser = clap::value_parser!(u32).range(2..=1 << 16))]
    size: u32,

    /// How many time steps
    #[arg(long, value_name = "S", default_value_t = 200)]
    steps: u32,

    /// Draw the final temperatures here
    #[arg(long, value_name = "FILE")]
    png: Option<PathBuf>,
}

fn main() -> std::process::ExitCode {
    exit::exit_code(run(&Args::parse()))
}

fn run(&Args { size, steps, ref png }: &Args) -> Result<()> {
    let unwritable = |path: &Path| format!("cannot write {}", path.display());
    let flow = Flow::new()?;
    // Before the run, which a bad path would waste.
    let picture = png
        .as_deref()
        .map(|it| File::create(it).with_context(|| unwritable(it)).map(|file| (it, file)));
    let (picture, mut plates) = (picture.transpose()?, plates(&flow, size as usize)?);
    (0..steps).try_for_each(|_| step(&flow, &mut plates))?;
    let plate = flow.freeze(&plates[0])?;

    let errors =
        plate.iter().zip(exact(size as usize, steps)).map(|(found, exact)| (found - exact).abs());
    let error = errors.max_by(f64::total_cmp).unwrap_or(0.0);
    ensure!(error < 1e-9, "the temperatures are off by up to {error:e}");
    if let Some((path, file)) = picture {
        write_picture(file, size, &plate).with_context(|| unwritable(path))?;
    }
    let checksum = plate.iter().fold(0xcbf2_9ce4_8422_2325_u64, |hash, heat| {
        let hash = (hash ^ heat.to_bits()).wrapping_mul(0x100_0000_01b3);
        hash ^ (hash >> 32)
    });
    let mut out = stdout();
    writeln!(out, "checksum: {checksum:016x}")?;
    writeln!(out, "error: {error:.3e}")?;
    Ok(writeln!(out, "device: {}", flow.all_devices())?)
}

/// A row is 64 KiB, and each GPU's part of a plate 128 MiB.
#[test]
fn a_steady_step_on_four_gpus_moves_only_halo_rows() {
    let program = |flow: &Flow| {
        let mut plates = plates(flow, 8192)?;
        (0..2).try_for_each(|_| step(flow, &mut plates))?;
        flow.section("steady", || (0..2).try_for_each(|_| step(flow, &mut plates)))
    };
    let schedule = stf_core::Machine::h100s(4).dry_run(program).unwrap();
    let steady: Vec<_> =
        schedule.transfers().iter().filter(|it| it.task().starts_with("steady")).collect();
    assert!(steady.len() == 2 * 6 && steady.iter().all(|copy| copy.bytes() == 8 * 8192));
    let text = schedule.to_string();
    insta::assert_snapshot!(
        Vec::from_iter(text.lines().filter(|it| !it.contains(" waits for "))).join("\n")
    );
}
