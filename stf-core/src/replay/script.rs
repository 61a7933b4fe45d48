//! What a plan has recorded, in order.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use crate::backend::cpu::{Options, Team};
use crate::backend::cuda::{LaunchPlan, Library};
use crate::data::{Access, AccessList, DatumRef, Mode, Owner};
use crate::error::{Result, TaskLabel, bail};
use crate::graph::{Action, Item, Kind, Name, Recorder, Turns, Use, Uses};
use crate::kernel::Fold;

/// Counting those of nested plans, and two for each section or loop.
const MAX_ENTRIES: usize = 1 << 22;
const MAX_LOOP_DEPTH: usize = 16;

/// It is given data of the types and extents that it was recorded with, and only in its turn.
pub(crate) type CpuBody = Arc<dyn Fn(&Team<'_>, &[Access]) -> Result<()> + Send + Sync>;

#[derive(Clone)]
pub(crate) enum Body {
    Cpu(CpuBody),
    Gpu(Arc<LaunchPlan>),
    Library(Arc<Library>),
}

impl Body {
    pub fn gpus(&self) -> Option<Range<usize>> {
        match self {
            Self::Cpu(_) => None,
            Self::Gpu(plan) => Some(plan.devices()),
            Self::Library(library) => Some(library.device..library.device + 1),
        }
    }

    pub fn only_gpu(&self) -> Option<usize> {
        self.gpus().filter(|gpus| gpus.len() == 1).map(|gpus| gpus.start)
    }
}

#[derive(Clone)]
pub(crate) struct Step {
    pub label: TaskLabel,
    pub action: Arc<Action>,
    pub options: Options,
    /// What the user expects, or 0.
    pub flops: u64,
    pub body: Body,
    pub venue: Venue,
}

/// What decides on which ranks of a cluster a step runs, besides its data.
#[derive(Clone, Default)]
pub(crate) struct Venue {
    pub rank: Option<usize>,
    /// For a kernel's first accesses.
    pub shares: Option<Arc<[Share]>>,
    /// For a recorded closure that may keep state, the rank of its first run.
    pub anchor: Option<Arc<OnceLock<usize>>>,
}

/// What each rank gets of an argument, if all run the kernel.
#[derive(Clone, Copy)]
pub(crate) enum Share {
    Whole,
    /// Its band, and that many rows on either side.
    Band {
        halo: usize,
    },
    /// A partial result.
    Fold(Fold),
}

impl Venue {
    pub fn share(&self, access: usize) -> Share {
        self.shares.as_ref().and_then(|all| all.get(access)).copied().unwrap_or(Share::Whole)
    }
}

enum Entry {
    Task(Step, Uses),
    /// A section, or a loop.
    Open(TaskLabel, Option<Turns>),
    Close,
}

#[derive(Default)]
pub(crate) struct Script {
    /// By slot.
    pub data: Vec<Arc<Owner>>,
    slots: HashMap<u64, u32>,
    written: HashSet<u32>,
    /// By slot, where its last task runs, if that is one GPU.
    gpus: Vec<Option<usize>>,
    entries: Vec<Entry>,
    pub tasks: usize,
    loop_depth: usize,
}

impl Script {
    pub fn find(&self, datum: DatumRef) -> Option<usize> {
        let slot = *self.slots.get(&datum.origin.serial)? as usize;
        (self.data[slot].datum() == datum).then_some(slot)
    }

    pub fn writes(&self, datum: DatumRef) -> bool {
        self.find(datum).is_some_and(|slot| self.written.contains(&(slot as u32)))
    }

    pub fn last_gpu(&self, slot: usize) -> Option<usize> {
        self.gpus[slot]
    }

    /// A handle to the datum is alive.
    pub fn slot(&mut self, datum: DatumRef) -> u32 {
        *self.slots.entry(datum.origin.serial).or_insert_with(|| {
            self.data.push(datum.owner());
            self.gpus.push(None);
            self.data.len() as u32 - 1
        })
    }

    fn require_room(&self, entries: usize) -> Result<()> {
        if self.entries.len() + entries > MAX_ENTRIES {
            bail!(Resources, "a plan holds at most {MAX_ENTRIES} tasks: use `repeat` for a loop");
        }
        Ok(())
    }

    pub fn add(&mut self, step: Step, accesses: &[Access]) -> Result<()> {
        self.require_room(1)?;
        // A plan's edges are fixed, so tasks that commute keep their order.
        let mode = |mode| if mode == Mode::Commute { Mode::ReadWrite } else { mode };
        let uses: Uses = accesses
            .iter()
            .map(|it| Use { slot: self.slot(it.datum), mode: mode(it.mode) })
            .collect();
        self.written.extend(uses.iter().filter(|it| it.mode.writes()).map(|it| it.slot));
        uses.iter().for_each(|it| self.gpus[it.slot as usize] = step.body.only_gpu());
        self.entries.push(Entry::Task(step, uses));
        self.tasks += 1;
        Ok(())
    }

    pub fn open_section(&mut self, label: TaskLabel) {
        self.entries.push(Entry::Open(label, None));
    }

    pub fn close_section(&mut self) {
        self.entries.push(Entry::Close);
    }

    /// Copies another script, with `data` in its slots, as a section or a loop.
    pub fn append(
        &mut self,
        (other, data): (&Self, &[Arc<Owner>]),
        label: TaskLabel,
        turns: Option<Turns>,
    ) -> Result<()> {
        self.require_room(other.entries.len() + 2)?;
        let depth = other.loop_depth + usize::from(turns.is_some());
        if depth > MAX_LOOP_DEPTH {
            bail!(Resources, "the loops of a plan nest at most {MAX_LOOP_DEPTH} deep");
        }
        let slots: Vec<_> = data.iter().map(|owner| self.slot(owner.datum())).collect();
        self.written.extend(other.written.iter().map(|&slot| slots[slot as usize]));
        slots.iter().zip(&other.gpus).for_each(|(&slot, &gpu)| self.gpus[slot as usize] = gpu);
        let moved = |&Use { slot, mode }| Use { slot: slots[slot as usize], mode };
        self.entries.push(Entry::Open(label, turns));
        self.entries.extend(other.entries.iter().map(|entry| match entry {
            Entry::Task(step, uses) => Entry::Task(step.clone(), uses.iter().map(moved).collect()),
            Entry::Open(label, Some(Turns::While { slot, bytes })) => Entry::Open(
                label.clone(),
                Some(Turns::While { slot: slots[*slot as usize], bytes: *bytes }),
            ),
            Entry::Open(label, turns) => Entry::Open(label.clone(), *turns),
            Entry::Close => Entry::Close,
        }));
        self.entries.push(Entry::Close);
        (self.tasks, self.loop_depth) = (self.tasks + other.tasks, self.loop_depth.max(depth));
        Ok(())
    }

    /// The tasks and loops, without the sections.
    pub fn items(&self) -> Vec<Item<&Step>> {
        let (mut items, mut enclosing, mut task) = (Vec::new(), Vec::new(), 0);
        for entry in &self.entries {
            match entry {
                Entry::Task(step, uses) => {
                    let (label, uses, tasks) = (step.label.clone(), uses.clone(), task..task + 1);
                    items.push(Item { label, uses, tasks, kind: Kind::Task(step) });
                    task += 1;
                }
                Entry::Open(label, turns) => {
                    enclosing.push(turns.map(|turns| (label, turns, items.len(), task)));
                }
                Entry::Close => {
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
    pub fn describe(&self, recorder: &mut Recorder, name: Option<&Name>, data: &[DatumRef]) {
        name.inspect(|&name| recorder.open(name.clone(), None));
        for entry in &self.entries {
            match entry {
                Entry::Task(Step { label, action, .. }, uses) => {
                    let accesses = resolve(uses, data);
                    recorder.record(label.name.clone(), Arc::clone(action), &accesses.0);
                }
                Entry::Open(label, turns) => {
                    let turns = turns.map(|turns| match turns {
                        Turns::Count(count) => format!("repeat {count}"),
                        Turns::While { slot, .. } => {
                            format!("while {}", recorder.name_of(&data[slot as usize]))
                        }
                    });
                    recorder.open(label.name.clone(), turns);
                }
                Entry::Close => recorder.close(),
            }
        }
        name.inspect(|_| recorder.close());
    }

    /// For each task, its step, its uses and how often its loops run it. A `while` counts once.
    pub fn steps(&self) -> impl Iterator<Item = (&Step, &Uses, f64)> {
        let mut factors = vec![1.0];
        self.entries.iter().filter_map(move |entry| {
            let factor = factors.last().copied().unwrap_or(1.0);
            match entry {
                Entry::Task(step, uses) => return Some((step, uses, factor)),
                Entry::Open(_, Some(Turns::Count(count))) => factors.push(factor * *count as f64),
                Entry::Open(..) => factors.push(factor),
                Entry::Close => _ = factors.pop(),
            }
            None
        })
    }
}

#[inline]
pub(crate) fn resolve(uses: &[Use], data: &[DatumRef]) -> AccessList {
    let mut accesses = SmallVec::new();
    uses.iter()
        .for_each(|it| accesses.push(Access { datum: data[it.slot as usize], mode: it.mode }));
    AccessList(accesses)
}
