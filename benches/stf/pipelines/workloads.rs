//! The data of each pipeline, and the check of its result.

use std::time::Instant;

use anyhow::{Result, ensure};
use stf_core::prelude::*;

use super::step::{Intermediates, Water};
use super::{Run, chain, components, fields, measure, response};

/// The same as in `peers/bench.h`: a fixed pseudo-random byte for each index.
fn noise<T: From<u8>>(indices: std::ops::Range<usize>) -> Vec<T> {
    const FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;
    let byte = |index: usize| {
        let mixed = (index as u64 + 1).wrapping_mul(FACTOR);
        ((mixed ^ (mixed >> 32)).wrapping_mul(FACTOR) >> 56) as u8
    };
    indices.map(|index| byte(index).into()).collect()
}

/// The whole chain, as one would fuse it by hand.
#[kernel]
fn fused(i: Point, x: View<f64>, y: View<f64>, total: Reduce<op::Add, f64>) {
    total.combine(chain::of_pair(x[i], y[i]));
}

#[kernel]
fn diffuse(i: Point<2>, old: View<f64, 2>, new: ViewMut<f64, 2>) {
    let down = old[i.offset([-1, 0])] + old[i.offset([1, 0])];
    let across = old[i.offset([0, -1])] + old[i.offset([0, 1])];
    new[i] = old[i] + 0.2 * (down + across - 4.0 * old[i]);
}

#[kernel]
fn laplacian(i: Point<2>, heat: View<f32, 2>, change: ViewMut<f32, 2>) {
    let down = heat[i.offset([-1, 0])] + heat[i.offset([1, 0])];
    let across = heat[i.offset([0, -1])] + heat[i.offset([0, 1])];
    change[i] = down + across - 4.0 * heat[i];
}

#[kernel]
fn advance(i: Point<2>, change: View<f32, 2>, heat: ViewMut<f32, 2>) {
    heat[i] += 0.125 * change[i];
}

/// The README's program.
pub fn plate(run: &Run<'_>, side: usize) -> Result<()> {
    let flow = &run.flow;
    let heat = flow.array([side; 2], noise(0..side * side))?;
    let step = |change: &Data<f32, 2>| {
        flow.parallel_for(heat.shape(), laplacian(heat.periodic(), change.write()))?;
        flow.parallel_for(heat.shape(), advance(change, heat.rw())).map(drop)
    };
    run.time(100, || flow.unwritten(heat.shape()), step)?;
    run.checksum(&[&heat])
}

pub fn harris(run: &Run<'_>, side: usize) -> Result<()> {
    let flow = &run.flow;
    let (grey, out) = (flow.array([side; 2], noise(0..side * side))?, flow.unwritten([side; 2]));
    let between = || response::intermediates(flow, grey.shape());
    run.time(1, between, |between| response::submit(flow, &grey, between, &out))?;
    run.checksum(&[&out])
}

pub fn heat(run: &Run<'_>, side: usize) -> Result<()> {
    let flow = &run.flow;
    let plate = || flow.array([side; 2], noise(0..side * side));
    let (old, new) = (plate()?, plate()?);
    let step = |(): &()| {
        flow.parallel_for(old.shape().inner(1), diffuse(&old, new.rw()))?;
        flow.swap(&old, &new).map(drop)
    };
    run.time(32, || (), step)?;
    run.checksum(&[&old])
}

pub fn chain(run: &Run<'_>, len: usize) -> Result<()> {
    let (flow, values) = (&run.flow, [noise(0..len), noise(len..2 * len)]);
    // The terms are small multiples of 1/4, so the sum is exact in any order.
    let expected: f64 = values[0].iter().zip(&values[1]).map(|(&x, &y)| chain::of_pair(x, y)).sum();
    let (inputs, total) = (values.map(|it| flow.data(it)), flow.scalar());
    run.time(
        1,
        || chain::intermediates(flow, len),
        |between| match run.peer {
            "by-hand" => {
                flow.parallel_for(len, fused(&inputs[0], &inputs[1], total.write())).map(drop)
            }
            _ => chain::submit(flow, &inputs, between, &total),
        },
    )?;
    ensure!(flow.wait(&total)? == expected, "chain: the sum is wrong");
    run.checksum(&[&total])
}

pub fn fdtd(run: &Run<'_>, side: usize) -> Result<()> {
    let fields = fields::Fields::new(&run.flow, side, 0)?;
    let [initial, _] = fields.energy()?;
    run.time(8, || (), |()| fields.step())?;
    let drift = fields.energy()?.iter().sum::<f64>() / initial - 1.0;
    ensure!(drift.abs() < 1e-9, "fdtd: the energy has drifted by {drift:e}");
    run.checksum(&[&fields.e, &fields.h])
}

pub fn fdtd_components(run: &Run<'_>, side: usize) -> Result<()> {
    let len = side.pow(3);
    let component = |at: usize| run.flow.array([side; 3], noise(at * len..(at + 1) * len));
    let fields = [
        [component(0)?, component(1)?, component(2)?],
        [component(3)?, component(4)?, component(5)?],
    ];
    run.time(8, || (), |()| components::step(&run.flow, &fields))?;
    run.checksum(&Vec::from_iter(fields.as_flattened()))
}

pub fn shallow_water(run: &Run<'_>, side: usize) -> Result<()> {
    let (flow, water) = (&run.flow, Water::new(&run.flow, side)?);
    run.time(
        4,
        || Intermediates::new(flow, water.depth.shape()),
        |within| water.step(flow, within),
    )?;
    run.checksum(&water.conserved())
}

/// The time that the optimiser takes for 100,000 tasks: steps of shallow water, each with its own temporaries.
pub fn optimising(run: &Run<'_>) -> Result<()> {
    let (flow, water) = (&run.flow, Water::new(&run.flow, 2048)?);
    let (steps, shape) = (100_000_usize.div_ceil(15), water.depth.shape());
    // The loop makes no turn, so a run only optimises the plan and lays it out.
    let never = flow.value(0_u32);
    let times = measure::repeat(3, || {
        let (start, mut recording) = (Instant::now(), 0.0);
        let plan = flow.record(|| {
            (0..steps).try_for_each(|_| water.step(flow, &Intermediates::new(flow, shape)))?;
            flow.task(never.write(), |_| ())?;
            recording = start.elapsed().as_secs_f64();
            Ok(())
        })?;
        flow.run(&plan.repeat_while(&never)?)?.wait()?;
        let seconds = start.elapsed().as_secs_f64() - recording;
        let joined: usize = plan.explain().groups().iter().map(Vec::len).sum();
        ensure!(
            joined == if run.peer == "stf" { 15 * steps } else { 0 },
            "{joined} tasks were joined"
        );
        Ok(seconds)
    })?;
    measure::report_for(run.peer, run.workload, &times, "ms", 1e3);
    Ok(())
}
