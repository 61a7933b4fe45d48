//! The threads of a block, as coroutines that run until they wait. Barriers and warp operations
//! behave as the PTX manual says they do from sm_70 on: they do not wait for threads that have
//! exited.

use std::cell::Cell;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use crate::{Quirk, demand};

const STACK_BYTES: usize = 256 << 10;
const GARBAGE: u128 = u128::from_ne_bytes([0xa5; 16]);

/// As in `shim.h`, like the next two.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
#[allow(dead_code, reason = "C++ makes them")]
enum Kind {
    Exit,
    Spin,
    /// Its value is 0 if threads may come from different places, and else tells those apart.
    Barrier,
    /// The same where no thread may have exited.
    PlainBarrier,
    /// A barrier that tells whether any thread has voted.
    BlockVote,
    Ballot,
    /// Lanes at different kinds of shuffle do not meet.
    Shuffle,
    ShuffleUp,
    ShuffleDown,
    Match,
    SyncWarp,
    /// All lanes that ask at once count as converged.
    Active,
    /// It waits for nothing, and only shows the address.
    SystemStore,
}

impl Kind {
    fn is_of_block(self) -> bool {
        matches!(self, Self::Barrier | Self::PlainBarrier | Self::BlockVote)
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct Request {
    kind: Kind,
    mask: u32,
    value: u64,
    lane: u32,
}

#[repr(C)]
pub struct Identity {
    thread: [u32; 3],
    block: [u32; 3],
    block_dim: [u32; 3],
    grid_dim: [u32; 3],
    shared: *mut u128,
    wait: extern "C" fn(&Yielder<u64, Request>, &Request) -> u64,
    yielder: Cell<*const Yielder<u64, Request>>,
}

pub type Entry = unsafe extern "C" fn(*const Identity, *const usize);

#[derive(Clone)]
pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: usize,
    pub arguments: Vec<usize>,
}

/// Copies the arguments of a launch, to which `pointers` point. Each has an offset and a size.
pub fn read_arguments(parameters: &[(usize, usize)], pointers: *const *const u8) -> Vec<usize> {
    let end = parameters.last().map_or(0, |(offset, bytes)| offset + bytes);
    let mut words = vec![0_usize; end.div_ceil(8)];
    for (at, &(offset, bytes)) in parameters.iter().enumerate() {
        // SAFETY: the caller passes a pointer to each argument that the kernel takes.
        unsafe { (*pointers.add(at)).copy_to(words.as_mut_ptr().cast::<u8>().add(offset), bytes) };
    }
    words
}

extern "C" fn wait(yielder: &Yielder<u64, Request>, request: &Request) -> u64 {
    yielder.suspend(*request)
}

#[derive(Clone, Copy, Debug)]
enum State {
    /// With what its last wait returns.
    Runnable(u64),
    Waiting(Request),
    Exited,
}

pub struct Block {
    entry: Entry,
    index: usize,
    /// One more than is asked for, which must stay garbage.
    shared: Vec<u128>,
    states: Vec<State>,
    /// The addresses of stores at system scope that have yet to be checked.
    pub system_stores: Vec<usize>,
    coroutines: Vec<Option<Coroutine<u64, Request, ()>>>,
}

pub fn coordinates(index: usize, [x, y, _]: [u32; 3]) -> [u32; 3] {
    let (x, y) = (x as usize, y as usize);
    [index % x, index / x % y, index / x / y].map(|it| it as u32)
}

impl Block {
    pub fn new(entry: Entry, launch: &Launch, index: usize) -> Self {
        let threads = launch.block.iter().product::<u32>() as usize;
        let shared = vec![GARBAGE; launch.shared_bytes.div_ceil(16) + 1];
        let coroutines = (0..threads).map(|_| None).collect();
        let states = vec![State::Runnable(0); threads];
        Self { entry, index, shared, states, system_stores: Vec::new(), coroutines }
    }

    /// Runs until it has finished, which it returns, or until some thread spins.
    pub fn advance(
        &mut self,
        launch: &Launch,
        stacks: &mut Vec<DefaultStack>,
        random: &mut fastrand::Rng,
    ) -> bool {
        loop {
            let (threads, mut spins) = (self.states.len(), false);
            let (first, is_reversed) = (random.usize(..threads), random.bool());
            for turn in 0..threads {
                let thread = (first + if is_reversed { threads - turn } else { turn }) % threads;
                if let State::Runnable(answer) = self.states[thread] {
                    self.states[thread] = self.resume(thread, answer, launch, stacks);
                    spins |= matches!(self.states[thread], State::Runnable(_));
                }
            }
            if self.states.iter().all(|state| matches!(state, State::Exited)) {
                demand!(
                    self.shared.last() == Some(&GARBAGE),
                    "a block wrote past its shared memory"
                );
                return true;
            }
            let has_met = self.states.chunks_mut(32).map(release_warp).fold(false, |a, b| a | b)
                || self.release_barrier();
            if spins || (!has_met && Quirk::StuckBarriers.is_present()) {
                return false;
            }
            demand!(has_met, "deadlock in block {}: {:?}", self.index, self.states);
        }
    }

