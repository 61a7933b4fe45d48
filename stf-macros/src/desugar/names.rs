//! Follows what each name stands for, and puts that in its place.
//!
//! A closure or an iterator that `let` binds has no variable, and is inlined where it is used. Variables are
//! renamed where inlining would otherwise make one hide another.

use std::cell::Cell;
use std::collections::HashMap;
use std::mem;
use std::rc::Rc;

use proc_macro2::Span;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, Error, Expr, FnArg, Ident, Local, Member, Pat, Result, Signature, Stmt, Type, UnOp,
    parse_quote, parse_quote_spanned,
};

use super::closures::{Closure, Item};
use super::iterators::Iter;
use super::references::{ALIAS_AS_VALUE, Kind, erase_references, referent};
use super::template::{FreshNames, expression, statement, variable};
use crate::message::Message;
use crate::scope::{bindings, is_constant};
use crate::split::{Walk, is_constructor};
use crate::syntax::{have_one_origin, name_of, operator, plain_name, unparenthesised};

pub fn resolve_names(signature: &Signature, body: &mut Block, fresh: FreshNames) -> Result<()> {
    let mut resolver = Resolver {
        fresh,
        scope: Vec::new(),
        declared: called_names(body),
        renames: false,
        inlinings: 0,
        ties: HashMap::new(),
        error: None,
    };
    signature.inputs.iter().for_each(|input| resolver.declare_parameter(input));
    resolver.visit_block_mut(body);
    resolver.remove_idle_ties(body);
    super::lifting::remove_marks(body);
    resolver.error.map_or(Ok(()), Err)
}

/// A variable of inlined code stays in scope afterwards, where it must not hide these.
fn called_names(body: &Block) -> Vec<Ident> {
    let mut names = Vec::new();
    Walk(|part: &Expr| {
        if let Expr::Call(call) = part {
            names.extend(name_of(&call.func).cloned());
        }
    })
    .visit_block(body);
    names
}

#[derive(Clone)]
pub(super) struct Binding {
    pub name: Ident,
    pub meaning: Meaning,
}

#[derive(Clone)]
pub(super) enum Meaning {
    /// With its name in the result.
    Variable {
        name: Ident,
        kind: Kind,
        is_mutable: bool,
    },
    Place(Rc<Expr>),
    Closure(Rc<Closure>),
    /// It is taken by its one use.
    Iterator(Rc<Cell<Option<Iter>>>),
}

pub(super) struct Resolver {
    pub fresh: FreshNames,
    /// What the user's code sees here.
    pub scope: Vec<Binding>,
    /// The variables that the result has in scope here, which include those of inlined code.
    pub declared: Vec<Ident>,
    /// Whether code has come to be moved, so that no variable may hide another.
    pub renames: bool,
    pub inlinings: usize,
    /// How many calls use each of the closures' ties.
    pub ties: HashMap<Ident, usize>,
    error: Option<Error>,
}

impl Resolver {
    /// Keeps the first error, and returns a placeholder for the refused expression.
    pub fn refuse(&mut self, at: impl ToTokens, message: impl std::fmt::Display) -> Expr {
        self.error.get_or_insert_with(|| Error::new_spanned(at, message));
        parse_quote!(())
    }

    pub fn scoped<R>(&mut self, visit: impl FnOnce(&mut Self) -> R) -> R {
        let marks = (self.scope.len(), self.declared.len());
        let result = visit(self);
        self.scope.truncate(marks.0);
        self.declared.truncate(marks.1);
        result
    }

    pub fn meaning(&self, expr: &Expr) -> Option<&Meaning> {
        let used = name_of(unparenthesised(expr))?;
        let named = || self.scope.iter().rev().filter(|it| it.name.unraw() == used.unraw());
        named()
            .find(|it| have_one_origin(&it.name, used))
            .or_else(|| named().next())
            .map(|it| &it.meaning)
    }

    fn declare_parameter(&mut self, input: &FnArg) {
        const VIEWS: [&str; 7] =
            ["View", "SubView", "SubViewMut", "Shared", "Scratch", "RowsMut", "ColumnsMut"];
        let (mut pattern, ty) = match input {
            FnArg::Typed(parameter) => ((*parameter.pat).clone(), &*parameter.ty),
            FnArg::Receiver(receiver) => {
                let (attrs, mutability, ident) =
                    (Vec::new(), receiver.mutability, receiver.self_token.into());
                (
                    syn::PatIdent { attrs, by_ref: None, mutability, ident, subpat: None }.into(),
                    &*receiver.ty,
                )
            }
        };
        let kind = match ty {
            Type::Reference(_) => Kind::Reference,
            Type::Path(it)
                if it
                    .path
                    .segments
                    .last()
                    .is_some_and(|last| VIEWS.iter().any(|name| last.ident == name)) =>
            {
                Kind::View
            }
            _ => Kind::Value,
        };
        self.declare(&mut pattern, kind, false);
    }

