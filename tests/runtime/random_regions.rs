//! Random programs over regions, with reshapes, swaps, commutative updates, halos, plans and too little memory, give
//! the result of running their tasks in order.

use fastrand::Rng;
use stf_core::prelude::*;
use stf_core::{
    ColumnMajor, EarliestFinish, ErrorKind, HostView, HostViewMut, Layout, Partitioner, Place,
    Result,
};

use crate::common::{devices, on, seeds};
use crate::modelled_region::{Region, points, position};

const EXTENTS: [usize; 2] = [30, 22];
const ARRAYS: usize = 5;

/// Four of the arrays, of which a task needs up to two and the streams take one.
const MEMORY_CAP: usize = 4 * 8 * EXTENTS[0] * EXTENTS[1] + 2000;

#[derive(Clone, Copy, Element)]
#[repr(C)]
struct Recipe {
    /// What the old value is multiplied by. With 0 it is not read, and with 1 tasks commute.
    kept: u64,
    salt: u64,
    shift: [i64; 2],
    /// The row at which the task fails, or none.
    fails_at: i64,
}

#[kernel]
fn blend(i: Point<2>, recipe: Recipe, from: View<u64, 2>, to: ViewMut<u64, 2>) {
    assert!(i.coords()[0] != recipe.fails_at, "injected");
    let near = i.offset(recipe.shift);
    let added = if from.shape().contains(near.coords()) { from[near] * 3 } else { 0 };
    to[i] = if recipe.kept > 0 { recipe.kept * to[i] } else { 0 } + added + recipe.salt;
}

impl Recipe {
    fn apply(
        self,
        [row, column]: [usize; 2],
        old: u64,
        from: impl Fn([usize; 2]) -> Option<u64>,
    ) -> u64 {
        let near = [
            row.wrapping_add_signed(self.shift[0] as isize),
            column.wrapping_add_signed(self.shift[1] as isize),
        ];
        let added = from(near).unwrap_or(0).wrapping_mul(3);
        self.kept.wrapping_mul(old).wrapping_add(added).wrapping_add(self.salt)
    }

    fn on_host(
        self,
    ) -> impl Fn((HostView<'_, u64, 2>, HostViewMut<'_, u64, 2>)) -> Result<(), &'static str> {
        move |(from, mut to)| {
            for at in points(to.extents()) {
                to[at] = self
                    .apply(at, to[at], |near| position(near, from.extents()).map(|_| from[near]));
            }
            if self.fails_at >= 0 { Err("injected") } else { Ok(()) }
        }
    }
}

struct Step {
    /// `None` for a swap.
    recipe: Option<Recipe>,
    from: Region,
    to: Region,
}

struct Program<'a> {
    flow: &'a Flow,
    rng: Rng,
    /// The whole arrays come first.
    regions: Vec<Region>,
    /// `None` for what a failure has left.
    model: Vec<Option<u64>>,
    may_fail: bool,
}

