//! Follows what each name stands for, and puts that in its place.
//!
//! A closure or an iterator that `let` binds has no variable, and is inlined where it is used. A shared
//! reference that is no argument is *erased*: it is a copy of its referent, and is borrowed again when it is
//! passed. A `&mut` that is no argument stands for its place. Variables are renamed where inlining would
//! otherwise make one hide another.

use std::cell::Cell;
use std::collections::HashMap;
use std::mem;
use std::rc::Rc;

use proc_macro2::Span;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, Error, Expr, ExprUnary, FnArg, Ident, Local, Member, Pat, Result, Signature, Stmt,
    Token, Type, UnOp, parse_quote,
};

use super::closures::Closure;
use super::iterators::Iter;
use super::template::{FreshNames, expression, statement, variable};
use crate::message::Message;
use crate::scope::is_constant;
use crate::split::{contains, is_constructor};
use crate::syntax::{
    Place, field_base, have_one_origin, name_of, operator, plain_name, ungrouped, unparenthesised,
};

pub fn resolve_names(signature: &Signature, body: &mut Block, fresh: FreshNames) -> Result<()> {
    let mut resolver = Resolver {
        fresh,
        scope: Vec::new(),
        declared: Vec::new(),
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

/// Whether it is a `*` that leaves a value as it is.
pub fn takes_any_operand(unary: &ExprUnary) -> bool {
    unary.attrs.iter().any(|it| it.path().is_ident("__any_operand"))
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

/// What syntax shows of a variable's type.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Value,
    View,
    Range,
    Erased,
    /// A parameter that is a reference.
    Reference,
    /// It may be a reference, or a tuple of some.
    Unsure,
    /// The same, and its pattern has `&`, so each use is of its referent.
    Referent,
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
    /// Returns something to go on with.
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

    pub fn kind(&self, expr: &Expr) -> Kind {
        let is_unsure = |part: &Expr| matches!(self.kind(part), Kind::Reference | Kind::Unsure);
        let unsure_if = |holds| if holds { Kind::Unsure } else { Kind::Value };
        match unparenthesised(expr) {
            Expr::Path(_) => match self.meaning(expr) {
                Some(Meaning::Variable { kind, .. }) if *kind != Kind::Referent => *kind,
                _ => Kind::Value,
            },
            Expr::Reference(_) => Kind::Erased,
            Expr::MethodCall(call) if self.kind(&call.receiver) == Kind::View => {
                let is_part = ["row", "column", "slice"].iter().any(|name| call.method == name);
                if is_part { Kind::View } else { Kind::Value }
            }
            range if self.is_range(range) => Kind::Range,
            Expr::Field(it) => unsure_if(
                matches!(it.member, Member::Unnamed(_)) && self.kind(&it.base) == Kind::Unsure,
            ),
            Expr::Tuple(it) => unsure_if(it.elems.iter().any(is_unsure)),
            Expr::Block(_) | Expr::If(_) | Expr::Loop(_) | Expr::Match(_) => {
                unsure_if(contains(expr, |part| name_of(part).is_some() && is_unsure(part)))
            }
            _ => Kind::Value,
        }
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

    /// Resolves `expr`, into something that can be evaluated later and again with the same value.
    pub fn steady(&mut self, expr: &Expr, out: &mut Vec<Stmt>) -> Expr {
        let is_steady = !contains(expr, |part| match part {
            Expr::Path(_) => !matches!(
                self.meaning(part),
                None | Some(Meaning::Variable {
                    is_mutable: false,
                    kind: Kind::Value | Kind::View | Kind::Range | Kind::Erased,
                    ..
                })
            ),
            Expr::Binary(it) => !matches!(operator(&it.op), ("add" | "sub" | "mul", false)),
            Expr::Unary(it) => !matches!(it.op, UnOp::Neg(_)),
            _ => !matches!(part, Expr::Lit(_) | Expr::Paren(_) | Expr::Group(_) | Expr::Field(_)),
        });
        let value = self.resolved(expr);
        if is_steady { value } else { self.bind("operand", value, expr.span(), out) }
    }

    /// Resolves a place, with its indices evaluated now. Any other value goes into a variable.
    pub fn steady_place(&mut self, expr: &Expr, out: &mut Vec<Stmt>) -> Expr {
        match unparenthesised(expr) {
            Expr::Field(it) => {
                syn::ExprField { base: self.steady_place(&it.base, out).into(), ..it.clone() }
                    .into()
            }
            Expr::Index(it) => {
                let base = self.steady_place(&it.expr, out).into();
                syn::ExprIndex {
                    expr: base,
                    index: self.steady(&it.index, out).into(),
                    ..it.clone()
                }
                .into()
            }
            Expr::Reference(it) => self.steady_place(&it.expr, out),
            Expr::Unary(ExprUnary { op: UnOp::Deref(_), .. }) | Expr::Path(_) => {
                let mut place = expr.clone();
                self.place(&mut place);
                place
            }
            other => {
                let value = self.resolved(other);
                self.bind("items", value, other.span(), out)
            }
        }
    }

    /// Resolves an expression that may be assigned or borrowed, and so must not become a copy.
    fn place(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Paren(it) => self.place(&mut it.expr),
            Expr::Group(it) => self.place(&mut it.expr),
            Expr::Tuple(it) => it.elems.iter_mut().for_each(|part| self.place(part)),
            Expr::Array(it) => it.elems.iter_mut().for_each(|part| self.place(part)),
            Expr::Unary(it)
                if matches!(it.op, UnOp::Deref(_)) && self.kind(&it.expr) == Kind::Unsure =>
            {
                self.visit_expr_mut(&mut it.expr);
            }
            _ => self.visit_expr_mut(expr),
        }
    }

    fn target(&mut self, target: &mut Expr) {
        let root = field_base(Place::of(target).map_or(&*target, |it| it.root));
        let root = match root {
            Expr::Unary(it)
                if !matches!(self.meaning(&it.expr), Some(Meaning::Place(_)))
                    && matches!(self.kind(&it.expr), Kind::Value | Kind::Erased) =>
            {
                Some(&*it.expr)
            }
            _ => None,
        };
        if let Some(root) = root.cloned() {
            self.refuse(root, "this is a copy, so nothing can be assigned through it: take it from `iter_mut()` or `&mut` by a name of its own");
        }
        self.place(target);
    }

    /// An operator takes a reference for its referent.
    fn operand(&mut self, operand: &mut Expr) {
        let may_be_reference = name_of(unparenthesised(operand)).is_some()
            && matches!(self.kind(operand), Kind::Reference | Kind::Unsure);
        self.visit_expr_mut(operand);
        if may_be_reference {
            *operand = referent(operand.clone());
        }
    }

    /// References and closures are real only as arguments.
    fn arguments(&mut self, arguments: &mut Punctuated<Expr, Token![,]>) {
        arguments.iter_mut().for_each(|argument| self.argument(argument));
    }

    pub fn argument(&mut self, argument: &mut Expr) {
        let span = argument.span();
        match (ungrouped(argument), self.meaning(argument).cloned()) {
            (Expr::Closure(closure), _) => *argument = self.passed_closure(closure.clone()),
            (_, Some(Meaning::Closure(closure))) => *argument = self.passed_by_name(&closure),
            (_, Some(Meaning::Place(place))) => {
                *argument = expression!(span, { &mut _0 }, (*place).clone())
            }
            (_, Some(Meaning::Variable { kind: Kind::Erased, .. })) => {
                *argument = expression!(span, { &_0 }, self.resolved(argument));
            }
            (Expr::Reference(borrow), _) => {
                let mut borrow = borrow.clone();
                match self.meaning(&borrow.expr) {
                    Some(Meaning::Closure(_)) => self.argument(&mut borrow.expr),
                    _ => self.place(&mut borrow.expr),
                }
                *argument = borrow.into();
            }
            _ => self.visit_expr_mut(argument),
        }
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
        let (Pat::Ident(name), Some(init)) = (&local.pat, &local.init) else { return false };
        let meaning = match unparenthesised(&init.expr) {
            Expr::Closure(closure) => Meaning::Closure(self.closure(closure, out)),
            Expr::Reference(borrow) if borrow.mutability.is_some() && name.mutability.is_none() => {
                Meaning::Place(self.steady_place(&borrow.expr, out).into())
            }
            chain
                if plain_name(&local.pat).is_some()
                    && self.is_iterator(chain)
                    && !self.is_range(chain) =>
            {
                Meaning::Iterator(Rc::new(Cell::new(Some(self.iterator(chain, out)))))
            }
            other => match self.meaning(other) {
                Some(closure @ Meaning::Closure(_)) => closure.clone(),
                _ => return false,
            },
        };
        self.declare_inlined(&name.ident, meaning);
        true
    }

    fn name(&mut self, expr: &mut Expr) {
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
            Expr::Path(_) => self.name(expr),
            Expr::Closure(closure) => *expr = self.refuse(&closure.or1_token, CLOSURE_AS_VALUE),
            Expr::Range(range) if range.end.is_none() => {
                *expr = self.refuse(&range, ITERATOR_AS_VALUE)
            }
            Expr::Reference(borrow) if borrow.mutability.is_some() => {
                *expr = self.refuse(&borrow, "kernel code takes `&mut` only as an argument, or as the whole value of a `let`");
            }
            Expr::Reference(borrow) => {
                self.operand(&mut borrow.expr);
                *expr = expression!(borrow.and_token.span, { (_0) }, (*borrow.expr).clone());
            }
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => {
                let kind = self.kind(&unary.expr);
                self.visit_expr_mut(&mut unary.expr);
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
            Expr::Call(call) if is_constructor(&call.func) || Message::of(call).is_some() => {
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
                self.place(&mut call.receiver);
                self.wrap_function(&call.method, &mut call.args);
                // These take a reference where their receiver is or holds one, which has been erased.
                if ["min", "max", "clamp", "unwrap_or"].iter().any(|name| call.method == name) {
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

/// What `value` refers to if it is a reference, and else itself.
pub(super) fn referent(value: Expr) -> Expr {
    let star = Token![*](crate::paths::generated(value.span()));
    ExprUnary {
        attrs: vec![parse_quote!(#[__any_operand])],
        op: UnOp::Deref(star),
        expr: value.into(),
    }
    .into()
}

pub(super) fn erase_references(ty: &mut Type) {
    struct Erasure;

    impl VisitMut for Erasure {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            while let Type::Reference(reference) = ty {
                *ty = (*reference.elem).clone();
            }
            visit_mut::visit_type_mut(self, ty);
        }
    }

    Erasure.visit_type_mut(ty);
}
