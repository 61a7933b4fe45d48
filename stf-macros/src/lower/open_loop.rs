//! `while` and `loop`. Either may be waiting for another thread, so it counts its turns and now and
//! then lets that thread run; see `stf_core`'s `kernel/turns.rs`.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::visit::{self, Visit};
use syn::visit_mut;
use syn::{Expr, ExprAssign, ExprLoop, ExprMethodCall, ExprWhile, Ident, PatIdent, Stmt};

use super::{Lowering, Purpose};
use crate::loops::Treatment;
use crate::paths::private;
use crate::split::{contains, is_pure, targets};
use crate::syntax::{Place, field_base, name_of, operator, unparenthesised};
use crate::witness::marked;

/// The declaration that goes before a loop, and the statement that starts each of its turns. An
/// error names the line of `keyword`.
pub fn turn_counter(keyword: Span, is_idle: bool) -> (TokenStream, TokenStream) {
    let (turns, private) = (Ident::new("turns", Span::mixed_site()), private(Span::mixed_site()));
    let declaration =
        quote!(let mut #turns = <#private::TurnCounter as ::core::default::Default>::default(););
    let private = crate::paths::private(keyword);
    let counter = quote_spanned!(keyword=> #private::TurnCounter::count(&mut #turns, #is_idle););
    (declaration, counter)
}

impl Lowering {
    /// `None` for a loop that needs no counter.
    pub(super) fn open_loop(&mut self, original: &Expr) -> Option<TokenStream> {
        if matches!(original, Expr::While(it) if is_counted(it, original) && Treatment::of(&it.attrs).is_none())
        {
            return None;
        }
        let mut lowered = original.clone();
        let treatment = match &mut lowered {
            Expr::While(ExprWhile { attrs, .. }) | Expr::Loop(ExprLoop { attrs, .. }) => {
                Treatment::take(attrs)
            }
            _ => None,
        };
        let gang = match (treatment, self.purpose) {
            (Some(Treatment::Gang(variables)), Purpose::Running) => {
                self.join_gang(original, variables, None)
            }
            _ => quote!(),
        };
        visit_mut::visit_expr_mut(self, &mut lowered);
        if self.purpose == Purpose::Inference {
            return Some(quote!(#lowered));
        }
        let (keyword, body) = match &mut lowered {
            Expr::While(it) => (it.while_token.span, &mut it.body),
            Expr::Loop(it) => (it.loop_token.span, &mut it.body),
            _ => return None,
        };
        let (declaration, counter) = turn_counter(keyword, is_idle(original));
        body.stmts.insert(0, Stmt::Expr(Expr::Verbatim(counter), None));
        Some(quote_spanned!(Span::mixed_site()=> { #gang #declaration #lowered }))
    }
}

/// Whether it is like `while i < n { ..; i += step; }`, where nothing else changes `i`, `n` or `step`.
/// That waits for nobody, and a counter would keep it from being vectorised.
pub fn is_counted(the_loop: &ExprWhile, whole: &Expr) -> bool {
    let mut changes = Changes::default();
    changes.visit_expr(whole);
    let count = |name: &Ident| changes.0.iter().filter(|it| **it == name).count();
    let steps_the_condition = |statement: &Stmt| {
        let Stmt::Expr(Expr::Binary(step), _) = statement else { return false };
        let Some(stepped) = name_of(unparenthesised(&step.left)) else { return false };
        let varies = |part: &Expr| match part {
            Expr::MethodCall(call) => !(is_pure(&call.method) || is_geometry(&call.method)),
            _ => {
                calls_a_function(part)
                    || name_of(part).is_some_and(|it| it != stepped && count(it) > 0)
            }
        };
        operator(&step.op).1
            && count(stepped) == 1
            && contains(&the_loop.cond, |part| name_of(part) == Some(stepped))
            && !contains(&the_loop.cond, varies)
            && !contains(&step.right, |part| varies(part) || matches!(part, Expr::Index(_)))
    };
    let is_irregular = |part: &Expr| match part {
        Expr::Break(_) | Expr::Continue(_) | Expr::Return(_) => true,
        Expr::MethodCall(call) => is_atomic(call),
        _ => false,
    };
    the_loop.body.stmts.iter().any(steps_the_condition) && !contains(whole, is_irregular)
}

/// The variables that some code declares or may change, once for each place that does.
#[derive(Default)]
struct Changes<'a>(Vec<&'a Ident>);

impl<'a> Visit<'a> for Changes<'a> {
    fn visit_expr(&mut self, expr: &'a Expr) {
        if !matches!(expr, Expr::MethodCall(call) if is_geometry(&call.method)) {
            self.0.extend(targets(expr).into_iter().filter_map(|it| name_of(field_base(it))));
        }
        visit::visit_expr(self, expr);
    }

    fn visit_pat_ident(&mut self, pattern: &'a PatIdent) {
        self.0.push(&pattern.ident);
    }
}

/// Whether it only looks at memory or tries to take a lock, so that it cannot end by itself. It may
/// keep what it has seen in a variable, but computes nothing from what an earlier turn has kept.
pub fn is_idle(the_loop: &Expr) -> bool {
    let mut own = OwnVariables::default();
    own.visit_expr(the_loop);
    let is_own = |part: &Expr| name_of(part).is_some_and(|name| own.0.contains(&name));
    let is_computed = |part: &Expr| is_own(part) || matches!(part, Expr::Index(_));
    !contains(the_loop, |part| match part {
        Expr::Assign(it) => name_of(&it.left).is_none() || contains(&it.right, is_own),
        Expr::Await(_) => true,
        Expr::Loop(_) | Expr::While(_) => !std::ptr::eq(part, the_loop),
        Expr::Binary(binary) => operator(&binary.op).1,
        // Taking a lock writes the same value on every turn. Any other such write can be progress.
        Expr::MethodCall(call) if is_atomic(call) => {
            !["load", "swap", "compare_and_swap", "fetch_or"].iter().any(|name| call.method == name)
                || call.args.last().is_some_and(|value| contains(value, is_computed))
        }
        Expr::MethodCall(call) => !(is_pure(&call.method) || is_geometry(&call.method)),
        other => calls_a_function(other),
    })
}

/// The variables that some code declares or assigns as a whole.
#[derive(Default)]
struct OwnVariables<'a>(Vec<&'a Ident>);

impl<'a> Visit<'a> for OwnVariables<'a> {
    fn visit_expr_assign(&mut self, assignment: &'a ExprAssign) {
        self.0.extend(name_of(&assignment.left));
        visit::visit_expr_assign(self, assignment);
    }

    fn visit_pat_ident(&mut self, pattern: &'a PatIdent) {
        self.0.push(&pattern.ident);
    }
}

fn is_geometry(method: &Ident) -> bool {
    ["rank", "rank_at", "size", "size_at"].iter().any(|name| method == name)
}

fn calls_a_function(expr: &Expr) -> bool {
    matches!(expr, Expr::Call(_)) && marked(expr).is_none() && !crate::message::is_failure(expr)
}

fn is_atomic(call: &ExprMethodCall) -> bool {
    let name = call.method.to_string();
    let is_named = ["load", "store", "swap", "compare_and_swap"].contains(&&*name);
    (is_named || name.starts_with("fetch_")) && Place::of(&call.receiver).is_some()
}
