//! The heat equation on a square plate, whose rows are dealt out among all ranks and devices.

#[path = "../common/dry_run.rs"]
mod dry_run;
#[path = "../common/exit.rs"]
mod exit;
#[path = "../common/ranks.rs"]
mod ranks;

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
fn step(flow: &Flow, plates: &mut [Data<f64, 2>; 2]) -> stf_core::Result<()> {
    let [old, new] = &*plates;
    flow.parallel_for(new.shape().inner(1), diffuse(old, new.rw()).on(flow.all_devices()))?;
    plates.reverse();
    Ok(())
}

/// The waves after some steps, each of which shrinks each wave by its own factor.
#[derive(Bundle, Clone, Copy)]
struct Waves {
    /// These include the waves' heights.
    down: View<[f64; 3]>,
    across: View<[f64; 3]>,
}

#[device]
impl Waves {
    fn at(self, i: Point<2>) -> f64 {
        let [row, column] = i.coords();
        let mut sum = 0.0;
        for wave in 0..3 {
            sum += self.down[[row]][wave] * self.across[[column]][wave];
        }
        sum
    }
}

fn exact(flow: &Flow, size: usize, steps: u32) -> Bundled<Waves> {
    let angle = PI / (size - 1) as f64;
    let heights = WAVES.map(|(periods, height)| {
        let loss = periods.iter().map(|it| (it * angle / 2.0).sin().powi(2)).sum::<f64>();
        height * (1.0 - 4.0 * RATE * loss).powf(steps.into())
    });
    let [down, across] =
        [(0, heights, "down"), (1, [1.0; 3], "across")].map(|(axis, heights, name)| {
            let sine =
                |wave: usize, at| heights[wave] * (WAVES[wave].0[axis] * angle * at as f64).sin();
            let sines = |at| [0, 1, 2].map(|wave| sine(wave, at));
            flow.data((0..size - 1).map(sines).chain([[0.0; 3]]).collect()).named(name)
        });
    Waves::bundle(&down, &across)
}

#[kernel]
fn start(i: Point<2>, waves: Waves, plate: ViewMut<f64, 2>) {
    plate[i] = waves.at(i);
}

/// Neither result depends on the order of the points. NaN counts as infinitely wrong.
#[kernel]
fn inspect(
    i: Point<2>,
    waves: Waves,
    plate: View<f64, 2>,
    error: Reduce<op::Max, f64>,
    checksum: Reduce<op::Add, u64>,
) {
    error.combine((plate[i] - waves.at(i)).abs().min(f64::INFINITY));
    let [row, column] = i.coords();
    let hash = (plate[i].to_bits() ^ (row << 32 | column) as u64) * 0x9e37_79b9_7f4a_7c15;
    checksum.combine(hash ^ (hash >> 32));
}

fn plates(flow: &Flow, size: usize) -> stf_core::Result<[Data<f64, 2>; 2]> {
    let (plates, waves) =
        (["even", "odd"].map(|name| flow.unwritten([size; 2]).named(name)), exact(flow, size, 0));
    for plate in &plates {
        flow.spread(plate)?;
        flow.parallel_for(plate.shape(), start(&waves, plate.write()).on(flow.all_devices()))?;
    }
    Ok(plates)
}

struct Results {
    plate: Data<f64, 2>,
    error: Data<f64, 0>,
    checksum: Data<u64, 0>,
}

fn simulate(flow: &Flow, size: usize, steps: u32) -> stf_core::Result<Results> {
    let mut plates = plates(flow, size)?;
    (0..steps).try_for_each(|_| step(flow, &mut plates))?;
    let ([plate, _], error, checksum) = (plates, flow.scalar(), flow.scalar());
    let work = inspect(exact(flow, size, steps), &plate, error.write(), checksum.write());
    flow.parallel_for(plate.shape(), work.on(flow.all_devices()))?;
    Ok(Results { plate, error, checksum })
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

    #[command(flatten)]
    ranks: ranks::Ranks,

    /// Run nothing, and report each rank's memory, messages and submission time
    #[arg(long, requires = "ranks")]
    dry_run: bool,
}

fn main() -> std::process::ExitCode {
    exit::exit_code(run(&Args::parse()))
}

fn run(&Args { size, steps, ref png, ref ranks, dry_run }: &Args) -> Result<()> {
    let simulate = |flow: &Flow| simulate(flow, size as usize, steps);
    if dry_run {
        return dry_run::report(ranks.ranks.unwrap_or(1), |flow| simulate(flow).map(drop));
    }
    let unwritable = |path: &Path| format!("cannot write {}", path.display());
    // Before the run, which a bad path would waste.
    let picture = png
        .as_deref()
        .map(|it| File::create(it).with_context(|| unwritable(it)).map(|file| (it, file)));
    let picture = picture.transpose()?;
    let (rank, error, checksum, plate, devices) = ranks.cluster().run(|flow| {
        let Results { plate, error, checksum } = simulate(flow)?;
        let plate = if png.is_some() { flow.take(plate)? } else { Vec::new() };
        Ok((flow.rank(), flow.wait(&error)?, flow.wait(&checksum)?, plate, flow.all_devices()))
    })?;

    ensure!(error < 1e-9, "the temperatures are off by up to {error:e}");
    if rank > 0 {
        return Ok(());
    }
    if let Some((path, file)) = picture {
        write_picture(file, size, &plate).with_context(|| unwritable(path))?;
    }
    let mut out = stdout();
    writeln!(out, "checksum: {checksum:016x}")?;
    writeln!(out, "error: {error:.3e}")?;
    Ok(writeln!(out, "device: {devices}")?)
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
