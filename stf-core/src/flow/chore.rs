//! The tasks that keep regions and private copies in step with their whole.

use std::sync::Arc;

use super::Runtime;
use super::private::Combiner;
use crate::backend::cuda::{Cuda, Library, copies_needed};
use crate::data::{Access, AccessList, Chore, DatumRef, Layout, Mode, Route};
use crate::error::{Result, TaskLabel};
use crate::executor::{Affinity, Team};
use crate::replay::{Body, Step};

/// A copy that would take more calls of the driver is made on the host.
const MOST_GPU_COPIES: usize = 256;

/// The pool has brought the data, and the chore has declared it so.
macro_rules! on_host {
    (|$from:pat_param, $to:ident| $work:expr $(, along $route:ident)?) => {
        Body::Cpu(Arc::new(move |_team: &Team<'_>, accesses: &[Access]| {
            let target = accesses.iter().position(|it| it.mode.writes()).expect("it writes");
            let (source, target) = (&accesses[..target], &accesses[target]);
            // SAFETY: it is the task's turn, it reads any source and writes the target.
            let ($from, $to) = unsafe {
                (
                    source.first().map_or(&[][..], |it| it.datum.as_bytes()),
                    target.datum.as_bytes_mut(),
                )
            };
            $work;
            $(if _team.is_checking() {
                target.datum.copy_coverage(&source[0].datum, &$route);
            })?
            Ok(())
        }))
    };
}

/// For a task that first reads the source of `route` and then writes its target.
pub(super) fn copy_along(route: Route, gpu: Option<usize>) -> Body {
    let Some(device) = gpu else { return on_host!(|from, to| route.copy(from, to), along route) };
    // SAFETY: the route is for these two.
    let body = Arc::new(move |cuda: &Cuda<'_>, _: &[Access], at: &[u64]| unsafe {
        cuda.copy(&route, at[0], at[1])
    });
    Body::Library(Arc::new(Library { device, body, meter: None }))
}

impl Runtime {
    /// `gpu` is where the whole is, if on one. The error names the chore, and `label` its line.
    /// It has the `affinity` of its task, so that a region is first touched where it is used.
    pub(super) fn step_for(
        &self,
        chore: Chore,
        gpu: Option<usize>,
        (label, affinity): (&TaskLabel, Affinity),
    ) -> Result<(Step, AccessList)> {
        let datum = chore.member();
        let (member, whole) = (datum.member().expect("chores are for members"), datum.whole());
        let engine = self.engine.as_deref();
        let fits = |gpu: &usize| {
            engine.is_some_and(|it| whole.bytes() + datum.bytes() < it.capacity(*gpu) / 2)
        };
        let has_kernels = member.mirrors_whole() && whole.layout() == Layout::RowMajor;
        let launch = |gpu: Option<usize>, combiner: Combiner, whole| {
            let gpu = engine.zip(gpu.filter(fits).filter(|_| has_kernels));
            gpu.map(|gpu| Ok(Body::Gpu((combiner.plan)(gpu, datum, whole)?.into()))).transpose()
        };
        let copy = |route: Route| {
            let gpu = gpu.filter(fits).filter(|_| copies_needed(&route) <= MOST_GPU_COPIES);
            copy_along(route, gpu)
        };
        let (name, body, from, to): (_, _, Option<DatumRef>, _) = match (chore, &member.private) {
            (Chore::Fill(_), None) => {
                ("split", copy(member.route()), Some(whole), (datum, Mode::Overwrite))
            }
            (Chore::Merge { mode, .. }, None) => {
                ("merge", copy(member.route().reversed()), Some(datum), (whole, mode))
            }
            (Chore::Fill(_), Some(private)) => {
                let gpu = private.slot.checked_sub(self.pool.workers);
                let (combiner, gpu) = (Combiner::of(private), gpu.filter(|_| self.ranks.is_none()));
                let body = launch(gpu, combiner, None)?
                    .unwrap_or_else(|| on_host!(|_, to| (combiner.clear)(to)));
                ("clear", body, None, (datum, Mode::Overwrite))
            }
            (Chore::Merge { .. }, Some(private)) => {
                let (combiner, route) = (Combiner::of(private), member.route().reversed());
                let combine = private.combine;
                let on_host = || on_host!(|from, to| combine(&route, from, to));
                let body = launch(gpu, combiner, Some(whole))?.unwrap_or_else(on_host);
                ("combine", body, Some(datum), (whole, Mode::ReadWrite))
            }
        };
        let accesses = from.map(|from| (from, Mode::Read)).into_iter().chain([to]);
        let accesses = accesses.map(|(datum, mode)| Access { datum, mode }).collect();
        let label = TaskLabel { name: name.into(), is_copy: true, ..*label };
        let mut step = Step::copying(label, body.gpus().map(|gpus| gpus.start), body);
        step.options.affinity = affinity;
        Ok((step, AccessList(accesses)))
    }
}
