//! The registers of a warp, and the operands of an instruction as one of its lanes sees them.

use std::time::{SystemTime, UNIX_EPOCH};

use super::instruction::{Address, Operand, PT, Place, RZ, UNIFORM, UNIFORM_PREDICATES};

pub const LANES: usize = 32;

/// Where the constant bank has the dimensions of the block.
const BLOCK_DIMENSIONS: usize = 0;

pub struct Registers {
    /// Each register, for all lanes.
    own: Vec<[u32; LANES]>,
    uniform: [u32; 64],
    /// A bit for each lane.
    predicates: [u32; 2 * UNIFORM_PREDICATES],
}

impl Registers {
    /// They start as garbage.
    pub fn new(count: usize) -> Self {
        let mut predicates = [0; 2 * UNIFORM_PREDICATES];
        predicates[PT] = !0;
        Self { own: vec![[0xa5a5_a5a5; LANES]; count], uniform: [0xa5a5_a5a5; 64], predicates }
    }

    /// The lanes in which the predicate holds.
    pub fn lanes_with(&self, operand: &Operand) -> u32 {
        let Place::Predicate(at) = operand.place else { panic!("{operand:?} is no predicate") };
        if operand.is_inverted { !self.predicates[at] } else { self.predicates[at] }
    }
}

/// The lanes of a mask.
pub fn each(mask: u32) -> impl Iterator<Item = usize> {
    (0..LANES).filter(move |lane| mask >> lane & 1 == 1)
}

pub struct Lane<'a> {
    pub registers: &'a mut Registers,
    pub constants: &'a [u8],
    pub block: [u32; 3],
    /// The thread's number in its block.
    pub thread: usize,
}

impl Lane<'_> {
    pub fn number(&self) -> usize {
        self.thread % LANES
    }

    fn register(&self, at: usize) -> u32 {
        match at {
            RZ => 0,
            UNIFORM.. => self.registers.uniform[at - UNIFORM],
            _ => self.registers.own[at][self.number()],
        }
    }

    /// Word `word` of an operand that may have several, before its sign is applied.
    pub fn word(&self, operand: &Operand, word: usize) -> u32 {
        match &operand.place {
            Place::Register(RZ) => 0,
            Place::Register(at) => self.register(at + word),
            Place::Integer(value) => (value >> (32 * word)) as u32,
            Place::Float(value) => (*value as f32).to_bits(),
            Place::Constant(address) => self.constant(self.address(address) as usize + 4 * word),
            Place::Special(name) => self.special(name, word),
            other => panic!("{other:?} has no value"),
        }
    }

    pub fn get(&self, operand: &Operand) -> u32 {
        self.term(operand) as u32
    }

    /// For a sum, in which negating 0 carries.
    pub fn term(&self, operand: &Operand) -> u64 {
        signed(operand, self.word(operand, 0))
    }

    pub fn pair(&self, operand: &Operand) -> u64 {
        u64::from(self.word(operand, 0)) | u64::from(self.word(operand, 1)) << 32
    }

    pub fn float(&self, operand: &Operand) -> f32 {
        with_sign(operand, f32::from_bits(self.word(operand, 0)).into()) as f32
    }

    pub fn double(&self, operand: &Operand) -> f64 {
        match operand.place {
            Place::Float(value) => value,
            _ => with_sign(operand, f64::from_bits(self.pair(operand))),
        }
    }

    pub fn test(&self, operand: &Operand) -> bool {
        self.registers.lanes_with(operand) >> self.number() & 1 == 1
    }

    pub fn address(&self, Address { registers, offset }: &Address) -> u64 {
        let value = |&(at, is_pair): &(usize, bool)| {
            let high = if is_pair { self.register(at + 1) } else { 0 };
            u64::from(self.register(at)) | u64::from(high) << 32
        };
        registers.iter().map(value).fold(*offset as u64, u64::wrapping_add)
    }

    pub fn set_word(&mut self, operand: &Operand, word: usize, value: u32) {
        let lane = self.number();
        match operand.place {
            Place::Register(RZ) => {}
            Place::Register(at @ UNIFORM..) => self.registers.uniform[at + word - UNIFORM] = value,
            Place::Register(at) => self.registers.own[at + word][lane] = value,
            _ => panic!("{operand:?} is no register"),
        }
    }

    pub fn set_pair(&mut self, operand: &Operand, value: u64) {
        self.set_word(operand, 0, value as u32);
        self.set_word(operand, 1, (value >> 32) as u32);
    }

    pub fn set_test(&mut self, operand: &Operand, holds: bool) {
        let Place::Predicate(at) = operand.place else { panic!("{operand:?} is no predicate") };
        self.set_predicate(at, holds);
    }

    pub fn set_predicate(&mut self, at: usize, holds: bool) {
        let lanes = match at {
            PT => 0,
            UNIFORM_PREDICATES.. => !0,
            _ => 1 << self.number(),
        };
        let own = &mut self.registers.predicates[at];
        *own = if holds { *own | lanes } else { *own & !lanes };
    }

    fn constant(&self, at: usize) -> u32 {
        u32::from_le_bytes(*self.constants[at..].first_chunk().expect("it is in the bank"))
    }

    fn special(&self, name: &str, word: usize) -> u32 {
        let (lane, thread) = (self.number(), self.thread as u32);
        let [wide, high] = [0, 4].map(|at| self.constant(BLOCK_DIMENSIONS + at));
        match name {
            "SRZ" | "SR_CgaCtaId" => 0,
            "SR_TID.X" => thread % wide,
            "SR_TID.Y" => thread / wide % high,
            "SR_TID.Z" => thread / wide / high,
            "SR_CTAID.X" => self.block[0],
            "SR_CTAID.Y" => self.block[1],
            "SR_CTAID.Z" => self.block[2],
            "SR_LANEID" => lane as u32,
            "SR_LTMASK" => (1 << lane) - 1,
            "SR_LEMASK" => !0 >> (31 - lane),
            "SR_GEMASK" => !0 << lane,
            "PR" => (0..PT).map(|at| (self.registers.predicates[at] >> lane & 1) << at).sum(),
            "SR_GLOBALTIMERLO" => {
                let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                (now.as_nanos() >> (32 * word)) as u32
            }
            _ => panic!("the register {name} is not simulated"),
        }
    }
}

/// `value` with the operand's sign, in 33 bits.
pub fn signed(operand: &Operand, value: u32) -> u64 {
    let flips = operand.is_negated || operand.is_inverted;
    u64::from(if flips { !value } else { value }) + u64::from(operand.is_negated)
}

fn with_sign(operand: &Operand, value: f64) -> f64 {
    let value = if operand.is_absolute { value.abs() } else { value };
    if operand.is_negated { -value } else { value }
}
