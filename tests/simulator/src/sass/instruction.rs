//! One line of a listing, such as `@!P0 IADD3.X R2, ~R4, UR5, RZ, P1, !PT`.

#![allow(clippy::upper_case_acronyms, reason = "the names are those of the listing")]

use std::collections::HashMap;

/// A name that starts with a digit has an underscore before it.
macro_rules! names {
    ($type:ident: $($name:ident)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[allow(non_camel_case_types)]
        pub enum $type { $($name),* }

        impl $type {
            fn parse(text: &str) -> Option<Self> {
                let all = [$((stringify!($name), Self::$name)),*];
                all.iter().find(|it| it.0.trim_start_matches('_') == text).map(|it| it.1)
            }
        }
    };
}

names! { Opcode:
    ATOM ATOMG ATOMS B2R BAR BMSK BRA BREAK BREV BSSY BSYNC CALL CCTL CGAERRBAR CS2R DADD DEPBAR
    DFMA DMUL DSETP ENDCOLLECTIVE ERRBAR EXIT F2I FADD FFMA FLO FMUL FSEL FSETP HFMA2 I2F IADD3 IMAD
    ISETP LD LDC LDG LDL LDS LEA LOP3 MATCH MEMBAR MOV MUFU NANOSLEEP NOP P2R PLOP3 POPC PRMT R2P
    R2UR REDG REDUX RET S2R S2UR SEL SGXT SHF SHFL ST STG STL STS VIADD VIADDMNMX VIMNMX VOTE VOTEU WARPSYNC
    YIELD
}

names! { Modifier:
    _64 _128 ADD ALL AND ANY B1 B2 B3 BFLY CAS COLLECTIVE DIV DOWN EQ EX EXCH F32 GE GEU GT GTU HI INC L LE LEU LT
    LTU NAN NE NEU OR POPC RED RP S16 S32 S64 S8 SH SX32 U16 U32 U64 U8 UP W WIDE X XOR
}

/// These change nothing when one thread runs at a time, or only repeat the opcode's one meaning.
const IDLE_MODIFIERS: &str = "32 CONSTANT CTA DEFER_BLOCKING E EXCLUSIVE FTZ GPU IADD IDX IVALL LU \
    LUT MMA MOV NODEC NOINC NTZ R RCP REL RESULT RN SC SHL SM STRONG SYNC SYS TRUNC";

/// The uniform registers and predicates are numbered after a thread's own.
pub const RZ: usize = 255;
pub const UNIFORM: usize = 256;
pub const PT: usize = 7;
pub const UNIFORM_PREDICATES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Register(usize),
    Predicate(usize),
    Integer(i64),
    Float(f64),
    /// The position of an instruction.
    Label(usize),
    /// One of a warp's points of reconvergence.
    Barrier(usize),
    Special(String),
    /// In the bank that has the launch's dimensions and arguments.
    Constant(Address),
    Memory(Address),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Address {
    /// Each with whether it is a pair.
    pub registers: Vec<(usize, bool)>,
    pub offset: i64,
}

#[derive(Clone, Debug)]
pub struct Operand {
    pub place: Place,
    pub is_negated: bool,
    /// By `~` or `!`.
    pub is_inverted: bool,
    pub is_absolute: bool,
    /// Which byte of it holds predicates.
    pub byte: u32,
}

pub struct Instruction {
    pub guard: Option<Operand>,
    pub opcode: Opcode,
    /// Whether it runs once for the warp, on the uniform registers.
    pub is_uniform: bool,
    modifiers: u64,
    /// The first of these are its results.
    pub operands: Vec<Operand>,
}

impl Instruction {
    /// `None` if any part is unknown. `labels` has the position of each.
    pub fn parse(text: &str, labels: &HashMap<&str, usize>) -> Option<Self> {
        let mut words = text.split([' ', ',']).filter(|it| !it.is_empty()).peekable();
        let guard = match words.next_if(|it| it.starts_with('@')) {
            Some(guard) => Some(Operand::parse(&guard[1..], labels)?),
            None => None,
        };
        let mut parts = words.next()?.split('.');
        let name = parts.next()?;
        let opcode = Opcode::parse(name).or_else(|| Opcode::parse(name.strip_prefix('U')?))?;
        let parts = parts.filter(|&part| IDLE_MODIFIERS.split(' ').all(|it| it != part));
        let modifiers = parts.map(|it| Some(1 << Modifier::parse(it)? as u64));
        let mut operands: Vec<_> =
            words.map(|it| Operand::parse(it, labels)).collect::<Option<_>>()?;
        // The listing does not mark the address of a compare-and-swap as a pair.
        if matches!(opcode, Opcode::ATOM | Opcode::ATOMG)
            && let Place::Memory(address) = &mut operands[2].place
        {
            address.registers[0].1 = true;
        }
        Some(Self {
            guard,
            opcode,
            is_uniform: name.starts_with('U') || matches!(opcode, Opcode::S2UR | Opcode::R2UR),
            modifiers: modifiers.sum::<Option<u64>>()?,
            operands,
        })
    }

