//! What the optimiser knows of a task that can be in a group.

use std::array;
use std::rc::Rc;

use smallvec::SmallVec;

use super::optimiser::{Cause, Optimiser};
use super::temporaries::{Block, Lifetime};
use super::{Task, resolve};
use crate::backend::cpu::reduction_piece;
use crate::data::{Datum, Mode};
use crate::executor::Affinity;
use crate::graph::{Item, Kind, Use};
use crate::ir::{Footprint, Offsets, Type, ViewKind};
use crate::kernel::{KernelDef, Leaf};
use crate::task::{Body, Op};

/// A kernel with more operations for each byte that it moves does not wait for memory.
const MAX_OPERATIONS_PER_BYTE: usize = 64;

pub(super) struct Member<'a> {
    /// `None` for a swap.
    pub kernel: Option<MemberKernel>,
    /// One for each access.
    pub operands: SmallVec<[Operand<'a>; 4]>,
}

#[derive(Clone, Copy)]
pub(super) struct MemberKernel {
    pub points: Block,
    pub axes: usize,
    pub may_fail: bool,
    /// If it has reductions, it runs only whole pieces of this many points.
    pub piece: Option<usize>,
    pub affinity: Affinity,
}

pub(super) struct Operand<'a> {
    pub slot: u32,
    pub mode: Mode,
    pub datum: &'a Datum,
    pub locality: Locality,
    pub is_view: bool,
    pub lifetime: Option<&'a Lifetime>,
}

#[derive(PartialEq)]
pub(super) enum Locality {
    /// Only the first axis may wrap.
    Near(Rc<Footprint>),
    /// Along the first axis, a point may use much of the array.
    Far,
    Reduction,
}

impl<'a> Operand<'a> {
    fn new(
        item: &Item<&Task>,
        Use { slot, mode }: Use,
        locality: Locality,
        optimiser: &Optimiser<'a>,
    ) -> Self {
        let lifetime = optimiser.temporaries.lifetime(slot, item.tasks.start);
        Self {
            slot,
            mode,
            datum: &optimiser.data[slot as usize],
            locality,
            is_view: false,
            lifetime,
        }
    }
}

impl<'a> Member<'a> {
    /// For strips on the CPU.
    pub fn on_cpu(item: &Item<&Task>, optimiser: &Optimiser<'a>) -> Result<Self, Cause> {
        let Kind::Task(task) = item.kind else { return Err(Cause::IsLoop) };
        let is_small = |it: &Use| {
            let datum = &optimiser.data[it.slot as usize];
            datum.axes().is_empty() || datum.bytes() < optimiser.tuning.least_array()
        };
        match (&task.op, &task.body) {
            // A group runs some points twice, and mixes the points of its tasks.
            (Op::ParallelFor(call, _), _) if call.def.program.prints => Err(Cause::Prints),
            (Op::ParallelFor(..), Body::Device(_)) if task.only_gpu().is_some() => {
                Err(Cause::IsAloneOnGpu)
            }
            (Op::ParallelFor(..), Body::Device(_)) => Err(Cause::IsOnGpus),
            (Op::ParallelFor(..) | Op::Swap, _) if item.uses.iter().all(is_small) => {
                Err(Cause::FitsCache)
            }
            (Op::Swap, _) => {
                let operands =
                    item.uses.iter().map(|&it| Operand::new(item, it, Locality::Far, optimiser));
                Ok(Self { kernel: None, operands: operands.collect() })
            }
            _ => Self::of_kernel(item, optimiser),
        }
    }

