//! Finding the loops that need help to run in vectors on the CPU.
//!
//! Some are unrolled (`lower/unrolling.rs`). Others get the code for joining a gang of points
//! (`lower/gang.rs`); whether they may is found later, from their types. Each such loop is marked with an
//! attribute, which the trace and the lowering both read.

use quote::ToTokens;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::visit::Visit;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, Block, Expr, ExprRange, FnArg, Ident, LitInt, Pat, PatIdent, Signature, Stmt, Token,
    Type, parenthesized, parse_quote,
};

use crate::lower::{gains_by_unrolling, is_counted, is_idle};
use crate::scope::bindings;
use crate::split::{Walk, contains, targets};
use crate::syntax::{
    Place, borrows_mutably, field_base, has_items, have_one_origin, is_callable, is_capitalised,
    name_of, operator, plain_name, unparenthesised,
};

/// A `for` loop with fewer turns never joins a gang, so one with such literal bounds gets no code for it.
const FEW_TURNS: i128 = 32;

/// The variables from outside a loop that it uses.
pub struct Variables {
    /// Those that it may change.
    pub carried: Vec<Ident>,
    pub fixed: Vec<Ident>,
}

pub enum Treatment {
    Gang(Variables),
    Unrolled,
}

impl Treatment {
    /// That of a loop with these attributes.
    pub fn of(attributes: &[Attribute]) -> Option<Self> {
        let mark = attributes.iter().find(|it| is_mark(it))?;
        Some(mark.parse_args().map_or(Self::Unrolled, Self::Gang))
    }

    /// The same, and removes the mark.
    pub fn take(attributes: &mut Vec<Attribute>) -> Option<Self> {
        let treatment = Self::of(attributes);
        attributes.retain(|it| !is_mark(it));
        treatment
    }

    fn mark(&self) -> Attribute {
        match self {
            Self::Gang(Variables { carried, fixed }) => {
                parse_quote!(#[__loop((#(#carried),*) (#(#fixed),*))])
            }
            Self::Unrolled => parse_quote!(#[__loop]),
        }
    }
}

impl Parse for Variables {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let list = || -> syn::Result<_> {
            let names;
            parenthesized!(names in input);
            Ok(Punctuated::<Ident, Token![,]>::parse_terminated(&names)?.into_iter().collect())
        };
        Ok(Self { carried: list()?, fixed: list()? })
    }
}

fn is_mark(attribute: &Attribute) -> bool {
    attribute.path().is_ident("__loop")
}

/// Marks the loops of a desugared body.
pub fn mark_loops(signature: &Signature, body: &mut Block) {
    // Only points need this, and they never wait. A gang copies variables, and a pattern could make any
    // of them a part of a `&mut` parameter.
    if signature.asyncness.is_some() || borrows_mutably(signature) {
        return;
    }
    let mut marker = Marker::default();
    for input in &signature.inputs {
        let FnArg::Typed(parameter) = input else { continue };
        marker.declare(&parameter.pat, false, true);
        if is_callable(signature, &parameter.ty) {
            marker.closures.extend(bindings(&parameter.pat, false).into_iter().map(|it| it.ident));
        }
        // Of arrays of views, only those of `View` and `ViewMut` can run in vectors.
        if matches!(&*parameter.ty, Type::Array(it) if it.elem.to_token_stream().to_string().contains("View"))
        {
            marker.view_arrays.extend(plain_name(&parameter.pat).cloned());
        }
    }
    marker.visit_block_mut(body);
}

struct Declared {
    binding: PatIdent,
    has_value: bool,
}

#[derive(Default)]
struct Marker {
    declared: Vec<Declared>,
    /// The parameters that look like arrays of views.
    view_arrays: Vec<Ident>,
    /// The parameters that are closures, and those of the closures around this place. A gang could not copy them.
    closures: Vec<Ident>,
}

impl Marker {
    fn declare(&mut self, pattern: &Pat, is_refutable: bool, has_value: bool) {
        let all = bindings(pattern, is_refutable).into_iter();
        self.declared.extend(all.map(|binding| Declared { binding, has_value }));
    }

    fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let mark = self.declared.len();
        visit(self);
        self.declared.truncate(mark);
    }

    fn variables(&self, the_loop: &Expr) -> Option<Variables> {
        let is_refused = |part: &Expr| match part {
            Expr::Loop(_) | Expr::While(_) => !std::ptr::eq(part, the_loop),
            Expr::Macro(_) => true,
            // The value is dropped, and with it what it tells of the types of the loop's own variables.
            Expr::Break(jump) => jump.expr.as_ref().is_some_and(|value| {
                let unsure = self.without_outer_type(the_loop);
                contains(value, |it| name_of(it).is_some_and(|name| unsure.contains(name)))
            }),
            _ => name_of(part).is_some_and(|name| name == "self"),
        };
        if contains(the_loop, is_refused) {
            return None;
        }
        let (mut used, mut changed) = (Vec::new(), Vec::new());
        Walk(|part| {
            used.extend(name_of(part));
            let receiver =
                if let Expr::MethodCall(call) = part { Some(&*call.receiver) } else { None };
            let roots = targets(part).into_iter().chain(receiver);
            changed.extend(
                roots.filter_map(|it| name_of(field_base(Place::of(it).map_or(it, |it| it.root)))),
            );
        })
        .visit_expr(the_loop);
        let mut variables = Variables { carried: Vec::new(), fixed: Vec::new() };
        for name in used {
            let Some(declared) = self.declared.iter().rfind(|it| it.binding.ident == *name) else {
                continue;
            };
            let PatIdent { ident, mutability, by_ref, .. } = &declared.binding;
            if !declared.has_value || by_ref.is_some() || !have_one_origin(ident, name) {
                return None;
            }
            let is_carried = mutability.is_some() && changed.contains(&name);
            let list = if is_carried { &mut variables.carried } else { &mut variables.fixed };
            if !list.contains(ident) {
                list.push(ident.clone());
            }
        }
        Some(variables)
    }

    /// The loop's own variables, but for those that get their type from one outside, as in `x = next`.
    fn without_outer_type(&self, the_loop: &Expr) -> Vec<Ident> {
        let own = declared_in(the_loop);
        let is_outer = |name: &Ident| self.declared.iter().any(|it| it.binding.ident == *name);
        let has_outer_type = |name: &Ident| {
            let is_kept = |part: &Expr| {
                matches!(part, Expr::Assign(it) if name_of(&it.right) == Some(name)
                    && name_of(&it.left).is_some_and(|kept| !own.contains(kept)))
            };
            let is_unique = !is_outer(name) && own.iter().filter(|it| *it == name).count() == 1;
            is_unique && contains(the_loop, is_kept)
        };
        own.iter().filter(|name| !has_outer_type(name)).cloned().collect()
    }

    fn is_unrolled(&self, expr: &Expr) -> bool {
        let Expr::ForLoop(it) = expr else { return false };
        // A variable can be named like a constant.
        let is_variable = |part: &Expr| {
            let name = name_of(part).filter(|name| is_capitalised(name));
            self.declared.iter().any(|it| name == Some(&it.binding.ident))
        };
        gains_by_unrolling(it, &self.view_arrays)
            && !contains(&it.expr, is_variable)
            && self.variables(expr).is_some()
    }

    /// The variables of a loop, if a gang would speed it up. The compiler does better with other loops.
    fn candidate(&self, expr: &Expr) -> Option<Variables> {
        let (body, is_wanted) = match expr {
            Expr::Loop(it) => (&it.body, !is_idle(expr) && may_leave(&it.body)),
            Expr::While(it) => {
                (&it.body, !is_idle(expr) && (!is_counted(it, expr) || only_scales(it)))
            }
            Expr::ForLoop(it) => {
                let Expr::Range(range) = unparenthesised(&it.expr) else { return None };
                let has_index = contains(expr, |part| matches!(part, Expr::Index(_)));
                (&it.body, !is_short(range) && (may_leave(&it.body) || !has_index))
            }
            _ => return None,
        };
        let has_closure =
            contains(expr, |part| name_of(part).is_some_and(|it| self.closures.contains(it)));
        (is_wanted && !has_closure && !has_items(body)).then(|| self.variables(expr))?
    }
}

