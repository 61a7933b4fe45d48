//! Bringing whole data to the ranks that run a task. A copy serves until the next write.

use std::sync::LazyLock;

use super::Round;
use super::choice::{RunsOn, owner};
use crate::comm::mix;
use crate::data::{Access, Copies, Datum, Mode};
use crate::error::{Error, ErrorKind, Result};
use crate::executor::Preparation;
use crate::graph::Contents;
use crate::task::{HostFn, Op, Origin};

/// Whether each rank has its own, which never travels.
fn stays(datum: &Datum) -> bool {
    datum.whole().is_symmetric || datum.is_object()
}

impl Round<'_> {
    pub(super) fn bring(&mut self, Access { datum, mode }: Access, runs_on: RunsOn) -> Result<()> {
        if stays(datum) {
            return Ok(());
        }
        if datum.is_token() {
            return self.pass_token(datum, runs_on);
        }
        if !mode.fetches() {
            return Ok(());
        }
        if datum.directory().copies.is_nowhere() {
            self.gather(datum, runs_on.rank().unwrap_or(0))?;
        }
        let mut directory = datum.directory();
        let Some(home) = directory.copies.home() else { return Ok(()) };
        let (key, own) = (self.next_exchange(), self.ranks.own);
        let has_it = |rank| directory.copies.includes(rank);
        match runs_on {
            RunsOn::One(rank) if has_it(rank) => {}
            RunsOn::One(rank) => {
                self.transmit(key, [home, rank], datum, Mode::Read)?;
                directory.copies.add(rank);
            }
            RunsOn::All | RunsOn::Each => {
                let edges = tree_edges(
                    (own + self.ranks.count - home) % self.ranks.count,
                    self.ranks.count,
                );
                let edges = edges.map(|edge| edge.map(|at| (at + home) % self.ranks.count));
                for edge in edges.filter(|&[_, to]| !has_it(to)) {
                    self.transmit(key, edge, datum, Mode::Read)?;
                }
                directory.copies = Copies::Everywhere;
            }
        }
        Ok(())
    }

    /// A token stands for what the flow cannot see, so a rank follows all its users on the others.
    fn pass_token(&mut self, token: &Datum, runs_on: RunsOn) -> Result<()> {
        let directory = token.directory();
        match (directory.copies.home(), runs_on) {
            _ if !directory.has_been_used => Ok(()),
            (Some(from), RunsOn::One(to)) if from == to => Ok(()),
            (Some(from), RunsOn::One(to)) => {
                let key = self.next_exchange();
                self.transmit(key, [from, to], token, Mode::ReadWrite)
            }
            (home, _) => self.pass_token_to_all(token, home.is_none_or(|it| it == self.ranks.own)),
        }
    }

    /// For a task that has been accepted.
    pub(super) fn note_use(&self, Access { datum, mode }: Access, runs_on: RunsOn) {
        // Ranks that all run a task can write different values, and only one may count.
        let is_kept = runs_on == RunsOn::All && mode.writes() && !datum.is_token();
        let writer = if is_kept { owner(datum).or(Some(0)) } else { runs_on.rank() };
        let mut directory = datum.directory();
        directory.has_been_used = true;
        directory.is_stored |= runs_on.includes(self.ranks.own);
        let moves = mode.writes() || (datum.is_token() && !datum.is_object());
        if moves && !datum.whole().is_symmetric {
            directory.copies = writer.map_or(Copies::Everywhere, Copies::only);
            directory.bands.iter_mut().for_each(|bands| bands.are_valid = false);
        }
    }

    /// Leaves the contents on one rank, or in their bands, and frees the memory of the others.
    fn drop_copies(&mut self, datum: &Datum) -> Result<()> {
        let contents = self.runtime.with_tracker(|tracker| tracker.contents(datum.id));
        if contents != Contents::Written || stays(datum) || datum.is_borrowed {
            return Ok(());
        }
        let (owner, mut directory) = (owner(datum), datum.directory());
        let sink = owner.filter(|&rank| directory.copies.includes(rank));
        let sink = sink.or(directory.copies.home()).unwrap_or(0);
        let is_stored = directory.is_stored || directory.copies.includes(self.ranks.own);
        directory.copies = match &directory.bands {
            Some(bands) if bands.are_valid => Copies::On(Default::default()),
            _ => Copies::only(sink),
        };
        directory.is_stored = directory.copies.includes(self.ranks.own);
        // SAFETY: it is not borrowed, and this rank has no copy now, so a later reader first receives it.
        if is_stored && !directory.is_stored { unsafe { self.free(datum) } } else { Ok(()) }
    }

    /// # Safety
    ///
    /// The datum is not borrowed, and no task here reads it before one has written it.
    pub(super) unsafe fn free(&self, datum: &Datum) -> Result<()> {
        if let Some(dry_run) = self.runtime.dry_run() {
            dry_run.note_freed(datum);
            return Ok(());
        }
        // SAFETY: it is the turn of a task that writes the datum, and the caller's contract.
        let free = HostFn::new(|_, accesses| unsafe {
            let datum = accesses[0].datum;
            datum.bring_home(Mode::Overwrite).map(|()| datum.deallocate())
        });
        let mut task = self.local_task("free", Origin::Runtime, Op::Host).priority(i32::MAX);
        task.options.preparation = Preparation::Never;
        self.submit(task.with_body(free), &[Access { datum, mode: Mode::Overwrite }])
    }

    pub fn drop_copies_unless_frozen(&mut self, datum: &Datum) -> Result<()> {
        if self.is_frozen_on_any_rank(datum)? {
            return Ok(());
        }
        self.compare_contents(&[Access { datum, mode: Mode::Read }])?;
        self.drop_copies(datum)
    }

    /// A rank thaws data whenever it drops its loan, so the ranks have to ask each other.
    fn is_frozen_on_any_rank(&mut self, datum: &Datum) -> Result<bool> {
        // An endpoint keeps track of the errors that it sends, so this is always the same one.
        static VETO: LazyLock<Error> =
            LazyLock::new(|| Error::new(ErrorKind::Unavailable, "the data is frozen"));
        let may_be_frozen = datum.directory().may_be_frozen;
        let Some(endpoint) = self.ranks.endpoint.as_ref().filter(|_| may_be_frozen) else {
            return Ok(false);
        };
        let own = match self.runtime.with_tracker(|tracker| tracker.contents(datum.id)) {
            Contents::Frozen(_) | Contents::FrozenMut => Err(VETO.clone()),
            _ => Ok(()),
        };
        let _waiting = self.runtime.pool.begin_wait_for_ranks();
        let is_frozen = endpoint.agree(mix(self.key, self.next_exchange()), own).is_err();
        datum.directory().may_be_frozen = is_frozen;
        endpoint.broken().cloned().map_or(Ok(is_frozen), Err)
    }
}

/// The edges of a binomial tree on `0..count` that meet `own`, each from the side of the root: the one
/// to it, and then those to its children, largest subtree first.
pub(super) fn tree_edges(own: usize, count: usize) -> impl DoubleEndedIterator<Item = [usize; 2]> {
    let levels = if own == 0 { count.next_power_of_two().ilog2() } else { own.trailing_zeros() };
    let children = (0..levels).rev().map(move |level| [own, own + (1 << level)]);
    let parent = (own > 0).then(|| [own - (1 << levels), own]);
    parent.into_iter().chain(children.filter(move |&[_, child]| child < count))
}