    /// Declares the variables of a pattern for a value of that `kind`, and removes its `&`s.
    pub fn declare(&mut self, pattern: &mut Pat, kind: Kind, is_refutable: bool) {
        struct Declaring<'a>(&'a mut Resolver, Kind, bool);

        impl VisitMut for Declaring<'_> {
            fn visit_pat_mut(&mut self, pattern: &mut Pat) {
                let outer = self.1;
                match pattern {
                    Pat::Reference(inner) => {
                        *pattern = (*inner.pat).clone();
                        self.1 = if matches!(outer, Kind::Reference | Kind::Unsure | Kind::Referent)
                        {
                            Kind::Referent
                        } else {
                            Kind::Value
                        };
                        self.visit_pat_mut(pattern);
                    }
                    Pat::Ident(name) if !(self.2 && is_constant(name)) => {
                        name.ident =
                            self.0.declare_variable(&name.ident, outer, name.mutability.is_some());
                        visit_mut::visit_pat_ident_mut(self, name);
                    }
                    Pat::Type(typed) => self.visit_pat_mut(&mut typed.pat),
                    _ => {
                        self.1 = match outer {
                            Kind::View | Kind::Range => Kind::Value,
                            Kind::Reference => Kind::Unsure,
                            other => other,
                        };
                        visit_mut::visit_pat_mut(self, pattern);
                    }
                }
                self.1 = outer;
            }

            fn visit_field_pat_mut(&mut self, field: &mut syn::FieldPat) {
                self.visit_pat_mut(&mut field.pat);
                let is_short = matches!((&field.member, &*field.pat), (Member::Named(name), Pat::Ident(it)) if it.ident == *name);
                if !is_short {
                    field.colon_token.get_or_insert_default();
                }
            }

