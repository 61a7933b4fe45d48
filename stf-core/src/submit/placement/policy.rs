//! Choosing a device for a task that names none.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::task::Place;

/// A rule that chooses the device for each task that names no place; see
/// [`Builder::placement`](crate::Builder::placement).
///
/// The flow asks its policy about each task that could run on several devices: a kernel, or a task
/// with a [CUDA body](crate::Task::cuda). It asks at submission, on the submitting thread.
///
/// A closure is a policy too:
///
/// ```
/// use stf_core::{Choice, Flow};
///
/// let least_copying = |choice: &Choice<'_>| {
///     let best = choice.candidates().iter().min_by_key(|it| (it.bytes_to_copy(), it.finish()));
///     best.expect("there is always one").place()
/// };
/// let flow = Flow::builder().placement(least_copying).build()?;
/// # Ok::<(), stf_core::Error>(())
/// ```
pub trait Policy: Send + Sync + 'static {
    /// Returns the place of one of the candidates. Any other place is refused.
    fn choose(&self, choice: &Choice<'_>) -> Place;
}

impl<F: Fn(&Choice<'_>) -> Place + Send + Sync + 'static> Policy for F {
    fn choose(&self, choice: &Choice<'_>) -> Place {
        self(choice)
    }
}

/// The [`Policy`] that takes the device on which the task is expected to finish first.
#[derive(Clone, Copy, Debug, Default)]
pub struct EarliestFinish;

impl Policy for EarliestFinish {
    fn choose(&self, choice: &Choice<'_>) -> Place {
        let best = choice.candidates.iter().min_by_key(|it| (it.finish, it.bytes_to_copy));
        best.expect("there is always one").place()
    }
}

/// The [`Policy`] that takes the devices in turn.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundRobin;

impl Policy for RoundRobin {
    fn choose(&self, choice: &Choice<'_>) -> Place {
        choice.candidates[choice.number % choice.candidates.len()].place()
    }
}

/// A task that a [`Policy`] has to place, with the devices that could run it.
#[derive(Debug)]
pub struct Choice<'a> {
    pub(super) task: &'a str,
    pub(super) number: usize,
    pub(super) candidates: &'a [Candidate],
}

impl Choice<'_> {
    /// The task's name.
    pub fn task(&self) -> &str {
        self.task
    }

    /// How many choices came before this one.
    pub fn number(&self) -> usize {
        self.number
    }

    /// At least one, in the order of the devices. GPUs that are too small for the task's data are
    /// left out, unless that would leave none.
    pub fn candidates(&self) -> &[Candidate] {
        self.candidates
    }
}

/// A device that a [`Policy`] can choose, with a forecast for the task on that device.
///
/// Times count from the flow's start.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub(super) place: Place,
    pub(super) start: Duration,
    pub(super) finish: Duration,
    pub(super) bytes_to_copy: usize,
    pub(super) is_measured: bool,
}

impl Candidate {
    /// The device.
    pub fn place(&self) -> Place {
        self.place
    }

    /// When the device would be free, the task's predecessors done and its data there.
    pub fn start(&self) -> Duration {
        self.start
    }

    /// When the task would end.
    pub fn finish(&self) -> Duration {
        self.finish
    }

    /// The bytes of data that would have to be copied to the device.
    pub fn bytes_to_copy(&self) -> usize {
        self.bytes_to_copy
    }

    /// Whether a task of this name and about this size has been timed there. If not, the time comes
    /// from its bytes and its `flops`.
    pub fn is_measured(&self) -> bool {
        self.is_measured
    }
}

#[derive(Clone)]
pub(crate) struct SharedPolicy(pub Arc<dyn Policy>);

impl fmt::Debug for SharedPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Policy")
    }
}
