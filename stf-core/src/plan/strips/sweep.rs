//! Running a group's schedule on the workers: first the bands, and then the wedges.

use std::alloc::Layout as Allocation;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::band::Band;
use super::buffers::Offsets;
use super::faults::Faults;
use super::grouping::Group;
use super::schedule::{Schedule, Step, StepUse};
use crate::backend::cpu::{StripKernel, StripRun};
use crate::data::{Access, AccessList, Datum, Memory};
use crate::error::Result;
use crate::executor::Workers;
use crate::graph::Kind;
use crate::kernel::ElementRange;
use crate::plan::recycling::{Recycler, zero_outside};
use crate::stack::StackSize;
use crate::sync::Mutex;
use crate::unwind;

/// A group in the form in which it runs.
pub(in crate::plan) struct Sweep {
    schedule: Arc<Schedule>,
    /// By member; `None` for a swap.
    kernels: Vec<Option<StripKernel>>,
    stack_size: StackSize,
    offsets: Offsets,
    /// How many bands can run at once.
    workers: usize,
}

/// One run of a sweep. Afterwards it has the outcome of each step.
pub(in crate::plan) struct SweepRun<'a> {
    sweep: &'a Sweep,
    pub(super) schedule: &'a Schedule,
    pub(super) offsets: &'a Offsets,
    /// Those of the turns that it makes.
    pub(super) steps: &'a [Step],
    /// By array.
    pub(super) data: Vec<&'a Datum>,
    /// By array: all its elements, which a temporary has nowhere.
    wholes: Vec<ElementRange>,
    /// By step.
    runs: Vec<StripRun<'a>>,
    /// By step, if the flow keeps a timeline.
    nanoseconds: Vec<AtomicU64>,
    pub(super) faults: Faults<'a>,
    memory: Memory,
    /// What the offsets count from.
    pub(super) base: *mut u8,
}

// SAFETY: the schedule keeps the workers apart in all the memory that it points at.
unsafe impl Sync for SweepRun<'_> {}

impl Sweep {
    /// `data` is by slot.
    pub fn new(Group { items, schedule }: &Group<'_>, data: &[Arc<Datum>], workers: usize) -> Self {
        let kernels = Vec::from_iter(items.iter().map(|item| match item.kind {
            Kind::Task(task) => StripKernel::new(&task.op),
            Kind::Loop(..) => unreachable!("a member is a task"),
        }));
        let stack_size = kernels.iter().flatten().map(StripKernel::stack_size).max();
        let stack_size = stack_size.expect("a group has a kernel");
        let totals = Vec::from_iter(
            schedule
                .steps
                .iter()
                .flat_map(|it| &kernels[it.member])
                .map(StripKernel::totals_layout),
        );
        let aligns =
            schedule.arrays.iter().filter_map(|it| data[it.slot as usize].allocation().ok());
        let (align, workers) =
            (aligns.map(|it| it.align()).max().unwrap_or(1), workers.min(schedule.bands));
        let offsets = Offsets::new(schedule, &totals, align, workers);
        Self { schedule: Arc::clone(schedule), kernels, stack_size, offsets, workers }
    }

    /// What one worker's strip buffers take.
    pub fn buffer_bytes(&self) -> usize {
        self.offsets.buffer_bytes()
    }

    /// Runs the kernels of that many `turns`, which is at most those of the schedule. Returns `None`, having run
    /// nothing, if there is no memory for the buffers or the stack.
    ///
    /// # Safety
    ///
    /// It is the group's turn, with `data` by slot that is like what it was recorded with. All of that
    /// but the temporaries in strip buffers has been prepared for the members.
    pub unsafe fn run<'a>(
        &'a self,
        turns: usize,
        data: &'a [Arc<Datum>],
        recycler: &Recycler,
        workers: &Workers<'_>,
    ) -> Option<SweepRun<'a>> {
        let Self { schedule, kernels, offsets, .. } = self;
        // With a wider alignment, the allocator would touch every page.
        let memory = recycler.take(Allocation::from_size_align(offsets.bytes, 1).ok()?)?;
        let (steps, base) = (
            &schedule.steps[..schedule.steps.len() / schedule.turns * turns],
            offsets.base(memory.start()),
        );
        let data = Vec::from_iter(schedule.arrays.iter().map(|it| &*data[it.slot as usize]));
        let open = |(step, &totals): (&Step, &usize)| {
            let kernel = kernels[step.member].as_ref().expect("a step is a kernel");
            let access = |it: &StepUse| Access { datum: data[it.array], mode: it.mode };
            // SAFETY: the caller's contract, and no member reads a scalar that another writes.
            unsafe {
                StripRun::new(
                    kernel,
                    &AccessList(step.uses.iter().map(access).collect()),
                    base.add(totals),
                )
            }
        };
        let runs = self
            .stack_size
            .run(|| Ok(steps.iter().zip(&offsets.totals).map(open).collect()))
            .ok()?;
        let wholes = data
            .iter()
            // SAFETY: the group has declared them.
            .map(|it| ElementRange { start: unsafe { it.start() }, skipped: 0, len: it.len() })
            .collect();
        let nanoseconds =
            workers.journal().iter().flat_map(|_| steps).map(|_| AtomicU64::new(0)).collect();
        let faults = Faults::new(steps);
        let run = SweepRun {
            sweep: self,
            schedule,
            offsets,
            steps,
            data,
            wholes,
            runs,
            nanoseconds,
            faults,
            memory,
            base,
        };
        // SAFETY: the caller's contract, and the memory has the size that the offsets need.
        unsafe { run.run(workers) };
        Some(run)
    }
}

