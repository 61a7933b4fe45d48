//! Stencils whose halos are inferred, with random reaches, boundaries, shapes and partitioners, against
//! the same on vectors.

use std::env;
use std::ops::Range;

use fastrand::Rng;
use stf_core::prelude::*;
use stf_core::{Partitioner, Result};

use crate::common::{eagerly, seeds, settings};
use crate::{ALONE, cluster, is_under_mpirun, run};

/// The analysis cannot count its turns, so it takes small bands of it to be worth running in slabs.
#[kernel]
fn blend_box(i: Point<2>, low: [i64; 2], high: [i64; 2], x: View<u64, 2>, y: ViewMut<u64, 2>) {
    let mut sum = y[i];
    for row in low[0]..=high[0] {
        sum = 31 * sum + x[i.offset([row, low[1]])] + 7 * x[i.offset([row, high[1]])];
    }
    y[i] = sum;
}

#[kernel]
fn hash_cross(i: Point<2>, x: View<u64, 2>, hash: Reduce<op::Add, u64>) {
    let [row, column] = i.coords();
    let sum = x[i.offset([-1, 0])] + 3 * x[i.offset([2, 0])] + 5 * x[i.offset([0, 1])];
    hash.combine(sum * (1000 * row + column + 1) as u64);
}

const ARRAYS: usize = 3;
const CONSTANT: u64 = 77;
const BOUNDARIES: [Boundary; 4] =
    [Boundary::None, Boundary::Clamped, Boundary::Mirrored, Boundary::Periodic];

#[derive(Clone)]
struct Model {
    extents: [usize; 2],
    values: Vec<u64>,
}

impl Model {
    fn at(&self, coords: [i64; 2], boundaries: [Boundary; 2]) -> u64 {
        let resolve = |axis: usize| {
            let (index, len) = (coords[axis], self.extents[axis] as i64);
            let folded = index.rem_euclid(2 * len);
            match boundaries[axis] {
                Boundary::Clamped => Some(index.clamp(0, len - 1)),
                Boundary::Mirrored => Some(folded.min(2 * len - 1 - folded)),
                Boundary::Periodic => Some(index.rem_euclid(len)),
                _ => (0..len).contains(&index).then_some(index),
            }
        };
        let position = |(row, column)| row as usize * self.extents[1] + column as usize;
        resolve(0).zip(resolve(1)).map_or(CONSTANT, |it| self.values[position(it)])
    }
}

fn points([rows, columns]: &[Range<i64>; 2]) -> impl Iterator<Item = [i64; 2]> {
    rows.clone().flat_map(|row| columns.clone().map(move |column| [row, column]))
}

/// One `blend_box`, from the array `from` into the array `to`.
#[derive(Clone, Debug)]
struct Step {
    from: usize,
    to: usize,
    shape: [Range<i64>; 2],
    low: [i64; 2],
    high: [i64; 2],
    /// `None` for a plain `&x`.
    boundaries: Option<[Boundary; 2]>,
    partitioner: Option<Partitioner>,
}

impl Step {
    fn new(random: &mut Rng, models: &[Model], is_on_ranks: bool) -> Self {
        let to = random.usize(..ARRAYS);
        let from = (to + random.usize(1..ARRAYS)) % ARRAYS;
        let farthest = if random.u8(..6) == 0 { 9 } else { 2 };
        let low = [(); 2].map(|()| random.i64(-farthest..=1));
        let high = low.map(|low| low + random.i64(0..=farthest + 1));
        let boundaries = [(); 2].map(|()| BOUNDARIES[random.usize(..BOUNDARIES.len())]);
        let boundaries = (random.u8(..3) > 0).then_some(boundaries);
        let shape = [0, 1].map(|axis| {
            let (mut start, mut end) = (0, models[to].extents[axis] as i64);
            if boundaries.is_none() {
                end = end.min(models[from].extents[axis] as i64 - high[axis]).max(0);
                start = (-low[axis]).clamp(0, end);
            }
            if random.u8(..5) == 0 {
                start = random.i64(start..=end);
                end = random.i64(start..=end);
            }
            start..end
        });
        let tiled = Partitioner::tiled(random.usize(2..12));
        let rule = [Partitioner::cyclic(), tiled, Partitioner::blocked()][random.usize(..5).min(2)];
        // A partitioner would keep a kernel off the bands.
        let partitioner = (!is_on_ranks).then(|| rule.along(random.usize(..3) / 2));
        Self { from, to, shape, low, high, boundaries, partitioner }
    }

