//! What a random program can submit, and how each kind is submitted.

use stf_core::prelude::*;
use stf_core::{HostView, HostViewMut, Partitioner, Plan, Queue, Result};

use super::program::Totals;
use crate::modelled_region::{Region, points, position};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Write,
    Overwrite,
    ReadWrite,
    Commute,
    Accumulate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Runner {
    Kernel,
    Host,
    Blocking,
    /// A host task that its queue, if it has one, does not wait for.
    Deferred,
}

/// How `Blend` computes an element.
#[derive(Clone, Copy, Debug, Element)]
#[repr(C)]
pub struct Recipe {
    /// What the old value is multiplied by. With 0 it is not read, and with 1 tasks commute.
    pub kept: u64,
    pub salt: u64,
    /// How many rows away the source is read.
    pub shift: i64,
    /// Only elements whose coordinates add up to a multiple of this are set.
    pub period: i64,
    /// The row at which the task fails, after it has set those above, or -1.
    pub fails_at: i64,
}

#[derive(Clone, Debug)]
pub struct Blend {
    pub from: Region,
    pub to: Region,
    pub recipe: Recipe,
    /// The task leaves that many elements alone on every side.
    pub margin: usize,
    pub access: Access,
    pub runner: Runner,
    pub queue: Option<usize>,
    /// A device, or past the last a way to use them all.
    pub place: usize,
    pub rank: Option<usize>,
    pub priority: i32,
}

#[derive(Clone, Debug)]
pub enum Operation {
    Blend(Blend),
    Copy {
        from: Region,
        to: Region,
        queue: usize,
    },
    Swap {
        from: Region,
        to: Region,
    },
    Fill {
        to: Region,
        value: u64,
        queue: usize,
    },
    /// Sums a region into the program's scalar.
    Sum {
        from: Region,
        access: Access,
    },
    /// A spawned thread changes each even row.
    Threads {
        to: Region,
        salt: u64,
        access: Access,
    },
    /// Adds to an array that all programs on the flow share.
    Count {
        at: usize,
        amount: u64,
        access: Access,
    },
    Repeat(u64, Vec<Operation>),
    While(u32, Vec<Operation>),
}

#[kernel]
fn blend(i: Point<2>, recipe: Recipe, from: View<u64, 2>, to: ViewMut<u64, 2>) {
    let [row, column] = i.coords();
    assert!(row != recipe.fails_at, "injected");
    let near = i.offset([recipe.shift, 0]);
    let added = if from.shape().contains(near.coords()) { from[near] * 3 } else { 0 };
    if (row + column) % recipe.period == 0 {
        to[i] = recipe.kept * to[i] + added + recipe.salt;
    }
}

/// `blend` with a `kept` of 0 and a `period` of 1, in a form that is seen to set every point.
#[kernel]
fn blend_all(i: Point<2>, recipe: Recipe, from: View<u64, 2>, to: ViewMut<u64, 2>) {
    assert!(i.coords()[0] != recipe.fails_at, "injected");
    let near = i.offset([recipe.shift, 0]);
    to[i] = if from.shape().contains(near.coords()) { from[near] * 3 } else { 0 } + recipe.salt;
}

#[kernel]
fn add_up(i: Point<2>, from: View<u64, 2>, sum: Reduce<op::Add, u64>) {
    sum.combine(from[i]);
}

#[kernel]
fn count_down(only: Point<0>, left: ViewMut<u32, 0>) {
    left[only] -= 1;
}

#[spawnable]
fn change_row(th: DeviceThread<Shared<u64, 2>>, row: usize, salt: u64) {
    let x = th.data();
    for column in 0..x.extents()[1] {
        x[[row, column]] = x[[row, column]] * 5 + salt;
    }
}

/// Evaluates `$submit` with `$name` standing for that access to `$data`.
macro_rules! with_access {
    ($access:expr, $data:expr, |$name:ident| $submit:expr) => {
        match $access {
            Access::Write => {
                let $name = $data.write();
                $submit
            }
            Access::Overwrite => {
                let $name = $data.overwrite();
                $submit
            }
            Access::ReadWrite => {
                let $name = $data.rw();
                $submit
            }
            Access::Commute => {
                let $name = $data.commute();
                $submit
            }
            Access::Accumulate => {
                let $name = $data.accumulate::<op::Add>();
                $submit
            }
        }
    };
}

impl Recipe {
    /// Whether the element at that point is set, in an array of those `extents`.
    pub fn sets(self, at: [usize; 2], extents: [usize; 2], margin: usize) -> bool {
        (0..2).all(|axis| at[axis] >= margin && at[axis] + margin < extents[axis])
            && (at[0] + at[1]) as i64 % self.period == 0
    }

    /// The point of a source with those `extents` that is read for `at`, if it has one.
    pub fn source(self, [row, column]: [usize; 2], extents: [usize; 2]) -> Option<[usize; 2]> {
        let near = [row.wrapping_add_signed(self.shift as isize), column];
        position(near, extents).map(|_| near)
    }

    pub fn value(self, old: u64, source: u64) -> u64 {
        self.kept.wrapping_mul(old).wrapping_add(source.wrapping_mul(3)).wrapping_add(self.salt)
    }
}

