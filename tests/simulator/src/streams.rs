//! Streams and events. Little runs until the host waits, and then what was enqueued last tends to
//! go first, so a wait that is missing gives a wrong result.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_uint;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Instant;

use crate::calls::{NOT_READY, count, exports};
use crate::devices::{MULTIPROCESSORS, current};
use crate::graphs::Execution;
use crate::kernels::Grid;
use crate::memory::Memory;
use crate::{Machine, demand, machine};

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
    NoteTime(Time),
}

struct Stream {
    gpu: usize,
    enqueued: usize,
    done: usize,
    is_destroyed: bool,
}

struct Event {
    gpu: usize,
    record: Option<Moment>,
    /// Unless timing is disabled.
    time: Option<Time>,
}

#[derive(Default)]
pub struct Streams {
    streams: BTreeMap<usize, Stream>,
    events: BTreeMap<usize, Event>,
    /// The operations of each stream that has some, numbered in the order of all.
    queues: BTreeMap<usize, VecDeque<(usize, Operation)>>,
    serial: usize,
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
        let heads = streams.queues.iter().filter(|(_, queue)| streams.can_run(&queue[0].1));
        let mut runnable: Vec<_> = heads.map(|(&stream, queue)| (queue[0].0, stream)).collect();
        runnable.sort_unstable();
        let chosen =
            if self.random.u8(..4) > 0 { runnable.last() } else { self.random.choice(&runnable) };
        let Some(&(_, stream)) = chosen else { return false };
        let is_busy = |it: &&(usize, usize)| {
            matches!(streams.queues[&it.1][0].1, Operation::Launch(_) | Operation::Copy { .. })
        };
        count("overlaps", (runnable.iter().filter(is_busy).count() > 1).into());

        let (gpu, memory) = (streams.streams[&stream].gpu, &mut self.memory);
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
            Operation::NoteTime(time) => _ = time.set(Instant::now()),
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
    machine.streams.own(stream).enqueued += 1;
    let serial = machine.streams.next_serial();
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

exports! {
    fn cuStreamCreate(handle: &mut usize, flags: c_uint) {
        demand!(flags == 1, "only streams that do not block are simulated");
        let streams = &mut machine().streams;
        *handle = streams.next_serial();
        let stream = Stream { gpu: current(), enqueued: 0, done: 0, is_destroyed: false };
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
        streams.events.insert(*handle, Event { gpu: current(), record: None, time });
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
        time.into_iter().for_each(|time| enqueue(stream, Operation::NoteTime(time)));
        let streams = &mut machine().streams;
        let moment = (stream, streams.own(stream).enqueued);
        let event = streams.event(event);
        demand!(event.gpu == current(), "an event is recorded on a stream of another context");
        event.record = Some(moment);
    }

    fn cuEventQuery(event: usize) {
        let machine = &mut *machine();
        machine.step();
        let record = machine.streams.event(event).record;
        let is_complete = record.is_none_or(|moment| machine.streams.has_passed(moment));
        is_complete.then_some(()).ok_or(NOT_READY)?;
    }

    fn cuEventElapsedTime(milliseconds: &mut f32, start: usize, end: usize) {
        let streams = &mut machine().streams;
        let [start, end] = [start, end].map(|event| {
            let Event { gpu, time, .. } = streams.event(event);
            demand!(*gpu == current() && time.is_some(), "an event is foreign or has no timing");
            time.as_ref().and_then(|time| time.get().copied()).ok_or(NOT_READY)
        });
        *milliseconds = end?.duration_since(start?).as_secs_f32() * 1e3;
    }

    fn cuEventSynchronize(event: usize) {
        let record = machine().streams.event(event).record;
        record.into_iter().for_each(run_until);
    }
}
