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

#[derive(Clone, Copy)]
pub(crate) struct Step {
    /// Of the axis.
    pub len: usize,
    /// This many results share `lanes * RUN` terms, and take them in turn.
    pub lanes: usize,
}

impl Step {
    /// `inner` is the product of the later axes' extents.
    fn new(len: usize, inner: usize, commutes: bool) -> Self {
        let lanes = if commutes && len > RUN { (LANES / inner.max(1)).max(1) } else { 1 };
        Self { len, lanes }
    }

    /// What is left of the axis.
    pub fn results(self) -> usize {
        self.len.div_ceil(self.lanes * RUN).max(1) * self.lanes
    }
}

/// Both arrays have the step's axis in the middle.
#[kernel]
fn reduce_runs<Op: Reduction<T>, T: Element>(
    i: Point<3>,
    lanes: usize,
    x: View<T, 3>,
    y: ViewMut<T, 3>,
) {
    let [outer, result, inner] = i.coords();
    let (lane, len) = (result as usize % lanes, x.extents()[1]);
    let start = (result as usize - lane) * RUN;
    let mut total = Op::identity();
    for term in (start + lane..len.min(start + lanes * RUN)).step_by(lanes) {
        total = Op::combine(total, x[[outer as usize, term, inner as usize]]);
    }
    y[i] = total;
}

impl Algorithms<'_> {
    /// Reduces `x` along one `axis` with `Op`, and writes the results to `y`.
    ///
    /// `Op` need not commute. `y` has the other axes of `x`, or else all its axes with an extent of
    /// 1 for `axis`. Floats give the same bits on any place.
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
                format!("`reduce_axis` finds no axis {axis} in `{}`, which has {N}", x.name());
            return Err(Error::new(ErrorKind::Shape, message));
        }
        if M != N && M + 1 != N {
            let (name, fewer) = (y.name(), N - 1);
            let message =
                format!("`reduce_axis` needs `{name}` to have {fewer} or {N} axes, not {M}");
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
            let step = Step::new(extents[axis], inner, Op::COMMUTES);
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
            // The other axes of an empty array may be too long to multiply.
            let inner = if y.is_empty() { 0 } else { inner };
            let outer = y.len() / (step.results() * inner).max(1);
            let x = x.reshape([outer, step.len, inner])?;
            let y = y.reshape([outer, step.results(), inner])?;
            return self
                .parallel_for(y.shape(), reduce_runs::<Op, T>(step.lanes, &x, y.overwrite()));
        }
        let (x, y) = (row_major(x)?, row_major(y)?);
        let task = Task::parallel((Flat(&x), Flat(y.overwrite())), move |workers, (x, y)| {
            cpu::axis::reduce::<Op, T>(workers, step, inner, x, y);
        });
        self.submit(task.named("reduce_runs"))
    }
}
