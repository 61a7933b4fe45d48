//! One random program: it chooses operations, submits them, and compares what it sees with the model.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use stf_core::prelude::*;
use stf_core::{ColumnMajor, Error, ErrorKind, Layout, Plan, Result};

use super::model::{Cell, Model, rebind};
use super::operation::{Access, Blend, Operation, Recipe, Runner, Target};
use crate::modelled_region::{Region, points};

const STEPS: usize = 50;

/// The first is column-major, and the second starts unwritten.
const ARRAYS: usize = 4;
const MOST_REGIONS: usize = 10;

/// What all programs on one flow add to, through slices that overlap.
pub struct Totals {
    pub counts: Data<u64>,
    expected: AtomicU64,
}

impl Totals {
    pub fn new(flow: &Flow) -> Self {
        Self { counts: flow.data(vec![0; 10]), expected: AtomicU64::new(0) }
    }

    /// Comes after all programs.
    pub fn check(&self, flow: &Flow, may_fail: bool) -> Result<()> {
        assert_eq!(flow.wait(&self.counts)?.iter().sum::<u64>(), self.expected.load(Relaxed));
        match flow.wait_all() {
            Err(unseen)
                if may_fail && [&unseen].into_iter().chain(unseen.others()).all(is_injected) =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }
}

fn is_injected(error: &Error) -> bool {
    error.root_cause().to_string().contains("injected")
}

pub struct Program<'a> {
    target: Target<'a>,
    rng: Rng,
    /// The whole arrays come first.
    regions: Vec<Region>,
    plans: Vec<(Plan, Vec<Operation>)>,
    events: [Event; 2],
    model: Model,
    may_fail: bool,
}

impl<'a> Program<'a> {
    pub fn new(flow: &'a Flow, totals: &'a Totals, seed: u64, may_fail: bool) -> Result<Self> {
        let mut rng = Rng::with_seed(seed);
        // The large arrays travel between ranks without a copy.
        let extents = if seed % 32 == 30 { [70, 70] } else { [rng.usize(2..9), rng.usize(2..7)] };
        let (len, mut regions) = (extents[0] * extents[1], Vec::new());
        let mut values = Vec::from_iter((0..ARRAYS * len).map(|_| rng.u64(..)).chain([0]));
        values[len..2 * len].fill(0);
        for (at, own) in values.chunks_exact(len).enumerate() {
            let by_columns = points([extents[1], extents[0]]).map(|[j, i]| own[i * extents[1] + j]);
            let data = match at {
                0 => flow.array(ColumnMajor(extents), by_columns.collect())?,
                1 => flow.unwritten(extents),
                _ => flow.array(extents, own.to_vec())?,
            };
            regions.push(Region {
                data: data.named(format!("a{at}")),
                cells: (at * len..(at + 1) * len).collect(),
            });
        }
        let places = [flow.device(0)?, flow.all_devices(), flow.device(flow.devices() - 1)?];
        let [first, second, third] = places.map(|place| flow.queue(place));
        let target = Target { flow, queues: [first?, second?, third?], sum: flow.value(0), totals };
        let model = Model {
            cells: values.into_iter().map(Cell::Known).collect(),
            counted: 0,
            has_failed: false,
            doubtful: HashSet::new(),
        };
        let (plans, events) = (Vec::new(), [Event::new(), Event::new()]);
        let mut program = Self { target, rng, regions, plans, events, model, may_fail };

        // Once some of an array has been written, the rest of it is zero.
        let part = program.regions[1].cut(&mut program.rng)?.swap_remove(0);
        let first = program.blend(program.regions[2].clone(), part, Access::Write);
        program.perform(&Operation::Blend(first))?;
        (0..program.rng.usize(..7)).try_for_each(|_| program.cut())?;
        Ok(program)
    }

    pub fn run(mut self) -> Result<()> {
        for _ in 0..STEPS {
            if let Some(region) = self.step()? {
                self.compare(&region, self.target.flow.wait(&region.data));
            }
        }
        self.finish();
        Ok(())
    }

    pub async fn run_awaiting(mut self) -> Result<()> {
        for _ in 0..STEPS {
            if let Some(region) = self.step()? {
                let found =
                    self.target.flow.task(&region.data, |all| all.as_slice().to_vec())?.await;
                self.compare(&region, found);
            }
        }
        self.finish();
        Ok(())
    }