    pub fn has(&self, modifier: Modifier) -> bool {
        self.modifiers >> modifier as u64 & 1 == 1
    }

    /// The size of what it loads or stores.
    pub fn bytes(&self) -> usize {
        use Modifier::{_64, _128, S8, S16, U8, U16};
        let sizes = [(U8, 1), (S8, 1), (U16, 2), (S16, 2), (_64, 8), (_128, 16)];
        sizes.into_iter().find(|it| self.has(it.0)).map_or(4, |it| it.1)
    }

    /// Where it may jump to.
    pub fn target(&self) -> usize {
        let label = |it: &Operand| if let Place::Label(at) = it.place { Some(at) } else { None };
        self.operands.iter().find_map(label).expect("a jump has a label")
    }

    /// Whether it names that register, other than as its result.
    pub fn reads(&self, register: usize) -> bool {
        self.operands.iter().enumerate().any(|(at, operand)| match &operand.place {
            Place::Register(own) => at > 0 && *own == register,
            Place::Memory(address) => address.registers.iter().any(|it| it.0 == register),
            _ => false,
        })
    }
}

impl Operand {
    fn parse(text: &str, labels: &HashMap<&str, usize>) -> Option<Self> {
        let text = text.trim_end_matches(".reuse");
        let (text, byte) = match text.split_once(".B") {
            Some((register, byte)) => (register, byte.parse().ok()?),
            None => (text, 0),
        };
        let bare = text.trim_start_matches(['-', '~', '!']).trim_matches('|');
        let is_number = integer(text).is_some() || text.parse::<f64>().is_ok();
        let place = if is_number {
            integer(text).map(Place::Integer).or(text.parse().ok().map(Place::Float))?
        } else if let Some(label) = bare.strip_prefix("`(") {
            Place::Label(*labels.get(label.strip_suffix(')')?)?)
        } else if let Some(address) = bare.strip_prefix("c[0x0]") {
            Place::Constant(Address::parse(address)?)
        } else if bare.starts_with("desc[") || bare.starts_with('[') {
            Place::Memory(Address::parse(&bare[bare.rfind('[')?..])?)
        } else if bare.starts_with("SR") || bare.starts_with("SB") || bare == "PR" {
            Place::Special(bare.to_owned())
        } else if let Some(number) = bare.strip_prefix('B') {
            Place::Barrier(number.parse().ok()?)
        } else {
            register(bare).map(Place::Register).or(predicate(bare).map(Place::Predicate))?
        };
        Some(Self {
            place,
            is_negated: !is_number && text.starts_with('-'),
            is_inverted: text.starts_with(['~', '!']),
            is_absolute: text.ends_with('|'),
            byte,
        })
    }

    pub fn is_predicate(&self) -> bool {
        matches!(self.place, Place::Predicate(_))
    }
}

impl Address {
    fn parse(text: &str) -> Option<Self> {
        let mut address = Self::default();
        for term in text.strip_prefix('[')?.strip_suffix(']')?.split('+') {
            match (integer(term), term.strip_suffix(".64")) {
                (Some(offset), _) => address.offset = offset,
                (_, Some(pair)) => address.registers.push((register(pair)?, true)),
                _ => address.registers.push((register(term)?, false)),
            }
        }
        Some(address)
    }
}

pub fn integer(text: &str) -> Option<i64> {
    let digits = text.trim_start_matches('-').strip_prefix("0x")?;
    let value = u64::from_str_radix(digits, 16).ok()? as i64;
    Some(if text.starts_with('-') { -value } else { value })
}

fn register(text: &str) -> Option<usize> {
    let first = if text.starts_with('U') { UNIFORM } else { 0 };
    match text.trim_start_matches('U').strip_prefix('R')? {
        "Z" => Some(RZ),
        number => Some(first + number.parse::<usize>().ok()?),
    }
}

fn predicate(text: &str) -> Option<usize> {
    let first = if text.starts_with('U') { UNIFORM_PREDICATES } else { 0 };
    match text.trim_start_matches('U').strip_prefix('P')? {
        "T" => Some(PT),
        number => Some(first + number.parse::<usize>().ok()?),
    }
}
