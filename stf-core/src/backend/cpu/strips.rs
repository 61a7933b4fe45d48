//! A `parallel_for` in the form in which a plan runs it: some consecutive points at a time.
//!
//! A kernel with reductions runs only whole pieces, which are those of the task alone. Their results are
//! merged in order at the end, so they have the same bits.

use std::alloc::Layout;
use std::any::Any;
use std::ops::Range;

use super::Halos;
use super::pieces::Pieces;
use super::tiles::{Tiling, pieces_of};
use crate::data::{Access, DataOf};
use crate::kernel::{ElementRange, KernelDef, Leaf, OpenedLeaves};
use crate::stack::StackSize;
use crate::task::{CodeSlot, KernelCall, Op, PointBox};

/// The part of a `StripKernel` that depends on the kernel's types.
pub(super) trait StripCode: Send + Sync {
    /// That of the reductions' results for one piece.
    fn total_layout(&self) -> Layout;

    /// Also shows the leaves to `inspect`, with no element in memory.
    ///
    /// # Safety
    ///
    /// As for `StripRun::new`.
    unsafe fn open(
        &self,
        data: &mut DataOf<'_>,
        inspect: &mut dyn FnMut(&OpenedLeaves<'_>),
    ) -> Box<dyn OpenedCode + '_>;
}

/// The same for a `StripRun`.
pub(super) trait OpenedCode: Sync {
    /// Runs one piece.
    ///
    /// # Safety
    ///
    /// As for `StripRun::run`, and `total` has room for one result.
    unsafe fn run(
        &self,
        tiling: &Tiling<'_>,
        positions: Range<usize>,
        ranges: &[ElementRange],
        total: *mut u8,
    );

    /// # Safety
    ///
    /// As for `StripRun::commit`, with that many `totals`.
    unsafe fn commit(&self, totals: *const u8, count: usize);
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
}

/// One run of a kernel, which several workers may share.
pub(crate) struct StripRun<'a> {
    kernel: &'a StripKernel,
    code: Box<dyn OpenedCode + 'a>,
    tiling: Tiling<'a>,
    totals: *mut u8,
}

// SAFETY: each piece writes its own total.
unsafe impl Sync for StripRun<'_> {}

impl<'a> StripRun<'a> {
    /// # Safety
    ///
    /// The stack has the kernel's size, and the data has the types and extents that it was submitted with.
    /// The scalars among it have their memory, and those that it reads have their values. `totals` has
    /// the kernel's `totals_layout`, and is the run's own.
    pub unsafe fn new(kernel: &'a StripKernel, accesses: &[Access], totals: *mut u8) -> Self {
        let (StripKernel { def, points, halos, code, .. }, mut tiling) = (kernel, None);
        let inspect = &mut |leaves: &OpenedLeaves<'_>| {
            tiling = Some(Tiling::new(def, *points, halos.as_deref(), false, leaves))
        };
        // SAFETY: the caller's contract.
        let code = unsafe { code.open(&mut DataOf::new(accesses), inspect) };
        Self { kernel, code, tiling: tiling.expect("the leaves have been inspected"), totals }
    }

    /// Runs the points at these positions in row-major order, and unwinds if one fails.
    ///
    /// # Safety
    ///
    /// The stack has the kernel's size. No other call has these positions, which are whole pieces if there
    /// are reductions. For each view of any kind, the `ranges` hold all that they use of it, and nothing that
    /// conflicts with them uses that meanwhile.
    #[inline]
    pub unsafe fn run(&self, positions: Range<usize>, ranges: &[ElementRange]) {
        let Self { kernel: StripKernel { pieces, total, .. }, code, tiling, totals } = self;
        // SAFETY: the caller's contract.
        let run = |positions, total| unsafe { code.run(tiling, positions, ranges, total) };
        if total.size() == 0 {
            return run(positions, *totals);
        }
        for piece in positions.start / pieces.length..positions.end.div_ceil(pieces.length) {
            run(pieces.items_of(piece..piece + 1), totals.wrapping_add(piece * total.size()));
        }
    }

    /// Stores the reductions' results in their scalars.
    ///
    /// # Safety
    ///
    /// All points have run. The stack has the kernel's size, and nothing else uses the scalars meanwhile.
    pub unsafe fn commit(&self) {
        // SAFETY: the caller's contract.
        unsafe { self.code.commit(self.totals, self.kernel.pieces.count()) }
    }
}
