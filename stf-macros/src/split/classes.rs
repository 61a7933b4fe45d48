//! How the value of an expression depends on the thread.

use std::collections::HashMap;

use syn::visit::{self, Visit};
use syn::{BinOp, Expr, ExprMethodCall, Ident, LitInt, Stmt, UnOp};

use super::effects::{contains, is_constructor, is_pure, root, targets, variable};
use crate::syntax::{SCRATCH_METHODS, operator, unparenthesised};

/// Formulas are copied into each other, so their size is limited.
const MAX_FORMULA: usize = 24;

/// What is known of a variable that is declared outside the loops over threads.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    /// The same for all threads that see it.
    Uniform,
    /// The thread's view of so many levels.
    Group(Option<usize>),
    /// A partition of a uniform shape.
    Share,
    Formula(Formula),
    Varying,
    Reference {
        is_mutable: bool,
    },
}

/// An expression of the thread's position and of uniform values, which reads no memory.
#[derive(Clone, Copy, PartialEq)]
pub struct Formula {
    size: usize,
    pub growth: Growth,
    /// Whether interval arithmetic covers it.
    pub is_bounded: bool,
    pub uses_coordinates: bool,
}

/// From one thread to the next.
#[derive(Clone, Copy, PartialEq)]
pub enum Growth {
    None,
    ByOne,
    /// It holds a multiple of the rank.
    Strided,
    /// It is the thread's warp.
    Warp,
    Other,
}

#[derive(Default)]
pub struct Classes(pub HashMap<Ident, Class>);

impl Classes {
    pub fn of(&self, expr: &Expr) -> Option<Class> {
        self.0.get(variable(expr)?).copied()
    }

    /// If `expr` is a view of the hierarchy, its depth where that is known.
    pub fn group(&self, expr: &Expr) -> Option<Option<usize>> {
        match (self.of(expr), unparenthesised(expr)) {
            (Some(Class::Group(depth)), _) => Some(depth),
            (_, Expr::MethodCall(call)) if call.method == "group" => self.group(&call.receiver),
            (_, Expr::MethodCall(call)) if call.method == "inner" => {
                Some(self.group(&call.receiver)?.and_then(|depth| depth.checked_sub(1)))
            }
            _ => None,
        }
    }

    /// A call of the method `name` on a view of the hierarchy.
    pub fn group_call<'e>(&self, expr: &'e Expr, name: &str) -> Option<&'e ExprMethodCall> {
        let Expr::MethodCall(call) = unparenthesised(expr) else { return None };
        (call.method == name && self.group(&call.receiver).is_some()).then_some(call)
    }

    pub fn scratch_call<'e>(&self, expr: &'e Expr) -> Option<&'e ExprMethodCall> {
        SCRATCH_METHODS.iter().find_map(|name| self.group_call(expr, name))
    }

    pub fn is_share(&self, expr: &Expr) -> bool {
        let partition = self.group_call(expr, "partition");
        self.of(expr) == Some(Class::Share)
            || partition.is_some_and(|call| call.args.iter().all(|it| self.is_uniform(it)))
    }

    /// Whether it concerns only levels outside the innermost, or the group as a whole.
    fn is_about_the_block(&self, call: &ExprMethodCall) -> bool {
        let Some(depth) = self.group(&call.receiver) else { return false };
        let is_outer =
            |level: Option<usize>| level.zip(depth).is_some_and(|(at, all)| at + 1 < all);
        match call.method.to_string().as_str() {
            "size" | "size_at" | "size_within" | "widths" => true,
            name if SCRATCH_METHODS.contains(&name) => true,
            "rank_at" | "rank_within" => is_outer(call.args.first().and_then(literal)),
            "coords" => is_outer(Some(0)),
            _ => false,
        }
    }

    /// Whether it can be evaluated once for all threads. It may read memory, for they could all do
    /// so at the same moment, and it may assign to uniform variables.
    pub fn is_uniform(&self, expr: &Expr) -> bool {
        let mut check = Uniformity { classes: self, holds: true };
        check.visit_expr(expr);
        check.holds
    }

    pub fn is_uniform_statement(&self, statement: &Stmt) -> bool {
        let mut check = Uniformity { classes: self, holds: true };
        check.visit_stmt(statement);
        check.holds
    }

    /// Whether it is uniform, cannot fail, and stays the same while its variables do.
    pub fn is_timeless(&self, expr: &Expr) -> bool {
        match unparenthesised(expr) {
            Expr::Verbatim(_) | Expr::Lit(_) | Expr::Const(_) => true,
            Expr::Path(_) => variable(expr).is_none() || self.of(expr) == Some(Class::Uniform),
            Expr::Field(field) => self.is_timeless(&field.base),
            Expr::Cast(cast) => self.is_timeless(&cast.expr),
            Expr::Unary(unary) => self.is_timeless(&unary.expr),
            Expr::Binary(binary) => {
                cannot_fail(binary)
                    && self.is_timeless(&binary.left)
                    && self.is_timeless(&binary.right)
            }
            Expr::MethodCall(call) => {
                let names = ["size", "widths", "coords", "rank_at"];
                self.is_about_the_block(call) && names.iter().any(|name| call.method == name)
            }
            _ => false,
        }
    }

    /// `coords()[dim]` of the innermost level, as its view and `dim`.
    pub fn coordinate<'e>(&self, expr: &'e Expr) -> Option<(&'e Expr, usize)> {
        let Expr::Index(index) = unparenthesised(expr) else { return None };
        let group = &*self.group_call(&index.expr, "coords")?.receiver;
        (self.group(group)? == Some(1)).then_some((group, literal(&index.index)?))
    }

    pub fn formula(&self, expr: &Expr) -> Option<Formula> {
        let leaf =
            |growth, is_bounded| Formula { size: 1, growth, is_bounded, uses_coordinates: false };
        let formula = match (self.of(expr), unparenthesised(expr)) {
            (Some(Class::Formula(formula)), _) => formula,
            _ if self.is_timeless(expr) => leaf(Growth::None, true),
            _ if self.group_call(expr, "rank").is_some() => leaf(Growth::ByOne, true),
            _ if self.group_call(expr, "warp").is_some() => leaf(Growth::Warp, false),
            _ if self.coordinate(expr).is_some() => {
                Formula { uses_coordinates: true, ..leaf(Growth::Other, true) }
            }
            (_, Expr::MethodCall(call)) if call.method == "rank" || call.method == "size" => {
                self.formula(&call.receiver).filter(|it| it.growth == Growth::Warp)?;
                leaf(Growth::Other, false)
            }
            (_, Expr::Cast(cast)) => self.formula(&cast.expr)?,
            (_, Expr::Binary(binary)) if cannot_fail(binary) => combined(
                operator(&binary.op).0,
                self.formula(&binary.left)?,
                self.formula(&binary.right)?,
            ),
            _ => return None,
        };
        (formula.size <= MAX_FORMULA).then_some(formula)
    }
}

