//! The instructions in which the lanes of a warp see each other's values.

use super::instruction::Modifier::{ALL, ANY, BFLY, DOWN, OR, UP};
use super::instruction::{Instruction, Opcode};
use super::lane::{LANES, Lane, each};

/// `lane` is the first of the warp.
pub fn exchange(lane: &mut Lane<'_>, instruction: &Instruction, active: u32) {
    let (first, has) = (lane.thread, |modifier| instruction.has(modifier));
    let mut gather = |operand| -> [u32; LANES] {
        std::array::from_fn(|at| {
            lane.thread = first + at;
            lane.get(operand)
        })
    };
    match (instruction.opcode, &instruction.operands[..]) {
        (Opcode::VOTE | Opcode::VOTEU, [ballot @ .., verdict, vote]) => {
            let votes = lane.registers.lanes_with(vote) & active;
            for at in each(active) {
                lane.thread = first + at;
                ballot.iter().for_each(|it| lane.set_word(it, 0, votes));
                lane.set_test(verdict, if has(ALL) { votes == active } else { votes != 0 });
            }
        }
        (Opcode::MATCH, [result, value]) if has(ANY) => {
            let values = gather(value);
            for at in each(active) {
                lane.thread = first + at;
                let equal = each(active).filter(|&other| values[other] == values[at]);
                lane.set_word(result, 0, equal.map(|other| 1 << other).sum());
            }
        }
        (Opcode::REDUX, [result, value]) if has(OR) => {
            let values = gather(value);
            lane.set_word(result, 0, each(active).fold(0, |all, at| all | values[at]));
        }
        // As the PTX manual has it for `shfl.sync`.
        (Opcode::SHFL, [has_source, result, value, choice, bounds]) => {
            let (values, choices, bounds) = (gather(value), gather(choice), gather(bounds));
            for at in each(active) {
                let (own, choice) = (at as i32, choices[at] as i32 & 31);
                let segment = bounds[at] as i32 >> 8 & 31;
                let limit = own & segment | bounds[at] as i32 & 31 & !segment;
                let source = match (has(UP), has(DOWN), has(BFLY)) {
                    (true, ..) => own - choice,
                    (_, true, _) => own + choice,
                    (.., true) => own ^ choice,
                    _ => own & segment | choice & !segment,
                };
                let is_inside = if has(UP) { source >= limit } else { source <= limit };
                lane.thread = first + at;
                lane.set_word(result, 0, values[if is_inside { source as usize } else { at }]);
                lane.set_test(has_source, is_inside);
            }
        }
        (opcode, _) => panic!("this form of {opcode:?} is not simulated"),
    }
}
