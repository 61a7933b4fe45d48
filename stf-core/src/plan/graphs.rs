//! Which tasks a GPU's back end joins into one graph of its own.
//!
//! Each GPU has an open graph, which its next kernel joins. A graph closes when a task outside it
//! has to follow it, so the order of closing is one in which the graphs can run.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::overlay::LEAST_GPU_BYTES;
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

/// The tasks that use one slot.
#[derive(Default)]
struct Span {
    first: usize,
    last: usize,
    gpus: BTreeSet<usize>,
    /// Whether it is a temporary that can share memory, and only GPUs use it.
    can_share: bool,
}

/// Whether each GPU has room for all that the plan uses there, since a graph needs its data at once. If
/// temporaries `share` memory, only those count that are in use together.
pub(super) fn has_room(graph: &CapturedGraph, gpus: &dyn Backend, share: bool) -> Vec<bool> {
    let mut spans = HashMap::<u32, Span>::new();
    for ((task, uses, _), number) in graph.each_task().zip(0..) {
        for &Use { slot, .. } in &uses {
            let span = spans.entry(slot).or_insert(Span {
                first: number,
                can_share: share,
                ..Span::default()
            });
            let lifetime = graph.temporaries.lifetime(slot, number);
            span.last = number;
            span.gpus.extend(task.only_gpu());
            span.can_share &=
                task.only_gpu().is_some() && lifetime.is_some_and(|it| it.zeros_outside.is_none());
        }
    }
    let has_room = |gpu| {
        // What the temporaries take grows before a task, and falls after it.
        let (mut lasting, mut changes) = (0, Vec::new());
        for (&slot, span) in spans.iter().filter(|it| it.1.gpus.contains(&gpu)) {
            let bytes = graph.data[slot as usize].datum().bytes();
            if span.can_share && span.gpus.len() == 1 && bytes >= LEAST_GPU_BYTES {
                changes.extend([(span.first, bytes as i128), (span.last + 1, -(bytes as i128))]);
            } else {
                lasting += bytes as i128;
            }
        }
        changes.sort_unstable();
        let levels = changes.iter().scan(0, |level, change| {
            *level += change.1;
            Some(*level)
        });
        // Beside its own temporaries, a graph holds those that it gets from other graphs or leaves to them.
        let needed = lasting + 2 * levels.max().unwrap_or(0);
        // The rest is for scratch memory, and for what is frozen or borrowed there.
        needed <= gpus.room_on(gpu) as i128 / 2
    };
    (0..gpus.models().len()).map(has_room).collect()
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
