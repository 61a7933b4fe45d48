//! The storage behind a handle.

use std::alloc::Layout as Allocation;
use std::any::Any;
use std::borrow::Cow;
use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::{self};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};
use std::{fmt, slice};

use super::bytes::IrregularElements;
use super::coverage::{Coverage, unit_of};
use super::frame::Form;
use super::member::{Member, TreeLink};
use super::poison::Poison;
use super::{Directory, Element, Extents, Layout, Memory, Mode, Naming, Owner};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::hierarchy::MAX_RANK;
use crate::sync::Mutex;

/// Where a datum stands in its flow.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DatumId {
    pub flow: usize,
    /// Its row in the flow's table, which is reused after it is freed.
    pub row: usize,
    /// Its place in the order of creation, from 1.
    pub serial: u64,
}

/// A datum's copies in other memory than the host's.
pub(crate) trait Replicas: Any + Send + Sync {
    /// Whether `bring_home` would return at once.
    fn is_home(&self, mode: Mode) -> bool;

    /// Whether the host's copy is valid, even if the outcome of its writer has yet to be seen.
    fn is_on_host(&self) -> bool;

    /// Waits for the last writer, and counts the host's copy as valid without fetching it.
    ///
    /// # Safety
    ///
    /// It is the turn of a task that has the datum to itself, and then gives it memory with its contents.
    unsafe fn validate_host(&self);

    /// For a token: whether the GPUs have passed its tasks. This asks them.
    fn is_idle(&self) -> bool;

    /// Waits for the last writer, and poisons the datum if that has failed. Nothing is copied.
    fn await_writer(&self);

    /// Makes the datum fit for an access on the host, or poisons it if its last writer has failed.
    ///
    /// # Safety
    ///
    /// It is the turn of a task with that access.
    unsafe fn bring_home(&self, mode: Mode) -> Result<()>;

    /// Exchanges these with the replicas of `other`, and calls `on_host` to do the same for the host's
    /// copies. Returns `false`, having done nothing, if either is in memory that the program has lent.
    ///
    /// # Safety
    ///
    /// It is the turn of a task that writes both, and they have the same extents and elements.
    unsafe fn swap(&self, other: &Datum, on_host: &dyn Fn()) -> bool;

    /// Frees them, for a datum whose contents are not read again. The host's copy counts as valid.
    ///
    /// # Safety
    ///
    /// It is the turn of a task that writes the datum, which is not borrowed.
    unsafe fn discard(&self);

    /// Leaves the contents in the memory that the program has lent, and does not touch that again.
    ///
    /// # Safety
    ///
    /// The datum's tasks have finished, and there will be no more.
    unsafe fn end_loan(&self) -> Result<()>;

    /// Comes after the datum's last task. The datum is not used once this has returned.
    fn retire(&self);
}

/// One array, object or token.
///
/// The memory is not locked. The task graph orders every access to it, and the `unsafe` methods
/// are for the task whose turn it is.
#[repr(C)]
pub struct Datum {
    // What every task reads comes first.
    memory: UnsafeCell<Memory>,
    extents: [usize; MAX_RANK],
    pub(crate) id: DatumId,
    layout: Layout,
    rank: usize,
    /// For one rank's band of an array, its first row and the rows of that array.
    band: Option<(usize, usize)>,
    element: Allocation,
    /// An object counts as one, since no back end has its contents.
    is_token: bool,
    pub(crate) is_borrowed: bool,
    /// Each rank has contents of its own.
    pub(crate) is_symmetric: bool,
    /// It is the token of a queue that has been dropped.
    pub(crate) is_orphan: AtomicBool,
    is_object: bool,
    /// An `UnsafeCell<Option<T>>`.
    object: UnsafeCell<Option<Box<dyn Any + Send>>>,
    /// Set once the datum has a region or a private copy, or if it is one.
    pub(super) tree: OnceLock<Box<TreeLink>>,
    name: Mutex<Option<Naming>>,
    pub(super) poison: Mutex<Option<Poison>>,
    replicas: OnceLock<Arc<dyn Replicas>>,
    pub(super) directory: OnceLock<Box<Mutex<Directory>>>,
    pub(super) owner: Weak<Owner>,
    pub(super) this: Weak<Datum>,
    pub(crate) coverage: Coverage,
    /// What one mark of the coverage stands for.
    pub(crate) unit: fn() -> u32,
    pub(super) irregular: Option<&'static IrregularElements>,
}

// SAFETY: elements and objects are `Send + Sync`, and the task graph orders all use of them.
unsafe impl Send for Datum {}
// SAFETY: as above.
unsafe impl Sync for Datum {}

