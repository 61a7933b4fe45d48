//! Running a group's schedule on the workers: first the bands, and then the wedges.

use std::alloc::Layout as Allocation;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::buffers::{Offsets, StripBuffer};
use super::faults::Faults;
use super::frame::{Distances, Key};
use super::grouping::Group;
use super::schedule::{Schedule, Step, StepUse};
use crate::backend::cpu::{StripKernel, StripRun};
use crate::data::{Access, AccessList, Datum, ElementRange, Memory};
use crate::error::{Error, Result};
use crate::executor::Workers;
use crate::graph::Kind;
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

/// What a sweep has left to be done, in the order of its tasks.
pub(in crate::plan) struct Outcome<'a> {
    sweep: &'a Sweep,
    memory: Memory,
    /// By step.
    errors: Vec<Option<Error>>,
    /// The time that all workers have spent on each step, if the flow keeps a timeline.
    times: Vec<Duration>,
    next_step: usize,
}

/// One run of a sweep.
struct Running<'a> {
    sweep: &'a Sweep,
    steps: &'a [Step],
    /// By array.
    data: Vec<&'a Datum>,
    /// By step.
    states: Vec<StepState<'a>>,
    faults: Faults<'a>,
    base: *mut u8,
    is_timed: bool,
}

// SAFETY: the schedule keeps the workers apart in the memory at `base`.
unsafe impl Sync for Running<'_> {}

struct StepState<'a> {
    run: StripRun<'a>,
    accesses: AccessList<'a>,
    nanoseconds: AtomicU64,
}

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
    /// nothing, if there is no memory for the buffers.
    ///
    /// # Safety
    ///
    /// It is the group's turn, with `data` by slot that is like what it was recorded with. All of that
    /// but the temporaries in strip buffers has been prepared for the members.
    pub unsafe fn run<'a>(
        &'a self,
        turns: usize,
        data: &[Arc<Datum>],
        recycler: &Recycler,
        workers: &Workers<'_>,
    ) -> Option<Outcome<'a>> {
        let schedule = &*self.schedule;
        // With a wider alignment, the allocator would touch every page.
        let memory = recycler.take(Allocation::from_size_align(self.offsets.bytes, 1).ok()?)?;
        let steps = &schedule.steps[..schedule.steps.len() / schedule.turns * turns];
        let data = Vec::from_iter(schedule.arrays.iter().map(|it| &*data[it.slot as usize]));
        let state = |step: &Step| StepState {
            run: StripRun::new(self.kernel(step)),
            accesses: AccessList(
                step.uses
                    .iter()
                    .map(|it| Access { datum: data[it.array], mode: it.mode })
                    .collect(),
            ),
            nanoseconds: AtomicU64::new(0),
        };
        let (states, faults) = (steps.iter().map(state).collect(), Faults::new(steps));
        let (base, is_timed) = (self.offsets.base(memory.start()), workers.journal().is_some());
        let running = Running { sweep: self, steps, data, states, faults, base, is_timed };
        // SAFETY: the caller's contract, and the memory has the size that the offsets need.
        unsafe { running.run(workers) };
        let times = running
            .states
            .iter()
            .map(|it| Duration::from_nanos(it.nanoseconds.load(Relaxed)))
            .collect();
        Some(Outcome {
            sweep: self,
            memory,
            errors: running.faults.into_errors(),
            times,
            next_step: 0,
        })
    }

    fn kernel(&self, step: &Step) -> &StripKernel {
        self.kernels[step.member].as_ref().expect("a step is a kernel")
    }
}

