//! Kernels with their arguments.

use std::borrow::Cow;
use std::fmt;

use smallvec::SmallVec;

use super::Place;
use crate::backend::REGISTERED;
use crate::data::{Data, Element, Layout, Logical, Mode, Token};
use crate::hierarchy::Partitioner;
use crate::kernel::{Arguments, Binding, Hierarchy, Indexing, Kernel, KernelDef, Point};
use crate::task::{Details, RankConstraint};

/// A kernel with its arguments, ready to submit: the result of calling a
/// [`#[kernel]`](macro@crate::kernel) function.
///
/// Give it to [`Flow::parallel_for`](crate::Flow::parallel_for) or
/// [`Flow::launch`](crate::Flow::launch). Its methods set the task's options, as in
/// `axpy(2.0, &x, y.rw()).named("update").on(flow.all_devices())`.
#[must_use = "work does nothing until it is given to `Flow::parallel_for` or `Flow::launch`"]
pub struct Work<K: Kernel> {
    pub(super) bound: <K::Params as Binding>::Bound,
    pub(super) setup: Setup,
}

#[derive(Clone)]
pub(super) struct Setup {
    pub name: Cow<'static, str>,
    pub arguments: Arguments,
    pub place: Option<Place>,
    pub widths: SmallVec<[usize; 3]>,
    pub scratch_extents: SmallVec<[usize; 2]>,
    pub priority: i32,
    pub partitioner: Option<Partitioner>,
    pub ranks: RankConstraint,
    pub details: Option<Box<Details>>,
}

impl<K: Kernel> Work<K> {
    #[doc(hidden)]
    #[inline]
    pub fn __new(bound: <K::Params as Binding>::Bound, arguments: Arguments) -> Self {
        let (place, widths) = (None, SmallVec::new());
        Self {
            bound,
            setup: Setup {
                name: K::NAME.into(),
                arguments,
                place,
                widths,
                scratch_extents: SmallVec::new(),
                priority: 0,
                partitioner: None,
                ranks: RankConstraint::Any,
                details: None,
            },
        }
    }

    /// Returns the kernel as CUDA C++, after the prelude that it uses. This needs no GPU.
    pub fn cuda_source(&self) -> String {
        (REGISTERED[0].source)(KernelDef::of::<K>())
    }

    /// Names the task in errors and graphs, in place of the kernel's name.
    pub fn named(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.setup.name = name.into();
        self
    }

    /// Runs the kernel on `place`, rather than on device 0 or where the flow's policy says.
    pub fn on(mut self, place: Place) -> Self {
        self.setup.place = Some(place);
        self
    }

    /// Runs the kernel on that `rank` of a [`Cluster`](crate::Cluster), whichever rank owns its
    /// output.
    pub fn on_rank(mut self, rank: usize) -> Self {
        self.setup.ranks = RankConstraint::One(rank);
        self
    }

    /// Keeps all of the argument `data` in the memory of `place`, which is one device.
    ///
    /// The GPUs that run the kernel use the data there, through their links, and get no copies.
    pub fn data_on<T: Element, const N: usize>(mut self, data: &Data<T, N>, place: Place) -> Self {
        let seen = data.owner().datum().in_layout(Layout::RowMajor);
        self.setup.details.get_or_insert_default().data_places.push((seen, place));
        self
    }

    /// Declares how many floating-point operations the kernel takes, as
    /// [`Task::flops`](crate::Task::flops) does.
    pub fn flops(mut self, flops: u64) -> Self {
        self.setup.details.get_or_insert_default().flops = flops;
        self
    }

    /// Sets the task's priority: among tasks that are ready, higher priorities start first. The
    /// default is 0.
    pub fn priority(mut self, priority: i32) -> Self {
        self.setup.priority = priority;
        self
    }

    /// Makes the task read `token`, and so follow the token's last writer.
    pub fn reading(mut self, token: &Token) -> Self {
        self.setup.arguments.hold(token, Mode::Read, Indexing::Anywhere);
        self
    }

    /// Makes the task read and write `token`, and so follow all the token's earlier users and
    /// precede its later ones.
    pub fn writing(mut self, token: &Token) -> Self {
        self.setup.arguments.hold(token, Mode::ReadWrite, Indexing::Anywhere);
        self
    }
}

impl<K: Kernel<Thread = Point<N>>, const N: usize> Work<K> {
    /// Sets how several devices share the points. The default is [`Partitioner::blocked`].
    ///
    /// The partitioner divides the indices of the first [`ViewMut`](crate::ViewMut), or the shape
    /// if the kernel has none. So kernels on different parts of one array do not move that array
    /// between devices.
    pub fn partitioned(mut self, partitioner: Partitioner) -> Self {
        self.setup.partitioner = Some(partitioner);
        self
    }
}

impl<K: Kernel<Thread: Hierarchy>> Work<K> {
    /// Gives the widths that the kernel's hierarchy leaves as `_`, in order.
    pub fn widths(mut self, widths: impl IntoIterator<Item = usize>) -> Self {
        self.setup.widths = widths.into_iter().collect();
        self
    }

    /// Gives the extents of each buffer that the kernel gets from
    /// [`Threads::dynamic_scratch`](crate::Threads::dynamic_scratch), in elements and slowest axis
    /// first.
    pub fn dynamic_scratch(mut self, extents: impl IntoIterator<Item = usize>) -> Self {
        self.setup.scratch_extents = extents.into_iter().collect();
        self
    }
}

impl<K: Kernel> Clone for Work<K> {
    fn clone(&self) -> Self {
        Self { bound: self.bound, setup: self.setup.clone() }
    }
}

impl<K: Kernel> fmt::Debug for Work<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Setup { name, place, .. } = &self.setup;
        f.debug_struct("Work").field("name", name).field("place", place).finish_non_exhaustive()
    }
}