impl VisitMut for Marker {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        let treatment = if self.is_unrolled(expr) {
            Some(Treatment::Unrolled)
        } else {
            self.candidate(expr).map(Treatment::Gang)
        };
        visit_mut::visit_expr_mut(self, expr);
        if let Expr::Loop(syn::ExprLoop { attrs, .. })
        | Expr::While(syn::ExprWhile { attrs, .. })
        | Expr::ForLoop(syn::ExprForLoop { attrs, .. }) = expr
        {
            attrs.extend(treatment.as_ref().map(Treatment::mark));
        }
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        self.scoped(|this| visit_mut::visit_block_mut(this, block));
    }

    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        match statement {
            Stmt::Local(local) => {
                local.init.iter_mut().for_each(|init| self.visit_expr_mut(&mut init.expr));
                self.declare(&local.pat, false, local.init.is_some());
            }
            Stmt::Expr(expr, _) => self.visit_expr_mut(expr),
            _ => {}
        }
    }

    fn visit_expr_for_loop_mut(&mut self, it: &mut syn::ExprForLoop) {
        self.visit_expr_mut(&mut it.expr);
        self.scoped(|this| {
            this.declare(&it.pat, false, true);
            this.visit_block_mut(&mut it.body);
        });
    }

    fn visit_expr_closure_mut(&mut self, closure: &mut syn::ExprClosure) {
        let outer = self.closures.len();
        self.scoped(|this| {
            for pattern in &closure.inputs {
                this.declare(pattern, false, true);
                this.closures.extend(bindings(pattern, false).into_iter().map(|it| it.ident));
            }
            this.visit_expr_mut(&mut closure.body);
        });
        self.closures.truncate(outer);
    }

    fn visit_arm_mut(&mut self, arm: &mut syn::Arm) {
        // A guard cannot assign to what it sees, so its loops are left alone.
        self.scoped(|this| {
            this.declare(&arm.pat, true, true);
            this.visit_expr_mut(&mut arm.body);
        });
    }

    // Expressions in these are the compiler's to evaluate.
    fn visit_expr_const_mut(&mut self, _: &mut syn::ExprConst) {}

    fn visit_expr_repeat_mut(&mut self, repeat: &mut syn::ExprRepeat) {
        self.visit_expr_mut(&mut repeat.expr);
    }

    fn visit_type_mut(&mut self, _: &mut Type) {}

    fn visit_path_mut(&mut self, _: &mut syn::Path) {}
}

fn declared_in(code: &Expr) -> Vec<Ident> {
    struct Names(Vec<Ident>);

    impl Visit<'_> for Names {
        fn visit_pat(&mut self, pattern: &Pat) {
            self.0.extend(bindings(pattern, false).into_iter().map(|it| it.ident));
        }
    }

    let mut names = Names(Vec::new());
    names.visit_expr(code);
    names.0
}

/// Whether it is like `while x > limit { x *= 0.9; }`, whose turns the compiler cannot count.
fn only_scales(it: &syn::ExprWhile) -> bool {
    let (mut is_found, is_tested) = (false, |place: &Expr| {
        contains(&it.cond, |part| name_of(part).is_some() && name_of(part) == name_of(place))
    });
    Walk(|part| match part {
        &Expr::Index(_) => is_found = true,
        Expr::Binary(step) => {
            is_found |= matches!(operator(&step.op), ("add" | "sub", true)) && is_tested(&step.left)
        }
        _ => {}
    })
    .visit_block(&it.body);
    !is_found
}

fn may_leave(body: &Block) -> bool {
    let mut is_found = false;
    Walk(|part| is_found |= matches!(part, &Expr::Break(_) | &Expr::Return(_))).visit_block(body);
    is_found
}

fn is_short(range: &ExprRange) -> bool {
    let literal = |end: &Option<Box<Expr>>| {
        syn::parse2::<LitInt>(end.to_token_stream()).ok()?.base10_parse::<i128>().ok()
    };
    literal(&range.start)
        .zip(literal(&range.end))
        .is_some_and(|(start, end)| end - start < FEW_TURNS)
}
