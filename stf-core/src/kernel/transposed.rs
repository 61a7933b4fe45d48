//! One variable of several points, laid out so that a loop over the points makes vectors.

use std::mem::MaybeUninit;

/// It has the first word of each point's value, then the second word of each, and so on, so that the
/// fields of a struct make vectors too.
#[repr(align(64))]
pub struct Transposed<T, const LANES: usize>(MaybeUninit<[T; LANES]>);

impl<T, const LANES: usize> Transposed<T, LANES> {
    /// # Safety
    ///
    /// `lane` is below `LANES`, and has been set.
    #[inline(always)]
    pub(super) unsafe fn get(this: *const Self, lane: usize) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        let from = this.cast::<u8>().wrapping_add(lane * word_bytes::<T>());
        // SAFETY: the caller's contract.
        unsafe {
            copy_words::<T>(from, LANES, value.as_mut_ptr().cast(), 1);
            value.assume_init()
        }
    }

    /// # Safety
    ///
    /// `lane` is below `LANES`.
    #[inline(always)]
    pub(super) unsafe fn set(this: *mut Self, lane: usize, value: &T) {
        let to = this.cast::<u8>().wrapping_add(lane * word_bytes::<T>());
        // SAFETY: the caller's contract.
        unsafe { copy_words::<T>(std::ptr::from_ref(value).cast(), 1, to, LANES) };
    }
}

/// Copies a `T` between places whose words are that many words apart.
///
/// # Safety
///
/// Each of those words is valid and aligned as a `T` is.
#[inline(always)]
unsafe fn copy_words<T>(from: *const u8, from_step: usize, to: *mut u8, to_step: usize) {
    macro_rules! copy_as {
        ($word:ty) => {{
            let (from, to) = (from.cast::<MaybeUninit<$word>>(), to.cast::<MaybeUninit<$word>>());
            for word in 0..size_of::<T>() / size_of::<$word>() {
                // SAFETY: the caller's contract.
                unsafe { to.add(word * to_step).write(from.add(word * from_step).read()) };
            }
        }};
    }
    match const { word_bytes::<T>() } {
        1 => copy_as!(u8),
        2 => copy_as!(u16),
        4 => copy_as!(u32),
        _ => copy_as!(u64),
    }
}

const fn word_bytes<T>() -> usize {
    if align_of::<T>() < 8 { align_of::<T>() } else { 8 }
}
