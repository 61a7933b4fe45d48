//! What graphs print for a task. Nothing is decided from this text.

use super::{Op, Origin, Peer, TaskDesc};
use crate::graph::Action;

impl TaskDesc<'_> {
    /// For a task that has been lowered.
    pub fn action(&self) -> Action {
        let place = || self.place.map_or_else(|| "host".to_owned(), |place| place.to_string());
        match &self.op {
            Op::Message(peer) => Action::Message {
                route: match peer {
                    Peer::To(rank) => format!("to rank {rank}"),
                    Peer::From(rank) => format!("from rank {rank}"),
                    Peer::All => "among all ranks".to_owned(),
                },
            },
            _ if self.origin != Origin::User => Action::Copy { place: place() },
            Op::Copy(_) | Op::Alias | Op::Prefetch => Action::Copy { place: place() },
            Op::Marker | Op::Timestamp(_) | Op::Gate => Action::Marker { place: place() },
            Op::Host | Op::MessageEnd(_) | Op::Freeze(_) | Op::Swap | Op::Take => Action::Host,
            Op::Native(_) => Action::Library { place: place() },
            Op::Threads => Action::Threads { place: place() },
            Op::ParallelFor(call, points) => Action::ParallelFor {
                shape: points.to_string(),
                place: place(),
                halos: call.halos(),
            },
            Op::Launch(call, launch) => {
                let levels = Vec::from_iter(call.def.levels().iter().map(ToString::to_string));
                let mut geometry = launch.mapping().geometry.to_string();
                geometry.extend(launch.mapping().strategy.map(|strategy| format!(", {strategy}")));
                Action::Launch {
                    levels: levels.join(", "),
                    place: place(),
                    geometry,
                    halos: call.halos(),
                }
            }
        }
    }
}
