//! Growth of the bookkeeping for the regions of one array.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::flow;

/// Updates each of that many regions, which take every `size`th element.
pub fn interleaved(size: usize) -> Result<Duration> {
    let (flow, len) = (flow()?, 4 * size);
    let all = flow.data(vec![0; len]);
    let start = Instant::now();
    for first in 0..size {
        let region = all.slice(first..len)?.step_by([size])?;
        flow.task(region.rw(), move |region| region.fill(first))?;
    }
    ensure!(flow.wait(&all)?.into_iter().eq((0..len).map(|at| at % size)), "an update was lost");
    Ok(start.elapsed())
}

/// Updates each tile of a cube that has about that many.
pub fn tiles_3d(size: usize) -> Result<Duration> {
    let (flow, side) = (flow()?, 2 * (size as f64).cbrt().round() as usize);
    let cube = flow.array([side; 3], vec![0; side.pow(3)])?;
    let start = Instant::now();
    for (_, tile) in cube.tiles([2; 3])?.iter() {
        flow.task(tile.rw(), |mut tile| tile.as_mut_slice().iter_mut().for_each(|it| *it += 1))?;
    }
    ensure!(flow.wait(&cube)?.into_iter().all(|it| it == 1), "an update was lost");
    Ok(start.elapsed())
}

/// Writes each tile in turn, and after each reads it through the whole.
pub fn tile_and_whole(size: usize) -> Result<Duration> {
    let flow = flow()?;
    let (all, sum) = (flow.data(vec![0; 4 * size]), flow.value(0));
    let start = Instant::now();
    for (at, (_, tile)) in all.tiles([4])?.iter().enumerate() {
        flow.task(tile.overwrite(), |tile| tile.fill(1))?;
        flow.task((&all, sum.rw()), move |(all, sum)| *sum += all[4 * at])?;
    }
    ensure!(flow.wait(&sum)? == size, "an update was lost");
    Ok(start.elapsed())
}
