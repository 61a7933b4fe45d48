//! Element by element over arrays of any rank. Run each with `parallel_for` over their shape.

use std::ops::{Add, Mul};

use stf_core::prelude::*;
use stf_core::{Handle, Result};

use crate::Algorithms;

/// A kernel that sets every element of `y` to `value`.
#[kernel]
pub fn fill<T: Element, const N: usize>(i: Point<N>, value: T, y: ViewMut<T, N>) {
    y[i] = value;
}

/// A kernel that adds `a * x` to `y`, for numbers or any other elements with those operators.
///
/// ```
/// # use stf_core::prelude::*;
/// use stf_kernels::axpy;
///
/// # let flow = Flow::new()?;
/// let (x, y) = (flow.data(vec![1.0, 2.0]), flow.data(vec![10.0, 20.0]));
/// flow.parallel_for(y.shape(), axpy(3.0, &x, y.rw()))?;
/// assert_eq!(flow.take(y)?, [13.0, 26.0]);
/// # Ok::<(), stf_core::Error>(())
/// ```
#[kernel]
pub fn axpy<T: Element + Add<Output = T> + Mul<Output = T>, const N: usize>(
    i: Point<N>,
    a: T,
    x: View<T, N>,
    y: ViewMut<T, N>,
) {
    let term = a * x[i];
    y[i] = y[i] + term;
}

/// A kernel that sums the products of the elements of `x` and `y`.
///
/// Complex numbers are not conjugated.
#[kernel]
pub fn dot<T: Element + Mul<Output = T>, const N: usize>(
    i: Point<N>,
    x: View<T, N>,
    y: View<T, N>,
    sum: Reduce<op::Add, T>,
) where
    op::Add: Reduction<T>,
{
    sum.combine(x[i] * y[i]);
}

/// A kernel that combines all elements of `x` with `Op`.
///
/// ```
/// # use stf_core::prelude::*;
/// use stf_kernels::reduce;
///
/// # let flow = Flow::new()?;
/// let (x, least) = (flow.data(vec![3, -1, 2]), flow.scalar::<i32>());
/// flow.parallel_for(x.shape(), reduce::<op::Min, _, _>(&x, least.write()))?;
/// assert_eq!(flow.wait(&least)?, -1);
/// # Ok::<(), stf_core::Error>(())
/// ```
#[kernel]
pub fn reduce<Op: Reduction<T>, T: Element, const N: usize>(
    i: Point<N>,
    x: View<T, N>,
    result: Reduce<Op, T>,
) {
    result.combine(x[i]);
}

#[kernel]
fn square_root<T: Real>(only: Point<0>, x: ViewMut<T, 0>) {
    x[only] = x[only].sqrt();
}

impl Algorithms<'_> {
    /// Sets `result` to the Euclidean norm of `x`, which is infinite if the squares overflow.
    #[track_caller]
    pub fn norm<T: Real, const N: usize>(
        &self,
        x: &Data<T, N>,
        result: &Data<T, 0>,
    ) -> Result<Handle> {
        self.parallel_for(x.shape(), dot(x, x, result.write()))?;
        self.parallel_for(Shape::new(()), square_root(result.rw()))
    }
}
