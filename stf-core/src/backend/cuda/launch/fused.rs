//! The launch of one kernel that stands for several `parallel_for`s of a plan.

use std::any::Any;

use super::kernels::translated_fusion;
use super::plan::{LaunchPlan, Target};
use super::planner::Planner;
use crate::backend::Fusion;
use crate::data::Access;
use crate::error::Result;
use crate::ir::{Bindings, HeldElement};
use crate::kernel::Leaf;
use crate::task::{Body, Op, TaskDesc};

fn launch_of<'a>(task: &'a TaskDesc<'_>) -> &'a LaunchPlan {
    let Body::Device(body) = &task.body else { unreachable!("it is on a GPU") };
    (&**body as &dyn Any).downcast_ref().expect("it is a kernel")
}

/// The fused kernel's leaves. Tasks that view an array alike share one, so that the compiler loads it once.
#[derive(Default)]
struct Leaves {
    bindings: Bindings,
    /// For each leaf that is data, its position among the accesses of all tasks.
    accesses: Vec<usize>,
    /// For each leaf that is a view, the serial number of its array and its boundaries.
    views: Vec<Option<(u64, Vec<u8>)>>,
    /// For each held element, the serial number of its array.
    arrays: Vec<u64>,
}

impl Leaves {
    fn new(Fusion { tasks, temporaries }: &Fusion<'_>) -> Self {
        let (mut leaves, mut earlier_accesses) = (Self::default(), 0);
        let is_written = |access: &Access| {
            tasks
                .iter()
                .flat_map(|it| it.1.iter())
                .any(|it| it.datum == access.datum && it.mode.writes())
        };
        for (task, accesses) in tasks {
            let (call, mut own, mut own_accesses) =
                (task.kernel().expect("it is a kernel"), Vec::new(), accesses.iter());
            call.values.leaves(&mut |leaf| {
                let access = leaf.is_data().then(|| own_accesses.next()).flatten();
                earlier_accesses += usize::from(leaf.is_data());
                let (view, element) = match (leaf, access) {
                    (Leaf::Array(boundaries), Some(access)) => {
                        let is_set = call.def.overwritten_leaves.contains(&own.len());
                        let is_stored = !temporaries.contains(&access.datum);
                        let element = HeldElement { is_loaded: is_stored && !is_set, is_stored };
                        let (array, boundaries) = (
                            access.datum.id.serial,
                            [&boundaries.constant[..], &boundaries.axes].concat(),
                        );
                        (
                            Some((array, boundaries)),
                            is_written(access).then(|| leaves.hold(array, element)),
                        )
                    }
                    _ => (None, None),
                };
                own.push(
                    leaves.views.iter().position(|it| it.is_some() && *it == view).unwrap_or_else(
                        || {
                            leaves.accesses.extend(access.map(|_| earlier_accesses - 1));
                            leaves.bindings.leaves.push(element);
                            leaves.views.push(view);
                            leaves.views.len() - 1
                        },
                    ),
                );
            });
            leaves.bindings.calls.push(own);
        }
        leaves
    }

    /// The array's first use decides whether its element is loaded.
    fn hold(&mut self, array: u64, element: HeldElement) -> usize {
        self.arrays.iter().position(|&it| it == array).unwrap_or_else(|| {
            self.arrays.push(array);
            self.bindings.elements.push(element);
            self.arrays.len() - 1
        })
    }
}

impl LaunchPlan {
    /// `target` is that of the first task. Also returns the launch's accesses, by their positions among those of
    /// all the tasks.
    pub fn for_fusion(target: &Target<'_>, fusion: &Fusion<'_>) -> Result<(Box<Self>, Vec<usize>)> {
        let Leaves { bindings, accesses: positions, .. } = Leaves::new(fusion);
        let calls = Vec::from_iter(fusion.tasks.iter().filter_map(|it| it.0.kernel()));
        let launches = || fusion.tasks.iter().map(|it| launch_of(it.0));
        // The threads take the points that they would for the reduction alone, which so keeps its bits.
        let reduction = launches().find(|it| it.reporter.kernel.reduces());
        let kernel = translated_fusion(
            calls.iter().map(|it| it.def).collect(),
            &bindings,
            reduction.map(|it| it.reporter.kernel),
        );
        let mut planner = Planner::new(target, kernel)?;
        planner.variant.has_boundaries = launches().any(|it| it.variant.has_boundaries);
        planner.variant.known_indices_fit = launches().all(|it| it.variant.known_indices_fit);
        planner.variant.is_narrow = launches().all(|it| it.variant.is_narrow);
        let Op::ParallelFor(_, points) = &fusion.tasks[0].0.op else {
            unreachable!("only those are fused")
        };
        let mut plan =
            planner.points(target, points, points.split(target.call, target.accesses, 1)?, None)?;
        if let Some(alone) = reduction {
            plan.parts[0].dimensions = alone.parts[0].dimensions;
            (plan.partial_count, plan.workspace_bytes) =
                (alone.partial_count, alone.workspace_bytes);
        }

        let visit_leaves = |visit: &mut dyn FnMut(Leaf<'_>)| {
            let (mut numbers, mut next) = (bindings.calls.iter().flatten(), 0);
            for call in &calls {
                call.values.leaves(&mut |leaf| {
                    if numbers.next() == Some(&next) {
                        visit(leaf);
                        next += 1;
                    }
                });
            }
        };
        let all = Vec::from_iter(fusion.tasks.iter().flat_map(|it| it.1.iter().copied()));
        plan.bind(&visit_leaves, &Vec::from_iter(positions.iter().map(|&at| all[at])));
        Ok((plan, positions))
    }
}
