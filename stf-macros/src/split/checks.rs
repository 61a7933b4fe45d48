//! Bounds checks that move out of a loop over threads.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprIndex, Ident};

use super::classes::{Class, Growth, divides_by_a_constant, has_intervals};
use super::effects::{is_pure, variable};
use super::emit::{Emitter, local, runtime};
use crate::paths::generated;
use crate::syntax::{field_base, has_items, operator, unparenthesised};

impl Emitter<'_> {
    /// The interval of a bounded formula over the set `threads`.
    pub fn bounds(&mut self, expr: &Expr) -> TokenStream {
        let (classes, threads, runtime) = (&self.plan.classes, local("threads"), runtime());
        if classes.is_timeless(expr) && !divides_by_a_constant(expr) {
            let value = self.for_all.expression(expr);
            return quote!(#runtime::Bounds::of(#value));
        }
        if let Some((group, dim)) = classes.coordinate(expr) {
            let group = self.for_all.expression(group);
            return quote!(#threads.coordinates(#group, #dim));
        }
        match unparenthesised(expr) {
            Expr::MethodCall(rank) => {
                let group = self.for_all.expression(&rank.receiver);
                quote!(#threads.ranks(#group))
            }
            Expr::Cast(cast) => {
                let (operand, ty) = (self.bounds(&cast.expr), &cast.ty);
                quote!(#operand.cast::<#ty>())
            }
            Expr::Binary(binary) if has_intervals(operator(&binary.op).0) => {
                let (left, right) = (self.bounds(&binary.left), self.bounds(&binary.right));
                let operation = format_ident!("{}", operator(&binary.op).0);
                quote!(#runtime::BoundsOfOperands(#left, #right).#operation())
            }
            Expr::Path(formula) => quote!((#formula.bounds)(&#threads)),
            _ => quote!(#runtime::Bounds::UNKNOWN),
        }
    }
}

/// Marks each access that a check before the loop can cover, and collects those checks.
pub struct Covering<'a, 'b> {
    pub emitter: &'a mut Emitter<'b>,
    /// The variable of a loop over a share.
    pub point: Option<&'a Ident>,
    pub checks: Vec<TokenStream>,
}

impl Covering<'_, '_> {
    /// What to ask of the indexed thing.
    fn question(&mut self, index: &Expr) -> Option<TokenStream> {
        if self.point.is_some() && variable(index) == self.point {
            let shape = local("shape");
            return Some(quote!(__holds(#shape)));
        }
        let axes = match unparenthesised(index) {
            Expr::Array(array) => array.elems.iter().collect(),
            single => vec![single],
        };
        let classes = &self.emitter.plan.classes;
        let formulas = axes.iter().map(|axis| classes.formula(axis).filter(|it| it.is_bounded));
        if formulas.collect::<Option<Vec<_>>>()?.iter().all(|it| it.growth == Growth::None) {
            return None;
        }
        let bounds = Vec::from_iter(axes.into_iter().map(|axis| self.emitter.bounds(axis)));
        Some(match self.emitter.next_site() {
            Some(site) => quote!(__spans_once(#site, [#(#bounds.erased()),*])),
            None => quote!(__spans([#(#bounds.erased()),*])),
        })
    }
}

impl VisitMut for Covering<'_, '_> {
    fn visit_expr_index_mut(&mut self, access: &mut ExprIndex) {
        if self.emitter.plan.classes.of(field_base(&access.expr)) == Some(Class::Uniform)
            && let Some(question) = self.question(&access.index)
        {
            let span: Span = generated(access.bracket_token.span.join());
            let (indexed, covered) = (access.expr.to_token_stream(), local("covered"));
            self.checks.push(quote_spanned!(span=> #indexed.#question));
            *access.expr = Expr::Verbatim(quote_spanned!(span=> #indexed.__covered(#covered)));
        }
        visit_mut::visit_expr_index_mut(self, access);
    }

    /// A method that only passes for pure keeps the kernel from being split, but must compile.
    fn visit_expr_method_call_mut(&mut self, call: &mut syn::ExprMethodCall) {
        visit_mut::visit_expr_method_call_mut(self, call);
        let (receiver, base) = (&call.receiver, field_base(&call.receiver));
        if is_pure(&call.method) && self.emitter.plan.classes.of(base) == Some(Class::Uniform) {
            *call.receiver = Expr::Verbatim(quote!(::core::convert::identity(#receiver)));
        }
    }

    fn visit_expr_const_mut(&mut self, _: &mut syn::ExprConst) {}

    /// Its items would not be in scope, or would be others, where the checks go.
    fn visit_block_mut(&mut self, block: &mut syn::Block) {
        if !has_items(block) {
            visit_mut::visit_block_mut(self, block);
        }
    }
}
