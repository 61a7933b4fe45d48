//! An element of global or scratch memory, or a field of one: what indexing a view leads to.
//!
//! Generated code reaches such memory only by copying values in and out of slots, so it never
//! holds a reference that another thread could alias.

use std::panic::Location;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use super::check::{Touch, Watch, Watched};
use super::fault;
use super::point::checked_position;
use super::receiver::Receiver;
use crate::data::Element;
use crate::data::bytes::{from_bytes, with_bytes};
use crate::error::{Error, ErrorKind};

/// The kind of memory that a slot is in.
pub trait Memory: Copy {
    /// Whether methods other than atomic operations can be called on its elements.
    const HAS_VALUES: bool = true;

    /// Whether another OS thread may use the slot at the same time.
    fn is_contended(self) -> bool;
}

/// Memory whose elements kernel code can read.
#[diagnostic::on_unimplemented(
    message = "an element of an `Atomic` is used only through its methods",
    note = "use `.load()`, `.store(..)`, `.fetch_add(..)` and the like"
)]
pub trait Readable: Memory {}

/// Memory whose elements kernel code can assign.
#[diagnostic::on_unimplemented(
    message = "cannot assign to an element of a `View` or an `Atomic`",
    note = "a `View` is read-only: make the parameter a `ViewMut` to write the thread's own \
            points, or a `Shared` to write anywhere",
    note = "an `Atomic` is written with `.store(..)`, `.fetch_add(..)` and the like"
)]
pub trait Writable: Memory {}

/// Memory whose elements have atomic operations.
#[diagnostic::on_unimplemented(
    message = "atomic operations need an `Atomic` parameter or scratch memory"
)]
pub trait Atomics: Memory {}

/// The requirement for passing an element by `&mut`, which no kind of memory meets.
#[diagnostic::on_unimplemented(
    message = "cannot borrow an element of a view or of scratch memory mutably",
    note = "copy it to a local variable, change that, and assign it back"
)]
pub trait Borrowable {
    /// No type implements this trait, which exists only for its error message.
    fn impossible(self) -> !;
}

