//! The checks and the analysis of a task that depend neither on its place nor on earlier tasks.

use super::Runtime;
use crate::data::{Access, Mode};
use crate::error::{Result, bail};
use crate::kernel::Indexing;
use crate::task::{KernelCall, Op, PointBox, RankConstraint, TaskDesc, with_shape};

impl Runtime {
    pub(super) fn validate(&self, task: &TaskDesc<'_>, accesses: &[Access]) -> Result<()> {
        if let RankConstraint::One(rank) = task.ranks {
            self.check_rank(rank)?;
        }
        if let Some(refusal) = task.kernel().and_then(|call| call.def.program.refusal.as_ref()) {
            bail!(Usage, "the kernel cannot run: {refusal}");
        }
        if let Op::ParallelFor(call, points) = &task.op {
            check_points(call, points, accesses)?;
        }
        accesses
            .iter()
            .filter(|it| it.mode == Mode::Remote)
            .try_for_each(|it| check_remote(task, it))
    }

    pub fn check_rank(&self, rank: usize) -> Result<usize> {
        let count = self.ranks.as_ref().map_or(1, |ranks| ranks.count);
        if rank >= count {
            bail!(Mapping, "there is no rank {rank} among {count}");
        }
        Ok(rank)
    }
}

/// This check is what lets a `ViewMut` be written without one.
fn check_points(call: &KernelCall<'_>, points: &PointBox, accesses: &[Access]) -> Result<()> {
    with_shape!(points, |shape| {
        if !shape.is_representable() {
            bail!(Resources, "the shape {shape} overflows 64-bit counts or coordinates");
        }
        for (Access { datum, .. }, indexing) in call.indexed(accesses) {
            let extents = datum.axes();
            if indexing.owned_axes(extents, points.axes).is_some_and(|it| !shape.fits_in(it)) {
                let axes = match indexing {
                    Indexing::OwnRows => "the first axes of ",
                    Indexing::OwnColumns => "the last axes of ",
                    _ => "",
                };
                bail!(
                    Shape,
                    "the shape {shape} is not inside {axes}{datum}, whose extents are {extents:?}"
                );
            }
        }
    });
    Ok(())
}

fn check_remote(task: &TaskDesc<'_>, Access { datum, .. }: &Access) -> Result<()> {
    if matches!(task.op, Op::Native(_)) {
        bail!(Usage, "a `cuda` body cannot have remote accesses: use a kernel");
    }
    if task.ranks != RankConstraint::Any {
        bail!(Usage, "a task with a remote access runs on all ranks, so it cannot have `on_rank`");
    }
    if !datum.whole().is_symmetric {
        bail!(Usage, "{datum} has no remote access: make it with `Flow::symmetric`");
    }
    Ok(())
}

/// Turns each `write()` into an overwrite, which fetches nothing, if the shape of a `parallel_for`
/// covers the array and each point sets its element before it reads it.
pub(super) fn find_overwrites(task: &TaskDesc<'_>, accesses: &mut [Access]) {
    let Op::ParallelFor(call, points) = &task.op else { return };
    if accesses.iter().all(|it| it.mode != Mode::Write) {
        return;
    }
    let count = points.extents.into_iter().fold(1, usize::saturating_mul);
    call.for_each_data_leaf(|_, leaf, at| {
        let Access { datum, mode } = &mut accesses[at];
        if (*mode, call.indexing[at]) == (Mode::Write, Indexing::OwnPoints)
            && datum.len() == count
            // Each rank has a shape of its own there, and all must have the same accesses.
            && !datum.whole().is_symmetric
            && call.def.overwritten_leaves.contains(&leaf)
        {
            *mode = Mode::Overwrite;
        }
    });
}