impl Datum {
    pub(crate) fn unallocated<T: Element, const N: usize>(extents: impl Extents<N>) -> Self {
        const { assert!(N <= MAX_RANK, "data has at most 4 axes") };
        const { assert!(size_of::<T>() > 0, "an element cannot be empty") };
        let ((extents, layout), mut padded) = (extents.__parts(), [1; MAX_RANK]);
        padded[..N].copy_from_slice(&extents);
        Self {
            id: DatumId::default(),
            memory: UnsafeCell::new(Memory::NONE),
            rank: N,
            extents: padded,
            element: Allocation::new::<T>(),
            layout,
            is_token: false,
            is_borrowed: false,
            is_symmetric: false,
            is_orphan: AtomicBool::new(false),
            band: None,
            directory: OnceLock::new(),
            is_object: false,
            object: UnsafeCell::new(None),
            tree: OnceLock::new(),
            name: Mutex::default(),
            poison: Mutex::default(),
            replicas: OnceLock::new(),
            owner: Weak::new(),
            this: Weak::new(),
            coverage: Coverage::default(),
            unit: unit_of::<T>,
            irregular: IrregularElements::of::<T>(),
        }
    }

    pub(crate) fn token() -> Self {
        Self { is_token: true, ..Self::unallocated::<u8, 1>([0]) }
    }

