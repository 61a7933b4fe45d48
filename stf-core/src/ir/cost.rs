//! How long code is once its calls are inlined and its loops unrolled, which decides what to unroll.

use super::{Expr, Op, Program, Statement, Type};

/// The number of turns of a loop over `range`, if that is a constant.
pub(crate) fn constant_turns(range: &Expr) -> Option<usize> {
    match (&range.ty, &range.op, &range.operands[..]) {
        (Type::Array(_, len), ..) => Some(*len),
        (_, Op::Intrinsic { name: "span", .. }, [start, end]) => match (&start.op, &end.op) {
            (Op::Constant(start), Op::Constant(end)) => {
                Some(end[0].wrapping_sub(start[0]) as usize)
            }
            _ => None,
        },
        _ => None,
    }
}

/// The cost of each function of a program, in statements. It is `usize::MAX` for code with a loop
/// that cannot be unrolled.
pub(crate) struct Costs(Vec<usize>);

impl Costs {
    pub fn new(program: &Program) -> Self {
        let mut costs = Self(Vec::new());
        for function in &program.functions {
            costs.0.push(costs.of_block(&function.body));
        }
        costs
    }

    pub fn of_function(&self, function: usize) -> usize {
        self.0[function]
    }

    pub fn of_block(&self, block: &[Statement]) -> usize {
        block.iter().map(|statement| self.of_statement(statement)).fold(0, usize::saturating_add)
    }

    fn of_statement(&self, statement: &Statement) -> usize {
        let turns = match statement {
            Statement::Loop { .. } => None,
            Statement::For { over, .. } => constant_turns(over),
            _ => Some(1),
        };
        let Some(turns) = turns else { return usize::MAX };
        let (values, blocks) = statement.contents();
        let inside = blocks.into_iter().map(|block| self.of_block(block).saturating_mul(turns));
        inside.chain(values.into_iter().map(|it| self.of_calls(it))).fold(1, usize::saturating_add)
    }

    fn of_calls(&self, value: &Expr) -> usize {
        let own = if let Op::Call(function) = value.op { self.0[function] } else { 0 };
        value.operands.iter().map(|operand| self.of_calls(operand)).fold(own, usize::saturating_add)
    }
}
