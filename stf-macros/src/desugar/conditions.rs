//! Each way of testing a pattern becomes a `match`, in which no `|` pattern binds a name.

use std::mem;

use proc_macro2::Span;
use quote::quote;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Arm, BinOp, Block, Expr, ExprBreak, ExprClosure, Ident, Lifetime, Local, Pat, PatIdent, Stmt,
};

use super::template::{FreshNames, block_of, expression, statement, variable};
use crate::scope::bindings;
use crate::split::contains;
use crate::syntax::{name_of, ungrouped};

pub fn make_matches(body: &mut Block, fresh: &mut FreshNames) {
    Conditions { fresh }.visit_block_mut(body);
}

struct Conditions<'a> {
    fresh: &'a mut FreshNames,
}

impl VisitMut for Conditions<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Const(_) => return,
            Expr::Repeat(repeat) => return self.visit_expr_mut(&mut repeat.expr),
            _ => visit_mut::visit_expr_mut(self, expr),
        }
        match expr {
            Expr::If(it) if has_let(&it.cond) => {
                let yes = block_of(mem::take(&mut it.then_branch.stmts), it.if_token.span);
                let no = it.else_branch.take().map(|(_, no)| *no);
                *expr = test(&terms(&it.cond), yes, no, it.if_token.span);
            }
            Expr::While(it) if has_let(&it.cond) => {
                let span = it.while_token.span;
                let turn = block_of(mem::take(&mut it.body.stmts), span);
                let turn = test(&terms(&it.cond), turn, Some(expression!(span, { break })), span);
                let body =
                    Block { brace_token: it.body.brace_token, stmts: vec![Stmt::Expr(turn, None)] };
                let (attrs, label) = (mem::take(&mut it.attrs), it.label.take());
                *expr = syn::ExprLoop { attrs, label, loop_token: syn::Token![loop](span), body }
                    .into();
            }
            Expr::Try(it) => {
                let value = self.fresh.like("value", it.question_token.span);
                *expr = expression!(it.question_token.span, {
                    match _0 {
                        ::core::option::Option::Some(#value) => #value,
                        _ => return ::core::option::Option::None,
                    }
                }, (*it.expr).clone());
            }
            Expr::Closure(closure) => self.remove_returns(closure),
            _ => {}
        }
        split_alternatives(expr);
    }

    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        if let Stmt::Item(_) = statement {
            return;
        }
        visit_mut::visit_stmt_mut(self, statement);
        if let Stmt::Local(local) = statement
            && let Some(chosen) = as_match(local)
        {
            *statement = chosen;
        }
    }

    fn visit_type_mut(&mut self, _: &mut syn::Type) {}

    fn visit_path_mut(&mut self, _: &mut syn::Path) {}

    fn visit_pat_mut(&mut self, _: &mut Pat) {}
}

