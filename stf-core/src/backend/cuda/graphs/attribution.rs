//! Working out on the host, from a graph's faults, how each of its tasks has turned out.

use std::collections::HashMap;
use std::sync::Arc;

use super::layout::{Kernels, Layout, count};
use crate::backend::cuda::codegen::Report;
use crate::backend::cuda::driver::MOST_FAULTS;
use crate::backend::cuda::streams::Verdict;
use crate::data::Naming;
use crate::error::{Error, ErrorKind, Result, TaskLabel};
use crate::executor::Failures;
use crate::graph::Kind;

/// One datum of one launch.
pub(super) struct Operand {
    pub name: Naming,
    /// If its contents matter: a failure that is known to have left it, or a producer whose verdict was out.
    pub input: Result<Option<Arc<Verdict>>>,
    /// Whether any poison of the input is partial.
    pub keeps_contents: bool,
    /// If it is written.
    pub output: Option<Arc<Verdict>>,
}

impl Operand {
    pub fn may_be_poisoned(&self) -> bool {
        self.input
            .as_ref()
            .map_or(true, |it| it.as_ref().is_some_and(|it| it.failure_stamp().is_some()))
    }
}

pub(crate) struct IssuedGraph {
    pub(super) layout: Arc<Layout>,
    pub(super) data: Vec<Operand>,
}

struct Attribution<'a> {
    data: &'a [Operand],
    failures: &'a Failures,
    faults: HashMap<usize, Report>,
    /// The record from which on nothing is known, and why.
    unknown: Option<(usize, Error)>,
    is_unknown_reported: bool,
    /// The root cause that each datum is left by.
    poison: Vec<Option<Error>>,
    record: usize,
    errors: Vec<(usize, Error)>,
}

impl IssuedGraph {
    pub fn first_label(&self) -> Option<&TaskLabel> {
        self.layout.items.first().map(|item| &item.label)
    }

    pub fn conclude(
        &self,
        verdict: &Verdict,
        reports: Result<impl Iterator<Item = Report>, &Error>,
        failures: &Failures,
    ) {
        let poison = |operand: &Operand| match &operand.input {
            Ok(producer) => {
                Some(producer.as_ref()?.outcome()?.as_ref().err()?.root_cause().clone())
            }
            Err(known) => Some(known.root_cause().clone()),
        };
        let mut attribution = Attribution {
            data: &self.data,
            failures,
            faults: HashMap::new(),
            unknown: reports.as_ref().err().map(|&cause| (0, cause.clone())),
            is_unknown_reported: false,
            poison: self.data.iter().map(poison).collect(),
            record: 0,
            errors: Vec::new(),
        };
        for report in reports.into_iter().flatten().filter(Report::is_fault) {
            let record = report.abort as usize / 2;
            attribution.faults.insert(record, report);
            if report.abort % 2 == 1 {
                let message =
                    format!("more than {MOST_FAULTS} tasks of one CUDA graph have failed");
                attribution.unknown = Some((record + 1, Error::new(ErrorKind::Resources, message)));
            }
        }
        let is_clean = attribution.faults.is_empty() && attribution.unknown.is_none();
        if !is_clean || attribution.poison.iter().any(Option::is_some) {
            attribution.examine(&self.layout.items);
        }
        for (operand, poison) in self.data.iter().zip(attribution.poison) {
            operand.output.iter().for_each(|output| output.conclude(poison.clone(), None));
        }
        let first = attribution.errors.first().map(|(_, error)| error.clone());
        verdict.conclude(first, Some(attribution.errors));
    }
}

impl Attribution<'_> {
    fn examine(&mut self, items: &Kernels) {
        for item in items {
            let (record, known) = (self.record, self.errors.len());
            self.record += 1;
            // A loop reports only that it has made no turn, and left poisoned data as it was.
            if let Kind::Loop(_, body) = &item.kind
                && self.faults.contains_key(&record)
            {
                self.record += count(body);
                continue;
            }
            let mut inputs = item.uses.iter().filter(|it| it.mode.reads());
            let poisoned = inputs.find_map(|it| {
                let root = self.poison[it.slot as usize].clone()?;
                Some(Error::poisoned(&self.data[it.slot as usize].name, root))
            });
            let error = match &item.kind {
                Kind::Task(plan) => {
                    let fault = plan.reporter.first_fault(self.faults.remove(&record).into_iter());
                    poisoned.or(fault).or_else(|| self.doubt(record))
                }
                Kind::Loop(_, body) => {
                    match poisoned {
                        Some(_) => self.record += count(body),
                        None => self.examine(body),
                    }
                    poisoned
                }
            };
            let error = error.map(|error| self.failures.add_of_task(error, &item.label));
            self.errors.extend(error.map(|error| (item.tasks.start, error)));
            let root = self.errors.get(known).map(|(_, error)| error.root_cause());
            for written in item.uses.iter().filter(|it| it.mode.writes()) {
                self.poison[written.slot as usize] = root.cloned();
            }
        }
    }

    /// Only the first task whose outcome is not known gets an error of its own.
    fn doubt(&mut self, record: usize) -> Option<Error> {
        let (_, cause) = self.unknown.as_ref().filter(|(first, _)| record >= *first)?;
        if std::mem::replace(&mut self.is_unknown_reported, true) {
            return Some(Error::poisoned("its CUDA graph", cause.clone()));
        }
        Some(cause.clone())
    }
}
