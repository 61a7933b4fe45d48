//! Fault attribution: working out on the host, from a graph's faults, how each task has turned out.

use std::collections::HashMap;
use std::sync::Arc;

use super::layout::{Kernels, Layout, flatten};
use crate::backend::cuda::codegen::Report;
use crate::backend::cuda::driver::MOST_FAULTS;
use crate::backend::cuda::memory::TaskCompletion;
use crate::backend::cuda::streams::{Completion, Faults, TaskGroup};
use crate::data::Naming;
use crate::error::{Error, ErrorKind, Result, TaskLabel};
use crate::executor::Failures;
use crate::graph::Kind;

/// One datum of one launch.
pub(super) struct Operand {
    pub name: Naming,
    /// If the old contents matter: the failure that is known to have left them, or their producer if
    /// that has yet to end.
    pub input: Result<Option<Arc<Completion>>>,
    /// Whether any poison of the input is partial.
    pub keeps_contents: bool,
    /// What later tasks take for the datum's producer, if the graph writes it.
    pub output: Option<Arc<TaskCompletion>>,
}

impl Operand {
    /// The stamp that shows the input to be poisoned, if it can be. One that is known to be has 0.
    pub fn failure_stamp(&self) -> Option<u64> {
        self.input.as_ref().map_or(Some(0), |producer| producer.as_ref()?.failure_stamp())
    }
}

/// One launch of a graph, while it is in flight.
pub(super) struct IssuedGraph {
    pub layout: Arc<Layout>,
    /// See `TaskLabel::shifted`.
    pub serial_shift: u32,
    pub operands: Vec<Operand>,
}

/// A walk through the items in their order, which passes poison on as the GPU did.
struct Attribution<'a> {
    operands: &'a [Operand],
    failures: &'a Failures,
    serial_shift: u32,
    /// By record.
    faults: HashMap<usize, Report>,
    /// The record from which on nothing is known, and why.
    unknown: Option<(usize, Error)>,
    is_unknown_reported: bool,
    /// For each datum, the root cause of its poison at this point of the walk.
    poison: Vec<Option<Error>>,
    record: usize,
    errors: Vec<(usize, Error)>,
}

impl TaskGroup for IssuedGraph {
    fn first_label(&self) -> Option<&TaskLabel> {
        self.layout.items.first().map(|item| &item.label)
    }

    fn conclude(&self, completion: &Completion, reports: Faults<'_>, failures: &Failures) {
        let poison = |operand: &Operand| match &operand.input {
            Ok(producer) => producer.as_ref()?.root_cause(),
            Err(known) => Some(known.root_cause().clone()),
        };
        let mut attribution = Attribution {
            operands: &self.operands,
            serial_shift: self.serial_shift,
            failures,
            faults: HashMap::new(),
            unknown: reports.as_ref().err().map(|&cause| (0, cause.clone())),
            is_unknown_reported: false,
            poison: self.operands.iter().map(poison).collect(),
            record: 0,
            errors: Vec::new(),
        };
        for report in reports.into_iter().flatten() {
            // `collect` in `service.cuh` leaves the record's number here, and sets bit 0 if more failed.
            let record = report.abort as usize / 2;
            attribution.faults.insert(record, report);
            if report.abort % 2 == 1 {
                let text = format!("more than {MOST_FAULTS} tasks of one CUDA graph have failed");
                attribution.unknown = Some((record + 1, Error::new(ErrorKind::Resources, text)));
            }
        }
        let is_clean = attribution.faults.is_empty() && attribution.unknown.is_none();
        if !is_clean || attribution.poison.iter().any(Option::is_some) {
            attribution.examine(&self.layout.items);
        }
        for (operand, poison) in self.operands.iter().zip(attribution.poison) {
            operand.output.iter().for_each(|output| output.conclude(poison.clone(), None));
        }
        let first = attribution.errors.first().map(|(_, error)| error.clone());
        completion.conclude(first, Some(attribution.errors));
    }
}

impl Attribution<'_> {
    fn examine(&mut self, items: &Kernels) {
        for item in items {
            let record = self.record;
            let known = self.errors.len();
            self.record += 1;
            // A loop reports only that it has made no turn, and left poisoned data as it was.
            if let Kind::Loop(_, body) = &item.kind
                && self.faults.contains_key(&record)
            {
                self.record += flatten(body).len();
                continue;
            }
            let mut inputs = item.uses.iter().filter(|it| it.mode.reads());
            let poisoned = inputs.find_map(|it| {
                let root = self.poison[it.slot as usize].clone()?;
                Some(Error::poisoned(&self.operands[it.slot as usize].name, root))
            });
            let error = match &item.kind {
                Kind::Task(plan) => {
                    let fault = plan.reporter.first_fault(self.faults.remove(&record));
                    poisoned.or(fault).or_else(|| self.unknown_outcome(record))
                }
                Kind::Loop(_, body) => {
                    match poisoned {
                        Some(_) => self.record += flatten(body).len(),
                        None => self.examine(body),
                    }
                    poisoned
                }
            };
            let error = error.map(|error| {
                self.failures.add_of_task(error, &item.label.shifted(self.serial_shift))
            });
            self.errors.extend(error.map(|error| (item.tasks.start, error)));
            let root = self.errors.get(known).map(|(_, error)| error.root_cause());
            for written in item.uses.iter().filter(|it| it.mode.writes()) {
                self.poison[written.slot as usize] = root.cloned();
            }
        }
    }

    /// Only the first task whose outcome is not known gets an error of its own.
    fn unknown_outcome(&mut self, record: usize) -> Option<Error> {
        let (_, cause) = self.unknown.as_ref().filter(|(first, _)| record >= *first)?;
        if std::mem::replace(&mut self.is_unknown_reported, true) {
            return Some(Error::poisoned("its GPU graph", cause.clone()));
        }
        Some(cause.clone())
    }
}
