//! What check mode has found, in words.

use super::stamp::{Stamp, Touch};
use super::watched::{Subject, Watched};
use super::{Checker, Distance};

/// Row-major, and a plain number at rank 1.
fn coordinates(mut position: usize, extents: &[usize], start: &[i64]) -> String {
    let mut coords = vec![0; extents.len()];
    for (axis, &extent) in extents.iter().enumerate().rev() {
        coords[axis] = start.get(axis).unwrap_or(&0) + (position % extent) as i64;
        position /= extent;
    }
    if let [only] = coords[..] { only.to_string() } else { format!("{coords:?}") }
}

impl Checker {
    fn describe(&self, access: Stamp) -> String {
        let block = self.block_at(access.moment());
        let who = match &self.points {
            Some((start, extents)) => format!("point {}", coordinates(block, extents, start)),
            None => format!("thread {} of block {block}", access.thread()),
        };
        let what = match access.touch() {
            Touch::Read => "reads it",
            Touch::Write | Touch::Rewrite => "writes it",
            Touch::AtomicLoad => "loads it atomically",
            Touch::AtomicStore => "stores it atomically",
            Touch::AtomicUpdate => "updates it atomically",
        };
        let site = self.sites[access.site()].get().expect("it has been numbered");
        format!("{who} {what} at {site}")
    }
}

impl Watched {
    fn describe_element(&self, number: usize) -> String {
        let position = (number << self.unit) / self.element_bytes;
        match &self.subject {
            Subject::Array { datum, .. } if datum.axes().is_empty() => datum.to_string(),
            Subject::Array { datum, .. } => {
                format!("element {} of {}", coordinates(position, datum.axes(), &[]), **datum)
            }
            Subject::Scratch { site, extents } => {
                let position = coordinates(position, extents, &[]);
                format!("element {position} of the scratch memory from {site}")
            }
        }
    }

    pub(super) fn describe_unwritten(&self, number: usize, read: Stamp) -> String {
        let (element, read) = (self.describe_element(number), self.checker().describe(read));
        format!("nothing has written {element}\n    {read}")
    }

    pub(super) fn describe_race(
        &self,
        number: usize,
        both: [Stamp; 2],
        distance: Distance,
    ) -> String {
        let advice = if self.checker().points.is_some() {
            "points run in any order: give each its own element, or use an `Atomic` or a `Reduce`"
        } else if distance == Distance::Beyond {
            "no barrier across the blocks comes between: add one, or use atomic operations"
        } else {
            "no barrier comes between: add a `sync`, or use atomic operations"
        };
        let [earlier, later] = both.map(|access| self.checker().describe(access));
        format!(
            "race on {}\n    {earlier}\n    {later}\n    {advice}",
            self.describe_element(number)
        )
    }
}
