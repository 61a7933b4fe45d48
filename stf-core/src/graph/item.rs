//! The tasks and loops of a plan, which name data by its slot in a table.

use std::collections::HashMap;
use std::ops::Range;

use smallvec::SmallVec;

use crate::data::Mode;
use crate::error::TaskLabel;

#[derive(Clone, Copy)]
pub(crate) struct Use {
    pub slot: u32,
    pub mode: Mode,
}

pub(crate) type Uses = SmallVec<[Use; 4]>;

#[derive(Clone, Copy)]
pub(crate) enum Turns {
    /// Not 0.
    Count(u64),
    /// While the integer in that slot is not 0.
    While { slot: u32, bytes: u8 },
}

pub(crate) struct Item<B> {
    pub label: TaskLabel,
    pub uses: Uses,
    /// Its tasks, counted in the order of recording.
    pub tasks: Range<usize>,
    pub kind: Kind<B>,
}

pub(crate) enum Kind<B> {
    Task(B),
    Loop(Turns, Vec<Item<B>>),
}

impl Turns {
    /// How the loop uses a datum that one turn uses in that `mode`.
    pub fn mode(self, mode: Mode) -> Mode {
        match (self, mode) {
            (Self::While { .. }, Mode::Write | Mode::Overwrite | Mode::Patch) => Mode::MayWrite,
            _ => mode,
        }
    }

    /// The use of the integer that it tests, which comes before all others.
    pub fn condition(self) -> Option<Use> {
        match self {
            Self::Count(_) => None,
            Self::While { slot, .. } => Some(Use { slot, mode: Mode::Read }),
        }
    }
}

impl<B> Item<B> {
    pub fn looping(label: TaskLabel, turns: Turns, body: Vec<Self>, tasks: Range<usize>) -> Self {
        let mut uses = summarise(body.iter().map(|item| &item.uses[..]));
        uses.iter_mut().for_each(|it| it.mode = turns.mode(it.mode));
        let uses = summarise([turns.condition().as_slice(), &uses[..]]);
        Self { label, uses, tasks, kind: Kind::Loop(turns, body) }
    }

    /// The same with each task converted, inside loops too.
    pub fn map<C>(self, convert: fn(B) -> C) -> Item<C> {
        let kind = match self.kind {
            Kind::Task(task) => Kind::Task(convert(task)),
            Kind::Loop(turns, body) => {
                Kind::Loop(turns, body.into_iter().map(|item| item.map(convert)).collect())
            }
        };
        Item { label: self.label, uses: self.uses, tasks: self.tasks, kind }
    }
}

/// How tasks in a row use one datum, given the summary of any `earlier` ones and the `next` use.
pub(crate) fn followed_by(earlier: Option<Mode>, next: Mode) -> Mode {
    match (earlier, next) {
        (Some(Mode::Order), Mode::Read) => Mode::ReadWrite,
        (Some(Mode::Order), _) => followed_by(None, next),
        (None, Mode::Reduce) => Mode::Overwrite,
        (None, Mode::ReduceOnto) => Mode::ReadWrite,
        (None, _) => next,
        (Some(Mode::Read), _) if next.writes() => Mode::ReadWrite,
        (Some(earlier), _) => earlier,
    }
}

/// How several tasks in a row use each datum, in the order of first use.
pub(crate) fn summarise<'a>(tasks: impl IntoIterator<Item = &'a [Use]>) -> Uses {
    let (mut all, mut positions) = (Uses::new(), HashMap::new());
    for &Use { slot, mode } in tasks.into_iter().flatten() {
        let at = *positions.entry(slot).or_insert(all.len());
        match all.get_mut(at) {
            Some(earlier) => earlier.mode = followed_by(Some(earlier.mode), mode),
            None => all.push(Use { slot, mode: followed_by(None, mode) }),
        }
    }
    all
}
