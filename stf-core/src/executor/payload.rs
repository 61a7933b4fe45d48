//! Room for one value of any type: first a task's closure, then its result.

use std::mem::MaybeUninit;

/// With the annex and the fields before it in a task, this fills two cache lines.
type Inline = [usize; 13];

/// Enough for a kernel's arguments and geometry.
type Annex = [u128; 64];

/// Never drops what it holds: whoever knows the type takes the value out.
#[repr(C)]
pub(super) struct Payload {
    inline: MaybeUninit<Inline>,
    /// Allocated when first needed, and kept for the record's later tasks.
    annex: Option<Box<MaybeUninit<Annex>>>,
}

/// Values are moved in and out, so the room need not be aligned for them.
const fn fits<T, Room>() -> bool {
    size_of::<T>() <= size_of::<Room>()
}

impl Payload {
    pub const EMPTY: Self = Self { inline: MaybeUninit::uninit(), annex: None };

    /// Where a `T` goes, unless it has to be boxed.
    #[inline]
    fn room<T>(&mut self) -> Option<*mut T> {
        if fits::<T, Inline>() {
            return Some(self.inline.as_mut_ptr().cast());
        }
        fits::<T, Annex>()
            .then(|| self.annex.get_or_insert_with(Box::new_uninit).as_mut_ptr().cast())
    }

    #[inline]
    pub fn put<T>(&mut self, value: T) {
        // SAFETY: the room is large enough for what is written, and `inline` is aligned for a `Box`.
        unsafe {
            match self.room::<T>() {
                Some(room) => room.write_unaligned(value),
                None => self.inline.as_mut_ptr().cast::<Box<T>>().write(Box::new(value)),
            }
        }
    }

    /// # Safety
    ///
    /// As for `take`.
    pub unsafe fn peek<T>(&self) -> &T {
        const { assert!(fits::<T, Inline>() && align_of::<T>() <= align_of::<Inline>()) };
        // SAFETY: the caller's contract.
        unsafe { &*self.inline.as_ptr().cast() }
    }

    /// # Safety
    ///
    /// The last `put` was of a `T`, which has not been taken.
    #[inline]
    pub unsafe fn take<T>(&mut self) -> T {
        // SAFETY: the caller's contract.
        unsafe {
            match self.room::<T>() {
                Some(room) => room.read_unaligned(),
                None => *self.inline.as_ptr().cast::<Box<T>>().read(),
            }
        }
    }
}
