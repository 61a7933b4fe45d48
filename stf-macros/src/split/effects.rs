//! What a piece of renamed code does, as far as its syntax shows.

use syn::visit::{self, Visit};
use syn::{Block, Expr, FnArg, Ident, Lifetime, Signature, Stmt, UnOp};

use crate::syntax::{Callee, is_capitalised, operator, unparenthesised};

/// Methods that change nothing, and give equal results for equal arguments.
const PURE: [&str; 31] = [
    "__range_item",
    "__range_len",
    "abs",
    "clamp",
    "contains",
    "coords",
    "count_ones",
    "div_ceil",
    "extents",
    "ilog2",
    "index",
    "inner",
    "is_empty",
    "is_multiple_of",
    "is_none",
    "is_power_of_two",
    "is_some",
    "len",
    "max",
    "min",
    "next_power_of_two",
    "offset",
    "pow",
    "rev",
    "saturating_add",
    "saturating_sub",
    "shape",
    "sqrt",
    "start",
    "step_by",
    "trailing_zeros",
];

pub fn is_pure(method: &Ident) -> bool {
    PURE.iter().any(|name| method == name)
}

/// Calls a closure with each expression in some code, outermost first.
pub struct Walk<F>(pub F);

impl<'a, F: FnMut(&'a Expr)> Walk<F> {
    pub fn visit_expr(&mut self, expr: &'a Expr) {
        Visitor(&mut self.0).visit_expr(expr);
    }

    pub fn visit_stmt(&mut self, statement: &'a Stmt) {
        Visitor(&mut self.0).visit_stmt(statement);
    }

    pub fn visit_block(&mut self, block: &'a Block) {
        Visitor(&mut self.0).visit_block(block);
    }
}

/// The one visitor of all walks. syn's traversal is compiled again for each type that implements
/// `Visit`, and users wait for that.
struct Visitor<'a, 'f>(&'f mut dyn FnMut(&'a Expr));

impl<'a> Visit<'a> for Visitor<'a, '_> {
    fn visit_expr(&mut self, expr: &'a Expr) {
        self.0(expr);
        visit::visit_expr(self, expr);
    }

    fn visit_item(&mut self, _: &syn::Item) {}
}

pub fn contains(expr: &Expr, mut is_wanted: impl FnMut(&Expr) -> bool) -> bool {
    let mut is_found = false;
    Walk(|part| is_found = is_found || is_wanted(part)).visit_expr(expr);
    is_found
}

/// The variable that `expr` is, if it can be one.
pub fn variable(expr: &Expr) -> Option<&Ident> {
    let Expr::Path(path) = unparenthesised(expr) else { return None };
    path.path.get_ident().filter(|name| name.to_string().starts_with("__"))
}

pub fn mentioned(statement: &Stmt) -> Vec<Ident> {
    let mut names = Vec::new();
    Walk(|expr| names.extend(variable(expr).cloned())).visit_stmt(statement);
    names
}

/// The variable that a place is part of, and whether an index leads there.
pub fn root(place: &Expr) -> Option<(&Ident, bool)> {
    match unparenthesised(place) {
        Expr::Field(field) => root(&field.base),
        Expr::Index(index) => root(&index.expr).map(|(name, _)| (name, true)),
        Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => root(&unary.expr),
        other => variable(other).map(|name| (name, false)),
    }
}

/// The places that `expr` itself may change.
pub fn targets(expr: &Expr) -> Vec<&Expr> {
    fn parts(target: &Expr) -> Vec<&Expr> {
        match unparenthesised(target) {
            Expr::Tuple(tuple) => tuple.elems.iter().flat_map(parts).collect(),
            Expr::Array(array) => array.elems.iter().flat_map(parts).collect(),
            place => vec![place],
        }
    }
    match expr {
        Expr::Assign(assign) => parts(&assign.left),
        Expr::Binary(binary) if operator(&binary.op).1 => vec![&binary.left],
        Expr::Reference(borrow) if borrow.mutability.is_some() => vec![&borrow.expr],
        Expr::MethodCall(call) if !is_pure(&call.method) => vec![&call.receiver],
        _ => Vec::new(),
    }
}

pub fn changes(expr: &Expr, name: &Ident) -> bool {
    contains(expr, |part| targets(part).into_iter().filter_map(root).any(|it| it.0 == name))
}