impl SweepRun<'_> {
    /// That step's share of the time of all.
    pub fn share_of_time(&self, step: usize) -> f64 {
        let all: u64 = self.nanoseconds.iter().map(|it| it.load(Relaxed)).sum();
        self.nanoseconds.get(step).map_or(0, |it| it.load(Relaxed)) as f64 / all.max(1) as f64
    }

    /// Stores the results of the step's reductions, or returns its error.
    ///
    /// # Safety
    ///
    /// It is the turn of the step's task, and no failure has poisoned what that reads.
    pub unsafe fn commit(&self, step: usize) -> Result<()> {
        self.faults.outcome(step)?;
        self.sweep.stack_size.run(|| {
            // SAFETY: only a failure, of this step or of one that it reads from, leaves points out.
            unsafe { self.runs[step].commit() };
            Ok(())
        })
    }

    pub fn recycle(self, recycler: &Recycler) {
        recycler.give(self.memory);
    }

    /// # Safety
    ///
    /// As for `Sweep::run`.
    unsafe fn run(&self, workers: &Workers<'_>) {
        let (&Schedule { bands, wraps, .. }, identity) =
            (self.schedule, std::ptr::from_ref(self.sweep).addr());
        let idle_buffers = Mutex::new(Vec::from_iter((0..self.sweep.workers).rev()));
        // SAFETY: the caller's contract. Each band and each wedge runs once, and the bands come first.
        unsafe {
            self.clear_seams();
            workers.for_each(bands, (identity, 0), &|bands| {
                let worker = idle_buffers.lock().pop().expect("each worker has buffers");
                bands.for_each(|band| self.on_stack(|| Band::new(self, band, worker).run()));
                idle_buffers.lock().push(worker);
            });
            workers.for_each(bands - 1, (identity, 1), &|wedges| {
                wedges.for_each(|wedge| self.on_stack(|| self.run_wedge(&[wedge + 1])));
            });
            // A view that wraps is given all of its array, so nothing else may write that meanwhile.
            if wraps {
                self.on_stack(|| self.run_wedge(&[0, bands]));
            }
        }
    }

    /// If there is no stack, or the sweep itself panics, every step fails.
    fn on_stack(&self, work: impl FnOnce()) {
        let work = || {
            work();
            Ok(())
        };
        if let Err(error) = self.sweep.stack_size.run(|| unwind::catch(work)) {
            (0..self.steps.len()).for_each(|step| self.faults.add(step, &(0..0), error.clone()));
        }
    }

    /// Zeroes what the wedges may read of a temporary, and no step writes.
    ///
    /// # Safety
    ///
    /// Nothing runs yet.
    unsafe fn clear_seams(&self) {
        for (at, array) in self.schedule.arrays.iter().enumerate() {
            let Some(block) = array.lifetime.as_ref().and_then(|it| it.zeros_outside) else {
                continue;
            };
            for band in 0..=self.schedule.bands {
                let Some(memory) = self.offsets.seam(self.base, at, band).filter(|it| it.len > 0)
                else {
                    continue;
                };
                let needed = self.schedule.around_seam(array, band);
                // SAFETY: a seam has room for what it needs.
                unsafe {
                    let start =
                        memory.start.add((needed.start - memory.skipped) * array.element_bytes);
                    zero_outside(&block, self.data[at], needed, start);
                }
            }
        }
    }

    /// Runs what the bands have left at the seams before these `bands`.
    ///
    /// # Safety
    ///
    /// The bands have run. No other call has the seams, and none runs beside one for the outer two.
    unsafe fn run_wedge(&self, bands: &[usize]) {
        let Self { schedule, offsets, .. } = self;
        for (at, step) in self.steps.iter().enumerate() {
            for &band in bands {
                let seam = schedule.seam(band);
                let start = if band == 0 { 0 } else { step.done_at(seam) };
                let end =
                    if band == schedule.bands { step.points.len } else { step.first_after(seam) };
                if start >= end || !self.faults.allow(at, &(start..end)) {
                    continue;
                }
                let keys = step.points.key_at(start)..step.points.key_at(end - 1) + 1;
                let range = |it: &StepUse| {
                    let in_memory = || self.in_memory(it.array, schedule.elements_used(it, &keys));
                    offsets.seam(self.base, it.array, band).unwrap_or_else(in_memory)
                };
                let ranges = Vec::from_iter(step.views().map(range));
                // SAFETY: the earlier steps have run here, and the seams are far enough apart.
                unsafe { self.run_points(at, start..end, &ranges) };
            }
        }
    }

    /// Where some elements of an array are, if it is no temporary.
    #[inline]
    pub(super) fn in_memory(&self, array: usize, elements: Range<usize>) -> ElementRange {
        let start = self.wholes[array]
            .start
            .wrapping_add(elements.start * self.schedule.arrays[array].element_bytes);
        ElementRange { start, skipped: elements.start, len: elements.len() }
    }

    /// # Safety
    ///
    /// It is the turn of these points, and the `ranges` hold the elements that they use.
    #[inline(always)]
    pub(super) unsafe fn run_points(
        &self,
        step: usize,
        positions: Range<usize>,
        ranges: &[ElementRange],
    ) {
        let clock = self.nanoseconds.get(step).map(|total| (total, Instant::now()));
        // SAFETY: the caller's contract.
        let outcome = unwind::contain(|| unsafe { self.runs[step].run(positions.clone(), ranges) });
        if let Some((total, started)) = clock {
            total.fetch_add(started.elapsed().as_nanos() as u64, Relaxed);
        }
        outcome.unwrap_or_else(|error| self.faults.add(step, &positions, error));
    }
}
