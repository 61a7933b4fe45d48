//! Double buffering: while a kernel works on the chunk in one buffer, the other buffer is emptied
//! and filled again.

#[path = "common/exit.rs"]
mod exit;

use anyhow::{Result, ensure};
use clap::Parser;
use stf_core::prelude::*;

const MAX_CHUNKS: usize = 4096;
const MAX_ELEMENTS: usize = 1 << 28;

#[device]
fn scrambled(x: u32) -> u32 {
    let mut x = x;
    for _ in 0..8 {
        x = (x ^ (x >> 15)) * 0x2c1b_3c6d + 1;
    }
    x
}

#[kernel]
fn scramble(i: Point, buffer: ViewMut<u32>) {
    buffer[i] = scrambled(buffer[i]);
}

/// Each event is recorded anew for every chunk that passes through.
struct Buffer {
    data: Data<u32>,
    filled: Event,
    computed: Event,
    emptied: Event,
}

impl Buffer {
    fn new(data: Data<u32>) -> Self {
        Self { data, filled: Event::new(), computed: Event::new(), emptied: Event::new() }
    }
}

/// Streams chunks of numbers through two buffers on a device, so that copies overlap kernels.
#[derive(Parser)]
#[command(name = "queues", after_help = "STF_TRACE=trace.json shows the overlap.")]
struct Args {
    /// How many chunks there are, up to 4,096
    #[arg(long, value_name = "N", default_value_t = 16)]
    chunks: usize,

    /// The numbers in each; all chunks together hold up to 2^28
    #[arg(long, value_name = "N", default_value_t = 1 << 18)]
    size: usize,
}

fn main() -> std::process::ExitCode {
    exit::exit_code(run(&Args::parse()))
}

fn run(&Args { chunks, size }: &Args) -> Result<()> {
    ensure!((1..=MAX_CHUNKS).contains(&chunks), "--chunks must be from 1 to {MAX_CHUNKS}");
    let most = MAX_ELEMENTS / chunks;
    ensure!((1..=most).contains(&size), "with {chunks} chunks, --size must be from 1 to {most}");
    let numbers = |chunk: usize| (chunk * size) as u32..((chunk + 1) * size) as u32;

    let flow = Flow::new()?;
    let inputs: Vec<_> =
        (0..chunks).map(|chunk| flow.data(numbers(chunk).collect()).named("input")).collect();
    let outputs: Vec<_> = (0..chunks).map(|_| flow.unwritten([size]).named("output")).collect();
    let queue = |name| anyhow::Ok(flow.queue(flow.device(0)?)?.named(name));
    let (upload, compute, download) = (queue("upload")?, queue("compute")?, queue("download")?);
    let buffer = |name| anyhow::Ok(Buffer::new(upload.allocate([size])?.named(name)));
    let buffers = [buffer("even")?, buffer("odd")?];

    let (start, end) = (Event::new(), Event::new());
    upload.record(&start)?;
    for ((input, output), buffer) in inputs.into_iter().zip(&outputs).zip(buffers.iter().cycle()) {
        upload.wait_for(&buffer.emptied)?; // an event that was never recorded is complete
        upload.copy(&input, &buffer.data)?;
        upload.record(&buffer.filled)?;

        compute.wait_for(&buffer.filled)?;
        compute.parallel_for(size, scramble(buffer.data.rw()))?;
        compute.record(&buffer.computed)?;

        download.wait_for(&buffer.computed)?;
        download.copy_to_host(&buffer.data, output)?;
        download.record(&buffer.emptied)?;
    }
    download.record(&end)?;
    for buffer in buffers {
        download.release(buffer.data)?;
    }
    download.wait()?;

    let mut sum = 0;
    for (chunk, output) in outputs.into_iter().enumerate() {
        let found = flow.take(output)?;
        sum += found.iter().map(|&x| u64::from(x)).sum::<u64>();
        ensure!(found.into_iter().eq(numbers(chunk).map(scrambled)), "chunk {chunk} is wrong");
    }
    println!("elements: {}\nsum: {sum}", chunks * size);
    println!("seconds: {:.6}", end.elapsed_since(&start)?.as_secs_f64());
    Ok(())
}
