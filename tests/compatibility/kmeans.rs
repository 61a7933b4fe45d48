//! Lloyd's k-means, driven from the host or as a recorded loop.

use stf_core::Result;
use stf_core::prelude::*;
use stf_kernels::fill;

const DIMS: usize = 2;
pub type Position = [f32; DIMS];

#[device]
fn squared_distance(a: Position, b: Position) -> f32 {
    let mut sum = 0.0;
    for d in 0..DIMS {
        sum += (a[d] - b[d]).powi(2);
    }
    sum
}

#[kernel]
fn assign_to_nearest(
    i: Point,
    points: View<Position>,
    centroids: View<Position>,
    labels: ViewMut<u32>,
    moved: Reduce<op::Add, u32>,
) {
    let (mut nearest, mut least) = (0, f32::INFINITY);
    for c in 0..centroids.len() {
        let distance = squared_distance(points[i], centroids[c]);
        if distance < least {
            (nearest, least) = (c as u32, distance);
        }
    }
    moved.combine((labels[i] != nearest) as u32);
    labels[i] = nearest;
}

/// Each row of `sums` has a cluster's coordinates, and then its size.
#[kernel]
fn sum_clusters(i: Point, points: View<Position>, labels: View<u32>, sums: Atomic<f64, 2>) {
    let cluster = labels[i] as usize;
    for d in 0..DIMS {
        sums[[cluster, d]].fetch_add(points[i][d] as f64);
    }
    sums[[cluster, DIMS]].fetch_add(1.0);
}

#[kernel]
fn move_centroids(c: Point, sums: View<f64, 2>, centroids: ViewMut<Position>) {
    let size = sums[[c.index(), DIMS]];
    // An empty cluster stays where it is.
    if size > 0.0 {
        for d in 0..DIMS {
            centroids[c][d] = (sums[[c.index(), d]] / size) as f32;
        }
    }
}

#[kernel]
fn count_round(only: Point<0>, moved: u32, rounds_left: ViewMut<u32, 0>) {
    rounds_left[only] = if moved == 0 { 0 } else { rounds_left[only] - 1 };
}

pub struct KMeans<'f> {
    flow: &'f Flow,
    points: Data<Position>,
    centroids: Data<Position>,
    labels: Data<u32>,
    rounds_left: Data<u32, 0>,
}

impl<'f> KMeans<'f> {
    /// Starts from the first `k` points, and makes at most `max_rounds` rounds.
    pub fn new(flow: &'f Flow, points: Vec<Position>, k: usize, max_rounds: u32) -> Self {
        Self {
            flow,
            centroids: flow.data(points[..k].to_vec()).named("centroids"),
            labels: flow.data(vec![u32::MAX; points.len()]).named("labels"),
            points: flow.data(points).named("points"),
            rounds_left: flow.value(max_rounds).named("rounds_left"),
        }
    }

    fn round(&self) -> Result<()> {
        let Self { flow, points, centroids, labels, rounds_left } = self;
        let (sums, moved) = (flow.unwritten([centroids.len(), DIMS + 1]), flow.scalar());
        let assign = assign_to_nearest(points, centroids, labels.rw(), moved.write());
        flow.parallel_for(points.shape(), assign)?;
        flow.parallel_for(sums.shape(), fill(0.0, sums.write()))?;
        flow.parallel_for(points.shape(), sum_clusters(points, labels, sums.rw()))?;
        flow.parallel_for(centroids.shape(), move_centroids(&sums, centroids.rw()))?;
        flow.parallel_for((), count_round(&moved, rounds_left.rw()))?;
        Ok(())
    }

    /// Gives the centroids and the labels, with a wait after each round.
    pub fn run_eagerly(self) -> Result<(Vec<Position>, Vec<u32>)> {
        while self.flow.wait(&self.rounds_left)? != 0 {
            self.round()?;
        }
        self.results()
    }

    /// The same, with the loop inside the flow.
    pub fn run_as_plan(self) -> Result<(Vec<Position>, Vec<u32>)> {
        let round = self.flow.record(|| self.round())?;
        self.flow.run(&round.repeat_while(&self.rounds_left)?)?;
        self.results()
    }

    fn results(self) -> Result<(Vec<Position>, Vec<u32>)> {
        Ok((self.flow.take(self.centroids)?, self.flow.take(self.labels)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::outcome_within_timeout;

    const K: usize = 5;

    /// Whole coordinates make every sum exact, in any order.
    fn points() -> Vec<Position> {
        let coordinate = |seed, n| f32::from(stf_kernels::random::<u8>(seed, n));
        (0..300).map(|n| [coordinate(1, n), coordinate(2, n)]).collect()
    }

    fn reference(points: &[Position], max_rounds: u32) -> (Vec<Position>, Vec<u32>) {
        let (mut centroids, mut labels) = (points[..K].to_vec(), Vec::new());
        for _ in 0..max_rounds {
            let nearest = |&point: &Position| {
                let distance = |c: usize| squared_distance(point, centroids[c]);
                (0..K).min_by(|&a, &b| distance(a).total_cmp(&distance(b))).unwrap() as u32
            };
            let next: Vec<_> = points.iter().map(nearest).collect();
            if next == labels {
                break;
            }
            labels = next;
            for (c, centroid) in (0..).zip(&mut centroids) {
                let members = points.iter().zip(&labels).filter(|&(_, &label)| label == c);
                let sum = |d: usize| members.clone().map(|(p, _)| f64::from(p[d])).sum::<f64>();
                *centroid = [0, 1].map(|d| (sum(d) / members.clone().count() as f64) as f32);
            }
        }
        (centroids, labels)
    }

    #[test]
    fn eager_rounds_converge() -> Result<()> {
        outcome_within_timeout(|| {
            let flow = Flow::new()?;
            assert_eq!(
                KMeans::new(&flow, points(), K, 100).run_eagerly()?,
                reference(&points(), 100)
            );
            flow.wait_all()
        })
    }

    #[test]
    fn a_recorded_loop_converges_or_stops_at_its_limit() -> Result<()> {
        outcome_within_timeout(|| {
            let flow = Flow::new()?;
            for max_rounds in [2, 100] {
                let found = KMeans::new(&flow, points(), K, max_rounds).run_as_plan()?;
                assert_eq!(found, reference(&points(), max_rounds));
            }
            flow.wait_all()
        })
    }
}
