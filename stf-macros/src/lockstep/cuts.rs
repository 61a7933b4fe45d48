//! Which loops and calls of a marked body are worth ending a loop over the points for.

use syn::visit::Visit;
use syn::{
    Expr, ExprCall, ExprForLoop, ExprLoop, ExprWhile, Ident, Lifetime, RangeLimits, Signature,
    Stmt, Type, visit,
};

use super::parameters;
use crate::loops::{Treatment, Variables};
use crate::lower::integer_literal;
use crate::scope::bindings;
use crate::split::{contains, jump_target, own_label};
use crate::syntax::{Callee, PRIMITIVES, Place, field_base, name_of, operator, unparenthesised};
use crate::witness::{marked, unmarked};

/// The compiler unrolls a nest of loops with literal bounds if it has no more turns in all.
const MAX_UNROLLED_TURNS: i128 = 81;

pub struct Cuts {
    parameters: Vec<Ident>,
    /// Those whose type may be a view, or hold one.
    views: Vec<Ident>,
    /// Whether one is a `Point`, as in a kernel.
    has_point: bool,
}

impl Cuts {
    pub fn new(signature: &Signature) -> Self {
        let is_plain = |name: &Ident| {
            PRIMITIVES.iter().chain(&["Point", "Coord", "Reduce"]).any(|plain| name == plain)
                || signature.generics.type_params().any(|it| it.ident == *name)
        };
        let (mut all, mut views) = (Vec::new(), Vec::new());
        for parameter in parameters(signature) {
            let names = bindings(&parameter.pat, false).into_iter().map(|it| it.ident);
            let mut ty = &*parameter.ty;
            while let Type::Array(array) = ty {
                ty = &array.elem;
            }
            if !matches!(ty, Type::Path(it) if it.path.segments.iter().any(|it| is_plain(&it.ident)))
            {
                views.extend(names.clone());
            }
            all.extend(names);
        }
        let is_point = |ty: &Type| matches!(ty, Type::Path(it) if it.path.segments.iter().any(|it| it.ident == "Point"));
        Self { parameters: all, views, has_point: parameters(signature).any(|it| is_point(&it.ty)) }
    }

    /// Whether the statements hold a loop to interchange, or `with_calls` a call that may have one.
    pub fn are_in(&self, statements: &[Stmt], with_calls: bool) -> bool {
        let mut search = Search { cuts: self, with_calls, is_found: false };
        statements.iter().for_each(|statement| search.visit_stmt(statement));
        search.is_found
    }

    pub fn is_loop(&self, it: &ExprForLoop) -> bool {
        let is_counted = match unmarked(&it.expr) {
            Expr::MethodCall(call) => {
                ["rev", "step_by", "shape"].iter().any(|it| call.method == it)
            }
            other => matches!(other, Expr::Range(_)),
        };
        let jumps = Jumps::out_of(&it.body.stmts);
        let only_continues = |jump: &&Expr| {
            let label = it.label.as_ref().map(|label| &label.name);
            matches!(jump, Expr::Continue(_))
                && jump_target(jump).is_none_or(|to| Some(to) == label)
        };
        is_counted
            && jumps.iter().all(only_continues)
            && !matches!(Treatment::of(&it.attrs), Some(Treatment::Unrolled))
            && (has_variables(&it.expr)
                || self.are_in(&it.body.stmts, false)
                || self.may_be_long(it))
    }

    /// For a loop with constant bounds. One that goes through a local array is taken to be short.
    fn may_be_long(&self, it: &ExprForLoop) -> bool {
        let items = bindings(&it.pat, false);
        let is_item = |part: &Expr| items.iter().any(|item| name_of(part) == Some(&item.ident));
        let indexes_a_local = |part: &Expr| {
            Place::of(part).is_some_and(|place| {
                name_of(field_base(place.root)).is_some_and(|root| !self.parameters.contains(root))
                    && place.indices().any(|index| contains(index, is_item))
            })
        };
        literal_turns(it).is_none_or(|turns| turns > MAX_UNROLLED_TURNS)
            && !contains(&it.clone().into(), indexes_a_local)
    }

    /// The call, if `expr` is one of a free function that is given a view, or from a function that has the
    /// point. Following all others would slow down the build, and their loops can still join a gang.
    pub fn as_call<'e>(&self, expr: &'e Expr) -> Option<&'e ExprCall> {
        let Expr::Call(call) = marked(expr)?.1 else { return None };
        let Expr::Path(callee) = unparenthesised(&call.func) else { return None };
        let is_view = |argument: &Expr| {
            let source = match unmarked(argument) {
                Expr::MethodCall(sub_view) => &sub_view.receiver,
                other => other,
            };
            name_of(field_base(source)).is_some_and(|name| self.views.contains(name))
        };
        // The function that stands in for a missing form cannot take generic arguments, references or closures.
        (Callee::of(callee) == Callee::Free
            && callee.path.segments.iter().all(|segment| segment.arguments.is_none())
            && !call
                .args
                .iter()
                .any(|it| matches!(unparenthesised(it), Expr::Reference(_) | Expr::Closure(_)))
            && (self.has_point || call.args.iter().any(is_view)))
        .then_some(call)
    }
}

