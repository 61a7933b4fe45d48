//! Random plans, nested, looped and rebound, give the result of running their tasks in order.

use fastrand::Rng;
use stf_core::prelude::*;
use stf_core::{Plan, Result};

use crate::common::{devices, eagerly, seeds};

const DATA: usize = 8;

#[kernel]
fn blend(i: Point, salt: u64, keeps: bool, fails: bool, from: View<u64>, to: ViewMut<u64>) {
    assert!(!fails, "injected");
    to[i] = if keeps { to[i] * 31 } else { 0 } + from[i] + salt;
}

#[kernel]
fn decrement(only: Point<0>, left: ViewMut<u32, 0>) {
    left[only] -= 1;
}

enum Op {
    /// The host runs it if there is no such device.
    Blend {
        from: usize,
        to: usize,
        salt: u64,
        keeps: bool,
        fails: bool,
        device: usize,
    },
    Repeat(u64, Vec<Op>),
    While(u32, Vec<Op>),
    /// Recorded with these two data the other way round.
    Swapped([usize; 2], Vec<Op>),
}

/// The value of each element of a datum, or `None` if it is poisoned.
type Model = [Option<u64>; DATA];

struct Dice {
    rng: Rng,
    devices: usize,
    may_fail: bool,
}

impl Dice {
    fn pair(&mut self) -> [usize; 2] {
        let first = self.rng.usize(..DATA);
        [first, (first + self.rng.usize(1..DATA)) % DATA]
    }

    fn ops(&mut self, depth: usize, usual: usize) -> Vec<Op> {
        let op = |dice: &mut Self| match dice.rng.u8(..if depth < 3 { 10 } else { 7 }) {
            ..7 => {
                let ([from, to], rng) = (dice.pair(), &mut dice.rng);
                let device = if rng.u8(..8) == 0 { rng.usize(..dice.devices + 2) } else { usual };
                let fails = dice.may_fail && rng.u8(..60) == 0;
                Op::Blend { from, to, salt: rng.u64(..), keeps: rng.bool(), fails, device }
            }
            7 => Op::Repeat(dice.rng.u64(1..4), dice.ops(depth + 1, usual)),
            8 => Op::While(dice.rng.u32(..3), dice.ops(depth + 1, usual)),
            _ => {
                let usual = dice.rng.usize(..dice.devices);
                Op::Swapped(dice.pair(), dice.ops(depth + 1, usual))
            }
        };
        (0..self.rng.usize(1..6)).map(|_| op(self)).collect()
    }
}

/// Visits the `to` of each task.
fn each_target(ops: &[Op], visit: &mut dyn FnMut(usize)) {
    for op in ops {
        match op {
            Op::Blend { to, .. } => visit(*to),
            Op::Repeat(_, body) | Op::While(_, body) | Op::Swapped(_, body) => {
                each_target(body, visit)
            }
        }
    }
}

/// Returns whether all tasks have run well.
fn simulate(ops: &[Op], model: &mut Model) -> bool {
    let run = |is_well: bool, op: &Op| {
        let (turns, body) = match op {
            &Op::Blend { from, to, salt, keeps, fails, .. } => {
                let inputs = model[from].zip(if keeps { model[to] } else { Some(0) });
                let blend = |(from, to): (u64, u64)| {
                    to.wrapping_mul(31).wrapping_add(from).wrapping_add(salt)
                };
                model[to] = inputs.filter(|_| !fails).map(blend);
                return is_well & model[to].is_some();
            }
            Op::Swapped(_, body) => return is_well & simulate(body, model),
            Op::Repeat(turns, body) => (*turns, body),
            Op::While(turns, body) => ((*turns).into(), body),
        };
        let has_ended_well = (0..turns).all(|_| simulate(body, model));
        each_target(body, &mut |to| model[to] = model[to].filter(|_| has_ended_well));
        is_well & has_ended_well
    };
    ops.iter().fold(true, run)
}

