//! Elements as bytes, and bytes as elements.
//!
//! An element may have padding, which is uninitialised, and a `bool` or a tag, for which not all bits are a
//! value. Memory can come to hold such *stray* bits by a race, from a GPU, or from an array that had it before.
//! So kernels read elements with `Element::__read`, which accepts any bits, and host code gets a reference to
//! elements only once they have been checked or repaired.

use std::any::type_name;
use std::mem::MaybeUninit;
use std::{ptr, slice};

use super::{Datum, Element};
use crate::error::{Result, bail};

/// Calls `inspect` with the bytes of `value`, whose padding is zeros.
#[inline(always)]
pub(crate) fn with_bytes<T: Element, R>(value: &T, inspect: impl FnOnce(&[u8]) -> R) -> R {
    if T::__IS_POD {
        // SAFETY: it has no padding.
        return inspect(unsafe {
            slice::from_raw_parts(ptr::from_ref(value).cast(), size_of::<T>())
        });
    }
    let mut room = MaybeUninit::<T>::uninit();
    // SAFETY: the room is aligned, and all of it is written before it is read.
    inspect(unsafe {
        write_whole(*value, room.as_mut_ptr());
        slice::from_raw_parts(room.as_ptr().cast(), size_of::<T>())
    })
}

/// The element whose bytes `fill` sets. They start as zeros, and are aligned.
#[inline(always)]
pub(crate) fn from_bytes<T: Element>(fill: impl FnOnce(&mut [u8])) -> T {
    let mut room = MaybeUninit::<T>::uninit();
    // SAFETY: the room is aligned, and all of it is written before it is read.
    unsafe {
        room.as_mut_ptr().write_bytes(0, 1);
        fill(slice::from_raw_parts_mut(room.as_mut_ptr().cast(), size_of::<T>()));
        T::__read(room.as_ptr().cast())
    }
}

/// As `with_bytes`, for a slice. It copies only elements that are not `Pod`.
pub(crate) fn with_slice_bytes<T: Element, R>(values: &[T], inspect: impl FnOnce(&[u8]) -> R) -> R {
    let start = values.as_ptr().cast();
    if T::__IS_POD {
        // SAFETY: they have no padding.
        return inspect(unsafe { slice::from_raw_parts(start, size_of_val(values)) });
    }
    let mut bytes = Vec::with_capacity(size_of_val(values));
    // SAFETY: they are borrowed.
    unsafe { encode_all::<T>(start, values.len(), &mut bytes) };
    inspect(&bytes)
}

/// As `from_bytes`, for `len` elements.
pub(crate) fn vec_from_bytes<T: Element>(len: usize, fill: impl FnOnce(&mut [u8])) -> Vec<T> {
    let mut values = Vec::<T>::with_capacity(len);
    let start = values.as_mut_ptr();
    // SAFETY: there is room, all of it is written, and the elements count only once they are valid.
    unsafe {
        start.write_bytes(0, len);
        fill(slice::from_raw_parts_mut(start.cast(), len * size_of::<T>()));
        repair::<T>(start.cast(), len);
        values.set_len(len);
    }
    values
}

/// The element at the start of `bytes`.
#[inline(always)]
pub(crate) fn decode<T: Element>(bytes: &[u8]) -> T {
    from_bytes(|own| own.copy_from_slice(&bytes[..own.len()]))
}

/// Puts `value` at the start of `bytes`.
#[inline(always)]
pub(crate) fn encode<T: Element>(value: &T, bytes: &mut [u8]) {
    with_bytes(value, |own| bytes[..own.len()].copy_from_slice(own));
}

/// Writes the padding too, as zeros.
///
/// # Safety
///
/// `place` can be written.
#[inline(always)]
unsafe fn write_whole<T: Element>(value: T, place: *mut T) {
    // SAFETY: the caller's contract.
    unsafe {
        place.write_bytes(0, 1);
        value.__write(place.cast());
    }
}

/// Makes the padding of the elements from `start` on count as initialised, as far as the compiler knows. In a
/// race, the tag of one variant can lead a thread to the padding of another.
#[inline(always)]
pub(crate) fn freeze_padding<T: Element>(start: *mut T) {
    if !T::__IS_POD {
        freeze(start.cast());
    }
}

