//! A call of a kernel: its definition, its arguments, and its points or threads.

use std::sync::Arc;
use std::{array, fmt};

use super::{CodeSlot, Lent, Op};
use crate::data::{Access, RowDeal};
use crate::error::{Result, bail};
use crate::hierarchy::{MAX_RANK, Partitioner, Shape, Split};
use crate::kernel::{Binding, Bound, Indexing, Kernel, KernelDef, Leaf};

pub(crate) struct KernelCall<'a> {
    pub def: &'static KernelDef,
    pub values: Lent<'a, dyn Values>,
    /// How the kernel may index each of the task's first accesses.
    pub indexing: Lent<'a, [Indexing]>,
}

/// A kernel's arguments that go by value, and the CPU's code for their types.
pub(crate) trait Values: Send + Sync + 'static {
    fn leaves(&self, visit: &mut dyn FnMut(Leaf<'_>));

    fn copy(&self) -> Arc<dyn Values>;

    /// `op` is a call with these values, which the CPU's back end has lowered.
    fn put_on_cpu(&self, op: &Op<'_>, slot: CodeSlot<'_>);
}

/// Makes the code that runs the kernel `K` on the CPU. Only a front end can name it, since it knows
/// whether `K` takes a point or a hierarchy.
pub(crate) type CpuEntry<K> = fn(Bound<K>, &Op<'_>, CodeSlot<'_>);

pub(crate) struct Typed<K: Kernel> {
    pub bound: Bound<K>,
    /// `None` for a call that is only ever lowered for a GPU.
    pub cpu_entry: Option<CpuEntry<K>>,
}

impl<K: Kernel> Values for Typed<K> {
    fn leaves(&self, mut visit: &mut dyn FnMut(Leaf<'_>)) {
        K::Params::list_leaves(&self.bound, &mut visit);
    }

    fn copy(&self) -> Arc<dyn Values> {
        Arc::new(Self { bound: self.bound, cpu_entry: self.cpu_entry })
    }

    fn put_on_cpu(&self, op: &Op<'_>, slot: CodeSlot<'_>) {
        self.cpu_entry.expect("the call may run on the CPU")(self.bound, op, slot);
    }
}

impl Op<'_> {
    /// For a task whose body is `Body::Kernel`.
    pub fn put_kernel(&self, slot: CodeSlot<'_>) {
        let (Self::ParallelFor(call, _) | Self::Launch(call, _)) = self else {
            unreachable!("the task is a kernel")
        };
        call.values.put_on_cpu(self, slot);
    }
}

impl<'a> KernelCall<'a> {
    #[inline]
    pub fn new<K: Kernel>(values: &'a Typed<K>, indexing: &'a [Indexing]) -> Self {
        let def = KernelDef::of::<K>();
        Self { def, values: Lent::Borrowed(values), indexing: Lent::Borrowed(indexing) }
    }

    pub fn to_owned(&self) -> KernelCall<'static> {
        let values = self.values.to_owned(|values| values.copy());
        KernelCall { def: self.def, values, indexing: self.indexing.to_owned(|it| it.into()) }
    }

    /// Each access with its `Indexing`.
    pub fn indexed<'d>(
        &self,
        accesses: &[Access<'d>],
    ) -> impl Iterator<Item = (Access<'d>, Indexing)> {
        accesses.iter().copied().zip(self.indexing.iter().copied())
    }

    /// Visits each leaf that is data, with its number among the leaves and that of its access.
    pub fn for_each_data_leaf(&self, mut visit: impl FnMut(Leaf<'_>, usize, usize)) {
        let (mut leaves, mut accesses) = (0, 0);
        self.values.leaves(&mut |leaf| {
            if leaf.is_data() {
                visit(leaf, leaves, accesses);
                accesses += 1;
            }
            leaves += 1;
        });
    }

    /// The width of each access's halo, if it has one.
    pub fn halos(&self) -> Vec<Option<u32>> {
        let width =
            |it: &Indexing| if let Indexing::Halo(width) = it { Some(*width) } else { None };
        self.indexing.iter().map(width).collect()
    }
}

/// The points of a `parallel_for`.
#[derive(Clone, Copy)]
pub(crate) struct PointBox {
    /// The shape has this many axes. The further ones here start at 0, and have an extent of 1.
    pub axes: usize,
    pub start: [i64; MAX_RANK],
    pub extents: [usize; MAX_RANK],
    pub partitioner: Option<Partitioner>,
    /// In a cluster, set if this rank runs only the points of its band.
    pub band: Option<RankBand>,
    /// How CPU devices or ranks share the points, if the CPU's loops have to enforce that.
    pub cpu_split: Option<Split>,
}

/// One rank's rows of arrays that are spread.
#[derive(Clone, Copy)]
pub(crate) struct RankBand {
    pub deal: RowDeal,
    pub rank: usize,
}

/// Evaluates an expression with the `Shape<N>` of some `PointBox`.
macro_rules! with_shape {
    ($points:expr, |$shape:ident| $result:expr) => {
        with_shape!($points, $shape, $result, 0 1 2 3 4)
    };
    ($points:expr, $shape:ident, $result:expr, $($axes:literal)*) => {
        match $points.axes {
            $($axes => {
                let $shape = $points.shape::<$axes>();
                $result
            })*
            _ => unreachable!("a shape has at most 4 axes"),
        }
    };
}
pub(crate) use with_shape;

impl PointBox {
    #[inline]
    pub fn new<const N: usize>(shape: Shape<N>, partitioner: Option<Partitioner>) -> Self {
        let (mut start, mut extents) = ([0; MAX_RANK], [1; MAX_RANK]);
        start[..N].copy_from_slice(&shape.start());
        extents[..N].copy_from_slice(&shape.extents());
        Self { axes: N, start, extents, partitioner, band: None, cpu_split: None }
    }

    /// `N` is the number of axes.
    #[inline]
    pub fn shape<const N: usize>(&self) -> Shape<N> {
        Shape::from_parts(
            array::from_fn(|it| self.start[it]),
            array::from_fn(|it| self.extents[it]),
        )
    }

    #[inline]
    pub fn len(&self) -> usize {
        Shape::from_parts(self.start, self.extents).len()
    }

    /// The coordinates of the point at `position` in row-major order.
    #[inline]
    pub fn point_at(&self, mut position: usize) -> [i64; MAX_RANK] {
        let mut point = self.start;
        for axis in (1..self.axes).rev() {
            point[axis] += (position % self.extents[axis]) as i64;
            position /= self.extents[axis];
        }
        point[0] += position as i64;
        point
    }

    /// The points that this rank runs.
    #[inline]
    pub fn own(mut self) -> Self {
        if let Some(RankBand { deal, rank }) = self.band {
            let rows = deal.rows_of(rank, 0);
            let clamp = |row: i64| row.clamp(rows.start as i64, rows.end as i64);
            let end = clamp(self.start[0] + self.extents[0] as i64);
            self.start[0] = clamp(self.start[0]);
            self.extents[0] = (end - self.start[0]) as usize;
        }
        self
    }

    /// Deals the points out among that many `devices`. They are inside each `ViewMut`.
    pub fn split(
        &self,
        call: &KernelCall<'_>,
        accesses: &[Access],
        devices: usize,
    ) -> Result<Split> {
        let owned = call
            .indexed(accesses)
            .find(|(_, it)| matches!(it, Indexing::OwnPoints | Indexing::OwnRows));
        let rule = self.partitioner.unwrap_or(Partitioner::blocked());
        let split = with_shape!(self, |shape| {
            let array = owned.map(|(it, _)| {
                Shape::from_parts([0; _], array::from_fn(|axis| it.datum.axes()[axis]))
            });
            Split::new(rule, array.filter(|it| it.is_representable()).unwrap_or(shape), devices)
        })?;
        for (Access { datum, .. }, indexing) in call.indexed(accesses).filter(|_| split.parts > 1) {
            if matches!(indexing, Indexing::Halo(_)) && split.axis() >= datum.axes().len() {
                bail!(
                    Shape,
                    "{datum} has a halo, but not the axis {} that is dealt out",
                    split.axis()
                );
            }
        }
        Ok(split)
    }
}

impl fmt::Display for PointBox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        with_shape!(self, |shape| shape.fmt(f))?;
        self.partitioner.iter().try_for_each(|rule| write!(f, ", {rule},"))
    }
}
