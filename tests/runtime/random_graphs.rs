//! Random programs give the result of running their tasks in order, failures included.

use fastrand::Rng;
use stf_core::Result;
use stf_core::prelude::*;

use crate::common::{devices, on, seeds};

const LENGTH: usize = 40;

fn mix(a: u64, b: u64) -> u64 {
    (a ^ (a >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(b)
}

#[kernel]
fn rotate_in(i: Point, salt: u64, keeps: bool, fails: bool, from: View<u64>, to: ViewMut<u64>) {
    assert!(!fails || i.index() != 7, "injected");
    to[i] = if keeps { to[i] * 31 } else { 0 } + from[(i.index() + 1) % from.len()] + salt;
}

/// The values of a datum, or `None` if it is poisoned.
type Model = Option<Vec<u64>>;

struct Program<'a> {
    flow: &'a Flow,
    rng: Rng,
    data: Vec<Data<u64>>,
    models: Vec<Model>,
}

/// What a host task does to its reads, its updates and its replacements.
fn host_body(salt: u64, reads: &[&[u64]], updates: Vec<&mut [u64]>, replaced: Vec<&mut [u64]>) {
    let digest = reads.iter().copied().flatten().copied().fold(salt, mix);
    updates.into_iter().flatten().for_each(|value| *value = mix(*value, digest));
    replaced.into_iter().flatten().zip(0..).for_each(|(value, at)| *value = mix(digest, at));
}

impl Program<'_> {
    fn distinct(&mut self, count: usize) -> Vec<usize> {
        let mut all: Vec<_> = (0..self.data.len()).collect();
        self.rng.shuffle(&mut all);
        all.truncate(count);
        all
    }

    fn host_task(&mut self) -> Result<()> {
        let (count, salt, fails) = (self.rng.usize(0..6), self.rng.u64(..), self.rng.u8(..40) == 0);
        let mut roles = [Vec::new(), Vec::new(), Vec::new()];
        for datum in self.distinct(count) {
            roles[[0, 0, 1, 2][self.rng.usize(..4)]].push(datum);
        }
        let [reads, updates, replaced] = roles;

        let accesses: (Vec<_>, Vec<_>, Vec<_>) = (
            reads.iter().map(|&at| &self.data[at]).collect(),
            updates.iter().map(|&at| self.data[at].rw()).collect(),
            replaced.iter().map(|&at| self.data[at].write()).collect(),
        );
        let task = Task::new(accesses, move |(reads, updates, replaced)| {
            host_body(salt, &reads, updates, replaced);
            if fails { Err("injected") } else { Ok(()) }
        });
        let task = task.fallible().priority([0, 0, 0, -1, 1][self.rng.usize(..5)]);
        self.flow.submit(if self.rng.u8(..30) == 0 { task.blocking() } else { task })?;

        let inputs = |of: &[usize]| of.iter().map(|&at| self.models[at].clone()).collect();
        let (read, updated): (Option<Vec<_>>, Option<Vec<_>>) = (inputs(&reads), inputs(&updates));
        let outputs = read.zip(updated).filter(|_| !fails).map(|(read, mut updated)| {
            let mut fresh = vec![vec![0; LENGTH]; replaced.len()];
            let read: Vec<_> = read.iter().map(Vec::as_slice).collect();
            let updated_views = updated.iter_mut().map(Vec::as_mut_slice).collect();
            host_body(
                salt,
                &read,
                updated_views,
                fresh.iter_mut().map(Vec::as_mut_slice).collect(),
            );
            [updated, fresh].concat()
        });
        for (nth, &at) in updates.iter().chain(&replaced).enumerate() {
            self.models[at] = outputs.as_ref().map(|outputs| outputs[nth].clone());
        }
        Ok(())
    }

    fn kernel(&mut self) -> Result<()> {
        let (pair, salt) = (self.distinct(2), self.rng.u64(..));
        let (from, to) = (pair[0], pair[1]);
        let (keeps, fails) = (self.rng.bool(), self.rng.u8(..40) == 0);
        let (input, output) = (&self.data[from], &self.data[to]);
        let work = if keeps {
            rotate_in(salt, keeps, fails, input, output.rw())
        } else {
            rotate_in(salt, keeps, fails, input, output.write())
        };
        let place = self.flow.device(self.rng.usize(..=self.flow.devices()));
        self.flow.parallel_for(LENGTH, work.on(place.unwrap_or(self.flow.all_devices())))?;

        let old = if keeps { self.models[to].take() } else { Some(vec![0; LENGTH]) };
        self.models[to] =
            self.models[from].clone().zip(old).filter(|_| !fails).map(|(from, to)| {
                let added = |i: usize| from[(i + 1) % LENGTH].wrapping_add(salt);
                (0..LENGTH).map(|i| to[i].wrapping_mul(31).wrapping_add(added(i))).collect()
            });
        Ok(())
    }

    /// Drops a handle that tasks may still be using.
    fn replace_datum(&mut self, at: usize) {
        let values: Vec<_> = (0..LENGTH).map(|_| self.rng.u64(..)).collect();
        (self.data[at], self.models[at]) = (self.flow.data(values.clone()), Some(values));
    }

    fn observe(&self, at: usize) {
        assert_eq!(self.flow.wait(&self.data[at]).ok(), self.models[at], "datum {at}");
    }
}

fn run(flow: &Flow, seed: u64) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let count = rng.usize(2..24);
    // Some programs go past the bound of tasks in flight.
    let (steps, observes) = if seed.is_multiple_of(10) { (5000, false) } else { (300, true) };
    let kernels_until = [28, 60, 97][rng.usize(..3)];
    let data = (0..count).map(|_| flow.data(vec![0; LENGTH])).collect();
    let mut program = Program { flow, rng, data, models: vec![Some(vec![0; LENGTH]); count] };
    for _ in 0..steps {
        let at = program.rng.usize(..count);
        match program.rng.u8(..100) {
            0..2 if observes => program.observe(at),
            0..8 => program.replace_datum(at),
            kind if kind < kernels_until => program.kernel()?,
            _ => program.host_task()?,
        }
    }
    (0..count).for_each(|at| program.observe(at));
    if let Err(unseen) = flow.wait_all() {
        let mut all = [&unseen].into_iter().chain(unseen.others());
        assert!(all.all(|error| error.to_string().contains("injected")), "{unseen}");
    }
    Ok(())
}

#[test]
fn random_programs_give_the_sequential_result() {
    for seed in seeds(120) {
        println!("seed {seed}");
        let workers = [1, 2, 8][seed as usize % 3];
        let devices = devices(1 + seed as usize / 3 % 3);
        let devices = if devices.starts_with("cuda") { format!("{devices}+cpu") } else { devices };
        let settings = Flow::builder().devices(devices).workers(workers).helping(seed % 4 != 3);
        on(settings, move |flow| run(flow, seed));
    }
}