impl Outcome<'_> {
    /// Takes the next step, of which `commit` or its error then tells the outcome.
    pub fn next_step(&mut self) -> usize {
        self.next_step += 1;
        self.next_step - 1
    }

    /// That step's share of the time of all.
    pub fn share_of_time(&self, step: usize) -> f64 {
        self.times[step].as_secs_f64() / self.times.iter().sum::<Duration>().as_secs_f64().max(1e-9)
    }

    /// Stores the results of the step's reductions, or returns its error.
    ///
    /// # Safety
    ///
    /// It is the turn of the step's task with `accesses`, none of which a failure has poisoned.
    pub unsafe fn commit(&self, step: usize, accesses: &[Access]) -> Result<()> {
        if let Some(error) = &self.errors[step] {
            return Err(error.clone());
        }
        let Sweep { schedule, offsets, .. } = self.sweep;
        let kernel = self.sweep.kernel(&schedule.steps[step]);
        let totals = offsets.base(self.memory.start()).wrapping_add(offsets.totals[step]);
        kernel.stack_size().run(|| {
            // SAFETY: only a failure, of this step or of one that it reads from, leaves points out.
            unsafe { kernel.commit(accesses, totals) };
            Ok(())
        })
    }

    pub fn recycle(self, recycler: &Recycler) {
        recycler.give(self.memory);
    }
}

