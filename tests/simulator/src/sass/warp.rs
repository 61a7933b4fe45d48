//! The control flow of a warp. Lanes that branch apart run as separate paths, until an instruction
//! makes them wait for each other.

use std::collections::VecDeque;
use std::ops::Range;

use super::collectives::exchange;
use super::instruction::Modifier::{DIV, OR, RED};
use super::instruction::{Instruction, Opcode, Place};
use super::lane::{LANES, Lane, Registers, each};
use super::memory::BlockMemory;
use super::{Counts, Kernel};

/// A warp that has run this many instructions lets others go first, since it may be spinning. So does
/// one that has met this many of the `YIELD`s that the compiler puts into such loops.
const TURN: usize = 1 << 14;
const YIELDS_IN_TURN: usize = 8;

const INSTRUCTION_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Wait {
    None,
    /// For the lanes that this point of reconvergence names.
    Reconvergence(usize),
    Lanes(u32),
    Block,
}

#[derive(Clone, Copy, Debug)]
struct Path {
    lanes: u32,
    next: usize,
    wait: Wait,
}

/// What the warps of a block have in common.
pub struct Surroundings {
    pub kernel: &'static Kernel,
    pub constants: Vec<u8>,
    pub block: [u32; 3],
    pub memory: BlockMemory,
    /// How many threads have voted at the barrier that is open, and at the last one.
    pub votes: u32,
    pub last_votes: u32,
}

pub struct Warp {
    first_thread: usize,
    registers: Registers,
    paths: VecDeque<Path>,
    /// For each point of reconvergence and each lane, the lanes that it waits for there.
    reconvergences: [[u32; LANES]; 16],
    /// Whether the last barrier asks only if any thread has voted.
    asks_any: bool,
    /// The registers and the bytes of each load from global memory that nothing has used yet.
    in_flight: Vec<(Range<usize>, usize)>,
}

