//! Random pipelines give the same bits and the same errors in tiny strips as their tasks do alone.

mod kernels;
mod program;

use std::array;
use std::env;

use fastrand::Rng;
use stf_core::prelude::*;
use stf_core::{Bounded, Builder, Flat, Plan, Result};

use self::kernels::*;
use self::program::{Block, Input, Kind, NAMED, Program, Statement, TOTALS};
use crate::common::{outcome_within_timeout, seeds, settings};

type Array<const N: usize> = Data<u32, N>;

type Check = fn(u64) -> usize;

/// All that a program leaves.
#[derive(Debug, PartialEq)]
struct Results {
    /// The names of the tasks that have failed in each run.
    failures: Vec<Vec<String>>,
    arrays: Vec<std::result::Result<Vec<u32>, String>>,
    totals: Vec<std::result::Result<u32, String>>,
}

struct Submitter<'a, const N: usize> {
    flow: &'a Flow,
    is_recording: bool,
    table: Data<u32>,
    totals: [Data<f32, 0>; TOTALS],
    /// An eager run makes each block's temporaries once, as a plan does. They are known by the block's address.
    kept: Vec<(usize, Vec<Array<N>>)>,
}

fn filled<const N: usize>(flow: &Flow, extents: [usize; N], seed: u64) -> Result<Array<N>> {
    let mut rng = Rng::with_seed(seed);
    flow.array(extents, (0..extents.iter().product()).map(|_| rng.u32(..)).collect())
}

fn bounded<const N: usize>(arrays: &[Array<N>], input: Input<N>) -> Bounded<'_, u32, N> {
    let view = arrays[input.array].boundary(input.boundaries);
    if input.has_constant { view.constant(77) } else { view }
}

impl<const N: usize> Submitter<'_, N> {
    fn block(&mut self, block: &Block<N>, outer: &[Array<N>], path: &str) -> Result<()> {
        let (flow, address) = (self.flow, std::ptr::from_ref(block).addr());
        let new = |(at, &(extents, is_filled)): (usize, &([usize; N], bool))| {
            let array = if is_filled { filled(flow, extents, 9)? } else { flow.unwritten(extents) };
            Ok(array.named(format!("{path}t{at}")))
        };
        let temporaries = match self.kept.iter().find(|it| it.0 == address) {
            Some((_, kept)) => kept.clone(),
            None => block.temporaries.iter().enumerate().map(new).collect::<Result<_>>()?,
        };
        self.kept.extend((!self.is_recording).then(|| (address, temporaries.clone())));
        let arrays = [outer, &temporaries].concat();
        let mut statements = block.statements.iter().enumerate();
        statements.try_for_each(|(at, it)| self.statement(it, &arrays, format!("{path}s{at}")))
    }

    fn statement(
        &mut self,
        statement: &Statement<N>,
        arrays: &[Array<N>],
        name: String,
    ) -> Result<()> {
        let flow = self.flow;
        match statement {
            &Statement::Kernel { kind, ref shape, inputs, out, is_rw } => self.kernel(
                kind,
                Shape::new(shape.clone()),
                (arrays, inputs),
                (&arrays[out], is_rw),
                name,
            ),
            &Statement::Swap(one, other) => flow.swap(&arrays[one], &arrays[other]).map(drop),
            &Statement::Host(from, to) => {
                let accesses = (Flat(&arrays[from]), Flat(arrays[to].rw()));
                flow.task(accesses, |(from, to)| to[0] ^= from[from.len() / 2]).map(drop)
            }
            Statement::Repeat(count, body) if self.is_recording => flow
                .run(&flow.record(|| self.block(body, arrays, &name))?.repeat(*count)?)
                .map(drop),
            Statement::While(count, body) if self.is_recording => {
                let (left, count) = (flow.scalar(), *count);
                flow.task(left.write(), move |left| *left = count)?;
                let turn = flow.record(|| {
                    self.block(body, arrays, &name)?;
                    flow.parallel_for((), count_down(left.rw()))
                })?;
                flow.run(&turn.repeat_while(&left)?).map(drop)
            }
            Statement::Repeat(count, body) => {
                (0..*count).try_for_each(|_| self.block(body, arrays, &name))
            }
            Statement::While(count, body) => {
                (0..*count).try_for_each(|_| self.block(body, arrays, &name))
            }
        }
    }

    fn kernel(
        &self,
        kind: Kind,
        shape: Shape<N>,
        (arrays, inputs): (&[Array<N>], [Input<N>; 2]),
        (out, is_rw): (&Array<N>, bool),
        name: String,
    ) -> Result<()> {
        let ([x, y], offsets) = (inputs.map(|it| bounded(arrays, it)), inputs.map(|it| it.offset));
        // Evaluates `$work` with `$access` as `rw()` or as `write()` of the data.
        macro_rules! either {
            ($is_rw:expr, $access:ident = $data:expr, $work:expr) => {
                match ($is_rw, $data.rw(), $data.write()) {
                    (true, $access, _) => $work,
                    (false, _, $access) => $work,
                }
            };
        }
        macro_rules! submit {
            ($work:expr) => {
                self.flow.parallel_for(shape, $work.named(name)).map(drop)
            };
        }
        match kind {
            Kind::CombineTwo { salt } => {
                submit!(either!(is_rw, out = out, combine_two(salt, x, y, out)))
            }
            Kind::ShiftTwo => submit!(either!(is_rw, out = out, shift_two(offsets, x, y, out))),
            Kind::UpdateSome { mask } => {
                submit!(either!(is_rw, out = out, update_some(offsets[0], mask, x, out)))
            }
            Kind::BlurRows { radius } => {
                submit!(either!(is_rw, out = out, blur_rows(radius, x, out)))
            }
            Kind::LookUp { modulus } => {
                submit!(either!(is_rw, out = out, look_up(modulus, &self.table, x, out)))
            }
            Kind::CopyAndTotal { total, keeps_old } => {
                submit!(either!(
                    keeps_old,
                    total = self.totals[total],
                    copy_and_total(2, x, out.write(), total)
                ))
            }
            Kind::TotalOf { total, keeps_old } => {
                submit!(either!(keeps_old, total = self.totals[total], total_of(x, total)))
            }
            Kind::AddTotal { total } => submit!(add_total(&self.totals[total], out.rw())),
        }
    }
}

