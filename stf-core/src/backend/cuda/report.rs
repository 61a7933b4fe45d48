//! Turning what a kernel recorded of a fault into the error that the CPU would give.

use super::source::Translation;
use crate::error::Error;
use crate::hierarchy::no_such_axis;
use crate::ir::{Site, SiteKind};
use crate::kernel::RemoteFault;
use crate::kernel::fault::{self, Arithmetic, Fault, Stop};
use crate::spawn::{ThreadFault, in_function};

/// These are as in `prelude/task.cuh`.
const MERGING: u64 = u64::MAX;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Report {
    pub abort: u64,
    cause: u64,
    site: u64,
    order: u64,
    values: [u64; 4],
}

#[derive(Clone, Copy)]
pub(crate) struct Reporter {
    pub(super) kernel: &'static Translation,
    /// Whether the kernel is `async`.
    pub(super) waits: bool,
}

impl Report {
    pub fn is_fault(&self) -> bool {
        self.cause != 0
    }
}

/// They are numbered as in `prelude/lanes.cuh`.
fn thread_fault(number: usize, value: usize) -> Error {
    let fault = match number {
        0 => ThreadFault::Exhausted { lanes: value },
        1 => ThreadFault::TooDeep { depth: value },
        2 => ThreadFault::Width(value),
        3 => ThreadFault::NoChild,
        4 => ThreadFault::NoLock(value),
        5 => ThreadFault::NotHeld(value),
        _ => ThreadFault::EndsHolding,
    };
    fault.error()
}

impl Reporter {
    pub(super) fn first_fault(self, reports: impl Iterator<Item = Report>) -> Option<Error> {
        let first = reports.filter(Report::is_fault).min_by_key(|report| report.order)?;
        let (error, function) =
            (self.describe(first), self.kernel.spawned.get(first.order as usize));
        Some(function.into_iter().fold(error, |error, (_, name)| in_function(error, name)))
    }

    /// The causes are numbered as in `prelude/task.cuh`.
    fn describe(self, Report { cause, site, order, values, .. }: Report) -> Error {
        let [a, b, c, d] = values.map(|value| value as usize);
        let (block, thread) = ((order << 1 >> 24) as usize, order as usize % 1024);
        let (first, own) = ((a, self.stop(b)), self.stop(site as usize));
        let Site { kind, location } = match cause {
            12 => return fault::divergence(Some(block), first, (thread, own)),
            13 if matches!(first.1, Stop::Returned) => {
                return fault::divergence(None, (block, own), first);
            }
            13 => return fault::divergence(None, first, (block, own)),
            15 if site == 0 => return thread_fault(a, b),
            _ => self.kernel.sites[site as usize - 1],
        };
        let arithmetic = |cause| Fault::Arithmetic(cause).at(location);
        let error = match (cause, kind) {
            (1, _) => {
                Fault::OutOfBounds { index: a as i64, extent: b, axis: c, rank: d }.at(location)
            }
            (2, _) => Fault::NotOwn { start: a as i64, length: b, extent: c, axis: d }.at(location),
            (3, _) => Fault::NoLevel { level: a, depth: b }.at(location),
            (4, _) => Fault::LevelInside { outer: a, level: b }.at(location),
            (5, _) => arithmetic(Arithmetic::DivisionByZero),
            (6, _) => arithmetic(Arithmetic::DivisionOverflow),
            (7, _) => arithmetic(Arithmetic::Clamp),
            (8, _) => arithmetic(Arithmetic::Logarithm),
            (9, _) => arithmetic(Arithmetic::Step),
            (14, _) => Fault::PastHalo { index: a as i64, axis: b }.at(location),
            (15, _) => fault::located(thread_fault(a, b), location),
            (16, _) => fault::located(RemoteFault::from_gpu([a, b, c, d]).error(), location),
            (_, SiteKind::Assertion(message)) => Fault::Assertion(message).at(location),
            _ => fault::located(no_such_axis(a, b), location),
        };
        if self.kernel.is_hierarchy() && order != MERGING {
            fault::in_thread(error, self.waits.then_some(thread), block)
        } else {
            error
        }
    }

    fn stop(self, site: usize) -> Stop {
        match site.checked_sub(1).and_then(|site| self.kernel.sites.get(site)) {
            Some(&Site { kind: SiteKind::Warp, location }) => Stop::Warp(location),
            Some(site) => Stop::Barrier(site.location),
            None => Stop::Returned,
        }
    }
}
