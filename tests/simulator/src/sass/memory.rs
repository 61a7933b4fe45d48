//! Loads, stores and atomic operations.

use std::slice;

use super::instruction::Modifier::{ADD, CAS, EXCH, F32, INC, S8, S16};
use super::instruction::{Instruction, Opcode, Place};
use super::lane::Lane;

/// The memory that only one block can reach.
pub struct BlockMemory {
    pub shared: Vec<u8>,
    /// The stack of each thread.
    pub local: Vec<Vec<u8>>,
}

impl Lane<'_> {
    pub fn access(&mut self, instruction: &Instruction, memory: &mut BlockMemory) {
        let (operands, len) = (&instruction.operands, instruction.bytes());
        let (at, address) = (operands.iter().enumerate())
            .find_map(|(at, operand)| match &operand.place {
                Place::Memory(address) | Place::Constant(address) => Some((at, address)),
                _ => None,
            })
            .expect("an access has an address");
        let (address, (results, values)) =
            (self.address(address), (&operands[..at], &operands[at + 1..]));
        assert!(address.is_multiple_of(len as u64), "{address:#x} is not aligned to {len} bytes");
        let (offset, mut old) = (address as u32 as usize, [0; 16]);
        let place = match instruction.opcode {
            Opcode::LDC => {
                old[..len].copy_from_slice(&self.constants[offset..][..len]);
                return self.receive(instruction, u128::from_le_bytes(old));
            }
            Opcode::LDS | Opcode::STS | Opcode::ATOMS => &mut memory.shared[offset..][..len],
            Opcode::LDL | Opcode::STL => &mut memory.local[self.thread][offset..][..len],
            // SAFETY: a kernel's addresses are the host's. A wrong one ends the process, as it does in
            // a kernel that g++ has built.
            _ => unsafe { slice::from_raw_parts_mut(address as *mut u8, len) },
        };
        old[..len].copy_from_slice(place);
        let old = u128::from_le_bytes(old);
        let value = |operand| {
            (0..len.div_ceil(4)).map(|at| u128::from(self.word(operand, at)) << (32 * at)).sum()
        };
        let new: Option<u128> = match values {
            [] => instruction.has(INC).then_some(old + 1),
            [addend] if instruction.has(ADD) && instruction.has(F32) => {
                Some((f32::from_bits(old as u32) + self.float(addend)).to_bits().into())
            }
            [addend] if instruction.has(ADD) => Some(old + value(addend)),
            [expected, new] if instruction.has(CAS) => (old == value(expected)).then(|| value(new)),
            [new] if instruction.has(EXCH) || results.is_empty() => Some(value(new)),
            _ => panic!("this form of {:?} is not simulated", instruction.opcode),
        };
        if let Some(new) = new {
            place.copy_from_slice(&new.to_le_bytes()[..len]);
        }
        if !results.is_empty() {
            self.receive(instruction, old);
        }
    }

    fn receive(&mut self, instruction: &Instruction, value: u128) {
        let result = instruction.operands.iter().find(|it| !it.is_predicate());
        let value = match (instruction.has(S8), instruction.has(S16)) {
            (true, _) => value as i8 as u128,
            (_, true) => value as i16 as u128,
            _ => value,
        };
        for word in 0..instruction.bytes().div_ceil(4) {
            self.set_word(
                result.expect("a load has a result"),
                word,
                (value >> (32 * word)) as u32,
            );
        }
    }
}
