//! The code that carries a task out.

use std::any::{Any, TypeId};
use std::ops::Range;
use std::sync::{self, Arc, PoisonError};
use std::task::{Poll, Waker};

use super::TaskDesc;
use crate::data::Access;
use crate::error::{Error, Result, TaskLabel};
use crate::executor::{Record, Workers};
use crate::sync::{BriefMutex, Mutex};
use crate::timeline::Role;

/// A front end gives a task its closure, if it has one. All else comes from `Backend::lower`.
pub(crate) enum Body<'a> {
    None,
    /// A closure that is still on the submitter's stack.
    Closure(&'a mut dyn AnyClosure),
    /// The op's kernel on the CPU, which needs no allocation unless it is shared.
    Kernel,
    Shared(HostFn),
    Device(Arc<dyn DeviceTask>),
}

/// Code for a worker that can run again.
#[derive(Clone)]
pub(crate) struct HostFn(Arc<HostCode>);

type HostCode = dyn Fn(&Workers<'_>, &[Access]) -> Result<()> + Send + Sync;

impl HostFn {
    /// `code` may count on the contract of `call`.
    pub fn new(
        code: impl Fn(&Workers<'_>, &[Access]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(code))
    }

    /// # Safety
    ///
    /// It is the task's turn, with data of the types and extents that the task was submitted with.
    #[inline]
    pub unsafe fn call(&self, workers: &Workers<'_>, accesses: &[Access]) -> Result<()> {
        (self.0)(workers, accesses)
    }

    /// Where its captures are, for prefetching them.
    pub fn address(&self) -> *const u8 {
        Arc::as_ptr(&self.0).cast()
    }
}

/// Where a shared closure leaves what it has returned.
pub(crate) type ValueSlot = Arc<Mutex<Option<Box<dyn Any + Send>>>>;

/// Where code for a worker goes.
pub(crate) enum CodeSlot<'a> {
    /// Into the executor's record of a task, for one run.
    Record(&'a mut Record),
    Shared(&'a mut Option<HostFn>),
    /// Takes a `parallel_for` in the form that runs a strip at a time. The CPU's back end knows its type.
    Strips(&'a mut dyn Any),
}

impl CodeSlot<'_> {
    #[inline]
    pub fn put(self, code: impl Fn(&Workers<'_>, &[Access]) -> Result<()> + Send + Sync + 'static) {
        match self {
            Self::Record(record) => record.set_body(code),
            Self::Shared(slot) => *slot = Some(HostFn::new(code)),
            Self::Strips(_) => unreachable!("only a `parallel_for` runs in strips"),
        }
    }
}

/// The closure of a task on the host.
pub(crate) trait Closure: Send + 'static {
    type Output: Send + 'static;

    /// Whether it has captured anything that one run can leave for the next.
    const HAS_STATE: bool = false;

    /// Points it at the task's data, which may have been replaced since it was declared.
    #[inline]
    fn bind(&mut self, _accesses: &[Access]) {}

    /// # Safety
    ///
    /// It is the task's turn, and `bind` was last called with these accesses.
    unsafe fn call(&mut self, workers: &Workers<'_>, accesses: &[Access]) -> Result<Self::Output>;
}

impl<F, R: Send + 'static> Closure for F
where
    F: FnMut(&Workers<'_>, &[Access]) -> Result<R> + Send + 'static,
{
    type Output = R;

    #[inline]
    unsafe fn call(&mut self, workers: &Workers<'_>, accesses: &[Access]) -> Result<R> {
        self(workers, accesses)
    }
}

/// A `Closure` whose type has been erased, so that submission is compiled only once. It is moved out
/// by `load` or by `share`.
pub(crate) trait AnyClosure: Send + Sync {
    fn has_state(&self) -> bool;

    fn output(&self) -> TypeId;

    /// Returns the `output`.
    fn load(&mut self, accesses: &[Access], record: &mut Record) -> TypeId;

    fn share(&mut self, value: Option<ValueSlot>) -> HostFn;
}

/// A closure on the submitter's stack. The mutex only makes it `Sync`, and is never locked.
pub(crate) struct StackClosure<C>(sync::Mutex<Option<C>>);

impl<C> StackClosure<C> {
    #[inline]
    pub fn new(closure: C) -> Self {
        Self(sync::Mutex::new(Some(closure)))
    }

    #[inline]
    fn take(&mut self) -> C {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner).take().expect("it is moved once")
    }
}

impl<C: Closure> AnyClosure for StackClosure<C> {
    fn has_state(&self) -> bool {
        C::HAS_STATE
    }

    fn output(&self) -> TypeId {
        TypeId::of::<C::Output>()
    }

    fn load(&mut self, accesses: &[Access], record: &mut Record) -> TypeId {
        let mut closure = self.take();
        closure.bind(accesses);
        // SAFETY: the executor calls a body in its task's turn, with the accesses of its record.
        record.set_body(move |workers: &Workers<'_>, accesses: &[Access]| unsafe {
            closure.call(workers, accesses)
        });
        self.output()
    }

    fn share(&mut self, slot: Option<ValueSlot>) -> HostFn {
        // The lock is contended only if a plan is nested twice, and that holds up a worker anyway.
        let closure = BriefMutex::new(self.take());
        HostFn::new(move |workers, accesses| {
            let mut closure = closure.lock();
            closure.bind(accesses);
            // SAFETY: the contract of `HostFn::call`.
            let outcome = unsafe { closure.call(workers, accesses) };
            // An `Err` that fails the task is still its value.
            let err = outcome.as_ref().err().and_then(Error::take_returned);
            let Some(slot) = &slot else { return outcome.map(drop) };
            *slot.lock() = err;
            outcome.map(|value| *slot.lock() = Some(Box::new(value)))
        })
    }
}

impl TaskDesc<'_> {
    /// Moves code that is on the submitter's stack to the heap. If the task `keeps_value`, what its
    /// closure returns goes to `self.value()`.
    pub fn share_body(&mut self, keeps_value: bool) {
        let mut shared = None;
        match (&mut self.body, &self.op) {
            (Body::Closure(closure), _) => {
                let value = (keeps_value && closure.output() != TypeId::of::<()>())
                    .then(ValueSlot::default);
                shared = Some(closure.share(value.clone()));
                if value.is_some() {
                    self.details_mut().value = value;
                }
            }
            (Body::Kernel, op) => op.put_kernel(CodeSlot::Shared(&mut shared)),
            _ => {}
        }
        shared.into_iter().for_each(|shared| self.body = Body::Shared(shared));
    }
}

/// A task that a back end has compiled for devices which run apart from the host. A worker *issues*
/// it, and its successors on those devices can be issued at once.
pub(crate) trait DeviceTask: Any + Send + Sync {
    fn devices(&self) -> Range<usize>;

    /// Whether `issue` would take only a moment, and run none of the user's code. The submitter then
    /// issues the task itself if it is ready.
    fn is_quick(&self, _accesses: &[Access]) -> bool {
        false
    }

    /// For a kernel, its grid in words.
    fn grid(&self) -> Option<String> {
        None
    }

    /// Brings the data to the devices, and puts the task in their queues.
    ///
    /// # Safety
    ///
    /// It is the turn of a task with the accesses, whose data is like that which it was lowered for.
    unsafe fn issue(&self, issue: Issue<'_>) -> Result<()>;
}

/// One run of a `DeviceTask`.
#[derive(Clone, Copy)]
pub(crate) struct Issue<'a> {
    pub label: &'a TaskLabel,
    pub role: Role,
    pub accesses: &'a [Access<'a>],
    /// From `Backend::new_completion`.
    pub completion: &'a Arc<dyn Completion>,
    /// For `TaskLabel::shifted`, on the labels of tasks that have been joined.
    pub serial_shift: u32,
}

/// How an issued task turns out. Until it is issued, it counts as done.
pub(crate) trait Completion: Any + Send + Sync {
    fn is_done(&self) -> bool;

    fn wait(&self) -> Result<()>;

    fn poll(self: Arc<Self>, waker: &Waker) -> Poll<()>;

    /// Once it is done: the errors, each with its task's number in a plan. That is `task`, unless
    /// several have been joined.
    fn failures(&self, task: usize) -> Vec<(usize, Error)>;
}
