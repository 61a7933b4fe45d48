//! Atomic operations on an element of an `Atomic` or of scratch memory. All are relaxed.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::check::Touch;
use super::receiver::Receiver;
use super::slot::{Atomics, Memory};
use super::{Integer, Number};

/// A number that has atomic operations: an integer or a float of 32 or 64 bits.
pub trait AtomicNumber: Number {
    /// # Safety
    ///
    /// `address` holds a `Self`, and every concurrent access to it is atomic and of its size.
    #[doc(hidden)]
    unsafe fn __fetch_update(address: *mut Self, change: impl Fn(Self) -> Option<Self>) -> Self;

    /// # Safety
    ///
    /// As for `__fetch_update`.
    #[doc(hidden)]
    unsafe fn __fetch_add(address: *mut Self, addend: Self) -> Self;
}

macro_rules! atomic_numbers {
    ($($number:ident in $atomic:ident, adds natively: $native:literal;)*) => {$(
        impl AtomicNumber for $number {
            #[inline(always)]
            unsafe fn __fetch_update(
                address: *mut Self,
                change: impl Fn(Self) -> Option<Self>,
            ) -> Self {
                // SAFETY: the caller's contract.
                let cell = unsafe { $atomic::from_ptr(address.cast()) };
                let change = |bits| change(bytemuck::cast(bits)).map(bytemuck::cast);
                let (Ok(old) | Err(old)) = cell.fetch_update(Relaxed, Relaxed, change);
                bytemuck::cast(old)
            }

            #[inline(always)]
            unsafe fn __fetch_add(address: *mut Self, addend: Self) -> Self {
                // SAFETY: the caller's contract.
                unsafe {
                    if $native {
                        let cell = $atomic::from_ptr(address.cast());
                        bytemuck::cast(cell.fetch_add(bytemuck::cast(addend), Relaxed))
                    } else {
                        Self::__fetch_update(address, |old| Some(old + addend))
                    }
                }
            }
        }
    )*};
}
atomic_numbers! {
    u32 in AtomicU32, adds natively: true;
    i32 in AtomicU32, adds natively: true;
    f32 in AtomicU32, adds natively: false;
    u64 in AtomicU64, adds natively: true;
    i64 in AtomicU64, adds natively: true;
    usize in AtomicU64, adds natively: true;
    isize in AtomicU64, adds natively: true;
    f64 in AtomicU64, adds natively: false;
}

/// Defines operations that replace the value with `$new` and return the old one.
macro_rules! fetch_operations {
    ($($twin:ident $(: $bound:ident)? = |$old:pat_param, $operand:ident| $new:expr;)*) => {$(
        #[inline(always)]
        pub fn $twin(&self, $operand: T) -> T
        where
            M: Atomics,
            $(T: $bound)?
        {
            self.fetch_update(|$old| Some($new))
        }
    )*};
}

impl<T: AtomicNumber, M: Memory> Receiver<T, M> {
    #[inline(always)]
    fn fetch_update(&self, change: impl Fn(T) -> Option<T>) -> T {
        self.slot.note(Touch::AtomicUpdate);
        if self.slot.memory.is_contended() {
            // SAFETY: contended slots are accessed atomically, one number at a time.
            return unsafe { T::__fetch_update(self.slot.address, change) };
        }
        let old = self.slot.read();
        self.slot.write(change(old).unwrap_or(old));
        old
    }

    #[inline(always)]
    pub fn __device_load(&self) -> T
    where
        M: Atomics,
    {
        self.slot.note(Touch::AtomicLoad);
        self.slot.read()
    }

    #[inline(always)]
    pub fn __device_store(&self, value: T)
    where
        M: Atomics,
    {
        self.slot.note(Touch::AtomicStore);
        self.slot.write(value);
    }

    /// Compares bits, so that a loop around it ends even on NaN.
    #[inline(always)]
    pub fn __device_compare_and_swap(&self, current: T, new: T) -> T
    where
        M: Atomics,
    {
        self.fetch_update(|old| (old.__to_word() == current.__to_word()).then_some(new))
    }

    #[inline(always)]
    pub fn __device_fetch_add(&self, addend: T) -> T
    where
        M: Atomics,
    {
        if self.slot.memory.is_contended() {
            self.slot.note(Touch::AtomicUpdate);
            // SAFETY: contended slots are accessed atomically, one number at a time.
            return unsafe { T::__fetch_add(self.slot.address, addend) };
        }
        self.fetch_update(|old| Some(old.__device_wrapping_add(addend)))
    }

    #[inline(always)]
    pub fn __device_fetch_sub(&self, subtrahend: T) -> T
    where
        M: Atomics,
    {
        self.__device_fetch_add(subtrahend.__device_wrapping_neg())
    }

    fetch_operations! {
        __device_swap = |_, value| value;
        __device_fetch_min = |old, value| old.__device_min(value);
        __device_fetch_max = |old, value| old.__device_max(value);
        __device_fetch_and: Integer = |old, bits| old & bits;
        __device_fetch_or: Integer = |old, bits| old | bits;
        __device_fetch_xor: Integer = |old, bits| old ^ bits;
    }
}