    fn submit(&self, flow: &Flow, data: &[Data<u64, 2>]) -> Result<()> {
        let (x, y) = (&data[self.from], data[self.to].rw());
        let mut work = match self.boundaries {
            Some(axes) => blend_box(self.low, self.high, x.boundary(axes).constant(CONSTANT), y),
            None => blend_box(self.low, self.high, x, y),
        };
        if let Some(rule) = self.partitioner {
            work = work.partitioned(rule);
        }
        flow.parallel_for(self.shape.clone(), work.on(flow.all_devices())).map(drop)
    }

    fn apply(&self, models: &mut [Model]) {
        let (x, y) = (models[self.from].clone(), &mut models[self.to]);
        let boundaries = self.boundaries.unwrap_or_default();
        for [row, column] in points(&self.shape) {
            let sum = &mut y.values[row as usize * y.extents[1] + column as usize];
            for row in row + self.low[0]..=row + self.high[0] {
                let [left, right] =
                    [self.low[1], self.high[1]].map(|it| x.at([row, column + it], boundaries));
                *sum = sum.wrapping_mul(31).wrapping_add(left).wrapping_add(right.wrapping_mul(7));
            }
        }
    }
}

fn check_hash(flow: &Flow, x: &Data<u64, 2>, model: &Model, boundary: Boundary) -> Result<bool> {
    let hash = flow.scalar();
    let work = hash_cross(x.boundary([boundary; 2]), hash.write());
    flow.parallel_for(x.shape(), work.on(flow.all_devices()))?;
    let shape = model.extents.map(|it| 0..it as i64);
    let terms = points(&shape).map(|[row, column]| {
        let cross = [([row - 1, column], 1), ([row + 2, column], 3), ([row, column + 1], 5)];
        let sum = cross.map(|(at, weight)| model.at(at, [boundary; 2]).wrapping_mul(weight));
        sum.into_iter().fold(0, u64::wrapping_add).wrapping_mul((1000 * row + column + 1) as u64)
    });
    Ok(flow.wait(&hash)? == terms.fold(0, u64::wrapping_add))
}

fn random_stencils(flow: &Flow, seed: u64) -> Result<()> {
    let mut random = Rng::with_seed(seed);
    // A GPU runs only the first of these sizes in slabs.
    let extents = match seed % if flow.ranks() > 1 { 4 } else { 2 } {
        0 => [random.usize(130..150), random.usize(130..150)],
        _ => [random.usize(1..50), random.usize(1..40)],
    };
    let mut models = Vec::from_iter((0..ARRAYS).map(|_| {
        let is_other = random.u8(..6) == 0;
        let extents = extents.map(|it| if is_other { random.usize(1..it + 8) } else { it });
        Model { extents, values: (0..extents[0] * extents[1]).map(|_| random.u64(..)).collect() }
    }));
    let data = models.iter().map(|it| flow.array(it.extents, it.values.clone()));
    let data = data.collect::<Result<Vec<_>>>()?;
    data.iter().filter(|_| random.u8(..6) > 0).try_for_each(|it| flow.spread(it))?;
    for _ in 0..10 {
        let steps = [(); 2].map(|()| Step::new(&mut random, &models, flow.ranks() > 1));
        let submit = || steps.iter().try_for_each(|it| it.submit(flow, &data));
        // A rank replays its share from the fourth run on.
        let runs = if random.u8(..5) == 0 { 5 } else { 1 };
        if runs > 1 {
            let plan = flow.record(submit)?;
            (0..runs).try_for_each(|_| flow.run(&plan).map(drop))?;
        } else {
            submit()?;
        }
        (0..runs).for_each(|_| steps.iter().for_each(|it| it.apply(&mut models)));
        let (x, model) = (&data[steps[1].to], &models[steps[1].to]);
        let is_right = match random.usize(..8) {
            0 => flow.wait(x)? == model.values,
            boundary @ 1..4 => check_hash(flow, x, model, BOUNDARIES[boundary])?,
            _ => true,
        };
        assert!(is_right, "seed {seed}: {steps:?}");
    }
    for (data, model) in data.into_iter().zip(models) {
        assert!(flow.take(data)? == model.values, "seed {seed}");
    }
    Ok(())
}

#[test]
fn random_stencils_on_ranks_give_the_sequential_result() {
    for seed in seeds(12) {
        let cluster = cluster(2 + seed as usize % 3);
        let cluster = if seed % 5 < 2 { cluster.shuffled(seed) } else { cluster };
        run(cluster, move |flow| random_stencils(flow, seed)).unwrap();
    }
}

#[test]
fn random_stencils_on_several_devices_give_the_sequential_result() {
    // CPU devices share their memory, so they have little to test.
    let count = if env::var_os("STF_TEST_GPUS").is_some() { 36 } else { 3 };
    for seed in seeds(count).filter(|_| !is_under_mpirun()) {
        let _alone = ALONE.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        eagerly(settings(2 + seed as usize % 3, 2), move |flow| random_stencils(flow, seed));
    }
}