/// What a program submits to.
pub struct Target<'a> {
    pub flow: &'a Flow,
    pub queues: [Queue<'a>; 3],
    pub sum: Data<u64, 0>,
    pub totals: &'a Totals,
}

impl Target<'_> {
    pub fn record(&self, operations: &[Operation]) -> Result<Plan> {
        self.flow.record(|| operations.iter().try_for_each(|it| self.submit(it)))
    }

    pub fn submit(&self, operation: &Operation) -> Result<()> {
        let flow = self.flow;
        match operation {
            Operation::Blend(blend) if blend.runner == Runner::Kernel => {
                self.blend_by_kernel(blend)
            }
            Operation::Blend(blend) => self.blend_on_host(blend),
            Operation::Copy { from, to, queue } => {
                self.queues[*queue].copy(&from.data, &to.data).map(drop)
            }
            Operation::Swap { from, to } => flow.swap(&from.data, &to.data).map(drop),
            Operation::Fill { to, value, queue } => {
                self.queues[*queue].fill(&to.data, *value).map(drop)
            }
            Operation::Sum { from, access } => {
                let work = with_access!(access, self.sum, |sum| add_up(from.data.halo(0), sum));
                flow.parallel_for(from.data.shape(), work.on(flow.all_devices())).map(drop)
            }
            Operation::Threads { to, salt, access } => {
                let scope =
                    with_access!(access, to.data, |to| ThreadScope::<Shared<u64, 2>>::new(to));
                let threads = flow.open(scope)?;
                for row in (0..to.extents()[0]).step_by(2) {
                    // A scope on poisoned data refuses threads. The waits for its data check that.
                    threads.spawn(change_row(row, *salt)).into_iter().for_each(|it| it.detach());
                }
                threads.close();
                Ok(())
            }
            &Operation::Count { at, amount, access } => {
                let pair = self.totals.counts.slice(at..at + 2)?;
                with_access!(access, pair, |pair| flow
                    .task(pair, move |pair| pair[at % 2] += amount))
                .map(drop)
            }
            Operation::Repeat(turns, body) => {
                flow.run(&self.record(body)?.repeat(*turns)?).map(drop)
            }
            &Operation::While(turns, ref body) => {
                let left = flow.scalar::<u32>();
                flow.task(left.write(), move |left| *left = turns)?;
                let turn = flow.record(|| {
                    body.iter().try_for_each(|it| self.submit(it))?;
                    flow.parallel_for((), count_down(left.rw()))
                })?;
                flow.run(&turn.repeat_while(&left)?).map(drop)
            }
        }
    }

    fn blend_by_kernel(&self, task: &Blend) -> Result<()> {
        let (recipe, from, to) = (task.recipe, &task.from.data, &task.to.data);
        // A halo wider than any array stands for all of it.
        let from = from.halo(if from.extents() == to.extents() { 1 } else { usize::MAX });
        if (recipe.kept, recipe.period) == (0, 1) {
            self.run_kernel(task, with_access!(task.access, to, |to| blend_all(recipe, from, to)))
        } else {
            self.run_kernel(task, with_access!(task.access, to, |to| blend(recipe, from, to)))
        }
    }

    fn run_kernel<K: stf_core::Kernel<Thread = Point<2>>>(
        &self,
        task: &Blend,
        work: stf_core::Work<K>,
    ) -> Result<()> {
        let (flow, shape) = (self.flow, task.to.data.shape().inner(task.margin));
        let work = work.priority(task.priority);
        let work = if let Some(rank) = task.rank { work.on_rank(rank) } else { work };
        match (task.queue, task.place) {
            (Some(queue), _) => self.queues[queue].parallel_for(shape, work),
            (None, device @ ..3) => {
                flow.parallel_for(shape, work.on(flow.device(device % flow.devices())?))
            }
            (None, 3) => {
                let work = work.partitioned(Partitioner::cyclic().along(0));
                flow.parallel_for(shape, work.on(flow.all_devices()))
            }
            (None, _) => flow.parallel_for(shape, work.on(flow.all_devices())),
        }
        .map(drop)
    }

    fn blend_on_host(&self, task: &Blend) -> Result<()> {
        let (recipe, margin) = (task.recipe, task.margin);
        let body = move |(from, mut to): (HostView<'_, u64, 2>, HostViewMut<'_, u64, 2>)| {
            let extents = to.extents();
            for at in points(extents).filter(|&at| recipe.sets(at, extents, margin)) {
                to[at] = recipe
                    .value(to[at], recipe.source(at, from.extents()).map_or(0, |near| from[near]));
            }
            if recipe.fails_at >= 0 { Err("injected") } else { Ok(()) }
        };
        with_access!(task.access, task.to.data, |to| {
            let host = Task::new((&task.from.data, to), body).fallible().priority(task.priority);
            let host = if task.runner == Runner::Blocking { host.blocking() } else { host };
            let host = if let Some(rank) = task.rank { host.on_rank(rank) } else { host };
            match task.queue.map(|queue| &self.queues[queue]) {
                Some(queue) if task.runner == Runner::Deferred => queue.defer(host).map(drop),
                Some(queue) => queue.submit(host).map(drop),
                None => self.flow.submit(host).map(drop),
            }
        })
    }
}
