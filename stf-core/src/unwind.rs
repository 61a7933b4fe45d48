//! Running user code: panics and kernel faults unwind to here and become errors.

use std::any::Any;
use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};
use std::panic::{self, AssertUnwindSafe};

use crate::error::{Error, ErrorKind, Result, bail};
use crate::sync::thread_local;

thread_local! {
    static IN_TASK: Cell<bool> = const { Cell::new(false) };
}

/// Dropping the payload of a panic can panic, with another such payload. After this many, the last
/// is leaked.
const PAYLOADS_DROPPED: usize = 2;

struct Fault(Error);

/// Runs `body` as part of a task.
#[inline]
pub(crate) fn catch<R>(body: impl FnOnce() -> Result<R>) -> Result<R> {
    let outer = set_in_task(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(body));
    set_in_task(outer);
    outcome.unwrap_or_else(|payload| Err(into_error(payload)))
}

/// Runs code of the program's that is no task's body, such as a drop or a waker, and returns a panic
/// in it as an error.
#[inline]
pub(crate) fn contain(body: impl FnOnce()) -> Result<()> {
    panic::catch_unwind(AssertUnwindSafe(body)).map_err(into_error)
}

#[inline]
pub(crate) fn try_drop<T>(value: T) -> Result<()> {
    contain(|| drop(value))
}

/// Like `contain`, on a thread that may be a worker, where `body` must not wait for the flow. Only
/// the panic hook tells of a panic.
#[inline]
pub(crate) fn as_task(body: impl FnOnce()) {
    _ = catch(|| {
        body();
        Ok(())
    });
}

/// A value of the program's that may be dropped during a panic. A second panic, in that drop, would
/// abort the process, so it is contained.
pub(crate) struct Guarded<T>(ManuallyDrop<T>);

impl<T> Guarded<T> {
    #[inline(always)]
    pub fn new(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }
}

impl<T> Deref for Guarded<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Guarded<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> Drop for Guarded<T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this is called once, and the value is not used again.
        let mut drop_value = || unsafe { ManuallyDrop::drop(&mut self.0) };
        if const { mem::needs_drop::<T>() } && std::thread::panicking() {
            // As a trait object, so that `contain` is not compiled again for each type.
            _ = contain(&mut drop_value as &mut dyn FnMut());
        } else {
            drop_value();
        }
    }
}

/// Returns the old value. Inside `catch`, this would be compiled again for each body.
#[inline]
fn set_in_task(in_task: bool) -> bool {
    IN_TASK.with(|flag| flag.replace(in_task))
}

#[inline]
pub(crate) fn in_task() -> bool {
    IN_TASK.with(Cell::get)
}

/// A task that submits breaks program order, and one that waits can deadlock the workers.
#[inline]
pub(crate) fn refuse_in_task(action: &str) -> Result<()> {
    if in_task() {
        bail!(Usage, "cannot {action} from inside a task");
    }
    Ok(())
}

/// Fails the running task with `error`, without the noise of the panic hook. A device function
/// that is called outside any task panics like other Rust.
#[track_caller]
pub(crate) fn raise(error: Error) -> ! {
    if in_task() {
        panic::resume_unwind(Box::new(Fault(error)));
    }
    panic!("{error}");
}

#[cold]
fn into_error(mut payload: Box<dyn Any + Send>) -> Error {
    let error = describe(&*payload);
    let outer = set_in_task(true);
    for dropped in 1.. {
        match panic::catch_unwind(AssertUnwindSafe(|| drop(payload))) {
            Err(next) if dropped < PAYLOADS_DROPPED => payload = next,
            last => {
                mem::forget(last);
                break;
            }
        }
    }
    set_in_task(outer);
    error
}

fn describe(payload: &(dyn Any + Send)) -> Error {
    if let Some(Fault(error)) = payload.downcast_ref() {
        return error.clone();
    }
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let message = match text.or_else(|| payload.downcast_ref::<&str>().copied()) {
        Some(text) => format!("panicked: {text}"),
        None => "panicked".to_owned(),
    };
    Error::new(ErrorKind::Panic, message)
}