pub fn own_label(expr: &Expr) -> Option<&Lifetime> {
    let label = match expr {
        Expr::Block(it) => &it.label,
        Expr::ForLoop(it) => &it.label,
        Expr::Loop(it) => &it.label,
        Expr::While(it) => &it.label,
        _ => return None,
    };
    label.as_ref().map(|label| &label.name)
}

pub fn jump_target(expr: &Expr) -> Option<&Lifetime> {
    match expr {
        Expr::Break(jump) => jump.label.as_ref(),
        Expr::Continue(jump) => jump.label.as_ref(),
        _ => None,
    }
}

/// Whether it waits or jumps out of itself, and so cannot be inside a loop over threads.
pub fn is_cut(expr: &Expr) -> bool {
    let mut labels = Vec::new();
    contains(expr, |part| {
        labels.extend(own_label(part).cloned());
        matches!(part, Expr::Await(_)) || jump_target(part).is_some_and(|it| !labels.contains(it))
    })
}

/// A loop that takes a lock, if something later may release it. One thread must get from there to
/// here before the next starts.
pub fn spin_lock(body: &Expr) -> Option<&Expr> {
    let is_call_of = |expr: &Expr, names: &[&str]| matches!(expr, Expr::MethodCall(call) if names.iter().any(|name| call.method == name));
    let is_exchange = |expr: &Expr| is_call_of(expr, &["swap", "compare_and_swap"]);
    let (mut taken, mut is_released): (Option<&Expr>, _) = (None, false);
    let mut walk = Walk(|expr| match taken {
        None if matches!(expr, &Expr::While(_) | &Expr::Loop(_)) && contains(expr, is_exchange) => {
            taken = Some(expr);
        }
        Some(taken) if is_call_of(expr, &["store"]) || is_exchange(expr) => {
            is_released |=
                is_call_of(expr, &["store"]) || !contains(taken, |it| std::ptr::eq(it, expr));
        }
        _ => {}
    });
    walk.visit_expr(body);
    taken.filter(|_| is_released).or_else(|| polling_loop(body))
}

/// A loop that waits for a value in memory, or until it has put a constant there. One that only
/// retries an update of its own does neither.
fn polling_loop<'a>(body: &'a Expr) -> Option<&'a Expr> {
    let is_constant = |value: &Expr| match unparenthesised(value) {
        Expr::Path(path) => path.path.segments.last().is_some_and(|it| is_capitalised(&it.ident)),
        other => matches!(other, Expr::Verbatim(_) | Expr::Lit(_)),
    };
    let claims = |expr: &Expr| {
        matches!(expr, Expr::MethodCall(call)
            if (call.method == "swap" || call.method == "compare_and_swap")
                && call.args.iter().all(is_constant))
    };
    let loads = |expr: &Expr| matches!(expr, Expr::MethodCall(call) if call.method == "load");
    let mut found = None;
    Walk(|expr: &'a Expr| {
        let polls = match expr {
            Expr::While(syn::ExprWhile { cond, body, .. }) => {
                contains(expr, claims) || (body.stmts.is_empty() && contains(cond, loads))
            }
            Expr::Loop(_) => contains(expr, claims),
            _ => false,
        };
        found = found.or(polls.then_some(expr));
    })
    .visit_expr(body);
    found
}

/// Whether a function that does not wait spins for a lock.
pub fn spins(body: &Block) -> bool {
    let whole = syn::ExprBlock { attrs: Vec::new(), label: None, block: body.clone() };
    spin_lock(&whole.into()).is_some()
}

/// Whether a method with one of the pure names belies it.
pub fn passes_for_pure(signature: &Signature, body: &Block) -> bool {
    let Some(FnArg::Receiver(receiver)) = signature.inputs.first() else { return false };
    let mut has_effect =
        matches!(&*receiver.ty, syn::Type::Reference(it) if it.mutability.is_some());
    let is_local =
        |place: &Expr| !contains(place, |it| matches!(it, Expr::Index(_) | Expr::Unary(_)));
    Walk(|expr: &Expr| {
        has_effect |= match expr {
            Expr::MethodCall(call) => !is_pure(&call.method),
            Expr::Call(call) => !is_constructor(&call.func) && !crate::message::is_failure(expr),
            other => !targets(other).into_iter().all(is_local),
        }
    })
    .visit_block(body);
    has_effect && is_pure(&signature.ident)
}

pub fn is_constructor(callee: &Expr) -> bool {
    matches!(unparenthesised(callee), Expr::Path(path) if Callee::of(path) == Callee::TupleStruct)
}