fn record(flow: &Flow, ops: &[Op], data: &[Data<u64>]) -> Result<Plan> {
    flow.record(|| ops.iter().try_for_each(|op| submit(flow, op, data).map(drop)))
}

fn submit(flow: &Flow, op: &Op, data: &[Data<u64>]) -> Result<stf_core::Handle> {
    match op {
        &Op::Blend { from, to, salt, keeps, fails, device } => {
            let (from, to) = (&data[from], &data[to]);
            if device > flow.devices() && keeps {
                let task = Task::new((from, to.rw()), move |(from, to)| {
                    to.fill(to[0].wrapping_mul(31).wrapping_add(from[0]).wrapping_add(salt));
                    if fails { Err("injected") } else { Ok(()) }
                });
                return flow.submit(task.fallible());
            }
            let work = match keeps {
                true => blend(salt, keeps, fails, from, to.rw()),
                false => blend(salt, keeps, fails, from, to.write()),
            };
            flow.parallel_for(3, work.on(flow.device(device).unwrap_or(flow.all_devices())))
        }
        Op::Repeat(turns, body) => flow.run(&record(flow, body, data)?.repeat(*turns)?),
        Op::While(turns, body) => {
            let left = flow.scalar();
            flow.parallel_for((), stf_kernels::fill(*turns, left.write()))?;
            let turn = flow.record(|| {
                flow.run(&record(flow, body, data)?)?;
                flow.parallel_for((), decrement(left.rw()))
            })?;
            flow.run(&turn.repeat_while(&left)?)
        }
        Op::Swapped([one, other], body) => {
            let mut swapped = data.to_vec();
            swapped.swap(*one, *other);
            flow.run(&rebound(record(flow, body, &swapped)?, &swapped, data))
        }
    }
}

/// The plan need not use them all.
fn rebound(plan: Plan, recorded: &[Data<u64>], others: &[Data<u64>]) -> Plan {
    recorded.iter().zip(others).fold(plan, |plan, (old, new)| plan.with(old, new).unwrap_or(plan))
}

fn run(flow: &Flow, seed: u64) -> Result<()> {
    let mut dice =
        Dice { rng: Rng::with_seed(seed), devices: flow.devices(), may_fail: seed % 2 == 1 };
    let recorded: Vec<_> = (0..DATA).map(|_| flow.data(vec![1; 3])).collect();
    let (mut data, mut model) = (recorded.clone(), [Some(1); DATA]);
    let ops = dice.ops(0, 0);
    let plan = record(flow, &ops, &recorded)?;
    for round in 0..4 {
        let handle = flow.run(&rebound(plan.clone(), &recorded, &data))?;
        let is_well = simulate(&ops, &mut model);
        if dice.rng.bool() {
            assert_eq!(handle.wait().is_ok(), is_well);
        }
        for at in (0..DATA).filter(|_| round == 3 || dice.rng.u8(..4) == 0) {
            assert_eq!(flow.wait(&data[at]).ok(), model[at].map(|it| vec![it; 3]), "datum {at}");
        }
        let [one, other] = dice.pair();
        (data[one], model[one]) = (flow.data(vec![round; 3]), Some(round));
        data.swap(one, other);
        model.swap(one, other);
    }
    if let Err(unseen) = flow.wait_all() {
        assert!(dice.may_fail && unseen.to_string().contains("injected"), "{unseen}");
    }
    Ok(())
}

#[test]
fn random_plans_give_the_sequential_result() {
    for seed in seeds(200) {
        println!("seed {seed}");
        let devices = devices(1 + seed as usize / 2 % 3);
        let devices = if devices.starts_with("cuda") { format!("{devices}+cpu") } else { devices };
        eagerly(Flow::builder().devices(devices).workers(1 + seed as usize % 3), move |flow| {
            run(flow, seed)
        });
    }
}
