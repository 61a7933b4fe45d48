//! The tasks, sections and loops of a graph, in order. A nested plan's entries are shared, not
//! copied, so nesting costs the same however deep it goes.

use std::slice;
use std::sync::Arc;

use super::Task;
use crate::error::TaskLabel;
use crate::graph::{Turns, Use, Uses};

pub(super) enum Entry {
    Task(Box<Task>, Uses),
    /// The start of a section, or of a loop.
    Open(TaskLabel, Option<Turns>),
    Close,
    /// Another graph's entries, and for each of its slots the one in this graph.
    Nested(Arc<Entries>, Box<[u32]>),
}

#[derive(Default)]
pub(super) struct Entries(pub Vec<Entry>);

/// An entry of a graph or of one nested in it, with the slots of the outermost.
pub(super) enum Visit<'a> {
    Task(&'a Task, Uses),
    Open(&'a TaskLabel, Option<Turns>),
    Close,
}

/// How far a walk has come in one graph.
struct Level<'a> {
    entries: slice::Iter<'a, Entry>,
    /// `None` for the outermost.
    slots: Option<Vec<u32>>,
}

impl Entries {
    /// Goes through all entries, without recursion.
    pub fn walk(&self) -> impl Iterator<Item = Visit<'_>> {
        let mut levels = vec![Level { entries: self.0.iter(), slots: None }];
        std::iter::from_fn(move || {
            loop {
                let Level { entries, slots } = levels.last_mut()?;
                let outer = |slot: u32| slots.as_ref().map_or(slot, |slots| slots[slot as usize]);
                match entries.next() {
                    Some(Entry::Task(task, uses)) => {
                        let uses = uses.iter().map(|it| Use { slot: outer(it.slot), ..*it });
                        return Some(Visit::Task(task, uses.collect()));
                    }
                    Some(Entry::Open(label, Some(Turns::While { slot, bytes }))) => {
                        let turns = Turns::While { slot: outer(*slot), bytes: *bytes };
                        return Some(Visit::Open(label, Some(turns)));
                    }
                    Some(Entry::Open(label, turns)) => return Some(Visit::Open(label, *turns)),
                    Some(Entry::Close) => return Some(Visit::Close),
                    Some(Entry::Nested(inner, own)) => {
                        let slots = Some(own.iter().copied().map(outer).collect());
                        levels.push(Level { entries: inner.0.iter(), slots });
                    }
                    None => _ = levels.pop(),
                }
            }
        })
    }
}

/// Deep nesting would overflow the stack if each graph dropped the next.
impl Drop for Entries {
    fn drop(&mut self) {
        while let Some(entry) = self.0.pop() {
            if let Entry::Nested(inner, _) = entry
                && let Some(mut inner) = Arc::into_inner(inner)
            {
                self.0.append(&mut inner.0);
            }
        }
    }
}
