//! Random programs on whole arrays, regions and bands, against the same on vectors.

use stf_core::Result;
use stf_core::prelude::*;

use crate::common::seeds;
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

fn random_flow(flow: &Flow, seed: u64) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    let len = if seed % 8 == 7 { 9000 } else { random.usize(4..20) };
    let mut model =
        Vec::from_iter((0..4).map(|_| Vec::from_iter((0..len).map(|_| random.u64(..)))));
    let data = Vec::from_iter(model.iter().map(|values| flow.data(values.clone())));
    let (total, mut expected_total) = (flow.value(0), 0);
    for _ in 0..60 {
        let (to, rank, salt) = (random.usize(..4), random.usize(..flow.ranks()), random.u64(..));
        let from = (to + random.usize(1..4)) % 4;
        let (source, x, y) = (model[from].clone(), &data[from], &data[to]);
        let count = random.usize(1..=len);
        let [a, b] = [(); 2].map(|()| random.usize(..=len - count));
        let mut stir_model = |a: usize, b: usize, count: usize| {
            for (y, x) in model[to][b..b + count].iter_mut().zip(&source[a..]) {
                *y = y.wrapping_mul(31).wrapping_add(*x).wrapping_add(salt);
            }
        };
        match random.u8(..12) {
            0 => flow.set_owner(y, rank)?,
            1 => flow.spread(y)?,
            2 => flow.drop_copies(y)?,
            3 => assert_eq!(flow.wait(y)?, model[to], "seed {seed}"),
            4 => {
                flow.submit(Task::new(y.write(), move |y| y.fill(salt)).on_rank(rank))?;
                model[to].fill(salt);
            }
            5 => {
                flow.submit(
                    Task::new(y.accumulate::<op::BitXor>(), move |y| y[a] ^= salt).on_rank(rank),
                )?;
                model[to][a] ^= salt;
            }
            6 | 7 => {
                let (x, y) = (x.slice(a..a + count)?, y.slice(b..b + count)?);
                random.bool().then(|| flow.set_owner(&y, rank)).transpose()?;
                flow.parallel_for([count], stir(salt, &x, y.rw()))?;
                stir_model(a, b, count);
            }
            8 => {
                flow.parallel_for([len], stir(salt, x, y.rw()))?;
                stir_model(0, 0, len);
            }
            9 => {
                flow.run(
                    &flow.record(|| flow.parallel_for([len], stir(salt, x.halo(0), y.rw())))?,
                )?;
                stir_model(0, 0, len);
            }
            _ => {
                flow.parallel_for(1..len - 1, smear(x.halo(1), y.rw(), total.rw()))?;
                for (y, x) in model[to][1..].iter_mut().zip(source.windows(3)) {
                    *y = y.wrapping_add(x[0].wrapping_mul(7)).wrapping_add(x[2]);
                    expected_total ^= *y;
                }
            }
        }
    }
    assert_eq!(flow.wait(&total)?, expected_total, "seed {seed}");
    data.into_iter()
        .zip(model)
        .try_for_each(|(it, model)| flow.take(it).map(|it| assert_eq!(it, model, "seed {seed}")))
}

#[test]
fn random_flows_give_the_sequential_result() {
    for seed in seeds(48) {
        let cluster = cluster(2 + seed as usize % 4);
        let cluster = if seed % 3 == 0 { cluster.shuffled(seed) } else { cluster };
        run(cluster, move |flow| random_flow(flow, seed)).unwrap();
    }
}