impl Warp {
    pub fn new(kernel: &Kernel, first_thread: usize, threads: usize) -> Self {
        let lanes = !0 >> (LANES - threads.min(LANES));
        Self {
            first_thread,
            registers: Registers::new(kernel.registers),
            paths: [Path { lanes, next: 0, wait: Wait::None }].into(),
            reconvergences: [[0; LANES]; 16],
            asks_any: false,
            in_flight: Vec::new(),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.paths.is_empty()
    }

    pub fn is_at_barrier(&self) -> bool {
        self.paths.iter().all(|path| path.wait == Wait::Block)
    }

    pub fn pass_barrier(&mut self) {
        self.release(Wait::Block, !0);
    }

    /// Runs until all its lanes are at the block's barrier or have ended, or until its turn is over.
    pub fn advance(&mut self, around: &mut Surroundings, counts: &mut Counts) {
        let (mut left, mut yields, mut spinners) = (TURN, 0, 0);
        while let Some(at) = self.paths.iter().position(|path| path.wait == Wait::None) {
            let mut path = self.paths.remove(at).expect("it was just found");
            while path.lanes != 0 && path.wait == Wait::None && left > 0 {
                let instruction = around.kernel.code[path.next].as_ref();
                let instruction =
                    instruction.unwrap_or_else(|it| panic!("`{it}` is not simulated"));
                (path.next, left) = (path.next + 1, left - 1);
                self.count(instruction, counts);
                self.step(instruction, &mut path, around);
                if instruction.opcode == Opcode::YIELD {
                    (yields, spinners) = (yields + 1, spinners | path.lanes);
                }
                if yields == YIELDS_IN_TURN {
                    // The lanes that they spin for may be waiting for them to reconverge. A GPU lets those go on.
                    self.reconvergences
                        .as_flattened_mut()
                        .iter_mut()
                        .for_each(|it| *it &= !spinners);
                    left = 0;
                }
            }
            self.paths.extend((path.lanes != 0).then_some(path));
            self.reconverge();
            if left == 0 {
                return;
            }
        }
        assert!(self.is_at_barrier(), "lanes wait for each other in vain: {:x?}", self.paths);
    }

    /// Loads end in order, so using one waits for those before it.
    fn count(&mut self, instruction: &Instruction, counts: &mut Counts) {
        counts.instructions += 1;
        let is_used = |load: &(Range<usize>, _)| load.0.clone().any(|it| instruction.reads(it));
        if let Some(last) = self.in_flight.iter().rposition(is_used) {
            self.in_flight.drain(..=last);
        }
        if instruction.opcode == Opcode::LDG
            && instruction.guard.as_ref().is_none_or(|it| self.registers.lanes_with(it) != 0)
            && let Place::Register(first) = instruction.operands[0].place
        {
            let bytes = instruction.bytes();
            self.in_flight.push((first..first + bytes.div_ceil(4), bytes));
            let all = self.in_flight.iter().map(|load| load.1).sum();
            counts.bytes_in_flight = counts.bytes_in_flight.max(all);
        }
    }

    fn step(&mut self, instruction: &Instruction, path: &mut Path, around: &mut Surroundings) {
        let (operands, mut active) = (&instruction.operands, path.lanes);
        let is_jump = matches!(instruction.opcode, Opcode::BRA | Opcode::BREAK | Opcode::EXIT);
        let condition = operands.first().filter(|it| is_jump && it.is_predicate());
        for test in instruction.guard.iter().chain(condition) {
            active &= self.registers.lanes_with(test);
        }
        let Some(leader) = each(active).next() else { return };
        let (first, others) = (self.first_thread, self.lanes());
        let Surroundings { constants, block, memory, .. } = around;
        let registers = &mut self.registers;
        let mut lane = Lane { registers, constants, block: *block, thread: first + leader };
        let mask =
            operands.iter().find(|it| matches!(it.place, Place::Register(_) | Place::Integer(_)));
        let reconvergence =
            || match operands.iter().find(|it| !it.is_predicate()).map(|it| &it.place) {
                Some(&Place::Barrier(number)) => number,
                other => panic!("{other:?} is no point of reconvergence"),
            };
        let (mut next, mut wait) = (path.next, Wait::None);
        match instruction.opcode {
            Opcode::EXIT => return path.lanes &= !active,
            Opcode::BRA if instruction.has(DIV) => {
                if mask.map_or(!0, |it| lane.get(it)) & others != 0 {
                    next = instruction.target();
                }
            }
            Opcode::BRA | Opcode::CALL => next = instruction.target(),
            Opcode::RET => next = lane.get(&operands[0]) as usize / INSTRUCTION_BYTES,
            Opcode::BSSY => {
                each(active).for_each(|it| self.reconvergences[reconvergence()][it] = active)
            }
            Opcode::BREAK => {
                self.reconvergences[reconvergence()].iter_mut().for_each(|it| *it &= !active)
            }
            Opcode::BSYNC => wait = Wait::Reconvergence(reconvergence()),
            Opcode::WARPSYNC => wait = Wait::Lanes(mask.map_or(!0, |it| lane.get(it))),
            Opcode::BAR => {
                let vote = operands.last().filter(|_| instruction.has(RED));
                around.votes +=
                    vote.map_or(0, |it| lane.registers.lanes_with(it) & active).count_ones();
                (self.asks_any, wait) = (instruction.has(OR), Wait::Block);
            }
            Opcode::VOTE | Opcode::VOTEU | Opcode::MATCH | Opcode::REDUX | Opcode::SHFL => {
                lane.thread = first;
                exchange(&mut lane, instruction, active);
            }
            Opcode::CCTL | Opcode::CGAERRBAR | Opcode::DEPBAR | Opcode::ENDCOLLECTIVE => {}
            Opcode::ERRBAR | Opcode::MEMBAR | Opcode::NANOSLEEP | Opcode::NOP | Opcode::YIELD => {}
            opcode => {
                use Opcode::{ATOM, ATOMG, ATOMS, LD, LDC, LDG, LDL, LDS, REDG, ST, STG, STL, STS};
                for at in each(if instruction.is_uniform { 1 << leader } else { active }) {
                    lane.thread = first + at;
                    match opcode {
                        Opcode::B2R if self.asks_any => {
                            lane.set_test(&operands[1], around.last_votes > 0)
                        }
                        Opcode::B2R => lane.set_word(&operands[0], 0, around.last_votes),
                        LD | LDC | LDG | LDL | LDS | ST | STG | STL | STS | ATOM | ATOMG
                        | ATOMS | REDG => {
                            lane.access(instruction, memory);
                        }
                        _ => lane.compute(instruction),
                    }
                }
            }
        }
        if (next, wait) != (path.next, Wait::None) {
            let staying = Path { lanes: path.lanes & !active, ..*path };
            self.paths.extend((staying.lanes != 0).then_some(staying));
            *path = Path { lanes: active, next, wait };
        }
    }

    /// Those of the paths that are not running now.
    fn lanes(&self) -> u32 {
        self.paths.iter().map(|path| path.lanes).sum()
    }

    /// Lanes that have ended are not waited for.
    fn reconverge(&mut self) {
        for Path { lanes, wait, .. } in self.paths.clone() {
            let awaited = lanes
                | match wait {
                    Wait::Reconvergence(at) => {
                        self.reconvergences[at][lanes.trailing_zeros() as usize]
                    }
                    Wait::Lanes(named) => named,
                    Wait::None | Wait::Block => continue,
                };
            if self.paths.iter().all(|path| path.wait == wait || path.lanes & awaited == 0) {
                self.release(wait, awaited);
            }
        }
    }

    /// Of the paths that have some of the `lanes`, those that go on at the same instruction become one.
    fn release(&mut self, wait: Wait, lanes: u32) {
        let is_waiting = |path: &Path| path.wait == wait && path.lanes & lanes != 0;
        let (waiting, others) = self.paths.drain(..).partition(is_waiting);
        self.paths = others;
        let first = self.paths.len();
        for path in waiting {
            match self.paths.range_mut(first..).find(|it| it.next == path.next) {
                Some(same) => same.lanes |= path.lanes,
                None => self.paths.push_back(Path { wait: Wait::None, ..path }),
            }
        }
    }
}
