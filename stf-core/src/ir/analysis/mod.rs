//! The analysis of a kernel, which runs once and follows its calls, branches and loops.
//!
//! It turns each index into a *term*: a formula in the point's coordinates, the scalar arguments and
//! the arrays' extents. When a task runs, those are known, and the terms give its *interior*: the box
//! of points whose accesses are all in bounds. The CPU runs these points without checks, so the
//! analysis is part of memory safety. They also give each view's *footprint*: how far from itself a point
//! reads. A GPU has no interior, and gets a *proof* for the whole task. Whatever the analysis does not
//! understand can have any value of its type.

mod footprint;
mod hierarchy;
mod interior;
mod interval;
mod intrinsics;
mod loops;
mod proof;
mod solver;
mod term;
mod value;
mod walk;

use std::panic::Location;

pub(crate) use self::footprint::{Beyond, Footprint, Footprints, Offsets};
pub(crate) use self::interior::{Argument, Interior};
use self::interval::Interval;
pub(crate) use self::loops::{
    CARRIES_FLOATS, LockstepUses, LoopForm, LoopSummary, SHORT_LOOP_TURNS,
};
pub(crate) use self::proof::Proof;
use self::term::{Term, Terms};

/// What the analysis has found in one kernel.
pub(crate) struct Analysis {
    terms: Terms,
    /// The conditions of all `checks`, each listed once.
    conditions: Vec<Condition>,
    pub checks: Vec<Check>,
    pub loops: Vec<LoopSummary>,
    /// The operations that have no vector instruction.
    pub scalar_operations: Vec<Obstacle>,
    /// The accesses whose elements do not lie side by side for the points of a row.
    pub gathers: Vec<&'static Location<'static>>,
    /// About how many operations one point takes, or `usize::MAX` if it has a loop of unknown length.
    pub cost: usize,
    /// How many elements one point assigns.
    pub stores: usize,
    /// Whether each point uses only its own element of each array, and not its coordinates.
    pub is_pointwise: bool,
    /// Whether some method of the user's does more than read `View`s.
    has_method_with_effects: bool,
    /// Whether an operator on a user's type does so, or can fail.
    pub has_impure_operator: bool,
}

/// A place where the kernel can fail.
pub(crate) struct Check {
    pub location: &'static Location<'static>,
    /// What is checked, such as "an index".
    pub subject: &'static str,
    /// Whether the points of a row give it the same answer, so that the compiler takes it out of the loop.
    pub is_uniform: bool,
    /// It cannot fail if all these conditions hold. They are positions in `Analysis::conditions`.
    conditions: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Condition {
    /// The index is inside that axis of the view that is this leaf of the parameters.
    InView { leaf: usize, axis: usize, index: Term },
    /// The same for the usual index, which is quicker to solve: the point's coordinate `along` one axis,
    /// plus some of these offsets.
    OffsetInView { leaf: usize, axis: usize, along: usize, offsets: Interval },
    /// The index is inside a slice of that length.
    InSlice { index: Term, len: Term },
    /// The first is at most the second. The interior loop keeps such a check.
    Ordered(Term, Term),
    /// Nothing is known of an index into that axis of that leaf; or, with `None`, into which view.
    UnknownIndex { leaf_axis: Option<(usize, usize)> },
    /// Nothing is known of a check that the interior loop keeps.
    Unknown,
}

/// Something in the source that keeps a loop out of vectors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Obstacle {
    /// The typed code has none for an operation that cannot fail.
    pub location: Option<&'static Location<'static>>,
    pub cause: &'static str,
}

impl Analysis {
    /// If not, no task of the kernel has one, whatever its arguments.
    pub fn can_have_interior(&self) -> bool {
        !self.conditions.iter().any(|it| matches!(it, Condition::UnknownIndex { .. }))
    }

    /// Whether it is a bounds check, which the interior loop leaves out and so has to have proved.
    pub fn is_of_bounds(&self, check: &Check) -> bool {
        check.conditions.iter().any(|&condition| self.conditions[condition].is_dropped())
    }
}

impl Condition {
    const INTO_ANY_VIEW: Self = Self::UnknownIndex { leaf_axis: None };

    /// Whether the interior loop leaves out its check.
    fn is_dropped(self) -> bool {
        !matches!(self, Self::Ordered(..) | Self::Unknown)
    }

    fn terms_mut(&mut self) -> Vec<&mut Term> {
        match self {
            Self::InView { index, .. } => vec![index],
            Self::InSlice { index: first, len: second } | Self::Ordered(first, second) => {
                vec![first, second]
            }
            Self::OffsetInView { .. } | Self::UnknownIndex { .. } | Self::Unknown => Vec::new(),
        }
    }
}