    /// For a fused kernel, of a task in a GPU's graph.
    pub fn on_gpu(item: &Item<&Task>, optimiser: &Optimiser<'a>) -> Result<Self, Cause> {
        let member = Self::of_kernel(item, optimiser)?;
        let Some(MemberKernel { may_fail: false, axes, .. }) = member.kernel else {
            return Err(Cause::MayFail);
        };
        // A fused kernel also runs on poisoned inputs, from which a loop could take any number of turns.
        if let Kind::Task(Task { op: Op::ParallelFor(call, _), .. }) = item.kind
            && call.def.analysis.cost == usize::MAX
        {
            return Err(Cause::HasLoopOfUnknownLength);
        }
        // A point has one element of each array that it writes.
        let is_unfit = |it: &Operand<'_>| {
            it.datum.is_token() || (it.is_view && it.mode.writes() && it.datum.axes().len() != axes)
        };
        if member.operands.iter().any(is_unfit) { Err(Cause::OwnsMore) } else { Ok(member) }
    }

    fn of_kernel(item: &Item<&Task>, optimiser: &Optimiser<'a>) -> Result<Self, Cause> {
        let Kind::Task(task @ Task { op: Op::ParallelFor(call, points), .. }) = item.kind else {
            return Err(Cause::IsNoParallelFor);
        };
        let Optimiser { data, tuning, .. } = *optimiser;
        if points.band.is_some() || item.uses.iter().any(|it| it.mode == Mode::Remote) {
            return Err(Cause::IsOnRanks);
        }
        if points.len() == 0 || points.axes == 0 {
            return Err(Cause::HasNoRows);
        }
        refuse_unfit(call.def)?;

        let accesses = resolve(&item.uses, data);
        let footprints = call.footprints(points, &accesses);
        let locality = |(footprint, datum): (&Footprint, &Datum)| {
            let rows = datum.extents::<1>()[0].max(points.extents[0]);
            let is_near = footprint[0].reach() <= tuning.most_reach(rows) as u64;
            if !is_near || datum.axes().is_empty() || datum.len() == 0 {
                return Locality::Far;
            }
            Locality::Near(optimiser.shared(array::from_fn(|axis| match footprint[axis] {
                Offsets { wraps: true, .. } if axis > 0 => {
                    Offsets::anywhere(points.start[axis], points.extents[axis], datum.axes()[axis])
                }
                offsets => offsets,
            })))
        };
        let localities =
            footprints.each.iter().zip(accesses.iter().map(|it| it.datum)).map(locality);
        let mut operands = SmallVec::<[_; 4]>::from_iter(
            item.uses
                .iter()
                .zip(localities)
                .map(|(&it, locality)| Operand::new(item, it, locality, optimiser)),
        );
        call.for_each_data_leaf(|leaf, _, access| {
            operands[access].is_view = matches!(leaf, Leaf::Array(_));
            if let Leaf::Reduction { .. } = leaf {
                operands[access].locality = Locality::Reduction;
            }
        });
        let bytes: usize = operands.iter().map(|it| it.datum.element_bytes()).sum();
        // A loop whose turns an argument gives has no known cost. Most such loops go through a stencil or a row.
        let cost = Some(call.def.analysis.cost).filter(|&it| it < usize::MAX && !tuning.joins_all);
        if cost.is_some_and(|it| it > MAX_OPERATIONS_PER_BYTE * bytes) {
            return Err(Cause::IsArithmetic);
        }
        let kernel = MemberKernel {
            points: Block::from_parts(points.start, points.extents),
            axes: points.axes,
            // CPU devices enforce the halos that a task declares.
            may_fail: footprints.may_fail
                || (points.cpu_split.is_some() && call.halos().iter().any(Option::is_some)),
            piece: reduction_piece(call, points),
            affinity: task.options.affinity,
        };
        Ok(Self { kernel: Some(kernel), operands })
    }
}

/// A group changes the order of the points, and runs some after a failure has left their inputs undefined.
fn refuse_unfit(def: &KernelDef) -> Result<(), Cause> {
    let is_shared =
        |ty: &Type| matches!(ty, Type::View { kind: ViewKind::Shared | ViewKind::Atomic, .. });
    if def.parameters.iter().flat_map(Type::leaves).any(is_shared) {
        Err(Cause::WritesAnywhere)
    } else if def.analysis.loops.iter().any(|it| it.is_open) {
        Err(Cause::HasOpenLoop)
    } else if !def.gang_loops.is_empty() {
        Err(Cause::IsArithmetic)
    } else {
        Ok(())
    }
}
