//! Random programs and plans on whole arrays, regions and bands, against the same on vectors.

use fastrand::Rng;
use stf_core::prelude::*;
use stf_core::{Plan, Result, Traffic};

use crate::common::{seeds, settings};
use crate::{cluster, run};

#[kernel]
fn stir(i: Point, salt: u64, x: View<u64>, y: ViewMut<u64>) {
    y[i] = y[i] * 31 + x[i] + salt;
}

#[kernel]
fn smear(i: Point, x: View<u64>, y: ViewMut<u64>, total: Reduce<op::BitXor, u64>) {
    y[i] += x[i.offset(-1)] * 7 + x[i.offset(1)];
    total.combine(y[i]);
}

const ARRAYS: usize = 4;

/// What the program has, and what it should hold.
struct State {
    data: Vec<Data<u64>>,
    total: Data<u64, 0>,
    model: Vec<Vec<u64>>,
    expected_total: u64,
}

/// One task, from the array `from` into the array `to`.
#[derive(Clone, Copy)]
struct Step {
    kind: u8,
    from: usize,
    to: usize,
    rank: usize,
    salt: u64,
    /// The length of two regions, and where each starts.
    count: usize,
    starts: [usize; 2],
}

impl Step {
    fn new(random: &mut Rng, len: usize, ranks: usize) -> Self {
        let (to, count) = (random.usize(..ARRAYS), random.usize(1..=len));
        Self {
            kind: random.u8(..8),
            from: (to + random.usize(1..ARRAYS)) % ARRAYS,
            to,
            rank: random.usize(..ranks),
            salt: random.u64(..),
            count,
            starts: [(); 2].map(|()| random.usize(..=len - count)),
        }
    }

    fn submit(self, flow: &Flow, State { data, total, .. }: &State) -> Result<()> {
        let Self { rank, salt, count, starts: [a, b], .. } = self;
        let (x, y) = (&data[self.from], &data[self.to]);
        match self.kind {
            0 => flow.submit(Task::new(y.write(), move |y| y.fill(salt)).on_rank(rank)),
            1 => flow.submit(
                Task::new(y.accumulate::<op::BitXor>(), move |y| y[a] ^= salt).on_rank(rank),
            ),
            2 | 3 => {
                let (x, y) = (x.slice(a..a + count)?, y.slice(b..b + count)?);
                (self.kind == 2).then(|| flow.set_owner(&y, rank)).transpose()?;
                flow.parallel_for([count], stir(salt, &x, y.rw()))
            }
            4 => flow.parallel_for(y.shape(), stir(salt, x, y.rw())),
            5 => flow.parallel_for(y.shape(), stir(salt, x.halo(0), y.rw())),
            6 => flow.parallel_for(1..y.len() - 1, smear(x, y.rw(), total.rw())),
            _ => flow.parallel_for(1..y.len() - 1, smear(x.halo(1), y.rw(), total.rw())),
        }
        .map(drop)
    }

    fn apply(self, State { model, expected_total, .. }: &mut State) {
        let Self { salt, count, starts: [a, b], .. } = self;
        let (x, y) = (model[self.from].clone(), &mut model[self.to]);
        let stir = |x: &[u64], y: &mut [u64]| {
            for (y, x) in y.iter_mut().zip(x) {
                *y = y.wrapping_mul(31).wrapping_add(*x).wrapping_add(salt);
            }
        };
        match self.kind {
            0 => y.fill(salt),
            1 => y[a] ^= salt,
            2 | 3 => stir(&x[a..], &mut y[b..b + count]),
            4 | 5 => stir(&x, y),
            _ => {
                for (y, x) in y[1..].iter_mut().zip(x.windows(3)) {
                    *y = y.wrapping_add(x[0].wrapping_mul(7)).wrapping_add(x[2]);
                    *expected_total ^= *y;
                }
            }
        }
    }
}

