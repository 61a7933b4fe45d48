//! Streams and events. Little runs until the host waits, and then what was enqueued last tends to
//! go first, so a wait that is missing gives a wrong result.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::{c_int, c_uint};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use crate::calls::{NOT_READY, count, exports, intercept};
use crate::devices::{MULTIPROCESSORS, current};
use crate::graphs::Execution;
use crate::kernels::Grid;
use crate::memory::Memory;
use crate::queues::{Queue, Queues};
use crate::{Machine, Quirk, demand, machine};

/// A stream, and how many of its operations.
type Moment = (usize, usize);

type Time = Arc<OnceLock<Instant>>;

pub enum Operation {
    Wait(Moment),
    Allocate(usize),
    Free(usize),
    Fill {
        address: usize,
        value: u8,
        bytes: usize,
    },
    /// Each side is an address, and the GPU whose memory it should be.
    Copy {
        to: (usize, Option<usize>),
        from: (usize, Option<usize>),
        bytes: usize,
    },
    Launch(Box<Grid>),
    Routine(Box<dyn Fn(&Memory)>),
    Graph(Box<Execution>),
    /// Of an event, with its time if it has one.
    Record(Option<Time>),
}

#[derive(Clone, Copy)]
struct Stream {
    gpu: usize,
    hardware_queue: Queue,
    enqueued: usize,
    done: usize,
    is_destroyed: bool,
}

struct Event {
    gpu: usize,
    record: Option<Moment>,
    /// Unless timing is disabled.
    time: Option<Time>,
    /// Whether a thread that waits for it sleeps.
    is_blocking: bool,
}

#[derive(Default)]
pub struct Streams {
    streams: BTreeMap<usize, Stream>,
    events: BTreeMap<usize, Event>,
    /// The operations of each stream that has some, numbered in the order of all.
    queues: BTreeMap<usize, VecDeque<(usize, Operation)>>,
    hardware: Queues,
    serial: usize,
    /// How far the events' clock is ahead of the host's.
    skipped: Duration,
}

impl Streams {
    fn next_serial(&mut self) -> usize {
        self.serial += 1;
        self.serial
    }

    /// One that the current context may use.
    fn own(&mut self, handle: usize) -> &mut Stream {
        let stream = self.streams.get_mut(&handle).filter(|it| !it.is_destroyed);
        demand!(
            stream.as_ref().is_some_and(|it| it.gpu == current()),
            "stream {handle} is not of the current context"
        );
        stream.expect("it was just checked")
    }

    fn event(&mut self, handle: usize) -> &mut Event {
        demand!(self.events.contains_key(&handle), "there is no event {handle}");
        self.events.get_mut(&handle).expect("it was just checked")
    }

    fn has_passed(&self, (stream, operations): Moment) -> bool {
        self.streams[&stream].done >= operations
    }

    fn is_complete(&mut self, event: usize) -> bool {
        let record = self.event(event).record;
        record.is_none_or(|moment| self.has_passed(moment))
    }

    fn running_kernels(&self) -> impl Iterator<Item = (Moment, &Grid)> {
        self.queues.iter().filter_map(|(stream, queue)| match &queue[0].1 {
            Operation::Launch(grid) if grid.has_started() => {
                Some(((*stream, self.streams[stream].done + 1), &**grid))
            }
            _ => None,
        })
    }

    /// A cooperative launch starts only when all its blocks fit beside those of the others.
    fn can_run(&self, operation: &Operation) -> bool {
        match operation {
            Operation::Wait(moment) => self.has_passed(*moment),
            Operation::Launch(grid) if !grid.has_started() && Quirk::SerialKernels.is_present() => {
                self.running_kernels().all(|(_, other)| other.gpu != grid.gpu)
            }
            Operation::Launch(grid) if !grid.has_started() && grid.reserved > 0.0 => {
                let others = self.running_kernels().filter(|(_, other)| other.gpu == grid.gpu);
                grid.reserved + others.map(|(_, other)| other.reserved).sum::<f64>()
                    <= *MULTIPROCESSORS as f64 + 1e-9
            }
            _ => true,
        }
    }
}

