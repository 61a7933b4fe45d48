//! Taking bounds checks out of loops.
//!
//! A check in a loop costs little itself, but a GPU's compiler moves no load past it, so each turn
//! waits for memory alone. An index that changes by the same step in each turn is in bounds throughout
//! if it is in the first turn and the last. So an innermost `for` loop with such indices gets a test
//! of those two, and a second version without their checks. If the test fails the loop runs as it was
//! written, and faults where it would have. The unchecked version also lists its loads from views, so
//! that a back end can make those of several turns together. A check that is proven needs no test, and
//! a load at an index that was itself loaded is tested for several turns at once.

mod indices;

use std::collections::BTreeSet;

use self::indices::{Accessor, Indices};
use super::code::Role;
use super::{
    Block, Expr, Function, Op, Program, Site, SiteKind, Statement, Type, Variable, Version,
    any_expression, for_each_mut, for_each_statement,
};

/// The most bytes of one turn that are loaded ahead, since they have to stay in registers.
const MAX_BYTES_AHEAD: usize = 48;

impl Program {
    pub fn version_loops(&mut self) {
        let (mut are_straight, mut accessors) = (Vec::new(), Vec::new());
        for function in &mut self.functions {
            accessors.push(Accessor::of(function));
            let is_straight = |block: &[Statement]| is_straight(block, &self.sites, &are_straight);
            let own = is_straight(&function.body);
            version_function(function, &self.proven_sites, &accessors, &is_straight);
            are_straight.push(own);
        }
    }
}

/// Whether `block` has neither loops nor waits, given the same for each function that it can call.
/// Threads may take different versions of a loop, and must not wait in them.
fn is_straight(block: &[Statement], sites: &[Site], callees: &[bool]) -> bool {
    let mut has_loop = false;
    for_each_statement(block, &mut |statement| {
        has_loop |= matches!(statement, Statement::Loop { .. } | Statement::For { .. });
    });
    let may_wait = &mut |part: &Expr| match part.op {
        Op::Call(function) => !callees[function],
        Op::Intrinsic { site: Some(site), .. } => !matches!(
            sites[site].kind,
            SiteKind::Check | SiteKind::Assertion(_) | SiteKind::Failure(_)
        ),
        _ => false,
    };
    !has_loop && !any_expression(block, may_wait)
}

fn may_end_early(turn: &[Statement]) -> bool {
    let mut jumps = false;
    for_each_statement(turn, &mut |statement| match statement {
        Statement::Break(_) | Statement::Continue(_) | Statement::Return(_) => jumps = true,
        Statement::Evaluate(value) => jumps |= value.ty == Type::Never,
        _ => {}
    });
    jumps
}

fn label_of(statement: &Statement) -> Option<usize> {
    match statement {
        Statement::Loop { label, .. }
        | Statement::For { label, .. }
        | Statement::Labelled { label, .. } => Some(*label),
        _ => None,
    }
}

fn version_function(
    function: &mut Function,
    proven: &BTreeSet<usize>,
    accessors: &[Option<Accessor>],
    is_straight: &dyn Fn(&[Statement]) -> bool,
) {
    let mut labels = 0;
    for_each_statement(&function.body, &mut |statement| {
        labels = label_of(statement).map_or(labels, |label| labels.max(label + 1));
    });
    let borrowed = function.borrowed_variables();
    let mut versioner = Versioner {
        variables: &mut function.variables,
        borrowed,
        proven,
        accessors,
        labels,
        is_straight,
    };
    versioner.block(&mut function.body);
}

struct Versioner<'a> {
    variables: &'a mut Vec<Variable>,
    borrowed: BTreeSet<usize>,
    /// The sites of the checks that are known to pass.
    proven: &'a BTreeSet<usize>,
    /// By function.
    accessors: &'a [Option<Accessor>],
    /// The function's own labels are below this. New ones are those plus a multiple of it.
    labels: usize,
    is_straight: &'a dyn Fn(&[Statement]) -> bool,
}

