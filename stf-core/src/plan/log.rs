//! How the tasks of one run of a plan have turned out.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::error::{Error, ErrorKind, Result};
use crate::sync::Mutex;
use crate::task::Completion;

#[derive(Default)]
pub(crate) struct RunLog(Mutex<State>);

/// Each entry has the number of its task in the plan.
#[derive(Default)]
struct State {
    errors: Vec<(usize, Error)>,
    completions: Vec<(usize, Arc<dyn Completion>)>,
}

impl RunLog {
    pub fn add(&self, task: usize, error: Error) {
        self.0.lock().errors.push((task, error));
    }

    pub fn expect(&self, task: usize, completion: Arc<dyn Completion>) {
        self.0.lock().completions.push((task, completion));
    }

    fn awaited(&self, tasks: &Range<usize>) -> Vec<Arc<dyn Completion>> {
        let state = self.0.lock();
        let completions = state.completions.iter().filter(|(task, _)| tasks.contains(task));
        completions.map(|(_, completion)| Arc::clone(completion)).collect()
    }

    /// Waits for what those tasks have issued to GPUs. They issue nothing meanwhile.
    pub fn settle(&self, tasks: &Range<usize>) {
        let awaited = self.awaited(tasks);
        awaited.iter().rev().for_each(|completion| drop(completion.wait()));
        let State { errors, completions } = &mut *self.0.lock();
        for (task, completion) in completions.extract_if(.., |(task, _)| tasks.contains(task)) {
            errors.extend(completion.failures(task));
        }
    }

    pub fn is_done(&self) -> bool {
        self.awaited(&(0..usize::MAX)).iter().all(|completion| completion.is_done())
    }

    pub fn poll(&self, waker: &Waker) -> Poll<()> {
        let is_done =
            |completion: &Arc<dyn Completion>| Arc::clone(completion).poll(waker).is_ready();
        if self.awaited(&(0..usize::MAX)).iter().all(is_done) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    /// The errors of those tasks that are known, causes first and then in order.
    pub fn errors(&self, tasks: &Range<usize>) -> Vec<Error> {
        let state = self.0.lock();
        let mut errors: Vec<_> = state.errors.iter().filter(|it| tasks.contains(&it.0)).collect();
        errors.sort_by_key(|(task, error)| (error.kind() == ErrorKind::Poisoned, *task));
        errors.into_iter().map(|(_, error)| error.clone()).collect()
    }

    /// For a run that has ended: its first failure. The others are left for the flow to report.
    pub fn first_failure(&self) -> Result<()> {
        self.settle(&(0..usize::MAX));
        self.errors(&(0..usize::MAX)).into_iter().next().map_or(Ok(()), Err)
    }

    /// For a run that has ended: the first failure among those tasks, carrying the others.
    pub fn outcome(&self, tasks: &Range<usize>) -> Result<()> {
        self.settle(&(0..usize::MAX));
        let mut errors = self.errors(tasks).into_iter();
        let Some(first) = errors.next() else { return Ok(()) };
        let others = errors.filter(|error| error.kind() != ErrorKind::Poisoned);
        Err(first.with_others(others.map(Error::seen).collect()))
    }
}
