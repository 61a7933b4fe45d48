//! The one error type.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A result whose error is stf's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) type UserError = Box<dyn std::error::Error + Send + Sync>;

/// How many further failures the text of a final wait's error spells out.
const OTHERS_SHOWN: usize = 9;

/// What went wrong, for programs that react to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An `STF_*` variable or a builder setting is invalid.
    Config,
    /// A host task panicked.
    Panic,
    /// A fallible host task returned an error; see [`Error::downcast_ref`].
    Task,
    /// An `assert!`, `panic!` or `unreachable!` in a kernel fired.
    Assertion,
    /// A kernel indexed out of bounds, or wrote a point that is not its own.
    Index,
    /// An integer operation in a kernel has no result, such as a division by zero.
    Arithmetic,
    /// Threads that must meet at a barrier did not all reach it.
    Divergence,
    /// Spawned threads wait, and nothing is left that could wake them.
    Deadlock,
    /// Check mode has found two threads that use one element with no order between them.
    Race,
    /// A task names one datum twice and writes it.
    Overlap,
    /// A task reads data that nothing wrote; in check mode, also a single such element.
    Unwritten,
    /// A task reads data that a failed task wrote; see [`Error::root_cause`].
    Poisoned,
    /// The data belongs to another flow, was taken, is read-only or outlived its scope.
    Unavailable,
    /// Shapes do not fit together.
    Shape,
    /// A thread hierarchy cannot be mapped onto its place.
    Mapping,
    /// A size overflows, or memory or a thread cannot be had.
    Resources,
    /// A GPU, its driver or its compiler is missing, too old, or has failed.
    Device,
    /// A call was made where it is not allowed, such as a wait inside a task.
    Usage,
}

/// A task's name and the line that submitted it.
#[derive(Clone, Debug)]
pub(crate) struct TaskLabel {
    pub name: Cow<'static, str>,
    pub location: &'static Location<'static>,
}

impl TaskLabel {
    #[track_caller]
    #[inline]
    pub fn here(name: impl Into<Cow<'static, str>>) -> Self {
        Self { name: name.into(), location: Location::caller() }
    }
}

/// A failure, with the task it belongs to and its cause. Clones are cheap.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    task: Option<TaskLabel>,
    user_error: Option<Arc<UserError>>,
    upstream: Option<Error>,
    others: Vec<Error>,
    seen: Arc<AtomicBool>,
}

impl Error {
    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The name of the task that failed or was refused.
    pub fn task(&self) -> Option<&str> {
        self.0.task.as_ref().map(|task| &*task.name)
    }

    /// The failure that poisoned this task's input, or else this error itself.
    pub fn root_cause(&self) -> &Error {
        self.0.upstream.as_ref().unwrap_or(self)
    }

    /// The error that a fallible host task returned, if that is the root cause and is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.root_cause().0.user_error.as_ref()?.downcast_ref()
    }

    /// The further failures that [`Flow::wait_all`](crate::Flow::wait_all) found.
    pub fn others(&self) -> &[Error] {
        &self.0.others
    }

    /// For a library that refuses its arguments as stf does.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            message: message.into(),
            task: None,
            user_error: None,
            upstream: None,
            others: Vec::new(),
            seen: Arc::default(),
        }))
    }

    pub(crate) fn returned_by_task(error: UserError) -> Self {
        Self::new(ErrorKind::Task, error.to_string())
            .edit(|details| details.user_error = Some(Arc::new(error)))
    }

    pub(crate) fn poisoned(datum: impl fmt::Display, root: Error) -> Self {
        let message = format!("not run, because {datum} was left by a failure: {root}");
        Self::new(ErrorKind::Poisoned, message).edit(|details| details.upstream = Some(root))
    }

    #[cold]
    pub(crate) fn in_task(self, task: &TaskLabel) -> Self {
        // One cause can fail several tasks, and each failure is seen or not by itself.
        self.edit(|details| (details.task, details.seen) = (Some(task.clone()), Arc::default()))
    }

    pub(crate) fn with_note(self, note: impl fmt::Display) -> Self {
        self.edit(|details| details.message = format!("{}, {note}", details.message))
    }

    pub(crate) fn with_others(self, others: Vec<Error>) -> Self {
        self.edit(|details| details.others = others)
    }

    /// Notes that the program has been told, so the final wait need not repeat it.
    pub(crate) fn seen(self) -> Self {
        self.root_cause().0.seen.store(true, Ordering::Relaxed);
        self
    }

    pub(crate) fn was_seen(&self) -> bool {
        self.0.seen.load(Ordering::Relaxed)
    }

    fn edit(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(TaskLabel { name, location }) = &self.0.task {
            write!(f, "task `{name}` ({}:{}): ", location.file(), location.line())?;
        }
        f.write_str(&self.0.message)?;
        for other in self.others().iter().take(OTHERS_SHOWN) {
            write!(f, "\nalso: {other}")?;
        }
        match self.others().len().saturating_sub(OTHERS_SHOWN) {
            0 => Ok(()),
            more => write!(f, "\nand {more} more"),
        }
    }
}

// `main` prints a returned error with `Debug`, so that has to be the readable text too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    // The text already holds the user's error, so the chain goes on from that one's source.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.root_cause().0.user_error.as_ref()?.source()
    }
}

/// Returns early with an error of the given kind and a formatted message.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)))
    };
}
pub(crate) use bail;
