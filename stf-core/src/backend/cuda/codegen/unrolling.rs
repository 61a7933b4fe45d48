//! How many turns of a loop to make at a time.

use crate::ir::{Class, Expr, Op, Statement, Type, Version, any_expression, constant_turns};

/// The most statements that a loop is unrolled to, and that a batch has.
const UNROLLED_COST: usize = 1024;
const BATCH_COST: usize = 256;

/// What a thread loads in one batch. An H100 needs about 32 bytes in flight for each thread.
const BATCH_BYTES: usize = 96;
const MAX_BATCH: usize = 16;
const BATCH_OF_BYTES: usize = 32;

/// For a loop whose loads are made ahead, and whose body has that `cost`.
pub(super) fn batch_size(over: &Expr, version: &Version, cost: usize) -> usize {
    // Even a byte takes a register. What is gathered takes the place of its index.
    let bytes: usize = version.loads.iter().map(|(_, load)| load.ty.bytes().max(4)).sum();
    let most = match &version.loads[..] {
        [(_, only)] if only.ty.bytes() == 1 && version.gathers.is_empty() => BATCH_OF_BYTES,
        _ => (BATCH_BYTES / bytes).min(MAX_BATCH),
    };
    let most = most.min(BATCH_COST / cost.max(1)).max(1);
    match constant_turns(over) {
        Some(turns @ 1..) => turns.div_ceil(turns.div_ceil(most)),
        _ => 1 << most.ilog2(),
    }
}

/// Which of a loop's versions some code is.
#[derive(Clone, Copy)]
pub(super) enum Checks {
    /// The loop has no other.
    AsWritten,
    Dropped,
    /// It takes only the turns that the one without them cannot.
    Kept,
}

/// For any other loop, if the compiler has to be told. Unrolling keeps local arrays in registers, and
/// lets the compiler move loads that have no checks.
pub(super) fn unrolled_turns(
    over: &Expr,
    checks: Checks,
    body: &[Statement],
    cost: usize,
) -> Option<usize> {
    let is_local_array =
        |value: &Expr| matches!(value.ty, Type::Array(..)) && value.memory().is_none();
    let indexes_array = any_expression(body, &mut |part| {
        part.op == Op::Item
            && is_local_array(&part.operands[0])
            && !matches!(part.operands[1].op, Op::Constant(_))
    });
    let all =
        constant_turns(over).filter(|turns| (1..=UNROLLED_COST / cost.max(1)).contains(turns));
    match checks {
        _ if indexes_array || is_local_array(over) => all,
        Checks::AsWritten => None,
        Checks::Kept => Some(1),
        Checks::Dropped => all,
    }
}

/// Whether a `while` loop goes through the levels of a tree, as in `while step > 0 { ..; step /= 2 }`.
/// It has few turns then. If the compiler can count them, unrolling decides most of its checks.
pub(super) fn climbs_a_tree(condition: &Expr, body: &[Statement], cost: usize) -> bool {
    let scales_the_step = |statement: &Statement| {
        let Statement::Assign(step, value) = statement else { return false };
        matches!(value.op, Op::Intrinsic { name: "mul" | "div" | "shl" | "shr", .. })
            && value.operands.iter().any(|it| matches!(it.op, Op::Constant(_)))
            && value.ty.number().is_some_and(|number| number.class != Class::Real)
            && matches!(step.op, Op::Variable(_))
            && condition.any(&mut |part| part.op == step.op)
    };
    cost <= UNROLLED_COST / 32 && body.iter().any(scales_the_step)
}