impl Versioner<'_> {
    fn block(&mut self, block: &mut Block) {
        for statement in block {
            match self.versions(statement) {
                Some(versions) => *statement = versions,
                None => statement.parts().1.into_iter().for_each(|inner| self.block(inner)),
            }
        }
    }

    fn versions(&mut self, statement: &Statement) -> Option<Statement> {
        let Statement::For { label, item, over, body, .. } = statement else { return None };
        if matches!(over.ty, Type::Array(..)) || !(self.is_straight)(body) {
            return None;
        }
        // Working out the range may fail, so that is done once, unless it is a constant.
        let is_constant = super::constant_turns(over).is_some();
        let held = Expr::new(Op::Variable(self.variables.len()), Vec::new(), over.ty.clone());
        let range = if is_constant { over.clone() } else { held };

        let mut indices = Indices::new(self, *item, body, range.clone());
        let mut unchecked = body.clone();
        indices.drop_checks(&mut unchecked);
        if !indices.reaches_memory {
            return None;
        }
        let both = |a, b| Expr::apply("and", vec![a, b], Type::Bool);
        let test = indices.tests.iter().cloned().reduce(both);
        let hold = Statement::Let(self.variables.len(), Some(over.clone()));
        if !is_constant {
            self.declare("range", over.ty.clone());
        }
        let mut bytes = 0;
        let loads = self.take_loads(&mut unchecked, &mut bytes, &mut |load| {
            let Op::Intrinsic { name: "load_constant", .. } = load.op else { return None };
            indices.expand_place(&load.operands[0])
        });
        // A turn that ends early may be passing over an index that is out of bounds on purpose.
        let (mut gather_tests, may_gather) =
            (Vec::new(), !loads.is_empty() && !may_end_early(body));
        indices.learn_definitions(self, &unchecked);
        let accessors = self.accessors;
        let gathers = self.take_loads(&mut unchecked, &mut bytes, &mut |load| {
            let (place, test) = indices.expand_gather(accessors, load).filter(|_| may_gather)?;
            gather_tests.push(test);
            Some(place)
        });
        self.relabel(*label, &mut unchecked);
        let version = Version {
            test,
            loads,
            gathers,
            gather_tests,
            label: label + self.labels,
            body: unchecked,
        };
        let (label, item, version, body) = (*label, *item, Some(Box::new(version)), body.clone());
        let both = Statement::For { label, item, over: range, version, body };
        if is_constant {
            return Some(both);
        }
        Some(Statement::Labelled { label: label + 2 * self.labels, body: vec![hold, both] })
    }

    fn declare(&mut self, name: &'static str, ty: Type) -> usize {
        self.variables.push(Variable { name, ty, role: Role::Immutable });
        self.variables.len() - 1
    }

    /// Replaces the loads that can be made ahead by variables. `place_of` gives the element that such a
    /// one reads. Those under a condition stay, since they might be rare.
    fn take_loads(
        &mut self,
        body: &mut Block,
        bytes: &mut usize,
        place_of: &mut dyn FnMut(&Expr) -> Option<Expr>,
    ) -> Vec<(usize, Expr)> {
        let mut loads = Vec::new();
        for value in body.iter_mut().flat_map(|statement| statement.parts().0) {
            *value = value.replace(&mut |part| {
                let all = Some(*bytes + part.ty.bytes()).filter(|&it| it <= MAX_BYTES_AHEAD)?;
                let place = place_of(part)?;
                let variable = self.declare("loaded", part.ty.clone());
                *bytes = all;
                loads.push((variable, Expr::apply("load_constant", vec![place], part.ty.clone())));
                Some(Expr::new(Op::Variable(variable), Vec::new(), part.ty.clone()))
            });
        }
        loads
    }

    /// Gives the copy of the body of the loop with that `label` labels of its own.
    fn relabel(&self, label: usize, copy: &mut Block) {
        let mut own = BTreeSet::from([label]);
        for_each_statement(copy, &mut |it| own.extend(label_of(it)));
        for_each_mut(copy, &mut |statement| {
            if let Statement::Labelled { label, .. }
            | Statement::Break(label)
            | Statement::Continue(label) = statement
                && own.contains(label)
            {
                *label += self.labels;
            }
        });
    }
}
