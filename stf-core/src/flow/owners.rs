//! Saying where data lives.

use super::Flow;
use crate::comm::{Entry, mix, mix_text};
use crate::data::{Access, Bands, Copies, Data, Datum, Element, Layout, Logical, Mode, Tiles};
use crate::error::{Result, TaskLabel, bail};
use crate::submit::cluster::{Ranks, Round, Traffic};
use crate::unwind;

/// A rule that assigns each tile of an array to a rank; see [`Flow::distribute`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owners(Dealing);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Dealing {
    Blocked,
    Cyclic,
    /// With the rows of the grid, if they are given.
    BlockCyclic(Option<usize>),
}

impl Owners {
    /// Each rank gets one run of tiles, in row-major order.
    pub const fn blocked() -> Self {
        Self(Dealing::Blocked)
    }

    /// The ranks get a tile each in turn, in row-major order.
    pub const fn cyclic() -> Self {
        Self(Dealing::Cyclic)
    }

    /// The ranks form a grid, as near to a square as their number allows, which is repeated over
    /// the first two axes of the tiles.
    pub const fn block_cyclic() -> Self {
        Self(Dealing::BlockCyclic(None))
    }

    /// Like [`block_cyclic`](Self::block_cyclic), for a grid of that many `rows`, which divides the
    /// number of ranks.
    pub const fn block_cyclic_with_rows(rows: usize) -> Self {
        Self(Dealing::BlockCyclic(Some(rows)))
    }

    /// For each tile, in row-major order.
    fn deal(self, counts: &[usize], ranks: usize) -> Result<impl Iterator<Item = usize> + Clone> {
        let (tiles, rule) = (counts.iter().product::<usize>(), self.0);
        let squarest = (1..=ranks.isqrt()).rfind(|&rows| ranks.is_multiple_of(rows)).unwrap_or(1);
        let rows = if let Dealing::BlockCyclic(Some(rows)) = rule { rows } else { squarest };
        if !ranks.is_multiple_of(rows) {
            bail!(Mapping, "{ranks} ranks do not make a grid of {rows} rows");
        }
        let (columns, across) = (ranks / rows, counts.get(1).copied());
        let deeper = counts.iter().skip(2).product::<usize>();
        Ok((0..tiles).map(move |tile| match (rule, across) {
            (Dealing::Blocked, _) => tile / tiles.div_ceil(ranks),
            (Dealing::Cyclic, _) | (Dealing::BlockCyclic(_), None) => tile % ranks,
            (Dealing::BlockCyclic(_), Some(across)) => {
                tile / deeper / across % rows * columns + tile / deeper % across % columns
            }
        }))
    }
}

/// These methods say where data lives in a [`Cluster`](crate::Cluster). All ranks must make the
/// same calls. A flow outside a cluster is rank 0 of 1, and these calls change nothing in it.
impl Flow {
    /// Returns the number of this flow's rank, from 0.
    pub fn rank(&self) -> usize {
        self.runtime.ranks.as_ref().map_or(0, |ranks| ranks.own)
    }

    /// Returns the number of ranks in the cluster.
    pub fn ranks(&self) -> usize {
        self.runtime.ranks.as_ref().map_or(1, |ranks| ranks.count)
    }

    /// Returns how many tasks and messages this rank has been given so far, in a cluster of several
    /// ranks.
    pub fn traffic(&self) -> Traffic {
        self.runtime.ranks.as_ref().map_or_else(Traffic::default, Ranks::traffic)
    }

    /// Makes `rank` the owner of `data`: the tasks that write the data, or its regions, run on that
    /// rank.
    ///
    /// If all ranks hold the contents, as they do when they have just created the data, the other
    /// ranks free their copies.
    #[track_caller]
    pub fn set_owner<T: Element, const N: usize>(
        &self,
        data: &Data<T, N>,
        rank: usize,
    ) -> Result<()> {
        let owned = [(data.owner().datum(), self.runtime.check_rank(rank)?)];
        self.give("set_owner", owned.into_iter())
    }

