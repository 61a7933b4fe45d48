//! One worker's sweep through one band.

use std::ops::Range;

use super::buffers::StripBuffer;
use super::frame::Key;
use super::schedule::{FAR_AWAY, Step};
use super::sweep::SweepRun;
use crate::kernel::ElementRange;

pub(super) struct Band<'a> {
    run: &'a SweepRun<'a>,
    /// By step.
    cursors: Vec<Cursor>,
    /// By array, for the temporaries.
    buffers: Vec<Option<StripBuffer<'a>>>,
    /// For each view of the running step.
    ranges: Vec<ElementRange>,
}

/// How far a step has come.
struct Cursor {
    /// The positions that have yet to run.
    left: Range<usize>,
    /// The key of the next position.
    key: Key,
}

impl Cursor {
    #[inline]
    fn new(step: &Step, left: Range<usize>) -> Self {
        Self { key: if left.is_empty() { FAR_AWAY } else { step.points.key_at(left.start) }, left }
    }
}

impl<'a> Band<'a> {
    /// `worker` counts those that sweep at the same time.
    pub fn new(run: &'a SweepRun<'a>, band: usize, worker: usize) -> Self {
        let (start, end) = (run.schedule.seam(band), run.schedule.seam(band + 1));
        let cursor = |step: &Step| Cursor::new(step, step.first_after(start)..step.done_at(end));
        let buffers =
            (0..run.data.len()).map(|array| StripBuffer::new(run, array, band, worker)).collect();
        Self { run, cursors: run.steps.iter().map(cursor).collect(), buffers, ranges: Vec::new() }
    }

    /// # Safety
    ///
    /// No other call has the band, or meanwhile the buffers of its worker. No wedge runs yet.
    pub unsafe fn run(mut self) {
        let SweepRun { schedule, steps, faults, .. } = self.run;
        let mut key =
            steps.iter().zip(&self.cursors).map(|(step, it)| it.key + step.lag).min().unwrap_or(0);
        while self.cursors.iter().any(|it| !it.left.is_empty()) {
            key += schedule.strip;
            for (at, step) in steps.iter().enumerate() {
                let Range { start, end } = self.cursors[at].left;
                let positions = start..step.done_at(key).min(end);
                if positions.is_empty() {
                    continue;
                }
                if faults.allow(at, &positions) {
                    // SAFETY: by the step's lag and lead, all that conflicts with these points has run or comes later.
                    unsafe { self.run_points(at, step, positions.clone()) };
                }
                self.cursors[at] = Cursor::new(step, positions.end..end);
            }
        }
    }

    /// # Safety
    ///
    /// They are the step's next points, and it is their turn.
    #[inline(always)]
    unsafe fn run_points(&mut self, at: usize, step: &Step, positions: Range<usize>) {
        let Self { run, cursors, buffers, ranges } = self;
        let keys = cursors[at].key..step.points.key_at(positions.end - 1) + 1;
        ranges.clear();
        for view in step.views() {
            let elements = run.schedule.elements_used(view, &keys);
            if let Some(buffer) = &mut buffers[view.array] {
                // SAFETY: the buffers are this band's.
                unsafe {
                    buffer.hold(&elements, |step| cursors.get(step).map_or(FAR_AWAY, |it| it.key))
                };
            }
            ranges.push(run.in_memory(view.array, elements));
        }
        // A buffer can slide for a step's second view of it, so no address is taken before all have.
        for (view, range) in step.views().zip(&mut *ranges) {
            buffers[view.array].iter().for_each(|buffer| range.start = buffer.start_of(range));
        }
        // SAFETY: the caller's contract. The ranges follow the kernel's footprints, and it writes only in the band.
        unsafe {
            run.run_points(at, positions, ranges);
            for (view, range) in step.views().zip(&*ranges).filter(|it| it.0.mode.writes()) {
                buffers[view.array].iter().for_each(|buffer| buffer.save(range));
            }
        }
    }
}