    fn finish(self) {
        self.regions
            .iter()
            .rev()
            .for_each(|region| self.compare(region, self.target.flow.wait(&region.data)));
        self.compare_sum();
        self.target.totals.expected.fetch_add(self.model.counted, Relaxed);
    }

    /// Does one random thing, or returns a region for the caller to wait for.
    fn step(&mut self) -> Result<Option<Region>> {
        let (flow, region) = (self.target.flow, self.pick());
        let (queue, event) = (self.rng.usize(..3), self.rng.usize(..2));
        match self.rng.u8(..28) {
            0 | 1 => {
                let operations = self.operations(0);
                self.plans.push((self.target.record(&operations)?, operations));
            }
            2..=4 if !self.plans.is_empty() => self.run_a_plan()?,
            5 | 6 => return Ok(Some(region)),
            7 => self.compare(&region, flow.freeze(&region.data).map(|frozen| frozen.to_vec())),
            8 => {
                let frozen = flow.freeze_mut(&region.data);
                self.compare(&region, frozen.as_ref().map(|it| it.to_vec()).map_err(Error::clone));
                if let Ok(mut frozen) = frozen {
                    frozen.iter_mut().for_each(|value| *value ^= 0x55);
                    let changed =
                        self.model.of(&region).into_iter().map(|it| it.map(|value| value ^ 0x55));
                    self.model.set(&region, changed);
                }
            }
            9 => self.target.queues[queue].record(&self.events[event])?,
            10 => self.target.queues[queue].wait_for(&self.events[event])?,
            11 => self.judge("a queue", self.target.queues[queue].wait().map(|()| vec![]), &[]),
            12 => {
                let gate = flow.gate()?;
                self.target.queues[queue].wait_for(&gate)?;
                // In a cluster a loop waits for each turn, which the gate would hold back.
                let operations = self.operations(if flow.ranks() > 1 { 2 } else { 0 });
                operations.iter().try_for_each(|it| self.perform(it))?;
                gate.open();
            }
            13 => flow.set_owner(&region.data, self.rng.usize(..flow.ranks()))?,
            14 => flow.drop_copies(&region.data)?,
            15 | 16 => flow.spread(&self.regions[self.rng.usize(1..ARRAYS)].data)?,
            17 => self.cut()?,
            18 => self.compare_sum(),
            _ => {
                let operation = self.operation(0);
                self.perform(&operation)?;
            }
        }
        Ok(None)
    }

    fn perform(&mut self, operation: &Operation) -> Result<()> {
        self.trace(format_args!("{operation:?}"));
        self.target.submit(operation).map(|()| self.model.apply(operation))
    }

    /// With `STF_TEST_TRACE` set, a failing test shows the steps that led there.
    fn trace(&self, step: std::fmt::Arguments<'_>) {
        if self.target.flow.rank() == 0 && std::env::var_os("STF_TEST_TRACE").is_some() {
            println!("{step}");
        }
    }

    fn run_a_plan(&mut self) -> Result<()> {
        let (mut plan, mut operations) = self.plans[self.rng.usize(..self.plans.len())].clone();
        let attempts = if self.rng.bool() { 30 } else { 0 };
        let rebound = (0..attempts).find_map(|_| {
            let (old, new) = (self.pick(), self.pick());
            Some((plan.with(&old.data, &new.data).ok()?, old, new))
        });
        if let Some((other, old, new)) = &rebound {
            self.trace(format_args!("with {new:?} for {old:?}"));
            plan = other.clone();
            rebind(&mut operations, old, new);
        }
        self.trace(format_args!("run {operations:?}"));
        match self.target.flow.run(&plan) {
            Ok(_) => operations.iter().for_each(|it| self.model.apply(it)),
            // Its data has come to overlap, or is not spread as that which it was recorded with.
            Err(error)
                if rebound.is_some()
                    && matches!(error.kind(), ErrorKind::Overlap | ErrorKind::Usage) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn cut(&mut self) -> Result<()> {
        let new = self.pick().cut(&mut self.rng)?;
        self.regions.extend(new);
        while self.regions.len() > MOST_REGIONS {
            self.regions.swap_remove(self.rng.usize(ARRAYS..self.regions.len()));
        }
        Ok(())
    }

    fn pick(&mut self) -> Region {
        let end = if self.rng.u8(..3) == 0 { ARRAYS } else { self.regions.len() };
        self.regions[self.rng.usize(..end)].clone()
    }

    fn choose<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.rng.usize(..among.len())]
    }

