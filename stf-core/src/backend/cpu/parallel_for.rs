//! One call for each point, as vectorised loops along the fastest axis.

use std::ops::Range;

use super::Halos;
use super::pieces::{AcrossPieces, Pieces, Runner};
use super::simd::{HAS_CHECK_MODE, vectorised};
use crate::data::DataOf;
use crate::error::Result;
use crate::hierarchy::Shape;
use crate::kernel::{Binding, Bound, Checker, Kernel, Point};
use crate::task::{CodeSlot, Op};

/// The `CpuEntry` of a `parallel_for`.
pub(crate) fn parallel_for_entry<K: Kernel<Thread = Point<N>>, const N: usize>(
    bound: Bound<K>,
    op: &Op<'_>,
    slot: CodeSlot<'_>,
) {
    const { assert!(!K::WAITS, "a `parallel_for` kernel cannot wait") };
    let Op::ParallelFor(call, points) = op else { unreachable!("the entry is of this op") };
    let is_on_bands = points.band.is_some();
    let halos = points.cpu_split.and_then(|it| Halos::new(&call.indexing, Some(it), is_on_bands));
    let (shape, stack_size) = (points.own().shape::<N>(), call.def.stack_size);
    slot.put(move |workers, accesses| {
        let (runner, data) = (Runner { workers, stack_size }, &mut DataOf::new(accesses));
        // SAFETY: it is the task's turn, and submission has validated the shape.
        stack_size
            .run(|| unsafe { run_shape::<K, N>(runner, shape, bound, data, halos.as_deref()) })
    });
}

/// # Safety
///
/// The task whose arguments are `bound` and `data` is running, on a stack of the kernel's size.
/// `shape` is representable, and lies inside every `ViewMut` among the arguments.
unsafe fn run_shape<K: Kernel<Thread = Point<N>>, const N: usize>(
    runner: Runner<'_>,
    shape: Shape<N>,
    bound: Bound<K>,
    data: &mut DataOf<'_>,
    halos: Option<&Halos>,
) -> Result<()> {
    let checker = runner.workers.is_checking().then(|| Checker::for_points(shape));
    let checker = checker.as_deref();
    // SAFETY: the task is running, and each kind of view rules out races in its own way.
    let opened = unsafe { AcrossPieces::new(K::Params::open(bound, data, checker)) };
    let total = Pieces::of(shape.len()).reduce::<K::Params>(runner, |mut rest| {
        let mut partial = K::Params::identity();
        while !rest.is_empty() {
            let confined;
            let (opened, positions) = match halos {
                Some(halos) => {
                    confined = halos.for_points::<K::Params, N>(*opened, shape, &mut rest);
                    (&confined.0, confined.1.clone())
                }
                None => (&*opened, std::mem::take(&mut rest)),
            };
            partial = vectorised(
                checker.is_some() || halos.is_some(),
                #[inline(always)]
                |checked| {
                    let opened = if checked { *opened } else { K::Params::unconfined(*opened) };
                    let checker = checker.filter(|_| checked && HAS_CHECK_MODE);
                    // SAFETY: pieces do not overlap, and the caller vouches for the shape.
                    unsafe { run_points::<K, N>(shape, positions, opened, partial, checker) }
                },
            );
        }
        Ok(K::Params::total(&partial))
    });
    let total = match checker {
        Some(checker) => checker.conclude(total)?,
        None => total?,
    };
    // SAFETY: every piece is done.
    unsafe { K::Params::commit(*opened, total) };
    Ok(())
}

#[inline(always)]
unsafe fn run_points<K: Kernel<Thread = Point<N>>, const N: usize>(
    shape: Shape<N>,
    mut positions: Range<usize>,
    opened: <K::Params as Binding>::Opened,
    mut partial: <K::Params as Binding>::Partial,
    checker: Option<&Checker>,
) -> <K::Params as Binding>::Partial {
    let last = |coords: [i64; N]| coords.last().copied().unwrap_or(0);
    let row_end = last(shape.start()) + shape.extents().last().map_or(1, |&extent| extent as i64);
    while !positions.is_empty() {
        let mut coords = shape.point_at(positions.start);
        let first = last(coords);
        let length = positions.len().min((row_end - first) as usize);
        let mut done = 0;
        while done < length {
            let run = (length - done).min(K::Params::RUN_LENGTH);
            K::Params::end_run(&mut partial);
            let params = K::Params::attach(opened, &raw mut partial, checker.is_some());
            let start = first + done as i64;
            for step in 0..run {
                if let Some(fastest) = coords.last_mut() {
                    *fastest = start + step as i64;
                }
                if let Some(checker) = checker {
                    checker.enter_point();
                }
                // SAFETY: the caller's contract.
                drop(K::run(unsafe { Point::owned(coords) }, params));
            }
            done += run;
        }
        positions.start += length;
    }
    partial
}