/// Makes the memory from `start` on count as initialised.
#[inline(always)]
pub(crate) fn freeze(start: *mut u8) {
    // SAFETY: it does nothing, but might have written any bytes there.
    unsafe { std::arch::asm!("/* {} */", in(reg) start, options(nostack, preserves_flags)) };
}

/// What a datum has to know of elements that are not `Pod`.
pub(crate) struct IrregularElements {
    /// Makes that many elements valid, in place.
    repair: unsafe fn(*mut u8, usize),
    /// Appends the bytes of that many, with zeros for padding.
    encode: unsafe fn(*const u8, usize, &mut Vec<u8>),
}

impl IrregularElements {
    pub(super) fn of<T: Element>() -> Option<&'static Self> {
        let code = const { &Self { repair: repair::<T>, encode: encode_all::<T> } };
        (!T::__IS_POD).then_some(code)
    }
}

/// # Safety
///
/// That many elements are there, and nothing else uses them meanwhile.
unsafe fn repair<T: Element>(start: *mut u8, len: usize) {
    // SAFETY: the caller's contract.
    unsafe {
        if first_stray::<T>(start, len).is_some() {
            let places = (0..len).map(|at| start.cast::<T>().add(at));
            places.for_each(|place| write_whole(T::__read(place.cast()), place));
        }
    }
}

/// # Safety
///
/// That many elements are there, and nothing writes them meanwhile.
unsafe fn encode_all<T: Element>(start: *const u8, len: usize, bytes: &mut Vec<u8>) {
    for at in 0..len {
        // SAFETY: the caller's contract.
        let value = unsafe { T::__read(start.add(at * size_of::<T>())) };
        with_bytes(&value, |own| bytes.extend_from_slice(own));
    }
}

/// # Safety
///
/// As for `encode_all`.
#[inline]
unsafe fn first_stray<T: Element>(start: *const u8, len: usize) -> Option<usize> {
    // SAFETY: the caller's contract.
    let is_valid = |at: usize| unsafe { T::__is_valid(start.add(at * size_of::<T>())) };
    // A loop without an early exit runs in vectors.
    let are_all_valid = T::__IS_POD || (0..len).fold(true, |all, at| all & is_valid(at));
    if are_all_valid { None } else { (0..len).find(|&at| !is_valid(at)) }
}

impl Datum {
    /// The elements, for a reader. It cannot repair them, since others may be reading too.
    ///
    /// # Safety
    ///
    /// They are `T`s on the host, and nothing writes them while the result lives.
    #[inline]
    pub(crate) unsafe fn elements<'a, T: Element>(&self) -> Result<&'a [T]> {
        // SAFETY: the caller's contract.
        unsafe {
            if let Some(at) = first_stray::<T>(self.start(), self.len()) {
                let name = type_name::<T>();
                bail!(
                    Race,
                    "element {at} of {self} holds bits that are no `{name}`: threads have raced on it, or nothing has written it"
                );
            }
            Ok(slice::from_raw_parts(self.start(), self.len()))
        }
    }

    /// # Safety
    ///
    /// The elements are `T`s on the host, and nothing else uses them while the result lives.
    #[inline]
    pub(crate) unsafe fn elements_mut<'a, T: Element>(&self) -> &'a mut [T] {
        // SAFETY: the caller's contract.
        unsafe {
            repair::<T>(self.start(), self.len());
            slice::from_raw_parts_mut(self.start(), self.len())
        }
    }

    /// # Safety
    ///
    /// Nothing else uses the elements meanwhile, unless they are valid.
    pub(crate) unsafe fn repair(&self) {
        // SAFETY: the caller's contract.
        unsafe {
            if let Some(code) = self.irregular.filter(|_| self.is_allocated()) {
                (code.repair)(self.start(), self.len());
            }
        }
    }

    /// Calls `inspect` with bytes that are equal for equal elements.
    ///
    /// # Safety
    ///
    /// As for `as_bytes`.
    pub(crate) unsafe fn with_comparable_bytes<R>(&self, inspect: impl FnOnce(&[u8]) -> R) -> R {
        // SAFETY: the caller's contract.
        unsafe {
            let Some(code) = self.irregular else { return inspect(self.as_bytes()) };
            let mut bytes = Vec::new();
            (code.encode)(self.start(), self.len(), &mut bytes);
            inspect(&bytes)
        }
    }
}