impl Conditions<'_> {
    /// A `return` becomes a `break` out of the body, which means the same where the body is inlined.
    fn remove_returns(&mut self, closure: &mut ExprClosure) {
        struct Returns(Lifetime, bool);

        impl VisitMut for Returns {
            fn visit_expr_mut(&mut self, expr: &mut Expr) {
                visit_mut::visit_expr_mut(self, expr);
                if let Expr::Return(jump) = expr {
                    let (break_token, label) =
                        (syn::Token![break](jump.return_token.span), Some(self.0.clone()));
                    *expr =
                        ExprBreak { attrs: Vec::new(), break_token, label, expr: jump.expr.take() }
                            .into();
                    self.1 = true;
                }
            }

            fn visit_expr_const_mut(&mut self, _: &mut syn::ExprConst) {}

            fn visit_item_mut(&mut self, _: &mut syn::Item) {}
        }

        let span = closure.or1_token.span;
        let label =
            Lifetime { apostrophe: Span::mixed_site(), ident: self.fresh.like("closure", span) };
        let mut returns = Returns(label.clone(), false);
        returns.visit_expr_mut(&mut closure.body);
        if returns.1 {
            *closure.body = expression!(span, { { #label: { _0 } } }, (*closure.body).clone());
        }
    }
}

/// The operands of `&&`.
fn terms(condition: &Expr) -> Vec<&Expr> {
    match ungrouped(condition) {
        Expr::Binary(both) if matches!(both.op, BinOp::And(_)) => {
            [terms(&both.left), terms(&both.right)].concat()
        }
        single => vec![single],
    }
}

fn has_let(condition: &Expr) -> bool {
    terms(condition).iter().any(|term| matches!(term, Expr::Let(_)))
}

/// `if terms { yes } else { no }`.
fn test(terms: &[&Expr], yes: Expr, no: Option<Expr>, span: Span) -> Expr {
    let Some((first, rest)) = terms.split_first() else { return yes };
    let is_short = |no: &Expr| matches!(no, Expr::Break(_) | Expr::Path(_));
    if let Some(no) = no.clone().filter(|no| !rest.is_empty() && !is_short(no)) {
        // Copies of a long `else` would double with each `else if`, so an `Option` carries the names out.
        let lets = terms
            .iter()
            .filter_map(|term| if let Expr::Let(it) = term { Some(&*it.pat) } else { None });
        let is_used = |name: &Ident| contains(&yes, |part| name_of(part) == Some(name));
        let (pattern, values) = names_in(lets, is_used, span);
        let mut terms = Vec::from_iter(terms.iter().map(|&term| term.clone()));
        for term in &mut terms {
            if let Expr::Let(it) = term {
                WithoutMut.visit_pat_mut(&mut it.pat);
            }
        }
        let found = expression!(span, { ::core::option::Option::Some(_0) }, values);
        let found = test(
            &Vec::from_iter(&terms),
            found,
            Some(expression!(span, { ::core::option::Option::None })),
            span,
        );
        return expression!(span, { match _0 { ::core::option::Option::Some(#pattern) => _1, _ => _2 } }, found, yes, no);
    }
    let yes = test(rest, yes, no.clone(), span);
    let no = no.unwrap_or_else(|| block_of(Vec::new(), span));
    let Expr::Let(binding) = first else {
        return expression!(span, { if _0 { _1 } else { _2 } }, (*first).clone(), yes, no);
    };
    choice(&binding.pat, (*binding.expr).clone(), yes, Some(no), span)
}

fn choice(pattern: &Pat, subject: Expr, yes: Expr, no: Option<Expr>, span: Span) -> Expr {
    let mut choice = match no {
        Some(no) => expression!(span, { match _0 { #pattern => _1, _ => _2 } }, subject, yes, no),
        None => expression!(span, { match _0 { #pattern => _1 } }, subject, yes),
    };
    split_alternatives(&mut choice);
    choice
}

/// A pattern that binds the names of these again, and the value for it. Nested pairs are a `Value` at any length.
fn names_in<'a>(
    patterns: impl Iterator<Item = &'a Pat>,
    is_used: impl Fn(&Ident) -> bool,
    span: Span,
) -> (Pat, Expr) {
    let mut names: Vec<PatIdent> = Vec::new();
    for name in patterns.flat_map(|pattern| bindings(&alternatives(pattern).swap_remove(0), true)) {
        names.retain(|earlier| earlier.ident != name.ident);
        names.push(PatIdent { subpat: None, ..name });
    }
    let pairs = names
        .iter()
        .filter(|name| is_used(&name.ident))
        .map(|name| (quote!(#name), variable(&name.ident)));
    let pair = |later: (_, Expr), (name, value)| {
        let (pattern, values) = later;
        (quote!((#name, #pattern)), expression!(span, { (_0, _1) }, value, values))
    };
    let (pattern, values) =
        pairs.rev().reduce(pair).unwrap_or((quote!(()), expression!(span, { () })));
    (syn::parse_quote!(#pattern), values)
}

/// A `let` with an `else`, or with alternatives that bind names, as one whose value is a `match`.
fn as_match(local: &Local) -> Option<Stmt> {
    let (init, span) = (local.init.as_ref()?, local.let_token.span);
    let (pattern, subject) = match &local.pat {
        Pat::Type(typed) => {
            let ty = &typed.ty;
            (
                &*typed.pat,
                expression!(span, { { let subject: #ty = _0; subject } }, (*init.expr).clone()),
            )
        }
        pattern => (pattern, (*init.expr).clone()),
    };
    let otherwise = init.diverge.as_ref().map(|(_, block)| (**block).clone());
    if otherwise.is_none() && alternatives(pattern).len() == 1 {
        return None;
    }
    let (names, values) = names_in([pattern].into_iter(), |_| true, span);
    let mut pattern = pattern.clone();
    WithoutMut.visit_pat_mut(&mut pattern);
    Some(statement!(span, { let #names = _0; }, choice(&pattern, subject, values, otherwise, span)))
}

struct WithoutMut;

impl VisitMut for WithoutMut {
    fn visit_pat_ident_mut(&mut self, name: &mut PatIdent) {
        name.mutability = None;
        visit_mut::visit_pat_ident_mut(self, name);
    }
}

/// If `expr` is a `match`, gives each of the `alternatives` of its patterns an arm of its own.
fn split_alternatives(expr: &mut Expr) {
    let Expr::Match(choice) = expr else { return };
    for mut arm in mem::take(&mut choice.arms) {
        arm.comma.get_or_insert_default();
        choice
            .arms
            .extend(alternatives(&arm.pat).into_iter().map(|pat| Arm { pat, ..arm.clone() }));
    }
}

/// The pattern once for each choice among its alternatives that bind names, in Rust's order.
fn alternatives(pattern: &Pat) -> Vec<Pat> {
    /// Replaces the first such `|` by its case of that number, and notes how many it has.
    struct Choice(usize, Option<usize>);

    impl VisitMut for Choice {
        fn visit_pat_mut(&mut self, pattern: &mut Pat) {
            match &*pattern {
                _ if self.1.is_some() => {}
                Pat::Or(it) if !bindings(pattern, true).is_empty() => {
                    self.1 = Some(it.cases.len());
                    *pattern = it.cases[self.0].clone();
                }
                _ => visit_mut::visit_pat_mut(self, pattern),
            }
        }
    }

    let choose = |case| {
        let (mut chosen, mut choice) = (pattern.clone(), Choice(case, None));
        choice.visit_pat_mut(&mut chosen);
        (chosen, choice.1)
    };
    match choose(0).1 {
        Some(cases) => (0..cases).flat_map(|case| alternatives(&choose(case).0)).collect(),
        None => vec![pattern.clone()],
    }
}
