//! The chain of tasks that takes longest.

use std::ops::Range;

use super::Graph;

struct Finish {
    time: f64,
    before: Option<usize>,
    /// The task that its followers really wait for.
    stand_in: usize,
}

fn latest(finishes: &[Finish], tasks: impl Iterator<Item = usize>) -> Option<usize> {
    tasks.max_by(|&a, &b| finishes[a].time.total_cmp(&finishes[b].time).then(b.cmp(&a)))
}

impl Graph {
    /// The chain whose `costs` have the largest sum, and that sum. Each of the `units`, which are
    /// sorted and nest, starts and ends as one task.
    pub(crate) fn critical_path(&self, costs: &[f64], units: &[Range<usize>]) -> (Vec<usize>, f64) {
        let (mut finishes, mut units) = (Vec::<Finish>::new(), units.iter().peekable());
        let mut open = Vec::<(&Range<usize>, Option<usize>)>::new();
        for (task, cost) in costs.iter().enumerate() {
            let awaited = |tasks: Range<usize>, enclosing: Option<usize>| {
                let earlier = tasks.flat_map(|it| self.predecessors(it));
                let earlier = earlier.filter_map(|it| Some(finishes.get(it as usize)?.stand_in));
                latest(&finishes, earlier.chain(enclosing))
            };
            while let Some(unit) = units.next_if(|unit| unit.start == task) {
                open.push((unit, awaited(unit.clone(), open.last().and_then(|it| it.1))));
            }
            let before = awaited(task..task + 1, open.last().and_then(|it| it.1));
            let time = cost + before.map_or(0.0, |before| finishes[before].time);
            finishes.push(Finish { time, before, stand_in: task });
            while let Some((unit, _)) = open.pop_if(|it| it.0.end == task + 1) {
                let last = latest(&finishes, unit.clone()).unwrap_or(task);
                finishes[unit.clone()].iter_mut().for_each(|finish| finish.stand_in = last);
            }
        }
        let last = latest(&finishes, 0..finishes.len());
        let mut path: Vec<_> = std::iter::successors(last, |&task| finishes[task].before).collect();
        path.reverse();
        (path, last.map_or(0.0, |last| finishes[last].time))
    }
}
