//! Swapping two arrays, as a task.

use super::{Flow, Handle};
use crate::data::{Access, Data, Element, Logical, Mode};
use crate::error::{Error, ErrorKind, Result, TaskLabel};
use crate::task::{Op, Origin, TaskDesc};

impl Flow {
    /// Submits a task that exchanges the contents of two arrays with the same extents and layout.
    /// Unlike `mem::swap` of their handles, the exchange happens again on each run of a
    /// [plan](Flow::record).
    ///
    /// The arrays exchange their memory, wherever that is, so nothing is copied. Only a region or
    /// borrowed data, which cannot give its memory away, has its elements exchanged. Both arrays must
    /// have been written. What a failure has poisoned is swapped too, and the swap does not fail.
    ///
    /// ```
    /// use stf_core::prelude::*;
    ///
    /// #[kernel]
    /// fn increment(i: Point, old: View<u32>, new: ViewMut<u32>) {
    ///     new[i] = old[i] + 1;
    /// }
    ///
    /// let flow = Flow::new()?;
    /// let (old, new) = (flow.data(vec![0]), flow.unwritten([1]));
    /// let step = flow.record(|| {
    ///     flow.parallel_for(1, increment(&old, new.write()))?;
    ///     flow.swap(&old, &new)
    /// })?;
    /// flow.run(&step.repeat(4)?)?;
    /// assert_eq!(flow.wait(&old)?, [4]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    #[track_caller]
    pub fn swap<T: Element, const N: usize>(
        &self,
        one: &Data<T, N>,
        other: &Data<T, N>,
    ) -> Result<Handle> {
        let (a, b, label) = (one.owner().datum(), other.owner().datum(), TaskLabel::here("swap"));
        let refuse = |kind, message: String| Err(Error::new(kind, message).in_task(&label));
        if a.axes() != b.axes() {
            let (first, second) = (a.axes(), b.axes());
            return refuse(
                ErrorKind::Shape,
                format!("{a} has extents {first:?}, but {b} has {second:?}"),
            );
        }
        if a.layout() != b.layout() {
            let (first, second) = (a.layout(), b.layout());
            return refuse(ErrorKind::Shape, format!("{a} is {first}, but {b} is {second}"));
        }
        let accesses = [a, b].map(|datum| Access { datum, mode: Mode::ReadWrite });
        self.runtime.submit(TaskDesc::new(label.clone(), Origin::User, Op::Swap), &accesses)
    }
}
