//! Whether a task runs on bands, and what each rank gets of its data.

use std::sync::Arc;

use super::choice::is_symmetric;
use crate::data::{Access, Datum, Mode, RowDeal};
use crate::error::Result;
use crate::kernel::{Indexing, Leaf};
use crate::submit::Runtime;
use crate::task::{
    ArgShare, InferredHalos, KernelCall, Op, PointBox, RankBand, RankConstraint, TaskDesc,
};

fn is_spread(datum: &Datum) -> bool {
    datum.directory().bands.is_some()
}

/// How a `parallel_for` runs on bands.
struct OnBands {
    /// Those of its spread arrays.
    rows: usize,
    halos: Option<InferredHalos>,
}

impl OnBands {
    /// `None` unless each rank can run the points of its band, on its bands and on what it only reads.
    fn new(call: &KernelCall<'_>, points: &PointBox, accesses: &[Access]) -> Option<Self> {
        let mut declared = None;
        for (Access { datum, mode }, indexing) in call.indexed(accesses) {
            let fits = match (indexing.halo(), datum.axes().first()) {
                (Some(_), Some(&own)) if is_spread(datum) => *declared.get_or_insert(own) == own,
                (Some(_), first) => !mode.writes() && first.is_some(),
                (None, _) => {
                    matches!(mode, Mode::Read | Mode::Reduce | Mode::ReduceOnto) || datum.is_token()
                }
            };
            fits.then_some(())?;
        }
        let is_dealt_by_rows = points.axes > 0 && points.partitioner.is_none();
        let end =
            usize::try_from(points.start[0]).ok().filter(|_| is_dealt_by_rows)? + points.extents[0];
        let infer = || InferredHalos::new(call, points, accesses, 0);
        if let Some(rows) = declared {
            return (end <= rows).then(|| Self { rows, halos: infer() });
        }

        // Nothing asks for bands, so the kernel goes to them only if that cannot show. On bands, ranks
        // have to agree on its numbers, and each would fail at a point of its own.
        let mut has_numbers = false;
        call.values.leaves(&mut |leaf| {
            has_numbers |= matches!(leaf, Leaf::Given(_))
                || matches!(leaf, Leaf::Array(it) if it.has_constant());
        });
        let spread = || (0..accesses.len()).filter(|&at| is_spread(accesses[at].datum));
        if has_numbers || spread().next().is_none() || accesses.iter().any(is_symmetric) {
            return None;
        }
        let halos = infer().filter(|it| !it.may_fail)?;
        let mut banded = spread().filter_map(|at| halos.of(at));
        let rows = banded.find(|it| end <= it.extent)?.extent;
        Some(Self { rows, halos: Some(halos) })
    }

    fn share(&self, access: usize, datum: &Datum, indexing: Indexing) -> Option<ArgShare> {
        if let Some(halo) = indexing.halo() {
            return is_spread(datum).then_some(ArgShare::Band { halo });
        }
        let halo = self.halos.as_ref()?.of(access)?;
        (halo.extent == self.rows).then(|| ArgShare::BandIfSpread { halo: halo.width() })
    }
}

/// Whether each rank runs the task on its own band. A plan can have been rebound to other data than
/// those for which the task's shares were found.
pub(super) fn is_on_bands(task: &TaskDesc<'_>, accesses: &[Access]) -> bool {
    accesses.iter().enumerate().any(|(at, access)| match task.share(at) {
        ArgShare::Band { .. } => true,
        ArgShare::BandIfSpread { .. } => {
            is_spread(access.datum) && !accesses.iter().any(is_symmetric)
        }
        ArgShare::Whole | ArgShare::Fold(_) => false,
    })
}

impl ArgShare {
    /// The share of that `datum`, which is not `BandIfSpread`.
    pub(super) fn settled(self, datum: &Datum) -> Self {
        match self {
            Self::BandIfSpread { halo } if is_spread(datum) => Self::Band { halo },
            Self::BandIfSpread { .. } => Self::Whole,
            other => other,
        }
    }
}

impl Runtime {
    /// For a kernel or a swap in a cluster, settles whether it runs on bands, and what each rank gets of its data.
    pub(in crate::submit) fn find_shares(&self, task: &mut TaskDesc<'_>, accesses: &[Access]) {
        let Some(ranks) = &self.ranks else { return };
        if matches!(task.op, Op::Swap) && accesses.iter().all(|it| is_spread(it.datum)) {
            task.details_mut().shares = vec![ArgShare::Band { halo: 0 }; 2];
        }
        let is_free = task.ranks == RankConstraint::Any
            && task.details.as_ref().is_none_or(|details| details.data_places.is_empty());
        let mut on_bands = None;
        if let (Op::ParallelFor(call, points), true) = (&mut task.op, is_free) {
            on_bands = OnBands::new(call, points, accesses);
            points.to_mut().band = on_bands.as_ref().map(|it| RankBand {
                deal: RowDeal { rows: it.rows, ranks: ranks.count },
                rank: ranks.own,
            });
        }
        let (Some(call), mut shares) = (task.kernel(), Vec::new()) else { return };
        call.for_each_data_leaf(|leaf, _, at| {
            let datum = accesses[at].datum;
            shares.push(match leaf {
                Leaf::Reduction { fold, .. } if !datum.whole().is_symmetric => ArgShare::Fold(fold),
                _ => (on_bands.as_ref())
                    .and_then(|it| it.share(at, datum, call.indexing[at]))
                    .unwrap_or(ArgShare::Whole),
            });
        });
        if shares.iter().any(|it| !matches!(it, ArgShare::Whole)) {
            let details = task.details_mut();
            (details.shares, details.halos) =
                (shares, on_bands.and_then(|it| it.halos).map(Arc::new));
        }
    }

    /// Gives a recorded kernel all its points again, if it was on bands only for data that the plan has
    /// been rebound from.
    pub(super) fn leave_bands_if_rebound(
        &self,
        task: &mut TaskDesc<'_>,
        accesses: &[Access],
    ) -> Result<()> {
        let had_bands = matches!(&task.op, Op::ParallelFor(_, points) if points.band.is_some());
        if !had_bands || is_on_bands(task, accesses) {
            return Ok(());
        }
        let shares = task.details_mut().shares.iter_mut();
        shares.filter(|it| !matches!(it, ArgShare::Fold(_))).for_each(|it| *it = ArgShare::Whole);
        self.lower_again(task, accesses, |points| points.band = None)
    }

    /// Applies `edit` to the points of a `parallel_for`, and gives it the code for those.
    pub(super) fn lower_again(
        &self,
        task: &mut TaskDesc<'_>,
        accesses: &[Access],
        edit: impl FnOnce(&mut PointBox),
    ) -> Result<()> {
        let Op::ParallelFor(_, points) = &mut task.op else { unreachable!("it has points") };
        edit(points.to_mut());
        self.backend_of(task.place).lower(task, accesses).map(|()| task.share_body(false))
    }
}