struct Search<'a> {
    cuts: &'a Cuts,
    with_calls: bool,
    is_found: bool,
}

impl Visit<'_> for Search<'_> {
    fn visit_expr(&mut self, expr: &Expr) {
        match expr {
            _ if self.is_found => {}
            _ if gang_variables(expr).is_some() => self.is_found = true,
            // A loop that stays keeps all that is inside it.
            Expr::ForLoop(it) => self.is_found = self.cuts.is_loop(it),
            Expr::Loop(_) | Expr::While(_) => {}
            _ if self.with_calls && self.cuts.as_call(expr).is_some() => self.is_found = true,
            _ => visit::visit_expr(self, expr),
        }
    }

    fn visit_item(&mut self, _: &syn::Item) {}
}

/// The variables of a loop that can join a gang.
pub fn gang_variables(expr: &Expr) -> Option<Variables> {
    let (Expr::Loop(ExprLoop { attrs, .. })
    | Expr::While(ExprWhile { attrs, .. })
    | Expr::ForLoop(ExprForLoop { attrs, .. })) = expr
    else {
        return None;
    };
    if let Treatment::Gang(variables) = Treatment::of(attrs)? { Some(variables) } else { None }
}

/// Whether a condition looks like one that changes at only a few points of a row, as one that compares sums
/// of coordinates does.
pub fn makes_long_runs(condition: &Expr) -> bool {
    !contains(condition, |part| match part {
        Expr::Binary(it) => {
            matches!(operator(&it.op).0, "rem" | "div" | "bit_and" | "bit_xor" | "shr")
        }
        Expr::MethodCall(call) => {
            ["is_multiple_of", "count_ones", "trailing_zeros"].iter().any(|it| call.method == it)
        }
        Expr::Verbatim(constant) => syn::parse2::<syn::LitFloat>(constant.clone()).is_ok(),
        _ => false,
    })
}

/// Constants are marked, and variables are not.
fn has_variables(expr: &Expr) -> bool {
    let mut constants = Vec::new();
    contains(expr, |part| {
        constants.extend(marked(part).map(|(_, inner)| std::ptr::from_ref(inner)));
        name_of(part).is_some() && !constants.contains(&std::ptr::from_ref(part))
    })
}

/// The turns of a loop times those of the longest directly inside it, if all bounds are literals.
fn literal_turns(it: &ExprForLoop) -> Option<i128> {
    let Expr::Range(range) = unparenthesised(&it.expr) else { return None };
    let (start, end) =
        (integer_literal(range.start.as_ref()?)?, integer_literal(range.end.as_ref()?)?);
    let own = end - start + i128::from(matches!(range.limits, RangeLimits::Closed(_)));
    let inner = it.body.stmts.iter().filter_map(|statement| match statement {
        Stmt::Expr(Expr::ForLoop(inner), _) => literal_turns(inner),
        _ => None,
    });
    Some(own.saturating_mul(inner.max().unwrap_or(1)))
}

/// Finds each `break`, `continue` and `return` that leaves some code.
#[derive(Default)]
pub struct Jumps<'a> {
    /// The labels that are in scope inside the code, and how many of its loops enclose this place.
    labels: Vec<&'a Lifetime>,
    depth: usize,
    found: Vec<&'a Expr>,
}

impl<'a> Jumps<'a> {
    pub fn out_of(statements: &'a [Stmt]) -> Vec<&'a Expr> {
        let mut jumps = Self::default();
        statements.iter().for_each(|statement| jumps.visit_stmt(statement));
        jumps.found
    }
}

impl<'a> Visit<'a> for Jumps<'a> {
    fn visit_expr(&mut self, expr: &'a Expr) {
        let leaves = match (expr, jump_target(expr)) {
            (_, Some(label)) => !self.labels.contains(&label),
            (Expr::Break(_) | Expr::Continue(_), None) => self.depth == 0,
            _ => matches!(expr, Expr::Return(_)),
        };
        self.found.extend(leaves.then_some(expr));
        let (labels, depth) = (self.labels.len(), self.depth);
        if let Expr::ForLoop(it) = expr {
            self.visit_expr(&it.expr);
        }
        self.labels.extend(own_label(expr));
        self.depth +=
            usize::from(matches!(expr, Expr::ForLoop(_) | Expr::Loop(_) | Expr::While(_)));
        match expr {
            Expr::ForLoop(it) => self.visit_block(&it.body),
            Expr::Const(_) => {}
            _ => visit::visit_expr(self, expr),
        }
        self.labels.truncate(labels);
        self.depth = depth;
    }

    fn visit_item(&mut self, _: &syn::Item) {}
}