impl Program<'_> {
    fn pick(&mut self) -> Region {
        let at = self.rng.usize(..self.regions.len());
        self.regions[at].clone()
    }

    fn place(&mut self) -> Place {
        let (first, devices) = (self.rng.usize(..self.flow.devices()), self.flow.devices());
        let grid = self.flow.grid(first..self.rng.usize(first + 1..=devices));
        grid.ok().filter(|_| self.rng.bool()).unwrap_or(self.flow.all_devices())
    }

    /// Returns what it does, unless it is rightly refused.
    fn submit(&mut self) -> Result<Option<Step>> {
        let (from, to, place) = (self.pick(), self.pick(), self.place());
        let (flow, rng) = (self.flow, &mut self.rng);
        if rng.u8(..8) == 0
            && let Some(from) = from.shaped_like(&to, rng)
            && !from.data.overlaps(&to.data)
        {
            flow.swap(&from.data, &to.data)?;
            return Ok(Some(Step { recipe: None, from, to }));
        }
        let (mode, fails) = (rng.usize(..4), self.may_fail && rng.u8(..40) == 0);
        let recipe = Recipe {
            kept: [0, 31, 1, 1][mode],
            salt: rng.u64(..),
            shift: [rng.i64(-2..=2), rng.i64(-1..=1)],
            fails_at: if fails { rng.i64(0..to.extents()[0] as i64) } else { -1 },
        };
        let rule =
            [Partitioner::blocked(), Partitioner::cyclic(), Partitioner::tiled(rng.usize(2..9))];
        let (rule, axis) = (rule[rng.usize(..5).saturating_sub(2)], rng.usize(..2));
        let halo =
            [usize::MAX, 3, recipe.shift[axis].unsigned_abs() as usize][rng.usize(..4).min(2)];
        let kind = rng.u8(..4);
        macro_rules! submit {
            ($access:expr) => {
                if kind == 0 {
                    flow.submit(Task::new((&from.data, $access), recipe.on_host()).fallible())
                } else {
                    let work =
                        blend(recipe, from.data.halo(halo), $access).partitioned(rule.along(axis));
                    flow.parallel_for(
                        to.data.shape(),
                        if kind == 1 { work } else { work.on(place) },
                    )
                }
            };
        }
        let submitted = match mode {
            0 => submit!(to.data.overwrite()),
            1 => submit!(to.data.rw()),
            2 => submit!(to.data.commute()),
            _ => submit!(to.data.accumulate::<op::Add>()),
        };
        let mut cells = to.cells.clone();
        cells.sort_unstable();
        let overlap = from.cells.iter().any(|cell| cells.binary_search(cell).is_ok());
        assert_eq!(from.data.overlaps(&to.data), overlap);
        if overlap {
            assert_eq!(submitted.unwrap_err().kind(), ErrorKind::Overlap);
            return Ok(None);
        }
        submitted.map(|_| Some(Step { recipe: Some(recipe), from, to }))
    }

    fn follow(&mut self, Step { recipe, from, to }: &Step) {
        let Some(recipe) = recipe else {
            return from.cells.iter().zip(&to.cells).for_each(|(&a, &b)| self.model.swap(a, b));
        };
        let values = |region: &Region| {
            region.cells.iter().map(|&it| self.model[it]).collect::<Option<Vec<_>>>()
        };
        let old = if recipe.kept > 0 { values(to) } else { Some(vec![0; to.cells.len()]) };
        let inputs = values(from).zip(old).filter(|_| recipe.fails_at < 0);
        for (nth, (at, &cell)) in points(to.extents()).zip(&to.cells).enumerate() {
            self.model[cell] = inputs.as_ref().map(|(read, old)| {
                recipe.apply(at, old[nth], |near| Some(read[position(near, from.extents())?]))
            });
        }
    }

    fn plan(&mut self) -> Result<()> {
        let (flow, mut steps) = (self.flow, Vec::new());
        let plan = flow.record(|| {
            (0..self.rng.usize(1..6)).try_for_each(|_| self.submit().map(|step| steps.extend(step)))
        })?;
        for turns in [1, 2] {
            flow.run(&if turns == 1 { plan.clone() } else { plan.repeat(turns)? })?;
            (0..turns).flat_map(|_| &steps).for_each(|step| self.follow(step));
            self.submit()?.iter().for_each(|step| self.follow(step));
        }
        Ok(())
    }

    /// Poison can spread through a whole to elements that the model still has.
    fn observe(&self, region: &Region) {
        let Ok(found) = self.flow.wait(&region.data).inspect_err(|error| {
            assert!(self.may_fail && error.to_string().contains("injected"), "{error}");
        }) else {
            return;
        };
        let [rows, columns] = region.extents();
        let is_row_major = region.data.layout() == Layout::RowMajor;
        let value = |[i, j]: [usize; 2]| {
            Some(found[if is_row_major { i * columns + j } else { j * rows + i }])
        };
        assert!(
            points([rows, columns]).map(value).eq(region.cells.iter().map(|&it| self.model[it])),
            "{:?}",
            region.data
        );
    }
}

fn run(flow: &Flow, seed: u64) -> Result<()> {
    let (mut rng, len) = (Rng::with_seed(seed), EXTENTS[0] * EXTENTS[1]);
    let whole = |at: usize| {
        let values = vec![at as u64; len];
        let data = if at < 3 {
            flow.array(EXTENTS, values)
        } else {
            flow.array(ColumnMajor(EXTENTS), values)
        };
        Ok(Region { data: data?, cells: (at * len..(at + 1) * len).collect() })
    };
    let regions = (0..ARRAYS).map(whole).collect::<Result<_>>()?;
    let (model, most) = (
        (0..ARRAYS * len).map(|cell| Some((cell / len) as u64)).collect(),
        ARRAYS + rng.usize(..12),
    );
    let mut program = Program { flow, rng, regions, model, may_fail: seed % 5 == 4 };
    for _ in 0..60 {
        match program.rng.u8(..100) {
            0..6 => {
                let region = program.pick();
                program.observe(&region);
            }
            6..24 => {
                let new = program.pick().cut(&mut program.rng)?;
                program.regions.extend(new);
                let dropped = program.regions.len().saturating_sub(most);
                program.regions.drain(ARRAYS..ARRAYS + dropped);
            }
            24..30 => program.plan()?,
            _ => program.submit()?.iter().for_each(|step| program.follow(step)),
        }
    }
    program.regions.iter().rev().for_each(|region| program.observe(region));
    if let Err(unseen) = flow.wait_all() {
        let mut all = [&unseen].into_iter().chain(unseen.others());
        assert!(all.all(|error| error.to_string().contains("injected")), "{unseen}");
    }
    Ok(())
}

#[test]
fn random_programs_over_regions_give_the_sequential_result() {
    for seed in seeds(90) {
        println!("seed {seed}");
        let devices = devices(1 + seed as usize % 3);
        let devices = if devices.starts_with("cuda") { format!("{devices}+cpu") } else { devices };
        let settings = Flow::builder().devices(devices).workers([1, 2, 8, 2][seed as usize % 4]);
        let settings = if seed % 2 == 0 { settings.memory_cap([MEMORY_CAP]) } else { settings };
        on(
            if seed % 7 == 0 { settings.placement(EarliestFinish) } else { settings },
            move |flow| run(flow, seed),
        );
    }
}
