//! Taking a call out of an expression, without changing the order in which anything is evaluated.

use proc_macro2::Span;
use quote::{format_ident, quote};
use syn::{BinOp, Expr, Stmt, parse_quote};

use super::cuts::Cuts;
use crate::split::{binding, contains, operands};
use crate::syntax::name_of;
use crate::witness::unmarked;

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
    /// Hoists the first call that is sure to be evaluated, and tells whether there is one.
    pub fn first_call(&mut self, expr: &mut Expr) -> bool {
        if self.cuts.as_call(expr).is_some() {
            let Expr::Call(mark) = expr else { unreachable!("a call is marked") };
            operands(&mut mark.args[0]).into_iter().for_each(|it| self.evaluate_now(it.0));
            self.bind(expr);
            return true;
        }
        // The fields of a struct may be written in short, and then have to stay names.
        if matches!(expr, Expr::Struct(_))
            || matches!(expr, Expr::Binary(it) if matches!(it.op, BinOp::And(_) | BinOp::Or(_)))
        {
            return false;
        }
        let has_call = |operand: &Expr| contains(operand, |it| self.cuts.as_call(it).is_some());
        let mut operands = operands(expr);
        let Some(at) = operands.iter().position(|it| has_call(it.0)) else { return false };
        let (earlier, rest) = operands.split_at_mut(at);
        let is_value = |(operand, is_place): &(&mut Expr, bool)| {
            (self.is_formula)(operand) || !(*is_place || matches!(operand, Expr::Reference(_)))
        };
        if !earlier.iter().all(is_value) {
            return false;
        }
        earlier.iter_mut().for_each(|it| self.evaluate_now(it.0));
        self.first_call(rest[0].0)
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

/// Whether `Hoisting` has made this variable.
pub fn is_temporary(expr: &Expr) -> bool {
    name_of(expr).is_some_and(|name| name.to_string().starts_with("__value"))
}
