//! Cutting a kernel's points or blocks into pieces for the workers.

use std::ops::{Deref, Range};

use crate::comm::Epoch;
use crate::error::{Error, Result, bail};
use crate::executor::Workers;
use crate::kernel::Binding;
use crate::kernel::output::{Allowance, Printing};
use crate::kernel::split::Room;
use crate::kernel::turns::with_patience;
use crate::stack::StackSize;
use crate::sync::{AtomicUsize, Mutex, Ordering};
use crate::unwind;

/// What runs the pieces of one kernel.
#[derive(Clone, Copy)]
pub(super) struct Runner<'a> {
    pub workers: &'a Workers<'a>,
    /// What the kernel's code needs, on whichever thread takes a piece.
    pub stack_size: StackSize,
    /// The kernel's. Its address tells the pool which jobs are alike.
    pub name: &'static str,
}

/// A cut that depends on the count alone, so that reductions do not depend on the workers.
#[derive(Clone, Copy)]
pub(super) struct Pieces {
    items: usize,
    /// That of each but the last.
    pub length: usize,
}

impl Pieces {
    /// The number of pieces and their length both grow with the square root: small jobs stay
    /// cheap, and large ones balance well.
    pub fn of(items: usize) -> Self {
        Self::of_rows(items, 1, usize::MAX)
    }

    /// The same, with no piece but the last shorter than `least`, which is positive. Pieces are whole
    /// rows of that many `columns`, unless a row is longer than a piece.
    pub fn of_rows(items: usize, least: usize, columns: usize) -> Self {
        let length = items.div_ceil((items.isqrt() / 2).clamp(16, 1024)).max(least);
        // Other long pieces are whole vectors and cache lines.
        let unit = if (1..=length).contains(&columns) {
            columns
        } else if length > 64 {
            64
        } else {
            1
        };
        Self { items, length: length.next_multiple_of(unit) }
    }

    pub fn count(self) -> usize {
        self.items.div_ceil(self.length)
    }

    pub fn items_of(self, pieces: Range<usize>) -> Range<usize> {
        pieces.start * self.length..self.items.min(pieces.end * self.length)
    }

    /// Runs every piece, several in a row at a time.
    ///
    /// After a failure, later pieces are skipped and earlier ones still run, so the error is the one
    /// that running in order would give. It is not generic, which keeps users' builds short.
    fn run_pieces(
        self,
        runner: Runner<'_>,
        run: &(dyn Fn(Range<usize>) -> Result<()> + Sync),
    ) -> Result<()> {
        let first_failed = AtomicUsize::new(usize::MAX);
        let failure = Mutex::new(None::<Error>);
        let kind = (runner.name.as_ptr().addr(), self.items.leading_zeros());
        // SAFETY: this runs inside the task's body.
        let epoch = unsafe { Epoch::current() };
        let allowance = Allowance::current();
        runner.workers.for_each(self.count(), kind, &|pieces| {
            let first = pieces.start;
            if first > first_failed.load(Ordering::Relaxed) {
                return;
            }
            let _printing = allowance.clone().map(Printing::begin);
            let caught =
                || with_patience(runner.workers.patience(), || unwind::catch(|| run(pieces)));
            if let Err(error) = runner.stack_size.run(caught) {
                // Other pieces may be waiting for what this one would have done.
                epoch.inspect(|epoch| epoch.fail(&error));
                let mut failure = failure.lock();
                if first < first_failed.fetch_min(first, Ordering::Relaxed) {
                    *failure = Some(error);
                }
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Calls `run` with ranges that together are all items.
    pub fn run(
        self,
        runner: Runner<'_>,
        run: impl Fn(Range<usize>) -> Result<()> + Sync,
    ) -> Result<()> {
        self.run_pieces(runner, &|pieces| run(self.items_of(pieces)))
    }

    /// Like `run`, but each range is one piece if there are reductions. They are merged in order.
    pub fn reduce<P: Binding>(
        self,
        runner: Runner<'_>,
        piece: impl Fn(Range<usize>) -> Result<P::Total> + Sync,
    ) -> Result<P::Total> {
        if const { size_of::<P::Total>() == 0 } {
            self.run(runner, |items| piece(items).map(drop))?;
            return Ok(P::total(&P::identity()));
        }
        let (count, mut room, mut heap) = (self.count(), Room::new(), Vec::new());
        let partials = match room.for_values::<P::Total>(count) {
            Some(start) => start,
            None if heap.try_reserve_exact(count).is_ok() => heap.as_mut_ptr(),
            None => {
                let bytes = size_of::<P::Total>();
                bail!(Resources, "cannot allocate {count} partial results of {bytes} bytes")
            }
        };
        // SAFETY: each piece writes its own.
        let partials = unsafe { AcrossPieces::new(partials) };
        self.run_pieces(runner, &|mut pieces| {
            pieces.try_for_each(|index| {
                let partial = piece(self.items_of(index..index + 1));
                // SAFETY: there is room for `count`.
                partial.map(|partial| unsafe { partials.add(index).write(partial) })
            })
        })?;
        // SAFETY: no piece has failed, so each has written its result.
        Ok(unsafe { merge_in_order::<P>(*partials, count) })
    }
}

/// # Safety
///
/// `totals` points at that many results of pieces.
pub(super) unsafe fn merge_in_order<P: Binding>(totals: *const P::Total, count: usize) -> P::Total {
    let mut all = P::identity();
    for index in 0..count {
        // SAFETY: the caller's contract.
        P::merge(&mut all, unsafe { &*totals.add(index) });
    }
    P::total(&all)
}

/// Lets the pieces of one task share something that holds raw pointers.
pub(super) struct AcrossPieces<T>(T);

// SAFETY: the contract of `new`.
unsafe impl<T> Sync for AcrossPieces<T> {}

impl<T> AcrossPieces<T> {
    /// # Safety
    ///
    /// The pieces' uses of `shared` do not race.
    pub unsafe fn new(shared: T) -> Self {
        Self(shared)
    }
}

impl<T> Deref for AcrossPieces<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}
