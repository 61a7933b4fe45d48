//! How long a graph would take on devices that each do one thing at a time.

use std::ops::Range;

use super::Graph;

/// What a task occupies.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Resource {
    Worker,
    Workers,
    Gpus(Range<usize>),
}

/// In seconds: when each worker, each GPU and each way into a memory is next free.
pub(crate) struct Calendar {
    workers: Vec<f64>,
    gpus: Vec<f64>,
    /// The host's comes last.
    links: Vec<f64>,
}

/// In seconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Booking {
    /// When the last copy has arrived, or 0 if there is none.
    arrival: f64,
    pub start: f64,
    pub finish: f64,
}

impl Calendar {
    pub fn new(workers: usize, gpus: usize) -> Self {
        Self { workers: vec![0.0; workers], gpus: vec![0.0; gpus], links: vec![0.0; gpus + 1] }
    }

    fn link(&self, resource: &Resource) -> usize {
        if let Resource::Gpus(gpus) = resource { gpus.start } else { self.gpus.len() }
    }

    /// For a task that is `ready` at that time but for its `copies`, each of which can start at some
    /// time and takes some.
    pub fn offer(
        &self,
        resource: &Resource,
        ready: f64,
        copies: &[(f64, f64)],
        seconds: f64,
    ) -> Booking {
        let link = copies.first().map_or(0.0, |_| self.links[self.link(resource)]);
        let arrival = copies.iter().fold(link, |free, (start, seconds)| free.max(*start) + seconds);
        let free = match resource {
            Resource::Worker => self.workers.iter().copied().reduce(f64::min),
            Resource::Workers => self.workers.iter().copied().reduce(f64::max),
            Resource::Gpus(gpus) => self.gpus[gpus.clone()].iter().copied().reduce(f64::max),
        };
        let start = ready.max(arrival).max(free.unwrap_or(0.0));
        Booking { arrival, start, finish: start + seconds }
    }

    pub fn book(&mut self, resource: &Resource, Booking { arrival, start, finish }: Booking) {
        let link = self.link(resource);
        self.links[link] = self.links[link].max(arrival);
        match resource {
            Resource::Worker => {
                let idle = self.workers.iter_mut().filter(|free| **free <= start);
                idle.max_by(|a, b| a.total_cmp(b)).into_iter().for_each(|free| *free = finish);
            }
            Resource::Workers => self.workers.fill(finish),
            Resource::Gpus(gpus) => self.gpus[gpus.clone()].fill(finish),
        }
    }
}

impl Graph {
    /// Each task has a resource, and the seconds of its copies and of its body. They start in order.
    pub(crate) fn makespan(&self, tasks: &[(Resource, f64, f64)], mut calendar: Calendar) -> f64 {
        let mut finishes = Vec::<f64>::new();
        for (task, (resource, copying, seconds)) in tasks.iter().enumerate() {
            let earlier = self.predecessors(task);
            let ready = earlier.iter().map(|&it| finishes[it as usize]).fold(0.0, f64::max);
            let copies = (*copying > 0.0).then_some((ready, *copying));
            let booking = calendar.offer(resource, ready, copies.as_slice(), *seconds);
            calendar.book(resource, booking);
            finishes.push(booking.finish);
        }
        finishes.into_iter().fold(0.0, f64::max)
    }
}