impl Machine {
    /// Runs a little of one stream, and returns whether there was any.
    fn step(&mut self) -> bool {
        let streams = &mut self.streams;
        let heads = streams.queues.iter().filter(|(stream, queue)| {
            let (serial, operation) = &queue[0];
            !streams.hardware.holds_back(streams.streams[stream].hardware_queue, *serial)
                && streams.can_run(operation)
        });
        let mut runnable: Vec<_> = heads.map(|(&stream, queue)| (queue[0].0, stream)).collect();
        runnable.sort_unstable();
        let chosen =
            if self.random.u8(..4) > 0 { runnable.last() } else { self.random.choice(&runnable) };
        let Some(&(serial, stream)) = chosen else { return false };
        let is_busy = |it: &&(usize, usize)| {
            matches!(streams.queues[&it.1][0].1, Operation::Launch(_) | Operation::Copy { .. })
        };
        count("overlaps", (runnable.iter().filter(is_busy).count() > 1).into());

        let (Stream { gpu, hardware_queue, .. }, memory) =
            (streams.streams[&stream], &mut self.memory);
        streams.hardware.start(hardware_queue, serial);
        let queue = streams.queues.get_mut(&stream).expect("it was chosen");
        match &mut queue[0].1 {
            Operation::Wait(_) => {}
            Operation::Allocate(address) => memory.allocate(*address),
            Operation::Free(address) => memory.free(*address),
            &mut Operation::Fill { address, value, bytes } => {
                memory.check(address, bytes, Some(gpu));
                // SAFETY: the memory was just checked.
                unsafe { (address as *mut u8).write_bytes(value, bytes) };
            }
            &mut Operation::Copy { to, from, bytes } => {
                [to, from].into_iter().for_each(|(address, gpu)| memory.check(address, bytes, gpu));
                // SAFETY: the memory was just checked.
                unsafe { (to.0 as *mut u8).copy_from(from.0 as *const u8, bytes) };
            }
            Operation::Launch(grid) => {
                if !grid.advance(memory, &mut self.kernels.stacks, &mut self.random) {
                    return true;
                }
            }
            Operation::Graph(graph) => {
                if !graph.advance(gpu, memory, &mut self.kernels.stacks, &mut self.random) {
                    return true;
                }
            }
            Operation::Routine(routine) => routine(memory),
            Operation::Record(time) => {
                _ = time.as_ref().map(|it| it.set(Instant::now() + streams.skipped))
            }
        }
        queue.pop_front();
        if queue.is_empty() {
            streams.queues.remove(&stream);
        }
        streams.streams.get_mut(&stream).expect("it was chosen").done += 1;
        true
    }
}

pub fn enqueue(stream: usize, operation: Operation) {
    let machine = &mut *machine();
    let (serial, own) = (machine.streams.next_serial(), machine.streams.own(stream));
    own.enqueued += 1;
    let hardware_queue = own.hardware_queue;
    machine.streams.hardware.push(hardware_queue, serial);
    machine.streams.queues.entry(stream).or_default().push_back((serial, operation));
    if machine.random.u8(..8) == 0 {
        machine.step();
    }
}

fn run_until(moment: Moment) {
    loop {
        let mut machine = machine();
        for _ in 0..16 {
            if machine.streams.has_passed(moment) {
                return;
            }
            demand!(machine.step(), "deadlock: the host waits, and no stream can go on");
        }
        drop(machine);
        // A kernel may be spinning for one that another thread is about to launch.
        thread::yield_now();
    }
}

/// What loading a module does, among other calls.
pub fn finish_running_kernels() {
    let (gpu, machine) = (current(), machine());
    let running = machine.streams.running_kernels().filter(|(_, grid)| grid.gpu == gpu);
    let graphs = machine.streams.queues.iter().filter_map(|(handle, queue)| {
        let stream = &machine.streams.streams[handle];
        let is_running = matches!(&queue[0].1, Operation::Graph(graph) if graph.has_started);
        (is_running && stream.gpu == gpu).then_some((*handle, stream.done + 1))
    });
    let ends: Vec<_> = running.map(|(end, _)| end).chain(graphs).collect();
    drop(machine);
    ends.into_iter().for_each(run_until);
}