impl Running<'_> {
    /// # Safety
    ///
    /// As for `Sweep::run`.
    unsafe fn run(&self, workers: &Workers<'_>) {
        let (schedule, identity) = (&*self.sweep.schedule, self.sweep as *const Sweep as usize);
        let idle_buffers = Mutex::new(Vec::from_iter((0..self.sweep.workers).rev()));
        // SAFETY: the caller's contract. Each band and each wedge runs once, and the bands come first.
        unsafe {
            self.clear_seams();
            workers.for_each(schedule.bands, (identity, 0), &|bands| {
                let worker = idle_buffers.lock().pop().expect("each worker has buffers");
                bands.for_each(|band| self.on_stack(|| self.run_band(band, worker)));
                idle_buffers.lock().push(worker);
            });
            workers.for_each(schedule.bands - 1, (identity, 1), &|wedges| {
                wedges.for_each(|wedge| self.on_stack(|| self.run_wedge(&[wedge + 1])));
            });
            // A view that wraps is given all of its array, so nothing else may write that meanwhile.
            if schedule.wraps {
                self.on_stack(|| self.run_wedge(&[0, schedule.bands]));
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
        let Sweep { schedule, offsets, .. } = self.sweep;
        for (at, array) in schedule.arrays.iter().enumerate() {
            let Some(block) = array.lifetime.as_ref().and_then(|it| it.zeros_outside) else {
                continue;
            };
            for band in 0..=schedule.bands {
                let Some(memory) = offsets.seam(self.base, at, band).filter(|it| it.len > 0) else {
                    continue;
                };
                let needed = schedule.around_seam(array, band);
                // SAFETY: a seam has room for what it needs.
                unsafe {
                    let start =
                        memory.start.add((needed.start - memory.skipped) * array.element_bytes);
                    zero_outside(&block, self.data[at], needed, start);
                }
            }
        }
    }

    /// # Safety
    ///
    /// No other call has the band, or meanwhile the buffers of that `worker`.
    unsafe fn run_band(&self, band: usize, worker: usize) {
        let Sweep { schedule, offsets, .. } = self.sweep;
        let (start, end) = (schedule.seam(band), schedule.seam(band + 1));
        // The points of each step that have yet to run.
        let mut left = Vec::from_iter(
            self.steps.iter().map(|it| schedule.first_after(it, start)..schedule.done_at(it, end)),
        );
        let buffer = |array| StripBuffer::new((schedule, offsets), self.base, array, band, worker);
        let mut buffers = Vec::from_iter(self.data.iter().copied().enumerate().map(buffer));
        let next_key = |step: &Step, left: &Range<usize>| {
            (!left.is_empty()).then(|| schedule.frame.key_at(&step.kernel.points, left.start))
        };
        let firsts = self
            .steps
            .iter()
            .zip(&left)
            .filter_map(|(step, left)| Some(next_key(step, left)? + step.lag));
        let mut key: Key = firsts.min().unwrap_or(0);
        while left.iter().any(|it| !it.is_empty()) {
            key += schedule.strip;
            for (at, step) in self.steps.iter().enumerate() {
                let positions = left[at].start..schedule.done_at(step, key).min(left[at].end);
                if positions.is_empty() {
                    continue;
                }
                let in_buffer = |array: usize, elements| {
                    let (buffer, array) = (buffers[array].as_mut()?, &schedule.arrays[array]);
                    let needed = array.users.iter().filter_map(|&(user, low)| {
                        Some(next_key(self.steps.get(user)?, &left[user])? + low)
                    });
                    let first_needed =
                        || schedule.frame.count_before(&array.elements, needed.min().unwrap_or(0));
                    // SAFETY: the caller's contract, and a step uses a temporary only within its band.
                    Some(unsafe { buffer.hold(elements, first_needed) })
                };
                // SAFETY: by the step's lag and lead, all that conflicts with these points has run, or comes later.
                unsafe { self.run_points(at, positions.clone(), in_buffer) };
                left[at].start = positions.end;
            }
        }
        // SAFETY: as above.
        buffers.iter().flatten().for_each(|buffer| unsafe { buffer.save(usize::MAX) });
    }

    /// Runs what the bands have left at the seams before these `bands`.
    ///
    /// # Safety
    ///
    /// The bands have run. No other call has the seams, and none runs beside one for the outer two.
    unsafe fn run_wedge(&self, bands: &[usize]) {
        let Sweep { schedule, offsets, .. } = self.sweep;
        for (at, step) in self.steps.iter().enumerate() {
            for &band in bands {
                let seam = schedule.seam(band);
                let start = if band == 0 { 0 } else { schedule.done_at(step, seam) };
                let end = if band == schedule.bands {
                    step.kernel.points.len()
                } else {
                    schedule.first_after(step, seam)
                };
                if start < end {
                    // SAFETY: the earlier steps have run here, and the seams are far enough apart.
                    unsafe {
                        self.run_points(at, start..end, |array, _| {
                            offsets.seam(self.base, array, band)
                        })
                    };
                }
            }
        }
    }

    /// `temporary` is given each array with the elements that the points use, and tells where a temporary has them.
    ///
    /// # Safety
    ///
    /// The positions are not empty, and it is their turn.
    #[inline]
    unsafe fn run_points(
        &self,
        at: usize,
        positions: Range<usize>,
        mut temporary: impl FnMut(usize, Range<usize>) -> Option<ElementRange>,
    ) {
        if !self.faults.allow(at, &positions) {
            return;
        }
        let (Sweep { schedule, offsets, .. }, step) = (self.sweep, &self.steps[at]);
        let Schedule { frame, arrays, .. } = &**schedule;
        let [first, last] =
            [positions.start, positions.end - 1].map(|it| frame.key_at(&step.kernel.points, it));
        let range = |&StepUse { array, distances, .. }: &StepUse| {
            // SAFETY: the group has declared the datum.
            let whole = unsafe { ElementRange::of(self.data[array]) };
            let (Some(Distances { low, high, wraps }), own) = (distances, &arrays[array]) else {
                return whole;
            };
            let before = |key| frame.count_before(&own.elements, key);
            let mut elements = before(first + low)..before(last + high + 1);
            if !own.is_written
                || (wraps
                    && (first + low < frame.key_of_row(0)
                        || last + high >= frame.key_of_row(own.elements.extents()[0] as i64)))
            {
                elements = 0..own.elements.len();
            }
            temporary(array, elements.clone()).unwrap_or_else(|| {
                let start = whole.start.wrapping_add(elements.start * own.element_bytes);
                ElementRange { start, skipped: elements.start, len: elements.len() }
            })
        };
        let ranges = SmallVec::<[_; 12]>::from_iter(step.uses.iter().map(range));
        let (state, started) = (&self.states[at], self.is_timed.then(Instant::now));
        let outcome = unwind::catch(|| {
            // SAFETY: the caller's contract, and the ranges follow the kernel's footprints.
            unsafe {
                state.run.run(
                    positions.clone(),
                    &state.accesses,
                    &ranges,
                    self.base.add(offsets.totals[at]),
                )
            };
            Ok(())
        });
        started
            .inspect(|it| _ = state.nanoseconds.fetch_add(it.elapsed().as_nanos() as u64, Relaxed));
        outcome.unwrap_or_else(|error| self.faults.add(at, &positions, error));
    }
}
