//! The text of a print or a formatted failure. Typed code has only its values; the host formats them.

use super::Type;

/// The words that one line of a task's output has room for: one for the site, and the rest for numbers.
pub(crate) const LINE_WORDS: usize = 16;

/// Where a print goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Channel {
    Output,
    Error,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Message {
    /// Runs the user's formatting code on the values that have these numbers.
    pub format: fn(&mut dyn Iterator<Item = u64>) -> String,
    /// The most numbers that its values can have.
    pub numbers: usize,
}

// One function can have two addresses, and then merely has two sites.
impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::fn_addr_eq(self.format, other.format) && self.numbers == other.numbers
    }
}

/// How many lines a print of that many `numbers` counts as, against the limit of its task.
pub(crate) fn lines_for(numbers: usize) -> usize {
    (1 + numbers).div_ceil(LINE_WORDS)
}

impl Type {
    /// At least as many as `Plain::__from_numbers` takes for any value of the type.
    pub(crate) fn most_numbers(&self) -> usize {
        match self {
            Self::Bool => 1,
            Self::Number(number) => number.bytes.div_ceil(8),
            Self::Point(rank) | Self::Coord(rank) => *rank,
            Self::Array(item, len) => len * item.most_numbers(),
            _ => self.parts().into_iter().map(Self::most_numbers).sum(),
        }
    }

    pub(crate) fn has_points(&self) -> bool {
        match self {
            Self::Point(_) => true,
            Self::Array(item, _) => item.has_points(),
            _ => self.parts().into_iter().any(Self::has_points),
        }
    }
}
