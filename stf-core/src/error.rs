//! The one error type.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::num::{NonZeroU32, NonZeroU64};
use std::panic::Location;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex};

use crate::unwind;

/// A result whose error is stf's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) type UserError = Box<dyn std::error::Error + Send + Sync>;

/// How many further failures the text of a final wait's error spells out.
const OTHERS_SHOWN: usize = 9;

/// The program has been told of an error.
const SEEN: u8 = 1;
/// Other ranks know it, so it keeps its identity.
const TRAVELLED: u8 = 2;

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident,)*) => {
        /// The class of an [`Error`], for programs that react to failures.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $($(#[$doc])* $kind,)*
        }

        impl ErrorKind {
            /// In the order of their numbers, by which they travel between ranks.
            pub(crate) const ALL: &[Self] = &[$(Self::$kind),*];
        }
    };
}

kinds! {
    /// An `STF_*` variable or a builder setting is invalid.
    Config,
    /// A host task panicked.
    Panic,
    /// A host task, or the program, returned an error of its own; see [`Error::downcast_ref`].
    Task,
    /// An `assert!`, `panic!` or `unreachable!` in a kernel fired.
    Assertion,
    /// A kernel indexed out of bounds, or wrote a point that is not its own.
    Index,
    /// An integer operation in a kernel has no result, such as a division by zero.
    Arithmetic,
    /// Threads that must meet at a barrier did not all reach it.
    Divergence,
    /// Threads wait, and nothing is left that could wake them, or no signal has come in time.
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
    /// The ranks of a cluster submit different flows, or cannot go on together.
    Cluster,
}

/// Where an error from another rank was made.
#[derive(Clone)]
pub(crate) struct Provenance {
    pub rank: usize,
    /// Whether that is this rank, which no longer has the original.
    pub is_own: bool,
    /// Among those that the rank has sent.
    pub number: usize,
    pub task: Option<String>,
    /// That of the task's label.
    pub serial: Option<NonZeroU64>,
}

/// A task's name and the line that submitted it.
#[derive(Clone, Debug)]
pub(crate) struct TaskLabel {
    pub name: Cow<'static, str>,
    pub location: &'static Location<'static>,
    /// In a cluster, what the ranks' parts of one task have in common. It wraps round.
    pub serial: Option<NonZeroU32>,
    /// Whether the task only moves data: between an array and its regions or bands, or for a freeze.
    pub is_copy: bool,
}

impl TaskLabel {
    #[track_caller]
    #[inline]
    pub fn here(name: impl Into<Cow<'static, str>>) -> Self {
        Self { name: name.into(), location: Location::caller(), serial: None, is_copy: false }
    }

    /// For a task that a rank replays: the label of the run that is `shift` submissions later.
    pub fn shifted(&self, shift: u32) -> Cow<'_, Self> {
        match self.serial.filter(|_| shift != 0) {
            Some(it) => Cow::Owned(Self {
                serial: NonZeroU32::new(it.get().wrapping_add(shift)),
                ..self.clone()
            }),
            None => Cow::Borrowed(self),
        }
    }
}

impl fmt::Display for TaskLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task `{}` ({}:{})", self.name, self.location.file(), self.location.line())
    }
}

/// The failure of a task or of a call, with its cause.
///
/// A mistake that stf can see at submission is returned by the submitting call. A task that fails
/// later *poisons* the data that it writes: tasks that read poisoned data do not run, and waiting
/// for that data returns the error. Other data stays readable. Clones of an error are cheap.
///
/// ```
/// use stf_core::ErrorKind;
/// use stf_core::prelude::*;
///
/// #[kernel]
/// fn shift(i: Point, x: View<i32>, y: ViewMut<i32>) {
///     y[i] = x[i.offset(1)]; // out of bounds at the last point
/// }
///
/// let flow = Flow::new()?;
/// let (x, y) = (flow.data(vec![1, 2, 3]), flow.unwritten([3]));
/// flow.parallel_for(y.shape(), shift(&x, y.write()))?;
/// let error = flow.wait(&y).unwrap_err();
/// assert_eq!((error.kind(), error.task()), (ErrorKind::Index, Some("shift")));
/// assert_eq!(flow.wait(&x)?, [1, 2, 3]);
/// # Ok::<(), stf_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    task: Option<TaskLabel>,
    user_error: Option<Arc<Contained>>,
    /// The `Err` that a task has returned, until its handle takes it or is dropped.
    returned: Option<Arc<Mutex<Option<ReturnedValue>>>>,
    upstream: Option<Error>,
    others: Vec<Error>,
    provenance: Option<Provenance>,
    marks: Arc<AtomicU8>,
}

