//! Folding temporaries back into the expressions that use them. That makes the C++ readable, and lets
//! `versioning` see a load together with its index.

use super::code::{Effect, Role};
use super::{Block, Expr, Function, Op, Statement, Variable};

pub(super) fn simplify(function: &mut Function) {
    let mut uses = vec![0; function.variables.len()];
    count_uses(&mut function.body, &function.variables, &mut uses);
    fold(&mut function.body, &function.variables, &uses);
}

/// Goes backwards, so that a temporary's uses are known when it is reached, and drops those that
/// have none.
fn count_uses(block: &mut Block, variables: &[Variable], uses: &mut [usize]) {
    for at in (0..block.len()).rev() {
        if let Statement::Let(variable, Some(value)) = &block[at]
            && let (Role::Temporary(effect), 0) = (variables[*variable].role, uses[*variable])
        {
            if effect == Effect::Reads {
                block.remove(at);
                continue;
            }
            block[at] = Statement::Evaluate(value.clone());
        }
        let (expressions, blocks) = block[at].parts();
        blocks.into_iter().for_each(|inner| count_uses(inner, variables, uses));
        for expression in expressions {
            expression.any(&mut |part| {
                if let Op::Variable(variable) = part.op {
                    uses[variable] += 1;
                }
                false
            });
        }
    }
}

/// C++ evaluates operands in any order. So a statement takes in at most one that can fail, and one
/// that writes only if it takes in no other.
fn fold(block: &mut Block, variables: &[Variable], uses: &[usize]) {
    let mut folded: Vec<(Statement, Option<Effect>)> = Vec::new();
    for mut statement in block.drain(..) {
        let (mut expressions, blocks) = statement.parts();
        blocks.into_iter().for_each(|inner| fold(inner, variables, uses));
        let mut taken = None;
        while let Some((Statement::Let(variable, Some(value)), Some(effect))) = folded.last() {
            let fits = match taken {
                None => true,
                Some(Effect::Reads) => *effect < Effect::Writes,
                Some(Effect::MayFail) => *effect == Effect::Reads,
                Some(Effect::Writes) => false,
            };
            let is_use = &mut |part: &Expr| part.op == Op::Variable(*variable);
            let user = expressions.iter_mut().find(|expression| expression.any(is_use));
            let Some(user) = user.filter(|_| fits && uses[*variable] == 1) else { break };
            **user = user.replace(&mut |part| is_use(part).then(|| value.clone()));
            taken = taken.max(Some(*effect));
            folded.pop();
        }
        let effect = match statement {
            Statement::Let(variable, _) => match variables[variable].role {
                Role::Temporary(own) => taken.max(Some(own)),
                _ => None,
            },
            _ => None,
        };
        folded.push((statement, effect));
    }
    block.extend(folded.into_iter().map(|(statement, _)| statement));
}
