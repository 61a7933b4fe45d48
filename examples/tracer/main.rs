//! A small path tracer: enums, options, iterators and the library's vectors in a kernel.

#[path = "../common/exit.rs"]
mod exit;
mod paths;
mod scene;

use std::fs::File;
use std::io::{BufWriter, Write, stdout};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use stf_core::prelude::*;
use stf_kernels::reduce;

use crate::paths::{Camera, pixel, trace};
use crate::scene::{Scene, Vec3};

/// The host computes about this many pixels again.
const CHECKED_PIXELS: usize = 64;

/// Draws spheres of paint, metal and glass by following random paths of light.
#[derive(Parser)]
#[command(name = "tracer", after_help = "STF_DEVICES and STF_WORKERS choose where it runs.")]
struct Args {
    /// The columns of the picture
    #[arg(long, value_name = "N", default_value_t = 640)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=8192))]
    width: u32,

    /// Its rows
    #[arg(long, value_name = "N", default_value_t = 360)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=8192))]
    height: u32,

    /// The paths through each pixel
    #[arg(long, value_name = "S", default_value_t = 64)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1 << 16))]
    samples: u32,

    /// Write the picture here
    #[arg(long, value_name = "FILE")]
    png: Option<PathBuf>,
}

fn camera(extents: [usize; 2]) -> Camera {
    Camera::new(Vec3::new(0.0, 2.0, 8.0), Vec3::new(0.0, 0.7, 0.0), extents)
}

/// The pixels, and their mean brightness.
fn render(
    flow: &Flow,
    scene: Scene,
    extents: [usize; 2],
    samples: u32,
) -> Result<(Vec<Vec3>, f32)> {
    let (picture, sum) = (flow.unwritten(extents).named("picture"), flow.scalar());
    let work = trace(scene, camera(extents), samples, picture.write());
    flow.parallel_for(picture.shape(), work.on(flow.all_devices()))?;
    let work = reduce::<op::Add, _, _>(&picture, sum.write());
    flow.parallel_for(picture.shape(), work.on(flow.all_devices()))?;
    let brightness = flow.wait(&sum)?.element_sum() / (3 * picture.len()) as f32;
    Ok((flow.take(picture)?, brightness))
}

fn write_picture(file: File, width: u32, height: u32, pixels: &[Vec3]) -> Result<()> {
    let mut encoder = png::Encoder::new(BufWriter::new(file), width, height);
    encoder.set_color(png::ColorType::Rgb);
    let bytes =
        |light: &Vec3| light.to_array().map(|it| (255.0 * it.powf(1.0 / 2.2)).round() as u8);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&Vec::from_iter(pixels.iter().flat_map(bytes)))?;
    Ok(writer.finish()?)
}

fn main() -> std::process::ExitCode {
    exit::exit_code(run(&Args::parse()))
}

fn run(&Args { width, height, samples, ref png }: &Args) -> Result<()> {
    let unwritable = |path: &Path| format!("cannot write {}", path.display());
    // Before the run, which a bad path would waste.
    let output = png
        .as_deref()
        .map(|it| File::create(it).with_context(|| unwritable(it)).map(|file| (it, file)));
    let output = output.transpose()?;
    let (flow, scene) = (Flow::new()?, Scene::still_life());

    // This comes first, so that the time below leaves out the compiling for a GPU.
    let (_, in_furnace) = render(&flow, scene.in_furnace(), [18, 32], 2)?;
    let furnace_error = (in_furnace - 1.0).abs();
    ensure!(furnace_error < 5e-3, "a white furnace has a brightness of {in_furnace}, not 1");

    let (extents @ [_, columns], start) = ([height as usize, width as usize], Instant::now());
    let (pixels, brightness) = render(&flow, scene, extents, samples)?;
    let seconds = start.elapsed().as_secs_f64();

    // A step that is odd seldom keeps to one column.
    for at in (0..pixels.len()).step_by((pixels.len() / CHECKED_PIXELS) | 1) {
        let place = [at / columns, at % columns].map(|it| it as i64);
        let (found, expected) = (pixels[at], pixel(&scene, &camera(extents), samples, place));
        ensure!(found == expected, "pixel {place:?} is {found:?}, but {expected:?} on the host");
    }
    if let Some((path, file)) = output {
        write_picture(file, width, height, &pixels).with_context(|| unwritable(path))?;
    }
    let mut out = stdout();
    writeln!(out, "brightness: {brightness:.5}")?;
    writeln!(out, "furnace error: {furnace_error:.3e}")?;
    writeln!(out, "paths per second: {:.3e}", pixels.len() as f64 * f64::from(samples) / seconds)?;
    Ok(writeln!(out, "device: {}", flow.all_devices())?)
}