    fn operations(&mut self, depth: usize) -> Vec<Operation> {
        (0..self.rng.usize(1..5)).map(|_| self.operation(depth)).collect()
    }

    fn operation(&mut self, depth: usize) -> Operation {
        use Access::{Accumulate, Commute, Overwrite, ReadWrite, Write};
        let (from, to) = loop {
            let (from, to) = (self.pick(), self.pick());
            if !from.data.overlaps(&to.data) {
                break (from, to);
            }
        };
        let (salt, queue) = (self.rng.u64(..), self.rng.usize(..3));
        let access = self.choose(&[Write, Write, Write, Overwrite, ReadWrite, Commute, Accumulate]);
        match self.rng.u8(..if depth < 2 { 20 } else { 16 }) {
            0 if from.extents() == to.extents()
                && from.data.in_layout(to.data.layout()).is_ok() =>
            {
                Operation::Copy { from, to, queue }
            }
            1 => Operation::Fill { to, value: salt, queue },
            2 | 3 => Operation::Sum { from, access },
            4 => Operation::Threads { to, salt, access: self.choose(&[Write, ReadWrite]) },
            5 if !self.may_fail => Operation::Count {
                at: self.rng.usize(..8),
                amount: salt % 1000,
                access: self.choose(&[Write, ReadWrite, Commute, Accumulate]),
            },
            6 | 7 => match from.shaped_like(&to, &mut self.rng) {
                Some(from) => Operation::Swap { from, to },
                None => Operation::Blend(self.blend(from, to, access)),
            },
            16 | 17 => Operation::Repeat(self.rng.u64(..3), self.operations(depth + 1)),
            18 | 19 => Operation::While(self.rng.u32(..3), self.operations(depth + 1)),
            _ => Operation::Blend(self.blend(from, to, access)),
        }
    }

    fn blend(&mut self, from: Region, to: Region, access: Access) -> Blend {
        use Runner::{Blocking, Deferred, Host, Kernel};
        let fails = self.may_fail && self.rng.u8(..30) == 0;
        let (kept, period, margin) = match access {
            Access::Overwrite => (0, 1, 0),
            Access::Commute | Access::Accumulate => {
                (1, self.choose(&[1, 2]), self.choose(&[0, 0, 1]))
            }
            _ => (self.choose(&[0, 0, 31]), self.choose(&[1, 1, 3]), self.choose(&[0, 0, 1])),
        };
        let (runner, rng) = (
            self.choose(&[Kernel, Kernel, Kernel, Kernel, Host, Blocking, Deferred]),
            &mut self.rng,
        );
        let fails_at = if fails { rng.i64(0..to.extents()[0] as i64) } else { -1 };
        Blend {
            recipe: Recipe { kept, salt: rng.u64(..), shift: rng.i64(-1..=1), period, fails_at },
            from,
            to,
            // A kernel has to reach the row at which it fails.
            margin: if fails { 0 } else { margin },
            access,
            runner,
            queue: (rng.u8(..3) == 0).then(|| rng.usize(..3)),
            place: rng.usize(..8),
            rank: (rng.u8(..5) == 0).then(|| rng.usize(..self.target.flow.ranks())),
            priority: rng.i32(-2..3),
        }
    }

    /// `found` is in the region's layout.
    fn compare(&self, region: &Region, found: Result<Vec<u64>>) {
        let ([rows, columns], mut expected) = (region.extents(), self.model.of(region));
        if region.data.layout() != Layout::RowMajor {
            expected = points([columns, rows]).map(|[j, i]| expected[i * columns + j]).collect();
        }
        self.judge(&region.data.name(), found, &expected);
    }

    fn compare_sum(&self) {
        let found = self.target.flow.wait(&self.target.sum).map(|sum| vec![sum]);
        self.judge("the sum", found, &self.model.cells[self.model.cells.len() - 1..]);
    }

    fn judge(&self, name: &str, found: Result<Vec<u64>>, expected: &[Cell]) {
        self.trace(format_args!("wait for {name}: {:?}", found.as_ref().err()));
        match found {
            Ok(found) => {
                let agrees = |(&found, &cell)| cell == Cell::Known(found) || cell == Cell::Unknown;
                let is_right =
                    found.len() == expected.len() && found.iter().zip(expected).all(agrees);
                assert!(is_right, "{name} is {found:?}, and should be {expected:?}");
            }
            Err(error) => assert!(self.model.has_failed && is_injected(&error), "{name}: {error}"),
        }
    }
}
