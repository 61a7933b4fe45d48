//! The instructions that only compute, each lane for itself.

use std::cmp::Ordering;

use super::instruction::Modifier::*;
use super::instruction::{Instruction, Opcode, Operand, PT, Place};
use super::lane::{Lane, signed};

impl Lane<'_> {
    pub fn compute(&mut self, instruction: &Instruction) {
        let has = |modifier| instruction.has(modifier);
        let (result, value) = match (instruction.opcode, &instruction.operands[..]) {
            (Opcode::IADD3 | Opcode::IMAD | Opcode::LEA, _) => return self.add(instruction),
            (Opcode::ISETP | Opcode::FSETP | Opcode::DSETP, _) => return self.compare(instruction),
            (Opcode::MOV | Opcode::S2R | Opcode::S2UR, [d, a]) | (Opcode::R2UR, [.., d, a]) => {
                (d, self.get(a))
            }
            (Opcode::CS2R, [d, a]) => return self.set_pair(d, self.pair(a)),
            (Opcode::SEL, [d, a, b, p]) => (d, self.get(if self.test(p) { a } else { b })),
            (Opcode::VIADD, [d, a, b]) => (d, self.get(a).wrapping_add(self.get(b))),
            (Opcode::VIMNMX, [d, a, b, p]) => {
                (d, extreme(self.get(a), self.get(b), has(U32), self.test(p)))
            }
            (Opcode::VIADDMNMX, [d, a, b, c, p]) => {
                let sum = self.get(a).wrapping_add(self.get(b));
                (d, extreme(sum, self.get(c), has(U32), self.test(p)))
            }
            (Opcode::LOP3, [is_any @ .., d, a, b, c, table, or]) => {
                let bits = look_up(self.get(table), [a, b, c].map(|it| self.get(it)));
                let holds = bits != 0 || self.test(or);
                is_any.iter().for_each(|it| self.set_test(it, holds));
                (d, bits)
            }
            (Opcode::PLOP3, [p, q, a, b, c, p_table, q_table]) => {
                let inputs = [a, b, c].map(|it| u32::from(self.test(it)));
                for (result, table) in [(p, p_table), (q, q_table)] {
                    self.set_test(result, look_up(self.get(table), inputs) & 1 == 1);
                }
                return;
            }
            (Opcode::SHF, [d, low, by, high]) => {
                let most = if has(U64) || has(S64) { 63 } else { 32 };
                let by = if has(W) { self.get(by) % 32 } else { self.get(by).min(most) };
                let both = u64::from(self.get(low)) | u64::from(self.get(high)) << 32;
                let shifted = match (has(L), has(S32) || has(S64)) {
                    (true, _) => both << by,
                    (false, true) => (both as i64 >> by) as u64,
                    (false, false) => both >> by,
                };
                (d, (if has(HI) { shifted >> 32 } else { shifted }) as u32)
            }
            (Opcode::PRMT, [d, a, choices, b]) => {
                let all = (u64::from(self.get(a)) | u64::from(self.get(b)) << 32).to_le_bytes();
                let byte = |at: u32| {
                    let choice = self.get(choices) >> (4 * at);
                    let byte = all[choice as usize % 8];
                    if choice & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
                };
                (d, u32::from_le_bytes([0, 1, 2, 3].map(byte)))
            }
            (Opcode::POPC, [d, a]) => (d, self.get(a).count_ones()),
            (Opcode::BREV, [d, a]) => (d, self.get(a).reverse_bits()),
            (Opcode::FLO, [d, a]) if has(U32) => {
                let highest = self.get(a).checked_ilog2();
                (d, highest.map_or(!0, |it| if has(SH) { 31 - it } else { it }))
            }
            (Opcode::BMSK, [d, first, count]) => {
                let ones = (1_u64 << self.get(count).min(32)) - 1;
                (d, (ones << self.get(first).min(32)) as u32)
            }
            (Opcode::SGXT, [d, a, count]) if has(U32) => {
                (d, self.get(a) & ((1_u64 << self.get(count).min(32)) - 1) as u32)
            }
            (Opcode::P2R, [d, predicates, a, mask]) => {
                let shift = [B1, B2, B3].into_iter().position(has).map_or(0, |byte| 8 * byte + 8);
                let mask = self.get(mask) << shift;
                (d, self.get(predicates) << shift & mask | self.get(a) & !mask)
            }
            (Opcode::R2P, [_, a, mask]) => {
                let (bits, mask) = (self.get(a) >> (8 * a.byte), self.get(mask));
                let chosen = (0..PT).filter(|at| mask >> at & 1 == 1);
                return chosen.for_each(|at| self.set_predicate(at, bits >> at & 1 == 1));
            }
            _ => return self.compute_floats(instruction),
        };
        self.set_word(result, 0, value);
    }

    /// The predicates after the result take its carries, and those after the terms give carries.
    fn add(&mut self, instruction: &Instruction) {
        let has = |modifier| instruction.has(modifier);
        let (result, rest) = instruction.operands.split_first().expect("a sum has a result");
        let (carries, rest) = rest.split_at(rest.iter().take_while(|it| it.is_predicate()).count());
        let (terms, carried) = rest.split_at(rest.iter().filter(|it| !it.is_predicate()).count());
        let is_wide = instruction.opcode == Opcode::IMAD && (has(WIDE) || has(HI));
        let sum: u128 = match (instruction.opcode, terms) {
            (Opcode::IADD3, _) => terms.iter().map(|it| u128::from(self.term(it))).sum(),
            (Opcode::IMAD, [a, b, c]) if is_wide => {
                let widened = |it| if has(U32) { i64::from(it) } else { i64::from(it as i32) };
                let product = widened(self.get(a)).wrapping_mul(widened(self.get(b)));
                let flips = c.is_negated || c.is_inverted;
                let addend = u128::from(if flips { !self.pair(c) } else { self.pair(c) });
                u128::from(product as u64) + addend + u128::from(c.is_negated)
            }
            (Opcode::IMAD, [a, b, c]) => {
                (u64::from(self.get(a).wrapping_mul(self.get(b))) + self.term(c)).into()
            }
            (_, [a, b, high @ .., by]) => {
                let low = self.word(a, 0);
                let high = high.first().map_or((low as i32 >> 31) as u32, |it| self.get(it));
                let shifted = (u64::from(low) | u64::from(high) << 32) << self.get(by);
                let shifted = if has(HI) { shifted >> 32 } else { shifted };
                (signed(a, shifted as u32) + self.term(b)).into()
            }
            _ => panic!("a sum of {terms:?}"),
        };
        let sum = sum + carried.iter().filter(|it| self.test(it)).count() as u128;
        let carry = sum >> if is_wide { 64 } else { 32 };
        (0..).zip(carries).for_each(|(at, it)| self.set_test(it, carry > at));
        match (is_wide, has(WIDE)) {
            (true, true) => self.set_pair(result, sum as u64),
            (true, false) => self.set_word(result, 0, (sum >> 32) as u32),
            (false, _) => self.set_word(result, 0, sum as u32),
        }
    }

    /// With `EX` it compares the upper words, and the last operand has the answer for the lower.
    fn compare(&mut self, instruction: &Instruction) {
        let has = |modifier| instruction.has(modifier);
        let [yes, no, a, b, other, lower @ ..] = &instruction.operands[..] else {
            panic!("a comparison has five operands")
        };
        let order = match instruction.opcode {
            Opcode::FSETP => self.float(a).partial_cmp(&self.float(b)),
            Opcode::DSETP => self.double(a).partial_cmp(&self.double(b)),
            _ if has(U32) => Some(self.get(a).cmp(&self.get(b))),
            _ => Some((self.get(a) as i32).cmp(&(self.get(b) as i32))),
        };
        let holds = match order {
            Some(Ordering::Equal) if has(EX) => self.test(&lower[0]),
            Some(Ordering::Equal) => [EQ, LE, GE, LEU, GEU].into_iter().any(has),
            Some(Ordering::Less) => [NE, LT, LE, NEU, LTU, LEU].into_iter().any(has),
            Some(Ordering::Greater) => [NE, GT, GE, NEU, GTU, GEU].into_iter().any(has),
            None => [NAN, NEU, LTU, LEU, GTU, GEU].into_iter().any(has),
        };
        let other = self.test(other);
        for (result, own) in [(yes, holds), (no, !holds)] {
            let both = if has(AND) { own & other } else { own | other };
            self.set_test(result, if has(XOR) { own ^ other } else { both });
        }
    }

    fn compute_floats(&mut self, instruction: &Instruction) {
        let has = |modifier| instruction.has(modifier);
        let [result, operands @ ..] = &instruction.operands[..] else { panic!("it has no result") };
        let (float, double) = (|it| self.float(it), |it| self.double(it));
        let value = match (instruction.opcode, operands) {
            (Opcode::DADD, [a, b]) => return self.set_double(result, double(a) + double(b)),
            (Opcode::DMUL, [a, b]) => return self.set_double(result, double(a) * double(b)),
            (Opcode::DFMA, [a, b, c]) => {
                return self.set_double(result, double(a).mul_add(double(b), double(c)));
            }
            (Opcode::FADD, [a, b]) => float(a) + float(b),
            (Opcode::FMUL, [a, b]) => float(a) * float(b),
            (Opcode::FFMA, [a, b, c]) => float(a).mul_add(float(b), float(c)),
            (Opcode::FSEL, [a, b, p]) => {
                // The operands may be halves of a double, whose bits have to stay as they are.
                let chosen = if self.test(p) { a } else { b };
                let sign = u32::from(chosen.is_negated) << 31;
                let kept = if chosen.is_absolute { !0 >> 1 } else { !0 };
                f32::from_bits(self.word(chosen, 0) & kept ^ sign)
            }
            (Opcode::HFMA2, [_, _, high, low]) => f32::from_bits(half(high) << 16 | half(low)),
            // Integers are divided by way of these three.
            (Opcode::MUFU, [a]) => float(a).recip(),
            (Opcode::I2F, [a]) if has(RP) && (has(U32) || has(U64)) => {
                let integer = if has(U64) { self.pair(a) } else { self.get(a).into() };
                let nearest = integer as f32;
                if (nearest as u128) < integer.into() { nearest.next_up() } else { nearest }
            }
            (Opcode::F2I, [a]) if has(U64) => return self.set_pair(result, float(a) as u64),
            (Opcode::F2I, [a]) if has(U32) => f32::from_bits(float(a) as u32),
            (opcode, _) => panic!("this form of {opcode:?} is not simulated"),
        };
        self.set_word(result, 0, value.to_bits());
    }

    fn set_double(&mut self, result: &Operand, value: f64) {
        self.set_pair(result, value.to_bits());
    }
}

/// For each bit, the entry of `table` that the same bits of the inputs choose.
fn look_up(table: u32, [a, b, c]: [u32; 3]) -> u32 {
    let side = |bits: u32, is_set: u32| if is_set == 0 { !bits } else { bits };
    let entries = (0..8).filter(|entry| table >> entry & 1 == 1);
    entries.map(|it| side(a, it & 4) & side(b, it & 2) & side(c, it & 1)).sum()
}

fn extreme(a: u32, b: u32, is_unsigned: bool, is_least: bool) -> u32 {
    let is_less = if is_unsigned { a < b } else { (a as i32) < b as i32 };
    if is_less == is_least { a } else { b }
}

/// The bits of a constant of 16 bits. The compiler uses two of them to load an integer.
fn half(operand: &Operand) -> u32 {
    let Place::Float(value) = operand.place else { panic!("{operand:?} is no constant") };
    let exponent = value.abs().log2().floor().max(-14.0);
    let magnitude = (exponent + 14.0 + value.abs() / exponent.exp2()) * 1024.0;
    u32::from(value.is_sign_negative()) << 15 | magnitude.round() as u32
}
