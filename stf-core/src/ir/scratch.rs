//! The scratch buffers that a kernel asks for, and where each gets its size from.

use std::any::TypeId;

use super::{Expr, Type};

/// What decides the extents of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScratchSize {
    Fixed(&'static [usize]),
    /// One element for each member of the group's outermost level.
    PerMember,
    /// The launch gives that many extents.
    Dynamic(usize),
}

/// One scratch call in the source.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ScratchUse {
    pub key: TypeId,
    /// The number of levels in view.
    pub depth: usize,
    pub element_bytes: usize,
    pub size: ScratchSize,
}

/// The number of elements. It saturates, so that a buffer that is too large cannot be allocated.
#[inline(always)]
pub(crate) fn scratch_len(extents: &[usize]) -> usize {
    extents.iter().fold(1, |len, &extent| len.saturating_mul(extent))
}

impl ScratchUse {
    /// With that many elements, padded to a multiple of 16.
    pub fn bytes(&self, len: usize) -> usize {
        len.saturating_mul(self.element_bytes).checked_next_multiple_of(16).unwrap_or(usize::MAX)
    }

    /// The call that gives `group` the buffer with the number `index`. The extents are its further
    /// operands, unless the buffer has an element for each member.
    pub(super) fn call(&self, group: Expr, index: usize, element: Type) -> Expr {
        let constant = |number: usize| Expr::constant(number as u64, Type::USIZE);
        let dynamic =
            |axis| Expr::apply("dynamic_extent", vec![group.clone(), constant(axis)], Type::USIZE);
        let extents = match self.size {
            ScratchSize::Fixed(extents) => extents.iter().copied().map(constant).collect(),
            ScratchSize::PerMember => Vec::new(),
            ScratchSize::Dynamic(rank) => (0..rank).map(dynamic).collect(),
        };
        let ty = Type::Scratch(element.into(), extents.len().max(1));
        Expr::apply("scratch", [vec![group, constant(index)], extents].concat(), ty)
    }
}