            fn visit_expr_mut(&mut self, _: &mut Expr) {}
        }

        Declaring(self, kind, is_refutable).visit_pat_mut(pattern);
    }

    /// Returns its name in the result.
    pub fn declare_variable(&mut self, own: &Ident, kind: Kind, is_mutable: bool) -> Ident {
        let hides = self.renames && self.declared.iter().any(|it| it.unraw() == own.unraw());
        let name =
            if hides { self.fresh.like(&own.unraw().to_string(), own.span()) } else { own.clone() };
        self.declared.push(name.clone());
        let kind = if is_mutable && kind == Kind::Range { Kind::Value } else { kind };
        self.scope.push(Binding {
            name: own.clone(),
            meaning: Meaning::Variable { name: name.clone(), kind, is_mutable },
        });
        name
    }

    /// Binds a name to what is put in its place.
    pub fn declare_inlined(&mut self, name: &Ident, meaning: Meaning) {
        self.renames = true;
        self.scope.push(Binding { name: name.clone(), meaning });
    }

    pub fn resolved(&mut self, expr: &Expr) -> Expr {
        let mut expr = expr.clone();
        self.visit_expr_mut(&mut expr);
        expr
    }

    /// Adds `let name = value;` for a resolved value, and returns the variable.
    pub fn bind(&mut self, like: &str, mut value: Expr, span: Span, out: &mut Vec<Stmt>) -> Expr {
        self.lift(&mut value, out);
        let name = self.fresh.like(like, span);
        out.push(statement!(span, { let #name = _0; }, value));
        variable(&name)
    }

    /// Adds the resolved statements to `out`. What they declare stays in scope.
    pub fn statements(&mut self, statements: Vec<Stmt>, out: &mut Vec<Stmt>) {
        for mut statement in statements {
            match &mut statement {
                Stmt::Local(local) if self.inlined_local(local, out) => continue,
                Stmt::Local(local) => {
                    let has_references = || {
                        self.scope.iter().any(|it| {
                            matches!(
                                it.meaning,
                                Meaning::Variable { kind: Kind::Reference | Kind::Unsure, .. }
                            )
                        })
                    };
                    let kind = match &local.init {
                        Some(init) => self.kind(&init.expr),
                        None if has_references() => Kind::Unsure,
                        None => Kind::Value,
                    };
                    if let Some(init) = &mut local.init {
                        self.visit_expr_mut(&mut init.expr);
                        self.lift(&mut init.expr, out);
                    }
                    if let (Pat::Type(typed), Kind::Erased) = (&mut local.pat, kind) {
                        erase_references(&mut typed.ty);
                    }
                    self.declare(&mut local.pat, kind, false);
                }
                Stmt::Item(syn::Item::Const(constant))
                    if self.is_used_by_closure(&constant.ident) =>
                {
                    let message =
                        "this constant would hide one that a closure uses: give it another name";
                    self.refuse(&constant.ident, message);
                }
                Stmt::Expr(expr, _) => {
                    self.visit_expr_mut(expr);
                    self.lift(expr, out);
                }
                _ => {}
            }
            out.push(statement);
        }
    }

    /// Whether the `let` binds a closure, an iterator or a place, and so goes.
    fn inlined_local(&mut self, local: &Local, out: &mut Vec<Stmt>) -> bool {
        let Some(init) = &local.init else { return false };
        let value = unparenthesised(&init.expr);
        if self.is_alias(value) || matches!(value, Expr::Reference(it) if it.mutability.is_some()) {
            let place = self.steady_place(value, out);
            self.bind_item(&local.pat, Item::Place(place), out);
            return true;
        }
        let Pat::Ident(name) = &local.pat else { return false };
        let meaning = match value {
            Expr::Closure(closure) => Meaning::Closure(self.closure(closure, out)),
            chain
                if plain_name(&local.pat).is_some()
                    && self.is_iterator(chain)
                    && !self.is_range(chain) =>
            {
                Meaning::Iterator(Rc::new(Cell::new(Some(self.iterator(chain, out)))))
            }
            other => match self.meaning(other) {
                Some(Meaning::Closure(closure)) => {
                    Meaning::Closure(self.copied(closure.clone(), out))
                }
                _ => return false,
            },
        };
        self.declare_inlined(&name.ident, meaning);
        true
    }

    pub fn name(&mut self, expr: &mut Expr) {
        let Some(used) = name_of(expr).cloned() else { return };
        match self.meaning(expr).cloned() {
            Some(Meaning::Variable { name, kind, .. }) => {
                if name.unraw() != used.unraw() {
                    *expr = variable(&Ident::new(
                        &name.to_string(),
                        name.span().located_at(used.span()),
                    ));
                }
                if kind == Kind::Referent {
                    *expr = referent(expr.clone());
                }
            }
            Some(Meaning::Place(place)) => {
                *expr = expression!(used.span(), { (_0) }, (*place).clone())
            }
            Some(Meaning::Closure(_)) => *expr = self.refuse(used, CLOSURE_AS_VALUE),
            Some(Meaning::Iterator(_)) => *expr = self.refuse(used, ITERATOR_AS_VALUE),
            None => {}
        }
    }
}

const CLOSURE_AS_VALUE: &str =
    "kernel code can only call a closure, pass it to a function, or bind it by a plain `let`";

const ITERATOR_AS_VALUE: &str = "an iterator is no value in kernel code: bind it by a `let` without `mut`, \
     and use it up once, in a `for` loop or by a method such as `sum` or `fold`";

impl VisitMut for Resolver {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        if let Some(inlined) = self.consumed(expr).or_else(|| self.called_closure(expr)) {
            return *expr = inlined;
        }
        match expr {
            Expr::Path(_) if self.is_alias(expr) => *expr = self.refuse(&*expr, ALIAS_AS_VALUE),
            Expr::Path(_) => self.name(expr),
            Expr::Closure(closure) => *expr = self.refuse(closure.or1_token, CLOSURE_AS_VALUE),
            Expr::Range(range) if range.end.is_none() => {
                *expr = self.refuse(&range, ITERATOR_AS_VALUE)
            }
            Expr::Reference(borrow) if borrow.mutability.is_some() => {
                *expr = self.refuse(&borrow, ALIAS_AS_VALUE);
            }
            Expr::Reference(borrow) => {
                self.operand(&mut borrow.expr);
                *expr = expression!(borrow.and_token.span, { (_0) }, (*borrow.expr).clone());
            }
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => {
                let kind = self.kind(&unary.expr);
                self.place(&mut unary.expr);
                match kind {
                    Kind::Reference => {}
                    Kind::Unsure => *expr = referent((*unary.expr).clone()),
                    _ => *expr = (*unary.expr).clone(),
                }
            }
            Expr::Unary(unary) => self.operand(&mut unary.expr),
            Expr::Binary(binary) if operator(&binary.op).1 => {
                self.target(&mut binary.left);
                self.operand(&mut binary.right);
            }
            Expr::Binary(binary) => {
                [&mut binary.left, &mut binary.right].into_iter().for_each(|it| self.operand(it))
            }
            Expr::Assign(assign) => {
                self.target(&mut assign.left);
                self.visit_expr_mut(&mut assign.right);
            }
            Expr::Field(field) => self.place(&mut field.base),
            Expr::Index(index) => {
                self.place(&mut index.expr);
                self.visit_expr_mut(&mut index.index);
            }
            Expr::Call(call) if is_layout_query(call) => {
                *expr = parse_quote_spanned!(call.span()=> const { #call });
            }
            Expr::Call(call) if Message::of(call).is_some() => {
                call.args.iter_mut().for_each(|it| self.place(it))
            }
            Expr::Call(call) if is_constructor(&call.func) => {
                call.args.iter_mut().for_each(|it| self.visit_expr_mut(it))
            }
            Expr::Call(call) => {
                if let Expr::Path(path) = &*call.func
                    && let Some(last) = path.path.segments.last()
                {
                    self.wrap_function(&last.ident, &mut call.args);
                }
                self.arguments(&mut call.args);
            }
            Expr::MethodCall(_) if self.is_iterator(expr) && !self.is_range(expr) => {
                let Expr::MethodCall(call) = &*expr else { return };
                *expr = self.refuse(call.method.clone(), ITERATOR_AS_VALUE);
            }
            Expr::MethodCall(call) => {
                // These take a reference where their receiver is or holds one, which has been erased.
                let is_of_reference =
                    ["min", "max", "clamp"].iter().any(|name| call.method == name)
                        && matches!(self.kind(&call.receiver), Kind::Erased | Kind::Unsure);
                self.place(&mut call.receiver);
                self.wrap_function(&call.method, &mut call.args);
                if is_of_reference || call.method == "unwrap_or" {
                    call.args.iter_mut().for_each(|it| self.operand(it));
                } else {
                    self.arguments(&mut call.args);
                }
            }
            Expr::ForLoop(it) if let Some(inlined) = self.loop_over_iterator(it) => *expr = inlined,
            Expr::ForLoop(it) => {
                self.visit_expr_mut(&mut it.expr);
                self.scoped(|this| {
                    this.declare(&mut it.pat, Kind::Value, false);
                    this.visit_block_mut(&mut it.body);
                });
            }
            Expr::Match(choice) => {
                let kind = self.kind(&choice.expr);
                let parts = match unparenthesised(&choice.expr) {
                    Expr::Tuple(tuple) => Vec::from_iter(&tuple.elems),
                    whole => vec![whole],
                };
                let mut names = choice.arms.iter().flat_map(|arm| bindings(&arm.pat, true));
                if parts.iter().any(|part| self.is_alias(part))
                    && let Some(name) = names.find(|it| it.mutability.is_some())
                {
                    self.refuse(name, ALIAS_AS_VALUE);
                }
                self.place(&mut choice.expr);
                for arm in &mut choice.arms {
                    self.scoped(|this| {
                        this.declare(&mut arm.pat, kind, true);
                        arm.guard.iter_mut().for_each(|(_, guard)| this.visit_expr_mut(guard));
                        this.visit_expr_mut(&mut arm.body);
                    });
                }
            }
            Expr::Repeat(repeat) => self.visit_expr_mut(&mut repeat.expr),
            Expr::Const(_) => {}
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        let statements = mem::take(&mut block.stmts);
        self.scoped(|this| this.statements(statements, &mut block.stmts));
    }

    fn visit_field_value_mut(&mut self, field: &mut syn::FieldValue) {
        let own = name_of(&field.expr).cloned();
        self.visit_expr_mut(&mut field.expr);
        if name_of(&field.expr) != own.as_ref() {
            field.colon_token.get_or_insert_default();
        }
    }

    // Expressions in these are the compiler's to evaluate.
    fn visit_type_mut(&mut self, _: &mut Type) {}

    fn visit_path_mut(&mut self, _: &mut syn::Path) {}
}

/// Whether it is `size_of::<T>()` or `align_of::<T>()`, which are constants.
fn is_layout_query(call: &syn::ExprCall) -> bool {
    let Expr::Path(path) = &*call.func else { return false };
    let is_named = |last: &syn::PathSegment| last.ident == "size_of" || last.ident == "align_of";
    call.args.is_empty() && path.path.segments.last().is_some_and(is_named)
}
