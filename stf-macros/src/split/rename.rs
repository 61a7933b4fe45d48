//! Gives each variable and label a name of its own, so that later passes can move code freely.
//!
//! Every jump gets its label, and `return` becomes a `break` out of the body.

use std::collections::HashSet;

use proc_macro2::Span;
use quote::format_ident;
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, Expr, ExprBlock, ExprBreak, FnArg, Ident, Label, Lifetime, Pat, PatIdent, Signature,
    Stmt, Token, parse_quote,
};

use super::{Obstacle, Splitting};
use crate::paths::generated;
use crate::scope::is_constant;

#[derive(Default)]
pub struct Names {
    count: usize,
    /// Declared `mut`, or without a value.
    pub assignable: HashSet<Ident>,
    /// The `&mut` parameters.
    pub lent: HashSet<Ident>,
}

impl Names {
    pub fn fresh(&mut self, like: &str, span: Span) -> Ident {
        self.count += 1;
        format_ident!("__{like}_{}", self.count, span = generated(span))
    }

    pub fn label(&mut self) -> Lifetime {
        Lifetime { apostrophe: Span::mixed_site(), ident: self.fresh("label", Span::mixed_site()) }
    }
}

/// Returns the parameters, none of which is mutable or a pattern, and the body as a labelled block.
pub fn rename(
    names: &mut Names,
    signature: &Signature,
    body: &Block,
) -> Splitting<(Vec<Ident>, Expr)> {
    let end = names.label();
    let mut renaming =
        Renaming { names, variables: Vec::new(), labels: Vec::new(), end, obstacle: None };
    let (mut parameters, mut statements) = (Vec::new(), Vec::new());
    for input in &signature.inputs {
        let mut pattern = match input {
            FnArg::Typed(parameter) => (*parameter.pat).clone(),
            FnArg::Receiver(receiver) => Pat::Ident(PatIdent {
                attrs: Vec::new(),
                by_ref: None,
                mutability: receiver.mutability.filter(|_| receiver.reference.is_none()),
                ident: receiver.self_token.into(),
                subpat: None,
            }),
        };
        renaming.declare(&mut pattern, false, false);
        if matches!(input, FnArg::Typed(it)
            if matches!(&*it.ty, syn::Type::Reference(it) if it.mutability.is_some()))
        {
            renaming.names.lent.extend(super::plain_name(&pattern).cloned());
        }
        parameters.push(super::plain_name(&pattern).cloned().unwrap_or_else(|| {
            let name = renaming.names.fresh("parameter", Span::mixed_site());
            statements.push(parse_quote!(let #pattern = #name;));
            name
        }));
    }
    let mut block = body.clone();
    renaming.visit_block_mut(&mut block);
    block.stmts.splice(..0, statements);
    let body = ExprBlock { attrs: Vec::new(), label: Some(label(renaming.end)), block };
    renaming.obstacle.map_or(Ok((parameters, body.into())), Err)
}

fn label(name: Lifetime) -> Label {
    Label { name, colon_token: Token![:](Span::mixed_site()) }
}

struct Renaming<'a> {
    names: &'a mut Names,
    /// Old and new.
    variables: Vec<(Ident, Ident)>,
    /// The user's name if there is one, the new one, and whether it is a loop's.
    labels: Vec<(Option<Ident>, Lifetime, bool)>,
    end: Lifetime,
    obstacle: Option<Obstacle>,
}

impl Renaming<'_> {
    fn declare(&mut self, pattern: &mut Pat, is_refutable: bool, is_deferred: bool) {
        struct Declaring<'a, 'b>(&'a mut Renaming<'b>, bool, bool);

        impl VisitMut for Declaring<'_, '_> {
            fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
                let Self(renaming, is_refutable, is_deferred) = self;
                if !(*is_refutable && is_constant(binding)) {
                    let new = renaming
                        .names
                        .fresh(&binding.ident.unraw().to_string(), binding.ident.span());
                    if *is_deferred || binding.mutability.is_some() {
                        renaming.names.assignable.insert(new.clone());
                    }
                    renaming
                        .variables
                        .push((std::mem::replace(&mut binding.ident, new.clone()), new));
                }
                visit_mut::visit_pat_ident_mut(self, binding);
            }

            fn visit_field_pat_mut(&mut self, field: &mut syn::FieldPat) {
                field.colon_token.get_or_insert_default();
                self.visit_pat_mut(&mut field.pat);
            }

            fn visit_expr_mut(&mut self, _: &mut Expr) {}
        }

        Declaring(self, is_refutable, is_deferred).visit_pat_mut(pattern);
    }

    fn require_same_origin(&mut self, declared: &Ident, used: &Ident) {
        if !crate::syntax::have_one_origin(declared, used) {
            let obstacle = Obstacle::new(used, "a macro gives two of its variables one name");
            self.obstacle.get_or_insert(obstacle);
        }
    }

    fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let mark = (self.variables.len(), self.labels.len());
        visit(self);
        self.variables.truncate(mark.0);
        self.labels.truncate(mark.1);
    }

    fn enter(&mut self, own: &mut Option<Label>, is_loop: bool) {
        if is_loop || own.is_some() {
            let new = self.names.label();
            self.labels.push((
                own.replace(label(new.clone())).map(|it| it.name.ident),
                new,
                is_loop,
            ));
        }
    }

    fn target(&mut self, own: &mut Option<Lifetime>) {
        let used = own.take().map(|it| it.ident);
        let is_meant = |(old, _, is_loop): &&(Option<Ident>, _, bool)| {
            if used.is_some() { *old == used } else { *is_loop }
        };
        match self.labels.iter().rev().find(is_meant).cloned() {
            Some((old, new, _)) => {
                old.zip(used).inspect(|(old, used)| self.require_same_origin(old, used));
                *own = Some(new);
            }
            // The compiler reports it in the original.
            None => *own = Some(self.end.clone()),
        }
    }
}

