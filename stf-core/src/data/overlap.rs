//! Finding the arguments of one task that share elements.

use smallvec::SmallVec;

use super::{Access, Datum, RegionIndex};
use crate::error::{Result, bail};

/// Up to this many regions of one array, an index costs more than comparing all pairs.
const FEW: usize = 8;

/// Refuses a task that writes some elements through one datum, and uses them through another.
pub(crate) fn refuse_overlaps(accesses: &[Access]) -> Result<()> {
    let mut related: SmallVec<[_; 4]> =
        accesses.iter().filter(|it| it.datum.is_in_tree()).collect();
    related.sort_by_key(|it| it.datum.whole().id.serial);
    let mut trees = related.chunk_by(|one, other| one.datum.whole() == other.datum.whole());
    let Some(mut pair) = trees.find_map(find_overlap) else { return Ok(()) };
    if pair[0].bounds()[0].start > pair[1].bounds()[0].start {
        pair.reverse();
    }
    let [one, other] = pair;
    bail!(Overlap, "arguments overlap: {one} and {other} share elements, and one is written")
}

/// Two data of one array that overlap, of which the first is written.
fn find_overlap<'a>(tree: &[&Access<'a>]) -> Option<[&'a Datum; 2]> {
    let all = || tree.iter().map(|it| it.datum);
    let mut written = tree.iter().filter(|it| it.mode.writes()).map(|it| it.datum).peekable();
    written.peek()?;
    if tree.len() <= FEW {
        return written.find_map(|own| Some([own, all().find(|&other| own.overlaps(other))?]));
    }
    let mut index = RegionIndex::default();
    all().for_each(|datum| index.insert(datum));
    written
        .find_map(|own| Some([own, index.meeting(own).into_iter().find(|&it| own.overlaps(it))?]))
}
