//! Breadth-first search on a CSR graph, with a frontier that threads append to atomically.

use stf_core::Result;
use stf_core::prelude::*;
use stf_kernels::fill;

/// The depth of a node that the search does not reach.
pub const UNREACHED: u32 = u32::MAX;

#[derive(Clone, Copy, Bundle)]
struct Edges {
    starts: View<usize>,
    targets: View<u32>,
}

#[derive(Clone, Copy, Bundle)]
struct Frontier {
    nodes: Shared<u32>,
    len: Atomic<u32, 0>,
}

#[device]
impl Frontier {
    fn push(self, node: u32) {
        self.nodes[self.len[()].fetch_add(1) as usize] = node;
    }
}

#[kernel]
fn visit_source(_: Point<0>, source: u32, depths: Shared<u32>, frontier: Frontier) {
    depths[source as usize] = 0;
    frontier.push(source);
}

#[kernel]
fn expand_frontier(
    i: Point,
    edges: Edges,
    current: View<u32>,
    depth: u32,
    depths: Atomic<u32>,
    next: Frontier,
) {
    let node = current[i] as usize;
    for edge in edges.starts[node]..edges.starts[node + 1] {
        let target = edges.targets[edge] as usize;
        // Only the thread that wins the swap appends, so no node is queued twice.
        if depths[target].load() == UNREACHED
            && depths[target].compare_and_swap(UNREACHED, depth) == UNREACHED
        {
            next.push(target as u32);
        }
    }
}

pub struct Graph {
    starts: Data<usize>,
    targets: Data<u32>,
}

impl Graph {
    /// Takes the neighbours of each node.
    pub fn new(flow: &Flow, neighbours: &[Vec<u32>]) -> Self {
        let mut starts = vec![0];
        for list in neighbours {
            starts.push(starts[starts.len() - 1] + list.len());
        }
        Self {
            starts: flow.data(starts).named("starts"),
            targets: flow.data(neighbours.concat()).named("targets"),
        }
    }

    /// The fewest edges from `source` to each node.
    pub fn depths_from(&self, flow: &Flow, source: u32) -> Result<Vec<u32>> {
        let nodes = self.starts.len() - 1;
        let edges = Edges::bundle(&self.starts, &self.targets);
        let depths = flow.data(vec![UNREACHED; nodes]).named("depths");
        let (mut current, mut next) = (flow.unwritten([nodes]), flow.unwritten([nodes]));
        let len = flow.value(0);

        let frontier = Frontier::bundle(current.write(), len.rw());
        flow.parallel_for((), visit_source(source, depths.rw(), frontier))?;
        for depth in 1.. {
            // A shape is fixed at submission, so the host must learn the frontier's size.
            let width = flow.wait(&len)?;
            if width == 0 {
                break;
            }
            flow.parallel_for((), fill(0, len.write()))?;
            let frontier = Frontier::bundle(next.write(), len.rw());
            let expand = expand_frontier(&edges, &current, depth, depths.rw(), frontier);
            flow.parallel_for(0..width, expand)?;
            std::mem::swap(&mut current, &mut next);
        }
        flow.take(depths)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use stf_core::ErrorKind;

    use super::*;
    use crate::common::outcome_within_timeout;

    fn reference(neighbours: &[Vec<u32>], source: u32) -> Vec<u32> {
        let mut depths = vec![UNREACHED; neighbours.len()];
        depths[source as usize] = 0;
        let mut queue = VecDeque::from([source as usize]);
        while let Some(node) = queue.pop_front() {
            for target in neighbours[node].iter().map(|&target| target as usize) {
                if depths[target] == UNREACHED {
                    depths[target] = depths[node] + 1;
                    queue.push_back(target);
                }
            }
        }
        depths
    }

    #[test]
    fn depths_match_a_queue() -> Result<()> {
        outcome_within_timeout(|| {
            // With two edges for each node, some nodes are out of reach.
            let target = |seed, node| stf_kernels::random::<u32>(seed, node) % 1000;
            let neighbours: Vec<_> = (0..1000).map(|n| vec![target(1, n), target(2, n)]).collect();
            let flow = Flow::new()?;
            let graph = Graph::new(&flow, &neighbours);
            for source in [0, 999] {
                let depths = graph.depths_from(&flow, source)?;
                assert!(depths.contains(&UNREACHED));
                assert_eq!(depths, reference(&neighbours, source));
            }
            flow.wait_all()
        })
    }

    #[test]
    fn a_bad_edge_is_reported_and_the_graph_stays_usable() -> Result<()> {
        outcome_within_timeout(|| {
            let neighbours = [vec![1], vec![77], vec![3], vec![]];
            let flow = Flow::new()?;
            let graph = Graph::new(&flow, &neighbours);

            let error = graph.depths_from(&flow, 0).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Index);
            assert_eq!(error.task(), Some("expand_frontier"));
            assert!(
                error.to_string().contains("index 77 is out of bounds for length 4"),
                "{error}"
            );

            assert_eq!(graph.depths_from(&flow, 2)?, reference(&neighbours, 2));
            flow.wait_all()
        })
    }
}
