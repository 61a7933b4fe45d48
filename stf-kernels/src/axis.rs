//! Reductions along one axis, in steps that each combine runs of its elements.
//!
//! No total takes more than a run of terms, which keeps long sums of floats accurate. The steps depend
//! only on the extents and the operation, so floats give the same bits on any place.

use std::array;

use stf_core::prelude::*;
use stf_core::{Error, ErrorKind, Flat, Handle, Result};

use crate::algorithms::{require_extents, row_major};
use crate::{Algorithms, cpu};

/// The most terms that a step combines into one result.
pub(crate) const RUN: usize = 64;

/// Results that are worked on together should read this many neighbouring elements: a vector on the
/// CPU, and half a warp on a GPU.
pub(crate) const LANES: usize = 16;

#[derive(Clone, Copy, Element)]
#[repr(C)]
pub(crate) struct Step {
    pub axis: usize,
    /// Of that axis.
    pub len: usize,
    /// This many results share `lanes * RUN` terms, and take them in turn.
    pub lanes: usize,
}

impl Step {
    /// `inner` is the product of the later axes' extents.
    fn new(axis: usize, len: usize, inner: usize, commutes: bool) -> Self {
        let lanes = if commutes && len > RUN { (LANES / inner.max(1)).max(1) } else { 1 };
        Self { axis, len, lanes }
    }

    /// What is left of the axis.
    pub fn results(self) -> usize {
        self.len.div_ceil(self.lanes * RUN).max(1) * self.lanes
    }
}

/// `y` has the axes of `x`, or all but `step.axis`.
#[kernel]
fn reduce_runs<Op: Reduction<T>, T: Element, const N: usize, const M: usize>(
    i: Point<M>,
    step: Step,
    x: View<T, N>,
    y: ViewMut<T, M>,
) {
    let (own, mut at, mut result) = (i.coords(), [0_usize; N], 0_usize);
    for axis in 0..N {
        if axis == step.axis {
            if M == N {
                result = own[axis] as usize;
            }
        } else {
            at[axis] = own[if M < N && axis > step.axis { axis - 1 } else { axis }] as usize;
        }
    }
    let start = result / step.lanes * step.lanes * RUN;
    let (mut term, end) = (start + result % step.lanes, step.len.min(start + step.lanes * RUN));
    let mut total = Op::identity();
    while term < end {
        // With constant indices, a GPU keeps the array in registers.
        for axis in 0..N {
            at[axis] = if axis == step.axis { term } else { at[axis] };
        }
        (total, term) = (Op::combine(total, x[at]), term + step.lanes);
    }
    y[i] = total;
}

impl Algorithms<'_> {
    /// Combines the elements of `x` along `axis` with `Op`, which need not commute. `y` has the other
    /// axes of `x`, or all of them with an extent of 1 for this one. Floats give the same bits on any
    /// place.
    ///
    /// ```
    /// use stf_core::prelude::*;
    ///
    /// let flow = Flow::new()?;
    /// let (x, row_sums) = (flow.array([2, 3], vec![1, 2, 3, 4, 5, 6])?, flow.unwritten([2]));
    /// stf_kernels::Algorithms::new(&flow).reduce_axis::<op::Add, _, _, _>(&x, 1, &row_sums)?;
    /// assert_eq!(flow.take(row_sums)?, [6, 15]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    #[track_caller]
    pub fn reduce_axis<Op: Reduction<T>, T: Element, const N: usize, const M: usize>(
        &self,
        x: &Data<T, N>,
        axis: usize,
        y: &Data<T, M>,
    ) -> Result<Handle> {
        let mut extents = x.extents();
        if axis >= N {
            let message =
                format!("`reduce_axis` finds no axis {axis} in `{}`, of rank {N}", x.name());
            return Err(Error::new(ErrorKind::Shape, message));
        }
        if M != N && M + 1 != N {
            let (name, rank) = (y.name(), N - 1);
            let message =
                format!("`reduce_axis` needs `{name}` to have rank {rank} or {N}, not {M}");
            return Err(Error::new(ErrorKind::Shape, message));
        }
        let expected = array::from_fn(|at| match at {
            _ if at < axis => extents[at],
            _ if at == axis && M == N => 1,
            _ => extents[at + N - M],
        });
        require_extents("reduce_axis", y, expected)?;

        let inner = extents[axis + 1..].iter().copied().fold(1, usize::saturating_mul);
        let mut terms = x.clone();
        loop {
            let step = Step::new(axis, extents[axis], inner, Op::COMMUTES);
            if step.results() == 1 {
                return self.reduce_runs::<Op, T, N, M>(step, inner, &terms, y);
            }
            extents[axis] = step.results();
            let results = self.flow.unwritten(extents).named("partial results");
            self.reduce_runs::<Op, T, N, N>(step, inner, &terms, &results)?;
            terms = results;
        }
    }

    #[track_caller]
    fn reduce_runs<Op: Reduction<T>, T: Element, const N: usize, const M: usize>(
        &self,
        step: Step,
        inner: usize,
        x: &Data<T, N>,
        y: &Data<T, M>,
    ) -> Result<Handle> {
        if !self.has_cpu_body::<T>() {
            return self
                .parallel_for(y.shape(), reduce_runs::<Op, T, N, M>(step, x, y.overwrite()));
        }
        let (x, y) = (row_major(x)?, row_major(y)?);
        let task = Task::parallel((Flat(&x), Flat(y.overwrite())), move |workers, (x, y)| {
            cpu::axis::reduce::<Op, T>(workers, step, inner, x, y);
        });
        self.submit(task.named("reduce_runs"))
    }
}