/// Runs the program three times, of which the last has another array in place of the first. Also
/// returns how many of its tasks are in groups.
fn run<const N: usize>(
    program: &Program<N>,
    settings: Builder,
    is_recording: bool,
) -> Result<(Results, usize)> {
    let flow = &settings.build()?;
    let extents = program.named.iter().chain(&program.named[..1]).zip(0..);
    let all = extents.map(|(&extents, at)| Ok(filled(flow, extents, at)?.named(format!("a{at}"))));
    let all = all.collect::<Result<Vec<_>>>()?;
    let rebound = [&all[NAMED..], &all[1..NAMED]].concat();
    let totals = array::from_fn(|at| flow.value(0.5).named(format!("total{at}")));
    let mut submitter = Submitter {
        flow,
        is_recording,
        table: flow.data(vec![3, 1, 4, 1]),
        totals,
        kept: Vec::new(),
    };
    let plan = is_recording
        .then(|| flow.record(|| submitter.block(&program.body, &all[..NAMED], "")))
        .transpose()?;
    // A plan that does not use the first array cannot be rebound, and need not be.
    let rebind = |plan: &Plan| plan.with(&all[0], &all[NAMED]).unwrap_or_else(|_| plan.clone());
    let mut failures = Vec::new();
    for is_rebound in [false, false, true] {
        match &plan {
            Some(plan) => drop(flow.run(&if is_rebound { rebind(plan) } else { plan.clone() })?),
            None => submitter.block(
                &program.body,
                if is_rebound { &rebound } else { &all[..NAMED] },
                "",
            )?,
        }
        let failure = flow.wait_all().err();
        let errors = failure.iter().flat_map(|first| first.others().iter().chain([first]));
        let mut tasks = Vec::from_iter(errors.map(|it| it.task().unwrap().to_owned()));
        tasks.sort();
        failures.push(tasks);
    }
    let arrays = all.iter().map(|it| flow.take(it.clone()).map_err(|it| it.to_string())).collect();
    let totals = submitter
        .totals
        .iter()
        .map(|it| flow.wait(it).map(f32::to_bits).map_err(|it| it.to_string()))
        .collect();
    let joined = plan.map_or(0, |plan| plan.explain().groups().iter().map(Vec::len).sum());
    Ok((Results { failures, arrays, totals }, joined))
}

/// Returns how many tasks were in groups.
fn check<const N: usize>(seed: u64) -> usize {
    let mut rng = Rng::with_seed(seed);
    let (workers, own, last) = (rng.usize(1..5), 1 << rng.u32(4..13), 1 << rng.u32(10..20));
    let program = Program::<N>::new(rng, env::var_os("STF_TEST_GPUS").is_some());
    outcome_within_timeout(move || {
        let run = |settings, is_recording| run(&program, settings, is_recording).unwrap();
        let (found, joined) = run(settings(1, workers).__tiny_strips(own, last), true);
        let (mut expected, _) = run(settings(1, 2), false);
        // A failure ends a plan's loop, which eager tasks know nothing of.
        if program.has_loop && expected.failures.iter().any(|it| !it.is_empty()) {
            (expected, _) = run(settings(1, 2).optimise(false), true);
        }
        assert_eq!(found.failures, expected.failures, "seed {seed}: {program:#?}");
        assert_eq!(found.totals, expected.totals, "seed {seed}: {program:#?}");
        for (at, (found, expected)) in found.arrays.iter().zip(&expected.arrays).enumerate() {
            assert_eq!(
                found.as_ref().err(),
                expected.as_ref().err(),
                "seed {seed}, a{at}: {program:#?}"
            );
            assert!(found == expected, "seed {seed}, a{at}: {program:#?}");
        }
        joined
    })
}

#[test]
fn random_pipelines_give_the_results_of_their_tasks_alone() {
    // The simulated driver takes a second to compile each kernel, and each that is joined from others.
    let (checks, count): (&[Check], _) = match env::var_os("SIM_HOME") {
        Some(_) => (&[check::<2>], 36),
        None => (&[check::<1>, check::<2>, check::<2>, check::<3>, check::<4>], 600),
    };
    let seeds = seeds(count);
    let joined: usize = seeds.clone().map(|seed| checks[seed as usize % checks.len()](seed)).sum();
    assert!(2 * joined >= seeds.count(), "only {joined} tasks were in groups");
}