type ReturnedValue = Box<dyn Any + Send>;

/// An error of the program's. Any thread may be the last to let go of it, so a panic in its drop must
/// not unwind.
struct Contained(Option<UserError>);

impl Drop for Contained {
    fn drop(&mut self) {
        unwind::as_task(|| drop(self.0.take()));
    }
}

impl Error {
    /// Returns the class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the name of the task that failed or was refused.
    pub fn task(&self) -> Option<&str> {
        let own = self.0.task.as_ref().map(|task| &*task.name);
        own.or_else(|| self.provenance()?.task.as_deref())
    }

    /// Returns the rank on which the failure happened, if that is not the caller's rank.
    pub fn rank(&self) -> Option<usize> {
        self.provenance().filter(|it| !it.is_own).map(|it| it.rank)
    }

    /// Returns the failure that poisoned this task's input, or else this error itself.
    pub fn root_cause(&self) -> &Error {
        self.0.upstream.as_ref().unwrap_or(self)
    }

    /// Returns the error that a fallible host task returned, if that is the root cause and has the
    /// type `E`.
    ///
    /// In a cluster, other ranks get only the error's text.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.root_cause().user_error()?.downcast_ref()
    }

    /// Returns the further failures that [`Flow::wait_all`](crate::Flow::wait_all) found.
    pub fn others(&self) -> &[Error] {
        &self.0.others
    }

    /// Creates an error of that `kind`, for a library that refuses its arguments as stf does.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            message: message.into(),
            task: None,
            user_error: None,
            returned: None,
            upstream: None,
            others: Vec::new(),
            provenance: None,
            marks: Arc::default(),
        }))
    }

    /// Wraps an error of the program's own, for a closure that has to return stf's `Error`.
    ///
    /// The kind is [`Task`](ErrorKind::Task), and [`downcast_ref`](Self::downcast_ref) gives the
    /// wrapped error back.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::returned_by_task(error.into())
    }

    pub(crate) fn returned_by_task(error: UserError) -> Self {
        let error = Contained(Some(error));
        Self::new(ErrorKind::Task, error.0.as_ref().map(UserError::to_string).unwrap_or_default())
            .edit(|details| details.user_error = Some(Arc::new(error)))
    }

    fn user_error(&self) -> Option<&UserError> {
        self.0.user_error.as_ref()?.0.as_ref()
    }

    /// The failure of a task that is not fallible and has `returned` an `Err`.
    pub(crate) fn carrying(message: String, returned: ReturnedValue) -> Self {
        Self::new(ErrorKind::Task, message)
            .edit(|details| details.returned = Some(Arc::new(Mutex::new(Some(returned)))))
    }

    /// The value that was given to `carrying`, for the first who asks.
    #[cold]
    pub(crate) fn take_returned(&self) -> Option<ReturnedValue> {
        self.0.returned.as_ref()?.lock().ok()?.take()
    }

    /// For a handle that gives the task's value. If that value is the `Err` which has failed the task,
    /// the program is about to see the failure there.
    pub(crate) fn unless_returned(self) -> Result<()> {
        if self.0.returned.is_none() {
            return Err(self);
        }
        self.seen();
        Ok(())
    }

    pub(crate) fn poisoned(datum: impl fmt::Display, root: Error) -> Self {
        let message = format!("not run, because {datum} was left by a failure: {root}");
        Self::new(ErrorKind::Poisoned, message).edit(|details| details.upstream = Some(root))
    }

    /// Stands in for poison on data that only a loop would have written, had it made a turn.
    pub(crate) fn left_unwritten(datum: impl fmt::Display) -> Self {
        let message =
            format!("nothing has written {datum}: the loop that writes it ran no iteration");
        Self::new(ErrorKind::Unwritten, message)
    }

    /// Whether this is from `left_unwritten`, and no task has failed for it yet.
    pub(crate) fn is_left_unwritten(&self) -> bool {
        self.kind() == ErrorKind::Unwritten && self.task().is_none()
    }

    #[cold]
    pub(crate) fn in_task(self, task: &TaskLabel) -> Self {
        if self.task().is_some() && self.has_mark(TRAVELLED) {
            return self;
        }
        // One cause can fail several tasks, and each failure is seen or not by itself.
        self.edit(|details| (details.task, details.marks) = (Some(task.clone()), Arc::default()))
    }

    pub(crate) fn with_note(self, note: impl fmt::Display) -> Self {
        self.edit(|details| details.message = format!("{}, {note}", details.message))
    }

    pub(crate) fn with_others(self, others: Vec<Error>) -> Self {
        self.edit(|details| details.others = others)
    }

    /// Notes that the program has been told, so the final wait need not repeat it.
    pub(crate) fn seen(self) -> Self {
        self.root_cause().0.marks.fetch_or(SEEN, Ordering::Relaxed);
        self
    }

    pub(crate) fn was_seen(&self) -> bool {
        self.has_mark(SEEN)
    }

    fn has_mark(&self, mark: u8) -> bool {
        self.0.marks.load(Ordering::Relaxed) & mark != 0
    }

    /// For the failure of a task that runs on several ranks.
    pub(crate) fn task_serial(&self) -> Option<NonZeroU64> {
        self.0
            .task
            .as_ref()
            .map_or_else(|| self.provenance()?.serial, |task| task.serial.map(Into::into))
    }

    /// For errors of two ranks. Tasks that run on several have a serial number, and others fail on one
    /// rank alone. Errors without a task, and those of skipped tasks, count by their task's name.
    pub(crate) fn is_of_same_task(&self, other: &Self) -> bool {
        let is_on_one_rank = self.task().is_some()
            && self.task_serial().is_none()
            && self.kind() != ErrorKind::Poisoned;
        match is_on_one_rank {
            true => Arc::ptr_eq(&self.0.marks, &other.0.marks),
            false => (self.task(), self.task_serial()) == (other.task(), other.task_serial()),
        }
    }

    pub(crate) fn provenance(&self) -> Option<&Provenance> {
        self.0.provenance.as_ref()
    }

    /// For sending it to another rank. Returns what all its clones have in common.
    pub(crate) fn depart(&self) -> usize {
        self.0.marks.fetch_or(TRAVELLED, Ordering::Relaxed);
        Arc::as_ptr(&self.0.marks).addr()
    }

    pub(crate) fn is_last_clone(&self) -> bool {
        Arc::strong_count(&self.0) == 1 && Arc::strong_count(&self.0.marks) == 1
    }

    pub(crate) fn arrived(self, provenance: Provenance, upstream: Option<Self>) -> Self {
        self.depart();
        self.edit(|details| (details.provenance, details.upstream) = (Some(provenance), upstream))
    }

    /// The text without the rank and the other failures.
    pub(crate) fn local_text(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            self.0.task.iter().try_for_each(|task| write!(f, "{task}: "))?;
            f.write_str(&self.0.message)
        })
    }

    fn edit(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rank().iter().try_for_each(|rank| write!(f, "on rank {rank}, "))?;
        self.local_text().fmt(f)?;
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
        self.root_cause().user_error()?.source()
    }
}

/// Returns early with an error of the given kind and a formatted message.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)))
    };
}
pub(crate) use bail;
