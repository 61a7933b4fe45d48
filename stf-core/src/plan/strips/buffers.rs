//! The memory of the temporaries that live in a group.
//!
//! A worker has a *strip buffer* for each, which slides along the array with the sweep. The elements that a
//! wedge needs are saved, as the buffer drops them, in memory that belongs to the seam.

use std::alloc::Layout as Allocation;
use std::ops::Range;
use std::ptr;

use super::schedule::{Array, Schedule};
use crate::data::{Datum, ElementRange};
use crate::plan::recycling::zero_outside;

const LINE_BYTES: usize = 64;

/// Where each thing lies in the one block of memory that a sweep has.
pub(super) struct Offsets {
    /// By step.
    pub totals: Vec<usize>,
    /// By array; `None` for those that have memory of their own.
    temporaries: Vec<Option<Places>>,
    /// Where the first worker's buffers start, and what each worker's take.
    workers: Range<usize>,
    align: usize,
    pub bytes: usize,
}

struct Places {
    /// Among a worker's.
    buffer: usize,
    /// In elements.
    capacity: usize,
    /// For each seam, its offset and the elements that it has room for.
    seams: Vec<(usize, Range<usize>)>,
}

impl Offsets {
    /// `totals` is by step, and `align` is enough for every element.
    pub fn new(schedule: &Schedule, totals: &[Allocation], align: usize, workers: usize) -> Self {
        let align = totals.iter().map(Allocation::align).fold(align.max(LINE_BYTES), usize::max);
        // A gap keeps buffers whose size is a power of two from sharing the sets of a cache.
        let place = |end: &mut usize, bytes: usize| {
            let next = end.saturating_add(bytes).saturating_add(if bytes > 0 {
                3 * LINE_BYTES
            } else {
                0
            });
            std::mem::replace(end, next.checked_next_multiple_of(align).unwrap_or(usize::MAX))
        };
        let (mut shared, mut own) = (0, 0);
        let totals = totals.iter().map(|it| place(&mut shared, it.size())).collect();
        let temporaries = schedule.arrays.iter().map(|array| {
            array.lifetime.as_ref()?;
            let (len, bytes) = (array.elements.len(), array.element_bytes);
            let mut room = |elements: Range<usize>| {
                (place(&mut shared, elements.len().saturating_mul(bytes)), elements)
            };
            // A view that wraps needs both ends in their places. The pages between are never touched.
            let whole = array.wraps.then(|| room(0..len));
            let seam = |band| match band {
                _ if band % schedule.bands > 0 => room(schedule.around_seam(array, band)),
                _ if !schedule.wraps => (0, 0..0),
                _ => whole.clone().unwrap_or_else(|| room(schedule.around_seam(array, band))),
            };
            let seams = (0..=schedule.bands).map(seam).collect();
            let keys = (array.used.behind - array.front + schedule.strip) as usize;
            let capacity = keys.saturating_mul(schedule.frame.slab(&array.elements)).min(len);
            Some(Places {
                buffer: place(&mut own, capacity.saturating_mul(bytes)),
                capacity,
                seams,
            })
        });
        let temporaries = temporaries.collect();
        let bytes = shared.saturating_add(own.saturating_mul(workers)).saturating_add(align);
        Self { totals, temporaries, workers: shared..shared.saturating_add(own), align, bytes }
    }

    /// What one worker's strip buffers take.
    pub fn buffer_bytes(&self) -> usize {
        self.workers.len()
    }

    /// The offsets count from here, in a block of `bytes` that has that `start`.
    pub fn base(&self, start: *mut u8) -> *mut u8 {
        start.wrapping_add(start.addr().next_multiple_of(self.align) - start.addr())
    }

    /// What the seam before that band holds of an array, if that is a temporary.
    pub fn seam(&self, base: *mut u8, array: usize, band: usize) -> Option<ElementRange> {
        let (offset, elements) = &self.temporaries[array].as_ref()?.seams[band];
        Some(ElementRange {
            start: base.wrapping_add(*offset),
            skipped: elements.start,
            len: elements.len(),
        })
    }
}