/// The plan and its steps, with each array replaced by the one that comes `shift` places later.
fn shifted(
    plan: &Plan,
    steps: &[Step],
    data: &[Data<u64>],
    shift: usize,
) -> Result<(Plan, Vec<Step>)> {
    let later = |array: usize| (array + shift) % ARRAYS;
    let is_used =
        |&array: &usize| steps.iter().any(|it| it.to == array || (it.from == array && it.kind > 1));
    let plan = (0..ARRAYS)
        .filter(is_used)
        .try_fold(plan.clone(), |plan, array| plan.with(&data[array], &data[later(array)]))?;
    let step = |step: &Step| Step { from: later(step.from), to: later(step.to), ..*step };
    Ok((plan, steps.iter().map(step).collect()))
}

fn random_flow(flow: &Flow, seed: u64) -> Result<Traffic> {
    let mut random = Rng::with_seed(seed);
    let len = if seed % 8 == 7 { 9000 } else { random.usize(4..20) };
    let model =
        Vec::from_iter((0..ARRAYS).map(|_| Vec::from_iter((0..len).map(|_| random.u64(..)))));
    let data = Vec::from_iter(model.iter().map(|values| flow.data(values.clone())));
    let mut state = State { data, total: flow.value(0), model, expected_total: 0 };
    let mut plans = Vec::new();
    for _ in 0..50 {
        let step = Step::new(&mut random, len, flow.ranks());
        let y = state.data[step.to].clone();
        match random.u8(..14) {
            0 => flow.set_owner(&y, step.rank)?,
            1 => flow.spread(&y)?,
            2 => flow.drop_copies(&y)?,
            3 => assert_eq!(flow.wait(&y)?, state.model[step.to], "seed {seed}"),
            4 => {
                let steps = Vec::from_iter(
                    (0..random.usize(1..6)).map(|_| Step::new(&mut random, len, flow.ranks())),
                );
                plans.push((
                    flow.record(|| steps.iter().try_for_each(|it| it.submit(flow, &state)))?,
                    steps,
                ));
            }
            // A plan comes back to data that other tasks have moved, and runs often enough to be replayed.
            5 | 6 if !plans.is_empty() => {
                let (plan, steps) = &plans[random.usize(..plans.len())];
                let (runs, shift) = (random.usize(1..7), random.usize(..2 * ARRAYS) % (ARRAYS + 1));
                let (plan, steps) = shifted(plan, steps, &state.data, shift)?;
                let submitted = match random.bool() {
                    true => flow.run(&plan.repeat(runs as u64)?).map(drop),
                    false => (0..runs).try_for_each(|_| flow.run(&plan).map(drop)),
                };
                // A kernel on bands cannot be rebound to an array that is not spread.
                if !submitted.as_ref().is_err_and(|it| it.to_string().contains("is not spread")) {
                    submitted?;
                    steps.repeat(runs).into_iter().for_each(|step| step.apply(&mut state));
                }
            }
            _ => {
                step.submit(flow, &state)?;
                step.apply(&mut state);
            }
        }
    }
    assert_eq!(flow.wait(&state.total)?, state.expected_total, "seed {seed}");
    for (data, model) in state.data.into_iter().zip(state.model) {
        assert_eq!(flow.take(data)?, model, "seed {seed}");
    }
    Ok(flow.traffic())
}

#[test]
fn random_flows_give_the_sequential_result() {
    for seed in seeds(48) {
        let cluster = cluster(2 + seed as usize % 4);
        let cluster = if seed % 3 == 0 { cluster.shuffled(seed) } else { cluster };
        run(cluster, move |flow| random_flow(flow, seed)).unwrap();
    }
}

/// A rank that records its graph replays nothing, so this also has ranks that do so beside others.
#[test]
fn replaying_changes_no_rank_s_tasks_or_messages() {
    for seed in seeds(12) {
        let traffic = |records: fn(usize) -> bool| {
            let cluster = cluster(2 + seed as usize % 2)
                .settings(move |rank| settings(1, 2).record_graph(records(rank)));
            run(cluster, move |flow| random_flow(flow, seed)).unwrap()
        };
        assert_eq!(traffic(|rank| rank == 1), traffic(|_| true), "seed {seed}");
    }
}
