//! What the scheduler decides for a pipeline on four H100s, worked out on any machine.

use clap::Parser;
use stf_core::prelude::*;
use stf_core::{Machine, Result};
use stf_kernels::{Algorithms, axpy, dot};

const SIDE: usize = 8192;

#[kernel]
fn smooth(i: Point<2>, from: View<f32, 2>, to: ViewMut<f32, 2>) {
    let around = from[i.offset([-1, 0])] + from[i.offset([1, 0])];
    to[i] = 0.25 * (around + from[i.offset([0, -1])] + from[i.offset([0, 1])]);
}

/// Sharpens an image on each device, and then stacks them all on the first.
fn pipeline(flow: &Flow) -> Result<()> {
    let mut images = Vec::new();
    for at in 0..flow.devices() {
        let place = flow.device(at)?;
        let [image, blurred] =
            ["image", "blurred"].map(|name| flow.unwritten([SIDE; 2]).named(format!("{name}{at}")));
        flow.section(format!("frame{at}"), || {
            let load = Task::new(image.overwrite(), |mut image| image.as_mut_slice().fill(1.0));
            flow.submit(load.named("load"))?;
            let inside = image.shape().inner(1);
            flow.parallel_for(inside, smooth(&image, blurred.overwrite()).on(place))?;
            flow.parallel_for(inside, axpy(-0.5, &blurred, image.rw()).named("sharpen").on(place))
        })?;
        images.push(image);
    }
    let (stack, energy) = (&images[0], flow.scalar().named("energy"));
    let turned = flow.unwritten([SIDE; 2]).named("turned");
    let combine = flow.record(|| {
        for image in &images[1..] {
            flow.parallel_for(stack.shape(), axpy(1.0, image, stack.rw()).named("add"))?;
        }
        Algorithms::new(flow).transpose(stack, &turned)?;
        flow.parallel_for(stack.shape(), dot(stack, stack, energy.write()))
    })?;
    flow.run(&combine.named("combine"))?;
    let save = Task::new((&turned, &energy), |(_, energy)| println!("energy: {energy}"));
    flow.submit(save.named("save")).map(drop)
}

/// Prints a pipeline's schedule for a machine with H100s. It needs no GPU, and runs nothing.
#[derive(Parser)]
#[command(name = "schedule")]
struct Args {
    /// How many GPUs the machine has
    #[arg(long, value_name = "N", default_value_t = 4)]
    gpus: usize,

    /// Print the graph for Graphviz instead
    #[arg(long)]
    dot: bool,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let schedule = Machine::h100s(args.gpus).dry_run(pipeline)?;
    let text =
        if args.dot { schedule.graph().clone().reduced().to_dot() } else { schedule.to_string() };
    std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes())?;
    let between_gpus =
        schedule.transfers().iter().filter(|it| ![it.from(), it.to()].contains(&"host"));
    anyhow::ensure!(between_gpus.count() == args.gpus - 1, "each other GPU should send one image");
    Ok(())
}

/// After a change to the pipeline, `cargo insta review` shows what that has done to the schedule.
#[test]
fn the_schedule_on_four_h100s() {
    insta::assert_snapshot!(Machine::h100s(4).dry_run(pipeline).unwrap());
}