macro_rules! memories {
    ($($memory:ident, contended: $contended:literal, values: $values:literal $(, $ability:ident)*;)*) => {$(
        #[derive(Clone, Copy)]
        pub struct $memory;

        impl Memory for $memory {
            const HAS_VALUES: bool = $values;

            #[inline(always)]
            fn is_contended(self) -> bool {
                $contended
            }
        }

        $(#[diagnostic::do_not_recommend] impl $ability for $memory {})*
    )*};
}
memories! {
    InView, contended: false, values: true, Readable;
    InViewMut, contended: false, values: true, Readable, Writable;
    InShared, contended: true, values: true, Readable, Writable;
    InAtomic, contended: true, values: false, Atomics;
}

#[derive(Clone, Copy, Debug)]
pub struct InScratch {
    pub(super) spans_blocks: bool,
}

impl Memory for InScratch {
    #[inline(always)]
    fn is_contended(self) -> bool {
        self.spans_blocks
    }
}

#[diagnostic::do_not_recommend]
impl Readable for InScratch {}
#[diagnostic::do_not_recommend]
impl Writable for InScratch {}
#[diagnostic::do_not_recommend]
impl Atomics for InScratch {}

#[derive(Clone, Copy)]
pub struct Slot<T, M> {
    pub(super) address: *mut T,
    pub(super) memory: M,
    watch: Option<Watch>,
}

/// Runs `$body` with `$cell` bound to the atomic integer of `$size` bytes at `$address`.
macro_rules! with_atomic {
    ($address:expr, $size:expr, |$cell:ident| $body:expr) => {
        match $size {
            1 => with_atomic!(@AtomicU8, $address, $cell, $body),
            2 => with_atomic!(@AtomicU16, $address, $cell, $body),
            4 => with_atomic!(@AtomicU32, $address, $cell, $body),
            _ => with_atomic!(@AtomicU64, $address, $cell, $body),
        }
    };
    (@$atomic:ident, $address:expr, $cell:ident, $body:expr) => {{
        let $cell = $atomic::from_ptr($address.cast());
        $body
    }};
}

impl<T: Element, M: Memory> Slot<T, M> {
    /// # Safety
    ///
    /// `address` holds a `T` for the rest of the task. If `memory` is not contended, then no other
    /// OS thread writes it meanwhile, nor reads it if this one writes. It lies in what is `watched`.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn new(
        address: *mut T,
        memory: M,
        watched: Option<NonNull<Watched>>,
    ) -> Self {
        let site = Location::caller();
        Self { address, memory, watch: watched.map(|watched| Watch { watched, site }) }
    }

    /// Tells check mode of an access.
    #[inline(always)]
    pub(super) fn note(self, touch: Touch) {
        if let Some(watch) = self.watch {
            std::hint::cold_path();
            if T::__IS_POD {
                return watch.note(self.address.addr(), size_of::<T>(), touch);
            }
            // Nothing need ever write the padding.
            T::for_each_number(0, &mut |offset, size| {
                watch.note(self.address.addr() + offset, size, touch)
            });
        }
    }

    #[inline(always)]
    pub(super) fn assign(self, value: T) {
        if self.watch.is_some() {
            std::hint::cold_path();
            let is_same = with_bytes(&self.read(), |old| with_bytes(&value, |new| old == new));
            self.note(if is_same { Touch::Rewrite } else { Touch::Write });
        }
        self.write(value);
    }

    #[inline(always)]
    pub fn get(self) -> T
    where
        M: Readable,
    {
        self.note(Touch::Read);
        self.read()
    }

    #[inline(always)]
    pub fn set(self, value: T)
    where
        M: Writable,
    {
        self.assign(value);
    }

    /// A compound assignment.
    #[inline(always)]
    pub fn update(self, change: impl FnOnce(T) -> T)
    where
        M: Writable,
    {
        self.note(Touch::Read);
        self.assign(change(self.read()));
    }

    /// The field that `project` picks.
    #[inline(always)]
    #[track_caller]
    pub fn field<F: Element>(self, project: impl FnOnce(&T) -> &F) -> Slot<F, M> {
        // The macro cannot name the type for `offset_of!`. This folds to the same constant.
        let sample = T::zeroed();
        self.part_at(
            ptr::from_ref(project(&sample)).addr().wrapping_sub((&raw const sample).addr()),
        )
    }

    #[inline(always)]
    #[track_caller]
    pub fn field_mut<F: Element>(self, project: impl FnOnce(&mut T) -> &mut F) -> Slot<F, M> {
        let mut sample = T::zeroed();
        let start = (&raw const sample).addr();
        self.part_at(ptr::from_mut(project(&mut sample)).addr().wrapping_sub(start))
    }

    #[inline(always)]
    #[track_caller]
    fn part_at<F: Element>(self, offset: usize) -> Slot<F, M> {
        if offset.saturating_add(size_of::<F>()) > size_of::<T>() {
            fault::raise(Error::new(ErrorKind::Index, "a field lies outside its element"));
        }
        // SAFETY: the field is inside the element, as just checked.
        let address = unsafe { self.address.byte_add(offset) }.cast();
        Slot { address, memory: self.memory, watch: self.watch }
    }

    #[inline(always)]
    pub fn receiver(self) -> Receiver<T, M> {
        Receiver::new(self)
    }

    #[inline(always)]
    pub fn receiver_mut(self) -> Receiver<T, M> {
        Receiver::new(self)
    }

    #[inline(always)]
    pub fn put_back(self, receiver: Receiver<T, M>) {
        receiver.finish();
    }

    pub fn borrow_mut<'a>(self) -> &'a mut T
    where
        M: Borrowable,
    {
        self.memory.impossible()
    }

    /// Contended memory is only ever accessed one whole number at a time, because racing atomics
    /// of different sizes are undefined.
    #[inline(always)]
    pub(super) fn read(self) -> T {
        if !self.memory.is_contended() {
            // SAFETY: the contract of `new`.
            return unsafe { T::__read(self.address.cast()) };
        }
        from_bytes(
            #[inline(always)]
            |bytes| {
                let copy = bytes.as_mut_ptr();
                // SAFETY: each number is aligned and inside the element.
                T::for_each_number(0, &mut |offset, size| unsafe {
                    with_atomic!(self.address.byte_add(offset), size, |cell| {
                        ptr::write(copy.add(offset).cast(), cell.load(Relaxed))
                    });
                });
            },
        )
    }

    /// Only for memory that is `Writable` or `Atomics`.
    #[inline(always)]
    pub(super) fn write(self, value: T) {
        if !self.memory.is_contended() {
            // SAFETY: the contract of `new`.
            return unsafe { self.address.write(value) };
        }
        with_bytes(
            &value,
            #[inline(always)]
            |bytes| {
                // SAFETY: each number is aligned and inside the element.
                T::for_each_number(0, &mut |offset, size| unsafe {
                    with_atomic!(self.address.byte_add(offset), size, |cell| {
                        cell.store(ptr::read(bytes.as_ptr().add(offset).cast()), Relaxed)
                    });
                });
            },
        );
    }
}

impl<T: Element, M: Memory, const N: usize> Slot<[T; N], M> {
    #[inline(always)]
    #[track_caller]
    pub fn __at(self, index: usize) -> Slot<T, M> {
        let position = checked_position(index, [N]);
        // SAFETY: the position is inside the array.
        let address = unsafe { self.address.cast::<T>().add(position) };
        Slot { address, memory: self.memory, watch: self.watch }
    }

    #[inline(always)]
    #[track_caller]
    pub fn __at_mut(self, index: usize) -> Slot<T, M> {
        self.__at(index)
    }
}
