//! Turning what a kernel recorded of a fault into the error that the CPU would give.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::Translation;
use super::log::{self, Log};
use crate::error::{Error, ErrorKind};
use crate::hierarchy::no_such_axis;
use crate::ir::{Site, SiteKind};
use crate::kernel::RemoteFault;
use crate::kernel::fault::{self, Arithmetic, Fault, Stop};
use crate::kernel::output::Allowance;
use crate::kernel::turns::endless_wait;
use crate::spawn::{ThreadFault, in_function};

/// The `order` of a fault in the kernel that merges reductions, as in `prelude/task.cuh`.
const MERGING: u64 = u64::MAX - 1;

/// A failure with more numbers than this leaves them in a log. With these, a report is 128 bytes.
pub(super) const REPORTED_NUMBERS: usize = 12;

/// What a kernel records of its first fault, as in `prelude/task.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Report {
    /// Kernels poll this, and end if it is set. It has to come first.
    pub abort: u64,
    cause: u64,
    site: u64,
    order: u64,
    values: [u64; REPORTED_NUMBERS],
}

/// The values of `Cause` in `prelude/task.cuh`.
mod cause {
    pub const NONE: u64 = 0;
    pub const OUT_OF_BOUNDS: u64 = 1;
    pub const NOT_OWN: u64 = 2;
    pub const NO_LEVEL: u64 = 3;
    pub const LEVEL_INSIDE: u64 = 4;
    pub const DIVISION_BY_ZERO: u64 = 5;
    pub const DIVISION_OVERFLOW: u64 = 6;
    pub const CLAMP: u64 = 7;
    pub const LOGARITHM: u64 = 8;
    pub const STEP: u64 = 9;
    pub const DIVERGENT_THREADS: u64 = 12;
    pub const DIVERGENT_BLOCKS: u64 = 13;
    pub const PAST_HALO: u64 = 14;
    pub const THREADS: u64 = 15;
    pub const REMOTE: u64 = 16;
    pub const ENDLESS_LOOP: u64 = 17;
    pub const TIMEOUT: u64 = 18;
    pub const MISSING_THREADS: u64 = 19;
}

/// What it takes to put a kernel's reports into words.
#[derive(Clone, Copy)]
pub(crate) struct Reporter {
    pub(crate) kernel: &'static Translation,
    /// Whether the kernel is `async`.
    pub(crate) waits: bool,
}

impl Report {
    pub const WORDS: usize = size_of::<Self>() / 8;

    /// Reads the report at the start of `words`.
    pub fn read(words: &[AtomicU64]) -> Self {
        let [abort, cause, site, order, values @ ..]: [_; Self::WORDS] =
            std::array::from_fn(|at| words[at].load(Ordering::Relaxed));
        Self { abort, cause, site, order, values }
    }

    pub fn is_fault(&self) -> bool {
        self.cause != cause::NONE
    }
}

/// The faults of spawned threads are numbered as in `prelude/lanes.cuh`.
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

/// `awaited` is an `Awaited` of `prelude/task.cuh`.
fn timeout(awaited: usize, seconds: usize) -> Error {
    let longer = "so raise STF_PATIENCE if the others have that much work";
    let (what, advice) = match awaited {
        0 => ("at a barrier for the other blocks", longer.to_owned()),
        1 => (
            "at a barrier for the other devices",
            format!("{longer}; devices that are one GPU also need it to run their kernels at once"),
        ),
        2 => ("for the host to carry out a remote operation", longer.to_owned()),
        _ => ("for a lock of the scheduler", DOCTOR.to_owned()),
    };
    Error::new(ErrorKind::Deadlock, format!("deadlock: the GPU has waited {seconds} s {what}"))
        .with_note(advice)
}

const DOCTOR: &str = "so please report this, with the output of the example `doctor`";

impl Reporter {
    /// For a kernel that has no log.
    pub(crate) fn first_fault(self, reports: impl IntoIterator<Item = Report>) -> Option<Error> {
        self.first_of(reports.into_iter().map(|report| (report, Log::default())))
    }

