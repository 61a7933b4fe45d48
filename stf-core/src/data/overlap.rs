//! Finding the arguments of one task that share elements.

use std::collections::HashSet;

use smallvec::SmallVec;

use super::Access;
use crate::error::{Result, bail};
use crate::hierarchy::MAX_RANK;

/// Up to this many, choosing an axis costs more than it saves.
const FEW: usize = 8;

/// Refuses a task that writes some elements through one datum, and uses them through another.
pub(crate) fn refuse_overlaps(accesses: &[Access]) -> Result<()> {
    let mut related: SmallVec<[_; 4]> =
        accesses.iter().filter(|it| it.datum.kin.get().is_some()).collect();
    related.sort_by_key(|it| it.datum.whole().origin.serial);
    related
        .chunk_by_mut(|one, other| one.datum.whole() == other.datum.whole())
        .filter(|family| family.iter().any(|it| it.mode.writes()))
        .try_for_each(sweep)
}

/// Compares those that meet along one axis.
fn sweep(family: &mut [&Access]) -> Result<()> {
    let axis = if family.len() > FEW { most_divided_axis(family) } else { 0 };
    let span = |access: &Access| access.datum.cut().spans[axis];
    family.sort_by_key(|it| span(it).start);
    for (at, own) in family.iter().enumerate() {
        let end = span(own).end();
        let near = family[at + 1..].iter().take_while(|it| span(it).start <= end);
        let mut near = near.filter(|it| own.mode.writes() || it.mode.writes());
        if let Some(other) = near.find(|other| own.datum.overlaps(other.datum)) {
            let (own, other) = (&*own.datum, &*other.datum);
            bail!(
                Overlap,
                "arguments overlap: {own} and {other} share elements, and one is written"
            );
        }
    }
    Ok(())
}

fn most_divided_axis(family: &[&Access]) -> usize {
    let starts = |axis: usize| family.iter().map(move |it| it.datum.cut().spans[axis].start);
    (0..MAX_RANK).max_by_key(|&axis| starts(axis).collect::<HashSet<_>>().len()).unwrap_or(0)
}