/// One temporary in one band.
pub(super) struct StripBuffer<'a> {
    array: &'a Array,
    datum: &'a Datum,
    start: *mut u8,
    capacity: usize,
    /// The elements that it holds.
    held: Range<usize>,
    /// For each of the band's two seams, its memory and the elements that its wedge uses.
    seams: [(ElementRange, Range<usize>); 2],
}

impl<'a> StripBuffer<'a> {
    /// `None` unless the array is a temporary. `worker` counts those that sweep at the same time.
    pub fn new(
        (schedule, offsets): (&'a Schedule, &Offsets),
        base: *mut u8,
        (position, datum): (usize, &'a Datum),
        band: usize,
        worker: usize,
    ) -> Option<Self> {
        let (array, places) = (&schedule.arrays[position], offsets.temporaries[position].as_ref()?);
        let start = base
            .wrapping_add(offsets.workers.start + worker * offsets.workers.len() + places.buffer);
        let seams = [band, band + 1].map(|band| {
            let memory = offsets.seam(base, position, band).expect("it is a temporary");
            (memory, if memory.len > 0 { schedule.around_seam(array, band) } else { 0..0 })
        });
        Some(Self { array, datum, start, capacity: places.capacity, held: 0..0, seams })
    }

    /// Makes room for the `elements`. `first_needed` gives the first that any step has yet to use.
    ///
    /// # Safety
    ///
    /// The buffer's memory is its own, and so are the elements of its seams that lie in its band.
    #[inline]
    pub unsafe fn hold(
        &mut self,
        elements: Range<usize>,
        first_needed: impl FnOnce() -> usize,
    ) -> ElementRange {
        if elements.is_empty() {
            return ElementRange { start: self.start, skipped: elements.start, len: 0 };
        }
        if elements.end > self.held.end {
            // SAFETY: the caller's contract.
            unsafe { self.extend(first_needed(), elements.end) };
        }
        assert!(self.held.start <= elements.start, "a strip buffer keeps what is still needed");
        ElementRange {
            start: self.address(elements.start),
            skipped: elements.start,
            len: elements.len(),
        }
    }

    /// # Safety
    ///
    /// As for `hold`.
    unsafe fn extend(&mut self, first_needed: usize, end: usize) {
        // SAFETY: the caller's contract, and all of these ranges are in the buffer.
        unsafe {
            if first_needed >= self.held.end || end - self.held.start > self.capacity {
                self.save(first_needed);
                let kept = first_needed..self.held.end.max(first_needed);
                ptr::copy(
                    self.address(kept.start.min(self.held.end)),
                    self.start,
                    kept.len() * self.array.element_bytes,
                );
                self.held = kept;
            }
            assert!(end - self.held.start <= self.capacity, "a strip buffer has room for a strip");
            if let Some(block) = self.array.lifetime.as_ref().and_then(|it| it.zeros_outside) {
                zero_outside(&block, self.datum, self.held.end..end, self.address(self.held.end));
            }
        }
        self.held.end = end;
    }

    /// Gives the seams what they need of the elements before `end`.
    ///
    /// # Safety
    ///
    /// As for `hold`.
    pub unsafe fn save(&self, end: usize) {
        let bytes = self.array.element_bytes;
        for (memory, needed) in &self.seams {
            let both = needed.start.max(self.held.start)..needed.end.min(self.held.end).min(end);
            if !both.is_empty() {
                // SAFETY: the buffer holds these, and the seam has room for all that it needs.
                unsafe {
                    let to = memory.start.add((both.start - memory.skipped) * bytes);
                    ptr::copy_nonoverlapping(self.address(both.start), to, both.len() * bytes);
                }
            }
        }
    }

    fn address(&self, element: usize) -> *mut u8 {
        self.start.wrapping_add((element - self.held.start) * self.array.element_bytes)
    }
}
