//! Saying where data lives.

use super::Flow;
use crate::comm::{Entry, mix, mix_text};
use crate::data::{Access, Bands, Copies, Data, Datum, Element, Layout, Logical, Mode, Tiles};
use crate::error::{Result, TaskLabel, bail};
use crate::submit::cluster::{Ranks, Round, Traffic};
use crate::unwind;

/// A rule that gives each tile to a rank; see [`Flow::distribute`].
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

    /// The ranks form a grid, as near to a square as their number allows, which is laid over the first
    /// two axes of the tiles again and again.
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

/// Where data lives in a [`Cluster`](crate::Cluster). All ranks make the same calls. A flow that is in
/// none is rank 0 of 1, and these change nothing.
impl Flow {
    /// Which of the ranks this is, from 0.
    pub fn rank(&self) -> usize {
        self.runtime.ranks.as_ref().map_or(0, |ranks| ranks.own)
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> usize {
        self.runtime.ranks.as_ref().map_or(1, |ranks| ranks.count)
    }

    /// What has fallen to this rank so far, if there are others.
    pub fn traffic(&self) -> Traffic {
        self.runtime.ranks.as_ref().map_or_else(Traffic::default, Ranks::traffic)
    }

    /// Makes the tasks that write `data`, or its regions, run on `rank`. If all ranks hold the contents,
    /// as they do when they have just made it, the others free theirs.
    #[track_caller]
    pub fn set_owner<T: Element, const N: usize>(
        &self,
        data: &Data<T, N>,
        rank: usize,
    ) -> Result<()> {
        let owned = [(data.owner().datum(), self.runtime.check_rank(rank)?)];
        self.give("set_owner", owned.into_iter())
    }

    /// [`set_owner`](Self::set_owner) for each tile.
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

    /// Deals the rows of `data` out in one band for each rank.
    ///
    /// A [`parallel_for`](Self::parallel_for) then runs on all ranks, each for the points of its band,
    /// if its `ViewMut`s are all spread and it writes nothing else but reductions. Neighbours exchange
    /// the rows that it reads beyond their bands. Any other task gets the whole array.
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

    /// Frees the copies of `data` that other ranks than its owner hold, once the tasks submitted so far
    /// have used them. They are otherwise kept as long as the data, to be used again. Nothing
    /// is freed while any rank has the data [frozen](Self::freeze).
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
