//! Giving parts of a statement their own, without changing the order in which anything is evaluated.

use proc_macro2::Span;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{BinOp, Expr, Ident, Local, Pat, Stmt, parse_quote};

use super::cuts::Cuts;
use crate::scope::bindings;
use crate::split::{binding, contains, operands};
use crate::syntax::{Place, field_base, name_of, unparenthesised};
use crate::witness::{is_new_value, unmarked};

pub struct Hoisting<'a> {
    pub cuts: &'a Cuts,
    /// Whether an expression has the same value whenever it is evaluated, and no effect.
    pub is_formula: &'a dyn Fn(&Expr) -> bool,
    /// How many variables have been made for this function.
    pub temporaries: usize,
    /// What has to run before the expression: a `let` of each operand that comes before the call, and
    /// last one of the call.
    pub statements: Vec<Stmt>,
}

impl Hoisting<'_> {
    /// Hoists the first call that is sure to be evaluated, and tells whether there is one. If not, it
    /// changes nothing.
    pub fn try_first_call(&mut self, expr: &mut Expr) -> bool {
        let (mut changed, statements) = (expr.clone(), self.statements.len());
        let is_found = self.first_call(&mut changed);
        if is_found {
            *expr = changed;
        } else {
            self.statements.truncate(statements);
        }
        is_found
    }

    fn first_call(&mut self, expr: &mut Expr) -> bool {
        if self.cuts.as_call(expr).is_some() {
            let Expr::Call(mark) = expr else { unreachable!("a call is marked") };
            for (argument, _) in operands(&mut mark.args[0]) {
                if self.try_first_call(argument) {
                    return true;
                }
                self.evaluate_now(argument);
            }
            self.bind(expr);
            return true;
        }
        let has_call = |operand: &Expr| contains(operand, |it| self.cuts.as_call(it).is_some());
        let has_to_stay = match expr {
            // Its fields may be written in short, and then have to stay names.
            Expr::Struct(_) => true,
            Expr::Binary(it) => matches!(it.op, BinOp::And(_) | BinOp::Or(_)),
            // The parts of a destructured target look like values.
            Expr::Assign(it) => has_call(&it.left) && Place::of(&it.left).is_none(),
            _ => false,
        };
        if has_to_stay {
            return false;
        }
        let has_receiver = matches!(expr, Expr::MethodCall(_));
        let mut operands = operands(expr);
        let Some(at) = operands.iter().position(|it| has_call(it.0)) else { return false };
        let mut moved = Vec::new();
        for (position, (operand, is_place)) in operands[..at].iter().enumerate() {
            let later = &operands[position + 1..=at];
            let is_left_alone = name_of(field_base(operand))
                .is_some_and(|name| !later.iter().any(|it| mentions(it.0, name)));
            if is_left_alone || (self.is_formula)(operand) {
                continue;
            }
            // Whatever its name, a method of the user's may take `&mut self`.
            let may_be_borrowed = has_receiver && position == 0 && !is_new_value(operand);
            if *is_place
                || may_be_borrowed
                || matches!(operand, Expr::Reference(_) | Expr::Closure(_))
            {
                return false;
            }
            moved.push(position);
        }
        moved.into_iter().for_each(|position| self.evaluate_now(operands[position].0));
        self.first_call(operands[at].0)
    }

    fn evaluate_now(&mut self, operand: &mut Expr) {
        let is_literal = matches!(unmarked(operand), Expr::Verbatim(_));
        if !is_literal && !(self.is_formula)(operand) {
            self.bind(operand);
        }
    }

    fn bind(&mut self, expr: &mut Expr) {
        self.temporaries += 1;
        let name = format_ident!("__value{}", self.temporaries, span = Span::mixed_site());
        let value = std::mem::replace(expr, parse_quote!(#name));
        self.statements.push(binding(&quote!(mut #name), value));
    }
}

fn mentions(expr: &Expr, name: &Ident) -> bool {
    contains(expr, |part| name_of(part).is_some_and(|it| it.unraw() == name.unraw()))
}

/// Whether `Hoisting` has made this variable.
pub fn is_temporary(expr: &Expr) -> bool {
    name_of(expr).is_some_and(|name| name.to_string().starts_with("__value"))
}

/// A `let` for each part of `let (a, b) = (x, y)`, so that one of them can be a formula.
pub fn take_apart(statement: &Stmt) -> Option<Vec<Stmt>> {
    let Stmt::Local(Local { pat: pattern @ Pat::Tuple(parts), init: Some(init), .. }) = statement
    else {
        return None;
    };
    let Expr::Tuple(values) = unparenthesised(&init.expr) else { return None };
    let names = bindings(pattern, false);
    let is_hidden = |value: &Expr| names.iter().any(|it| mentions(value, &it.ident));
    let is_possible = parts.elems.len() == values.elems.len()
        && !parts.elems.iter().any(|part| matches!(part, Pat::Rest(_)))
        && !values.elems.iter().skip(1).any(is_hidden);
    let parts = parts.elems.iter().zip(&values.elems);
    is_possible.then(|| parts.map(|(part, value)| binding(part, value.clone())).collect())
}