    fn resume(
        &mut self,
        thread: usize,
        answer: u64,
        launch: &Launch,
        stacks: &mut Vec<DefaultStack>,
    ) -> State {
        let coroutine = self.coroutines[thread].get_or_insert_with(|| {
            let identity = Identity {
                thread: coordinates(thread, launch.block),
                block: coordinates(self.index, launch.grid),
                block_dim: launch.block,
                grid_dim: launch.grid,
                shared: self.shared.as_mut_ptr(),
                wait,
                yielder: Cell::default(),
            };
            let (entry, arguments) = (self.entry, launch.arguments.as_ptr());
            let stack = stacks
                .pop()
                .unwrap_or_else(|| DefaultStack::new(STACK_BYTES).expect("there is memory"));
            Coroutine::with_stack(stack, move |yielder, _| {
                identity.yielder.set(yielder);
                // SAFETY: the launch and the block outlive their threads.
                unsafe { entry(&identity, arguments) }
            })
        });
        match coroutine.resume(answer) {
            CoroutineResult::Yield(Request { kind: Kind::Spin, .. }) => return State::Runnable(0),
            CoroutineResult::Yield(Request { kind: Kind::SystemStore, value, .. }) => {
                self.system_stores.push(value as usize);
                return State::Runnable(0);
            }
            // SAFETY: nothing on its stack has a destructor.
            CoroutineResult::Yield(Request { kind: Kind::Exit, .. }) => unsafe {
                coroutine.force_reset()
            },
            CoroutineResult::Yield(request) => return State::Waiting(request),
            CoroutineResult::Return(()) => {}
        }
        stacks.extend(self.coroutines[thread].take().map(Coroutine::into_stack));
        State::Exited
    }

    fn release_barrier(&mut self) -> bool {
        let is_there = |state: &State| matches!(state, State::Waiting(it) if it.kind.is_of_block());
        let is_excused =
            |state: &State| matches!(state, State::Exited) && !Quirk::StuckBarriers.is_present();
        if !self.states.iter().all(|state| is_there(state) || is_excused(state)) {
            return false;
        }
        let requests = Vec::from_iter(self.states.iter().filter_map(|state| match state {
            State::Waiting(request) => Some((request.kind, request.value)),
            _ => None,
        }));
        let (kind, count) = (requests[0].0, requests.len());
        let agree = |other: &(Kind, u64)| {
            *other == requests[0] || (kind, other.0) == (Kind::BlockVote, kind)
        };
        demand!(requests.iter().all(agree), "threads diverge at an aligned barrier");
        demand!(
            kind == Kind::Barrier || count == self.states.len(),
            "a thread is missing unnoticed"
        );
        let answer = match kind {
            Kind::BlockVote => requests.iter().any(|it| it.1 != 0).into(),
            _ => count as u64 - u64::from(Quirk::ShortBarriers.is_present()),
        };
        self.states
            .iter_mut()
            .filter(|state| is_there(state))
            .for_each(|state| *state = State::Runnable(answer));
        true
    }
}

fn request(state: &State) -> Option<Request> {
    match *state {
        State::Waiting(request) if !request.kind.is_of_block() => Some(request),
        _ => None,
    }
}

fn release_warp(lanes: &mut [State]) -> bool {
    let (mut has_met, mut tried) = (false, None);
    for lane in 0..lanes.len() {
        if let Some(own) = request(&lanes[lane]).filter(|it| tried != Some((it.kind, it.mask))) {
            tried = Some((own.kind, own.mask));
            has_met |= complete(lanes, own);
        }
    }
    has_met
}

/// Completes the operation of one lane, if all the lanes that it names are at it too.
fn complete(lanes: &mut [State], first: Request) -> bool {
    let mut values = [None; 32];
    for (lane, state) in lanes.iter().enumerate() {
        let is_named = first.mask >> lane & 1 == 1;
        match request(state) {
            Some(own) if (own.kind, own.mask) == (first.kind, first.mask) => {
                demand!(is_named || own.kind == Kind::Active, "lane {lane} is not in its own mask");
                values[lane] = Some(own.value);
            }
            _ if is_named && !matches!(state, State::Exited) => return false,
            _ => {}
        }
    }
    let those = |test: &dyn Fn(u64) -> bool| {
        (0..32).filter(|&lane| values[lane].is_some_and(test)).map(|lane| 1 << lane).sum()
    };
    let (votes, is_uniform) =
        (those(&|value| value != 0), those(&|value| value != first.value) == 0);
    let present = those(&|_| true);
    for (state, _) in lanes.iter_mut().zip(values).filter(|(_, value)| value.is_some()) {
        let Some(own) = request(state) else { continue };
        *state = State::Runnable(match own.kind {
            Kind::Ballot => votes,
            Kind::Active => present,
            Kind::Match if is_uniform => present,
            Kind::Match => those(&|value| value == own.value),
            Kind::Shuffle if Quirk::IdleShuffles.is_present() => own.value,
            Kind::Shuffle | Kind::ShuffleUp | Kind::ShuffleDown => {
                values[own.lane as usize % 32].expect("a lane is missing unnoticed")
            }
            _ => 0,
        });
    }
    true
}
