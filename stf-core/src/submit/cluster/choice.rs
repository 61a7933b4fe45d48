//! On which ranks a task runs.

use super::shares::is_on_bands;
use crate::data::{Access, Datum, Mode};
use crate::error::{Result, bail};
use crate::task::{ArgShare, Origin, RankConstraint, TaskDesc};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RunsOn {
    One(usize),
    /// Every rank does the same. What one of them writes counts, since they can differ.
    All,
    /// Every rank does its own share.
    Each,
}

pub(super) fn is_symmetric(access: &Access) -> bool {
    access.datum.whole().is_symmetric
}

fn is_array(access: &&Access) -> bool {
    !access.datum.is_token()
}

fn is_private(datum: &Datum) -> bool {
    datum.member().is_some_and(|member| member.private.is_some())
}

fn home(datum: &Datum) -> Option<usize> {
    datum.directory().copies.home()
}

pub(super) fn owner(datum: &Datum) -> Option<usize> {
    let own = datum.directory().owner;
    own.or_else(|| datum.whole().directory().owner)
}

impl RunsOn {
    pub fn rank(self) -> Option<usize> {
        if let Self::One(rank) = self { Some(rank) } else { None }
    }

    pub fn includes(self, rank: usize) -> bool {
        self.rank().is_none_or(|own| own == rank)
    }

    /// Whether each rank runs the task on its own symmetric data, or on its own band.
    pub fn is_each(task: &TaskDesc<'_>, accesses: &[Access]) -> bool {
        !matches!(task.ranks, RankConstraint::One(_))
            && (accesses.iter().any(|it| is_symmetric(it) || it.mode == Mode::Remote)
                || is_on_bands(task, accesses))
    }

    /// Fails if the task cannot run with its data where that is now.
    pub fn of(task: &TaskDesc<'_>, accesses: &[Access]) -> Result<Self> {
        if task.origin == Origin::Coherence {
            Ok(Self::of_copy(accesses))
        } else {
            Self::choose(task, accesses)
        }
    }

    fn choose(task: &TaskDesc<'_>, accesses: &[Access]) -> Result<Self> {
        let returns_value = task.ranks == RankConstraint::All || task.value().is_some();
        let objects = || accesses.iter().filter(|it| it.datum.is_object());
        let pinned = || objects().filter_map(|it| Some((it.datum, home(it.datum)?)));
        let runs_on = match task.ranks {
            RankConstraint::One(rank) => Self::One(rank),
            _ if Self::is_each(task, accesses) => Self::Each,
            _ if returns_value => Self::All,
            _ => match pinned().next() {
                Some((_, rank)) => Self::One(rank),
                None if objects().any(|it| it.mode.writes()) => Self::All,
                None => Self::One(by_data(accesses)),
            },
        };
        if let Some((object, rank)) = pinned().find(|(_, rank)| runs_on != Self::One(*rank)) {
            bail!(Usage, "{object} was changed on rank {rank} alone, and an object cannot move");
        }
        match runs_on {
            Self::One(_) if returns_value => {
                bail!(
                    Usage,
                    "only one rank would have the value that it returns: write that to data"
                )
            }
            Self::One(_) => check_one(accesses),
            Self::All => Ok(()),
            Self::Each => check_each(task, accesses),
        }
        .map(|()| runs_on)
    }

    /// For a task that is about to run. Each rank has its own copy of a closure, so one that may keep
    /// state stays where it has first run, unless an object decides.
    pub fn anchored(self, task: &TaskDesc<'_>, accesses: &[Access]) -> Self {
        match (self, task.details.as_ref().and_then(|details| details.anchor.as_ref())) {
            (Self::One(rank), Some(anchor)) if !accesses.iter().any(|it| it.datum.is_object()) => {
                Self::One(*anchor.get_or_init(|| rank))
            }
            _ => self,
        }
    }

    /// A region is cut out where its whole is, so that only the region travels.
    fn of_copy(accesses: &[Access]) -> Self {
        match *accesses {
            _ if accesses.iter().any(is_symmetric) => Self::Each,
            [Access { datum, .. }] => {
                Self::One(datum.member().and_then(|it| it.private.as_ref()).map_or(0, |it| it.slot))
            }
            [whole, region] if region.datum.member().is_some() => {
                let owner = owner(region.datum);
                let near = owner.filter(|&rank| whole.datum.directory().copies.includes(rank));
                Self::One(near.or_else(|| home(whole.datum)).or(owner).unwrap_or(0))
            }
            _ => Self::One(by_data(accesses)),
        }
    }
}

fn by_data(accesses: &[Access]) -> usize {
    let arrays = || accesses.iter().filter(is_array).filter(|it| !is_private(it.datum));
    let outputs = || arrays().filter(|it| it.mode.writes());
    // A region that has not been cut out yet will come from its whole.
    let near =
        |it: &Access| home(it.datum).or_else(|| owner(it.datum)).or_else(|| home(it.datum.whole()));
    let inputs = arrays().filter(|it| it.mode.reads());
    let inputs = inputs.filter_map(|it| Some((it.datum.bytes(), near(it)?)));
    (outputs().find_map(|it| owner(it.datum)))
        .or_else(|| {
            outputs().filter(|it| it.mode.depends_on_contents()).find_map(|it| home(it.datum))
        })
        .or_else(|| inputs.rev().max_by_key(|(bytes, _)| *bytes).map(|(_, rank)| rank))
        .or_else(|| accesses.iter().filter(|it| it.datum.is_token()).find_map(|it| home(it.datum)))
        .unwrap_or(0)
}

fn check_one(accesses: &[Access]) -> Result<()> {
    let is_refused =
        |it: &&Access| is_symmetric(it) && it.mode.writes() && it.datum.member().is_some();
    if let Some(Access { datum, .. }) = accesses.iter().find(is_refused) {
        bail!(Usage, "one rank alone cannot write {datum}, a region of symmetric data");
    }
    Ok(())
}

fn check_each(task: &TaskDesc<'_>, accesses: &[Access]) -> Result<()> {
    for (at, access @ Access { datum, mode }) in accesses.iter().enumerate() {
        match task.share(at) {
            ArgShare::Band { .. } if datum.directory().bands.is_none() => {
                bail!(
                    Usage,
                    "{datum} is not spread, unlike the data that the plan was recorded with"
                )
            }
            ArgShare::Fold(_) if is_symmetric(access) => {
                bail!(
                    Usage,
                    "{datum} is symmetric, unlike the data that the plan was recorded with"
                )
            }
            ArgShare::Whole
                if mode.writes()
                    && (is_array(&access) || datum.is_object())
                    && !is_symmetric(access) =>
            {
                bail!(
                    Usage,
                    "every rank runs it on its own symmetric data, so it cannot write {datum}: make that \
                 symmetric too, reduce into it, or use `on_rank`"
                )
            }
            _ => {}
        }
    }
    Ok(())
}