/// Polling one event counts as one call, so that the number of calls does not depend on timing. The
/// streams stand still at first, so a brief poll ends in `cuEventSynchronize`, where tests count it.
#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: usize) -> c_int {
    thread_local! {
        static LAST_REFUSAL: Cell<Option<(usize, Instant)>> = const { Cell::new(None) };
    }
    if let Some((_, since)) = LAST_REFUSAL.get().filter(|it| it.0 == event) {
        let machine = &mut *machine();
        if since.elapsed() > Duration::from_micros(300) {
            machine.step();
        }
        if !machine.streams.is_complete(event) {
            return NOT_READY;
        }
    }
    intercept("cuEventQuery").unwrap_or_else(|| {
        let machine = &mut *machine();
        machine.step();
        let is_complete = machine.streams.is_complete(event);
        LAST_REFUSAL.set((!is_complete).then(|| (event, Instant::now())));
        if is_complete { 0 } else { NOT_READY }
    })
}

/// For tests: puts the events' clock forward.
#[unsafe(no_mangle)]
extern "C" fn sim_skip_seconds(seconds: u64) {
    machine().streams.skipped += Duration::from_secs(seconds);
}

exports! {
    fn cuStreamCreate(handle: &mut usize, flags: c_uint) {
        demand!(flags == 1, "only streams that do not block are simulated");
        let streams = &mut machine().streams;
        *handle = streams.next_serial();
        let hardware_queue = streams.hardware.assign_to_new_stream(current());
        let stream = Stream { gpu: current(), hardware_queue, enqueued: 0, done: 0, is_destroyed: false };
        streams.streams.insert(*handle, stream);
    }

    fn cuStreamDestroy_v2(handle: usize) {
        machine().streams.own(handle).is_destroyed = true;
    }

    fn cuStreamWaitEvent(stream: usize, event: usize, _flags: c_uint) {
        let record = machine().streams.event(event).record;
        record.into_iter().for_each(|moment| enqueue(stream, Operation::Wait(moment)));
    }

    fn cuEventCreate(handle: &mut usize, flags: c_uint) {
        let streams = &mut machine().streams;
        *handle = streams.next_serial();
        let time = (flags & 2 == 0).then(Time::default);
        streams.events.insert(*handle, Event { gpu: current(), record: None, time, is_blocking: flags & 1 == 1 });
    }

    fn cuEventDestroy_v2(handle: usize) {
        demand!(machine().streams.events.remove(&handle).is_some(), "there is no event {handle}");
    }

    fn cuEventRecord(event: usize, stream: usize) {
        // Nothing is ever put on the default stream.
        if stream == 0 {
            machine().streams.event(event).record = None;
            return Ok(());
        }
        let time = machine().streams.event(event).time.as_mut().map(|time| {
            *time = Time::default();
            Arc::clone(time)
        });
        enqueue(stream, Operation::Record(time));
        let streams = &mut machine().streams;
        let moment = (stream, streams.own(stream).enqueued);
        let event = streams.event(event);
        demand!(event.gpu == current(), "an event is recorded on a stream of another context");
        event.record = Some(moment);
    }

    fn cuEventElapsedTime(milliseconds: &mut f32, start: usize, end: usize) {
        let streams = &mut machine().streams;
        let [start, end] = [start, end].map(|event| {
            let Event { gpu, time, .. } = streams.event(event);
            demand!(*gpu == current() && time.is_some(), "an event is foreign or has no timing");
            time.as_ref().and_then(|time| time.get().copied()).ok_or(NOT_READY)
        });
        let (start, end) = (start?, end?);
        *milliseconds = (((end - start).as_secs_f64() - (start - end).as_secs_f64()) * 1e3) as f32;
    }

    fn cuEventSynchronize(event: usize) {
        let Event { record, is_blocking, .. } = *machine().streams.event(event);
        count("busy waits", (!is_blocking).into());
        record.into_iter().for_each(run_until);
    }
}
