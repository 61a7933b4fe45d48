//! The memory of the temporaries that live in a group.
//!
//! A worker has a *strip buffer* for each, which slides along the array with the sweep. What a band writes
//! near a seam is also copied to memory that belongs to the seam, where the wedge finds it.

use std::alloc::Layout as Allocation;
use std::ops::Range;
use std::ptr;

use super::frame::Key;
use super::schedule::{Array, Schedule};
use super::sweep::SweepRun;
use crate::data::Datum;
use crate::kernel::ElementRange;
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
    /// Enough for a cache line, and for any element.
    align: usize,
    pub bytes: usize,
}

struct Places {
    /// Among a worker's.
    buffer: usize,
    /// In elements. There is room besides to move them by less than `Offsets::align`.
    capacity: usize,
    /// For each seam, its offset and the elements that it has room for.
    seams: Vec<(usize, Range<usize>)>,
}

impl Offsets {
    /// `totals` is by step, and `align` is enough for every element.
    pub fn new(schedule: &Schedule, totals: &[Allocation], align: usize, workers: usize) -> Self {
        let align = totals.iter().map(Allocation::align).fold(align.max(LINE_BYTES), usize::max);
        // A gap also keeps buffers whose size is a power of two from sharing the sets of a cache.
        let place = |end: &mut usize, bytes: usize| {
            let next =
                end.saturating_add(bytes).saturating_add(if bytes > 0 { 3 * align } else { 0 });
            std::mem::replace(end, next.checked_next_multiple_of(align).unwrap_or(usize::MAX))
        };
        let (mut shared, mut own) = (0, 0);
        let totals = totals.iter().map(|it| place(&mut shared, it.size())).collect();
        let mut temporaries = Vec::<Option<Places>>::new();
        for array in &schedule.arrays {
            let (len, bytes) = (array.elements.len, array.element_bytes);
            let places = array.lifetime.is_some().then(|| {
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
                let keys = (array.kept_keys() + schedule.strip) as usize;
                let capacity = keys.saturating_mul(array.elements.per_key).min(len);
                let buffer = match array.predecessor.and_then(|it| temporaries[it].as_ref()) {
                    Some(earlier) => earlier.buffer,
                    None => place(&mut own, capacity.saturating_mul(bytes)),
                };
                Places { buffer, capacity, seams }
            });
            temporaries.push(places);
        }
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
    memory: *mut u8,
    capacity: usize,
    align: usize,
    /// The elements that it holds, and where the first is.
    held: Range<usize>,
    start: *mut u8,
    /// For each of the band's two seams, its memory and the elements that its wedge uses.
    seams: [(ElementRange, Range<usize>); 2],
}

impl<'a> StripBuffer<'a> {
    /// `None` unless the array is a temporary. `worker` counts those that sweep at the same time.
    pub fn new(run: &SweepRun<'a>, position: usize, band: usize, worker: usize) -> Option<Self> {
        let (&SweepRun { schedule, offsets, base, .. }, datum) = (run, run.data[position]);
        let (array, &Places { buffer, capacity, .. }) =
            (&schedule.arrays[position], offsets.temporaries[position].as_ref()?);
        let memory =
            base.wrapping_add(offsets.workers.start + worker * offsets.workers.len() + buffer);
        let seams = [band, band + 1].map(|band| {
            let memory = offsets.seam(base, position, band).expect("it is a temporary");
            (memory, if memory.len > 0 { schedule.around_seam(array, band) } else { 0..0 })
        });
        Some(Self {
            array,
            datum,
            memory,
            capacity,
            align: offsets.align,
            held: 0..0,
            start: memory,
            seams,
        })
    }

    /// Makes room for the `elements`. `next_key` gives that of a step's next point.
    ///
    /// # Safety
    ///
    /// Nothing else uses the buffer's memory meanwhile.
    #[inline]
    pub unsafe fn hold(&mut self, elements: &Range<usize>, next_key: impl Fn(usize) -> Key) {
        if !elements.is_empty() && elements.end > self.held.end {
            let needed = self.array.users.iter().map(|&(step, low)| next_key(step) + low);
            let first_needed = self.array.elements.count_before(needed.fold(Key::MAX, Key::min));
            // SAFETY: the caller's contract.
            unsafe { self.extend(first_needed, elements) };
        }
    }

    /// Where the elements of `range` are, which it has been told to hold.
    #[inline]
    pub fn start_of(&self, range: &ElementRange) -> *mut u8 {
        if range.len == 0 {
            return self.start;
        }
        assert!(self.held.start <= range.skipped, "a strip buffer keeps what is still needed");
        self.address(range.skipped)
    }

    /// # Safety
    ///
    /// As for `hold`.
    #[inline]
    unsafe fn extend(&mut self, first_needed: usize, elements: &Range<usize>) {
        let bytes = self.array.element_bytes;
        if first_needed >= self.held.end || elements.end - self.held.start > self.capacity {
            let kept = first_needed..self.held.end.max(first_needed);
            // The step's first element starts a cache line, so that none of its vectors spans two.
            let before = (elements.start - kept.start) * bytes;
            let start = self.memory.wrapping_add(before.wrapping_neg() & (self.align - 1));
            if !kept.is_empty() {
                // SAFETY: the buffer holds these, and has room for them at `start`.
                unsafe { ptr::copy(self.address(kept.start), start, kept.len() * bytes) };
            }
            (self.held, self.start) = (kept, start);
        }
        assert!(
            elements.end - self.held.start <= self.capacity,
            "a strip buffer has room for a strip"
        );
        if let Some(block) = self.array.lifetime.as_ref().and_then(|it| it.zeros_outside.as_ref()) {
            // SAFETY: there is room for these.
            unsafe {
                zero_outside(
                    block,
                    self.datum,
                    self.held.end..elements.end,
                    self.address(self.held.end),
                )
            };
        }
        self.held.end = elements.end;
    }

    /// Gives the seams what they need of the elements that a step has just `written`.
    ///
    /// # Safety
    ///
    /// The buffer holds them, and they lie in its band.
    #[inline]
    pub unsafe fn save(&self, written: &ElementRange) {
        let bytes = self.array.element_bytes;
        for (memory, needed) in &self.seams {
            let both =
                needed.start.max(written.skipped)..needed.end.min(written.skipped + written.len);
            if !both.is_empty() {
                // SAFETY: the buffer holds these, and the seam has room for all that it needs.
                unsafe {
                    let to = memory.start.add((both.start - memory.skipped) * bytes);
                    ptr::copy_nonoverlapping(self.address(both.start), to, both.len() * bytes);
                }
            }
        }
    }

    #[inline]
    fn address(&self, element: usize) -> *mut u8 {
        self.start.wrapping_add((element - self.held.start) * self.array.element_bytes)
    }
}
