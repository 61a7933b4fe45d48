//! Memory that messages are read from and written to.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    start: *mut u8,
    len: usize,
    /// The size of the atomic words in which it is accessed, or 0 if it has one user at a time.
    unit: usize,
}

// SAFETY: the contracts of the constructors.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

/// Runs `$body` with `$word` as the atomic type of that size, and `$plain` as its number.
macro_rules! by_unit {
    ($unit:expr, |$word:ident, $plain:ident| $body:expr) => {
        by_unit!(@ $unit, $word, $plain, $body; 1 AtomicU8 u8, 2 AtomicU16 u16, 4 AtomicU32 u32, _ AtomicU64 u64)
    };
    (@ $unit:expr, $word:ident, $plain:ident, $body:expr; $($size:tt $atomic:ident $number:ident),*) => {
        match $unit {$(
            $size => {
                type $word = $atomic;
                type $plain = $number;
                $body
            }
        )*}
    };
}

impl Span {
    /// # Safety
    ///
    /// The memory is initialised and stays allocated while the span is used. Meanwhile nothing else
    /// writes it, nor reads it if the span is written.
    pub unsafe fn exclusive(start: *mut u8, len: usize) -> Self {
        Self { start, len, unit: 0 }
    }

    /// # Safety
    ///
    /// The memory is initialised and stays allocated while the span is used. Meanwhile it is accessed
    /// only in aligned atomic words of `unit` bytes, which is 1, 2, 4 or 8.
    pub unsafe fn contended(start: *mut u8, len: usize, unit: usize) -> Self {
        Self { start, len, unit }
    }

    pub fn start(self) -> *mut u8 {
        self.start
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    pub fn unit(self) -> usize {
        self.unit
    }

    /// `None` unless that lies inside, and is whole words.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Option<Self> {
        let is_whole_words = (offset | len) & self.unit.saturating_sub(1) == 0;
        let start = self.start.wrapping_add(offset);
        (offset.checked_add(len)? <= self.len && is_whole_words).then_some(Self {
            start,
            len,
            ..self
        })
    }

    #[inline]
    fn words<W>(&self) -> &[W] {
        if self.len == 0 {
            return &[];
        }
        // SAFETY: the contract of `contended`; callers pass the atomic type of the unit.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.len / size_of::<W>()) }
    }

    #[inline]
    pub fn read(self, target: &mut [u8]) {
        assert_eq!(self.len, target.len());
        if self.unit == 0 {
            // SAFETY: the contract of `exclusive`.
            return unsafe { ptr::copy_nonoverlapping(self.start, target.as_mut_ptr(), self.len) };
        }
        by_unit!(self.unit, |Word, Plain| {
            let (chunks, _) = target.as_chunks_mut::<{ size_of::<Plain>() }>();
            for (word, bytes) in self.words::<Word>().iter().zip(chunks) {
                *bytes = word.load(Relaxed).to_ne_bytes();
            }
        });
    }

    #[inline]
    pub fn write(self, source: &[u8]) {
        assert_eq!(self.len, source.len());
        if self.unit == 0 {
            // SAFETY: the contract of `exclusive`.
            return unsafe { ptr::copy_nonoverlapping(source.as_ptr(), self.start, self.len) };
        }
        by_unit!(self.unit, |Word, Plain| {
            for (word, bytes) in self.words::<Word>().iter().zip(source.as_chunks().0) {
                word.store(Plain::from_ne_bytes(*bytes), Relaxed);
            }
        });
    }

    /// Where the two overlap, the result is unspecified.
    pub fn copy_to(self, target: Self) {
        const BUFFER: usize = 4096;
        assert_eq!(self.len, target.len);
        if self.unit == 0 && target.unit == 0 {
            // SAFETY: the contract of `exclusive`.
            return unsafe { ptr::copy(self.start, target.start, self.len) };
        }
        let mut buffer = [0; BUFFER];
        for offset in (0..self.len).step_by(BUFFER) {
            let len = BUFFER.min(self.len - offset);
            let piece = |span: Self| Self { start: span.start.wrapping_add(offset), len, ..span };
            piece(self).read(&mut buffer[..len]);
            piece(target).write(&buffer[..len]);
        }
    }

    /// Changes one word of 4 or 8 bytes atomically, and returns what it held. `None` if it is not one.
    #[inline]
    pub fn update(self, change: impl Fn(u64) -> u64) -> Option<u64> {
        match (self.len, self.unit) {
            (4, 4) => {
                let change = |old: u32| Some(change(old.into()) as u32);
                self.words::<AtomicU32>()[0]
                    .fetch_update(Relaxed, Relaxed, change)
                    .ok()
                    .map(u64::from)
            }
            (8, 8) => self.words::<AtomicU64>()[0]
                .fetch_update(Relaxed, Relaxed, |old| Some(change(old)))
                .ok(),
            _ => None,
        }
    }
}