    /// Gives each of the `tiles` the [owner](Self::set_owner) that the rule `owners` chooses.
    #[track_caller]
    pub fn distribute<T: Element, const N: usize>(
        &self,
        tiles: &Tiles<T, N>,
        owners: Owners,
    ) -> Result<()> {
        let (counts, data) =
            (tiles.counts(), Vec::from_iter(tiles.iter().map(|(_, it)| it.owner().datum())));
        self.give("distribute", data.into_iter().zip(owners.deal(&counts, self.ranks())?))
    }

    /// Divides the rows of `data` into one *band* of consecutive rows for each rank.
    ///
    /// A [`parallel_for`](Self::parallel_for) then runs on all ranks, each for the points of its
    /// band, if the kernel's `ViewMut`s are all spread and it writes nothing else except
    /// reductions. Neighbouring ranks exchange the rows that the kernel reads beyond their bands.
    /// Any other task gets the whole array.
    #[track_caller]
    pub fn spread<T: Element, const N: usize>(&self, data: &Data<T, N>) -> Result<()> {
        let datum = data.owner().datum();
        if N == 0
            || datum.member().is_some()
            || datum.layout() != Layout::RowMajor
            || datum.is_symmetric
        {
            bail!(
                Usage,
                "cannot spread {datum}: it is a scalar, a region, column-major or symmetric"
            );
        }
        datum.allocation()?;
        self.arrange_data("spread", &[datum], None, |_| {
            datum.directory().bands.get_or_insert_with(Bands::default);
            Ok(())
        })
    }

    /// Frees the copies of `data` on all ranks except its owner, once the tasks submitted so far
    /// have used them.
    ///
    /// Otherwise a rank keeps its copy for as long as the data lives, to use it again. Nothing is
    /// freed while any rank has the data [frozen](Self::freeze).
    #[track_caller]
    pub fn drop_copies<T: Element, const N: usize>(&self, data: &Data<T, N>) -> Result<()> {
        let datum = data.owner().datum();
        self.arrange_data("drop_copies", &[datum], None, |round| {
            round.drop_copies_unless_frozen(datum)
        })
    }

    #[track_caller]
    fn give<'a>(
        &self,
        name: &'static str,
        owned: impl Iterator<Item = (&'a Datum, usize)> + Clone,
    ) -> Result<()> {
        let data = Vec::from_iter(owned.clone().map(|(datum, _)| datum));
        if let Some(datum) = data.iter().find(|datum| datum.whole().is_symmetric) {
            bail!(Usage, "{datum} is symmetric, so each rank owns its own");
        }
        let checksum = owned
            .clone()
            .fold(0, |hash, (datum, rank)| mix(mix(hash, datum.id.serial), rank as u64));
        let remark = match (owned.clone().next(), data.len()) {
            (Some((_, rank)), 1) => format!("for rank {rank}"),
            (_, tiles) => format!("for {tiles} tiles, whose owners have checksum {checksum:016x}"),
        };
        self.arrange_data(name, &data, Some(remark), |round| {
            owned.into_iter().try_for_each(|(datum, rank)| {
                datum.directory().owner = Some(rank);
                let is_everywhere = matches!(datum.directory().copies, Copies::Everywhere);
                if is_everywhere { round.drop_copies_unless_frozen(datum) } else { Ok(()) }
            })
        })
    }

    #[track_caller]
    fn arrange_data(
        &self,
        name: &'static str,
        data: &[&Datum],
        remark: Option<String>,
        change: impl FnOnce(&mut Round<'_>) -> Result<()>,
    ) -> Result<()> {
        unwind::refuse_in_task("say where data lives")?;
        let accesses = Vec::from_iter(data.iter().map(|&datum| Access { datum, mode: Mode::Read }));
        self.runtime.with_tracker(|tracker| tracker.check_handles(&accesses))?;
        if self.runtime.ranks.is_none() {
            return Ok(());
        }
        let (_alone, label) = (self.runtime.coherence.lock(), TaskLabel::here(name));
        let named = &accesses[..accesses.len().min(1)];
        let details = mix_text(0, remark.as_deref().unwrap_or_default());
        let entry = Entry { remark, ..Entry::new("calls", Some(&label)) };
        let mut round = self.runtime.begin_round(&label, entry, named, details)?;
        let changed = change(&mut round);
        round.end(changed)
    }
}
