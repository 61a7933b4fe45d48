//! Which tasks a GPU's back end joins into one graph of its own.
//!
//! Each GPU has an open graph, which its next kernel joins. A graph closes when a task outside it
//! has to follow it, so the order of closing is one in which the graphs can run.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::overlay::LEAST_GPU_BYTES;
use super::temporaries::Lifetime;
use super::unit::Items;
use super::{CapturedGraph, Task};
use crate::backend::Backend;
use crate::data::Mode;
use crate::graph::{Item, Kind, Use, Users, summarise};
use crate::task::Body;

pub(super) enum Part<'a> {
    Alone(Item<&'a Task>),
    /// For that GPU.
    Graph(usize, Items<'a>),
}

/// The one GPU that the whole item runs on, if it can be part of a graph.
fn device_of(item: &Item<&Task>, gpus: &dyn Backend, is_in_loop: bool) -> Option<usize> {
    match &item.kind {
        // A kernel with remote accesses waits for other ranks, so it is launched alone.
        _ if item.uses.iter().any(|it| it.mode == Mode::Remote) => None,
        Kind::Task(Task { body: Body::Device(body), .. }) => gpus.can_join(&**body, is_in_loop),
        Kind::Loop(_, body) if !may_leave_data_alone(body) => {
            let mut devices = body.iter().map(|item| device_of(item, gpus, true));
            devices.next()?.filter(|&first| devices.all(|device| device == Some(first)))
        }
        _ => None,
    }
}

/// Whether a `while` among `items` is the first to write some datum. A graph cannot tell, over the
/// turns of a loop around them, whether that datum is still poisoned or unwritten.
fn may_leave_data_alone(items: &[Item<&Task>]) -> bool {
    summarise(items.iter().map(|item| &item.uses[..])).iter().any(|it| it.mode == Mode::MayWrite)
}

fn close(device: usize, mut items: Items<'_>) -> Part<'_> {
    match items[..] {
        [Item { kind: Kind::Task(_), .. }] => Part::Alone(items.remove(0)),
        _ => Part::Graph(device, items),
    }
}

/// Whether each GPU has room for all that the plan uses there, since a graph needs its data at once. If
/// temporaries `share` memory, only those count that are in use together.
pub(super) fn has_room(graph: &CapturedGraph, gpus: &dyn Backend, share: bool) -> Vec<bool> {
    let mut bytes = vec![0_usize; gpus.models().len()];
    // For each GPU, what its temporaries take now, and the most that they have taken.
    let mut passing = vec![[0_usize; 2]; bytes.len()];
    let mut counted = HashSet::new();
    for ((task, uses, _), number) in graph.each_task().zip(0..) {
        let Some(gpu) = task.only_gpu() else { continue };
        let ([now, most], mut ended) = (&mut passing[gpu], 0_usize);
        for slot in BTreeSet::from_iter(uses.iter().map(|it| it.slot)) {
            let size = graph.data[slot as usize].datum().bytes();
            match graph
                .temporaries
                .lifetime(slot, number)
                .filter(|it| share && it.zeros_outside.is_none() && size >= LEAST_GPU_BYTES)
            {
                Some(Lifetime { tasks, .. }) => {
                    *now = now.saturating_add(if tasks.start == number { size } else { 0 });
                    ended = ended.saturating_add(if tasks.end == number + 1 { size } else { 0 });
                }
                None if counted.insert((gpu, slot)) => bytes[gpu] = bytes[gpu].saturating_add(size),
                None => {}
            }
        }
        (*most, *now) = (*now.max(most), now.saturating_sub(ended));
    }
    let bytes =
        bytes.into_iter().zip(passing).map(|(lasting, [_, most])| lasting.saturating_add(most));
    // The rest is for scratch memory, and for what is frozen or borrowed there.
    bytes.enumerate().map(|(gpu, bytes)| bytes <= gpus.room_on(gpu) / 2).collect()
}

pub(super) fn find_graphs<'a>(
    items: Items<'a>,
    gpus: &dyn Backend,
    has_room: &[bool],
) -> Vec<Part<'a>> {
    // A graph is known by its GPU and its first item.
    let mut open = BTreeMap::<usize, (usize, Items<'_>)>::new();
    let mut users = HashMap::<u32, Users<(Option<usize>, usize)>>::new();
    let mut parts = Vec::new();
    for (at, item) in items.into_iter().enumerate() {
        let device = device_of(&item, gpus, false).filter(|&device| has_room[device]);
        let graph = device.map_or(at, |device| open.entry(device).or_insert((at, Vec::new())).0);
        for &Use { slot, mode } in &item.uses {
            let users = users.entry(slot).or_default();
            for &(other, first) in users.predecessors(mode) {
                let is_open = |other: &usize| open.get(other).is_some_and(|it| it.0 == first);
                if let Some(other) = other.filter(|_| other != device).filter(is_open) {
                    parts.extend(open.remove(&other).map(|(_, items)| close(other, items)));
                }
            }
            users.add((device, graph), mode);
        }
        match device.and_then(|device| open.get_mut(&device)) {
            Some((_, items)) => items.push(item),
            None => parts.push(Part::Alone(item)),
        }
    }
    parts.extend(open.into_iter().map(|(device, (_, items))| close(device, items)));
    parts
}