    pub(crate) fn holding<T: Send + Sync + 'static>(value: T) -> Self {
        let object = UnsafeCell::new(Some(Box::new(UnsafeCell::new(Some(value))) as _));
        Self { is_object: true, object, ..Self::token() }
    }

    /// Unallocated, with the elements of `other`.
    pub(super) fn like(other: &Self, Form { rank, extents }: Form, layout: Layout) -> Self {
        // Libraries are faster on whole cache lines, and a member never becomes a `Vec`.
        let element = other.element.align_to(64).unwrap_or(other.element);
        let (unit, irregular) = (other.unit, other.irregular);
        Self { rank, extents, element, layout, unit, irregular, ..Self::unallocated::<u8, 0>([]) }
    }

    /// Unallocated, for those `rows` of `other`, which is row-major. A scalar has one.
    pub(crate) fn for_rows(other: &Self, rows: Range<usize>) -> Self {
        let mut extents = other.extents;
        extents[0] = rows.len();
        let band = (other.rank > 0).then_some((rows.start, other.whole_extents::<1>()[0]));
        Self { band, ..Self::like(other, Form { rank: other.rank, extents }, Layout::RowMajor) }
    }

    /// The caller has checked that `extents` describe exactly `values`.
    pub(crate) fn owning<T: Element, const N: usize>(
        extents: impl Extents<N>,
        values: Vec<T>,
    ) -> Self {
        let mut values = ManuallyDrop::new(values);
        let owned = Allocation::array::<T>(values.capacity()).ok();
        let memory = Memory::new(values.as_mut_ptr().cast(), owned);
        Self { memory: UnsafeCell::new(memory), ..Self::unallocated::<T, N>(extents) }
    }

    /// # Safety
    ///
    /// `start` must hold the elements of `extents` for as long as tasks can use the datum.
    pub(crate) unsafe fn borrowing<T: Element, const N: usize>(
        extents: impl Extents<N>,
        start: *mut T,
    ) -> Self {
        let memory = Memory::new(start.cast(), None);
        Self {
            memory: UnsafeCell::new(memory),
            is_borrowed: true,
            ..Self::unallocated::<T, N>(extents)
        }
    }

    pub(crate) fn axes(&self) -> &[usize] {
        &self.extents[..self.rank]
    }

    #[inline]
    pub(crate) fn extents<const N: usize>(&self) -> [usize; N] {
        std::array::from_fn(|axis| self.extents[axis])
    }

    /// For a band, those of its array.
    #[inline]
    pub(crate) fn whole_extents<const N: usize>(&self) -> [usize; N] {
        let rows = self.band.map_or(self.extents[0], |(_, rows)| rows);
        std::array::from_fn(|axis| if axis == 0 { rows } else { self.extents[axis] })
    }

    /// The rows of its array that it holds, if it is a band.
    #[inline]
    pub(crate) fn band(&self) -> Option<Range<usize>> {
        self.band.map(|(first, _)| first..first + self.extents[0])
    }

    /// The elements in one row.
    #[inline]
    pub(crate) fn row_len(&self) -> usize {
        self.extents[1..].iter().copied().fold(1, usize::saturating_mul)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.extents.into_iter().fold(1, usize::saturating_mul)
    }

    pub(crate) fn name(&self) -> Cow<'static, str> {
        self.naming().text()
    }

    /// It serves errors that come after the datum has been freed, too.
    pub(crate) fn naming(&self) -> Naming {
        let noun = match (self.is_object(), self.is_token) {
            (true, _) => "object",
            (_, true) => "token",
            _ => "data",
        };
        let numbered = || Naming::Numbered { noun, serial: self.id.serial, suffix: "".into() };
        self.name.lock().clone().unwrap_or_else(numbered)
    }

    /// The caller holds a handle to the datum, or its region tree does.
    pub(crate) fn owner(&self) -> Arc<Owner> {
        match self.member() {
            Some(member) => Owner::of_member(self.storage(), member.whole.storage()),
            None => self.storage(),
        }
    }

    /// A counted reference to a registered datum. Unlike a handle, it does not keep the contents.
    pub(crate) fn share(&self) -> Arc<Self> {
        self.this.upgrade().expect("the datum is registered")
    }

    /// Like `owner`, but it does not keep a member's whole alive.
    pub(super) fn storage(&self) -> Arc<Owner> {
        self.owner.upgrade().expect("a handle is alive")
    }

    pub(crate) fn member(&self) -> Option<&Member> {
        match &**self.tree.get()? {
            TreeLink::Member(member) => Some(member),
            TreeLink::Whole(_) => None,
        }
    }

    #[inline]
    pub(crate) fn layout(&self) -> Layout {
        self.layout
    }

    pub(crate) fn element_bytes(&self) -> usize {
        self.element.size()
    }

    /// The value of an object of that type, which is `None` once it has been taken.
    ///
    /// # Safety
    ///
    /// The caller is a running task that has declared the datum.
    pub(crate) unsafe fn object<T: 'static>(&self) -> *mut Option<T> {
        // SAFETY: only `drop_contents` changes the field, after the last task.
        let cell = unsafe { &*self.object.get() }.as_ref().and_then(|it| it.downcast_ref());
        UnsafeCell::get(cell.expect("a handle has the type of its object"))
    }

    pub(crate) fn is_token(&self) -> bool {
        self.is_token
    }

    pub(crate) fn is_object(&self) -> bool {
        self.is_object
    }

    pub(crate) fn bytes(&self) -> usize {
        self.len().saturating_mul(self.element.size())
    }

    pub(crate) fn replicas(&self) -> Option<&dyn Replicas> {
        self.replicas.get().map(|replicas| &**replicas)
    }

    pub(crate) fn replicas_or_insert(
        &self,
        new: impl FnOnce() -> Arc<dyn Replicas>,
    ) -> &dyn Replicas {
        &**self.replicas.get_or_init(new)
    }

    pub(crate) fn is_home(&self, mode: Mode) -> bool {
        self.replicas().is_none_or(|replicas| replicas.is_home(mode))
    }

    /// # Safety
    ///
    /// As for [`Replicas::bring_home`].
    pub(crate) unsafe fn bring_home(&self, mode: Mode) -> Result<()> {
        // SAFETY: the caller's contract.
        self.replicas().map_or(Ok(()), |replicas| unsafe { replicas.bring_home(mode) })
    }

    pub(crate) fn set_name(&self, name: Cow<'static, str>) {
        *self.name.lock() = Some(Naming::Given(name));
    }

    pub(crate) fn name_after(&self, other: &Self, suffix: &str) {
        *self.name.lock() = Some(other.naming().with_suffix(suffix));
    }

    pub(crate) fn allocation(&self) -> Result<Allocation> {
        let layout = Allocation::from_size_align(self.bytes(), self.element.align()).ok();
        let indexable = self.extents.iter().all(|&extent| extent <= i64::MAX as usize);
        layout.filter(|_| indexable).ok_or_else(|| {
            let (axes, size) = (self.axes(), self.element.size());
            let message =
                format!("the size of {self} overflows: {axes:?} elements of {size} bytes");
            Error::new(ErrorKind::Resources, message)
        })
    }

    /// Gives the datum zeroed memory, unless it has some.
    ///
    /// # Safety
    ///
    /// The caller is the running task that writes the datum.
    pub(crate) unsafe fn allocate(&self) -> Result<()> {
        // SAFETY: a writer runs alone.
        let memory = unsafe { &mut *self.memory.get() };
        if !memory.start.is_null() {
            return Ok(());
        }
        let layout = self.allocation()?;
        let Some(zeroed) = Memory::zeroed(layout) else {
            bail!(Resources, "cannot allocate {} bytes for {self}", layout.size());
        };
        *memory = zeroed;
        Ok(())
    }

    /// # Safety
    ///
    /// Nothing gives the datum other memory while the result is in use.
    pub(super) unsafe fn memory(&self) -> &Memory {
        // SAFETY: the caller's contract.
        unsafe { &*self.memory.get() }
    }

    /// Gives the datum other memory, and returns what it had.
    ///
    /// # Safety
    ///
    /// As for [`Self::allocate`]. It is not borrowed, and `new` is `NONE` or holds its elements.
    pub(crate) unsafe fn replace_memory(&self, new: Memory) -> Memory {
        // SAFETY: a writer runs alone.
        unsafe { self.memory.get().replace(new) }
    }

    /// # Safety
    ///
    /// As for [`Self::allocate`]. It is not borrowed, and is allocated again before it is next read.
    pub(crate) unsafe fn deallocate(&self) {
        // SAFETY: a writer runs alone.
        unsafe { *self.memory.get() = Memory::NONE };
    }

    /// # Safety
    ///
    /// The datum has no handle, and no unfinished task.
    pub(super) unsafe fn drop_contents(&self) -> Option<Box<dyn Any + Send>> {
        // SAFETY: nothing else uses the contents.
        unsafe {
            *self.memory.get() = Memory::NONE;
            (*self.object.get()).take()
        }
    }

    /// For a dry run, which tracks where memory would be.
    ///
    /// # Safety
    ///
    /// As for [`Self::allocate`], and nothing ever reads or writes the elements.
    pub(crate) unsafe fn pretend_to_allocate(&self) {
        // SAFETY: the caller's contract.
        let memory = unsafe { &mut *self.memory.get() };
        if memory.start.is_null() {
            memory.start = ptr::dangling_mut();
        }
    }

    /// # Safety
    ///
    /// No task that writes the datum is running, other than the caller.
    pub(crate) unsafe fn is_allocated(&self) -> bool {
        // SAFETY: the caller's contract.
        !unsafe { self.start::<u8>() }.is_null()
    }

    /// # Safety
    ///
    /// The caller is a running task that has declared the datum, and `T` is its element type.
    #[inline]
    pub(crate) unsafe fn start<T>(&self) -> *mut T {
        // SAFETY: only writers change `memory`, and they run alone.
        unsafe { (*self.memory.get()).start.cast() }
    }

    /// # Safety
    ///
    /// The datum is allocated, and nothing writes it meanwhile.
    pub(crate) unsafe fn as_bytes(&self) -> &[u8] {
        // SAFETY: the caller's contract.
        unsafe { slice::from_raw_parts(self.start(), self.bytes()) }
    }

    /// # Safety
    ///
    /// The datum is allocated, and nothing else uses it meanwhile.
    #[expect(clippy::mut_from_ref, reason = "the task graph stands for the borrow")]
    pub(crate) unsafe fn as_bytes_mut(&self) -> &mut [u8] {
        // SAFETY: the caller's contract.
        unsafe { slice::from_raw_parts_mut(self.start(), self.bytes()) }
    }

    /// Moves the elements out, or copies them if their memory is borrowed or has aliases.
    ///
    /// # Safety
    ///
    /// As for [`Self::start`], and the task is the last to use the datum and runs alone.
    pub(crate) unsafe fn take<T: Element>(&self) -> Result<Vec<T>> {
        // SAFETY: the caller's contract.
        unsafe { self.elements::<T>() }?;
        // SAFETY: the task runs alone.
        let memory = unsafe { &mut *self.memory.get() };
        let Some(layout) = (!self.is_borrowed).then(|| memory.disown()).flatten() else {
            // SAFETY: the caller's contract.
            return unsafe { self.copy_out() };
        };
        let capacity = layout.size() / size_of::<T>();
        // SAFETY: the memory was allocated as an array of `capacity`, and is no longer owned here.
        Ok(unsafe { Vec::from_raw_parts(memory.start.cast(), self.len(), capacity) })
    }

    /// # Safety
    ///
    /// As for [`Self::start`].
    pub(crate) unsafe fn copy_out<T: Element>(&self) -> Result<Vec<T>> {
        let mut copy = Vec::new();
        if copy.try_reserve_exact(self.len()).is_err() {
            bail!(Resources, "cannot allocate {} bytes to copy {self}", self.allocation()?.size());
        }
        // SAFETY: a running task's data is allocated and initialised.
        copy.extend_from_slice(unsafe { self.elements() }?);
        Ok(copy)
    }
}

/// Data are equal only if they are the same datum.
impl PartialEq for Datum {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

impl fmt::Display for Datum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.naming().fmt(f)
    }
}