fn combined(operator: &str, left: Formula, right: Formula) -> Formula {
    let growth = match (operator, left.growth, right.growth) {
        ("add" | "sub", Growth::ByOne, Growth::None) | ("add", Growth::None, Growth::ByOne) => {
            Growth::ByOne
        }
        ("mul" | "shl", Growth::ByOne, _) | ("mul", _, Growth::ByOne) => Growth::Strided,
        (_, Growth::Strided, _) | (_, _, Growth::Strided) => Growth::Strided,
        _ => Growth::Other,
    };
    Formula {
        size: left.size + right.size + 1,
        growth,
        is_bounded: has_intervals(operator) && left.is_bounded && right.is_bounded,
        uses_coordinates: left.uses_coordinates || right.uses_coordinates,
    }
}

pub fn has_intervals(operator: &str) -> bool {
    matches!(operator, "add" | "sub" | "mul" | "div" | "rem")
}

/// The constant may be zero in code that never runs, so this must not move to code that does.
pub fn divides_by_a_constant(expr: &Expr) -> bool {
    contains(expr, |part| {
        matches!(part, Expr::Binary(it)
            if matches!(it.op, BinOp::Div(_) | BinOp::Rem(_)) && literal(&it.right).is_none())
    })
}

/// Other than by a constant that is zero. Nor does it assign, or skip its right side.
fn cannot_fail(binary: &syn::ExprBinary) -> bool {
    match binary.op {
        BinOp::Div(_) | BinOp::Rem(_) => match unparenthesised(&binary.right) {
            Expr::Verbatim(_) => literal(&binary.right) != Some(0),
            constant @ Expr::Path(_) => variable(constant).is_none(),
            _ => false,
        },
        BinOp::And(_) | BinOp::Or(_) => false,
        _ => !operator(&binary.op).1,
    }
}

fn literal(expr: &Expr) -> Option<usize> {
    let Expr::Verbatim(tokens) = unparenthesised(expr) else { return None };
    syn::parse2::<LitInt>(tokens.clone()).ok()?.base10_parse().ok()
}

/// A variable with no class is declared inside the code that is checked.
struct Uniformity<'a> {
    classes: &'a Classes,
    holds: bool,
}

impl Visit<'_> for Uniformity<'_> {
    fn visit_expr(&mut self, expr: &Expr) {
        let is_variable = |place: &&Expr| root(place).is_some_and(|(_, is_indexed)| !is_indexed);
        self.holds &= match expr {
            Expr::MethodCall(call) if self.classes.is_about_the_block(call) => {
                return call.args.iter().for_each(|argument| self.visit_expr(argument));
            }
            Expr::MethodCall(call) => is_pure(&call.method),
            Expr::Call(call) => is_constructor(&call.func) || crate::message::is_failure(expr),
            Expr::Unary(unary) => !matches!(unary.op, UnOp::Deref(_)),
            Expr::Path(_) => self.classes.of(expr).is_none_or(|class| class == Class::Uniform),
            _ => targets(expr).iter().all(is_variable),
        };
        visit::visit_expr(self, expr);
    }

    fn visit_item(&mut self, _: &syn::Item) {}
}
