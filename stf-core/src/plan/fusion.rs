//! Which neighbours in a GPU's graph become one kernel.
//!
//! They have the same points, and each array that one of them writes is used by all only at the point's own
//! element. So a thread can run them one after another, and keep those elements in registers. None of them can
//! fail, so there is no error to tell apart. A stencil stays apart from what it reads, since its threads
//! would have to compute their neighbours' elements too.

use std::collections::{BTreeMap, BTreeSet};

use super::Task;
use super::member::{Locality, Member};
use super::optimiser::{Cause, Optimiser};
use crate::data::Mode;
use crate::graph::{Item, Kind};
use crate::ir::Footprint;

/// More would take too many registers, and too long to compile.
const MAX_TASKS: usize = 16;

pub(super) struct FusedKernel {
    /// They follow each other among the graph's items.
    pub tasks: Vec<usize>,
    /// The slots of the temporaries that only it uses meanwhile.
    pub in_registers: BTreeSet<u32>,
    /// The bytes that it moves, and that its tasks would alone.
    pub traffic: [u128; 2],
}

/// The kernels among the items of a graph, at all depths.
pub(super) fn fuse<'a>(items: &[Item<&'a Task>], optimiser: &Optimiser<'a>) -> Vec<FusedKernel> {
    let (mut kernels, mut open) = (Vec::new(), Vec::<(&Item<&Task>, Member<'_>)>::new());
    for item in items {
        let member = match &item.kind {
            Kind::Task(_) => Member::on_gpu(item, optimiser)
                .inspect_err(|&cause| optimiser.remark(item, None, cause))
                .ok(),
            Kind::Loop(_, body) => {
                kernels.extend(fuse(body, optimiser));
                None
            }
        };
        let conflict = member.as_ref().and_then(|member| conflict(&open, member));
        if let Some((cause, (last, _))) = conflict.zip(open.last()) {
            optimiser.remark(item, Some(last), cause);
        }
        if member.is_none() || conflict.is_some() {
            kernels.extend(close(std::mem::take(&mut open), optimiser));
        }
        open.extend(member.map(|member| (item, member)));
    }
    kernels.extend(close(open, optimiser));
    kernels
}

fn conflict(open: &[(&Item<&Task>, Member<'_>)], member: &Member<'_>) -> Option<Cause> {
    let (first, own) = (open.first()?.1.kernel?, member.kernel?);
    if (first.points, first.axes) != (own.points, own.axes) {
        return Some(Cause::HasOtherShape);
    }
    if open.len() == MAX_TASKS {
        return Some(Cause::IsFull(MAX_TASKS));
    }
    let earlier = || open.iter().flat_map(|it| &it.1.operands);
    let reduces = |locality: &Locality| *locality == Locality::Reduction;
    if earlier().any(|it| reduces(&it.locality))
        && member.operands.iter().any(|it| reduces(&it.locality))
    {
        return Some(Cause::ReducesToo);
    }
    let is_own = |locality: &Locality| matches!(locality, Locality::Near(it) if **it == Footprint::default());
    member.operands.iter().find_map(|later| {
        let mut shared = earlier()
            .filter(|it| it.slot == later.slot && (it.mode.writes() || later.mode.writes()));
        shared.find_map(|it| match () {
            () if reduces(&it.locality) || reduces(&later.locality) => {
                Some(Cause::Reduces(it.slot))
            }
            () if !is_own(&it.locality) || !is_own(&later.locality) => {
                Some(Cause::IsNotPointWise(it.slot))
            }
            // If an input is poisoned, it would have to start from zeros in the middle of the kernel.
            () if it.mode.writes() && later.mode == Mode::Write => {
                Some(Cause::WritesAfterFailure(it.slot))
            }
            () => None,
        })
    })
}

fn close(
    members: Vec<(&Item<&Task>, Member<'_>)>,
    optimiser: &Optimiser<'_>,
) -> Option<FusedKernel> {
    let points = members.first()?.1.kernel?.points.len();
    // For each slot, the members that use it and how, and what the points use of it.
    let mut arrays = BTreeMap::<u32, (Vec<_>, u128)>::new();
    for (item, member) in &members {
        for operand in &member.operands {
            let bytes =
                points.min(operand.datum.len()) as u128 * operand.datum.element_bytes() as u128;
            arrays
                .entry(operand.slot)
                .or_insert((Vec::new(), bytes))
                .0
                .push((item.tasks.start, operand));
        }
    }
    if arrays.values().all(|(users, _)| users[0].0 == users[users.len() - 1].0) {
        members.iter().for_each(|(item, _)| optimiser.remark(item, None, Cause::HasNoNeighbour));
        return None;
    }
    let (mut in_registers, mut traffic) = (BTreeSet::new(), [0; 2]);
    for (slot, (users, bytes)) in arrays {
        let lifetimes = users.chunk_by(|one, next| {
            one.1.lifetime.map(|it| it.id()) == next.1.lifetime.map(|it| it.id())
        });
        let mut counted = lifetimes.map(|users| {
            (users[0].1.lifetime, users.chunk_by(|one, next| one.0 == next.0).count())
        });
        if counted.all(|(lifetime, users)| lifetime.is_some_and(|it| it.users == users)) {
            in_registers.insert(slot);
        } else {
            traffic[0] += bytes
                * (u128::from(users[0].1.mode.reads())
                    + u128::from(users.iter().any(|it| it.1.mode.writes())));
        }
        traffic[1] += users
            .iter()
            .map(|it| bytes * (u128::from(it.1.mode.reads()) + u128::from(it.1.mode.writes())))
            .sum::<u128>();
    }
    Some(FusedKernel {
        tasks: members.iter().map(|it| it.0.tasks.start).collect(),
        in_registers,
        traffic,
    })
}
