//! What a plan has recorded: its entries, and a slot for each datum that they name.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::Task;
use super::entries::{Entries, Entry, Visit};
use super::temporaries::Temporaries;
use crate::data::{Access, AccessList, Datum, Mode, Owner};
use crate::error::{Result, TaskLabel, bail};
use crate::graph::{Item, Kind, Name, Recorder, Turns, Use, Uses, followed_by};
use crate::task::{Op, Origin, Place};

/// Counting those of nested plans, and two for each section or loop.
const MAX_ENTRIES: usize = 1 << 22;
const MAX_LOOP_DEPTH: usize = 16;

/// What the tasks of a graph do with the datum in one slot.
#[derive(Clone, Copy, Default)]
struct Summary {
    /// `None` if no task uses it, as in a loop of no turns. It can still be rebound.
    mode: Option<Mode>,
    /// Where its last task runs, if that is one GPU.
    gpu: Option<usize>,
    /// The place of the first of the program's own tasks that uses it, if one does.
    first_place: Option<Option<Place>>,
}

#[derive(Default)]
pub(crate) struct CapturedGraph {
    /// By slot.
    pub data: Vec<Arc<Owner>>,
    /// By slot.
    summaries: Vec<Summary>,
    /// By the datum's serial number.
    slots: HashMap<u64, u32>,
    entries: Arc<Entries>,
    /// How many entries a walk visits.
    size: usize,
    pub tasks: usize,
    loop_depth: usize,
    pub(super) temporaries: Temporaries,
}

impl CapturedGraph {
    /// The datum's slot, whether a task uses it or not.
    pub fn find(&self, datum: &Datum) -> Option<usize> {
        let slot = *self.slots.get(&datum.id.serial)? as usize;
        (self.data[slot].datum() == datum).then_some(slot)
    }

    /// By slot.
    pub fn recorded_data(&self) -> Vec<Arc<Datum>> {
        self.data.iter().map(|owner| owner.datum().share()).collect()
    }

    /// How its tasks use the datum, if any does.
    pub fn mode(&self, datum: &Datum) -> Option<Mode> {
        self.summaries[self.find(datum)?].mode
    }

    pub fn writes(&self, datum: &Datum) -> bool {
        self.mode(datum).is_some_and(Mode::writes)
    }

    /// How its tasks use their data, in the order of the slots.
    pub fn uses(&self) -> impl Iterator<Item = Use> {
        self.summaries.iter().zip(0..).filter_map(|(it, slot)| Some(Use { slot, mode: it.mode? }))
    }

    pub fn last_gpu(&self, slot: usize) -> Option<usize> {
        self.summaries[slot].gpu
    }

    /// Where the program's own tasks first use the slot, if they do. The host is `Some(None)`.
    pub fn first_place(&self, slot: usize) -> Option<Option<Place>> {
        self.summaries[slot].first_place
    }

    /// A handle to the datum is alive.
    pub fn slot(&mut self, datum: &Datum) -> u32 {
        *self.slots.entry(datum.id.serial).or_insert_with(|| {
            self.data.push(datum.owner());
            self.summaries.push(Summary::default());
            self.data.len() as u32 - 1
        })
    }

    /// For what the user records. A rank's share of a plan that fits may be larger.
    pub fn require_room(&self, entries: usize) -> Result<()> {
        if self.size + entries > MAX_ENTRIES {
            bail!(Resources, "a plan holds at most {MAX_ENTRIES} tasks: use `repeat` for a loop");
        }
        Ok(())
    }

    /// `size` is how many entries a walk visits for this one.
    fn push(&mut self, entry: Entry, size: usize) {
        Arc::get_mut(&mut self.entries).expect("only a finished graph is nested").0.push(entry);
        self.size += size;
    }

    fn note(&mut self, Use { slot, mode }: Use, gpu: Option<usize>) {
        let summary = &mut self.summaries[slot as usize];
        *summary = Summary { mode: Some(followed_by(summary.mode, mode)), gpu, ..*summary };
    }

    pub fn add(&mut self, task: Task, accesses: &[Access]) {
        // A plan's edges are fixed, so tasks that commute keep their order.
        let mode = |mode| if mode == Mode::Commute { Mode::ReadWrite } else { mode };
        let uses: Uses = accesses
            .iter()
            .map(|it| Use { slot: self.slot(it.datum), mode: mode(it.mode) })
            .collect();
        if let (Op::Swap, &[one, other]) = (&task.op, &uses[..]) {
            let gpus = [other, one].map(|it| self.last_gpu(it.slot as usize));
            uses.iter().zip(gpus).for_each(|(&it, gpu)| self.note(it, gpu));
        } else {
            uses.iter().for_each(|&it| self.note(it, task.only_gpu()));
        }
        for it in uses.iter().filter(|_| task.origin == Origin::User) {
            self.summaries[it.slot as usize].first_place.get_or_insert(task.place);
        }
        self.tasks += usize::from(!task.is_hidden());
        self.push(Entry::Task(Box::new(task), uses), 1);
    }