impl VisitMut for Renaming<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Path(path) => {
                let Some(used) = path.path.get_ident().filter(|_| path.qself.is_none()) else {
                    return;
                };
                if let Some((old, new)) =
                    self.variables.iter().rfind(|(old, _)| old == used).cloned()
                {
                    self.require_same_origin(&old, used);
                    path.path = Ident::new(&new.to_string(), generated(used.span())).into();
                }
            }
            Expr::Call(call) => call.args.iter_mut().for_each(|it| self.visit_expr_mut(it)),
            Expr::Repeat(repeat) => self.visit_expr_mut(&mut repeat.expr),
            Expr::Const(_) => {}
            Expr::Closure(closure) => self.scoped(|this| {
                closure.inputs.iter_mut().for_each(|pattern| this.declare(pattern, false, false));
                this.visit_expr_mut(&mut closure.body);
            }),
            Expr::Return(jump) => {
                let (break_token, mut value) =
                    (Token![break](jump.return_token.span), jump.expr.take());
                value.iter_mut().for_each(|it| self.visit_expr_mut(it));
                let label = Some(self.end.clone());
                *expr = ExprBreak { attrs: Vec::new(), break_token, label, expr: value }.into();
            }
            Expr::Break(jump) => {
                jump.expr.iter_mut().for_each(|it| self.visit_expr_mut(it));
                self.target(&mut jump.label);
            }
            Expr::Continue(jump) => self.target(&mut jump.label),
            Expr::ForLoop(it) => {
                self.visit_expr_mut(&mut it.expr);
                self.scoped(|this| {
                    this.enter(&mut it.label, true);
                    this.declare(&mut it.pat, false, false);
                    this.visit_block_mut(&mut it.body);
                });
            }
            _ => self.scoped(|this| {
                match expr {
                    Expr::Block(it) => this.enter(&mut it.label, false),
                    Expr::Loop(it) => this.enter(&mut it.label, true),
                    Expr::While(it) => this.enter(&mut it.label, true),
                    _ => {}
                }
                visit_mut::visit_expr_mut(this, expr);
            }),
        }
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        self.scoped(|this| visit_mut::visit_block_mut(this, block));
    }

    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        match statement {
            Stmt::Local(local) => {
                local.init.iter_mut().for_each(|init| self.visit_expr_mut(&mut init.expr));
                self.declare(&mut local.pat, false, local.init.is_none());
            }
            Stmt::Expr(expr, _) => self.visit_expr_mut(expr),
            _ => {}
        }
    }

    fn visit_arm_mut(&mut self, arm: &mut syn::Arm) {
        self.scoped(|this| {
            this.declare(&mut arm.pat, true, false);
            arm.guard.iter_mut().for_each(|(_, guard)| this.visit_expr_mut(guard));
            this.visit_expr_mut(&mut arm.body);
        });
    }

    fn visit_field_value_mut(&mut self, field: &mut syn::FieldValue) {
        field.colon_token.get_or_insert_default();
        self.visit_expr_mut(&mut field.expr);
    }

    fn visit_type_mut(&mut self, _: &mut syn::Type) {}

    fn visit_generic_argument_mut(&mut self, _: &mut syn::GenericArgument) {}
}
