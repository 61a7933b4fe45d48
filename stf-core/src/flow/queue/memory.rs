//! Copies, fills, allocation and release in a queue's order. A sub-view is a region, which the
//! flow takes out of its whole and puts back.

use stf_macros::kernel;

use super::Queue;
use crate::data::bytes::from_bytes;
use crate::data::{Data, Element, Extents, Logical, Mode, Route};
use crate::error::{Result, bail};
use crate::flow::Handle;
use crate::graph::Contents;
use crate::kernel::{Point, ViewMut};
use crate::task::{Op, RankConstraint};

#[kernel]
fn fill<T: Element, const N: usize>(i: Point<N>, value: T, target: ViewMut<T, N>) {
    target[i] = value;
}

impl Queue<'_> {
    /// Submits a copy of `source`, wherever it is, to `target` in the memory of the queue's place.
    ///
    /// The two arrays must have the same extents, and can have any layouts. They can be
    /// [regions](Data::slice) that do not overlap.
    #[track_caller]
    pub fn copy<T: Element, const N: usize>(
        &self,
        source: &Data<T, N>,
        target: &Data<T, N>,
    ) -> Result<Handle> {
        self.copy_on(self.gpu(), source, target)
    }

    /// Submits a [copy](Self::copy) that leaves `target` in the host's memory.
    #[track_caller]
    pub fn copy_to_host<T: Element, const N: usize>(
        &self,
        source: &Data<T, N>,
        target: &Data<T, N>,
    ) -> Result<Handle> {
        self.copy_on(None, source, target)
    }

    #[track_caller]
    fn copy_on<T: Element, const N: usize>(
        &self,
        gpu: Option<usize>,
        source: &Data<T, N>,
        target: &Data<T, N>,
    ) -> Result<Handle> {
        let (from, to) = (source.owner().datum(), target.owner().datum());
        if from.axes() != to.axes() {
            let (ours, theirs) = (from.axes(), to.axes());
            bail!(Shape, "cannot copy {from} of extents {ours:?} to {to} of {theirs:?}");
        }
        let source = source.in_layout(target.layout())?;
        let task = self.task_for("copy", Op::Copy(Route::new([0; 2], to.bytes(), []).into()));
        let task = task.on(self.flow.runtime.gpu_place(gpu));
        let accesses = self.accesses([(&source, Mode::Read), (target, Mode::Overwrite)]);
        self.added(self.flow.runtime.submit(task, &accesses))
    }

    /// Submits a task that sets every element of `target` to `value`. The target can be a
    /// [region](Data::slice).
    #[track_caller]
    pub fn fill<T: Element, const N: usize>(
        &self,
        target: &Data<T, N>,
        value: T,
    ) -> Result<Handle> {
        self.parallel_for(target.shape(), fill::<T, N>(value, target.write()))
    }

    /// Submits a task that sets every byte of `target` to `byte`, as [`fill`](Self::fill) does for
    /// elements.
    #[track_caller]
    pub fn set_bytes<T: Element, const N: usize>(
        &self,
        target: &Data<T, N>,
        byte: u8,
    ) -> Result<Handle> {
        let value: T = from_bytes(|bytes| bytes.fill(byte));
        self.parallel_for(target.shape(), fill::<T, N>(value, target.write()).named("set_bytes"))
    }

    /// Creates an array of zeros, which gets its memory on the queue's place after the queue's
    /// earlier work.
    #[track_caller]
    pub fn allocate<T: Element, const N: usize>(
        &self,
        extents: impl Extents<N>,
    ) -> Result<Data<T, N>> {
        let data = self.flow.unwritten(extents);
        let task = self.task_for("allocate", Op::Marker);
        let handle = self.flow.runtime.submit(task, &self.accesses([(&data, Mode::Write)]));
        self.added(handle).map(|_| data)
    }

    /// Ends the life of an array, after the queue's earlier work and the array's own tasks.
    ///
    /// From now on, tasks that use a clone of the handle are refused. The memory is freed once
    /// those clones are dropped. The array's regions are not merged or waited for: each is freed
    /// after its own tasks.
    #[track_caller]
    pub fn release<T: Element, const N: usize>(&self, data: Data<T, N>) -> Result<Handle> {
        let (runtime, datum) = (&self.flow.runtime, data.owner().datum());
        if datum.member().is_some() || data.is_alias || datum.is_borrowed {
            bail!(Usage, "cannot release {datum}: it is a region, or borrowed");
        }
        runtime.begin_waiting("release data")?;
        runtime.abandon_members(datum)?;
        // The task must not give it memory where it has none, and in a cluster it runs on all ranks.
        let (mut task, mut accesses) = (self.task_for("release", Op::Marker), self.accesses([]));
        task.ranks = RankConstraint::All;
        let contents = runtime.with_tracker(|tracker| tracker.contents(datum.id));
        if contents != Contents::Unwritten && runtime.ranks.is_none() {
            accesses = self.accesses([(&data, Mode::Overwrite)]);
            if runtime.last_gpu(datum) != self.gpu() {
                task.place = runtime.gpu_place(runtime.last_gpu(datum));
            }
        }
        let handle = runtime.submit(task, &accesses)?;
        drop(accesses);
        runtime.with_tracker(|tracker| tracker.set_contents(datum.id, Contents::Released));
        drop(data);
        self.added(Ok(handle))
    }
}