    /// Whether it has no entry, not even a hidden task.
    #[cfg(feature = "replay-everything")]
    pub fn is_empty(&self) -> bool {
        self.size == 0
    }

    pub fn open_section(&mut self, label: TaskLabel) {
        self.push(Entry::Open(label, None), 1);
    }

    pub fn close_section(&mut self) {
        self.push(Entry::Close, 1);
    }

    /// Nests another graph, with `data` in its slots, as a section or a loop.
    pub fn append(
        &mut self,
        other: &Self,
        data: &[Arc<Datum>],
        label: TaskLabel,
        turns: Option<Turns>,
    ) -> Result<()> {
        self.require_room(other.size + 2)?;
        let depth = other.loop_depth + usize::from(turns.is_some());
        if depth > MAX_LOOP_DEPTH {
            bail!(Resources, "the loops of a plan nest at most {MAX_LOOP_DEPTH} deep");
        }
        let slots: Box<[_]> = data.iter().map(|datum| self.slot(datum)).collect();
        turns.and_then(Turns::condition).into_iter().for_each(|it| self.note(it, None));
        for Use { slot, mode } in other.uses() {
            let mode = turns.map_or(mode, |turns| turns.mode(mode));
            self.note(Use { slot: slots[slot as usize], mode }, other.last_gpu(slot as usize));
            let first = &mut self.summaries[slots[slot as usize] as usize].first_place;
            *first = first.or(other.first_place(slot as usize));
        }
        self.temporaries.append(&other.temporaries, &slots, self.tasks);
        self.push(Entry::Open(label, turns), 1);
        self.push(Entry::Nested(Arc::clone(&other.entries), slots), other.size);
        self.push(Entry::Close, 1);
        (self.tasks, self.loop_depth) = (self.tasks + other.tasks, self.loop_depth.max(depth));
        Ok(())
    }

    /// The tasks and loops, without the sections.
    pub fn items(&self) -> Vec<Item<&Task>> {
        let (mut items, mut enclosing, mut task) = (Vec::with_capacity(self.tasks), Vec::new(), 0);
        for visit in self.entries.walk() {
            match visit {
                Visit::Task(captured, uses) => {
                    let next = task + usize::from(!captured.is_hidden());
                    let (label, tasks) = (captured.label.clone(), task..next);
                    items.push(Item { label, uses, tasks, kind: Kind::Task(captured) });
                    task = next;
                }
                Visit::Open(label, turns) => {
                    enclosing.push(turns.map(|turns| (label, turns, items.len(), task)));
                }
                Visit::Close => {
                    if let Some((label, turns, start, first)) = enclosing.pop().flatten() {
                        let body = items.split_off(start);
                        items.push(Item::looping(label.clone(), turns, body, first..task));
                    }
                }
            }
        }
        items
    }

    /// Adds the tasks to a graph, in a section if it has a `name`. `data` is by slot.
    pub fn describe(&self, recorder: &mut Recorder, name: Option<&Name>, data: &[Arc<Datum>]) {
        name.inspect(|&name| recorder.open(name.clone(), None));
        for visit in self.entries.walk() {
            match visit {
                Visit::Task(task, _) if task.is_hidden() => {}
                Visit::Task(task, uses) => {
                    recorder.record(task.label.name.clone(), task.action(), &resolve(&uses, data));
                }
                Visit::Open(label, turns) => {
                    let turns = turns.map(|turns| match turns {
                        Turns::Count(count) => format!("repeat {count}"),
                        Turns::While { slot, .. } => {
                            format!("while {}", recorder.name_of(&data[slot as usize]))
                        }
                    });
                    recorder.open(label.name.clone(), turns);
                }
                Visit::Close => recorder.close(),
            }
        }
        name.inspect(|_| recorder.close());
    }

    /// Each task that is not hidden, with its uses, and how often its loops run it. A `while` counts once.
    pub fn each_task(&self) -> impl Iterator<Item = (&Task, Uses, f64)> {
        let mut factors = vec![1.0];
        self.entries.walk().filter_map(move |visit| {
            let factor = factors.last().copied().unwrap_or(1.0);
            match visit {
                Visit::Task(task, _) if task.is_hidden() => {}
                Visit::Task(task, uses) => return Some((task, uses, factor)),
                Visit::Open(_, Some(Turns::Count(count))) => factors.push(factor * count as f64),
                Visit::Open(..) => factors.push(factor),
                Visit::Close => _ = factors.pop(),
            }
            None
        })
    }
}

#[inline]
pub(crate) fn resolve<'a>(uses: &[Use], data: &'a [Arc<Datum>]) -> AccessList<'a> {
    let mut accesses = SmallVec::new();
    uses.iter()
        .for_each(|it| accesses.push(Access { datum: &data[it.slot as usize], mode: it.mode }));
    AccessList(accesses)
}