    /// For a launch that has ended, with the report and the log of each of its parts: prints what they
    /// have printed, and returns its failure.
    pub(crate) fn conclude(
        self,
        parts: &[(Report, Log<'_>)],
        allowance: &Allowance,
    ) -> Option<Error> {
        // Each log has to be read, whatever has become of the others.
        let printed = Vec::from_iter(parts.iter().map(|(_, log)| self.print(log, allowance)));
        self.first_of(parts.iter().copied()).or_else(|| printed.into_iter().find_map(Result::err))
    }

    /// For a task of the kernel, which is no scope of threads.
    pub(crate) fn allowance(self) -> Allowance {
        Allowance::new(self.kernel.log.map(|log| log.kernel))
    }

    fn first_of<'a>(self, parts: impl Iterator<Item = (Report, Log<'a>)>) -> Option<Error> {
        let (first, log) =
            parts.filter(|(report, _)| report.is_fault()).min_by_key(|(report, _)| report.order)?;
        let error = self.describe(first, log);
        let function = self.kernel.spawned.get(first.order as usize);
        Some(function.into_iter().fold(error, |error, (_, name)| in_function(error, name)))
    }

    fn describe(self, Report { cause, site, order, values, .. }: Report, log: Log<'_>) -> Error {
        let [a, b, c, d, ..] = values.map(|value| value as usize);
        let (block, thread) = ((order << 1 >> 24) as usize, order as usize % 1024);
        let (first, own) = ((a, self.stop(b)), self.stop(site as usize));
        let Site { kind, location } = match cause {
            cause::DIVERGENT_THREADS => {
                return fault::divergence(Some(block), first, (thread, own));
            }
            cause::DIVERGENT_BLOCKS if matches!(first.1, Stop::Returned) => {
                return fault::divergence(None, (block, own), first);
            }
            cause::DIVERGENT_BLOCKS => return fault::divergence(None, first, (block, own)),
            cause::TIMEOUT => return timeout(a, b),
            cause::MISSING_THREADS => {
                let message =
                    "the GPU let threads pass a barrier or a warp operation without the others";
                return Error::new(ErrorKind::Device, message).with_note(DOCTOR);
            }
            cause::THREADS if site == 0 => return thread_fault(a, b),
            _ => self.kernel.sites[site as usize - 1],
        };
        let arithmetic = |cause| Fault::Arithmetic(cause).at(location);
        let error = match (cause, kind) {
            (cause::OUT_OF_BOUNDS, _) => {
                Fault::OutOfBounds { index: a as i64, extent: b, axis: c, rank: d }.at(location)
            }
            (cause::NOT_OWN, _) => {
                Fault::NotOwn { start: a as i64, length: b, extent: c, axis: d }.at(location)
            }
            (cause::NO_LEVEL, _) => Fault::NoLevel { level: a, depth: b }.at(location),
            (cause::LEVEL_INSIDE, _) => Fault::LevelInside { outer: a, level: b }.at(location),
            (cause::DIVISION_BY_ZERO, _) => arithmetic(Arithmetic::DivisionByZero),
            (cause::DIVISION_OVERFLOW, _) => arithmetic(Arithmetic::DivisionOverflow),
            (cause::CLAMP, _) => arithmetic(Arithmetic::Clamp),
            (cause::LOGARITHM, _) => arithmetic(Arithmetic::Logarithm),
            (cause::STEP, _) => arithmetic(Arithmetic::Step),
            (cause::PAST_HALO, _) => Fault::PastHalo { index: a as i64, axis: b }.at(location),
            (cause::THREADS, _) => fault::located(thread_fault(a, b), location),
            (cause::ENDLESS_LOOP, _) => endless_wait(Duration::from_secs(values[0]), location),
            (cause::REMOTE, _) => {
                fault::located(RemoteFault::from_gpu([a, b, c, d]).error(), location)
            }
            (_, SiteKind::Assertion(message)) => Fault::Assertion(message).at(location),
            (_, SiteKind::Failure(message)) => {
                let text = match message.numbers {
                    ..=REPORTED_NUMBERS => log::format(message, values.into_iter()),
                    _ => log::format(message, log::failure_numbers(log)),
                };
                text.map_or_else(|panic| panic, |text| Fault::Assertion(&text).at(location))
            }
            _ => fault::located(no_such_axis(a, b), location),
        };
        if self.kernel.is_hierarchy && order != MERGING {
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
