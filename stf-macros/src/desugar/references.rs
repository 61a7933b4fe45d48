//! References, which are real only as parameters and arguments.
//!
//! Any other shared reference is *erased*: it is a copy of its referent, and is borrowed again when it is passed.
//! Any other `&mut` is an *alias*, which stands for its place.

use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprUnary, Member, Stmt, Token, Type, UnOp, parse_quote};

use super::names::{Meaning, Resolver};
use super::template::expression;
use crate::split::contains;
use crate::syntax::{Place, field_base, name_of, operator, ungrouped, unparenthesised};

/// A copy in its place would lose what is written through it.
pub(super) const ALIAS_AS_VALUE: &str = "kernel code can pass a `&mut` to a function and bind it by `let` or `for`, \
     but not keep it in another value or match on it: keep an index instead, or change a copy and store that";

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

impl Resolver {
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
    pub fn place(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Paren(it) => self.place(&mut it.expr),
            Expr::Group(it) => self.place(&mut it.expr),
            Expr::Tuple(it) => it.elems.iter_mut().for_each(|part| self.place(part)),
            Expr::Array(it) => it.elems.iter_mut().for_each(|part| self.place(part)),
            Expr::Path(_) => self.name(expr),
            Expr::Unary(it)
                if matches!(it.op, UnOp::Deref(_)) && self.kind(&it.expr) == Kind::Unsure =>
            {
                self.visit_expr_mut(&mut it.expr);
            }
            _ => self.visit_expr_mut(expr),
        }
    }

    pub fn target(&mut self, target: &mut Expr) {
        let root = field_base(Place::of(target).map_or(&*target, |it| it.root));
        let root = match root {
            Expr::Unary(it)
                if !self.is_alias(&it.expr)
                    && matches!(self.kind(&it.expr), Kind::Value | Kind::Erased) =>
            {
                Some(&*it.expr)
            }
            _ => None,
        };
        if let Some(root) = root.cloned() {
            self.refuse(root, "this is a copy, so nothing can be assigned through it: bind a `&mut` by `let` or `for`, or assign to the place itself");
        }
        self.place(target);
    }

    /// Whether it names a `&mut` that stands for its place.
    pub fn is_alias(&self, expr: &Expr) -> bool {
        matches!(self.meaning(expr), Some(Meaning::Place(_)))
    }

    /// An operator takes a reference for its referent.
    pub fn operand(&mut self, operand: &mut Expr) {
        let may_be_reference = name_of(unparenthesised(operand)).is_some()
            && matches!(self.kind(operand), Kind::Reference | Kind::Unsure);
        match self.is_alias(operand) {
            true => self.place(operand),
            false => self.visit_expr_mut(operand),
        }
        if may_be_reference {
            *operand = referent(operand.clone());
        }
    }

    /// References and closures are real only as arguments.
    pub fn arguments(&mut self, arguments: &mut Punctuated<Expr, Token![,]>) {
        arguments.iter_mut().for_each(|argument| self.argument(argument));
    }

    pub fn argument(&mut self, argument: &mut Expr) {
        let span = argument.span();
        match (ungrouped(argument), self.meaning(argument).cloned()) {
            (Expr::Closure(closure), _) => *argument = self.passed_closure(closure.clone()),
            (_, Some(Meaning::Closure(closure))) => {
                *argument = self.passed_by_name(&closure, false)
            }
            (_, Some(Meaning::Place(place))) => {
                *argument = expression!(span, { &mut _0 }, (*place).clone())
            }
            (_, Some(Meaning::Variable { kind: Kind::Erased, .. })) => {
                *argument = expression!(span, { &_0 }, self.resolved(argument));
            }
            (Expr::Reference(borrow), _) => {
                let mut borrow = borrow.clone();
                match self.meaning(&borrow.expr) {
                    Some(Meaning::Closure(closure)) => {
                        *borrow.expr = self.passed_by_name(&closure.clone(), true)
                    }
                    _ if matches!(unparenthesised(&borrow.expr), Expr::Closure(_)) => {
                        *borrow.expr = unparenthesised(&borrow.expr).clone();
                        self.argument(&mut borrow.expr);
                    }
                    _ => self.place(&mut borrow.expr),
                }
                *argument = borrow.into();
            }
            _ => self.visit_expr_mut(argument),
        }
    }
}

/// Whether it is a `*` that leaves a value as it is.
pub fn takes_any_operand(unary: &ExprUnary) -> bool {
    unary.attrs.iter().any(|it| it.path().is_ident("__any_operand"))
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
