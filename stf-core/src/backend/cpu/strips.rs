//! A `parallel_for` in the form in which a plan runs it: some consecutive points at a time.
//!
//! A kernel with reductions runs only whole pieces, which are those of the task alone. Their results are
//! merged in order at the end, so they have the same bits.

use std::alloc::Layout;
use std::any::Any;
use std::ops::Range;
use std::sync::OnceLock;

use super::Halos;
use super::pieces::Pieces;
use super::tiles::{Tiling, pieces_of};
use crate::data::{Access, DataOf, ElementRange};
use crate::kernel::{KernelDef, Leaf, OpenedLeaves};
use crate::stack::StackSize;
use crate::task::{CodeSlot, KernelCall, Op, PointBox};

/// The part that depends on the kernel's types.
pub(super) trait StripCode: Send + Sync {
    /// That of the reductions' results for one piece.
    fn total_layout(&self) -> Layout;

    /// # Safety
    ///
    /// As for `StripRun::run`, and `total` has room for one result.
    unsafe fn run(&self, piece: &StripPiece<'_, '_>, data: &mut DataOf<'_>, total: *mut u8);

    /// # Safety
    ///
    /// As for `StripKernel::commit`, with that many `totals`.
    unsafe fn commit(&self, data: &mut DataOf<'_>, totals: *const u8, count: usize);
}

pub(crate) struct StripKernel {
    def: &'static KernelDef,
    points: PointBox,
    halos: Option<Box<Halos>>,
    pieces: Pieces,
    total: Layout,
    code: Box<dyn StripCode>,
}

/// If the kernel has reductions, how many points each of its pieces has.
pub(crate) fn reduction_piece(call: &KernelCall<'_>, points: &PointBox) -> Option<usize> {
    let mut reduces = false;
    call.values.leaves(&mut |leaf| reduces |= matches!(leaf, Leaf::Reduction { .. }));
    reduces.then(|| pieces_of(call.def, points).length)
}

impl StripKernel {
    /// `None` unless `op` is a `parallel_for`. The CPU's back end has lowered it, for no band.
    pub fn new(op: &Op<'_>) -> Option<Self> {
        let Op::ParallelFor(call, points) = op else { return None };
        let mut code = None::<Box<dyn StripCode>>;
        op.put_kernel(CodeSlot::Strips(&mut code));
        let halos = points.cpu_split.and_then(|it| Halos::new(&call.indexing, Some(it)));
        let (def, points, code) = (call.def, **points, code?);
        Some(Self {
            def,
            points,
            halos,
            pieces: pieces_of(def, &points),
            total: code.total_layout(),
            code,
        })
    }

    /// Fills the slot that `new` has made.
    pub(super) fn put(slot: &mut dyn Any, code: Box<dyn StripCode>) {
        *slot.downcast_mut().expect("`new` has made it") = Some(code);
    }

    pub fn stack_size(&self) -> StackSize {
        self.def.stack_size
    }

    /// The room that the results of all its pieces take.
    pub fn totals_layout(&self) -> Layout {
        let bytes = self.total.size() * self.pieces.count();
        Layout::from_size_align(bytes, self.total.align()).expect("there are few pieces")
    }

    /// Stores the reductions' results in their scalars.
    ///
    /// # Safety
    ///
    /// It is the task's turn with `accesses`, on a stack of its size. A run with these `totals` has been
    /// through all points.
    pub unsafe fn commit(&self, accesses: &[Access], totals: *const u8) {
        // SAFETY: the caller's contract.
        unsafe { self.code.commit(&mut DataOf::new(accesses), totals, self.pieces.count()) }
    }
}

/// One run of a kernel, which several workers may share.
pub(crate) struct StripRun<'a> {
    kernel: &'a StripKernel,
    /// It depends on scalars that are data, so the first strip makes it.
    tiling: OnceLock<Tiling<'a>>,
}

pub(super) struct StripPiece<'r, 'a> {
    run: &'r StripRun<'a>,
    pub positions: Range<usize>,
}

impl<'a> StripPiece<'_, 'a> {
    pub fn tiling(&self, leaves: &OpenedLeaves<'_>) -> &Tiling<'a> {
        let StripKernel { def, points, halos, .. } = self.run.kernel;
        self.run.tiling.get_or_init(|| Tiling::new(def, *points, halos.as_deref(), false, leaves))
    }
}

impl<'a> StripRun<'a> {
    pub fn new(kernel: &'a StripKernel) -> Self {
        Self { kernel, tiling: OnceLock::new() }
    }

    /// Runs the points at these positions in row-major order, and unwinds if one fails.
    ///
    /// # Safety
    ///
    /// The stack has the kernel's size, and the data has the types and extents that it was submitted
    /// with. No other call has these positions, which are whole pieces if there are reductions. Each range
    /// holds all that they use of its array, and nothing that conflicts with them uses it meanwhile.
    /// `totals` has the kernel's `totals_layout`.
    pub unsafe fn run(
        &self,
        positions: Range<usize>,
        accesses: &[Access],
        ranges: &[ElementRange],
        totals: *mut u8,
    ) {
        let StripKernel { pieces, total, code, .. } = self.kernel;
        let length = if total.size() > 0 { pieces.length } else { usize::MAX };
        for start in positions.clone().step_by(length) {
            let piece = StripPiece {
                run: self,
                positions: start..positions.end.min(start.saturating_add(length)),
            };
            // SAFETY: the caller's contract.
            unsafe {
                let total = totals.add(start / length * total.size());
                code.run(&piece, &mut DataOf::in_ranges(accesses, ranges), total);
            }
        }
    }
}
